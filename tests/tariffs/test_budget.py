"""The band budget, against statsmodels, exhaustive search and sums by hand."""

from itertools import combinations, pairwise, product

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.csgraph import connected_components

import smurfpy
from smurfpy import Binomial, Gamma, Poisson, links
from smurfpy.exceptions import InputError
from smurfpy.tariffs.budget import rows as budget_rows

SIDE = 6
EDGES = [
    (f"p{i * SIDE + j:02}", f"p{(i + di) * SIDE + j + dj:02}")
    for i, j, (di, dj) in product(range(SIDE), range(SIDE), [(0, 1), (1, 0)])
    if max(i + di, j + dj) < SIDE
]
FORMULAS = [
    "fused(age) + fused(bonus_malus) + fused(region) + lasso(fuel, colour)",
    "trend(age) + fused(age) + trend(density) + ridge(region)",
    "age + I(age**2) + np.log(density) + region + I(density / power)",
    "lasso(age, power, density, bonus_malus) + group(region)",
    "bs(age, df=4) + fuel * power + bonus_malus:density",
    "smooth(age) + smooth(density) + random(region) + smooth(age, bonus_malus)",
    "fused(age, bonus_malus, bins=5) + region:fuel:cover",
    "fused(postcode, graph=EDGES) + random(make/model) + fused(density)",
    "smooth(second_age, special=[0]) + trend(mileage, special=[-1]) + smooth(age, region)",
]


@pytest.fixture(scope="module")
def data():
    frame = smurfpy.datasets.motor_portfolio(6000, seed=3)
    rng, count = np.random.default_rng(0), len(frame)
    cells, makes = rng.integers(SIDE**2, size=count), rng.integers(5, size=count)
    models = 4 * makes + rng.integers(4, size=count)
    frame = frame.assign(
        density=rng.lognormal(6, 1.2, count),
        postcode=[f"p{cell:02}" for cell in cells],
        make=[f"make{make}" for make in makes],
        model=[f"model{model}" for model in models],
        second_age=np.where(rng.random(count) < 0.4, 0, rng.integers(18, 70, count)),
        mileage=rng.choice([np.nan, -1, *range(5, 15)], count),
    )
    predictor = (
        0.2 * np.log(frame.density / 400)
        + 0.6 * np.isin(cells % SIDE, [0, SIDE - 1])  # equal stripes that are not adjacent
        + 0.25 * makes
        + 0.2 * rng.normal(size=20)[models]
        + np.where(frame.second_age == 0, -0.6, 0.5 * (frame.second_age < 30))
        + 0.7 * frame.mileage.isna()
        + 0.6 * ((frame.age < 35) & (frame.bonus_malus > 4))
    )
    means = 3 * frame.true_frequency * frame.exposure * np.exp(predictor)
    return frame.assign(claims=rng.poisson(means), cost=rng.gamma(2, means / frame.exposure))


def fit_frequency(terms, data, alpha=1e-3, **options):
    model = smurfpy.glm(
        f"claims ~ {terms}", data, Poisson(), exposure="exposure", missing="level", **options
    )
    return model.fit(alpha)


@pytest.fixture(scope="module")
def results(data):
    return fit_frequency(FORMULAS[5], data)


def get_band_labels(tariff, data):
    """Each row's band in each factor."""
    evaluator = tariff._scoring[0].reader(data)
    return pd.DataFrame(
        {r.name: r.bands[r.effect.encode(evaluator).stored] for r in tariff.ratings}
    )


