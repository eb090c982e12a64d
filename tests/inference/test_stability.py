import numpy as np
import pandas as pd
import pytest

import smurfpy
from smurfpy import Poisson
from smurfpy.exceptions import DataError, InputError
from smurfpy.inference.stability import Bootstrap
from smurfpy.losses.rows import BATCH_ROWS

FRAMES = ("variables", "boundaries", "knots", "relativities")


def fit(formula, frame, alpha=2e-3, **options):
    return smurfpy.glm(formula, frame, Poisson(), exposure="exposure", **options).fit(alpha)


@pytest.fixture
def rich(portfolio):
    mean = 10 * portfolio["true_frequency"] * portfolio["exposure"]
    return portfolio.assign(claims=np.random.default_rng(0).poisson(mean))


def test_true_boundaries_and_variables_recur_and_idle_ones_do_not(rich):
    formula = "claims ~ fused(age) + fused(bonus_malus) + fused(region) + lasso(fuel, colour)"
    stability = fit(formula, rich, 0.03).stability(40)
    ages = stability.boundaries.query("term == 'fused(age)'").set_index("neighbour")
    assert ages.loc[[25, 35], "selected"].all()
    assert (ages.loc[[25, 35], "frequency"] > 0.9).all()
    assert ages.loc[list(range(40, 60)), "frequency"].mean() < 0.1
    frequency = stability.variables.set_index("variable")["frequency"]
    assert frequency["colour"] < 0.2
    assert (frequency.drop("colour") == 1).all()
    assert "4 of 4 variables" in repr(stability)


def test_it_equals_fitting_each_resample_as_a_frame(rich):
    frame, formula = rich.head(1500), "claims ~ fused(region) + lasso(colour, bonus_malus)"
    results = fit(formula, frame, 0.02)
    stability = results.stability(9, coverage=0.8, seed=3)
    again = []
    for number in range(9):
        counts = np.random.default_rng([3, number, 0]).poisson(np.ones(1500))
        again.append(frame.loc[frame.index.repeat(counts)])
    chosen = np.mean([fit(formula, rows, 0.02).params["colour[T.light]"] != 0 for rows in again])
    assert 0 < chosen < 1
    assert stability.variables.set_index("variable")["frequency"]["colour"] == chosen
    slopes = np.exp(
        [fit(formula, rows, stability.interval_alpha).refit.params["bonus_malus"] for rows in again]
    )
    row = stability.relativities.set_index("variable").loc["bonus_malus"]
    np.testing.assert_allclose([row["lower"], row["upper"]], [min(slopes), max(slopes)], 1e-7)


def test_an_effect_that_a_strong_penalty_always_drops_is_still_covered(rich):
    stability = fit("claims ~ lasso(fuel) + fused(age)", rich, 10.0).stability(39)
    assert not stability.variables["frequency"].any()
    fuel = stability.relativities.query("variable == 'fuel' and not base").iloc[0]
    assert fuel["estimate"] == 1
    assert not fuel["lower"] <= 1 <= fuel["upper"]
    assert fuel["lower"] < {"petrol": 0.8, "diesel": 1.25}[fuel["level"]] < fuel["upper"]


def test_a_trend_and_its_bands_make_one_curve_that_matches_predictions(rich):
    results = fit("claims ~ trend(age) + fused(age) + trend(power)", rich, 5e-3)
    stability = results.stability(9, coverage=0.8)
    for name, rows in stability.relativities.groupby("variable"):
        new = pd.DataFrame({"age": 40, "power": 80, name: rows["level"].astype(float)})
        rates = results.predict(new, "rate")
        np.testing.assert_allclose(rows["estimate"], rates / rates[rows["base"]].item())
    knots = stability.knots.query("term == 'trend(power)' and selected")["knot"]
    ends = results.clusters.query("term == 'trend(power)'")["levels"].explode()
    assert set(ends) - {rich["power"].min(), rich["power"].max()} <= set(knots) <= set(ends)


def test_without_selection_the_intervals_are_the_classical_ones():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=2000), "n": rng.integers(1, 30, 2000)})
    frame["y"] = 2 * frame["x"] + rng.normal(size=2000)
    results = smurfpy.glm("y ~ x", frame, freq_weights="n").fit()
    row = results.stability(400).relativities.iloc[0]
    low, high = results.conf_int().loc["x"]
    np.testing.assert_allclose([row["lower"], row["upper"]], [low, high], atol=(high - low) / 6)


def test_groups_are_resampled_as_units(rich):
    frame = rich.head(800)
    copies = pd.concat([frame] * 4).reset_index()
    once = fit("claims ~ fused(region)", frame).stability(39, groups=np.arange(800))
    grouped = fit("claims ~ fused(region)", copies).stability(39, groups="index")
    pd.testing.assert_frame_equal(grouped.relativities, once.relativities, rtol=1e-6)


def test_the_seed_decides_and_threads_do_not(rich):
    results = fit("claims ~ trend(age) + fused(cover, fuel) + group(cover, fuel)", rich)
    one, three, other = (
        results.stability(9, coverage=0.8, threads=threads, seed=seed)
        for threads, seed in ((1, 0), (3, 0), (1, 1))
    )
    for name in FRAMES:
        pd.testing.assert_frame_equal(getattr(one, name), getattr(three, name), check_exact=True)
    assert not one.relativities.equals(other.relativities)
    refit = results.refit.stability(9, coverage=0.8)
    pd.testing.assert_frame_equal(refit.boundaries, one.boundaries)
    assert refit.relativities["lower"].equals(one.relativities["lower"])


def test_batches_get_independent_counts():
    frame = pd.DataFrame({"y": np.tile([0.0, 1.0], BATCH_ROWS)})
    rows = Bootstrap(smurfpy.glm("y ~ 1", frame).fit()._state).problem(0).rows
    first, second = rows.map(lambda batch: batch.freq_weights[:100])
    assert not np.array_equal(first, second)


def test_thin_levels_and_constraints_keep_intervals_finite(portfolio):
    formula = "claims ~ fused(bonus_malus, monotone='increasing') + fused(age) + ridge(C(power))"
    table = fit(formula, portfolio.head(1500)).stability(39).relativities
    claims = portfolio.head(1500).groupby("power")["claims"].sum()
    is_free = (table["variable"] == "C(power)") & table["level"].astype(str).isin(
        claims.index[claims == 0].astype(str)
    )
    assert np.isfinite(np.log(table[["lower", "upper"]])).all(axis=1).equals(~is_free)
    assert (table.query("variable == 'bonus_malus'")["upper"].diff().dropna() >= 0).all()


def test_bad_input(portfolio):
    results = fit("claims ~ lasso(fuel)", portfolio)
    with pytest.raises(InputError, match="39 or more"):
        results.stability(20)
    with pytest.raises(InputError, match="coverage"):
        results.stability(coverage=95)
    lonely = portfolio.head(100).assign(claims=[1] + [0] * 99)
    with pytest.raises(DataError, match="too few"):
        fit("claims ~ lasso(fuel)", lonely, 1.0).stability()


def test_a_band_without_claims_has_no_interval(portfolio):
    portfolio.loc[portfolio.query("claims == 0").index[:60], "region"] = "rare"
    formula = "claims ~ trend(power) + age + lasso(region) + fused(cover)"
    results = smurfpy.glm(formula, portfolio, smurfpy.Poisson(), exposure="exposure").fit(1e-4)
    table = results.stability(39).relativities
    assert table[table.lower.isna() & table.upper.isna()].level.tolist() == ["rare"]
    assert table.estimate.notna().all()
