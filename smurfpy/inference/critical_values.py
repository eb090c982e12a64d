"""Critical values of confidence intervals."""

import math

from scipy import special

from smurfpy.exceptions import InputError, validate_number


def compute_critical_value(coverage: float, df: float = math.inf) -> float:
    """The half-width of an interval, in standard errors: Student's t, by default the normal."""
    probability = (1 + validate_probability("coverage", coverage)) / 2
    return float(special.ndtri(probability) if df == math.inf else special.stdtrit(df, probability))


def validate_probability(name: str, value: float) -> float:
    if (probability := validate_number(name, value, positive=True)) >= 1:
        raise InputError(f"{name} must be between 0 and 1, not {value!r}.")
    return probability