@pytest.mark.parametrize("terms", FORMULAS)
def test_every_kind_of_term_meets_the_limits_and_keeps_the_total(data, terms):
    results = fit_frequency(terms, data)
    means = results.predict(data)
    for max_bands, min_exposure in [(7, None), (25, 0.04)]:
        tariff = results.tariff(max_bands=max_bands, min_exposure=min_exposure)
        table, predictions = tariff.table, tariff.predict(data)
        assert max_bands - 3 <= len(table) <= max_bands
        assert "slope" not in table
        assert predictions.sum() == pytest.approx(means.sum(), rel=1e-10)
        assert table.exposure.min() >= (min_exposure or 1e-9) * data.exposure.sum()
        for name, bands in get_band_labels(tariff, data).items():
            sums = data[["exposure", "claims"]].groupby(bands).sum()
            assert_allclose(tariff[name][["exposure", "claims"]], sums)
            assert_allclose(predictions.groupby(bands).sum(), means.groupby(bands).sum(), 1e-6)
    assert (predictions / data.exposure).corr(means / data.exposure, "spearman") > 0.85


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("cost", Gamma(links.Log())),
        ("cost", sm.families.Gaussian(links.Log())),
        ("cost", sm.families.Tweedie(var_power=1.5)),
        ("claims", sm.families.NegativeBinomial(alpha=0.7)),
        ("I(1 * (claims > 0))", Binomial()),
    ],
)
def test_relativities_are_those_of_a_glm_on_the_fitted_means(data, response, family):
    formula = f"{response} ~ smooth(age) + smooth(density) + random(region)"
    results = smurfpy.glm(formula, data, family, var_weights="exposure").fit()
    tariff, means = results.tariff(max_bands=12), results.predict(data)
    dummies = pd.get_dummies(
        get_band_labels(tariff, data).astype(str), drop_first=True, dtype=float
    )
    model = sm.GLM(means, sm.add_constant(dummies), family, var_weights=data.exposure)
    expected = model.fit(tol=1e-13).fittedvalues
    expected *= (means @ data.exposure) / (expected @ data.exposure)
    assert_allclose(tariff.predict(data), expected, rtol=1e-5)


@pytest.mark.parametrize(("seed", "min_exposure"), list(product(range(3), [0, 0.17])))
def test_one_factor_gets_the_best_of_all_segmentations(seed, min_exposure):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": range(11), "y": rng.lognormal(size=11), "w": rng.uniform(1, 5, 11)})
    frame = pd.concat([frame, frame.assign(y=frame.y * 1.1)], ignore_index=True)
    results = smurfpy.glm("y ~ fused(x)", frame, Gamma(links.Log()), var_weights="w").fit(0)
    target = np.log(results.predict(frame))

    def compute_error(cuts):
        bands = np.searchsorted(cuts, frame.x, "right")
        weights = np.bincount(bands, frame.w)
        error = frame.w @ (target - (np.bincount(bands, frame.w * target) / weights)[bands]) ** 2
        return error if weights.min() >= min_exposure * weights.sum() else np.inf

    candidates = (cuts for count in (1, 2, 3) for cuts in combinations(range(1, 11), count))
    tariff = results.tariff(max_bands=4, min_exposure=min_exposure)
    assert tuple(tariff["x"].low[1:]) == min(candidates, key=compute_error)


def test_the_simulated_steps_are_recovered():
    policies = smurfpy.datasets.motor_portfolio(60_000)
    terms = "smooth(age) + smooth(bonus_malus) + random(region) + random(fuel) + random(colour)"
    tariff = fit_frequency(terms, policies).tariff(max_bands=12)
    assert tariff.factors == ["age", "bonus_malus", "region", "fuel"]
    assert_allclose(tariff["age"].low[1:], [25, 35, 65], atol=1)
    assert tariff["bonus_malus"].low[1:].tolist() == [5, 12]
    assert set(tariff["region"].index) == {"central, coast", "city, port", "east, north"}


def test_a_sufficient_budget_reproduces_a_fused_fit_and_its_refit(data):
    results = fit_frequency(FORMULAS[0], data)
    for fit in (results, results.refit):
        assert_allclose(fit.tariff(max_bands=500).predict(data), fit.predict(data), rtol=1e-7)


def test_one_band_is_a_flat_rate(data, results):
    tariff = results.tariff(max_bands=1)
    assert tariff.factors == []
    assert tariff.base_rate == pytest.approx(results.predict(data).sum() / data.exposure.sum())
    assert fit_frequency("1", data).tariff(max_bands=9, min_exposure=0.1).factors == []


