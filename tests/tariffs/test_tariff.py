import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import sparse

import smurfpy
from smurfpy import DataError, DataWarning, Gamma, InputError, Poisson, links
from smurfpy.tariffs.zero_rate_checks import validate_nonzero_rates
from tests.portfolio_fits import FORMULAS, assert_close, fit_frequency, fit_severity


@pytest.mark.parametrize("terms", FORMULAS)
def test_a_tariff_predicts_as_its_fit_does(portfolio, terms):
    portfolio["shift"] = np.sin(portfolio.index) / 5
    penalised = fit_frequency(terms, portfolio, offset="shift")
    for results, column in ((penalised, "penalised"), (penalised.refit, "refitted")):
        tariff = results.tariff()
        for which in ("mean", "rate"):
            assert_close(tariff.predict(portfolio, which), results.predict(portfolio, which))
        assert_close(*tariff.table[["relativity", column]].to_numpy(float).T)
        assert f"{tariff.base_rate:.6g}" in str(tariff)
        assert_close(
            (tariff.times(tariff, offset="drop")).predict(portfolio, "rate"),
            results.predict(portfolio, "rate") ** 2 / np.exp(portfolio["shift"]),
        )


def test_the_table_holds_totals_by_band(portfolio):
    portfolio["copies"] = 1 + portfolio.index % 3
    results = fit_frequency(
        "fused(age) + fused(region) + trend(power)", portfolio, freq_weights="copies"
    )
    tariff = results.tariff()
    totals = portfolio.assign(fitted=results.fittedvalues)[["exposure", "claims", "fitted"]]
    totals = totals.mul(portfolio["copies"], axis=0)
    for factor in ("age", "power"):
        for row in tariff[factor].query("exposure > 0").itertuples():
            expected = totals[portfolio[factor].between(row.low, row.high, "left")].sum()
            assert_close([row.exposure, row.claims, row.fitted * row.exposure], expected)
            assert_close(row.observed, expected["claims"] / expected["exposure"])
    ages = tariff["age"]
    assert ages.index[0].startswith("18") and ages.index[-1].endswith("+")
    assert ages.loc[ages["exposure"].idxmax(), "relativity"] == 1
    levels = tariff.by_level.query("factor == 'region'").set_index("level")
    assert_close(
        levels["claims"], totals["claims"].groupby(portfolio["region"]).sum()[levels.index]
    )


@pytest.mark.parametrize("coding", ["region", "C(region, Sum)"])
def test_intervals_are_those_of_statsmodels_at_the_same_base(portfolio, coding):
    tariff = fit_frequency(f"{coding} + power", portfolio).tariff(
        {coding: "east", "power": 80}, coverage=0.9
    )
    formula = "claims ~ C(region, Treatment('east')) + I(power - 80)"
    reference_fit = smf.glm(
        formula, portfolio, family=Poisson(), exposure=portfolio["exposure"]
    ).fit()
    actual = tariff.table.query("band != 'east'")[["lower", "upper"]]
    np.testing.assert_allclose(actual, np.exp(reference_fit.conf_int(0.1))[1:], rtol=1e-6)
    assert tariff.base_rate == pytest.approx(np.exp(reference_fit.params.iloc[0]), rel=1e-6)


def test_rebasing_changes_no_prediction(portfolio):
    results = fit_frequency(
        "fused(age) + trend(power) + bonus_malus + fused(region, cover)", portfolio, 1e-4
    )
    base = {"age": 20.5, "power": 72, "bonus_malus": 3, "region:cover": ("port", "full")}
    row = pd.DataFrame(
        [{"age": 20, "power": 72, "bonus_malus": 3, "region": "port", "cover": "full"}]
    )
    for tariff in (results.tariff(base), results.tariff().rebase(base)):
        assert_close(tariff.predict(portfolio), results.predict(portfolio))
        assert_close(tariff.base_rate, results.predict(row, "rate"))
    assert results.tariff().rebase(base)["age"]["lower"].isna().all()
    oldest = results.tariff()["age"].index[-1]
    assert results.tariff({"age": oldest})["age"].loc[oldest, "relativity"] == 1


@pytest.mark.parametrize(
    ("base", "message"),
    [
        ({"agee": 3}, "Did you mean 'age'"),
        ({"region": "nord"}, "not a level"),
        ({"age": np.nan}, "finite"),
        ("age", "dict"),
    ],
)
def test_an_invalid_base_is_rejected(portfolio, base, message):
    with pytest.raises(InputError, match=message):
        fit_frequency("fused(age) + fused(region)", portfolio).tariff(base)


def test_other_links_have_no_tariff(portfolio):
    with pytest.raises(InputError, match="log link"):
        smurfpy.glm("amount ~ fused(age)", portfolio).fit(1.0).tariff()


