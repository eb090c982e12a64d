"""Robust covariances, tests, influence and margins, against statsmodels and dense algebra."""

import ast
import pickle
from functools import cache
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from distributed import Client
from scipy import linalg, stats

import smurfpy as sp
from smurfpy import links
from smurfpy.estimation import covariance
from smurfpy.losses import rows
from tests.benchmarks.cluster import loopback_cluster

pytestmark = pytest.mark.filterwarnings(
    "ignore::statsmodels.tools.sm_exceptions.SpecificationWarning",
    "ignore::statsmodels.tools.sm_exceptions.DomainWarning",
    "ignore:weights are not taken into account",
)

TERMS = "C(area) + x + year + flag"
FAMILIES = {
    "gaussian": ("amount", sp.Gaussian()),
    "gaussian_log": ("amount", sp.Gaussian(links.Log())),
    "poisson": ("claims", sp.Poisson()),
    "binomial": ("has_claim", sp.Binomial()),
    "probit": ("has_claim", sp.Binomial(links.Probit())),
    "cloglog": ("has_claim", sp.Binomial(links.CLogLog())),
    "gamma": ("amount", sp.Gamma()),
    "gamma_log": ("amount", sp.Gamma(links.Log())),
    "inverse_gaussian": ("amount", sp.InverseGaussian(links.Log())),
    "negative_binomial": ("claims", sp.NegativeBinomial(alpha=0.7)),
    "tweedie": ("loss", sp.Tweedie(var_power=1.5)),
}
CLUSTER = {"cov_type": "cluster", "cov_kwds": {"groups": "policy"}}


@cache
def simulate_data(row_count=300):
    random = np.random.default_rng(17)
    data = pd.DataFrame(
        {
            "area": random.choice(list("abcd"), row_count),
            "age": random.integers(0, 12, row_count),
            "x": random.normal(size=row_count),
            "year": random.uniform(20, 22, row_count),
            "flag": random.integers(0, 2, row_count).astype(float),
            "policy": random.integers(0, 40, row_count),
            "exposure": random.uniform(0.5, 1.5, row_count),
            "weight": random.uniform(0.5, 2, row_count),
            "repeats": random.integers(1, 4, row_count),
        }
    )
    effects = 0.2 * data.x + 0.4 * (data.area == "b") + 0.6 * (data.age > 5)
    mean = np.exp(effects + random.normal(0, 0.3, 40)[data.policy] - 0.3)
    data["claims"], data["amount"] = random.poisson(mean), random.gamma(4, mean / 4)
    return data.assign(has_claim=1.0 * (data.claims > 0), loss=data.claims * data.amount)


def fit_both(name, inputs, **options):
    """Our fit, and that of statsmodels from our estimates, which its IRLS would move if wrong."""
    data, (response, family) = simulate_data(), FAMILIES[name]
    if "exposure" in inputs and not isinstance(family.link, links.Log):
        inputs = {role: column for role, column in inputs.items() if role != "exposure"}
    formula = f"{response} ~ {TERMS}"
    actual = sp.glm(formula, data, family, **inputs).fit(0, tol=1e-12, **options)
    if "cov_kwds" in options:
        options["cov_kwds"] = options["cov_kwds"] | {"groups": data.policy.to_numpy()}
    model = smf.glm(formula, data, family=family, **{r: data[c] for r, c in inputs.items()})
    start = actual.params[model.exog_names].to_numpy()
    return actual, model.fit(start, tol=1e-11, tol_criterion="params", **options)


def assert_close(actual, expected):
    expected = np.asarray(expected, float)
    tolerance = 1e-9 * np.nanmax(np.abs(expected))
    np.testing.assert_allclose(np.asarray(actual, float), expected, rtol=1e-7, atol=tolerance)


