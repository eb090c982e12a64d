"""The statistics that a term needs of its variables, where the rows are in other processes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from smurfpy.arrays import Floats, Ints
from smurfpy.design.factors import Factor
from smurfpy.formula.evaluator import TrainingEvaluator
from smurfpy.formula.variables import Variable


@dataclass(frozen=True)
class Requirement:
    """The value counts of a variable, which for a long number are exact only where declared.

    Attributes
    ----------
    all_labels : every distinct value is needed, however many there are.
    bins : a count of quantile bands, or band edges. An invalid value is left to the term to reject.
    special : values that are counted exactly, and left out of the quantiles.
    """

    variable: Variable
    all_labels: bool = False
    bins: object = None
    special: tuple[float, ...] = ()


class SummaryEvaluator(TrainingEvaluator, ABC):
    """Its table holds example rows, so statistics of all the rows must come from these methods."""

    @abstractmethod
    def get_run_lengths(self, variable: Variable, special: Sequence[float]) -> Floats | None:
        """How many distinct numbers each fetched one represents; None if all were fetched."""

    @abstractmethod
    def count_cells(self, factors: Sequence[Factor]) -> tuple[Ints, Floats]:
        """See the function `count_cells`."""


def get_run_lengths(
    variable: Variable, evaluator: TrainingEvaluator, special: Sequence[float] = ()
) -> Floats | None:
    """An entry for each number of `count_distinct_numbers`; None if each is a single value."""
    if not isinstance(evaluator, SummaryEvaluator):
        return None
    return evaluator.get_run_lengths(variable, special)


def count_cells(factors: Sequence[Factor], evaluator: TrainingEvaluator) -> tuple[Ints, Floats]:
    """The sorted combinations of level codes that occur, one in each row, and their row counts.

    Counts are sums of `freq_weights`. On a Dask frame this costs one pass over the partitions.
    """
    if isinstance(evaluator, SummaryEvaluator):
        return evaluator.count_cells(factors)
    codes = np.column_stack([factor.encode(evaluator) for factor in factors])
    return sum_by_cell(codes, evaluator.counts)


def sum_by_cell(codes: Ints, counts: Floats) -> tuple[Ints, Floats]:
    totals = pd.Series(counts).groupby(list(codes.T)).sum()
    return totals.index.to_frame().to_numpy(np.int64), totals.to_numpy(float)
