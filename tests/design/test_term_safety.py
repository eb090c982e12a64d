"""Terms whose default handling could give a wrong price with no message."""

import io
import json
from itertools import product

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from statsmodels.genmod.families import Binomial, Gamma, InverseGaussian, Poisson, links

import smurfpy
from tests.saved import make

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")


def simulate_severities():
    rng = np.random.default_rng(0)
    band = rng.integers(1, 6, 2000)
    return pd.DataFrame({"band": band, "amount": rng.gamma(20, 50 * band)})


@pytest.mark.parametrize("kind", ["fused", "trend"])
@pytest.mark.parametrize("family", [Gamma(), InverseGaussian(), Gamma(links.Log())])
def test_monotone_constrains_the_mean_under_every_link(kind, family, tmp_path):
    data, bands = simulate_severities(), pd.DataFrame({"band": range(1, 6)})
    results = smurfpy.glm(f"amount ~ {kind}(band, monotone='increasing')", data, family).fit(0)
    assert results.predict(bands).to_numpy() == pytest.approx(
        data.groupby("band").amount.mean().to_numpy(), rel=1e-4
    )
    results.save(tmp_path / "model.json")
    assert ", increasing" in str(smurfpy.load(tmp_path / "model.json").summary())
    opposite = smurfpy.glm(f"amount ~ {kind}(band, monotone='decreasing')", data, family).fit(0)
    assert opposite.predict(bands).to_numpy() == pytest.approx(data.amount.mean(), rel=1e-4)


def test_monotone_constrains_the_mean_under_a_decreasing_binomial_link():
    data = simulate_severities().assign(large=lambda d: d.amount * 7 % 6 < d.band)
    model = smurfpy.glm("large ~ fused(band, monotone='increasing')", data, Binomial(links.LogC()))
    expected = data.groupby("band").large.transform("mean").to_numpy()
    assert model.fit(0).predict(data).to_numpy() == pytest.approx(expected, rel=1e-4)


def test_monotone_constrains_the_mean_of_a_dask_frame():
    data, formula = simulate_severities(), "amount ~ fused(band, monotone='increasing')"
    results = smurfpy.glm(formula, dd.from_pandas(data, npartitions=2), Gamma()).fit(0)
    expected = data.groupby("band").amount.transform("mean").to_numpy()
    assert results.predict(data).to_numpy() == pytest.approx(expected, rel=1e-4)


RISKS = ["low", "medium", "high"]


def simulate_risks():
    rng = np.random.default_rng(1)
    codes, age = rng.integers(3, size=3000), rng.integers(4, size=3000)
    y = codes + 2.0 * (codes == 2) * (age > 1) + rng.normal(size=3000)
    return pd.DataFrame({"risk": np.array(RISKS)[codes], "age": age, "y": y})


@pytest.mark.parametrize("dtype", ["str", "category", pd.CategoricalDtype(RISKS)])
@pytest.mark.parametrize(
    "term",
    [
        "fused(risk, graph='chain')",
        "fused(C(risk), graph='chain')",
        "fused(risk, monotone='increasing')",
        "fused(age, risk, graph='chain')",
        "fused(risk, age, graph=('chain', None))",
    ],
)
def test_a_chain_refuses_levels_with_no_declared_order(term, dtype):
    with pytest.raises(smurfpy.FormulaError, match=r"no declared order.*levels=.*ordered=True"):
        smurfpy.glm(f"y ~ {term}", simulate_risks().astype({"risk": dtype}))


def test_a_chain_refuses_text_in_arrays_and_dask_frames():
    data = simulate_risks()
    with pytest.raises(smurfpy.FormulaError, match="no declared order"):
        smurfpy.GLM(data.y, data[["risk"]], [smurfpy.term("fused", "risk", graph="chain")])
    with pytest.raises(smurfpy.FormulaError, match="no declared order"):
        smurfpy.glm("y ~ fused(risk, graph='chain')", dd.from_pandas(data, npartitions=2))


def test_two_text_levels_need_an_order_only_for_monotone():
    data = simulate_risks().query("risk != 'medium'")
    smurfpy.glm("y ~ fused(risk, graph='chain') + fused(age > 1, monotone='increasing')", data)
    with pytest.raises(smurfpy.FormulaError, match="no declared order"):
        smurfpy.glm("y ~ fused(risk, graph='chain', monotone='increasing')", data)


