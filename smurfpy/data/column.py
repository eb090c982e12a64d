"""One column read as numbers or as labels, whatever type holds it."""

from collections.abc import Hashable
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api import types

from smurfpy.arrays import Array, Bools, Floats, Ints
from smurfpy.data.codes import factorize, widen_floats
from smurfpy.data.label_normalization import infer_text_type
from smurfpy.exceptions import DataError, format_values

type ColumnKind = Literal["number", "boolean", "text", "category"]

MAX_EXACT_INTEGER = 2**53  # from here on, one float64 stands for several integers
_NUMBER_TYPES = ("integer", "floating", "mixed-integer-float", "decimal", "empty")
_CONVERSION_ADVICE = (
    "Convert it (pandas.to_numeric, or decimal=, thousands= and na_values= when reading the file)"
)
_DATE_TYPES = ("datetime", "datetime64", "date", "timedelta", "timedelta64", "time", "period")


def to_label(value: object) -> Any:
    """A plain Python value under which 30, 30.0 and a float32 30 are the same level."""
    if type(value) is str or type(value) is int:
        return value
    if isinstance(value, np.float32 | np.float16):
        value = widen_floats(np.array([value])).item()
    elif isinstance(value, np.generic):
        value = value.item()
    elif isinstance(value, Decimal):
        is_integer = value.is_finite() and value == value.to_integral_value()
        value = int(value) if is_integer and value.adjusted() < 300 else float(value)
    if isinstance(value, float) and value.is_integer() and abs(value) < MAX_EXACT_INTEGER:
        return int(value)
    return value


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


