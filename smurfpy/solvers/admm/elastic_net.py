"""Minimise x'Ax/2 - d'x + sum(costs |x|) exactly, by working sets and a polish on the support.

The iterative loop only has to find the signs: given those, the optimum solves a linear system.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import isfinite
from typing import Literal, NamedTuple

import numpy as np

from smurfpy.arrays import Floats, Ints
from smurfpy.losses.likelihood import Point
from smurfpy.penalties.lasso import Lasso
from smurfpy.runtime.jit import kernel
from smurfpy.runtime.threads import raise_if_cancelled
from smurfpy.solvers.accelerated import Accelerator, Quadratic
from smurfpy.solvers.admm.loop import STEADY_ROUNDS, Loop
from smurfpy.solvers.admm.polish import PolishResult, descend, polish
from smurfpy.solvers.admm.systems import Curvature, Solve

type Method = Literal["admm", "fista"]

METHODS = ("admm", "fista")
_MIN_CANDIDATES = 30
_MAX_POLISH_FAILURES = 3  # failed polishes before the slower, more robust descent
_MAX_WORKING_SETS = 200
_SLACK = 1e-11  # of optimality, relative to the largest entry of d


class WorkingSet(NamedTuple):
    """A working set: its columns, and A on them."""

    columns: Ints
    curvature: Curvature


class ElasticNetSolution(NamedTuple):
    """
    Attributes
    ----------
    negative_gradient : d - Ax, which is the multiplier z at the optimum.
    optimality : the largest violation of the optimality conditions, relative to d.
    support, solve : the columns of the polish and solves with A on them, if it succeeded.
    """

    x: Floats
    negative_gradient: Floats
    value: float
    optimality: float
    converged: bool
    working_set: WorkingSet | None = None
    support: Ints | None = None
    solve: Solve | None = None


@dataclass
class ElasticNet:
    """Solves for any d and costs with one A. `maxiter` bounds the rounds of each solve."""

    curvature: Curvature
    loop: Loop
    method: Method = "admm"
    maxiter: int = 100_000

    def __post_init__(self) -> None:
        diagonal = self.curvature.diagonal
        self._units = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))

    def solve(
        self, linear: Floats, costs: Floats, warm: ElasticNetSolution | None = None
    ) -> ElasticNetSolution:
        """Solve on a working set, check every column, and repeat."""
        scale = _compute_max_ratio(linear, self._units)
        x, working_set = (
            (np.zeros(len(linear)), None) if warm is None else (warm.x, warm.working_set)
        )
        result, last_round = PolishResult(x, True), self.loop.rounds + self.maxiter
        for _ in range(_MAX_WORKING_SETS):
            raise_if_cancelled()
            if working_set is not None:
                columns, remaining_rounds = working_set.columns, last_round - self.loop.rounds
                slack = _SLACK * scale * self._units[columns]
                result = self._solve_working_set(
                    working_set.curvature,
                    linear[columns],
                    costs[columns],
                    x[columns],
                    slack,
                    remaining_rounds,
                )
                x = np.zeros(len(linear))
                x[columns] = result.x
            negative_gradient = linear - self.curvature.dot(x)
            value, max_violation, priority = _evaluate_optimality(
                x, negative_gradient, linear, costs, self._units
            )
            is_done = max_violation <= 2 * _SLACK * scale
            if not is_done and working_set is not None and result.converged:
                # The loop may have met looser tolerances of its own: then only new columns count.
                is_done = _get_max_outside(priority, working_set.columns) <= _SLACK * scale
            if is_done or not result.converged:
                break
            working_set = self._select_working_set(priority)
        is_done = is_done and isfinite(value)
        support = (
            None
            if working_set is None or result.support is None
            else working_set.columns[result.support]
        )
        return ElasticNetSolution(
            x,
            negative_gradient,
            value,
            max_violation / (scale or 1),
            is_done,
            working_set,
            support,
            result.solve,
        )

    def warm_start(self, columns: Ints, values: Floats) -> ElasticNetSolution | None:
        """A guess that is zero off some columns, in the form that `solve` starts from."""
        if not values.any():
            return None
        x = np.zeros(len(self._units))
        x[columns] = values
        return ElasticNetSolution(
            x, x, np.inf, np.inf, False, WorkingSet(columns, self.curvature.take(columns))
        )

    def duality_gap(
        self, solution: ElasticNetSolution, linear: Floats, costs: Floats, base: float
    ) -> float:
        """A bound on the excess value, where base + x'Ax/2 - d'x is a sum of squares.

        The dual point is the residual, made orthogonal to the free columns and scaled to be
        feasible for the others.
        """
        x, negative_gradient, free = (
            solution.x.copy(),
            solution.negative_gradient,
            np.flatnonzero(costs == 0),
        )
        step = self.curvature.take(free).make_exact_solver()(negative_gradient[free])
        gap = abs(float(negative_gradient[free] @ step)) / 2
        x[free] += step
        negative_gradient, bound = linear - self.curvature.dot(x), costs > 0
        fraction = 1 / max(
            1.0, float((np.abs(negative_gradient[bound]) / costs[bound]).max(initial=0.0))
        )
        squares = max(base - float((linear + negative_gradient) @ x) / 2, 0.0)
        slackness = float(costs @ np.abs(x) - fraction * negative_gradient[bound] @ x[bound])
        return gap + (1 - fraction) ** 2 * squares + max(slackness, 0.0)

    def _select_working_set(self, priority: Floats) -> WorkingSet:
        active_count = int(np.count_nonzero(priority == np.inf))
        count = min(active_count + max(_MIN_CANDIDATES, active_count), len(priority))
        columns = np.sort(np.argpartition(priority, -count)[-count:])
        return WorkingSet(columns, self.curvature.take(columns))

    def _solve_working_set(
        self,
        curvature: Curvature,
        linear: Floats,
        costs: Floats,
        start: Floats,
        slack: Floats,
        maxiter: int,
    ) -> PolishResult:
        result: PolishResult | None = None
        tries = 0

        def finish(x: Floats) -> bool:
            nonlocal result, tries
            result, tries = polish(curvature, linear, costs, x, slack), tries + 1
            if result is None and tries >= _MAX_POLISH_FAILURES:
                result = descend(curvature, linear, costs, x, slack)
            return result is not None

        if (start.any() or not costs.any()) and finish(start):
            assert result is not None
            return result
        negative_gradient = linear - curvature.dot(start)
        if self.method == "admm":
            multiplier = np.clip(negative_gradient, -costs, costs)
            run = self.loop.run(curvature, linear, costs, (start, multiplier), maxiter, finish)
            return result or PolishResult(run.y, run.converged)
        last = self._accelerate(
            curvature, Point(start, 0.0, -negative_gradient), costs, maxiter, finish
        )
        return result or last

    def _accelerate(
        self,
        curvature: Curvature,
        start: Point,
        costs: Floats,
        maxiter: int,
        finish: Callable[[Floats], bool],
    ) -> PolishResult:
        """The accelerated proximal-gradient loop instead of ADMM."""
        signs, steady = np.sign(start.x), 0
        penalty, smooth = Lasso(costs), Quadratic(start.x, start.gradient, curvature.dot)
        metric = penalty.metric(curvature.diagonal)

        def is_optimal(point: Point, objective: float, residual: float) -> bool:
            nonlocal signs, steady
            last, signs = signs, np.sign(point.x)
            steady = steady + 1 if np.array_equal(last, signs) else 0
            has_stopped = residual <= self.loop.rel_tol * np.sqrt(metric @ point.x**2)
            return ((has_stopped or steady == STEADY_ROUNDS) and finish(point.x)) or has_stopped

        run = Accelerator(penalty, metric).run(smooth, 1.0, start, maxiter, is_optimal)
        self.loop.rounds += run.iterations
        return PolishResult(run.point.x, run.status == 0)


@kernel
def _compute_max_ratio(linear: Floats, units: Floats) -> float:
    largest = 0.0
    for index in range(len(linear)):
        largest = max(largest, abs(linear[index]) / units[index])
    return largest


@kernel
def _evaluate_optimality(
    x: Floats, negative_gradient: Floats, linear: Floats, costs: Floats, units: Floats
) -> tuple[float, float, Floats]:
    """The value, the worst violation of optimality, and each column's working-set priority."""
    value, max_violation, priority = 0.0, 0.0, np.empty(len(x))
    for index in range(len(x)):
        if x[index] == 0:
            violation = (abs(negative_gradient[index]) - costs[index]) / units[index]
            priority[index] = violation if costs[index] > 0 else np.inf
        else:
            cost = costs[index] if x[index] > 0 else -costs[index]
            value += x[index] * (cost - (linear[index] + negative_gradient[index]) / 2)
            violation, priority[index] = abs(negative_gradient[index] - cost) / units[index], np.inf
        max_violation = max(max_violation, violation)
    return value, max_violation, priority


def _get_max_outside(priority: Floats, columns: Ints) -> float:
    outside = priority.copy()
    outside[columns] = 0.0
    return float(outside.max())
