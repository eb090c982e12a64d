"""Which of a partition's rows count, and a few of them from every partition."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from smurfpy.arrays import Floats, Ints
from smurfpy.data.observations import ObservationArrays
from smurfpy.data.table import Table
from smurfpy.design.sample import select_rows, validate_row_count
from smurfpy.design.specification import MissingPolicy
from smurfpy.distributed.source import Source, concat
from smurfpy.formula.evaluator import TrainingEvaluator
from smurfpy.formula.parser import ParsedFormula
from smurfpy.formula.variables import Environment

_EXAMPLE_ROWS = 256


class Selected(NamedTuple):
    """A partition's vectors, the indices of the usable rows, and an evaluator of those rows."""

    vectors: ObservationArrays
    used: Ints
    evaluator: TrainingEvaluator


@dataclass(frozen=True)
class Selector:
    """Applies the model's rules for missing values and rows of no weight to one partition."""

    formula: ParsedFormula
    read_vectors: Callable[[Table], ObservationArrays]
    missing: MissingPolicy

    def __call__(self, table: Table) -> Selected | None:
        """None for an empty partition, whose column types say nothing."""
        if not table.row_count:
            return None
        vectors = self.read_vectors(table)
        used, evaluator = select_rows(self.formula, table, vectors, Environment({}), self.missing)
        return Selected(vectors, np.arange(table.row_count) if used is None else used, evaluator)

    def make_evaluator(self, table: Table) -> TrainingEvaluator | None:
        """An evaluator of the usable rows, if there are any."""
        selected = self(table)
        return selected.evaluator if selected and len(selected.used) else None


def read_every_row(table: Table) -> TrainingEvaluator | None:
    """As `Selector.make_evaluator`, for the response, whose transforms learn from all the rows."""
    once = np.broadcast_to(1.0, table.row_count)
    return LenientEvaluator(table, Environment({}), once, "raise") if table.row_count else None


class LenientEvaluator(TrainingEvaluator):
    """Leaves unusable values for a later pass to report, which sees all the rows."""

    def reject(self, *problem: object, **options: object) -> None:
        pass


class PartitionSummary(NamedTuple):
    """What a first pass finds.

    Attributes
    ----------
    examples : a few usable rows from each partition, for column types and typical sizes.
    partition_sizes : the usable rows in each partition.
    extremes : each partition's minimum and maximum response.
    """

    examples: Table
    partition_sizes: Ints
    ignored: int
    total: int
    extremes: Floats

    @classmethod
    def from_source(cls, source: Source, selector: Selector) -> PartitionSummary:
        summaries = source.collect(_summarise_partition, selector, _get_example_count(source))
        examples, partition_sizes, ignored, totals, extremes = zip(*summaries, strict=True)
        validate_row_count(sum(partition_sizes), sum(totals))
        table = _build_example_table(source, examples)
        return cls(
            table, np.array(partition_sizes), sum(ignored), sum(totals), np.concatenate(extremes)
        )


def collect_examples(source: Source) -> Table:
    """A few rows from each partition, whether they count or not."""
    return _build_example_table(
        source, [rows for (rows,) in source.collect(_take_examples, _get_example_count(source))]
    )


def _get_example_count(source: Source) -> int:
    return max(2, _EXAMPLE_ROWS // len(source.partitions))


def _summarise_partition(
    table: Table, index: int, selector: Selector, count: int
) -> tuple[object, ...]:
    selected = selector(table)
    if selected is None:
        return table.source, 0, 0, 0, np.zeros(0)
    vectors, used, _ = selected
    y = vectors.y[used]
    extremes = np.array([y.min(), y.max()]) if len(y) else y
    examples = table.source.take(used[_space_indices(len(used), count)])
    return examples, len(used), int(vectors.find_ignored_rows().sum()), table.row_count, extremes


def _take_examples(table: Table, index: int, count: int) -> list[pd.DataFrame]:
    return [table.source.take(_space_indices(table.row_count, count))]


def _space_indices(row_count: int, count: int) -> Ints:
    return np.linspace(0, row_count - 1, min(row_count, count)).astype(int)


def _build_example_table(source: Source, pieces: Sequence[pd.DataFrame]) -> Table:
    """The columns that were not read are there too, blank, for hints on misspelt names."""
    rows = concat([piece for piece in pieces if len(piece)] or pieces[:1])
    others = [name for name in source.empty.names if name not in source.names]
    return Table(pd.concat([rows, pd.DataFrame(np.nan, rows.index, others)], axis=1))
