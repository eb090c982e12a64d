"""The sums over training rows that tariffs and effect plots show."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from smurfpy.arrays import Floats, Ints
from smurfpy.design.effects import CurveEffect, Effect, LevelEffect, NumericEffect
from smurfpy.design.specification import Specification
from smurfpy.estimation.problem import Problem
from smurfpy.families.family import Family
from smurfpy.losses import sums
from smurfpy.losses.rows import Batch, Rows
from smurfpy.matrix.factors import add_by_code
from smurfpy.runtime.threads import use_thread_pool

_BINS = 50
_MAX_BINNED_NUMBERS = 24  # each costs a pass over the rows


@dataclass(frozen=True, eq=False)
class Totals:
    """A fit's sums over its training rows, each computed when first read."""

    problem: Problem
    specification: Specification
    coefficients: Floats

    @property
    def cells(self) -> dict[int, Floats]:
        """See `Problem.cell_totals`."""
        with use_thread_pool():
            return self.problem.cell_totals

    @cached_property
    def reported_cells(self) -> dict[int, Floats]:
        """`cells`, with exposure measured as `validate` measures it."""
        if not is_offset_exposure(self.specification.family, self.specification.inputs):
            return self.cells
        updated = {index: totals.copy() for index, totals in self.cells.items()}
        with use_thread_pool():
            exposures = sum_cell_exposures(self.problem.rows, self.specification)
        for index, exposure in exposures.items():
            updated[index][:, sums.CELL_TOTALS.index("exposure")] = exposure
        return updated

    @cached_property
    def tariff(self) -> dict[str, Floats]:
        """See `sum_tariff_totals`."""
        with use_thread_pool():
            return sum_tariff_totals(self.problem.rows, self.specification, self.coefficients)


@dataclass(frozen=True, eq=False, kw_only=True)
class SavedTotals:
    """The values of `Totals` in a loaded model."""

    reported_cells: dict[int, Floats]
    tariff: dict[str, Floats]

    @property
    def cells(self) -> dict[int, Floats]:
        return self.reported_cells


def is_offset_exposure(family: Family, inputs: Mapping[str, object]) -> bool:
    """As in R's habit of offset(log(exposure)), for a total that has no other measure of size."""
    is_total = family.has_log_link and family.name != "Binomial" and (family.power or 0) < 2
    return is_total and "offset" in inputs and not {"exposure", "var_weights"} & inputs.keys()


def is_amount(family: Family) -> bool:
    """Whether the response can be skewed enough for one row to dominate a total."""
    return family.has_log_link and family.power not in (None, 1)


def sum_cell_exposures(rows: Rows[Batch], specification: Specification) -> dict[int, Floats]:
    """The exposure of each cell as `validate` measures it, by the index of its effect."""
    effects = enumerate(effect for _, effect, _ in specification.design.effects)
    sizes = {index: e.coding.shape[0] for index, e in effects if isinstance(e, LevelEffect)}
    uses_offset = is_offset_exposure(specification.family, specification.inputs)
    exposures = rows.sum(_sum_batch_exposures, sizes, uses_offset) if sizes else ()
    return dict(zip(sizes, exposures, strict=True))


def read_offset_exposure(batch: Batch) -> Floats:
    return np.exp(batch.offset if batch.fixed_offset is None else batch.offset - batch.fixed_offset)


def _sum_batch_exposures(
    batch: Batch, sizes: dict[int, int], uses_offset: bool
) -> tuple[Floats, ...]:
    exposure = batch.weights * (read_offset_exposure(batch) if uses_offset else batch.exposure)
    totals = [np.zeros((size, 1)) for size in sizes.values()]
    for index, cell_sums in zip(sizes, totals, strict=True):
        add_by_code(batch.cells[index], exposure.reshape(-1, 1), cell_sums)
    return tuple(cell_sums[:, 0] for cell_sums in totals)


