"""Learn a design from summaries of all the partitions, with the code that learns it in memory."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain

import numpy as np
import pandas as pd

from smurfpy import limits
from smurfpy.arrays import Floats, Ints
from smurfpy.data.column import Column
from smurfpy.data.table import Table
from smurfpy.design.conditioning import condition_design
from smurfpy.design.design import Design
from smurfpy.design.factors import Factor
from smurfpy.design.requirements import Requirement, SummaryEvaluator, count_cells, sum_by_cell
from smurfpy.design.special import find_special, list_representations
from smurfpy.design.terms import TERM_TYPES
from smurfpy.design.terms.term import get_label_requirements
from smurfpy.distributed.distribution import Runs
from smurfpy.distributed.row_selection import LenientEvaluator, Selector
from smurfpy.distributed.source import Source
from smurfpy.distributed.transforms import PartitionedEnvironment
from smurfpy.distributed.value_counts import PartitionedValueCounts, ValueCounts
from smurfpy.exceptions import FormulaError, LimitError, validate_count
from smurfpy.formula.parser import ParsedFormula, TermCall
from smurfpy.formula.variables import Environment, Variable

type VariableKey = tuple[str, tuple[str, ...], str | None]

MAX_FETCHED_NUMBERS = 20_000  # past this many distinct values, a number stays on the workers


def fit_design(source: Source, selector: Selector, examples: Table, caller: Environment) -> Design:
    """Collect the statistics that the terms declare, and freeze the terms on them."""
    evaluator = _PartitionEvaluator(source, selector, examples, caller)
    grouped: dict[VariableKey, list[Requirement]] = {}
    for requirement in _get_requirements(selector.formula, evaluator):
        grouped.setdefault(_get_key(requirement.variable), []).append(requirement)
    if grouped:
        evaluator.collect_statistics(list(grouped.values()))
    return condition_design(Design.fit_encoding(selector.formula, evaluator), evaluator)


class _PartitionEvaluator(LenientEvaluator, SummaryEvaluator):
    """Reads numbers from the example rows, and levels from the value counts of all the rows.

    Value counts differ in length, so `row_counts` matches the column that `values` last returned.
    """

    def __init__(
        self, source: Source, selector: Selector, examples: Table, caller: Environment
    ) -> None:
        environment = PartitionedEnvironment(caller, source, selector.make_evaluator)
        ones = np.broadcast_to(1.0, examples.row_count)
        super().__init__(examples, environment, ones, selector.missing)
        self.source, self.selector = source, selector
        self._summaries: dict[VariableKey, ValueCounts] = {}
        self._runs: dict[VariableKey, Runs] = {}

    def collect_statistics(self, groups: list[list[Requirement]]) -> None:
        """Each group holds the requirements of one variable."""
        variables = [group[0].variable for group in groups]
        are_labels = [any(requirement.all_labels for requirement in group) for group in groups]
        counts = PartitionedValueCounts(self.source, self.selector, variables)
        max_sizes = [limits.MAX_COLUMNS if label else MAX_FETCHED_NUMBERS for label in are_labels]
        for index, summary in enumerate(counts.merge_counts(max_sizes)):
            name, key = variables[index].name, _get_key(variables[index])
            if summary is None and are_labels[index]:
                raise LimitError(
                    f"{name!r} has more than {limits.MAX_COLUMNS:,} levels, the limit on columns."
                )
            if summary is None:
                runs = self._runs[key] = _find_runs(counts, index, groups[index])
                numbers = np.append(runs.numbers, np.nan)
                rows = np.append(runs.counts, counts.count_missing_rows(index, name))
                summary = ValueCounts(pd.Series(numbers[rows > 0]), rows[rows > 0])
            self._summaries[key] = summary

    def read_column(self, variable: Variable) -> Column:
        if (summary := self._summaries.get(_get_key(variable))) is None:
            raise FormulaError(
                f"A term reads the values of {variable.name!r}, which a Dask frame collects only "
                "on request. Return a Requirement for it from the term's get_requirements()."
            )
        self.row_counts = summary.counts
        return Column(variable.name, summary.series)

    def get_run_lengths(self, variable: Variable, special: Sequence[float]) -> Floats | None:
        runs = self._runs.get(_get_key(variable))
        return None if runs is None else runs.sizes[find_special(runs.numbers, special) < 0]

    def count_cells(self, factors: Sequence[Factor]) -> tuple[Ints, Floats]:
        partitions = self.source.collect(_count_partition_cells, self.selector, factors)
        codes, counts = zip(*chain.from_iterable(partitions), strict=True)
        return sum_by_cell(np.vstack(codes), np.concatenate(counts))


def _count_partition_cells(
    table: Table, index: int, selector: Selector, factors: Sequence[Factor]
) -> list[tuple[Ints, Floats]]:
    evaluator = selector.make_evaluator(table)
    return [count_cells(factors, evaluator)] if evaluator else []


def _get_requirements(formula: ParsedFormula, evaluator: SummaryEvaluator) -> Iterator[Requirement]:
    for term in formula.terms:
        if isinstance(term, TermCall):
            yield from TERM_TYPES[term.kind].get_requirements(term, evaluator)
        else:
            yield from get_label_requirements(term, evaluator)


def _find_runs(counts: PartitionedValueCounts, index: int, requirements: list[Requirement]) -> Runs:
    """Runs that serve every requirement. Each special value is a run of its own."""
    name, (fractions, edges) = requirements[0].variable.name, _merge_bins(requirements)
    for special in sorted({requirement.special for requirement in requirements} - {()}):
        ordinary = counts.build_distribution(index, name, special).find_runs(fractions, edges)
        values = list_representations(special)
        edges = [
            *edges,
            *ordinary.numbers.tolist(),
            *values,
            *np.nextafter(values, np.inf).tolist(),
        ]
    return counts.build_distribution(index, name).find_runs(fractions, edges)


def _merge_bins(requirements: list[Requirement]) -> tuple[Floats, list[float]]:
    """The quantile fractions and the edges at which value counts must be exact."""
    fractions, edges = [np.zeros(0)], []
    for bins in (requirement.bins for requirement in requirements):
        with suppress(TypeError, ValueError):  # the term reports an invalid option
            if np.iterable(bins):
                edges += np.array(bins, float).ravel().tolist()
            elif (count := validate_count("bins", bins)) <= limits.MAX_BINS:
                fractions.append(np.arange(1, count) / count)
    return np.concatenate(fractions), edges


def _get_key(variable: Variable) -> VariableKey:
    return variable.name, variable.columns, variable.code
