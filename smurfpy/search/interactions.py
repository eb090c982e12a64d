"""Rank pairs of variables by what their interaction adds to a fit on held-out rows.

Each pair gets one shrunken scoring step from the fit, computed from sums over its grid's cells.
The step is orthogonal to both main effects, so what a penalty left of those counts for nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, combinations

import numpy as np
import pandas as pd

from smurfpy import limits
from smurfpy.arrays import ColumnLike, Floats, Ints
from smurfpy.estimation.fit_state import FitState
from smurfpy.exceptions import InputError, format_count, validate_count
from smurfpy.families.family import Family
from smurfpy.losses.rows import Batch
from smurfpy.runtime.progress import Progress
from smurfpy.runtime.threads import thread_map
from smurfpy.search.grid_axes import (
    MAX_PLAIN_LEVELS,
    Axis,
    AxisCatalog,
    find_crossed_columns,
    format_grid_term,
)
from smurfpy.search.pair_screening import PairScreen
from smurfpy.tuning.folds import Split, SplitOptions, Splitter
from smurfpy.tuning.repeats import select_test, split_repeated_rows

_MAX_SHAPES = 500
_BANDS_BESIDE_LARGE = 4  # keeps the grid of a map and a number quick to fit
_MIN_Z_SCORE = 2.0  # standard errors


@dataclass(frozen=True, eq=False, repr=False)
class Interactions:
    """Pairs of variables, ranked by the held-out gain of their interaction.

    Attributes
    ----------
    table : DataFrame
        A row for each pair, best first: `first` and `second`; the `gain`, which is the fall in
        held-out deviance; its standard error `se`; whether it is `clear`, at over two standard
        errors; and the `term` to add.
    """

    table: pd.DataFrame
    _formula: str | None

    @property
    def terms(self) -> list[str]:
        """The terms whose gain is clear, best first."""
        return self.table["term"][self.table["clear"]].tolist()

    @property
    def formula(self) -> str:
        """The model's formula with `terms` added."""
        if self._formula is None:
            raise InputError("A model of arrays has no formula: add smurfpy.term('fused', [a, b]).")
        return self._formula

    def _format_headline(self) -> str:
        return f"{len(self.terms)} of {format_count(len(self.table), 'pair')} with a clear gain"

    def __repr__(self) -> str:
        best = self.table.head(10).to_string(max_colwidth=60, float_format="{:.4g}".format)
        return f"<Interactions: {self._format_headline()}>" + f"\n{best}" * bool(len(self.table))

    def _repr_html_(self) -> str:
        return f"<p>{self._format_headline()}.</p>{self.table.head(10)._repr_html_()}"


def search_interactions(
    state: FitState,
    among: str | Sequence[str] | None,
    bins: int,
    folds: object,
    groups: ColumnLike | None,
    seed: int,
    progress: bool,
) -> Interactions:
    """See `Exploration.interactions`."""
    sample, specification = state.get_training().sample, state.specification
    bins = validate_count("bins", bins, minimum=2)
    axes = AxisCatalog(specification, state.coefficients, sample)
    crossed = find_crossed_columns(specification.design)
    pairs = {
        pair: grid
        for pair in combinations(axes.select_names(among), 2)
        if (grid := _make_grid(axes, pair, bins, crossed))
    }
    scorer = _build_scorer(state, folds, groups, seed)
    with Progress("Scoring pairs", len(pairs), progress) as bar:

        def score_grid(grid: tuple[Axis, Axis]) -> tuple[float, float]:
            estimate = scorer.gain(*grid)
            bar.advance()
            return estimate

        gains, errors = np.reshape(list(thread_map(score_grid, list(pairs.values()))), (-1, 2)).T
    frame = pd.DataFrame(list(pairs), columns=["first", "second"]).assign(
        gain=gains,
        se=errors,
        clear=gains > _MIN_Z_SCORE * errors,
        term=[format_grid_term(*grid) for grid in pairs.values()],
    )
    ranked = frame.sort_values("gain", ascending=False, kind="stable", ignore_index=True)
    clear = ranked[ranked["clear"]]
    grids = [pairs[pair] for pair in zip(clear["first"], clear["second"], strict=True)]
    return Interactions(ranked, axes.extend_formula(chain(*grids), clear["term"]))


def _build_scorer(state: FitState, folds: object, groups: ColumnLike | None, seed: int) -> _Scorer:
    sample, family = state.get_training().sample, state.specification.family
    numbered = sample.rows.derive(_number_rows)
    group_codes, parts = None, [numbered]
    if split := split_repeated_rows(
        numbered, family, SplitOptions(folds=folds, groups=groups, seed=seed)
    ):
        parts = [split[0].derive(select_test, fold) for fold in range(split[1])]
    vectors = [
        [*map(np.concatenate, zip(*rows.map(_get_row_arrays, state.coefficients), strict=True))]
        for rows in parts
    ]
    indices, y, weights, repeats, predictor = map(np.concatenate, zip(*vectors, strict=True))
    if split:
        fold_ids = np.repeat(np.arange(len(parts)), [len(part[0]) for part in vectors])
        splits = [Split(fold_ids != fold, fold_ids == fold) for fold in range(len(parts))]
    else:
        splitter = Splitter(sample.table, sample.used, y, groups, seed)
        splits, group_codes = splitter.folds(folds), splitter.groups
    rows = indices if split else slice(None)
    return _Scorer(family, rows, y, weights, np.maximum(repeats, 1), predictor, splits, group_codes)


