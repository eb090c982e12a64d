"""A Newton step on the current clusters, which merges those whose values become equal."""

import numpy as np
from scipy.linalg import lapack

from smurfpy.arrays import Floats, Ints
from smurfpy.losses.hessians import MAX_DENSE_COLUMNS
from smurfpy.losses.likelihood import Point
from smurfpy.penalties.edges import Edges, find_open_edges, find_root
from smurfpy.penalties.norms import add_gradient, add_hessian
from smurfpy.penalties.penalty import Bounds, Penalty
from smurfpy.runtime.jit import summing_kernel
from smurfpy.solvers.secant import SecantHessian, sum_by_label

# Clusters can be collinear, as a grid is with its main effects. This relative ridge
# turns a sloping flat direction into a long step, which the first kink then stops.
_RIDGES = (1e-12, 1e-9, 1e-6, 1e-3)
_NO_BOUNDS = Bounds.make_infinite(0)


class ClusterStep:
    """Steps for one Hessian. The factorisation is kept while it and the clusters stay the same."""

    def __init__(self, hessian: SecantHessian, penalty: Penalty, metric: Floats) -> None:
        self.hessian, self.penalty = hessian, penalty
        sizes = hessian.base.raw_diagonal + metric
        stiffness = np.zeros(len(sizes))
        for (
            column_slice
        ) in penalty.shifting_runs:  # the intercept absorbs a shift, so fix one level
            stiffness[column_slice.start + sizes[column_slice].argmax()] = sizes[column_slice].max()
        self._columns = np.array([sizes, stiffness, penalty.squares])
        self._key: tuple[bytes, int, float] | None = None
        self._factor: Floats | None = None
        self._sizes, self._uses_left = np.zeros(0), 0.0

    def cost(self, labels: Ints, alpha: float) -> float:
        """Of a step, in the units of `Hessian.cost`."""
        count = int(labels.max()) + 1
        if not 0 < count <= MAX_DENSE_COLUMNS:
            return np.inf
        if self._is_cached(self._make_cache_key(labels, alpha)):
            return 2.0 * count**2
        # Group norms are not quadratic, so many factorisations do the work of one.
        repeats = 10 if alpha > 0 and len(self.penalty.norms.start) else 1
        return (
            repeats * count**3 / 15
            + 10 * count**2
            + self.hessian.base.estimate_collapse_cost(count)
        )

    def propose(self, point: Point, labels: Ints, alpha: float, edges: Edges) -> Floats | None:
        """`edges` are the penalty's at this alpha, and `labels` the point's clusters."""
        penalty, x, gradient = self.penalty, point.x, point.gradient
        count = int(labels.max()) + 1
        if penalty.has_squares:
            gradient = gradient + alpha * penalty.squares * x
        slope = sum_by_label(labels, gradient[None], count)[0]
        kinks = find_open_edges(*edges, x, labels, slope)
        key, curved = (
            self._make_cache_key(labels, alpha),
            alpha > 0 and len(penalty.norms.start) > 0,
        )
        norms = penalty.norms._replace(weight=alpha * penalty.norms.weight) if curved else None
        if norms:
            sizes = norms.sizes(x)
            add_gradient(*norms, sizes, x, labels, slope)
        if not self._is_cached(key):
            matrix = self.hessian.collapse(labels, count)
            self._sizes, stiffness, squares = sum_by_label(labels, self._columns, count)
            matrix.flat[:: count + 1] += stiffness + alpha * squares
            if norms:
                add_hessian(*norms, sizes, x, labels, matrix)
            self._key, self._factor = key, _factorize(matrix, self._sizes)
            # The curvature of group norms drifts, but a costly factor is worth a few more steps.
            self._uses_left = 1 + min(count // 200, 4) if curved else np.inf
        self._uses_left -= 1
        if self._factor is None:
            return None
        if penalty.bounds is None:
            return _descend(self._factor, slope, kinks, self._sizes, labels, x, *_NO_BOUNDS)
        bounds = penalty.bounds.collapse(labels, count, np.zeros(len(x)))
        moved = _descend(self._factor, slope, kinks, self._sizes, labels, x, *bounds)
        return np.clip(np.where(labels < 0, x, moved), *penalty.bounds)

    def _is_cached(self, key: tuple[bytes, int, float]) -> bool:
        return key == self._key and self._uses_left > 0

    def _make_cache_key(self, labels: Ints, alpha: float) -> tuple[bytes, int, float]:
        return labels.tobytes(), self.hessian.version, alpha * self.penalty.has_squares


def _factorize(matrix: Floats, sizes: Floats) -> Floats | None:
    """The upper factor, by rows, with the smallest ridge that gives one."""
    diagonal = matrix.diagonal().copy()
    for ridge in _RIDGES:
        matrix.flat[:: len(sizes) + 1] = diagonal + ridge * sizes
        factor, failed = lapack.dpotrf(matrix.T, lower=True, clean=False, overwrite_a=True)
        if not failed:
            return factor.T
        matrix = np.tril(matrix, -1) + np.tril(matrix, -1).T  # the triangle that dpotrf preserves
    return None


@summing_kernel
def _solve_cholesky(upper: Floats, vector: Floats) -> None:
    """Overwrite the vector with (U' U)^-1 vector."""
    size = len(upper)
    for row in range(size):
        if vector[row] != 0:
            vector[row] /= upper[row, row]
            value, source, target = vector[row], upper[row, row + 1 :], vector[row + 1 : size]
            for index in range(len(source)):
                target[index] -= value * source[index]
    for row in range(size - 1, -1, -1):
        total, source, known = 0.0, upper[row, row + 1 :], vector[row + 1 : size]
        for index in range(len(source)):
            total += source[index] * known[index]
        vector[row] = (vector[row] - total) / upper[row, row]


@summing_kernel
def _descend(
    upper: Floats,
    slope: Floats,
    kinks: Ints,
    sizes: Floats,
    labels: Ints,
    x: Floats,
    minimum: Floats,
    maximum: Floats,
) -> Floats:
    """Follow the Newton direction; at each kink, tie its two clusters and project the direction.

    A cluster that reaches its `minimum` or `maximum` is tied to the ground at that offset.
    """
    count = len(slope)
    values, direction = np.zeros(count + 1), np.zeros(count + 1)  # the last is the ground's
    parent, offsets = np.zeros(count + 1, np.int64), np.zeros(count + 1)
    for index in range(len(labels)):
        values[labels[index]] = x[index] if labels[index] >= 0 else 0.0
    for cluster in range(count):
        direction[cluster], parent[cluster] = -slope[cluster], cluster
    parent[count] = count
    _solve_cholesky(upper, direction)
    normals = np.empty((count + 1, count + 1))  # orthonormal in the Hessian, one per tie
    for tie in range(count + 1):
        step_length, high, low = 1.0, -1, -1
        for kink in range(len(kinks)):
            above, below = parent[kinks[kink, 0]], parent[kinks[kink, 1]]
            closing, gap = direction[below] - direction[above], values[above] - values[below]
            if closing > 0 and gap < step_length * closing:
                step_length, high, low = max(gap, 0.0) / closing, above, below
        offset = 0.0
        for cluster in range(len(minimum)):
            bound = maximum[cluster] if direction[cluster] > 0 else minimum[cluster]
            if parent[cluster] == cluster and direction[cluster] != 0:
                length = max((bound - values[cluster]) / direction[cluster], 0.0)
                if length < step_length:
                    step_length, high, low, offset = length, cluster, count, bound
        if offset != 0:
            offsets[high] = offset
        for cluster in range(count):
            values[cluster] += step_length * direction[cluster]
            direction[cluster] *= 1 - step_length
        if high < 0:
            break
        normal = normals[tie]
        for cluster in range(count + 1):
            normal[cluster] = 0.0
        normal[high], normal[low] = 1.0, -1.0
        normal[count] = 0.0
        _solve_cholesky(upper, normal)
        for earlier in normals[:tie]:
            overlap = earlier[high] - earlier[low]
            for cluster in range(count):
                normal[cluster] -= overlap * earlier[cluster]
        length = normal[high] - normal[low]
        excess = direction[high] - direction[low]
        # The better-determined cluster represents both: the other's entries may be rounding.
        if low == count or (high < count and sizes[low] > sizes[high]):
            high, low = low, high
        parent[low] = high
        for cluster in range(count):
            parent[cluster] = find_root(parent, cluster)
        if not length > 0:
            break
        inverse = 1 / np.sqrt(length)
        for cluster in range(count):
            direction[cluster] -= normal[cluster] * excess / length
            normal[cluster] *= inverse
    out = np.zeros(len(x))
    for index in range(len(x)):
        out[index] = values[parent[labels[index]]] + offsets[labels[index]]
    return out
