"""trend(x): a continuous piecewise-linear curve, penalised by its changes of slope."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self, cast

import numpy as np
from scipy import sparse

from smurfpy import limits
from smurfpy.arrays import Floats, Ints
from smurfpy.data.column import to_label
from smurfpy.design import graphs
from smurfpy.design.effects import CurveEffect, LevelEffect
from smurfpy.design.factors import compute_band_cuts, count_distinct_numbers
from smurfpy.design.requirements import Requirement, get_run_lengths
from smurfpy.design.special import read_special
from smurfpy.design.terms.fused import FusedTerm, get_monotone_direction
from smurfpy.design.terms.term import (
    ColumnStatistics,
    Direction,
    PenalisedTerm,
    Term,
    WeightLabel,
    flatten_arguments,
)
from smurfpy.exceptions import FormulaError, format_count, validate_count
from smurfpy.formula.evaluator import TrainingEvaluator
from smurfpy.formula.parser import TermCall
from smurfpy.penalties.edges import Edges
from smurfpy.penalties.penalty import Penalty
from smurfpy.penalties.trend import Trend

_SEGMENTS = 24
_MAX_KNOTS = 500


@dataclass(frozen=True, eq=False)
class TrendTerm(PenalisedTerm):
    """Each knot has a weight. The end knots count too, as the curve is flat beyond them."""

    kind = "trend"
    options = ("knots", "monotone", "special")
    direction: Direction = 0

    @classmethod
    def get_requirements(cls, call: TermCall, evaluator: TrainingEvaluator) -> list[Requirement]:
        knots = call.options.get("knots", _SEGMENTS + 1)
        bins = knots if np.ndim(knots) else validate_count("knots", knots, 2) - 1
        arguments = map(evaluator.get_argument, flatten_arguments(call))
        return [Requirement(a.variable, a.is_factor, bins, read_special(call)) for a in arguments]

    @classmethod
    def fit_encoding(
        cls, call: TermCall, evaluator: TrainingEvaluator, has_intercept: bool
    ) -> Self:
        arguments = [evaluator.get_argument(expression) for expression in flatten_arguments(call)]
        if len(arguments) != 1 or arguments[0].forced:
            raise FormulaError(f"{call.label} must name one number.")
        variable, special = arguments[0].variable, read_special(call)
        numbers, counts, has_missing = count_distinct_numbers(variable, evaluator, special)
        knots = _compute_knots(
            numbers,
            counts,
            get_run_lengths(variable, evaluator, special),
            call.options.get("knots", _SEGMENTS + 1),
        )
        limits.validate_limit(_MAX_KNOTS, len(knots), f"Knots in {call.label}")
        names = (
            f"{variable.name}[slope {to_label(a)} to {to_label(b)}]" for a, b in pairwise(knots)
        )
        effect = CurveEffect(variable.name, tuple(names), variable, knots)
        if special or has_missing:  # their levels shrink to the curve's value near the median
            below = np.append(0.0, counts.cumsum())[np.searchsorted(numbers, knots)] / counts.sum()
            fill_value = knots[np.searchsorted(below, 0.5 + 1e-9) - 1]
            effect = replace(
                effect, special=special, has_missing=has_missing, fill_value=fill_value
            )
        return cls(call.label, (effect,), get_monotone_direction(call))

    def fit_auxiliary_terms(
        self, call: TermCall, evaluator: TrainingEvaluator, has_intercept: bool
    ) -> list[Term]:
        """The levels of the values off the curve: a fused term with one band for all others."""
        if not (self.effect.special or self.effect.has_missing):
            return []
        options = {"bins": 1, "special": self.effect.special}
        levels_call = TermCall(FusedTerm.kind, f"{call.label} levels", call.arguments, options)
        term = FusedTerm.fit_encoding(levels_call, evaluator, has_intercept)
        (factor,) = term.effect.factors
        factor = replace(factor, levels=("Other", *factor.levels[1:]))
        effect = replace(LevelEffect.from_factor(factor, False, "T."), name=f"{factor.name} levels")
        return [replace(term, effects=(effect,))]

    @property
    def effect(self) -> CurveEffect:
        effect = self.effects[0]
        assert isinstance(effect, CurveEffect)
        return effect

    def neighbours(self) -> Ints:
        return graphs.make_chain_edges(self.size)

    def orient_constraints(self, link_sign: int) -> Self:
        return replace(self, direction=cast("Direction", link_sign * self.direction))

    def get_weight_labels(self) -> list[WeightLabel]:
        return [(to_label(knot), None) for knot in self.effect.knots]

    def compute_base_weights(self, scheme: str, statistics: ColumnStatistics) -> Floats:
        return np.ones(self.size + 1)

    def contrasts(self, statistics: ColumnStatistics) -> sparse.csr_array:
        identity = sparse.eye_array(self.size + 1, format="csr")
        return self._compute_length_scale(statistics) * (identity[:, :-1] - identity[:, 1:])

    def penalty(self, weights: Floats, statistics: ColumnStatistics) -> Penalty:
        costs, slopes = (
            self.weight * self._compute_length_scale(statistics) * weights,
            np.arange(self.size),
        )
        edges = [
            Edges.between(slopes[1:], slopes[:-1], costs[1:-1]),
            Edges.to_ground(slopes[:1], costs[0]),
            Edges.to_ground(slopes[-1:], costs[-1]),
            Edges.to_ground(
                slopes[statistics.is_constant], np.inf
            ),  # beyond a training fold's range
            Edges.to_ground(slopes[: self.size * abs(self.direction)], 0.0, self.direction),
        ]
        return Trend(self.size, Edges.join(edges))

    def describe(self, link_sign: int) -> str:
        direction = ["", ", increasing", ", decreasing"][link_sign * self.direction]
        return f"{format_count(self.size + 1, 'candidate knot')}{direction}"

    def _compute_length_scale(self, statistics: ColumnStatistics) -> float:
        """A length of x, which makes the penalty free of its units: the integral of F (1 - F)."""
        widths = np.diff(self.effect.knots)
        above = np.clip(statistics.counts / statistics.total / widths, 0.0, 1.0)
        return float(widths @ (above * (1 - above)))


def _compute_knots(
    numbers: Floats, counts: Floats, run_lengths: Floats | None, knots: Any
) -> tuple[float, ...]:
    """The ends of the range, and between them the listed knots or a count of them."""
    sizes = np.ones(len(numbers)) if run_lengths is None else run_lengths
    if np.ndim(knots) == 0 and validate_count("knots", knots, minimum=2) >= sizes.sum():
        return tuple(numbers.tolist())
    # Spacing half by rows and half by distinct values gives thin tails some knots as well.
    fractions = counts / counts.sum() + sizes / sizes.sum()
    inner = compute_band_cuts(numbers, fractions, knots if np.ndim(knots) else knots - 1)
    return tuple(np.unique(np.clip([*numbers[[0, -1]], *inner], numbers[0], numbers[-1])).tolist())
