"""Read frames, CSV files and workbooks as rules that remember their sheet and row."""

import json
import math
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from zipfile import BadZipFile

import pandas as pd

from smurfpy.data.column import is_number, to_label
from smurfpy.exceptions import DataError, InputError, format_values
from smurfpy.runtime.extras import import_extra
from smurfpy.tariffs.export import BASE_ATTRIBUTE, BASE_LABELS, COVER_PREFIX, LOADING
from smurfpy.tariffs.workbook import ALL_PERILS, FRONT_SHEET, METADATA_SHEET, PERIL

_MAX_COLUMNS = 200
_RULE_COLUMN = re.compile(
    r"(variable|match|level|low|high)(_\d+)?"
    r"|peril|cover|factor|band|relativity|number|slope|origin|definition|metadata"
)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+|inf)(e[-+]?\d+)?", re.IGNORECASE)
_UNCALCULATED = object()  # a formula cell without a stored value

type _Row = Sequence[object]


@dataclass(frozen=True)
class Rule:
    """The non-empty cells of a row. `decimal` is set where every cell was read as text."""

    location: str
    cells: dict[str, object]
    decimal: str | None = None

    def make_error(self, problem: str) -> DataError:
        return DataError(f"{self.location}: {problem}")

    def get_text(self, column: str) -> str:
        return str(to_label(self.cells.get(column, "")))

    def read_number(self, column: str, default: float | None = None) -> float:
        value = to_label(self.cells.get(column, default))
        if isinstance(value, str) and self.decimal and (self.decimal == "." or "." not in value):
            text = value.strip().replace(self.decimal, ".")
            value = float(text) if _NUMBER.fullmatch(text) else value
        if not is_number(value) or not (math.isfinite(value) or column.startswith(("low", "high"))):
            found = "an empty cell" if value is None else repr(value)
            hint = ' For decimal commas, pass decimal=",".' * ("," in found and self.decimal == ".")
            raise self.make_error(f"{column} must be a number, got {found}.{hint}")
        return float(value)

    def read_relativity(self) -> float:
        if (value := self.read_number("relativity")) <= 0:
            raise self.make_error(f"relativity must be above 0, got {value:g}.")
        return value


def read_frame(frame: pd.DataFrame, base_rate: float | None) -> list[Rule]:
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"rules must be a pandas DataFrame, got {type(frame).__name__}.")
    rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    labels = ["header", *(f"index {label}" for label in frame.index)]
    rules = _read_table("rules", zip(labels, [list(frame), *rows], strict=True), ("factor",))
    if not any(map(is_base_row, rules)):
        default = [] if base_rate is None else [{"factor": BASE_LABELS["log"]}]
        stored = json.loads(frame.attrs.get(BASE_ATTRIBUTE, "[]")) or default
        rules[:0] = [Rule("The base rate", _drop_empty(cells.items())) for cells in stored]
    if base_rate is not None:
        first, *others = filter(is_base_row, rules)
        if others:
            raise InputError("base_rate= sets one base rate, but the rules have several perils.")
        first.cells["relativity"] = base_rate
    return rules


def read_csv(path: str | os.PathLike[str], sep: str, decimal: str, encoding: str) -> list[Rule]:
    name = os.path.basename(path) if isinstance(path, str | os.PathLike) else "The file"
    options = {"dtype": str, "keep_default_na": False, "skip_blank_lines": False}
    try:
        table = pd.read_csv(path, sep=sep, names=range(_MAX_COLUMNS), encoding=encoding, **options)
    except ValueError as error:
        raise DataError(
            f"{name} cannot be read with sep={sep!r}, encoding={encoding!r}: {error}"
        ) from None
    table = table.loc[:, table.fillna("").ne("").any()].fillna("")
    rows = ([cell.removeprefix("'") for cell in row] for row in table.to_numpy().tolist())
    advice = ' If the fields have another separator, pass it as sep=, such as sep=";".'
    return _read_table(name, _number_rows(rows), ("factor",), decimal, advice)


