"""Maximum flows with real capacities, from any starting flow."""

from typing import NamedTuple

import numpy as np

from smurfpy.arrays import Floats, Ints
from smurfpy.runtime.jit import kernel

UNREACHED = 1 << 40


class Arcs(NamedTuple):
    """Both directions of each edge. Node i's arcs are `first[i]` to `first[i + 1]`."""

    first: Ints
    end: Ints
    twin: Ints

    @classmethod
    def from_edges(cls, size: int, head: Ints, tail: Ints) -> tuple[Arcs, Ints]:
        """The arcs, and each one's index in the list of head-to-tail then tail-to-head arcs."""
        origin, count = np.concatenate([head, tail]), len(head)
        order = np.argsort(origin, kind="stable")
        arc_index = np.empty(2 * count, np.uint32)
        arc_index[order] = np.arange(2 * count)
        first = np.searchsorted(origin[order], np.arange(size + 1)).astype(np.uint32)
        end = np.concatenate([tail, head])[order].astype(np.uint32)
        return cls(first, end, np.roll(arc_index, count)[order]), order


@kernel
def route_flow(
    first: Ints,
    end: Ints,
    twin: Ints,
    capacity: Floats,
    flow: Floats,
    excess: Floats,
    nodes: Ints,
    region: Ints,
    tolerance: float,
    distance: Ints,
    queue: Ints,
    parent_arc: Ints,
) -> None:
    """Move as much excess as possible to deficits, among nodes that share a region.

    Afterwards the nodes at distance `UNREACHED` are the high side of a minimum cut.
    """
    size, current_region = len(nodes), region[nodes[0]]
    # Sweep imbalances along a forest of slack edges: after a warm start that settles most.
    for node in nodes:
        distance[node] = UNREACHED
    count = 0
    for root in nodes:
        if distance[root] == 0:
            continue
        queue_index = count
        distance[root], parent_arc[root], queue[count] = 0, -1, root
        count += 1
        while queue_index < count:
            node = queue[queue_index]
            queue_index += 1
            for arc in range(first[node], first[node + 1]):
                other = end[arc]
                if region[other] == current_region and distance[other] != 0:
                    slack = min(capacity[arc] - flow[arc], capacity[twin[arc]] + flow[arc])
                    if slack > 0.25 * abs(flow[arc]):
                        distance[other], parent_arc[other], queue[count] = 0, twin[arc], other
                        count += 1
    for queue_index in range(size - 1, 0, -1):
        node = queue[queue_index]
        arc = parent_arc[node]
        if arc >= 0:
            moved = min(max(flow[arc] + excess[node], -capacity[twin[arc]]), capacity[arc])
            excess[node] -= moved - flow[arc]
            excess[end[arc]] += moved - flow[arc]
            flow[arc], flow[twin[arc]] = moved, -moved
    # Then push and relabel, with exact distances recomputed at intervals.
    while True:
        count = 0
        for node in nodes:
            distance[node] = UNREACHED
            if excess[node] < -tolerance:
                distance[node], queue[count] = 0, node
                count += 1
        queue_index = 0
        while queue_index < count:
            node = queue[queue_index]
            queue_index += 1
            for arc in range(first[node], first[node + 1]):
                other = end[arc]
                is_unvisited = region[other] == current_region and distance[other] == UNREACHED
                if is_unvisited and capacity[twin[arc]] + flow[arc] > 0:
                    distance[other], queue[count] = distance[node] + 1, other
                    count += 1
        active = parent_arc  # a ring of the nodes with excess, farthest first
        active_count = 0
        for queue_index in range(count - 1, -1, -1):
            if excess[queue[queue_index]] > tolerance:
                active[active_count] = queue[queue_index]
                active_count += 1
        if active_count == 0:
            return
        front, relabels = 0, 0
        while active_count > 0 and 2 * relabels <= size:
            node = active[front]
            front, active_count = (front + 1 if front + 1 < size else 0), active_count - 1
            nearest = UNREACHED
            for arc in range(first[node], first[node + 1]):
                other, residual = end[arc], capacity[arc] - flow[arc]
                if residual <= 0 or region[other] != current_region:
                    continue
                if distance[other] >= distance[node]:
                    nearest = min(nearest, distance[other])
                    continue
                amount = min(residual, excess[node])
                flow[arc] = capacity[arc] if amount == residual else flow[arc] + amount
                flow[twin[arc]] = -flow[arc]
                if excess[other] <= tolerance < excess[other] + amount:
                    active[(front + active_count) % size] = other
                    active_count += 1
                excess[other] += amount
                excess[node] -= amount
                if excess[node] <= tolerance:
                    break
            if excess[node] > tolerance:
                relabels += 1
                distance[node] = nearest + 1 if nearest < size else UNREACHED
                if nearest < size:
                    active[(front + active_count) % size] = node
                    active_count += 1
