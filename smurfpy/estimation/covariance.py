"""The covariance of a refit's clusters: from the model, or the sandwich estimate."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from smurfpy import limits
from smurfpy.arrays import Floats, Ints, Sparse
from smurfpy.distributed.fold_assignment import Labelled
from smurfpy.estimation.identification import MAX_DENSE_CLUSTERS, find_largest_factor
from smurfpy.estimation.inference_options import Groups, InferenceOptions, factorise_labels
from smurfpy.estimation.reestimation import Reestimate, get_ridge_squares
from smurfpy.estimation.statistics import Statistics
from smurfpy.exceptions import DataError
from smurfpy.families.family import Family
from smurfpy.losses import information, sums
from smurfpy.losses.elimination import BlockGram, Covariance
from smurfpy.losses.hessians import WeightedMatrix
from smurfpy.losses.information import CovarianceFactors, RowDerivatives
from smurfpy.losses.rank import MAX_CLUSTERS
from smurfpy.losses.rows import Rows
from smurfpy.matrix.hybrid import HybridMatrix
from smurfpy.matrix.row_products import StoredRows, sum_group_products

MAX_SANDWICH_SIZE = 5_000  # 200 MB for each dense matrix
_LEVERAGE_POWERS = {"HC2": 1, "HC3": 2}
_LEVERAGE_TOLERANCE = 1e-8


@dataclass(frozen=True, eq=False)
class RefitInformation:
    """The information of the estimated clusters, in which a ridge counts as a prior.

    `alpha` is that of the fit which selected them. Inverses are at a dispersion of 1.
    """

    statistics: Statistics
    estimate: Reestimate
    alpha: float

    def compute_covariance(self, options: InferenceOptions, groups: Groups | None) -> Covariance:
        """The sandwich is B (M + scale P) B, for B = (H + P)^-1 and the priors' precision P.

        With P in the middle, it equals the posterior covariance if the model's variance holds.
        """
        if options.cov_type == "nonrobust":
            return self.invert_expected().scale(self.statistics.scale)
        self._validate_size(f"cov_type={options.cov_type!r}", "cov_type='nonrobust', scale='X2'")
        bread = self.invert_observed(rows := self._differentiate())
        if groups is None:
            meat = self._sum_row_products(rows, bread, _LEVERAGE_POWERS.get(options.cov_type, 0))
        else:
            meat = self._sum_group_products(rows, groups)
        lift, precision = self._latent_map
        middle = self._compute_correction(options) * (lift.T @ (lift.T @ meat).T)
        if precision.any():
            middle += np.diag(self.statistics.scale * precision)
        core = bread.core @ middle @ bread.core
        return Covariance(lift, (core + core.T) / 2, bread.diagonal)

    def invert_expected(self) -> Covariance:
        statistics, estimate, problem = self.statistics, self.estimate, self.statistics.problem
        if statistics.posterior is not None:
            return statistics.posterior.compute_covariance(self._members)
        weighted = problem.rows.derive(
            sums.weigh_by_information, problem.family, statistics.coefficients
        )
        disjoint = find_largest_factor(problem, estimate.labels)
        is_dense = estimate.count <= MAX_DENSE_CLUSTERS
        limits.validate_limit(MAX_CLUSTERS, estimate.count - len(disjoint), "Clusters in the refit")
        gram = BlockGram.from_rows(
            weighted, estimate.basis(), disjoint[:0] if is_dense else disjoint
        )
        _validate_finite(gram.core)
        return gram.invert(self._latent_map[1]).to_covariance()

    def invert_observed(self, rows: Rows[RowDerivatives] | None = None) -> Covariance:
        """The result has a dense core over all the latent values."""
        self._validate_size("observed=True", "observed=False")
        lift, precision = self._latent_map
        gram = information.compute_signed_gram(
            self._differentiate() if rows is None else rows, self.estimate.basis()
        )
        _validate_finite(gram)
        indices, cross = np.arange(len(precision)), sparse.csr_array((0, len(precision)))
        core = np.ascontiguousarray(lift.T @ (lift.T @ gram).T)
        blocks = BlockGram(indices[:0], indices, core, HybridMatrix.from_sparse(cross), np.zeros(0))
        inverse = blocks.invert(precision)
        if inverse.rank < len(precision):
            raise DataError(
                "The refit's observed information is not positive definite, so its estimates are "
                "not at an interior optimum. Use cov_type='nonrobust' and observed=False."
            )
        return Covariance(lift, inverse.core, np.zeros(self.estimate.count))

    @cached_property
    def _members(self) -> Ints:
        """A column of each cluster."""
        labels, members = np.unique(self.estimate.labels, return_index=True)
        return members[labels >= 0]

    @cached_property
    def _latent_map(self) -> tuple[Sparse, Floats]:
        """The map to clusters from values with independent priors, and their precisions."""
        statistics = self.statistics
        if (posterior := statistics.posterior) is not None:
            return posterior.space.basis[self._members], posterior.inverse.precision
        squares = get_ridge_squares(statistics.problem, self.alpha) @ self.estimate.basis()
        return sparse.eye_array(len(squares), format="csr"), statistics.nobs * squares

    def _validate_size(self, option: str, alternative: str) -> None:
        what = f"Distinct coefficients with {option}"
        advice = f"Pass {alternative}, or group the levels of a large factor."
        limits.validate_limit(MAX_SANDWICH_SIZE, self.estimate.count, what, advice)

    def _compute_correction(self, options: InferenceOptions) -> float:
        nobs, df_resid, count = self.statistics.nobs, self.statistics.df_resid, options.group_count
        if df_resid <= 0:
            return np.nan
        if options.cov_type == "cluster" and options.use_correction:
            return count / (count - 1) * (nobs - 1) / df_resid
        return nobs / df_resid if options.cov_type == "HC1" else 1.0

    def _differentiate(self) -> Rows[RowDerivatives]:
        problem, coefficients = self.statistics.problem, self.statistics.coefficients
        return problem.rows.derive(information.differentiate_rows, problem.family, coefficients)

    def _sum_row_products(
        self, rows: Rows[RowDerivatives], bread: Covariance, power: int
    ) -> Floats:
        basis = self.estimate.basis()
        inverse = CovarianceFactors.from_covariance(bread, basis) if power else None
        weighted = rows.derive(_weigh_by_scores, inverse, power, self.statistics.scale)
        return BlockGram.from_rows(weighted, basis, np.zeros(0, np.int64)).core

    def _sum_group_products(self, rows: Rows[RowDerivatives], groups: Groups) -> Floats:
        """A group may span batches, so the batches are joined before any product."""
        basis = self.estimate.basis()
        if not isinstance(groups.labels, str):
            matrices, _, scores, _ = zip(*rows.map(tuple), strict=True)
            return sum_group_products(matrices, basis, np.concatenate(scores), groups.labels)
        fit = self.statistics.problem.family, self.statistics.coefficients, basis
        labels, parts = zip(*groups.read_labelled_rows().map(_sum_group_scores, *fit), strict=True)
        codes, half = factorise_labels(list(labels))[0], np.zeros((basis.shape[1],) * 2)
        order, identity = codes.argsort(), sparse.eye_array(len(half), format="csr")
        scores = StoredRows(sparse.vstack(parts, "csr")[order], identity)
        scores.add_group_products(np.ones(len(codes)), codes[order], half)
        return half + half.T


def _validate_finite(gram: Floats) -> None:
    if not np.isfinite(gram).all():
        raise DataError(
            "The refit's means overflow, so it has no standard errors. Add the intercept if the "
            "formula has none, or rescale the response and the columns."
        )


def _weigh_by_scores(
    rows: RowDerivatives, inverse: CovarianceFactors | None, power: int, scale: float
) -> WeightedMatrix:
    """Squared scores over (1 - leverage)^power. A row counts as `freq_weights` separate rows."""
    weights = rows.scores**2 / rows.freq_weights
    if inverse is not None:
        complements = 1 - rows.weights / rows.freq_weights * inverse.compute_variances(rows.matrix)
        # A row with a coefficient of its own gives 0 / 0, and gets the model's variance.
        is_determined = complements < _LEVERAGE_TOLERANCE
        weights /= np.where(is_determined, 1.0, complements) ** power
        weights[is_determined] = scale * np.abs(rows.weights[is_determined])
    return WeightedMatrix(rows.matrix, weights)


def _sum_group_scores(
    item: Labelled, family: Family, coefficients: Floats, basis: Sparse
) -> tuple[pd.Index, Sparse]:
    """What leaves a worker: the batch's groups, and their sums of scores for each cluster."""
    batch, (codes, labels) = item[0], pd.factorize(item[1])
    scores = information.differentiate_rows(batch, family, coefficients, False).scores
    shape = len(labels), len(codes)
    weighted = sparse.csc_array((scores, codes, np.arange(len(codes) + 1)), shape).tocsr()
    return labels, batch.matrix.multiply_left(weighted) @ basis
