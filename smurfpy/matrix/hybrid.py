"""A matrix whose well-filled columns are dense and whose other columns are sparse."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from smurfpy.arrays import Bools, Floats, Sparse

_MIN_DENSE_FILL = 0.05  # from which BLAS beats a sparse product


@dataclass(frozen=True, eq=False)
class HybridMatrix:
    """`is_dense` marks the columns held in `dense`; the others are in `scattered`, in order."""

    is_dense: Bools
    dense: Floats
    scattered: Sparse

    @classmethod
    def from_sparse(cls, matrix: Sparse) -> Self:
        matrix = sparse.csr_array(matrix)
        counts = np.bincount(matrix.indices, minlength=matrix.shape[1])
        is_dense = counts > _MIN_DENSE_FILL * matrix.shape[0]
        return cls(is_dense, matrix[:, is_dense].toarray(), matrix[:, ~is_dense])

    def select(self, rows: Bools, columns: Bools) -> HybridMatrix:
        dense = self.dense[rows][:, columns[self.is_dense]]
        scattered = self.scattered[rows][:, columns[~self.is_dense]]
        return HybridMatrix(self.is_dense[columns], dense, scattered)

    def dot(self, right: Floats) -> Floats:
        return self.dense @ right[self.is_dense] + self.scattered @ right[~self.is_dense]

    def multiply_left(self, left: Floats) -> Floats:
        product = np.empty((*left.shape[:-1], len(self.is_dense)))
        product[..., self.is_dense] = left @ self.dense
        product[..., ~self.is_dense] = (self.scattered.T @ left.T).T
        return product

    def compute_gram(self, weights: Floats) -> Floats | float:
        """M' W M, for weights that are not negative."""
        if not len(weights):
            return 0.0
        roots = np.sqrt(weights)
        dense = self.dense * roots[:, None]
        if self.is_dense.all():
            return dense.T @ dense
        first, second = np.flatnonzero(self.is_dense), np.flatnonzero(~self.is_dense)
        scattered = sparse.diags_array(roots) @ self.scattered
        gram, cross = np.zeros((len(self.is_dense),) * 2), scattered.T @ dense
        gram[np.ix_(first, first)], gram[np.ix_(second, first)] = dense.T @ dense, cross
        gram[np.ix_(first, second)] = cross.T
        products = (scattered.T @ scattered).tocoo()
        gram[second[products.row], second[products.col]] = products.data
        return gram

    def compute_quadratic_forms(self, matrix: Floats) -> Floats:
        """The diagonal of M A M', for a symmetric A."""
        first, second = np.flatnonzero(self.is_dense), np.flatnonzero(~self.is_dense)
        product = self.scattered @ matrix[second]
        doubled = self.dense @ matrix[np.ix_(first, first)] + 2 * product[:, first]
        forms = np.einsum("ij,ij->i", doubled, self.dense)
        return forms + self.scattered.multiply(product[:, second]).sum(axis=1)

    def to_sparse(self) -> Sparse:
        joined = sparse.hstack([sparse.csr_array(self.dense), self.scattered], format="csr")
        return joined[:, np.argsort(np.argsort(~self.is_dense, kind="stable"))]
