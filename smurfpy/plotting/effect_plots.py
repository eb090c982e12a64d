"""A panel for each of a fit's factors."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd

from smurfpy.arrays import Array, ColumnLike, Floats, TableLike
from smurfpy.data.table import Table
from smurfpy.design.effects import CurveEffect
from smurfpy.design.neighbours import compute_centres
from smurfpy.estimation.fit_state import FitState
from smurfpy.exceptions import InputError, format_values, validate_choice
from smurfpy.formula.evaluator import VariableEvaluator
from smurfpy.inference.critical_values import compute_critical_value
from smurfpy.plotting import maps, panels
from smurfpy.plotting.axis_scales import AXIS_SCALES, AxisScale, set_number_scale
from smurfpy.plotting.consistency import ConsistencyPlotter, get_single_column
from smurfpy.report import drawing
from smurfpy.tariffs.factor_extraction import Bases, FactorExtractor, get_factor_index
from smurfpy.tariffs.rating import REFITTED, Curve, Rating, Slopes, Steps

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

type Coordinates = TableLike | list[TableLike] | tuple[TableLike, ...] | None
type AxisScales = AxisScale | Mapping[str, AxisScale]

MAX_PANELS = 36
_MAX_MARKS = 30
_CURVE_POINTS = 200


class EffectPlotter:
    """Draws the factors of a fit; see `GLMResults.plot`."""

    def __init__(
        self,
        state: FitState,
        base: Bases = None,
        coordinates: Coordinates = None,
        observed: panels.Observed = "adjusted",
        refit: bool = True,
        x_scale: AxisScales = "auto",
        by: ColumnLike | None = None,
    ) -> None:
        if observed is not None:
            validate_choice("observed", observed, ("adjusted", "raw"))
        self.extractor, self.totals = FactorExtractor(state, base, refit), state.totals.tariff
        self.names = [rating.name for rating in self.extractor.ratings]
        shown = "refitted" if state.is_refit else "penalised"
        if (
            np.array_equal(state.penalised.coefficients, self.extractor.coefficients[:, REFITTED])
            or not state.penalised.alpha
        ):
            shown = "fitted"
        critical_value = compute_critical_value(0.95, state.interval_df if refit else np.inf)
        self.scale = panels.Scale(
            state.specification.family, observed, critical_value=critical_value, shown=shown
        )
        self.x_scales = (
            x_scale if isinstance(x_scale, Mapping) else dict.fromkeys(self.names, x_scale)
        )
        for name, choice in self.x_scales.items():
            get_factor_index(name, self.names)
            validate_choice("x_scale", choice, AXIS_SCALES)
        self.consistency = None if by is None else ConsistencyPlotter(state, by)
        self.coordinates = self._read_coordinates(coordinates)

    def plot(
        self, factors: str | Sequence[str] | None, ax: "Axes | Array | None"
    ) -> "Axes | Array":
        """The axes of one named factor, or an array of them."""
        if factors is None:
            ratings = self.extractor.ratings
            factors = [r.name for r in ratings if not self.consistency or get_single_column(r)]
            factors = factors or self.names  # so that the error says why by= does not apply
        names = [factors] if isinstance(factors, str) else factors
        indices = [get_factor_index(name, self.names) for name in names]
        axes = prepare_axes(len(indices), self.names, ax)
        for index, panel in zip(indices, axes, strict=True):
            self.draw(index, panel)
        if ax is None:
            draw_legend(axes)
        elif self.consistency:  # its colours mean nothing without a legend
            axes[0].legend(frameon=False, fontsize="x-small")
        return axes[0] if isinstance(factors, str) else axes

    def draw(self, index: int, ax: "Axes") -> None:
        rating = self.extractor.ratings[index]
        title = drawing.escape_mathtext(rating.name, 44)
        ax.set_title(title, loc="left", fontsize="medium", weight="bold")
        scale = replace(self.scale, x_scale=self.x_scales.get(rating.name, "auto"))
        if self.consistency:
            self.consistency.draw(ax, rating, scale)
        elif isinstance(rating, Steps) and index in self.coordinates:
            maps.draw_coordinates(ax, rating, self.scale, *self.coordinates[index])
        elif isinstance(rating, Steps) and len(rating.factors) <= 2:
            draw = panels.draw_steps if len(rating.factors) == 1 else maps.draw_heat_map
            draw(ax, rating, scale)
        elif isinstance(rating, Curve | Slopes) and f"bins {index}" in self.totals:
            self._draw_numeric(ax, index, rating, scale.x_scale)
        elif not (isinstance(rating, Slopes) and self._draw_spline(ax, index, rating)):
            self._draw_largest(ax, rating)

    def _read_coordinates(self, coordinates: Coordinates) -> dict[int, tuple[pd.Index, Floats]]:
        """Each mapped factor's levels and their coordinates."""
        coordinate_tables = coordinates if isinstance(coordinates, list | tuple) else [coordinates]
        by_factor: dict[int, tuple[pd.Index, Floats]] = {}
        for table in map(Table.from_data, coordinate_tables if coordinates is not None else ()):
            mapped = [
                index
                for index, rating in enumerate(self.extractor.ratings)
                if isinstance(rating, Steps)
                and [factor.variable.columns for factor in rating.factors] == [(*table.names[:1],)]
            ]
            if len(table.names) != 3 or not mapped:
                raise InputError(
                    "coordinates needs three columns: a factor's, then x and y, as in "
                    f"data[['postcode', 'long', 'lat']]. It has {format_values(table.names)}."
                )
            by_factor |= dict.fromkeys(mapped, compute_centres(table, *table.names))
        return by_factor

    def _estimate(self, index: int, combinations: Floats) -> Floats:
        return self.extractor.estimate(combinations, self.extractor.design.effects[index][2])

    def _get_curve_totals(self, index: int, kind: str, cuts: Floats) -> Floats:
        """A copy of the totals between `cuts`, less a trend's special and missing values."""
        totals, effects = self.totals[f"{kind} {index}"].copy(), self.extractor.design.effects
        effect = effects[index][1]
        if isinstance(effect, CurveEffect) and (effect.special or effect.has_missing):
            levels = cast("Steps", self.extractor.ratings[index + 1])
            excluded = np.delete(levels.totals, levels.factors[0].reference, axis=0).sum(axis=0)
            row = np.searchsorted(cuts - 1e-10 * np.ptp(cuts), effect.fill_value, side="right")
            totals[row] -= np.append(excluded, excluded[0] * effect.fill_value)
            totals[row] *= totals[row, 0] > 1e-9 * excluded[0]  # what is left may be rounding
        return totals

    def _draw_numeric(
        self, ax: "Axes", index: int, rating: Curve | Slopes, x_scale: AxisScale
    ) -> None:
        """A curve or a line, over the number's histogram."""
        edges = self.totals[f"edges {index}"]
        bins = self._get_curve_totals(index, "bins", edges[1:-1])
        width, bins = edges[1] - edges[0], bins[bins[:, 0] > 0]
        midpoints = bins[:, 3] / bins[:, 0]
        effect = self.extractor.design.effects[index][1]
        if isinstance(rating, Slopes):
            base, ends = rating.effect.means[0], midpoints[[0, -1]]
        else:
            base, ends = rating.base, rating.knots

        def estimate(numbers: Floats) -> Floats:
            numbers = np.append(numbers, base)
            basis = effect.basis(numbers) if isinstance(effect, CurveEffect) else numbers[:, None]
            return self._estimate(index, basis[:-1] - basis[-1])

        nearest = bins[np.abs(midpoints - base).argmin()]
        if len(bins) <= 2 and np.allclose(midpoints, midpoints.round()):  # a flag
            flag_estimates = estimate(midpoints)
            points = self.scale.compute_points(flag_estimates[:, 0], bins, nearest)
            names = [f"{midpoint + 0.0:.0f}" for midpoint in midpoints.round()]
            panels.draw_dots(ax, names, flag_estimates, self.scale, points, bins[:, 0])
            return
        bars = midpoints - 0.45 * width, midpoints + 0.45 * width, bins[:, 0]
        if isinstance(effect, CurveEffect) and len(knots := np.array(effect.knots)) > 1:
            # The segments lie between quantiles, so they resolve what the even bins do not.
            segments = self._get_curve_totals(index, "segments", knots)[1:]
            segments[-2] += segments[-1]
            if set_number_scale(ax, knots, segments[:-1, 0], x_scale):
                bars = panels.make_histogram(ax, knots[:-1], knots[1:], segments[:-1, 0])
                bins = segments[:-1][segments[:-1, 0] > 0]
                midpoints = bins[:, 3] / bins[:, 0]
        elif x_scale == "log" and len(bins) > 1:
            set_number_scale(ax, midpoints, bins[1:, 0], x_scale)
            bars = np.maximum(bars[0], midpoints[0]), *bars[1:]
        values = estimate(midpoints)[:, 0]
        totals, means = panels.pool_totals(bins, 0 * midpoints, [midpoints, values])
        numbers = _space_evenly(ax, ends)
        points = self.scale.compute_points(means[:, 1], totals, nearest)
        drawing.draw_exposure_bars(ax, *bars)
        panels.draw_curve(ax, numbers, estimate(numbers), self.scale, means[:, 0], points)

    def _draw_spline(self, ax: "Axes", index: int, rating: Slopes) -> bool:
        """Draw a basis that stores its column's range, relative to its middle knot."""
        variable, *others = rating.effect.variables
        spline = variable.states[0] if len(variable.states) == 1 else {}
        is_untransformed = f"(Q({variable.columns[0]!r})," in (variable.code or "")
        if (
            others
            or rating.effect.by is not None
            or "lower_bound" not in spline
            or not is_untransformed
        ):
            return False
        numbers = np.linspace(spline["lower_bound"], spline["upper_bound"], _CURVE_POINTS + 1)
        if len(variable.columns) > 1:
            return False
        variable = replace(variable, types=dict.fromkeys(variable.columns, "number"))
        table = Table.from_data({variable.columns[0]: numbers})
        columns = VariableEvaluator(table).read_numbers(variable)
        midpoint = np.median(spline.get("knots", numbers))  # knots are quantiles
        estimates = self._estimate(index, columns - columns[np.abs(numbers - midpoint).argmin()])
        panels.draw_curve(ax, numbers, estimates, self.scale)
        return True

    def _draw_largest(self, ax: "Axes", rating: Rating) -> None:
        """A mark for each band or slope; for the largest, if there are many."""
        fields, entries, _ = rating.tabulate("band")
        shown = np.sort(np.argsort(-np.abs(rating.values[entries]), kind="stable")[:_MAX_MARKS])
        names = [fields["band"][row] for row in shown]
        panels.draw_dots(ax, names, rating.estimates[entries[shown]], self.scale)
        if len(shown) < len(entries):
            ax.set_title(f"largest {len(shown)} of {len(entries)}", loc="right", fontsize="small")