INPUTS = [
    {},
    {"exposure": "exposure", "var_weights": "weight"},
    {"exposure": "exposure", "var_weights": "weight", "freq_weights": "repeats"},
]


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize(
    ("inputs", "options"),
    [
        (INPUTS[0], {"cov_type": "HC0"}),
        (INPUTS[2], {"cov_type": "HC0", "use_t": True}),
        (INPUTS[1], CLUSTER | {"use_t": True}),
        (INPUTS[2], CLUSTER | {"cov_kwds": {"groups": "policy", "use_correction": False}}),
        (INPUTS[2], {"scale": "X2", "use_t": True}),
        (INPUTS[1], {"scale": "dev"}),
        (INPUTS[0], {"scale": 1.7}),
    ],
)
def test_inference_equals_statsmodels(name, inputs, options):
    actual, expected = fit_both(name, inputs, **options)
    for statistic in (
        *("params", "bse", "tvalues", "pvalues", "scale", "llf", "llnull", "aic", "df_model"),
        *("bic_llf", "bic_deviance", "mu", "normalized_cov_params"),
    ):
        assert_close(getattr(actual, statistic), getattr(expected, statistic))
    assert (actual.cov_type, actual.use_t) == (expected.cov_type, expected.use_t)
    assert_close(actual.cov_params(), expected.cov_params())
    assert_close(actual.conf_int(0.1), expected.conf_int(0.1))
    assert_close(actual.pseudo_rsquared("mcf"), expected.pseudo_rsquared("mcf"))
    for test in ("t_test", "f_test"):
        results = (getattr(fit, test)("x = 0.1, flag = 0") for fit in (actual, expected))
        assert_close(*(result.pvalue for result in results))
    assert_close(actual.wald_test_terms().table, expected.wald_test_terms().table)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("inputs", INPUTS)
def test_influence_and_residuals_equal_statsmodels(name, inputs):
    actual, expected = fit_both(name, inputs)
    for observed in (True, False):
        influence = actual.get_influence(observed)
        assert_close(influence.hat_matrix_diag.sum(), 7)
        if (influence.hat_matrix_diag < 0).any():  # statsmodels takes the root of these weights
            weights = expected.model.hessian_factor(expected.params)
            exog = expected.model.exog
            forms = np.sum(exog * linalg.solve(exog.T * weights @ exog, exog.T).T, axis=1)
            assert_close(influence.hat_matrix_diag, weights * forms)
            continue
        reference = expected.get_influence(observed)
        assert_close(influence.hat_matrix_diag, reference.hat_matrix_diag)
        assert_close(influence.resid_studentized, reference.resid_studentized)
        assert_close(influence.cooks_distance, reference.cooks_distance)
    assert_close(actual.resid_anscombe, expected.resid_anscombe)
    assert_close(actual.llf_scaled(2.0), expected.llf_scaled(2.0))
    assert_close(actual.info_criteria("bic", dk_params=1), expected.info_criteria("bic", None, 1))
    assert_close(actual.model.exog, expected.model.exog)
    assert_close(actual.model.endog, expected.model.endog)
    if not inputs and name != "tweedie":
        assert_close(actual.get_distribution().var(), expected.get_distribution().var())
    if "freq_weights" not in inputs:
        assert_close(actual.pseudo_rsquared(), expected.pseudo_rsquared())


@pytest.mark.parametrize("name", FAMILIES)
def test_margins_and_pairs_equal_statsmodels(name):
    actual, expected = fit_both(name, INPUTS[1], **CLUSTER)
    for at in ("overall", "mean", "zero")[: 2 if name == "gamma" else 3]:  # 1 / eta must be valid
        for method in ("dydx", "eydx", "eyex", "dyex")[: 2 if at == "zero" else 4]:
            margins, reference = (fit.get_margeff(at, method) for fit in (actual, expected))
            assert_close(margins.margeff, reference.margeff)
            assert_close(margins.margeff_se, reference.margeff_se)
    frames = [fit.t_test_pairwise("C(area)").result_frame for fit in (actual, expected)]
    pd.testing.assert_frame_equal(*frames, rtol=1e-7)


