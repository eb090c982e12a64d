"""Give an expression its columns in the types that they had in training.

What code means depends on them: ``+`` of two booleans is "or", and ``>=`` follows the order of
categories, or else the alphabet.
"""

import ast

import numpy as np
import pandas as pd

from smurfpy.arrays import Bools, Ints
from smurfpy.data.column import MAX_EXACT_INTEGER, Column
from smurfpy.data.dates import DateType, convert_dates, infer_date_type
from smurfpy.exceptions import DataError
from smurfpy.formula.parser import get_column_name

NAMED_TYPES = ("number", "integer", "boolean", "date", "text", "other")
type OperandType = str | tuple[object, ...] | DateType  # a tuple holds ordered categories
_REMEDIES = {
    "date": ("dates", "Convert it with pandas.to_datetime"),
    "text": ("text", "Read it with dtype=str, which keeps leading zeros"),
}


def infer_type(values: Column, code: ast.expr) -> OperandType:
    if not values.is_date and values.is_ordered:
        return tuple(values.labels)
    if date_type := infer_date_type(values.name, values.series):
        return date_type
    if values.is_date:
        return "date"
    if values.series.dtype.kind in "iu" and any(map(_makes_text, ast.walk(code))):
        return "integer"  # a postcode must not print as 1000.0
    if values.kind == "number" and _needs_exact_integers(values, code):
        return "integer"
    if values.kind in ("number", "boolean"):
        return values.kind
    contents = values.series.dtype.categories if values.kind == "category" else values.series
    return "text" if pd.api.types.infer_dtype(contents) == "string" else "other"


def _makes_text(node: ast.AST) -> bool:
    return getattr(node, "id", None) in ("str", "hashed", "join_labels") or (
        isinstance(node, ast.Constant) and node.value in ("str", "string")
    )


def _needs_exact_integers(values: Column, code: ast.expr) -> bool:
    """Whether the code treats integers as labels, and float64 would merge some of them."""
    nodes = list(ast.walk(code))
    if any(
        isinstance(node, ast.BinOp)
        and isinstance(node.op, ast.Mult | ast.Pow | ast.Add)
        and values.name in (get_column_name(node.left), get_column_name(node.right))
        for node in nodes
    ):
        return False  # the result could overflow int64
    is_label = any(
        isinstance(node, ast.Eq | ast.NotEq | ast.Mod | ast.FloorDiv)
        or getattr(node, "attr", None) in ("isin", "eq", "ne", "map", "replace")
        or _makes_text(node)
        for node in nodes
    )
    if not is_label or values.series.dtype.kind == "f":
        return False
    literals = [node.value for node in nodes if isinstance(node, ast.Constant)]
    is_large = any(type(value) is int and value >= MAX_EXACT_INTEGER for value in literals)
    is_large = is_large or bool((np.abs(values.read_numbers()) >= MAX_EXACT_INTEGER).any())
    return is_large and all(type(label) is int for label in values.labels)


def find_unseen_values(values: Column, trained: OperandType | None) -> Bools | None:
    """The rows whose value the training type cannot hold; None if there are none."""
    if isinstance(trained, tuple):
        rows = _compute_ranks(values, trained) < 0
    elif trained == "boolean" and values.kind != "boolean":
        rows = ~np.isin(values.read_numbers(), (0, 1))
    elif trained == "integer":
        numbers = values.read_numbers()
        rows = numbers != np.floor(numbers)
        if values.series.dtype.kind == "f":  # such a float may be a rounded label
            rows |= np.abs(numbers) >= MAX_EXACT_INTEGER
    else:
        return None
    rows &= ~values.find_missing()
    return rows if rows.any() else None


def convert_operand(values: Column, trained: OperandType) -> pd.Series:
    """Numbers enter arithmetic as doubles, since narrow and unsigned integers overflow silently."""
    if isinstance(trained, tuple):
        categories = pd.Index(list(trained), tupleize_cols=False)
        return pd.Series(
            pd.Categorical.from_codes(_compute_ranks(values, trained), categories, True)
        )
    if trained == "boolean":
        return pd.Series(values.read_numbers() == 1)
    if trained == "integer":
        return _convert_to_integers(values)
    if isinstance(trained, DateType):
        return convert_dates(values.name, values.series, trained)
    if trained in ("date", "text") and not values.find_missing().all():
        is_text = not values.is_date and values.kind in ("text", "category")
        if not (values.is_date if trained == "date" else is_text):
            contents, remedy = _REMEDIES[trained]
            raise DataError(
                f"{values.name!r} held {contents} in training, and now does not. {remedy}."
            )
    if not values.is_date and (trained == "number" or values.kind == "number"):
        return pd.Series(values.widen_numbers(values.read_numbers()), copy=True)
    series = values.series.reset_index(drop=True)
    return series.cat.as_unordered() if isinstance(series.dtype, pd.CategoricalDtype) else series


def _convert_to_integers(values: Column) -> pd.Series:
    """int64, or Python integers where that would overflow. Missing values become 0."""
    numbers = np.where(values.find_missing(), 0.0, values.read_numbers())
    if np.abs(numbers).max(initial=0.0) < MAX_EXACT_INTEGER:
        return pd.Series(numbers.astype(np.int64))
    labels = [int(label) if np.isfinite(float(label)) else 0 for label in values.labels]
    dtype = np.int64 if max(map(abs, labels)) < 2**63 else object
    return pd.Series(np.array([*labels, 0], dtype)[values.distinct[0]])


def map_labels_to_codes(levels: tuple[object, ...]) -> dict[object, int]:
    """Intervals also match their text, which is how they come back from a file."""
    texts = {str(level): i for i, level in enumerate(levels) if isinstance(level, pd.Interval)}
    return texts | {level: i for i, level in enumerate(levels)}


def _compute_ranks(values: Column, order: tuple[object, ...]) -> Ints:
    ranks = map_labels_to_codes(order)
    return np.array([*(ranks.get(value, -1) for value in values.labels), -1])[values.distinct[0]]
