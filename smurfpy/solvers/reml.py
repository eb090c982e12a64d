"""Estimate prior variances by marginal likelihood (REML), in Laplace's approximation."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy import optimize, sparse

from smurfpy.arrays import Bools, Floats, Sparse
from smurfpy.losses.elimination import BlockInverse
from smurfpy.solvers.latent_solver import LatentSolver

_MAX_NEWTON_UPDATES = 40  # then only the slower fixed-point updates, which cannot oscillate
_MAX_UPDATES = 300
_MAX_LOG_STEP = np.log(10)
_MAX_DROPPED_EDF = 0.05  # a component below this, whose likelihood peaks at 0, is set to 0
_MAX_DRIFT = 0.5  # of the predictor, since the Gram matrix


@dataclass(eq=False)
class VarianceSearch:
    """Updates the variances that are not fixed, between Newton steps of the solver.

    Attributes
    ----------
    spectra : components by latent values; a value with no entry has no prior.
    estimate_scale : gives the dispersion from the coefficients and the edf.
    """

    solver: LatentSolver
    spectra: Sparse
    variances: Floats
    is_fixed: Bools
    scale: float
    estimate_scale: Callable[[Floats, float], float]
    max_variance: float = np.inf
    edf: Floats = field(init=False)  # of each component, at the last update

    @property
    def precision(self) -> Floats:
        """Of each latent value, in units of half the deviance."""
        return np.where(
            self.spectra.sum(axis=0) > 0, self.scale / (self.variances @ self.spectra), 0.0
        )

    def get_fractions(self) -> Sparse:
        """Each component's fraction of each latent value's variance."""
        totals = self.variances @ self.spectra
        reciprocals = np.divide(1.0, totals, out=np.zeros(len(totals)), where=totals > 0)
        return sparse.diags_array(self.variances) @ self.spectra @ sparse.diags_array(reciprocals)

    def run(self, tolerance: float, fixed_point_count: int = 2) -> bool:
        """Iterate until an update would raise the log-likelihood by less than `tolerance`.

        The first updates are MacKay's, which cross orders of magnitude safely.
        """
        radii, steps = np.full(len(self.variances), _MAX_LOG_STEP), np.zeros(len(self.variances))
        scale_change = np.inf
        for iteration in range(_MAX_UPDATES):
            inverse = self.solver.invert(
                self.precision, np.inf if tolerance == np.inf else min(_MAX_DRIFT, tolerance**0.5)
            )
            drift = self.solver.drift
            is_near_mode = self.solver.step(inverse) == 1 and self.solver.drift - drift < 0.2
            fractions, leverages = self.get_fractions(), inverse.compute_leverages()
            latent = self.solver.point.x
            self.edf = edf = fractions @ leverages
            squares = fractions @ (inverse.precision * latent**2) / self.scale
            free = np.flatnonzero(~self.is_fixed & (self.variances > 0))
            ratios = np.ones(len(edf))
            ratios[free] = squares[free] / np.maximum(edf[free], 1e-300)
            if fixed_point_count <= iteration < _MAX_NEWTON_UPDATES and len(free):
                slopes = (squares - edf)[free]
                ratios[free] = self._propose(inverse, fractions[free], leverages, slopes)
            ratios[free] = np.minimum(ratios[free], self.max_variance / self.variances[free])
            is_zero = (edf < np.where(ratios > 0, 1e-6, _MAX_DROPPED_EDF)) & (ratios < 1)
            proposed = np.log(np.maximum(ratios, 1e-300))
            # A variance that changes direction takes a shorter step, which damps oscillation.
            radii = np.where(
                proposed * steps < 0, 0.7 * abs(steps), np.minimum(2 * radii, _MAX_LOG_STEP)
            )
            steps = np.clip(proposed, -radii, radii)
            scale = self.scale
            if iteration < 2 or scale_change > tolerance / 200:  # it costs a pass over the rows
                scale = self.estimate_scale(self.solver.space.expand(latent), leverages.sum())
                scale_change = abs(np.log(scale / self.scale))
            gain = np.abs((squares - edf) * np.expm1(np.clip(proposed, -3, 1))).sum() / 4
            gain += leverages.sum() * np.log(scale / self.scale) ** 2
            self.variances = np.where(is_zero, 0.0, self.variances * np.exp(steps))
            self.scale = scale
            if (
                iteration >= fixed_point_count
                and gain < tolerance
                and (is_near_mode or tolerance == np.inf)
            ):
                return True
        return False

    def _propose(
        self, inverse: BlockInverse, fractions: Sparse, leverages: Floats, slopes: Floats
    ) -> Floats:
        """The ratios of new variances to old at the maximum of the average-information model."""
        latent, fractions = self.solver.point.x, fractions.toarray()
        directions = fractions * (inverse.precision * latent)
        information = (
            directions @ (fractions * latent).T - inverse.dot(directions) @ directions.T
        ) / self.scale
        # Where a component's values are near 0, only its expected information limits the step.
        expected = fractions**2 @ leverages**2
        information += np.diag(0.1 * expected + 1e-9 * information.diagonal() + 1e-300)
        sizes = np.sqrt(np.abs(information.diagonal()))
        values, vectors = np.linalg.eigh(information / sizes / sizes[:, None])
        roots = np.sqrt(np.maximum(values, 1e-8))
        root = roots[:, None] * vectors.T
        target = root @ sizes + (vectors.T @ (slopes / sizes)) / roots
        return optimize.nnls(root, target, maxiter=100 * len(sizes))[0] / sizes
