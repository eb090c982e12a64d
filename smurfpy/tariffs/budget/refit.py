"""Fit the chosen bands to the original means on all the rows, and make ratings of them."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from scipy import linalg

from smurfpy.arrays import Floats, Ints
from smurfpy.design.factors import NO_REFERENCE, Factor
from smurfpy.estimation.totals import sum_by_group
from smurfpy.exceptions import ConvergenceWarning, warn
from smurfpy.families.family import Family
from smurfpy.losses.rows import Rows
from smurfpy.tariffs.budget.axes import Axis, BandTable, make_number_factor
from smurfpy.tariffs.budget.layout import (
    Layout,
    Partition,
    compute_normal_equations,
    sum_coefficients,
)
from smurfpy.tariffs.budget.rows import EncodedRows, ScoredRows
from smurfpy.tariffs.evidence import TOTAL_FIELDS, Evidence
from smurfpy.tariffs.rating import Steps, renumber_keys

_MAX_ITERATIONS = 100
_TOLERANCE = 1e-11  # of a step's mean squared change in the predictor; the step is still taken

type _Indexed = tuple[EncodedRows, Ints, Floats]  # with their columns and the original means


def compute_curvature(family: Family, weights: Floats, predictor: Floats) -> Floats:
    means = family.mean(predictor)
    return weights * family.compute_mean_slope(predictor) * _compute_ratio(family, means, predictor)


def fit_bands(
    rows: Rows[EncodedRows],
    family: Family,
    axes: Sequence[Axis],
    layout: Layout,
    bounded: Collection[str],
) -> tuple[Layout, Floats]:
    """The coefficients that minimise the deviance from the original means.

    Bands that would break a monotone constraint are merged, so the layout may shrink. A table with
    a source in `bounded` takes the means of its sources, which lie within their bounds.
    """
    partitions = dict(layout.partitions)
    bounded_tables = [t for t in partitions if any(r.name in bounded for r in t.sources)]
    fixed = Layout({table: partitions.pop(table) for table in bounded_tables})
    layout = Layout(partitions)
    means = np.zeros(fixed.row_count + 1)
    if fixed.partitions:
        totals, weights = rows.sum(_sum_own_effects, fixed).T
        means[1:] = totals[1:] / weights[1:]
        rows = rows.derive(_subtract_bands, fixed, means)
    while True:
        coefficients = _minimise_deviance(rows.derive(_index_rows, family, layout), family, layout)
        merges = list(layout.find_violations(axes, coefficients))
        if not merges:
            partitions = {**layout.partitions, **fixed.partitions}
            return Layout(partitions), np.append(coefficients, means[1:])
        for merge in merges:
            layout = layout.replace_partition(*merge)


def _sum_own_effects(rows: EncodedRows, layout: Layout) -> Floats:
    """For each column, the weighted sum of its table's sources, and the weight."""
    totals = np.zeros((layout.row_count + 1, 2))
    for table, columns in zip(layout.partitions, layout.find_columns(rows.codes)[1:], strict=True):
        effects = rows.source.sum_ratings(table.sources)
        totals += sum_by_group(columns, [rows.curvature * effects, rows.curvature], len(totals))
    return totals


def _subtract_bands(rows: EncodedRows, layout: Layout, coefficients: Floats) -> EncodedRows:
    fixed = sum_coefficients(layout.find_columns(rows.codes), coefficients)
    return replace(rows, target=rows.target - fixed)


def _index_rows(rows: EncodedRows, family: Family, layout: Layout) -> _Indexed:
    return rows, layout.find_columns(rows.codes), family.mean(rows.source.predictor)


def _minimise_deviance(rows: Rows[_Indexed], family: Family, layout: Layout) -> Floats:
    """Fisher scoring, from the least-squares fit to the original predictor."""
    size = layout.row_count + 1
    gram, right_side = rows.sum(_sum_least_squares, size)
    coefficients: Floats = linalg.cho_solve(layout.factor_gram(gram), right_side)
    step, previous = np.zeros(size), np.inf
    for _ in range(_MAX_ITERATIONS):
        gram, gradient, deviance = rows.sum(_sum_scores, family, coefficients + step)
        if not deviance <= previous + 1e-12 * gram[0, 0]:
            step /= 2
            continue
        coefficients, previous = coefficients + step, deviance
        step = linalg.cho_solve(layout.factor_gram(gram), gradient)
        if step @ gradient <= _TOLERANCE * gram[0, 0]:
            return coefficients + step
    warn(
        f"The refit of the bands did not converge in {_MAX_ITERATIONS} iterations. Compare the "
        "tariff with the fit by validate(), or raise max_bands.",
        ConvergenceWarning,
    )
    return coefficients


def _sum_least_squares(item: _Indexed, size: int) -> tuple[Floats, Floats]:
    rows, columns, _ = item
    return compute_normal_equations(columns, size, rows.curvature, rows.curvature * rows.target)


def _sum_scores(
    item: _Indexed, family: Family, coefficients: Floats
) -> tuple[Floats, Floats, float]:
    rows, columns, original = item
    predictor = rows.source.predictor - rows.target + sum_coefficients(columns, coefficients)
    means, weights = family.mean(predictor), rows.source.weights
    with np.errstate(all="ignore"):
        ratios = weights * _compute_ratio(family, means, predictor)
        curvature = ratios * family.compute_mean_slope(predictor)
        scores = ratios * family.error(original, means, predictor)
        deviance = float(weights @ family.compute_unit_deviance(original, means, predictor))
    return *compute_normal_equations(columns, len(coefficients), curvature, scores), deviance


