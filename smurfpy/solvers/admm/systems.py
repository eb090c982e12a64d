"""The matrix A = R'R + Omega of an elastic net, and solves with A + diag(shift).

With no more columns than rows, A is formed and factored by Cholesky. With more, only R is
kept, and the Sherman-Morrison-Woodbury identity needs a factor of rows by rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from smurfpy.arrays import EPSILON, Floats, Ints
from smurfpy.runtime.jit import kernel, summing_kernel
from smurfpy.solvers.admm.omega import Omega, factorize_symmetric

type Solve = Callable[[Floats], Floats]

CHUNK_ENTRIES = 1 << 20
_SMALL_SQUARE = 256  # a working set up to this size is quicker as a matrix, however few the rows
_MIN_PIVOT = 1e-10  # of the diagonal
_MAX_REFINEMENTS = 20


class Root(Protocol):
    """R, of `row_count` rows. Products take a vector or a matrix."""

    @property
    def row_count(self) -> int: ...

    @property
    def squares(self) -> Floats:
        """Each column's sum of squares."""

    def times(self, x: Floats) -> Floats: ...

    def transposed_times(self, residual: Floats) -> Floats: ...

    def read_block(self, kept: Ints) -> Floats:
        """Some columns of R, as the rows of a new array."""

    def compute_gram(self, kept: Ints) -> Floats:
        """R'R on some columns."""

    def take(self, kept: Ints) -> Root: ...


class DenseRoot:
    """R', held in memory."""

    def __init__(self, columns: Floats) -> None:
        self.columns, self.row_count = columns, columns.shape[1]

    @cached_property
    def squares(self) -> Floats:
        return np.einsum("ij,ij->i", self.columns, self.columns)

    def times(self, x: Floats) -> Floats:
        return combine(self.columns, x)

    def transposed_times(self, residual: Floats) -> Floats:
        return self.columns @ residual

    def read_block(self, kept: Ints) -> Floats:
        return self.columns.take(kept, axis=0)

    def compute_gram(self, kept: Ints) -> Floats:
        block = self.read_block(kept)
        return block @ block.T

    def take(self, kept: Ints) -> Root:
        return DenseRoot(self.read_block(kept))


class Curvature(ABC):
    """A. Indices passed to `take` are increasing."""

    @property
    @abstractmethod
    def diagonal(self) -> Floats: ...

    @abstractmethod
    def dot(self, x: Floats) -> Floats: ...

    @abstractmethod
    def take(self, kept: Ints) -> Curvature: ...

    @abstractmethod
    def make_solver(self, shift: Floats | float) -> Solve:
        """Solves with A + diag(shift), which must be positive definite."""

    @staticmethod
    def from_root(root: Root, omega: Omega) -> Curvature:
        size = len(omega.diagonal)
        if size > root.row_count:
            return Woodbury(root, omega, size)
        return Cholesky.from_gram(root.compute_gram(np.arange(size)), omega)

    def make_exact_solver(self) -> Solve:
        """Solves with A itself, also where it is singular: a tiny shift, then refinement."""
        diagonal = self.diagonal
        fraction = _MIN_PIVOT * max(1.0, len(diagonal) / 100)
        solve_shifted = self.make_solver(np.where(diagonal > 0, fraction * diagonal, 1.0))

        def solve(right: Floats) -> Floats:
            x, last = solve_shifted(right), np.inf
            floor = 16 * EPSILON * np.abs(right).max(initial=0.0)
            for _ in range(_MAX_REFINEMENTS):
                residual = right - self.dot(x)
                size = np.abs(residual).max(initial=0.0)
                if not floor < size < last / 2:
                    break
                x, last = x + solve_shifted(residual), size
            return x

        return solve


class Cholesky(Curvature):
    def __init__(self, matrix: Floats) -> None:
        self.matrix = matrix

    @classmethod
    def from_gram(cls, matrix: Floats, omega: Omega) -> Cholesky:
        omega.add_to(matrix)
        return cls(matrix)

    @property
    def diagonal(self) -> Floats:
        return self.matrix.diagonal()

    def dot(self, x: Floats) -> Floats:
        return combine(self.matrix, x)

    def take(self, kept: Ints) -> Curvature:
        return (
            self if len(kept) == len(self.matrix) else Cholesky(_take_submatrix(self.matrix, kept))
        )

    def make_solver(self, shift: Floats | float) -> Solve:
        shifted = self.matrix.copy()
        shifted.flat[:: len(shifted) + 1] += shift
        return _make_substitution(lapack.dpotrf(shifted.T, 1, 0, 1)[0])

    def make_exact_solver(self) -> Solve:
        factor, failed = lapack.dpotrf(self.matrix.T, 1, 0)
        if failed or _has_tiny_pivot(factor.T, self.matrix):
            return super().make_exact_solver()
        return _make_substitution(factor)


