"""Format a frame as a summary table."""

from collections.abc import Mapping

import pandas as pd

from smurfpy.report.summary import SummaryTable, format_number


def format_frame(table: pd.DataFrame, decimals: Mapping[str, int] | None = None) -> SummaryTable:
    """Format the non-empty columns; `decimals` overrides the precision by column name."""
    table, columns, alignments = table.dropna(axis=1, how="all") if len(table) else table, [], ""
    for name, column in table.items():
        if column.dtype.kind not in "fiu":
            columns.append([str(cell) for cell in column])
            alignments += "l"
            continue
        is_integer, magnitude = (column.dropna() % 1 == 0).all(), column.abs().max()
        digits = 0 if is_integer or magnitude >= 1e5 else 1 if magnitude >= 100 else 4
        digits = (decimals or {}).get(name, digits)
        columns.append([_format_cell(value, digits) for value in column.tolist()])
        alignments += "r"
    return SummaryTable(list(zip(*columns, strict=True)), [str(name) for name in table], alignments)


def _format_cell(value: float, digits: int) -> str:
    is_fixed_point = 0.01 <= abs(value) < 1e12 or digits < 2
    return (
        f"{value:,.{digits}f}"
        if value == value and is_fixed_point
        else format_number(value, digits)
    )
