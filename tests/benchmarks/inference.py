"""Robust standard errors and leverages on the French portfolio, against one refit."""

import time
from dataclasses import replace
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import smurfpy
from tests.benchmarks.timing import measure_peak_memory, print_table
from tests.shared_data import read_dataset

ORDERED = ("VehPower", "VehAge", "DrivAge", "BonusMalus", "Density")
UNORDERED = ("VehBrand", "Area", "Region")
FORMULA = "ClaimNb ~ lasso(VehGas) + " + " + ".join(f"fused({x})" for x in ORDERED + UNORDERED)


def measure_cpu_time(prepare, function):
    """The least of five processor times of `function`, each on a new result of `prepare`."""
    times = []
    for _ in range(5):
        results, start = prepare(), time.process_time()
        function(results)
        times.append(time.process_time() - start)
    return min(times)


def copy_results(results):
    return replace(results, _state=replace(results._state))


def make_refit(results):
    return copy_results(results).refit


def measure_alpha(model, alpha):
    plain = model.fit(alpha)
    refit_time = measure_cpu_time(partial(copy_results, plain), lambda results: results.refit)
    options = {
        "HC0": {"cov_type": "HC0"},
        "HC3": {"cov_type": "HC3"},
        "cluster": {"cov_type": "cluster", "cov_kwds": {"groups": "group"}},
    }
    tasks = {name: (model.fit(alpha, **o), lambda r: r.bse) for name, o in options.items()}
    tasks["leverage"] = plain, lambda refit: refit.get_hat_matrix_diag()
    for name, (results, task) in tasks.items():
        seconds = measure_cpu_time(partial(make_refit, results), task)
        memory = measure_peak_memory(partial(task, make_refit(results)))[0]
        yield plain.refit.edf, refit_time, name, seconds, seconds / refit_time, round(memory)


def main():
    frame = read_dataset("fr_mtpl2.parquet")
    # The data have no repeated policies, so groups of three rows are drawn at random.
    frame = frame.assign(group=np.random.default_rng(0).permutation(len(frame)) // 3)
    model = smurfpy.glm(FORMULA, frame, smurfpy.Poisson(), exposure="Exposure")
    with threadpool_limits(1):
        rows = [row for alpha in (1e-4, 1e-5) for row in measure_alpha(model, alpha)]
    headers = ["edf", "refit (s)", "statistic", "time (s)", "in refits", "added memory (MB)"]
    print_table(f"After a refit on {len(frame):,} policies", headers, rows)


if __name__ == "__main__":
    main()
