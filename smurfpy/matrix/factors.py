"""All of a design's factors, as a few small integer codes per row.

Factors with few levels share one code for their joint cell. That shortens every pass over the
rows, and spreads the sums of a two-level factor over many cells, which shortens dependency chains.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from smurfpy.arrays import Floats, Ints, Sparse
from smurfpy.matrix.block import Block, ColumnMap, fold_table
from smurfpy.matrix.cells import Cells
from smurfpy.matrix.columns import DenseBlock, SparseBlock
from smurfpy.runtime.jit import kernel, summing_kernel
from smurfpy.runtime.threads import run_in_chunks

_MAX_JOINT_CELLS = 256  # keeps the table of two codes' weights in the cache
_MAX_TABLE_CELLS = 1 << 18


class FactorBlock(Block):
    """`codes[j]` picks each row's cell among the map's rows `bounds[j]` to `bounds[j + 1]`."""

    def __init__(self, codes: Ints, bounds: Ints, column_map: ColumnMap) -> None:
        self.codes, self.bounds, self.map = codes, bounds, column_map

    @classmethod
    def pack(cls, codes: Sequence[Ints], codings: Sequence[Sparse]) -> Self:
        """Join factors given by their codes and their codings, levels by model columns."""
        row_count, sizes = len(codes[0]), [coding.shape[0] for coding in codings]
        packs = _group_factors(sizes, min(_MAX_JOINT_CELLS, int(row_count**0.5)))
        cells = [int(np.prod([sizes[factor] for factor in pack])) for pack in packs]
        bounds = np.cumsum([0, *cells])
        joint = np.zeros((len(packs), row_count), np.uint16 if max(cells) < 1 << 16 else np.uint32)

        def join(rows: slice) -> None:
            for pack_codes, pack in zip(joint[:, rows], packs, strict=True):
                for factor in pack:
                    pack_codes *= sizes[factor]
                    np.add(
                        pack_codes,
                        codes[factor][rows],
                        out=pack_codes,
                        dtype=pack_codes.dtype,
                        casting="unsafe",
                    )

        run_in_chunks(join, row_count)
        first_level = np.cumsum([0, *sizes])
        cell_of_entry, level_of_entry = [], []
        for index, pack in enumerate(packs):
            levels = np.indices([sizes[factor] for factor in pack]).reshape(len(pack), -1)
            for factor, level in zip(pack, levels, strict=True):
                cell_of_entry.append(np.arange(bounds[index], bounds[index + 1]))
                level_of_entry.append(first_level[factor] + level)
        entries = np.concatenate(cell_of_entry), np.concatenate(level_of_entry)
        members = sparse.csr_array((np.ones(len(entries[0])), entries))
        return cls(joint, bounds, ColumnMap(members @ sparse.vstack(codings, format="csr")))

    @property
    def cost(self) -> float:
        return 4.0 * self.codes.size + 12.0 * len(self.map.values)

    @property
    def values(self) -> Sparse:  # type: ignore[override]
        columns = (self.codes.T + self.bounds[:-1]).ravel()
        starts = np.arange(0, len(columns) + 1, len(self.codes))
        shape = self.codes.shape[1], self.bounds[-1]
        return sparse.csr_array((np.ones(len(columns)), columns, starts), shape)

    def add_dot(self, coefficients: Floats, out: Floats) -> None:
        self._cells.add_values(self.map.expand(coefficients), out)

    def add_transposed(self, weights: Floats, out: Floats, squared: bool) -> float:
        sums = self._cells.sum_weights(weights)
        self.map.collect(sums, out, squared)
        return float(sums[: self.bounds[1]].sum())

    def add_half_gram(self, weights: Floats, out: Floats) -> None:
        entries = self.map.starts, self.map.columns, self.map.values
        cells = np.arange(self.bounds[-1], dtype=np.uint32)
        _add_pair_products(cells, cells, self._cells.sum_weights(weights) / 2, 0, 0, *entries, out)
        for first, (low, high) in enumerate(zip(self.bounds, self.bounds[1:], strict=False)):
            for second in range(
                first
            ):  # codes come largest first, and fold_table is faster with those last
                pair, start = (self.codes[first], self.codes[second]), self.bounds[second]
                shape = high - low, self.bounds[second + 1] - start
                if shape[0] * shape[1] > _MAX_TABLE_CELLS:
                    _add_pair_products(*pair, weights, low, start, *entries, out)
                    continue
                table = np.zeros(shape)
                tabulate(*pair, weights, table)
                left, right = self.map.starts[low:], self.map.starts[start:]
                fold_table(table, left, *entries[1:], right, *entries[1:], out)

    def cross(self, other: DenseBlock | SparseBlock, weights: Floats) -> Floats:
        table = np.zeros((self.bounds[-1], other.values.shape[1]))
        for codes, start in zip(self.codes, self.bounds, strict=False):
            if isinstance(other, DenseBlock):
                _sum_dense_rows(codes, weights, other.values, table[start:])
            else:
                entries = other.starts, other.columns, other.values.data
                _sum_sparse_rows(codes, weights, *entries, table[start:])
        return table

    def take(self, rows: Ints | slice) -> Self:
        codes = self.codes[:, rows] if isinstance(rows, slice) else self.codes.take(rows, axis=1)
        return type(self)(np.ascontiguousarray(codes), self.bounds, self.map)

    def reparameterize(self, basis: Sparse) -> Self:
        mapped = ColumnMap(self.map.matrix @ basis)
        used = np.diff(mapped.starts[self.bounds]) > 0
        if used.all():
            return type(self)(self.codes, self.bounds, mapped)
        sizes = np.diff(self.bounds)
        kept = ColumnMap(mapped.matrix[np.flatnonzero(np.repeat(used, sizes))])
        return type(self)(self.codes[used], np.cumsum([0, *sizes[used]]), kept)

    @cached_property
    def _cells(self) -> Cells:
        return Cells.from_paired_codes(self.codes, self.bounds)


@kernel
def add_by_code(codes: Ints, vectors: Floats, sums: Floats) -> None:
    """Add each row of `vectors` to the row of `sums` that its code picks."""
    for row in range(len(codes)):
        for column in range(vectors.shape[1]):
            sums[codes[row], column] += vectors[row, column]


def _group_factors(sizes: list[int], max_cell_count: int) -> list[list[int]]:
    """Assign each factor, largest first, to the smallest pack if within `max_cell_count`."""
    packs: list[list[int]] = []
    cells: list[int] = []
    for factor in sorted(range(len(sizes)), key=lambda index: -sizes[index]):
        smallest = int(np.argmin(cells)) if cells else -1
        if cells and cells[smallest] * sizes[factor] <= max_cell_count:
            packs[smallest].append(factor)
            cells[smallest] *= sizes[factor]
        else:
            packs.append([factor])
            cells.append(sizes[factor])
    return packs


@kernel
def tabulate(first: Ints, second: Ints, weights: Floats, table: Floats) -> None:
    for row in range(len(weights)):
        table[first[row], second[row]] += weights[row]


@kernel
def _add_pair_products(
    first: Ints,
    second: Ints,
    weights: Floats,
    first_start: int,
    second_start: int,
    starts: Ints,
    columns: Ints,
    values: Floats,
    out: Floats,
) -> None:
    for row in range(len(weights)):
        left, right = first_start + first[row], second_start + second[row]
        for entry in range(starts[left], starts[left + 1]):
            weighted, target = weights[row] * values[entry], out[columns[entry]]
            for other in range(starts[right], starts[right + 1]):
                target[columns[other]] += weighted * values[other]


@summing_kernel
def _sum_dense_rows(codes: Ints, weights: Floats, values: Floats, table: Floats) -> None:
    for row in range(len(weights)):
        weight, cell = weights[row], codes[row]
        for column in range(values.shape[1]):
            table[cell, column] += weight * values[row, column]


@kernel
def _sum_sparse_rows(
    codes: Ints, weights: Floats, starts: Ints, columns: Ints, values: Floats, table: Floats
) -> None:
    for row in range(len(weights)):
        weight, cell = weights[row], codes[row]
        for entry in range(starts[row], starts[row + 1]):
            table[cell, columns[entry]] += weight * values[entry]