@pytest.mark.parametrize("at", ["overall", "mean"])
@pytest.mark.parametrize("method", ["dydx", "eydx"])
def test_discrete_changes_equal_statsmodels(at, method):
    data, formula = simulate_data(), "has_claim ~ C(age > 5) + x + flag"
    actual = sp.glm(formula, data, sp.Binomial()).fit(0).get_margeff(at, method, dummy=True)
    expected = smf.glm(formula, data, family=sp.Binomial()).fit(tol=1e-13)
    expected = expected.get_margeff(at, method, dummy=True)
    assert_close(actual.margeff, expected.margeff)
    assert_close(actual.margeff_se, expected.margeff_se)
    assert list(actual.summary_frame()) == list(expected.summary_frame())


def test_discrete_change_of_a_level_is_from_the_reference():
    data = simulate_data()
    results = sp.glm("claims ~ area + x", data, sp.Poisson()).fit(0)
    means = [results.predict(data.assign(area=area)).mean() for area in "abcd"]
    assert_close(results.get_margeff(dummy=True).margeff[:3], np.subtract(means[1:], means[0]))


@pytest.mark.parametrize("cov_type", ["HC0", "HC1", "HC2", "HC3"])
def test_gaussian_corrections_equal_weighted_least_squares(cov_type):
    data, formula = simulate_data(), f"amount ~ {TERMS}"
    actual = sp.glm(formula, data, var_weights="weight").fit(0, cov_type=cov_type)
    expected = smf.wls(formula, data, weights=data.weight).fit(cov_type=cov_type)
    assert_close(actual.cov_params(), expected.cov_params())


@pytest.mark.parametrize("name", FAMILIES)
def test_hc3_sums_squared_newton_steps_of_row_deletions(name):
    actual, expected = fit_both(name, INPUTS[1], cov_type="HC3")
    model, params = expected.model, expected.params.to_numpy()
    hessian, weights = -model.hessian(params), model.hessian_factor(params)
    steps = np.array(
        [
            linalg.solve(hessian - weight * np.outer(row, row), score)
            for row, weight, score in zip(model.exog, weights, model.score_obs(params), strict=True)
        ]
    )
    assert_close(actual.cov_params(), steps.T @ steps)


@pytest.mark.parametrize("options", [{"cov_type": "HC1"}, {"cov_type": "HC3"}, CLUSTER])
def test_frequency_weights_equal_repeated_rows(options):
    data, formula = simulate_data(), f"claims ~ {TERMS}"
    family = sp.NegativeBinomial(alpha=0.5)
    actual = sp.glm(formula, data, family, freq_weights="repeats").fit(0, **options)
    expected = sp.glm(formula, data.loc[data.index.repeat(data.repeats)], family).fit(0, **options)
    assert_close(actual.bse, expected.bse)
    assert_close(actual.pseudo_rsquared(), expected.pseudo_rsquared())
    assert_close(actual.get_margeff().margeff_se, expected.get_margeff().margeff_se)


def test_two_column_binomial_equals_statsmodels():
    data = simulate_data().assign(failures=lambda frame: frame.repeats)
    formula = f"claims + failures ~ {TERMS}"
    actual = sp.glm(formula, data, sp.Binomial()).fit(0, cov_type="HC0")
    expected = smf.glm(formula, data, family=sp.Binomial()).fit(tol=1e-13, cov_type="HC0")
    for statistic in ("bse", "llnull", "resid_anscombe"):
        assert_close(getattr(actual, statistic), getattr(expected, statistic))
    assert_close(actual.get_influence().cooks_distance, expected.get_influence().cooks_distance)
    scaled = actual.model.fit(0, scale="X2")
    assert_close(scaled.scale, expected.pearson_chi2 / expected.df_resid)


@cache
def fit_bands():
    formula = "claims ~ fused(age) + area + lasso(x) + lasso(year)"
    model = sp.glm(formula, simulate_data(), sp.Poisson(), exposure="exposure")
    return model.fit(0.07, use_t=True, **CLUSTER)


