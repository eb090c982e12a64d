"""Newton steps on latent Gaussian values, with the largest factor eliminated."""

from collections import deque

import numpy as np

from smurfpy.arrays import Floats
from smurfpy.losses.elimination import BlockGram, BlockInverse
from smurfpy.losses.latent import LatentSpace
from smurfpy.losses.likelihood import Likelihood, Point
from smurfpy.losses.rows import Batch, Rows
from smurfpy.solvers.solver_state import (
    MIN_STEP,
    SolverOptions,
    Status,
    Trace,
    compute_residual_unit,
)

_SECANT_PAIRS = 10


class LatentSolver:
    """Minimises deviance / 2 + sum(precision u^2) / 2. A Gram matrix is kept while it serves."""

    def __init__(self, space: LatentSpace, rows: Rows[Batch], loss: Likelihood, start: Floats):
        self.space, self.rows, self.loss = space, rows, loss
        self.point = self._evaluate(start)
        self._gram: BlockGram | None = None
        self._gram_columns = np.zeros(len(start), np.bool_)
        self.drift = 0.0  # the predictor's weighted root mean square move since the Gram matrix

    def invert(self, precision: Floats, max_drift: float) -> BlockInverse:
        """The inverse Hessian. Values of infinite precision are set to 0 and left out."""
        active, family = np.isfinite(precision), self.loss.family
        if self.point.x[~active].any():
            self.point = self._evaluate(self.point.x * active)
        if family.is_quadratic or (family.power == 2 and family.has_log_link):
            self.drift = 0.0  # the information does not depend on the fit
        if self._gram is None or self.drift > max_drift or (active & ~self._gram_columns).any():
            coefficients = self.space.expand(self.point.x)
            self._gram = self.space.compute_gram(self.rows, family, coefficients, active)
            self.drift = 0.0
        self._gram, self._gram_columns = self._gram.select(active), active
        return self._gram.invert(np.where(active, precision, 0.0))

    def step(self, inverse: BlockInverse, direction: Floats | None = None) -> float:
        """Search along a direction, by default Newton's. Returns the fraction taken."""
        start, precision = self.point, inverse.precision
        gradient = start.gradient + precision * start.x
        direction = -inverse.dot(gradient) if direction is None else direction
        objective = start.value + precision @ start.x**2 / 2
        fraction, slope = 1.0, float(gradient @ direction)
        rounding = 1e-13 * self.loss.magnitude * self.loss.count
        while fraction >= MIN_STEP:
            trial = self._evaluate(start.x + fraction * direction)
            if (
                trial.value + precision @ trial.x**2 / 2
                <= objective + fraction * slope / 4 + rounding
            ):
                curvature = (trial.gradient - start.gradient) @ (trial.x - start.x)
                self.drift += np.sqrt(abs(curvature) / self._compute_information(inverse))
                self.point = trial
                return fraction
            fraction /= 2
        return 0.0

    def solve(self, precision: Floats, options: SolverOptions) -> Trace:
        """Limited-memory BFGS, preconditioned by the inverse Hessian of an earlier point."""
        trace, count = Trace(options.verbose), self.loss.count
        inverse = self.invert(precision, 0.5)
        pairs: deque[tuple[Floats, Floats]] = deque(maxlen=_SECANT_PAIRS)
        for iteration in range(1, options.iteration_limit + 1):
            x, squares = self.point.x, inverse.precision
            gradient = self.point.gradient + squares * x
            direction = -_apply_secant_pairs(inverse, pairs, gradient)
            objective = (self.point.value + squares @ x**2 / 2) / count
            unit = compute_residual_unit(objective, self.loss.magnitude)
            residual = np.sqrt(abs(gradient @ direction) / count) / unit
            trace.record(objective, residual, 1.0)
            if residual <= options.tol or not (fraction := self.step(inverse, direction)):
                trace.status = (
                    Status.CONVERGED
                    if residual <= max(options.tol, 1e-6)
                    else Status.STEP_TOO_SMALL
                )
                break
            move, change = self.point.x - x, self.point.gradient + squares * self.point.x - gradient
            if fraction < 1 or iteration % _SECANT_PAIRS == 0 or self.drift > 0.5:
                inverse = self.invert(precision, 1e-3)
                pairs.clear()
            elif move @ change > 0:
                pairs.append((move, change))
        return trace

    def _evaluate(self, latent: Floats) -> Point:
        _, value, gradient = self.loss.at(self.space.expand(latent))
        value = value if np.isfinite(gradient.sum()) else np.inf
        return Point(
            latent, value * self.loss.count, self.space.collect(gradient) * self.loss.count
        )

    def _compute_information(self, inverse: BlockInverse) -> float:
        """The rows' total, over the square of the predictor's unit where the link has one."""
        family = self.loss.family
        if self.loss.has_intercept and (family.has_log_link or family.name == "Binomial"):
            return float(inverse.gram.core[0, 0])
        return 2 * self.loss.baseline * self.loss.count or 1.0


def _apply_secant_pairs(
    inverse: BlockInverse, pairs: deque[tuple[Floats, Floats]], gradient: Floats
) -> Floats:
    multipliers = []
    for move, change in reversed(pairs):
        multipliers.append(move @ gradient / (move @ change))
        gradient = gradient - multipliers[-1] * change
    product = inverse.dot(gradient)
    for (move, change), multiplier in zip(pairs, reversed(multipliers), strict=True):
        product += (multiplier - change @ product / (move @ change)) * move
    return product
