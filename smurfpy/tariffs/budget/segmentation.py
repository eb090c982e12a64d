"""Group the atoms of one axis into bands that minimise a weighted squared error.

`sums` has the shape (3, atoms, columns): the WEIGHT, weighted TARGET and EXPOSURE of each atom in
each cell of the table's other axes. A grouping's score is the sum of TARGET^2 / WEIGHT over its
cells, so a greater score is a smaller error. Weights and exposures are shares of 1.
"""

import heapq

import numpy as np
from scipy.optimize import isotonic_regression

from smurfpy.arrays import Floats, Ints
from smurfpy.penalties.edges import find_root
from smurfpy.runtime.jit import kernel
from smurfpy.tariffs.budget.axes import Axis

WEIGHT, TARGET, EXPOSURE = range(3)
MIN_WEIGHT = 1e-12
_MAX_SORTED_GROUPS = 256


def segment_axis(
    axis: Axis, sums: Floats, min_exposure: float, counts: range, direction: int = 0
) -> list[tuple[float, Ints]]:
    """A score and each atom's band, for those band `counts` that meet `min_exposure`."""
    core, extra_count = sums[:, : axis.core_size], axis.size - axis.core_size
    if direction:
        core = _make_isotonic(core, direction)
    first, last = max(counts.start - extra_count, 1), min(counts.stop - 1, axis.core_size)
    if last < first:
        return []
    if axis.edges is not None:
        groupings = _segment_map(core, axis.edges, min_exposure, first, last)
    elif axis.factor.is_ordered:
        groupings = _segment_chain(np.ascontiguousarray(core), min_exposure, first, last)
    else:
        groupings = _segment_labels(core, min_exposure, first, last)
    sums = np.concatenate([core, sums[:, axis.core_size :]], axis=1)
    best: dict[int, tuple[float, Ints]] = {}
    for count, core_bands in enumerate(groupings, first):
        for separate_count in range(extra_count + 1) if core_bands[0] >= 0 else ():
            if count + separate_count in counts:
                bands = _assign_extras(sums, core_bands, separate_count, min_exposure)
                score = compute_score(sums, bands, min_exposure)
                if score > best.get(count + separate_count, (-np.inf,))[0]:
                    best[count + separate_count] = score, bands
    return list(best.values())


@kernel
def compute_score(sums: Floats, bands: Ints, min_exposure: float) -> float:
    """-inf if a cell has no weight, or less than `min_exposure`."""
    totals, score = _sum_bands(sums, bands), 0.0
    for band in range(totals.shape[1]):
        for column in range(totals.shape[2]):
            weight = totals[WEIGHT, band, column]
            if weight < MIN_WEIGHT or totals[EXPOSURE, band, column] < min_exposure:
                return -np.inf
            score += totals[TARGET, band, column] ** 2 / weight
    return score


@kernel
def _sum_bands(sums: Floats, bands: Ints) -> Floats:
    """The sums of the first `len(bands)` atoms by band."""
    totals = np.zeros((3, bands.max() + 1, sums.shape[2]))
    for kind in range(3):
        for atom in range(len(bands)):
            for column in range(sums.shape[2]):
                totals[kind, bands[atom], column] += sums[kind, atom, column]
    return totals


def _make_isotonic(sums: Floats, direction: int) -> Floats:
    """The best monotone steps are the best steps through the isotonic regression."""
    weights = sums[WEIGHT, :, 0] + MIN_WEIGHT**2
    means = sums[TARGET, :, 0] / weights
    fitted = isotonic_regression(means, weights=weights, increasing=direction > 0).x
    return np.array([sums[WEIGHT], (weights * fitted)[:, None], sums[EXPOSURE]])


def _assign_extras(sums: Floats, bands: Ints, separate_count: int, min_exposure: float) -> Ints:
    """Add special and missing values: `separate_count` as bands, and the rest to the nearest."""
    if len(bands) == sums.shape[1]:
        return bands
    totals, extras = _sum_bands(sums, bands), sums[:, len(bands) :]
    pairs = totals[:, None], extras[:, :, None]
    weights = [part[WEIGHT] + MIN_WEIGHT**2 for part in pairs]
    differences = pairs[0][TARGET] / weights[0] - pairs[1][TARGET] / weights[1]
    costs = (differences**2 / (1 / weights[0] + 1 / weights[1])).sum(axis=2)
    nearest = costs.argmin(axis=1)
    priorities = np.where(extras[EXPOSURE].min(axis=1) < min_exposure, -1.0, costs.min(axis=1))
    separate = np.sort(np.argsort(-priorities)[:separate_count])
    nearest[separate] = totals.shape[1] + np.arange(separate_count)
    return np.append(bands, nearest)


