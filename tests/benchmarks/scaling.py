"""Rows, threads and start-up, on simulated data."""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import smurfpy
from tests.benchmarks.timing import measure_best_time, measure_peak_memory, print_table
from tests.benchmarks.uncached import copy_uncached

LEVELS = (80, 50, 25, 20, 12, 8, 5, 3, 2, 2)
FORMULA = "claims ~ " + " + ".join(f"fused(f{index})" for index in range(len(LEVELS)))
SMALL = """
import numpy as np, pandas as pd
rng = np.random.default_rng(0)
df = pd.DataFrame({"age": rng.integers(18, 40, 2000), "x": rng.normal(size=2000)})
df["y"] = rng.poisson(np.exp(df.x / 4 + (df.age > 25) / 2))
"""
SMURFPY_SCRIPT = f"""import smurfpy{SMALL}
print(smurfpy.glm("y ~ fused(age) + lasso(x)", df, smurfpy.Poisson()).fit().summary())"""
STATSMODELS_SCRIPT = f"""import statsmodels.api as sm, statsmodels.formula.api as smf{SMALL}
print(smf.glm("y ~ C(age) + x", df, family=sm.families.Poisson()).fit().summary())"""


def simulate(rows):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({f"f{i}": rng.integers(k, size=rows) for i, k in enumerate(LEVELS)})
    predictor = sum(0.2 * np.sin(frame[f"f{i}"] // (1 + k // 6)) for i, k in enumerate(LEVELS))
    frame["exposure"] = rng.uniform(0.1, 1, rows)
    return frame.assign(claims=rng.poisson(frame["exposure"] * np.exp(predictor - 2.5)))


def fit(frame, alpha=1e-4, threads=1):
    model = smurfpy.glm(FORMULA, frame, smurfpy.Poisson(), exposure="exposure")
    return model.fit(alpha, threads=threads)


def benchmark_rows():
    table = []
    for rows in (2_000, 100_000, 1_000_000, 10_000_000):
        frame = simulate(rows)
        seconds, results = measure_best_time(partial(fit, frame), budget=15)
        steps = [
            lambda r=results: copy_uncached(r).refit,
            partial(results.predict, frame),
            lambda r=results: copy_uncached(r).summary(),
        ]
        times = [measure_best_time(step, budget=2)[0] for step in steps]
        del results, steps
        megabytes = measure_peak_memory(partial(fit, frame))[0]
        table.append([f"{rows:,}", seconds, round(megabytes * 2**20 / rows), *times])
    headers = ["rows", "fit, s", "peak bytes a row", "refit, s", "predict, s", "summary, s"]
    print_table("Ten factors, from the DataFrame", headers, table)


@cache
def _prepare_frame(rows, alpha):
    frame = simulate(rows)
    fit(frame, alpha)
    return frame


def _time_fit(rows, alpha, threads=1, barrier=None):
    frame = _prepare_frame(rows, alpha)
    with threadpool_limits(threads):
        if barrier:
            barrier.wait()
        start = time.perf_counter()
        fit(frame, alpha, threads)
        return time.perf_counter() - start


def benchmark_threads():
    """Medians over rounds, each of which times all three ways, since the machine's speed drifts."""
    table, context = [], get_context("spawn")
    for name, rows, alpha, rounds in (
        ("fit, 4 million rows", 4_000_000, 1e-4, 15),
        ("cv, 200,000 rows", 200_000, "cv", 15),
        ("cv, 2 million rows", 2_000_000, "cv", 3),
    ):
        times = []
        with context.Manager() as manager, ProcessPoolExecutor(2, context) as pool:
            for _ in range(rounds):
                one, two = (_time_fit(rows, alpha, threads) for threads in (1, 2))
                together = partial(_time_fit, rows, alpha, 1)
                apart = np.mean(list(pool.map(together, [manager.Barrier(2)] * 2)))
                times.append([one, two, apart, apart / 2 / two])
        table.append([name, *np.median(times, axis=0).tolist()])
        _prepare_frame.cache_clear()
    headers = [
        "work",
        "1 thread, s",
        "2 threads, s",
        "each of 2 processes, s",
        "threads' fraction of their throughput",
    ]
    print_table("Threads", headers, table)


def benchmark_start_up():
    with tempfile.TemporaryDirectory() as directory:

        def run(code):
            start, environment = time.perf_counter(), os.environ | {"NUMBA_CACHE_DIR": directory}
            subprocess.run(
                [sys.executable, "-c", code], env=environment, check=True, capture_output=True
            )
            return time.perf_counter() - start

        first = run(SMURFPY_SCRIPT)
        smurfpy_seconds, statsmodels_seconds = np.min(
            [(run(SMURFPY_SCRIPT), run(STATSMODELS_SCRIPT)) for _ in range(5)], axis=0
        ).tolist()
    headers = ["first run, s", "later runs, s", "statsmodels, s", "ratio"]
    print_table(
        "From import to a printed summary",
        headers,
        [[first, smurfpy_seconds, statsmodels_seconds, smurfpy_seconds / statsmodels_seconds]],
    )


def main():
    benchmark_start_up()
    benchmark_rows()
    benchmark_threads()
