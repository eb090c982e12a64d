"""Sum the rows of a batch that share all their levels into one row each."""

import numpy as np

from smurfpy.families.family import Family
from smurfpy.losses.rows import Batch
from smurfpy.matrix.factors import FactorBlock

_MIN_ROWS_PER_CELL = 4


def merge_equal_rows(batch: Batch, family: Family) -> Batch:
    """Far fewer rows whose deviance differs by a constant, or else the batch itself."""
    blocks, row_count = batch.matrix.blocks, batch.matrix.row_count
    absorbs_offset = family.has_log_link and family.power is not None
    if len(blocks) != 1 or not isinstance(block := blocks[0], FactorBlock):
        return batch
    sizes = np.diff(block.bounds)
    has_offset = bool(batch.offset.strides[0])
    if np.prod(sizes, dtype=float) * _MIN_ROWS_PER_CELL > row_count or has_offset > absorbs_offset:
        return batch
    keys, weights, y = (
        np.ravel_multi_index(tuple(block.codes), tuple(sizes)),
        batch.weights,
        batch.y,
    )
    if has_offset:  # d(y, e mu) = e^(2 - p) d(y / e, mu)
        exposure = np.exp(batch.offset)
        weights, y = weights * exposure ** (2 - (family.power or 0)), y / exposure
    totals, responses = np.bincount(keys, weights), np.bincount(keys, weights * y)
    examples, cells = np.zeros(len(totals), np.int64), np.flatnonzero(totals)
    examples[keys] = np.arange(row_count)
    one, matrix = np.broadcast_to(1.0, len(cells)), batch.matrix.take(examples[cells])
    offset = np.broadcast_to(0.0 if has_offset else batch.offset[0], len(cells))
    means = np.clip(responses[cells] / totals[cells], *family.bounds)
    return Batch(matrix, means, totals[cells], one, one, one, offset)
