"""Minimise a quadratic model of the loss plus the penalty.

Proximal steps split and merge clusters; Newton steps on the clusters finish exactly.
"""

from math import sqrt
from typing import NamedTuple

from smurfpy.arrays import EPSILON, Floats
from smurfpy.losses.likelihood import Point
from smurfpy.penalties.edges import Edges
from smurfpy.penalties.penalty import Penalty
from smurfpy.solvers.accelerated import Accelerator, Quadratic
from smurfpy.solvers.clusters import ClusterStep
from smurfpy.solvers.secant import SecantHessian
from smurfpy.solvers.solver_state import Status

_MAX_ROUNDS = 40
_MIN_STEPS = 3
_MAX_STEPS = 150


class Proposal(NamedTuple):
    """`point` has the model's value, less the anchor's, and its gradient.

    `distance` is the move's length in the Hessian; `residual` is the model's own.
    """

    point: Point
    distance: float
    residual: float
    status: Status


class QuadraticModel:
    def __init__(self, hessian: SecantHessian, penalty: Penalty, step: float, tau: float) -> None:
        self.hessian, self.penalty = hessian, penalty
        self.accelerator = Accelerator(penalty, penalty.metric(self.hessian.diagonal), step, tau)
        self.cluster_step = ClusterStep(self.hessian, penalty, self.accelerator.metric)
        self._step_cost = hessian.base.cost + 100 * len(penalty.edges.head) + 3e5

    def minimise(
        self, anchor: Point, alpha: float, edges: Edges, tolerance: float, forcing: float
    ) -> Proposal:
        """Solve to `tolerance`, or to the fraction `forcing` of the step length.

        The proposal is always a proximal point, so its ties and zeros are exact.
        """
        hessian = self.hessian
        origin, gradient = hessian.shift_intercept(anchor.x, 1), hessian.gradient(anchor.gradient)
        model = Quadratic(origin, gradient, hessian.dot)

        def measure_step(point: Point) -> float:
            return sqrt(abs((point.x - origin).dot(point.gradient - gradient)))

        def is_optimal(point: Point, _: float, residual: float) -> bool:
            return residual <= tolerance / 4 or residual <= forcing * measure_step(point)

        point, objective = model.anchor, alpha * self.penalty.value(origin)
        budget = 2.0 * _MIN_STEPS
        for _ in range(_MAX_ROUNDS):
            # Factorise only once proximal steps have cost as much as that would.
            if self.penalty.has_moving_edges:
                edges = self.penalty.find_edges(point.x).at(alpha).drop_free()
            labels = self.penalty.clusters(point.x, edges)
            relative_cost = self.cluster_step.cost(labels, alpha) / self._step_cost
            relative_cost *= min(1.0, 3 * sqrt(self.accelerator.step))  # short steps achieve little
            if relative_cost <= budget:
                x = self.cluster_step.propose(point, labels, alpha, edges)
                point, budget = self._backtrack(model, point, objective, alpha, x), 0.0
            steps = int(min(max(relative_cost - budget + 1, _MIN_STEPS), _MAX_STEPS))
            run = self.accelerator.run(model, alpha, point, steps, is_optimal)
            point, objective, budget = run.point, run.objective, budget + steps + _MIN_STEPS
            if run.status != Status.ITERATION_LIMIT:
                break
        moved = point.gradient + hessian.means * point.gradient[0]
        proposed = Point(hessian.shift_intercept(point.x, -1), point.value, moved)
        return Proposal(proposed, measure_step(point), run.residual, run.status)

    def _backtrack(
        self, model: Quadratic, point: Point, objective: float, alpha: float, x: Floats | None
    ) -> Point:
        if x is None:
            return point
        trial, allowed = model.at(x), objective + 64 * EPSILON * (abs(objective) - point.value)
        for _ in range(8):  # group norms are not quadratic, so a full step can overshoot
            if trial.value + alpha * self.penalty.value(trial.x) <= allowed:
                return trial
            trial = model.extrapolate(point, trial, -0.4)
        return point
