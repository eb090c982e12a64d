"""The rows that optimal scoring regresses on, described by class and never copied.

A cell is one class's rows, in a group that gets a score, at a boundary that has a free bias.
Plain scoring has a cell and a group for each class, and one boundary. The ordinal variant has
the groups low and high, and repeats a class at each boundary near it.
"""

import numpy as np

from smurfpy.arrays import Floats


class Layout:
    """
    Attributes
    ----------
    fractions : each group's fraction of the stacked rows.
    multiples, between : with the biases profiled out, X'X/n is the classes' scatters times
        `multiples`, plus M between M' for class means M.
    cross : X'Y/n is M cross.
    """

    def __init__(self, counts: Floats, window: int | None) -> None:
        count = len(counts)
        self.is_ordinal = window is not None and count > 1
        cells = [(k, 0, k) for k in range(count)]
        if window is not None and count > 1:
            cells = [
                (k, boundary, int(k > boundary))
                for boundary in range(count - 1)
                for k in range(max(0, boundary + 1 - window), min(count, boundary + 1 + window))
            ]
        classes, boundaries, groups = (
            np.eye(max(c) + 1)[list(c)] for c in zip(*cells, strict=True)
        )
        self.row_count = float((classes @ counts).sum())
        sizes = classes @ counts / self.row_count
        self._classes, self._groups = classes, groups
        self._sizes, self._averages = sizes, boundaries.T * sizes / (sizes @ boundaries)[:, None]
        centred, self._centred_groups = (
            marks - boundaries @ (self._averages @ marks) for marks in (classes, groups)
        )
        self.fractions, self.multiples = sizes @ groups, classes.sum(axis=0) / self.row_count
        self.between = centred.T * sizes @ centred
        self.cross = centred.T * sizes @ groups

    def compute_null_objective(self, scores: Floats) -> float:
        """The objective of zero coefficients."""
        return float(self._sizes @ (self._centred_groups @ scores) ** 2)

    def compute_biases(self, scores: Floats, means: Floats) -> Floats:
        """Each boundary's, for the class means of X B; none unless ordinal."""
        biases = self._averages @ (self._groups @ scores - self._classes @ means)
        return biases[:, 0] if self.is_ordinal else np.zeros(0)
