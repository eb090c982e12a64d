"""smooth(x), smooth(a, b) and smooth(x, graph=): tables whose neighbouring cells are alike."""

from dataclasses import dataclass, field, replace
from math import prod
from typing import Self, cast

import numpy as np

from smurfpy import limits
from smurfpy.arrays import Floats, Ints
from smurfpy.design import graphs
from smurfpy.design.effects import NO_REFERENCE, LevelEffect
from smurfpy.design.factors import (
    MAX_DISTINCT_NUMBERS,
    Factor,
    compute_band_cuts,
    count_distinct_numbers,
    fit_band_factor,
    fit_label_factor,
)
from smurfpy.design.requirements import Requirement, get_run_lengths
from smurfpy.design.special import read_special
from smurfpy.design.terms.fused import get_monotone_direction
from smurfpy.design.terms.prior import MainEffects, PriorTerm, read_variances
from smurfpy.design.terms.term import Direction, flatten_arguments, validate_no_contrasts
from smurfpy.exceptions import FormulaError, format_count
from smurfpy.formula.evaluator import Argument, TrainingEvaluator
from smurfpy.formula.parser import TermCall
from smurfpy.penalties import priors

GRID_BANDS = 16
_MAX_LABEL_LIKE_VALUES = 2048
_MIN_ROWS_PER_VALUE = 20  # with fewer, a number's values are measurements rather than labels
_MIN_ROWS_FOR_NOISE = 4  # in an average level; with fewer, its noise is that of single rows


@dataclass(frozen=True, eq=False)
class SmoothTerm(PriorTerm):
    """
    Attributes
    ----------
    edges : a graph's pairs of levels; empty for a chain or a grid.
    direction : 1 or -1 for a monotone chain.
    has_noise : whether each level may also have an independent effect.
    """

    kind = "smooth"
    options = ("bins", "graph", "monotone", "special", "variance")
    prefetches_counts = True

    edges: Ints = field(metadata={"ndim": 2})
    direction: Direction = 0
    has_noise: bool = False

    @classmethod
    def get_requirements(cls, call: TermCall, evaluator: TrainingEvaluator) -> list[Requirement]:
        arguments = [evaluator.get_argument(expression) for expression in flatten_arguments(call)]
        default = MAX_DISTINCT_NUMBERS if len(arguments) == 1 else GRID_BANDS
        return [
            Requirement(
                a.variable,
                a.is_factor or "graph" in call.options,
                default if b is None else b,
                read_special(call, axis, len(arguments)),
            )
            for axis, (a, b) in enumerate(
                zip(arguments, _get_bins(call, len(arguments)), strict=True)
            )
        ]

    @classmethod
    def fit_encoding(
        cls, call: TermCall, evaluator: TrainingEvaluator, has_intercept: bool
    ) -> Self:
        arguments = [evaluator.get_argument(expression) for expression in flatten_arguments(call)]
        graph, direction = call.options.get("graph"), get_monotone_direction(call)
        is_grid, edges = len(arguments) == 2, np.zeros((0, 2), np.int64)
        if len({a.variable.name for a in arguments}) != 1 + is_grid:
            raise FormulaError(f"{call.label} must name one variable, or two different ones.")
        if isinstance(graph, str):
            raise FormulaError(
                f"In {call.label}, graph= must list neighbours, not be {graph!r}. Remove it for a "
                "chain of numbers or ordered categories, or use random() for unordered levels."
            )
        if (is_grid and (graph is not None or direction)) or (graph is not None and direction):
            raise FormulaError(
                f"In {call.label}, graph= and monotone= each need one variable, and exclude each "
                "other. Remove the option."
            )
        for argument in arguments:
            validate_no_contrasts(call, argument.contrasts)
        if graph is not None:
            for option in call.options.keys() & {"bins", "special"}:
                raise FormulaError(f"In {call.label}, graph= makes the levels: remove {option}=.")
            neighbours = graphs.NeighbourGraph(arguments[0].variable.name, graph)
            factors = [fit_label_factor(arguments[0], evaluator, neighbours.nodes)]
            edges = neighbours.build_edges(factors[0])
        else:
            pairs = zip(arguments, _get_bins(call, len(arguments)), strict=True)
            factors = [
                fit_axis(
                    argument, evaluator, bins, is_grid, read_special(call, axis, len(arguments))
                )
                for axis, (argument, bins) in enumerate(pairs)
            ]
            if not is_grid and not factors[0].is_ordered:
                raise FormulaError(
                    f"{call.label} needs a number, ordered categories or graph=. For unordered "
                    f"levels write random({factors[0].name})."
                )
        cell_count = prod(len(factor.levels) for factor in factors)
        limits.validate_limit(
            limits.MAX_GRID_CELLS, cell_count, f"Cells in {call.label}", "Use bins=."
        )
        is_ordered = graph is None
        parts = [
            LevelEffect.from_factor(
                replace(f, reference=NO_REFERENCE, is_ordered=f.is_ordered and is_ordered), False
            )
            for f in factors
        ]
        has_noise = graph is not None
        if not (is_grid or has_noise or direction or factors[0].is_banded or cell_count < 4):
            counts = evaluator.count_values(evaluator.read_column(arguments[0].variable))
            has_noise = bool(counts.sum() >= _MIN_ROWS_FOR_NOISE * cell_count)
        kind = "grid" if is_grid else "chain" if graph is None else "graph"
        variances = read_variances(call, priors.COMPONENTS[kind])
        effect = LevelEffect.from_product(parts)
        return cls(call.label, (effect,), edges, direction, has_noise, variances=variances)

    def build_prior(self, information: Floats, main_effects: MainEffects) -> priors.TablePrior:
        factors = self.effect.factors
        if len(factors) == 2:
            table = information.reshape(self.effect.shape)
            first, second = (
                make_axis_prior(factor, table.sum(axis=1 - axis), main_effects)
                for axis, factor in enumerate(factors)
            )
            return priors.make_pair_prior(first, second, information)
        if factors[0].is_ordered:
            prior = priors.make_chain_prior(
                information, factors[0].chain_size, _get_starts(factors[0])
            )
        else:
            prior = priors.make_graph_prior(
                information, self.edges, self.size - factors[0].has_missing
            )
        return replace(prior, noise="noise" if self.has_noise else None)

    def get_direction(self) -> int:
        return self.direction

    def orient_constraints(self, link_sign: int) -> Self:
        return replace(self, direction=cast("Direction", link_sign * self.direction))

    def neighbours(self) -> Ints:
        axes = [graphs.make_chain_edges(factor.chain_size) for factor in self.effect.factors]
        if len(axes) == 2:
            return graphs.make_grid_edges(
                axes[0], axes[1], cast("tuple[int, int]", self.effect.shape)
            )
        return self.edges if len(self.edges) else axes[0]

    def describe(self, link_sign: int) -> str:
        factors = self.effect.factors
        sizes = (format_count(len(f.levels), "band" if f.is_banded else "level") for f in factors)
        return " by ".join(sizes) + ["", ", increasing", ", decreasing"][link_sign * self.direction]


