"""sum(w |b|) + sum(q b^2) / 2: the lasso, the elastic net, the ridge, and no penalty at all."""

from collections.abc import Sequence

import numpy as np

from smurfpy.arrays import Bools, Floats
from smurfpy.penalties.edges import Edges
from smurfpy.penalties.penalty import Penalty
from smurfpy.runtime.jit import kernel


class Lasso(Penalty):
    """A weight of 0 leaves a coefficient free, and an infinite one fixes it at zero."""

    def __init__(self, weights: Floats, squares: Floats | None = None) -> None:
        self.weights = np.array(weights, float)
        penalised = np.flatnonzero(weights)
        edges = Edges.to_ground(penalised, self.weights[penalised])
        super().__init__(len(weights), edges, squares=squares)

    def prox(self, target: Floats, metric: Floats, alpha: float, out: Floats) -> None:
        _soft_threshold(target, metric, alpha, self.weights, self.squares, out)

    def metric(self, diagonal: Floats) -> Floats:
        return np.where(diagonal > 0, diagonal, 1.0)

    @classmethod
    def merge(cls, parts: Sequence[Penalty]) -> Sequence[Penalty]:
        weights = np.concatenate([part.weights for part in parts if isinstance(part, Lasso)])
        return [cls(weights, np.concatenate([part.squares for part in parts]))]

    def compute_entry_alphas(self, gradient: Floats) -> Floats:
        alphas = np.full(self.size, np.inf)
        return np.divide(np.abs(gradient), self.weights, out=alphas, where=self.weights > 0)

    def alpha_max(self, gradient: Floats, metric: Floats) -> float:
        return float(self.compute_entry_alphas(gradient)[self.weights > 0].max(initial=0.0))

    def restrict(self, kept: Bools) -> Penalty:
        return Lasso(self.weights[kept], self.squares[kept])


@kernel
def _soft_threshold(
    target: Floats, metric: Floats, alpha: float, weights: Floats, squares: Floats, out: Floats
) -> None:
    for index in range(len(out)):
        excess = abs(target[index]) - alpha * weights[index] / metric[index]
        if excess > 0:  # false for the NaN of 0 times infinity, which also means "fixed at 0"
            shrunk = excess / (1 + alpha * squares[index] / metric[index])
            out[index] = shrunk if target[index] > 0 else -shrunk
        else:
            out[index] = 0.0
