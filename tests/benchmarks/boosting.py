"""Held-out deviance beside a tuned LightGBM, on the splits of reference/boosting.json.

Parts, which can be named as arguments: `accuracy`, `weights` and `lightgbm`.
"""

import sys
import time
import warnings

import numpy as np

import smurfpy
from tests.benchmarks.timing import measure_best_time, print_table
from tests.shared_data import read_case_data, read_neighbours, read_reference

FUSED, BOTH = "fused({0})", "trend({0}) + fused({0})"
CASES = read_reference("boosting")
MODELS = {
    "`fused`": (FUSED, lambda build: build().fit()),
    "`trend + fused`": (BOTH, lambda build: build().fit()),
    "with products": (BOTH, lambda build: build(build().formula_with_products()).fit()),
    "with grids": (BOTH, lambda build: build(build().fit().interactions().formula).fit()),
    "with `tune_terms`": (BOTH, lambda build: build().fit(tune_terms=True)),
}
RULES = [
    *(("balanced", rule, False) for rule in ("cv", "cv1se", "aic", "bic")),
    ("balanced", "cv", True),
    *((weights, "cv", False) for weights in ("equal", "standardized", "adaptive", "smooth")),
    ("adaptive-standardized", "cv1se", True),
]


def build_formula(case, frame, number):
    """`number` is the term for a number. Flags get a lasso; a map replaces long and lat."""
    terms = []
    for name in case["columns"]:
        if name == "long":
            terms.append("fused(postcode, graph=neighbours)")
        elif name != "lat":
            is_number = frame[name].dtype.kind in "if"
            kind = "lasso({0})" if frame[name].nunique() == 2 else number if is_number else FUSED
            terms.append(kind.format(name))
    return f"{case['response']} ~ {' + '.join(terms)}"


def split_into_thirds(frame):
    third = np.arange(len(frame)) % 3
    return [(frame[third != part], frame[third == part]) for part in range(3)]


def evaluate(case, number, fit):
    """Held-out deviance explained over LightGBM's; the mean bands, knots, products and seconds."""
    frame, family, graph = read_case_data(case), smurfpy.Poisson(), read_neighbours()
    y, exposure = case["response"], case["exposure"]
    deviances, sizes = np.zeros(2), []
    for train, test in split_into_thirds(frame):

        def build(text=None, train=train, **options):
            options |= {"exposure": exposure, "variables": {"neighbours": graph}}
            return smurfpy.glm(text or build_formula(case, frame, number), train, family, **options)

        seconds, results = measure_best_time(lambda build=build: fit(build), repeats=0)
        constant = test[exposure] * train[y].sum() / train[exposure].sum()
        with warnings.catch_warnings(action="ignore", category=smurfpy.DataWarning):
            means = results.predict(test), constant
        deviances += [family.deviance(test[y], mean) for mean in means]
        terms = results.clusters["term"]
        pieces = terms[terms.str.startswith("trend")]
        products = (results.params.filter(like="I(") != 0).sum()
        bands = terms.str.startswith("fused").sum()
        sizes.append([bands, len(pieces) - pieces.nunique(), products, seconds])
    return (1 - deviances[0] / deviances[1]) / case["lightgbm_explained"], *np.mean(sizes, axis=0)


def benchmark_accuracy():
    rows = [
        [name, model, f"{ratio:.3f}", *map(round, sizes), seconds]
        for name, case in CASES.items()
        for model, arguments in MODELS.items()
        for ratio, *sizes, seconds in [evaluate(case, *arguments)]
    ]
    headers = ["set", "model", "of LightGBM", "bands", "knots", "products", "seconds"]
    print_table("Held-out deviance explained", headers, rows)


def benchmark_weights():
    def format_cell(case, scheme, rule, is_refit):
        def fit(build):
            results = build(penalty_weights=scheme).fit(rule)
            return results.refit if is_refit else results

        ratio, bands, *_ = evaluate(case, FUSED, fit)
        return f"{ratio:.3f} ({bands:.0f})"

    rows = [
        [
            scheme,
            rule + ", refit" * refit,
            *(format_cell(c, scheme, rule, refit) for c in CASES.values()),
        ]
        for scheme, rule, refit in RULES
    ]
    print_table("Fraction of LightGBM's (bands)", ["weights", "rule", *CASES], rows)


def benchmark_lightgbm():
    """Tune leaves and rounds by five folds, stopping early, on the first training part."""
    import lightgbm as lgb

    rows = []
    for name, case in CASES.items():
        train = split_into_thirds(read_case_data(case))[0][0]
        X, y, exposure = (train[case[key]] for key in ("columns", "response", "exposure"))
        X = X.astype({column: "category" for column in X if X[column].dtype.kind not in "if"})
        start = time.perf_counter()
        for leaves in (2, 4, 8, 16):
            data = lgb.Dataset(X, y, init_score=np.log(exposure * y.sum() / exposure.sum()))
            options = {
                "objective": "poisson",
                "num_leaves": leaves,
                "num_threads": 1,
                "verbose": -1,
            }
            stop = lgb.early_stopping(50, verbose=False)
            lgb.cv(options, data, 2000, nfold=5, stratified=False, callbacks=[stop])
        rows.append([name, time.perf_counter() - start])
    print_table("LightGBM's tuning, at its default learning rate", ["set", "seconds"], rows)


def main(parts=("accuracy", "weights", "lightgbm")):
    for part in parts:
        globals()[f"benchmark_{part}"]()


if __name__ == "__main__":
    main(*filter(None, [sys.argv[1:]]))
