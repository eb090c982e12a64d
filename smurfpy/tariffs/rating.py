"""The three kinds of rating factor: steps over levels, slopes of numbers, and curves."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, pairwise
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse

from smurfpy.arrays import Bools, Floats, Ints
from smurfpy.data.column import is_number, to_label
from smurfpy.design.effects import NO_REFERENCE, CurveEffect, Effect, LevelEffect, NumericEffect
from smurfpy.design.factors import Factor
from smurfpy.estimation.bands import format_cells, format_interval, format_levels, group_cells
from smurfpy.estimation.totals import sum_by_group
from smurfpy.exceptions import InputError
from smurfpy.formula.variables import Variable
from smurfpy.tariffs.evidence import FIT_FIELDS, TOTAL_FIELDS, Evidence

USED, PENALISED, REFITTED, ERROR = range(4)  # the columns of `Rating.estimates`
# The level whose rule matches all that a factor's other rules do not. It is the reference.
OTHER_LEVEL = "(other)"
type Fields = dict[str, Any]  # columns of a table, by name
type Detail = Literal["band", "level", "rule"]  # what one row of a table describes


@dataclass(frozen=True, eq=False)
class Rating(ABC):
    """One factor of a tariff.

    Attributes
    ----------
    values : the log of each entry's relativity. With the subclass's fields, it sets the price.
    evidence : what a fit says about each entry, if there was one.
    """

    name: str
    values: Floats
    evidence: Evidence | None

    def get_evidence(self) -> Evidence:
        """`evidence`, or one in which everything is unknown."""
        return self.evidence or Evidence.from_columns(len(self.values))

    @property
    def estimates(self) -> Floats:
        """For display: each entry's value, penalised value, refitted value and standard error."""
        evidence = self.get_evidence()
        return np.column_stack([self.values, *(getattr(evidence, name) for name in FIT_FIELDS)])

    @property
    def totals(self) -> Floats:
        """For display: each entry's exposure, observed total and fitted total."""
        evidence = self.get_evidence()
        return np.column_stack([getattr(evidence, name) for name in TOTAL_FIELDS])

    @property
    def relativities(self) -> Floats:
        return compute_relativities(self.values)

    @property
    def has_effect(self) -> bool:
        return bool(self.values.any())

    @property
    def column_names(self) -> list[str]:
        """The columns of the data that the factor reads."""
        return list(dict.fromkeys(name for v in self.variables for name in v.columns))

    @property
    def display_name(self) -> str:
        """The name without the ``C()`` around its plain columns."""
        name = self.name
        for variable in self.variables:
            if variable.code is None and variable.name.startswith("C("):
                name = name.replace(variable.name, variable.columns[0])
        return name

    def prune(self) -> Self:
        """The rating without the columns that do not affect it."""
        return self

    @property
    @abstractmethod
    def variables(self) -> list[Variable]:
        """The variables that the factor evaluates."""

    @abstractmethod
    def to_effect(self) -> tuple[Effect, Floats, float]:
        """An effect, its coefficients and a constant, which together give each row's value."""

    @abstractmethod
    def rebase(self, base: object) -> tuple[Self, float]:
        """The rating with value 0 at `base` (None for the default), and the subtracted shift."""

    @abstractmethod
    def tabulate(self, detail: Detail) -> tuple[Fields, Ints, Floats]:
        """Each table row's descriptive columns, entry index and totals."""

    def count_decimals(self, decimals: int) -> Ints:
        """The decimals that each entry keeps when a row's relativity is to keep `decimals`."""
        return np.full(len(self.values), decimals)

    def round_relativities(self, decimals: int) -> Self:
        """The rating with its relativities at the precision of `count_decimals`."""
        counts = self.count_decimals(decimals).tolist()
        rounded = np.array(list(map(round, self.relativities.tolist(), counts, strict=True)))
        if not rounded.all():
            raise InputError(
                f"{self.name!r} has a relativity of {np.exp(self.values.min()):.2g}, "
                f"which would round to 0 with decimals={decimals}. Pass more decimals."
            )
        return replace(self, values=np.log(rounded))

    def with_estimates(self, estimates: Floats) -> Self:
        """The inverse of `estimates`."""
        fits = dict(zip(FIT_FIELDS, estimates.T[1:], strict=True))
        evidence = self.evidence and replace(self.evidence, **fits)
        return replace(self, values=estimates[:, USED].copy(), evidence=evidence)

    def _subtract_estimates(self, shift: Floats) -> Self:
        """Subtract a row of estimates. A nonzero `shift` invalidates the standard errors."""
        estimates = self.estimates - shift
        estimates[:, ERROR] = np.nan if shift[USED] or shift[ERROR] else self.estimates[:, ERROR]
        return self.with_estimates(estimates)


