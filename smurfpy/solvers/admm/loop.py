"""The ADMM loop for x'Ax/2 - d'x + sum(costs |y|), subject to x = y."""

from collections.abc import Callable
from dataclasses import dataclass
from math import sqrt
from typing import NamedTuple

from smurfpy.arrays import Floats
from smurfpy.runtime.jit import kernel
from smurfpy.runtime.threads import raise_if_cancelled
from smurfpy.solvers.admm.systems import Curvature

STEADY_ROUNDS = 3  # for which the signs must hold before a polish is tried
_RELAXATION = 1.6
_BALANCE_EVERY = 10
_MAX_BALANCES = 30


class Iterate(NamedTuple):
    x: Floats
    y: Floats
    z: Floats
    converged: bool


@dataclass
class Loop:
    """`mu` and the count of `rounds` carry over between runs.

    An `adaptive` loop over-relaxes, and moves mu to balance the relative residuals.
    """

    mu: float
    abs_tol: float = 0.0
    rel_tol: float = 1e-12
    adaptive: bool = True
    verbose: bool = False
    rounds: int = 0

    def run(
        self,
        curvature: Curvature,
        linear: Floats,
        costs: Floats,
        start: tuple[Floats, Floats],
        maxiter: int,
        finish: Callable[[Floats], bool] | None = None,
    ) -> Iterate:
        """Iterate from y and z. `finish` sees y whenever its signs settle, and may end the run."""
        y, z = start[0].copy(), start[1].copy()
        x, right, solve = y, linear + self.mu * y - z, curvature.make_solver(self.mu)
        floor, relaxation = sqrt(len(y)) * self.abs_tol, _RELAXATION if self.adaptive else 1.0
        steady = balances = 0
        for count in range(1, maxiter + 1):
            x = solve(right)
            primal, dual, x_size, y_size, z_size, flips = _update(
                x, y, z, right, linear, costs, self.mu, relaxation
            )
            self.rounds += 1
            primal_bound = floor + self.rel_tol * max(x_size, y_size)
            dual_bound = floor + self.rel_tol * (z_size if self.adaptive else y_size)
            if self.verbose:
                print(
                    f"round {self.rounds:>5}  primal {primal:.2e} (stop {primal_bound:.2e})  "
                    f"dual {dual:.2e} (stop {dual_bound:.2e})  mu {self.mu:.3g}"
                )
            steady = 0 if flips else steady + 1
            has_stopped = primal <= primal_bound and dual <= dual_bound
            if (finish and (has_stopped or steady == STEADY_ROUNDS) and finish(y)) or has_stopped:
                return Iterate(x, y, z, True)
            if count % _BALANCE_EVERY:
                continue
            raise_if_cancelled()
            if self.adaptive and balances < _MAX_BALANCES and primal * z_size > 0:
                ratio = primal * z_size / max(dual * y_size, 1e-300)
                if not 1 / 3 <= ratio <= 3:
                    self.mu *= min(max(sqrt(ratio), 0.2), 5.0)
                    right, solve = linear + self.mu * y - z, curvature.make_solver(self.mu)
                    balances += 1
        return Iterate(x, y, z, False)


@kernel
def _update(
    x: Floats,
    y: Floats,
    z: Floats,
    right: Floats,
    linear: Floats,
    costs: Floats,
    mu: float,
    relaxation: float,
) -> tuple[float, float, float, float, float, int]:
    """Move y, z and the next right side. Gives both residuals, three norms and the sign changes."""
    primal = dual = x_size = y_size = z_size = 0.0
    flips = 0
    for index in range(len(x)):
        old = y[index]
        relaxed = relaxation * x[index] + (1 - relaxation) * old
        target = relaxed + z[index] / mu
        excess = abs(target) - costs[index] / mu
        new = 0.0 if excess <= 0 else excess if target > 0 else -excess
        y[index] = new
        z[index] += mu * (relaxed - new)
        right[index] = linear[index] + mu * new - z[index]
        flips += costs[index] > 0 and ((new > 0) != (old > 0) or (new < 0) != (old < 0))
        primal += (x[index] - new) ** 2
        dual += (new - old) ** 2
        x_size += x[index] ** 2
        y_size += new**2
        z_size += z[index] ** 2
    return sqrt(primal), mu * sqrt(dual), sqrt(x_size), sqrt(y_size), sqrt(z_size), flips
