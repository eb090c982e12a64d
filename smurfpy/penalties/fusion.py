"""What penalties on differences share: the rule for levels that have no rows.

Given the other levels, the optimal values of empty ones form a range. On a chain they take
the value in it nearest the band below; on a graph, its middle.
"""

from functools import cached_property

import numpy as np

from smurfpy.arrays import Bools, Floats, Ints
from smurfpy.penalties.edges import Edges
from smurfpy.penalties.flow import UNREACHED, Arcs, route_flow
from smurfpy.penalties.penalty import Penalty
from smurfpy.runtime.jit import kernel


class Fusion(Penalty):
    """Edges between levels, of which `empty` have no rows; `ordered` levels form a chain."""

    def __init__(
        self, size: int, edges: Edges, empty: Bools | None = None, ordered: bool = True
    ) -> None:
        super().__init__(size, edges)
        self.ordered = ordered
        self.empty = np.zeros(0, np.int64) if empty is None else np.flatnonzero(empty)

    def fill_empty_levels(self, coefficients: Floats) -> None:
        if not 0 < len(self.empty) < self.size:
            return
        arcs, capacity, anchors, below = self._empty_subgraph
        values = np.append(coefficients, 0.0)
        steps, rank = np.unique(values[anchors], return_inverse=True)
        if len(steps) == 1:
            coefficients[self.empty] = steps[0]
            return
        lowest, highest = steps[_find_optimal_ranks(*arcs, capacity, rank)]
        if self.ordered:
            coefficients[self.empty] = np.clip(values[below], lowest, highest)
        else:
            coefficients[self.empty] = (lowest + highest) / 2

    @cached_property
    def _empty_subgraph(self) -> tuple[Arcs, Floats, Ints, Ints]:
        """The graph of the empty levels followed by their neighbours, and each one's band below."""
        is_empty = np.zeros(self.size + 1, np.bool_)
        is_empty[self.empty] = True
        edges = self.edges.select(is_empty[self.edges.head] | is_empty[self.edges.tail])
        ends = edges.head, edges.tail % (self.size + 1)
        anchors = np.setdiff1d(np.concatenate(ends), self.empty)
        local = np.zeros(self.size + 1, np.int64)
        local[np.concatenate([self.empty, anchors])] = np.arange(len(self.empty) + len(anchors))
        arcs, order = Arcs.from_edges(
            len(self.empty) + len(anchors), local[ends[0]], local[ends[1]]
        )
        costs = np.concatenate([edges.rise, edges.fall])
        finite = costs[costs < np.inf]
        # Edges that cost nothing still break ties, and constraints outweigh all the rest.
        unit = finite.max(initial=0.0) or 1.0
        capacity = np.clip(costs / unit, 1e-9, 1.0 + len(finite))[order]
        filled = np.flatnonzero(~is_empty[:-1])
        below = filled[np.maximum(np.searchsorted(filled, self.empty) - 1, 0)]
        return arcs, capacity, anchors, below


@kernel
def _find_optimal_ranks(
    first: Ints, end: Ints, twin: Ints, capacity: Floats, anchor_rank: Ints
) -> Ints:
    """The lowest and highest optimal rank of each free node, by bisection with minimum cuts."""
    size = len(first) - 1
    free = size - len(anchor_rank)
    ranks, flow, excess = np.zeros((2, free), np.int64), np.zeros(len(end)), np.zeros(size)
    work = np.zeros((7, size), np.int64)
    low, high, region, members = work[0], work[1], work[2], work[3]
    distance, queue, parent_arc = work[4], work[5], work[6]
    max_rank = 0
    for rank in anchor_rank:
        max_rank = max(max_rank, rank)
    for side in range(2):
        for node in range(size):
            low[node] = 0 if node < free else anchor_rank[node - free]
            high[node] = max_rank if node < free else anchor_rank[node - free]
        for seed in range(free):
            while low[seed] < high[seed]:
                floor, ceiling = low[seed], high[seed]
                middle, count, queue_index = (floor + ceiling) // 2, 1, 0
                members[0], region[seed] = seed, 1
                while queue_index < count:
                    node = members[queue_index]
                    queue_index += 1
                    excess[node] = 1e-11 if side else -1e-11  # breaks ties toward this side
                    for arc in range(first[node], first[node + 1]):
                        other, flow[arc] = end[arc], 0.0
                        if low[other] > middle:
                            excess[node] += capacity[twin[arc]]
                        elif high[other] <= middle:
                            excess[node] -= capacity[arc]
                        elif region[other] == 0:
                            members[count], region[other] = other, 1
                            count += 1
                nodes = members[:count]
                route_flow(
                    first,
                    end,
                    twin,
                    capacity,
                    flow,
                    excess,
                    nodes,
                    region,
                    1e-13,
                    distance,
                    queue,
                    parent_arc,
                )
                for node in nodes:
                    region[node] = 0
                    if distance[node] == UNREACHED:
                        low[node] = middle + 1
                    else:
                        high[node] = middle
            ranks[side, seed] = low[seed]
    return ranks
