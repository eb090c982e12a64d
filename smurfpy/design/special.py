"""The option ``special=``: numbers that are codes, such as an age of 0 for "no second driver"."""

from collections.abc import Sequence

import numpy as np

from smurfpy.arrays import Floats, Ints
from smurfpy.data.column import MAX_EXACT_INTEGER, is_number, to_label
from smurfpy.exceptions import FormulaError
from smurfpy.formula.parser import TermCall


def read_special(call: TermCall, axis: int = 0, axis_count: int = 1) -> tuple[float, ...]:
    """The sorted special values of one of the term's variables."""
    option = call.options.get("special")
    if option is not None and axis_count == 2:
        is_pair = isinstance(option, tuple | list) and len(option) == 2
        if not (is_pair and all(entry is None or np.iterable(entry) for entry in option)):
            raise FormulaError(
                f"In {call.label}, special={option!r} must be a pair with a list or None for each "
                "variable, such as special=([0], None)."
            )
        option = option[axis]
    if option is None:
        return ()
    values = list(map(to_label, option if np.iterable(option) else [option]))
    if not all(is_number(value) and abs(value) < MAX_EXACT_INTEGER for value in values):
        raise FormulaError(
            f"In {call.label}, special={option!r} must be a list of finite numbers below 2**53. "
            'Missing values get their level from missing="level".'
        )
    return tuple(sorted(set(map(float, values))))


def find_special(numbers: Floats, special: Sequence[float]) -> Ints:
    """The index in `special` of each number, or -1. A fraction also matches its float32 form."""
    indices = np.full(len(numbers), -1)
    for index, value in enumerate(special):
        indices[np.isin(numbers, list_representations([value]))] = index
    return indices


def list_representations(special: Sequence[float]) -> list[float]:
    """The float64 values that count as these special values."""
    return [*special, *(float(np.float32(value)) for value in special if value % 1)]
