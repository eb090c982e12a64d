"""sum over edges of w |b_i - b_j| on any graph, by minimum cuts.

A set of nodes shares one value if the gradients on it can be balanced by flows along its edges.
If not, the minimum cut splits it into a higher and a lower part, which are solved apart
(Hochbaum 2001; Chambolle and Darbon 2009). The ground is a node that cannot move.
"""

import numpy as np

from smurfpy.arrays import EPSILON, Bools, Floats, Ints
from smurfpy.penalties.edges import Edges, find_root
from smurfpy.penalties.flow import UNREACHED, Arcs, route_flow
from smurfpy.penalties.fusion import Fusion
from smurfpy.runtime.jit import kernel


class Graph(Fusion):
    """Any edges, those to the ground included. The flows of one call start the next."""

    def __init__(
        self, size: int, edges: Edges, empty: Bools | None = None, ordered: bool = False
    ) -> None:
        super().__init__(size, edges, empty, ordered)
        self._binding = edges.drop_free()
        head, tail = self._binding.head, self._binding.tail % (size + 1)
        self._arcs, self._order = Arcs.from_edges(size + 1, head, tail)
        self._flow, self._capacity = np.zeros((2, len(self._order)))
        self._alpha = -1.0

    def prox(self, target: Floats, metric: Floats, alpha: float, out: Floats) -> None:
        if alpha != self._alpha:
            self._capacity = np.concatenate(self._binding.at(alpha)[2:])[self._order]
            self._flow *= alpha / self._alpha if self._alpha > 0 else 0.0
            self._alpha = alpha
        _solve_graph(*self._arcs, self._capacity, self._flow, target, metric, out)


@kernel
def _solve_graph(
    first: Ints,
    end: Ints,
    twin: Ints,
    capacity: Floats,
    flow: Floats,
    target: Floats,
    metric: Floats,
    out: Floats,
) -> None:
    """Solve each guessed cluster alone, then merge and redo those that end out of order."""
    size = len(out) + 1
    values, parent = np.zeros(size), np.zeros(size, np.int64)
    region, nodes = np.zeros(size, np.int64), np.zeros(size, np.int64)
    stale = np.zeros(size, np.int64)
    for node in range(size):
        values[node], parent[node], stale[node] = out[node] if node < size - 1 else 0.0, node, 1
    for node in range(size):
        for arc in range(first[node], first[node + 1]):
            other = end[arc]
            if values[node] > values[other] and capacity[arc] < np.inf:
                flow[arc], flow[twin[arc]] = capacity[arc], -capacity[arc]
            elif not values[node] < values[other]:
                flow[arc] = min(max(flow[arc], -capacity[twin[arc]]), capacity[arc])
                flow[twin[arc]] = -flow[arc]
                parent[find_root(parent, node)] = find_root(parent, np.int64(other))
    while True:
        count = 0
        for node in range(size):
            region[node] = find_root(parent, node)
            if stale[region[node]]:
                nodes[count] = node
                count += 1
        if count == 0:
            break
        _split_regions(
            first, end, twin, capacity, flow, target, metric, nodes[:count], region, values
        )
        for node in range(size):
            stale[node] = 0
        for node in range(size):
            for arc in range(first[node], first[node + 1]):
                if values[node] > values[end[arc]] and flow[arc] < capacity[arc]:
                    high, low = find_root(parent, node), find_root(parent, np.int64(end[arc]))
                    if high != low:
                        parent[high], stale[low] = low, 1
    for node in range(size - 1):
        out[node] = values[node]


@kernel
def _split_regions(
    first: Ints,
    end: Ints,
    twin: Ints,
    capacity: Floats,
    flow: Floats,
    target: Floats,
    metric: Floats,
    nodes: Ints,
    region: Ints,
    values: Floats,
) -> None:
    """Give the nodes their values, taking the flows between regions as constants."""
    size, ground = len(values), len(target)
    excess, floor, ceiling = np.zeros(size), np.zeros(size), np.zeros(size)
    distance, queue = np.zeros(size, np.int64), np.zeros(size, np.int64)
    parent_arc, stack = np.zeros(size, np.int64), np.zeros((size + 1, 2), np.int64)
    for node in nodes:
        floor[node], ceiling[node] = -np.inf, np.inf
    stack_size, next_region = 0, size
    start, stop, divided = 0, len(nodes), True
    while divided or stack_size > 0:
        if divided:  # put each connected part of each side on the stack
            count, seen = 0, next_region
            for root in nodes[start:stop]:
                if region[root] >= seen:
                    continue
                side, queue_index = region[root], count
                stack[stack_size, 0] = start + count
                region[root], queue[count] = next_region, root
                count += 1
                while queue_index < count:
                    for arc in range(first[queue[queue_index]], first[queue[queue_index] + 1]):
                        if region[end[arc]] == side:
                            region[end[arc]], queue[count] = next_region, end[arc]
                            count += 1
                    queue_index += 1
                stack[stack_size, 1] = start + count
                stack_size, next_region = stack_size + 1, next_region + 1
            for queue_index in range(count):
                nodes[start + queue_index] = queue[queue_index]
        stack_size -= 1
        start, stop = stack[stack_size, 0], stack[stack_size, 1]
        members = nodes[start:stop]
        current_region = region[members[0]]
        total_supply, metric_sum, magnitude = 0.0, 0.0, 0.0
        for node in members:
            if node != ground:
                net_supply = metric[node] * target[node]
                inside, magnitude = 0.0, magnitude + abs(net_supply)
                for arc in range(first[node], first[node + 1]):
                    magnitude += abs(flow[arc])
                    if region[end[arc]] == current_region:
                        inside += flow[arc]
                    else:
                        net_supply -= flow[arc]
                excess[node], total_supply, metric_sum = (
                    net_supply - inside,
                    total_supply + net_supply,
                    metric_sum + metric[node],
                )
        level = 0.0 if region[ground] == current_region else total_supply / metric_sum
        excess[ground] = 0.0
        for node in members:
            if node != ground:
                excess[node] -= metric[node] * level
                excess[ground] -= excess[node]
        # Rounding must not undo the order that earlier cuts proved.
        level = min(max(level, floor[members[0]]), ceiling[members[0]])
        level = 0.0 if region[ground] == current_region else level
        tolerance, unrouted_excess, high = EPSILON * magnitude, 0.0, 0
        if len(members) > 1:
            route_flow(
                first,
                end,
                twin,
                capacity,
                flow,
                excess,
                members,
                region,
                tolerance,
                distance,
                queue,
                parent_arc,
            )
            for node in members:
                if distance[node] == UNREACHED:
                    unrouted_excess, high = unrouted_excess + excess[node], high + 1
        divided = high < len(members) and unrouted_excess > 16 * tolerance
        for node in members:
            values[node] = level
            if divided and distance[node] == UNREACHED:
                floor[node], region[node] = level, next_region
            elif divided:
                ceiling[node] = level
        next_region += 1
