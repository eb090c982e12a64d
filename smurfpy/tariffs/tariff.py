"""A base rate and its relativities, and sums of those, which score data by themselves."""

import json
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from os import PathLike
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, Self, cast

import numpy as np
import pandas as pd
from scipy import optimize, special

from smurfpy.arrays import ColumnLike, Floats, TableLike
from smurfpy.design.specification import PredictionKind, Specification
from smurfpy.distributed import prediction
from smurfpy.estimation.fit_state import FitState
from smurfpy.exceptions import (
    InputError,
    format_count,
    format_values,
    suggest_match,
    validate_count,
    validate_number,
    validate_options,
)
from smurfpy.formula.policies import UnseenPolicy
from smurfpy.inference.critical_values import compute_critical_value
from smurfpy.options import validate_keywords
from smurfpy.plotting import tariff_plots
from smurfpy.report.outcomes import OPTIONS
from smurfpy.report.summary import Summary
from smurfpy.report.validation import Validation
from smurfpy.runtime.files import write_file
from smurfpy.runtime.threads import use_thread_pool
from smurfpy.tariffs import comparison, dropping, edits, export, product, scoring, tables
from smurfpy.tariffs.budget.approximation import MaxBands, limit_ratings
from smurfpy.tariffs.budget.constraints import infer_constraints
from smurfpy.tariffs.budget.rows import score_rows
from smurfpy.tariffs.data import (
    Adjustments,
    Edit,
    Peril,
    PricingData,
    SumData,
    TariffData,
    collect_edits,
)
from smurfpy.tariffs.factor_extraction import (
    Bases,
    FactorExtractor,
    deduplicate_names,
    find_rating,
    validate_bases,
)
from smurfpy.tariffs.policy_scoring import PolicyScorer
from smurfpy.tariffs.product_specification import combine_schemas, is_severity_of
from smurfpy.tariffs.rating import Detail, Rating
from smurfpy.tariffs.read_only import ReadOnlyFrame
from smurfpy.tariffs.row_schema import RowSchema
from smurfpy.tariffs.sql import Dialect, write_sql
from smurfpy.tariffs.summaries import summarise_pricing
from smurfpy.tariffs.workbook import write_workbook
from smurfpy.tariffs.zero_rate_checks import validate_nonzero_rates, warn_of_low_curves

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type Functions = Mapping[str, object] | None