def test_missing_and_unseen_values_are_treated_as_by_the_fit(portfolio):
    portfolio.loc[::9, ["age", "region"]] = np.nan
    results = fit_frequency("fused(age) + fused(region) + lasso(cover)", portfolio, missing="level")
    tariff, new = results.tariff(), portfolio.head(20).replace({"full": "new"})
    assert_close(tariff.predict(portfolio), results.predict(portfolio))
    for unseen in ("nan", "reference"):
        assert_close(tariff.predict(new, unseen=unseen), results.predict(new, unseen=unseen))
    with pytest.raises(DataError, match="not seen"):
        tariff.predict(new)
    with pytest.raises(DataError, match="exposure"):
        tariff.predict(portfolio.drop(columns="exposure"))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_array_models(portfolio, form):
    X, exposure = (
        form(portfolio[["age", "power", "bonus_malus"]].to_numpy(float)),
        portfolio["exposure"],
    )
    kinds = ["fused", "lasso", "lasso"]
    results = smurfpy.GLM(portfolio["claims"], X, kinds, Poisson(), exposure=exposure).fit(1e-3)
    assert_close(
        results.tariff().predict(X, exposure=exposure), results.predict(X, exposure=exposure)
    )


@pytest.mark.parametrize(
    "terms", ["fused(region)", "lasso(region)", "ridge(region)", "group(region)"]
)
def test_a_band_without_claims_keeps_a_price(portfolio, terms):
    portfolio.loc[portfolio["region"] == "east", "claims"] = 0
    table = fit_frequency(terms, portfolio).refit.tariff()["region"]
    assert table.loc["east", "claims"] == 0
    assert table.loc["east", ["relativity", "penalised", "lower"]].min() > 0.005


@pytest.mark.parametrize(("terms", "alpha"), [("region", 1e-3), ("fused(region)", 0)])
@pytest.mark.parametrize("level", ["central", "east"])
def test_an_unpenalised_band_without_claims_is_rejected(portfolio, terms, alpha, level):
    portfolio.loc[portfolio["region"] == level, "claims"] = 0
    with pytest.warns(smurfpy.ConvergenceWarning):
        results = fit_frequency(terms, portfolio, alpha)
    with pytest.raises(InputError, match=f"no claims in '{level}'"):
        results.tariff()


def test_frequency_times_severity(portfolio):
    first = fit_frequency(
        "fused(age) + trend(power) + fused(region) + bonus_malus + fused(power, cover)", portfolio
    )
    second = fit_severity(
        "fused(age, bins=[30.5, 50]) + trend(power) + fused(region) + bonus_malus + fuel"
        " + fused(power, cover, bins=(4, None))",
        portfolio,
    )
    new = portfolio.assign(age=portfolio["age"] + 0.7)
    for premium in (first.tariff() * second.tariff(), second.tariff() * first.tariff()):
        for data in (portfolio, new):
            assert_close(premium.predict(data), first.predict(data) * second.predict(data))
        assert sorted(premium.factors) == sorted({*first.tariff().factors, "fuel"})
        starts = [set(t["age"]["low"]) for t in (premium, first.tariff(), second.tariff())]
        assert starts[0] == starts[1] | starts[2]
        assert_close(premium["region"]["exposure"].sum(), portfolio["exposure"].sum())
        validation = premium.validate(portfolio, response="amount")
        assert_close(validation.actual, portfolio["amount"].sum())


def test_a_claim_count_is_no_exposure_of_the_product(portfolio):
    first, claimed = fit_frequency("fused(age)", portfolio), portfolio.query("claims > 0")
    second = smurfpy.glm("amount ~ cover", claimed, Gamma(links.Log()), exposure="claims").fit()
    premium = second.tariff() * first.tariff()
    assert_close(
        premium.predict(portfolio), first.predict(portfolio) * second.predict(portfolio, "rate")
    )
    other = fit_frequency("fuel", portfolio.assign(years=1.0), exposure="years")
    with pytest.raises(InputError, match="different exposures"):
        first.tariff() * other.tariff()


def test_a_level_that_severity_never_saw_is_not_priced_silently(portfolio):
    first, known = fit_frequency("fused(region)", portfolio), portfolio.query("region != 'east'")
    with pytest.warns(DataWarning, match="'east'"):
        premium = first.tariff() * fit_severity("fused(region)", known).tariff()
    with pytest.raises(DataError, match="east"):
        premium.predict(portfolio)
    second = fit_severity("fused(region)", known, unseen="reference")
    assert_close(
        (first.tariff() * second.tariff()).predict(portfolio),
        first.predict(portfolio) * second.predict(portfolio),
    )


def test_a_rounded_tariff_scores_with_the_figures_it_shows(portfolio):
    tariff = fit_frequency("region + power", portfolio).tariff().round(3, base_decimals=4)
    shown = tariff.table.set_index("band")["relativity"]
    assert (shown[:-1] == shown[:-1].round(3)).all() and (shown == shown.round(5)).all()
    assert tariff.base_rate == round(tariff.base_rate, 4)
    origin = tariff["power"]["origin"].item() - 1
    expected_values = portfolio["region"].map(shown) * shown["per unit"] ** (
        portfolio["power"] - origin
    )
    assert_close(tariff.predict(portfolio, "rate"), tariff.base_rate * expected_values)
    with pytest.raises(InputError, match="round to 0"):
        tariff.rebase({"region": "city"}).round(0)
    with pytest.raises(InputError, match="round to 0"):
        tariff.round(2, base_decimals=0)