def fit_axis(
    argument: Argument,
    evaluator: TrainingEvaluator,
    bins: object,
    is_grid: bool,
    special: tuple[float, ...] = (),
) -> Factor:
    """A factor's labels, or a number's distinct values or bands."""
    if argument.is_factor:
        if special:
            raise FormulaError(
                f"special= needs a number, and {argument.variable.name!r} has labels, which each "
                "have a level already. Remove special=."
            )
        return fit_label_factor(argument, evaluator)
    numbers, counts, _ = count_distinct_numbers(argument.variable, evaluator, special)
    is_complete = get_run_lengths(argument.variable, evaluator) is None
    is_label_like = is_complete and len(numbers) <= _MAX_LABEL_LIKE_VALUES
    if is_grid and (bins is None or isinstance(bins, int)):
        count = GRID_BANDS if bins is None else bins
        # Roots give thin values, such as the high levels of a bonus-malus scale, more bands.
        weights = np.sqrt(counts) if is_label_like else counts
        bins = None if len(numbers) <= count else compute_band_cuts(numbers, weights, count)
        return fit_band_factor(argument, evaluator, 1 if count == 1 else bins, special=special)
    is_label_like &= bool(counts.sum() >= _MIN_ROWS_PER_VALUE * len(numbers))
    return fit_band_factor(argument, evaluator, bins, keeps_values=is_label_like, special=special)


def make_axis_prior(factor: Factor, weights: Floats, main_effects: MainEffects) -> priors.AxisPrior:
    """The axis of a grid, with the mean of the variable's one-way table in each of its levels."""
    for effect, values in main_effects:
        (main,) = effect.factors
        if (main.variable.columns, main.variable.code) == (
            factor.variable.columns,
            factor.variable.code,
        ):
            codes = _map_levels(main, factor)
            sums, totals = (np.bincount(codes + 1, part, len(weights) + 1)[1:] for part in values)
            means = sums / np.maximum(totals, 1e-300)
            return priors.AxisPrior.from_levels(weights, factor.chain_size, means)
    return priors.AxisPrior.from_levels(weights, factor.chain_size, np.zeros(len(weights)))


def _map_levels(source: Factor, target: Factor) -> Ints:
    """The level of `target` in which each level of `source` begins, or -1."""
    code_of = {level: code for code, level in enumerate(target.levels)}
    codes = np.array([code_of.get(level, -1) for level in source.levels])
    if (starts := _get_starts(source)) is not None and target.cuts is not None:
        codes[: len(starts)] = np.searchsorted(target.cuts, starts, side="right")
    return codes


def _get_starts(factor: Factor) -> Floats | None:
    """The least number in each level of a number's chain."""
    if factor.cuts is None or factor.value_range is None:
        return None
    return np.array([min(factor.value_range[0], *factor.cuts[:1], np.inf), *factor.cuts])


def _get_bins(call: TermCall, axis_count: int) -> list[object]:
    """A grid takes one count for both variables, or a pair."""
    bins = call.options.get("bins")
    if axis_count != 2 or bins is None or isinstance(bins, int):
        return [bins] * axis_count
    if not isinstance(bins, tuple | list) or len(bins) != 2:
        raise FormulaError(f"In {call.label}, bins={bins!r} must be a count, or a pair of entries.")
    return list(bins)
