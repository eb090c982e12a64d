"""Write a tariff as a workbook. Numbers keep every digit, and text stays text."""

import io
import re
import reprlib
from collections.abc import Collection, Sequence
from os import PathLike
from typing import TYPE_CHECKING

import pandas as pd

from smurfpy.exceptions import InputError, format_count
from smurfpy.runtime.extras import import_extra
from smurfpy.runtime.files import write_file
from smurfpy.tariffs import export, tables
from smurfpy.tariffs.data import PricingData, SumData, TariffData, collect_edits, get_perils
from smurfpy.tariffs.factor_extraction import deduplicate_names
from smurfpy.tariffs.rating import Rating, Steps
from smurfpy.version import __version__

if TYPE_CHECKING:
    from openpyxl.worksheet.worksheet import Worksheet

FRONT_SHEET, METADATA_SHEET = "Tariff", "Metadata"
PERIL, ALL_PERILS = "Peril", "All perils"
FRONT_HEADERS = ("Item", "Name or sheet", "Value", "Note")
_METADATA_CELL_LENGTH = 8_000
_MAX_SHEET_NAME_LENGTH = 31
_MAX_CELL_LENGTH = 32_767  # UTF-16 code units
_MAX_CELL_INTEGER = 10**15 - 1  # Excel keeps 15 significant digits
_INVALID_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# Excel decodes _xHHHH_ in text, and XML parsers normalise a carriage return to a line feed.
_NEEDS_ESCAPE = re.compile(r"_(?=x[0-9A-Fa-f]{4}[_\r])|\r")
# Characters above U+FFFF would count twice towards the length limit.
_INVALID_IN_SHEET_NAME = re.compile(r"[\\/*?\[\]'\x00-\x1f\ud800-\udfff\ufffe-\U0010ffff]")
_FONT = "Calibri"  # that of unstyled cells
_DECIMAL_FORMAT = "#,##0.0000"
_FORMATS = {"exposure": "#,##0.0", "claims": "#,##0", "Total": "#,##0.0"} | dict.fromkeys(
    ("relativity", "observed", "fitted", "ratio", "penalised", "refitted", "lower", "upper"),
    _DECIMAL_FORMAT,
)

type _Rows = list[list[object]]


def write_workbook(pricing: PricingData, path: str | PathLike[str]) -> None:
    """A front sheet, a sheet of rules for each factor, and a hidden sheet of metadata."""
    workbook = import_extra("openpyxl", "excel").Workbook()
    front, perils = workbook.active, get_perils(pricing)
    front.title = FRONT_SHEET
    used_names = {FRONT_SHEET.casefold(), METADATA_SHEET.casefold(), "history"}  # Excel reserves it
    items: _Rows = []
    metadata: _Rows = []
    for (name, tariff, cover), base in zip(perils, export.make_base_rows(pricing), strict=True):
        items += [[PERIL, name, None, cover and f"{export.COVER_PREFIX}{cover}"]] * bool(name)
        items.append([base["factor"], None, tariff.base_rate, base["band"] or None])
        items += [[export.LOADING, *item, None] for item in tariff.loading_items]
        labels = deduplicate_names([rating.display_name for rating in tariff.rule_ratings])
        for label, rating in zip(labels, tariff.rule_ratings, strict=True):
            title = _make_sheet_name(f"{name} {label}" if name else label, used_names)
            used_names.add(title.casefold())
            rules, sheet = _make_rules(rating, tariff), workbook.create_sheet(title)
            _write_table(sheet, 1, list(rules), export.make_cells(rules))
            sheet.freeze_panes, sheet.print_title_rows = "B2", "1:1"
            items.append([label, title, None, _describe_rules(rating, rules)])
        text = str(base["metadata"])
        starts = range(0, len(text), _METADATA_CELL_LENGTH)
        metadata += [[name or None, f"|{text[i : i + _METADATA_CELL_LENGTH]}|"] for i in starts]
    if isinstance(pricing, SumData) and pricing.loading_items:
        items.append([ALL_PERILS, None, None, None])
        items += [[export.LOADING, *item, None] for item in pricing.loading_items]
    _write_front_sheet(front, pricing, items)
    for sheet in workbook:
        sheet.page_setup.orientation, sheet.page_setup.fitToHeight = "landscape", 0
        sheet.sheet_properties.pageSetUpPr.fitToPage = True
        sheet.oddHeader.center.text, sheet.oddFooter.center.text = "&A", "Page &P of &N"
    _write_table(hidden := workbook.create_sheet(METADATA_SHEET), 1, ["peril", "json"], metadata)
    hidden.sheet_state = "hidden"
    workbook.save(buffer := io.BytesIO())
    write_file(path, buffer.getvalue())


