"""The user's data as named columns with integer-indexed rows."""

import copy
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import narwhals
import numpy as np
import pandas as pd
from scipy import sparse

from smurfpy.arrays import Ints, Matrixlike, to_dense
from smurfpy.data.column import MAX_EXACT_INTEGER
from smurfpy.exceptions import DataError, format_values, suggest_match

_ADVICE = {
    "dask": " Only glm() and predict() take a Dask frame: pass data.compute(), or a sample.",
    "Series": " For one row of a frame write frame.iloc[[i]].",
    "LazyFrame": " Call its .collect() first.",
    "ndarray": " smurfpy.GLM takes arrays.",
}


class Table:
    """A frame, or the rows `rows` of it."""

    def __init__(
        self, source: pd.DataFrame, rows: Ints | None = None, has_index: bool = True
    ) -> None:
        self.source, self.rows = source, rows
        self.has_names = isinstance(source, pd.DataFrame)
        self.has_index = has_index and self.has_names
        self.row_count = source.shape[0] if rows is None else len(rows)

    @staticmethod
    def from_data(data: object) -> Table:
        """Take a pandas frame, a dict of columns, or any table that narwhals reads."""
        if isinstance(data, Table):
            return data
        if isinstance(data, Mapping):
            return Table(_build_frame(data))
        if isinstance(data, np.ndarray) and data.dtype.names and data.ndim == 1:
            return Table(pd.DataFrame(data), has_index=False)
        if not isinstance(data, pd.DataFrame):
            table = narwhals.from_native(data, eager_only=True, pass_through=True)
            if not isinstance(table, narwhals.DataFrame):
                library, kind = type(data).__module__.partition(".")[0], type(data).__name__
                advice = _ADVICE.get(library) or _ADVICE.get(kind, "")
                raise DataError(
                    "The data must be a pandas, polars or pyarrow table, or a dict of columns, "
                    f"not {library}.{kind}.{advice}"
                )
            return Table(_to_pandas(table), has_index=False)
        return Table(data)

    @staticmethod
    def from_array(data: Any) -> Table:
        """As `from_data`, plus arrays and sparse matrices, whose columns are x0, x1, ..."""
        if sparse.issparse(data) and data.ndim == 2:
            if data.dtype.kind == "c":
                raise DataError("X holds complex numbers.")
            return ArrayTable(sparse.csr_array(data, dtype=float))
        if isinstance(data, Mapping | Table) or hasattr(data, "columns"):
            return Table.from_data(data)
        try:
            array = np.asarray(data)
        except ValueError as error:
            raise DataError(f"X is not a rectangular array: {error}") from None
        if array.ndim != 2 or np.ma.is_masked(data):
            raise DataError(
                f"X must have rows and columns and no masked entries; its shape is {array.shape}."
            )
        is_rounded = (  # numpy converts nested lists of integers and floats to float64
            array.dtype.kind == "f"
            and isinstance(data, list | tuple)
            and any(map(_has_large_integer, data))
        )
        if array.dtype.kind in "fiub" and not is_rounded:
            return ArrayTable(array)
        frame = pd.DataFrame(np.asarray(data, object)).add_prefix("x").infer_objects()
        table = Table(frame, has_index=False)
        table.has_names = False
        return table

    @cached_property
    def names(self) -> list[str]:
        return [str(name) for name in self.source.columns.tolist()]

    @cached_property
    def _column_indices(self) -> dict[str, int]:
        indices: dict[str, int] = {}
        for index, name in enumerate(self.names):
            indices[name] = -1 if name in indices else index
        return indices

    @cached_property
    def _dtypes(self) -> list[object]:
        return self.source.dtypes.tolist()

    @property
    def index(self) -> pd.Index:
        index = self.source.index if self.has_index else pd.RangeIndex(self.source.shape[0])
        return index if self.rows is None else index[self.rows]

    def __contains__(self, name: object) -> bool:
        return name in self._column_indices

    def get_index(self, name: str) -> int:
        if name not in self._column_indices:
            column_list = f" Their columns are {format_values(self.names, 8)}."
            hint = suggest_match(name, self.names) or column_list
            raise DataError(f"The data have no column {name!r}.{hint}")
        if self._column_indices[name] < 0:
            raise DataError(f"The data have more than one column named {name!r}: rename one.")
        return self._column_indices[name]

    def get_column(self, name: str) -> pd.Series:
        """The column; its index is arbitrary."""
        column = self.source[self.source.columns[self.get_index(name)]]
        return column if self.rows is None else pd.Series(column.array.take(self.rows), copy=False)

    def are_plain_numbers(self, names: Sequence[str]) -> list[bool]:
        dtypes = (self._dtypes[self.get_index(name)] for name in names)
        return [isinstance(kind, np.dtype) and kind.kind in "fiu" for kind in dtypes]

    def read_block(self, names: Sequence[str]) -> Matrixlike:
        """Columns of plain numbers as one float array or sparse matrix, possibly a view."""
        values = self.source.iloc[:, self._make_selector(names)].to_numpy(dtype=float)
        return values if self.rows is None else values[self.rows]

    def take(self, rows: Ints) -> Table:
        subset = copy.copy(self)
        subset.rows, subset.row_count = rows if self.rows is None else self.rows[rows], len(rows)
        return subset

    def rename_columns(self, names: Sequence[str]) -> Table:
        table = type(self)(self.source, self.rows, self.has_index)
        table.names = list(names)
        return table

    def detach(self) -> Table:
        """The same data, safe from later changes to the user's frame."""
        table = copy.copy(self)
        table.source = self.source.copy(deep=False)  # pandas copies on write
        return table

    def _make_selector(self, names: Sequence[str]) -> slice | list[int]:
        indices = [self.get_index(name) for name in names]
        first = indices[0]
        is_run = indices == list(range(first, first + len(indices)))
        return slice(first, first + len(indices)) if is_run else indices


