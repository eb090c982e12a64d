"""The columns for which `fit_auto` chooses a term, and the rest of its formula as text."""

import ast
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import cast

import pandas as pd

from smurfpy.arrays import TableLike
from smurfpy.data.column import Column
from smurfpy.data.observations import find_column_names
from smurfpy.data.table import Table
from smurfpy.design.terms import KINDS
from smurfpy.distributed import is_dask_frame
from smurfpy.distributed.source import DaskFrame, Source, make_empty_frame
from smurfpy.exceptions import DataError, FormulaError, format_count, validate_choice
from smurfpy.formula.parser import (
    Expression,
    ParsedFormula,
    TermCall,
    get_called_name,
    get_column_name,
    parse_formula,
)
from smurfpy.runtime.extras import import_extra
from smurfpy.search.grid_axes import quote_name

_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|no|nr|num|number|key)($|[\W_]))|^ID|[a-z](Id|ID|Num|No)$"
)
_IDENTIFIER = "it is an identifier"
_MIN_IDENTIFIER_VALUES = 50
_MAX_TABULATED_INTEGERS = 200  # a table of totals may have one row for each age or year
_MIN_EXPECTED_COLLISIONS = 10  # among random integers of a column's range, for none to be telling
_EXAMPLE_ROWS = 10_000


@dataclass(frozen=True)
class Candidate:
    """A column with its term, or with the reason why it can have none."""

    name: str
    term: str = ""
    reason: str = ""
    is_monotone: bool = False
    text: str = ""  # the column as a term's argument
    missing_fraction: float = 0.0


@dataclass(frozen=True)
class Template:
    """`prefix` is the response, and `kept` holds the terms that stay as the user wrote them."""

    prefix: str
    kept: tuple[str, ...]
    crossed: tuple[frozenset[str], ...]  # the columns of each kept term
    candidates: tuple[Candidate, ...]

    def format_formula(self, terms: Collection[str]) -> str:
        return f"{self.prefix}~ {' + '.join([*self.kept, *terms]) or '1'}"


def read_template(
    formula: str, data: TableLike, inputs: Iterable[object], monotone: Mapping[str, str]
) -> Template:
    """A dot leaves out the columns in `inputs`, and those that another term reads."""
    table = Table(make_empty_frame(data)) if is_dask_frame(data) else Table.from_data(data)
    reserved = find_column_names(inputs, table)
    spare = [name for name in table.names if name not in reserved]
    parsed = parse_formula(formula, KINDS, spare, ast.unparse)
    written = set(map(_get_plain_name, parse_formula(formula, KINDS, [""], ast.unparse).terms))
    kept = [term for term in parsed.terms if _get_plain_name(term) is None]
    columns = [frozenset(ParsedFormula((), False, (term,)).get_names()) for term in kept]
    used = (
        set().union(
            *(
                c
                for c, term in zip(columns, kept, strict=True)
                if len(c) == 1 or isinstance(term, TermCall)
            )
        )
        - written
    )
    names = [name for name in map(_get_plain_name, parsed.terms) if name and name not in used]
    for name, direction in monotone.items():
        validate_choice("A key of monotone", name, names)
        validate_choice(f"monotone[{name!r}]", direction, ("increasing", "decreasing"))
        if any(name in term_columns for term_columns in columns):
            raise FormulaError(
                f"monotone names {name!r}, which another term of the formula also reads, so the "
                "prediction need not be monotone in it. Remove that term."
            )
    candidates = [
        _choose_term(
            column, value_count, row_count, monotone.get(column.name), column.name in written
        )
        for column, value_count, row_count in _profile_columns(data, table, names)
    ]
    identifiers = [c.name for c in candidates if c.reason.startswith(_IDENTIFIER)]
    if identifiers and not kept and not any(candidate.term for candidate in candidates):
        raise DataError(
            f"The only candidates, {identifiers}, have about one row a value, as identifiers do. "
            "If the rows are totals, name the columns in the formula in place of the dot."
        )
    response = " + ".join(map(_format_expression, parsed.responses))
    texts = ["0"] * (not parsed.has_intercept) + [_format_term(term) for term in kept]
    return Template(
        response + " " * bool(response), tuple(texts), tuple(columns), tuple(candidates)
    )


