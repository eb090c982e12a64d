"""Coefficients as b = T u, where the latent values u are independent under the priors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from scipy import sparse

from smurfpy.arrays import Bools, Floats, Ints, Matrixlike, Sparse, to_dense
from smurfpy.families.family import Family
from smurfpy.losses.elimination import BlockGram
from smurfpy.losses.rows import Batch, Rows
from smurfpy.losses.sums import weigh_by_information
from smurfpy.matrix.factors import tabulate
from smurfpy.matrix.hybrid import HybridMatrix

_MIN_ELIMINATED_CELLS = 100
_MAX_DENSE_TABLE_ENTRIES = 1 << 20


class LatentTable(NamedTuple):
    """An effect with a column for each cell, from the design's column `start` on.

    Its latent values are one for each column of `basis` and, with `has_noise`, one for each cell.
    """

    effect_index: int
    start: int
    basis: Floats
    has_noise: bool

    @property
    def size(self) -> int:
        return self.basis.shape[1] + self.has_noise * len(self.basis)


@dataclass(frozen=True, eq=False)
class LatentSpace:
    """The columns of the sparse matrix `general`, and then those of each table.

    Only the first column of `general` may use the intercept, and then alone.
    """

    general: Sparse
    tables: Sequence[LatentTable]

    @cached_property
    def bounds(self) -> list[int]:
        """Where each table's latent values begin, and last their total count."""
        return [*accumulate((table.size for table in self.tables), initial=self.general.shape[1])]

    @cached_property
    def basis(self) -> Sparse:
        """T."""
        blocks = [self.general]
        for table in self.tables:
            identity = sparse.eye_array(self.general.shape[0], len(table.basis), k=-table.start)
            blocks += [identity @ sparse.csr_array(table.basis), *[identity] * table.has_noise]
        return sparse.hstack(blocks, format="csr")

    def expand(self, latent: Floats) -> Floats:
        """T u."""
        coefficients = self.general @ latent[: self.bounds[0]]
        for table, start, stop in zip(self.tables, self.bounds, self.bounds[1:], strict=False):
            count, cells = table.basis.shape[1], slice(table.start, table.start + len(table.basis))
            coefficients[cells] += table.basis @ latent[start : start + count]
            if table.has_noise:
                coefficients[cells] += latent[start + count : stop]
        return coefficients

    def collect(self, gradient: Floats) -> Floats:
        """T' g."""
        parts = [gradient @ self.general]
        for table in self.tables:
            cells = gradient[table.start : table.start + len(table.basis)]
            parts += [cells @ table.basis, *[cells] * table.has_noise]
        return np.concatenate(parts)

    def select(self, active: Bools) -> LatentSpace:
        """The space of the active values. A table's noise is active as a whole, or not at all."""
        tables = []
        for table, start, stop in zip(self.tables, self.bounds, self.bounds[1:], strict=False):
            kept = active[start:stop]
            basis = table.basis[:, kept[: table.basis.shape[1]]]
            if kept.any():
                tables.append(
                    table._replace(basis=basis, has_noise=table.has_noise and bool(kept[-1]))
                )
        return LatentSpace(self.general[:, active[: self.bounds[0]]], tables)

    @cached_property
    def eliminated(self) -> int:
        """The index of the table whose noise needs no dense block, or -1."""
        sizes = [table.has_noise * len(table.basis) for table in self.tables]
        return int(np.argmax(sizes)) if max(sizes, default=0) >= _MIN_ELIMINATED_CELLS else -1

    @property
    def dense_size(self) -> int:
        return self.bounds[-1] - (
            len(self.tables[self.eliminated].basis) if self.eliminated >= 0 else 0
        )

    def compute_gram(
        self, rows: Rows[Batch], family: Family, coefficients: Floats, active: Bools
    ) -> BlockGram:
        """The expected information of the active latent values."""
        space, indices = self.select(active), np.flatnonzero(active)
        lower, diagonal, *blocks = rows.sum(_sum_products, space, family, coefficients)
        stop = space.bounds[space.eliminated + 1] if len(diagonal) else 0
        disjoint = np.arange(stop - len(diagonal), stop)
        is_dense = [np.full(block.shape[1], not sparse.issparse(block)) for block in blocks]
        empty = np.zeros((len(diagonal), 0))
        cross = HybridMatrix(
            np.concatenate(is_dense),
            np.hstack([empty, *(block for block in blocks if not sparse.issparse(block))]),
            sparse.hstack([sparse.csr_array(empty), *filter(sparse.issparse, blocks)], "csr"),
        )
        core = np.tril(lower) + np.tril(lower, -1).T
        return BlockGram(indices[disjoint], np.delete(indices, disjoint), core, cross, diagonal)


