"""random() and smooth() terms, against MixedLM, cvxpy, dense algebra and simulated truth."""

import warnings

import cvxpy as cp
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import smurfpy
from smurfpy import Binomial, Gamma, Gaussian, NegativeBinomial, Poisson, Tweedie, links

MIXED = "smooth(age) + smooth(x, bins=30) + random(make/model) + smooth(age, zone)"


def simulate(seed=0, row_count=3000, make_count=12):
    rng = np.random.default_rng(seed)
    make, model = rng.integers(make_count, size=row_count), rng.integers(5, size=row_count)
    age, x = rng.integers(18, 70, row_count), rng.normal(size=row_count)
    zone = rng.integers(3, size=row_count)
    signal = rng.normal(0, 0.4, make_count)[make] + rng.normal(0, 0.3, (make_count, 5))[make, model]
    signal += 0.5 * np.sin(age / 9) + 0.3 * x + 0.01 * (age - 44) * (zone - 1)
    exposure = rng.uniform(0.2, 1, row_count)
    return pd.DataFrame(
        {
            "make": [f"make{code}" for code in make],
            "model": model,
            "zone": np.array(list("abc"))[zone],
            "age": age,
            "x": x,
            "exposure": exposure,
            "y": signal + rng.normal(size=row_count),
            "claims": rng.poisson(0.5 * exposure * np.exp(signal)),
            "amount": rng.gamma(2, np.exp(signal) / 2),
            "times": rng.integers(1, 4, row_count),
        }
    )


DATA = simulate()


def get_indicators(*columns):
    return pd.get_dummies(pd.Series(list(zip(*columns, strict=True)))).to_numpy(float)


def test_gaussian_random_terms_equal_mixedlm():
    data = simulate(1, 900, 8)
    results = smurfpy.glm("y ~ x + random(make/model)", data).fit()
    nested = {"model": "0 + C(model)"}
    with warnings.catch_warnings(action="ignore"):
        model = smf.mixedlm("y ~ x", data, groups="make", re_formula="1", vc_formula=nested)
        expected = model.fit(method="bfgs", gtol=1e-9)
    assert_allclose(results.fittedvalues, expected.fittedvalues, atol=1e-4)
    components = results.variance_components
    assert list(components.term) == ["random(make)", "random(make:model)"]
    assert_allclose(components.variance, [expected.cov_re.iloc[0, 0], *expected.vcomp], rtol=1e-3)
    assert results.scale == pytest.approx(expected.scale, rel=1e-4)


def test_eliminated_factors_maximise_the_restricted_likelihood():
    data = simulate(1, 500, 130)
    results = smurfpy.glm("y ~ x + random(make/model)", data).fit()
    X, y = np.column_stack([np.ones(500), data.x]), data.y.to_numpy()
    indicators = get_indicators(data.make), get_indicators(data.make, data.model), np.eye(500)
    kernels, variances = [Z @ Z.T for Z in indicators], results.variance_components.variance
    inverse = np.linalg.inv(np.tensordot([*variances, results.scale], kernels, 1))
    projection = inverse - inverse @ X @ np.linalg.solve(X.T @ inverse @ X, X.T @ inverse)
    residuals = projection @ y
    assert variances.min() > 0
    for kernel in kernels:  # each variance's score is 0
        assert residuals @ kernel @ residuals == pytest.approx(
            np.vdot(projection, kernel), rel=1e-5
        )
    assert_allclose(results.fittedvalues, y - results.scale * residuals, atol=1e-6)


