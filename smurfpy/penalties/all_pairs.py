"""w times the sum of |b_i - b_j| over all pairs, without listing the pairs."""

import numpy as np

from smurfpy.arrays import EPSILON, Bools, Floats
from smurfpy.penalties.edges import Edges
from smurfpy.penalties.penalty import Penalty
from smurfpy.runtime.jit import kernel


class AllPairs(Penalty):
    """Near any point it is a chain in sorted order, whose k-th edge counts k (size - k) pairs."""

    has_moving_edges = True

    def __init__(self, size: int, weight: float, empty: Bools) -> None:
        ranks = np.arange(1, size)
        super().__init__(size, Edges.between(ranks, ranks - 1, weight * ranks * (size - ranks)))
        self.weight, self.empty = weight, empty

    def find_edges(self, coefficients: Floats) -> Edges:
        return self.edges.relabel(np.argsort(coefficients))

    def prox(self, target: Floats, metric: Floats, alpha: float, out: Floats) -> None:
        _split_by_sorting(metric * target, metric, alpha * self.weight, out)

    def fill_empty_levels(self, coefficients: Floats) -> None:
        if not self.empty.all():
            coefficients[self.empty] = np.median(coefficients[~self.empty])


@kernel
def _split_by_sorting(supply: Floats, metric: Floats, cost: float, out: Floats) -> None:
    """Split sets at their minimum cuts. With equal costs, a cut's upper side is a sorted prefix."""
    size = len(out)
    nodes, pending, pending_count = np.arange(size), np.zeros((size + 1, 2), np.int64), 1
    pending[0, 1] = size
    while pending_count:
        pending_count -= 1
        start, stop = pending[pending_count, 0], pending[pending_count, 1]
        members, count = nodes[start:stop].copy(), stop - start
        level = supply[members].sum() / metric[members].sum()
        shortfall = metric[members] * level - supply[members]
        order, total, upper_count = np.argsort(shortfall), 0.0, 0
        best_gain = 16 * EPSILON * (np.abs(supply[members]).sum() + cost * count * count)
        for rank in range(1, count):
            total -= shortfall[order[rank - 1]]
            if total - cost * rank * (count - rank) > best_gain:
                best_gain, upper_count = total - cost * rank * (count - rank), rank
        for rank in range(count):
            node = nodes[start + rank] = members[order[rank]]
            out[node] = level
            supply[node] += cost * (upper_count - count * (rank < upper_count))
        if upper_count:
            pending[pending_count, 1] = pending[pending_count + 1, 0] = start + upper_count
            pending[pending_count + 1, 1] = stop
            pending_count += 2