@pytest.mark.parametrize("partition_count", [0, 2])
@pytest.mark.parametrize("argument", ["C(risk, levels=RISKS)", "ordered", "C(ordered)"])
def test_a_monotone_chain_follows_the_declared_order(argument, partition_count):
    data = simulate_risks().assign(ordered=lambda d: pd.Categorical(d.risk, RISKS, ordered=True))
    source = dd.from_pandas(data, npartitions=partition_count) if partition_count else data
    results = smurfpy.glm(f"y ~ fused({argument}, monotone='increasing')", source).fit(0)
    expected = data.groupby("risk").y.transform("mean").to_numpy()
    assert results.predict(data).to_numpy() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("option", ["graph='chain'", "monotone='increasing'"])
def test_interactions_keep_the_declared_order(option):
    data, formula = simulate_risks(), f"y ~ fused(C(risk, levels={RISKS}), {option}) + fused(age)"
    extended = smurfpy.glm(formula, data).fit(1e-3).interactions().formula
    grid = smurfpy.glm(extended, data)._specification.design.terms[-1]
    assert (grid.effect.factors[0].levels, grid.effect.factors[0].is_ordered) == ((*RISKS,), True)


def simulate_claims():
    rng = np.random.default_rng(2)
    codes, exposure = rng.integers(4, size=2000), rng.uniform(0.05, 0.15, 2000)
    data = pd.DataFrame({"zone": np.array(list("abcd"))[codes], "exposure": exposure})
    data = data.assign(age=rng.integers(18, 24, 2000), power=rng.uniform(50, 150, 2000))
    rates = np.array([9, 2, 3, 1])[codes] * np.exp(data.power / 100 + (data.age > 20))
    return data.assign(claims=rng.poisson(rates * exposure), log_exposure=np.log(exposure))


def fit_claims(terms, data=None, **options):
    data = simulate_claims() if data is None else data
    return smurfpy.glm(f"claims ~ {terms}", data, Poisson(), **options).fit(0.01)


UNSEEN_ROWS = pd.DataFrame({"zone": ["new", None], "age": 22, "power": 100.0})


@pytest.mark.parametrize(
    "term",
    [
        "ridge(zone)",
        "lasso(zone)",
        "group(zone)",
        "C(zone, Sum)",
        "fused(zone, lasso=1)",
        "fused(age, zone, group=1)",
    ],
)
def test_an_unseen_level_has_coefficient_zero_where_there_is_no_reference(term, tmp_path):
    results = fit_claims(term, unseen="reference")
    results.save(tmp_path / "model.json")
    expected, tariff = np.exp(results.params["Intercept"]), results.tariff()
    for model in (results, smurfpy.load(tmp_path / "model.json"), tariff, tariff.rebase({})):
        assert model.predict(UNSEEN_ROWS).to_numpy() == pytest.approx(expected)
    lazy = results.predict(dd.from_pandas(UNSEEN_ROWS, npartitions=1))
    assert lazy.compute().to_numpy() == pytest.approx(expected)
    assert results.predict(UNSEEN_ROWS, unseen="nan").isna().all()
    prediction = results.refit.get_prediction(UNSEEN_ROWS, which="linear")
    assert prediction.predicted == pytest.approx(results.refit.params["Intercept"])
    assert prediction.se == pytest.approx(results.refit.bse["Intercept"])


def test_an_unseen_level_has_the_mean_slope_under_sum_contrasts():
    results = fit_claims("C(zone, Sum) * power", unseen="reference")
    known = results.predict(pd.DataFrame({"zone": list("abcd"), "power": 100.0}), "linear")
    for model in (results, results.tariff()):
        assert model.predict(UNSEEN_ROWS, "linear").to_numpy() == pytest.approx(known.mean())
    rule = results.tariff().rules.query("match == 'other' and number == 'power'")
    assert (rule.relativity.item(), rule.slope.item()) == (1, 0)


def test_an_unseen_level_takes_an_explicit_reference():
    results = fit_claims("ridge(zone, ref='b')", unseen="reference")
    expected = results.predict(UNSEEN_ROWS.assign(zone="b"))
    assert results.predict(UNSEEN_ROWS).equals(expected)