def test_poisson_variance_is_the_fixed_point_of_reml():
    results = smurfpy.glm("claims ~ x + random(make)", DATA, Poisson(), exposure="exposure").fit(
        scale=1
    )
    (variance,), (edf,) = results.variance_components[["variance", "edf"]].T.to_numpy()
    X = np.column_stack([np.ones(len(DATA)), DATA.x, get_indicators(DATA.make)])
    information = X.T @ (X * results.fittedvalues.to_numpy()[:, None])
    covariance = np.linalg.inv(information + np.diag([0, 0, *[1 / variance] * 12]))
    assert results.edf == pytest.approx(np.trace(covariance @ information), rel=1e-7)
    assert edf == pytest.approx(results.edf - 2)
    assert variance == pytest.approx(np.sum(results.params.iloc[2:] ** 2) / edf, rel=1e-4)
    assert_allclose(results.cov_params(), covariance, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("alpha", [0, 0.01])
@pytest.mark.parametrize("make_count", [12, 120])
def test_fixed_variances_match_cvxpy(alpha, make_count):
    data = simulate(2, 600, make_count)
    formula = "claims ~ random(make, variance=0.2) + random(zone:model, variance=0.05)"
    formula += " + fused(model)" if alpha else " + x"
    results = smurfpy.glm(formula, data, Poisson(), exposure="exposure").fit(alpha, scale=1)
    columns = [get_indicators(data.make), get_indicators(data.zone, data.model)]
    columns.append(get_indicators(data.model) if alpha else data[["x"]].to_numpy())
    first, second, other = values = [cp.Variable(block.shape[1]) for block in columns]
    predictor = cp.Variable() + sum(a @ b for a, b in zip(columns, values, strict=True))
    predictor += np.log(data.exposure.to_numpy())
    y = data.claims.to_numpy(float)
    loss = cp.sum(cp.exp(predictor)) - y @ predictor + np.sum(y * np.log(y.clip(1)) - y)
    loss += cp.sum_squares(first) / 0.4 + cp.sum_squares(second) / 0.1
    objective = loss / len(y) + (alpha * cp.norm1(cp.diff(other)) if alpha else 0)
    tolerances = {"tol_gap_abs": 1e-12, "tol_gap_rel": 1e-12, "tol_feas": 1e-12}
    with warnings.catch_warnings(action="ignore"):
        expected = cp.Problem(cp.Minimize(objective)).solve("CLARABEL", **tolerances)
    assert results.objective == pytest.approx(expected, rel=1e-9)


def test_bands_cover_the_curve_and_noise_gets_little_freedom():
    coverage, noise_edf = [], []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        data = pd.DataFrame({"x": rng.uniform(0, 6, 600), "noise": rng.normal(size=600)})
        truth = np.sin(data.x)
        results = smurfpy.glm(
            "y ~ smooth(x) + smooth(noise)", data.assign(y=rng.normal(truth))
        ).fit()
        lower, upper = results.get_prediction(data).conf_int().T
        coverage.append(np.mean((lower < truth) & (truth < upper)))
        noise_edf.append(results.variance_components.groupby("term").edf.sum()["smooth(noise)"])
    assert 0.92 < np.mean(coverage) < 0.98
    assert np.mean(np.array(noise_edf) < 1) > 0.6


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("y", Gaussian()),
        ("claims", Poisson()),
        ("claims", NegativeBinomial(alpha=0.3)),
        ("I(claims * amount)", Tweedie(var_power=1.5)),
        ("I(claims > 0)", Binomial()),
        ("amount", Gamma(links.Log())),
        ("I(amount + 3)", Gamma()),
    ],
)
@pytest.mark.filterwarnings("ignore:The InversePower link")
def test_every_family_fits_as_repeated_rows_do(response, family):
    formula, data = f"{response} ~ {MIXED}", DATA[:1500]
    results = smurfpy.glm(formula, data, family, freq_weights="times").fit()
    expected = smurfpy.glm(formula, data.loc[data.index.repeat(data.times)], family).fit()
    assert results.converged
    assert results.deviance < 0.9 * results.null_deviance
    assert_allclose(results.predict(data), expected.predict(data), rtol=1e-5, atol=1e-7)


@settings(max_examples=4, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 1000), st.sampled_from([1e-4, 1e5]))
def test_units_names_and_order_do_not_matter(seed, unit):
    data = simulate(seed, 1200)
    expected = smurfpy.glm(f"y ~ {MIXED}", data).fit().fittedvalues
    changed = data.assign(y=data.y * unit, x=data.x / unit, make=data.make.str[::-1], w=unit)[::-1]
    actual = smurfpy.glm(f"y ~ {MIXED}", changed, var_weights="w").fit().fittedvalues
    assert_allclose(actual[::-1] / unit, expected, atol=1e-6)


def test_exposure_offset_and_dask_agree():
    formula = f"claims ~ {MIXED} + fused(model)"
    expected = smurfpy.glm(formula, DATA, Poisson(), exposure="exposure").fit(2e-3)
    lazy = dd.from_pandas(DATA.assign(log=np.log(DATA.exposure)), 3)
    actual = smurfpy.glm(formula, lazy, Poisson(), offset="log").fit(2e-3)
    assert_allclose(actual.params, expected.params, atol=1e-6)
    assert_allclose(actual.refit.bse, expected.refit.bse, atol=1e-6)


