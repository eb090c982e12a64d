"""Penalties for the array interface, where terms name columns and not expressions."""

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from typing import Any

import numpy as np

from smurfpy.data.table import Table
from smurfpy.design.terms import KINDS
from smurfpy.exceptions import InputError, validate_choice
from smurfpy.formula.parser import Expression, ParsedFormula, TermCall

_JOINT_KINDS = ("lasso", "group", "ridge")  # one term serves a run of columns
_MANY_GROUPS = 100  # from here on, speed counts for more than a label for each group


@dataclass(frozen=True)
class ColumnTerm:
    """A penalised term of the array interface; see `term`."""

    kind: str
    columns: tuple[object, ...]
    options: Mapping[str, object]

    def __repr__(self) -> str:
        options = "".join(f", {key}={reprlib.repr(value)}" for key, value in self.options.items())
        return f"term({self.kind!r}, {reprlib.repr(list(self.columns))}{options})"


def term(kind: str, columns: object, **options: object) -> ColumnTerm:
    """Describe one penalised term for `GLM`.

    Parameters
    ----------
    kind : str
        The term's name in a formula, such as ``"lasso"`` or ``"fused"``.
    columns : int, str, slice, or a sequence of int or str
        Indices or names of columns of X.
    **options
        The term's options in a formula, such as ``graph=`` or ``weight=``.

    Examples
    --------
    >>> term("fused", 0, bins=10).kind
    'fused'
    """
    validate_choice("kind", kind, KINDS)
    if isinstance(columns, str | slice) or not np.iterable(columns):
        return ColumnTerm(kind, (columns,), options)
    return ColumnTerm(kind, tuple(columns), options)


def parse_penalties(
    penalties: object, table: Table, has_intercept: bool, reserved: Sequence[str] = ()
) -> ParsedFormula:
    """The formula that the penalties of `GLM` stand for. Reserved columns are in no term."""
    calls = []
    for column_term in _parse_column_terms(penalties, table):
        chosen = [name for column in column_term.columns for name in _resolve_names(column, table)]
        names = tuple(name for name in chosen if name not in reserved)
        if names or not chosen:
            label = f"{column_term.kind}({_abbreviate_names(names)})"
            calls.append(
                TermCall(column_term.kind, label, (names,) * bool(names), column_term.options)
            )
    used = {name for call in calls for name in _get_columns(call)}
    rest = [name for name in table.names if name not in used and name not in reserved]
    terms: list[TermCall | tuple[Expression, ...]] = list(calls)
    for name, is_plain in zip(rest, table.are_plain_numbers(rest), strict=True):
        terms.append(
            TermCall("bare", name, ((name,),), {}) if is_plain else (Expression.from_column(name),)
        )

    def get_first_index(entry: TermCall | tuple[Expression, ...]) -> int:
        names = _get_columns(entry)
        return table.get_index(names[0]) if names else -1

    def get_mergeable_kind(entry: TermCall | tuple[Expression, ...]) -> str | None:
        if not isinstance(entry, TermCall) or entry.kind not in ("bare", "group") or entry.options:
            return None
        names = _get_columns(entry)
        return entry.kind if names and all(table.are_plain_numbers(names)) else None

    ordered: list[TermCall | tuple[Expression, ...]] = []
    for kind, run in groupby(sorted(terms, key=get_first_index), key=get_mergeable_kind):
        entries = list(run)
        if kind == "bare" or (kind == "group" and len(entries) >= _MANY_GROUPS):
            parts = [_get_columns(entry) for entry in entries]
            names = tuple(chain.from_iterable(parts))
            label = (
                _abbreviate_names(names) if kind == "bare" else f"group({_abbreviate_names(names)})"
            )
            options = {"sizes": list(map(len, parts))} if kind == "group" else {}
            entries = [TermCall(kind, label, (names,), options)]
        ordered += entries
    return ParsedFormula((), has_intercept, tuple(ordered))


def _get_columns(entry: TermCall | tuple[Expression, ...]) -> list[str]:
    return ParsedFormula((), False, (entry,)).get_names()


def _parse_column_terms(penalties: object, table: Table) -> list[ColumnTerm]:
    if penalties is None:
        return []
    if isinstance(penalties, ColumnTerm):
        return [penalties]
    if isinstance(penalties, Mapping):
        return [term(kind, columns) for columns, kind in penalties.items() if kind is not None]
    kinds: Any = [penalties] * len(table.names) if isinstance(penalties, str) else penalties
    if np.iterable(kinds) and all(isinstance(entry, ColumnTerm) for entry in kinds):
        return list(kinds)
    if not isinstance(kinds, Sequence | np.ndarray) or len(kinds) != len(table.names):
        raise InputError(
            "penalties must be a kind such as 'lasso', a list with a kind or None for each of the "
            f"{len(table.names)} columns, a dict from columns to kinds, or a list of "
            "smurfpy.term(...)."
        )
    terms = []
    for kind, run in groupby(range(len(kinds)), key=kinds.__getitem__):
        if kind is not None:
            terms += (
                [term(kind, list(run))] if kind in _JOINT_KINDS else [term(kind, c) for c in run]
            )
    return terms


def _resolve_names(column: object, table: Table) -> list[str]:
    if isinstance(column, slice):
        return table.names[column]
    if isinstance(column, str):
        return [table.names[table.get_index(column)]]
    count = len(table.names)
    if (
        isinstance(column, int | np.integer)
        and type(column) is not bool
        and -count <= column < count
    ):
        return [table.names[column]]
    raise InputError(f"{column!r} is not the index of one of the {count} columns.")


def _abbreviate_names(names: tuple[str, ...]) -> str:
    return ", ".join(names if len(names) <= 3 else (names[0], "...", names[-1]))
