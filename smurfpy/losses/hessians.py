"""X' W X with the intercept profiled out, as a dense matrix or as passes over the rows."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from smurfpy.arrays import Floats, Ints, Sparse
from smurfpy.losses.rows import Rows
from smurfpy.matrix.matrix import Matrix, add_intercept_cluster, make_indicator
from smurfpy.runtime.jit import summing_kernel

MAX_DENSE_COLUMNS = 2500


class WeightedMatrix(NamedTuple):
    matrix: Matrix
    weights: Floats


def build_hessian(
    rows: Rows[WeightedMatrix],
    column_count: int,
    has_intercept: bool,
    dense: bool | None = None,
    added: Sparse | None = None,
) -> Hessian:
    """X' W X, plus a sparse matrix if one is added. By default dense where that is affordable."""
    if dense is None:
        dense = column_count <= 500 or (
            column_count <= MAX_DENSE_COLUMNS and column_count**2 < 4 * rows.sum(_get_pass_cost)
        )
    if not dense:
        return RowHessian(rows, has_intercept, added)
    half = rows.sum(_compute_half_gram)
    hessian = DenseHessian(half if added is None else half + added / 2, has_intercept)
    if column_count > 500 and column_count**2 > 1.5 * rows.sum(_get_pass_cost):
        hessian.row_operator = RowHessian(rows, has_intercept, added)
        hessian.cost = hessian.row_operator.cost
    return hessian


class Hessian(ABC):
    """The Hessian with the intercept profiled out (its Schur complement).

    Attributes
    ----------
    means : the columns' weighted means, which profiling subtracts; 0 with no intercept.
    intercept_curvature : the entry of X' W X for the intercept.
    raw_diagonal, diagonal : before and after profiling.
    cost : the work of one product, in units of one entry of a dense matrix.
    """

    cost: float

    def __init__(self, first_row: Floats, raw_diagonal: Floats, has_intercept: bool) -> None:
        self.intercept_curvature = float(first_row[0]) or 1.0
        self.means = first_row / self.intercept_curvature * has_intercept
        self.raw_diagonal = raw_diagonal.copy()
        diagonal = raw_diagonal - self.means * first_row
        # What is left of a constant column is rounding, which must not set a step length.
        self.diagonal = np.where(diagonal > 1e-13 * raw_diagonal, diagonal, raw_diagonal)

    @abstractmethod
    def estimate_collapse_cost(self, count: int) -> float: ...

    @abstractmethod
    def dot(self, vector: Floats) -> Floats: ...

    @abstractmethod
    def collapse(self, labels: Ints, count: int) -> Floats:
        """T' H T for the indicator T of the labels, as a new array."""


class DenseHessian(Hessian):
    row_operator: Hessian | None = None  # for products, where the rows are smaller than the matrix

    def __init__(self, half: Floats, has_intercept: bool) -> None:
        """Overwrites a matrix H with H + H' = X' W X."""
        super().__init__(half[0] + half[:, 0], 2 * half.diagonal(), has_intercept)
        _symmetrize(half, self.means * np.sqrt(self.intercept_curvature))
        if has_intercept:
            half[0] = half[:, 0] = 0.0
        self.matrix, self.cost = half, half.size

    def estimate_collapse_cost(self, count: int) -> float:
        return 5.0 * count**2

    def dot(self, vector: Floats) -> Floats:
        return (
            self.row_operator.dot(vector)
            if self.row_operator
            else _symmetric_dot(self.matrix, vector)
        )

    def collapse(self, labels: Ints, count: int) -> Floats:
        return _collapse(self.matrix, labels, count)


