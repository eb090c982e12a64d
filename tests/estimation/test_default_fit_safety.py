"""The default fit and its tariff: aggregation, units, names, split columns and absent claims."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import smurfpy
from smurfpy import Binomial, Gamma, Gaussian, Poisson, links
from smurfpy.sklearn import GLMRegressor

SEEDS = given(st.integers(0, 10_000))
QUICK = settings(max_examples=4, derandomize=True, deadline=None, database=None)
TWO_LEVELS = pd.DataFrame({"g": ["a", "b"]})


def simulate(seed, row_count=4000):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.integers(0, 8, row_count),
            "g": rng.choice(list("abcd"), row_count),
            "z": rng.integers(0, 12, row_count),
            "x": rng.normal(size=row_count),
            "fold": rng.integers(0, 4, row_count),
        }
    )
    signal = 0.5 * (frame.age > 3) + 0.5 * (frame.g == "a") + rng.normal(0, 0.3, 12)[frame.z]
    return frame.assign(
        claims=rng.poisson(0.3 * np.exp(signal)), amount=rng.gamma(3, np.exp(signal) / 3)
    )


@pytest.fixture(scope="module")
def two_rates():
    rng = np.random.default_rng(0)
    levels = rng.choice(["a", "b"], 100_000)
    return pd.DataFrame({"g": levels, "y": rng.poisson(np.where(levels == "a", 0.2, 0.05))})


@pytest.mark.parametrize("rule", ["cv", "cv1se", "holdout"])
@pytest.mark.parametrize("partitions", [0, 2])
def test_aggregated_rows_are_priced_as_their_repeats(two_rates, rule, partitions):
    counted = two_rates.value_counts().reset_index()
    data = dd.from_pandas(counted, partitions) if partitions else counted
    results = smurfpy.glm("y ~ fused(g)", data, Poisson(), freq_weights="count").fit(rule)
    expected = two_rates.groupby("g").y.mean()
    assert_allclose(results.predict(TWO_LEVELS), expected, atol=0.012)


@pytest.mark.parametrize("form", ["two columns", "var_weights", "freq_weights"])
def test_binomial_trials_are_split_over_folds(form):
    data = TWO_LEVELS.assign(s=[10_000, 2500], f=[40_000, 47_500], n=50_000, p=[0.2, 0.05])
    if form == "two columns":
        model = smurfpy.glm("s + f ~ fused(g)", data, Binomial())
    else:
        model = smurfpy.glm("p ~ fused(g)", data, Binomial(), **{form: "n"})
    results = model.fit()
    assert_allclose(results.predict(TWO_LEVELS), data.p, atol=0.002)
    bounds = results.stability(40).relativities.query("not base")
    assert 0.05 < (bounds.upper - bounds.lower).item() < 0.2  # 4 standard errors are 0.094


def test_aggregation_does_not_hide_noise_from_the_folds():
    edf = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        noise = pd.DataFrame({"g": rng.integers(0, 40, 20_000), "y": rng.poisson(0.2, 20_000)})
        counted = noise.value_counts().reset_index()
        edf.append(smurfpy.glm("y ~ fused(g)", counted, Poisson(), freq_weights="count").fit().edf)
    assert np.median(edf) <= 4


def test_interactions_and_term_tuning_split_repeats():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(0, 2, (50_000, 3)), columns=list("abc"))
    rows["y"] = rng.poisson(0.1 * np.exp(0.5 * rows.a + 0.6 * rows.a * rows.b))
    formula, counted = "y ~ fused(a) + fused(b) + fused(c)", rows.value_counts().reset_index()
    expected = smurfpy.glm(formula, rows, Poisson()).fit(tune_terms=True)
    actual = smurfpy.glm(formula, counted, Poisson(), freq_weights="count").fit(tune_terms=True)
    assert_allclose(actual.predict(counted), expected.predict(counted), rtol=0.04)
    first, second = (results.interactions() for results in (actual, expected))
    assert first.terms == second.terms == ["fused(a, b)"]
    assert_allclose(*(pairs.table[["gain", "se"]].iloc[0] for pairs in (first, second)), rtol=0.15)


@QUICK
@SEEDS
def test_default_tariff_ignores_aggregation_under_fold_labels(seed):
    rows, formula = simulate(seed).drop(columns=["x", "amount"]), "claims ~ fused(age) + ridge(g)"
    counted = rows.value_counts().reset_index()
    expected = smurfpy.glm(formula, rows, Poisson()).fit(folds="fold").tariff()
    model = smurfpy.glm(formula, counted, Poisson(), freq_weights="count")
    pd.testing.assert_frame_equal(model.fit(folds="fold").tariff().table, expected.table, rtol=1e-5)


@QUICK
@SEEDS
def test_default_tariff_ignores_names_column_order_and_units(seed):
    rows = simulate(seed)
    family, terms = Gamma(links.Log()), ["fused(age)", "fused(g)", "ridge(C(z))", "trend(x)"]
    expected = smurfpy.glm("amount ~ " + " + ".join(terms), rows, family).fit()
    changed = rows.iloc[:, ::-1].assign(
        g=rows.g.map(dict(zip("abcd", "zyxw", strict=True))),
        x=rows.x * 1e4,
        amount=rows.amount * 1e3,
    )
    actual = smurfpy.glm("amount ~ " + " + ".join(terms[::-1]), changed, family).fit()
    for first, second in ((actual, expected), (actual.refit, expected.refit)):
        assert_allclose(first.tariff().predict(changed), 1e3 * second.predict(rows), rtol=1e-5)


@QUICK
@SEEDS
def test_default_tariff_is_the_same_on_dask(seed):
    rows, formula = simulate(seed, 1500), "claims ~ fused(age) + ridge(g)"
    first, second = (
        smurfpy.glm(formula, data, Poisson()).fit(folds="fold").tariff().table
        for data in (rows, dd.from_pandas(rows, 3))
    )
    pd.testing.assert_frame_equal(first, second, rtol=1e-5)


@pytest.mark.parametrize("family", [Gaussian(), Gamma()], ids=["identity", "inverse"])
@pytest.mark.parametrize("terms", ["fused(age) + ridge(C(z))", "lasso(x, C(z), ridge=1)"])
@pytest.mark.filterwarnings("ignore:The InversePower link")
def test_ridge_beside_other_penalties_ignores_the_units_of_the_response(family, terms):
    rows = simulate(0, 1500)
    expected = smurfpy.glm(f"amount ~ {terms}", rows, family).fit()
    for unit in (1e-3, 1e3):
        actual = smurfpy.glm(f"I(amount * {unit}) ~ {terms}", rows, family).fit()
        assert_allclose(actual.predict(), unit * expected.predict(), rtol=1e-5)
    assert_allclose(actual.model.fit(actual.alpha).predict(), actual.predict(), rtol=1e-6)
    assert_allclose(actual.model.fit().predict(), actual.predict(), rtol=1e-6)


@pytest.mark.parametrize("option", ["groups", "folds"])
@pytest.mark.parametrize("interface", ["formula", "dask", "arrays"])
def test_a_column_that_splits_rows_is_not_a_variable(option, interface):
    rows = simulate(0, 600)[["claims", "x", "age", "fold"]]
    if interface == "arrays":
        model = smurfpy.GLM(rows.claims, rows.drop(columns="claims"), "lasso", Poisson())
    else:
        data = dd.from_pandas(rows, 2) if interface == "dask" else rows
        model = smurfpy.glm("claims ~ lasso(., weight=np.sqrt(4))", data, Poisson())
    if interface != "dask":
        model = pickle.loads(pickle.dumps(model))
    results = model.fit(**{option: "fold"})
    assert list(results.params.index) == ["Intercept", "x", "age"]
    assert_allclose(results.predict(rows.assign(fold=1e6)), results.predict(rows[["x", "age"]]))
    assert "fold" in model.exog_names


def test_a_named_column_stays_when_it_splits_rows():
    model = smurfpy.glm("claims ~ lasso(.) + fold", simulate(0)[["claims", "x", "fold"]], Poisson())
    assert "fold" in model.fit(groups="fold").params


def simulate_ages(seed, row_count=20_000):
    rng = np.random.default_rng(seed)
    columns = {"age": rng.integers(18, 100, row_count), "g": rng.choice(list("abcdef"), row_count)}
    return pd.DataFrame(columns).assign(x=rng.normal(size=row_count), y=0), rng


@pytest.mark.parametrize("rule", ["cv", "aic"])
def test_one_claim_gives_one_price(rule):
    rows, _ = simulate_ages(1)
    rows.loc[5, "y"] = 1
    results = smurfpy.glm("y ~ fused(age) + fused(g) + lasso(x)", rows, Poisson()).fit(rule)
    assert_allclose(results.refit.predict(), 1 / len(rows))


@pytest.mark.parametrize("term", ["fused(g)", "ridge(g)", "lasso(g)", "group(g)"])
def test_levels_without_claims_keep_a_fraction_of_a_claim(term):
    rows, _ = simulate_ages(0)
    rows.loc[rows.index[rows.g == "a"][:3], "y"] = 1
    results = smurfpy.glm(f"y ~ {term}", rows, Poisson()).fit()
    assert min(results.predict().min(), results.refit.predict().min()) > 0.05 * rows.y.mean()


@pytest.mark.parametrize("alpha", ["cv", "bic", 1e-3])
@pytest.mark.parametrize("family", [Poisson(), Binomial()], ids=["poisson", "binomial"])
def test_a_trend_does_not_vanish_beyond_its_last_claim(alpha, family):
    rows, rng = simulate_ages(0)
    rows["y"] = rng.binomial(1, 0.1 * (rows.age <= 80))
    results = smurfpy.glm("y ~ trend(age)", rows, family).fit(alpha)
    for prices in (results.predict(), results.refit.predict()):
        assert prices[rows.age == 99].sum() > 0.1
        assert prices[rows.age < 60].mean() == pytest.approx(0.1, rel=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_a_criterion_on_the_refit_of_few_rows(seed):
    rows, rng = simulate_ages(seed, 30)
    rows["y"] = rng.poisson(0.3, 30)
    model = smurfpy.glm("y ~ trend(age) + trend(x) + fused(g)", rows, Poisson())
    assert model.fit("bic", score_on="refit").refit.predict().min() > 1e-3


def test_the_refit_keeps_the_shrinkage_of_a_ridge():
    rows, alpha = simulate(0, 500), 0.02
    refit = smurfpy.glm("claims ~ lasso(age) + ridge(C(z))", rows, Poisson()).fit(alpha).refit
    X = np.column_stack([np.ones(500), rows.age, np.eye(12)[rows.z]])
    precision = np.diag([0, 0, *[alpha * 500] * 12])
    mean = np.exp(X @ refit.params)
    assert_allclose(X.T @ (rows.claims - mean), precision @ refit.params, atol=1e-5)
    information = X.T @ (X * mean[:, None])
    covariance = np.linalg.inv(information + precision)
    assert_allclose(refit.cov_params(), covariance, rtol=1e-6, atol=1e-12)
    assert refit.edf == pytest.approx(np.trace(covariance @ information))


def test_the_tariff_of_a_ridge_on_many_levels_shows_what_it_charges():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"g": rng.integers(0, 17_000, 60_000), "y": rng.poisson(0.2, 60_000)})
    results = smurfpy.glm("y ~ ridge(C(g))", rows, Poisson()).fit(2e-4)
    assert_allclose(results.refit.predict(), results.predict(), rtol=1e-6)
    table = results.tariff().table
    assert_allclose(table["refitted"], table["relativity"], rtol=1e-6)


@pytest.mark.parametrize("option", ["groups", "folds"])
def test_series_of_a_column_is_excluded_from_a_dot(option):
    rows = simulate(0, 500)[["claims", "x", "fold"]]
    for model in (
        smurfpy.glm("claims ~ lasso(.)", rows, Poisson()),
        smurfpy.GLM(rows.claims, rows[["x", "fold"]], "lasso", Poisson()),
    ):
        actual = model.fit(**{option: rows.fold}).params
        assert list(actual.index) == ["Intercept", "x"]
        pd.testing.assert_series_equal(actual, model.fit(**{option: "fold"}).params)
        assert "fold" in model.fit(**{option: rows.fold % 3}).params  # same name, other values
        with pytest.raises(smurfpy.InputError, match="through a dot"):
            model.fit(0.01).predict_out_of_fold(**{option: rows.fold})


def test_series_in_groups_is_excluded_from_an_estimator():
    rows = simulate(0, 500)
    estimator = GLMRegressor(family=Poisson()).fit(rows[["x", "z"]], rows.claims, groups=rows.z)
    assert list(estimator.results_.params.index) == ["Intercept", "x"]


def test_refit_of_an_elastic_net_keeps_the_ridge_part():
    rows, alpha, ridge = simulate(0, 600), 0.004, 100
    results = smurfpy.glm(f"claims ~ lasso(C(z), ridge={ridge})", rows, Poisson()).fit(alpha)
    is_selected, actual = results.params.to_numpy()[1:] != 0, results.refit.params.to_numpy()[1:]
    assert 0 < is_selected.sum() < 12
    assert not actual[~is_selected].any()
    means = results.refit.predict()
    scores = (rows.claims - means).groupby(rows.z).sum().to_numpy() / len(rows)
    assert_allclose(scores[is_selected], alpha * ridge * actual[is_selected], rtol=1e-5)
    X = np.column_stack([np.ones(len(rows)), np.eye(12)[rows.z][:, is_selected]])
    information = X.T * means.to_numpy() @ X
    prior = np.diag([0, *[len(rows) * alpha * ridge] * is_selected.sum()])
    covariance = np.linalg.inv(information + prior)
    assert_allclose(results.refit.bse[[True, *is_selected]], np.diag(covariance) ** 0.5, rtol=1e-5)
    assert_allclose(results.refit.edf, np.trace(covariance @ information), rtol=1e-5)
    assert "z" in str(results.refit.summary())


def test_refit_of_a_weak_elastic_net_bounds_a_level_without_claims():
    rows = simulate(0, 600)
    rows.loc[rows.z == 3, "claims"] = 0
    results = smurfpy.glm("claims ~ lasso(C(z), ridge=1e-4)", rows, Poisson()).fit(0.02)
    assert results.refit.predict().min() > 0.5 * results.predict().min()
