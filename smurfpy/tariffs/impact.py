"""The change in each policy's premium from the current tariff to a new one."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from smurfpy.arrays import ColumnLike, Floats, Ints, TableLike
from smurfpy.data.column import is_number, to_label
from smurfpy.data.observations import align_column, validate_rows
from smurfpy.data.table import Table
from smurfpy.estimation.fit_state import get_fit_state
from smurfpy.estimation.totals import sum_by_group
from smurfpy.exceptions import DataError, InputError, format_count, validate_choice
from smurfpy.options import validate_keywords
from smurfpy.report import drawing
from smurfpy.report.frames import format_frame
from smurfpy.report.outcomes import is_premium_column
from smurfpy.report.validation import group_rows
from smurfpy.runtime.extras import get_axes
from smurfpy.tariffs.data import SumData, TariffData

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TOLERANCE = 1e-12  # a smaller change is rounding error
_QUANTILES = {"min": 0.0, "5%": 0.05, "25%": 0.25, "50%": 0.5, "75%": 0.75, "95%": 0.95, "max": 1.0}
_MAX_LOG_SCALE = 200.0
_MIN_RATIO = 1e-40  # so that a new premium of 0 rises only after all others reach `upper`
_HISTOGRAM_BINS = 40


@validate_keywords
@dataclass(frozen=True, eq=False, repr=False)
class Impact:
    """New premiums beside the current ones: `measure_impact` makes one.

    A change is a fraction: 0.1 is an increase of 10%. Rows of zero weight, and rows where both
    premiums are 0, count in no statistic.
    """

    _table: Table
    _new: Floats
    _current: Floats
    _weights: Floats

    @property
    def changes(self) -> pd.Series:
        """``new / current - 1`` for each row; NaN where both are 0."""
        with np.errstate(invalid="ignore"):
            return pd.Series(self._new / self._current - 1, self._table.index, name="change")

    def summary(self) -> pd.Series:
        """The totals and their change, the shares that rise and fall, and quantiles of changes."""
        weights, current, new, changes = self._columns
        quantiles = np.quantile(
            changes, list(_QUANTILES.values()), method="inverted_cdf", weights=weights
        )
        return pd.Series(
            {
                "policies": weights.sum(),
                "current": current.sum(),
                "new": new.sum(),
                "change": new.sum() / current.sum() - 1,
                "increased": np.average(changes > _TOLERANCE, weights=weights),
                "decreased": np.average(changes < -_TOLERANCE, weights=weights),
                **dict(zip(_QUANTILES, quantiles, strict=True)),
            }
        )

    def group_by(
        self, column: ColumnLike, bins: int | Sequence[float] | None = None
    ) -> pd.DataFrame:
        """The totals, their change, and the least and greatest change in each group of policies.

        Parameters
        ----------
        column : str or array
        bins : int or sequence, optional
            As in `Validation.actual_expected`, with bands of about equal policy counts.
        """
        values = align_column("column", column, self._table)
        *columns, changes = self._columns
        codes, names = group_rows(values, self._used, columns[0], bins)
        totals = sum_by_group(codes, columns, len(names))
        table = pd.DataFrame(totals, columns=["policies", "current", "new"])
        table["change"] = table["new"] / table["current"] - 1
        extremes = pd.Series(changes).groupby(codes).agg(["min", "max"])
        return table.join(extremes).set_axis(pd.Index(names, name=values.name))

    def cap_changes(self, lower: float | None = None, upper: float | None = None) -> pd.Series:
        """Premiums whose changes lie within the bounds, and whose total is the uncapped one.

        All new premiums are multiplied by one number and then clipped, so the policies inside
        the bounds share the cost of the cap in proportion.

        Parameters
        ----------
        lower, upper : float, optional
            Such as -0.1 and 0.1 for at most 10% either way.

        Raises
        ------
        InputError
            If the change in the total is itself outside the bounds.
        """
        low, high = _validate_bound("lower", lower, -1.0), _validate_bound("upper", upper, np.inf)
        if low > high:
            raise InputError(f"lower={lower!r} must not exceed upper={upper!r}.")
        _, current, new, _ = self._columns
        target = new.sum() / current.sum()
        if not low - _TOLERANCE <= target - 1 <= high + _TOLERANCE:
            raise InputError(
                f"The total premium changes by {target - 1:+.4%}, so no premiums with changes "
                f"from lower={lower!r} to upper={upper!r} have that total. Widen the bounds, which "
                "are fractions such as -0.1 and 0.1, or rebalance the new tariff first."
            )
        ratios = np.divide(
            self._new, self._current, out=np.zeros(len(self._new)), where=self._current > 0
        ).clip(_MIN_RATIO)
        shares = self._weights * self._current / current.sum()

        def clip_ratios(log_scale: float) -> Floats:
            return np.clip(np.exp(log_scale) * ratios, 1 + low, 1 + high)

        def compute_excess(log_scale: float) -> float:
            return float(shares @ clip_ratios(log_scale) - target)

        log_scale = 0.0
        if abs(excess := compute_excess(0.0)) > _TOLERANCE / 100:
            log_scale = -np.sign(excess) * _MAX_LOG_SCALE
            if compute_excess(log_scale) * excess < 0:  # else the total is on a bound
                log_scale = brentq(compute_excess, 0.0, log_scale, xtol=1e-15, maxiter=500)
        return pd.Series(self._current * clip_ratios(log_scale), self._table.index, name="premium")

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw a histogram of the changes, and return the axes.

        The outer bars include the 0.5% of policies beyond them on each side.
        """
        ax, (weights, current, new, changes) = get_axes(ax), self._columns
        low, high = np.quantile(changes, [0.005, 0.995], method="inverted_cdf", weights=weights)
        margin = 0.01 * (high - low < 1e-6)
        ax.hist(
            changes.clip(low, high),
            _HISTOGRAM_BINS,
            range=(low - margin, high + margin),
            weights=weights / weights.sum(),
            color=drawing.MAIN,
            rwidth=0.9,
        )
        total_change = new.sum() / current.sum() - 1
        ax.axvline(total_change, color=drawing.SECOND, label=f"total {total_change:+z.1%}")
        ax.set(xlabel="change in premium", ylabel="share of policies")
        ax.xaxis.set_major_formatter(lambda value, _: f"{round(100 * value, 6):+zg}%")
        ax.yaxis.set_major_formatter(lambda value, _: f"{100 * value:g}%")
        ax.legend(frameon=False)
        drawing.style_axes(ax)
        return ax

    @cached_property
    def _used(self) -> Ints:
        return np.flatnonzero(self._weights * self._current)

    @cached_property
    def _columns(self) -> tuple[Floats, Floats, Floats, Floats]:
        """The used rows' weights, weighted current and new premiums, and changes."""
        weights, current, new = (a[self._used] for a in (self._weights, self._current, self._new))
        return weights, weights * current, weights * new, new / current - 1

    def __repr__(self) -> str:
        summary = self.summary()
        return (
            f"<Impact: {format_count(len(self._used))}, total {summary['change']:+z.1%}, "
            f"from {summary['min']:+z.1%} to {summary['max']:+z.1%}>"
        )

    def _repr_html_(self) -> str:
        return format_frame(self.summary().to_frame().T).as_html()


