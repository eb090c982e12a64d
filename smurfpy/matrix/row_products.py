"""Quadratic forms of rows, and products of groups' sums of rows, from the stored columns."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from smurfpy.arrays import Floats, Ints, Sparse
from smurfpy.matrix.block import Block
from smurfpy.matrix.columns import DenseBlock, SparseBlock
from smurfpy.matrix.factors import FactorBlock
from smurfpy.matrix.matrix import Matrix
from smurfpy.runtime.jit import kernel, summing_kernel

_MAX_TABULATED_COLUMNS = 2048  # a table of all pairs of stored columns takes 32 MB
_CHUNK_COLUMNS, _CHUNK_ROWS = 128, 1 << 15


class StoredRows(NamedTuple):
    """X as `values` times `map`. A row has one entry for each code or stored number."""

    values: Sparse
    map: Sparse

    @classmethod
    def from_matrix(cls, matrix: Matrix) -> StoredRows:
        maps = [block.map.matrix for block in _order_blocks(matrix)]
        intercept = sparse.eye_array(1, matrix.column_count, format="csr")
        return cls(_read_stored_values(matrix), sparse.vstack([intercept, *maps], format="csr"))

    def compute_squared_norms(self, lift: Sparse, root: Floats) -> Floats:
        """Of the rows of X R, where R is `lift` times `root`."""
        loadings, entries = self.map @ lift, _get_entries(self.values)
        norms = np.zeros(self.values.shape[0])
        if loadings.shape[0] <= min(_MAX_TABULATED_COLUMNS, len(norms) // 8):
            table = loadings @ root
            _add_quadratic_forms(*entries, table @ table.T, norms)
            return np.maximum(norms, 0.0)
        for start in range(0, root.shape[1], _CHUNK_COLUMNS):
            table = np.ascontiguousarray(loadings @ root[:, start : start + _CHUNK_COLUMNS])
            _add_squared_norms(*entries, table, norms)
        return norms

    def add_group_products(self, weights: Floats, codes: Ints, half: Floats) -> None:
        """Add H with H + H' = S' S, where S sums the weighted rows of each run of equal codes."""
        starts = np.flatnonzero(np.diff(codes, prepend=-1, append=-1)).astype(np.uint64)
        _add_group_products(
            starts, weights, *_get_entries(self.values), *_get_entries(self.map), half
        )


def sum_group_products(
    batches: Sequence[Matrix], basis: Sparse, weights: Floats, codes: Ints
) -> Floats:
    """S' S, where a row of S is the weighted sum of the rows of X T that share a code."""
    blocks = [_stack_blocks(parts) for parts in zip(*(b.blocks for b in batches), strict=True)]
    matrix, half = Matrix(len(codes), basis.shape[0], blocks), np.zeros((basis.shape[1],) * 2)
    keys = np.sort(codes.astype(np.int64) << 32 | np.arange(len(codes)))  # faster than argsort
    codes, order = keys >> 32, keys & 0xFFFFFFFF
    # Chunks of whole groups are sorted while they are still compact, which avoids cache misses.
    bounds = np.unique([*codes.searchsorted(codes[::_CHUNK_ROWS]), len(codes)])
    column_map = StoredRows.from_matrix(matrix.take(slice(0, 1))).map @ basis
    for start, stop in pairwise(bounds):
        chunk = StoredRows(_read_stored_values(matrix.take(rows := order[start:stop])), column_map)
        chunk.add_group_products(weights[rows], codes[start:stop], half)
    return half + half.T


def _order_blocks(matrix: Matrix) -> list[Block]:
    """Those with the same number of entries in each row come first."""
    return sorted(matrix.blocks, key=lambda block: isinstance(block, SparseBlock))


