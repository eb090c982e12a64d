import numpy as np
import pandas as pd
import pytest

import smurfpy
from smurfpy import Poisson
from smurfpy.exceptions import InputError

FORMULA = "claims ~ fused(age) + fused(bonus_malus) + fused(power) + fused(region) + lasso(fuel)"


def planted(frame, multiplier, seed=0):
    mean = frame["true_frequency"] * frame["exposure"] * multiplier
    return frame.assign(claims=np.random.default_rng(seed).poisson(8 * mean))


def fit(formula, frame, alpha=1e-3, variables=None, **options):
    options = {"exposure": "exposure", "variables": variables or {}} | options
    return smurfpy.glm(formula, frame, Poisson(), **options).fit(alpha)


def pairs(actual):
    clear = actual.table[actual.table["clear"]]
    return [set(pair) for pair in zip(clear["first"], clear["second"], strict=True)]


def young_and_fast(frame):
    return np.where((frame["age"] < 32) & (frame["power"] >= 100), 2.2, 1.0)


def test_a_simulated_interaction_is_detected_and_gains_as_much_on_fresh_rows(portfolio):
    frame, fresh = (planted(portfolio, young_and_fast(portfolio), seed) for seed in (0, 1))
    before = fit(FORMULA, frame)
    actual = before.interactions()
    assert pairs(actual) == [{"age", "power"}]
    assert actual.formula == f"{FORMULA} + fused(age, power, bins=12)"
    after = fit(actual.formula, frame)
    old, new = (Poisson().deviance(fresh["claims"], r.predict(fresh)) for r in (before, after))
    assert abs(old - new - actual.table["gain"][0]) < 3 * actual.table["se"][0]
    assert len(after.interactions().table) == len(actual.table) - 1


@pytest.mark.parametrize("alpha", [1e-3, 1.0])
def test_nothing_is_detected_in_additive_data_even_if_main_effects_are_shrunk_away(
    portfolio, alpha
):
    actual = fit(FORMULA, planted(portfolio, 1.0), alpha).interactions()
    assert len(actual.table) == 10
    assert actual.terms == []
    assert actual.formula == FORMULA


def test_a_huge_effect_in_a_corner_does_not_overshoot(portfolio):
    corner = (portfolio["region"] == "port") & (portfolio["age"] < 26)
    actual = fit(FORMULA, planted(portfolio, np.where(corner, 30, 1))).interactions()
    assert pairs(actual)[0] == {"age", "region"}


@pytest.mark.parametrize(
    ("family", "draw"),
    [
        (smurfpy.Gaussian(), lambda rng, eta: 1e9 * rng.normal(eta)),
        (smurfpy.Binomial(), lambda rng, eta: rng.random(len(eta)) < 1 / (1 + np.exp(-2 * eta))),
        (smurfpy.Gamma(), lambda rng, eta: rng.gamma(3, 1e-6 / (3 + eta))),
    ],
    ids=["gaussian", "binomial", "gamma"],
)
def test_other_families_and_units(family, draw):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(-1, 1, (6000, 3)), columns=["a", "b", "c"])
    frame["y"] = draw(rng, (frame["a"] * frame["c"] * 1.5).to_numpy())
    assert pairs(smurfpy.glm("y ~ a + b + c", frame, family).fit().interactions()) == [{"a", "c"}]


def test_every_kind_of_variable_gives_a_term_that_fits(portfolio):
    frame = portfolio.head(1500).rename(columns={"age": "driver's âge", "cover": "class"})
    frame = frame.assign(
        **{"a`b": frame["fuel"] == "diesel", "flag": (frame["colour"] == "dark") * 1},
        band=pd.cut(frame["power"], [0, 70, 100, 300]),
        region=pd.Categorical(frame["region"].mask(frame.index % 50 == 0), ordered=True),
        code=frame.index % 3,
        value=np.random.default_rng(0).lognormal(size=1500),
    )
    formula = (
        "claims ~ trend(`driver's âge`) + fused(`driver's âge`) + group(`class`) + Q('a`b') + flag"
        " + fused(band) + fused(region, graph='chain') + C(code, Sum) + bs(value, df=4)"
        " + fused(bonus_malus, bins=[2, 6])"
    )
    table = fit(formula, frame, missing="level").interactions(bins=3).table
    assert len(table) == 9 * 8 / 2
    assert "bins=(3, [2, 6])" in " ".join(table["term"]).replace("([2, 6], 3)", "(3, [2, 6])")
    assert fit(" + ".join([formula, *table["term"]]), frame, 0.01, missing="level").converged


