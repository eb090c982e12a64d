"""A block is stored columns times a sparse map from stored to model columns."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from scipy import sparse

from smurfpy.arrays import Floats, Ints, Matrixlike, Sparse
from smurfpy.runtime.jit import kernel, summing_kernel


class ColumnMap:
    """A sparse matrix, stored columns by model columns, whose products cost no call overhead."""

    def __init__(self, matrix: Matrixlike) -> None:
        self.matrix = sparse.csr_array(matrix)
        self.starts = self.matrix.indptr.astype(np.uint32)
        self.rows = get_entry_rows(self.starts)
        self.columns = self.matrix.indices.astype(np.uint32)
        self.values = self.matrix.data.astype(float)
        self.column_slice = None  # set if the map is an identity on consecutive model columns
        count = len(self.values)
        if count and (np.diff(self.starts) == 1).all() and (self.values == 1).all():
            first = int(self.columns[0])
            self.column_slice = (
                slice(first, first + count) if (np.diff(self.columns) == 1).all() else None
            )

    def expand(self, coefficients: Floats) -> Floats:
        """M b, which may share b's memory."""
        if self.column_slice is not None:
            return coefficients[self.column_slice]
        stored = np.zeros(len(self.starts) - 1)
        add_products(self.rows, self.columns, self.values, coefficients, stored)
        return stored

    def collect(self, sums: Floats, out: Floats, squared: bool = False) -> None:
        """Add M' s to out."""
        if self.column_slice is not None:
            out[self.column_slice] += sums
            return
        values = self.values**2 if squared else self.values
        add_products(self.columns, self.rows, values, sums, out)

    def find_used_columns(self) -> Ints:
        """The stored columns that reach a model column."""
        return np.flatnonzero(np.diff(self.starts))

    def fold(self, table: Floats, right: ColumnMap, out: Floats) -> None:
        """Add M' table R to out."""
        left_entries = self.starts, self.columns, self.values
        if self.column_slice is None or right.column_slice is None:
            fold_table(table, *left_entries, right.starts, right.columns, right.values, out)
        else:
            out[self.column_slice, right.column_slice] += table


class Block(ABC):
    """Some of a design matrix's columns, for a batch of rows."""

    map: ColumnMap
    values: Matrixlike  # the stored columns

    @property
    @abstractmethod
    def cost(self) -> float:
        """As `Matrix.cost`."""

    @abstractmethod
    def add_dot(self, coefficients: Floats, out: Floats) -> None:
        """Add X b to out."""

    @abstractmethod
    def add_transposed(self, weights: Floats, out: Floats, squared: bool) -> float | None:
        """Add X' w to out, with X's entries squared if asked. Gives w's sum if that is free."""

    @abstractmethod
    def add_half_gram(self, weights: Floats, out: Floats) -> None:
        """Add a matrix H with H + H' = X' W X to out."""

    @abstractmethod
    def take(self, rows: Ints | slice) -> Self:
        """The same columns for some of the rows."""

    @abstractmethod
    def reparameterize(self, basis: Sparse) -> Self:
        """X T, for a sparse T."""

    def cross(self, other: Any, weights: Floats) -> Floats:
        """The stored columns' weighted products with those of a block that follows this one."""
        raise NotImplementedError


def get_entry_rows(starts: Ints) -> Ints:
    """The row of each entry of a matrix in compressed rows."""
    return np.repeat(np.arange(len(starts) - 1, dtype=np.uint32), np.diff(starts))


@kernel
def add_products(targets: Ints, sources: Ints, values: Floats, vector: Floats, out: Floats) -> None:
    """A sparse product, either way round. A loop over short rows would mispredict each end."""
    quarter = len(values) // 4
    for start in range(quarter):
        for part in range(4):  # so that sums into one target form no dependency chain
            entry = np.uint64(start + part * quarter)
            out[targets[entry]] += values[entry] * vector[sources[entry]]
    for tail_entry in range(4 * quarter, len(values)):
        out[targets[tail_entry]] += values[tail_entry] * vector[sources[tail_entry]]


@summing_kernel
def fold_table(
    table: Floats,
    left_starts: Ints,
    left_columns: Ints,
    left_values: Floats,
    right_starts: Ints,
    right_columns: Ints,
    right_values: Floats,
    out: Floats,
) -> None:
    row_count, column_count = table.shape
    low, high = len(out), 0
    for entry in range(left_starts[0], left_starts[row_count]):
        low, high = min(low, left_columns[entry]), max(high, left_columns[entry] + 1)
    slots = np.zeros(len(out), np.int64)  # 0 marks a column that the left map never reaches
    count = 0
    for entry in range(left_starts[0], left_starts[row_count]):
        if slots[left_columns[entry]] == 0:
            count += 1
            slots[left_columns[entry]] = count
    half = np.zeros((count + 1, column_count))
    for row in range(row_count):
        for entry in range(left_starts[row], left_starts[row + 1]):
            target, source, value = half[slots[left_columns[entry]]], table[row], left_values[entry]
            for cell in range(column_count):
                target[cell] += value * source[cell]
    for column in range(low, high):
        if slots[column]:
            source, target = half[slots[column]], out[column]
            for cell in range(column_count):
                value = source[cell]
                for entry in range(right_starts[cell], right_starts[cell + 1]):
                    target[right_columns[entry]] += value * right_values[entry]
