"""The accelerated proximal-gradient loop, in a diagonal metric."""

from collections.abc import Callable
from dataclasses import dataclass
from math import isfinite, sqrt
from typing import NamedTuple, Protocol

from smurfpy.arrays import EPSILON, Floats
from smurfpy.losses.likelihood import Point
from smurfpy.penalties.penalty import Penalty
from smurfpy.runtime.threads import raise_if_cancelled
from smurfpy.solvers.solver_state import MIN_STEP, Status

_STEP_GROWTH = 1.2
_MIN_TRUSTED_STEP = 1e-7  # a shorter step can vanish in rounding and appear optimal


class Smooth(Protocol):
    """A differentiable function; `magnitude` is the size of the sums behind its values."""

    @property
    def magnitude(self) -> float: ...

    def at(self, x: Floats) -> Point: ...

    def extrapolate(self, current: Point, previous: Point, momentum: float) -> Point:
        """The point at current + momentum (current - previous)."""


class Quadratic:
    """g'd + d'Hd / 2, for the move d from an anchor with gradient g."""

    magnitude = 0.0

    def __init__(self, anchor: Floats, gradient: Floats, dot: Callable[[Floats], Floats]) -> None:
        self.anchor, self.dot = Point(anchor, 0.0, gradient), dot

    def at(self, x: Floats) -> Point:
        return self._make_point(x, self.anchor.gradient + self.dot(x - self.anchor.x))

    def extrapolate(self, current: Point, previous: Point, momentum: float) -> Point:
        gradient = current.gradient + momentum * (current.gradient - previous.gradient)
        return self._make_point(current.x + momentum * (current.x - previous.x), gradient)

    def _make_point(self, x: Floats, gradient: Floats) -> Point:
        value = (x - self.anchor.x).dot(gradient + self.anchor.gradient) / 2
        return Point(x, float(value), gradient)


class Run(NamedTuple):
    point: Point
    objective: float
    residual: float
    status: Status
    iterations: int


@dataclass
class Accelerator:
    """Minimises smooth + alpha penalty. The step and the restart count carry over between runs."""

    penalty: Penalty
    metric: Floats
    step: float = 1.0
    tau: float = 0.5
    restarts: int = 0

    def run(
        self,
        smooth: Smooth,
        alpha: float,
        start: Point,
        maxiter: int,
        is_optimal: Callable[[Point, float, float], bool],
    ) -> Run:
        """Iterate until `is_optimal(point, objective, residual)`, which sees each iteration."""
        current = extrapolated = start
        objective = start.value + alpha * self.penalty.value(start.x)
        residual, weight, just_restarted = float("inf"), 1.0, False
        for iteration in range(1, maxiter + 1):
            raise_if_cancelled()
            rounding_error = 64 * EPSILON * (smooth.magnitude + abs(objective) + abs(current.value))
            accepted = self._backtrack(smooth, alpha, extrapolated, current.x, rounding_error)
            if accepted is None:
                return Run(current, objective, residual, Status.STEP_TOO_SMALL, iteration)
            trial, scaled_step, residual = accepted
            trial_objective = trial.value + alpha * self.penalty.value(trial.x)
            if is_optimal(trial, trial_objective, residual):
                return Run(trial, trial_objective, residual, Status.CONVERGED, iteration)
            if trial_objective > objective + rounding_error:
                if just_restarted:
                    return Run(current, objective, residual, Status.REPEATED_RESTART, iteration)
                extrapolated, weight, just_restarted = current, 1.0, True
                self.restarts += 1
                continue
            # Near the optimum rounding hides an increase, so test for an ascent direction.
            if weight > 1 and scaled_step.dot(trial.x - current.x) < 0:
                weight = 1.0
                self.restarts += 1
            next_weight = (1 + sqrt(1 + 4 * weight**2)) / 2
            extrapolated = trial
            if weight > 1:
                moved = smooth.extrapolate(trial, current, (weight - 1) / next_weight)
                extrapolated = moved if isfinite(moved.value) else trial
            current, objective, weight, just_restarted = trial, trial_objective, next_weight, False
        return Run(current, objective, residual, Status.ITERATION_LIMIT, maxiter)

    def _backtrack(
        self, smooth: Smooth, alpha: float, origin: Point, warm_start: Floats, rounding_error: float
    ) -> tuple[Point, Floats, float] | None:
        """The next proximal point, its move in the metric, and the optimality residual."""
        while self.step >= MIN_STEP:
            step, x = self.step, warm_start.copy()
            metric = self.metric / step
            self.penalty.prox(origin.x - origin.gradient / metric, metric, alpha, x)
            trial, move = smooth.at(x), x - origin.x
            scaled_step = metric * move
            size, slope = float(scaled_step.dot(move)), float(origin.gradient.dot(move))
            curvature = float(trial.gradient.dot(move)) - slope
            # Values decide for long moves; gradients still do once values are only rounding.
            below = trial.value <= origin.value + slope + size / 2 + rounding_error + 1e-6 * size
            descends = below and curvature <= 1.001 * size
            if isfinite(trial.value) and (descends or size <= 64 * EPSILON**2 * metric.dot(x * x)):
                if curvature <= size / 2:
                    self.step = min(step * _STEP_GROWTH, max(step, 1.0))
                trusted = step >= _MIN_TRUSTED_STEP or size > 1e-24 * metric.dot(x * x)
                return (
                    trial,
                    scaled_step,
                    sqrt(size * step) / min(step, 1.0) if trusted else float("inf"),
                )
            self.step *= self.tau
        return None
