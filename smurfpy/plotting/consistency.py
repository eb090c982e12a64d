"""Draw a factor's observed effect separately for each value of another column, such as the year."""

from typing import TYPE_CHECKING

import numpy as np

from smurfpy.arrays import ColumnLike, Floats
from smurfpy.data.observations import align_column
from smurfpy.estimation.fit_state import FitState
from smurfpy.estimation.totals import divide_totals, sum_by_group
from smurfpy.exceptions import InputError, format_values
from smurfpy.inference.out_of_fold import get_local_sample
from smurfpy.losses import sums
from smurfpy.plotting import panels
from smurfpy.report import drawing
from smurfpy.report.training_rows import collect_outcomes, make_training_evaluator
from smurfpy.report.validation import group_rows
from smurfpy.tariffs.rating import Rating, Steps

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_SERIES = 10
_SERIES_BANDS = 4
_MAX_UNBANDED = 12
_BANDS = 10
_MAX_LEVELS = 25
_COLOURS = [
    "#d9730d",
    "#2a9d5c",
    "#c2255c",
    "#7950c8",
    "#0c9fb0",
    "#8c564b",
    "#a39400",
    "#e377c2",
    "#555555",
    "#e03131",
]


class ConsistencyPlotter:
    """Groups the training rows by `by`; see `GLMResults.plot`."""

    def __init__(self, state: FitState, by: ColumnLike) -> None:
        sample, self.family = get_local_sample(state, "plot(by=)"), state.specification.family
        self.outcomes = rows = collect_outcomes(state.specification, sample)
        self.evaluator = make_training_evaluator(sample)
        parts = sample.rows.map(sums.compute_means, self.family, state.coefficients)
        means = np.concatenate(list(parts))
        self.columns = [rows.weights * column for column in (rows.exposure, rows.y, means)]
        self.variances = state.statistics.scale * rows.weights * self.family.variance(means)
        self.by = align_column("by", by, rows.table)
        self.series, self.names = group_rows(
            self.by, rows.used, self.columns[0], None, _MAX_SERIES - 1, _SERIES_BANDS
        )
        if len(self.names) > _MAX_SERIES:
            raise InputError(
                f"by={self.by.name!r} has {len(self.names)} values, and a chart shows at most "
                f"{_MAX_SERIES}. Pass a coarser column, such as data['date'].dt.year."
            )

    def draw(self, ax: "Axes", rating: Rating, scale: panels.Scale) -> None:
        """The effect, and for each series the effect times its actual over expected."""
        if (name := get_single_column(rating)) is None:
            raise InputError(
                f"by= needs a factor of one column, unlike {rating.name!r}. Use "
                "validate(data).plot_actual_expected with two of "
                f"{format_values(_get_columns(rating))}."
            )
        column = align_column("factors", name, self.outcomes.table)
        is_label = isinstance(rating, Steps) and rating.factors[0].cuts is None
        max_unbanded = len(self.series) if is_label else _MAX_UNBANDED
        groups, labels = group_rows(
            column, self.outcomes.used, self.columns[0], None, max_unbanded, _BANDS
        )
        effect, coefficients, constant = rating.to_effect()
        values = effect.compute_contribution(self.evaluator, coefficients) + constant
        columns = [*self.columns, self.variances, self.columns[0] * values]
        cells = self.series * len(labels) + groups
        totals = sum_by_group(cells, columns, len(self.names) * len(labels))
        totals = totals.reshape(len(self.names), len(labels), -1)
        pooled = totals.sum(axis=0)
        shown = np.sort(np.argsort(-pooled[:, 0], kind="stable")[:_MAX_LEVELS])
        if len(shown) < len(labels):
            note = f"{len(shown)} most exposed of {len(labels)} levels"
            ax.set_title(note, loc="right", fontsize="small")
        x, line = np.arange(len(shown), dtype=float), "" if is_label else "-"
        drawing.draw_exposure_bars(ax, x - 0.4, x + 0.4, pooled[shown, 0])
        fitted = scale.transform(divide_totals(pooled[shown, 4], pooled[shown, 0]))
        ax.plot(x, fitted, color=drawing.MAIN, lw=2, ls=line, marker="s", label=scale.shown)
        all_points = []
        for index, series_totals in enumerate(totals):
            points, lower, upper = (v[shown] for v in self._compute_points(series_totals, scale))
            locations, colour = x + 0.5 * ((index + 0.5) / len(totals) - 0.5), _COLOURS[index]
            label = drawing.escape_mathtext(f"{self.by.name or 'by'} = {self.names[index]}", 30)
            ax.vlines(locations, lower, upper, color=colour, alpha=0.35, linewidth=1.5)
            ax.plot(locations, points, color=colour, lw=0.8, ls=line, marker="o", ms=3, label=label)
            all_points.append(points)
        drawing.label_ticks(ax, [labels[index] for index in shown])
        panels.set_limits(ax, scale, fitted, np.concatenate(all_points))

    def _compute_points(self, totals: Floats, scale: panels.Scale) -> list[Floats]:
        """Observed effects and their bounds, less the series' overall actual against expected."""
        exposure, actual, expected, variance, weighted_values = totals.T
        with np.errstate(all="ignore"):
            overall = self.family.link(np.array([actual.sum(), expected.sum()]) / exposure.sum())
            observed, fitted = (self.family.link(total / exposure) for total in (actual, expected))
            values = weighted_values / exposure + observed - fitted - (overall[0] - overall[1])
            errors = np.sqrt(variance) / exposure / np.abs(self.family.compute_mean_slope(fitted))
            values[~np.isfinite(values)] = np.nan
            return [scale.transform(values + z * scale.critical_value * errors) for z in (0, -1, 1)]


def get_single_column(rating: Rating) -> str | None:
    """The data column that `rating` reads, if there is only one."""
    columns = _get_columns(rating)
    return columns[0] if len(columns) == 1 else None


def _get_columns(rating: Rating) -> list[str]:
    return list(dict.fromkeys(name for variable in rating.variables for name in variable.columns))
