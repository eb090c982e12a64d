"""Half the deviance of a batch of rows as a function of the linear predictor.

Values omit terms that do not depend on the predictor. The predictor passed in excludes the
offset and may be overwritten.
"""

from abc import ABC, abstractmethod
from typing import Protocol

import numpy as np
from scipy import special

from smurfpy.arrays import Bools, Floats
from smurfpy.families.elementary import exp, log1p
from smurfpy.runtime.jit import summing_kernel


class RowLoss(ABC):
    """A weighted sum over rows, with its first two derivatives in each row's predictor."""

    def __init__(self, y: Floats, weights: Floats, offset: Floats) -> None:
        self.y, self.weights, self.offset = y, weights, offset

    @abstractmethod
    def evaluate(self, predictor: Floats) -> tuple[float, Floats]:
        """The sum, which is not finite outside the link's domain, and each row's slope."""

    @abstractmethod
    def compute_curvature(self, predictor: Floats) -> Floats:
        """Each row's second derivative, or a positive substitute where the loss is not convex."""


class SquaredLoss(RowLoss):
    """w (y - eta)^2 / 2."""

    def evaluate(self, predictor: Floats) -> tuple[float, Floats]:
        predictor += self.offset
        predictor -= self.y
        slope = predictor * self.weights
        return float(slope @ predictor) / 2, slope

    def compute_curvature(self, predictor: Floats) -> Floats:
        return self.weights.copy()


class PowerLogLoss(RowLoss):
    """w (mu^(2-p) / (2-p) - y mu^(1-p) / (1-p)), with mu = exp(eta) and p from 1 to 2."""

    def __init__(self, y: Floats, weights: Floats, offset: Floats, power: float) -> None:
        self.rising, self.falling = 2.0 - power, 1.0 - power
        self.expected = weights * np.exp(self.rising * offset) if self.rising else weights.copy()
        self.observed = weights * y * np.exp(self.falling * offset) if self.falling else weights * y

    def _accumulate(self, predictor: Floats, up: float, down: float) -> tuple[float, float]:
        rates = self.rising or None, self.falling or None
        return _sum_power_terms(self.expected, self.observed, *rates, up, down, predictor)

    def evaluate(self, predictor: Floats) -> tuple[float, Floats]:
        gain, loss = self._accumulate(predictor, 1.0, 1.0)
        return gain / (self.rising or 1) - loss / (self.falling or 1), predictor

    def compute_curvature(self, predictor: Floats) -> Floats:
        self._accumulate(predictor, self.rising, self.falling)
        return predictor


@summing_kernel
def _sum_power_terms(
    expected: Floats,
    observed: Floats,
    rising: float | None,
    falling: float | None,
    up: float,
    down: float,
    predictor: Floats,
) -> tuple[float, float]:
    """Both parts' sums, in one pass that leaves `up` rise - `down` fall in `predictor`.

    A rate of 0 is passed as None, and the integral of its power is the predictor itself.
    """
    gain = loss = 0.0
    for row in range(len(predictor)):
        eta = predictor[row]
        rise = expected[row] if rising is None else expected[row] * exp(rising * eta)
        fall = observed[row] if falling is None else observed[row] * exp(falling * eta)
        gain += rise * eta if rising is None else rise
        loss += fall * eta if falling is None else fall
        predictor[row] = up * rise - down * fall
    return gain, loss


class LogisticLoss(RowLoss):
    """w (n log(1 + exp(eta)) - y eta): the logit (n = 1) and the log-link negative binomial."""

    def __init__(self, y: Floats, weights: Floats, offset: Floats, trials: Floats | float) -> None:
        self.offset = offset
        self.successes, self.failures = weights * y, weights * (trials - y)

    def evaluate(self, predictor: Floats) -> tuple[float, Floats]:
        predictor += self.offset
        return _sum_logistic_loss(self.successes, self.failures, predictor), predictor

    def compute_curvature(self, predictor: Floats) -> Floats:
        predictor += self.offset
        _compute_logistic_curvatures(self.successes, self.failures, predictor)
        return predictor


@summing_kernel
def _sum_logistic_loss(successes: Floats, failures: Floats, predictor: Floats) -> float:
    """The sum, in one pass that leaves the slopes in `predictor`."""
    total = 0.0
    for row in range(len(predictor)):
        eta, ones, zeros = predictor[row], successes[row], failures[row]
        # From the odds of the less likely outcome, neither tail cancels or overflows.
        odds = exp(-abs(eta))
        total += (ones + zeros) * log1p(odds) + (zeros if eta > 0 else -ones) * eta
        predictor[row] = (zeros - ones * odds if eta > 0 else zeros * odds - ones) / (1 + odds)
    return total


@summing_kernel
def _compute_logistic_curvatures(successes: Floats, failures: Floats, predictor: Floats) -> None:
    for row in range(len(predictor)):
        odds = exp(-abs(predictor[row]))
        predictor[row] = (successes[row] + failures[row]) * odds / ((1 + odds) * (1 + odds))