@pytest.mark.parametrize("term", ["fused(zone, graph=ring)", "ridge(zone)"])
def test_maps_and_large_factors(portfolio, term):
    zone = np.arange(len(portfolio)) % 210
    names = np.array([f"it's {chr(97 + i // 26)}{chr(97 + i % 26)}" for i in range(210)])
    names = np.random.default_rng(0).permutation(names)
    variables = {"ring": list(zip(names, np.roll(names, 1), strict=True))}
    multiplier = np.where((zone < 70) & (portfolio["fuel"] == "petrol"), 2.5, 1.0)
    frame = planted(portfolio, multiplier).assign(zone=names[zone])
    actual = fit(f"{FORMULA} + {term}", frame, variables=variables).interactions()
    assert pairs(actual) == [{"zone", "fuel"}]
    after = fit(actual.formula, frame, variables=variables)
    assert after._state.specification.design.terms[-1].label == "fused(fuel, zone)"
    assert after.converged


def test_columns_that_leave_a_dot_keep_their_main_effects(portfolio):
    frame = planted(portfolio, young_and_fast(portfolio))
    frame = frame[["claims", "exposure", "age", "power", "bonus_malus", "fuel"]]
    before = fit("claims ~ lasso(., weight=0.5)", frame)
    actual = before.interactions(["age", "power"])
    assert actual.terms[0].startswith("lasso(age, weight=0.5) + lasso(power, weight=0.5) + fused(")
    assert set(before.params.index) < set(fit(actual.formula, frame).params.index)


@pytest.mark.parametrize("terms", [".", "lasso(., weight=0.5)"])
def test_a_dot_may_lose_all_its_columns(portfolio, terms):
    frame = planted(portfolio, young_and_fast(portfolio))[["claims", "exposure", "age", "power"]]
    before = fit(f"claims ~ {terms}", frame)
    after = fit(before.interactions().formula, frame)
    assert len(after._state.specification.design.terms) == 3
    assert set(before.params.index) < set(after.params.index)


def test_ignored_rows_threads_and_the_refit(portfolio):
    frame = planted(portfolio, young_and_fast(portfolio))
    padded = pd.concat([frame.head(50).assign(exposure=0.0, claims=0, age=np.nan), frame])
    expected = fit(FORMULA, frame).interactions(threads=1).table
    pd.testing.assert_frame_equal(fit(FORMULA, padded).interactions(threads=3).table, expected)
    assert pairs(fit(FORMULA, frame).refit.interactions()) == [{"age", "power"}]


def test_groups_keep_copies_of_a_row_from_confirming_each_other(portfolio):
    frame = pd.concat([planted(portfolio.head(1500), 1.0)] * 6).reset_index()
    results = fit(FORMULA, frame)
    assert results.interactions().terms
    assert results.interactions(groups="index").terms == []


def test_arrays_single_variables_and_bad_input(portfolio):
    X = portfolio[["age", "power"]].to_numpy()
    actual = smurfpy.GLM(portfolio["claims"], X, "lasso", Poisson()).fit(1e-3).interactions()
    assert actual.table[["first", "second"]].to_numpy().tolist() == [["x0", "x1"]]
    with pytest.raises(InputError, match="no formula"):
        _ = actual.formula
    results = fit("claims ~ fused(age)", portfolio)
    assert repr(results.interactions()) == "<Interactions: 0 of 0 pairs with a clear gain>"
    assert results.interactions().terms == []
    with pytest.raises(InputError, match="Did you mean 'age'"):
        results.interactions(["agee"])