@pytest.mark.parametrize(
    "terms",
    ["ridge(zone)", "fused(zone, ref='c')", "fused(zone, age)", "fused(zone, age, lasso=1)"],
)
@pytest.mark.parametrize("decimals", [2, 12])
def test_exported_rules_price_unseen_levels_as_predict_does(terms, decimals):
    tariff = fit_claims(terms, unseen="reference").tariff().round(decimals)
    rules = pd.read_csv(io.StringIO(tariff.to_csv())).query("match == 'other'")
    if "match_2" in rules:
        rules = rules.query("match_2 == 'range' and not low_2 > 22 and not high_2 <= 22")
    expected = tariff.predict(UNSEEN_ROWS).iloc[0]
    assert tariff.base_rate * rules["relativity"].item() == pytest.approx(expected, rel=1e-12)
    assert "other" not in set(fit_claims(terms).tariff().rules["match"])


def test_exported_rules_give_an_unseen_level_the_slope_of_the_reference():
    rules = fit_claims("zone:power", unseen="reference").tariff().rules
    assert rules.query("match == 'other'").slope.item() == rules.query("level == 'a'").slope.item()


@pytest.mark.parametrize(
    ("first_terms", "second_terms"),
    [
        *product(["ridge(zone)", "fused(zone)", "fused(zone, ref='c')"], repeat=2),
        *product(["fused(age, zone)", "fused(age, zone, lasso=1)"], repeat=2),
        ("fused(age, zone)", "fused(age, zone, ref=(None, 'c'))"),
    ],
)
def test_a_product_prices_unseen_levels_as_its_factors_do(first_terms, second_terms):
    data = simulate_claims()
    first = fit_claims(first_terms, data, unseen="reference").tariff(refit=False)
    second = fit_claims(second_terms, data.query("zone != 'd'"), unseen="reference").tariff()
    rows = pd.concat([UNSEEN_ROWS, data[:30]], ignore_index=True)
    expected = (first.predict(rows) * second.predict(rows)).to_numpy()
    assert (first * second).predict(rows, unseen="reference").to_numpy() == pytest.approx(expected)


@pytest.mark.parametrize("partition_count", [0, 2])
def test_an_offset_alone_is_the_exposure_of_the_tariff(partition_count, tmp_path):
    data, terms = simulate_claims(), "fused(zone) + trend(power, knots=3)"
    source = dd.from_pandas(data, npartitions=partition_count) if partition_count else data
    results = fit_claims(terms, source, offset="log_exposure")
    results.save(tmp_path / "model.json")
    expected = fit_claims(terms, exposure="exposure").tariff().table
    for model in (results, smurfpy.load(tmp_path / "model.json")):
        table = model.tariff().table
        pd.testing.assert_frame_equal(table, expected, rtol=1e-4)
        totals = table.groupby("factor").exposure.sum().to_numpy()
        assert totals == pytest.approx(data.exposure.sum())


@pytest.mark.parametrize(
    "terms", ["power", "lasso(age, power)", "ridge(power)", "group(power)", "zone:power"]
)
def test_a_number_far_outside_its_training_range_warns(terms, tmp_path):
    data = simulate_claims()
    results = fit_claims(terms, data)
    results.save(tmp_path / "model.json")
    rows = data[:3].assign(power=[100, 160, 900])
    for model in (results, results.tariff(), smurfpy.load(tmp_path / "model.json")):
        with pytest.warns(smurfpy.DataWarning, match="power' is far outside.* 1 row: 900"):
            model.predict(rows)
        # The test configuration turns a warning into an error.
        assert model.predict(rows.assign(power=[100, 160, None]), unseen="nan").count() == 2


def test_a_number_with_coefficient_zero_does_not_warn():
    results = fit_claims("lasso(age) + lasso(power, weight=1e6)")
    rows = pd.DataFrame({"age": 20, "power": [100, 900]})
    assert results.predict(rows).nunique() == 1


