"""Run smurfpy and its peers on one objective, and print time, memory and accuracy.

R's packages need RSCRIPT, and adelie needs ADELIE_PYTHON, to name their interpreters.
"""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse

from tests.benchmarks.timing import measure_best_time, measure_peak_memory, print_table

BENCHMARK_DIRECTORY = Path(__file__).parent
ONE_THREAD = os.environ | {f"{name}_NUM_THREADS": "1" for name in ("OMP", "OPENBLAS", "NUMBA")}
HEADERS = ["solver", "seconds", "times smurfpy's", "peak MB", "above the optimum"]
TIME_LIMIT = 60


@dataclass
class Problem:
    """deviance / (2 N) + alpha times the sum of the norms of equal groups of X's coefficients."""

    X: object
    y: np.ndarray
    family: object
    alphas: np.ndarray
    offset: object = 0.0
    weights: object = 1.0
    group_size: int = 1

    def compute_objectives(self, path):
        values = []
        for alpha, (intercept, *b) in zip(self.alphas, path, strict=False):
            mean = self.family.link.inverse(intercept + self.X @ np.array(b) + self.offset)
            penalty = np.linalg.norm(np.reshape(b, (-1, self.group_size)), axis=1).sum()
            deviance = self.family.deviance(self.y, mean, var_weights=self.weights)
            values.append(deviance / (2 * len(self.y)) + alpha * penalty)
        return np.array(values + [np.inf] * (len(self.alphas) - len(values)))

    def write(self, directory, is_sparse):
        ones = np.ones(len(self.y))
        if is_sparse:
            X = sparse.csc_array(self.X)
            X.data.tofile(directory / "x")
            X.indices.astype(np.int32).tofile(directory / "i")
            X.indptr.astype(np.int32).tofile(directory / "p")
        else:
            dense = self.X.toarray() if sparse.issparse(self.X) else self.X
            np.ascontiguousarray(dense.T).tofile(directory / "x")
        # The peers divide by the sum of the weights, not by the number of rows.
        alphas = self.alphas / np.mean(self.weights)
        for name, values in (("y", self.y), ("offset", self.offset), ("weights", self.weights)):
            (ones * values).tofile(directory / name)
        alphas.tofile(directory / "alphas")
        name = type(self.family).__name__.lower().replace("negativebinomial", "negbin")
        power = getattr(self.family, "var_power", getattr(self.family, "alpha", None))
        metadata = {
            "family": name,
            "power": power,
            "alphas": alphas.tolist(),
            "shape": self.X.shape,
        }
        metadata |= {"is_sparse": is_sparse, "group_size": self.group_size}
        (directory / "problem.json").write_text(json.dumps(metadata))
        return metadata


def run_peer(problem, name, tol=0.0, is_sparse=False):
    """Seconds, megabytes and objectives; or why there are none."""
    program = {"glmnet": os.environ.get("RSCRIPT"), "adelie": os.environ.get("ADELIE_PYTHON")}
    if not (program[name] if name in program else importlib.util.find_spec(name)):
        return "not installed"
    with tempfile.TemporaryDirectory() as directory:
        metadata = problem.write(Path(directory), is_sparse)
        arguments = [BENCHMARK_DIRECTORY / "peer.py", directory, name, tol]
        if name == "glmnet":
            arguments = [
                BENCHMARK_DIRECTORY / "glmnet.R",
                directory,
                tol,
                metadata["family"],
                *metadata["shape"],
            ]
        command = [program.get(name, sys.executable), *map(str, arguments)]
        try:
            process = subprocess.run(
                command, env=ONE_THREAD, capture_output=True, text=True, timeout=TIME_LIMIT
            )
        except subprocess.TimeoutExpired:
            return f"over {TIME_LIMIT} s"
        if process.returncode:
            return "failed: " + "".join(process.stderr.strip().splitlines()[-1:])[:80]
        result = np.fromfile(Path(directory) / "result")
    return *result[:2], problem.compute_objectives(result[2:].reshape(-1, problem.X.shape[1] + 1))


def run_smurfpy(fit):
    seconds, fitted = measure_best_time(fit)
    objectives = [r.objective for r in (fitted if hasattr(fitted, "alphas") else [fitted])]
    return seconds, measure_peak_memory(fit)[0], np.array(objectives)


def compare_solvers(title, fit, problem, peers, tol=None):
    """`fit` gives results or a path; each peer is (name, tolerance or 0, whether X is sparse).

    With `tol`, smurfpy also runs at that tolerance. Returns each solver's seconds, by its label.
    """
    entries = {"smurfpy": run_smurfpy(fit)}
    if tol:
        entries[f"smurfpy, tol {tol:g}"] = run_smurfpy(partial(fit, tol=tol))
    seconds = entries["smurfpy"][0]
    for name, peer_tolerance, is_sparse in peers:
        setting = f"tol {peer_tolerance:g}" if peer_tolerance else "default"
        label = f"{name}, {'sparse' if is_sparse else 'dense'}, {setting}"
        entries[label] = run_peer(problem, name, peer_tolerance, is_sparse)
    timed = {label: entry for label, entry in entries.items() if not isinstance(entry, str)}
    best = np.min([objectives for *_, objectives in timed.values()], axis=0)
    rows = [
        [
            label,
            entry[0],
            entry[0] / seconds,
            f"{entry[1]:.0f}",
            f"{(entry[2] / best - 1).max():.0e}",
        ]
        if label in timed
        else [label, entry, "", "", ""]
        for label, entry in entries.items()
    ]
    print_table(title, HEADERS, rows)
    return {label: entry[0] for label, entry in timed.items()}
