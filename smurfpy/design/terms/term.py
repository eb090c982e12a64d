"""What every term of a formula offers."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import groupby
from math import prod
from typing import ClassVar, Literal, NamedTuple, Self, cast, get_type_hints

import numpy as np
from scipy import sparse

from smurfpy import limits
from smurfpy.arrays import Bools, Floats, Ints
from smurfpy.design.effects import NO_REFERENCE, Effect, LevelEffect, NumericEffect
from smurfpy.design.factors import fit_label_factor
from smurfpy.design.requirements import Requirement
from smurfpy.exceptions import FormulaError, InputError
from smurfpy.formula.evaluator import Argument, TrainingEvaluator
from smurfpy.formula.parser import Expression, TermCall
from smurfpy.formula.variables import Variable
from smurfpy.penalties.penalty import Bounds, Penalty

type LevelGraph = Literal["chain", "all", "neighbours", "grid"]
type WeightLabel = tuple[Hashable, Hashable]
type Direction = Literal[-1, 0, 1]

TERM_TYPES: dict[str, type[Term]] = {}  # every class that defines `kind`
KINDS: dict[str, type[CalledTerm]] = {}  # those that a formula can call


class SavedField(NamedTuple):
    """A dataclass field of a term, saved under `key`. `ndim` applies to arrays."""

    name: str
    key: str
    annotation: object
    ndim: int


class ColumnStatistics(NamedTuple):
    """What a penalty needs to know about some model columns, on the rows being fitted.

    Attributes
    ----------
    counts : column sums weighted by `freq_weights`, which for a level is its row count.
    standard_deviations : weighted standard deviations.
    scales : s, which is the standard deviation, or 1 without standardising; 0 if constant.
    is_constant : columns that are collinear with the intercept.
    total : N.
    """

    counts: Floats
    standard_deviations: Floats
    scales: Floats
    is_constant: Bools
    total: float

    def part(self, column_slice: slice) -> ColumnStatistics:
        return ColumnStatistics._make([*(array[column_slice] for array in self[:-1]), self.total])


@dataclass(frozen=True, eq=False)
class Term(ABC):
    """Some effects and their penalty. A subclass that defines `kind` is registered under it."""

    kind: ClassVar[str]
    is_penalised: ClassVar[bool] = False  # alpha multiplies its penalty
    is_unpenalised: ClassVar[bool] = False  # it has neither a penalty nor a prior
    sets_weight_scale: ClassVar[bool] = False  # its weights count in the mean that is scaled to 1
    adapts: ClassVar[bool] = False  # adaptive schemes change its weights
    prefetches_counts: ClassVar[bool] = False  # its arguments are counted in advance, on threads
    label: str
    effects: tuple[Effect, ...]

    def __init_subclass__(cls) -> None:
        if "kind" not in vars(cls):
            return
        previous = TERM_TYPES.get(cls.kind, cls)
        if previous.__module__ != cls.__module__:  # a notebook may run a definition twice
            raise InputError(
                f"kind={cls.kind!r} of {cls.__name__} already belongs to "
                f"{previous.__module__}.{previous.__name__}. Choose another name."
            )
        TERM_TYPES[cls.kind] = cls
        if not cls.is_unpenalised:
            KINDS[cls.kind] = cast("type[CalledTerm]", cls)

    @classmethod
    def get_saved_fields(cls) -> list[SavedField]:
        """Every field. Its key is its name, unless pinned by ``field(metadata={"key": ...})``."""
        hints = get_type_hints(cls)
        return [
            SavedField(
                f.name, f.metadata.get("key", f.name), hints[f.name], f.metadata.get("ndim", 1)
            )
            for f in fields(cls)
        ]

    @classmethod
    def get_requirements(cls, call: TermCall, evaluator: TrainingEvaluator) -> list[Requirement]:
        """What `fit_encoding` needs from all the rows: by default, the labels of each factor."""
        return get_label_requirements(flatten_arguments(call), evaluator)

    @cached_property
    def size(self) -> int:
        return sum(len(effect.names) for effect in self.effects)

    @abstractmethod
    def penalty(self, weights: Floats, statistics: ColumnStatistics) -> Penalty:
        """P, for one w per entry of `get_weight_labels`."""

    def get_weight_labels(self) -> list[WeightLabel]:
        """What each weight w applies to: a column and None, or an edge's two levels."""
        return []

    def compute_base_weights(self, scheme: str, statistics: ColumnStatistics) -> Floats:
        """w under "balanced" or "equal", or under "standardized" before rescaling."""
        return np.zeros(0)

    def reported(self) -> Bools:
        """The columns that appear in `params`; the others are 0."""
        return np.ones(self.size, np.bool_)

    def get_bounds(self) -> Bounds | None:
        """The bounds on its coefficients, which its `penalty` must also hold."""
        return None

    def get_reference_column(self) -> int | None:
        """The column to shift to 0 after a fit, if the penalty ignores a shift of the term."""
        return None

    def neighbours(self) -> Ints | None:
        """Pairs of columns that may merge, if the term merges any."""
        return None

    def get_level_graph(self) -> LevelGraph | None:
        """The graph along which the term merges levels, if it does."""
        return None

    def build_boundary_contrasts(self) -> tuple[list[WeightLabel], sparse.csr_array]:
        """Pairs of levels that may merge, and a row for each that gives their difference."""
        return [], sparse.csr_array((0, self.size))

    def get_balancing_factor(self, terms: Sequence[Term]) -> float:
        """The multiplier of the "balanced" weights in a model of `terms`."""
        return 1.0

    @property
    def has_squares(self) -> bool:
        """Whether the penalty has a quadratic part."""
        return False

    def scale_squares(self, multiplier: float) -> Self:
        """The term with the quadratic part of its penalty multiplied."""
        return self

    def scale_penalty(self, multiplier: float) -> Self:
        """The term with all of its penalty multiplied."""
        return self

    def orient_constraints(self, link_sign: int) -> Self:
        """Convert constraints on the mean to constraints on the coefficients."""
        return self

    def describe(self, link_sign: int) -> str:
        """The term's graph and banding, for the summary. See `design.get_link_sign`."""
        return ""


