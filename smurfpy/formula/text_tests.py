"""Record the text that a test such as ``fuel == "diesel"`` received in training.

A test maps all unknown text to one result, so the evaluator checks new data against this record.
It is taken of the tested operand: for ``postcode.str[:2] == "10"``, the prefixes.
"""

import ast
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from smurfpy.arrays import Floats
from smurfpy.data.column import Column
from smurfpy.data.label_normalization import normalize_label
from smurfpy.data.table import Table
from smurfpy.exceptions import DataError, FormulaError, format_values, suggest_match
from smurfpy.formula.parser import Expression, get_column_name
from smurfpy.formula.variables import Environment, Variable

_PROBE_ROW_COUNT = 64
_PATTERN_METHODS = ("contains", "startswith", "endswith", "match", "fullmatch")


def freeze_expression(
    environment: Environment, expression: Expression, table: Table, counts: Floats | None = None
) -> Variable:
    """Bind `expression`, and record the training values of each text operand that it tests.

    Raises a `DataError` for a literal or a pattern that matches no training row.
    """
    variable = environment.bind_expression(expression, table, counts)
    if variable.code is None or not table.row_count:
        return variable
    # A stateful transform learns on its first call, so it must receive every row.
    first_rows = np.arange(min(table.row_count, _PROBE_ROW_COUNT))
    probe = table if variable.states else table.take(first_rows)
    levels: dict[str, tuple[Hashable, ...]] = {}
    for test, operand in _find_candidates(ast.parse(variable.code, mode="eval").body):
        values = _evaluate_node(variable, operand, probe)
        if values is None or values.is_date or values.find_missing().all():
            continue
        literals = _get_literals(variable, test, operand, probe)
        is_numeric = values.kind in ("number", "boolean")
        if (is_numeric and not literals) or not _is_test(variable, test, probe):
            continue
        code = ast.unparse(operand)
        if is_numeric:
            raise DataError(
                f"{variable.name} compares {describe_operand(code)} with text, "
                f"{format_values(literals)}, but it holds {values.kind}s, so no row could match."
            )
        labels = environment.collect_labels(variable.with_code(code), table)
        if any(isinstance(label, str) for label in labels):
            _validate_literals(variable.name, code, literals, labels)
            _validate_pattern_match(variable, test, code, labels)
            if not values.is_ordered:  # ordered categories are checked as the column's type
                known = labels | _get_mapping_keys(variable, test, probe)
                known.intersection_update(levels.get(code, known))  # known to every test
                levels[code] = tuple(sorted(known, key=repr))
    return replace(variable, text_levels=levels)


def describe_operand(code: str) -> str:
    """The quoted column name, or the code if the operand is not a plain column."""
    name = get_column_name(ast.parse(code, mode="eval").body)
    return code if name is None else repr(name)


