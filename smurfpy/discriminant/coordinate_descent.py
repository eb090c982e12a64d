"""Minimise x'Ax/2 - x'Cu + sum(costs |x|) over x and a unit vector u, to a loose tolerance.

Sweeps of coordinate descent on x alternate with the best u, which is C'x / |C'x|. A sweep costs
far less than an exact solve, so this follows paths in folds and compares starts.
"""

from functools import cached_property
from math import sqrt
from typing import NamedTuple

import numpy as np
from scipy import sparse

from smurfpy.arrays import Floats, Ints
from smurfpy.runtime.jit import summing_kernel
from smurfpy.runtime.threads import raise_if_cancelled
from smurfpy.solvers.admm.systems import CHUNK_ENTRIES, Cholesky, Curvature, Woodbury

_TOLERANCE = 1e-7  # of a sweep's decrease, relative to the value
_INNER_TOLERANCE = 1e-2  # of the last full sweep's decrease
_MAX_SWEEPS = 2000
_FIXED_SWEEPS = 3  # from x = 0, before u may leave its start
_VECTOR_WIDTH = 32  # zeros pad a column to a multiple, so that its loops have no scalar remainder
_MIN_CANDIDATES = 100
_CANDIDATE_FRACTION = 0.8  # of a column's cost, which its gradient must reach


class Approximation(NamedTuple):
    x: Floats
    unit: Floats
    value: float
    sweeps: int
    converged: bool


class _Operator(NamedTuple):
    """A = root root' + G + diag(shift), for G in compressed rows. Full rows need no `indices`."""

    root: Floats
    row_starts: Ints
    indices: Ints
    values: Floats
    shift: Floats
    diagonal: Floats

    @classmethod
    def from_curvature(cls, curvature: Curvature) -> _Operator:
        size = len(curvature.diagonal)
        root, shift = np.zeros((size, 0)), np.zeros(size)
        if isinstance(curvature, Woodbury):
            omega, root = curvature.omega, curvature.root.read_block(np.arange(size))
            matrix, shift = omega.matrix, omega.diagonal * omega.is_diagonal
            root = root if omega.factor is None else np.hstack([root, omega.factor])
        else:
            assert isinstance(curvature, Cholesky)
            matrix = curvature.matrix
        row_starts = indices = np.zeros(0, np.int64)
        values = np.zeros(0)
        if isinstance(matrix, np.ndarray):
            row_starts, values = size * np.arange(size + 1), matrix.ravel()
        elif matrix is not None:
            rows = sparse.csr_array(matrix).sorted_indices()
            row_starts, indices = rows.indptr.astype(np.int64), rows.indices.astype(np.int64)
            values = rows.data
        root = np.ascontiguousarray(np.pad(root, [(0, 0), (0, -root.shape[1] % _VECTOR_WIDTH)]))
        return cls(root, row_starts, indices, values, shift, curvature.diagonal.copy())


class CoordinateDescent:
    """Solves for any C and costs with one A."""

    def __init__(self, curvature: Curvature) -> None:
        self.curvature = curvature

    @cached_property
    def _full_operator(self) -> _Operator | None:
        """All columns at once, unless that needs a large copy of them."""
        curvature = self.curvature
        if (
            isinstance(curvature, Woodbury)
            and curvature.root.row_count * len(curvature.diagonal) > CHUNK_ENTRIES
        ):
            return None
        return _Operator.from_curvature(curvature)

    def solve(self, linear: Floats, costs: Floats, unit: Floats, start: Floats) -> Approximation:
        """Descend from u = `unit` and x = `start`, on working sets if the columns are many."""
        raise_if_cancelled()
        x, unit = start.copy(), unit.copy()
        if self._full_operator is not None:
            value, sweeps = _descend(self._full_operator, linear, costs, x, unit)
            return Approximation(x, unit, value, sweeps, sweeps < _MAX_SWEEPS)
        is_working, value, sweeps, last_sweeps = np.zeros(len(x), np.bool_), 0.0, 0, 0
        while last_sweeps < _MAX_SWEEPS:
            raise_if_cancelled()
            gradient = linear @ unit - (self.curvature.dot(x) if x.any() else 0.0)
            ratios = np.where((x != 0) | (costs == 0), np.inf, np.abs(gradient) / costs)
            ratios[is_working] = 0.0
            if not (ratios > 1).any():
                break
            added = np.flatnonzero(ratios > _CANDIDATE_FRACTION)
            limit = 2 * np.count_nonzero((x != 0) | (costs == 0)) + _MIN_CANDIDATES
            is_working[added[np.argsort(-ratios[added], kind="stable")[:limit]]] = True
            columns = np.flatnonzero(is_working)
            operator, part = _Operator.from_curvature(self.curvature.take(columns)), x[columns]
            value, last_sweeps = _descend(operator, linear[columns], costs[columns], part, unit)
            x[columns], sweeps = part, sweeps + last_sweeps
        return Approximation(x, unit, value, sweeps, last_sweeps < _MAX_SWEEPS)


