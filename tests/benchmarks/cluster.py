"""Simulated policies from Parquet, on worker processes with a memory limit.

python -m tests.benchmarks.cluster [ROWS]
"""

import logging
import sys
import tempfile
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import smurfpy
from smurfpy.distributed.cluster import Traffic
from tests.benchmarks.timing import measure_best_time, print_table

FORMULA = (
    "claims ~ fused(age) + fused(bonus_malus) + fused(power) + fused(region)"
    " + lasso(fuel, colour) + group(cover)"
)
FACTORS = ["region", "fuel", "cover", "colour"]
WORKERS, MEMORY_LIMIT, FILE_ROWS, ALPHA = 2, "6GB", 1_000_000, 1e-5


def loopback_cluster(workers, **options):
    """Worker processes with one thread each. Nothing listens beyond this machine."""
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its health pages
        silence_logs=logging.ERROR,
        **options,
    )


def write_file(number, rows, directory):
    frame = smurfpy.datasets.motor_portfolio(rows, seed=number)
    frame = frame.drop(columns=["amount", "true_frequency"])
    frame.astype(dict.fromkeys(FACTORS, "category")).to_parquet(
        Path(directory, f"{number}.parquet")
    )


def get_peak_memory():
    """This process's greatest resident size so far, in bytes."""
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def build_model(data):
    return smurfpy.glm(FORMULA, data, smurfpy.Poisson(), exposure="exposure")


def warm_up():
    """Load the compiled kernels."""
    build_model(smurfpy.datasets.motor_portfolio(100_000)).fit(ALPHA).refit.summary()


def measure_steps(client, data):
    """A row of the table for each step."""
    table, before, start = [], Traffic(), time.perf_counter()

    def record(step):
        nonlocal before, start
        seconds, traffic = time.perf_counter() - start, model.sample.traffic
        rounds, *sizes = np.subtract(traffic, before).tolist()
        peak = max(client.run(get_peak_memory).values()) / 1e9
        table.append([step, seconds, peak, rounds, *(size / 1e6 for size in sizes)])
        before, start = traffic, time.perf_counter()

    model = build_model(data)
    record("read, learn and encode")
    fit = model.fit(ALPHA)
    record("fit at one alpha")
    fit.refit.summary()
    record("refit and summary")
    fit.predict(data).sum().compute()
    record("predict every row")
    model.fit(alphas=[3 * ALPHA, ALPHA], folds=3, threads=4, progress=False)
    record("3 folds by 2 alphas")
    return table


def main(rows=50_000_000):
    files = max(WORKERS, -(-rows // FILE_ROWS))
    sizes = np.diff(np.linspace(0, rows, files + 1).astype(int)).tolist()
    warm_up()
    with tempfile.TemporaryDirectory() as directory:
        with (
            loopback_cluster(
                WORKERS, memory_limit=MEMORY_LIMIT, local_directory=directory
            ) as cluster,
            Client(cluster) as client,
        ):
            client.run(warm_up)
            client.gather(client.map(write_file, range(files), sizes, directory=directory))
            table = measure_steps(client, dd.read_parquet(f"{directory}/*.parquet"))
        first = pd.read_parquet(Path(directory, "0.parquet"))
    print_table(
        f"{rows:,} simulated rows in {files} files, on {WORKERS} workers of {MEMORY_LIMIT}",
        ["step", "seconds", "peak worker GB", "rounds", "MB sent", "MB merged", "MB received"],
        table,
    )
    in_memory = measure_best_time(lambda: build_model(first).fit(ALPHA), repeats=2)[0] / len(first)
    on_cluster = (table[0][1] + table[1][1]) / rows
    print_table(
        "Building and fitting, in seconds per million rows",
        ["cluster, from Parquet", "one file in memory, one thread", "ratio"],
        [[1e6 * on_cluster, 1e6 * in_memory, on_cluster / in_memory]],
    )


if __name__ == "__main__":
    main(*(int(float(argument)) for argument in sys.argv[1:]))