def _sum_products(
    batch: Batch, space: LatentSpace, family: Family, coefficients: Floats
) -> tuple[Matrixlike, ...]:
    """The dense block's lower triangle, the eliminated diagonal, and the blocks between the two."""
    weights = weigh_by_information(batch, family, coefficients).weights
    skipped = int(not space.general[[0]].nnz)  # a matrix always has an intercept column
    intercept = sparse.eye_array(space.general.shape[0], 1)
    matrix = batch.matrix.reparameterize(
        sparse.hstack([intercept] * skipped + [space.general], "csr")
    )
    tables = [
        table._replace(has_noise=False) if index == space.eliminated else table
        for index, table in enumerate(space.tables)
    ]
    codes = [batch.cells[table.effect_index].astype(np.uint32) for table in tables]
    bounds = LatentSpace(space.general, tables).bounds
    slices = [slice(*bounds[index : index + 2]) for index in range(len(tables))]
    lower, half = np.zeros((bounds[-1],) * 2), matrix.compute_half_gram(weights)[skipped:, skipped:]
    lower[: bounds[0], : bounds[0]] = half + half.T
    diagonal, crosses = np.zeros(0), [np.zeros((0, bounds[-1]))]
    for index, table in enumerate(tables):
        is_eliminated, size = index == space.eliminated, len(table.basis)
        totals = np.zeros((size, 1))
        tabulate(codes[index], np.zeros(len(weights), np.uint32), weights, totals)
        sums = totals[:, skipped:]
        if matrix.blocks:
            indicator = sparse.csr_array(
                (weights, codes[index], np.arange(len(weights) + 1)), (len(weights), size)
            )
            sums = matrix.multiply_left(sparse.csr_array(indicator.T))[:, skipped:]
        lower[slices[index], : bounds[0]] = to_dense(_project(table, sums))
        if is_eliminated:
            diagonal, crosses = totals[:, 0].copy(), [sums]
        for other, partner in enumerate(tables[: None if is_eliminated else index + 1]):
            if other == space.eliminated and not is_eliminated:
                continue
            if other == index:
                products = sparse.diags_array(totals[:, 0], format="csr")
            else:
                products = _cross_tabulate(
                    codes[index], codes[other], weights, (size, len(partner.basis))
                )
            if is_eliminated:
                crosses += [products @ partner.basis, *[products] * partner.has_noise]
                block = np.hstack(
                    [(part.T @ table.basis).T for part in crosses[-1 - partner.has_noise :]]
                )
            elif size >= len(partner.basis):
                block = to_dense(_project(partner, _project(table, products).T)).T
            else:
                block = to_dense(_project(table, _project(partner, products.T).T))
            lower[slices[index], slices[other]], lower[slices[other], slices[index]] = (
                block,
                block.T,
            )
    return lower, diagonal, *crosses


def _project(table: LatentTable, sums: Matrixlike) -> Floats:
    """From a row for each of the table's cells to a row for each of its latent values."""
    smooth = (sums.T @ table.basis).T
    return np.vstack([smooth, to_dense(sums)]) if table.has_noise else smooth


def _cross_tabulate(
    first: Ints, second: Ints, weights: Floats, shape: tuple[int, int]
) -> Matrixlike:
    if shape[0] * shape[1] > _MAX_DENSE_TABLE_ENTRIES:
        return sparse.csr_array((weights, (first, second)), shape)
    table = np.zeros(shape)
    tabulate(first, second, weights, table)
    return table