def _space_evenly(ax: "Axes", knots: Floats) -> Floats:
    """`knots`, and numbers between them that are evenly spaced on the x axis."""
    transform = ax.xaxis.get_transform()
    low, high = transform.transform(knots[[0, -1]])
    inner = transform.inverted().transform(np.linspace(low, high, _CURVE_POINTS))[1:-1]
    return np.union1d(inner, knots)


def draw_legend(axes: "Sequence[Axes] | Array") -> None:
    """One legend above a figure's panels."""
    entries: dict[str, Artist] = {}
    for ax in axes:
        handles, names = ax.get_legend_handles_labels()
        for handle, name in zip(handles, names, strict=True):
            entries.setdefault(name, handle)
    if entries:
        add_legend = partial(axes[0].figure.legend, frameon=False, fontsize="small")
        column_count = 3 if len(axes) == 1 else 6
        add_legend(entries.values(), entries, loc="outside upper center", ncols=column_count)


def prepare_axes(count: int, names: Sequence[str], ax: "Axes | Array | None") -> Array:
    """Axes for `count` of the factors `names`: the first ones of `ax`, or new ones."""
    if not 0 < count <= MAX_PANELS:
        raise InputError(
            f"A figure shows 1 to {MAX_PANELS} factors, not {count}: name some of "
            f"[{format_values(names)}]."
        )
    axes = drawing.make_axes(count) if ax is None else np.ravel(np.asarray(ax))
    if len(axes) < count:
        raise InputError(f"{count} factors need as many axes, not {len(axes)}.")
    return axes[:count]
