"""The summary and plots of a discriminant."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from smurfpy.discriminant.state import DiscriminantState
from smurfpy.exceptions import format_count, validate_count
from smurfpy.report.summary import Summary, SummaryTable, format_number, make_header_table
from smurfpy.runtime.extras import get_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes
_TITLES = {
    "scoring": "Sparse Discriminant Analysis",
    "ordinal": "Ordinal Sparse Discriminant Analysis",
    "zero-variance": "Zero-Variance Discriminant Analysis",
}


def make_summary(state: DiscriminantState, max_rows: int | None) -> Summary:
    params, shown, confusion = state.params, _get_largest_loadings(state, max_rows), state.confusion
    errors = state.error_count
    is_scoring = state.kind != "zero-variance"
    left = [
        ("Dep. Variable", state.specification.response),
        ("No. Observations", str(state.row_count)),
        ("Classes", str(len(state.classes))),
        ("Features selected", f"{len(state.support)} of {len(params)}"),
    ]
    right = [
        ("alpha", f"{state.alpha:.4g}"),
        *[("ridge", f"{state.ridge:.4g}")] * is_scoring,
        ("Training errors", f"{errors} ({errors / state.row_count:.1%})"),
        ("Converged", "no" if state.convergence.status else "yes"),
    ]
    nonzeros = np.count_nonzero(state.coefficients, axis=0)
    last = state.convergence.duality_gap if is_scoring else state.direction_alphas
    directions = [
        [
            name,
            str(count),
            format_number(value, 6),
            f"{extra:.1e}" if is_scoring else f"{extra:.4g}",
        ]
        for name, count, value, extra in zip(params, nonzeros, state.objective, last, strict=True)
    ]
    headings = ["direction", "features", "objective", "duality gap" if is_scoring else "alpha"]
    tables = [make_header_table(left, right), SummaryTable(directions, headings, "lrrr")]
    if len(shown):
        tables.append(_make_table("feature", params.loc[shown.index], format_number))
    tables.append(_make_table("class score", state.scores, format_number))
    if state.kind == "ordinal":
        tables.append(_make_table("boundary", state.biases.to_frame(), format_number))
    tables.append(_make_table("actual \\ predicted", confusion, str))
    return Summary(_TITLES[state.kind], tables, _make_notes(state, len(shown)))


def _make_notes(state: DiscriminantState, shown: int) -> list[str]:
    notes = [
        "Coefficients are on the data's own scale, largest standardised size first."
        if shown
        else "No feature is selected, so every row is predicted from the class proportions."
    ]
    if hidden := len(state.support) - shown:
        notes.append(f"Not shown: {format_count(hidden, 'smaller feature')}; see params.")
    notes.append("The confusion table is of the training rows, so it flatters the fit.")
    if state.selection is not None:
        notes.append(state.selection.describe())
    if state.max_features is not None:
        notes.append(
            f"alpha was chosen to keep at most {format_count(state.max_features, 'feature')}."
        )
    if state.dropped:
        notes.append(f"Dropped for missing values: {format_count(state.dropped)}.")
    if state.convergence.status:
        notes.append(f"The fit did not converge: it {state.convergence.message}.")
    return notes


def _make_table(corner: str, frame: pd.DataFrame, write: Callable[[float], str]) -> SummaryTable:
    cells = zip(frame.index, frame.to_numpy().tolist(), strict=True)
    rows = [[str(name), *map(write, values)] for name, values in cells]
    return SummaryTable(rows, [corner, *map(str, frame.columns)], "l" + "r" * frame.shape[1])


def _get_largest_loadings(state: DiscriminantState, max_rows: int | None) -> pd.DataFrame:
    return state.loadings.iloc[: None if max_rows is None else validate_count("max_rows", max_rows)]


def plot_scores(
    state: DiscriminantState, scores: pd.DataFrame, labels: pd.Index, ax: "Axes | None"
) -> "Axes":
    title = labels.name
    names = list(dict.fromkeys([*state.classes, *labels.dropna().unique()]))
    nonzero = scores.columns[state.coefficients.any(axis=0)].tolist() or [scores.columns[0]]
    ax, texts = get_axes(ax), [_escape_mathtext(name) for name in names]
    groups = [scores.loc[labels.isin([name]), nonzero[:2]].to_numpy() for name in names]
    marks = [
        ax.scatter(
            group[:, 0],
            group[:, 1] if len(nonzero) > 1 else np.full(len(group), row),
            s=18,
            alpha=0.7,
        )
        for row, group in enumerate(groups)
    ]
    ax.set(xlabel=nonzero[0], ylabel=nonzero[1] if len(nonzero) > 1 else _escape_mathtext(title))
    if len(nonzero) > 1:
        ax.legend(marks, texts, title=_escape_mathtext(title), frameon=False)
    else:
        ax.set_yticks(range(len(names)), texts)
    return ax


def plot_loadings(state: DiscriminantState, max_rows: int | None, ax: "Axes | None") -> "Axes":
    shown = _get_largest_loadings(state, max_rows)
    ax, count = get_axes(ax, (6.4, 1.5 + 0.22 * min(len(shown), 100))), shown.shape[1]
    rows = np.arange(len(shown))
    for index, name in enumerate(shown):
        ax.barh(rows + 0.8 * (index + 0.5) / count - 0.4, shown[name], 0.8 / count, label=name)
    ax.set_yticks(rows, [_escape_mathtext(name) for name in shown.index])
    ax.axvline(0, color="0.3", linewidth=0.8)
    ax.set(xlabel="coefficient per standard deviation", ylim=(max(len(shown), 1) - 0.5, -0.5))
    if count > 1 and len(shown):
        ax.legend(frameon=False)
    return ax


def _escape_mathtext(label: object) -> str:
    """Text that matplotlib will not read as mathematics."""
    return str(label).replace("$", r"\$")
