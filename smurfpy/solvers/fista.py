"""The accelerated proximal-gradient loop on the likelihood itself."""

from smurfpy.arrays import Floats
from smurfpy.losses.likelihood import Likelihood, Point
from smurfpy.penalties.penalty import Penalty
from smurfpy.solvers.accelerated import Accelerator
from smurfpy.solvers.secant import Centring
from smurfpy.solvers.solver_state import (
    SolverOptions,
    Trace,
    compute_residual_unit,
    compute_rounding_residual,
)


class _Centred:
    """The loss in centred coordinates."""

    def __init__(self, loss: Likelihood, centring: Centring) -> None:
        self.loss, self.centring, self.magnitude = loss, centring, loss.magnitude

    def at(self, x: Floats) -> Point:
        _, value, gradient = self.loss.at(self.centring.shift_intercept(x, -1))
        return Point(x, value, self.centring.gradient(gradient))

    def extrapolate(self, current: Point, previous: Point, momentum: float) -> Point:
        return self.at(current.x + momentum * (current.x - previous.x))


class Fista:
    """Each call of `solve` starts from the last one's point."""

    def __init__(
        self, loss: Likelihood, penalty: Penalty, options: SolverOptions, start: Floats
    ) -> None:
        self.loss, self.penalty, self.options, self.x = loss, penalty, options, start
        self.step = options.step or 1.0

    def solve(self, alpha: float) -> tuple[Floats, Trace]:
        options, trace = self.options, Trace(self.options.verbose)
        hessian = self.loss.compute_hessian(self.x, dense=False)
        centring = Centring(hessian)
        smooth = _Centred(self.loss, centring)
        accelerator = Accelerator(
            self.penalty, self.penalty.metric(centring.diagonal), self.step, options.tau
        )

        def is_optimal(point: Point, objective: float, residual: float) -> bool:
            unit = compute_residual_unit(objective, smooth.magnitude)
            trace.record(objective, residual / unit, accelerator.step)
            return residual <= options.tol * unit + compute_rounding_residual(
                point.x, hessian.raw_diagonal
            )

        start = smooth.at(centring.shift_intercept(self.x, 1))
        run = accelerator.run(smooth, alpha, start, options.iteration_limit, is_optimal)
        if not trace.history:
            trace.record(run.objective, run.residual, accelerator.step)
        trace.status, trace.restarts = run.status, accelerator.restarts
        self.x, self.step = centring.shift_intercept(run.point.x, -1), accelerator.step
        return self.x.copy(), trace
