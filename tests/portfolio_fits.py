"""Formulas and fits of the simulated portfolio, for tests of tariffs, plots and validation."""

import numpy as np

import smurfpy
from smurfpy import Gamma, Poisson, links

FORMULAS = [
    "fused(age) + fused(region) + lasso(fuel) + group(cover)",
    "fused(age, bins=8) + fused(power, bins=5) + fused(age, power, bins=(8, 5))",
    "trend(age) + fused(age) + trend(power, monotone='increasing')",
    "C(region, Sum) + C(cover, Helmert) * fuel + ridge(colour)",
    "power * age + np.log(power) + bonus_malus:cover + bs(age, df=4):fuel - age",
    "region:cover:fuel + lasso(age, power) - 1",
    "fused(age, lasso=0.1) + ridge(region) + lasso(cover) + fused(bonus_malus, graph='all')",
    "I(power * 1e-9) + I(age + 1e9) + I(bonus_malus * 1e9)",
    "1",
]


def fit_frequency(terms, data, alpha=5e-4, **options):
    options = {"exposure": "exposure"} | options
    return smurfpy.glm(f"claims ~ {terms}", data, Poisson(), **options).fit(alpha)


def fit_severity(terms, data, **options):
    claimed = data.query("claims > 0")
    formula = f"I(amount / claims) ~ {terms}"
    return smurfpy.glm(formula, claimed, Gamma(links.Log()), var_weights="claims", **options).fit(
        2e-3
    )


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-12)