@validate_keywords
class Pricing(Adjustments):
    """The methods that `Tariff` and `TariffSum` share."""

    __array_ufunc__ = None  # a numpy scalar on the left of * defers to `__rmul__`

    @property
    def _data(self) -> PricingData:
        return cast(PricingData, self)

    @property
    def history(self) -> pd.DataFrame:
        """A row for each edit, in order: its `action`, `factor` and `detail`."""
        return ReadOnlyFrame(collect_edits(self._data), columns=list(Edit._fields))

    @property
    def rules(self) -> pd.DataFrame:
        """The loadings, then a row for each range or level that has an effect, with its bounds.

        The base rate is in the frame's `attrs`, from which `Tariff.from_rules` reads it.
        """
        rules = ReadOnlyFrame(export.make_rules(self._data))
        rules.attrs[export.BASE_ATTRIBUTE] = json.dumps(export.make_base_rows(self._data))
        return rules

    @cached_property
    def _scoring(self) -> tuple[Specification, Floats]:
        return scoring.make_scoring_model(self._data)

    @cached_property
    def _policy_scorer(self) -> PolicyScorer:
        return PolicyScorer(self._data)

    def predict(
        self,
        data: TableLike,
        which: PredictionKind = "mean",
        *,
        exposure: ColumnLike | None = None,
        offset: ColumnLike | None = None,
        unseen: UnseenPolicy | None = None,
    ) -> pd.Series:
        """Score rows, with the arguments of `GLMResults.predict`. One policy may be a dict."""
        is_default = exposure is None and offset is None and unseen is None
        if type(data) is dict and is_default and which in ("mean", "rate"):
            predicted = self._policy_scorer.predict(data, which == "mean")
            if predicted is not None:
                return predicted
        return prediction.predict(*self._scoring, data, which, exposure, offset, unseen)

    def offset(
        self,
        data: TableLike,
        *,
        offset: ColumnLike | None = None,
        unseen: UnseenPolicy | None = None,
    ) -> pd.Series:
        """Each row's rate on the link's scale: as a model's offset, it leaves only changes to fit.

        It includes this tariff's own offset, but not its exposure.
        """
        if self._data.link == "logit":
            return self.predict(data, "linear", offset=offset, unseen=unseen)
        return np.log(self.predict(data, "rate", offset=offset, unseen=unseen))

    def explain(self, data: TableLike, *, unseen: UnseenPolicy | None = None) -> pd.DataFrame:
        """The parts of each row's rate.

        For a tariff these are the base rate, each loading, each factor's relativity and any offset,
        whose product is the rate (or the odds). For a sum they are the perils' loaded rates, which
        add up to the rate before any offset.
        """
        return scoring.explain_rows(self._data, self._scoring[0].reader(data, unseen))

    def validate(self, data: TableLike, **options: Any) -> Validation:
        """Compare predictions with the outcomes in `data`; see `GLMResults.validate`."""
        return Validation._from_model(self, data, **options)

    def add_loading(self, name: str, multiplier: float) -> Self:
        """Multiply every rate (or all odds) by `multiplier`, as a named line of every export."""
        if not isinstance(name, str) or not name.strip() or name in self.loadings:
            raise InputError(
                f"name must be text that differs from the other loadings, {list(self.loadings)}, "
                f"got {name!r}."
            )
        return self._apply_loading("add_loading", name, multiplier)

    def rebalance(self, data: TableLike, total: float | None = None, **options: Any) -> Self:
        """Add the loading ``"rebalance"``, so that the predictions for `data` add up to a total.

        Parameters
        ----------
        data : table
        total : float, optional
            By default the response's total in `data`. Both sums use the model's weights.
        **options
            As for `validate`.
        """
        validate_options("rebalance()", options, ("total", *OPTIONS))
        if total is not None:
            total, options = validate_number("total", total, True), options | {"response": False}
        rows = Validation._from_model(self, data, **options)
        total = total or validate_number("The actual total", rows.actual, True)
        if self._data.link == "logit":
            multiplier = _solve_odds_multiplier(rows._means, rows._outcomes.weights, total)
        else:
            multiplier = total / validate_number("The expected total", rows.expected, True)
        return self._apply_loading("rebalance", "rebalance", multiplier, f", to total {total:.10g}")

    def to_csv(self, path: str | PathLike[str] | None = None) -> str | None:
        """Write `rules` under a first row with the base rate; with no path, return the text."""
        return export.write_csv(self._data, path)

    def to_json(self, path: str | PathLike[str] | None = None) -> str | None:
        """Write the rules as strict JSON for a rating engine; with no path, return the text."""
        return export.write_json(self._data, path)

    def to_excel(self, path: str | PathLike[str]) -> None:
        """Write a workbook: a front sheet, then one with each factor's `rules`."""
        write_workbook(self._data, path)

    def to_sql(self, dialect: Dialect = "duckdb") -> str:
        """One SQL expression for ``predict(data, "rate")``; NULL where that would raise.

        It needs the ``sql`` extra. The dialect ``"tsql"`` is SQL Server.
        """
        return write_sql([(part.tariff, part.cover) for part in _list_summands(self)], dialect)

    def save(self, path: str | PathLike[str]) -> None:
        """Write versioned JSON, with the evidence and the history, for `smurfpy.load`."""
        from smurfpy.serialization import write_document
        from smurfpy.tariffs.storage import TARIFF, TARIFF_SUM

        write_document(path, TARIFF_SUM if isinstance(self, SumData) else TARIFF, self)

    def summary(self) -> Summary:
        """The tables for reading, with ``as_text``, ``as_html`` and ``as_latex``."""
        return summarise_pricing(self._data)

    def plot(
        self, factors: str | Sequence[str] | None = None, *, ax: "Axes | np.ndarray | None" = None
    ) -> Any:
        """Draw the relativities over the exposure, with a panel for each of `factors`.

        The factors of a sum are named as ``"peril: factor"``. The result is one Axes if `factors`
        is a name, and otherwise an array.
        """
        return tariff_plots.plot_ratings(self._data, factors, ax)

    def report(
        self,
        path: str | PathLike[str],
        data: TableLike | None = None,
        *,
        title: str | None = None,
        **options: Any,
    ) -> None:
        """Write one self-contained HTML file; `data` and `options` add a validation."""
        if data is None and options:
            raise InputError(f"{next(iter(options))}= is no option of report() without data=.")
        validation = None if data is None else self.validate(data, **options)
        write_file(path, tariff_plots.render_report(self._data, validation, title).encode())

    def _record_edit(self, action: str, factor: str, detail: str, **changes: Any) -> Self:
        return replace(self, edits=(*self.edits, Edit(action, factor, detail)), **changes)

    def _apply_loading(self, action: str, name: str, multiplier: float, reason: str = "") -> Self:
        """A loading that already has this name is multiplied."""
        multiplier = validate_number("multiplier", multiplier, True)
        loadings = self.loadings | {name: self.loadings.get(name, 1.0) * multiplier}
        detail = f"{name}: times {multiplier:.6g}{reason}"
        return self._record_edit(action, "", detail, loading_items=tuple(loadings.items()))

    def __mul__(self, other: float) -> Self:
        if isinstance(other, Pricing):
            raise InputError("A sum multiplies only a number. Multiply each peril, then add them.")
        names = (f"loading {number}" for number in range(1, len(self.loading_items) + 2))
        return self.add_loading(next(name for name in names if name not in self.loadings), other)

    def __rmul__(self, other: float) -> Self:
        return self * other

    def __add__(self, other: Pricing) -> TariffSum:
        if not isinstance(other, Pricing):
            raise InputError(f"A tariff adds to another tariff, not to {reprlib.repr(other)}.")
        parts = [*_list_summands(self), *_list_summands(other)]
        names = deduplicate_names([part.name for part in parts])
        renamed = (part._replace(name=name) for part, name in zip(parts, names, strict=True))
        inherited = (edit for s in (self, other) if isinstance(s, SumData) for edit in s.edits)
        return TariffSum(tuple(renamed), edits=tuple(inherited))

    def __radd__(self, other: Literal[0]) -> Self:
        return self if isinstance(other, int) and other == 0 else NotImplemented  # for sum()

    def __str__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()


