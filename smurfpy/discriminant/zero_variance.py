"""Zero-variance discriminants: maximise v'Bv/2 - alpha sum(sigma |v|) over W v = 0, |v| <= 1.

W and B are the scatter within and between the classes, and B is scaled to largest eigenvalue 1.
The null space of W is never formed: projecting on it removes a basis of W's range.
"""

from collections.abc import Collection
from functools import cached_property
from math import sqrt

import numpy as np
from scipy.linalg import svd

from smurfpy.arrays import Floats
from smurfpy.discriminant.classifier import Classifier
from smurfpy.discriminant.features import FeatureMatrix
from smurfpy.discriminant.fit import (
    DirectionTrace,
    DiscriminantFit,
    DiscriminantOptions,
    DiscriminantProblem,
)
from smurfpy.runtime.jit import summing_kernel
from smurfpy.runtime.threads import raise_if_cancelled

_DEFAULT_ALPHA_FRACTION = 0.75
_NEGLIGIBLE = 1e-9  # a singular value, beside columns of unit length
_RHO = 2.5  # times the largest eigenvalue of B on the null space
_RECORD_EVERY = 10


class ZeroVariance:
    """`rotation` is None, or an orthogonal matrix whose product with v is what alpha penalises."""

    def __init__(
        self,
        features: FeatureMatrix,
        weights: Floats,
        scaled: bool,
        rotation: Floats | None,
        settings: DiscriminantOptions,
    ) -> None:
        self.features, self.settings = features, settings
        size, count = features.class_means.shape
        residuals = features.residuals(np.arange(size), np.zeros((size, count)), np.ones(count))
        between = features.class_means * np.sqrt(features.counts)
        self.rotation = None if rotation is None else rotation[:, features.kept]
        if rotation is None:
            self.standard_deviations = weights[features.kept]
        else:
            residuals, between = self.rotation @ residuals, self.rotation @ between
            self.standard_deviations = weights
        if scaled:
            self.standard_deviations = self.standard_deviations * np.sqrt(
                np.einsum("ij,ij->i", residuals, residuals)
            )
        if rotation is not None:  # constant features stay at zero
            residuals = np.hstack([residuals, np.delete(rotation, features.kept, axis=1)])
        vectors, values, _ = svd(residuals, full_matrices=False, overwrite_a=True)
        self.range = np.ascontiguousarray(vectors[:, values > _NEGLIGIBLE].T)
        self.between = between / (np.linalg.norm(between, 2) if between.any() else 1.0)

    @cached_property
    def alpha_max(self) -> float:
        """The alpha at which the first plain discriminant's penalty is twice its gain."""
        return self._compute_alpha_max(*self._compute_eigenpairs(self.range))

    @property
    def is_empty(self) -> bool:
        """Whether no direction without variance tells the classes apart."""
        return not len(self._compute_eigenpairs(self.range)[1])

    def needs_calibration(self, alpha: float | None) -> bool:
        return self.settings.calibrate

    def convert_alpha(self, alpha: float, full: DiscriminantProblem) -> float:
        """B and v are normalised, so alpha does not scale with the rows."""
        return alpha

    def fit(
        self,
        alpha: float | None,
        is_exact: bool = True,
        empty: Collection[int] = (),
        start: DiscriminantFit | None = None,
    ) -> DiscriminantFit:
        count = min(self.settings.directions, len(self.features.counts) - 1)
        directions, excluded, traces = np.zeros((len(self.between), count)), self.range, []
        for number in range(count):
            vectors, values = self._compute_eigenpairs(excluded)
            direction_alpha = (
                _DEFAULT_ALPHA_FRACTION * self._compute_alpha_max(vectors, values)
                if alpha is None
                else alpha
            )
            values = values[:0] if number in empty else values
            direction, trace = self._fit_direction(
                number, excluded, vectors, values, direction_alpha
            )
            directions[:, number] = direction
            traces.append(trace)
            if direction.any():
                orthogonal = direction - excluded @ direction @ excluded
                excluded = np.vstack([excluded, orthogonal / np.linalg.norm(orthogonal)])
        if self.rotation is not None:
            directions = self.rotation.T @ directions
        support = np.flatnonzero(directions.any(axis=1))
        centroids = self.features.class_means.T @ directions
        signs = np.where(centroids[0] < 0, -1.0, 1.0)
        centroids *= signs
        classifier = (
            Classifier.from_centroids(centroids)
            if len(support)
            else Classifier.from_priors(count, self.features.counts)
        )
        kept = directions[support] * signs
        return DiscriminantFit(support, kept, centroids, np.zeros(0), classifier, tuple(traces))

    def _compute_eigenpairs(self, excluded: Floats) -> tuple[Floats, Floats]:
        """The eigenpairs of B on the space orthogonal to the rows of `excluded`."""
        vectors, values, _ = svd(self.between - excluded.T @ (excluded @ self.between), False)
        kept = values > 100 * _NEGLIGIBLE
        return vectors[:, kept], values[kept] ** 2

    def _compute_alpha_max(self, vectors: Floats, values: Floats) -> float:
        size = float(self.standard_deviations @ np.abs(vectors[:, 0])) if len(values) else 0.0
        return float(values[0]) / size if size > _NEGLIGIBLE else 0.0

    def _fit_direction(
        self, number: int, excluded: Floats, vectors: Floats, values: Floats, alpha: float
    ) -> tuple[Floats, DirectionTrace]:
        costs, settings = alpha * self.standard_deviations, self.settings

        def objective(y: Floats) -> float:
            return float(((y @ self.between) ** 2).sum() / 2 - costs @ np.abs(y))

        y = vectors[:, 0].copy() if len(values) else np.zeros(len(costs))
        if not (len(values) and costs.any()):
            return y, DirectionTrace(alpha, True, 0, 0, not y.any(), np.nan, ((objective(y), 0.0),))
        # (rho - B)^-1 on the null space is (I + rows' diag(gains) rows) / rho.
        rho, rows = _RHO * values[0], np.vstack([excluded, vectors.T])
        gains = np.concatenate([-np.ones(len(excluded)), values / (rho - values)])
        v, z, records = y.copy(), np.zeros(len(y)), []
        for count in range(1, settings.maxiter + 1):
            residual = _run_iteration(rows, gains, costs / rho, v, y, z)
            converged = residual <= settings.tol
            if converged or count % _RECORD_EVERY == 0 or count == settings.maxiter:
                raise_if_cancelled()
                records.append((objective(y), residual))
                settings.print_step(number, count, *records[-1])
            if converged:
                break
        return y, DirectionTrace(
            alpha, converged, count, count, not y.any(), np.nan, tuple(records)
        )


@summing_kernel
def _run_iteration(
    rows: Floats, gains: Floats, costs: Floats, v: Floats, y: Floats, z: Floats
) -> float:
    """One round of ADMM in place, with z and the costs divided by rho. Gives the residual."""
    size, right, squares = len(v), np.empty(len(v)), 0.0
    for index in range(size):
        target = v[index] + z[index]
        right[index] = target - min(max(target, -costs[index]), costs[index])
        squares += right[index] ** 2
    shrink, moved, apart = 1 / max(1.0, sqrt(squares)), 0.0, 0.0
    for index in range(size):
        new = shrink * right[index]
        moved += (new - y[index]) ** 2
        y[index] = new
        right[index] = v[index] = new - z[index]
    for row in range(len(rows)):
        product = 0.0
        for index in range(size):
            product += rows[row, index] * right[index]
        product *= gains[row]
        for index in range(size):
            v[index] += product * rows[row, index]
    for index in range(size):
        z[index] += v[index] - y[index]
        apart += (v[index] - y[index]) ** 2
    return sqrt(max(moved, apart))