def test_variances_do_not_depend_on_alpha_and_the_refit_keeps_them():
    formula = "claims ~ fused(age) + lasso(x) + random(make/model)"
    model = smurfpy.glm(formula, DATA, Poisson(), exposure="exposure")
    chosen, strong = model.fit(), model.fit(model.alpha_max)
    assert_allclose(chosen.variance_components.variance, strong.variance_components.variance)
    assert strong.params["x"] == 0 != chosen.params["x"]
    assert_allclose(model.path([chosen.alpha])[0].params, chosen.params, atol=1e-6)
    refit, variance = chosen.refit, chosen.variance_components.variance[0]
    residuals = (DATA.claims - refit.fittedvalues).groupby(DATA.make).sum()
    effects = refit.params[[f"make[{make}]" for make in residuals.index]]
    assert_allclose(residuals, effects * refit.scale / variance, atol=1e-5)


@pytest.mark.parametrize("family", [Gamma(links.Log()), Gamma()], ids=["log", "inverse"])
@pytest.mark.filterwarnings("ignore:The InversePower link")
def test_a_monotone_smooth_orders_the_means(family):
    data = DATA.assign(amount=(DATA.amount + 2) * (1 + DATA.age / 30))
    grid = pd.DataFrame({"age": np.arange(18, 70)})
    free, ordered = (
        smurfpy.glm(f"amount ~ smooth(age{option})", data, family).fit().predict(grid)
        for option in ("", ", monotone='increasing'")
    )
    assert np.diff(free).min() < 0 <= np.diff(ordered).min()
    assert ordered.iloc[-1] > 1.5 * ordered.iloc[0]


def test_a_graph_fills_levels_without_rows():
    rng = np.random.default_rng(0)
    edges = [(level, (level + 1) % 150) for level in range(150)]
    codes = rng.choice(np.flatnonzero(np.arange(150) % 10), 3000)
    data = pd.DataFrame({"area": codes, "y": rng.normal(np.sin(codes * np.pi / 75))})
    results = smurfpy.glm("y ~ smooth(area, graph=edges)", data, variables={"edges": edges}).fit()
    levels = pd.DataFrame({"area": np.arange(150)})
    assert np.abs(results.predict(levels) - np.sin(levels.area * np.pi / 75)).max() < 0.35


def test_tariffs_and_files_are_exact(tmp_path):
    results = smurfpy.glm(f"claims ~ {MIXED}", DATA, Poisson(), exposure="exposure").fit()
    results.save(tmp_path / "fit.json")
    loaded = smurfpy.load(tmp_path / "fit.json")
    for model in (loaded, results.tariff(), loaded.tariff()):
        assert_allclose(model.predict(DATA), results.predict(DATA), rtol=1e-12)
    pd.testing.assert_frame_equal(loaded.variance_components, results.variance_components)
    assert str(loaded.refit.summary()) == str(results.refit.summary())
    assert "random(make:model)" in str(results.summary())


def test_nested_labels_cannot_collide():
    data = pd.DataFrame({"a": ["x:y", "x"] * 20, "b": ["z", "y:z"] * 20, "y": np.arange(40.0) % 2})
    assert len(smurfpy.glm("y ~ random(a:b)", data).fit().params) == 3


@pytest.mark.parametrize(
    "terms",
    ["random(constant)", "smooth(constant)", "random(make, variance=0)", "smooth(constant, age)"],
)
def test_a_term_with_nothing_to_estimate_gives_the_mean(terms):
    results = smurfpy.glm(f"claims ~ {terms}", DATA.assign(constant=1), Poisson()).fit()
    assert_allclose(results.fittedvalues, DATA.claims.mean())
    assert results.edf == pytest.approx(1)
    assert np.isfinite(results.tariff().table.relativity).all()


@pytest.mark.parametrize(
    "terms", ["random(make)", "smooth(age)", "smooth(age) + random(make/model)"]
)
@pytest.mark.parametrize("claims", ["one", "one make", "young"])
def test_levels_without_claims_keep_a_price(terms, claims):
    is_possible = {"one": DATA.index == 7, "one make": DATA.make == "make1", "young": DATA.age < 55}
    data = DATA.assign(claims=np.maximum(DATA.claims, claims == "one") * is_possible[claims])
    prices = smurfpy.glm(f"claims ~ {terms}", data, Poisson()).fit().fittedvalues
    assert prices.min() > 1e-3 * data.claims.mean()


