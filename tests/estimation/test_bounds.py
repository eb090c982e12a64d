"""`lower=` and `upper=`, against cvxpy."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import smurfpy
from smurfpy.exceptions import FormulaError, SmurfError

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
cp = pytest.importorskip("cvxpy")


def make_case(seed, column_count=8, row_count=200):
    """Correlated columns, with bounds on either side of 0, at 0, equal and absent."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, column_count)) + rng.normal(size=(row_count, 1))
    X[:, 0] += 50
    slopes = rng.normal(size=column_count) * 0.25 * (np.arange(column_count) < 8)
    y = rng.poisson(np.exp((X - X.mean(axis=0)) @ slopes))
    pairs = [(0, np.inf), (-np.inf, 0), (-0.1, 0.1), (0.05, 0.4), (-1, -0.02), (0.1, 0.1)]
    pairs = np.array([*pairs, (-np.inf, np.inf)])
    lower, upper = pairs[rng.integers(0, 7, column_count) * (np.arange(column_count) < 8)].T
    return X, y, lower, upper


def solve_with_cvxpy(X, y, lower, upper, family, l1=0.0, l2=0.0):
    slopes, intercept = cp.Variable(X.shape[1], bounds=[lower, upper]), cp.Variable()
    predictor = (X - X.mean(axis=0)) @ slopes + intercept
    if family == "Gaussian":
        loss = cp.sum_squares(y - predictor) / 2
    else:
        loss = cp.sum(cp.exp(predictor)) - y @ predictor
    scaled = cp.multiply(X.std(axis=0, ddof=1), slopes)
    objective = loss / len(y) + l1 * cp.norm1(scaled) + l2 * cp.sum_squares(scaled) / 2
    tolerances = {"tol_gap_abs": 1e-11, "tol_gap_rel": 1e-11, "tol_feas": 1e-11}
    cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL, **tolerances)
    return slopes.value


def build_model(X, y, kind, family="Poisson", **options):
    term = smurfpy.term(kind, slice(None), **options)
    return smurfpy.GLM(y, X, [term], getattr(sm.families, family)())


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("family", ["Gaussian", "Poisson"])
@pytest.mark.parametrize(
    ("kind", "options", "l1", "l2"),
    [
        ("lasso", {}, 1, 0),
        ("lasso", {"ridge": 2}, 1, 2),
        ("ridge", {}, 0, 1),
        ("lasso", {"weight": 0}, 0, 0),
    ],
)
def test_the_fit_equals_cvxpy(seed, family, kind, options, l1, l2):
    X, y, lower, upper = make_case(seed)
    model = build_model(X, y, kind, family, lower=lower, upper=upper, **options)
    result = model.fit(alpha=0.05)
    expected = solve_with_cvxpy(X, y, lower, upper, family, 0.05 * l1, 0.05 * l2)
    assert result.converged
    assert_allclose(result.params[1:], expected, atol=1e-5)
    for slopes in (result.params[1:], result.refit.params[1:]):
        assert ((lower <= slopes) & (slopes <= upper)).all()


@pytest.mark.parametrize("seed", range(6))
def test_the_refit_is_the_bounded_fit_of_the_selected_columns(seed):
    X, y, lower, upper = make_case(seed)
    result = build_model(X, y, "lasso", lower=lower, upper=upper).fit(alpha=0.1)
    is_selected = result.params.to_numpy()[1:] != 0
    expected = solve_with_cvxpy(X[:, is_selected], y, lower[is_selected], upper[is_selected], "")
    slopes = result.refit.params.to_numpy()[1:]
    assert_allclose(slopes[is_selected], expected, atol=1e-5)
    is_free = is_selected & (lower < slopes) & (slopes < upper)
    assert (result.refit.bse.to_numpy()[1:] > 0).tolist() == is_free.tolist()


def test_the_working_set_keeps_the_bounds():
    X, y, lower, upper = make_case(0, column_count=320, row_count=80)
    result = build_model(X, y, "lasso", "Gaussian", lower=lower, upper=upper).fit(alpha=0.1)
    expected = solve_with_cvxpy(X, y, lower, upper, "Gaussian", 0.1)
    assert_allclose(result.params[1:], expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_the_path_starts_at_the_values_nearest_to_zero(seed):
    X, y, lower, upper = make_case(seed)
    model = build_model(X, y, "lasso", lower=lower, upper=upper)
    path, nearest = model.path(), np.clip(0, lower, upper)
    slopes = path.params.to_numpy()[:, 1:]
    assert_allclose(slopes[0], nearest, atol=1e-9)
    assert np.abs(model.fit(alpha=0.99 * path.alphas[0]).params[1:] - nearest).max() > 1e-6
    assert ((lower <= slopes) & (slopes <= upper)).all()


@pytest.mark.parametrize("scheme", ["balanced", "adaptive"])
@pytest.mark.parametrize("other", ["", "+ fused(age, monotone='decreasing')", "+ smooth(age)"])
def test_bounds_hold_under_cross_validation_beside_other_terms(scheme, other, tmp_path):
    data = smurfpy.datasets.motor_portfolio(3000)
    formula = (
        "claims ~ lasso(region, lower=0, upper=0.1) + lasso(power, weight=0, upper=-0.001)"
        f" + ridge(bonus_malus, fuel, upper={{'bonus_malus': 0.001}}) {other}"
    )
    result = smurfpy.glm(
        formula, data, smurfpy.Poisson(), exposure="exposure", penalty_weights=scheme
    ).fit()
    result.save(tmp_path / "model.json")
    for fit in (result, result.refit, smurfpy.load(tmp_path / "model.json").refit):
        assert fit.params.filter(like="region").between(0, 0.1).all()
        assert fit.params["power"] == -0.001
        assert fit.params["bonus_malus"] <= 0.001
        assert_allclose(fit.predict(data).sum(), data.claims.sum())
    assert "lower=0, upper=0.1" in str(result.summary())
    assert_allclose(result.tariff().predict(data), result.predict(data))


def test_fold_scores_use_the_bounds():
    X, y, lower, upper = make_case(1)
    train, test = np.arange(150), np.arange(150, 200)
    model = build_model(X, y, "lasso", "Gaussian", lower=lower, upper=upper)
    result = model.fit(alphas=[0.05], folds=[(train, test)] * 2)
    slopes = solve_with_cvxpy(X[train], y[train], lower, upper, "Gaussian", 0.05)
    errors = y[test] - y[train].mean() - (X[test] - X[train].mean(axis=0)) @ slopes
    assert_allclose(result.selection.table["score"], np.mean(errors**2), rtol=1e-5)


@pytest.mark.parametrize(
    "term",
    [
        "fused(x, lower=0)",
        "group(x, upper=0)",
        "smooth(x, lower=0)",
        "lasso(x, lower=1, upper=0)",
        "lasso(x, lower=[0, 1])",
        "lasso(x, upper='a')",
        "lasso(x, lower={'z': 0})",
        "lasso(x, lower=np.nan)",
    ],
)
def test_invalid_bounds_raise(term):
    with pytest.raises(FormulaError, match=r"(lower|upper)="):
        smurfpy.glm(f"y ~ {term}", pd.DataFrame({"x": [1, 2, 3], "y": [1, 3, 2]}))


def test_discriminant_analysis_rejects_bounds():
    with pytest.raises(SmurfError, match="lower="):
        smurfpy.sda("y ~ lasso(x, lower=0)", pd.DataFrame({"x": [1, 2, 3, 5], "y": list("aabb")}))
