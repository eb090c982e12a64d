"""The design matrix: a column of ones, then factor, sparse and dense blocks."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from smurfpy.arrays import Floats, Ints, Sparse
from smurfpy.matrix.block import Block, ColumnMap
from smurfpy.matrix.columns import DenseBlock, SparseBlock
from smurfpy.matrix.factors import FactorBlock


@dataclass(frozen=True)
class EncodedColumns:
    """One effect's model columns, as stored values times a coding.

    `stored` is a code per row, a dense array or a sparse matrix. `coding` is a sparse matrix
    with a row per level or stored column; without it the stored columns are the model's.
    """

    stored: Any
    coding: Sparse | None = None

    @property
    def column_count(self) -> int:
        return int((self.stored if self.coding is None else self.coding).shape[1])

    def dot(self, coefficients: Floats) -> Floats:
        values = coefficients if self.coding is None else self.coding @ coefficients
        return values[self.stored] if self.stored.ndim == 1 else self.stored @ values


class Matrix:
    """X, whose column 0 is always the intercept's."""

    def __init__(self, row_count: int, column_count: int, blocks: Sequence[Block]) -> None:
        self.row_count, self.column_count, self.blocks = row_count, column_count, tuple(blocks)

    @classmethod
    def assemble(cls, row_count: int, effects: Sequence[EncodedColumns]) -> Matrix:
        """Concatenate copies of the effects' columns after the intercept."""
        starts = np.cumsum([1, *(effect.column_count for effect in effects)])
        column_count = int(starts[-1])
        factor_effects: list[tuple[EncodedColumns, int]] = []
        sparse_effects, dense_effects = factor_effects.copy(), factor_effects.copy()
        for effect, start in zip(effects, starts, strict=False):
            if effect.stored.ndim == 1:
                factor_effects.append((effect, start))
            else:
                (sparse_effects if sparse.issparse(effect.stored) else dense_effects).append(
                    (effect, start)
                )
        blocks: list[Block] = []
        if factor_effects:
            codings = [_stack_codings([member], column_count) for member in factor_effects]
            blocks.append(
                FactorBlock.pack([effect.stored for effect, _ in factor_effects], codings)
            )
        if sparse_effects:
            parts = [effect.stored for effect, _ in sparse_effects]
            joined = sparse.hstack(parts, format="csr") if len(parts) > 1 else parts[0].copy()
            joined.sum_duplicates()
            blocks.append(
                SparseBlock(joined, ColumnMap(_stack_codings(sparse_effects, column_count)))
            )
        if dense_effects:
            parts = [effect.stored for effect, _ in dense_effects]
            values = np.empty((row_count, sum(part.shape[1] for part in parts)))
            np.concatenate(parts, axis=1, out=values)
            blocks.append(
                DenseBlock(values, ColumnMap(_stack_codings(dense_effects, column_count)))
            )
        return cls(row_count, column_count, blocks)

    @property
    def cost(self) -> float:
        """The work of X b and X' r together, in units of one entry of a dense matrix."""
        return 8.0 * self.row_count + sum(block.cost for block in self.blocks)

    @property
    def dense_column_count(self) -> int:
        return sum(b.values.shape[1] for b in self.blocks if isinstance(b, DenseBlock))

    def dot(self, coefficients: Floats) -> Floats:
        """X b."""
        out = np.full(self.row_count, coefficients[0])
        for block in self.blocks:
            block.add_dot(coefficients, out)
        return out

    def transposed_dot(self, weights: Floats, squared: bool = False) -> Floats:
        """X' w; with `squared`, the diagonal of X' W X where a column has one stored source."""
        out, weights = np.zeros(self.column_count), np.ascontiguousarray(weights)
        totals = [block.add_transposed(weights, out, squared) for block in self.blocks]
        total = totals[0] if totals else None
        out[0] = weights.sum() if total is None else total
        return out

    def compute_half_gram(self, weights: Floats) -> Floats:
        """A matrix H with H + H' = X' W X, so that batches can be summed before one transpose."""
        half, weights = (
            np.zeros((self.column_count, self.column_count)),
            np.ascontiguousarray(weights),
        )
        for block in self.blocks:
            block.add_half_gram(weights, half)
        for first, second in combinations(self.blocks, 2):
            first.map.fold(first.cross(second, weights), second.map, half)
        half[0] = self.transposed_dot(weights)
        half[0, 0] /= 2
        return half

    def multiply_left(self, left: Sparse) -> Sparse:
        """L X for a sparse L, as a sparse matrix."""
        product = sparse.csr_array(left.sum(axis=1)[:, None]) @ sparse.eye_array(
            1, self.column_count
        )
        for block in self.blocks:
            product = product + sparse.csr_array(left @ block.values) @ block.map.matrix
        return sparse.csr_array(product)

    def take(self, rows: Ints | slice) -> Matrix:
        row_count = len(range(self.row_count)[rows]) if isinstance(rows, slice) else len(rows)
        return Matrix(row_count, self.column_count, [block.take(rows) for block in self.blocks])

    def reparameterize(self, basis: Sparse) -> Matrix:
        """X T, for a sparse T whose first row and column link the two intercepts alone."""
        blocks = [block.reparameterize(basis) for block in self.blocks]
        return Matrix(self.row_count, basis.shape[1], [b for b in blocks if len(b.map.values)])


def make_indicator(labels: Ints, count: int) -> Sparse:
    """The sparse matrix with a 1 in each row's labelled column, and nothing for label -1."""
    present = labels >= 0
    starts = np.concatenate([[0], np.cumsum(present)])
    return sparse.csr_array((np.ones(starts[-1]), labels[present], starts), (len(labels), count))


def add_intercept_cluster(labels: Ints) -> Ints:
    """Labels in which column 0 is cluster 0, even where it is fixed at zero."""
    if labels[0] == 0:
        return labels
    return np.concatenate([[0], np.where(labels[1:] < 0, -1, labels[1:] + 1)])


def _stack_codings(members: Sequence[tuple[EncodedColumns, int]], column_count: int) -> Sparse:
    """The members' codings, stacked, each offset to its model columns."""
    values, columns, counts = [], [], [np.zeros(1, np.int64)]
    for effect, start in members:
        if effect.coding is None:
            values.append(np.ones(effect.column_count))
            columns.append(np.arange(start, start + effect.column_count))
            counts.append(np.ones(effect.column_count, np.int64))
        else:
            values.append(effect.coding.data)
            columns.append(effect.coding.indices + start)
            counts.append(np.diff(effect.coding.indptr))
    starts = np.cumsum(np.concatenate(counts))
    entries = np.concatenate(values), np.concatenate(columns), starts
    return sparse.csr_array(entries, shape=(len(starts) - 1, column_count))
