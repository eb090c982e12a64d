"""lasso(x, ...): sum of w s |b|; with ridge=, the elastic net."""

from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from smurfpy.arrays import Floats
from smurfpy.design.effects import LevelEffect
from smurfpy.design.terms.bounds import BOUND_OPTIONS, read_bounds
from smurfpy.design.terms.term import (
    ColumnStatistics,
    PenalisedTerm,
    WeightLabel,
    fit_column_effects,
)
from smurfpy.exceptions import validate_number
from smurfpy.formula.evaluator import TrainingEvaluator
from smurfpy.formula.parser import TermCall
from smurfpy.penalties.bounds import Bounded
from smurfpy.penalties.lasso import Lasso
from smurfpy.penalties.penalty import Bounds, Penalty


@dataclass(frozen=True, eq=False)
class LassoTerm(PenalisedTerm):
    """`coefficient_bounds` has a row of lower and a row of upper bounds, if there are any."""

    kind = "lasso"
    options: ClassVar[tuple[str, ...]] = ("ref", "ridge", *BOUND_OPTIONS)
    ridge: float = 0.0
    coefficient_bounds: Floats | None = field(default=None, metadata={"ndim": 2})

    @classmethod
    def fit_encoding(
        cls, call: TermCall, evaluator: TrainingEvaluator, has_intercept: bool
    ) -> Self:
        ridge = validate_number("ridge", call.options.get("ridge", 0))
        effects = fit_column_effects(call, evaluator, has_intercept)
        if call.options.keys().isdisjoint(BOUND_OPTIONS):
            return cls(call.label, effects, ridge)
        names = [name for effect in effects for name in effect.names]
        return cls(call.label, effects, ridge, read_bounds(call, names))

    def get_bounds(self) -> Bounds | None:
        return None if self.coefficient_bounds is None else Bounds(*self.coefficient_bounds)

    def apply_bounds(self, penalty: Penalty) -> Penalty:
        return Bounded(penalty, bounds) if (bounds := self.get_bounds()) else penalty

    def get_weight_labels(self) -> list[WeightLabel]:
        return [(name, None) for effect in self.effects for name in effect.names]

    def compute_base_weights(self, scheme: str, statistics: ColumnStatistics) -> Floats:
        return np.ones(self.size)

    def penalty(self, weights: Floats, statistics: ColumnStatistics) -> Penalty:
        costs = np.where(statistics.is_constant, np.inf, self.weight * weights * statistics.scales)
        return self.apply_bounds(Lasso(costs, self.ridge * self.compute_squares(statistics)))

    @property
    def has_squares(self) -> bool:
        return bool(self.ridge)

    def scale_squares(self, multiplier: float) -> Self:
        return replace(self, ridge=self.ridge * multiplier)

    def compute_squares(self, statistics: ColumnStatistics) -> Floats:
        """Levels are not scaled, so that thin ones shrink most."""
        levels = [np.full(len(e.names), isinstance(e, LevelEffect)) for e in self.effects]
        return self.weight * np.where(
            np.concatenate(levels), ~statistics.is_constant, statistics.scales**2
        )

    def describe(self, link_sign: int) -> str:
        notes = [f"ridge={self.ridge:g}"] * bool(self.ridge)
        for option, values in zip(BOUND_OPTIONS, self.get_bounds() or (), strict=False):
            if np.isfinite(values).any():
                is_uniform = (values == values[0]).all()
                notes.append(f"{option}={values[0]:g}" if is_uniform else f"{option} bounds")
        return ", ".join(notes)