@pytest.mark.parametrize("term", ["fused(x)", "smooth(x)", "trend(x)", "np.log(x)"])
@pytest.mark.parametrize("unit", [1e-7, 1, 1e9])
def test_cuts_have_few_digits(data, term, unit):
    results = fit_frequency(term, data.assign(x=data.density * unit))
    cuts = results.tariff(max_bands=5)["x"].low[1:].tolist()
    assert len(cuts) == 4
    assert cuts == [float(f"{cut:.3g}") for cut in cuts]


def test_listed_edges_are_kept(data):
    results = fit_frequency("fused(density, bins=[125, 402, 1250])", data, 0)
    assert results.tariff(max_bands=4)["density"].low[1:].tolist() == [125, 402, 1250]


@pytest.mark.parametrize("kind", ["fused", "trend", "smooth"])
def test_a_monotone_factor_does_not_absorb_a_correlated_one(data, kind):
    frame = data.assign(licence=data.age - 18 + np.random.default_rng(1).integers(-2, 3, len(data)))
    results = fit_frequency(f"{kind}(age, monotone='decreasing') + smooth(licence)", frame)
    for max_bands in ({"licence": 1, "age": 8}, 4, 6, 30):
        tariff = results.tariff(max_bands=max_bands)
        assert tariff.table.query("factor == 'age'").relativity.is_monotonic_decreasing
        assert "age" in tariff.factors or max_bands in (4, 6)


def assert_connected_bands(tariff, name="postcode"):
    levels = tariff.by_level.query("factor == @name")
    band_of = dict(zip(levels.level, levels.band, strict=True))
    pairs = np.array([(int(a[1:]), int(b[1:])) for a, b in EDGES if band_of[a] == band_of[b]])
    graph = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(SIDE**2,) * 2)
    assert connected_components(graph, directed=False)[0] == len(tariff[name]) > 2


@pytest.mark.parametrize("kind", ["fused", "smooth"])
def test_map_bands_are_connected(data, kind):
    results = fit_frequency(f"{kind}(postcode, graph=EDGES)", data[data.postcode != "p14"], 1e-4)
    for max_bands, min_exposure in [(3, None), (9, None), (None, 0.08)]:
        assert_connected_bands(results.tariff(max_bands=max_bands, min_exposure=min_exposure))
    assert_connected_bands(results.tariff().limit_bands(data, 4, graphs={"postcode": EDGES}))


def test_an_interaction_counts_each_cell_of_its_grid(data):
    results = fit_frequency("smooth(age) + smooth(bonus_malus) + smooth(age, bonus_malus)", data)
    rules = results.tariff(max_bands=30).rules.query("factor == 'age:bonus_malus'")
    assert len(rules) == rules.band.nunique() == rules.low.nunique() * rules.low_2.nunique() >= 4


def test_the_margins_of_a_dropped_interaction_go_to_the_main_effects(data):
    results = fit_frequency("region * fuel", data)
    tariff = results.tariff(max_bands={"region:fuel": 1}, min_exposure=0)
    assert tariff.factors == ["region", "fuel"]
    expected = fit_frequency("region + fuel", data).predict(data)
    assert_allclose(tariff.predict(data), expected, rtol=1e-5)


@pytest.mark.parametrize("kind", ["fused", "trend", "smooth"])
def test_special_and_missing_values_keep_their_prices(data, kind):
    results = fit_frequency(f"{kind}(second_age, special=[0]) + {kind}(mileage)", data)
    tariff = results.tariff(max_bands=6)
    assert "0 (special)" in tariff["second_age"].index
    assert "Missing" in tariff["mileage"].index
    groups = [data.second_age == 0, data.mileage.isna()]
    expected = results.predict(data).groupby(groups).sum()
    assert_allclose(tariff.predict(data).groupby(groups).sum(), expected, rtol=0.01)