def test_rounding_keeps_the_slope_of_a_large_number(portfolio):
    results = fit_frequency("value", portfolio.assign(value=portfolio["bonus_malus"] * 1e4))
    assert results.tariff().round(3)["value"]["slope"].item() == pytest.approx(
        results.params["value"], rel=0.02
    )


@pytest.mark.parametrize(
    "terms",
    [
        "age",
        "power",
        "bonus_malus:cover",
        "I(age * power)",
        "age + I(age**2) + I(age**3) + I(age**4)",
    ],
)
@pytest.mark.parametrize("decimals", [2, 3])
def test_the_rounding_of_a_slope_does_not_compound(portfolio, terms, decimals):
    tariff = fit_frequency(terms, portfolio).tariff()
    new_bases = tariff.round(decimals).predict(portfolio) / tariff.predict(portfolio) - 1
    assert new_bases.abs().quantile(0.95) < 2 * 10.0**-decimals
    assert f"{tariff.round(decimals).table.relativity.iloc[0]}" in str(tariff.round(decimals))


def test_a_curve_takes_a_band_as_its_base(portfolio):
    tariff = fit_frequency("trend(age)", portfolio).tariff()
    for band in tariff["age"].index:
        assert tariff.rebase({"age": band})["age"].loc[band, "relativity"] == 1


def test_a_bare_flag_without_claims_is_rejected(portfolio, tmp_path):
    portfolio["flag"] = ((portfolio.claims == 0) & (portfolio.index < 200)).astype(int)
    with pytest.warns(smurfpy.ConvergenceWarning):
        results = fit_frequency("flag + fused(age)", portfolio)
    results.save(tmp_path / "fit.json")
    loaded = smurfpy.load(tmp_path / "fit.json")
    assert loaded.convergence == results.convergence
    for model in (results, loaded):
        with pytest.raises(InputError, match=r"prices some rows at 0.*flag"):
            model.tariff()


def test_the_separation_check_ignores_the_message(portfolio):
    convergence = fit_frequency("fused(age)", portfolio).convergence
    validate_nonzero_rates(
        [], replace(convergence, message="unpenalised columns separate the response")
    )
    with pytest.raises(InputError, match="prices some rows at 0"):
        validate_nonzero_rates([], replace(convergence, _is_separation=True))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_trend_that_tends_to_zero_warns(portfolio, sign):
    portfolio["x"] = sign * portfolio.age
    portfolio.loc[portfolio.age > 60, "claims"] = 0
    with pytest.warns(DataWarning, match=r"no claims\. Clip"):
        fit_frequency("trend(x)", portfolio, 1e-5).tariff(refit=False)


def test_rebalancing(portfolio):
    tariff = fit_frequency("fused(age)", portfolio).tariff().round(1)
    assert_close(tariff.rebalance(portfolio).predict(portfolio).sum(), portfolio["claims"].sum())
    balanced = tariff.rebalance(portfolio.drop(columns="claims"), 5000)
    assert_close(balanced.predict(portfolio).sum(), 5000)
    pd.testing.assert_frame_equal(balanced.table, tariff.table)


def test_a_tariff_as_the_offset_of_a_new_model(portfolio):
    old = fit_frequency("fused(age) + fused(region)", portfolio.head(3000)).tariff()
    portfolio["old"] = old.offset(portfolio)
    changes = fit_frequency("fused(age) + lasso(fuel)", portfolio, offset="old")
    with pytest.raises(InputError, match="counts once"):
        old * changes.tariff()
    new = old.times(changes.tariff(), offset="drop")
    assert_close(new.predict(portfolio.drop(columns="old")), changes.predict(portfolio))


def test_a_tariff_holds_no_rows(portfolio):
    tariff = fit_frequency("fused(age) + trend(power)", portfolio).tariff()
    data = pickle.dumps(tariff)
    assert len(data) < 4 * len(portfolio)
    assert_close(pickle.loads(data).predict(portfolio), tariff.predict(portfolio))


@pytest.mark.parametrize(
    "terms",
    ["trend(k) + fused(one) + lasso(k)", "flag + fused(cut) + fused(power, bins=1)", "fused(gaps)"],
)
def test_degenerate_and_unusual_factors(portfolio, terms):
    age = portfolio["age"]
    data = portfolio.assign(k=3.0, one="a", flag=age > 40, cut=pd.cut(age, [0, 25, 40, 99]))
    data["gaps"] = age.mask(data.index % 7 == 0)
    results = fit_frequency(terms, data, missing="level")
    tariff = results.tariff()
    assert_close((tariff * tariff).predict(data, "rate"), results.predict(data, "rate") ** 2)
    assert set(tariff.rules["factor"]) == set(tariff.table.query("relativity != 1")["factor"])
