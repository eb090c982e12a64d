"""The training range of each numeric effect, over all the partitions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from smurfpy.arrays import Floats
from smurfpy.data.table import Table
from smurfpy.design.design import Design
from smurfpy.design.effects import Effect, NumericEffect
from smurfpy.design.ranges import compute_range
from smurfpy.distributed.row_selection import Selector
from smurfpy.distributed.source import Source


def add_training_ranges(design: Design, source: Source, selector: Selector) -> Design:
    """The design with `training_range` set, at the cost of one pass over the partitions."""
    effects = [
        effect
        for _, effect, _ in design.effects
        if isinstance(effect, NumericEffect) and effect.training_range is not None
    ]
    if not effects:
        return design
    partition_ranges = filter(None, source.collect(_compute_ranges, selector, effects))
    updated: dict[Effect, Effect] = {
        effect: replace(effect, training_range=compute_range(np.vstack(ranges)))
        for effect, *ranges in zip(effects, *partition_ranges, strict=True)
    }
    terms = (replace(t, effects=tuple(updated.get(e, e) for e in t.effects)) for t in design.terms)
    return replace(design, terms=tuple(terms))


def _compute_ranges(
    table: Table, index: int, selector: Selector, effects: Sequence[NumericEffect]
) -> list[Floats | None]:
    evaluator = selector.make_evaluator(table)
    return [compute_range(effect.read_values(evaluator)) for effect in effects] if evaluator else []
