"""Unpenalised terms, coded as patsy and formulaic code them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from math import prod
from typing import Any, Self

import numpy as np
from formulaic.transforms import contrasts
from patsy import ContrastMatrix, PatsyError, Treatment
from scipy import sparse

from smurfpy import limits
from smurfpy.arrays import Floats
from smurfpy.design.effects import NO_REFERENCE, LevelEffect
from smurfpy.design.factors import Factor, fit_label_factor
from smurfpy.design.terms.term import (
    ColumnStatistics,
    Term,
    build_product_effect,
    fit_column_effects,
)
from smurfpy.exceptions import FormulaError
from smurfpy.formula.evaluator import Argument, TrainingEvaluator
from smurfpy.formula.parser import Expression, TermCall
from smurfpy.penalties.lasso import Lasso
from smurfpy.penalties.penalty import Penalty

_MAX_FACTORS = 8


@dataclass(frozen=True, eq=False)
class UnpenalisedTerm(Term):
    """`conditioning.condition_design` sets the attributes.

    Attributes
    ----------
    multipliers : by label, the multiples of earlier terms that were subtracted from its column.
    spans_intercept : its columns sum to 1, so fits hold the first coefficient at 0.
    """

    kind = "bare"
    is_unpenalised = True
    multipliers: Mapping[str, float] | None = None
    spans_intercept: bool = False

    def penalty(self, weights: Floats, statistics: ColumnStatistics) -> Penalty:
        return Lasso(np.where(statistics.is_constant, np.inf, 0.0))

    @classmethod
    def from_numbers(
        cls, call: TermCall, evaluator: TrainingEvaluator, has_intercept: bool
    ) -> Self:
        """Many numeric columns at once."""
        return cls(call.label, fit_column_effects(call, evaluator, has_intercept))


class UnpenalisedCoder:
    """Codes bare terms in order of degree, giving each only columns that earlier ones lack."""

    def __init__(self, evaluator: TrainingEvaluator, has_intercept: bool) -> None:
        self.make_evaluator, self.has_intercept = evaluator, has_intercept
        self.spanned: set[frozenset[str]] = {frozenset()} if has_intercept else set()

    def fit_encoding(self, expressions: Sequence[Expression]) -> UnpenalisedTerm:
        label = ":".join(expression.label for expression in expressions)
        limits.validate_limit(_MAX_FACTORS, len(expressions), f"Variables in {label}")
        arguments = {e.label: self.make_evaluator.get_argument(e) for e in expressions}
        factors = {
            name: fit_label_factor(a, self.make_evaluator)
            for name, a in arguments.items()
            if a.is_factor
        }
        cells = prod(len(factor.levels) for factor in factors.values())
        advice = "Use fused(), ridge() or lasso() for many levels."
        limits.validate_limit(
            limits.MAX_UNPENALISED_COLUMNS, cells, f"Unpenalised columns in {label}", advice
        )
        numbers = [name for name in arguments if name not in factors]
        effects = [
            build_product_effect(
                arguments,
                {
                    n: _apply_contrasts(factors[n], arguments[n], not full)
                    for n, full in coding.items()
                },
                self.make_evaluator,
                self.has_intercept,
            )
            for coding in self._list_codings(list(factors), frozenset(numbers))
        ]
        return UnpenalisedTerm(label, tuple(effects))

    def _list_codings(self, factors: list[str], numbers: frozenset[str]) -> list[dict[str, bool]]:
        """Products of factors still to span, each factor marked True if it keeps every level."""
        subsets = (s for size in range(len(factors) + 1) for s in combinations(factors, size))
        fresh = [subset for subset in subsets if numbers | set(subset) not in self.spanned]
        self.spanned.update(numbers | set(subset) for subset in fresh)
        codings = [dict.fromkeys(subset, False) for subset in fresh]
        # A product absorbs the one that lacks a factor by keeping all that factor's levels.
        while pair := next(
            (
                (short, long)
                for short, long in combinations(codings, 2)
                if len(long) == len(short) + 1 and short.items() <= long.items()
            ),
            None,
        ):
            short, long = pair
            long[(long.keys() - short.keys()).pop()] = True
            codings = [coding for coding in codings if coding is not short]
        return codings


def _apply_contrasts(factor: Factor, argument: Argument, reduced: bool) -> LevelEffect:
    contrast: Any = argument.contrasts
    if contrast is None or not reduced:
        return LevelEffect.from_factor(factor, reduced)
    try:
        contrast = contrast() if callable(contrast) else contrast
        matrix = contrast
        if hasattr(contrast, "code_without_intercept"):  # patsy's protocol
            matrix = contrast.code_without_intercept(list(factor.levels))
        if isinstance(matrix, ContrastMatrix):
            if isinstance(contrast, Treatment):
                (base,) = np.flatnonzero(~matrix.matrix.any(axis=1)).tolist()
                return LevelEffect.from_factor(replace(factor, reference=base), reduced)
            return _make_contrast_effect(
                factor, [factor.name + suffix for suffix in matrix.column_suffixes], matrix.matrix
            )
        if isinstance(contrast, contrasts.TreatmentContrasts):
            kept = contrast.get_coding_column_names(list(factor.levels))
            (base,) = (level for level in factor.levels if level not in kept)
            return LevelEffect.from_factor(factor.with_reference(base), reduced)
        if not isinstance(contrast, contrasts.Contrasts):
            contrast = contrasts.CustomContrasts(contrast)
        coding = contrast.get_coding_matrix(list(factor.levels))
        names = (
            contrast.get_factor_format(factor.levels).format(name=factor.name, field=f)
            for f in coding
        )
        return _make_contrast_effect(factor, list(names), coding.to_numpy(float))
    except (TypeError, ValueError, LookupError, PatsyError) as error:
        raise FormulaError(f"Cannot apply the contrasts of {factor.name}: {error}") from error


def _make_contrast_effect(factor: Factor, names: list[str], coding: Floats) -> LevelEffect:
    if len(coding) != len(factor.levels):
        raise ValueError(f"they have {len(coding)} rows for {len(factor.levels)} levels.")
    factor = replace(factor, reference=NO_REFERENCE)
    return LevelEffect(factor.name, tuple(names), (factor,), sparse.csr_array(coding, dtype=float))
