"""Each row's score, observed information and leverage, at a dispersion of 1."""

from typing import NamedTuple

import numpy as np

from smurfpy.arrays import EPSILON, Floats, Sparse
from smurfpy.families.family import Family
from smurfpy.losses.elimination import BlockGram, Covariance
from smurfpy.losses.hessians import WeightedMatrix
from smurfpy.losses.rows import Batch, Rows
from smurfpy.matrix.matrix import Matrix
from smurfpy.matrix.row_products import StoredRows

_CANONICAL_LINKS = {0.0: "Identity", 1.0: "Log", 2.0: "InversePower", 3.0: "InverseSquared"}


class RowDerivatives(NamedTuple):
    """Of each row's log-likelihood in its linear predictor: `weights` is minus the second."""

    matrix: Matrix
    weights: Floats
    scores: Floats
    freq_weights: Floats


class CovarianceFactors(NamedTuple):
    """Maps to columns: `lift` from the core, and the diagonal part of each column's variance."""

    lift: Sparse
    core_root: Floats  # L, with L L' the core
    diagonal: Floats

    @classmethod
    def from_covariance(cls, covariance: Covariance, basis: Sparse) -> CovarianceFactors:
        """`basis` maps the estimates of `covariance` to the design's columns."""
        root = np.full_like(core := covariance.core, np.nan)
        if np.isfinite(core).all():
            scales = np.sqrt(np.maximum(core.diagonal(), 1e-300))
            variances, axes = np.linalg.eigh(core / scales / scales[:, None])
            # A covariance from few groups is singular, and rounding must not add to its rank.
            variances[variances < len(core) * EPSILON * variances.max(initial=0.0)] = 0.0
            root = scales[:, None] * axes * np.sqrt(variances)
        return cls(basis @ covariance.lift, root, basis @ covariance.diagonal)

    def compute_variances(self, matrix: Matrix) -> Floats:
        """Of each row's linear predictor."""
        norms = StoredRows.from_matrix(matrix).compute_squared_norms(self.lift, self.core_root)
        # The diagonal part belongs to one factor's indicators, which equal their squares.
        return norms + matrix.dot(self.diagonal) if self.diagonal.any() else norms


def has_canonical_link(family: Family) -> bool:
    """Whether the observed information equals the expected information."""
    if family.power is None:
        return (family.name, family.link_name) == ("Binomial", "Logit")
    return _CANONICAL_LINKS.get(family.power) == family.link_name


def differentiate_rows(
    batch: Batch, family: Family, coefficients: Floats, observed: bool = True
) -> RowDerivatives:
    """With the observed information, which may be negative, or the expected information."""
    predictor = batch.compute_predictor(coefficients)
    mean = family.mean(predictor)
    slope = mean if family.has_log_link else family.compute_mean_slope(predictor)
    gain = batch.weights * slope / np.maximum(family.variance(mean, predictor), 1e-300)
    scores, weights = gain * family.error(batch.y, mean, predictor), gain * slope
    if observed and not has_canonical_link(family):
        with np.errstate(all="ignore"):  # a mean that has rounded to a bound has no finite drift
            excess = scores * family.compute_slope_drift(predictor, mean)
        weights -= np.where(np.isfinite(excess), excess, 0.0)
    return RowDerivatives(batch.matrix, weights, scores, batch.freq_weights)


def compute_leverages(
    batch: Batch, family: Family, coefficients: Floats, inverse: CovarianceFactors, observed: bool
) -> Floats:
    """The diagonal of the hat matrix, given the inverse of the same kind of information."""
    weights = differentiate_rows(batch, family, coefficients, observed).weights
    return weights * inverse.compute_variances(batch.matrix)


def compute_signed_gram(rows: Rows[WeightedMatrix] | Rows[RowDerivatives], basis: Sparse) -> Floats:
    """T' X' W X T as a dense matrix, for weights of either sign."""
    no_columns = np.zeros(0, np.int64)
    gram = BlockGram.from_rows(rows.view(_clip_weights, 1.0), basis, no_columns).core
    if rows.sum(_count_negative_weights):
        gram -= BlockGram.from_rows(rows.view(_clip_weights, -1.0), basis, no_columns).core
    return gram


def _count_negative_weights(part: WeightedMatrix | RowDerivatives) -> int:
    return int(np.count_nonzero(part.weights < 0))


def _clip_weights(part: WeightedMatrix | RowDerivatives, sign: float) -> WeightedMatrix:
    return WeightedMatrix(part.matrix, np.maximum(sign * part.weights, 0.0))
