"""Calibrate a discriminant's probabilities on held-out rows.

The training scores are better separated than new rows' are, so the classifier's log likelihoods
are too large. One scale, the inverse of a temperature, corrects them; at 0 the priors remain.
"""

from collections.abc import Callable, Collection
from functools import cached_property
from math import exp, log, sqrt
from typing import NamedTuple

import numpy as np

from smurfpy.arrays import Floats, Ints, Matrixlike
from smurfpy.discriminant.features import project
from smurfpy.discriminant.fit import DiscriminantFit, DiscriminantProblem
from smurfpy.runtime.jit import kernel
from smurfpy.runtime.threads import thread_map
from smurfpy.tuning.folds import Split

_MIN_PROBABILITY = 1e-12  # for a class that a fold's training rows lack
_PSEUDO_ERRORS = 0.5  # rows' worth of label smoothing, so that no errors give a finite scale
_MIN_STANDARD_ERRORS = 0.1  # of the scale at 0; a positive scale keeps the ranking of the rows
_MAX_NEWTON_STEPS = 100


class HeldOutPrediction(NamedTuple):
    """Rows by the classes that a fold has trained on. `codes` is -1 for any other class."""

    log_likelihoods: Floats
    log_priors: Floats
    codes: Ints
    converged: bool


class DiscriminantFold:
    """Predicts held-out rows. Its problem is set up on the thread that first uses it."""

    def __init__(
        self,
        full: DiscriminantProblem,
        build_problem: Callable[[Ints], DiscriminantProblem],
        codes: Ints,
        split: Split,
    ) -> None:
        self.full, self.build_problem, self.codes = full, build_problem, codes
        self.train, self.test = np.flatnonzero(split.train), np.flatnonzero(split.test)
        self._last_fit: DiscriminantFit | None = None

    @cached_property
    def problem(self) -> DiscriminantProblem:
        return self.build_problem(self.train)

    @cached_property
    def _held_out_codes(self) -> Ints:
        is_actual = self.problem.features.present == self.codes[self.test, None]
        return np.where(is_actual.any(axis=1), is_actual.argmax(axis=1), -1)

    @cached_property
    def _held_out_columns(self) -> Matrixlike:
        return self.problem.features.columns[:, self.test]

    def _project(self, fit: DiscriminantFit) -> Floats:
        features = self.problem.features
        columns, indices = features.columns, features.kept[fit.support]
        slopes = fit.coefficients * features.scales[fit.support, None]
        if columns.shape[0] < columns.shape[1]:  # tall: most columns, at every alpha
            scores = project(self._held_out_columns, indices, slopes)
        else:
            scores = columns[indices][:, self.test].T @ slopes
        return scores - features.means[fit.support] @ slopes

    def predict(
        self, alpha: float | None, empty: Collection[int], warm_start: bool = True
    ) -> HeldOutPrediction:
        """`empty` has the directions without a penalised feature in the fit to all the rows.

        Features enter sooner on fewer rows. Without `empty`, a fold's good score could choose an
        alpha at which the final fit has lost a direction.
        """
        features, start = self.problem.features, self._last_fit if warm_start else None
        if alpha is not None:
            alpha = self.problem.convert_alpha(alpha, self.full)
        fit = self._last_fit = self.problem.fit(alpha, False, empty, start)
        likelihood = fit.classifier.remove_priors(features.counts)
        return HeldOutPrediction(
            self._project(fit) @ likelihood.weights + likelihood.intercepts,
            np.log(features.counts / len(self.train)),
            self._held_out_codes,
            fit.converged,
        )


def estimate_scale(
    folds: list[DiscriminantFold], alpha: float | None, fit: DiscriminantFit
) -> float:
    """The scale for `fit`. Cold starts make it independent of how `alpha` was chosen."""
    empty = fit.empty_directions
    return fit_scale(list(thread_map(lambda fold: fold.predict(alpha, empty, False), folds)))


def fit_scale(predictions: list[HeldOutPrediction]) -> float:
    """Minimise the smoothed log loss of all folds, which is convex in the scale."""
    smoothing = _PSEUDO_ERRORS / (1 + sum(len(prediction.codes) for prediction in predictions))

    def compute_derivatives(scale: float) -> tuple[float, float]:
        terms = [_compute_derivatives(*fold[:3], scale, smoothing) for fold in predictions]
        return sum(term[0] for term in terms), sum(term[1] for term in terms)

    if not (information := compute_derivatives(0.0)[1]) > 0:  # no fold has a direction
        return _MIN_STANDARD_ERRORS
    scale = low = _MIN_STANDARD_ERRORS / sqrt(information)
    high = np.inf
    for _ in range(_MAX_NEWTON_STEPS):
        slope, curvature = compute_derivatives(scale)
        low, high = (scale, high) if slope < 0 else (low, scale)
        if high == low or not curvature > 0:
            break
        step = -slope / curvature
        if abs(step) <= 1e-6 * scale:
            return scale + step
        scale = scale + step if low < scale + step < high else (low + high) / 2
    return scale


def compute_losses(prediction: HeldOutPrediction, scale: float) -> tuple[float, float]:
    """The mean deviance and the error rate."""
    logits = scale * prediction.log_likelihoods + prediction.log_priors
    return _average_losses(logits, prediction.codes)


@kernel
def _average_losses(logits: Floats, codes: Ints) -> tuple[float, float]:
    deviance, error_count = 0.0, 0
    for row in range(len(codes)):
        best, total = 0, 0.0
        for index in range(logits.shape[1]):
            if logits[row, index] > logits[row, best]:
                best = index
        for index in range(logits.shape[1]):
            total += exp(logits[row, index] - logits[row, best])
        odds = exp(logits[row, codes[row]] - logits[row, best]) if codes[row] >= 0 else 0.0
        deviance -= 2 * log(max(odds / total, _MIN_PROBABILITY))
        error_count += best != codes[row]
    return deviance / len(codes), error_count / len(codes)


@kernel
def _compute_derivatives(
    log_likelihoods: Floats, log_priors: Floats, codes: Ints, scale: float, smoothing: float
) -> tuple[float, float]:
    """Of the log loss in `scale`, with the fraction `smoothing` of each label set to the priors."""
    slope = curvature = 0.0
    priors = np.exp(log_priors)
    for row in range(len(codes)):
        if codes[row] < 0:
            continue
        largest, actual = -np.inf, log_likelihoods[row, codes[row]]
        for index in range(len(priors)):
            largest = max(largest, scale * log_likelihoods[row, index] + log_priors[index])
        total = first = second = 0.0
        for index in range(len(priors)):
            odds = exp(scale * log_likelihoods[row, index] + log_priors[index] - largest)
            difference = log_likelihoods[row, index] - actual
            total += odds
            first += odds * difference
            second += odds * difference**2
            slope -= smoothing * priors[index] * difference
        slope += first / total
        curvature += second / total - (first / total) ** 2
    return slope, curvature
