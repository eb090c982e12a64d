"""Score one policy given as a dict, without building a table.

Only lookups that cannot raise or warn are done here. For anything else, such as an unseen level or
an expression, the result is None and the caller scores a one-row table.
"""

import math
from bisect import bisect_right
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from smurfpy.data.column import MAX_EXACT_INTEGER
from smurfpy.design.factors import Factor
from smurfpy.tariffs.data import PricingData, SumData, TariffData, get_perils
from smurfpy.tariffs.rating import Curve, Slopes, Steps

_NUMBER_TYPES = frozenset({int, float, np.int64, np.int32, np.float64})
_LABEL_TYPES = _NUMBER_TYPES | {str, bool, np.str_, np.bool_}
_SCALAR_TYPES = _LABEL_TYPES | {type(None), np.float32, np.int8, np.int16, pd.Timestamp}
_ANY_NUMBER = -MAX_EXACT_INTEGER + 1.0, MAX_EXACT_INTEGER - 1.0
_INDEX = pd.Index([0])

type Policy = Mapping[str, Any]


def _read_number(policy: Policy, column: str, low: float, high: float) -> float:
    value = policy[column]
    if type(value) not in _NUMBER_TYPES or not low <= value <= high:
        raise KeyError(column)
    return float(value)


class _Axis(NamedTuple):
    column: str
    size: int
    codes: dict[Hashable, int]
    starts: list[float] | None
    bounds: tuple[float, float]

    @classmethod
    def from_factor(cls, factor: Factor) -> _Axis:
        first = 0 if factor.cuts is None else len(factor.cuts) + 1
        labels = factor.levels[first : len(factor.levels) - factor.has_missing]
        return cls(
            factor.variable.columns[0],
            len(factor.levels),
            {label: code for code, label in enumerate(labels, first)},
            None if factor.cuts is None else factor.starts.tolist(),
            factor.value_range or _ANY_NUMBER,
        )

    def find_code(self, policy: Policy) -> int:
        if self.starts is not None:
            number = _read_number(policy, self.column, *self.bounds)
            if self.codes and number % 1:  # a special value also matches its float32 form
                raise KeyError(self.column)
            return self.codes.get(number, bisect_right(self.starts, number))
        value = policy[self.column]
        if type(value) not in (str, bool):
            _read_number(policy, self.column, *_ANY_NUMBER)
        return self.codes[value]


class _TariffScorer:
    def __init__(self, tariff: TariffData) -> None:
        self.intercept = math.log(tariff.base_rate) + tariff.log_loading
        self.steps: list[tuple[list[_Axis], list[float]]] = []
        self.curves: list[tuple[str, list[float], list[float], list[float]]] = []
        self.slopes: list[tuple[Any, ...]] = []
        self.is_complete = not tariff.schema.columns
        for rating in tariff.active_ratings:
            has_special = isinstance(rating, Curve) and rating.special
            if has_special or any(variable.code for variable in rating.variables):
                self.is_complete = False
            elif isinstance(rating, Steps):
                axes = list(map(_Axis.from_factor, rating.factors))
                self.steps.append((axes, rating.values.tolist()))
            elif isinstance(rating, Curve):
                arrays = rating.knots.tolist(), rating.values.tolist(), [*rating.slopes.tolist(), 0]
                self.curves.append((rating.variable.columns[0], *arrays))
            elif isinstance(rating, Slopes) and len(rating.variables) == 1:
                effect, slopes = rating.effect, rating.values / rating.units
                bounds = effect.training_range
                bounds = np.tile(_ANY_NUMBER, (len(slopes), 1)).T if bounds is None else bounds
                rows = np.column_stack([slopes, effect.means, *bounds]).tolist()
                self.slopes += [
                    (column, *row)
                    for column, row in zip(effect.variables[0].columns, rows, strict=True)
                ]
            else:
                self.is_complete = False

    def compute_predictor(self, policy: Policy) -> float:
        total = self.intercept
        for axes, values in self.steps:
            cell = 0
            for axis in axes:
                cell = cell * axis.size + axis.find_code(policy)
            total += values[cell]
        for column, knots, values, slopes in self.curves:
            number = _read_number(policy, column, knots[0], knots[-1])
            piece = bisect_right(knots, number) - 1
            total += values[piece] + slopes[piece] * (number - knots[piece])
        for column, slope, mean, low, high in self.slopes:
            total += slope * (_read_number(policy, column, low, high) - mean)
        return total


class PolicyScorer:
    """The lookup tables of a tariff or a sum, as plain lists and dicts."""

    def __init__(self, pricing: PricingData) -> None:
        self.perils = [(_TariffScorer(p.tariff), p.cover) for p in get_perils(pricing)]
        self.loading = math.exp(pricing.log_loading) if isinstance(pricing, SumData) else 1.0
        self.inputs, self.is_logit = pricing.schema.inputs, pricing.link == "logit"
        self.is_complete = all(scorer.is_complete for scorer, _ in self.perils)

    def predict(self, policy: Policy, has_exposure: bool) -> pd.Series | None:
        if not (
            self.is_complete and policy and _SCALAR_TYPES.issuperset(map(type, policy.values()))
        ):
            return None
        value = 0.0
        try:
            for scorer, cover in self.perils:
                if cover is None or {0: False, 1: True}[policy[cover]]:
                    value += self.loading * math.exp(scorer.compute_predictor(policy))
            if "offset" in self.inputs:
                value *= math.exp(_read_number(policy, self.inputs["offset"] or "", *_ANY_NUMBER))
            if has_exposure and "exposure" in self.inputs:
                value *= _read_number(policy, self.inputs["exposure"] or "", 0, _ANY_NUMBER[1])
        except KeyError, OverflowError:
            return None
        if not math.isfinite(value):
            return None
        value = value / (1 + value) if self.is_logit else value
        return pd.Series(np.array([value]), _INDEX.view(), copy=False)
