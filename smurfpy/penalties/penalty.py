"""What every penalty is: edges, plus group norms, plus half a weighted sum of squares.

The value, the clusters and the derivatives on them follow from those three parts, so a
subclass only has to supply an exact proximal operator.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from smurfpy.arrays import Bools, Floats, Ints
from smurfpy.penalties.edges import Edges, find_components, label_ties
from smurfpy.penalties.norms import Norms

_METRIC_FLOOR = 1e-6
_MAX_RATIO_ROUNDS = 200


class Bounds(NamedTuple):
    """lower <= b <= upper for each coefficient; infinite where there is no bound."""

    lower: Floats
    upper: Floats

    @classmethod
    def make_infinite(cls, size: int) -> Bounds:
        return cls(np.full(size, -np.inf), np.full(size, np.inf))

    @classmethod
    def join(cls, parts: Sequence[tuple[Bounds | None, int]]) -> Bounds:
        """From each run's bounds, if it has any, and its size."""
        filled = (bounds or cls.make_infinite(size) for bounds, size in parts)
        return cls(*map(np.concatenate, zip(*filled, strict=True)))

    @property
    def is_finite(self) -> Bools:
        return np.isfinite(self.lower) | np.isfinite(self.upper)

    def find_active(self, coefficients: Floats) -> Bools:
        return (coefficients <= self.lower) | (coefficients >= self.upper)

    def collapse(self, labels: Ints, count: int, offsets: Floats) -> Bounds:
        """The bounds of cluster values v, where b = v[labels] + offsets and v[-1] is 0."""
        lower, upper = self.make_infinite(count + 1)
        np.maximum.at(lower, labels, self.lower - offsets)
        np.minimum.at(upper, labels, self.upper - offsets)
        return Bounds(lower[:-1], upper[:-1])


class Penalty(ABC):
    """P(b) for a run of coefficients. It may hold warm starts, so each fit builds its own."""

    has_moving_edges = False  # if true, `edges` shows only which coefficients are connected

    def __init__(
        self, size: int, edges: Edges, norms: Norms | None = None, squares: Floats | None = None
    ) -> None:
        self.size, self.edges = size, edges
        self.norms = Norms.none(size) if norms is None else norms
        self.squares = np.zeros(size) if squares is None else squares
        # Runs of coefficients whose common shift the intercept absorbs at no cost.
        self.shifting_runs: list[slice] = []
        self.bounds: Bounds | None = None

    @abstractmethod
    def prox(self, target: Floats, metric: Floats, alpha: float, out: Floats) -> None:
        """Minimise sum(metric (b - target)^2) / 2 + alpha P(b) into `out`.

        On entry `out` holds a warm start, which may speed the work but does not change the answer.
        """

    def metric(self, diagonal: Floats) -> Floats:
        """A positive metric near the Gram diagonal in which `prox` is exact."""
        return np.maximum(diagonal, _METRIC_FLOOR * diagonal.mean() or 1.0)

    def fill_empty_levels(self, coefficients: Floats) -> None:  # noqa: B027
        """Give coefficients that no row informs their agreed value, in place."""

    @classmethod
    def merge(cls, parts: Sequence[Penalty]) -> Sequence[Penalty]:
        """Consecutive penalties of this class, merged where possible."""
        return parts

    def restrict(self, kept: Bools) -> Penalty | None:
        """The penalty on some coefficients with the rest at zero; None if it does not separate."""
        return None

    def compute_entry_alphas(self, gradient: Floats) -> Floats:
        """The alpha below which each coefficient would leave zero; infinite unless it separates."""
        return np.full(self.size, np.inf)

    def extend_to_groups(self, kept: Bools) -> Bools:
        """The kept coefficients, and the rest of their groups."""
        total = np.concatenate([[0], np.cumsum(kept)])
        return kept | self.norms.find_members(total[self.norms.stop] > total[self.norms.start])

    @cached_property
    def has_squares(self) -> bool:
        return bool(self.squares.any())

    def find_edges(self, coefficients: Floats) -> Edges:
        """Edges that equal the penalty's linear part around these coefficients."""
        return self.edges

    def value(self, coefficients: Floats) -> float:
        total = self.find_edges(coefficients).value(coefficients) + self.norms.value(coefficients)
        return total + float(self.squares @ coefficients**2) / 2 if self.has_squares else total

    def clusters(
        self, coefficients: Floats, edges: Edges | None = None, uses_bounds: bool = True
    ) -> Ints:
        """A label per coefficient: equal within a cluster, and -1 if fixed at zero or a bound."""
        edges = self.find_edges(coefficients) if edges is None else edges
        dropped = np.zeros(self.size, np.bool_)
        if len(self.norms.start):
            dropped = self.norms.find_members(self.norms.sizes(coefficients) == 0) & (
                self.norms.scale > 0
            )
        if self.bounds and uses_bounds:
            dropped |= self.bounds.find_active(coefficients)
        return label_ties(edges.head, edges.tail, coefficients, dropped)

    def get_null_clusters(self, alpha: float = 1.0) -> Ints:
        """The clusters along which alpha P is zero in both directions, shifts aside."""
        edges = self.edges.at(alpha)
        is_fixed = self.norms.find_members(self.norms.weight > 0) & (self.norms.scale > 0) | (
            self.squares > 0
        )
        is_fixed &= alpha > 0
        is_fixed[[column_slice.start for column_slice in self.shifting_runs]] = True
        grounded = Edges.to_ground(np.flatnonzero(is_fixed), 1.0)
        binding = Edges.join([edges.select(np.minimum(edges.rise, edges.fall) > 0), grounded])
        return find_components(self.size, binding.head, binding.tail)

    def alpha_max(self, gradient: Floats, metric: Floats) -> float:
        """The smallest alpha at which zero is optimal, squares aside: the largest -g'b / P(b).

        Each proximal point raises the ratio, as in Dinkelbach's method. That takes a few
        rounds, and on a graph each is a flow problem.
        """
        alpha, target, point = 0.0, -gradient / metric, np.zeros(self.size)
        for _ in range(_MAX_RATIO_ROUNDS):
            self.prox(target, metric, alpha * (1 + 1e-12), point)
            size = self.find_edges(point).value(point) + self.norms.value(point)
            # Coefficients that the penalty ignores would add rounding to the ratio.
            ratio = -float(gradient @ self._centre_point(point)) / size if size > 0 else 0.0
            if ratio <= alpha * (1 + 1e-13):
                break
            alpha = ratio
        return alpha

    def _centre_point(self, point: Floats) -> Floats:
        labels = self._unselected_clusters
        member = np.zeros(labels.max() + 2)
        member[labels] = point
        member[-1] = 0.0
        return point - member[labels]

    @cached_property
    def _unselected_clusters(self) -> Ints:
        edges = self.edges.select(np.minimum(self.edges.rise, self.edges.fall) > 0)
        grouped = self.norms.find_members(self.norms.weight > 0)
        return label_ties(edges.head, edges.tail, np.zeros(self.size), grouped)
