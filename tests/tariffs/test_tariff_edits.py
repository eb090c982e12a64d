"""Each edit changes the prices that it names, and no others."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import smurfpy
from smurfpy import DataError, InputError, Poisson, Tariff
from tests.portfolio_fits import assert_close, fit_frequency, fit_severity

TERMS = "fused(age, bins=[25, 40, 60]) + region + trend(power) + C(bonus_malus)"


@pytest.fixture
def tariff(portfolio):
    return fit_frequency(TERMS, portfolio, 1e-5).tariff()


def test_set_relativity_changes_one_band(portfolio, tariff):
    label, old = tariff["age"].index[0], tariff["age"]["relativity"].iloc[0]
    expected = tariff.predict(portfolio) * np.where(portfolio["age"] < 25, 1.2 / old, 1)
    for band in (label, 19, 24.5):
        edited = tariff.set_relativity("age", band, 1.2)
        assert_close(edited.predict(portfolio), expected)
        assert edited["age"]["relativity"].iloc[0] == 1.2
    assert edited.history["action"].tolist() == ["set_relativity"] and tariff.history.empty
    assert tariff.set_relativity("bonus_malus", 3, 2)["C(bonus_malus)"].loc["3", "relativity"] == 2


def test_clipping_bounds_every_row(portfolio, tariff):
    rows = portfolio.assign(power=portfolio["power"] + 0.37)
    for factor in ("age", "power", "region"):
        clipped = tariff.clip_relativities(factor, lower=0.95, upper=1.1)
        assert_close(clipped.explain(rows)[factor], tariff.explain(rows)[factor].clip(0.95, 1.1))


def test_merged_bands_take_the_exposure_weighted_mean(portfolio, tariff):
    merged = tariff.merge_bands("region", ["east", "port"])
    rows = portfolio.query("region in ['east', 'port']")
    expected = np.average(tariff.explain(rows)["region"], weights=rows["exposure"])
    assert_close(merged.explain(rows)["region"], expected)
    assert_close(merged["region"].loc["east, port", "exposure"], rows["exposure"].sum())
    assert np.isnan(merged["region"].loc["east, port", "refitted"])


def test_a_split_changes_no_price_until_a_part_is_set(portfolio, tariff):
    split = tariff.split_band("age", at=21).split_band("power", at=77.5)
    assert_close(split.predict(portfolio), tariff.predict(portfolio))
    relativities = split.set_relativity("age", 22, 9).explain(portfolio)["age"]
    assert (np.isclose(relativities, 9) == portfolio["age"].between(21, 24)).all()
    assert len(split.round(2)["age"]) == len(tariff.round(2)["age"])


@pytest.mark.parametrize(
    ("terms", "column", "at"),
    [
        ("fuel * cover + fused(age)", "fuel", "diesel"),
        ("fused(age) + trend(age) + fused(age, region, bins=(4, None))", "age", 33),
        ("power:fuel + cover", "fuel", "diesel"),
        ("power:fuel + np.log(power) + cover", "power", 80),
        ("lasso(age, power) + fuel", "power", 80),
        ("C(bonus_malus) + fuel", "bonus_malus", 2),
    ],
)
def test_a_dropped_column_is_fixed_everywhere(portfolio, terms, column, at):
    tariff = fit_frequency(terms, portfolio, 1e-5).tariff()
    predicted = tariff.drop_factor(column, at).predict(portfolio.drop(columns=column))
    assert_close(predicted, tariff.predict(portfolio.assign(**{column: at})))


def test_a_dropped_column_defaults_to_its_exposure_weighted_mean(portfolio):
    tariff = fit_frequency("fuel * cover + fused(age)", portfolio).tariff()
    shares = portfolio.groupby("fuel")["exposure"].sum() / portfolio["exposure"].sum()
    expected = sum(w * tariff.predict(portfolio.assign(fuel=fuel)) for fuel, w in shares.items())
    assert_close(tariff.drop_factor("fuel").predict(portfolio.drop(columns="fuel")), expected)


def test_loadings_are_named_and_explained(portfolio, tariff):
    loaded = np.float64(1.1) * tariff.add_loading("expenses", 1.25)
    assert loaded.loadings == {"expenses": 1.25, "loading 1": 1.1}
    assert_close(loaded.predict(portfolio), 1.375 * tariff.predict(portfolio))
    assert_close(loaded.explain(portfolio).prod(axis=1), loaded.predict(portfolio, "rate"))
    assert "expenses 1.25" in str(loaded)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda t: t.set_relativity("age", 30, 0), "above 0"),
        (lambda t: t.set_relativity("regoin", "east", 1), "Did you mean 'region'"),
        (lambda t: t.set_relativity("region", "eest", 1), "Did you mean 'east'"),
        (lambda t: t.clip_relativities("age", 2, 1), "lower <= upper"),
        (lambda t: t.merge_bands("age", [26, 27]), "2 or more"),
        (lambda t: t.split_band("age", 25), "splits no band"),
        (lambda t: t.add_loading("a", 1).add_loading("a", 2), "differs"),
        (lambda t: t * -1, "above 0"),
        (lambda t: Tariff.from_rules(t.rules).drop_factor("age"), "attach_evidence"),
        (lambda t: smurfpy.sum_tariffs({"glass": t}, {"glas": "x"}), "Did you mean 'glass'"),
    ],
)
def test_invalid_edits_are_rejected(tariff, edit, message):
    with pytest.raises(InputError, match=message):
        edit(tariff)


def test_frames_reject_assignments(tariff):
    for frame in (tariff.table, tariff.by_level, tariff.rules, tariff["age"]):
        with pytest.raises(InputError, match="read-only"):
            frame.loc[frame.index[0], "relativity"] = 2
        with pytest.raises(InputError, match="read-only"):
            frame["relativity"] *= 2
        copy = frame.copy()
        copy.iloc[0, copy.columns.get_loc("relativity")] = 2
        assert frame["relativity"].iloc[0] != 2


def test_a_factor_without_effect_is_not_exported_or_read(portfolio):
    tariff = fit_frequency("fused(age) + lasso(colour, weight=1000)", portfolio).tariff()
    assert "colour" in tariff.factors and set(tariff.rules["factor"]) == {"age"}
    assert_close(tariff.predict(portfolio.drop(columns="colour")), tariff.predict(portfolio))


def test_a_sum_adds_the_covered_perils(portfolio, tariff):
    glass = fit_frequency("cover", portfolio).tariff()
    data = portfolio.assign(has_glass=portfolio.index % 2)
    expected = tariff.predict(data) + data["has_glass"] * glass.predict(data)
    data["cover"] = data["cover"].mask(data["has_glass"] == 0)  # not read without the cover
    total = smurfpy.sum_tariffs({"liability": tariff, "glass": glass}, {"glass": "has_glass"})
    assert_close(total.predict(data), expected)
    assert_close((total * 2 + tariff).predict(data), 2 * expected + tariff.predict(data))
    assert_close(total.explain(data).sum(axis=1), total.predict(data, "rate"))
    balanced = total.rebalance(data, response="claims")
    assert_close(balanced.predict(data).sum(), data["claims"].sum())
    for flag in (2, np.nan):
        with pytest.raises(DataError, match="has_glass"):
            total.predict(data.iloc[1].to_dict() | {"has_glass": flag})
    with pytest.raises(InputError, match="same exposure"):
        tariff + fit_severity("fuel", portfolio).tariff()


def test_one_policy_raises_and_warns_as_a_table_does(portfolio, tariff):
    policy = portfolio.iloc[0].to_dict()
    for change in ({"region": "new"}, {"age": np.nan}, {"age": "old"}, {"exposure": -1}):
        with pytest.raises(DataError):
            tariff.predict(policy | change)
    with pytest.warns(smurfpy.DataWarning, match="far outside"):
        tariff.predict(policy | {"age": 500})
    assert len(tariff.predict(policy | {"colour": ["red", "blue"]})) == 2


def test_fix_factors_is_a_fit_with_an_offset(portfolio, tmp_path):
    results = fit_frequency("fused(age) + trend(power) + region + fuel", portfolio)
    edited = results.tariff().clip_relativities("age", upper=1.3).round(2)
    fixed = results.fix_factors(edited, ["age", "power"])
    offset = np.log(edited.explain(portfolio)[["age", "power"]].prod(axis=1))
    options = {"family": Poisson(), "exposure": portfolio["exposure"], "offset": offset}
    expected = smf.glm("claims ~ region + fuel", portfolio, **options).fit().fittedvalues
    fixed.save(tmp_path / "fit.json")
    again = fixed.fix_factors(edited, "age")
    for model in (fixed, fixed.refit, fixed.tariff(), smurfpy.load(tmp_path / "fit.json"), again):
        np.testing.assert_allclose(model.predict(portfolio), expected, rtol=1e-6)
    assert_close(fixed.fittedvalues, fixed.predict(portfolio))
    assert_close(fixed.tariff()["age"]["relativity"], edited["age"]["relativity"])
    assert "Held at a tariff's relativities: age, power." in str(fixed.summary())


def test_fix_factors_keeps_the_other_penalties(portfolio):
    results = fit_frequency("fused(age) + lasso(fuel, cover) + random(region) + power", portfolio)
    fixed = results.fix_factors(
        results.tariff().set_relativity("fuel", "diesel", 2), ["fuel", "power"]
    )
    assert fixed.tariff()["fuel"].loc["diesel", "relativity"] == 2
    assert_close(fixed.tariff().predict(portfolio), fixed.predict(portfolio))
    np.testing.assert_allclose(fixed.predict(portfolio).sum(), portfolio["claims"].sum(), 1e-6)


def test_fixed_factors_are_no_part_of_the_exposure(portfolio):
    data = portfolio.assign(size=np.log(portfolio["exposure"]))
    results = fit_frequency("fused(age) + fuel", data, exposure=None, offset="size")
    fixed = results.fix_factors(results.tariff(), "age")
    assert_close(fixed.tariff()["fuel"]["exposure"].sum(), data["exposure"].sum())


def test_relativities_are_compared_on_common_bands(portfolio, tariff):
    known = portfolio.query("region != 'east'")
    other = fit_frequency("fused(age, bins=[30]) + region + trend(power) + fuel", known).tariff()
    table = tariff.compare_relativities(other)
    ages = table.query("factor == 'age'")
    assert ages["low"].tolist() == [-np.inf, 25, 30, 40, 60]
    rows = known[:5].assign(age=[20, 25, 30, 40, 60])
    assert_close(ages["ratio"], tariff.explain(rows)["age"] / other.explain(rows)["age"])
    assert table.set_index("band")["other"].isna().loc[lambda s: s].index.tolist() == ["east"]
    assert (table.query("factor == 'fuel'")["relativity"] == 1).all()


def test_the_evidence_of_a_product_describes_the_product(portfolio, tariff):
    premium = tariff * fit_severity("fuel + region", portfolio).tariff()
    assert premium.table[["claims", "observed", "fitted"]].isna().all(axis=None)
    assert "fuel" not in premium.drop_factor("fuel").factors
    table = premium.attach_evidence(portfolio, response="amount")["fuel"]
    totals = portfolio.assign(expected=premium.predict(portfolio)).groupby("fuel")
    totals = totals[["exposure", "amount", "expected"]].sum().loc[table.index]
    assert_close(table[["exposure", "claims"]], totals[["exposure", "amount"]])
    assert_close(table["ratio"], totals["amount"] / totals["expected"])


def test_a_summary_names_a_dominant_row(portfolio, tmp_path):
    assert "single row" not in str(fit_severity("region", portfolio).tariff())
    row = portfolio.query("region == 'east' and claims > 0").index[0]
    portfolio.loc[row, "amount"] = portfolio["amount"].sum()
    share = portfolio.loc[row, "amount"] / portfolio.query("region == 'east'")["amount"].sum()
    fit_severity("region", portfolio).save(tmp_path / "fit.json")
    text = " ".join(str(smurfpy.load(tmp_path / "fit.json").tariff()).split())
    assert f"region east ({share:.0%})" in text and "A/E" in text


def test_a_tariff_plots_and_reports_without_its_fit(portfolio, tmp_path):
    fitted = fit_frequency(TERMS + " + cover:fuel + age", portfolio).tariff() * 1.1
    for tariff in (fitted, Tariff.from_rules(fitted.rules)):
        assert len(tariff.plot()) == len(tariff.factors)
    heights = fitted.plot("region").lines[-1].get_ydata()
    assert_close(heights, fitted["region"]["relativity"])
    small = fit_frequency("fuel", portfolio).tariff().add_loading("<b>", 2)
    (small + small).report(tmp_path / "r.html", portfolio, response="claims")
    text = (tmp_path / "r.html").read_text()
    assert "&lt;b&gt;" in text and "<b>" not in text and "Validation" in text
    pd.testing.assert_frame_equal(
        (small + small).table[:2].iloc[:, 1:], small.table, check_frame_type=False
    )