@dataclass(frozen=True, eq=False)
class Steps(Rating):
    """An entry for each cell of some factors, of which the last varies fastest.

    Attributes
    ----------
    bands : each cell's band, numbered in order of first appearance. A band has one value.
    base : a cell of the base band.
    unseen_value : the value of an unseen level where a factor has no reference; otherwise None.
    """

    factors: tuple[Factor, ...]
    bands: Ints
    base: int = 0
    unseen_value: float | None = None

    @cached_property
    def effect(self) -> LevelEffect:
        return make_cell_effect(self.name, self.factors)

    @cached_property
    def band_cells(self) -> list[Ints]:
        return group_cells(self.bands)

    @cached_property
    def labels(self) -> list[str]:
        """Each band's label. Those of single cells are joined from their levels' labels."""
        is_single = np.bincount(self.bands) == 1
        cells = np.unique(self.bands, return_index=True)[1][is_single]
        codes = np.unravel_index(cells, self.effect.shape)
        axes = map(_format_single_levels, self.factors, codes, strict=True)
        labels = np.empty(len(is_single), object)
        labels[is_single] = [" x ".join(parts) for parts in zip(*axes, strict=True)]
        for band in np.flatnonzero(~is_single).tolist():
            labels[band] = format_cells(self.effect, self.band_cells[band])
        return list(labels)

    @property
    def has_effect(self) -> bool:
        return bool(self.values.any() or self.unseen_value)

    @property
    def variables(self) -> list[Variable]:
        return [factor.variable for factor in self.factors]

    def to_effect(self) -> tuple[Effect, Floats, float]:
        constant = self.unseen_value or 0.0
        return self.effect, self.values - constant, constant

    def get_unseen_value(self) -> float:
        """The value of a row in which every factor has an unseen level."""
        references = [factor.reference for factor in self.factors]
        if NO_REFERENCE in references:
            return self.unseen_value or 0.0
        return float(self.values[np.ravel_multi_index(references, self.effect.shape)])

    def round_relativities(self, decimals: int) -> Self:
        rounded = super().round_relativities(decimals)
        if self.unseen_value is None:
            return rounded
        unseen = Steps(self.name, np.array([self.unseen_value]), None, (), self.bands)
        return replace(rounded, unseen_value=float(unseen.round_relativities(decimals).values[0]))

    def rebase(self, base: object) -> tuple[Self, float]:
        cell = self._find_base_cell() if base is None else self.find_cell(base)
        shift = float(self.values[cell])
        unseen = None if self.unseen_value is None else self.unseen_value - shift
        rebased = self._subtract_estimates(self.estimates[cell])
        return replace(rebased, base=cell, unseen_value=unseen), shift

    def tabulate(self, detail: Detail) -> tuple[Fields, Ints, Floats]:
        if detail == "band":
            first = np.unique(self.bands, return_index=True)[1]
            fields: Fields = {"band": self.labels}
            if len(self.factors) == 1:
                last = len(self.bands) - 1 - np.unique(self.bands[::-1], return_index=True)[1]
                ends = _make_conditions(self.factors[0], first, last)
                is_run = last - first + 1 == np.bincount(self.bands)
                fields |= {end: np.where(is_run, ends[end], np.nan) for end in ("low", "high")}
            return fields, first, sum_by_group(self.bands, self.totals.T)
        grid = self.bands.reshape(self.effect.shape)
        runs = [
            _label_runs(factor, np.moveaxis(grid, axis, 0), merge=detail == "rule")
            for axis, factor in enumerate(self.factors)
        ]
        boxes = np.ravel_multi_index(np.ix_(*runs), [run[-1] + 1 for run in runs]).ravel()
        first = np.unique(boxes, return_index=True)[1]
        last = len(boxes) - 1 - np.unique(boxes[::-1], return_index=True)[1]
        fields = {"band": np.array(self.labels, object)[self.bands[first]]}
        fields |= _make_cell_conditions(self.effect, first, last)
        return fields, first, sum_by_group(boxes, self.totals.T)

    def _find_base_cell(self) -> int:
        exposure = np.nan_to_num(self.get_evidence().exposure)
        if not exposure.any():
            return self.base
        return int(np.argmax(self.bands == np.bincount(self.bands, exposure).argmax()))

    @cached_property
    def _cell_of_text(self) -> dict[str, int]:
        """By the labels of bands, and by those of levels, which take precedence."""
        first = np.unique(self.bands, return_index=True)[1].tolist()
        levels = self.factors[0].levels if len(self.factors) == 1 else ()
        cells = {str(level): code for code, level in reversed(list(enumerate(levels)))}
        return dict(zip(self.labels, first, strict=True)) | cells

    def find_cell(self, key: object) -> int:
        """The cell of a level, a number or a tuple of them; or the first with a band's label."""
        if isinstance(key, str) and key in self._cell_of_text:
            return self._cell_of_text[key]
        levels = (key,) if len(self.factors) == 1 else key
        if not isinstance(levels, tuple | list) or len(levels) != len(self.factors):
            raise InputError(
                f"A band of {self.name!r} needs a label, or a level for each variable, got {key!r}."
            )
        codes = list(map(find_level_code, self.factors, levels, strict=True))
        return int(np.ravel_multi_index(codes, self.effect.shape))


