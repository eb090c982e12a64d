"""Draw one rating factor along an axis: as steps, as dots by level, or as a curve."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from smurfpy.arrays import Floats, Ints
from smurfpy.design.factors import Factor
from smurfpy.estimation.bands import format_cells
from smurfpy.estimation.totals import (
    assign_equal_groups,
    divide_totals,
    make_even_edges,
    sum_by_group,
)
from smurfpy.families.family import Family
from smurfpy.plotting.axis_scales import AxisScale, set_number_scale, set_round_ticks
from smurfpy.report import drawing
from smurfpy.report.drawing import MAIN, POINTS, SECOND
from smurfpy.tariffs.rating import ERROR, PENALISED, REFITTED, USED, Steps

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type Observed = Literal["adjusted", "raw"] | None

_MAX_POINTS = 40
_MAX_LEVELS = 30
_MAX_BARS = 100
_LOG_BARS = 40
_MAX_RANKED_INTERVALS = 150
_NAMED_EXTREMES = 3
_EMPTY = np.empty(0)
_POINT_STYLE: dict[str, Any] = {"color": POINTS, "marker": "o", "ms": 3, "ls": "", "alpha": 0.7}


@dataclass(frozen=True)
class Scale:
    """Shows the log link's values as relativities, and those of other links as they are.

    Attributes
    ----------
    critical_value : the half-width, in standard errors, of intervals of `coverage`.
    shown : the label of the values in use, which are drawn bold. "refitted" has the penalised
        values beside it, "fitted" has none, and any other has the refitted ones.
    x_scale : of a number's axis.
    """

    family: Family
    observed: Observed
    critical_value: float = drawing.CRITICAL_VALUE
    shown: str = "penalised"
    x_scale: AxisScale = "auto"
    coverage: float = 0.95

    @property
    def name(self) -> str:
        if self.family.has_log_link:
            return "relativity"
        link = self.family.link_name
        return "effect" if link == "Identity" else f"effect ({link.lower()} scale)"

    @property
    def other_label(self) -> str:
        return "penalised" if self.shown == "refitted" else "refitted"

    @property
    def interval_style(self) -> dict[str, Any]:
        """The interval is the refit's, and has its colour."""
        colour = MAIN if self.shown in ("refitted", "fitted") else SECOND
        return {"color": colour, "label": f"{100 * self.coverage:.4g}% interval"}

    def transform(self, values: Floats) -> Floats:
        return np.exp(np.minimum(values, 50)) if self.family.has_log_link else values

    def make_lines(self, estimates: Floats) -> Lines:
        refitted, half_width = estimates[:, REFITTED], self.critical_value * estimates[:, ERROR]
        other = estimates[:, PENALISED] if self.shown == "refitted" else refitted
        other = other * np.nan if self.shown == "fitted" else other
        values = estimates[:, USED], other, refitted - half_width, refitted + half_width
        return Lines(*map(self.transform, values))

    def compute_points(self, values: Floats, totals: Floats, base: Floats) -> Floats:
        """Observed rates on this scale: against the `base` totals, or against the fitted rates."""
        observed, fitted = (divide_totals(totals[:, i], totals[:, 0]) for i in (1, 2))
        if self.observed is None:
            return observed * np.nan
        if self.observed == "raw":
            values, fitted = 0 * values, divide_totals(base[1:2], base[:1])
        with np.errstate(all="ignore"):
            shown = self.transform(values + self.family.link(observed) - self.family.link(fitted))
        is_inside = (observed > self.family.bounds[0]) & (observed < self.family.bounds[1])
        return np.where(np.isfinite(shown) & (is_inside | self.family.has_log_link), shown, np.nan)


class Lines(NamedTuple):
    used: Floats
    other: Floats
    lower: Floats
    upper: Floats


def draw_steps(ax: "Axes", rating: Steps, scale: Scale) -> None:
    """A factor of one variable."""
    factor, count = rating.factors[0], len(rating.bands)
    base = rating.totals[rating.bands == rating.bands[rating.base]].sum(axis=0)
    if factor.cuts or (factor.is_ordered and count > _MAX_LEVELS):
        _draw_ordered_steps(ax, rating, scale, base)
    elif count <= _MAX_LEVELS:
        points = scale.compute_points(rating.values, rating.totals, base)
        draw_dots(ax, factor.levels, rating.estimates, scale, points, rating.totals[:, 0])
    else:
        _draw_ranked_bands(ax, rating, scale, base)