@validate_keywords
@dataclass(frozen=True, eq=False, repr=False)
class Tariff(TariffData, Pricing):
    """A base rate, loadings and relativities: ``results.tariff()`` makes one. It holds no rows.

    A row's mean is the base rate times each loading and one relativity from each factor, times its
    exposure and the exponential of its offset. Under the logit link that product is the odds.
    Tariffs are immutable, so each edit returns a new one. ``frequency * severity`` is `times`.

    Attributes
    ----------
    base_rate : float
        Without the loadings. Under the logit link it is the base odds.
    ratings : tuple
        The rules of each factor, with their optional evidence.
    schema : RowSchema
        The link, the columns of exposure and offset, and the treatment of unseen levels.
    coverage : float
        Of the intervals.
    decimals : int or None
        To which the relativities are rounded.
    """

    @classmethod
    def _from_state(
        cls, state: FitState, base: Bases, coverage: float = 0.95, refit: bool = True
    ) -> Tariff:
        """See `GLMResults.tariff`."""
        family = state.specification.family
        if family.link_name not in ("Log", "Logit") and not family.has_log_link:
            raise InputError(
                f"A tariff multiplies relativities, so it needs the log link or the logit, not "
                f"{family.link_name}. Fit with link=links.Log(), or read .clusters and .plot()."
            )
        compute_critical_value(coverage)
        extractor = FactorExtractor(state, base, refit)
        if (convergence := state.penalised.convergence).status:
            validate_nonzero_rates(extractor.ratings, convergence)
        warn_of_low_curves(extractor.ratings, state.totals.tariff)
        ratings = (*extractor.ratings, *extractor.fixed_ratings)
        schema = RowSchema.from_specification(state.specification)
        df = state.interval_df if refit else np.inf
        return cls(_compute_exp(extractor.intercept), ratings, schema, coverage, interval_df=df)

    @staticmethod
    def from_rules(
        rules: pd.DataFrame, base_rate: float | None = None, *, functions: Functions = None
    ) -> Tariff | TariffSum:
        """Read a frame in the layout of `rules` or of the CSV file.

        Parameters
        ----------
        rules : DataFrame
        base_rate : float, optional
            By default that of the row ``"Base rate"``, or of the tariff that made the frame.
        functions : dict, optional
            As for `smurfpy.load`.
        """
        from smurfpy.tariffs import importing, readers

        return make_pricing(
            importing.build_pricing(readers.read_frame(rules, base_rate), functions)
        )

    @staticmethod
    def from_csv(
        path: str | PathLike[str],
        *,
        sep: str = ",",
        decimal: str = ".",
        encoding: str = "utf-8-sig",
        functions: Functions = None,
    ) -> Tariff | TariffSum:
        """Read a file in the layout of `to_csv`. An error names the row at fault."""
        from smurfpy.tariffs import importing, readers

        rules = readers.read_csv(path, sep, decimal, encoding)
        return make_pricing(importing.build_pricing(rules, functions))

    @staticmethod
    def from_excel(path: str | PathLike[str], *, functions: Functions = None) -> Tariff | TariffSum:
        """Read a workbook in the layout of `to_excel`, or one sheet in that of `to_csv`."""
        from smurfpy.tariffs import importing, readers

        return make_pricing(importing.build_pricing(readers.read_workbook(path), functions))

    @property
    def factors(self) -> list[str]:
        """The names of the rating factors."""
        return [rating.name for rating in self.ratings]

    @property
    def table(self) -> pd.DataFrame:
        """A row for each band, with its relativity and its statistics."""
        return ReadOnlyFrame(self._make_frame(self.ratings, "band"))

    @property
    def by_level(self) -> pd.DataFrame:
        """As `table`, with a row for each level or grid cell."""
        return ReadOnlyFrame(self._make_frame(self.ratings, "level"))

    def __getitem__(self, factor: str) -> pd.DataFrame:
        """One factor's part of `table`, indexed by band."""
        table = self._make_frame([self._get_rating(factor)], "band")
        return ReadOnlyFrame(table.drop(columns="factor").set_index("band"))

    def set_relativity(self, factor: str, band: object, value: float) -> Tariff:
        """Set a band's relativity. `band` is a label, a level, a number or a grid's tuple."""
        rating, value = self._get_rating(factor), validate_number("value", value, True)
        entries = edits.find_entries(rating, band)
        label = edits.get_band_label(rating, entries[0])
        detail = f"{label}: {rating.relativities[entries[0]]:.6g} to {value:.6g}"
        changed = edits.set_values(rating, entries, np.log(value))
        return self._replace_rating("set_relativity", changed, detail)

    def clip_relativities(
        self, factor: str, lower: float | None = None, upper: float | None = None
    ) -> Tariff:
        """Limit a factor's relativities to `lower`, to `upper` or to both."""
        low = -np.inf if lower is None else np.log(validate_number("lower", lower, True))
        high = np.inf if upper is None else np.log(validate_number("upper", upper, True))
        if low > high or lower is upper is None:
            raise InputError(
                f"Pass lower, upper or both, with lower <= upper, got {lower}, {upper}."
            )
        changed = edits.clip_values(self._get_rating(factor), float(low), float(high))
        return self._replace_rating("clip_relativities", changed, f"lower={lower}, upper={upper}")

    def merge_bands(
        self, factor: str, bands: Iterable[object], relativity: float | None = None
    ) -> Tariff:
        """Join bands, at `relativity` or by default at their exposure-weighted mean."""
        if isinstance(bands, str) or not isinstance(bands, Iterable):
            raise InputError(f"bands must be a list of labels, levels or numbers, got {bands!r}.")
        keys = list(bands)
        value = (
            None if relativity is None else np.log(validate_number("relativity", relativity, True))
        )
        merged = edits.merge_bands(self._get_rating(factor), keys, value)
        return self._replace_rating("merge_bands", merged, format_values(keys, 20))

    def split_band(self, factor: str, at: object) -> Tariff:
        """Start a band at the number `at`, or give a level or a list of levels its own band."""
        changed = edits.split_band(self._get_rating(factor), at)
        return self._replace_rating("split_band", changed, f"at {reprlib.repr(at)}")

    def drop_factor(self, factor: str, at: object = None) -> Tariff:
        """Fix a control variable, so that scoring no longer needs its column.

        Parameters
        ----------
        factor : str
            A column, or a factor of one column: it leaves every factor that reads it, including
            interactions. Any other factor is removed alone.
        at : optional
            The level or number. By default the exposure-weighted mean relativity is used.
        """
        columns = [factor]
        if not any(factor in rating.column_names for rating in self.ratings):
            columns = (rating := self._get_rating(factor)).column_names
        if len(columns) == 1:
            ratings, shift = dropping.drop_column(self.ratings, columns[0], at)
        else:
            ratings = tuple(each for each in self.ratings if each is not rating)
            shift = dropping.compute_constant(rating, at)
        multiplier = _compute_exp(shift)
        detail = f"at {'its mean' if at is None else repr(at)}: base rate times {multiplier:.6g}"
        changes = {"ratings": ratings, "base_rate": self.base_rate * multiplier, "decimals": None}
        return self._record_edit("drop_factor", factor, detail, **changes)

    def rebase(self, base: Mapping[str, object]) -> Tariff:
        """Move some factors' bases, which changes no prediction.

        A factor that moves loses its intervals; ``results.tariff(base=...)`` keeps them.
        """
        bases = validate_bases(base, self.factors)
        rebased = [r.rebase(bases[r.name]) if r.name in bases else (r, 0.0) for r in self.ratings]
        rate = self.base_rate * _compute_exp(sum(shift for _, shift in rebased))
        changes = {"base_rate": rate, "ratings": tuple(r for r, _ in rebased), "decimals": None}
        return self._record_edit("rebase", ", ".join(bases), repr(dict(bases)), **changes)

    def round(self, decimals: int = 2, base_decimals: int | None = None) -> Tariff:
        """Round the relativities, and the base rate if `base_decimals` is given.

        Neighbouring bands that become equal merge, and nothing may round to 0. A relativity per
        unit of a number keeps the further decimals that its compounding needs.
        """
        decimals, rate = validate_count("decimals", decimals, 0), self.base_rate
        ratings = [
            edits.merge_equal_neighbours(r.round_relativities(decimals)) for r in self.ratings
        ]
        detail = f"relativities to {format_count(decimals, 'decimal')}"
        if base_decimals is not None:
            rate = round(rate, validate_count("base_decimals", base_decimals, 0))
            detail += f", base rate to {base_decimals}"
            if not rate:
                raise InputError(f"The base rate, {self.base_rate:.2g}, would round to 0.")
        changes = {"base_rate": rate, "ratings": tuple(ratings), "decimals": decimals}
        return self._record_edit("round", "", detail, **changes)

    def attach_evidence(self, data: TableLike, **options: Any) -> Tariff:
        """Measure each band's exposure, actual total and expected total on `data`.

        No price changes, and the expected totals are those of this tariff. `options` are as for
        `validate`; a product needs `response=`.
        """
        return replace(self, ratings=scoring.measure_evidence(self, self.validate(data, **options)))

    def compare_relativities(self, other: Tariff) -> pd.DataFrame:
        """Both tariffs on the common refinement of their bands, each relative to its own base.

        The columns `relativity`, `other` and their `ratio` are NaN for a level that one tariff
        lacks. A factor that one tariff lacks has relativity 1 there.
        """
        if not isinstance(other, Tariff):
            raise InputError(f"other must be a Tariff, got {type(other).__name__}.")
        return ReadOnlyFrame(comparison.compare_relativities(self, other))

    def limit_bands(
        self,
        data: TableLike,
        max_bands: MaxBands = None,
        *,
        min_exposure: float | None = None,
        graphs: Mapping[str, object] | None = None,
        **options: Any,
    ) -> Tariff:
        """The tariff with few constant bands that prices `data` most like this one.

        It has the same total on `data`, and a factor that is monotone stays so.

        Parameters
        ----------
        data : table
            It needs no response.
        max_bands, min_exposure
            As for `GLMResults.tariff`.
        graphs : dict, optional
            The neighbours of each factor whose bands must be connected, as for ``graph=``.
        **options
            As for `validate`.
        """
        validate_options("limit_bands()", options, (o for o in OPTIONS if o != "response"))
        with use_thread_pool():
            constraints = infer_constraints(self.ratings, graphs)
            rows = score_rows(self, self._scoring[0], data, **options)
            limits = max_bands, min_exposure
            result = limit_ratings(self.ratings, self.schema.family, rows, constraints, *limits)
            return self._replace_bands(*result, *limits)

    def _replace_bands(
        self,
        ratings: tuple[Rating, ...],
        shift: float,
        max_bands: MaxBands,
        min_exposure: float | None,
    ) -> Tariff:
        """The tariff with other ratings, and with `shift` added to the log of its base rate."""
        rate, detail = self.base_rate * _compute_exp(shift), f"{max_bands=!s}, {min_exposure=!s}"
        changes = {"base_rate": rate, "ratings": ratings, "decimals": None}
        return self._record_edit("limit_bands", "", detail, **changes)

    def times(
        self,
        other: Tariff,
        *,
        exposure: str | Literal[False] | None = None,
        offset: str | None = None,
    ) -> Tariff:
        """The product of two tariffs, on the common refinement of their bands.

        Parameters
        ----------
        other : Tariff
        exposure : str or False, optional
            The column that multiplies the product. Needed when the two have different
            exposures, and neither is plainly the other's count of claims.
        offset : str, optional
            Needed when one has an offset that could be the other's `offset`. ``"drop"`` says
            that it is, so that the other is not counted twice, and ``"keep"`` that it is not.
            Of two offsets, name the one to keep.
        """
        if not isinstance(other, Tariff):
            raise InputError(f"A tariff multiplies another tariff, not {type(other).__name__}.")
        if "logit" in (self.link, other.link) and (self.link != other.link or offset is None):
            raise InputError(
                "A logit tariff holds odds, so it multiplies only a logit tariff of changes to it, "
                'with offset="drop". To multiply probabilities, multiply the predictions.'
            )
        is_reversed = is_severity_of(self.schema, other.schema)
        first, second = (other, self) if is_reversed else (self, other)
        schema = combine_schemas(first.schema, second.schema, exposure, offset)
        if self.link == "logit":
            schema = replace(first.schema, inputs=schema.inputs)
        ratings, shift, unseen = product.multiply_tariffs(first, second)
        base_rate = self.base_rate * other.base_rate * _compute_exp(shift)
        edit = Edit("times", "", f"{first.schema.response} times {second.schema.response}")
        return Tariff(
            base_rate,
            ratings,
            replace(schema, unseen=unseen),
            self.coverage,
            interval_df=min(self.interval_df, other.interval_df),
            loading_items=_join_loadings(first, second),
            edits=(*first.edits, *second.edits, edit),
        )

    def __mul__(self, other: Tariff | float) -> Tariff:
        return self.times(other) if isinstance(other, Tariff) else super().__mul__(other)

    def _get_rating(self, factor: str) -> Rating:
        return self.ratings[find_rating(factor, self.ratings)]

    def _replace_rating(self, action: str, rating: Rating, detail: str) -> Tariff:
        ratings = tuple(rating if each.name == rating.name else each for each in self.ratings)
        return self._record_edit(action, rating.name, detail, ratings=ratings, decimals=None)

    def _make_frame(self, ratings: Sequence[Rating], detail: Detail) -> pd.DataFrame:
        with use_thread_pool():
            return tables.make_tariff_frame(ratings, detail, self.coverage, self.interval_df)

    def __repr__(self) -> str:
        factors = format_count(len(self.ratings), "factor")
        return f"<Tariff: {self.schema.response}, base rate {self.base_rate:.6g}, {factors}>"