def read_workbook(path: str | os.PathLike[str]) -> list[Rule]:
    sheets = _load_sheets(path)
    front = sheets.get(FRONT_SHEET, [])
    if not any(row[0] in BASE_LABELS.values() for row in front) or _find_header(front, ()):
        tables = [title for title, rows in sheets.items() if _find_header(rows, ("factor",))]
        if len(tables) != 1:
            raise DataError(
                f"The workbook needs a sheet {FRONT_SHEET!r} with the base rate, or one sheet with "
                f"the columns factor and relativity. It has {format_values(sheets, 20)}."
            )
        return _read_table(f"Sheet {tables[0]!r}", _number_rows(sheets[tables[0]]), ("factor",))
    chunks = groupby(sheets.pop(METADATA_SHEET, [])[1:], lambda row: row[0] or "")
    metadata = {name: "".join(str(row[1])[1:-1] for row in rows) for name, rows in chunks}
    rules: list[Rule] = []
    scope: dict[str, object] = {"peril": ""}
    for label, (item, name, value, note, *_) in _number_rows(front):
        location = f"Sheet {FRONT_SHEET!r}, {label}"
        if name is not None and value is None and name in sheets and item != PERIL:
            shared = {"peril": scope["peril"], "factor": item}
            rows = _number_rows(sheets.pop(str(name)))
            table = _read_table(f"Sheet {name!r}", rows, ())
            if not table:
                raise DataError(
                    f"Sheet {name!r} has no rules. Delete it and its row in {FRONT_SHEET!r}."
                )
            rules += [
                Rule(rule.location, rule.cells | _drop_empty(shared.items())) for rule in table
            ]
        elif item in (PERIL, ALL_PERILS):
            scope = {"peril": name or "", "cover": str(note or "").removeprefix(COVER_PREFIX)}
        elif item in (*BASE_LABELS.values(), LOADING):
            cells = {"factor": item, "band": name if item == LOADING else note, "relativity": value}
            cells |= scope | {"metadata": None if item == LOADING else metadata.get(scope["peril"])}
            rules.append(_make_rule(location, cells.items()))
        elif item in ("Data", "History") and isinstance(value, str):
            break
        elif rules and (name is not None or value is not None):
            raise DataError(
                f"{location}: {item!r} is not {LOADING!r} or a base rate, "
                f"and {name!r} is not a sheet."
            )
    if unlisted := [title for title, rows in sheets.items() if _find_header(rows, ())]:
        raise DataError(
            f"Sheet {unlisted[0]!r} has relativities, but {FRONT_SHEET!r} does not list it. "
            "Add a row with the factor and the sheet's name, or delete the sheet."
        )
    return rules


def is_base_row(rule: Rule) -> bool:
    labels = map(str.casefold, BASE_LABELS.values())
    return is_unconditional(rule) and rule.get_text("factor").strip().casefold() in labels


def is_unconditional(rule: Rule) -> bool:
    return rule.cells.keys().isdisjoint(("match", "level", "low", "high", "number"))


def _load_sheets(path: str | os.PathLike[str]) -> dict[str, list[_Row]]:
    """Stored values, with `_UNCALCULATED` for a formula that has none."""
    openpyxl = import_extra("openpyxl", "excel")
    unescape = import_extra("openpyxl.utils.escape", "excel").unescape
    errors = import_extra("openpyxl.utils.exceptions", "excel").InvalidFileException, BadZipFile
    try:
        formulas, values = (openpyxl.load_workbook(path, data_only=flag) for flag in (False, True))
    except errors as error:
        raise DataError(f"{path} is not an .xlsx workbook: {error}") from None

    def convert_cell(value: object, source: object) -> object:
        if value is None and source is not None:
            return _UNCALCULATED
        return unescape(value) if isinstance(value, str) else value

    return {
        sheet.title: [
            [*map(convert_cell, row, sources, strict=True), None, None, None]
            for row, sources in zip(sheet.values, formulas[sheet.title].values, strict=True)
        ]
        for sheet in values.worksheets
    }


def _number_rows(rows: Iterable[_Row]) -> list[tuple[str, _Row]]:
    return [(f"row {number}", row) for number, row in enumerate(rows, 1)]


def _find_header(rows: Iterable[_Row], required: Sequence[str]) -> list[str] | None:
    """The first row that names the relativity and the `required` columns."""
    headers = ([str(cell).strip().casefold() for cell in row] for row in rows)
    return next((names for names in headers if {"relativity", *required} <= set(names)), None)


def _read_table(
    source: str,
    rows: Iterable[tuple[str, _Row]],
    required: Sequence[str],
    decimal: str | None = None,
    advice: str = "",
) -> list[Rule]:
    """Rows above the header, empty rows and other columns are skipped."""
    remaining = iter(rows)
    if (header := _find_header((row for _, row in remaining), required)) is None:
        names = " and ".join([*required, "relativity"])
        raise DataError(f"{source} has no header row with {names}.{advice}")
    columns = [(index, name) for index, name in enumerate(header) if _RULE_COLUMN.fullmatch(name)]
    if repeated := [name for _, name in columns if header.count(name) > 1]:
        raise DataError(f"{source} has more than one column named {repeated[0]!r}.")
    body = list(remaining)
    for label, row in body if decimal else ():
        if extra := [cell for cell, name in zip(row, header, strict=True) if cell and not name]:
            raise DataError(
                f"{source}, {label}: {extra[0]!r} is in a column without a name. Name the column, "
                "or check for a separator inside a number, as in 1,25."
            )
    rules = (
        _make_rule(f"{source}, {label}", ((name, row[index]) for index, name in columns), decimal)
        for label, row in body
    )
    return [rule for rule in rules if any(str(value).strip() for value in rule.cells.values())]


def _make_rule(
    location: str, cells: Iterable[tuple[str, object]], decimal: str | None = None
) -> Rule:
    rule = Rule(location, _drop_empty(cells), decimal)
    for column in (name for name, value in rule.cells.items() if value is _UNCALCULATED):
        raise rule.make_error(
            f"{column} is a formula with no stored value. Open the workbook in a spreadsheet "
            "program and save it, or type the value."
        )
    return rule


def _drop_empty(cells: Iterable[tuple[str, object]]) -> dict[str, object]:
    return {name: value for name, value in cells if value is not None and value != ""}
