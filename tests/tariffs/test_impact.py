"""`measure_impact` against sums by hand and a convex solver."""

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure

import smurfpy
from smurfpy import DataError, InputError, measure_impact

POLICIES = pd.DataFrame(
    {
        "current": [100.0, 200.0, 100.0, 400.0, 0.0],
        "new": [150.0, 160.0, 100.0, 420.0, 0.0],
        "region": ["a", "b", None, "a", "c"],
        "count": [2, 1, 3, 1, 1],
    },
    index=list("vwxyz"),
)


def test_changes_and_totals():
    impact = measure_impact("new", "current", POLICIES)
    expected = pd.Series([0.5, -0.2, 0.0, 0.05, np.nan], POLICIES.index, name="change")
    pd.testing.assert_series_equal(impact.changes, expected)
    summary = impact.summary()
    assert summary[:6].tolist() == pytest.approx([4, 800, 830, 0.0375, 0.5, 0.25])
    assert summary[["min", "50%", "max"]].tolist() == pytest.approx([-0.2, 0.0, 0.5])
    groups = impact.group_by("region")
    assert groups.index.tolist() == ["a", "b", "Missing"]
    assert groups.loc["a"].tolist() == pytest.approx([2, 500, 570, 0.14, 0.05, 0.5])
    assert impact.group_by("current", [150])["new"].tolist() == [250, 580]
    assert repr(impact) == "<Impact: 4 rows, total +3.8%, from -20.0% to +50.0%>"


def test_weights_equal_repeated_rows():
    weighted = measure_impact("new", "current", POLICIES, weights="count")
    repeated = measure_impact(
        "new", "current", POLICIES.loc[POLICIES.index.repeat([2, 1, 3, 1, 1])]
    )
    pd.testing.assert_series_equal(weighted.summary(), repeated.summary())
    pd.testing.assert_frame_equal(weighted.group_by("region"), repeated.group_by("region"))
    pd.testing.assert_series_equal(
        weighted.cap_changes(-0.1, 0.2), repeated.cap_changes(-0.1, 0.2).groupby(level=0).first()
    )


def test_models_columns_and_arrays_agree():
    data = smurfpy.datasets.motor_portfolio(2000)
    new, current = (
        smurfpy.glm(formula, data, smurfpy.Poisson(), exposure="exposure").fit(1e-3)
        for formula in ("claims ~ fused(age)", "claims ~ fuel")
    )
    expected = new.predict(data) / current.predict(data) - 1
    data["premium"], data["annual"] = current.predict(data), current.predict(data, "rate")
    for other in (current, current.tariff(), "premium", data["premium"].to_numpy()):
        for table in (data, pl.from_pandas(data)):
            changes = measure_impact(new.tariff(), other, table).changes
            np.testing.assert_allclose(changes, expected, atol=1e-12)
    changes = measure_impact(new, "annual", data, which="rate").changes
    np.testing.assert_allclose(changes, expected, atol=1e-12)


def test_a_model_of_rates_is_compared_only_with_rates():
    data = smurfpy.datasets.motor_portfolio(2000)
    counts = smurfpy.glm("claims ~ fuel", data, smurfpy.Poisson(), exposure="exposure").fit(0)
    formula = "I(claims / exposure) ~ fuel"
    rates = smurfpy.glm(formula, data, smurfpy.Poisson(), var_weights="exposure").fit(0)
    with pytest.raises(InputError, match="which='rate'"):
        measure_impact(counts.tariff(), rates, data)
    assert measure_impact(counts, rates, data, which="rate").changes.abs().max() < 1e-8


def test_capped_premiums_minimise_the_relative_entropy():
    rng = np.random.default_rng(0)
    current = rng.uniform(1, 3, 40)
    new = current * rng.lognormal(0, 0.2, 40)
    premiums = cp.Variable(40)
    bounds = [premiums >= 0.9 * current, premiums <= 1.1 * current, cp.sum(premiums) == new.sum()]
    cp.Problem(cp.Minimize(cp.sum(cp.kl_div(premiums, new))), bounds).solve()
    capped = measure_impact(new, current, {"id": range(40)}).cap_changes(-0.1, 0.1)
    np.testing.assert_allclose(capped, premiums.value, rtol=1e-3)  # the solver's accuracy


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.floats(0.01, 1e4), st.just(0.0) | st.floats(0.01, 9)), min_size=1),
    st.none() | st.floats(0, 1),
    st.none() | st.floats(0, 1),
)
def test_capping_keeps_the_total_and_the_bounds(rows, below, above):
    current, ratios = np.array(rows).T
    impact = measure_impact(current * ratios, current, {"id": range(len(rows))})
    change = impact.summary()["change"]
    lower = None if below is None else max(change - below, -1)
    upper = None if above is None else change + above
    capped = impact.cap_changes(lower, upper)
    assert capped.sum() / current.sum() == pytest.approx(1 + change, rel=1e-12, abs=1e-13)
    assert lower is None or (capped / current - 1).min() >= lower - 1e-14
    assert upper is None or (capped / current - 1).max() <= upper + 1e-14


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ((-0.02, 0.02), r"changes by \+3.75"),
        ((0.9, 1.1), "fractions"),
        ((-10, 10), "lower must be"),
        ((0, np.nan), "upper must be"),
        ((0.1, -0.1), "must not exceed"),
    ],
)
def test_invalid_bounds_raise(bounds, message):
    with pytest.raises(InputError, match=message):
        measure_impact("new", "current", POLICIES).cap_changes(*bounds)


def test_invalid_premiums_raise():
    for current, message in [
        ([1, 1, 0, 1, 1], "current is 0 and new is positive in 1 row"),
        ([1, np.nan, 1, -1, 1], "current is negative, missing or infinite in 2 rows"),
        (POLICIES["current"][::-1], "index"),
        ("curent", "Did you mean 'current'"),
    ]:
        with pytest.raises(DataError, match=message):
            measure_impact("new", current, POLICIES)
    with pytest.raises(InputError, match="current must be a tariff"):
        measure_impact("new", None, POLICIES)


@pytest.mark.parametrize("new", ["new", "current"])
def test_the_histogram_holds_every_policy(new):
    ax = measure_impact(new, "current", POLICIES).plot(Figure().subplots())
    assert sum(bar.get_height() for bar in ax.patches) == pytest.approx(1)