def _find_candidates(node: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Each comparison or call with exactly one operand that reads a column, and that operand."""
    if isinstance(node, ast.Lambda | ast.ListComp):  # their local names are unbound outside them
        return
    for child in ast.iter_child_nodes(node):
        yield from _find_candidates(child)
    match node:
        case ast.Compare(left, _, comparators):
            operands = [left, *comparators]
        case ast.Call(ast.Attribute(_, "isna" | "notna" | "isnull" | "notnull")):
            return
        case ast.Call(ast.Attribute(ast.Call(ast.Attribute(owner, "map"), arguments), "fillna")):
            operands = [owner, *arguments]
        case ast.Call(ast.Attribute(ast.Attribute(owner, "str")) | ast.Attribute(owner), arguments):
            operands = [owner, *arguments]
        case ast.Call(ast.Name(name), arguments) if name not in ("I", "Q"):
            operands = arguments
        case _:
            return
    match [operand for operand in operands if _reads_column(operand)]:
        case [operand] if not isinstance(operand, ast.Starred):
            yield node, operand


def _is_test(variable: Variable, node: ast.expr, table: Table) -> bool:
    """Whether `node` gives booleans, is a mapping with a default, or compares text in a lambda."""
    if _get_mapping_node(node) or any(
        isinstance(argument, ast.Lambda) and _compares_text(argument)
        for argument in getattr(node, "args", ())
    ):
        return True
    result = _evaluate_node(variable, node, table)
    return result is not None and not result.is_date and result.kind == "boolean"


def _get_mapping_node(node: ast.expr) -> ast.expr | None:
    """The mapping in ``x.map(mapping).fillna(default)``."""
    match node:
        case ast.Call(ast.Attribute(ast.Call(ast.Attribute(_, "map"), [mapping]), "fillna")):
            return mapping
    return None


def _get_mapping_keys(variable: Variable, test: ast.expr, table: Table) -> set[str]:
    """A key is mapped explicitly, so it is known even if no training row holds it."""
    if (node := _get_mapping_node(test)) is None:
        return set()
    mapping = variable.with_code(ast.unparse(node)).run(table)
    keys = mapping.keys() if isinstance(mapping, Mapping | pd.Series) else ()
    return {str(key) for key in keys if isinstance(key, str)}


def _compares_text(function: ast.Lambda) -> bool:
    comparisons = (node for node in ast.walk(function) if isinstance(node, ast.Compare))
    parts = (part for comparison in comparisons for part in ast.walk(comparison))
    return any(isinstance(part, ast.Constant) and isinstance(part.value, str) for part in parts)


def _reads_column(tree: ast.AST) -> bool:
    return any(isinstance(node, ast.Call) and get_column_name(node) for node in ast.walk(tree))


def _evaluate_node(variable: Variable, node: ast.expr, table: Table) -> Column | None:
    """None unless the node gives one column. The evaluator reports errors for the full code."""
    with suppress(DataError, FormulaError):
        values = variable.with_code(ast.unparse(node)).evaluate(table)
        if isinstance(values, Column) and (values.is_date or values.kind):
            return values
    return None


def _get_literals(variable: Variable, test: ast.expr, operand: ast.expr, table: Table) -> list[str]:
    """The strings that `test` compares `operand` with for equality."""
    match test:
        case ast.Compare(left, [ast.Eq() | ast.NotEq()], [right]):
            others = [left, right]
        case ast.Call(ast.Attribute(_, "isin" | "eq" | "ne" | "equal" | "not_equal"), arguments):
            named = ("values", "other", "test_elements")
            others = [*arguments, *(k.value for k in test.keywords if k.arg in named)]
        case _:
            return []
    literals: list[str] = []
    for other in others:
        if other is not operand and not _reads_column(other):
            with suppress(DataError):
                value = variable.with_code(ast.unparse(other)).run(table)
                items = value if pd.api.types.is_list_like(value) else [value]
                literals += [item for item in items if isinstance(item, str)]
    return literals


def _validate_literals(name: str, code: str, literals: list[str], labels: set[Hashable]) -> None:
    expected, spellings = set(literals), set(map(normalize_label, literals))
    if variants := [label for label in labels - expected if normalize_label(label) in spellings]:
        raise DataError(
            f"{name} tests for {format_values(literals)}, but {describe_operand(code)} has "
            f"{format_values(sorted(variants, key=repr))}, which differs only in case, spaces or "
            "type. Clean the column, as with .str.strip().str.lower()."
        )
    if absent := sorted(expected - labels):
        known = sorted(labels, key=repr)[:2000]
        raise DataError(
            f"{name} tests for {format_values(absent)}, which matches no training row: "
            f"{describe_operand(code)} has {format_values(known, 8)}."
            f"{suggest_match(absent[0], known)} Correct the value, or remove it from the test."
        )


def _validate_pattern_match(
    variable: Variable, test: ast.expr, code: str, labels: set[Hashable]
) -> None:
    match test:
        case ast.Call(ast.Attribute(ast.Attribute(_, "str"), method)) if method in _PATTERN_METHODS:
            call = ast.Call(ast.Name(f"Q('text').str.{method}"), test.args, test.keywords)
        case _:
            return
    texts = sorted(label for label in labels if isinstance(label, str))
    matcher = replace(variable, code=ast.unparse(call), columns=("text",), types={"text": "text"})
    if not matcher.run(Table.from_data({"text": texts})).any():
        raise DataError(
            f"The pattern in {variable.name} matches no training row: {describe_operand(code)} "
            f"has {format_values(texts, 8)}. Correct the pattern, or remove the test."
        )
