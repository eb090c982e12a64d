"""Simulated classes, and the discriminant problems written out directly."""

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import isotonic_regression, minimize_scalar
from scipy.special import softmax

from smurfpy import SDA


def simulate_classes(rows, columns, count=3, seed=0, shift=1.5):
    """Unequal classes, each raised in two columns, in units that differ by column."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(rows) % (count + 1) % count)
    X = rng.standard_normal((rows, columns)) + 0.5 * rng.standard_normal((rows, 1))
    X[:, : 2 * count] += shift * np.repeat(np.eye(count), 2, axis=1)[y][:, :columns]
    return y, X * rng.uniform(0.5, 20, columns) + rng.normal(0, 5, columns)


def simulate_frame(rows=60, columns=8, seed=0):
    y, X = simulate_classes(rows, columns, seed=seed)
    data = pd.DataFrame(X).add_prefix("x")
    data["site"] = np.random.default_rng(seed).choice(["east", "north", "west"], rows)
    return data.assign(label=np.array(["a", "b", "c"])[y])


def standardise_columns(X):
    centred = np.asarray(X, float) - np.mean(X, axis=0)
    lengths = np.linalg.norm(centred, axis=0)
    return centred / lengths, lengths


def make_omegas(size):
    """Each form of omega, and the dense matrix that it stands for."""
    rng = np.random.default_rng(1)
    diagonal, factor = rng.uniform(0.5, 2, size), rng.standard_normal((size, 3))
    differences = np.diff(np.eye(size), axis=0)
    chain, full = differences.T @ differences, factor @ factor.T + np.diag(diagonal)
    return {
        "identity": (None, np.eye(size)),
        "diagonal": (diagonal, np.diag(diagonal)),
        "dense": (full, full),
        "sparse": (sparse.csr_array(chain), chain),
        "factor": (factor, factor @ factor.T),
    }


def compute_objective(X, target, beta, costs, quadratic):
    return np.mean((target - X @ beta) ** 2) + beta @ quadratic @ beta + costs @ np.abs(beta)


def solve_reference(X, target, costs, quadratic):
    """The least objective, by Clarabel."""
    beta = cp.Variable(X.shape[1])
    value = cp.sum_squares(target - X @ beta) / len(X) + costs @ cp.abs(beta)
    problem = cp.Problem(cp.Minimize(value + cp.quad_form(beta, cp.psd_wrap(quadratic))))
    return problem.solve(cp.CLARABEL, tol_gap_abs=1e-12, tol_gap_rel=1e-12, tol_feas=1e-12)


def compute_shrunk_log_likelihoods(y, scores, new_scores, is_ordinal=False):
    """LDA's, with ten rows' worth of the total scatter added to the pooled scatter."""
    _, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
    means = pd.DataFrame(scores).groupby(codes).mean().to_numpy()
    if is_ordinal:
        increasing = np.corrcoef(codes, scores[:, 0])[0, 1] > 0
        means = isotonic_regression(means[:, 0], weights=counts, increasing=increasing).x[:, None]
    residuals = scores - means[codes]
    scatter = residuals.T @ residuals + 10 / len(y) * scores.T @ scores
    weights = np.linalg.pinv(scatter / len(y)) @ means.T
    return new_scores @ weights - np.diag(means @ weights) / 2


def make_predictor(y, splits, compute_log_likelihoods):
    """A function from a scale to each fold's probabilities, actual-class marks and priors."""
    folds = []
    for train, test in splits:
        classes, counts = np.unique(y[train], return_counts=True)
        marks = y[test, None] == classes
        folds.append((compute_log_likelihoods(train, test), marks, counts / counts.sum()))
    return lambda scale: [
        (softmax(scale * values + np.log(priors), axis=1), marks, priors)
        for values, marks, priors in folds
    ]


def predict_held_out(y, X, splits, alpha, **options):
    """`make_predictor` for separate SDA fits to each fold's training rows."""
    ratio = alpha / SDA(y, X, **options).alpha_max

    def compute_log_likelihoods(train, test):
        model = SDA(y[train], X[train], **options)
        fold_alpha = min(alpha / train.mean(), model.alpha_max * ratio**0.5)
        fit = model.fit(fold_alpha, calibrate=False)
        scores = (fit.transform(X[rows]).to_numpy() for rows in (train, test))
        return compute_shrunk_log_likelihoods(y[train], *scores, "ordinal" in options)

    return make_predictor(y, splits, compute_log_likelihoods)


def find_scale(predict):
    """Minimise the log loss, with half a row's worth of the labels replaced by the priors."""
    smoothing = 0.5 / (1 + sum(len(marks) for _, marks, _ in predict(0.0)))

    def compute_loss(log_scale):
        return -sum(
            (((1 - smoothing) * marks + smoothing * priors) * np.log(p + 1e-300))[
                marks.any(axis=1)
            ].sum()
            for p, marks, priors in predict(np.exp(log_scale))
        )

    return np.exp(minimize_scalar(compute_loss, bounds=(-9, 6), options={"xatol": 1e-9}).x)


def compute_losses(probabilities, marks, priors):
    """The mean deviance and the error rate of one fold."""
    actual = np.maximum((probabilities * marks).sum(axis=1), 1e-12)
    is_correct = marks[np.arange(len(marks)), probabilities.argmax(axis=1)]
    return -2 * np.log(actual).mean(), 1 - is_correct.mean()


def compute_violation(X, target, beta, costs, quadratic):
    """The largest breach of the optimality conditions."""
    negative_gradient = 2 * X.T @ (target - X @ beta) / len(X) - 2 * quadratic @ beta
    return np.where(
        beta == 0,
        np.abs(negative_gradient) - costs,
        np.abs(negative_gradient - costs * np.sign(beta)),
    ).max()
