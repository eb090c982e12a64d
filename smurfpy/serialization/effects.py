"""The schemas of variables, factors and effects, and their consistency checks."""

from itertools import pairwise
from math import prod

import pandas as pd
from scipy import sparse

from smurfpy.arrays import Floats, Ints
from smurfpy.data.dates import DateType, parse_zone
from smurfpy.design.effects import NO_REFERENCE, CurveEffect, LevelEffect, NumericEffect
from smurfpy.design.factors import Factor
from smurfpy.formula.variables import Variable
from smurfpy.serialization.expressions import validate_variable
from smurfpy.serialization.functions import FUNCTIONS
from smurfpy.serialization.literals import LITERAL
from smurfpy.serialization.schema import (
    FLAG,
    INTEGER,
    NUMBER,
    TEXT,
    Codec,
    Fields,
    Functions,
    SchemaError,
    make_array,
    make_choice,
    make_dynamic,
    make_mapping,
    make_nullable,
    make_record,
    make_sequence,
    make_union,
    validate_condition,
    validate_distinct,
    validate_indices,
)


def _is_increasing(numbers: tuple[float, ...]) -> bool:
    return all(low < high for low, high in pairwise(numbers))


def _validate_one_column(variable: Variable) -> None:
    validate_condition(
        variable.code or len(variable.columns) == 1, f"{variable.name} must be one column"
    )


def _validate_factor(factor: Factor) -> None:
    count = len(factor.levels) - factor.has_missing
    _validate_one_column(factor.variable)
    validate_condition(count > 0, "a factor has no levels")
    validate_distinct(factor.levels, "levels")
    validate_indices(factor.reference, len(factor.levels), "the reference", minimum=NO_REFERENCE)
    weights = factor.average_weights
    validate_condition(
        weights is None or len(weights) == len(factor.levels), "the weights do not fit the levels"
    )
    if factor.cuts is None:
        validate_condition(
            factor.value_range is None and not (factor.is_banded or factor.special),
            "a number has no cuts",
        )
        return
    validate_condition(
        len(factor.cuts) == count - len(factor.special) - 1 and _is_increasing(factor.cuts),
        "the cuts do not fit the levels",
    )
    validate_condition(
        factor.value_range[0] <= factor.value_range[1] if factor.value_range else factor.is_banded,
        "a number has no span",
    )


def _build_matrix(column_count: int, data: Floats, indices: Ints, indptr: Ints) -> sparse.csr_array:
    starts = indptr[:1].tolist() == [0] and (indptr[:-1] <= indptr[1:]).all()
    validate_condition(
        starts and indptr[-1] == len(indices) == len(data), "the rows do not fit the entries"
    )
    validate_condition(column_count >= 0, f"width is negative: {column_count}")
    validate_indices(indices, column_count, "a column")
    return sparse.csr_array((data, indices, indptr), shape=(len(indptr) - 1, column_count))


def _split_matrix(matrix: sparse.sparray) -> Fields:
    rows = sparse.csr_array(matrix)
    return {"column_count": rows.shape[1]} | {
        n: getattr(rows, n) for n in ("data", "indices", "indptr")
    }


def _validate_levels(effect: LevelEffect) -> None:
    validate_condition(0 < len(effect.factors) <= 32, "an effect has no factors, or too many")
    fits = effect.coding.shape == (prod(effect.shape), len(effect.names))
    validate_condition(fits, "the coding does not fit the levels and names")


def _validate_numbers(effect: NumericEffect) -> None:
    validate_condition(effect.variables, "an effect has no variables")
    copies = 1 if effect.by is None else len(effect.by.names)
    validate_condition(
        len(effect.names) == copies * len(effect.means), "the means do not fit the names"
    )
    if (bounds := effect.training_range) is not None:
        is_valid = bounds.shape == (2, len(effect.means)) and (bounds[0] <= bounds[1]).all()
        validate_condition(
            is_valid, "training_range is not a minimum and a maximum for each column"
        )
    if all(variable.code is None for variable in effect.variables):
        column_count = prod(len(variable.columns) for variable in effect.variables)
        validate_condition(column_count == len(effect.means), "the columns do not fit the means")


def _validate_curve(effect: CurveEffect) -> None:
    _validate_one_column(effect.variable)
    fits = len(effect.knots) == len(effect.names) + 1 and _is_increasing(effect.knots)
    validate_condition(fits, "the knots do not fit the names")