@pytest.mark.parametrize("unseen", ["reference", "average"])
def test_unseen_levels_are_priced_near_the_fit(data, unseen):
    terms = "random(make/model) + smooth(age) + random(region) + smooth(age, region)"
    results = fit_frequency(terms, data, unseen=unseen)
    tariff = results.tariff(max_bands=30)
    for column in ("model", "region"):
        new = data.assign(**{column: "new"})
        ratios = tariff.predict(new).groupby(new.make).sum()
        assert_allclose(ratios / results.predict(new).groupby(new.make).sum(), 1, atol=0.15)
    with pytest.raises(smurfpy.DataError, match="not seen in training"):
        tariff.predict(data.assign(make="new"), unseen="raise")


def test_a_dict_leaves_the_other_factors_as_they_are(data):
    results = fit_frequency("smooth(age) + trend(density) + fused(region)", data)
    full, tariff = results.tariff(), results.tariff({"age": 20}, max_bands={"age": 3})
    assert tariff.factors == full.factors
    assert len(tariff["age"]) == 3
    assert tariff["age"].relativity.iloc[0] == 1
    for name in ("density", "region"):
        assert_allclose(tariff[name].relativity, full[name].relativity)
    assert tariff.predict(data).sum() == pytest.approx(results.predict(data).sum(), rel=1e-10)


@pytest.mark.parametrize("sample_size", [40_000, 1000])
def test_row_order_and_frequency_weights_do_not_matter(data, monkeypatch, sample_size):
    monkeypatch.setattr(budget_rows, "_SAMPLE_SIZE", sample_size)
    frame = data.assign(count=1 + np.arange(len(data)) % 3)
    repeated = frame.loc[frame.index.repeat(frame["count"])].sample(frac=1, random_state=0)
    terms = "fused(age) + np.log(density) + region + trend(power)"
    first = fit_frequency(terms, frame, freq_weights="count").tariff(max_bands=15)
    second = fit_frequency(terms, repeated).tariff(max_bands=15)
    assert_allclose(first.predict(data), second.predict(data), rtol=1e-5)


def test_dask_gives_the_tariff_of_pandas(data):
    terms = "fused(age) + np.log(density) + region * fuel + fused(mileage)"
    frame = data.assign(
        exposure=data.exposure.where(data.index >= 2000, 0),
        claims=data.claims * (data.index >= 2000),
    )
    first, second = (
        fit_frequency(terms, each).tariff(max_bands=18, min_exposure=0.02)
        for each in (frame, dd.from_pandas(frame, npartitions=3))
    )
    pd.testing.assert_frame_equal(first.table, second.table, rtol=1e-5)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_an_array_model_has_a_factor_for_each_column(data, convert):
    x = convert(data[["bonus_malus", "age", "power"]].to_numpy(float))
    results = smurfpy.GLM(data.claims, x, family=Poisson(), penalties="lasso").fit(1e-3)
    tariff = results.tariff(max_bands=8)
    assert len(tariff.table) == 8
    assert tariff.predict(x).sum() == pytest.approx(results.predict(x).sum(), rel=1e-10)


def test_a_product_is_limited_on_rows_without_a_response(data, results):
    paid = data.query("claims > 0")
    formula = "cost ~ trend(power, monotone='increasing') + fused(age) + fused(region)"
    severity = smurfpy.glm(formula, paid, Gamma(links.Log()), var_weights="claims").fit(1e-3)
    premium, policies = results.tariff() * severity.tariff(), data.drop(columns=["claims", "cost"])
    tariff = premium.limit_bands(policies, 25, min_exposure=0.01)
    assert 22 <= len(tariff.table) <= 25
    assert tariff.table.exposure.min() >= 0.01 * data.exposure.sum()
    assert tariff.predict(data).sum() == pytest.approx(premium.predict(data).sum(), rel=1e-10)
    assert np.corrcoef(tariff.predict(data, "rate"), premium.predict(data, "rate"))[0, 1] > 0.9


