"""fused(x) and fused(a, b): sum over edges of w |b_i - b_j|, which merges levels."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from scipy import sparse

from smurfpy import limits
from smurfpy.arrays import Bools, Floats, Ints
from smurfpy.data.column import is_number
from smurfpy.design import graphs
from smurfpy.design.effects import NO_REFERENCE, CurveEffect, LevelEffect
from smurfpy.design.factors import MAX_DISTINCT_NUMBERS, Factor, fit_band_factor, fit_label_factor
from smurfpy.design.requirements import Requirement
from smurfpy.design.special import read_special
from smurfpy.design.terms.term import (
    ColumnStatistics,
    Direction,
    LevelGraph,
    PenalisedTerm,
    Term,
    WeightLabel,
    flatten_arguments,
    validate_no_contrasts,
)
from smurfpy.exceptions import (
    FormulaError,
    format_count,
    format_values,
    validate_choice,
    validate_number,
)
from smurfpy.formula.evaluator import Argument, TrainingEvaluator
from smurfpy.formula.parser import Expression, TermCall
from smurfpy.penalties.all_pairs import AllPairs
from smurfpy.penalties.chain import Chain
from smurfpy.penalties.edges import Edges
from smurfpy.penalties.graph import Graph
from smurfpy.penalties.group import GroupAddOn
from smurfpy.penalties.penalty import Penalty

_BESIDE_CURVE = 4.0  # a curve carries the smooth part, so steps beside it need more evidence

_MAX_LISTED_PAIRS = 100


@dataclass(frozen=True, eq=False)
class FusedTerm(PenalisedTerm):
    """Every level has a column, so that the solver need not favour a reference.

    Attributes
    ----------
    graph : "chain", "all", "neighbours" or "grid".
    edges : rows of (lower, higher) columns.
    zeros : the columns that are 0 by definition: the reference, or a grid's first row and column.
    shifts : whether the fit may ignore `zeros`, since the intercept absorbs a shift.
    direction : 1 or -1 for a monotone chain: the direction of its coefficients, not of the mean.
    """

    kind = "fused"
    options = ("graph", "ref", "bins", "lasso", "group", "monotone", "special")
    prefetches_counts = True
    graph: LevelGraph
    edges: Ints = field(metadata={"ndim": 2})
    zeros: Ints
    shifts: bool
    lasso: float = 0.0
    group: float = 0.0
    direction: Direction = 0

    @classmethod
    def get_requirements(cls, call: TermCall, evaluator: TrainingEvaluator) -> list[Requirement]:
        expressions, requirements = flatten_arguments(call), []
        for axis, argument in enumerate(map(evaluator.get_argument, expressions)):
            options = _get_axis_options(call, axis, len(expressions))
            graph, bins = options["graph"], options["bins"]
            is_label = (
                graph == "all" and bins is None if isinstance(graph, str) else graph is not None
            )
            bins = MAX_DISTINCT_NUMBERS if bins is None else bins
            special = read_special(call, axis, len(expressions))
            requirements.append(
                Requirement(argument.variable, argument.is_factor or is_label, bins, special)
            )
        return requirements

    @classmethod
    def fit_encoding(
        cls, call: TermCall, evaluator: TrainingEvaluator, has_intercept: bool
    ) -> Self:
        arguments = flatten_arguments(call)
        if len(arguments) > 2 or call.label.endswith("(.)"):
            raise FormulaError(f"{call.label} must name one variable, or two for a grid.")
        lasso, group = (
            validate_number(key, call.options.get(key, 0)) for key in ("lasso", "group")
        )
        has_reference = not (lasso or group)
        if not has_reference and "ref" in call.options:
            raise FormulaError(f"With lasso= or group=, {call.label} has no reference: drop ref=.")
        axes = [
            _fit_axis(
                call,
                expression,
                evaluator,
                read_special(call, axis, len(arguments)),
                **_get_axis_options(call, axis, len(arguments)),
            )
            for axis, expression in enumerate(arguments)
        ]
        factors = [f if has_reference else replace(f, reference=NO_REFERENCE) for f, _, _ in axes]
        _, graph, edges = axes[0]
        if len(axes) == 2:
            if factors[0].name == factors[1].name:
                raise FormulaError(f"{call.label} needs two different variables.")
            shape = len(factors[0].levels), len(factors[1].levels)
            limits.validate_limit(
                limits.MAX_GRID_CELLS, shape[0] * shape[1], f"Cells in {call.label}", "Use bins=."
            )
            graph, edges = "grid", graphs.make_grid_edges(edges, axes[1][2], shape)
        parts = [LevelEffect.from_factor(factor, False, "T." * has_reference) for factor in factors]
        effect = LevelEffect.from_product(parts)
        codes = np.indices(effect.shape).reshape(len(factors), -1)
        references = [factor.reference for factor in factors]
        is_zero: Bools = np.asarray(np.equal(codes.T, references).any(axis=1) & has_reference)
        direction = get_monotone_direction(call)
        if direction and graph != "chain":
            raise FormulaError(f"monotone= needs ordered levels, and {call.label} is not a chain.")
        shifts = has_intercept and has_reference and graph != "grid"
        edges = edges[~is_zero[edges].all(axis=1)]
        zeros = np.flatnonzero(is_zero)
        return cls(call.label, (effect,), graph, edges, zeros, shifts, lasso, group, direction)

    @property
    def effect(self) -> LevelEffect:
        effect = self.effects[0]
        assert isinstance(effect, LevelEffect)
        return effect

    def reported(self) -> Bools:
        reported = super().reported()
        reported[self.zeros] = False
        return reported

    def get_reference_column(self) -> int | None:
        return int(self.zeros[0]) if self.shifts else None

    def neighbours(self) -> Ints:
        return self.edges

    def get_level_graph(self) -> LevelGraph:
        return self.graph

    def build_boundary_contrasts(self) -> tuple[list[WeightLabel], sparse.csr_array]:
        return self.get_weight_labels(), self._build_differences()

    def get_balancing_factor(self, terms: Sequence[Term]) -> float:
        curves = (e.name for term in terms for e in term.effects if isinstance(e, CurveEffect))
        return _BESIDE_CURVE if self.graph == "chain" and self.effect.name in curves else 1.0

    def orient_constraints(self, link_sign: int) -> Self:
        return replace(self, direction=cast("Direction", link_sign * self.direction))

    def get_weight_labels(self) -> list[WeightLabel]:
        labels = [self.effect.cell_label(cell) for cell in range(self.size)]
        return [(labels[low], labels[high]) for low, high in self.edges.tolist()]

    def compute_base_weights(self, scheme: str, statistics: ColumnStatistics) -> Floats:
        count = len(self.edges)
        if scheme == "equal" or not count:
            return np.ones(count)
        weights = np.full(count, (self.size - max(len(self.zeros), 1)) / count)
        if scheme == "standardized":
            weights *= np.sqrt(statistics.counts[self.edges].sum(axis=1) / statistics.total)
        return weights

    def contrasts(self, statistics: ColumnStatistics) -> sparse.csr_array:
        return self._build_differences()

    def _build_differences(self) -> sparse.csr_array:
        count = len(self.edges)
        entries = np.tile([-1.0, 1.0], count), self.edges.ravel(), 2 * np.arange(count + 1)
        return sparse.csr_array(entries, shape=(count, self.size))

    def penalty(self, weights: Floats, statistics: ColumnStatistics) -> Penalty:
        if (
            self.graph == "all"
            and self.shifts
            and len(weights) > _MAX_LISTED_PAIRS
            and not np.ptp(weights)
        ):
            pairs = AllPairs(self.size, self.weight * weights[0], statistics.counts == 0)
            pairs.shifting_runs = [slice(0, self.size)]
            return pairs
        low, high = self.edges.T
        is_chain = self.graph == "chain"
        is_unordered = high >= self.effect.factors[0].chain_size  # special and Missing levels
        edges = Edges.between(high, low, self.weight * weights, self.direction)
        if self.direction:
            edges.rise[is_unordered] = edges.fall[is_unordered] = (
                self.weight * weights[is_unordered]
            )
        grounded = [] if self.shifts else [Edges.to_ground(self.zeros, np.inf)]
        if self.lasso:
            grounded.append(Edges.to_ground(np.arange(self.size), self.weight * self.lasso))
        empty = statistics.counts == 0
        empty[self.zeros] &= self.shifts
        edges = Edges.join([edges, *grounded])
        is_plain = is_chain and not is_unordered.any() and len(edges.head) == self.size - 1
        fusion = (Chain if is_plain else Graph)(self.size, edges, empty, is_chain)
        fusion.shifting_runs = [slice(0, self.size)] * self.shifts
        return GroupAddOn(fusion, self.weight * self.group) if self.group else fusion

    def describe(self, link_sign: int) -> str:
        sizes = [
            format_count(len(factor.levels), "band" if factor.is_banded else "level")
            + f" cut from {factor.name}" * factor.is_banded
            for factor in self.effect.factors
        ]
        graph = {"all": "all pairs", "neighbours": "graph"}.get(self.graph, self.graph)
        notes = [f"{graph} of {' by '.join(sizes)}"]
        notes += [format_count(len(self.edges), "edge")] * (self.graph == "neighbours")
        if self.direction:
            notes.append("increasing" if link_sign * self.direction > 0 else "decreasing")
        notes += [f"{k}={v:g}" for k, v in (("lasso", self.lasso), ("group", self.group)) if v]
        return ", ".join(notes)


def get_monotone_direction(call: TermCall) -> Direction:
    monotone = call.options.get("monotone")
    if monotone is None:
        return 0
    validate_choice("monotone", monotone, ("increasing", "decreasing"))
    return 1 if monotone == "increasing" else -1


def _get_axis_options(call: TermCall, axis: int, axes: int) -> dict[str, object]:
    """A grid's options are pairs, one entry for each variable; a count of bins serves both."""
    options = {key: call.options.get(key) for key in ("graph", "ref", "bins")}
    for key, value in options.items() if axes == 2 else ():
        if isinstance(value, tuple | list) and len(value) == 2:
            options[key] = value[axis]
        elif value is not None and not (key != "ref" and isinstance(value, int | str)):
            raise FormulaError(
                f"In {call.label}, {key}= takes a pair: one entry for each variable."
            )
    return options


