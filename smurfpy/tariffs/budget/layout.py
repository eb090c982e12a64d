"""Which atoms share a band in each table, and the normal equations of those bands."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
from scipy import linalg

from smurfpy.arrays import Floats, Ints
from smurfpy.runtime.jit import kernel
from smurfpy.tariffs.budget.axes import Axis, BandTable
from smurfpy.tariffs.budget.segmentation import MIN_WEIGHT

# Tables overlap, if only in their constants. The ridge, relative to each band's weight, leaves
# what they share in the intercept and then in the one-way tables.
_RIDGE, _GRID_RIDGE = 1e-8, 1e-5


@dataclass(frozen=True, eq=False)
class Partition:
    """For each axis of a table, the band of each atom. Bands ascend along an ordered axis."""

    bands: tuple[Ints, ...]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(int(bands.max()) + 1 for bands in self.bands)

    @cached_property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def row_count(self) -> int:
        """What the table adds to the tariff, which omits a single band."""
        return self.size * (self.size > 1)

    def replace_bands(self, position: int, bands: Ints) -> Partition:
        return Partition((*self.bands[:position], bands, *self.bands[position + 1 :]))

    def find_cells(self, codes: Sequence[Ints]) -> Ints:
        """The cell of each row, from its atoms on the table's axes."""
        cells = None
        for bands, count, atoms in zip(self.bands, self.shape, codes, strict=True):
            if count > 1:
                cells = bands.take(atoms) if cells is None else cells * count + bands.take(atoms)
        return np.zeros(len(codes[0]), np.int64) if cells is None else cells

    def merge_bands(self, position: int, low: int, high: int) -> Partition:
        """Merge the band `high` of one axis into the lower-numbered band `low`."""
        bands = self.bands[position]
        return self.replace_bands(position, np.where(bands == high, low, bands - (bands > high)))

    def map_cells(self, coarser: Partition) -> Ints:
        """The cell of `coarser` that contains each cell."""
        examples = (np.unique(bands, return_index=True)[1] for bands in self.bands)
        codes = [grid.ravel() for grid in np.meshgrid(*examples, indexing="ij")]
        return coarser.find_cells(codes)


@dataclass(frozen=True, eq=False)
class Layout:
    """The partitions of the tables that have several bands. Column 0 is the intercept's."""

    partitions: Mapping[BandTable, Partition]

    @cached_property
    def slices(self) -> dict[BandTable, slice]:
        bounds = np.cumsum([1, *(partition.size for partition in self.partitions.values())])
        return {table: slice(*bounds[i : i + 2]) for i, table in enumerate(self.partitions)}

    @property
    def row_count(self) -> int:
        return sum(partition.size for partition in self.partitions.values())

    def replace_partition(self, table: BandTable, partition: Partition) -> Layout:
        partitions = {**self.partitions, table: partition}
        return Layout({key: value for key, value in partitions.items() if value.size > 1})

    def find_columns(self, codes: Ints) -> Ints:
        """Each row's column in the intercept and in each table: tables + 1 by rows."""
        columns = np.zeros((len(self.partitions) + 1, codes.shape[1]), np.int32)
        for row, (table, partition) in zip(columns[1:], self.partitions.items(), strict=True):
            row[:] = partition.find_cells([codes[axis] for axis in table.axes])
            row += self.slices[table].start
        return columns

    def map_columns(self, table: BandTable, coarser: Partition) -> Ints:
        """Each column's successor when `table` gets the partition `coarser`, or -1."""
        columns, old = np.arange(self.row_count + 1), self.slices[table]
        columns[old.stop :] -= self.partitions[table].size - coarser.row_count
        cells = self.partitions[table].map_cells(coarser)
        columns[old] = old.start + cells if coarser.row_count else -1
        return columns

    def factor_gram(self, gram: Floats) -> tuple[Floats, bool]:
        """The Cholesky factor of `gram` with its ridge, for `scipy.linalg.cho_solve`."""
        ridges = np.zeros(len(gram))
        for table, columns in self.slices.items():
            ridges[columns] = _RIDGE if len(table.axes) == 1 else _GRID_RIDGE
        diagonal = ridges * (gram.diagonal() + MIN_WEIGHT * gram[0, 0])
        factor: tuple[Floats, bool] = linalg.cho_factor(gram + np.diag(diagonal))
        return factor

    def find_violations(
        self, axes: Sequence[Axis], coefficients: Floats
    ) -> Iterator[tuple[BandTable, Partition]]:
        """For each table that is not monotone as required, a merge of its worst pair of bands."""
        for table, partition in self.partitions.items():
            if table.direction:
                count = partition.bands[0][axes[table.axes[0]].core_size - 1] + 1
                steps = table.direction * np.diff(coefficients[self.slices[table]][:count])
                if steps.min(initial=0.0) < 0:
                    band = int(steps.argmin())
                    yield table, partition.merge_bands(0, band, band + 1)


def compute_normal_equations(
    columns: Ints, size: int, weights: Floats, scores: Floats
) -> tuple[Floats, Floats]:
    """X' diag(weights) X and X' scores, where X has ones at `Layout.find_columns`."""
    half, right_side = np.zeros((size, size)), np.zeros(size)
    _add_normal_equations(columns, weights, scores, half, right_side)
    return half + np.triu(half, 1).T, right_side


@kernel
def _add_normal_equations(
    columns: Ints, weights: Floats, scores: Floats, half: Floats, right_side: Floats
) -> None:
    current = np.empty(len(columns), np.uint32)
    for row in range(len(weights)):
        weight = weights[row]
        for second in range(len(columns)):
            column = current[second] = np.uint32(columns[second, row])
            right_side[column] += scores[row]
            for first in range(second + 1):
                half[current[first], column] += weight


@kernel
def sum_coefficients(columns: Ints, coefficients: Floats) -> Floats:
    """X b, where X has ones at `Layout.find_columns`."""
    total = np.zeros(columns.shape[1])
    for table in range(len(columns)):
        for row in range(len(total)):
            total[row] += coefficients[np.uint32(columns[table, row])]
    return total