def sum_tariff_totals(
    rows: Rows[Batch], specification: Specification, coefficients: Floats
) -> dict[str, Floats]:
    """Arrays by name, where i is an effect's index in the design.

    ``fitted i`` has the fitted total of each cell. ``edges i`` are even bins of a number, and
    ``bins i`` their exposure, observed and fitted totals and exposure-weighted sum of the number.
    ``segments i`` has the same below, between and above a curve's knots. ``means`` and
    ``spreads`` are the columns' means and standard deviations. For amounts, ``largest i`` has the
    greatest weighted response of one row in each cell or segment.
    """
    design, family = specification.design, specification.family
    uses_offset = is_offset_exposure(family, specification.inputs)
    sizes, scales, totals = {}, {}, {}
    means = standard_deviations = np.zeros(design.column_count)
    if any(isinstance(effect, NumericEffect) for _, effect, _ in design.effects):
        _, first, second = rows.sum(sums.sum_column_moments)
        means = first / first[0]
        standard_deviations = np.sqrt(np.maximum(second / first[0] - means**2, 0.0))
    for index, (_, effect, column_slice) in enumerate(design.effects):
        if isinstance(effect, LevelEffect):
            sizes[index] = effect.coding.shape[0]
        elif isinstance(effect, CurveEffect):
            knots = np.array(effect.knots)
            totals[f"edges {index}"] = edges = make_even_edges(knots[0], knots[-1])
            scales[f"bins {index}"] = column_slice, knots[0], edges[1:-1]
            scales[f"segments {index}"] = column_slice, knots[0], knots
        elif _is_one_number(effect) and len(scales) < _MAX_BINNED_NUMBERS:
            centre, radius = (
                design.centres[column_slice.start],
                4 * standard_deviations[column_slice.start],
            )
            middle = centre + means[column_slice.start]
            totals[f"edges {index}"] = edges = make_even_edges(middle - radius, middle + radius)
            scales[f"bins {index}"] = column_slice, centre, edges[1:-1]
    names = [*(f"fitted {index}" for index in sizes), *scales]
    values = rows.sum(
        _sum_batch_totals, family, coefficients, sizes, list(scales.values()), uses_offset
    )
    if is_amount(family):
        curves = {name.split()[1]: scale for name, scale in scales.items() if "segments" in name}
        parts = rows.map(_find_batch_maxima, len(coefficients), sizes, list(curves.values()))
        maxima = reduce(lambda a, b: list(map(np.maximum, a, b, strict=True)), parts)
        totals |= {f"largest {i}": part for i, part in zip([*sizes, *curves], maxima, strict=True)}
    return (
        totals
        | dict(zip(names, values, strict=True))
        | {"means": means, "spreads": standard_deviations}
    )


def make_even_edges(low: float, high: float) -> Floats:
    """Multiples of a round width, so that integers fall evenly into the bins."""
    min_width = (high - low) / _BINS or 1.0
    widths = 10.0 ** np.floor(np.log10(min_width)) * np.array([1, 2, 5, 10])
    width = widths[np.argmax(widths >= min_width)]
    return width * np.arange(np.floor(low / width), np.floor(high / width) + 2)


def sum_by_group(groups: Ints, columns: Iterable[Floats], count: int = 0) -> Floats:
    """The sum of each column in each group, groups by columns."""
    return np.column_stack([np.bincount(groups, column, count) for column in columns]).astype(float)


def divide_totals(numerator: Floats, denominator: Floats) -> Floats:
    """NaN where there is nothing to divide by."""
    return np.divide(
        numerator, denominator, out=np.full(np.shape(numerator), np.nan), where=denominator != 0
    )


def assign_equal_groups(weights: Floats, count: int) -> Ints:
    """Number consecutive entries into at most `count` groups of about equal weight."""
    middles = (np.cumsum(weights) - weights / 2) / weights.sum()
    # The margin keeps rounding in the sums from deciding an entry that sits on a boundary.
    return np.unique(np.minimum(middles * count + 1e-9, count - 1) // 1, return_inverse=True)[1]


def _is_one_number(effect: Effect) -> bool:
    return isinstance(effect, NumericEffect) and effect.by is None and len(effect.names) == 1


def _sum_batch_totals(
    batch: Batch,
    family: Family,
    coefficients: Floats,
    sizes: dict[int, int],
    scales: list[tuple[slice, float, Floats]],
    uses_offset: bool,
) -> tuple[Floats, ...]:
    weights = batch.weights
    fitted = weights * sums.compute_means(batch, family, coefficients)
    totals = [sum_by_group(batch.cells[i], [fitted], size)[:, 0] for i, size in sizes.items()]
    exposure = weights * (read_offset_exposure(batch) if uses_offset else batch.exposure)
    observed = weights * batch.y
    for column_slice, start, cuts in scales:
        numbers, bins = _assign_bins(batch, len(coefficients), column_slice, start, cuts)
        columns = exposure, observed, fitted, exposure * (numbers + start)
        totals.append(sum_by_group(bins, columns, len(cuts) + 1))
    return tuple(totals)


def _assign_bins(
    batch: Batch, column_count: int, column_slice: slice, start: float, cuts: Floats
) -> tuple[Floats, Ints]:
    """Each row's number less `start`, and its bin."""
    indicator = np.zeros(column_count)
    indicator[column_slice] = 1.0
    numbers = batch.matrix.dot(indicator)
    # The columns give the number back only to rounding.
    margin = 1e-10 * np.ptp(cuts) if len(cuts) else 0.0
    return numbers, np.searchsorted(cuts - start - margin, numbers, side="right")


def _find_batch_maxima(
    batch: Batch,
    column_count: int,
    sizes: dict[int, int],
    scales: list[tuple[slice, float, Floats]],
) -> list[Floats]:
    groups = [(batch.cells[index], size) for index, size in sizes.items()]
    groups += [(_assign_bins(batch, column_count, *s)[1], len(s[2]) + 1) for s in scales]
    maxima = [np.zeros(size) for _, size in groups]
    for largest, (codes, _) in zip(maxima, groups, strict=True):
        np.maximum.at(largest, codes, batch.var_weights * batch.y)
    return maxima
