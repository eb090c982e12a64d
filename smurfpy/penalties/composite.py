"""The sum of the terms' penalties, over all of a model's coefficients."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from smurfpy.arrays import Bools, Floats
from smurfpy.penalties.edges import GROUND, Edges
from smurfpy.penalties.norms import Norms
from smurfpy.penalties.penalty import Bounds, Penalty


class CompositePenalty(Penalty):
    """Penalties on consecutive runs of coefficients."""

    def __init__(self, parts: Sequence[Penalty]) -> None:
        runs = (list(run) for _, run in groupby((part for part in parts if part.size), key=type))
        merged = [part for run in runs for part in run[0].merge(run)]
        bounds = np.cumsum([0, *(part.size for part in merged)]).tolist()
        self.parts = [(part, slice(*bounds[i : i + 2])) for i, part in enumerate(merged)]
        edges = Edges.join(
            [_shift_edges(part.edges, columns.start) for part, columns in self.parts]
        )
        norms = Norms.chain([part.norms for part in merged])
        squares = np.concatenate([part.squares for part in merged])
        super().__init__(bounds[-1], edges, norms, squares)
        self.has_moving_edges = any(part.has_moving_edges for part in merged)
        if any(part.bounds for part in merged):
            self.bounds = Bounds.join([(part.bounds, part.size) for part in merged])
        self.shifting_runs = [
            column_slice for part, column_slice in self.parts if part.shifting_runs
        ]

    def find_edges(self, coefficients: Floats) -> Edges:
        if not self.has_moving_edges:
            return self.edges
        head, tail, start = self.edges.head.copy(), self.edges.tail.copy(), 0
        for part, column_slice in self.parts:
            stop = start + len(part.edges.head)
            if part.has_moving_edges:
                edges = _shift_edges(
                    part.find_edges(coefficients[column_slice]), column_slice.start
                )
                head[start:stop], tail[start:stop] = edges.head, edges.tail
            start = stop
        return self.edges._replace(head=head, tail=tail)

    def prox(self, target: Floats, metric: Floats, alpha: float, out: Floats) -> None:
        for part, column_slice in self.parts:
            part.prox(target[column_slice], metric[column_slice], alpha, out[column_slice])

    def metric(self, diagonal: Floats) -> Floats:
        return np.concatenate(
            [part.metric(diagonal[column_slice]) for part, column_slice in self.parts]
        )

    def fill_empty_levels(self, coefficients: Floats) -> None:
        for part, column_slice in self.parts:
            part.fill_empty_levels(coefficients[column_slice])

    def compute_entry_alphas(self, gradient: Floats) -> Floats:
        return np.concatenate(
            [part.compute_entry_alphas(gradient[column_slice]) for part, column_slice in self.parts]
        )

    def restrict(self, kept: Bools) -> Penalty:
        """`kept` must hold every part that does not separate."""
        return CompositePenalty(
            [part.restrict(kept[column_slice]) or part for part, column_slice in self.parts]
        )


def _shift_edges(edges: Edges, start: int) -> Edges:
    tail = np.where(edges.tail == GROUND, GROUND, edges.tail + start)
    return edges._replace(head=edges.head + start, tail=tail)
