"""The default fit() on shapes that no peer fits, beside another version of smurfpy.

BASELINE names a directory that holds that version's source, such as a checkout of 0.1.0.
`python default_fits.py SHAPE` prints one shape's CPU seconds, peak MB and selected score.
"""

import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import smurfpy

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT.parent / "shared" / "data"


def build_poisson(terms, frame, signal, **variables):
    claims = np.random.default_rng(1).poisson(0.15 * np.exp(signal))
    formula = f"y ~ {' + '.join(terms)}"
    return smurfpy.glm(formula, frame.assign(y=claims), smurfpy.Poisson(), variables=variables)


def draw_levels(row_count, counts):
    rng = np.random.default_rng(0)
    return pd.DataFrame({f"x{i}": rng.integers(n, size=row_count) for i, n in enumerate(counts)})


def fit_mtpl2(size):
    frame = pd.read_parquet(DATA / "fr_mtpl2.parquet").sample(frac=size, random_state=0)
    names = frame.columns.drop(["IDpol", "ClaimNb", "Exposure", "test"])
    formula = f"ClaimNb ~ {' + '.join(f'fused({name})' for name in names)}"
    return lambda: smurfpy.glm(formula, frame, smurfpy.Poisson(), exposure="Exposure").fit()


def fit_pricing_2017(size):
    frame = pd.read_parquet(DATA / "fr_pricing_2017.parquet").sample(frac=size, random_state=0)
    names = frame.columns.drop(["claims", "exposure", "commune", "vh_model"])
    terms = [
        f"trend({name}) + fused({name})" if frame[name].dtype.kind in "if" else f"fused(C({name}))"
        for name in names
    ]
    formula = f"claims ~ {' + '.join(terms)}"
    return lambda: smurfpy.glm(formula, frame, smurfpy.Poisson(), exposure="exposure").fit()


def fit_few_cells(size):
    frame = draw_levels(int(1e6 * size), [10, 10, 10])
    signal = 0.3 * (frame.x0 > 4) + 0.05 * frame.x1
    return lambda: build_poisson([f"fused({name})" for name in frame], frame, signal).fit()


def fit_all_pairs(size):
    frame = draw_levels(int(20_000 * size), [int(1000 * size)])
    return lambda: build_poisson(["fused(C(x0))"], frame, 0.5 * (frame.x0 % 3)).fit()


def fit_grid(size):
    frame = draw_levels(int(100_000 * size), [60, 40])
    signal = 0.01 * frame.x0 + 0.4 * ((frame.x0 < 20) & (frame.x1 > 25))
    return lambda: build_poisson(["fused(x0) + fused(x1) + fused(x0, x1)"], frame, signal).fit()


def fit_map(size):
    count, rng = int(30_000 * size), np.random.default_rng(0)
    points = pd.DataFrame({"x0": range(count), "u": rng.random(count), "v": rng.random(count)})
    frame, graph = draw_levels(10 * count, [count]), smurfpy.neighbours(points, "x0", "u", "v")
    signal = (0.4 * np.sin(9 * points.u) * np.cos(7 * points.v)).to_numpy()[frame.x0]
    return lambda: build_poisson(["fused(x0, graph=graph)"], frame, signal, graph=graph).fit()


def fit_many_terms(size):
    frame = draw_levels(20_000, [10] * int(200 * size))
    signal = 0.3 * (frame.iloc[:, :10] > 4).sum(axis=1) - 1
    return lambda: build_poisson([f"fused({name})" for name in frame], frame, signal).fit()


def fit_ridges(size):
    frame = draw_levels(int(100_000 * size), [int(count * size) for count in (5000, 1000, 100)])
    signal = 0.3 * np.sin(frame).sum(axis=1)
    return lambda: build_poisson([f"ridge(C({name}))" for name in frame], frame, signal).fit()


def fit_stability(size):
    X = np.random.default_rng(0).normal(size=(500, int(2000 * size)))
    y = X[:, :10].sum(axis=1) + np.random.default_rng(1).normal(size=500)
    results = smurfpy.GLM(y, X, "lasso").fit()
    return lambda: results.stability() and results


SHAPES = {name[4:]: value for name, value in globals().copy().items() if name.startswith("fit_")}


def measure(shape):
    SHAPES[shape](0.05)()  # compiles and loads the kernels
    run, start = SHAPES[shape](1.0), time.process_time()
    selection = run().selection
    seconds, megabytes = time.process_time() - start, resource.getrusage(0).ru_maxrss / 1024
    print(seconds, megabytes, selection.scores[selection.chosen])


def main(shapes=SHAPES):
    from tests.benchmarks.comparison import ONE_THREAD
    from tests.benchmarks.timing import print_table

    def run(shape, source):
        environment = ONE_THREAD | {"PYTHONPATH": str(source)}
        output = subprocess.check_output([sys.executable, __file__, shape], env=environment)
        return list(map(float, output.split()))

    rows = []
    for shape in shapes:
        seconds, megabytes, score = run(shape, ROOT)
        rows.append([shape, seconds, round(megabytes)])
        if baseline := os.environ.get("BASELINE"):
            old_seconds, _, old_score = run(shape, baseline)
            rows[-1] += [old_seconds, old_seconds / seconds, f"{score / old_score:.6f}"]
    headers = ["shape", "seconds", "process MB", "baseline", "ratio", "score over the baseline's"]
    print_table("The default fit", headers[: len(rows[0])], rows)


if __name__ == "__main__":
    measure(sys.argv[1])
