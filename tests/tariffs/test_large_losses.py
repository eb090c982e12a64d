"""Capping claims, and the chart for choosing the threshold."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import smurfpy


def test_the_loading_restores_the_total():
    amounts = pd.Series([0, 100, 300, 2000], [9, 7, 5, 3], name="amount")
    capped, loading = smurfpy.cap_losses(amounts, 400)
    expected = pd.Series([0.0, 100.0, 300.0, 400.0], amounts.index, name="amount")
    pd.testing.assert_series_equal(capped, expected)
    assert loading == 3
    assert smurfpy.cap_losses([1, 2], 5)[1] == 1


@pytest.mark.parametrize(
    ("amounts", "threshold", "message"),
    [
        ([1, np.nan, -1], 5, "in 2 rows"),
        ([0, 0], 5, "no positive"),
        ("amount", 5, "one value for each claim"),
        (["a"], 5, "must hold numbers"),
        ([1, 2], 0, "threshold must be"),
    ],
)
def test_invalid_arguments_raise(amounts, threshold, message):
    with pytest.raises(smurfpy.InputError, match=message):
        smurfpy.cap_losses(amounts, threshold)


@pytest.mark.parametrize("amounts", [np.random.default_rng(0).pareto(1.5, 300), np.ones(3)])
def test_the_curves_equal_direct_sums(amounts):
    axes = smurfpy.plot_large_losses(np.append(amounts, 0), Figure().subplots(1, 3))
    thresholds = axes[0].lines[0].get_xdata()
    excesses = [amounts[amounts > threshold] - threshold for threshold in thresholds]
    loadings = [amounts.sum() / np.minimum(amounts, threshold).sum() for threshold in thresholds]
    expected = loadings, list(map(len, excesses)), list(map(np.mean, excesses))
    np.testing.assert_allclose([ax.lines[0].get_ydata() for ax in axes], expected, rtol=1e-10)
