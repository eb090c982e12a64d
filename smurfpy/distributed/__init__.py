"""The same sums over the partitions of a Dask frame. Importing this does not import Dask."""

import sys


def is_dask_frame(data: object) -> bool:
    frames = sys.modules.get("dask.dataframe")
    return frames is not None and isinstance(data, frames.DataFrame)
