"""Tie each cluster that has no finite estimate to the adjacent cluster nearest in value."""

import numpy as np

from smurfpy.arrays import Bools, Floats, Ints
from smurfpy.families.family import Family
from smurfpy.penalties.edges import find_root
from smurfpy.runtime.jit import kernel

_GAP_TOLERANCE = 1e-9  # of the range of the values


def count_bounding_rows(family: Family, totals: Floats, values: Floats, ordered: Bools) -> Floats:
    """For each cell, the totals that bound its estimate from below and from above.

    A set of cells has a finite estimate if both sums are positive. `totals` are
    `sums.CELL_TOTALS`, and the `ordered` cells are under a monotone constraint.
    """
    # A Gaussian response of 0 or less leaves a log-link predictor unbounded below.
    bound_counts = totals[:, [2 if family.power == 0 and family.has_log_link else 3, 4]]
    for side, signed in enumerate((values, -values)) if ordered.any() else ():
        first = signed[ordered & (bound_counts[:, side] > 0)].min(initial=np.inf)
        bound_counts[ordered & (signed > first) & (totals[:, 0] > 0), side] = np.inf
    return bound_counts


def tie_separated_clusters(
    labels: Ints, values: Floats, bound_counts: Floats, edges: Ints | None
) -> Ints:
    """Rows of a cell in such a cluster and a cell in its neighbour.

    Without `edges`, every cell is adjacent to every other.
    """
    clusters = np.unique(labels, return_inverse=True)[1]
    sums = np.column_stack([np.bincount(clusters, side) for side in bound_counts.T])
    is_separated = sums.min(axis=1) <= 0
    if not is_separated.any():
        return np.zeros((0, 2), np.int64)
    if edges is None:
        order = np.argsort(values, kind="stable")
        edges = np.column_stack([order[:-1], order[1:]])
    edges = edges[is_separated[clusters[edges]].any(axis=1)]
    gaps = np.abs(values[edges[:, 0]] - values[edges[:, 1]])
    # An empty level lies midway between two others, and rounding must not pick one of them.
    order = np.argsort(gaps)
    ranks = np.cumsum(np.diff(gaps[order], prepend=0.0) > _GAP_TOLERANCE * np.ptp(values))
    return _join_clusters(edges[order[np.lexsort((order, ranks))]], clusters, sums)


@kernel
def _join_clusters(edges: Ints, clusters: Ints, sums: Floats) -> Ints:
    """Take, in order, each edge at which a set of clusters still lacks an estimate (Kruskal)."""
    parent, ties, count = np.arange(len(sums)), np.zeros((len(sums), 2), np.int64), 0
    for edge in range(len(edges)):
        for side in range(2):
            cell, neighbour = edges[edge, side], edges[edge, 1 - side]
            root, neighbour_root = (
                find_root(parent, clusters[cell]),
                find_root(parent, clusters[neighbour]),
            )
            if root != neighbour_root and min(sums[root, 0], sums[root, 1]) <= 0:
                parent[root], ties[count, 0], ties[count, 1] = neighbour_root, cell, neighbour
                sums[neighbour_root, 0] += sums[root, 0]
                sums[neighbour_root, 1] += sums[root, 1]
                count += 1
    return ties[:count]