@dataclass(frozen=True, eq=False)
class Slopes(Rating):
    """An entry for each column of `effect` in each cell of its `by`: the change per `units`.

    The effect's `means` are the base, and `columns` name its numbers. `max_distance` bounds
    the distance of each entry's number from the base in most rows.
    """

    effect: NumericEffect
    columns: tuple[str, ...]
    units: Floats
    max_distance: Floats

    @property
    def is_block(self) -> bool:
        """Whether each entry is the slope of one plain column."""
        return len(self.variables) == 1 and self.variables[0].code is None

    def select(self, mask: Bools) -> Self:
        """Some of the columns of a block."""
        effect, columns = self.effect, tuple(compress(self.columns, mask))
        variable = effect.variables[0]
        variable = replace(variable, columns=tuple(compress(variable.columns, mask)))
        bounds = None if effect.training_range is None else effect.training_range[:, mask]
        return replace(
            self,
            values=self.values[mask],
            evidence=self.evidence and self.evidence.take(np.flatnonzero(mask)),
            effect=NumericEffect(
                effect.name, columns, (variable,), effect.means[mask], None, bounds
            ),
            columns=columns,
            units=self.units[mask],
            max_distance=self.max_distance[mask],
        )

    def prune(self) -> Self:
        return self.select(self.values != 0) if self.is_block and not self.values.all() else self

    def count_decimals(self, decimals: int) -> Ints:
        """A relativity per unit compounds, and so does its relative rounding error."""
        growth = np.maximum(self.max_distance / self.units, 1) * np.exp(np.maximum(-self.values, 0))
        return decimals + np.ceil(np.log10(growth) - 0.5).astype(int)

    @property
    def variables(self) -> list[Variable]:
        by = self.effect.by
        return [*self.effect.variables, *(factor.variable for factor in (by.factors if by else ()))]

    def to_effect(self) -> tuple[Effect, Floats, float]:
        effect = self.effect
        if effect.by is not None:
            by = make_cell_effect(self.name, effect.by.factors)
            effect = replace(effect, names=("",) * len(self.values), by=by)
        return effect, self.values / self.units, 0.0

    def rebase(self, base: object) -> tuple[Self, float]:
        if base is None:
            return self, 0.0
        if self.effect.by is not None or len(self.columns) > 1:
            raise InputError(
                f"{self.name!r} has several slopes, so its base cannot be moved to {base!r}. "
                "Omit it from base."
            )
        means = np.array([validate_finite_number(self.name, base)])
        shift = (means - self.effect.means) @ (self.values / self.units)
        max_distance = self.max_distance + np.abs(means - self.effect.means)
        effect = replace(self.effect, means=means)
        return replace(self, effect=effect, max_distance=max_distance), float(shift)

    def tabulate(self, detail: Detail) -> tuple[Fields, Ints, Floats]:
        entries, by = np.arange(len(self.values)), self.effect.by
        cells, columns = np.divmod(entries, len(self.columns))
        names = np.array(self.columns, object)[columns]
        bands = [
            f"{name} " * (len(self.columns) > 1) + ("per unit" if unit == 1 else f"per {unit:g}")
            for name, unit in zip(names, self.units, strict=True)
        ]
        fields: Fields = {}
        if by is not None:
            fields = _make_cell_conditions(by, cells, cells) if detail != "band" else {}
            codes = np.unravel_index(cells, by.shape)
            axes = map(_format_single_levels, by.factors, codes, strict=True)
            bands = [
                f"{' x '.join(parts)}: {band}" for band, *parts in zip(bands, *axes, strict=True)
            ]
        origin = self.effect.means[columns] + self.units
        slopes = {"number": names, "slope": self.values / self.units, "origin": origin}
        return {"band": bands, **fields, **slopes}, entries, self.totals