def _segment_labels(sums: Floats, min_exposure: float, first: int, last: int) -> Ints:
    """Sort the atoms by their mean, or its first principal component, and segment that chain."""
    weights, targets = sums[WEIGHT], sums[TARGET]
    atom_weights, column_weights = (weights.sum(axis) + MIN_WEIGHT**2 for axis in (1, 0))
    centred = (targets - weights * targets.sum(axis=0) / column_weights) / np.sqrt(column_weights)
    means = centred / atom_weights[:, None]
    component = np.linalg.eigh(centred.T @ means)[1][:, -1] if means.shape[1] > 1 else np.ones(1)
    positions = means @ component
    order = np.argsort(positions, kind="stable")
    groups = np.arange(len(order))
    if len(order) > _MAX_SORTED_GROUPS:  # half of the groups by weight, and half by value
        steps = np.diff(positions[order], prepend=positions.min()) / (np.ptp(positions) or 1.0)
        fractions = np.cumsum(atom_weights[order] / atom_weights.sum() + steps) / 2
        groups = np.unique((fractions * _MAX_SORTED_GROUPS).astype(int), return_inverse=True)[1]
    groups = groups[np.argsort(order)]
    totals = _sum_bands(np.ascontiguousarray(sums), groups)
    return np.ascontiguousarray(_segment_chain(totals, min_exposure, first, last)[:, groups])


@kernel
def _segment_chain(sums: Floats, min_exposure: float, first: int, last: int) -> Ints:
    """The optimal runs for each count from `first` to `last`, by dynamic programming.

    The row of a count that `min_exposure` rules out is -1.
    """
    size, column_count = sums.shape[1:]
    scores = np.full((size + 1, last + 1), -np.inf)
    starts = np.zeros((size + 1, last + 1), np.int64)
    scores[0, 0] = 0.0
    for stop in range(1, size + 1):
        totals = np.zeros((3, column_count))
        for start in range(stop - 1, -1, -1):
            score = 0.0
            for column in range(column_count):
                for kind in range(3):
                    totals[kind, column] += sums[kind, start, column]
                if totals[WEIGHT, column] < MIN_WEIGHT or totals[EXPOSURE, column] < min_exposure:
                    score = -np.inf
                else:
                    score += totals[TARGET, column] ** 2 / totals[WEIGHT, column]
            for count in range(1, min(last, start + 1) + 1):
                if scores[start, count - 1] + score > scores[stop, count]:
                    scores[stop, count] = scores[start, count - 1] + score
                    starts[stop, count] = start
    scores[size, 1] = 0.0  # special values may bring a single run up to min_exposure
    bands = np.full((last - first + 1, size), -1)
    for count in range(first, last + 1):
        stop = size if scores[size, count] > -np.inf else 0
        for band in range(count, 0, -1):
            for atom in range(starts[stop, band], stop):
                bands[count - first, atom] = band - 1
            stop = starts[stop, band]
    return bands


def _segment_map(sums: Floats, edges: Ints, min_exposure: float, first: int, last: int) -> Ints:
    """Connected bands for each count from `first` to `last`, by Ward's method along `edges`."""
    size = sums.shape[1]
    roots = np.zeros((last - first + 1, size), np.int64)
    _merge_neighbours(sums.copy(), np.ascontiguousarray(edges), min_exposure, first, roots)
    return np.array([np.unique(row, return_inverse=True)[1] for row in roots])


@kernel
def _merge_neighbours(
    sums: Floats, edges: Ints, min_exposure: float, first: int, roots: Ints
) -> None:
    """Merge until `first` bands remain, and write each atom's root in `roots[count - first]`.

    The graph is connected. Bands below `min_exposure` merge first.
    """
    size = sums.shape[1]
    parents, versions = np.arange(size), np.zeros(size, np.int64)
    neighbours = [[atom for _ in range(0)] for atom in range(size)]  # numba infers the type
    heap = [(0, 0.0, 0, 0, 0) for _ in range(0)]
    for index in range(len(edges)):
        neighbours[edges[index, 0]].append(edges[index, 1])
        neighbours[edges[index, 1]].append(edges[index, 0])
    visitors, changed = np.full(size, -1), range(size)
    for count in range(size, first - 1, -1):
        if count - first < len(roots):
            for atom in range(size):
                roots[count - first, atom] = find_root(parents, atom)
        for band in changed:
            adjacent, visitor = [band for _ in range(0)], count * size + band
            for atom in neighbours[band]:
                other = find_root(parents, atom)
                if other != band and visitors[other] != visitor:
                    visitors[other] = visitor
                    adjacent.append(other)
                    rank, cost = _compute_merge_cost(sums, band, other, min_exposure)
                    version = versions[band] + versions[other]
                    heapq.heappush(heap, (rank, cost, band, other, version))
            neighbours[band] = adjacent
        while heap:
            _, _, band, other, version = heapq.heappop(heap)
            if version == versions[band] + versions[other]:  # neither has merged since
                parents[other], changed = band, range(band, band + 1)
                versions[band] += 1
                versions[other] += 1
                for kind in range(3):
                    for column in range(sums.shape[2]):
                        sums[kind, band, column] += sums[kind, other, column]
                neighbours[band].extend(neighbours[other])
                break


@kernel
def _compute_merge_cost(
    sums: Floats, first: int, second: int, min_exposure: float
) -> tuple[int, float]:
    """0 if either band is below `min_exposure` and otherwise 1, and the loss of score."""
    rank, cost = 1, 0.0
    for column in range(sums.shape[2]):
        left = sums[WEIGHT, first, column] + MIN_WEIGHT**2
        right = sums[WEIGHT, second, column] + MIN_WEIGHT**2
        difference = sums[TARGET, first, column] / left - sums[TARGET, second, column] / right
        cost += difference**2 / (1 / left + 1 / right)
        if min(sums[EXPOSURE, first, column], sums[EXPOSURE, second, column]) < min_exposure:
            rank = 0
    return rank, cost
