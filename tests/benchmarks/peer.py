"""Fit one lasso or group-lasso problem with a Python peer: peer.py DIRECTORY NAME TOLERANCE.

It runs in a separate process, perhaps in another environment, so it needs only the peer.
"""

import json
import sys
from pathlib import Path

import numpy as np
from scipy import sparse
from timing import measure_best_time, measure_peak_memory


def fit_glum(X, y, offset, weights, problem, tol):
    import glum

    family = {"gaussian": "normal"}.get(problem["family"], problem["family"])
    family = f"tweedie ({problem['power']})" if family == "tweedie" else family
    family = f"negative.binomial ({problem['power']})" if family == "negbin" else family
    link = {"normal": "identity", "binomial": "logit"}.get(family, "log")
    model = glum.GeneralizedLinearRegressor(
        family=family,
        link=link,
        l1_ratio=1,
        alpha=problem["alphas"],
        alpha_search=True,
        gradient_tol=tol,
    )
    model.fit(X, y, sample_weight=weights, offset=offset if offset.any() else None)
    return np.column_stack([model.intercept_path_, model.coef_path_])


def fit_skglm(X, y, offset, weights, problem, tol):
    from skglm import datafits, penalties, solvers
    from skglm.utils.data import grp_converter

    size, family, options = problem["group_size"], problem["family"], {"tol": tol or 1e-4}
    if size > 1:
        members, starts = grp_converter(size, X.shape[1])
        ones = np.ones(len(starts) - 1)
        fit = datafits.QuadraticGroup(starts, members)
        solver = solvers.GroupBCD(fit_intercept=True, **options)
        make = lambda alpha: penalties.WeightedGroupL2(alpha, ones, starts, members)  # noqa: E731
    else:
        fit, make = (
            {"gaussian": datafits.Quadratic, "binomial": datafits.Logistic}[family](),
            penalties.L1,
        )
        solver = (solvers.AndersonCD if family == "gaussian" else solvers.ProxNewton)(**options)
        y = y if family == "gaussian" else 2 * y - 1
    w, path = np.zeros(X.shape[1] + 1), []
    for alpha in problem["alphas"]:
        w = solver.solve(X, y, fit, make(alpha), w.copy(), X @ w[:-1] + w[-1])[0]
        path.append(np.roll(w, 1))
    return np.array(path)


def fit_adelie(X, y, offset, weights, problem, tol):
    import adelie

    groups = np.arange(0, X.shape[1], problem["group_size"])
    state = adelie.grpnet(
        adelie.matrix.sparse(X) if sparse.issparse(X) else X,
        getattr(adelie.glm, problem["family"])(y),
        groups=groups,
        penalty=np.ones(len(groups)),
        offsets=offset,
        lmda_path=np.array(problem["alphas"]),
        early_exit=False,
        progress_bar=False,
        **({"tol": tol, "irls_tol": 100 * tol} if tol else {}),
    )
    return np.column_stack([state.intercepts, state.betas.toarray()])


def main(directory, name, tol):
    problem = json.loads((directory / "problem.json").read_text())
    y, offset, weights = (np.fromfile(directory / part) for part in ("y", "offset", "weights"))
    X = np.fromfile(directory / "x")
    if problem["is_sparse"]:
        rows, starts = (np.fromfile(directory / part, np.int32) for part in ("i", "p"))
        X = sparse.csc_matrix((X, rows, starts), problem["shape"])
    else:
        X = X.reshape(problem["shape"], order="F")

    def fit():
        return globals()[f"fit_{name}"](X, y, offset, weights, problem, tol or None)

    __import__(name)
    if name == "skglm":  # compile its kernels first, as smurfpy's are
        fit_skglm(X, y, offset, weights, problem | {"alphas": problem["alphas"][:3]}, 1e-2)
    seconds, (megabytes, path) = measure_best_time(
        lambda: measure_peak_memory(fit), repeats=0, budget=1e-9
    )
    if seconds < 3:
        seconds = min(seconds, measure_best_time(fit, repeats=2, budget=2.0)[0])
    np.concatenate([[seconds, megabytes], path.ravel()]).tofile(directory / "result")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]))