@dataclass(frozen=True, eq=False)
class Curve(Rating):
    """An entry for each knot, with the totals up to the next. Flat beyond the knots."""

    variable: Variable
    knots: Floats
    base: float = np.nan
    special: tuple[float, ...] = ()  # these three are as in `CurveEffect`
    has_missing: bool = False
    fill_value: float = 0.0

    def interpolate(self, numbers: Floats) -> Floats:
        """The estimates at any numbers. The error is exact only at knots."""
        return np.column_stack([np.interp(numbers, self.knots, e) for e in self.estimates.T])

    @property
    def variables(self) -> list[Variable]:
        return [self.variable]

    @property
    def slopes(self) -> Floats:
        return np.diff(self.values) / np.diff(self.knots)

    def to_effect(self) -> tuple[Effect, Floats, float]:
        names, knots = ("",) * len(self.slopes), tuple(self.knots.tolist())
        off_curve = self.special, self.has_missing, self.fill_value
        return (
            CurveEffect(self.name, names, self.variable, knots, *off_curve),
            self.slopes,
            self.values[0],
        )

    def rebase(self, base: object) -> tuple[Self, float]:
        if base is None:
            base = self.knots[np.nan_to_num(self.totals[:, 0]).argmax()]
        elif isinstance(base, str) and base in (labels := self.tabulate("band")[0]["band"]):
            base = self.knots[max(labels.index(base) - 1, 0)]
        number = validate_finite_number(self.name, base)
        shift = self.interpolate(np.array([number]))[0]
        return replace(self._subtract_estimates(shift), base=number), float(shift[USED])

    def tabulate(self, detail: Detail) -> tuple[Fields, Ints, Floats]:
        ends = [f"{knot:.6g}" if abs(knot) < 1e5 else str(to_label(knot)) for knot in self.knots]
        name, entries = get_lookup_name(self.variable), np.append(0, np.arange(len(ends)))
        segments = [f"{low} to {high}" for low, high in pairwise(ends)]
        fields = {
            "band": [format_interval(None, ends[0]), *segments, format_interval(ends[-1], None)],
            **({} if detail == "band" else {"variable": name, "match": "range"}),
            "low": np.append(-np.inf, self.knots),
            "high": np.append(self.knots, np.inf),
            "number": name,
            "slope": np.concatenate([[0.0], self.slopes, [0.0]]),
            "origin": self.knots[entries],
        }
        return fields, entries, np.vstack([0 * self.totals[0], self.totals])


