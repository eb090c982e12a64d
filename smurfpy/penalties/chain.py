"""sum(w |b[i + 1] - b[i]|), by the linear-time dynamic program of Johnson (2013)."""

import numpy as np

from smurfpy.arrays import Floats
from smurfpy.penalties.fusion import Fusion
from smurfpy.runtime.jit import kernel


class Chain(Fusion):
    """Edge i has head i + 1 and tail i."""

    def prox(self, target: Floats, metric: Floats, alpha: float, out: Floats) -> None:
        _solve_chain(target, metric, alpha, self.edges.rise, self.edges.fall, out)


@kernel
def _solve_chain(
    target: Floats, metric: Floats, alpha: float, rise: Floats, fall: Floats, out: Floats
) -> None:
    size = len(target)
    minimum, maximum, metric_sum = target[0], target[0], 0.0
    for i in range(size):
        minimum, maximum, metric_sum = (
            min(minimum, target[i]),
            max(maximum, target[i]),
            metric_sum + metric[i],
        )
    # No edge's dual variable exceeds this, and larger costs would only add rounding.
    max_cost = 2 * metric_sum * (maximum - minimum + 1e-3 * max(abs(minimum), abs(maximum)))
    # The derivative of the best cost so far is piecewise linear; its knots form a deque.
    work = np.zeros((5, 2 * size + 2))
    knot, slope_jump, level_jump, lower, upper = work[0], work[1], work[2], work[3], work[4]
    left, right = size + 1, size
    floor, ceiling = 0.0, 0.0
    for i in range(size):
        left_slope, left_level = metric[i], floor - metric[i] * target[i]
        right_slope, right_level = metric[i], ceiling - metric[i] * target[i]
        floor, ceiling = 0.0, 0.0
        if i < size - 1:
            floor = -max_cost if fall[i] == np.inf else -min(alpha * fall[i], max_cost)
            ceiling = max_cost if rise[i] == np.inf else min(alpha * rise[i], max_cost)
        while left <= right and left_slope * knot[left] + left_level < floor:
            left_slope += slope_jump[left]
            left_level += level_jump[left]
            left += 1
        while left <= right and right_slope * knot[right] + right_level > ceiling:
            right_slope -= slope_jump[right]
            right_level -= level_jump[right]
            right -= 1
        lower[i] = (floor - left_level) / left_slope
        upper[i] = (ceiling - right_level) / right_slope
        left, right = left - 1, right + 1
        knot[left], slope_jump[left], level_jump[left] = lower[i], left_slope, left_level - floor
        knot[right], slope_jump[right] = upper[i], -right_slope
        level_jump[right] = ceiling - right_level
        if floor == ceiling:  # a free edge: reset the deque, discarding its rounding error
            left, right = size + 1, size
    out[size - 1] = lower[size - 1]
    for i in range(size - 2, -1, -1):
        out[i] = min(max(out[i + 1], lower[i]), upper[i])
