"""The bands of a fit: sets of levels that share a value, and their readable labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import cast

import numpy as np
import pandas as pd

from smurfpy.arrays import Floats, Ints
from smurfpy.data.column import to_label
from smurfpy.design.design import Design
from smurfpy.design.effects import CurveEffect, LevelEffect
from smurfpy.design.factors import Factor
from smurfpy.design.terms.term import Term
from smurfpy.penalties.edges import label_ties

_MAX_LABEL_LENGTH = 40


@dataclass(frozen=True, eq=False)
class Bands:
    """One effect's cells, grouped. Bands are numbered in the order of their first cells.

    Attributes
    ----------
    effect_index : in `Design.effects`.
    band_of_cell, cell_values : an entry for each cell.
    """

    effect_index: int
    term: Term
    effect: LevelEffect
    column_slice: slice
    band_of_cell: Ints
    cell_values: Floats

    @property
    def cells(self) -> list[Ints]:
        """The cells of each band."""
        return group_cells(self.band_of_cell)

    @property
    def first_cells(self) -> Ints:
        return np.unique(self.band_of_cell, return_index=True)[1]

    @property
    def values(self) -> Floats:
        return self.cell_values[self.first_cells]

    @property
    def labels(self) -> list[str]:
        return [format_cells(self.effect, cells) for cells in self.cells]

    def total(self, by_cell: Floats) -> Floats:
        return np.bincount(self.band_of_cell, by_cell).astype(float)


def group_cells(band_of_cell: Ints) -> list[Ints]:
    """The cells of each band, in ascending order."""
    order = np.argsort(band_of_cell, kind="stable")
    return np.split(order, np.cumsum(np.bincount(band_of_cell))[:-1])


def find_bands(design: Design, coefficients: Floats) -> list[Bands]:
    """The bands of every effect that has levels."""
    effect_groups = []
    for index, (term, effect, column_slice) in enumerate(design.effects):
        if not isinstance(effect, LevelEffect):
            continue
        values, edges = effect.coding @ coefficients[column_slice], term.neighbours()
        # Cells that the design or a selecting penalty fixes at 0 form one band, adjacent or not.
        zero_cells = (
            np.flatnonzero(values == 0) if edges is None else np.flatnonzero(~term.reported())
        )
        if term.is_unpenalised:
            zero_cells = zero_cells[:0]
        pairs = np.column_stack([zero_cells[:-1], zero_cells[1:]])
        low, high = (pairs if edges is None else np.vstack([edges, pairs])).T.copy()
        bands = label_ties(high, low, values, np.zeros(len(values), np.bool_))
        effect_groups.append(Bands(index, term, effect, column_slice, bands, values))
    return effect_groups


@dataclass(frozen=True, eq=False)
class Pieces:
    """A curve's straight pieces: the knots where they meet or end, and each one's first column."""

    effect_index: int
    term: Term
    effect: CurveEffect
    knots: Floats
    columns: Ints
    slopes: Floats

    @property
    def labels(self) -> list[str]:
        ends = _format_bounds(tuple(self.knots.tolist()))
        return [f"slope {low} to {high}" for low, high in pairwise(ends)]


def find_pieces(design: Design, coefficients: Floats) -> list[Pieces]:
    """The pieces of every curve."""
    effect_groups = []
    for index, (term, effect, column_slice) in enumerate(design.effects):
        if isinstance(effect, CurveEffect):
            starts = np.flatnonzero(np.diff(coefficients[column_slice], prepend=np.nan) != 0)
            knots, columns = np.array(effect.knots)[[*starts, -1]], column_slice.start + starts
            effect_groups.append(Pieces(index, term, effect, knots, columns, coefficients[columns]))
    return effect_groups


def make_clusters_frame(
    bands: Sequence[Bands], totals: dict[int, Floats], curves: Sequence[Pieces]
) -> pd.DataFrame:
    """A row for each band of the terms that merge levels."""
    rows = [
        (
            b.term.label,
            name,
            tuple(map(b.effect.cell_label, cells.tolist())),
            count,
            exposure,
            value + 0.0,
        )
        for b in bands
        if b.term.neighbours() is not None
        for name, cells, count, exposure, value in zip(
            b.labels,
            b.cells,
            b.total(totals[b.effect_index][:, 0]),
            b.total(totals[b.effect_index][:, 1]),
            b.values,
            strict=True,
        )
    ]
    rows += [
        (curve.term.label, name, ends, np.nan, np.nan, slope + 0.0)
        for curve in curves
        for name, ends, slope in zip(
            curve.labels, pairwise(curve.knots.tolist()), curve.slopes, strict=True
        )
    ]
    return pd.DataFrame(rows, columns=["term", "band", "levels", "rows", "exposure", "coefficient"])


def format_cells(effect: LevelEffect, cells: Ints) -> str:
    if len(effect.factors) == 1:
        return format_levels(effect.factors[0], cells)
    codes = [np.unique(axis) for axis in np.unravel_index(cells, effect.shape)]
    product_label = " x ".join(map(format_levels, effect.factors, codes, strict=True))
    if len(cells) == np.prod([len(axis) for axis in codes]):
        return product_label
    first = " x ".join(map(str, cast("tuple[object, ...]", effect.cell_label(int(cells[0])))))
    return f"{len(cells)} cells from {first}"


def format_levels(factor: Factor, codes: Ints) -> str:
    """Such as ``18-21``, ``65+`` or ``north, east``. The codes must be sorted."""
    count = len(factor.levels) - factor.has_missing - len(factor.special)
    if len(codes) == len(factor.levels) > 1:
        return "all"
    known = codes[codes < count]
    if factor.is_ordered and len(known):
        runs = np.split(known, np.flatnonzero(np.diff(known) > 1) + 1)
        names = [_format_run(factor, int(run[0]), int(run[-1])) for run in runs]
    else:
        names = [str(factor.levels[code]) for code in known[:_MAX_LABEL_LENGTH]]
        names += [""] * (len(known) - len(names))
    for code in codes[codes >= count].tolist():
        names.append(str(factor.levels[code]) + " (special)" * (code < count + len(factor.special)))
    shown = max(
        1, int(np.searchsorted(np.cumsum([len(name) + 2 for name in names]), _MAX_LABEL_LENGTH))
    )
    return ", ".join(names[:shown]) + f" and {len(names) - shown} more" * (shown < len(names))


def _format_run(factor: Factor, first: int, last: int) -> str:
    if not factor.cuts or factor.value_range is None:
        ends = dict.fromkeys(str(factor.levels[code]) for code in (first, last))
        return (", " if last - first == 1 else " to ").join(ends)
    bounds = (factor.value_range[0], *factor.cuts)
    texts = _format_bounds(bounds)
    if last == len(factor.cuts):
        return format_interval(texts[first], None)
    low, high = to_label(bounds[first]), to_label(bounds[last + 1])
    if factor.is_whole and isinstance(low, int) and isinstance(high, int) and low < high:
        return str(low) if high - low == 1 else f"{low}{'-' if low >= 0 else ' to '}{high - 1}"
    return format_interval(texts[first] if first else None, texts[last + 1])


def format_interval(low: str | None, high: str | None) -> str:
    """The label of a band of numbers; None marks an unbounded side."""
    if high is None:
        return "all" if low is None else f"{low}+"
    return f"<{high}" if low is None else f"[{low}, {high})"


@lru_cache(maxsize=64)
def _format_bounds(bounds: tuple[float, ...]) -> tuple[str, ...]:
    """Six digits, or as many more as keep each within a hundredth of the way to the next."""
    distinct, index = np.unique(bounds, return_inverse=True)
    gaps = np.diff(distinct, prepend=-np.inf, append=np.inf)
    tolerances = np.minimum(gaps[:-1], gaps[1:])[index] / 100
    return tuple(map(_format_bound, map(to_label, bounds), tolerances, strict=True))


def _format_bound(bound: float, error: float) -> str:
    if isinstance(bound, int):
        return str(bound)
    rounded = (float(f"{bound:.{digits}g}") for digits in range(6, 18))
    return str(to_label(next(value for value in rounded if abs(value - bound) <= error)))