class RowHessian(Hessian):
    def __init__(
        self, rows: Rows[WeightedMatrix], has_intercept: bool, added: Sparse | None = None
    ) -> None:
        first_row, diagonal, cost = rows.sum(_compute_moments)
        self.added = added
        diagonal += 0.0 if added is None else added.diagonal()
        super().__init__(first_row, diagonal, has_intercept)
        self.rows, self.cost = rows, cost

    def estimate_collapse_cost(self, count: int) -> float:
        return 20 * self.cost + 100.0 * count**2

    def dot(self, vector: Floats) -> Floats:
        centred = vector.copy()
        centred[0] -= self.means @ vector
        product = self.rows.sum(_compute_product, centred)
        product += 0.0 if self.added is None else self.added @ vector
        return product - self.means * product[0]

    def collapse(self, labels: Ints, count: int) -> Floats:
        matrix = np.ascontiguousarray(self.rows.sum(_compute_half_gram_by_label, labels, count))
        means = np.bincount(labels + 1, self.means, count + 1)[1:]
        _symmetrize(matrix, means * np.sqrt(self.intercept_curvature))
        if self.added is not None:
            basis = make_indicator(labels, count)
            matrix += basis.T @ self.added @ basis
        return matrix


def _compute_half_gram(part: WeightedMatrix) -> Floats:
    return part.matrix.compute_half_gram(part.weights)


def _compute_half_gram_by_label(part: WeightedMatrix, labels: Ints, count: int) -> Floats:
    intercept_count = int(labels[0] != 0)  # a matrix always has an intercept
    basis = make_indicator(add_intercept_cluster(labels), count + intercept_count)
    return part.matrix.reparameterize(basis).compute_half_gram(part.weights)[
        intercept_count:, intercept_count:
    ]


def _get_pass_cost(part: WeightedMatrix) -> float:
    return part.matrix.cost


def _compute_moments(part: WeightedMatrix) -> tuple[Floats, Floats, float]:
    matrix, weights = part
    return matrix.transposed_dot(weights), matrix.transposed_dot(weights, True), matrix.cost


def _compute_product(part: WeightedMatrix, vector: Floats) -> Floats:
    return part.matrix.transposed_dot(part.matrix.dot(vector) * part.weights)


@summing_kernel
def _symmetric_dot(matrix: Floats, vector: Floats) -> Floats:
    """Reads the upper half, two rows at a time. scipy's dsymv would hold the GIL."""
    size = len(vector)
    out = np.zeros(size)
    for row in range(0, size - 1, 2):
        first, second, corner = vector[row], vector[row + 1], matrix[row, row + 1]
        upper, lower = matrix[row, row + 2 :], matrix[row + 1, row + 2 :]
        source, target = vector[row + 2 :], out[row + 2 :]
        above = matrix[row, row] * first + corner * second
        below = corner * first + matrix[row + 1, row + 1] * second
        for column in range(len(source)):
            above += upper[column] * source[column]
            below += lower[column] * source[column]
            target[column] += first * upper[column] + second * lower[column]
        out[row] += above
        out[row + 1] += below
    if size % 2:
        out[-1] += matrix[-1, -1] * vector[-1]
    return out


@summing_kernel
def _symmetrize(half: Floats, centres: Floats) -> None:
    """Overwrite H with H + H' - c c', tile by tile."""
    size = len(half)
    for first_row in range(0, size, 16):
        for left in range(first_row, size, 16):
            for row in range(first_row, min(first_row + 16, size)):
                for column in range(max(left, row), min(left + 16, size)):
                    entry = half[row, column] + half[column, row] - centres[row] * centres[column]
                    half[row, column] = half[column, row] = entry


@summing_kernel
def _collapse(matrix: Floats, labels: Ints, count: int) -> Floats:
    """Sum a matrix's rows and columns by label, leaving out label -1."""
    size = len(labels)
    out, summed = np.zeros((count, count)), np.zeros(size)
    latest, earlier = np.zeros(count, np.int64), np.zeros(size, np.int64)  # lists, shifted by one
    members, member_labels, used = np.zeros(size, np.uint32), np.zeros(size, np.uint32), 0
    for index in range(size):
        if labels[index] >= 0:
            earlier[index], latest[labels[index]] = latest[labels[index]], index + 1
            members[used], member_labels[used] = index, labels[index]
            used += 1
    for cluster in range(count):
        row = latest[cluster] - 1
        if row < 0:
            continue
        source, target = matrix[row], out[cluster]
        while earlier[row]:
            row = earlier[row] - 1
            other = matrix[row]
            for column in range(size):
                summed[column] = source[column] + other[column]
            source = summed
        for member in range(used):
            target[member_labels[member]] += source[members[member]]
    return out
