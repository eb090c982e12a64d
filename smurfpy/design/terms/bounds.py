"""The options ``lower=`` and ``upper=``, which bound a term's coefficients."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from smurfpy.arrays import Floats
from smurfpy.data.column import is_number, to_label
from smurfpy.exceptions import FormulaError, format_count, format_values, suggest_match
from smurfpy.formula.parser import TermCall

BOUND_OPTIONS = ("lower", "upper")


def read_bounds(call: TermCall, names: Sequence[str]) -> Floats | None:
    """A row of lower and a row of upper bounds for the coefficients `names`; None if infinite."""
    lower, upper = (
        _read_bound(call, "lower", -np.inf, names),
        _read_bound(call, "upper", np.inf, names),
    )
    if (is_empty := (lower > upper) | (lower == np.inf) | (upper == -np.inf)).any():
        index = int(is_empty.argmax())
        raise FormulaError(
            f"In {call.label}, no finite value of {names[index]!r} lies between "
            f"lower={lower[index]:g} and upper={upper[index]:g}. Correct the bounds."
        )
    bounds = np.array([lower, upper])
    return bounds if np.isfinite(bounds).any() else None


def _read_bound(call: TermCall, option: str, default: float, names: Sequence[str]) -> Floats:
    value = call.options.get(option)
    if isinstance(value, Mapping | pd.Series):
        by_name = dict(value)
        for name in by_name.keys() - set(names):
            raise FormulaError(
                f"In {call.label}, {option}= has the key {name!r}, which is not one of its "
                f"coefficients, {format_values(names)}.{suggest_match(name, names)}"
            )
        entries = [by_name.get(name) for name in names]
    else:
        entries = list(value) if np.iterable(value) else [value] * len(names)
    numbers = [default if entry is None else to_label(entry) for entry in entries]
    if len(numbers) != len(names) or not all(is_number(n) and not np.isnan(n) for n in numbers):
        raise FormulaError(
            f"In {call.label}, {option}={value!r} must be a number, a list for its "
            f"{format_count(len(names), 'coefficient')}, or a dict by coefficient name."
        )
    return np.array(numbers, float)
