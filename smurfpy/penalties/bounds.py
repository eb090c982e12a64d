"""A penalty with lower <= b <= upper. The constraints hold at every alpha, 0 included."""

import numpy as np

from smurfpy.arrays import Bools, Floats
from smurfpy.penalties.penalty import Bounds, Penalty


class Bounded(Penalty):
    """No edge or group of `inner` may join a bounded coefficient to another.

    Its proximal problem then has one dimension, in which clipping is exact.
    """

    bounds: Bounds

    def __init__(self, inner: Penalty, bounds: Bounds) -> None:
        super().__init__(inner.size, inner.edges, inner.norms, inner.squares)
        self.inner, self.bounds = inner, bounds

    def prox(self, target: Floats, metric: Floats, alpha: float, out: Floats) -> None:
        self.inner.prox(target, metric, alpha, out)
        np.clip(out, *self.bounds, out=out)

    def metric(self, diagonal: Floats) -> Floats:
        return self.inner.metric(diagonal)

    def compute_entry_alphas(self, gradient: Floats) -> Floats:
        return self.inner.compute_entry_alphas(self._project_gradient(gradient))

    def alpha_max(self, gradient: Floats, metric: Floats) -> float:
        return self.inner.alpha_max(self._project_gradient(gradient), metric)

    def restrict(self, kept: Bools) -> Penalty | None:
        inner, (lower, upper) = self.inner.restrict(kept), self.bounds
        return inner and Bounded(inner, Bounds(lower[kept], upper[kept]))

    def _project_gradient(self, gradient: Floats) -> Floats:
        """0 where a bound stops a descent from the feasible point nearest to zero."""
        lower, upper = self.bounds
        nearest = np.clip(0.0, lower, upper)
        return gradient * np.where(gradient < 0, nearest < upper, nearest > lower)
