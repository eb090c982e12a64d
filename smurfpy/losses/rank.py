"""Detect linear dependence among clusters of columns."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack, solve_triangular

from smurfpy.arrays import Bools, Floats, Ints
from smurfpy.exceptions import LimitError
from smurfpy.losses.hessians import Hessian

MAX_CLUSTERS = 12_000
_TOLERANCE = 1e-11


class Pivots(NamedTuple):
    """A pivoted Cholesky factorisation: the first `rank` clusters in `order` span the rest.

    The intercept's cluster is never among them, as the Hessian has it profiled out.
    """

    upper: Floats
    order: Ints
    rank: int

    @classmethod
    def from_hessian(
        cls, hessian: Hessian, labels: Ints, count: int, sizes: Floats | None = None
    ) -> Pivots:
        """`sizes` is the scale of each column, by default the Hessian's own."""
        if count > MAX_CLUSTERS:
            raise LimitError(
                f"Re-estimation handles up to {MAX_CLUSTERS:,} clusters, and this fit has "
                f"{count:,}. A larger alpha gives fewer."
            )
        totals = np.bincount(
            labels + 1, hessian.raw_diagonal if sizes is None else sizes, count + 1
        )[1:]
        scales = np.divide(1, np.sqrt(totals), out=np.zeros(count), where=totals > 0)
        matrix = hessian.collapse(labels, count)
        matrix *= scales
        matrix *= scales[:, None]
        if matrix.diagonal().max(initial=0.0) <= _TOLERANCE:
            return cls(matrix, np.arange(count), 0)
        upper, order, rank, _ = lapack.dpstrf(matrix.T, tol=_TOLERANCE, overwrite_a=True)
        return cls(upper, order - 1, int(rank))

    def find_independent_clusters(self) -> Bools:
        kept = np.zeros(len(self.order), np.bool_)
        kept[self.order[: self.rank]] = True
        return kept

    def find_collinear_clusters(self) -> Bools:
        """The clusters that take part in some linear dependence."""
        involved, rank = ~self.find_independent_clusters(), self.rank
        if 0 < rank < len(self.order):
            multipliers = solve_triangular(self.upper[:rank, :rank], self.upper[:rank, rank:])
            involved[self.order[:rank]] = (np.abs(multipliers) > 1e-6).any(axis=1)
        return involved


def renumber_clusters(labels: Ints, kept: Bools) -> Ints:
    """The labels of the kept clusters, renumbered from 0; the others become -1."""
    return np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1)[labels]


def add_clusters(labels: Ints, columns: Bools) -> Ints:
    """The labels with a new cluster for each of these columns."""
    return np.where(columns, labels.max() + np.cumsum(columns), labels)