def test_a_version_1_model_scores_an_unseen_level_as_its_first_level():
    directory = make.DIRECTORY / "version1"
    results = smurfpy.load(directory / "frequency.json")
    rows = make.prepare_rows(json.loads((directory / "expected.json").read_text())["rows"])
    first_name = results.params.filter(like="cover[").index[0]
    assert results.params[first_name] != 0
    expected = results.predict(rows.assign(cover=first_name.removeprefix("cover[")[:-1]))
    for model in (results, results.tariff()):
        actual = model.predict(rows.assign(cover="new"), unseen="reference")
        pd.testing.assert_series_equal(actual, expected)


def test_a_dask_fit_has_the_training_range_of_all_partitions():
    data = simulate_claims()
    data.loc[1001, "power"] = 300
    results = fit_claims("lasso(age, power)", dd.from_pandas(data, npartitions=3))
    with pytest.warns(smurfpy.DataWarning, match="'power' is far outside.* to 300, in 1 row: 900"):
        results.predict(data[:2].assign(power=[400, 900]))


def test_an_offset_alone_is_the_exposure_of_the_clusters():
    clusters = fit_claims("fused(zone)", offset="log_exposure").clusters
    assert clusters.exposure.sum() == pytest.approx(simulate_claims().exposure.sum())


def simulate_vehicles(makes=("p", "q", "r"), models=("u", "v")):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"make": rng.choice(makes, 600), "model": rng.choice(models, 600)})
    return data.assign(x=rng.integers(0, 9, 600), y=rng.poisson(1 + 3 * data.model.isna()))


@pytest.mark.parametrize("argument", ["make", "model:make", "model/make"])
@pytest.mark.parametrize("partitions", [0, 2])
def test_random_refuses_similar_levels(argument, partitions):
    data = simulate_vehicles(makes=("p", "P ", "q"))
    data = dd.from_pandas(data, partitions) if partitions else data
    with pytest.raises(smurfpy.DataError, match=r"differ only in case.*write C\(make\)"):
        smurfpy.glm(f"y ~ random({argument})", data, Poisson())
    model = smurfpy.glm(f"y ~ random({argument.replace('make', 'C(make)')})", data, Poisson())
    assert any("P " in name for name in model.exog_names)


@pytest.mark.parametrize("models", [("u", "v", None), (1.0, 2.0, np.nan)])
@pytest.mark.parametrize("missing", ["level", {"model": "level"}])
@pytest.mark.parametrize("partitions", [0, 2])
def test_nested_random_term_has_a_missing_level(models, missing, partitions, tmp_path):
    data = simulate_vehicles(models=models)
    cells = data.assign(cell=(data.make + data.model.astype(str)).mask(data.model.isna()))
    expected = smurfpy.glm("y ~ random(make) + random(cell)", cells, Poisson(), missing="level")
    source = dd.from_pandas(data, partitions) if partitions else data
    results = smurfpy.glm("y ~ random(make/model)", source, Poisson(), missing=missing).fit()
    results.save(tmp_path / "fit.json")
    for predictor in (results, results.tariff(), smurfpy.load(tmp_path / "fit.json")):
        np.testing.assert_allclose(predictor.predict(data), expected.fit().predict(), rtol=1e-4)
    rows = data[data.model.isna()]
    np.testing.assert_allclose(results.predict(rows, unseen={"model": "average"}), 4, rtol=0.1)


def test_nested_random_term_refuses_missing_values_by_default():
    data, formula = simulate_vehicles(models=("u", "v", None)), "y ~ random(make:model)"
    for missing in ("raise", {"make": "level"}):
        with pytest.raises(smurfpy.DataError, match="'model' is missing"):
            smurfpy.glm(formula, data, Poisson(), missing=missing)
    with pytest.raises(smurfpy.DataError, match="is missing"):
        smurfpy.glm(formula, data, Poisson(), missing="drop").fit().predict(data)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("smooth(x, graph='chain')", "Remove it for a chain"),
        ("smooth(x, graph=3)", r"must be a two-column frame.*Only fused\(\)"),
        ("random(make + x)", r"Write random\(make\) \+ random\(x\) for separate"),
        ("smooth(make + x)", r"Write smooth\(make\) \+ smooth\(x\) for separate"),
    ],
)
def test_errors_of_prior_terms_recommend_valid_formulas(term, message):
    with pytest.raises(smurfpy.SmurfError, match=message):
        smurfpy.glm(f"y ~ {term}", simulate_vehicles(), Poisson())