def _fit_axis(
    call: TermCall,
    expression: Expression,
    evaluator: TrainingEvaluator,
    special: tuple[float, ...],
    graph: Any,
    ref: object,
    bins: object,
) -> tuple[Factor, LevelGraph, Ints]:
    """One variable's levels, the name of their graph, and its edges."""
    argument = evaluator.get_argument(expression)
    validate_no_contrasts(call, argument.contrasts)
    if isinstance(graph, str):
        validate_choice("graph", graph, ("chain", "all"))
    is_monotone = bool(get_monotone_direction(call))
    if graph is None and is_monotone:
        graph = "chain"
    is_custom_graph = not (graph is None or isinstance(graph, str))
    shared_count = len(call.arguments) == 2 and isinstance(call.options.get("bins"), int)
    if bins is not None and (is_custom_graph or argument.is_factor):
        if not shared_count:
            raise FormulaError(
                f"bins= needs a number and no list of neighbours, unlike {call.label}."
            )
        bins = None
    is_label = is_custom_graph or argument.is_factor or (graph == "all" and bins is None)
    if special and is_label:
        raise FormulaError(
            f"special= needs a number on a chain, and {call.label} reads {expression.label} as "
            "labels, which each have a level already. Remove special=."
        )
    if is_custom_graph:
        neighbours = graphs.NeighbourGraph(expression.label, graph)
        factor = fit_label_factor(argument, evaluator, neighbours.nodes)
        graph, edges = "neighbours", neighbours.build_edges(factor)
    else:
        factor = (
            fit_label_factor(argument, evaluator)
            if is_label
            else fit_band_factor(argument, evaluator, bins, special=special)
        )
        graph, count = graph or ("chain" if factor.is_ordered else "all"), len(factor.levels)
        if graph == "all":
            edges = graphs.make_all_pair_edges(factor.name, count)
        else:
            _validate_level_order(call, argument, factor, evaluator, is_monotone)
            edges = graphs.make_chain_edges(count - factor.has_missing - len(special))
    node_count = len(factor.levels) - factor.has_missing - len(special)
    if node_count < len(factor.levels) and graph != "all":
        # Special and Missing levels are off the graph, and tied to its commonest level.
        counts = np.bincount(factor.encode(evaluator), evaluator.row_counts, len(factor.levels))
        commonest = int(counts[:node_count].argmax())
        edges = np.vstack([edges, [[commonest, code] for code in range(node_count, len(counts))]])
    return replace(factor.with_reference(ref), is_ordered=graph == "chain"), graph, edges


def _validate_level_order(
    call: TermCall,
    argument: Argument,
    factor: Factor,
    evaluator: TrainingEvaluator,
    is_monotone: bool,
) -> None:
    """Reject a chain whose order would come from sorting text, or from unordered categories."""
    if factor.is_ordered or argument.levels is not None:
        return
    levels = factor.levels[: len(factor.levels) - factor.has_missing]
    if (
        len(levels) <= (1 if is_monotone else 2)  # two levels have one edge in either order
        or levels == (False, True)
        or all(is_number(level) or isinstance(level, pd.Interval) for level in levels)
        or evaluator.read_column(argument.variable).is_ordered
    ):
        return
    option = "monotone=" if is_monotone else 'graph="chain"'
    raise FormulaError(
        f"{option} in {call.label} needs ordered levels, and those of {factor.name!r} have no "
        f"declared order: {format_values(levels)}. Give the order with C(x, levels=[...]), or "
        "make the column an ordered categorical: "
        "pd.Categorical(x, categories=[...], ordered=True)."
    )
