"""Score a pair's interaction from the sums of the rows' scores and information over its grid."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from smurfpy.arrays import Floats
from smurfpy.penalties.priors import compute_marginal_gain


@dataclass(frozen=True, eq=False)
class PairScreen:
    """An interaction's independent directions, which are orthogonal to both main effects.

    So whatever a penalty has left of those effects counts for nothing.
    """

    directions: Floats  # cells by directions, each with the same prior variance
    curvatures: Floats

    @classmethod
    def from_shapes(cls, shapes: Floats, information: Floats) -> Self:
        """`information` is the grid, and `shapes` has a row for each of its cells."""
        table, grid = shapes.reshape(*information.shape, -1), information
        if is_transposed := grid.shape[0] < grid.shape[1]:  # the shorter axis is solved for
            table, grid = table.transpose(1, 0, 2), grid.T
        fractions = grid / np.maximum(grid.sum(axis=1, keepdims=True), 1e-300)
        table = table - fractions[:, None] @ table
        values, vectors = np.linalg.eigh(np.diag(grid.sum(axis=0)) - grid.T @ fractions)
        kept = values > 1e-12 * grid.sum()
        sums = np.einsum("ab,abk->bk", grid, table)
        fitted = vectors[:, kept] / values[kept] @ (vectors[:, kept].T @ sums)
        table -= fitted - (fractions @ fitted)[:, None]
        residuals = (table.transpose(1, 0, 2) if is_transposed else table).reshape(shapes.shape)
        curvatures, rotation = np.linalg.eigh(residuals.T * information.ravel() @ residuals)
        # None is left where one variable determines the other.
        kept = curvatures > 1e-9 * max(curvatures.max(initial=0.0), 1e-3 * grid.sum())
        return cls(residuals @ rotation[:, kept], curvatures[kept])

    def compute_gain(self, scores: Floats, dispersion: float) -> float:
        """The rise in log marginal likelihood at the best prior variance."""
        return compute_marginal_gain(scores @ self.directions / dispersion**0.5, self.curvatures)[0]

    def compute_step(self, scores: Floats, dispersion: float, fraction: float) -> Floats:
        """Each cell's posterior mean, given the scores of this fraction of the rows."""
        gradient, curvatures = scores @ self.directions, fraction * self.curvatures
        variance = compute_marginal_gain(gradient / dispersion**0.5, curvatures)[1]
        return self.directions @ (variance * gradient / (1 + variance * curvatures))