def test_refit_equals_statsmodels_on_its_bands():
    refit, data = fit_bands().refit, simulate_data()
    ages = pd.Series([0, *refit.params.filter(like="age")])
    assert 1 < ages.nunique() < 12
    assert refit.params["year"] == 0 != refit.params["x"]
    banded = data.assign(band=pd.factorize(ages)[0][data.age])
    expected = smf.glm(
        "claims ~ C(band) + area + x", banded, family=sp.Poisson(), exposure=data.exposure
    ).fit(tol=1e-13, use_t=True, cov_type="cluster", cov_kwds={"groups": data.policy})
    table = refit.wald_test_terms().table
    assert_close(table.iloc[:-1], expected.wald_test_terms().table)
    assert table.iloc[-1].isna().tolist() == [True, True, False, False]
    frames = refit.t_test_pairwise("age"), expected.t_test_pairwise("C(band)")
    assert_close(*(frame.result_frame for frame in frames))
    assert_close(refit.get_influence().cooks_distance, expected.get_influence().cooks_distance)
    rates = refit.get_prediction(which="rate"), expected.get_prediction(banded)
    assert_close(*(rate.se_mean for rate in rates))
    half_widths = np.outer(rates[1].linpred.se_mean, stats.t.ppf([0.025, 0.975], 39))
    assert_close(rates[0].conf_int(), rates[1].predicted_mean[:, None] * np.exp(half_widths))
    rating = refit.tariff(base={"area": "a"})["area"]
    bounds = np.exp(expected.conf_int().filter(like="area", axis=0))
    assert_close(rating[["lower", "upper"]].iloc[1:], bounds)


def test_options_reach_summaries_and_saved_files(tmp_path):
    results = fit_bands()
    results.save(tmp_path / "fit.json")
    for copy in (sp.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(results))):
        assert (copy.cov_type, copy.use_t, copy.llnull) == ("cluster", True, results.llnull)
        pd.testing.assert_frame_equal(copy.refit.conf_int(), results.refit.conf_int())
        pd.testing.assert_frame_equal(copy.tariff().table, results.tariff().table)
        text = " ".join(str(copy.refit.summary()).split())
        assert all(part in text for part in ("P>|t|", "40 groups", "39 degrees of freedom"))
    with pytest.raises(AttributeError, match=r"refit\.get_influence"):
        results.get_influence()


def test_unpenalised_summaries_equal_statsmodels():
    actual, expected = fit_both("poisson", {}, cov_type="HC0")
    assert "Covariance type: HC0" in str(actual.summary())
    tables = [fit.summary2(alpha=0.1).tables[1] for fit in (actual, expected)]
    pd.testing.assert_frame_equal(*tables, rtol=1e-7)
    assert actual.model.formula == expected.model.formula
    assert type(actual.family) is type(actual.model.family) is sp.Poisson


def test_term_options_equal_statsmodels():
    actual, expected = fit_both("gamma_log", {})
    options = {"skip_single": True, "combine_terms": ["ar"], "extra_constraints": [("x", "x = 1")]}
    tables = [fit.wald_test_terms(**options).table for fit in (actual, expected)]
    pd.testing.assert_frame_equal(*tables, rtol=1e-7, check_dtype=False)


@pytest.mark.parametrize("term", ["random(policy)", "ridge(C(policy))"])
@pytest.mark.parametrize("options", [{"cov_type": "HC2"}, {"cov_type": "HC0"}, CLUSTER])
def test_sandwich_of_shrunk_terms_equals_dense_algebra(term, options):
    data = simulate_data()
    model = sp.glm(f"claims ~ x + {term}", data, sp.Poisson())
    refit = model.fit(0.05, scale=0.8, **options).refit
    exog, mean = model.exog, refit.mu.to_numpy()
    scores = exog * (data.claims.to_numpy() - mean)[:, None]
    precision = scores.sum(axis=0) / refit.params.to_numpy()  # the optimum's condition
    precision[:2] = 0
    bread = linalg.inv(exog.T * mean @ exog + np.diag(precision))
    leverages, factor = mean * np.sum(exog @ bread * exog, axis=1), 1.0
    if options == CLUSTER:
        scores = pd.DataFrame(scores).groupby(data.policy).sum().to_numpy()
        factor = 40 / 39 * 299 / (300 - leverages.sum())
    elif options["cov_type"] == "HC2":
        scores /= np.sqrt(1 - leverages)[:, None]
    expected = bread @ (factor * scores.T @ scores + 0.8 * np.diag(precision)) @ bread
    np.testing.assert_allclose(refit.bse, np.sqrt(expected.diagonal()), rtol=1e-5)
    np.testing.assert_allclose(refit.get_hat_matrix_diag(), leverages, rtol=1e-5)


