"""Write the files of the current format version, and what they must predict.

Run ``python -m tests.saved.make`` when a new version is released. Files that exist are never
remade: they stand for what users already hold. All their data are simulated.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import smurfpy
from smurfpy import serialization

DIRECTORY = Path(__file__).parent
ROADS = {"central": ["city", "east", "north"], "port": ["city", "coast"], "north": ["islands"]}
LOADINGS = {"basic": 1.0, "extended": 1.5, "full": 2.5}
_SCORED_ROWS = 12


def capped(values):
    return np.minimum(values, 1.0)


FUNCTIONS = {"capped": capped}


def prepare_rows(columns):
    """JSON's columns, with the types that JSON lacks."""
    frame = pd.DataFrame(columns)
    return frame.assign(band=pd.cut(frame["age"], [0, 30, 50, np.inf]))


def simulate_policies():
    frame = smurfpy.datasets.motor_portfolio(4000, seed=5)
    rng = np.random.default_rng(5)
    numbers = {f"x{i}": rng.normal(size=len(frame)).round(3) for i in range(8)}
    garage = np.array(["yes", "no", None])[rng.integers(3, size=len(frame))]
    return frame.assign(garage=garage, **numbers)


def fit_models():
    """Results by name, which between them have every kind of term and of discriminant."""
    data = prepare_rows(simulate_policies())
    frequency = (
        "claims ~ fused(age, bins=6) + fused(region, graph=ROADS, ref='port') + fused(garage)"
        " + fused(bonus_malus, bins=4, monotone='increasing') + trend(power, knots=4)"
        " + fused(age, bonus_malus, bins=(3, 2)) + fused(band, lasso=0.5, group=0.5, weight=2)"
        " + lasso(fuel, x0, ridge=0.1) + group(bs(x1, df=4)) + ridge(cover)"
        " + C(colour, Sum) + colour:x2"
    )
    severity = (
        "I(amount / claims) ~ np.log(power) + cover.map(LOADINGS) + capped(x0) + poly(x1, 2)"
        " + scale(x2) + center(x3) + lasso(cr(x4, df=3), cc(x5, df=3), standardize(x6))"
        " + fused(region)"
    )
    claimed, gamma = data[data.claims > 0], smurfpy.Gamma(smurfpy.links.Log())
    options = {"exposure": "exposure", "missing": "level"}
    numbers = data[[f"x{i}" for i in range(8)]]
    grade = pd.cut(data.x0 + data.x1, [-9, -1, 1, 9], labels=["low", "middle", "high"])
    priors = (
        "claims ~ smooth(age, special=[18]) + smooth(power, monotone='increasing', bins=8)"
        " + random(region/cover) + smooth(bonus_malus, fuel) + lasso(x0, lower=0)"
    )
    smooth = smurfpy.glm(priors, data, smurfpy.Poisson(), exposure="exposure", unseen="average")
    credibility = smooth.fit(1e-3, cov_type="HC1")
    plain = "claims ~ fused(age) + trend(power) + fuel"
    banded = smurfpy.glm(plain, data, smurfpy.Poisson(), exposure="exposure").fit(1e-3)
    edited = banded.tariff().clip_relativities("age", upper=1.5).add_loading("expenses", 1.2)
    return {
        "priors": credibility,
        "fixed": banded.fix_factors(edited, ["age"]),
        "tariff": edited,
        "sum": smurfpy.sum_tariffs({"first": edited, "second": credibility.tariff(max_bands=12)}),
        "frequency": smurfpy.glm(frequency, data, smurfpy.Poisson(), **options).fit(
            alphas=[3e-3, 1e-3, 3e-4], folds=3
        ),
        "severity": smurfpy.glm(severity, claimed, gamma, var_weights="claims").fit(0.01).refit,
        "arrays": smurfpy.GLM(data.amount, numbers, "lasso", smurfpy.Tweedie(var_power=1.5)).fit(
            0.3
        ),
        "scoring": smurfpy.sda("band ~ lasso(age, x0, fuel) + x1", data).fit(alphas=3, folds=3),
        "ordinal": smurfpy.SDA(grade, numbers, ordinal=True).fit(0.001),
        "zero-variance": smurfpy.SZVD(data.fuel[:6], numbers[:6]).fit(0.01),
    }


def compute_outputs(results, rows):
    """What a user reads from results, as lists of numbers."""
    if not hasattr(results, "params"):  # a tariff
        return {"rates": results.predict(rows, "rate").tolist()}
    outputs = {"params": results.params}
    if hasattr(results, "classes"):
        outputs["scores"] = results.transform(rows)
        outputs["probabilities"] = results.predict_proba(rows)
    else:
        outputs["means"], outputs["aic"] = results.predict(rows), results.aic
        outputs["refit"], outputs["errors"] = results.refit.predict(rows), results.refit.bse
        outputs["tariff"] = results.tariff().predict(rows)
    return {name: np.asarray(values).tolist() for name, values in outputs.items()}


def find_newest_directory():
    """The files of the newest released format version."""
    return max(DIRECTORY.glob("version*"), key=lambda path: int(path.name.removeprefix("version")))


def main():
    output_directory = DIRECTORY / f"version{serialization.VERSION}"
    output_directory.mkdir()
    rows = json.loads(simulate_policies()[:_SCORED_ROWS].to_json())
    rows = {name: list(column.values()) for name, column in rows.items()}
    expected = {}
    for name, results in fit_models().items():
        results.save(output_directory / f"{name}.json")
        expected[name] = compute_outputs(results, prepare_rows(rows))
    (output_directory / "expected.json").write_text(
        json.dumps({"rows": rows, "answers": expected}) + "\n"
    )


if __name__ == "__main__":
    main()