def _compute_ratio(family: Family, means: Floats, predictor: Floats) -> Floats:
    """The slope of the mean over the variance."""
    slopes = means if family.has_log_link else family.compute_mean_slope(predictor)
    return slopes / np.maximum(family.variance(means, predictor), np.finfo(float).tiny)


def make_ratings(
    rows: Rows[EncodedRows], axes: Sequence[Axis], layout: Layout, coefficients: Floats
) -> list[Steps]:
    """A rating for each table, without evidence. The intercept is left to `balance_ratings`."""
    exposures = rows.sum(_sum_level_exposures, axes)
    in_grids = {axis for table in layout.partitions if len(table.axes) > 1 for axis in table.axes}
    ratings = []
    for table, partition in layout.partitions.items():
        parts = (
            _coarsen_axis(axes[index], bands, exposures[index], index in in_grids)
            for index, bands in zip(table.axes, partition.bands, strict=True)
        )
        factors, level_bands = zip(*parts, strict=True)
        cells = np.ravel_multi_index(np.ix_(*level_bands), partition.shape).ravel()
        values = coefficients[layout.slices[table]]
        unseen = None
        if factors[0].reference == NO_REFERENCE:
            unseen = _compute_unseen_value(axes, table, partition, values, exposures)
        bands = renumber_keys(cells)
        ratings.append(Steps(table.name, values[cells], None, factors, bands, 0, unseen))
    return ratings


def _sum_level_exposures(rows: EncodedRows, axes: Sequence[Axis]) -> tuple[Floats, ...]:
    source = rows.source
    return tuple(
        sum_by_group(axis.encode_levels(source), [source.exposure], len(axis.atoms))[:, 0]
        for axis in axes
    )


def _coarsen_axis(
    axis: Axis, bands: Ints, exposure: Floats, is_in_grid: bool
) -> tuple[Factor, Ints]:
    """The axis as a factor with no unused cuts, and the band of each of its levels."""
    factor, bands = axis.factor, bands[axis.atoms]
    levels = np.arange(len(bands))
    if factor.cuts is not None:
        is_start = np.append(True, np.diff(bands) != 0) | (levels >= axis.core_size)
        levels, bands = np.cumsum(is_start) - 1, bands[is_start]
        factor = make_number_factor(factor, np.array(factor.cuts)[is_start[1 : axis.core_size]])
    if factor.reference == NO_REFERENCE and not is_in_grid:
        if factor.average_weights and any(factor.average_weights):
            return replace(
                factor, average_weights=tuple((exposure / exposure.sum()).tolist())
            ), bands
        return replace(factor, average_weights=(0.0,) * len(bands)), bands
    # A grid may hold the main effect of its other variable, which an unseen value must keep.
    shares = tuple((np.bincount(levels, exposure) / exposure.sum()).tolist())
    return replace(factor, reference=int(levels[axis.default_level]), average_weights=shares), bands


def _compute_unseen_value(
    axes: Sequence[Axis],
    table: BandTable,
    partition: Partition,
    values: Floats,
    exposures: Sequence[Floats],
) -> float:
    """An unseen value stays as far from the factor's weighted mean as it was."""
    axis = axes[table.axes[0]]
    changes = values[partition.bands[0]] - (0.0 if axis.effects is None else axis.effects)
    return float(np.average(changes[axis.atoms], weights=exposures[table.axes[0]]))


def balance_ratings(
    rows: Rows[EncodedRows], family: Family, ratings: Sequence[Steps], start: float
) -> tuple[list[Steps], float]:
    """The ratings with their totals, and the intercept that restores the original total.

    The ratings score the rows here as the finished tariff will.
    """
    scored = rows.derive(_score_ratings, ratings)
    intercept, total = start, rows.sum(_sum_original_means, family)
    for _ in range(_MAX_ITERATIONS):
        current, slope = scored.sum(_sum_means, family, intercept)
        step = np.log(total / current) * current / slope
        intercept += float(np.clip(step, -2, 2))
        if abs(step) < 1e-8:
            break
    totals = scored.sum(_sum_totals, family, ratings, intercept)
    evidence = (
        Evidence.from_columns(len(sums), **dict(zip(TOTAL_FIELDS, sums.T, strict=True)))
        for sums in totals
    )
    return [replace(r, evidence=e) for r, e in zip(ratings, evidence, strict=True)], intercept


def _score_ratings(rows: EncodedRows, ratings: Sequence[Steps]) -> tuple[ScoredRows, Floats]:
    return rows.source, rows.source.predictor - rows.target + rows.source.sum_ratings(ratings)


def _sum_original_means(rows: EncodedRows, family: Family) -> float:
    return float(rows.source.weights @ family.mean(rows.source.predictor))


def _sum_means(item: tuple[ScoredRows, Floats], family: Family, intercept: float) -> Floats:
    rows, predictor = item[0], item[1] + intercept
    return np.array([family.mean(predictor), family.compute_mean_slope(predictor)]) @ rows.weights


def _sum_totals(
    item: tuple[ScoredRows, Floats], family: Family, ratings: Sequence[Steps], intercept: float
) -> tuple[Floats, ...]:
    """For each rating, its cells by `TOTAL_FIELDS`. Rows with unseen values are in no cell."""
    rows, predictor = item
    columns = rows.exposure, rows.observed, rows.weights * family.mean(predictor + intercept)
    totals = []
    for rating in ratings:
        codes = [factor.encode(rows.evaluator) + np.int64(1) for factor in rating.factors]
        shape = np.add(rating.effect.shape, 1)
        sums = sum_by_group(np.ravel_multi_index(codes, tuple(shape)), columns, shape.prod())
        totals.append(sums.reshape(*shape, -1)[(slice(1, None),) * len(shape)].reshape(-1, 3))
    return tuple(totals)
