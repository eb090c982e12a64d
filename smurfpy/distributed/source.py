"""Passes over the user's Dask frame, each of which reads its partitions afresh."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import pandas as pd

from smurfpy.data.table import Table
from smurfpy.distributed.cluster import Cluster, Handle
from smurfpy.distributed.task_payloads import Call, PartitionData
from smurfpy.exceptions import DataError, InputError, SmurfError
from smurfpy.runtime.extras import import_extra

# Dask is optional, and its collections follow the interface of pandas.
type DaskFrame = pd.DataFrame
type DaskSeries = pd.Series


class Source:
    """The columns of a Dask frame that a model reads. `empty` has all its columns, and no rows."""

    def __init__(
        self, frame: DaskFrame, names: Iterable[str], cluster: Cluster | None = None
    ) -> None:
        self.frame, self.cluster = frame, cluster or Cluster()
        self.empty = Table(make_empty_frame(frame))
        self.names = list(dict.fromkeys(names))
        self.chosen = frame[[frame.columns[self.empty.get_index(name)] for name in self.names]]
        self.partitions = self.chosen.to_delayed()
        self._merged_error: SmurfError | None = None

    def add_column(self, name: str) -> Source:
        return Source(self.frame, [*self.names, name], self.cluster)

    def hold(self, function: Callable[..., Iterable[object]], *args: object) -> list[Handle]:
        """A `PartitionData` of ``function(table, index, *args)`` for each partition.

        An error about the input is raised here, with its rows counted over the partitions.
        """
        call = Call(_call_or_return_error, function, args, name=function.__name__)
        handles = self.cluster.start(call, self.partitions)
        if errors := self.cluster.merge(
            Call(_concatenate_errors), self.cluster.apply(Call(_get_errors), handles)
        ):
            self._merged_error = _merge_errors(errors)
            raise self._merged_error
        return handles

    @contextmanager
    def hide_row_counts(self) -> Iterator[None]:
        """Around code that reads example rows or value counts, whose counts are not the data's."""
        try:
            yield
        except DataError as error:
            if error is self._merged_error or error.problem is None:
                raise
            raise DataError.from_rows(error.problem, None, error.detail) from None

    def collect[T](self, function: Callable[..., Iterable[T]], *args: object) -> list[list[T]]:
        """As `hold`, but bring the items here."""
        return [payload.items for payload in self.cluster.fetch(self.hold(function, *args))]


def make_empty_frame(frame: DaskFrame) -> pd.DataFrame:
    return import_extra("dask.dataframe.utils", "dask").make_meta(frame)


def validate_column_names(inputs: Mapping[str, object]) -> None:
    """Arrays cannot be matched to the rows of partitions."""
    for role, value in inputs.items():
        if not isinstance(value, str | int | float | np.number | None):
            raise InputError(
                f"With a Dask frame, {role}= must name a column, got "
                f"{type(value).__name__}: add it with data.assign(...)."
            )


def make_lazy_series(
    frame: DaskFrame, function: Callable[..., pd.Series], *args: object
) -> DaskSeries:
    """A Dask Series of ``function(partition, *args)``, which gives floats on some of its index."""
    meta = pd.Series([], make_empty_frame(frame).index, float)
    return frame.map_partitions(Call(function, *args), meta=meta)


def concat[T: (pd.DataFrame, pd.Series)](pieces: Sequence[T]) -> T:
    """Join pandas frames, or Series. Categories that differ between them are united and sorted."""
    try:
        joined = import_extra("dask.dataframe.dispatch", "dask").concat(
            [piece.reset_index(drop=True) for piece in pieces], ignore_index=True
        )
    except TypeError as error:
        raise DataError(
            f"The partitions disagree on a column's categories ({error}). Give it one type, "
            "with astype(pandas.CategoricalDtype(...))."
        ) from None
    if isinstance(joined, pd.Series):
        return _sort_united_categories(joined, pieces)
    for name in joined.select_dtypes("category"):
        joined[name] = _sort_united_categories(joined[name], [piece[name] for piece in pieces])
    return joined


def _sort_united_categories(joined: pd.Series, pieces: Sequence[pd.Series]) -> pd.Series:
    """Order them as ``astype("category")`` does in memory; Dask's order follows the partitions."""
    if not isinstance(joined.dtype, pd.CategoricalDtype) or joined.dtype.ordered:
        return joined
    united = joined.dtype.categories
    if all(united.equals(getattr(piece.dtype, "categories", None)) for piece in pieces):
        return joined
    return joined.cat.reorder_categories(pd.Categorical(united).categories)


def _call_or_return_error(
    partition: pd.DataFrame,
    index: int,
    function: Callable[..., Iterable[object]],
    args: tuple[object, ...],
) -> PartitionData | SmurfError:
    try:
        return PartitionData(function(Table(partition), index, *args))
    except SmurfError as error:
        return copy.copy(error)  # without the traceback, which holds the partition


def _get_errors(outcome: PartitionData | SmurfError) -> list[SmurfError]:
    return [outcome] if isinstance(outcome, SmurfError) else []


def _concatenate_errors(lists: list[list[SmurfError]]) -> list[SmurfError]:
    return [error for errors in lists for error in errors]


def _merge_errors(errors: list[SmurfError]) -> SmurfError:
    """The first error, counting the rows of all those that have its cause."""
    first = errors[0]
    if not isinstance(first, DataError) or first.problem is None:
        return first
    matching = (e for e in errors if isinstance(e, DataError) and e.problem == first.problem)
    return DataError.from_rows(first.problem, sum(e.row_count or 0 for e in matching), first.detail)
