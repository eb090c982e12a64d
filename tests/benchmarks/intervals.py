"""How often 95% intervals cover the true value, on simulated portfolios."""

import sys

import numpy as np
import pandas as pd

import smurfpy
from smurfpy.datasets import motor_bands, motor_portfolio
from smurfpy.inference import contrasts
from smurfpy.inference.stability import Bootstrap, compute_percentiles
from smurfpy.runtime.threads import use_thread_pool
from tests.benchmarks.timing import print_table

POLICIES, RESAMPLES = 20_000, 79
FACTORS = "fused(power) + fused(region) + lasso(fuel) + group(cover) + lasso(colour)"
FUSED = f"claims ~ fused(age) + fused(bonus_malus) + {FACTORS}"
TRENDS = f"claims ~ trend(age) + trend(bonus_malus) + {FACTORS}"
CURVES = {
    "age": lambda age: np.log1p(1.5 * np.exp((18 - age) / 7)) + ((age - 50) / 60) ** 2,
    "bonus_malus": lambda level: 0.04 * level,
}
SETTINGS = {
    "steps, fused, cv": ({}, FUSED, "cv"),
    "steps, fused, cv1se": ({}, FUSED, "cv1se"),
    "curves, fused, cv": (CURVES, FUSED, "cv"),
    "curves, trend, cv": (CURVES, TRENDS, "cv"),
}


def compute_true_effect(variable, levels, curves):
    """On the log scale."""
    if variable in curves:
        return curves[variable](levels.to_numpy(float))
    steps = motor_bands().query("factor == @variable").set_index("level")["relativity"]
    if isinstance(steps.index[0], str):
        return np.log(steps[levels].to_numpy())
    return np.log(steps.to_numpy())[np.searchsorted([*steps.index], [*levels], "right") - 1]


def simulate(seed, curves):
    frame = motor_portfolio(POLICIES, seed)
    shift = sum(
        compute_true_effect(v, frame[v], curves) - compute_true_effect(v, frame[v], {})
        for v in curves
    )
    mean = frame["true_frequency"] * frame["exposure"] * np.exp(shift)
    return frame.assign(claims=np.random.default_rng([seed, 1]).poisson(mean))


def run_trial(seed, curves, formula, rule):
    """For each construction and each level but the bases, whether it covers, and its width."""
    model = smurfpy.glm(formula, simulate(seed, curves), smurfpy.Poisson(), exposure="exposure")
    results = model.fit(rule)
    levels = contrasts.build_relativity_contrasts(
        model._specification.design, results._state.coefficients, results._state.totals.cells
    )
    is_base, truth = abs(levels.matrix).sum(axis=1) == 0, np.zeros(len(levels.labels))
    for variable, rows in levels.labels.groupby("variable"):
        effect = compute_true_effect(variable, rows["level"], curves)
        truth[rows.index] = effect - effect[is_base[rows.index]]
    with use_thread_pool():
        fits = map(Bootstrap(results._state, seed=seed).fit_resample, range(RESAMPLES))
        draws = np.array([[levels.matrix @ fit.coefficients for fit in pair] for pair in fits])
    margins = np.outer(
        [-1.96, 1.96], results._state.reestimation.compute_standard_errors(levels.matrix)
    )
    intervals = {
        "stability()": compute_percentiles(draws[:, 1], 0.025),
        "percentiles of penalised fits": compute_percentiles(draws[:, 0], 0.025),
        "refit's standard errors": levels.matrix @ results.refit._state.coefficients + margins,
    }
    return pd.concat(
        levels.labels.assign(
            seed=seed,
            interval=name,
            covers=(low - 1e-12 <= truth) & (truth <= high + 1e-12),
            width=high - low,
        )[~is_base]
        for name, (low, high) in intervals.items()
    )


def run_other_checks(seed):
    """Whether each profile interval covers, and whether no interaction is falsely found."""
    frame, rng = motor_portfolio(POLICIES, seed), np.random.default_rng([seed, 1])
    fit = smurfpy.glm(FUSED, frame, smurfpy.Poisson(), exposure="exposure").fit()
    mean = frame["true_frequency"] * frame["exposure"]
    mixed = frame.assign(claims=rng.poisson(mean * rng.gamma(2.0, 0.5, POLICIES)))
    model = smurfpy.glm(FUSED, mixed, smurfpy.Poisson(), exposure="exposure")
    dispersion = model.fit(fit.alpha).estimate_dispersion().interval
    # With var_power 1.5 and scale 6, claims are exponential and their rate is root(mean) / 3.
    root = np.sqrt(frame["true_frequency"])
    total = rng.gamma(rng.poisson(frame["exposure"] * root / 3), 3 * root)
    costs, family = frame.assign(claims=total / frame["exposure"]), smurfpy.Tweedie(var_power=1.3)
    model = smurfpy.glm(FUSED, costs, family, var_weights="exposure")
    power = model.fit("bic").estimate_power().interval
    return {
        "estimate_dispersion() covers 0.5": dispersion[0] <= 0.5 <= dispersion[1],
        "estimate_power() covers 1.5": power[0] <= 1.5 <= power[1],
        "interactions() finds none among 21 additive pairs": not fit.interactions().terms,
    }


def main(portfolios=12):
    rows = []
    for number, (name, setting) in enumerate(SETTINGS.items()):
        trials = pd.concat(run_trial(1000 * (number + 1) + i, *setting) for i in range(portfolios))
        for interval, interval_trials in trials.groupby("interval", sort=False):
            coverages = interval_trials.groupby("seed")["covers"].mean()
            by_variable = interval_trials.groupby("variable")["covers"].mean()
            worst = f"{by_variable.min():.2f} ({by_variable.idxmin()})"
            rows.append(
                [
                    name,
                    interval,
                    coverages.mean(),
                    coverages.sem(),
                    worst,
                    interval_trials["width"].mean(),
                ]
            )
    headers = ["truth, terms, alpha", "interval", "coverage", "se", "worst variable", "log width"]
    print_table(f"Coverage of 95% intervals, {portfolios} portfolios each", headers, rows)
    checks = pd.DataFrame(map(run_other_checks, range(2 * portfolios)))
    print_table(f"On {len(checks)} portfolios", ["check", "fraction"], checks.mean().items())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
