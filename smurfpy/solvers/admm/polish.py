"""Finish an elastic net exactly, from a guess whose signs are nearly right.

`slack` is how far each optimality condition may be missed.
"""

from typing import NamedTuple

import numpy as np

from smurfpy.arrays import Floats, Ints
from smurfpy.runtime.jit import kernel
from smurfpy.runtime.threads import raise_if_cancelled
from smurfpy.solvers.admm.systems import Curvature, Solve

_POLISH_TRIES = 8
_MAX_DESCENTS = 500
_ON_SUPPORT = 1e3  # times the slack, for the rounding of an ill-conditioned solve


class PolishResult(NamedTuple):
    x: Floats
    converged: bool
    support: Ints | None = None
    solve: Solve | None = None


def polish(
    curvature: Curvature, linear: Floats, costs: Floats, guess: Floats, slack: Floats
) -> PolishResult | None:
    """Solve as if the signs of the guess were right, and correct those that then prove wrong."""
    signs = np.where(costs == 0, 1.0, np.sign(guess))
    for _ in range(_POLISH_TRIES):
        support, right = _build_signed_system(signs, linear, costs)
        solve, x = curvature.take(support).make_exact_solver(), np.zeros(len(signs))
        x[support] = solve(right)
        changes, is_solved = _correct_signs(signs, x, linear - curvature.dot(x), costs, slack)
        if not changes:
            return PolishResult(x, True, support, solve) if is_solved else None
    return None


def descend(
    curvature: Curvature, linear: Floats, costs: Floats, guess: Floats, slack: Floats
) -> PolishResult | None:
    """Change one sign at a time, always downhill. Unlike `polish`, this copes with a singular A."""
    x, signs = guess.copy(), np.where(costs == 0, 1.0, np.sign(guess))
    for _ in range(min(10 * len(x), _MAX_DESCENTS)):
        raise_if_cancelled()
        support, right = _build_signed_system(signs, linear - curvature.dot(x), costs)
        step = curvature.take(support).make_exact_solver()(right)
        shrinking = (step * signs[support] < 0) & (costs[support] > 0)
        step_limits = np.where(shrinking, -x[support] / step, np.inf)
        fraction = min(step_limits.min(initial=1.0), 1.0)
        x[support] += fraction * step
        if fraction < 1:
            blocked = support[step_limits.argmin()]
            x[blocked] = signs[blocked] = 0.0
            continue
        negative_gradient = linear - curvature.dot(x)
        excess = np.where(signs == 0, (np.abs(negative_gradient) - costs) / slack, 0.0)
        if not excess.max() > 1:
            is_solved = (
                np.abs(negative_gradient - costs * signs)[support] <= _ON_SUPPORT * slack[support]
            ).all()
            return PolishResult(x, True) if is_solved else None
        signs[excess.argmax()] = np.sign(negative_gradient[excess.argmax()])
    return None


@kernel
def _build_signed_system(signs: Floats, linear: Floats, costs: Floats) -> tuple[Ints, Floats]:
    support, right, count = np.empty(len(signs), np.int64), np.empty(len(signs)), 0
    for index in range(len(signs)):
        if signs[index] != 0:
            support[count], right[count] = index, linear[index] - costs[index] * signs[index]
            count += 1
    return support[:count], right[:count]


@kernel
def _correct_signs(
    signs: Floats, x: Floats, negative_gradient: Floats, costs: Floats, slack: Floats
) -> tuple[int, bool]:
    changes, is_solved = 0, True
    for index in range(len(x)):
        if signs[index] == 0:
            if abs(negative_gradient[index]) > costs[index] + slack[index]:
                signs[index] = 1.0 if negative_gradient[index] > 0 else -1.0
                changes += 1
        elif costs[index] > 0 and x[index] * signs[index] <= 0:
            signs[index] = 0.0
            changes += 1
        elif (
            not abs(negative_gradient[index] - costs[index] * signs[index])
            <= _ON_SUPPORT * slack[index]
        ):
            is_solved = False
    return changes, is_solved
