"""Blocks of numeric columns, dense and sparse."""

from typing import Self

import numpy as np
from scipy import sparse

from smurfpy.arrays import Floats, Ints, Matrixlike, Sparse
from smurfpy.matrix.block import Block, ColumnMap, add_products, get_entry_rows
from smurfpy.runtime.jit import kernel, summing_kernel

_GRAM_CHUNK_ENTRIES = 1 << 17  # a weighted copy of this many entries stays in the cache


class _NumericBlock(Block):
    def __init__(self, values: Matrixlike, column_map: ColumnMap) -> None:
        self.values, self.map = values, column_map

    def take(self, rows: Ints | slice) -> Self:
        return type(self)(self.values[rows], self.map)

    def reparameterize(self, basis: Sparse) -> Self:
        mapped = ColumnMap(self.map.matrix @ basis)
        used = mapped.find_used_columns()
        if len(used) == self.values.shape[1]:
            return type(self)(self.values, mapped)
        return type(self)(self._select_columns(used), ColumnMap(mapped.matrix[used]))

    def _select_columns(self, used: Ints) -> Matrixlike:
        return self.values[:, used]


class DenseBlock(_NumericBlock):
    """Columns held in a row-major array."""

    @property
    def cost(self) -> float:
        return 2.0 * self.values.size

    def add_dot(self, coefficients: Floats, out: Floats) -> None:
        stored = self.map.expand(coefficients)
        if len(stored) > 64 and len(used := np.flatnonzero(stored != 0)) < len(stored) / 16:
            _add_selected_columns(self.values, used.astype(np.uint32), stored[used], out)
        else:
            out += np.dot(self.values, stored)

    def add_transposed(self, weights: Floats, out: Floats, squared: bool) -> None:
        if squared:
            sums = np.einsum("i,ij,ij->j", weights, self.values, self.values)
        else:
            sums = np.dot(weights, self.values)
        self.map.collect(sums, out, squared)

    def add_half_gram(self, weights: Floats, out: Floats) -> None:
        row_count, column_count = self.values.shape
        table, roots = np.zeros((column_count, column_count)), np.sqrt(weights / 2)[:, None]
        step = max(1024, _GRAM_CHUNK_ENTRIES // max(column_count, 1))
        for start in range(0, row_count, step):
            scaled = self.values[start : start + step] * roots[start : start + step]
            table += scaled.T @ scaled
        self.map.fold(table, self.map, out)

    def _select_columns(self, used: Ints) -> Matrixlike:
        return self.values.take(used, axis=1)


class SparseBlock(_NumericBlock):
    """Columns in CSR format."""

    values: Sparse

    def __init__(self, values: Sparse, column_map: ColumnMap) -> None:
        super().__init__(values, column_map)
        # Unsigned indices avoid the kernels' test for negative indices.
        self.starts = values.indptr.astype(np.uint32)
        self.rows = get_entry_rows(self.starts)
        self.columns = values.indices.astype(np.int32, copy=False).view(np.uint32)

    @property
    def cost(self) -> float:
        return 12.0 * len(self.columns)

    def add_dot(self, coefficients: Floats, out: Floats) -> None:
        stored = self.map.expand(coefficients)
        add_products(self.rows, self.columns, self.values.data, stored, out)

    def add_transposed(self, weights: Floats, out: Floats, squared: bool) -> None:
        sums, entries = np.zeros(self.values.shape[1]), self.values.data
        entries = entries**2 if squared else entries
        add_products(self.columns, self.rows, entries, weights, sums)
        self.map.collect(sums, out, squared)

    def add_half_gram(self, weights: Floats, out: Floats) -> None:
        table = np.zeros((self.values.shape[1],) * 2)
        _add_row_products(self.starts, self.columns, self.values.data, weights, table)
        self.map.fold(table, self.map, out)

    def cross(self, other: DenseBlock, weights: Floats) -> Floats:
        return (sparse.diags_array(weights) @ self.values).T @ other.values


@summing_kernel
def _add_selected_columns(values: Floats, columns: Ints, factors: Floats, out: Floats) -> None:
    for row in range(len(out)):
        total, source = 0.0, values[row]
        for index in range(len(columns)):
            total += source[columns[index]] * factors[index]
        out[row] += total


@kernel
def _add_row_products(
    starts: Ints, columns: Ints, values: Floats, weights: Floats, table: Floats
) -> None:
    for row in range(len(weights)):
        for first in range(starts[row], starts[row + 1]):
            weighted, target = weights[row] * values[first], table[columns[first]]
            target[columns[first]] += weighted * values[first] / 2
            for second in range(starts[row], first):
                target[columns[second]] += weighted * values[second]
