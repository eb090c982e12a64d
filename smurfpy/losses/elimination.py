"""X' W X with its largest factor eliminated, so that only the other columns are dense."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from smurfpy.arrays import Bools, Floats, Ints, Sparse
from smurfpy.losses.hessians import WeightedMatrix
from smurfpy.losses.rows import Rows
from smurfpy.matrix.hybrid import HybridMatrix

_TOLERANCE = 1e-11
_CHUNK_ENTRIES = 1 << 22


@dataclass(frozen=True, eq=False)
class Covariance:
    """The matrix lift core lift' + diag(diagonal), with a sparse `lift` and a dense `core`."""

    lift: Sparse
    core: Floats
    diagonal: Floats

    def scale(self, multiplier: float) -> Covariance:
        return Covariance(self.lift, multiplier * self.core, multiplier * self.diagonal)

    def dot(self, vector: Floats) -> Floats:
        return self.lift @ (self.core @ (self.lift.T @ vector)) + self.diagonal * vector

    def to_dense(self) -> Floats:
        return self.lift @ (self.lift @ self.core.T).T + np.diag(self.diagonal)

    def compute_variances(self, combinations: Sparse | None = None) -> Floats:
        """Of the rows of a sparse matrix times the estimates; by default of each estimate."""
        rows, variances = self.lift, self.diagonal.copy()
        if combinations is not None:
            rows, variances = combinations @ self.lift, combinations.power(2) @ self.diagonal
        step = max(1, _CHUNK_ENTRIES // max(len(self.core), 1))
        for start in range(0, len(variances), step):
            chunk = HybridMatrix.from_sparse(rows[start : start + step])
            variances[start : start + step] += chunk.compute_quadratic_forms(self.core)
        return np.maximum(variances, 0.0)


@dataclass(frozen=True, eq=False)
class BlockGram:
    """The Gram matrix of X T, whose columns `disjoint` share no rows.

    Attributes
    ----------
    remaining : the other columns.
    core : their dense block.
    cross : the block of the `disjoint` columns by the `remaining` ones.
    diagonal : the block of the `disjoint` columns.
    """

    disjoint: Ints
    remaining: Ints
    core: Floats
    cross: HybridMatrix
    diagonal: Floats

    @classmethod
    def from_rows(cls, rows: Rows[WeightedMatrix], basis: Sparse, disjoint: Ints) -> Self:
        """`basis` is a sparse T. Only its first column may use the intercept, and then alone."""
        remaining = np.setdiff1d(np.arange(basis.shape[1]), disjoint)
        half, cross, diagonal = rows.sum(_sum_blocks, basis[:, remaining], basis[:, disjoint])
        return cls(disjoint, remaining, half + half.T, HybridMatrix.from_sparse(cross), diagonal)

    def select(self, kept: Bools) -> BlockGram:
        """The Gram matrix of some columns, which keep their indices."""
        rows, columns = kept[self.disjoint], kept[self.remaining]
        if rows.all() and columns.all():
            return self
        core, cross = self.core[np.ix_(columns, columns)], self.cross.select(rows, columns)
        return BlockGram(
            self.disjoint[rows], self.remaining[columns], core, cross, self.diagonal[rows]
        )

    def invert(self, precision: Floats) -> BlockInverse:
        """A generalised inverse of the Gram matrix plus a diagonal."""
        sizes = self.diagonal + precision[self.disjoint]
        reciprocals = np.divide(1.0, sizes, out=np.zeros(len(sizes)), where=sizes > 0)
        schur = self.core - self.cross.compute_gram(reciprocals)
        schur.flat[:: len(schur) + 1] += precision[self.remaining]
        core, rank = _invert_symmetric(schur, self.core.diagonal() + precision[self.remaining])
        return BlockInverse(self, precision, reciprocals, core, rank + int(np.sum(sizes > 0)))


@dataclass(frozen=True, eq=False)
class BlockInverse:
    """The inverse of `gram` plus the diagonal `precision`, and the rank of that sum."""

    gram: BlockGram
    precision: Floats
    reciprocals: Floats
    core: Floats
    rank: int

    def dot(self, vectors: Floats) -> Floats:
        """The product with a vector, or with each row of a matrix."""
        gram, product = self.gram, np.zeros_like(vectors)
        scaled = vectors[..., gram.disjoint] * self.reciprocals
        solved = (vectors[..., gram.remaining] - gram.cross.multiply_left(scaled)) @ self.core
        product[..., gram.remaining] = solved
        product[..., gram.disjoint] = scaled - gram.cross.dot(solved.T).T * self.reciprocals
        return product

    def compute_leverages(self) -> Floats:
        """Each column's part of the hat matrix's trace; the disjoint ones share theirs equally."""
        gram, leverages = self.gram, np.zeros(len(self.precision))
        core = self.core.diagonal()
        leverages[gram.remaining] = (core > 0) - self.precision[gram.remaining] * core
        if len(gram.disjoint):
            shrunk = self.precision[gram.disjoint] * self.reciprocals
            coupled = np.vdot(self.core, gram.cross.compute_gram(shrunk * self.reciprocals))
            total = np.sum(gram.diagonal * self.reciprocals) - coupled
            leverages[gram.disjoint] = total / len(gram.disjoint)
        return leverages

    def to_covariance(self) -> Covariance:
        gram, size = self.gram, len(self.precision)
        indices = np.append(gram.remaining, gram.disjoint)
        scatter = sparse.eye_array(size, format="csc")[:, indices]
        eliminated = sparse.diags_array(-self.reciprocals) @ gram.cross.to_sparse()
        lift = scatter @ sparse.vstack([sparse.eye_array(len(self.core)), eliminated], "csr")
        diagonal = np.bincount(gram.disjoint, self.reciprocals, size).astype(float)
        return Covariance(sparse.csr_array(lift), self.core, diagonal)


def _sum_blocks(
    part: WeightedMatrix, remaining: Sparse, disjoint: Sparse
) -> tuple[Floats, Sparse, Floats]:
    skipped = int(not remaining[[0]].nnz)  # a matrix always has an intercept column
    intercept = sparse.eye_array(part.matrix.column_count, 1)
    basis = sparse.hstack([intercept] * skipped + [remaining], format="csr")
    matrix = part.matrix.reparameterize(basis)
    half = matrix.compute_half_gram(part.weights)[skipped:, skipped:]
    if not disjoint.shape[1]:
        return half, sparse.csr_array((0, len(half))), np.zeros(0)
    levels = part.matrix.reparameterize(sparse.hstack([intercept, disjoint], format="csr"))
    indicators = levels.multiply_left(sparse.eye_array(levels.row_count, format="csr"))[:, 1:]
    weighted = sparse.csr_array(indicators.T * part.weights)
    diagonal = levels.transposed_dot(part.weights, squared=True)[1:]
    return half, matrix.multiply_left(weighted)[:, skipped:], diagonal


def _invert_symmetric(matrix: Floats, sizes: Floats) -> tuple[Floats, int]:
    """Invert, in place, the block of a largest independent set of columns of scale `sizes`."""
    scales = np.divide(1.0, np.sqrt(sizes), out=np.zeros(len(sizes)), where=sizes > 0)
    matrix *= scales
    matrix *= scales[:, None]
    if not matrix.diagonal().max(initial=0.0) > _TOLERANCE:
        return np.zeros_like(matrix), 0
    upper, has_failed = lapack.dpotrf(matrix.T)
    if not has_failed and upper.diagonal().min() ** 2 > 1e3 * _TOLERANCE:
        inverse, rank = lapack.dpotri(upper, overwrite_c=True)[0].T, len(sizes)
    else:  # pivoting is slower, and is needed only to find the rank
        upper, order, rank, _ = lapack.dpstrf(matrix.T, tol=_TOLERANCE, overwrite_a=True)
        inverse, kept = np.zeros_like(matrix), order[:rank] - 1
        inverse[np.ix_(kept, kept)] = np.triu(lapack.dpotri(upper[:rank, :rank])[0])
    inverse = inverse + inverse.T
    inverse.flat[:: len(sizes) + 1] /= 2
    inverse *= scales
    inverse *= scales[:, None]
    return inverse, int(rank)
