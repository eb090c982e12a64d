"""group(a, b, ...): w norm2(s * b), which keeps or drops its columns together."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from smurfpy.arrays import Floats
from smurfpy.design.terms.term import (
    ColumnStatistics,
    PenalisedTerm,
    WeightLabel,
    fit_column_effects,
)
from smurfpy.exceptions import FormulaError, validate_count
from smurfpy.formula.evaluator import TrainingEvaluator
from smurfpy.formula.parser import TermCall
from smurfpy.penalties.group import Group
from smurfpy.penalties.norms import Norms
from smurfpy.penalties.penalty import Penalty


@dataclass(frozen=True, eq=False)
class GroupTerm(PenalisedTerm):
    """`group_sizes` divides the columns into consecutive groups; there is usually one."""

    kind = "group"
    options = ("ref", "sizes")
    sets_weight_scale = False
    group_sizes: tuple[int, ...] = ()

    @classmethod
    def fit_encoding(
        cls, call: TermCall, evaluator: TrainingEvaluator, has_intercept: bool
    ) -> Self:
        effects = fit_column_effects(call, evaluator, has_intercept)
        column_count = sum(len(effect.names) for effect in effects)
        size_option = call.options.get("sizes", column_count)
        sizes = [validate_count("sizes", size) for size in np.ravel(size_option).tolist()]
        sizes *= 1 if np.ndim(size_option) else column_count // sizes[0]
        if sum(sizes) != column_count:
            raise FormulaError(
                f"sizes= does not divide the {column_count} columns of {call.label}."
            )
        return cls(call.label, effects, tuple(sizes))

    def get_weight_labels(self) -> list[WeightLabel]:
        names = [name for effect in self.effects for name in effect.names]
        return [(names[start], None) for start in self._build_norms(np.ones(0), np.ones(0)).start]

    def compute_base_weights(self, scheme: str, statistics: ColumnStatistics) -> Floats:
        return np.array(self.group_sizes, float) ** (0.5 if scheme == "balanced" else 0.0)

    def sizes(self, coefficients: Floats, statistics: ColumnStatistics) -> Floats:
        return self._build_norms(np.ones(0), statistics.scales).sizes(coefficients)

    def penalty(self, weights: Floats, statistics: ColumnStatistics) -> Penalty:
        return Group(
            self._build_norms(self.weight * weights, statistics.scales),
            (statistics.scales == 0) & ~statistics.is_constant,
        )

    def _build_norms(self, weights: Floats, scales: Floats) -> Norms:
        stops = np.cumsum(self.group_sizes)
        return Norms(stops - self.group_sizes, stops, weights, scales)