def test_one_row_for_each_level_gives_a_finite_fit():
    with warnings.catch_warnings(action="ignore", category=smurfpy.ConvergenceWarning):
        results = smurfpy.glm("y ~ random(row)", DATA[:200].assign(row=range(200))).fit()
    assert np.isfinite(results.fittedvalues).all()


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("smooth(make)", r"write random\(make\)"),
        ("random(make, zone)", r"random\(a:b\)"),
        ("smooth(age, x, monotone='increasing')", "need one variable"),
        ("smooth(age, variance={'wiggle': 1})", "wiggle"),
        ("random(make, variance=-1)", "variance in random"),
        ("make + random(make)", "both bare and in"),
        ("random(make, weight=2)", "no option 'weight'"),
    ],
)
def test_errors_name_the_remedy(terms, message):
    with pytest.raises(smurfpy.InputError, match=message):
        smurfpy.glm(f"y ~ {terms}", DATA)


def test_two_huge_factors_are_refused_before_their_gram_matrix(monkeypatch):
    monkeypatch.delattr("smurfpy.losses.latent.LatentSpace.compute_gram")
    rows = np.arange(30_000)
    data = pd.DataFrame({"a": rows % 5000, "b": rows % 5001, "y": rows % 7})
    with pytest.raises(smurfpy.LimitError, match="4,000"):
        smurfpy.glm("y ~ random(a) + random(b)", data).fit()


@pytest.mark.parametrize("term", ["random(g)", "smooth(x)"])
@pytest.mark.parametrize("power", [1.5, 1.8])
def test_tweedie_rows_without_claims_keep_a_price(term, power):
    rng, x = np.random.default_rng(0), np.arange(2500) // 50
    y = rng.poisson(0.15 * (x < 40)) * rng.gamma(2, 500, 2500)
    data = pd.DataFrame({"x": x, "g": x // 10, "y": y})
    means = smurfpy.glm(f"y ~ {term}", data, smurfpy.Tweedie(var_power=power)).fit().fittedvalues
    assert means.min() > 1e-4 * y.mean()
    assert_allclose(means[x < 30].mean(), y[x < 30].mean(), rtol=0.25)


@pytest.mark.parametrize("family", [smurfpy.Poisson(), smurfpy.Tweedie(var_power=1.5)])
@pytest.mark.parametrize("column", ["x", "v"])
def test_one_claim_at_an_extreme_prices_no_row_near_zero(family, column):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.integers(18, 90, 5000), "v": rng.lognormal(0, 1.5, 5000), "y": 0})
    data.loc[data[column].idxmin(), "y"] = 1
    means = (
        smurfpy.glm("y ~ smooth(x) + smooth(v) + random(x % 5)", data, family).fit().fittedvalues
    )
    assert means.min() > 1e-3 * data.y.mean()


def test_totals_with_one_row_a_level_keep_their_rates():
    data = pd.DataFrame({"g": list("abc"), "y": [357, 1140, 2272], "n": 10_000})
    counts = smurfpy.glm("y ~ random(g)", data, smurfpy.Poisson(), exposure="n").fit()
    shares = smurfpy.glm("y + I(n - y) ~ random(g)", data, smurfpy.Binomial()).fit()
    assert_allclose(counts.fittedvalues, data.y, rtol=0.01)
    assert_allclose(shares.fittedvalues, data.y / data.n, rtol=0.01)


@pytest.mark.parametrize("family", [smurfpy.Poisson(), smurfpy.Binomial()])
def test_small_weight_units_do_not_flatten_the_fit(family):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.random(3000), "w": 1 / 3000})
    data["y"] = 1 * (rng.random(3000) < 0.2 * np.exp(np.sin(5 * data.x)))
    plain = smurfpy.glm("y ~ smooth(x)", data, family).fit()
    weighted = smurfpy.glm("y ~ smooth(x)", data, family, var_weights="w").fit()
    assert_allclose(weighted.fittedvalues, plain.fittedvalues, rtol=0.02)


def test_a_curve_alone_needs_an_intercept():
    data = pd.DataFrame({"x": np.arange(50.0), "y": 100.0})
    with pytest.raises(smurfpy.FormulaError, match="needs an intercept"):
        smurfpy.glm("y ~ smooth(x) - 1", data).fit()