class ProbitLoss(RowLoss):
    """-w (y log Phi(eta) + (1 - y) log Phi(-eta))."""

    def _compute_outcome_terms(
        self, predictor: Floats
    ) -> list[tuple[Floats, Floats, Floats, Floats]]:
        predictor += self.offset
        log_density = -(predictor**2 + np.log(2 * np.pi)) / 2
        sides = []
        for fraction, point in ((self.y, predictor), (1 - self.y, -predictor)):
            log_probability = special.log_ndtr(point)
            sides.append(
                (
                    self.weights * fraction,
                    point,
                    log_probability,
                    np.exp(log_density - log_probability),
                )
            )
        return sides

    def evaluate(self, predictor: Floats) -> tuple[float, Floats]:
        (ones, _, log_one, ratio_one), (zeros, _, log_zero, ratio_zero) = (
            self._compute_outcome_terms(predictor)
        )
        return -float(ones @ log_one + zeros @ log_zero), zeros * ratio_zero - ones * ratio_one

    def compute_curvature(self, predictor: Floats) -> Floats:
        up, down = (
            w * ratio * (ratio + point)
            for w, point, _, ratio in self._compute_outcome_terms(predictor)
        )
        return np.maximum(up + down, 0.0)


class ExtremeValueLoss(RowLoss):
    """w ((1 - y) h - y log(1 - exp(-h))) with h = exp(eta): cloglog, and loglog mirrored."""

    def __init__(self, y: Floats, weights: Floats, offset: Floats, mirrored: bool) -> None:
        super().__init__(1 - y if mirrored else y, weights, offset)
        self.sign = -1.0 if mirrored else 1.0

    def _compute_hazard_terms(self, predictor: Floats) -> tuple[Floats, Floats, Floats]:
        hazard = np.exp(np.clip(self.sign * (predictor + self.offset), -700, 300))
        probability = -np.expm1(-hazard)
        return hazard, probability, hazard * np.exp(-hazard) / probability

    def evaluate(self, predictor: Floats) -> tuple[float, Floats]:
        hazard, probability, ratio = self._compute_hazard_terms(predictor)
        value = self.weights @ ((1 - self.y) * hazard - self.y * np.log(probability))
        return float(value), self.sign * self.weights * ((1 - self.y) * hazard - self.y * ratio)

    def compute_curvature(self, predictor: Floats) -> Floats:
        hazard, _, ratio = self._compute_hazard_terms(predictor)
        curvature = np.maximum(ratio * (ratio + hazard - 1), 0.0)
        return self.weights * ((1 - self.y) * hazard + self.y * curvature)


class LinkedFamily(Protocol):
    """The methods of `Family` that `GeneralLoss` calls."""

    def admits(self, predictor: Floats) -> Bools: ...
    def mean(self, predictor: Floats) -> Floats: ...
    def compute_mean_slope(self, predictor: Floats) -> Floats: ...
    def variance(self, mean: Floats, predictor: Floats) -> Floats: ...
    def error(self, y: Floats, mean: Floats, predictor: Floats) -> Floats: ...
    def compute_unit_deviance(self, y: Floats, mean: Floats, predictor: Floats) -> Floats: ...
    def compute_slope_drift(self, predictor: Floats, mean: Floats) -> Floats: ...


class GeneralLoss(RowLoss):
    """Any other pair of family and link, from its mean, variance and deviance."""

    def __init__(self, y: Floats, weights: Floats, offset: Floats, family: LinkedFamily) -> None:
        super().__init__(y, weights, offset)
        self.family = family

    def _compute_score(self, predictor: Floats) -> tuple[Floats, Floats, Floats]:
        """Each row's mean, slope and expected curvature."""
        mean, rate = self.family.mean(predictor), self.family.compute_mean_slope(predictor)
        gain = self.weights * rate / self.family.variance(mean, predictor)
        return mean, -gain * self.family.error(self.y, mean, predictor), gain * rate

    def evaluate(self, predictor: Floats) -> tuple[float, Floats]:
        predictor += self.offset
        if not self.family.admits(predictor).all():
            return np.inf, predictor
        mean, slope, _ = self._compute_score(predictor)
        return float(
            self.weights @ self.family.compute_unit_deviance(self.y, mean, predictor)
        ) / 2, slope

    def compute_curvature(self, predictor: Floats) -> Floats:
        predictor += self.offset
        mean, slope, expected = self._compute_score(predictor)
        observed = expected + slope * self.family.compute_slope_drift(predictor, mean)
        # Fisher scoring alone converges slowly where the two differ; a sum of observed
        # curvatures is exact but may be indefinite, so each row's is floored.
        return np.where(np.isfinite(observed), np.maximum(observed, 0.1 * expected), expected)