@summing_kernel
def _descend(
    operator: _Operator, linear: Floats, costs: Floats, x: Floats, unit: Floats
) -> tuple[float, int]:
    """Update x and u in place, and return the value and the number of sweeps.

    A sweep of all columns alternates with sweeps of the nonzero ones, which are extrapolated
    with Nesterov's momentum. `products` holds root'x, C'x and Gx, one after the other.
    """
    size, row_count = operator.root.shape
    products = np.zeros(row_count + len(unit) + (size if len(operator.row_starts) else 0))
    all_columns, active, active_count = np.arange(size), np.empty(size, np.int64), 0
    for column in range(size):
        if x[column] != 0:
            active[active_count] = column
            active_count += 1
    _sweep(operator, linear, costs, x, unit, products, active[:active_count], True)
    fixed_sweeps = 0 if active_count else _FIXED_SWEEPS
    last_x, last_products, sweeps = x.copy(), products.copy(), 0
    while True:
        decrease = _sweep(operator, linear, costs, x, unit, products, all_columns, False)
        sweeps, active_count = sweeps + 1, 0
        for column in range(size):
            if x[column] != 0:
                active[active_count], last_x[column] = column, x[column]
                active_count += 1
        columns = active[:active_count]
        value = _update_unit(operator, costs, x, unit, products, columns, sweeps > fixed_sweeps)
        is_stationary = decrease <= _TOLERANCE * abs(value) and sweeps > fixed_sweeps + 1
        if is_stationary or not active_count or sweeps >= _MAX_SWEEPS:
            return value, sweeps
        threshold, steps = max(_INNER_TOLERANCE * decrease, _TOLERANCE * abs(value) / 2), 0
        while sweeps < _MAX_SWEEPS:
            momentum = steps / (steps + 3)
            for column in columns:
                step, last_x[column] = x[column] - last_x[column], x[column]
                x[column] += momentum * step
            for index in range(len(products)):
                step, last_products[index] = products[index] - last_products[index], products[index]
                products[index] += momentum * step
            if steps:
                _update_unit(operator, costs, x, unit, products, columns[:0], sweeps > fixed_sweeps)
            decrease = _sweep(operator, linear, costs, x, unit, products, columns, False)
            sweeps, last_value = sweeps + 1, value
            value = _update_unit(operator, costs, x, unit, products, columns, sweeps > fixed_sweeps)
            steps = steps + 1 if value < last_value else 0
            if max(decrease, last_value - value) <= threshold:
                break


@summing_kernel
def _sweep(
    operator: _Operator,
    linear: Floats,
    costs: Floats,
    x: Floats,
    unit: Floats,
    products: Floats,
    columns: Ints,
    initialize: bool,
) -> float:
    """Minimise over each of `columns` in turn, and return a lower bound on the decrease.

    With `initialize`, only add those columns' terms to `products`.
    """
    root, row_starts, indices, values, shift, diagonal = operator
    size, row_count = root.shape
    scores, coupled = products[row_count:], products[row_count + len(unit) :]
    decrease = 0.0
    for column in columns:
        step = x[column]
        if not initialize:
            target = (diagonal[column] - shift[column]) * x[column]
            for row in range(row_count):
                target -= root[column, row] * products[row]
            for index in range(len(unit)):
                target += linear[column, index] * unit[index]
            if len(coupled):
                target -= coupled[column]
            excess = abs(target) - costs[column]
            updated = 0.0
            if excess > 0 and diagonal[column] > 0:
                updated = (excess if target > 0 else -excess) / diagonal[column]
            step, x[column] = updated - x[column], updated
        if step == 0:
            continue
        decrease += diagonal[column] * step**2 / 2
        for row in range(row_count):
            products[row] += step * root[column, row]
        for index in range(len(unit)):
            scores[index] += step * linear[column, index]
        if len(coupled):
            first, last = row_starts[column], row_starts[column + 1]
            if last - first == size:
                for index in range(size):
                    coupled[index] += step * values[np.uint64(first + index)]
            else:
                for index in range(first, last):
                    coupled[indices[index]] += step * values[index]
    return decrease


@summing_kernel
def _update_unit(
    operator: _Operator,
    costs: Floats,
    x: Floats,
    unit: Floats,
    products: Floats,
    columns: Ints,
    is_free: bool,
) -> float:
    """Set u to its optimum if it `is_free`. Returns the value, for x that is 0 off `columns`."""
    row_count, shift = operator.root.shape[1], operator.shift
    scores, coupled = products[row_count:], products[row_count + len(unit) :]
    squares = value = 0.0
    for index in range(len(unit)):
        squares += scores[index] ** 2
    for index in range(len(unit)):
        if is_free and squares > 0:
            unit[index] = scores[index] / sqrt(squares)
        value -= unit[index] * scores[index]
    for row in range(row_count):
        value += products[row] ** 2 / 2
    for column in columns:
        product = shift[column] * x[column] + (coupled[column] if len(coupled) else 0.0)
        value += x[column] * product / 2 + costs[column] * abs(x[column])
    return value