def _write_front_sheet(sheet: "Worksheet", pricing: PricingData, items: _Rows) -> None:
    styles = import_extra("openpyxl.styles", "excel")
    title = sheet.cell(1, 1, _escape_cell_text(f"Tariff for {pricing.schema.response}"))
    title.font, sheet.sheet_view.showGridLines = styles.Font(_FONT, 14, bold=True), False
    quantity = "rate is" if pricing.link == "log" else "odds are"
    usage = f"A policy's {quantity} the base times each loading and one relativity from each sheet."
    sheet.cell(2, 1, usage + " The perils are added." * isinstance(pricing, SumData))
    totals = [row for name, tariff, _ in get_perils(pricing) for row in _sum_data(name, tariff)]
    history: _Rows = [
        [edit.action, edit.factor or None, number, edit.detail]
        for number, edit in enumerate(collect_edits(pricing), 1)
    ]
    row = 4
    for headers, rows in (
        (FRONT_HEADERS, items),
        (("Data", "Model", "Total", "Note"), totals),
        (("History", "Factor", "Step", "Detail"), history),
    ):
        if rows:
            _write_table(sheet, row, headers, rows)
            row += len(rows) + 2
    for cells in sheet.iter_rows(4, row):
        cells[3].alignment = styles.Alignment("left", "top", wrap_text=True, indent=1)
        if cells[0].value in (PERIL, ALL_PERILS):
            cells[0].font = cells[1].font = styles.Font(_FONT, 11, bold=True)
    sheet.cell(row, 1, f"Made with smurfpy {__version__}").font = styles.Font(_FONT, 9, italic=True)


def _sum_data(peril: str, tariff: TariffData) -> _Rows:
    """The totals of the rows behind the evidence, from the first factor that has each."""
    totals = pd.DataFrame([rating.totals.sum(axis=0) for rating in tariff.ratings]).bfill()
    size = "Weight" if (tariff.schema.family.power or 0) >= 2 else "Exposure"
    return [
        [name, peril or tariff.schema.response, float(total), None]
        for row in totals.to_numpy()[:1]
        for name, total in zip((size, "Actual", "Fitted"), row, strict=True)
        if total == total
    ]


def _make_rules(rating: Rating, tariff: TariffData) -> pd.DataFrame:
    """Every level has a row, so a band whose label would be abridged is numbered instead."""
    rules = tables.make_tariff_frame([rating], "rule", tariff.coverage, tariff.interval_df).drop(
        columns="factor"
    )
    if isinstance(rating, Steps):
        groups = [
            (label, len(cells))
            for label, cells in zip(rating.labels, rating.band_cells, strict=True)
            if len(cells) > 1 and tables.ABRIDGED_LABEL.search(label)
        ]
        noun = "level" if len(rating.factors) == 1 else "cell"
        names = {
            old: f"group {i} ({format_count(n, noun)})" for i, (old, n) in enumerate(groups, 1)
        }
        rules["band"] = [names.get(label, label) for label in rules["band"]]
    for name in rules.filter(like="match"):
        level = name.replace("match", "level")
        rules[level] = rules[level].astype(object).mask(rules[name] == "range")
    return rules.dropna(axis=1, how="all")


def _describe_rules(rating: Rating, rules: pd.DataFrame) -> str:
    low, high = rules["relativity"].min(), rules["relativity"].max()
    count = len(rating.band_cells) if isinstance(rating, Steps) else len(rules)
    return f"{format_count(count, 'band')}, relativities from {low:.4g} to {high:.4g}"


def _make_sheet_name(factor: str, used_names: Collection[str]) -> str:
    stem = _INVALID_IN_SHEET_NAME.sub("_", factor.replace(":", " x "))
    stem = _NEEDS_ESCAPE.sub(" ", stem) or "_"
    name, number = stem[:_MAX_SHEET_NAME_LENGTH], 1
    while name.casefold() in used_names:
        number += 1
        name = f"{stem[: _MAX_SHEET_NAME_LENGTH - 1 - len(str(number))]} {number}"
    return name


def _escape_cell_text(text: str) -> str:
    """The xlsx form of `text`. Text that a cell cannot hold raises `InputError`."""
    if invalid := _INVALID_XML.search(text):
        raise InputError(
            f"Excel cannot hold control characters or noncharacters, and {reprlib.repr(text)} "
            f"contains U+{ord(invalid[0]):04X}. Rename it, or use to_csv()."
        )
    escaped = _NEEDS_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
    if (length := len(escaped.encode("utf-16-le")) // 2) > _MAX_CELL_LENGTH:
        raise InputError(
            f"An Excel cell holds {_MAX_CELL_LENGTH:,} characters, and {reprlib.repr(text)} "
            f"has {length:,}. Shorten it, or use to_csv()."
        )
    return escaped


def _write_table(sheet: "Worksheet", first_row: int, headers: Sequence[str], rows: _Rows) -> None:
    styles = import_extra("openpyxl.styles", "excel")
    for column, (header, *values) in enumerate(zip(headers, *rows, strict=True), 1):
        header_cell, width = sheet.cell(first_row, column, header), max(len(header), 9)
        header_cell.font = styles.Font(_FONT, 11, bold=True)
        header_cell.fill = styles.PatternFill("solid", fgColor="DDE5EE")
        is_numeric = any(type(value) in (int, float) for value in values)
        header_cell.alignment = styles.Alignment("right" if is_numeric else "left")
        for row, value in enumerate(values, first_row + 1):
            if isinstance(value, str) or (type(value) is int and abs(value) > _MAX_CELL_INTEGER):
                sheet.cell(row, column, _escape_cell_text(str(value))).data_type = "s"
                width = max(width, min(len(str(value)), 60))
            elif isinstance(value, bool):
                sheet.cell(row, column, value)
            elif value is not None:
                # openpyxl would round to 16 digits, which can move a bound across a data value.
                cell = sheet.cell(row, column, repr(value))
                cell.data_type, width = "n", max(width, 11)
                if header in _FORMATS or (header == "Value" and float(str(value)) >= 0.01):
                    cell.number_format = _FORMATS.get(header, _DECIMAL_FORMAT)
        dimension = sheet.column_dimensions[header_cell.column_letter]
        dimension.width = max(width + 3, dimension.width if first_row > 1 else 0)
