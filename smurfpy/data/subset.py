"""The option `subset`, which selects rows as in statsmodels."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from smurfpy.arrays import ColumnLike, Ints, TableLike
from smurfpy.data.observations import align_column
from smurfpy.data.table import Table
from smurfpy.exceptions import DataError, format_values


def select_subset(
    data: TableLike, inputs: Mapping[str, ColumnLike | None], subset: ColumnLike
) -> tuple[Table, dict[str, ColumnLike | None]]:
    """The selected rows of `data`, and of the arrays in `inputs` that cover all its rows."""
    if type(data).__module__.startswith("dask"):
        raise DataError("subset= needs rows in memory. Filter a Dask frame first: data[mask].")
    table = Table.from_data(data)
    rows, selected = _find_rows(table, subset), dict(inputs)
    for role, values in inputs.items():
        if values is not None and getattr(values, "__len__", None) and not isinstance(values, str):
            is_full = np.shape(values)[:1] == (table.row_count,)
            selected[role] = (
                align_column(role, values, table).series.array[rows] if is_full else values
            )
    return table.take(rows), selected


def _find_rows(table: Table, subset: ColumnLike) -> Ints:
    """From a boolean mask, the name of a boolean column, or index labels."""
    is_mask = isinstance(subset, str) or pd.api.types.infer_dtype(np.ravel(subset)) == "boolean"
    if is_mask or pd.api.types.is_bool_dtype(getattr(subset, "dtype", None)):
        mask = align_column("subset", subset, table)
        if mask.kind != "boolean" or mask.find_missing().any():
            raise DataError(f"subset {mask.name!r} must be True or False in every row.")
        return np.flatnonzero(mask.read_numbers())
    labels = pd.Index([subset] if np.isscalar(subset) else subset)
    if len(unknown := labels[~labels.isin(table.index)]):
        raise DataError(
            f"subset has labels that are not in the data's index, {format_values(unknown)}. "
            "Pass a boolean mask or index labels."
        )
    if (is_repeated := labels.duplicated()).any():
        raise DataError(
            f"subset repeats the index labels {format_values(labels[is_repeated].unique())}. Pass "
            "a boolean mask, or use freq_weights for repeated rows."
        )
    return np.asarray(table.index.get_indexer_for(labels), np.int64)