@dataclass(frozen=True, eq=False)
class CalledTerm(Term):
    """A term that a formula calls by its `kind`, with the keyword arguments `options`."""

    options: ClassVar[tuple[str, ...]] = ()

    @classmethod
    @abstractmethod
    def fit_encoding(
        cls, call: TermCall, evaluator: TrainingEvaluator, has_intercept: bool
    ) -> Self:
        """Freeze the term; a `weight` is set afterwards."""

    def fit_auxiliary_terms(
        self, call: TermCall, evaluator: TrainingEvaluator, has_intercept: bool
    ) -> list[Term]:
        """Further terms that the same call adds to the design, after this one."""
        return []


@dataclass(frozen=True, eq=False)
class PenalisedTerm(CalledTerm):
    """`weight` multiplies all of the penalty."""

    is_penalised = True
    sets_weight_scale = True
    adapts = True
    weight: float = field(default=1.0, kw_only=True)

    def scale_penalty(self, multiplier: float) -> Self:
        return replace(self, weight=self.weight * multiplier)

    def contrasts(self, statistics: ColumnStatistics) -> sparse.csr_array:
        """A sparse matrix whose rows are what the penalty measures: differences, or s b."""
        return sparse.diags_array(statistics.scales, format="csr")

    def sizes(self, coefficients: Floats, statistics: ColumnStatistics) -> Floats:
        """What each weight multiplies."""
        return np.abs(self.contrasts(statistics) @ coefficients)


