"""Convert a fit's effects to rating factors."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from smurfpy.arrays import Floats, Ints, Matrixlike
from smurfpy.design.design import Design
from smurfpy.design.effects import CurveEffect, FixedEffect, LevelEffect, NumericEffect
from smurfpy.estimation.fit_state import FitState
from smurfpy.estimation.totals import divide_totals, sum_by_group
from smurfpy.exceptions import InputError, format_values, suggest_match
from smurfpy.tariffs.edits import merge_equal_neighbours
from smurfpy.tariffs.evidence import FIT_FIELDS, TOTAL_FIELDS, Evidence
from smurfpy.tariffs.rating import ERROR, USED, Curve, Rating, Slopes, Steps, renumber_keys

type Bases = Mapping[str, object] | None


class FactorExtractor:
    """The effects of a penalised fit or its refit, beside those of the other fit.

    Attributes
    ----------
    ratings : one for each of the design's effects, each 0 at its base.
    intercept : the linear predictor where every rating is at its base.
    """

    def __init__(self, state: FitState, base: Bases = None, refit: bool = True) -> None:
        self.state, self.design = state, state.specification.design
        self.refit = state.reestimation if refit or state.is_refit else None
        unknown = np.full(self.design.column_count, np.nan)
        refitted = unknown if self.refit is None else state.refit.coefficients
        columns = state.coefficients, state.penalised.coefficients, refitted, unknown
        self.coefficients = np.column_stack(columns)
        self.is_unknown = np.isnan(self.coefficients[0])
        names = make_rating_names(self.design)
        bases = validate_bases(base, names)
        self.ratings: list[Rating] = []
        self.fixed_ratings = list(map(_convert_fixed_effect, self.design.fixed))
        self.intercept = float(state.coefficients[0])
        for index, (name, (_, effect, column_slice)) in enumerate(
            zip(names, self.design.effects, strict=True)
        ):
            arguments = column_slice, bases.get(name)
            if isinstance(effect, LevelEffect):
                rating, shift = self._extract_steps(name, index, effect, *arguments)
            elif isinstance(effect, CurveEffect):
                rating, shift = self._extract_curve(name, index, effect, *arguments)
            else:
                assert isinstance(effect, NumericEffect)
                rating, shift = self._extract_slopes(name, effect, *arguments)
            self.ratings.append(rating)
            self.intercept += shift

    def estimate(self, combinations: Matrixlike, column_slice: slice) -> Floats:
        """A row of `Rating.estimates` for each combination of the columns in `column_slice`."""
        estimates = combinations @ self.coefficients[column_slice]
        estimates[:, self.is_unknown] = np.nan
        estimates[:, ERROR] = self.compute_errors(combinations, column_slice)
        return estimates

    def compute_errors(self, combinations: Matrixlike, column_slice: slice) -> Floats:
        """The refit's standard errors of combinations of the columns in `column_slice`."""
        rows = sparse.csr_array(combinations)
        if self.refit is None or not rows.nnz:
            return np.full(rows.shape[0], np.nan if self.refit is None else 0.0)
        entries = rows.data, rows.indices + column_slice.start, rows.indptr
        padded = sparse.csr_array(entries, shape=(rows.shape[0], self.design.column_count))
        return self.refit.compute_standard_errors(padded)

    def _extract_steps(
        self, name: str, index: int, effect: LevelEffect, column_slice: slice, base: object
    ) -> tuple[Rating, float]:
        fit_bands = next(b for b in self.state.penalised.bands if b.effect_index == index)
        estimates = effect.coding @ self.coefficients[column_slice]
        estimates[:, self.is_unknown] = np.nan
        bands: Ints = renumber_keys(fit_bands.band_of_cell, *np.nan_to_num(estimates[:, :ERROR]).T)
        fitted = self.state.totals.tariff[f"fitted {index}"]
        totals = np.column_stack([self.state.totals.reported_cells[index][:, 1:3], fitted])
        unseen = None if effect.has_reference else 0.0
        steps = Steps(name, *_split_estimates(estimates, totals), effect.factors, bands, 0, unseen)
        steps.get_evidence().largest[:] = self.state.totals.tariff.get(f"largest {index}", np.nan)
        steps, shift = steps.rebase(base)
        first = np.unique(bands, return_index=True)[1]
        base_cells = np.full(len(first), first[bands[steps.base]])
        contrasts = effect.coding[first] - effect.coding[base_cells]
        steps.get_evidence().error[:] = self.compute_errors(contrasts, column_slice)[bands]
        return steps, shift

    def _extract_slopes(
        self, name: str, effect: NumericEffect, column_slice: slice, base: object
    ) -> tuple[Rating, float]:
        number_count = len(effect.means)
        cells = sparse.eye_array(1) if effect.by is None else effect.by.coding
        means, deviations = (
            self.state.totals.tariff[moment][column_slice].reshape(-1, number_count)
            for moment in ("means", "spreads")
        )
        max_distance = np.tile(2 * np.sqrt((means**2 + deviations**2).sum(axis=0)), cells.shape[0])
        units = np.tile(_choose_units(deviations.max(axis=0, initial=0.0)), cells.shape[0])
        expanded = sparse.kron(cells, sparse.eye_array(number_count), "csr")
        combinations = sparse.diags_array(units) @ expanded
        estimates = self.estimate(combinations, column_slice)
        totals = np.full((len(units), 3), np.nan)
        names = _get_number_names(effect)
        numbers = means[0] + effect.means if effect.by is None else totals[:, 0]
        parts = _split_estimates(estimates, totals, number=numbers)
        slopes = Slopes(name, *parts, effect, names, units, max_distance)
        return slopes.rebase(base)

    def _extract_curve(
        self, name: str, index: int, effect: CurveEffect, column_slice: slice, base: object
    ) -> tuple[Rating, float]:
        is_breakpoint = np.diff(np.nan_to_num(self.coefficients[column_slice]), axis=0).any(axis=1)
        is_kept = np.concatenate([[True], is_breakpoint, [True]])[: len(effect.knots)]
        knots = np.array(effect.knots)[is_kept]
        segments = self.state.totals.tariff[f"segments {index}"][1:]
        totals = sum_by_group(np.cumsum(is_kept) - 1, segments.T)
        basis = effect.basis(knots)
        estimates = basis @ self.coefficients[column_slice]
        numbers = divide_totals(totals[:, 3], totals[:, 0])
        parts = _split_estimates(estimates, totals[:, :3], number=numbers)
        curve = Curve(name, *parts, effect.variable, knots)
        curve = replace(
            curve,
            special=effect.special,
            has_missing=effect.has_missing,
            fill_value=effect.fill_value,
        )
        if (largest := self.state.totals.tariff.get(f"largest {index}")) is not None:
            curve.get_evidence().largest[:] = np.maximum.reduceat(
                largest[1:], np.flatnonzero(is_kept)
            )
        curve, shift = curve.rebase(base)
        contrasts = basis - effect.basis(np.array([curve.base]))
        curve.get_evidence().error[:] = self.compute_errors(contrasts, column_slice)
        return curve, shift


