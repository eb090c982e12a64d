"""Proximal Newton: solve a quadratic model, search along the move, repeat."""

from math import inf, isfinite

from smurfpy.arrays import Floats
from smurfpy.losses.hessians import DenseHessian
from smurfpy.losses.likelihood import Likelihood, Point
from smurfpy.penalties.penalty import Penalty
from smurfpy.solvers.quadratic_model import Proposal, QuadraticModel
from smurfpy.solvers.secant import SecantHessian
from smurfpy.solvers.solver_state import (
    MIN_STEP,
    SolverOptions,
    Status,
    Trace,
    compute_residual_unit,
    compute_rounding_residual,
)

_SLOW_CONTRACTION = 0.2  # an old Hessian is kept while each move is this much shorter
_STALL_TOLERANCE = (
    1e-6  # a residual that stops falling below this is rounding, and costs under 1e-12
)
_FORCING = 3e-3  # a model is solved to this fraction of its step length


class Newton:
    """Each call of `solve` starts from the last one's point and Hessian."""

    def __init__(
        self, loss: Likelihood, penalty: Penalty, options: SolverOptions, start: Floats
    ) -> None:
        self.loss, self.penalty, self.options = loss, penalty, options
        self.point = loss.at(start)
        self.step = options.step or 1.0
        self._model: QuadraticModel | None = None
        self._is_fresh = False
        self._measured_value = self.point.value

    def solve(self, alpha: float) -> tuple[Floats, Trace]:
        options, trace = self.options, Trace(self.options.verbose)
        edges = self.penalty.edges.at(alpha).drop_free()
        previous, is_exact = inf, self.loss.family.is_quadratic
        # A squared loss is its own model, so a path needs the rows only for its first alpha.
        trusts_model = is_exact and self._model is not None
        for _ in range(options.iteration_limit):
            model, point = self._get_model(), self.point
            objective = point.value + alpha * self.penalty.value(point.x)
            unit = compute_residual_unit(objective, self.loss.magnitude)
            tolerance = options.tol * unit + compute_rounding_residual(
                point.x, model.hessian.base.raw_diagonal
            )
            model.accelerator.restarts = 0
            proposal = model.minimise(
                point, alpha, edges, tolerance, 1e-6 if is_exact else _FORCING
            )
            self.step = model.accelerator.step
            trace.restarts += model.accelerator.restarts
            residual, is_fresh = max(proposal.distance, proposal.residual), self._is_fresh
            trace.record(objective, residual / unit, self.step)
            is_stuck = proposal.status == Status.REPEATED_RESTART and not proposal.distance
            stalled = (
                is_fresh
                and (is_stuck or previous <= residual)
                and residual <= _STALL_TOLERANCE * unit
            )
            if stalled or (residual <= tolerance and (is_fresh or residual <= previous / 2)):
                trace.status = Status.CONVERGED
                return self._restrict_to_domain(proposal.point.x), trace
            if (is_stuck and is_fresh) or proposal.status == Status.STEP_TOO_SMALL:
                trace.status = proposal.status
                break
            value = point.value + proposal.point.value
            if trusts_model and value > 1e-4 * self._measured_value:
                self.point = proposal.point._replace(value=value)
            elif not self._search_line(proposal, alpha, objective):
                if is_fresh:
                    trace.status = Status.STEP_TOO_SMALL
                    break
                self._model = None
                continue
            if not is_exact:
                self._update_hessian(model, point, residual / unit, residual / previous)
            previous = residual
        return self.point.x.copy(), trace

    def change_penalty(self, penalty: Penalty) -> None:
        self.penalty = penalty
        if self._model is not None:
            self._model = QuadraticModel(self._model.hessian, penalty, self.step, self.options.tau)

    def _get_model(self) -> QuadraticModel:
        if self._model is None:
            hessian = SecantHessian(self.loss.compute_hessian(self.point.x))
            self._model = QuadraticModel(hessian, self.penalty, self.step, self.options.tau)
            self._is_fresh = True
        return self._model

    def _update_hessian(
        self, model: QuadraticModel, start: Point, move: float, contraction: float
    ) -> None:
        """After a move, correct the Hessian, or drop it if recomputing it is cheaper."""
        self._is_fresh, hessian = False, model.hessian
        is_cheap = not isinstance(hessian.base, DenseHessian) and move > 1e-4
        if is_cheap or contraction > _SLOW_CONTRACTION or hessian.is_full:
            self._model = None
        elif move > 1e-6:  # rounding would dominate the correction from a shorter step
            hessian.correct(self.point.x - start.x, self.point.gradient - start.gradient)

    def _search_line(self, proposal: Proposal, alpha: float, objective: float) -> bool:
        """Move towards the proposal. An old Hessian permits only the full step."""
        start, fraction, x = self.point, 1.0, proposal.point.x
        while fraction >= MIN_STEP:
            trial = self.loss.at(x)
            if self._is_sufficient_decrease(
                start, trial, alpha, objective, fraction, proposal.distance**2
            ):
                self.point, self._measured_value = trial, trial.value
                if fraction < 1:
                    self._model = None
                return True
            if not self._is_fresh:
                break
            fraction *= self.options.tau
            x = start.x + fraction * (proposal.point.x - start.x)
        return False

    def _is_sufficient_decrease(
        self,
        start: Point,
        trial: Point,
        alpha: float,
        objective: float,
        fraction: float,
        gain: float,
    ) -> bool:
        if not isfinite(trial.value + trial.gradient.sum()):
            return False
        if fraction * gain > 1e-7 * self.loss.magnitude:
            return (
                trial.value + alpha * self.penalty.value(trial.x)
                <= objective - 1e-4 * fraction * gain
            )
        # The decrease is below rounding error, but it holds if the true curvature along
        # the move is under twice the model's.
        curvature = (trial.gradient - start.gradient).dot(trial.x - start.x)
        return bool(curvature <= 1.9 * fraction * gain + 1e-30 * self.loss.magnitude)

    def _restrict_to_domain(self, x: Floats) -> Floats:
        if self.loss.family.has_bounded_domain and not isfinite(self.loss.at(x).value):
            return self.point.x.copy()
        return x
