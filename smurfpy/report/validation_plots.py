"""Charts of actual against expected."""

from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from smurfpy.arrays import Floats
from smurfpy.estimation.totals import divide_totals
from smurfpy.report import drawing
from smurfpy.report.drawing import MAIN, POINTS, SECOND, escape_mathtext
from smurfpy.runtime.extras import get_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LORENZ_POINTS = 2000
_MAX_ANNOTATED_LEVELS = 14
_MAX_SCORE = 4
_MAX_LEVELS = 30
_WORST_LEVELS = 8


def plot_rates(table: pd.DataFrame, title: str, response: str, ax: "Axes | None") -> "Axes":
    """Actual and expected rates over exposure bars, for each row. A cross is off the scale."""
    ax = get_axes(ax)
    is_ordered = table.index.dtype.kind in "ifMm" or str(table.index[0]).startswith("<")
    if not is_ordered and len(table) > _MAX_LEVELS:
        title = f"{title}: the largest and the worst fitted of {len(table)} levels"
        table = _select_levels(table)
    names = table.index.tolist()
    is_number = table.index.dtype.kind in "if" and len(names) > 20
    sideways = drawing.has_long_labels(names)
    coordinates = table.index.to_numpy(float) if is_number else np.arange(len(names), dtype=float)
    width = np.diff(coordinates).min() if is_number else 1.0
    bar_edges = coordinates - 0.42 * width, coordinates + 0.42 * width
    drawing.draw_exposure_bars(ax, *bar_edges, table["exposure"].to_numpy(), sideways)
    half_widths = drawing.CRITICAL_VALUE * table["se"]
    (ax.hlines if sideways else ax.vlines)(
        coordinates,
        table["expected_rate"] - half_widths,
        table["expected_rate"] + half_widths,
        color=MAIN,
        alpha=0.25,
        linewidth=min(7, 220 / len(names)),
        label="95% range of actual, if the model is right",
    )
    line = {"linestyle": "-" if is_ordered else "", "markersize": 0 if is_number else 6}
    styles: dict[str, dict[str, Any]] = {
        "expected_rate": {"color": MAIN, "marker": "s", "label": "expected", **line},
        "other_rate": {"color": SECOND, "marker": "^", "label": "the other model", **line},
        "actual_rate": {"color": POINTS, "marker": "o", "ls": "", "ms": 4, "label": "actual"},
    }
    for column in (column for column in styles if column in table):
        ax.plot(
            *(coordinates, table[column].to_numpy())[:: -1 if sideways else 1], **styles[column]
        )
    max_rate = _compute_rate_limit(table)
    clipped = coordinates[table["actual_rate"].to_numpy() > max_rate]
    ax.plot(
        *(clipped, np.full(len(clipped), max_rate))[:: -1 if sideways else 1], "x", color=POINTS
    )
    labels = escape_mathtext(title, 70), escape_mathtext(f"rate of {response}")
    ax.set(xlabel=labels[sideways], ylabel=labels[not sideways])
    if not is_number:
        drawing.label_ticks(ax, names, sideways)
    if (table["actual_rate"].dropna() >= 0).all():
        ax.set(**{"xlim" if sideways else "ylim": (0, 1.04 * max_rate or 1)})
    anchor = 0.5, 1 + 0.1 * sideways  # above the exposure's scale
    ax.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=anchor, fontsize="small")
    drawing.style_axes(ax)
    return ax


def plot_ratio_grid(table: pd.DataFrame, ax: "Axes | None") -> "Axes":
    """Each cell's actual less expected, in standard errors, as a colour; its ratio as text."""
    index = cast("pd.MultiIndex", table.index)
    ax, (x, y) = get_axes(ax), index.codes
    scores = np.full(index.levshape[::-1], np.nan)
    excess = (table["actual_rate"] - table["expected_rate"]).to_numpy()
    scores[y, x] = divide_totals(excess, table["se"].to_numpy())
    ax.set_facecolor(drawing.BARS)
    image = ax.imshow(scores, drawing.COLOUR_MAP, vmin=-_MAX_SCORE, vmax=_MAX_SCORE, aspect="auto")
    label = "excess, in standard errors"
    ax.figure.colorbar(image, ax=ax, label=label, extend="both")
    if max(scores.shape) <= _MAX_ANNOTATED_LEVELS:
        for column, row, ratio in zip(x, y, table["ratio"], strict=True):
            colour = "white" if abs(scores[row, column]) > 0.6 * _MAX_SCORE else POINTS
            ax.text(column, row, f"{ratio:.2f}", ha="center", va="center", size=7, color=colour)
        ax.set_title("numbers: actual over expected", loc="right", fontsize="small")
    for levels, sideways in zip(index.levels, (False, True), strict=True):
        drawing.label_ticks(ax, levels.tolist(), sideways)
    ax.set_xlabel(escape_mathtext(index.names[0]))
    ax.set(ylabel=escape_mathtext(index.names[1]), xlim=(-0.5, scores.shape[1] - 0.5))
    return ax


def _select_levels(table: pd.DataFrame) -> pd.DataFrame:
    """The most exposed rows, and then those whose actual is furthest from its expected."""
    ranked = table.sort_values("exposure", ascending=False, kind="stable")
    largest, others = ranked.iloc[: (count := _MAX_LEVELS - _WORST_LEVELS)], ranked.iloc[count:]
    actual, expected = others["actual_rate"], others["expected_rate"]
    scores = (actual - expected).abs() / others["se"]
    if min(actual.min(), expected.min()) >= 0:  # on the scale of roots, one claim is no outlier
        scores *= 2 / (1 + np.sqrt(actual / expected))
    return pd.concat([largest, others.iloc[np.argsort(-scores.to_numpy())[:_WORST_LEVELS]]])


def _compute_rate_limit(table: pd.DataFrame) -> float:
    """The maximum rate, excluding outliers that hold under 1% of the exposure."""
    ranked = table.sort_values("actual_rate", ascending=False)
    supported = ranked["actual_rate"][ranked["exposure"].cumsum() > 0.01 * table["exposure"].sum()]
    typical = max(supported.max(), table.filter(["expected_rate", "other_rate"]).max(axis=None))
    upper_bounds = table["expected_rate"] + drawing.CRITICAL_VALUE * table["se"]
    highest = max(table["actual_rate"].max(), upper_bounds.max())
    return float(max(typical, min(highest, 1.5 * typical)))


def plot_lorenz(
    fractions: Floats, gini: float, response: str, label: str | None, ax: "Axes | None"
) -> "Axes":
    ax = get_axes(ax, (4.8, 4.6))
    if not ax.lines:
        ax.plot([0, 1], [0, 1], color="grey", linewidth=0.8, linestyle=":")
    indices = np.searchsorted(fractions[:, 0], np.linspace(0, 1, _MAX_LORENZ_POINTS))
    points = fractions[np.union1d(np.maximum(indices - 1, 0), indices)]
    name = f"Gini {gini:.3f}" + (f", {escape_mathtext(label)}" if label else "")
    ax.plot(points[:, 0], points[:, 1], label=name)
    ax.set(
        xlabel="share of exposure, from the lowest rate",
        ylabel=escape_mathtext(f"share of {response}"),
    )
    ax.set(xlim=(0, 1), ylim=(0, 1))
    ax.legend(frameon=False, loc="upper left")
    drawing.style_axes(ax)
    return ax
