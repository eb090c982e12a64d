"""Each variable's distinct values and their row counts, merged over the partitions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from smurfpy.arrays import Floats
from smurfpy.data.column import Column
from smurfpy.data.table import Table
from smurfpy.design.special import find_special
from smurfpy.distributed.cluster import Cluster
from smurfpy.distributed.distribution import Distribution, SortedCounts
from smurfpy.distributed.row_selection import Selector
from smurfpy.distributed.rows import PartitionedRows
from smurfpy.distributed.source import Source, concat
from smurfpy.distributed.task_payloads import Call, PartitionData
from smurfpy.formula.variables import Variable


class ValueCounts(NamedTuple):
    """One row for each distinct value, and one for missing values, in the column's own type."""

    series: pd.Series
    counts: Floats

    @classmethod
    def from_column(cls, values: Column, weights: Floats | None) -> ValueCounts:
        codes, distinct = values.distinct
        slots = codes.astype(np.intp) + 1
        counts = np.bincount(slots, weights, len(distinct) + 1).astype(float)
        member = np.empty(len(counts), np.intp)
        member[slots] = np.arange(len(slots))
        series = values.series.iloc[member[counts > 0]].reset_index(drop=True)
        return cls(series, counts[counts > 0])


class PartitionedValueCounts:
    """The value counts of several variables, taken in one pass and held by the workers."""

    def __init__(self, source: Source, selector: Selector, variables: Sequence[Variable]) -> None:
        self.cluster: Cluster = source.cluster
        self.payloads = source.hold(_count_values, selector, variables)

    def merge_counts(self, max_size: Sequence[int]) -> list[ValueCounts | None]:
        """Each variable's value counts, or None if it has more distinct values than its limit."""
        bounded = self.cluster.apply(Call(_apply_size_limits, max_size), self.payloads)
        return self.cluster.merge(Call(_merge_counts, max_size), bounded).items

    def build_distribution(
        self, index: int, name: str, special: Sequence[float] = ()
    ) -> Distribution:
        """For a number with too many values to merge. It leaves out the values in `special`."""
        counted = self.cluster.apply(Call(_to_sorted_counts, index, name, special), self.payloads)
        return Distribution(self.cluster, counted)

    def count_missing_rows(self, index: int, name: str) -> float:
        selected = self.cluster.apply(Call(_select_variable, index), self.payloads)
        return PartitionedRows[ValueCounts](self.cluster, selected).sum(_count_missing_rows, name)


def _count_values(
    table: Table, index: int, selector: Selector, variables: Sequence[Variable]
) -> list[ValueCounts]:
    if (evaluator := selector.make_evaluator(table)) is None:
        return []
    summaries = []
    for variable in variables:
        values = evaluator.read_column(variable)
        if not evaluator.has_missing_level(variable):
            evaluator.reject_missing(values.name, values.distinct[0] < 0, (), variable.columns)
        summaries.append(ValueCounts.from_column(values, evaluator.row_counts))
    return summaries


def _discard_if_larger(value_counts: ValueCounts, max_size: int) -> ValueCounts | None:
    return value_counts if len(value_counts.counts) <= max_size else None


def _apply_size_limits(payload: PartitionData, max_size: Sequence[int]) -> PartitionData:
    return PartitionData(
        map(_discard_if_larger, payload.items, max_size, strict=False)
    )  # it may be empty


def _merge_counts(payloads: list[PartitionData], max_size: Sequence[int]) -> PartitionData:
    def join(summaries: Sequence[ValueCounts | None], limit: int) -> ValueCounts | None:
        if any(value_counts is None for value_counts in summaries):
            return None
        series, counts = zip(*filter(None, summaries), strict=True)
        merged = ValueCounts.from_column(Column("", concat(series)), np.concatenate(counts))
        return _discard_if_larger(merged, limit)

    by_variable = zip(*(payload.items for payload in payloads if payload.items), strict=True)
    return PartitionData(map(join, by_variable, max_size, strict=False))


def _select_variable(payload: PartitionData, index: int) -> PartitionData:
    return PartitionData(payload.items[index : index + 1], payload)


def _count_missing_rows(value_counts: ValueCounts, name: str) -> float:
    return float(value_counts.counts[Column(name, value_counts.series).find_missing()].sum())


def _to_sorted_counts(
    payload: PartitionData, index: int, name: str, special: Sequence[float]
) -> PartitionData:
    if not payload.items:
        return PartitionData([])
    series, counts = payload.items[index]
    values = Column(name, series)
    codes = values.distinct[0]
    numbers = values.read_distinct_numbers()[codes[codes >= 0]]
    is_ordinary = find_special(numbers, special) < 0
    numbers, counts = numbers[is_ordinary], counts[codes >= 0][is_ordinary]
    return PartitionData([SortedCounts.from_numbers(numbers, counts)] if len(numbers) else [])
