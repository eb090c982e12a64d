"""Paths over more columns than are solved at once, by their optimality conditions."""

import numpy as np
import pytest
from scipy import sparse

import smurfpy
from smurfpy.estimation.path_solver import PathSolver
from smurfpy.solvers import working_set
from smurfpy.solvers.solver_state import SolverOptions


@pytest.mark.parametrize("family", [smurfpy.Gaussian(), smurfpy.Binomial(), smurfpy.Poisson()])
@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("size", [1, 4])
def test_every_column_meets_its_optimality_condition(family, is_sparse, size):
    rng, (rows, column_count) = np.random.default_rng(size), (150, 1200)
    X = rng.normal(size=(rows, column_count)) + rng.normal(size=(rows, 1))
    X *= rng.random(X.shape) < (0.1 if is_sparse else 1.0)
    mean = family.link.inverse(X[:, :8] @ rng.normal(0, 0.4, 8))
    draws = {
        "Gaussian": rng.normal,
        "Poisson": rng.poisson,
        "Binomial": lambda p: rng.binomial(1, p),
    }
    y = draws[type(family).__name__](mean)
    penalty = "lasso" if size == 1 else smurfpy.term("group", slice(None), sizes=size)
    exog = sparse.csr_array(X) if is_sparse else X
    model = smurfpy.GLM(y, exog, penalty, family, penalty_weights="equal", standardize=False)
    path = model.path(12)
    for alpha, params in zip(path.alphas, path.params.to_numpy(), strict=True):
        errors = y - family.link.inverse(params[0] + X @ params[1:])
        negative_gradients = (errors @ X / rows / alpha).reshape(-1, size)
        blocks = params[1:].reshape(-1, size)
        norms = np.linalg.norm(blocks, axis=1, keepdims=True)
        kept = norms[:, 0] > 0
        assert abs(errors.mean()) < 1e-8
        assert np.linalg.norm(negative_gradients, axis=1).max() < 1 + 1e-5
        np.testing.assert_allclose(negative_gradients[kept], blocks[kept] / norms[kept], atol=1e-5)
    assert kept.sum() > 10
    assert model.fit(path.alphas[-1]).objective == pytest.approx(path[-1].objective, rel=1e-9)


def test_a_working_set_path_equals_the_path_on_all_columns(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30_000, 80))
    y = rng.binomial(1, 1 / (1 + np.exp(-X[:, :5].sum(axis=1))))
    model = smurfpy.GLM(y, X, "lasso", smurfpy.Binomial())
    assert isinstance(
        PathSolver(model._training.problem, SolverOptions()).solver, working_set.WorkingSet
    )
    path = model.path(8)
    monkeypatch.setattr(working_set, "_CACHED_ENTRIES", np.inf)
    np.testing.assert_allclose(path.params, model.path(8).params, atol=1e-7)
