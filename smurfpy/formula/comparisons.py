"""Catch tests such as ``I(fuel == "Diesel")`` that a spelling or a type would silently fail."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

import numpy as np

from smurfpy.arrays import Bools
from smurfpy.data.column import Column
from smurfpy.data.label_normalization import normalize_label
from smurfpy.exceptions import DataError, format_values
from smurfpy.formula.parser import get_column_name


def validate_comparisons(
    label: str, code: str, columns: Mapping[str, Column], skipped_rows: Bools | None = None
) -> None:
    for name, constants in _find_equality_tests(code):
        values = columns[name]
        if values.is_date or not constants:
            continue
        are_text = [isinstance(constant, str) for constant in constants]
        if values.kind in ("number", "boolean"):
            if all(are_text) and not values.find_missing().all():
                raise DataError(
                    f"{label} compares {name!r} with text, but it holds {values.kind}s, so no row "
                    "could match. Drop the quotes, or convert the column."
                )
            continue
        if not any(are_text):
            values.validate_not_numeric_text()
        expected = set(map(normalize_label, constants))
        is_variant = [
            normalize_label(level) in expected and level not in constants for level in values.labels
        ]
        codes = values.distinct[0] if skipped_rows is None else values.distinct[0][~skipped_rows]
        if any(is_variant) and len(rows := codes[np.append(is_variant, False)[codes]]):
            raise DataError.from_rows(
                f"{label} tests for {format_values(constants)}, but {name!r} has "
                f"{format_values(values.labels[code] for code in np.unique(rows))} in ",
                len(rows),
                ", which differs only in case, spaces or type. Clean the "
                "column, as with .str.strip().str.lower().",
            )


@lru_cache(maxsize=1024)
def _find_equality_tests(code: str) -> list[tuple[str, list[object]]]:
    """Each column that the code tests for equality with literal values, and those values."""
    tests: dict[str, list[object]] = {}
    for node in ast.walk(ast.parse(code, mode="eval")):
        match node:
            case ast.Compare(left, [ast.Eq() | ast.NotEq()], [right]):
                pairs = [(left, right), (right, left)]
            case ast.Call(ast.Attribute(left, "isin" | "eq" | "ne"), [right]):
                pairs = [(left, right)]
            case _:
                continue
        for column, other in pairs:
            if isinstance(column, ast.Call) and (name := get_column_name(column)) is not None:
                with suppress(ValueError, TypeError):
                    value = ast.literal_eval(other)
                    is_many = isinstance(value, list | tuple | set)
                    tests.setdefault(name, []).extend(value if is_many else [value])
    return list(tests.items())
