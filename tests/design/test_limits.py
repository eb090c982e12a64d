"""Models past a size limit are refused before anything large is allocated."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import smurfpy
from smurfpy.exceptions import LimitError

ROWS = 20_000
FRAME = pd.DataFrame(np.random.default_rng(0).random((ROWS, 4)), columns=[*"yxzw"]).assign(
    id=[f"p{row}" for row in range(ROWS)], a=np.arange(ROWS) % 1000, b=np.arange(ROWS) // 20
)


def join_names(count, form="v{}", joint=" + "):
    return joint.join(map(form.format, range(count)))


PAST = {
    "all pairs": ("fused(id)", "2,000"),
    "grid": ("fused(a, b, bins=1000)", "100,000"),
    "grid edges": ("fused(C(a), x, bins=(None, 50))", "2,000,000"),
    "bins": ("fused(x, bins=10**12)", "10,000"),
    "knots": ("trend(x, knots=5000)", "500"),
    "bare levels": ("id", "2,400"),
    "bare cells": ("C(a):C(b)", "2,400"),
    "bare products": ("bs(x, df=14):bs(z, df=14):bs(w, df=14)", "2,400"),
    "slopes by level": ("C(a):bs(x, df=9)", "2,400"),
    "basis": ("bs(x, df=10**7)", "500"),
    "degree": ("poly(x, 10**7)", "500"),
    "power": (f"({join_names(30)})**20", "5,000"),
    "product": (join_names(40, joint="*"), "8"),
    "repeated work": (join_names(200, f"({join_names(60)})**2 - v{{}}"), "200,000"),
    "bare terms": (join_names(3000), "2,400"),
    "terms": (join_names(20_000, "lasso(v{})"), "5,000"),
    "characters": (join_names(200_000), "1,000,000"),
}


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("case", PAST)
def test_refused_before_allocating(case):
    right, limit = PAST[case]

    def build():
        with pytest.raises(LimitError, match=f"limit of {limit}\\."):
            smurfpy.glm(f"y ~ {right}", FRAME)

    build()  # loads the kernels
    assert measure_peak_bytes(build) < 40e6


def test_wide_tables_need_a_penalty():
    X = np.random.default_rng(0).random((5, 3000))
    frame = pd.DataFrame(X).add_prefix("v").assign(y=X[:, 0])
    for build in (lambda: smurfpy.GLM(X[:, 0], X), lambda: smurfpy.glm("y ~ .", frame)):
        with pytest.raises(LimitError, match=r"2,400.*lasso\(\)"):
            build()
    assert len(smurfpy.glm("y ~ lasso(.)", frame).penalty_weights) == 3000


def test_a_high_power_of_few_terms_is_harmless():
    actual, expected = (smurfpy.glm(f"y ~ (x + z + w)**{n}", FRAME).fit() for n in (10**6, 3))
    pd.testing.assert_series_equal(actual.params, expected.params)


def test_building_takes_few_bytes_a_row():
    data = smurfpy.datasets.motor_portfolio(300_000)
    formula = "claims ~ fused(age) + fused(power) + fused(region) + lasso(fuel, cover)"

    def build():
        smurfpy.glm(formula, data, smurfpy.Poisson(), exposure="exposure")

    build()
    assert measure_peak_bytes(build) < 56 * len(data)  # the response, exposure and its log take 24
