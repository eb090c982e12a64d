"""Choose the bands of all the tables, by weighted least squares on the fit's linear predictor.

A sweep re-segments each table against what the others leave, at a penalty for each row. The
penalty falls until the budget is exceeded. Pruning then merges the bands that a joint refit
misses least, which also removes the overlap of correlated variables, grids and their margins.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf

import numpy as np
from scipy import linalg

from smurfpy.arrays import Floats, Ints
from smurfpy.matrix.matrix import make_indicator
from smurfpy.runtime.jit import kernel
from smurfpy.tariffs.budget.axes import Axis, BandTable
from smurfpy.tariffs.budget.layout import (
    Layout,
    Partition,
    compute_normal_equations,
    sum_coefficients,
)
from smurfpy.tariffs.budget.rows import SearchSample
from smurfpy.tariffs.budget.segmentation import (
    EXPOSURE,
    MIN_WEIGHT,
    TARGET,
    WEIGHT,
    compute_score,
    segment_axis,
)

MAX_ROWS = 2_000  # the normal equations are dense
_MAX_PRUNED_ROWS = 200  # above it only excess rows are pruned, since each merge needs a new inverse
_MIN_PENALTY = 1e-6  # as a share of the target's variance
_EMPTY_WEIGHT = 10 * MIN_WEIGHT
_START_BANDS = 8
_PENALTY_RATIO = 0.7  # between consecutive sweeps
_MAX_EXCESS_ROWS = 30  # over the budget, in a sweep that looks for rows to exchange

type Option = tuple[float, Partition]  # a score and the partition that has it


@dataclass(frozen=True, eq=False)
class Solution:
    """The least-squares fit of a layout."""

    layout: Layout
    gram: Floats
    right_side: Floats

    @cached_property
    def covariance(self) -> Floats:
        return np.asarray(linalg.cho_solve(self._factor, np.eye(len(self.gram))))

    @cached_property
    def coefficients(self) -> Floats:
        return np.asarray(linalg.cho_solve(self._factor, self.right_side))

    @property
    def score(self) -> float:
        return float(self.coefficients @ self.right_side)

    @cached_property
    def _factor(self) -> tuple[Floats, bool]:
        return self.layout.factor_gram(self.gram)

    def coarsen(self, table: BandTable, partition: Partition) -> Solution:
        layout = self.layout.replace_partition(table, partition)
        merge = make_indicator(self.layout.map_columns(table, partition), layout.row_count + 1).T
        return Solution(layout, merge @ (merge @ self.gram).T, merge @ self.right_side)


class BandSearch:
    """
    Parameters
    ----------
    limits : the most rows of single tables.
    exposures : each table's occupied cells and their exact shares of the exposure, which are
        needed only with `min_exposure`.
    """

    def __init__(
        self,
        axes: Sequence[Axis],
        tables: Sequence[BandTable],
        sample: SearchSample,
        limits: Mapping[BandTable, int],
        min_exposure: float,
        exposures: Mapping[BandTable, tuple[Ints, Floats]],
    ) -> None:
        self.axes, self.sample, self.limits, self.exposures = axes, sample, limits, exposures
        self.tables = sorted(tables, key=lambda table: len(table.axes))
        self.min_exposure = max(min_exposure * (1 - 1e-13), MIN_WEIGHT)
        self.target = sample.target - sample.weights @ sample.target
        self.variance = float(sample.weights @ self.target**2)
        self.main_tables = {table.axes[0]: table for table in tables if len(table.axes) == 1}
        self._steps = [(self.variance / 8, self._solve(Layout({})))]

    def find_layout(self, max_rows: int) -> Layout:
        max_rows = min(max_rows, MAX_ROWS)
        finest = {
            t: Partition(tuple(np.arange(self.axes[a].size) for a in t.axes)) for t in self.tables
        }
        layout = Layout(
            {table: partition for table, partition in finest.items() if partition.size > 1}
        )
        if layout.row_count <= max_rows and all(self._is_allowed(*item) for item in finest.items()):
            return layout
        penalty, solution = self._grow(max_rows)
        if solution.layout.row_count <= max_rows:
            return solution.layout
        best = self._fit_budget(solution, penalty, max_rows)
        for multiplier in (1.0, 0.4) if max_rows <= _MAX_PRUNED_ROWS else ():
            larger = self._sweep(best, multiplier * penalty, max_rows + _MAX_EXCESS_ROWS)
            best = max(best, self._fit_budget(larger, penalty, max_rows), key=lambda s: s.score)
        return best.layout

    def _grow(self, max_rows: int) -> tuple[float, Solution]:
        """The first step of the penalty path that reaches `max_rows`, or its last."""
        min_gain, index = _MIN_PENALTY * self.variance, 0
        while True:
            penalty, solution = self._steps[index]
            row_count = solution.layout.row_count
            if row_count > max_rows + _MAX_EXCESS_ROWS:
                previous = self._steps[index - 1][1]
                return penalty, self._sweep(previous, penalty, max_rows + _MAX_EXCESS_ROWS)
            if row_count > max_rows or min(penalty, self.variance - solution.score) <= min_gain:
                return penalty, solution
            index += 1
            if index == len(self._steps):
                penalty *= _PENALTY_RATIO
                solution = self._sweep(solution, penalty, MAX_ROWS)
                if solution.layout.row_count <= _MAX_PRUNED_ROWS:
                    solution = self._prune(solution, MAX_ROWS, penalty)
                self._steps.append((penalty, solution))

    def _fit_budget(self, solution: Solution, penalty: float, max_rows: int) -> Solution:
        """Prune to `max_rows`, move the cuts, and spend any rows that are left."""
        solution = self._sweep(self._prune(solution, max_rows, 0.0), 0.0, None)
        while (spare_count := max_rows - solution.layout.row_count) > 0:
            residual, values = self._compute_residual(solution)
            gain, layout = _MIN_PENALTY * self.variance, None
            for table in self.tables:
                current = self._get_partition(solution.layout, table)
                partial = residual + self._compute_contribution(table, current, values.get(table))
                limit = current.row_count + spare_count
                options = self._list_options(table, current, partial, penalty / 4, limit)
                for score, partition in options[1:]:
                    added_count = partition.row_count - current.row_count
                    if added_count > 0 and (ratio := (score - options[0][0]) / added_count) > gain:
                        gain, layout = ratio, solution.layout.replace_partition(table, partition)
            larger = solution if layout is None else self._solve(layout)
            if larger.layout.row_count <= solution.layout.row_count:
                break
            solution = larger
        return solution

    def _solve(self, layout: Layout) -> Solution:
        columns, weights = layout.find_columns(self.sample.codes), self.sample.weights
        size = layout.row_count + 1
        equations = compute_normal_equations(columns, size, weights, weights * self.target)
        return self._enforce_directions(Solution(layout, *equations))

    def _enforce_directions(self, solution: Solution) -> Solution:
        while merge := next(
            solution.layout.find_violations(self.axes, solution.coefficients), None
        ):
            solution = solution.coarsen(*merge)
        return solution

    def _compute_residual(self, solution: Solution) -> tuple[Floats, dict[BandTable, Floats]]:
        """The residual of each row, and the values of each table's cells."""
        columns = solution.layout.find_columns(self.sample.codes)
        values = {table: solution.coefficients[s] for table, s in solution.layout.slices.items()}
        return self.target - sum_coefficients(columns, solution.coefficients), values

    def _get_partition(self, layout: Layout, table: BandTable) -> Partition:
        return layout.partitions.get(table) or self._make_single_band(table)

    def _make_single_band(self, table: BandTable) -> Partition:
        return Partition(tuple(np.zeros(self.axes[axis].size, np.int64) for axis in table.axes))

    def _find_cells(self, table: BandTable, partition: Partition) -> Ints:
        return partition.find_cells([self.sample.codes[axis] for axis in table.axes])

    def _compute_contribution(
        self, table: BandTable, partition: Partition, values: Floats | None
    ) -> Floats | float:
        return 0.0 if values is None else values.take(self._find_cells(table, partition))

    def _sweep(self, solution: Solution, penalty: float, max_rows: int | None) -> Solution:
        """Re-segment each table in turn. Without `max_rows`, no table gains rows."""
        layout, weights = solution.layout, self.sample.weights
        residual, values = self._compute_residual(solution)
        for table in self.tables if max_rows else list(layout.partitions):
            current = self._get_partition(layout, table)
            residual = residual + self._compute_contribution(table, current, values.get(table))
            limit = current.row_count + max((max_rows or 0) - layout.row_count, 0)
            options = self._list_options(table, current, residual, penalty, limit)
            partition = max(options, key=lambda o: o[0] - penalty * o[1].row_count)[1]
            layout = layout.replace_partition(table, partition)
            if partition.size > 1:
                cells = self._find_cells(table, partition)
                totals = np.bincount(cells, weights, partition.size) + MIN_WEIGHT
                means = np.bincount(cells, weights * residual, partition.size) / totals
                residual -= means.take(cells)
        return self._solve(layout)

    def _list_options(
        self, table: BandTable, start: Partition, partial: Floats, penalty: float, limit: int
    ) -> list[Option]:
        """Allowed partitions near `start` with at most `limit` rows. `start` is first, if allowed.

        A grid is segmented along one axis at a time, each time from the best at `penalty`.
        """
        limit = min(limit, self.limits.get(table, limit))
        partial = self._remove_parent_effects(table, partial)
        single = float(self.sample.weights @ partial) ** 2, self._make_single_band(table)
        options, current = [single], start
        if limit < 2:
            return options
        if start.size == 1 and len(table.axes) > 1:
            current = self._split_grid(table, start, partial)
        for position in np.argsort(current.shape, kind="stable").tolist():
            axis, count = self.axes[table.axes[position]], current.shape[position]
            sums = self._sum_atoms(table, current, position, partial)
            if current is start and start.size <= limit and self._has_valid_shape(table, start):
                score = compute_score(sums, start.bands[position], self.min_exposure)
                options = [(score, start), single] if score > -inf else options
            last = min(count + max(count // 2, 3), limit // sums.shape[2])
            counts = range(max(min(count - 3, last), 1), last + 1)
            groupings = segment_axis(axis, sums, self.min_exposure, counts, table.direction)
            found = [(score, current.replace_bands(position, bands)) for score, bands in groupings]
            if found := [option for option in found if self._has_valid_shape(table, option[1])]:
                current = max(found, key=lambda option: option[0] - penalty * option[1].size)[1]
                options += found
        return options

    def _split_grid(self, table: BandTable, single: Partition, partial: Floats) -> Partition:
        """Two bands on the smallest axis, chosen against provisional bands of the others."""
        position = int(np.argmin([self.axes[axis].size for axis in table.axes]))
        provisional = Partition(tuple(map(self._make_provisional_bands, table.axes)))
        sums = self._sum_atoms(table, provisional, position, partial)
        sums[WEIGHT] += MIN_WEIGHT  # provisional cells may be empty
        for _, bands in segment_axis(self.axes[table.axes[position]], sums, 0.0, range(2, 3)):
            return single.replace_bands(position, bands)
        return single

    def _has_valid_shape(self, table: BandTable, partition: Partition) -> bool:
        """A grid must not reduce to a variable that has its own table."""
        varying = [axis for axis, n in zip(table.axes, partition.shape, strict=True) if n > 1]
        return len(varying) > 1 or (
            len(varying) == 1 and self.main_tables.get(varying[0], table) is table
        )

    def _is_allowed(self, table: BandTable, partition: Partition) -> bool:
        if partition.size > self.limits.get(table, MAX_ROWS):
            return False
        sums = self._sum_atoms(table, partition, 0, self.target)
        return compute_score(sums, partition.bands[0], self.min_exposure) > -inf

    def _make_provisional_bands(self, index: int) -> Ints:
        axis = self.axes[index]
        if axis.factor.is_ordered:
            return np.arange(axis.size) * min(_START_BANDS, axis.size) // axis.size
        weights = np.bincount(self.sample.codes[index], self.sample.weights, axis.size)
        return np.minimum(np.argsort(np.argsort(-weights)), 3 * _START_BANDS)

    def _remove_parent_effects(self, table: BandTable, partial: Floats) -> Floats:
        """Keep make:model from absorbing make, by which a new model is priced."""
        factor, weights = self.axes[table.axes[0]].factor, self.sample.weights
        for index in self.main_tables if len(table.axes) == 1 and factor.cuts is None else ():
            parent = self.axes[index].factor
            if parent.cuts is None and {*parent.variable.columns} < {*factor.variable.columns}:
                codes = self.sample.codes[index]
                means = np.bincount(codes, weights * partial) / (
                    np.bincount(codes, weights) + MIN_WEIGHT
                )
                partial = partial - means[codes]
        return partial

    def _sum_atoms(
        self, table: BandTable, partition: Partition, position: int, partial: Floats
    ) -> Floats:
        """The sums that `segment_axis` takes for one axis."""
        axis, sample = self.axes[table.axes[position]], self.sample
        others = partition.replace_bands(position, np.zeros(axis.size, np.int64))
        sums = np.zeros((3, axis.size, others.size))
        cells = self._find_cells(table, others) if len(table.axes) > 1 else np.zeros(0, np.int64)
        atoms = sample.codes[table.axes[position]]
        _add_rows(atoms, cells, sample.weights, partial, sums)
        sums[EXPOSURE] = sums[WEIGHT]
        if table in self.exposures:
            codes, exposure = self.exposures[table]
            cells = codes[position].astype(np.int64) * others.size + others.find_cells(list(codes))
            sums[EXPOSURE].flat = np.bincount(cells, exposure, sums[EXPOSURE].size)
        if len(table.axes) == 1 and axis.effects is not None:
            # A label without rows goes to the band that suits its own effect.
            weights, targets = sums[WEIGHT, :, 0], sums[TARGET, :, 0]
            effects = axis.effects + targets.sum() - weights @ axis.effects
            added = _EMPTY_WEIGHT * (weights == 0)
            targets += added * effects
            weights += added
        return sums

    def _prune(self, solution: Solution, max_rows: int, penalty: float) -> Solution:
        """Merge bands until `max_rows` remain, and while a row gains less than `penalty`."""
        while solution.layout.partitions:
            excess = solution.layout.row_count - max_rows
            merges = (
                (loss / min(saved_count, excess if excess > 0 else inf), table, merge)
                for table, partition in solution.layout.partitions.items()
                for loss, saved_count, merge in self._list_merges(solution, table, partition)
            )
            ratio, table, merge = min(merges, key=lambda item: item[0])
            if excess <= 0 and ratio >= penalty:
                break
            partition = solution.layout.partitions[table]
            coarser = partition.merge_bands(*merge) if merge else self._make_single_band(table)
            solution = self._enforce_directions(solution.coarsen(table, coarser))
        return solution

    def _list_merges(
        self, solution: Solution, table: BandTable, partition: Partition
    ) -> Iterator[tuple[float, int, tuple[int, int, int] | None]]:
        """The loss of score, rows saved and arguments of the best merge on each axis.

        None stands for dropping the table. A loss is a Wald statistic, so it allows for a refit.
        """
        columns = solution.layout.slices[table]
        values, covariance = solution.coefficients[columns], solution.covariance[columns, columns]
        cells = np.arange(partition.size).reshape(partition.shape)

        def compute_losses(left: Ints, right: Ints) -> Floats:
            def take_block(rows: Ints, columns: Ints) -> Floats:
                return covariance[rows[:, :, None], columns[:, None, :]]

            variances = take_block(left, left) + take_block(right, right)
            variances -= take_block(left, right) + take_block(right, left)
            differences = (values[left] - values[right])[:, :, None]
            return (differences * np.linalg.solve(variances, differences)).sum(axis=(1, 2))

        others = np.arange(1, partition.size)[None]
        yield float(compute_losses(others, 0 * others)[0]), partition.size, None
        for position, count in enumerate(partition.shape):
            if count < 2 or (
                count == 2
                and not self._has_valid_shape(table, partition.merge_bands(position, 0, 1))
            ):
                continue
            rows = np.moveaxis(cells, position, 0).reshape(count, -1)
            low, high = _list_pairs(self.axes[table.axes[position]], partition.bands[position])
            if len(low):
                losses = compute_losses(rows[low], rows[high])
                best = losses.argmin()
                yield (
                    float(losses[best]),
                    rows.shape[1],
                    (position, int(low[best]), int(high[best])),
                )


def _list_pairs(axis: Axis, bands: Ints) -> tuple[Ints, ...]:
    """The lower and higher band of each pair that may merge."""
    count, core_count = bands.max() + 1, bands[: axis.core_size].max() + 1
    is_adjacent = np.ones((count, count), np.bool_)
    if axis.edges is not None:
        is_adjacent[:core_count, :core_count] = False
        head, tail = bands[axis.edges].T
        is_adjacent[head, tail] = is_adjacent[tail, head] = True
    elif axis.factor.is_ordered:
        is_adjacent[:core_count, :core_count] = np.eye(core_count, k=1)
    return np.nonzero(np.triu(is_adjacent, 1))


@kernel
def _add_rows(atoms: Ints, cells: Ints, weights: Floats, partial: Floats, sums: Floats) -> None:
    """`cells` is empty for a one-way table."""
    for row in range(len(atoms)):
        atom, cell = np.uint32(atoms[row]), np.uint32(cells[row] if len(cells) else 0)
        sums[WEIGHT, atom, cell] += weights[row]
        sums[TARGET, atom, cell] += weights[row] * partial[row]