def draw_curve(
    ax: "Axes",
    numbers: Floats,
    estimates: Floats,
    scale: Scale,
    locations: Floats = _EMPTY,
    points: Floats = _EMPTY,
) -> None:
    """Both fits as lines through `numbers`, with the refit's interval and observed points."""
    lines = scale.make_lines(estimates)
    if ax.get_xscale() == "linear":
        ax.locator_params("x", nbins=6)
    ax.plot(numbers, lines.used, color=MAIN, linewidth=2, label=scale.shown, zorder=3)
    if np.isfinite(lines.other).any():
        ax.plot(numbers, lines.other, color=SECOND, linewidth=1.2, label=scale.other_label)
    if np.isfinite(lines.lower).any():
        ax.fill_between(numbers, lines.lower, lines.upper, alpha=0.16, lw=0, **scale.interval_style)
    _finish_panel(ax, lines, scale, locations, points, False, len(locations) > 0)


def draw_dots(
    ax: "Axes",
    names: Sequence[object],
    estimates: Floats,
    scale: Scale,
    points: Floats = _EMPTY,
    exposure: Floats | None = None,
) -> None:
    """Both fits as a mark for each name."""
    lines, locations = scale.make_lines(estimates), np.arange(len(names), dtype=float)
    sideways = drawing.has_long_labels(names)
    order, size = slice(None, None, -1 if sideways else 1), 7 if len(names) <= 12 else 4
    if exposure is not None:
        drawing.draw_exposure_bars(ax, locations - 0.4, locations + 0.4, exposure, sideways)
    ax.plot(*(locations, lines.used)[order], "s", color=MAIN, ms=size, label=scale.shown, zorder=3)
    if np.isfinite(lines.other).any():
        marks = (locations + 0.14, lines.other)[order]
        ax.plot(*marks, "s", color=SECOND, ms=size - 2, label=scale.other_label)
    if np.isfinite(lines.lower).any():
        style, draw_whiskers = scale.interval_style, ax.hlines if sideways else ax.vlines
        shifted = locations + 0.14 * (style["color"] == SECOND)
        draw_whiskers(shifted, lines.lower, lines.upper, alpha=0.35, linewidth=3, **style)
    drawing.label_ticks(ax, names, sideways)
    locations = locations[: len(points)] - 0.14
    _finish_panel(ax, lines, scale, locations, points, sideways, exposure is not None)


def compute_edges(factor: Factor) -> Floats:
    """Where each level starts on an axis, and where the last ends; not special or missing ones."""
    if not factor.cuts or factor.value_range is None:
        return np.arange(len(factor.levels) - factor.has_missing + 1) - 0.5
    cuts, (low, high) = np.array(factor.cuts), factor.value_range
    gap = np.median(np.diff(np.unique([low, *cuts, high])))
    last = 1.0 if factor.is_whole and (factor.is_banded or gap <= 1) else gap
    start = min(low, cuts[0] - (low >= cuts[0]) * gap)
    bounds = np.array([start, *cuts, max(high, cuts[-1]) + last])
    return bounds - last / 2 * (not factor.is_banded)


def pool_totals(totals: Floats, bands: Ints, columns: Sequence[Floats]) -> tuple[Floats, Floats]:
    """Pool adjacent low-exposure entries of a band: their totals and means of `columns`."""
    runs = np.split(totals[:, 0] / totals[:, 0].sum(), np.flatnonzero(np.diff(bands)) + 1)
    run_groups = [
        assign_equal_groups(run, max(1, round(_MAX_POINTS * run.sum()))) if run.any() else 0 * run
        for run in runs
    ]
    is_start = np.concatenate([np.diff(labels, prepend=-1) != 0 for labels in run_groups])
    groups = np.cumsum(is_start) - 1
    sums = sum_by_group(groups, totals.T)
    weighted_sums = sum_by_group(groups, [column * totals[:, 0] for column in columns])
    return sums, divide_totals(weighted_sums, sums[:, :1])