@validate_keywords
@dataclass(frozen=True, eq=False, repr=False)
class TariffSum(SumData, Pricing):
    """A premium over perils: ``a + b`` or `sum_tariffs` makes one.

    A row's rate is the sum of the rates of its covered perils, times the sum's own loadings.
    """

    @property
    def perils(self) -> Mapping[str, Tariff]:
        """Each peril's tariff, by name."""
        return MappingProxyType({part.name: cast(Tariff, part.tariff) for part in self.parts})

    @property
    def covers(self) -> Mapping[str, str]:
        """The column of flags of each peril that has one."""
        return MappingProxyType({p.name: p.cover for p in self.parts if p.cover is not None})

    @property
    def table(self) -> pd.DataFrame:
        """The perils' tables, with a first column `peril`."""
        table = pd.concat({name: t.table for name, t in self.perils.items()}, names=["peril"])
        return ReadOnlyFrame(table.reset_index(0).reset_index(drop=True))

    def __repr__(self) -> str:
        return f"<TariffSum: {self.schema.response}>"


@validate_keywords
def sum_tariffs(
    tariffs: Mapping[str, Tariff], covers: Mapping[str, str] | None = None
) -> TariffSum:
    """Add the tariffs of several perils.

    Parameters
    ----------
    tariffs : dict
        A tariff for each peril's name. All need the log link and the same exposure.
    covers : dict, optional
        For any peril, the column that is True or 1 where a policy has that cover.
    """
    if not isinstance(tariffs, Mapping) or not all(
        isinstance(name, str) and name and isinstance(tariff, Tariff)
        for name, tariff in tariffs.items()
    ):
        raise InputError(
            "tariffs must be a dict from names to tariffs, as in {'glass': res.tariff()}, got "
            f"{reprlib.repr(tariffs)}."
        )
    covers = {} if covers is None else covers
    if not isinstance(covers, Mapping) or not all(isinstance(c, str) for c in covers.values()):
        raise InputError(
            f"covers must be a dict from perils to column names, got {reprlib.repr(covers)}."
        )
    for name in covers.keys() - tariffs.keys():
        raise InputError(
            f"covers names {name!r}, which is not one of the perils, {format_values(tariffs)}."
            f"{suggest_match(name, tariffs)}"
        )
    return TariffSum(tuple(Peril(name, t, covers.get(name)) for name, t in tariffs.items()))


