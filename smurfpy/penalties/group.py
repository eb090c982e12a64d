"""sum over groups of w norm2(s * b), alone or on top of another penalty."""

from collections.abc import Sequence

import numpy as np

from smurfpy.arrays import Bools, Floats, Ints
from smurfpy.penalties.edges import Edges
from smurfpy.penalties.norms import Norms
from smurfpy.penalties.penalty import Penalty
from smurfpy.runtime.jit import kernel


class Group(Penalty):
    """Groups that cover the coefficients. One with a scale of 0 is fixed at zero, unless `free`."""

    def __init__(self, norms: Norms, free: Bools | None = None) -> None:
        self.free = np.zeros(len(norms.scale), np.bool_) if free is None else free
        fixed_edges = Edges.to_ground(np.flatnonzero((norms.scale == 0) & ~self.free), np.inf)
        super().__init__(len(norms.scale), fixed_edges, norms)

    def prox(self, target: Floats, metric: Floats, alpha: float, out: Floats) -> None:
        _shrink(*self.norms, self.free, target, metric, alpha, out)

    def metric(self, diagonal: Floats) -> Floats:
        return np.where(diagonal > 0, diagonal, 1.0)

    @classmethod
    def merge(cls, parts: Sequence[Penalty]) -> Sequence[Penalty]:
        free = np.concatenate([part.free for part in parts if isinstance(part, Group)])
        return [cls(Norms.chain([part.norms for part in parts]), free)]

    def compute_entry_alphas(self, gradient: Floats) -> Floats:
        start, stop, weight, scale = self.norms
        inverse = np.divide(1, scale, out=np.zeros(self.size), where=scale > 0)
        dual_norm = self.norms._replace(scale=inverse).sizes(gradient)
        alphas = np.divide(dual_norm, weight, out=np.full(len(dual_norm), np.inf), where=weight > 0)
        return np.where(self.free, np.inf, np.repeat(alphas, stop - start))

    def alpha_max(self, gradient: Floats, metric: Floats) -> float:
        alphas = self.compute_entry_alphas(gradient)
        return float(alphas[alphas < np.inf].max(initial=0.0))

    def restrict(self, kept: Bools) -> Penalty:
        """`kept` must not split a group."""
        new_index = np.concatenate([[0], np.cumsum(kept)])
        start, stop = new_index[self.norms.start], new_index[self.norms.stop]
        used = stop > start
        return Group(
            Norms(start[used], stop[used], self.norms.weight[used], self.norms.scale[kept]),
            self.free[kept],
        )


class GroupAddOn(Penalty):
    """P(b) + w norm2(b), for a P made of edges.

    Shrinking P's proximal point is exact only when all of the term's coefficients share one step.
    """

    def __init__(self, inner: Penalty, weight: float) -> None:
        super().__init__(inner.size, inner.edges, Norms.single(weight, np.ones(inner.size)))
        self.inner = inner

    def prox(self, target: Floats, metric: Floats, alpha: float, out: Floats) -> None:
        self.inner.prox(target, metric, alpha, out)
        size, threshold = np.sqrt(out @ out), alpha * self.norms.weight[0] / metric[0]
        out[:] = out * (1 - threshold / size) if size > threshold else 0.0

    def metric(self, diagonal: Floats) -> Floats:
        return np.full(self.size, diagonal.max() or 1.0)


@kernel
def _shrink(
    start: Ints,
    stop: Ints,
    weight: Floats,
    scale: Floats,
    free: Bools,
    target: Floats,
    metric: Floats,
    alpha: float,
    out: Floats,
) -> None:
    """b = d v r / (d r + alpha w s^2), where the group's norm r solves one equation."""
    for group in range(len(start)):
        strength, dual_norm = alpha * weight[group], 0.0
        for j in range(start[group], stop[group]):
            out[j] = target[j] if free[j] else 0.0
            if scale[j] > 0:
                dual_norm += (metric[j] * target[j] / scale[j]) ** 2
        if dual_norm <= strength**2:
            continue
        radius = 0.0 if strength > 0 else 1.0
        # Newton's method on the reciprocal norm, which is concave, rises to the root.
        for _ in range(100 if strength > 0 else 0):
            total, decay = 0.0, 0.0
            for j in range(start[group], stop[group]):
                if scale[j] > 0:
                    divisor = metric[j] * radius + strength * scale[j] ** 2
                    term = (scale[j] * metric[j] * target[j] / divisor) ** 2
                    total += term
                    decay += term * metric[j] / divisor
            change = (np.sqrt(total) - 1) * total / decay
            if change <= 1e-15 * radius:
                break
            radius += change
        for j in range(start[group], stop[group]):
            if scale[j] > 0:
                out[j] = target[j] * radius / (radius + strength * scale[j] ** 2 / metric[j])