def _draw_ordered_steps(ax: "Axes", rating: Steps, scale: Scale, base: Floats) -> None:
    factor, bounds = rating.factors[0], compute_edges(rating.factors[0])
    count, widths = len(bounds) - 1, np.diff(bounds)
    if not factor.is_banded:
        widths = np.minimum(widths, np.median(widths))
    midpoints, heights = bounds[:-1] + widths / 2, rating.totals[:count, 0]
    columns = midpoints, rating.values[:count]
    bands = rating.bands[:count]
    if np.count_nonzero(np.diff(bands)) >= _MAX_POINTS:  # as in a smooth, where each level is one
        bands = np.zeros_like(bands)
    totals, means = pool_totals(rating.totals[:count], bands, columns)
    numbers, estimates = np.repeat(bounds, 2)[1:-1], np.repeat(rating.estimates[:count], 2, axis=0)
    locations, points = means[:, 0], scale.compute_points(means[:, 1], totals, base)
    is_log = bool(factor.cuts) and set_number_scale(ax, bounds, heights, scale.x_scale)
    starts, stops = bounds[:-1], bounds[:-1] + widths
    if is_log or (factor.cuts and (factor.is_banded or np.ptp(bounds) > _MAX_BARS * widths.max())):
        starts, stops, heights = make_histogram(ax, starts, stops, heights, not factor.is_banded)
    transform = ax.xaxis.get_transform()
    low, high = transform.transform(bounds[[0, -1]])
    for cell in range(count, len(factor.levels)):  # special and missing values, each after a gap
        offsets = 2 * (cell - count) + np.array([0.5, 1, 2, 1.5])
        *ends, middle = transform.inverted().transform(high + (high - low) / 20 * offsets)
        numbers, locations = np.append(numbers, ends), np.append(locations, middle)
        estimates = np.vstack([estimates, np.full(4, np.nan), rating.estimates[[cell, cell]]])
        point = scale.compute_points(rating.values[[cell]], rating.totals[[cell]], base)
        points, heights = np.append(points, point), np.append(heights, rating.totals[cell, 0])
        starts, stops = np.append(starts, ends[1]), np.append(stops, ends[2])
        text = drawing.escape_mathtext(factor.levels[cell])
        label = ax.annotate(text, (middle, 0.02), xycoords=ax.get_xaxis_transform())
        label.set(ha="center", va="bottom", rotation=90, size="small")
    drawing.draw_exposure_bars(ax, starts, stops, heights)
    draw_curve(ax, numbers, estimates, scale, locations, points)
    if not factor.cuts:
        drawing.label_ticks(ax, factor.levels[:count])
        ax.set_xlim(numbers[0], numbers[-1])
    elif not is_log:
        ax.locator_params("x", integer=factor.is_whole)
        if count < len(factor.levels):  # the separate steps are not at their own numbers
            ticks = ax.get_xticks()
            ax.set_xticks(ticks[(ticks >= bounds[0]) & (ticks <= bounds[-1])])


def make_histogram(
    ax: "Axes", starts: Floats, stops: Floats, exposure: Floats, is_discrete: bool = False
) -> tuple[Floats, Floats, Floats]:
    """The starts, stops and heights of bars that are equally wide on the x axis.

    Each level is spread over its width. A discrete level that is wider than a bar stays whole.
    """
    if ax.get_xscale() == "linear":
        bars = np.clip(make_even_edges(0.0, stops[-1] - starts[0]) + starts[0], None, stops[-1])
    else:
        transform = ax.xaxis.get_transform()
        low, high = transform.transform(np.array([starts[0], stops[-1]]))
        bars = transform.inverted().transform(np.linspace(low, high, _LOG_BARS + 1))
        if is_discrete:
            indices = np.searchsorted(starts, bars[1:-1], "right") - 1
            bars = np.unique(np.concatenate([starts[:1], starts[indices], stops[-1:]]))
    cumulative = exposure.cumsum()
    corners = np.ravel([starts, stops], "F"), np.ravel([cumulative - exposure, cumulative], "F")
    return bars[:-1], bars[1:], np.diff(np.interp(bars, *corners))