def _convert_fixed_effect(fixed: FixedEffect) -> Rating:
    """The inverse of `Rating.to_effect`."""
    effect, coefficients, constant = fixed.effect, fixed.coefficients, fixed.constant
    if isinstance(effect, LevelEffect):
        bands, unseen = np.arange(len(coefficients)), None if effect.has_reference else constant
        values = coefficients + constant
        base = int(np.abs(values).argmin())
        return merge_equal_neighbours(
            Steps(effect.name, values, None, effect.factors, bands, base, unseen)
        )
    if isinstance(effect, CurveEffect):
        knots, off_curve = (
            np.array(effect.knots),
            (effect.special, effect.has_missing, effect.fill_value),
        )
        values = effect.basis(knots) @ coefficients + constant
        base_number = knots[np.abs(values).argmin()]
        return Curve(effect.name, values, None, effect.variable, knots, base_number, *off_curve)
    assert isinstance(effect, NumericEffect)
    # A tenth of the distance over which the log rate changes by 1 stands in for the deviation.
    distances = np.divide(
        1, np.abs(coefficients), out=np.ones(len(coefficients)), where=coefficients != 0
    )
    units, columns = _choose_units(distances / 10), effect.names[: len(effect.means)]
    return Slopes(effect.name, coefficients * units, None, effect, columns, units, distances)


def _split_estimates(
    estimates: Floats, totals: Floats, **others: Floats
) -> tuple[Floats, Evidence]:
    """A rating's values and its evidence."""
    columns = zip((*FIT_FIELDS, *TOTAL_FIELDS), (*estimates.T[1:], *totals.T), strict=True)
    return estimates[:, USED].copy(), Evidence.from_columns(len(totals), **dict(columns), **others)


def make_rating_names(design: Design) -> list[str]:
    """Each effect's name; its term's label where two effects share a name."""
    counts = Counter(effect.name for _, effect, _ in design.effects)
    names = [
        term.label if counts[effect.name] > 1 and len(term.effects) == 1 else effect.name
        for term, effect, _ in design.effects
    ]
    return deduplicate_names(names)


def deduplicate_names(names: Sequence[str]) -> list[str]:
    used_names: dict[str, None] = {}
    for name in names:
        candidate, number = name, 1
        while candidate in used_names:
            number += 1
            candidate = f"{name} #{number}"
        used_names[candidate] = None
    return list(used_names)


def get_factor_index(name: str, names: Sequence[str]) -> int:
    """The index of a rating factor."""
    if name not in names:
        raise InputError(
            f"{name!r} is not one of the factors, {format_values(names, 20)}."
            f"{suggest_match(name, names)}"
        )
    return names.index(name)


def find_rating(name: str, ratings: Sequence[Rating]) -> int:
    """The index of a factor, by its name or by its name without ``C()``."""
    names, aliases = [r.name for r in ratings], [r.display_name for r in ratings]
    if name not in names and aliases.count(name) == 1:
        return aliases.index(name)
    return get_factor_index(name, names)


def validate_bases(base: Bases, names: Sequence[str]) -> Mapping[str, object]:
    if base is not None and not isinstance(base, Mapping):
        raise InputError(f"base must be a dict such as {{'age': 40}}, not {base!r}.")
    for name in base or ():
        get_factor_index(name, names)
    return base or {}


def deduplicate_ratings(ratings: Sequence[Rating]) -> tuple[Rating, ...]:
    """Rename `ratings` so that their names are distinct."""
    names = deduplicate_names([rating.name for rating in ratings])
    return tuple(replace(r, name=name) for r, name in zip(ratings, names, strict=True))


def _choose_units(deviations: Floats) -> Floats:
    """1, or a power of ten where one unit would move the rate by too little or too much to read."""
    is_readable = (deviations == 0) | ((deviations >= 0.01) & (deviations < 100))
    return 10.0 ** np.floor(np.log10(np.where(is_readable, 1.0, deviations)))


def _get_number_names(effect: NumericEffect) -> tuple[str, ...]:
    if effect.by is None:
        return effect.names
    name, number_count = ":".join(variable.name for variable in effect.variables), len(effect.means)
    if number_count == 1:
        return (name,)
    level = effect.by.names[0]
    names = effect.names[:number_count]
    return tuple(name.removeprefix(f"{level}:").removesuffix(f":{level}") for name in names)
