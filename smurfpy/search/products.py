"""The text of a lasso on all pairwise products of a model's numbers and flags."""

from collections.abc import Sequence
from itertools import combinations
from math import floor, log10

import numpy as np

from smurfpy import limits
from smurfpy.arrays import Floats
from smurfpy.data.column import Column, to_label
from smurfpy.design.sample import Sample
from smurfpy.design.specification import Specification
from smurfpy.exceptions import InputError, validate_number
from smurfpy.search.grid_axes import Axis, AxisCatalog, find_crossed_columns

_MAX_VARIABLES = 30
_TAIL = 0.05  # a product of two extremes would give a few rows an extreme price


def formula_with_products(
    specification: Specification, sample: Sample, among: str | Sequence[str] | None, weight: float
) -> str:
    """See `GLM.formula_with_products`."""
    weight = validate_number("weight", weight)
    axes = AxisCatalog(specification, np.zeros(specification.design.column_count), sample)
    texts = {}
    for name in axes.select_names(among):
        axis = axes.get(name, 2)
        if text := _format_centred(
            axis, axes.evaluator.read_column(axis.factor.variable), axes.evaluator.counts
        ):
            texts[axis] = text
        elif among is not None:
            raise InputError(f"among has {name!r}, which is not a complete number or flag.")
    limits.validate_limit(_MAX_VARIABLES, len(texts), "Numbers to pair", "Choose with among=.")
    crossed = find_crossed_columns(specification.design)
    pairs = [
        (a, b)
        for a, b in combinations(texts, 2)
        if len(both := {*a.factor.variable.columns, *b.factor.variable.columns}) == 2
        and not any(both <= columns for columns in crossed)
    ]
    used = [axis for axis in texts if any(axis in pair for pair in pairs)]
    products = ", ".join(f"I({texts[a]} * {texts[b]})" for a, b in pairs)
    added = [axis.main for axis in used if axis.main]
    formula = axes.extend_formula(
        used, added + [f"lasso({products}, weight={weight:g})"] * bool(pairs)
    )
    if formula is None:
        raise InputError("A model of arrays has no formula: add the products as columns.")
    return formula


def _format_centred(axis: Axis, values: Column, counts: Floats) -> str:
    """A number or a flag, less its mean; nothing for any other variable."""
    factor = axis.factor
    if factor.variable.code is not None or values.is_date or values.find_missing().any():
        return ""
    column = axis.column
    if factor.cuts is None:
        other = 1 - factor.reference
        if axis.size != 2 or not isinstance(level := factor.levels[other], str | int | float):
            return ""
        return _format_difference(
            f"({column} == {level!r})", np.average(axis.codes == other, weights=counts), 3
        )
    numbers = values.read_numbers()
    order = np.argsort(numbers)
    below = np.cumsum(counts[order])
    low, high = numbers[order[np.searchsorted(below, below[-1] * np.array([_TAIL, 1 - _TAIL]))]]
    if low == high:
        low, high = numbers.min(), numbers.max()
    if low == high:
        return ""
    digits = 2 - floor(log10(high - low))
    low, high = (round(float(end), digits) for end in (low, high))
    mean = np.average(numbers.clip(low, high), weights=counts)
    return _format_difference(f"{column}.clip({to_label(low)!r}, {to_label(high)!r})", mean, digits)


def _format_difference(text: str, mean: float, digits: int) -> str:
    return f"({text} {'-+'[bool(mean < 0)]} {round(abs(float(mean)), digits)!r})"
