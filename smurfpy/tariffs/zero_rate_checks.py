"""Detect rates that tend to 0 because their rows had no claims."""

from collections.abc import Iterable, Mapping

import numpy as np

from smurfpy.arrays import Floats
from smurfpy.estimation.convergence import Convergence
from smurfpy.estimation.totals import sum_by_group
from smurfpy.exceptions import DataWarning, InputError, format_values, warn
from smurfpy.tariffs.rating import Curve, Rating, Steps

_MIN_RATE_FRACTION = 1e-3  # of the portfolio's rate
_MIN_CURVE_RELATIVITY = 1e-2  # of the curve's piece with the most claims


def validate_nonzero_rates(ratings: Iterable[Rating], convergence: Convergence) -> None:
    """Reject separation: the rate of an unpenalised band without claims tends to 0."""
    for steps in (rating for rating in ratings if isinstance(rating, Steps)):
        exposure, observed, fitted = sum_by_group(steps.bands, steps.totals.T).T
        min_fitted = _MIN_RATE_FRACTION * exposure * observed.sum() / exposure.sum()
        if len(zero_bands := np.flatnonzero((observed == 0) & (fitted < min_fitted))):
            labels = format_values(steps.labels[i] for i in zero_bands)
            raise InputError(
                f"{steps.name!r} had no claims in {labels}, which this fit prices at 0. Merge "
                "those levels with others, or penalise the factor, "
                "as with fused() or ridge() and an alpha above 0."
            )
    if convergence._is_separation:
        raise InputError(f"This fit prices some rows at 0: {convergence.message}.")


def warn_of_low_curves(ratings: Iterable[Rating], totals: Mapping[str, Floats]) -> None:
    """The penalty on a slope ignores its length, so it barely shrinks a tail without claims."""
    for index, curve in enumerate(ratings):
        if not isinstance(curve, Curve):
            continue
        observed = totals[f"segments {index}"][1:, 1]
        relativities = np.exp(curve.values - curve.values[curve.totals[:, 1].argmax()])
        for end in (0, -1):
            if not observed[end] and relativities[end] < _MIN_CURVE_RELATIVITY:
                warn(
                    f"{curve.name!r} falls to {relativities[end]:.2g} of its usual rate at "
                    f"{curve.knots[end]:g}, where there were no claims. Clip the variable, as "
                    "with trend(np.clip(x, low, high)), or raise alpha.",
                    DataWarning,
                )
