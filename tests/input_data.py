"""One small clean portfolio, and one model of it built through each interface."""

import numpy as np
import pandas as pd

import smurfpy
from smurfpy import Poisson, term

FORMULA = "claims ~ fused(age) + fused(cover) + fused(region) + lasso(power, urban) + group(fuel)"
TERMS = [
    term("fused", "age"),
    term("fused", "cover"),
    term("fused", "region"),
    term("lasso", ["power", "urban"]),
    term("group", "fuel"),
]
ALPHA = 2e-3


def simulate_clean_frame(rows=400):
    """Simulated policies. Every number is exact as a float32."""
    rng = np.random.default_rng(3)
    covers = ["low", "medium", "high"]
    frame = pd.DataFrame(
        {
            "age": rng.integers(20, 32, rows),
            "cover": pd.Categorical(rng.choice(covers, rows), covers, ordered=True),
            "region": rng.choice(["west", "north", "süd", "east"], rows),
            "power": rng.integers(80, 400, rows) / 4,
            "urban": rng.random(rows) < 0.4,
            "fuel": rng.choice(["petrol", "diesel", "gas"], rows),
            "expo": rng.integers(1, 9, rows) / 8,
        }
    )
    linear = 0.6 * (frame.age < 24) + 0.3 * frame.cover.cat.codes + 0.5 * frame.urban
    linear += 0.4 * (frame.region == "north") - 0.4 * (frame.fuel == "gas") + frame.power / 100
    return frame.assign(claims=rng.poisson(0.4 * np.exp(linear) * frame.expo))


def build_by_formula(data, family=None, **options):
    return smurfpy.glm(FORMULA, data, family or Poisson(), **({"exposure": "expo"} | options))


def build_by_columns(data, family=None, **options):
    options = {"exposure": "expo"} | options
    return smurfpy.GLM("claims", data, TERMS, family or Poisson(), **options)


def replace_values(frame, column, rows, value):
    """A copy with one value written in some rows, whatever the column's type."""
    values = frame[column].astype(object)
    values.iloc[rows] = value
    is_ordered = isinstance(frame[column].dtype, pd.CategoricalDtype) and value is None
    return frame.assign(**{column: values.astype(frame[column].dtype) if is_ordered else values})
