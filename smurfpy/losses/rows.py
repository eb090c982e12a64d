"""Rows held in batches. Everything that reads rows does so by mapping a function over them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import numpy as np

from smurfpy.arrays import Bools, Floats, Ints
from smurfpy.matrix.matrix import Matrix
from smurfpy.runtime.threads import raise_if_cancelled, thread_map

BATCH_ROWS = 3 << 16  # a batch's working arrays stay in the cache
_BATCH_ENTRIES = 1 << 20  # and so do its dense columns, between X b and X' r


@dataclass(frozen=True)
class Batch:
    """Consecutive rows with positive weight. Constant vectors are broadcast, not stored.

    Attributes
    ----------
    offset : includes the log of the exposure.
    trials : of a two-column binomial response, and otherwise 1.
    cells : each row's cell in the design's effects that have levels, by the effect's index.
    start : the first row's index among all the rows.
    fixed_offset : the part of `offset` that comes from `Design.fixed`, if any.
    """

    matrix: Matrix
    y: Floats
    var_weights: Floats
    freq_weights: Floats
    trials: Floats
    exposure: Floats
    offset: Floats
    cells: Mapping[int, Ints] = field(default_factory=dict)
    start: int = 0
    fixed_offset: Floats | None = None

    @property
    def weights(self) -> Floats:
        """What multiplies each row's deviance."""
        return self.var_weights * self.freq_weights * self.trials

    def compute_predictor(self, coefficients: Floats) -> Floats:
        return self.matrix.dot(coefficients) + self.offset

    def take(self, rows: Ints | slice) -> Batch:
        matrix = self.matrix.take(rows)

        def take_vector(vector: Floats) -> Floats:
            return (
                vector[rows] if vector.strides[0] else np.broadcast_to(vector[:1], matrix.row_count)
            )

        vectors = self.y, self.var_weights, self.freq_weights, self.trials, self.exposure
        cells = {effect: codes[rows] for effect, codes in self.cells.items()}
        y, var_weights, freq_weights, trials, exposure = map(take_vector, vectors)
        fixed = None if self.fixed_offset is None else self.fixed_offset[rows]
        offset = take_vector(self.offset)
        return Batch(
            matrix, y, var_weights, freq_weights, trials, exposure, offset, cells, 0, fixed
        )

    def where(self, mask: Bools) -> Batch:
        return self.take(np.flatnonzero(mask))

    def split(self) -> list[Batch]:
        """Equal batches of at most `BATCH_ROWS` rows."""
        row_count = self.matrix.row_count
        max_row_count = min(
            BATCH_ROWS, max(4096, _BATCH_ENTRIES // max(self.matrix.dense_column_count, 1))
        )
        if row_count <= max_row_count:
            return [self]
        size = -(-row_count // -(-row_count // max_row_count))

        def take_batch(first: int) -> Batch:
            return replace(self.take(slice(first, first + size)), start=self.start + first)

        return list(thread_map(take_batch, range(0, row_count, size)))


class Rows[Item]:
    """Batches in this process. Functions given to it must be picklable, so that a subclass
    can keep the batches elsewhere; results are always combined in batch order."""

    def __init__(self, items: Iterable[Item]) -> None:
        self._items = list(items)

    def map[Result](self, function: Callable[..., Result], *args: object) -> Iterator[Result]:
        """Each batch's result, brought to the caller."""

        def run_task(item: Item) -> Result:
            raise_if_cancelled()
            return function(item, *args)

        return thread_map(run_task, self._items)

    def sum[Result](self, function: Callable[..., Result], *args: object) -> Result:
        """The sum of the batches' results: numbers, new arrays, or tuples of them."""
        return reduce(add_results, self.map(function, *args))

    def derive[Result](self, function: Callable[..., Result], *args: object) -> Rows[Result]:
        """Each batch's result, kept beside the batch."""
        return Rows(self.map(function, *args))

    def view[Result](self, function: Callable[..., Result], *args: object) -> Rows[Result]:
        """As `derive`; a subclass may recompute the results instead of storing them."""
        return self.derive(function, *args)


def add_results(total: Any, part: Any) -> Any:
    """Add a batch's result to a running total, which may be overwritten."""
    if isinstance(total, tuple):
        return tuple(map(add_results, total, part, strict=True))
    total += part
    return total