def _get_plain_name(term: TermCall | tuple[Expression, ...]) -> str | None:
    return None if isinstance(term, TermCall) or len(term) > 1 else get_column_name(term[0].tree)


def _format_term(term: TermCall | tuple[Expression, ...]) -> str:
    if not isinstance(term, TermCall):
        return ":".join(map(_format_expression, term))
    arguments = [
        _format_expression(a) if isinstance(a, Expression) else ", ".join(map(quote_name, a))
        for a in term.arguments
    ]
    return f"{term.kind}({', '.join([*arguments, *(f'{k}={v}' for k, v in term.options.items())])})"


def _format_expression(expression: Expression) -> str:
    tree = expression.tree
    if isinstance(tree, ast.Call) and get_called_name(tree) == "join_labels":
        return ":".join(_format_expression(Expression(ast.unparse(a), a)) for a in tree.args)
    name = get_column_name(tree)
    text = expression.label if isinstance(tree, ast.Call) else f"I({expression.label})"
    return text if name is None else quote_name(name)


def _profile_columns(
    data: TableLike, table: Table, names: list[str]
) -> list[tuple[Column, int, int]]:
    """Each column, or its first rows for a Dask frame, with its counts of values and of rows."""
    if not is_dask_frame(data):
        columns = [Column(name, table.get_column(name)) for name in names]
        return [(c, 0 if c.is_date else _count_values(c), table.row_count) for c in columns]
    frame = Source(cast(DaskFrame, data), names).chosen
    lazy = [frame[name].nunique() for name in frame.columns]
    row_count, *counts = import_extra("dask", "dask").compute(frame.index.size, *lazy)
    examples = frame.head(_EXAMPLE_ROWS, npartitions=-1)
    pairs = zip(names, examples.items(), counts, strict=True)
    return [(Column(name, series), count, row_count) for name, (_, series), count in pairs]


def _count_values(column: Column) -> int:
    return column.series.nunique() if column.kind == "number" else len(column.get_present_labels())


def _choose_term(
    column: Column, value_count: int, row_count: int, direction: str | None, is_written: bool
) -> Candidate:
    name, text = column.name, quote_name(column.name)
    if column.is_date:
        return Candidate(name, reason="it holds dates; add a number made from them")
    missing_fraction = float(column.find_missing().mean())
    if value_count + bool(missing_fraction) < 2:
        return Candidate(name, reason="it is constant")
    if direction:
        term = f"smooth({text}, monotone={direction!r})"
        return Candidate(name, term, is_monotone=True, missing_fraction=missing_fraction)
    if column.kind == "number" or column.is_ordered:
        term, is_unique = f"smooth({text})", _is_unique_by_design(column, value_count, row_count)
    else:
        try:
            column.validate_not_numeric_text()
        except DataError:
            if not all(str(label).isalnum() for label in column.labels):
                raise
            text = f"C({text})"  # "01" is a code, where "1,5" is a number
        term, is_unique = f"random({text})", value_count > row_count / 4
    is_named = bool(_IDENTIFIER_NAME.search(name)) and value_count > row_count / 10
    if (is_unique or is_named) and value_count >= _MIN_IDENTIFIER_VALUES and not is_written:
        return Candidate(name, reason=f"{_IDENTIFIER}, with {format_count(value_count, 'value')}")
    return Candidate(name, term, text=text, missing_fraction=missing_fraction)


def _is_unique_by_design(column: Column, value_count: int, row_count: int) -> bool:
    """Whether integers never repeat, although measurements of that range would."""
    if (
        value_count < max(row_count, _MAX_TABULATED_INTEGERS)
        or column.is_ordered
        or not pd.api.types.is_integer_dtype(column.series)
    ):
        return False
    width = float(column.series.max()) - float(column.series.min())
    return len(column.series) ** 2 / 2 > _MIN_EXPECTED_COLLISIONS * width
