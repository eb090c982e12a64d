"""AUC, standard errors, and actual against expected by two columns."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

import smurfpy
from tests.portfolio_fits import fit_frequency, fit_severity


@pytest.mark.parametrize("seed", range(4))
def test_auc_is_scikit_learns_with_ties_and_weights(seed):
    generator = np.random.default_rng(seed)
    data = pd.DataFrame({"x": generator.integers(0, 6, 300), "w": generator.integers(1, 4, 300)})
    data["y"] = (generator.random(300) < 0.1 + data["x"] / 10).astype(int)
    results = smurfpy.glm("y ~ x", data, smurfpy.Binomial(), freq_weights="w").fit()
    summary = results.validate(data).summary()
    expected = roc_auc_score(data["y"], data["x"], sample_weight=data["w"])
    assert_allclose(summary[["auc", "normalised_gini"]], [expected, 2 * expected - 1])
    assert np.isnan(results.validate(data[data["y"] == 1]).auc)


def test_auc_refuses_counts(portfolio):
    validation = fit_frequency("age", portfolio).validate(portfolio)
    assert "auc" not in validation.summary() and validation.gini < validation.normalised_gini < 1
    with pytest.raises(smurfpy.DataError, match="from 0 to 1"):
        _ = validation.auc


def test_two_columns_give_the_totals_of_each_pair(portfolio):
    results = fit_frequency("age", portfolio)
    validation = results.validate(portfolio)
    table = validation.actual_expected(["fuel", "age"], {"age": [30, 50]})
    keys = [portfolio["fuel"], pd.cut(portfolio["age"], [0, 30, 50, 200], right=False)]
    totals = portfolio[["exposure", "claims"]].assign(mean=results.predict()).groupby(keys).sum()
    assert table.index.names == ["fuel", "age"]
    assert_allclose(table[["exposure", "actual", "expected"]], totals)
    assert_allclose(table["se"], totals["mean"] ** 0.5 / totals["exposure"])
    ax = validation.plot_actual_expected(["fuel", "age"], {"age": [30, 50]}, Figure().add_subplot())
    scores = (totals["claims"] - totals["mean"]) / totals["mean"] ** 0.5
    assert_allclose(ax.images[0].get_array().T.ravel(), scores)
    for by, bins in ((["fuel", "age"], 3), (["fuel", "age"], {"agee": 3}), (["age"] * 3, None)):
        with pytest.raises(smurfpy.InputError, match=r"bins|list of two"):
            validation.actual_expected(by, bins)


def test_standard_errors_use_pearsons_dispersion(portfolio):
    results, claimed = fit_severity("fuel", portfolio), portfolio.query("claims > 0")
    table = results.validate(claimed).actual_expected("fuel")
    scale = results.pearson_chi2 / len(claimed)
    assert_allclose(table["se"], table["expected_rate"] * (scale / table["exposure"]) ** 0.5)


def test_charts_draw_intervals_and_name_the_worst_level(portfolio):
    portfolio["zone"] = [f"z{index % 200}" for index in range(len(portfolio))]
    results = fit_frequency("age", portfolio)
    portfolio.loc[portfolio["zone"] == "z77", ["claims", "exposure"]] = 1, 0.1
    validation = results.validate(portfolio)
    table, ax = validation.lift(), validation.plot_lift(ax=Figure().add_subplot())
    bounds = np.array(ax.collections[1].get_segments())[:, :, 1]
    assert_allclose(np.diff(bounds)[:, 0], 2 * 1.959964 * table["se"], rtol=1e-6)
    ax = validation.plot_actual_expected("zone", ax=Figure().add_subplot())
    assert "z77" in [label.get_text() for label in ax.get_xticklabels()]