def _read_stored_values(matrix: Matrix) -> Sparse:
    """The intercept's column, and then each block's stored columns."""
    code_count = sum(len(block.codes) for block in matrix.blocks if isinstance(block, FactorBlock))
    row_count, width = matrix.row_count, 1 + code_count + matrix.dense_column_count
    columns, numbers = np.zeros((row_count, width), np.int32), np.ones((row_count, width))
    position = size = 1
    for block in matrix.blocks:
        if isinstance(block, FactorBlock):
            for codes, start in zip(block.codes, block.bounds.tolist(), strict=False):
                np.add(codes, np.int32(size + start), columns[:, position], casting="unsafe")
                position += 1
            size += int(block.bounds[-1])
        elif isinstance(block, DenseBlock):
            dense = slice(position, position := position + block.values.shape[1])
            columns[:, dense] = np.arange(size, size := size + block.values.shape[1])
            numbers[:, dense] = block.values
    starts = np.arange(0, columns.size + 1, width, dtype=np.int32)
    values = sparse.csr_array((numbers.ravel(), columns.ravel(), starts), (row_count, size))
    scattered = [block.values for block in matrix.blocks if isinstance(block, SparseBlock)]
    return sparse.hstack([values, *scattered], format="csr") if scattered else values


def _stack_blocks(parts: Sequence[Block]) -> Block:
    """The same block of consecutive batches, as one."""
    if isinstance(first := parts[0], FactorBlock):
        codes = np.hstack([part.codes for part in parts if isinstance(part, FactorBlock)])
        return FactorBlock(codes, first.bounds, first.map)
    if isinstance(first, DenseBlock):
        return DenseBlock(np.vstack([part.values for part in parts]), first.map)
    return SparseBlock(sparse.vstack([part.values for part in parts], "csr"), first.map)


def _get_entries(matrix: Sparse) -> tuple[Ints, Ints, Floats]:
    """Unsigned indices avoid the kernels' test for negative indices."""
    columns = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
    return matrix.indptr.astype(np.uint64), columns, matrix.data


@kernel
def _add_quadratic_forms(
    starts: Ints, columns: Ints, values: Floats, table: Floats, out: Floats
) -> None:
    for row in range(len(out)):
        start, total = starts[row], 0.0
        for first in range(start, starts[row + 1]):
            column = columns[first]
            inner = values[first] * table[column, column] / 2
            for second in range(start, first):
                inner += values[second] * table[column, columns[second]]
            total += values[first] * inner
        out[row] += 2 * total


@summing_kernel
def _add_squared_norms(
    starts: Ints, columns: Ints, values: Floats, table: Floats, out: Floats
) -> None:
    total = np.empty(table.shape[1])
    for row in range(len(out)):
        total[:] = 0.0
        for entry in range(starts[row], starts[row + 1]):
            value, source = values[entry], table[columns[entry]]
            for index in range(len(total)):
                total[index] += value * source[index]
        norm = 0.0
        for index in range(len(total)):
            norm += total[index] * total[index]
        out[row] += norm


@kernel
def _add_group_products(
    group_starts: Ints,
    weights: Floats,
    starts: Ints,
    columns: Ints,
    values: Floats,
    map_starts: Ints,
    map_columns: Ints,
    map_values: Floats,
    half: Floats,
) -> None:
    size, one = len(half), np.uint64(1)
    sums, last_group = np.zeros(size), np.full(size, -1)
    touched, totals = np.zeros(size + 1, np.uint32), np.zeros(size)
    for group in range(len(group_starts) - 1):
        count = np.uint64(0)
        for row in range(group_starts[group], group_starts[group + 1]):
            weight = weights[row]
            for entry in range(starts[row], starts[row + one]):
                stored, value = columns[entry], weight * values[entry]
                for target in range(map_starts[stored], map_starts[stored + one]):
                    column = map_columns[target]
                    sums[column] += value * map_values[target]
                    touched[count] = column  # kept only if new, which needs no branch
                    count += np.uint64(last_group[column] != group)
                    last_group[column] = group
        for first in range(count):
            column = touched[first]
            total = totals[first] = sums[column]
            sums[column] = 0.0
            half[column, column] += total * total / 2
            for second in range(first):
                half[column, touched[second]] += total * totals[second]
