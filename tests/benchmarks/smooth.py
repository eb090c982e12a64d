"""smooth() and random() terms beside mgcv (RSCRIPT), superglm (PEER_PYTHON) and LightGBM."""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import smurfpy
from tests.benchmarks.automatic import read_split, tune_lightgbm
from tests.benchmarks.comparison import BENCHMARK_DIRECTORY, ONE_THREAD
from tests.benchmarks.timing import measure_best_time, measure_peak_memory, print_table
from tests.shared_data import read_dataset

NUMBERS = ["VehPower", "VehAge", "DrivAge", "BonusMalus", "Density"]
FACTORS = ["VehBrand", "VehGas", "Area", "Region"]
NESTED = (
    "claims ~ random(vh_make/vh_model) + random(dept/commune) + smooth(drv_age1) + smooth(vh_age)"
    " + smooth(vh_value) + smooth(vh_din) + smooth(pol_bonus)"
)


def benchmark_additive():
    frame, family = read_dataset("fr_mtpl2.parquet"), smurfpy.Poisson()
    train, test = read_split("fr_mtpl2")
    terms = [*(f"smooth({name})" for name in NUMBERS), *(f"random({name})" for name in FACTORS)]
    formula = f"ClaimNb ~ {' + '.join(terms)}"
    seconds, results = measure_best_time(
        lambda: smurfpy.glm(formula, train, family, exposure="Exposure").fit()
    )
    score = 100 * family.deviance(test.ClaimNb, results.predict(test)) / len(test)
    rows = [["smurfpy", seconds, 1.0, f"{score:.3f}"]]
    with tempfile.TemporaryDirectory() as directory:
        paths = Path(directory, "rows.csv"), Path(directory, "fitted.txt")
        frame.astype({"test": int}).to_csv(paths[0], index=False)
        for name, variable, script in (
            ("mgcv bam", "RSCRIPT", "bam.R"),
            ("superglm", "PEER_PYTHON", "superglm_fit.py"),
        ):
            if program := os.environ.get(variable):
                output = subprocess.check_output(
                    [program, BENCHMARK_DIRECTORY / script, *paths], env=ONE_THREAD
                )
                peer_seconds, peer_score = map(float, output.split()[-2:])
                rows.append([name, peer_seconds, peer_seconds / seconds, f"{peer_score:.3f}"])
        print_table("The additive model of fr_mtpl2", ["", "seconds", "ratio", "test score"], rows)
        if paths[1].exists():
            formula = "ClaimNb ~ random(VehBrand) + random(Region)"
            fitted = smurfpy.glm(formula, test, family, exposure="Exposure").fit(scale=1).predict()
            difference = np.abs(fitted / np.loadtxt(paths[1]) - 1).max()
            print(f"\nPoisson random terms differ from mgcv's by at most {difference:.2%}.")


def benchmark_nested():
    frame = read_dataset("fr_pricing_2017.parquet")

    def run():
        results = smurfpy.glm(NESTED, frame, smurfpy.Poisson(), exposure="exposure").fit()
        return results.summary(), results.tariff()

    seconds = measure_best_time(run, 1)[0]
    row = [seconds, measure_peak_memory(run)[0], tune_lightgbm("fr_pricing_2017")[0]]
    headers = ["fit, summary and tariff, seconds", "MB", "LightGBM's tuning, seconds"]
    print_table("Nested factors of fr_pricing_2017", headers, [row])


def main():
    benchmark_additive()
    benchmark_nested()
