"""The design on the scale of `params`, as statsmodels holds it."""

import numpy as np
from scipy import sparse

from smurfpy import limits
from smurfpy.arrays import Floats
from smurfpy.design.design import Design
from smurfpy.design.sample import Sample

_MAX_ENTRIES = 500_000_000  # 4 GB


def build_exog(design: Design, sample: Sample) -> Floats:
    _ = sample.table  # raises for a Dask frame
    shape, basis = (sample.row_count, len(design.reported)), design.coefficient_map()
    advice = "Build the model on a sample of the rows."
    limits.validate_limit(_MAX_ENTRIES, shape[0] * shape[1], "Entries of exog", advice)
    exog = np.zeros(shape)
    for batch in sample.rows.map(lambda batch: batch):
        rows = batch.matrix.multiply_left(sparse.eye_array(len(batch.y), format="csr")) @ basis
        rows.toarray(out=exog[batch.start : batch.start + len(batch.y)])
    return exog


def collect_endog(sample: Sample) -> Floats:
    _ = sample.table  # raises for a Dask frame
    return np.concatenate(list(sample.rows.map(lambda batch: batch.y)))