class Column:
    """A column and its name in messages. `is_indexed` is true for a Series from the caller."""

    def __init__(self, name: str, series: pd.Series, is_indexed: bool = False) -> None:
        if isinstance(series.dtype, pd.SparseDtype):
            series = series.sparse.to_dense()
        elif isinstance(series.dtype, pd.ArrowDtype) and series.dtype.name.startswith("dictionary"):
            series = series.array.__arrow_array__().to_pandas().set_axis(series.index)
        elif series.dtype.name == "string_view[pyarrow]":  # pandas can do little else with it
            series = series.array.__arrow_array__().cast("large_string").to_pandas()
        self.name, self.series, self.is_indexed = name, series, is_indexed

    @cached_property
    def _inferred_type(self) -> str:
        return types.infer_dtype(self.series) if types.is_object_dtype(self.series.dtype) else ""

    @property
    def is_date(self) -> bool:
        dtype = self.series.dtype
        return (
            dtype.kind in "Mm"
            or self._inferred_type in _DATE_TYPES
            or isinstance(dtype, pd.PeriodDtype)
        )

    @cached_property
    def kind(self) -> ColumnKind:
        dtype, inferred = self.series.dtype, self._inferred_type
        if isinstance(dtype, pd.CategoricalDtype):
            return "category"
        if self.is_date:
            raise DataError(
                f"{self.name!r} holds dates or durations. Make a number of it first, such as "
                "its .dt.year, .dt.month or .dt.days."
            )
        if dtype.kind == "c" or inferred == "complex":
            raise DataError(f"{self.name!r} holds complex numbers. Pass their .real or abs().")
        if dtype.kind == "b" or inferred == "boolean":
            return "boolean"
        if inferred in ("mixed", "mixed-integer"):  # such as Decimal beside int
            present = self.series.dropna()
            return "number" if all(is_number(to_label(value)) for value in present) else "text"
        return "number" if types.is_numeric_dtype(dtype) or inferred in _NUMBER_TYPES else "text"

    @property
    def is_ordered(self) -> bool:
        return self.kind == "category" and bool(self.series.dtype.ordered)

    @cached_property
    def distinct(self) -> tuple[Ints, Array]:
        """A code per row, -1 where missing, and the values coded. Some may be unused."""
        array, dtype = self.series.array, self.series.dtype
        if self.kind == "category":
            values, is_float = dtype.categories, dtype.categories.dtype.kind == "f"
            return array.codes, widen_floats(values.to_numpy()) if is_float else values
        if self.kind == "number" and dtype.kind not in "iu":
            array = self.read_numbers()
            if dtype.kind != "f" and (np.abs(array) >= MAX_EXACT_INTEGER).any():
                pairs = zip(self.series.tolist(), np.isfinite(array), strict=True)
                array = np.array([to_label(v) if finite else None for v, finite in pairs], object)
        elif self._is_numpy:
            array = self.series.to_numpy()
        try:
            codes, values = factorize(array)
        except TypeError, NotImplementedError:
            raise DataError(
                f"{self.name!r} holds lists or other values that cannot be levels: use str."
            ) from None
        if values.dtype.kind == "f":
            values = self.widen_numbers(values)
            if (infinite := np.isinf(values)).any():
                codes[np.append(infinite, False)[codes]] = -1
        return codes, values

    def widen_numbers(self, numbers: Floats) -> Floats:
        """`numbers` without the rounding error of a float16 or float32 column."""
        dtype = self.series.dtype
        is_narrow = dtype.kind == "f" and dtype.itemsize < 8
        return widen_floats(numbers.astype(f"f{dtype.itemsize}")) if is_narrow else numbers

    @cached_property
    def labels(self) -> list[Any]:
        return [to_label(value) for value in self.distinct[1].tolist()]

    def get_present_labels(self) -> set[Hashable]:
        """The labels that occur in at least one row."""
        return {self.labels[code] for code in pd.unique(self.distinct[0]) if code >= 0}

    @property
    def _is_numpy(self) -> bool:
        return isinstance(self.series.dtype, np.dtype)

    def find_missing(self) -> Bools:
        """Missing or infinite."""
        if not self.is_date and self.kind == "number":
            is_integer = self.series.dtype.kind in "iu"
            return (
                self.series.isna().to_numpy() if is_integer else ~np.isfinite(self.read_numbers())
            )
        return self.series.isna().to_numpy()

    def read_numbers(self) -> Floats:
        """The column as floats, NaN where missing. It may share the caller's memory."""
        if self.kind in ("number", "boolean"):
            if self._is_numpy and self.series.dtype.kind != "O":
                return self.series.to_numpy(dtype=float)
            try:
                return self.series.to_numpy(dtype=float, na_value=np.nan)
            except OverflowError, ValueError:
                raise DataError(f"{self.name!r} holds numbers that no float can hold.") from None
        return np.append(self.read_distinct_numbers(), np.nan)[self.distinct[0]]

    def read_distinct_numbers(self) -> Floats:
        """The values of `distinct` as floats."""
        codes, values = self.distinct
        if self.kind == "number":
            return values.astype(float, copy=False)
        numeric = np.array([isinstance(value, int | float) for value in self.labels] + [True])
        invalid_codes = codes[~numeric[codes]]
        if len(invalid_codes):
            invalid = [self.labels[code] for code in pd.unique(invalid_codes)]
            invalid.sort(key=lambda value: _is_finite_float(str(value)))
            raise DataError.from_rows(
                f"{self.name!r} must hold numbers, but ",
                len(invalid_codes),
                f" hold text or other values: {format_values(invalid)}. {_CONVERSION_ADVICE}.",
            )
        pairs = zip(self.labels, numeric, strict=False)
        return np.array([value if is_numeric else np.nan for value, is_numeric in pairs], float)

    def validate_not_numeric_text(self) -> None:
        """Raise if the labels are numbers or dates stored as text."""
        if self.kind in ("number", "boolean") or self.is_ordered:
            return
        if all(map(is_number, self.labels)) or not (kind := infer_text_type(self.labels)):
            return
        examples = [
            value for value in self.labels if not _is_finite_float(str(value))
        ] or self.labels
        example_set = set(examples)
        rows = np.array([value in example_set for value in self.labels] + [False])[
            self.distinct[0]
        ].sum()
        date_advice = "Convert it with pandas.to_datetime and use a number such as its .dt.year"
        advice = date_advice if kind == "dates" else _CONVERSION_ADVICE
        is_code = "(" in self.name or ".str[" in self.name
        formula_name = self.name if self.name.isidentifier() or is_code else f"`{self.name}`"
        raise DataError.from_rows(
            f"{self.name!r} holds {kind} stored as text, such as {format_values(examples)} (",
            rows,
            f"). {advice}, or write C({formula_name}) if these are labels.",
        )


def _is_finite_float(text: str) -> bool:
    try:
        return bool(np.isfinite(float(text)))
    except ValueError:
        return False
