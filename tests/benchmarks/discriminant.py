"""Sparse discriminant analysis beside scikit-learn, on one thread."""

import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import ElasticNet

import smurfpy
from tests.benchmarks.timing import measure_best_time, print_table
from tests.shared_data import read_dataset, read_reference


def simulate_classes(rows, columns, count):
    y = np.arange(rows) % count
    X = np.random.default_rng(0).standard_normal((rows, columns))
    X[:, : 5 * count] += np.repeat(np.eye(count), 5, axis=1)[y]
    return y, X


def fit_by_alternation(y, X, alpha, ridge, tol):
    """One direction from the scores 1..K by warm-started coordinate descent; its objective."""
    codes = pd.factorize(y, sort=True)[0]
    X = X[:, np.ptp(X, axis=0) > 0]
    X = X - X.mean(axis=0)
    X, counts = np.asfortranarray(X / np.linalg.norm(X, axis=0)), np.bincount(codes)
    strength = alpha / 2 + ridge
    net = ElasticNet(
        strength,
        l1_ratio=alpha / 2 / strength,
        fit_intercept=False,
        warm_start=True,
        tol=tol,
        max_iter=100_000,
    )

    def normalize_scores(theta):
        theta = theta - np.average(theta, weights=counts)
        return theta / np.sqrt(np.average(theta**2, weights=counts))

    theta, last = normalize_scores(np.arange(len(counts), dtype=float)), np.inf
    while np.abs(theta - last).max() > tol:
        beta = net.fit(X, theta[codes], check_input=False).coef_
        theta, last = normalize_scores(np.bincount(codes, X @ beta) / counts), theta
    return (
        np.mean((theta[codes] - X @ beta) ** 2) + ridge * beta @ beta + alpha * np.abs(beta).sum()
    )


def fit(y, X, *arguments, **options):
    """Without calibration, which the peers here do not do."""
    return smurfpy.SDA(y, X).fit(*arguments, calibrate=False, **options)


def read_training_rows(name):
    data = read_dataset(f"{name}.parquet").query("split == 'train'")
    return data["label"].to_numpy(), data.drop(columns=["label", "split"]).to_numpy()


def benchmark_reference_cases():
    rows = []
    for name in ("penicillium", "srbct"):
        reference_data, (y, X) = read_reference("discriminant")[name], read_training_rows(name)
        for case in reference_data["cases"]:
            alpha, ridge, min_objective = (
                case["alpha"],
                reference_data["ridge"],
                case["first_direction"]["objective"],
            )
            smurfpy_seconds, results = measure_best_time(partial(fit, y, X, alpha, ridge))
            row = [
                f"{name}, alpha {alpha}",
                smurfpy_seconds,
                float(results.objective[0] - min_objective),
            ]
            for tol in (1e-4, 1e-6):
                peer, value = measure_best_time(
                    partial(fit_by_alternation, y, X, alpha, ridge, tol), 2, 2.0
                )
                row += [peer / smurfpy_seconds, float(value - min_objective)]
            rows.append(row)
    peers = [
        f"{quantity}, tol {tol}"
        for tol in ("1e-4", "1e-6")
        for quantity in ("times faster", "peer's excess")
    ]
    print_table(
        "All starts and directions, against ElasticNet alternating on one start and direction",
        ["case", "seconds", "excess objective", *peers],
        rows,
    )


def benchmark_searches():
    y, X = read_training_rows("penicillium")
    smurfpy_seconds, results = measure_best_time(partial(fit, y, X, alphas=10), 3)
    peer, _ = measure_best_time(partial(fit_by_alternation, y, X, results.alpha, 1e-3, 1e-4), 2)
    rows = [
        [
            "penicillium, 5 folds by 10 alphas",
            smurfpy_seconds,
            "one alternation at that alpha",
            peer / smurfpy_seconds,
        ]
    ]
    y, X = simulate_classes(100_000, 100, 4)
    lda, _ = measure_best_time(partial(LinearDiscriminantAnalysis().fit, X, y), 2)
    peer, _ = measure_best_time(partial(fit_by_alternation, y, X, 1e-4, 1e-3, 1e-4), 1, 2.0)
    for label, arguments, name, seconds in [
        ("no penalty", (0, 0), "LinearDiscriminantAnalysis", lda),
        ("alpha 1e-4", (1e-4,), "one alternation", peer),
        ("5 folds by 20 alphas", (), "one alternation", peer),
    ]:
        smurfpy_seconds, _ = measure_best_time(partial(fit, y, X, *arguments), 2, 3.0)
        rows.append(
            [f"simulated 100,000 by 100, {label}", smurfpy_seconds, name, seconds / smurfpy_seconds]
        )
    print_table(
        "Cross-validation and tall data", ["case", "seconds", "peer", "peer's time over ours"], rows
    )


def benchmark_wide_data():
    y, X = simulate_classes(500, 100_000, 3)
    tracemalloc.start()
    seconds, results = measure_best_time(partial(fit, y, X, 0.004), 0)
    peak = tracemalloc.get_traced_memory()[1] / X.nbytes
    tracemalloc.stop()
    row = [seconds, len(results.selected), 1 + peak]
    print_table(
        "Simulated 500 by 100,000",
        ["seconds", "features", "peak memory over X's, X included"],
        [row],
    )
    X = np.ascontiguousarray(X[:, :20_000])
    frame = pd.DataFrame(X).add_prefix("x").assign(label=y)
    arrays, _ = measure_best_time(partial(smurfpy.SDA, y, X), 2)
    formula, _ = measure_best_time(partial(smurfpy.sda, "label ~ lasso(.) + x7", frame), 2)
    print_table(
        "Reading 500 by 20,000", ["arrays, seconds", "formula, seconds"], [[arrays, formula]]
    )


def main():
    if read_reference("discriminant"):
        benchmark_reference_cases()
        benchmark_searches()
    else:
        print("The public data in ../shared are absent, so only simulated wide data are timed.")
    benchmark_wide_data()
