"""The Belgian portfolio and the Munich rents, from the DataFrame, beside peers on ready columns."""

import os
import re
import subprocess
import tempfile
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from tests.benchmarks.comparison import BENCHMARK_DIRECTORY, ONE_THREAD, Problem, compare_solvers
from tests.benchmarks.timing import measure_best_time, print_table
from tests.shared_data import build_case_model, read_case_data, read_neighbours, read_reference

ALPHAS = np.geomspace(0.025, 2.5e-5, 50)
FAMILIES = ("severity_gamma", "any_claim_binomial", "premium_tweedie", "count_negative_binomial")


def build_lasso_problem(case, frame, alphas):
    """Chains as steps, each coded on its smaller side, and flags over their standard deviation."""
    weights = (
        frame[case["var_weights"]].to_numpy(float) if "var_weights" in case else np.ones(len(frame))
    )
    columns = []
    for kind, name in re.findall(r"(fused|lasso)\((\w+)\)", case["formula"]):
        codes = pd.factorize(frame[name], sort=True)[0]
        for level in range(1, codes.max() + 1):
            step = codes >= level
            step = step if step.mean() <= 0.5 else ~step
            fraction = np.average(step, weights=weights)
            scale = (
                np.sqrt(fraction * (1 - fraction) / (1 - 1 / len(frame)))
                if kind == "lasso"
                else 1.0
            )
            columns.append(sparse.csc_array(step[:, None] / scale))
    y = frame[case["formula"].split()[0]].to_numpy(float)
    offset = np.log(frame[case["exposure"]].to_numpy()) if "exposure" in case else 0.0
    family = build_case_model(case, frame)._specification.family.source
    return Problem(
        sparse.hstack(columns, format="csc"), y, family, np.array(alphas), offset, weights
    )


def fit(case, frame, graph=None, alpha=None):
    return build_case_model(case, frame, graph).fit(case["alpha"] if alpha is None else alpha)


def time_r_smurf(frame):
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        frame.assign(quality=frame["quality"].cat.codes).to_csv(file.name)
        command = [os.environ["RSCRIPT"], BENCHMARK_DIRECTORY / "smurf.R", file.name]
        return float(subprocess.check_output(command, env=ONE_THREAD).split()[-1])


def benchmark_lower_bound(case, frame):
    """Each alpha needs a pass to move and one to check; each run, the frame and a Gram matrix."""
    build, model = measure_best_time(partial(build_case_model, case, frame), 20)
    problem = model._training.problem
    loss, x = problem.loss, problem.start()
    one_pass, gram = (
        measure_best_time(partial(step, x), 50)[0] for step in (loss.at, loss.compute_hessian)
    )
    rows = []
    for name, alphas in (("fit", [case["alpha"]]), ("path", ALPHAS)):
        seconds = measure_best_time(lambda a=alphas: build_case_model(case, frame).path(a), 10)[0]
        lower_bound = build + gram + (2 * len(alphas) + 1) * one_pass
        rows.append([name, *(1e3 * t for t in (build, gram, one_pass, lower_bound, seconds))])
    headers = ["tariff", "reading, ms", "Gram, ms", "pass, ms", "floor, ms", "measured, ms"]
    print_table("The floor set by passes over the rows", headers, rows)


def main():
    cases, graph = read_reference("glm"), read_neighbours()
    frame, times = read_case_data(cases["tariff"]), {}
    for name in ("tariff", "tariff_fine"):
        case, peers = cases[name], [("glum", 0, False), ("glum", 0, True)]
        times[name] = compare_solvers(
            name,
            partial(fit, case, frame),
            build_lasso_problem(case, frame, [case["alpha"]]),
            peers,
        )
    peers = [(name, 0, is_sparse) for name in ("glmnet", "adelie") for is_sparse in (False, True)]
    path = compare_solvers(
        "tariff path, 50 alphas",
        lambda: build_case_model(case, frame).path(ALPHAS),
        build_lasso_problem(case, frame, ALPHAS),
        peers,
    )
    benchmark_lower_bound(cases["tariff"], frame)
    for name in FAMILIES:
        case = cases[name] | {
            "formula": re.sub(r" \+ (group\()?coverage\)?", "", cases[name]["formula"])
        }
        rows = read_case_data(case)
        compare_solvers(
            f"{name}, without coverage",
            partial(fit, case, rows),
            build_lasso_problem(case, rows, [case["alpha"]]),
            [("glum", 0, False), ("glum", 0, True)],
        )

    spatial, rent = cases["tariff_spatial"], read_case_data(cases["rent"])
    seconds = measure_best_time(partial(fit, spatial, frame, graph))[0]
    rows = [["tariff_spatial", seconds, "tariff_fine", seconds / times["tariff_fine"]["smurfpy"]]]
    glmnet = min((t for label, t in path.items() if label.startswith("glmnet")), default=np.nan)
    for name in ("tariff", "tariff_spatial"):
        seconds = measure_best_time(
            partial(fit, cases[name] | {"penalty_weights": "balanced"}, frame, graph, "cv")
        )[0]
        rows.append([f"{name}, default fit()", seconds, "glmnet's tariff path", seconds / glmnet])
    trend = cases["tariff"] | {
        "formula": re.sub(r"fused\((?!coverage)", "trend(", cases["tariff"]["formula"])
    }
    fused, seconds = (
        measure_best_time(lambda c=c: build_case_model(c, frame).path())[0]
        for c in (cases["tariff"], trend)
    )
    rows.append(["default path with trends", seconds, "the same with fused", seconds / fused])
    if "RSCRIPT" in os.environ:
        seconds = measure_best_time(partial(fit, cases["rent"], rent, alpha="cv"))[0]
        rows.append(["rent, cross-validated", seconds, "R's smurf", seconds / time_r_smurf(rent)])
    print_table("Other fits", ["fit", "seconds", "beside", "ratio of times"], rows)
