"""Lasso and group-lasso paths on simulated arrays: tall, wide and sparse."""

import sys
from functools import partial

import numpy as np
from scipy import sparse

import smurfpy
from tests.benchmarks.comparison import Problem, compare_solvers

TIGHT = {"glmnet": 1e-12, "adelie": 1e-11, "skglm": 1e-6}  # these come near 1e-9
WIDE = {"glmnet": 1e-14, "adelie": 1e-14, "skglm": 1e-6}  # and these on wide data
CASES = {
    "tall lasso": ((100_000, 200), "Gaussian", 1, 1e-3),
    "tall logistic lasso": ((100_000, 200), "Binomial", 1, 1e-3),
    "tall group lasso": ((100_000, 200), "Gaussian", 5, 1e-3),
    "wide lasso": ((500, 20_000), "Gaussian", 1, 1e-2),
    "wide group lasso": ((500, 20_000), "Gaussian", 5, 1e-2),
    "sparse lasso": ((100_000, 50_000), "Gaussian", 1, 1e-2),
}


def simulate(name):
    """Dense columns have a correlation of 0.3; sparse rows have 20 entries."""
    (rows, columns), family, size, alpha_min_ratio = CASES[name]
    rng = np.random.default_rng(0)
    if "sparse" in name:
        X = sparse.random_array((rows, columns), density=20 / columns, format="csr", rng=rng)
        X.data = rng.normal(size=X.nnz)
    else:
        X = 0.7**0.5 * rng.normal(size=(rows, columns)) + 0.3**0.5 * rng.normal(size=(rows, 1))
    truth, active = np.zeros(columns), 1000 if "sparse" in name else 30
    truth[:active] = rng.normal(size=active) * (2 if "sparse" in name else 0.3)
    y = X @ truth + (rng.normal if family == "Gaussian" else rng.logistic)(size=rows)
    y = y if family == "Gaussian" else (y > 0) * 1.0
    problem = Problem(X, y, getattr(smurfpy, family)(), None, group_size=size)
    problem.alphas = build_model(problem).alpha_max * np.geomspace(1, alpha_min_ratio, 50)
    return problem


def build_model(problem):
    size = problem.group_size
    penalty = "lasso" if size == 1 else smurfpy.term("group", slice(None), sizes=size)
    return smurfpy.GLM(
        problem.y, problem.X, penalty, problem.family, penalty_weights="equal", standardize=False
    )


def fit_path(problem, **options):
    return build_model(problem).path(problem.alphas, **options)


def main(names=CASES):
    for name in names:
        problem = simulate(name)
        capable_peers = [peer for peer in TIGHT if peer != "glmnet" or problem.group_size == 1]
        tight = WIDE if "wide" in name else TIGHT
        peers = [(peer, tight[peer], "sparse" in name) for peer in capable_peers]
        peers += [(capable_peers[0], 0, "sparse" in name)]
        rows, columns = problem.X.shape
        compare_solvers(
            f"{name}, {rows:,} by {columns:,}, 50 alphas",
            partial(fit_path, problem),
            problem,
            peers,
            2e-5,
        )


if __name__ == "__main__":
    main(sys.argv[1:] or CASES)
