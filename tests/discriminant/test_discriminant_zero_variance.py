import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.fft import dct
from scipy.linalg import null_space

import smurfpy
from smurfpy import SZVD
from tests.discriminant_cases import (
    compute_losses,
    find_scale,
    make_predictor,
    simulate_classes,
    standardise_columns,
)


def scatters(y, X):
    """The residuals within classes, B with top eigenvalue 1, and the columns' lengths."""
    columns, lengths = standardise_columns(X)
    means = pd.DataFrame(columns).groupby(y).transform("mean").to_numpy()
    return columns - means, means.T @ means / np.linalg.norm(means, 2) ** 2, lengths


@pytest.mark.parametrize("count", [2, 4])
def test_plain_discriminants_are_eigenvectors_on_the_null_space(count):
    y, X = simulate_classes(20, 50, count)
    results, (residuals, B, lengths) = SZVD(y, X).fit(0), scatters(y, X)
    N = null_space(residuals)
    values, vectors = np.linalg.eigh(N.T @ B @ N)
    actual = results.params.to_numpy() * lengths[:, None]
    overlap = actual.T @ N @ vectors[:, :-count:-1]
    np.testing.assert_allclose(np.abs(overlap), np.eye(count - 1), atol=1e-9)
    np.testing.assert_allclose(results.objective, values[:-count:-1] / 2)
    np.testing.assert_allclose(results.transform(X), results.scores.loc[y], atol=1e-10)


@pytest.mark.parametrize("rotated", [False, True])
@pytest.mark.parametrize("scaled", [True, False])
def test_sparse_discriminants_are_feasible_and_stationary(scaled, rotated):
    y, X = simulate_classes(15, 60, shift=4)
    D = dct(np.eye(60), norm="ortho", axis=0) if rotated else np.eye(60)
    model = SZVD(y, X, scaled=scaled, rotation=D if rotated else None)
    results, (residuals, B, lengths) = model.fit(0.4 * model.alpha_max), scatters(y, X)
    costs = results.alpha * (np.linalg.norm(residuals @ D.T, axis=0) if scaled else np.ones(60))
    for number, actual in enumerate(results.params.to_numpy().T * lengths):
        assert np.linalg.norm(actual) == pytest.approx(1)
        assert np.abs(residuals @ actual).max() < 1e-7
        assert (np.abs(D @ actual) < 1e-14).sum() > 10
        assert results.objective[number] == pytest.approx(
            actual @ B @ actual / 2 - costs @ np.abs(D @ actual)
        )
        # A stationary point maximises the problem with the gain linearised there.
        v, N = cp.Variable(60), null_space(residuals, 1e-7)
        gain = B @ actual @ v - costs @ cp.abs(D @ v)
        cp.Problem(cp.Maximize(gain), [v == N @ cp.Variable(N.shape[1]), cp.norm(v) <= 1]).solve(
            cp.CLARABEL
        )
        np.testing.assert_allclose(v.value, actual, atol=1e-4)
        residuals = np.vstack([residuals, actual])


def test_the_default_alpha_and_the_nearest_centroid():
    y, X = simulate_classes(124, 200, shift=4)
    results, (residuals, B, lengths) = (
        SZVD(y[:24], X[:24]).fit(calibrate=False),
        scatters(y[:24], X[:24]),
    )
    plain = SZVD(y[:24], X[:24]).fit(0).params["LD1"].to_numpy() * lengths
    size = np.linalg.norm(residuals, axis=0) @ np.abs(plain)
    assert results.alpha == pytest.approx(0.75 * plain @ B @ plain / size)
    assert 0 < len(results.selected) < 200
    offsets = results.transform(X).to_numpy()[:, None] - results.scores.to_numpy()
    nearest = (offsets**2).sum(axis=2).argmin(axis=1)
    np.testing.assert_array_equal(results.predict(X), nearest)
    np.testing.assert_array_equal(results.predict_proba(X), np.eye(3)[nearest])
    calibrated = SZVD(y[:24], X[:24]).fit(priors=[1 / 3] * 3)
    np.testing.assert_array_equal(calibrated.predict(X), nearest)
    assert "Zero-Variance" in str(results.summary())


def test_folds_paths_caps_and_formulas():
    (y, X), folds = simulate_classes(24, 80, shift=3), np.arange(24) % 2
    X[:, 20] = 7.0
    model = SZVD.from_formula("label ~ lasso(.)", pd.DataFrame(X).add_prefix("x").assign(label=y))
    alpha = 0.3 * model.alpha_max
    results = model.fit("cv", alphas=[alpha], folds=folds)
    splits = [(folds != k, folds == k) for k in range(2)]

    def compute_log_likelihoods(train, test):
        fit = SZVD(y[train], X[train]).fit(alpha, calibrate=False)
        offsets = fit.transform(X[test]).to_numpy()[:, None] - fit.scores.to_numpy()
        return -(offsets**2).sum(axis=2) / 2

    predict = make_predictor(y, splits, compute_log_likelihoods)
    expected = [compute_losses(*fold)[0] for fold in predict(find_scale(predict))]
    np.testing.assert_allclose(results.selection.fold_scores[0], expected, rtol=1e-5)
    assert (results.params.loc["x20"] == 0).all()
    np.testing.assert_allclose(model.path([alpha])[0].params, results.params)
    assert 0 < len(model.fit(max_features=70).selected) <= 70
    assert set(model.fit(100).predict()) == {np.bincount(y).argmax()}


def test_what_cannot_be_fitted_is_explained():
    with pytest.raises(smurfpy.DataError, match=r"No zero-variance direction.*smurfpy\.SDA"):
        SZVD(*simulate_classes(50, 6)).fit()
    y, X = simulate_classes(12, 30)
    with pytest.raises(smurfpy.InputError, match="orthogonal"):
        SZVD(y, X, rotation=2 * np.eye(30))
    with pytest.warns(smurfpy.ConvergenceWarning):
        SZVD(y, X).fit(maxiter=2)
