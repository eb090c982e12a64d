"""The hierarchies of errors and warnings, option validators, and message formatting."""

import difflib
import sys
import warnings
from collections.abc import Iterable
from itertools import islice
from types import FrameType
from typing import Self, SupportsInt


class SmurfError(Exception):
    """Base class of every error that smurfpy raises."""


class InputError(SmurfError, ValueError):
    """An argument is not usable."""


class FormulaError(InputError):
    """A formula, or one of its terms, is not usable."""


class DataError(InputError):
    """The data hold values that the model cannot use."""

    problem: str | None = None  # the message before its row count, if it has one
    row_count: int | None = None
    detail: str = ""  # the message after its row count

    @classmethod
    def from_rows(cls, problem: str, row_count: SupportsInt | None, detail: str) -> Self:
        """An error about `row_count` rows, or about an unknown number of them if None."""
        rows = "some rows" if row_count is None else format_count(row_count)
        error = cls(f"{problem}{rows}{detail}")
        error.problem, error.detail = problem, detail
        error.row_count = None if row_count is None else int(row_count)
        return error


class LimitError(InputError):
    """The model is past a documented size limit."""


class StorageError(InputError):
    """Results cannot be saved, or a file does not hold saved results."""


class SmurfWarning(UserWarning):
    """Base class of every warning that smurfpy gives."""


class ConvergenceWarning(SmurfWarning):
    """A fit stopped short of an optimum, or has none."""


class DataWarning(SmurfWarning):
    """The data were used as given, but look unintended."""


def warn(message: str, category: type[SmurfWarning]) -> None:
    """Warn at the first line outside this package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _INTERNAL:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


_INTERNAL = ("smurfpy", "functools", "contextlib")


def format_values(values: Iterable[object], max_count: int = 5) -> str:
    """Quote the first few values."""
    first = list(islice(values, max_count + 1))
    shown = [repr(str(v))[:80] if isinstance(v, str) else str(v) for v in first[:max_count]]
    return ", ".join(shown + ["..."] * (len(first) > max_count))


def format_count(count: SupportsInt, noun: str = "row") -> str:
    """``1 row`` or ``12 rows``."""
    return f"{count} {noun}" + "s" * (int(count) != 1)


def suggest_match(word: object, choices: Iterable[object]) -> str:
    """A sentence with the nearest spelling among the choices, or nothing."""
    spellings = {str(choice).strip().casefold()[:80]: str(choice) for choice in choices}
    nearest = difflib.get_close_matches(str(word).strip().casefold()[:80], spellings, n=1)
    return f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""


def validate_choice(name: str, value: object, choices: Iterable[str]) -> None:
    """Reject a value that is not one of the named choices."""
    allowed = list(choices)
    if not isinstance(value, str) or value not in allowed:
        hint = suggest_match(value, allowed)
        raise InputError(f"{name}={value!r} is not one of {format_values(allowed, 20)}.{hint}")


def validate_options(owner: str, unknown: Iterable[str], known: Iterable[str]) -> None:
    """Reject keyword arguments that their owner does not take."""
    allowed = list(known)
    for name in unknown:
        if name not in allowed:
            raise InputError(
                f"{owner} has no option {name!r}.{suggest_match(name, allowed)} "
                f"Its options are {format_values(allowed, 30)}."
            )


def validate_number(name: str, value: object, positive: bool = False) -> float:
    """Return a finite number that is not negative, or reject the value."""
    try:
        number = float("nan" if isinstance(value, str | bool) else value)  # type: ignore[arg-type]
    except TypeError, ValueError, OverflowError:
        number = float("nan")
    if not 0 <= number < float("inf") or (positive and number == 0):
        bound = "above 0" if positive else "of 0 or more"
        raise InputError(f"{name} must be a finite number {bound}, not {value!r}.")
    return number


def validate_count(name: str, value: object, minimum: int = 1) -> int:
    """Return an integer, or reject the value."""
    number = validate_number(name, value)
    if number < minimum or not number.is_integer():
        raise InputError(f"{name} must be a whole number of {minimum} or more, not {value!r}.")
    return int(number)