class ArrayTable(Table):
    """A numeric array, or a matrix in compressed rows."""

    @cached_property
    def names(self) -> list[str]:
        return [f"x{index}" for index in range(self.source.shape[1])]

    def get_column(self, name: str) -> pd.Series:
        if self.source.dtype.kind in "iu":  # float64 would merge labels from 2**53
            integers = self.source[:, self.get_index(name)]
            return pd.Series(integers if self.rows is None else integers[self.rows])
        return pd.Series(to_dense(self.read_block([name]))[:, 0])

    def are_plain_numbers(self, names: Sequence[str]) -> list[bool]:
        return [self.get_index(name) >= 0 for name in names]

    def read_block(self, names: Sequence[str]) -> Matrixlike:
        selector = self._make_selector(names)
        is_all_columns = selector == slice(0, self.source.shape[1])
        values = self.source if is_all_columns else self.source[:, selector]
        return (values if self.rows is None else values[self.rows]).astype(float, copy=False)

    def detach(self) -> Table:
        return self


def _has_large_integer(values: Iterable[object]) -> bool:
    return any(isinstance(v, int | np.integer) and abs(int(v)) >= MAX_EXACT_INTEGER for v in values)


def _build_frame(columns: Mapping[str, Any]) -> pd.DataFrame:
    indexes = [column.index for column in columns.values() if isinstance(column, pd.Series)]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise DataError(
            "The Series in the data have different indexes: align them, or pass arrays."
        )
    converted = {}
    for name, column in columns.items():
        if (arrow := sys.modules.get("pyarrow")) and isinstance(column, arrow.Array):
            column = arrow.chunked_array([column])
        if isinstance(column, list | tuple) and _has_large_integer(column):
            column = np.array(column, object)
        series = narwhals.from_native(column, series_only=True, pass_through=True)
        is_foreign = isinstance(series, narwhals.Series) and not isinstance(column, pd.Series)
        converted[name] = _to_pandas(series.to_frame()).iloc[:, 0].array if is_foreign else column
    try:
        one_row = not any(map(pd.api.types.is_list_like, converted.values()))
        return pd.DataFrame(converted, index=[0] if one_row else None)
    except (TypeError, ValueError) as error:
        raise DataError(f"The dict of columns is not a table: {error}") from None


def _to_pandas(table: narwhals.DataFrame[Any]) -> pd.DataFrame:
    """Unordered categories are sorted, as their order outside pandas is an accident of the rows."""
    try:
        frame: pd.DataFrame = table.to_pandas()
    except ImportError as error:
        raise DataError(f"Reading this table needs pyarrow: pip install pyarrow. {error}") from None
    except (TypeError, ValueError, NotImplementedError) as error:
        if len(table.columns) > 1:
            for name in table.columns:
                _to_pandas(table[:, [name]])
        raise DataError(
            f"pandas cannot hold {format_values(table.columns)} ({error}). "
            "Cast it to numbers or text, or leave it out."
        ) from None
    schema = table.schema
    # pyarrow restores the index of the pandas frame that the table came from.
    if levels := [name for name in frame.index.names if name in schema and name not in frame]:
        frame = frame.reset_index(levels)
    for name, dtype in frame.dtypes.items():
        is_converted = dtype.kind == "f" and name in schema and schema[name].is_integer()
        if is_converted and (frame[name].abs() >= MAX_EXACT_INTEGER).any():
            # Nulls made pandas convert the integers to float64, which rounded them.
            frame[name] = np.array(table[name].to_list(), object)
        if isinstance(dtype, pd.CategoricalDtype) and not dtype.ordered:
            frame[name] = frame[name].cat.reorder_categories(dtype.categories.sort_values())
    return frame
