"""Hold a column at one value or at its mean, so that no rating reads it."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from smurfpy.arrays import Floats, to_dense
from smurfpy.data.table import Table
from smurfpy.design.effects import NO_REFERENCE
from smurfpy.design.factors import Factor
from smurfpy.exceptions import InputError
from smurfpy.formula.evaluator import VariableEvaluator
from smurfpy.tariffs.edits import find_entries, validate_weights
from smurfpy.tariffs.evidence import Evidence
from smurfpy.tariffs.factor_extraction import deduplicate_ratings
from smurfpy.tariffs.rating import (
    Curve,
    Rating,
    Slopes,
    Steps,
    find_level_code,
    make_cell_effect,
    renumber_keys,
    validate_finite_number,
)


def compute_constant(rating: Rating, at: object) -> float:
    """The value that replaces a whole rating: that of the band `at`, or the weighted mean."""
    if at is not None:
        if isinstance(rating, Curve) and not isinstance(at, str):
            return float(
                np.interp(validate_finite_number(rating.name, at), rating.knots, rating.values)
            )
        if isinstance(rating, Slopes):
            raise InputError(f"{rating.name!r} reads several columns. Drop one of them by name.")
        return float(rating.values[find_entries(rating, at)[0]])
    evidence, values = rating.get_evidence(), rating.values
    if not rating.has_effect:
        return 0.0
    if isinstance(rating, Slopes):
        validate_weights(rating, np.abs(evidence.number) + 1, "at")
        return float((evidence.number - rating.effect.means) @ (values / rating.units))
    if isinstance(rating, Curve):
        numbers = np.where(np.isnan(evidence.number), rating.knots, evidence.number)
        values = np.interp(numbers, rating.knots, values)
    weights = validate_weights(rating, evidence.weight, "at")
    return float(np.log(np.average(np.exp(values), weights=weights)))


def drop_column(
    ratings: Sequence[Rating], column: str, at: object
) -> tuple[tuple[Rating, ...], float]:
    """The ratings without `column`, and the constant that the base rate absorbs."""
    dropper, kept, shift = _ColumnDropper(ratings, column, at), [], 0.0
    for rating in ratings:
        remainder, constant = dropper.drop(rating) if column in rating.column_names else (rating, 0)
        kept += [remainder] if remainder else []
        shift += constant
    return deduplicate_ratings(kept), shift


class _ColumnDropper:
    def __init__(self, ratings: Sequence[Rating], column: str, at: object) -> None:
        self.column, self.at = column, at
        # Weighted by the main effect, an interaction's mean times the main effect's mean is the
        # mean of their product.
        self.main_weights: dict[Hashable, Floats] = {
            rating.factors[0].levels: rating.get_evidence().weight * np.exp(rating.values)
            for rating in ratings
            if isinstance(rating, Steps)
            and rating.column_names == [column]
            and len(rating.factors) == 1
        }

    def drop(self, rating: Rating) -> tuple[Rating | None, float]:
        """What remains of the rating, and a constant."""
        if not rating.has_effect:
            return None, 0.0
        if rating.column_names == [self.column]:
            is_lookup = isinstance(rating, Steps) and [v.code for v in rating.variables] == [None]
            if (
                self.at is None
                or is_lookup
                or (isinstance(rating, Curve) and isinstance(self.at, str))
            ):
                return None, compute_constant(rating, self.at)
            effect, coefficients, constant = rating.to_effect()
            return None, effect.compute_contribution(self._make_row(), coefficients)[0] + constant
        if isinstance(rating, Slopes):
            return self._drop_from_slopes(rating)
        if not isinstance(rating, Steps):
            raise self._make_error(rating)
        return self._drop_from_steps(rating), 0.0

    def _make_row(self) -> VariableEvaluator:
        return VariableEvaluator(Table.from_data({self.column: [self.at]}))

    def _make_error(self, rating: Rating) -> InputError:
        return InputError(
            f"{self.column!r} cannot be separated from the other columns of {rating.name!r}. "
            f"Call drop_factor({rating.name!r}) first, or fit without that term."
        )

    def _find_axis(self, rating: Rating, factors: Sequence[Factor]) -> int:
        axes = [i for i, factor in enumerate(factors) if self.column in factor.variable.columns]
        if len(axes) != 1 or len(factors[axes[0]].variable.columns) > 1:
            raise self._make_error(rating)
        return axes[0]

    def _compute_shares(self, rating: Rating, factor: Factor, weights: Floats) -> Floats:
        """Each level's share in the result; `weights` serve if there is no main effect."""
        if self.at is not None:
            is_plain = factor.variable.code is None
            code = (
                find_level_code(factor, self.at) if is_plain else factor.encode(self._make_row())[0]
            )
            return np.equal(np.arange(len(factor.levels)), code).astype(float)
        weights = validate_weights(rating, self.main_weights.get(factor.levels, weights), "at")
        return weights / weights.sum()

    def _drop_from_steps(self, steps: Steps) -> Steps:
        axis = self._find_axis(steps, steps.factors)

        def reshape(array: Floats) -> Floats:
            grid = np.moveaxis(array.reshape(steps.effect.shape), axis, -1)
            return grid.reshape(-1, grid.shape[-1])

        old = steps.get_evidence()
        shares = self._compute_shares(steps, steps.factors[axis], reshape(old.weight).sum(axis=0))
        if self.at is None:
            values = np.log((np.exp(reshape(steps.values)) * shares).sum(axis=1))
        else:
            values = reshape(steps.values)[:, shares.argmax()]
        bands = renumber_keys(reshape(steps.bands)[:, shares > 0], values)
        names = ("exposure", "observed", "fitted", "weight")
        totals = {name: reshape(getattr(old, name)).sum(axis=1) for name in names}
        evidence = steps.evidence and Evidence.from_columns(len(values), **totals)
        factors = steps.factors[:axis] + steps.factors[axis + 1 :]
        has_reference = all(factor.reference != NO_REFERENCE for factor in factors)
        unseen_value = None if has_reference else steps.unseen_value
        name = f"{':'.join(factor.name for factor in factors)} (from {steps.name})"
        return Steps(name, values, evidence, factors, bands, 0, unseen_value)

    def _drop_from_slopes(self, slopes: Slopes) -> tuple[Rating | None, float]:
        effect, by = slopes.effect, slopes.effect.by
        if slopes.is_block:
            is_dropped = np.equal(np.array(effect.variables[0].columns), self.column)
            return slopes.select(~is_dropped), self.drop(slopes.select(is_dropped))[1]
        if by is None:
            raise self._make_error(slopes)
        columns = {name for variable in effect.variables for name in variable.columns}
        grid = (slopes.values / slopes.units).reshape(*by.shape, -1)
        if columns == {self.column} and not any(
            self.column in f.variable.columns for f in by.factors
        ):
            if self.at is None:
                raise InputError(f"{slopes.name!r} has no mean of {self.column!r}. Pass at=.")
            values = (grid @ to_dense(effect.read_values(self._make_row()))[0]).ravel()
            name, unseen_value = (
                f"{by.name} (from {slopes.name})",
                None if by.has_reference else 0.0,
            )
            return Steps(
                name, values, None, by.factors, np.arange(len(values)), 0, unseen_value
            ), 0.0
        if self.column in columns:
            raise self._make_error(slopes)
        axis = self._find_axis(slopes, by.factors)
        shares = self._compute_shares(slopes, by.factors[axis], np.full(by.shape[axis], np.nan))
        factors = by.factors[:axis] + by.factors[axis + 1 :]
        averages = np.tensordot(shares, grid, (0, axis)).ravel()
        units, distances = slopes.units[: len(averages)], slopes.max_distance[: len(averages)]
        variables = (*effect.variables, *(factor.variable for factor in factors))
        name = f"{':'.join(variable.name for variable in variables)} (from {slopes.name})"
        names = ("",) * len(averages) if factors else slopes.columns
        by = make_cell_effect(name, factors) if factors else None
        effect = replace(effect, name=name, names=names, by=by)
        return Slopes(name, averages * units, None, effect, slopes.columns, units, distances), 0.0