def test_smooth_sandwich_approaches_the_posterior_under_the_model():
    data = simulate_data(20_000).copy()
    data["amount"] = np.random.default_rng(1).gamma(5, np.exp(np.sin(data.age / 3)) / 5)
    model = sp.glm("amount ~ smooth(age) + random(area) + x", data, sp.Gamma(links.Log()))
    robust, plain = model.fit(cov_type="HC3"), model.fit()
    np.testing.assert_allclose(robust.bse, plain.bse, rtol=0.05)
    assert_close(robust.get_hat_matrix_diag(observed=False).sum(), robust.edf)
    assert robust.wald_test_terms().table.pvalue.isna().tolist() == [False, True, True, False]


def test_leverages_of_an_eliminated_factor_equal_dense_algebra():
    data = simulate_data(3000).assign(code=np.arange(3000) % 500)
    results = sp.glm("amount ~ C(code) + x + area", data).fit(0)
    expected = np.sum(linalg.qr(results.model.exog, mode="economic")[0] ** 2, axis=1)
    assert_close(results.get_hat_matrix_diag(), expected)


def test_groups_align_with_the_rows_used(monkeypatch):
    data = simulate_data().copy()
    data.loc[:9, "weight"], data.loc[10:19, "x"], data.loc[:19, "policy"] = 0, np.nan, np.nan
    inputs = {"family": sp.Poisson(), "var_weights": "weight", "missing": "drop"}
    expected = sp.glm("claims ~ x", data[20:], **inputs).fit(0, **CLUSTER)
    monkeypatch.setattr(rows, "BATCH_ROWS", 64)
    labels = {"groups": data.policy.map("p{}".format).to_numpy()}
    actual = sp.glm("claims ~ x", data, **inputs).fit(0, cov_type="cluster", cov_kwds=labels)
    assert_close(actual.bse, expected.bse)
    assert_close(actual.model.exog, expected.model.exog)
    assert_close(actual.get_hat_matrix_diag(), [0] * 10 + [*expected.get_hat_matrix_diag()])
    dotted = sp.glm("claims ~ .", data.loc[20:, ["claims", "x", "policy"]]).fit(0, **CLUSTER)
    assert list(dotted.params.index) == ["Intercept", "x"]


def test_dask_equals_memory():
    data = simulate_data().assign(policy=lambda frame: frame.policy.map("p{}".format))
    formula, family = "amount ~ fused(age) + area + x", sp.Gamma(links.Log())
    models = [sp.glm(formula, frame, family) for frame in (dd.from_pandas(data, 3), data)]
    for options in ({"cov_type": "HC3", "scale": "dev"}, CLUSTER | {"use_t": True}):
        actual, expected = (model.fit(0.02, **options).refit for model in models)
        assert_close(actual.conf_int(), expected.conf_int())
    influence, reference = actual.get_influence(), expected.get_influence()
    assert_close(influence.summary_frame().compute(), reference.summary_frame())
    assert_close(influence.cooks_distance[1].compute(), reference.cooks_distance[1])
    assert_close(*(fit.get_margeff().margeff_se for fit in (actual, expected)))
    with pytest.raises(sp.InputError, match="stay on the workers"):
        _ = models[0].exog
    with pytest.raises(sp.InputError, match="must name a column"):
        models[0].fit(0, cov_type="cluster", cov_kwds={"groups": data.policy})


