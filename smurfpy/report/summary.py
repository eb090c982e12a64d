"""A titled set of tables and notes, as text, HTML and LaTeX. Users' text stays text in each."""

import html
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from statsmodels.iolib.table import SimpleTable

_MIN_WIDTH = 78
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
} | {mark: "\\" + mark for mark in "&%$#_{}"}


def escape_latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in text)


def escape_spreadsheet(text: str) -> str:
    """Text that a spreadsheet will not run as a formula when it opens a CSV file."""
    is_number = re.fullmatch(r"[-+]?[\d.]+([eE][-+]?\d+)?", text)
    return "'" + text if text.lstrip()[:1] in tuple("=+-@") and not is_number else text


def format_number(value: float, digits: int = 4) -> str:
    """Fixed-point where that shows enough digits, and otherwise scientific."""
    if value != value:
        return ""
    if value == 0:
        return "0"
    return f"{value:.{digits}f}" if 10.0 ** (1 - digits) <= abs(value) < 1e9 else f"{value:.3e}"


class SummaryTable(SimpleTable):
    """statsmodels' table, with cells escaped. `aligns` has an l or an r for each column."""

    def __init__(
        self, rows: Sequence[Sequence[str]], headers: Sequence[str] | None, aligns: str
    ) -> None:
        self.cells = [[" ".join(cell.splitlines()) for cell in row] for row in rows]
        self.headings, self.aligns = list(headers or ()), aligns
        super().__init__(self.cells or [[""] * len(aligns)], self.headings or None)

    def __reduce__(self) -> tuple[object, ...]:
        return SummaryTable, (self.cells, self.headings, self.aligns)

    def lines(self, width: int = 0) -> list[str]:
        rows = [self.headings] * bool(self.headings) + self.cells
        widths = [max(len(row[column]) for row in rows) for column in range(len(self.aligns))]
        padding = max(0, width - sum(widths) - 2 * (len(widths) - 1))
        gaps = max(len(widths) - 1, 1)
        lines = []
        for row in rows:
            cells = zip(row, widths, self.aligns, strict=True)
            padded = [
                cell.ljust(size) if side == "l" else cell.rjust(size) for cell, size, side in cells
            ]
            lines.append(
                padded[0]
                + " " * (padding % gaps)
                + "".join(" " * (2 + padding // gaps) + c for c in padded[1:])
            )
        if self.headings:
            lines.insert(1, "-" * len(lines[0]))
        return lines

    def as_text(self, **options: object) -> str:
        return "\n".join(format_row.rstrip() for format_row in self.lines())

    def as_html(self, **options: object) -> str:
        def format_row(row: Sequence[str], tag: str) -> str:
            sides = ("left" if side == "l" else "right" for side in self.aligns)
            cells = (
                f'<{tag} style="text-align: {s}">{html.escape(c)}</{tag}>'
                for c, s in zip(row, sides, strict=True)
            )
            return f"<tr>{''.join(cells)}</tr>"

        rows = [format_row(self.headings, "th")] if self.headings else []
        rows += [format_row(row, "td") for row in self.cells]
        # The classes stop notebooks from reading dollar signs as mathematics.
        return "\n".join(
            ['<table class="simpletable tex2jax_ignore mathjax_ignore">', *rows, "</table>"]
        )

    def as_latex_tabular(self, center: bool = True, **options: object) -> str:
        rows = [" & ".join(map(escape_latex, row)) + r" \\" for row in self.cells]
        head = [" & ".join(map(escape_latex, self.headings)) + r" \\", r"\hline"] * bool(
            self.headings
        )
        body = [
            rf"\begin{{tabular}}{{{self.aligns}}}",
            r"\hline",
            *head,
            *rows,
            r"\hline",
            r"\end{tabular}",
        ]
        return "\n".join([r"\begin{center}", *body, r"\end{center}"] if center else body)

    def as_csv(self, **options: object) -> str:
        import pandas as pd

        rows = [self.headings] * bool(self.headings) + self.cells
        return pd.DataFrame(rows).map(escape_spreadsheet).to_csv(index=False, header=False)

    def _repr_latex_(self) -> None:  # notebooks should use the HTML
        return None


def make_header_table(
    left: Sequence[tuple[str, str]], right: Sequence[tuple[str, str]]
) -> SummaryTable:
    """Two columns of names and values, side by side."""
    row_count, blank = max(len(left), len(right)), ("", "")
    sides = (
        [(f"{n}:", v) for n, v in side] + [blank] * (row_count - len(side))
        for side in (left, right)
    )
    return SummaryTable(
        [[*first, *second] for first, second in zip(*sides, strict=True)], None, "lrlr"
    )


@dataclass(frozen=True, repr=False)
class Summary:
    """What `summary()` returns. It prints as text and renders in a notebook.

    Attributes
    ----------
    title : str
    tables : list of statsmodels SimpleTable
    notes : list of str
    """

    title: str
    tables: list[SummaryTable]
    notes: list[str]

    def as_text(self) -> str:
        """The summary as plain text."""
        width = max(_MIN_WIDTH, *(len(table.lines()[0]) for table in self.tables))
        lines = [self.title.center(width), "=" * width]
        for table in self.tables:
            lines += [*table.lines(width), "=" * width]
        lines += [textwrap.fill(note, width, subsequent_indent="  ") for note in self.notes]
        return "\n".join(format_row.rstrip() for format_row in lines)

    def as_html(self) -> str:
        """The summary as an HTML fragment."""
        notes = (
            f'<p class="tex2jax_ignore mathjax_ignore">{html.escape(note)}</p>'
            for note in self.notes
        )
        tables = (table.as_html() for table in self.tables)
        return "\n".join([f"<p><strong>{html.escape(self.title)}</strong></p>", *tables, *notes])

    def as_latex(self) -> str:
        """The summary as a LaTeX fragment that needs no package."""
        title = rf"\begin{{center}}\textbf{{{escape_latex(self.title)}}}\end{{center}}"
        tables = (table.as_latex_tabular() for table in self.tables)
        return "\n\n".join([title, *tables, *map(escape_latex, self.notes)])

    def as_csv(self) -> str:
        """The tables as comma-separated values."""
        return "\n".join(table.as_csv() for table in self.tables)

    __str__ = __repr__ = as_text
    _repr_html_ = as_html
