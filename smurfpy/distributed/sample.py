"""Training rows that are encoded, and stay, where their partitions are."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np
import pandas as pd

from smurfpy.arrays import Floats, Ints
from smurfpy.data.table import Table
from smurfpy.design.design import Design
from smurfpy.design.sample import LazySplit, Sample, encode_sample, validate_response_varies
from smurfpy.design.specification import WHICH, PredictionKind, Specification
from smurfpy.distributed.cluster import Traffic
from smurfpy.distributed.encoding import fit_design
from smurfpy.distributed.fold_assignment import Labelled, assign_folds
from smurfpy.distributed.ranges import add_training_ranges
from smurfpy.distributed.row_selection import PartitionSummary, Selector
from smurfpy.distributed.rows import Mapped, PartitionedRows
from smurfpy.distributed.source import DaskSeries, Source, make_lazy_series
from smurfpy.distributed.task_payloads import Call
from smurfpy.exceptions import DataError, InputError, validate_choice
from smurfpy.families.family import Family
from smurfpy.formula.variables import Environment
from smurfpy.losses.rows import Batch
from smurfpy.tuning.folds import SplitOptions


@dataclass(frozen=True)
class Encoder:
    """Makes of one partition the sample that it would be in memory, under a frozen design."""

    selector: Selector
    design: Design

    def encode_partition(self, table: Table) -> Sample | None:
        selected = self.selector(table)
        return None if selected is None else encode_sample(self.design, table, *selected)


class PartitionedSample(Sample):
    """Values for each row come as Dask Series, which read the frame again when computed."""

    def __init__(self, source: Source, encoder: Encoder, summary: PartitionSummary) -> None:
        self.source, self.encoder, self.summary = source, encoder, summary
        payloads = source.hold(_encode, encoder, summary.partition_sizes)
        filled = [payloads[index] for index in np.flatnonzero(summary.partition_sizes)]
        vars(self).update(
            rows=PartitionedRows(source.cluster, filled), ignored=range(summary.ignored)
        )

    @classmethod
    def fit_encoding(
        cls, source: Source, selector: Selector, caller: Environment, family: Family, response: str
    ) -> PartitionedSample:
        """Freeze a design on the usable rows in all the partitions, and encode them."""
        summary = PartitionSummary.from_source(source, selector)
        validate_response_varies(summary.extremes, summary.partition_sizes.sum(), response, family)
        with source.hide_row_counts():
            design = fit_design(source, selector, summary.examples, caller)
        design = add_training_ranges(design, source, selector)
        return cls(source, Encoder(selector, design.orient_constraints(family)), summary)

    @property
    def row_count(self) -> int:
        return int(self.summary.partition_sizes.sum())

    @property
    def dropped(self) -> int:
        return self.summary.total - self.row_count - self.summary.ignored

    @property
    def traffic(self) -> Traffic:
        return self.source.cluster.traffic

    def __getattr__(self, name: str) -> NoReturn:
        if name in Sample.__dataclass_fields__:
            raise InputError(
                "This needs the training rows in one process, and those of a Dask frame stay on "
                "the workers. Pass it a pandas frame, such as data.sample(frac=0.01).compute()."
            )
        raise AttributeError(name)

    def series(self, parts: Iterable[Floats], ignored: Floats | float) -> DaskSeries:
        assert isinstance(parts, Mapped)
        return self._make_series(_compute_series, parts.call, ignored)

    def predict(
        self, specification: Specification, coefficients: Floats, which: PredictionKind
    ) -> DaskSeries:
        validate_choice("which", which, WHICH)
        return self._make_series(Sample.predict, specification, coefficients, which)

    def _split_unrepeated_rows(self, options: SplitOptions) -> list[LazySplit]:
        assert isinstance(self.rows, PartitionedRows)
        return assign_folds(self.rows, self.row_count, self.read_labelled_rows, options)

    def read_labelled_rows(self, name: str) -> PartitionedRows[Labelled]:
        """Each batch with its values of a column.

        Both come from one reading of a partition, since a second may order the rows otherwise,
        and with one more column Dask may divide them otherwise.
        """
        payloads = self.source.add_column(name).hold(_encode_labelled, self.encoder, name)
        rows = PartitionedRows[Labelled](self.source.cluster, payloads)
        _validate_row_count(rows.sum(_count_rows), self.row_count)
        return rows

    def _make_series(self, function: Callable[..., pd.Series], *args: object) -> DaskSeries:
        return make_lazy_series(self.source.chosen, _apply_to_sample, self.encoder, function, args)

    def __repr__(self) -> str:
        partition_count = len(self.summary.partition_sizes)
        return f"<PartitionedSample: {self.row_count} rows in {partition_count} partitions>"


def _encode(table: Table, index: int, encoder: Encoder, partition_sizes: Ints) -> list[Batch]:
    sample, before = encoder.encode_partition(table), int(partition_sizes[:index].sum())
    _validate_row_count(sample.row_count if sample else 0, partition_sizes[index])
    if sample is None or not sample.row_count:
        return []
    return list(sample.rows.map(lambda batch: replace(batch, start=before + batch.start)))


def _encode_labelled(table: Table, index: int, encoder: Encoder, name: str) -> list[Labelled]:
    sample = encoder.encode_partition(table)
    if sample is None or not sample.row_count:
        return []
    column = table.get_column(name).iloc[sample.used].reset_index(drop=True)
    return list(sample.rows.map(lambda b: (b, column.iloc[b.start : b.start + b.matrix.row_count])))


def _count_rows(item: Labelled) -> int:
    return len(item[1])


def _validate_row_count(row_count: int, expected: int) -> None:
    if row_count != expected:
        raise DataError(
            "The Dask frame has changed since it was first read. It must give the same rows each "
            "time: fix its random state, or persist() it."
        )


def _compute_series(sample: Sample, call: Call, ignored: float) -> pd.Series:
    return sample.series(sample.rows.map(call.load()), ignored)


def _apply_to_sample(
    partition: pd.DataFrame,
    encoder: Encoder,
    function: Callable[..., pd.Series],
    args: tuple[object, ...],
) -> pd.Series:
    """NaN for dropped rows, since Dask takes a mapped partition to keep its length."""
    values = np.full(len(partition), np.nan)
    if sample := encoder.encode_partition(Table(partition)):
        values[sample.kept] = function(sample, *args)
    return pd.Series(values, partition.index)
