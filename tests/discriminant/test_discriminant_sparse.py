"""Sparse features give the fits of their dense copies, without becoming dense."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import smurfpy
from smurfpy import SDA, SZVD
from tests.discriminant_cases import make_omegas


def simulate_sparse(row_count, column_count, density):
    rng, y = np.random.default_rng(0), np.arange(row_count) % 4 % 3
    noise = sparse.random_array((row_count, column_count - 3), density=density, rng=rng)
    signal = np.eye(3)[y] * rng.random((row_count, 3)) * (rng.random((row_count, 1)) < 0.8)
    return y, sparse.hstack([signal, noise], "csr")


def assert_same_fit(actual, expected, X):
    assert sparse.issparse(actual.model._training.columns)
    np.testing.assert_allclose(actual.loadings, expected.loadings, atol=1e-7)
    np.testing.assert_allclose(actual.transform(), expected.transform(), atol=1e-7)
    np.testing.assert_allclose(actual.transform(X), expected.transform(), atol=1e-7)
    np.testing.assert_allclose(actual.predict_proba(X), expected.predict_proba(), atol=1e-4)


@pytest.mark.parametrize("variant", ["default", "ordinal", "free", "sparse", "factor"])
@pytest.mark.parametrize("shape", [(120, 30), (40, 90)])
def test_sparse_fits_equal_dense_fits(shape, variant):
    y, X = simulate_sparse(*shape, 0.08)
    dense = X.toarray()
    dense[:, 4], dense[:, 5], dense[:, 6] = 0.0, 0.1, 1e6 + np.cos(np.arange(len(y)))
    dense[:, 7] *= 1e200
    X, omegas = sparse.csc_array(dense), make_omegas(shape[1])
    options = {
        "ordinal": {"ordinal": True},
        "free": {"penalized": np.arange(shape[1]) != 6},
        "sparse": {"omega": omegas["sparse"][0]},
        "factor": {"omega": omegas["factor"][0]},
    }.get(variant, {})
    actual, expected = (SDA(y, data, **options).fit(alphas=4) for data in (X, dense))
    assert_same_fit(actual, expected, X)
    np.testing.assert_allclose(actual.selection.scores, expected.selection.scores, 1e-4)
    np.testing.assert_array_equal(X.toarray(), dense)


def test_sparse_zero_variance_fits_equal_dense_fits():
    y, X = simulate_sparse(20, 200, 0.15)
    assert_same_fit(SZVD(y, X).fit(0), SZVD(y, X.toarray()).fit(0), X)


@pytest.mark.parametrize("alpha", [0, 0.002])
def test_sparse_tall_fits_without_a_gram_matrix_equal_dense_fits(alpha):
    y, X = simulate_sparse(1500, 1100, 0.01)
    assert_same_fit(*(SDA(y, data).fit(alpha, folds=2) for data in (X, X.toarray())), X)


def test_a_factor_of_many_levels_equals_its_indicators():
    rng = np.random.default_rng(0)
    site = rng.integers(20, size=300)
    y = (site + rng.integers(8, size=300)) // 10
    data = pd.DataFrame({"site": pd.Categorical(site), "x": y + rng.normal(size=300), "y": y})
    actual = smurfpy.sda("y ~ lasso(site, x)", data).fit(0.002)
    expected = SDA(y, np.column_stack([np.eye(20)[site], data["x"]])).fit(0.002)
    assert_same_fit(actual, expected, data)


@pytest.mark.parametrize("shape", [(2000, 20_000), (20_000, 4000)])
def test_sparse_features_are_never_dense(shape):
    y, X = simulate_sparse(*shape, 0.002)
    SDA(y[:50], X[:50, :100]).fit(0.05)  # compiles
    tracemalloc.start()
    model = SDA(y, X)
    results = model.fit(alphas=[0.5 * model.alpha_max], folds=3, threads=1)
    error_rate = np.mean(results.predict(X) != y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * 8 * shape[0] * shape[1]
    assert error_rate < 0.25 and max(results.convergence.duality_gap) < 1e-10
