"""The refit, the tariff and predictions on the Belgian portfolio, against one fit."""

import time
import timeit

import smurfpy
from tests.benchmarks.timing import measure_best_time, print_table
from tests.benchmarks.uncached import copy_uncached
from tests.shared_data import build_case_model, read_case_data, read_reference


def measure_case(name, case):
    data = read_case_data(case)
    fit, results = measure_best_time(lambda: build_case_model(case, data).fit(case["alpha"]))

    refitting = measure_best_time(lambda: copy_uncached(results).refit)[0]
    tariff, row = results.tariff(), data.head(1)
    tasks = (
        lambda: copy_uncached(results).tariff().table,
        lambda: copy_uncached(results, keep_refit=True).tariff().table,
        lambda: results.predict(data),
        lambda: tariff.predict(data),
        lambda: results.validate(data).summary(),
    )
    times = [refitting, *(measure_best_time(task)[0] for task in tasks)]
    single = (
        measure_best_time(lambda m=model: m.predict(row), 200)[0] for model in (results, tariff)
    )
    return [name, fit, *(each / fit for each in times), *(1e3 * each for each in single)]


def measure_scoring():
    """Seconds for one policy as a dict, and for a million rows."""
    data = smurfpy.datasets.motor_portfolio(1_000_000)
    terms = "fused(age) + fused(bonus_malus) + trend(power) + fused(region) + lasso(fuel, cover)"
    model = smurfpy.glm(f"claims ~ {terms}", data[:50_000], smurfpy.Poisson(), exposure="exposure")
    tariff, policy = model.fit(1e-4).tariff(), data[:1].to_dict("records")[0]
    return [
        min(timeit.repeat(lambda r=rows: tariff.predict(r), timer=time.process_time, number=count))
        / count
        for rows, count in ((policy, 200), (data, 1))
    ]


def main():
    policy, million = measure_scoring()
    print(
        f"tariff.predict: one policy {1e6 * policy:.0f} us, a million rows {1e3 * million:.0f} ms"
    )
    cases = read_reference("glm")
    names = [name for name in ("tariff", "tariff_fine", "tariff_spatial") if name in cases]
    if not names:
        print("The tariff benchmark needs the public data in ../shared.")
        return
    ratios = ["refit", "refit and tariff", "tariff", "predict", "tariff.predict", "validate"]
    print_table(
        "After a fit, as multiples of its time from the frame",
        ["case", "fit (s)", *ratios, "one row (ms)", "one row by tariff (ms)"],
        [measure_case(name, cases[name]) for name in names],
    )


if __name__ == "__main__":
    main()
