"""sum over edges of rise max(b_head - b_tail, 0) + fall max(b_tail - b_head, 0).

An edge to `GROUND` ties a coefficient to zero, which is the lasso. An infinite cost is a
constraint: it holds at every alpha, 0 included, and adds nothing to the value.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from smurfpy.arrays import Bools, Floats, Ints
from smurfpy.runtime.jit import kernel

GROUND = -1


class Edges(NamedTuple):
    head: Ints
    tail: Ints
    rise: Floats
    fall: Floats

    @classmethod
    def between(cls, head: Ints, tail: Ints, cost: Floats, direction: int = 0) -> Edges:
        """Edges that cost the same both ways, or that may only rise (1) or fall (-1)."""
        cost = np.array(np.broadcast_to(cost, len(head)), float)
        infinite = np.full(len(head), np.inf)
        ends = np.array(head, np.int64), np.array(tail, np.int64)
        return cls(*ends, infinite if direction < 0 else cost, infinite if direction > 0 else cost)

    @classmethod
    def to_ground(cls, nodes: Ints, cost: Floats | float, direction: int = 0) -> Edges:
        return cls.between(nodes, np.full(len(nodes), GROUND), np.asarray(cost), direction)

    @classmethod
    def join(cls, parts: Sequence[Edges]) -> Edges:
        return cls(*map(np.concatenate, zip(NO_EDGES, *parts, strict=True)))

    def select(self, selection: Bools | Ints) -> Edges:
        return Edges(*(field[selection] for field in self))

    def drop_free(self) -> Edges:
        """Without the edges that cost nothing in either direction."""
        return self.select(self.rise + self.fall > 0)

    def reversed(self) -> Edges:
        return Edges(self.tail, self.head, self.fall, self.rise)

    def relabel(self, labels: Ints) -> Edges:
        """Move each end to its label; the ground stays the ground."""
        labels = np.append(labels, GROUND)
        return self._replace(head=labels[self.head], tail=labels[self.tail])

    def at(self, alpha: float) -> Edges:
        """The costs times alpha, with constraints kept."""
        rise, fall = (
            np.where(c == np.inf, np.inf, 0.0) if alpha == 0 else alpha * c for c in self[2:]
        )
        return self._replace(rise=rise, fall=fall)

    def value(self, coefficients: Floats) -> float:
        return _compute_value(*self, coefficients)


NO_EDGES = Edges(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0), np.zeros(0))


def find_components(size: int, head: Ints, tail: Ints) -> Ints:
    """Number the connected sets of nodes in order; those joined to the ground get -1."""
    return label_ties(head, tail, np.zeros(size), np.zeros(size, np.bool_))


@kernel
def find_root(parent: Ints, node: int | np.int64) -> int:
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return int(node)


@kernel
def label_ties(head: Ints, tail: Ints, values: Floats, grounded: Bools) -> Ints:
    """Number the sets of nodes that edges join at exactly equal values; the ground's get -1."""
    size = len(values)
    parent = np.zeros(size + 1, np.int64)  # shifted by one, so that the ground is node 0
    for node in range(size):
        parent[node + 1] = 0 if grounded[node] else node + 1
    for edge in range(len(head)):
        if values[head[edge]] == (values[tail[edge]] if tail[edge] >= 0 else 0.0):
            first, second = find_root(parent, head[edge] + 1), find_root(parent, tail[edge] + 1)
            parent[max(first, second)] = min(first, second)
    labels = np.zeros(size, np.int64)
    count = 0
    for node in range(size):
        root = find_root(parent, node + 1) - 1
        if root == node:
            labels[node] = count
            count += 1
        else:
            labels[node] = labels[root] if root >= 0 else GROUND
    return labels


@kernel
def find_open_edges(
    head: Ints, tail: Ints, rise: Floats, fall: Floats, values: Floats, labels: Ints, slope: Floats
) -> Ints:
    """Add the gradient by cluster to `slope`; list the (higher, lower) clusters of each kink."""
    kinks = np.zeros((len(head), 2), np.int64)
    count = 0
    for edge in range(len(head)):
        high, low = labels[head[edge]], labels[tail[edge]] if tail[edge] >= 0 else GROUND
        if high == low:
            continue
        cost = rise[edge]
        if values[head[edge]] < (values[tail[edge]] if tail[edge] >= 0 else 0.0):
            high, low, cost = low, high, fall[edge]
        if cost < np.inf:
            if high >= 0:
                slope[high] += cost
            if low >= 0:
                slope[low] -= cost
        kinks[count, 0], kinks[count, 1] = high, low
        count += 1
    return kinks[:count]


@kernel
def _compute_value(head: Ints, tail: Ints, rise: Floats, fall: Floats, values: Floats) -> float:
    total = 0.0
    for start in range(0, len(head), 256):  # one long sum would round more than solvers allow
        part = 0.0
        for edge in range(start, min(start + 256, len(head))):
            gap = values[head[edge]] - (values[tail[edge]] if tail[edge] >= 0 else 0.0)
            cost = rise[edge] if gap > 0 else fall[edge]
            if cost < np.inf:
                part += cost * abs(gap)
        total += part
    return total