def compute_relativities(values: Floats) -> Floats:
    """The exponentials. One that was given as a short decimal, such as 1.2, is recovered."""
    with np.errstate(all="ignore"):
        exact = np.exp(values)
        scale = 10.0 ** (11 - np.floor(np.log10(exact)))
        short = np.rint(exact * scale) / scale
        return np.where(np.log(short) == values, short, exact)


def get_lookup_name(variable: Variable) -> str:
    """The column to look up, or else the expression to compute."""
    return variable.columns[0] if variable.code is None else variable.name


def renumber_keys(*keys: Floats | Ints) -> Ints:
    """Number the distinct combinations of keys in order of first appearance."""
    _, first, inverse = np.unique(np.column_stack(keys), True, True, axis=0)
    return np.argsort(np.argsort(first))[inverse.ravel()]


def make_cell_effect(name: str, factors: tuple[Factor, ...]) -> LevelEffect:
    count = int(np.prod([len(factor.levels) for factor in factors]))
    return LevelEffect(name, ("",) * count, factors, sparse.eye_array(count, format="csr"))


def _format_single_levels(factor: Factor, codes: Ints) -> list[str]:
    if not (factor.cuts or factor.special) and len(factor.levels) > 1:
        return [str(factor.levels[code]) for code in codes.tolist()]
    labels = {code: format_levels(factor, np.array([code])) for code in np.unique(codes).tolist()}
    return [labels[code] for code in codes.tolist()]


def _label_runs(factor: Factor, bands: Ints, merge: bool) -> Ints:
    """Number a factor's levels, giving neighbouring ranges with the same bands one number."""
    starts = np.ones(len(bands), np.bool_)
    if merge and factor.cuts is not None:
        count, flat = len(factor.cuts) + 1, bands.reshape(len(bands), -1)
        starts[1:count] = (flat[1:count] != flat[: count - 1]).any(axis=1)
    return np.cumsum(starts) - 1


def _make_cell_conditions(effect: LevelEffect, first: Ints, last: Ints) -> Fields:
    """Columns for each variable; from the second on, their names end in its number."""
    corners = np.unravel_index(first, effect.shape), np.unravel_index(last, effect.shape)
    return {
        name + f"_{axis + 1}" * bool(axis): column
        for axis, parts in enumerate(zip(effect.factors, *corners, strict=True))
        for name, column in _make_conditions(*parts).items()
    }


def _make_conditions(factor: Factor, first: Ints, last: Ints) -> Fields:
    """The conditions that match the levels from `first` to `last`."""
    is_missing = factor.has_missing & (last == len(factor.levels) - 1)
    low = high = np.full(len(first), np.nan)
    levels = np.fromiter(factor.levels, object)[first]
    if factor.cuts is not None:
        padding = [np.nan] * (len(factor.levels) - factor.chain_size)
        low = np.array([-np.inf, *factor.starts, *padding])[first]
        high = np.array([*factor.starts, np.inf, *padding])[last]
    is_other = np.array([isinstance(level, str) and level == OTHER_LEVEL for level in levels])
    match = np.where(is_missing, "missing", "level" if factor.cuts is None else "range")
    match = np.where((match == "range") & (first >= factor.chain_size), "special", match)
    return {
        "variable": get_lookup_name(factor.variable),
        "match": np.where(is_other, "other", match),
        "level": np.where((first == last) & ~is_other, levels, np.array(None)),
        "low": low,
        "high": high,
    }


def find_level_code(factor: Factor, level: object) -> int:
    if factor.cuts is not None and is_number(to_label(level)) and level not in factor.special:
        number = validate_finite_number(factor.name, level)
        return int(np.searchsorted(factor.starts, number, side="right"))
    code = factor._code_of.get(to_label(level)) if isinstance(level, Hashable) else None
    return factor.find(level) if code is None else code


def validate_finite_number(name: str, value: object) -> float:
    if not is_number(number := to_label(value)) or not np.isfinite(number):
        raise InputError(f"A value of {name!r} must be a finite number, not {value!r}.")
    return float(number)