@validate_keywords
def measure_impact(
    new: object,
    current: object,
    data: TableLike,
    *,
    which: Literal["mean", "rate"] = "mean",
    weights: ColumnLike | None = None,
) -> Impact:
    """Compare each policy's new premium with its current one.

    Parameters
    ----------
    new, current : Tariff, results, str or array
        A model, or a column name or array of premiums.
    data : table
    which : {"mean", "rate"}
        What a model predicts: the premium for the row's exposure, or per unit of exposure.
        Pass "rate" if the column holds annual premiums and the exposures are not all 1.
    weights : str or array, optional
        The number of policies that each row stands for.

    Returns
    -------
    Impact
    """
    validate_choice("which", which, ("mean", "rate"))
    if which == "mean":
        _validate_units(new, current)
    table = Table.from_data(data).detach()
    new_premiums = _read_nonnegative("new", _predict_premiums("new", new, table, which), table)
    current_premiums = _read_nonnegative(
        "current", _predict_premiums("current", current, table, which), table
    )
    counts = _read_nonnegative("weights", 1.0 if weights is None else weights, table)
    validate_rows(
        (current_premiums == 0) & (new_premiums > 0),
        new_premiums,
        table.index,
        "current is 0 and new is positive",
        "Their change is undefined: remove those rows.",
    )
    if not (counts * current_premiums).any():
        raise DataError("The data have no row with a positive weight and current premium.")
    return Impact(table, new_premiums, current_premiums, counts)


def _validate_units(new: object, current: object) -> None:
    """Raise if one model's prediction is multiplied by exposure and the other's is not."""
    inputs = []
    for model in (new, current):
        if state := get_fit_state(model):
            inputs.append(state.specification.inputs.keys())
        elif isinstance(model, TariffData | SumData):
            inputs.append(model.schema.inputs.keys())
    if any("exposure" in roles for roles in inputs) and any(
        roles.isdisjoint(("exposure", "offset")) for roles in inputs
    ):
        raise InputError(
            "One of new and current was fitted with exposure= and the other without, so their "
            "predictions have different units. Pass which='rate' to compare their rates."
        )


def _predict_premiums(name: str, model: object, table: Table, which: str) -> ColumnLike:
    if is_premium_column(model):
        return model
    if not hasattr(model, "predict"):
        raise InputError(
            f"{name} must be a tariff, results, a column name or an array, not {model!r:.80}."
        )
    return np.asarray(model.predict(table, which))


def _read_nonnegative(name: str, values: ColumnLike, table: Table) -> Floats:
    numbers = align_column(name, values, table).read_numbers().copy()
    is_invalid = ~(np.isfinite(numbers) & (numbers >= 0))
    problem = f"{name} is negative, missing or infinite"
    validate_rows(is_invalid, numbers, table.index, problem, "Correct or remove those rows.")
    return numbers


def _validate_bound(name: str, bound: object, default: float) -> float:
    number = default if bound is None else to_label(bound)
    if number == -np.inf and name == "lower":
        return default
    if not is_number(number) or not number >= -1:
        raise InputError(
            f"{name} must be a change of -1 or more, such as -0.1 for -10%, not {bound!r}."
        )
    return float(number)
