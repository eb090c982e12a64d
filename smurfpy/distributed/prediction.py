"""Score new rows, in memory or lazily on a Dask frame."""

from collections.abc import Mapping

import pandas as pd

from smurfpy.arrays import ColumnLike, Floats, TableLike
from smurfpy.design.lineage import get_required_columns
from smurfpy.design.specification import PredictionKind, Specification, UnseenPolicy
from smurfpy.distributed import is_dask_frame
from smurfpy.distributed.source import (
    DaskFrame,
    make_empty_frame,
    make_lazy_series,
    validate_column_names,
)


def predict(
    specification: Specification,
    coefficients: Floats,
    data: TableLike,
    which: PredictionKind,
    exposure: ColumnLike | None,
    offset: ColumnLike | None,
    unseen: UnseenPolicy | None,
) -> pd.Series:
    """See `GLMResults.predict`. A Dask frame is validated at once, and gives a Dask Series."""
    arguments = specification, unseen, (coefficients, which, exposure, offset)
    if not is_dask_frame(data):
        return _score(data, *arguments)
    frame: DaskFrame = data
    validate_column_names({"exposure": exposure, "offset": offset})
    _score(make_empty_frame(frame), *arguments)
    if specification.has_names:
        # Dask merges small Parquet partitions only in a read of some of the columns. Without
        # this projection, the result would not align with `frame[column]`.
        names = get_required_columns(specification.design)
        names |= {
            n for n in (exposure, offset, *specification.inputs.values()) if isinstance(n, str)
        }
        names |= set(map(str, unseen)) if isinstance(unseen, Mapping) else set()
        frame = frame[[column for column in frame.columns if str(column) in names]]
    return make_lazy_series(frame, _score, *arguments)


def _score(
    data: TableLike,
    specification: Specification,
    unseen: UnseenPolicy | None,
    arguments: tuple[Floats, PredictionKind, ColumnLike | None, ColumnLike | None],
) -> pd.Series:
    return specification.predict(specification.reader(data, unseen), *arguments)
