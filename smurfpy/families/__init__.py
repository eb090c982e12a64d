"""Response distributions and their row-wise losses."""