def _number_rows(batch: Batch) -> Batch:
    """`cells` follows the rows through a split, so it can carry their indices."""
    return replace(batch, cells={0: batch.start + np.arange(batch.matrix.row_count)})


def _get_row_arrays(batch: Batch, coefficients: Floats) -> tuple[Floats, ...]:
    predictor = batch.compute_predictor(coefficients)
    return batch.cells[0], batch.y, batch.weights, batch.freq_weights, predictor


def _make_grid(
    axes: AxisCatalog, names: tuple[str, str], bins: int, crossed: list[set[str]]
) -> tuple[Axis, Axis] | None:
    """The pair's axes, unless the model has their interaction or could not hold it."""
    first, second = (axes.get(name, bins) for name in names)
    if any(a.size > max(bins + 1, MAX_PLAIN_LEVELS) for a in (first, second)):
        first, second = (axes.get(name, min(bins, _BANDS_BESIDE_LARGE)) for name in names)
    first_columns, second_columns = (set(axis.factor.variable.columns) for axis in (first, second))
    is_new = not first_columns & second_columns and not any(
        first_columns | second_columns <= columns for columns in crossed
    )
    edges = sum(
        (a.size * (a.size - 1) // 2 if a.edges is None else len(a.edges)) * b.size
        for a, b in ((first, second), (second, first))
    )
    is_within_limits = (
        first.size * second.size <= limits.MAX_GRID_CELLS and edges <= limits.MAX_EDGES
    )
    return (
        (first, second)
        if is_new and is_within_limits and min(first.size, second.size) > 1
        else None
    )


class _Scorer:
    """The rows' scores and information at the current fit, and their folds."""

    def __init__(
        self,
        family: Family,
        rows: Ints | slice,
        y: Floats,
        weights: Floats,
        repeats: Floats,
        predictor: Floats,
        splits: list[Split],
        groups: Ints | None,
    ) -> None:
        self.family, self.y, self.weights, self.predictor = family, y, weights, predictor
        self.rows, self.repeats = rows, repeats if groups is None else np.ones(groups.max() + 1)
        self.mean, self.rate = family.mean(predictor), family.compute_mean_slope(predictor)
        self.deviances, self.groups = family.compute_unit_deviance(y, self.mean), groups
        score_weights = weights * self.rate / np.maximum(family.variance(self.mean), 1e-300)
        self.scores, self.information = score_weights * (y - self.mean), score_weights * self.rate
        self.dispersion = max(np.sum(self._sum_by_unit(self.scores) ** 2 / self.repeats), 1e-300)
        self.dispersion /= self.information.sum()
        # Rows with the same role in every split form a stratum, which for plain folds is a fold.
        self.strata = np.zeros(len(y), np.int64)
        for split in splits:
            self.strata = pd.factorize(4 * self.strata + 2 * split.train + split.test)[0]
        member = np.zeros(self.strata.max() + 1, np.int64)
        member[self.strata] = np.arange(len(y))
        self.trains = np.array([split.train[member] for split in splits], float)
        tests = np.array([split.test[member] for split in splits], float)
        self.tests = tests.T * (tests.cumsum(axis=0) == 1).T  # a row is scored once
        self.fractions = self.trains @ np.bincount(self.strata, self.information)
        self.fractions /= self.information.sum()

    def gain(self, first: Axis, second: Axis) -> tuple[float, float]:
        """The fall in held-out deviance, and its standard error."""
        first, second = (first, second) if first.size >= second.size else (second, first)
        size, count = first.size * second.size, len(self.tests)
        cells = (first.codes.astype(np.int64) * second.size + second.codes)[self.rows]
        information = np.bincount(cells, self.information, size)
        cells += self.strata * size
        scores = np.bincount(cells, self.scores, count * size).reshape(count, size)
        grid = information.reshape(first.size, second.size)
        screen = PairScreen.from_shapes(_make_product_shapes(first, second), grid)
        folds = zip(self.trains @ scores, self.fractions, strict=True)
        steps = self.tests @ [screen.compute_step(s, self.dispersion, f) for s, f in folds]
        if not steps.any():
            return 0.0, 0.0
        gains = self._sum_by_unit(self._compute_row_gains(steps.ravel()[cells]))
        deviations = gains / self.repeats - gains.sum() / self.repeats.sum()
        return float(gains.sum()), float(np.sqrt(self.repeats @ deviations**2))

    def _compute_row_gains(self, steps: Floats) -> Floats:
        # A step overshoots where the inverse link curves away, so the tangent caps it.
        along, tangent = self.family.mean(self.predictor + steps) - self.mean, self.rate * steps
        mean = self.mean + np.where(np.abs(along) < np.abs(tangent), along, tangent)
        low, high = self.family.bounds
        mean = np.where((mean > low) & (mean < high), mean, self.mean)
        return self.weights * (self.deviances - self.family.compute_unit_deviance(self.y, mean))

    def _sum_by_unit(self, values: Floats) -> Floats:
        return values if self.groups is None else np.bincount(self.groups, values).astype(float)


def _make_product_shapes(first: Axis, second: Axis) -> Floats:
    """Cells by products of the axes' shapes."""
    across = second.shapes[:, : max(_MAX_SHAPES // first.shapes.shape[1], int(_MAX_SHAPES**0.5))]
    down = first.shapes[:, : _MAX_SHAPES // across.shape[1]]
    return np.kron(down, across)