class Woodbury(Curvature):
    """(R'R + G)^-1 = G^-1 - G^-1 R' (I + R G^-1 R')^-1 R G^-1. A low-rank Omega is more rows of R.

    `full_size` is the number of columns of the problem that this one is part of.
    """

    def __init__(self, root: Root, omega: Omega, full_size: int) -> None:
        self.root, self.omega, self.full_size = root, omega, full_size

    @cached_property
    def diagonal(self) -> Floats:
        return self.root.squares + self.omega.diagonal

    def dot(self, x: Floats) -> Floats:
        return self.root.transposed_times(self.root.times(x)) + self.omega.dot(x)

    def take(self, kept: Ints) -> Curvature:
        if len(kept) == len(self.omega.diagonal):
            return self
        if len(kept) <= max(self.root.row_count, min(_SMALL_SQUARE, self.full_size // 2)):
            return Cholesky.from_gram(self.root.compute_gram(kept), self.omega.take(kept))
        return Woodbury(self.root.take(kept), self.omega.take(kept), self.full_size)

    def make_solver(self, shift: Floats | float) -> Solve:
        omega, size = self.omega, len(self.omega.diagonal)
        shift = np.broadcast_to(shift, size)
        if isinstance(omega.matrix, np.ndarray) or size <= self.root.row_count:  # nothing to save
            gram = self.root.compute_gram(np.arange(size))
            return Cholesky.from_gram(gram, omega).make_solver(shift)
        if omega.matrix is None:
            scales = 1 / (shift + omega.diagonal * omega.is_diagonal)
            core = self._compute_scaled_outer(np.sqrt(scales))

            def divide(right: Floats) -> Floats:
                return (right.T * scales).T
        else:
            divide = factorize_symmetric(omega.matrix + sparse.diags_array(shift)).solve
            units = np.eye(self.root.row_count)
            parts = np.array_split(units, 1 + size * len(units) // (8 * CHUNK_ENTRIES), axis=1)
            core = np.hstack(
                [
                    self._multiply_root(divide(self._multiply_root_transposed(part)))
                    for part in parts
                ]
            )
        inner = Cholesky(core).make_solver(1.0)
        return lambda right: divide(
            right - self._multiply_root_transposed(inner(self._multiply_root(divide(right))))
        )

    def _compute_scaled_outer(self, scales: Floats) -> Floats:
        """R diag(scales)^2 R', from a few columns at a time."""
        factor, step = self.omega.factor, max(256, CHUNK_ENTRIES // self.root.row_count)
        row_count = self.root.row_count + (0 if factor is None else factor.shape[1])
        core = np.zeros((row_count, row_count))
        for start in range(0, len(scales), step):
            kept = np.arange(start, min(start + step, len(scales)))
            block = self.root.read_block(kept)
            block = block if factor is None else np.hstack([block, factor[kept]])
            block *= scales[kept, None]
            core += block.T @ block
        return core

    def _multiply_root(self, x: Floats) -> Floats:
        rows, factor = self.root.times(x), self.omega.factor
        return rows if factor is None else np.concatenate([rows, factor.T @ x])

    def _multiply_root_transposed(self, rows: Floats) -> Floats:
        row_count, factor = self.root.row_count, self.omega.factor
        x = self.root.transposed_times(rows[:row_count])
        return x if factor is None else x + factor @ rows[row_count:]


def combine(rows: Floats, x: Floats) -> Floats:
    """rows' x, which for a vector reads only the rows that it weighs."""
    return _combine(rows, np.ascontiguousarray(x)) if x.ndim == 1 else (x.T @ rows).T


def _make_substitution(lower: Floats) -> Solve:
    return (lambda right: lapack.dpotrs(lower, right, 1)[0]) if len(lower) else np.copy


@summing_kernel
def _combine(rows: Floats, x: Floats) -> Floats:
    out = np.zeros(rows.shape[1])
    for index in range(len(x)):
        weight = x[index]
        if weight != 0:
            for column in range(len(out)):
                out[column] += weight * rows[index, column]
    return out


@kernel
def _take_submatrix(matrix: Floats, kept: Ints) -> Floats:
    out = np.empty((len(kept), len(kept)))
    for row in range(len(kept)):
        source = matrix[kept[row]]
        for column in range(len(kept)):
            out[row, column] = source[np.uint64(kept[column])]
    return out


@kernel
def _has_tiny_pivot(factor: Floats, matrix: Floats) -> bool:
    for index in range(len(matrix)):
        if factor[index, index] ** 2 <= _MIN_PIVOT * matrix[index, index]:
            return True
    return False
