"""Simulated data whose true structure is known."""

import numpy as np
import pandas as pd

from smurfpy.exceptions import validate_count

BASE_FREQUENCY = 0.1
_STEPS = {  # where each band begins, and its relativity
    "age": {18: 2.2, 25: 1.4, 35: 1.0, 65: 1.3},
    "bonus_malus": {0: 1.0, 5: 1.35, 12: 1.9},
    "power": {40: 1.0, 110: 1.3},
}
_LEVELS = {
    "region": {"central": 1.0, "city": 1.5, "coast": 1.0, "east": 0.7, "north": 0.7, "port": 1.5},
    "fuel": {"diesel": 1.0, "petrol": 0.8},
    "cover": {"basic": 1.0, "extended": 1.0, "full": 1.0},
    "colour": {"dark": 1.0, "light": 1.0},
}


def motor_portfolio(policies: int = 100_000, seed: int = 0) -> pd.DataFrame:
    """Simulate a motor portfolio whose claim frequency follows `motor_bands`.

    Parameters
    ----------
    policies : int
    seed : int

    Returns
    -------
    DataFrame
        The rating factors; `exposure` in years; Poisson `claims`; their total Gamma `amount`,
        whose mean per claim depends on power and cover; and the `true_frequency`.
    """
    count = validate_count("policies", policies)
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": 18 + (68 * rng.beta(1.5, 2.2, count)).astype(int),
            "bonus_malus": np.minimum(rng.geometric(0.16, count) - 1, 20),
            "power": 40 + 5 * rng.binomial(32, rng.beta(2, 4, count)),
        }
    )
    frequency = np.full(count, BASE_FREQUENCY)
    for name, steps in _STEPS.items():
        frequency *= np.array([*steps.values()])[
            np.searchsorted([*steps], frame[name], "right") - 1
        ]
    for name, levels in _LEVELS.items():
        codes = rng.integers(len(levels), size=count)
        frame[name] = pd.Index([*levels]).take(codes)
        frequency *= np.array([*levels.values()])[codes]
    exposure = np.minimum(rng.uniform(0.05, 2.5, count), 1.0).round(3)
    claims = rng.poisson(frequency * exposure)
    severity = (
        1200 * np.where(frame["power"] >= 90, 1.4, 1) * np.where(frame["cover"] == "full", 1.3, 1)
    )
    amount = rng.gamma(1.5 * claims, severity / 1.5).round(2)
    return frame.assign(exposure=exposure, claims=claims, amount=amount, true_frequency=frequency)


def motor_bands() -> pd.DataFrame:
    """The true frequency relativities of `motor_portfolio`, on a base of 0.1 claims a year.

    Returns
    -------
    DataFrame
        `factor`; `level`, which for a number is where its band begins; and `relativity`.
    """
    factors = {**_STEPS, **_LEVELS}
    rows = [(name, *band) for name, bands in factors.items() for band in bands.items()]  # type: ignore[attr-defined]
    return pd.DataFrame(rows, columns=["factor", "level", "relativity"])