def make_pricing(data: PricingData) -> Tariff | TariffSum:
    """The public object with the fields of `data`."""
    arguments = {field.name: getattr(data, field.name) for field in fields(data)}
    if isinstance(data, TariffData):
        return Tariff(**arguments)
    parts = tuple(part._replace(tariff=make_pricing(part.tariff)) for part in data.parts)  # type: ignore[arg-type]
    return TariffSum(parts, loading_items=data.loading_items, edits=data.edits)


def _list_summands(pricing: Pricing) -> list[Peril]:
    """A sum's own loadings move into its perils, as they do not apply to the other summand."""
    if isinstance(data := pricing._data, TariffData):
        return [Peril(data.schema.response, data)]
    return [
        part._replace(tariff=replace(part.tariff, loading_items=_join_loadings(part.tariff, data)))
        for part in data.parts
    ]


def _join_loadings(first: Adjustments, second: Adjustments) -> tuple[tuple[str, float], ...]:
    items = first.loading_items + second.loading_items
    names = deduplicate_names([name for name, _ in items])
    return tuple((name, multiplier) for name, (_, multiplier) in zip(names, items, strict=True))


def _solve_odds_multiplier(probabilities: Floats, weights: Floats, total: float) -> float:
    logits = special.logit(probabilities)

    def compute_excess(shift: float) -> float:
        return float(weights @ special.expit(logits + shift)) - total

    if not compute_excess(-100) < 0 < compute_excess(100):
        raise InputError(f"total must be below the rows' weight, {weights.sum():g}, got {total:g}.")
    return float(np.exp(optimize.brentq(compute_excess, -100, 100, xtol=1e-14)))


def _compute_exp(value: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.exp(value))