def test_a_loaded_model_needs_rows(data, results, tmp_path):
    results.save(tmp_path / "model.json")
    loaded = smurfpy.load(tmp_path / "model.json")
    with pytest.raises(InputError, match="limit_bands"):
        loaded.tariff(max_bands=10)
    expected = results.tariff(max_bands=10).predict(data)
    assert_allclose(loaded.tariff().limit_bands(data, 10).predict(data), expected, rtol=1e-6)


def test_the_path_scores_the_tariff_of_each_budget(data, results):
    test = data.iloc[:2000]
    path = results.compute_band_path(test, [20, 4, 10])
    assert path.table.max_bands.tolist() == [4, 10, 20]
    assert path.full_deviance == pytest.approx(results.validate(test).deviance)
    for row in path.table.itertuples():
        tariff = results.tariff(max_bands=row.max_bands)
        assert row.bands == len(tariff.table)
        assert row.deviance == pytest.approx(Poisson().deviance(test.claims, tariff.predict(test)))
    assert all(first > second for first, second in pairwise(path.table.deviance))
    assert_allclose(path.plot().lines[0].get_xydata(), path.table[["bands", "deviance"]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_bands": 0}, "max_bands must be a whole number"),
        ({"max_bands": 2.5}, "max_bands must be a whole number"),
        ({"max_bands": {"age": 0}}, r"max_bands\['age'\]"),
        ({"max_bands": {"agee": 3}}, "Did you mean 'age'"),
        ({"min_exposure": 50}, "share of the total exposure"),
        ({"min_exposure": -1}, "min_exposure must be"),
        ({"max_bands": 9, "base": {"agee": 3}}, "not one of the factors"),
    ],
)
def test_invalid_limits_are_rejected(results, options, message):
    with pytest.raises(InputError, match=message):
        results.tariff(**options)


def test_bounded_coefficients_keep_their_range_and_sign(data):
    terms = (
        "lasso(region, lower=0, upper=0.1) + lasso(bonus_malus, upper=0.01) + smooth(city_score)"
    )
    frame = data.assign(city_score=data.region.isin(["city", "port"]) + data.bonus_malus / 20)
    results = fit_frequency(terms, frame, 1e-4)
    tariff = results.tariff(max_bands={"city_score": 1, "region": 3, "bonus_malus": 4})
    assert 0 < np.ptp(np.log(tariff["region"].relativity)) <= 0.1 + 1e-12
    assert 0 < np.ptp(np.log(tariff["bonus_malus"].relativity)) <= 0.01 * 20
    assert tariff["bonus_malus"].relativity.is_monotonic_increasing
    assert tariff.predict(frame).sum() == pytest.approx(results.predict(frame).sum(), rel=1e-10)


@pytest.mark.parametrize("terms", ["random(model) + fused(region) + trend(density)", FORMULAS[-1]])
def test_a_limited_tariff_survives_export(data, terms, tmp_path):
    tariff = fit_frequency(terms, data, unseen="average").tariff(max_bands=30)
    assert tariff.history.action.tolist() == ["limit_bands"]
    tariff.save(tmp_path / "tariff.json")
    new = data.assign(
        region=data.region.replace("east", "new"), model=data.model.replace("model3", "new")
    )
    for copy in (smurfpy.load(tmp_path / "tariff.json"), smurfpy.Tariff.from_rules(tariff.rules)):
        assert_allclose(copy.predict(new), tariff.predict(new), rtol=1e-9)


def test_fixed_factors_stay_and_count_towards_the_budget(data, results):
    edited = results.tariff().set_relativity("region", "city", 2.0)
    fixed = results.fix_factors(edited, "region")
    tariff = fixed.tariff(max_bands=14)
    assert len(tariff.table) <= 14
    assert_allclose(tariff["region"].relativity, edited["region"].relativity)
    assert tariff.predict(data).sum() == pytest.approx(fixed.predict(data).sum(), rel=1e-10)
    with pytest.raises(InputError, match="6 rows of the factors that fix_factors holds"):
        fixed.tariff(max_bands=5)
