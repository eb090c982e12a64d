"""The Gaussian priors of a model's terms at given variances, in the form that solvers take."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from smurfpy import limits
from smurfpy.arrays import Bools, Floats, Ints, Sparse
from smurfpy.families.family import Family
from smurfpy.losses.elimination import BlockInverse, Covariance
from smurfpy.losses.latent import LatentSpace, LatentTable
from smurfpy.losses.rows import Batch, Rows
from smurfpy.matrix.matrix import make_indicator
from smurfpy.penalties.edges import Edges
from smurfpy.penalties.graph import Graph
from smurfpy.penalties.lasso import Lasso
from smurfpy.penalties.penalty import Penalty

_MONOTONE_JITTER = 1e-6  # of a table's mean prior variance, so that its covariance has an inverse


class VarianceComponent(NamedTuple):
    term: str
    component: str
    variance: float
    edf: float


class LatentBlock(NamedTuple):
    """One table's solver variables u: it is `basis` u, and costs u' `precision` u / 2."""

    basis: Sparse
    precision: Sparse
    edges: Edges | None


@dataclass(frozen=True, eq=False)
class Prior:
    """
    Attributes
    ----------
    columns : marks the design's columns that have a prior.
    tables : their latent values of positive variance.
    precision : of those values, in units of half the deviance.
    monotone : the direction and the chain's length of some tables, by effect index.
    components : with no `edf` yet; `fractions` is their part in each latent value's variance.
    scale : the dispersion at which the variances apply.
    edf : of all the tables, when the variances were estimated.
    """

    columns: Bools
    tables: Sequence[LatentTable]
    precision: Floats
    monotone: dict[int, tuple[int, int]]
    components: Sequence[VarianceComponent]
    fractions: Sparse
    scale: float
    edf: float

    @cached_property
    def blocks(self) -> list[LatentBlock]:
        """A monotone table is solved for directly, as its constraints join many latent values."""
        space = LatentSpace(sparse.csr_array((len(self.columns), 0)), self.tables)
        basis, blocks = space.basis.tocsc(), []
        for table, start, stop in zip(self.tables, space.bounds, space.bounds[1:], strict=False):
            precision, size = self.precision[start:stop], len(table.basis)
            if table.effect_index not in self.monotone:
                blocks.append(
                    LatentBlock(basis[:, start:stop], sparse.diags_array(precision), None)
                )
                continue
            direction, chain_size = self.monotone[table.effect_index]
            covariance = table.basis / precision @ table.basis.T
            covariance += _MONOTONE_JITTER * covariance.diagonal().mean() * np.eye(size)
            lower = np.arange(chain_size - 1)
            blocks.append(
                LatentBlock(
                    sparse.eye_array(len(self.columns), size, k=-table.start),
                    sparse.csr_array(linalg.inv(covariance, assume_a="pos")),
                    Edges.between(lower + 1, lower, np.zeros(len(lower)), direction),
                )
            )
        return blocks

    def extend_basis(self, basis: Sparse) -> Sparse:
        """The map to coefficients from the columns of `basis` and then the solver variables."""
        return sparse.hstack([basis, *(block.basis for block in self.blocks)], format="csr")

    def extend_precision(self, squares: Floats, observation_count: float) -> Sparse:
        blocks = [block.precision / observation_count for block in self.blocks]
        return sparse.csr_array(sparse.block_diag([sparse.diags_array(squares), *blocks]))

    def build_constraints(self) -> list[Penalty]:
        return [
            Lasso(np.zeros(size)) if edges is None else Graph(size, edges)
            for size, edges in ((block.basis.shape[1], block.edges) for block in self.blocks)
        ]

    def compute_posterior(
        self, rows: Rows[Batch], family: Family, coefficients: Floats, labels: Ints, squares: Floats
    ) -> Posterior:
        """Given the clusters `labels` of the other columns, whose ridge precision is `squares`."""
        clusters = make_indicator(labels, int(labels.max()) + 1)
        space = LatentSpace(clusters, self.tables)
        validate_dense_size(space.dense_size)
        precision = np.append(squares @ clusters, self.precision)
        gram = space.compute_gram(rows, family, coefficients, np.ones(len(precision), np.bool_))
        return Posterior(self, space, gram.invert(precision))


@dataclass(frozen=True, eq=False)
class Posterior:
    """The normal approximation at a fit. It ignores monotone constraints."""

    prior: Prior
    space: LatentSpace
    inverse: BlockInverse

    @cached_property
    def leverages(self) -> Floats:
        return self.inverse.compute_leverages()

    def list_components(self) -> tuple[VarianceComponent, ...]:
        edf = self.prior.fractions @ self.leverages[self.space.bounds[0] :]
        pairs = zip(self.prior.components, edf.tolist(), strict=True)
        return tuple(component._replace(edf=value) for component, value in pairs)

    def compute_covariance(self, members: Ints) -> Covariance:
        """Of the design's columns `members`, at a dispersion of 1."""
        latent, rows = self.inverse.to_covariance(), self.space.basis[members]
        return Covariance(rows @ latent.lift, latent.core, rows.power(2) @ latent.diagonal)


def validate_dense_size(size: int) -> None:
    limits.validate_limit(
        limits.MAX_LATENT_VALUES,
        size,
        "Coefficients estimated beside random() and smooth() terms, apart from the largest factor",
        "Remove a large factor, or group its levels.",
    )