def test_cluster_covariance_outlives_the_dask_client():
    data, formula = simulate_data(), "claims ~ area + x"
    with loopback_cluster(workers=1) as cluster, Client(cluster):
        actual = sp.glm(formula, dd.from_pandas(data, 3), sp.Poisson()).fit(0, **CLUSTER)
    assert_close(actual.bse, sp.glm(formula, data, sp.Poisson()).fit(0, **CLUSTER).bse)


def test_row_with_its_own_coefficient_gets_the_model_variance():
    data = simulate_data().assign(is_first=np.arange(300) == 0)
    results = sp.glm("amount ~ is_first", data).fit(0, cov_type="HC2")
    assert_close(results.bse.iloc[1] ** 2, data.amount[1:].var() * (1 + 1 / 299))


def test_band_without_an_estimate_is_left_out_of_tests():
    data = simulate_data().assign(claims=lambda frame: frame.claims * (frame.area != "c"))
    refit = sp.glm("claims ~ fused(area) + x", data, sp.Poisson()).fit(0.001).refit
    expected = refit.wald_test("area[T.b] = 0, area[T.d] = 0")
    assert_close(refit.wald_test_terms().table.iloc[1], [expected.statistic, expected.pvalue, 2])
    pvalues = refit.t_test_pairwise("area").result_frame["pvalue-hs"]
    assert list(pvalues.dropna().index) == ["b-a", "d-a", "d-b"]


def test_term_with_more_coefficients_than_groups_has_no_test():
    model = sp.glm("claims ~ C(age) + x", simulate_data(), sp.Poisson())
    results = model.fit(0, cov_type="cluster", cov_kwds={"groups": "area"}, use_t=True)
    assert results.wald_test_terms().table.pvalue.isna().tolist() == [False, True, False]
    assert_close(results.pvalues, 2 * stats.t.sf(results.tvalues.abs(), 3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov_type": "HAC"}, "cov_type='HAC' is not one of"),
        ({"cov_type": "cluster"}, "needs the group of each row"),
        ({"cov_kwds": {"groups": "policy"}}, "takes no keywords"),
        ({"cov_kwds": "policy"}, "must be a dict"),
        (CLUSTER | {"cov_kwds": {"group": "policy"}}, "no option 'group'"),
        (CLUSTER | {"cov_kwds": {"groups": "polcy"}}, "polcy"),
        (CLUSTER | {"cov_kwds": {"groups": [1, 2]}}, "has 2 rows"),
        (CLUSTER | {"cov_kwds": {"groups": np.ones((300, 2))}}, "one value for each row"),
        (CLUSTER | {"cov_kwds": {"groups": np.ones(300)}}, "at least two groups"),
        (CLUSTER | {"cov_kwds": {"groups": [None, *range(299)]}}, "missing in 1 row"),
        ({"scale": "pearson"}, "scale='pearson'"),
        ({"scale": 0}, "above 0"),
        ({"use_t": "no"}, "use_t must be True or False"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(sp.SmurfError, match=message):
        sp.glm("claims ~ x", simulate_data(), sp.Poisson()).fit(0, **options)


def test_oversized_sandwich_is_rejected(monkeypatch):
    monkeypatch.setattr(covariance, "MAX_SANDWICH_SIZE", 3)
    with pytest.raises(sp.LimitError, match=r"cov_type='HC0'.*scale='X2'"):
        _ = sp.glm("claims ~ area", simulate_data(), sp.Poisson()).fit(0, cov_type="HC0").bse


def test_no_private_module_of_statsmodels_is_imported():
    trees = (ast.parse(path.read_text("utf-8")) for path in Path(sp.__file__).parent.rglob("*.py"))
    nodes = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
    modules = {node.module for node in nodes if node.module.startswith("statsmodels")}
    assert modules
    assert [module for module in modules if "._" in module] == []