def _draw_ranked_bands(ax: "Axes", rating: Steps, scale: Scale, base: Floats) -> None:
    """Draw bands sorted by value, with widths proportional to exposure."""
    first = np.unique(rating.bands, return_index=True)[1]
    order = np.argsort(rating.values[first], kind="stable")
    totals = sum_by_group(rating.bands, rating.totals.T)[order]
    estimates = rating.estimates[first[order]]
    bounds = np.append(0.0, totals[:, 0].cumsum()) / totals[:, 0].sum()
    midpoints = (bounds[:-1] + bounds[1:]) / 2
    sums, means = pool_totals(totals, 0 * order, [midpoints, rating.values[first[order]]])
    points = scale.compute_points(means[:, 1], sums, base)
    if len(order) > _MAX_RANKED_INTERVALS:  # separate intervals would be narrower than a pixel
        groups = assign_equal_groups(totals[:, 0], _MAX_RANKED_INTERVALS // 3)
        deviations = estimates - estimates[:, [USED]]
        deviations[:, ERROR] = estimates[:, ERROR]
        weighted = sum_by_group(groups, [totals[:, 0], *(deviations.T * totals[:, 0])])
        averages = divide_totals(weighted[:, 1:], weighted[:, :1])[groups]
        estimates[:, :ERROR] = estimates[:, [USED]] + averages[:, :ERROR]
        estimates[:, ERROR] = averages[:, ERROR]
        points *= np.nan  # thin levels are ranked by their own noise, which the points would show
        ax.set_title("intervals averaged", loc="right", fontsize="small")
    numbers, estimates = np.repeat(bounds, 2)[1:-1], np.repeat(estimates, 2, axis=0)
    draw_curve(ax, numbers, estimates, scale, means[:, 0], points)
    merged = f" in {len(first):,} bands" * (len(first) < len(rating.bands))
    ax.set_xlabel(f"share of exposure: {len(rating.bands):,} levels{merged}, ranked")
    count = min(_NAMED_EXTREMES, len(order) // 2)
    for heading, bands, corner, alignment in (
        ("highest", order[::-1][:count], (0.02, 0.98), {"ha": "left", "va": "top"}),
        ("lowest", order[:count], (0.98, 0.02), {"ha": "right", "va": "bottom"}),
    ):
        names = [format_band(rating, band, scale) for band in bands.tolist()]
        text = ax.annotate(
            "\n".join([heading, *names] if count else []), corner, xycoords="axes fraction"
        )
        text.set(size="x-small", **alignment)


def format_band(rating: Steps, band: int, scale: Scale) -> str:
    """A band's levels and its value."""
    cells = np.flatnonzero(rating.bands == band)
    label = drawing.escape_mathtext(format_cells(rating.effect, cells), 32)
    return f"{label}: {scale.transform(rating.values[cells[:1]])[0]:.3g}"


def set_limits(
    ax: "Axes",
    scale: Scale,
    estimates: Floats,
    points: Floats,
    bounds: Floats = _EMPTY,
    sideways: bool = False,
    has_bars: bool = True,
) -> tuple[float, float]:
    """Fit the limits to the estimates, so that outliers cannot compress them.

    Relativities have a logarithmic axis. Returns the range that is clear of the exposure bars.
    """
    is_log = scale.family.has_log_link
    (ax.axvline if sideways else ax.axhline)(float(is_log), color="grey", linewidth=0.6, zorder=1)
    with np.errstate(all="ignore"):
        logs = [np.log(part) if is_log else part for part in (estimates, points, bounds)]
    estimates, points, bounds = (part[np.isfinite(part)] for part in logs)
    min_range = [-0.1, 0.1] if is_log and has_bars else []  # keeps noise small
    inner = np.quantile(points, [0.05, 0.95]) if len(points) else _EMPTY
    core = np.concatenate([[0.0], min_range, estimates, inner])
    extremes, margin = np.concatenate([core, points, bounds]), np.ptp(core) / 2
    low, high = max(extremes.min(), core.min() - margin), min(extremes.max(), core.max() + margin)
    extent = high - low or 1.0
    padding = extent * np.array([-0.3 if has_bars else -0.06, 0.06, -0.02, 0.02])
    limits = scale.transform(np.array([low, high, low, high]) + padding)
    axis, name = (ax.xaxis, "x") if sideways else (ax.yaxis, "y")
    if is_log:
        ax.set(**{f"{name}scale": "log"})
        set_round_ticks(axis, *limits[:2])
    ax.set(**{f"{name}lim": limits[:2], f"{name}label": scale.name})
    drawing.style_axes(ax)
    return limits[2], limits[3]


def _finish_panel(
    ax: "Axes",
    lines: Lines,
    scale: Scale,
    locations: Floats,
    points: Floats,
    sideways: bool,
    has_bars: bool,
) -> None:
    """Set the limits and draw the observed points. A cross marks one that is off the scale."""
    estimates, bounds = np.append(lines.used, lines.other), np.append(lines.lower, lines.upper)
    low, high = set_limits(ax, scale, estimates, points, bounds, sideways, has_bars)
    if not np.isfinite(points).any():
        return
    order, is_outside = slice(None, None, -1 if sideways else 1), (points < low) | (points > high)
    label = "observed" if scale.observed == "raw" else "observed, other factors held fixed"
    ax.plot(
        *(locations, points)[order], label=label, markevery=(~is_outside).tolist(), **_POINT_STYLE
    )
    crosses = locations[is_outside], points[is_outside].clip(low, high)
    ax.plot(*crosses[order], "x", color=POINTS, ms=4)
