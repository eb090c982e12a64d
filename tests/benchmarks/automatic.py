"""fit_auto and its band budgets beside a tuned LightGBM, on the sets of reference/accuracy.json.

The other peers' figures are read from that file. LightGBM's tuning takes several minutes.
"""

import time
import warnings
from functools import partial

import numpy as np
import pandas as pd

import smurfpy
from tests.benchmarks.timing import measure_best_time, measure_peak_memory, print_table
from tests.shared_data import read_case_data, read_reference

CASES = read_reference("accuracy")
FAMILIES = {
    "Poisson": smurfpy.Poisson(),
    "Binomial": smurfpy.Binomial(),
    "Gamma": smurfpy.Gamma(smurfpy.links.Log()),
}
PEERS = ("t-boost", "ebm", "superglm")


def read_split(name):
    frame = read_case_data(CASES[name])
    is_test = frame["test"].to_numpy(bool) if "test" in frame else np.arange(len(frame)) % 3 == 0
    return frame[~is_test], frame[is_test]


def get_exposure(case, frame):
    return frame[case["exposure"]] if case["exposure"] else pd.Series(1.0, frame.index)


def compute_explained(case, train, test, means):
    family, y = FAMILIES[case["family"]], case["response"]
    constant = get_exposure(case, test) * train[y].sum() / get_exposure(case, train).sum()
    return 1 - family.deviance(test[y], means) / family.deviance(test[y], constant)


def tune_lightgbm(name):
    """The seconds to choose leaves and rounds by five folds and refit; the deviance explained."""
    import lightgbm

    case, (train, test) = CASES[name], read_split(name)
    X = pd.concat([train, test])[case["columns"]]
    X = X.astype({column: "category" for column in X if X[column].dtype.kind not in "if"})
    y, link = train[case["response"]], FAMILIES[case["family"]].link
    rate = y.sum() / get_exposure(case, train).sum()
    data = partial(
        lightgbm.Dataset, X[: len(train)], y, init_score=link(rate * get_exposure(case, train))
    )
    objective = "binary" if case["family"] == "Binomial" else case["family"].lower()
    options = {"objective": objective, "min_data_in_leaf": 200, "feature_fraction": 0.6}
    options |= {"num_threads": 1, "verbose": -1}
    start, trials = time.perf_counter(), []
    for leaves in (2, 4, 8, 16, 32, 64):
        trial, stop = options | {"num_leaves": leaves}, lightgbm.early_stopping(50, verbose=False)
        losses, _ = lightgbm.cv(trial, data(), 2000, stratified=False, callbacks=[stop]).values()
        trials.append((losses[-1], leaves, len(losses)))
    _, leaves, rounds = min(trials)
    model = lightgbm.train(options | {"num_leaves": leaves}, data(), rounds)
    seconds = time.perf_counter() - start
    scores = model.predict(X[len(train) :], raw_score=True) + link(rate * get_exposure(case, test))
    return seconds, compute_explained(case, train, test, link.inverse(scores))


def evaluate(name):
    case, (train, test) = CASES[name], read_split(name)
    formula, family = (
        f"{case['response']} ~ {' + '.join(case['columns'])}",
        FAMILIES[case["family"]],
    )
    fit = partial(
        smurfpy.fit_auto, formula, train, family, exposure=case["exposure"], unseen="average"
    )
    seconds, results = measure_best_time(fit, 1)
    tariff, reference = results.tariff(refit=False), case["peers"]["lightgbm"]["explained"]
    with warnings.catch_warnings(action="ignore", category=smurfpy.DataWarning):
        models = results, results.tariff(max_bands=50), results.tariff(max_bands=30)
        means = [model.predict(test) for model in models]
    if name == "fr_mtpl2":
        score = 100 * family.deviance(test[case["response"]], means[0]) / len(test)
        print(f"\nfr_mtpl2 scores {score:.3f}, in {measure_peak_memory(fit)[0]:.0f} MB.")
    ratios = [compute_explained(case, train, test, mean) / reference for mean in means]
    ratios += [case["peers"][peer]["explained"] / reference for peer in PEERS]
    return ratios, [len(tariff.factors), len(tariff.table)], seconds


def main():
    ratios, sizes, seconds = zip(*map(evaluate, CASES), strict=True)
    rows = [
        [name, *(f"{ratio:.3f}" for ratio in values), *size]
        for name, values, size in zip(
            [*CASES, "mean"], [*ratios, np.mean(ratios, axis=0)], [*sizes, ["", ""]], strict=True
        )
    ]
    headers = ["set", "fit_auto", "50 bands", "30 bands", *PEERS, "tables", "rows"]
    print_table("Test deviance explained, over the reference LightGBM's", headers, rows)
    rows = [
        [
            name,
            own,
            peer,
            peer / own,
            f"{explained / CASES[name]['peers']['lightgbm']['explained']:.3f}",
        ]
        for name, own in zip(CASES, seconds, strict=True)
        for peer, explained in [tune_lightgbm(name)]
    ]
    total = sum(row[2] for row in rows)
    rows.append(["total", sum(seconds), total, total / sum(seconds), ""])
    print_table("Seconds", ["set", "fit_auto", "LightGBM", "ratio", "its accuracy"], rows)
