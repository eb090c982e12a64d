"""Draw a rating factor in colour: a grid as a heat map, and levels at their coordinates."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from smurfpy.arrays import Floats
from smurfpy.exceptions import DataError, DataWarning, format_count, format_values, warn
from smurfpy.plotting.axis_scales import set_number_scale
from smurfpy.plotting.panels import Scale, compute_edges, format_band
from smurfpy.report import drawing
from smurfpy.tariffs.rating import Steps

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.collections import Collection

_NAMED_EXTREMES = 2


def draw_heat_map(ax: "Axes", rating: Steps, scale: Scale) -> None:
    """The first variable is on the x axis. Cells with no rows are greyed."""
    x_factor, y_factor = rating.factors
    bounds, exposure = [], rating.totals[:, 0].reshape(rating.effect.shape).T
    for factor, sideways in ((x_factor, False), (y_factor, True)):
        is_numeric = bool(factor.cuts) and not (
            factor.has_missing or factor.special or factor.is_banded
        )
        bounds.append(
            compute_edges(factor) if is_numeric else np.arange(len(factor.levels) + 1) - 0.5
        )
        if is_numeric:
            set_number_scale(
                ax, bounds[-1], exposure.sum(axis=int(sideways)), scale.x_scale, sideways
            )
        else:
            drawing.label_ticks(ax, factor.levels, sideways)
    values = rating.values.reshape(rating.effect.shape).T
    mesh = ax.pcolormesh(*bounds, values, **_make_colour_options(rating.values), rasterized=True)
    empty = np.ma.masked_where(exposure > 0, exposure + 0.5)
    ax.pcolormesh(*bounds, empty, cmap="Greys", vmin=0, vmax=1, alpha=0.25, rasterized=True)
    ax.set_xlabel(drawing.escape_mathtext(x_factor.name))
    ax.set_ylabel(drawing.escape_mathtext(y_factor.name))
    ax.set(xlim=bounds[0][[0, -1]], ylim=bounds[1][[0, -1]])
    notes = ["no effect"] * (not values.any()) + ["grey: no rows"] * (not exposure.all())
    ax.set_title("; ".join(notes), loc="right", fontsize="small")
    _draw_colour_bar(ax, mesh, rating.values, scale)


def draw_coordinates(
    ax: "Axes", rating: Steps, scale: Scale, levels: pd.Index, points: Floats
) -> None:
    """A dot for each level, whose area grows with its exposure."""
    factor = rating.factors[0]
    known = factor.levels[: len(factor.levels) - factor.has_missing]
    index_by_level = {level: index for index, level in enumerate(levels)}
    level_indices = np.array([index_by_level.get(level, -1) for level in known])
    if (level_indices < 0).any():
        missing = [level for level in known if level not in index_by_level]
        problem = f"The coordinates lack {format_count(len(missing), 'level')} of {rating.name!r}"
        if len(missing) == len(known):
            raise DataError(f"{problem}, which is all of them: {format_values(missing)}.")
        warn(f"{problem}, which the map leaves out: {format_values(missing)}.", DataWarning)
    cells = np.flatnonzero(level_indices >= 0)
    cells = cells[np.argsort(-rating.totals[cells, 0])]
    relative_exposures = rating.totals[cells, 0] / (rating.totals[cells, 0].mean() or 1.0)
    x, y = points[level_indices[cells]].T
    marks = ax.scatter(
        x,
        y,
        s=min(14000 / len(cells), 150) * (0.45 + 0.55 * np.sqrt(relative_exposures)),
        c=rating.values[cells],
        edgecolors="grey",
        linewidths=0.25,
        **_make_colour_options(rating.values),
    )
    ranked = np.argsort(rating.values[cells], kind="stable")
    is_alone = np.bincount(rating.bands)[rating.bands[cells]] == 1
    for index in np.union1d(ranked[:_NAMED_EXTREMES], ranked[-_NAMED_EXTREMES:]):
        if is_alone[index]:
            text = format_band(rating, rating.bands[cells[index]], scale)
            ax.annotate(
                text, (x[index], y[index]), (3, 3), textcoords="offset points", size="x-small"
            )
    bands = format_count(len(rating.band_cells), "band")
    ax.set_xlabel(f"{format_count(len(known), 'level')} in {bands}")
    drawing.style_axes(ax)
    _draw_colour_bar(ax, marks, rating.values, scale)


def _make_colour_options(values: Floats) -> dict[str, Any]:
    """A symmetric colour scale, white at the base, that magnifies small effects."""
    from matplotlib.colors import AsinhNorm

    limit = np.abs(values).max() or 0.1
    return {"cmap": drawing.COLOUR_MAP, "norm": AsinhNorm(limit / 4, -limit, limit)}


def _draw_colour_bar(ax: "Axes", marks: "Collection", values: Floats, scale: Scale) -> None:
    from matplotlib.ticker import MaxNLocator

    bar = ax.figure.colorbar(marks, ax=ax, label=scale.name)
    low, high = (values.min(), values.max()) if np.ptp(values) else marks.get_clim()
    ends = scale.transform(np.array([low, high]))
    ticks = np.asarray(MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(*ends))
    ticks = ticks[(ticks >= ends[0]) & (ticks <= ends[1])]
    tick_values = np.log(ticks) if scale.family.has_log_link else ticks
    bar.set_ticks(tick_values, labels=[f"{tick:.6g}" for tick in ticks])
    bar.minorticks_off()
    bar.ax.set_ylim(low, high)
