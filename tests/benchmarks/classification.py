"""The default SDA fit beside multinomial cv.glmnet and shrinkage LDA, on one thread.

RSCRIPT names R's interpreter; without it glmnet is left out. Times are CPU seconds.
"""

import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn import datasets
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

import smurfpy
from tests.benchmarks.timing import print_table
from tests.shared_data import read_dataset

_TEST_ROWS = 2000


class Sample(NamedTuple):
    X: np.ndarray
    X_test: np.ndarray
    y: np.ndarray
    y_test: np.ndarray


def simulate_sample(row_count, column_count, class_count, seed):
    """Independent normal features; each class has five whose mean is raised by 1."""
    y = np.arange(row_count + _TEST_ROWS) % class_count
    X = np.random.default_rng(seed).standard_normal((len(y), column_count))
    X[:, : 5 * class_count] += np.repeat(np.eye(class_count), 5, axis=1)[y]
    return Sample(X[:row_count], X[row_count:], y[:row_count], y[row_count:])


def read_sample(name):
    data = read_dataset(f"{name}.parquet")
    X, is_train = data.drop(columns=["label", "split"]).to_numpy(float), data["split"] == "train"
    y = np.unique(data["label"], return_inverse=True)[1]
    return Sample(X[is_train], X[~is_train], y[is_train], y[~is_train])


def split_sample(load, train_size, seed):
    X, y = load(return_X_y=True)
    return Sample(*train_test_split(X, y, train_size=train_size, stratify=y, random_state=seed))


def load_samples():
    """The replicates of each data set, by name."""
    return {
        "penicillium": [read_sample("penicillium")],
        "SRBCT": [read_sample("srbct")],
        "digits, 50 rows": [split_sample(datasets.load_digits, 50, seed) for seed in range(3)],
        "digits, 1,257 rows": [split_sample(datasets.load_digits, 1257, 0)],
        "wine": [split_sample(datasets.load_wine, 0.7, seed) for seed in range(5)],
        "breast cancer": [
            split_sample(datasets.load_breast_cancer, 0.7, seed) for seed in range(5)
        ],
        "simulated, 2 classes": [simulate_sample(60, 1000, 2, seed) for seed in range(5)],
        "simulated, 3 classes": [simulate_sample(90, 1000, 3, seed) for seed in range(5)],
        "simulated, 10 classes": [simulate_sample(300, 1000, 10, 0)],
    }


def measure_cpu_time(function):
    """The minimum of up to three timings, and the result."""
    times = []
    while len(times) < 3 and sum(times) < 2:
        start = time.process_time()
        result = function()
        times.append(time.process_time() - start)
    return min(times), result


def run_smurfpy(sample):
    seconds, results = measure_cpu_time(
        lambda: smurfpy.SDA(sample.y, sample.X).fit(threads=1, progress=False)
    )
    return seconds, results.predict_proba(sample.X_test).to_numpy()


def run_glmnet(sample):
    folds = np.empty(len(sample.y))  # stratified, as smurfpy's are
    folds[np.argsort(sample.y, kind="stable")] = np.arange(len(folds)) % 5 + 1
    arrays = {"x": sample.X, "y": sample.y, "folds": folds, "test": sample.X_test}
    with tempfile.TemporaryDirectory() as directory:
        for name, array in arrays.items():
            array.astype(float).tofile(Path(directory, name))
        script = Path(__file__).with_name("cv_glmnet.R")
        subprocess.run(
            [os.environ["RSCRIPT"], script, directory, str(sample.X.shape[1])],
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            check=True,
        )
        result = np.fromfile(Path(directory, "result"))
    return result[0], result[1:].reshape(len(sample.y_test), -1)


def run_shrinkage_lda(sample):
    model = LinearDiscriminantAnalysis("lsqr", "auto")
    seconds, _ = measure_cpu_time(lambda: model.fit(sample.X, sample.y))
    return seconds, model.predict_proba(sample.X_test)


def run_class_shares(sample):
    return 0.0, np.tile(np.bincount(sample.y) / len(sample.y), (len(sample.y_test), 1))


def evaluate_method(run, samples):
    """Seconds, test error rate and test log loss, each the mean over the replicates."""
    rows = []
    for sample in samples:
        seconds, probabilities = run(sample)
        actual = probabilities[np.arange(len(sample.y_test)), sample.y_test]
        error_rate = np.mean(probabilities.argmax(axis=1) != sample.y_test)
        rows.append([seconds, error_rate, -np.log(np.maximum(actual, 1e-15)).mean()])
    return np.mean(rows, axis=0)


def benchmark_default_fit():
    methods = {"smurfpy": run_smurfpy, "shrinkage LDA": run_shrinkage_lda}
    if "RSCRIPT" in os.environ:
        methods["cv.glmnet"] = run_glmnet
    methods["class shares"] = run_class_shares
    samples = load_samples()
    run_smurfpy(samples["SRBCT"][0])  # compiles
    table = np.array(
        [[evaluate_method(run, group) for run in methods.values()] for group in samples.values()]
    )
    for index, title in enumerate(["CPU seconds", "Test error rate", "Test log loss"]):
        values = table[:, :, index]
        rows = [[name, *row] for name, row in zip(samples, values.tolist(), strict=True)]
        print_table(title, ["data", *methods], [*rows, ["mean", *values.mean(axis=0).tolist()]])
    if "cv.glmnet" in methods:
        ratios = table[:, 2, 0] / table[:, 0, 0]
        print(
            f"\ncv.glmnet's time over ours: geometric mean {np.exp(np.log(ratios).mean()):.2f}, "
            f"minimum {ratios.min():.2f}"
        )


def benchmark_feature_scaling():
    rows = []
    for row_count, class_count in [(60, 2), (90, 3), (300, 10)]:
        narrow, wide = (
            run_smurfpy(simulate_sample(row_count, column_count, class_count, 0))[0]
            for column_count in (1000, 10_000)
        )
        rows.append([f"{row_count} rows, {class_count} classes", narrow, wide, wide / narrow])
    print_table("CPU seconds by features", ["simulated", "1,000", "10,000", "ratio"], rows)


def main():
    with threadpool_limits(1):
        benchmark_default_fit()
        benchmark_feature_scaling()
