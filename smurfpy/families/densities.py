"""Log-densities at mu = y. A row's log-likelihood is that, less its deviance over twice the scale.

Splitting it so leaves no large terms to cancel, however large the counts or small the scale.
"""

import math

import numpy as np

from smurfpy.arrays import Floats
from smurfpy.runtime.jit import kernel

_MIN_SERIES_ARGUMENT = 20.0  # where four terms of Stirling's series are exact to rounding
_NEGLIGIBLE_LOG = -38.0
_MIN_SADDLEPOINT_RATE = 1e11  # with this many claims in a row, the saddlepoint form is as accurate


def compute_stirling_remainder(x: Floats | float) -> Floats:
    """log(x!) - (x log x - x)."""
    return _apply_stirling(np.array(x, float, ndmin=1))


def compute_saddlepoint(y: Floats, dispersion: Floats, power: float) -> Floats:
    """-log(2 pi phi y^p) / 2, which is exact at the powers 0 and 3; and 0 at a mass on zero."""
    log_variance = np.log(2 * np.pi * dispersion)
    return -(np.where(y > 0, log_variance + power * np.log(y), 0.0) if power else log_variance) / 2


def compute_gamma(y: Floats, dispersion: Floats) -> Floats:
    return -compute_stirling_remainder(1 / dispersion) - np.log(dispersion) - np.log(y)


def compute_binomial(y: Floats, trials: Floats) -> Floats:
    return (
        compute_stirling_remainder(trials)
        - compute_stirling_remainder(trials * y)
        - compute_stirling_remainder(trials * (1 - y))
    )


def compute_negative_binomial(y: Floats, size: float) -> Floats:
    return (
        compute_stirling_remainder(y + size)
        - compute_stirling_remainder(size)
        - compute_stirling_remainder(y)
        - np.log1p(y / size)
    )


def compute_compound_poisson(y: Floats, dispersion: Floats, power: float) -> Floats:
    """Tweedie's, for powers between 1 and 2: a Poisson number of gamma amounts."""
    rates, shape = y ** (2 - power) / ((2 - power) * dispersion), (2 - power) / (power - 1)
    density = compute_saddlepoint(y, dispersion, power)
    summed = np.flatnonzero((rates > 0) & (rates < _MIN_SADDLEPOINT_RATE))
    density[summed] = _sum_over_counts(rates[summed], shape) - np.log(y[summed])
    return density


@kernel
def _compute_stirling(x: float) -> float:
    if x < _MIN_SERIES_ARGUMENT:
        return math.lgamma(x + 1) - x * math.log(x) + x if x > 0 else 0.0
    step = 1 / (x * x)
    series = 1 / 12 - step * (1 / 360 - step * (1 / 1260 - step / 1680))
    return math.log(2 * math.pi * x) / 2 + series / x


@kernel
def _apply_stirling(values: Floats) -> Floats:
    for index in range(len(values)):
        values[index] = _compute_stirling(values[index])
    return values


@kernel
def _compute_log_term(count: float, rate: float, shape: float) -> float:
    """The log of P(N = count) times y times the density of the total of `count` claims at y."""
    distance = count * math.log1p((count - rate) / rate) - (count - rate)
    amounts = count * shape
    return (
        math.log(amounts)
        - _compute_stirling(count)
        - _compute_stirling(amounts)
        - (1 + shape) * distance
    )


@kernel
def _sum_over_counts(rates: Floats, shape: float) -> Floats:
    """The log of the sum of the terms, taken outwards from the largest."""
    logs = np.zeros(len(rates))
    for row in range(len(rates)):
        rate = rates[row]
        # The terms vary smoothly, so two per standard deviation determine their sum.
        stride = max(1.0, np.floor(math.sqrt(rate / (1 + shape)) / 2))
        centre = max(1.0, np.floor(rate))
        peak = max(
            _compute_log_term(centre, rate, shape), _compute_log_term(centre + 1, rate, shape)
        )
        total = 0.0
        for step in (-stride, stride):
            count, term = centre + max(step, 0.0), 0.0
            while count >= 1 and term > _NEGLIGIBLE_LOG:
                term = _compute_log_term(count, rate, shape) - peak
                total += math.exp(term)
                count += step
        logs[row] = peak + math.log(total * stride)
    return logs