def fit_column_effects(
    call: TermCall, evaluator: TrainingEvaluator, centred: bool
) -> tuple[Effect, ...]:
    """Code arguments as the lasso does: a column per number, two-level factor, or other level."""
    effects: list[Effect] = []
    expressions: list[Expression | Variable] = []
    for argument in call.arguments:
        if isinstance(argument, Expression):
            expressions.append(argument)
            continue
        plain = zip(argument, evaluator.table.are_plain_numbers(argument), strict=True)
        for is_plain, run in groupby(plain, key=lambda pair: pair[1]):
            names = tuple(name for name, _ in run)
            if is_plain:  # read as one block, however many there are
                name = names[0] if len(names) == 1 else f"{names[0]}...{names[-1]}"
                expressions.append(Variable(name, names))
            else:
                expressions.extend(map(Expression.from_column, names))
    for expression in expressions:
        if isinstance(expression, Variable):
            effects.append(NumericEffect.fit_encoding([expression], evaluator, centred))
        elif expression.operands:
            effects.append(_fit_interaction(call, expression, evaluator, centred))
        elif not (read := evaluator.get_argument(expression)).is_factor:
            effects.append(NumericEffect.fit_encoding([read.variable], evaluator, centred))
        else:
            factor = fit_label_factor(read, evaluator).with_reference(call.options.get("ref"))
            validate_no_contrasts(call, read.contrasts)
            is_reduced = len(factor.levels) == 2
            if not is_reduced and call.options.get("ref") is None:
                factor = replace(factor, reference=NO_REFERENCE)
            effects.append(LevelEffect.from_factor(factor, is_reduced))
    if "ref" in call.options and not any(isinstance(effect, LevelEffect) for effect in effects):
        raise FormulaError(f"ref= needs a factor, and {call.label} has none.")
    return tuple(effects)


def _fit_interaction(
    call: TermCall, expression: Expression, evaluator: TrainingEvaluator, centred: bool
) -> Effect:
    """A column for each cell of the factors, times each product of the numbers."""
    if "ref" in call.options:
        raise FormulaError(f"An interaction has no reference level: remove ref= from {call.label}.")
    arguments = {operand.label: evaluator.get_argument(operand) for operand in expression.operands}
    coded = {}
    for name, argument in arguments.items():
        if argument.is_factor:
            validate_no_contrasts(call, argument.contrasts)
            factor = replace(fit_label_factor(argument, evaluator), reference=NO_REFERENCE)
            coded[name] = LevelEffect.from_factor(factor, False)
    cell_count = prod(len(effect.names) for effect in coded.values())
    advice = f"random({expression.label}) has only the cells that occur."
    limits.validate_limit(limits.MAX_GRID_CELLS, cell_count, f"Cells in {call.label}", advice)
    return build_product_effect(arguments, coded, evaluator, centred)


def build_product_effect(
    arguments: dict[str, Argument],
    coded: dict[str, LevelEffect],
    evaluator: TrainingEvaluator,
    centred: bool,
) -> Effect:
    """The product of the numeric `arguments` and the `coded` factors."""
    numbers = [argument.variable for argument in arguments.values() if not argument.is_factor]
    if not numbers:
        return LevelEffect.from_product(list(coded.values()))
    effect = NumericEffect.fit_encoding(numbers, evaluator, centred and not coded)
    if not coded:
        return effect
    by = LevelEffect.from_product(list(coded.values()))
    number_leads = not next(iter(arguments.values())).is_factor
    pairs = [(level, number) for level in by.names for number in effect.names]
    names = tuple(":".join(pair[:: -1 if number_leads else 1]) for pair in pairs)
    return replace(effect, name=":".join(arguments), names=names, by=by)


def get_label_requirements(
    expressions: Iterable[Expression], evaluator: TrainingEvaluator
) -> list[Requirement]:
    arguments = map(evaluator.get_argument, expressions)
    return [Requirement(a.variable, all_labels=True) for a in arguments if a.is_factor]


def flatten_arguments(call: TermCall) -> list[Expression]:
    """The arguments, with each column of a set or an interaction as a separate expression."""
    return [
        expression
        for a in call.arguments
        for expression in (
            a.operands or [a] if isinstance(a, Expression) else map(Expression.from_column, a)
        )
    ]


def validate_no_contrasts(call: TermCall, contrasts: object) -> None:
    if contrasts is not None:
        raise FormulaError(f"{call.label} sets its own coding: use ref= in place of contrasts.")