def _validate_date_type(date_type: DateType) -> None:
    validate_condition(
        date_type.zone is None or date_type.kind == "datetime", "only a datetime has a zone"
    )
    units = (None, "D") if date_type.kind == "date" else ("s", "ms", "us", "ns")
    validate_condition(
        date_type.kind == "period" or date_type.unit in units, "the unit is not valid"
    )
    try:
        if date_type.kind == "period":
            pd.PeriodDtype(date_type.unit)
        if date_type.zone is not None:
            parse_zone(date_type.zone)
    except (TypeError, ValueError, KeyError, OSError) as error:
        raise SchemaError(f"{date_type} is not a valid date type: {error}") from None


_DATE_FIELDS = {
    "kind": make_choice("datetime", "duration", "date", "period"),
    "unit": make_nullable(TEXT),
    "zone": make_nullable(TEXT),
}
_DATE_TYPE, _LITERAL = (
    Codec(make_record(_DATE_FIELDS, DateType, _validate_date_type)),
    Codec(LITERAL),
)


def _read_column_type(node: object, functions: Functions) -> object:
    """A date type's record, or a literal: a type's name or its ordered categories."""
    is_date_type = isinstance(node, dict) and "kind" in node
    return (_DATE_TYPE if is_date_type else _LITERAL).read(node, functions)


def _write_column_type(value: object, functions: Functions) -> object:
    return (_DATE_TYPE if isinstance(value, DateType) else _LITERAL).write(value, functions)


VARIABLE = make_record(
    {
        "name": TEXT,
        "columns": make_sequence(TEXT),
        "code": make_nullable(TEXT),
        "states": make_sequence(make_mapping(LITERAL, LITERAL)),
        "constants": make_mapping(TEXT, LITERAL),
        "modules": make_mapping(TEXT, TEXT),
        "functions": FUNCTIONS,
        "types": make_mapping(TEXT, make_dynamic(_read_column_type, _write_column_type)),
        "text_levels": make_mapping(TEXT, make_sequence(LITERAL)),
    },
    Variable,
    validate_variable,
)
FACTOR = make_record(
    {
        "variable": VARIABLE,
        "levels": make_sequence(LITERAL),
        "reference": INTEGER,
        "cuts": make_nullable(make_sequence(NUMBER)),
        "span": make_nullable(make_sequence(NUMBER, 2)),
        **dict.fromkeys(("is_banded", "is_ordered", "has_missing", "is_whole"), FLAG),
        "special": make_sequence(NUMBER),
        "average_weights": make_nullable(make_sequence(NUMBER)),
    },
    Factor,
    _validate_factor,
    attributes={"span": "value_range"},
    optional=("special", "average_weights"),
)
MATRIX = make_record(
    {
        "width": INTEGER,
        "data": make_array(NUMBER),
        "indices": make_array(INTEGER),
        "indptr": make_array(INTEGER),
    },
    _build_matrix,
    attributes={"width": "column_count"},
    split=_split_matrix,
)
_EFFECT = {"name": TEXT, "names": make_sequence(TEXT)}
_LEVELS = make_record(
    {**_EFFECT, "factors": make_sequence(FACTOR), "coding": MATRIX}, LevelEffect, _validate_levels
)
_NUMBERS = make_record(
    {
        **_EFFECT,
        "variables": make_sequence(VARIABLE),
        "means": make_array(NUMBER),
        "by": make_nullable(_LEVELS),
        "training_range": make_nullable(make_array(NUMBER, 2)),
    },
    NumericEffect,
    _validate_numbers,
)
_CURVE = make_record(
    {
        **_EFFECT,
        "variable": VARIABLE,
        "knots": make_sequence(NUMBER),
        "special": make_sequence(NUMBER),
        "has_missing": FLAG,
        "fill_value": NUMBER,
    },
    CurveEffect,
    _validate_curve,
    optional=("special", "has_missing", "fill_value"),
)
EFFECT_TAGS: dict[type, str] = {
    LevelEffect: "levels",
    NumericEffect: "numbers",
    CurveEffect: "curve",
}
EFFECT = make_union(
    {"levels": _LEVELS, "numbers": _NUMBERS, "curve": _CURVE},
    lambda effect: EFFECT_TAGS.get(type(effect)),
)
