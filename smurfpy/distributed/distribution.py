"""A number's distinct values and their counts, sorted across the workers and left there.

Exact quantiles need only a few of the values, so only those are fetched.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from smurfpy.arrays import Floats
from smurfpy.design.factors import MAX_DISTINCT_NUMBERS
from smurfpy.distributed.cluster import Cluster, Handle
from smurfpy.distributed.rows import PartitionedRows
from smurfpy.distributed.task_payloads import Call, PartitionData

_RANGE_VALUES = 1 << 21  # distinct values that one task sorts
_PROBES = 32


class SortedCounts(NamedTuple):
    """Increasing numbers and the rows that have each."""

    numbers: Floats
    counts: Floats

    @classmethod
    def from_numbers(cls, numbers: Floats, counts: Floats | None = None) -> SortedCounts:
        if counts is None:
            distinct, rows = np.unique(numbers, return_counts=True)
            return cls(distinct, rows.astype(float))
        distinct, codes = np.unique(numbers, return_inverse=True)
        return cls(distinct, np.bincount(codes, counts, len(distinct)))


class Runs(NamedTuple):
    """Runs of consecutive distinct values: each one's first value, rows and number of values."""

    numbers: Floats
    counts: Floats
    sizes: Floats


class Distribution:
    """Made from payloads that hold one `Counted` each, or nothing."""

    def __init__(self, cluster: Cluster, payloads: list[Handle]) -> None:
        probes = list(PartitionedRows[SortedCounts](cluster, payloads).map(_sample_values))
        values, weights = (np.concatenate(column) for column in zip(*probes, strict=True))
        count = min(len(payloads), 2 + int(weights.sum()) // _RANGE_VALUES)
        order = np.argsort(values)
        marks = np.searchsorted(weights[order].cumsum(), np.arange(1, count) / count * sum(weights))
        bounds = [-np.inf, *np.unique(values[order][marks]).tolist(), np.inf]
        pieces = [
            cluster.apply(Call(_select_range, *bounds[i : i + 2]), payloads)
            for i in range(len(bounds) - 1)
        ]
        self.ranges = PartitionedRows[SortedCounts](
            cluster, cluster.apply(Call(_merge_counts), pieces)
        )
        self._firsts, rows, sizes = np.array(list(self.ranges.map(_get_extent))).T
        self._below = np.column_stack([rows.cumsum() - rows, sizes.cumsum() - sizes])
        self.total, self._size = float(rows.sum()), float(sizes.sum())

    def sum(self, function: Callable[..., Floats], *args: object) -> Floats:
        """The sum over all the rows of ``function(numbers, *args)``, whose last axis is theirs."""
        return self.ranges.sum(_compute_weighted_sum, function, args)

    def find_runs(self, fractions: Floats, edges: Sequence[float] = ()) -> Runs:
        """A summary from which quantile bands and knots come out as from all the values.

        A run begins at each value near one of the fractions of the rows, or of the rows and
        distinct values together; at each edge; at both ends; and at a non-integer if there is one.
        """
        totals = self.total, self._size
        runs = self.ranges.map(_find_runs, self._firsts, self._below, totals, fractions, edges)
        return Runs(*map(np.concatenate, zip(*runs, strict=True)))

    def compute_quantiles(self, fractions: Floats) -> Floats:
        """As numpy's, for counts that are integers."""
        indices = fractions * (self.total - 1)
        runs = self.find_runs(indices / self.total)
        low, high = (
            runs.numbers[np.searchsorted(runs.counts.cumsum(), rounded(indices), side="right")]
            for rounded in (np.floor, np.ceil)
        )
        return low + (high - low) * (indices % 1)


def _sample_values(part: SortedCounts) -> tuple[Floats, Floats]:
    """Evenly spaced values, and how many each stands for."""
    size = len(part.numbers)
    values = part.numbers[:: -(-size // _PROBES)].copy()
    return values, np.full(len(values), size / len(values))


def _select_range(payload: PartitionData, low: float, high: float) -> PartitionData:
    slices = (slice(*np.searchsorted(part.numbers, [low, high])) for part in payload.items)
    return PartitionData(
        SortedCounts(part.numbers[indices], part.counts[indices])
        for part, indices in zip(payload.items, slices, strict=True)
    )


def _merge_counts(payloads: list[PartitionData]) -> PartitionData:
    parts = [part for payload in payloads for part in payload.items]
    united = SortedCounts.from_numbers(*map(np.concatenate, zip(*parts, strict=True)))
    return PartitionData([united] if len(united.numbers) else [])


def _get_extent(part: SortedCounts) -> tuple[float, float, int]:
    return part.numbers[0], part.counts.sum(), len(part.numbers)


def _compute_weighted_sum(
    part: SortedCounts, function: Callable[..., Floats], args: tuple[object, ...]
) -> Floats:
    return np.sum(function(part.numbers, *args) * part.counts, axis=-1)


def _find_runs(
    part: SortedCounts,
    firsts: Floats,
    below: Floats,
    totals: tuple[float, float],
    fractions: Floats,
    edges: Sequence[float],
) -> Runs:
    numbers, counts = part
    size, (rows_before, values_before) = len(numbers), below[np.searchsorted(firsts, numbers[0])]
    rows = (rows_before + counts.cumsum() - counts) / totals[0]
    values = (values_before + np.arange(size)) / totals[1]
    near = np.concatenate(
        [rows.searchsorted(fractions), (rows + values).searchsorted(2 * fractions)]
    )
    starts = [
        (near[:, None] + np.arange(-2, 3)).ravel(),
        numbers.searchsorted(edges),
        np.arange(MAX_DISTINCT_NUMBERS + 1),  # enough to show that the number needs bands
        np.array([size - 1, np.argmax(numbers % 1 != 0)]),
    ]
    first = np.unique(np.clip(np.concatenate(starts), 0, size - 1))
    return Runs(numbers[first], np.add.reduceat(counts, first), np.diff(first, append=size) * 1.0)
