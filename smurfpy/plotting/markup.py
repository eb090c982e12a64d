"""The parts of a self-contained HTML report."""

import base64
import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from html import escape
from typing import TYPE_CHECKING

import pandas as pd

from smurfpy.report.frames import format_frame
from smurfpy.report.summary import Summary, SummaryTable
from smurfpy.report.validation import Validation
from smurfpy.runtime.extras import import_extra
from smurfpy.version import __version__

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_EXPANDED_ROWS = 30
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2128; background: white;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #c8ccd2 }
nav a { margin-right: 1rem; color: #0b5cad }
code { background: #f2f4f6; padding: .1rem .3rem }
img { width: 40rem; max-width: 100% }
.pair img { width: 30rem }
.wide { overflow-x: auto }
table { border-collapse: collapse; margin: .6rem 0; font-size: 14px;
        font-variant-numeric: tabular-nums }
th, td { padding: .15rem .6rem }
th { border-bottom: 1px solid #7b828c }
tr:nth-child(even) { background: #f5f6f8 }
summary { cursor: pointer; color: #0b5cad }
footer { margin-top: 3rem; color: #5c636e }
@media print { nav { display: none } img, tr { break-inside: avoid } h2, h3 { break-after: avoid } }
"""


def render_page(title: str, code: str | None, sections: Mapping[str, Iterable[str]]) -> str:
    """`code` is shown under the title; `sections` holds markup by heading."""
    heading = escape(title)
    lines = [
        '<!DOCTYPE html>\n<html lang="en">\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{heading}</title>\n<style>{_STYLE}</style>\n<h1>{heading}</h1>",
        f"<p><code>{escape(code)}</code></p>" if code else "",
        "<nav>" + " ".join(f'<a href="#{name}">{name}</a>' for name in sections) + "</nav>",
    ]
    for name, parts in sections.items():
        lines += [f'<h2 id="{name}">{name}</h2>', *parts]
    return "\n".join([*lines, f"<footer>Made with smurfpy {__version__}</footer>\n</html>\n"])


def render_summary(summary: Summary, noun: str = "coefficients") -> Iterator[str]:
    yield f"<p>{escape(summary.title)}</p>"
    for table in summary.tables:
        yield render_table(table, noun)
    yield "<ul>" + "".join(f"<li>{escape(note)}</li>" for note in summary.notes) + "</ul>"


def render_validation(validation: Validation, columns: Sequence[str]) -> Iterator[str]:
    yield render_table(format_frame(validation.summary().to_frame().T), "totals")
    yield from render_lift(validation)
    yield from render_actual_expected(validation, columns)


def render_lift(validation: Validation) -> Iterator[str]:
    yield '<div class="pair">'
    yield embed_plot(lambda ax: validation.plot_lift(ax=ax), "Lift")
    yield embed_plot(validation.plot_lorenz, "The Lorenz curve")
    yield "</div>"
    yield render_frame(validation.lift(), "groups of the lift chart", 0)


def render_actual_expected(validation: Validation, columns: Sequence[str]) -> Iterator[str]:
    for name in columns:
        yield f"<h3>Actual against expected by {escape(name)}</h3>"
        yield embed_plot(partial(validation.plot_actual_expected, name, None), f"Rates by {name}")
        yield render_frame(validation.actual_expected(name), "rows", 0)


def render_frame(table: pd.DataFrame, noun: str, max_rows: int = _MAX_EXPANDED_ROWS) -> str:
    shown = table.rename(index=str).reset_index(allow_duplicates=True)
    return render_table(format_frame(shown), noun, max_rows)


def render_table(table: SummaryTable, noun: str, max_rows: int = _MAX_EXPANDED_ROWS) -> str:
    """A table with more than `max_rows` rows starts collapsed."""
    markup = f'<div class="wide">{table.as_html()}</div>'
    if len(table.cells) <= max_rows:
        return markup
    return f"<details><summary>Show the {len(table.cells)} {noun}</summary>{markup}</details>"


def embed_plot(draw: "Callable[[Axes], object]", description: str, height: float = 4.0) -> str:
    """Bypass pyplot, so that no window opens and no notebook displays the figure."""
    figure = import_extra("matplotlib.figure", "plot").Figure((6.4, height), layout="constrained")
    draw(figure.add_subplot())
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=150)
    encoded = base64.b64encode(buffer.getvalue()).decode()
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{encoded}">'
