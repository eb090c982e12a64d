"""Set predictions against what happened, on any rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
import pandas as pd

from smurfpy.arrays import ColumnLike, Floats, Ints, TableLike
from smurfpy.data.column import Column, to_label
from smurfpy.data.observations import align_column
from smurfpy.data.table import Table
from smurfpy.design.factors import MISSING_LABEL, compute_band_cuts
from smurfpy.estimation.bands import format_interval
from smurfpy.estimation.totals import assign_equal_groups, divide_totals, sum_by_group
from smurfpy.exceptions import DataError, InputError, format_count, validate_choice, validate_count
from smurfpy.options import validate_keywords
from smurfpy.report import drawing, validation_plots
from smurfpy.report.frames import format_frame
from smurfpy.report.outcomes import Outcomes, is_premium_column, predict_outcomes, read_premiums
from smurfpy.runtime.threads import use_thread_pool

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type Bins = int | Sequence[float] | None
type Grouping = ColumnLike | Sequence[ColumnLike]

_MAX_UNBANDED = 100
_BANDS = 20
_PAIR_BANDS = 12
_TIE_TOLERANCE = 1e-12  # rates this close, relatively, differ only by rounding


@validate_keywords
@dataclass(frozen=True, eq=False, repr=False)
class Validation:
    """A model's predictions beside the outcomes: ``results.validate(data)`` makes one.

    Exposure here is the model's exposure times its weights, and totals are weighted alike.
    No figure depends on the order of the rows.
    """

    _outcomes: Outcomes
    _means: Floats
    _options: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def _from_model(cls, model: object, data: TableLike, **options: Any) -> Validation:
        """See `GLMResults.validate`."""
        with use_thread_pool():
            return cls(*predict_outcomes(model, data, **options), options)

    def _replace_means(self, premiums: ColumnLike) -> Validation:
        """The same outcomes, with a column or array of `premiums` as the predictions."""
        unseen = self._options.get("unseen")
        return Validation(*read_premiums(self._outcomes, premiums, unseen), self._options)

    @property
    def exposure(self) -> float:
        """The total exposure."""
        return float(self._columns[0].sum())

    @property
    def actual(self) -> float:
        """The response's total."""
        return float(self._columns[1].sum())

    @property
    def expected(self) -> float:
        """The predictions' total."""
        return float(self._columns[2].sum())

    @cached_property
    def deviance(self) -> float:
        """The deviance of these rows, with both kinds of weight."""
        return self._outcomes.deviance(self._means)

    @cached_property
    def explained(self) -> float:
        """1 - deviance / the deviance of these rows' average rate."""
        if not self._outcomes.y.any():
            return np.nan
        flat = self._outcomes.deviance(self._outcomes.exposure * (self.actual / self.exposure))
        return 1 - self.deviance / flat if flat else np.nan

    @property
    def gini(self) -> float:
        """Twice the area between the diagonal and `lorenz`; NaN if the response sums to 0."""
        exposure, actual, _ = self._lorenz.T
        return float(1 - np.diff(exposure) @ (actual[1:] + actual[:-1]))

    @cached_property
    def normalised_gini(self) -> float:
        """`gini` over that of the outcomes themselves; 2 `auc` - 1 for a response of 0 or 1."""
        best = Validation(self._outcomes, self._outcomes.y).gini
        return self.gini / best if best > _TIE_TOLERANCE else np.nan

    @cached_property
    def auc(self) -> float:
        """The area under the ROC curve of a binary response or a proportion; ties count half."""
        y, weights = self._outcomes.y, self._outcomes.weights
        if y.min() < 0 or y.max() > 1:
            raise DataError(
                f"auc needs a response from 0 to 1, but {self._outcomes.name!r} runs from "
                f"{y.min():g} to {y.max():g}. Use normalised_gini."
            )
        positives, negatives = _sum_by_key(self._means, [weights * y, weights * (1 - y)]).T
        pair_count = positives.sum() * negatives.sum()
        concordant = positives @ (negatives.cumsum() - negatives / 2)
        return float(concordant / pair_count) if pair_count else np.nan

    def summary(self) -> pd.Series:
        """The rows used and left unscored, totals, deviance and Gini; for a binomial, also AUC."""
        outcomes = self._outcomes
        names = ("normalised_gini", "auc") if outcomes.family.name == "Binomial" else ()
        return pd.Series(
            {
                "rows": outcomes.freq_weights.sum(),
                "unscored": outcomes.unscored,
                "exposure": self.exposure,
                "actual": self.actual,
                "expected": self.expected,
                "ratio": self.actual / self.expected if self.expected else np.nan,
                "deviance": self.deviance,
                "mean_deviance": self.deviance / outcomes.freq_weights.sum(),
                "explained": self.explained,
                "gini": self.gini,
            }
            | {name: getattr(self, name) for name in names}
        )

    def actual_expected(self, by: Grouping, bins: Bins | Mapping[str, Bins] = None) -> pd.DataFrame:
        """Totals and rates by one or two columns, whether or not the model uses them.

        `se` is the standard error of `actual_rate`, if the model is right.

        Parameters
        ----------
        by : str or array, or a list of two
            Missing values get a separate row. Two columns give a row for each pair that occurs.
        bins : int, sequence or dict, optional
            For a number: a count of bands of about equal exposure, or their edges. By default
            each value has a row if there are at most 100, and otherwise there are 20 bands; with
            two columns, both limits are 12. For two columns, pass a dict by column name.
        """
        if not _is_column_pair(by, self._outcomes.table):
            codes, index = self._group_rows(by, bins)
            return _make_rate_table(sum_by_group(codes, self._columns, len(index)), index)
        if not isinstance(bins, Mapping | None):
            raise InputError(
                f"With two columns, bins must be a dict such as {{'age': 5}}, not {bins!r:.80}."
            )
        (first_codes, first), (second_codes, second) = (
            self._group_rows(column, bins, _PAIR_BANDS, _PAIR_BANDS) for column in by
        )
        for name in bins or ():
            validate_choice("A key of bins", name, [first.name, second.name])
        cells, codes = np.unique(first_codes * len(second) + second_codes, return_inverse=True)
        index = pd.MultiIndex(
            [first, second], np.divmod(cells, len(second)), names=[first.name, second.name]
        )
        return _make_rate_table(sum_by_group(codes, self._columns), index)

    def lift(self, bins: int = 10) -> pd.DataFrame:
        """Totals and rates in groups of about equal exposure, from the lowest predicted rate.

        Rows with the same rate stay together, so there may be fewer groups than `bins`.
        """
        totals = _group_evenly(self._ranked, bins)
        return _make_rate_table(totals, pd.RangeIndex(1, len(totals) + 1, name="group"))

    def double_lift(self, other: object, bins: int = 10) -> pd.DataFrame:
        """As `lift`, but sorted by this model's prediction over another's.

        Parameters
        ----------
        other : results, Tariff, Validation, str or array
            A column name or an array holds each row's premium, in the units of ``predict``.
        bins : int
        """
        if is_premium_column(other):
            other = self._replace_means(other)
        elif not isinstance(other, Validation):
            other = Validation._from_model(other, self._outcomes.table, **self._options)
        current, other = _restrict_to_common_rows([self, other])
        other_expected = other._columns[2]
        if (other_expected <= 0).any():
            raise DataError("A double lift sorts by a ratio, so it needs positive predictions.")
        totals = _group_evenly(
            _sum_by_key(current._columns[2] / other_expected, [*current._columns, other_expected]),
            bins,
        )
        table = _make_rate_table(totals[:, :4], pd.RangeIndex(1, len(totals) + 1, name="group"))
        return table.assign(
            other=totals[:, 4],
            other_rate=totals[:, 4] / totals[:, 0],
            other_ratio=totals[:, 1] / totals[:, 4],
        )

    def lorenz(self) -> pd.DataFrame:
        """Cumulative fractions of exposure and of both totals, from the lowest predicted rate."""
        return pd.DataFrame(self._lorenz, columns=["exposure", "actual", "expected"], copy=True)

    def plot(self, ax: "Sequence[Axes] | None" = None) -> np.ndarray:
        """Draw `lift` and `lorenz` side by side, and return the two axes."""
        left, right = drawing.make_axes(2) if ax is None else ax
        return np.array([self.plot_lift(ax=left), self.plot_lorenz(right)])

    def plot_actual_expected(
        self, by: Grouping, bins: Bins | Mapping[str, Bins] = None, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw `actual_expected`, as a heat map if `by` is two columns, and return the axes."""
        table = self.actual_expected(by, bins)
        if isinstance(table.index, pd.MultiIndex):
            return validation_plots.plot_ratio_grid(table, ax)
        return validation_plots.plot_rates(table, table.index.name, self._outcomes.name, ax)

    def plot_lift(self, bins: int = 10, ax: "Axes | None" = None) -> "Axes":
        """Draw `lift`, and return the axes."""
        title = "groups by predicted rate"
        return validation_plots.plot_rates(self.lift(bins), title, self._outcomes.name, ax)

    def plot_double_lift(self, other: object, bins: int = 10, ax: "Axes | None" = None) -> "Axes":
        """Draw `double_lift`, and return the axes."""
        title = "groups by this model's rate over the other's"
        return validation_plots.plot_rates(
            self.double_lift(other, bins), title, self._outcomes.name, ax
        )

    def plot_lorenz(self, ax: "Axes | None" = None, label: str | None = None) -> "Axes":
        """Draw `lorenz`, and return the axes. Pass them again to add another model's curve."""
        return validation_plots.plot_lorenz(self._lorenz, self.gini, self._outcomes.name, label, ax)

    def _group_rows(
        self, by: ColumnLike, bins: Bins | Mapping[str, Bins], *limits: int
    ) -> tuple[Ints, pd.Index]:
        """Each row's group, and the groups' labels. `limits` are those of `group_rows`."""
        values, used = align_column("by", by, self._outcomes.table), self._outcomes.used
        if isinstance(bins, Mapping):
            bins = bins.get(values.name)
        codes, names = group_rows(values, used, self._columns[0], bins, *limits)
        return codes, pd.Index(names, name=values.name)

    @cached_property
    def _columns(self) -> tuple[Floats, Floats, Floats, Floats]:
        """Each row's weighted exposure, response and mean, and that response's variance."""
        rows, means = self._outcomes, self._means
        variances, scale = rows.family.variance(means), 1.0
        if not rows.family.has_unit_scale:  # Pearson's estimate, on these rows
            squares = divide_totals(rows.weights * (rows.y - means) ** 2, variances)
            scale = np.nansum(squares) / rows.freq_weights.sum()
        weights = rows.weights
        return (
            weights * rows.exposure,
            weights * rows.y,
            weights * means,
            scale * weights * variances,
        )

    @cached_property
    def _ranked(self) -> Floats:
        return _sum_by_key(self._means / self._outcomes.exposure, self._columns)

    @cached_property
    def _lorenz(self) -> Floats:
        running = np.vstack([np.zeros(3), self._ranked[:, :3].cumsum(axis=0)])
        return divide_totals(running, running[-1])

    def __repr__(self) -> str:
        return (
            f"<Validation: {format_count(len(self._means))}, actual {self.actual:.6g}, expected "
            f"{self.expected:.6g}, deviance {self.deviance:.6g}, Gini {self.gini:.3f}>"
        )

    def _repr_html_(self) -> str:
        return format_frame(self.summary().to_frame().T).as_html()


def compare(
    models: Mapping[str, object] | Sequence[object], data: TableLike, **options: Any
) -> pd.DataFrame:
    """Score several models on the same rows, side by side.

    All are measured with the first model's family, weights and exposure.

    Parameters
    ----------
    models : dict or sequence
        Results or tariffs of one response, by name. For a model that needs options of its own,
        pass what its ``validate(data, ...)`` returns. A column name or an array holds each row's
        premium, in the units of ``predict``.
    data : table
    **options
        As for `GLMResults.validate`.

    Returns
    -------
    DataFrame
        A row for each model: `Validation.summary`, and its `edf` if it has one.
    """
    if isinstance(models, list | tuple):
        models = {f"model {number}": model for number, model in enumerate(models, 1)}
    if not isinstance(models, Mapping) or not models:
        raise InputError(
            f"models must be a dict or a list of results or tariffs, not {models!r:.80}."
        )
    validations = {
        name: model
        if isinstance(model, Validation)
        else Validation._from_model(model, data, **options)
        for name, model in models.items()
        if not is_premium_column(model)
    }
    if not validations:
        raise InputError(
            "models holds only columns of premiums. Add results or a tariff, which define the "
            "response, family and weights."
        )
    first = next(iter(validations.values()))
    for name, model in models.items():
        if name not in validations:
            validations[name] = first._replace_means(model)
    scored = dict(zip(validations, _restrict_to_common_rows([*validations.values()]), strict=True))
    summaries = [scored[name].summary() for name in models]
    table = pd.DataFrame(summaries, pd.Index(list(models), name="model"))
    return table.assign(edf=[getattr(model, "edf", np.nan) for model in models.values()])


def _restrict_to_common_rows(validations: Sequence[Validation]) -> list[Validation]:
    """Each model's predictions for the first one's outcomes, on the rows that all can score."""
    first = validations[0]._outcomes
    counts = np.zeros(first.table.row_count, np.int64)
    for rows in (validation._outcomes for validation in validations):
        if rows.table.row_count != first.table.row_count:
            raise DataError(
                f"The models must be validated on the same rows, not on {first.table.row_count} "
                f"and {rows.table.row_count} rows. Pass the same data to each."
            )
        counts[rows.used] += 1
    is_common = counts == len(validations)
    outcomes, common = first.where(is_common[first.used]), []
    for validation in validations:
        rows = validation._outcomes
        _, actual, expected, _ = (column[is_common[rows.used]] for column in validation._columns)
        if not np.allclose(actual, outcomes.weights * outcomes.y, rtol=1e-6, atol=0):
            raise DataError(
                f"The models predict different things, {first.name!r} and {rows.name!r}, or "
                "weight them differently, so they cannot be compared. If one needs a response= of "
                "its own, pass its validate(data, response=...) in its place."
            )
        common.append(replace(validation, _outcomes=outcomes, _means=expected / outcomes.weights))
    return common


def _sum_by_key(keys: Floats, columns: Sequence[Floats]) -> Floats:
    """The columns' totals for each distinct key, in rising order."""
    codes, distinct = pd.factorize(keys, sort=True)
    is_new = np.diff(distinct, prepend=distinct[0]) > _TIE_TOLERANCE * np.abs(distinct)
    return sum_by_group(np.cumsum(is_new)[codes], columns)


def _group_evenly(totals: Floats, bins: int) -> Floats:
    return sum_by_group(assign_equal_groups(totals[:, 0], validate_count("bins", bins)), totals.T)


def group_rows(
    values: Column,
    used: Ints,
    exposure: Floats,
    bins: Bins,
    max_unbanded: int = _MAX_UNBANDED,
    band_count: int = _BANDS,
) -> tuple[Ints, Sequence[object]]:
    """The group of each row in `used`, and the groups' names; see `actual_expected`."""
    names: Sequence[object]
    if bins is None and (values.is_date or values.kind != "number"):
        series = values.series.iloc[used]
        codes, names = pd.factorize(
            series if series.dtype != object else series.map(str, "ignore"), True
        )
        names = list(names)
    else:
        numbers = values.read_numbers()[used]
        if bins is None and len(pd.unique(numbers[np.isfinite(numbers)])) > max_unbanded:
            bins = band_count
        codes, names = _group_numbers(numbers, exposure, bins)
    if codes.min() < 0:
        missing = MISSING_LABEL + " (NaN)" * (MISSING_LABEL in names)
        codes, names = np.where(codes < 0, len(names), codes), [*names, missing]
    return codes, names


def _is_column_pair(by: Grouping, table: Table) -> TypeGuard[Sequence[ColumnLike]]:
    """Whether `by` lists two columns, rather than a value for each row."""
    if not isinstance(by, list | tuple):
        return False
    is_column = [np.ndim(item) == 1 or (isinstance(item, str) and item in table) for item in by[:3]]
    if len(by) != 2 and len(by) != table.row_count and is_column and all(is_column):
        raise InputError(f"by must be one column or a list of two, not a list of {len(by)}.")
    return len(by) == 2 and (table.row_count != 2 or all(is_column))


def _group_numbers(numbers: Floats, exposure: Floats, bins: Bins) -> tuple[Ints, Sequence[object]]:
    codes, distinct = pd.factorize(np.where(np.isfinite(numbers), numbers, np.nan), sort=True)
    if not len(distinct) or bins is None:
        return codes, [to_label(value) for value in distinct.tolist()]
    weights = np.bincount(codes + 1, exposure)[1:]
    cuts = compute_band_cuts(distinct, weights, bins)
    digits = next(d for d in range(4, 18) if len({f"{c:.{d}g}" for c in cuts}) == len(cuts))
    ends = [str(to_label(float(f"{cut:.{digits}g}") if cut % 1 else cut)) for cut in cuts.tolist()]
    names = [format_interval(low, high) for low, high in pairwise([None, *ends, None])]
    return np.append(np.searchsorted(cuts, distinct, "right"), -1)[codes], names


def _make_rate_table(totals: Floats, index: pd.Index) -> pd.DataFrame:
    exposure, actual, expected, variance = totals.T
    columns = {"exposure": exposure, "actual": actual, "expected": expected}
    rates = {
        "actual_rate": divide_totals(actual, exposure),
        "expected_rate": divide_totals(expected, exposure),
    }
    ratio, error = divide_totals(actual, expected), divide_totals(np.sqrt(variance), exposure)
    return pd.DataFrame(columns | rates | {"ratio": ratio, "se": error}, index)
