"""A formula's terms, frozen, and the layout of their coefficients.

Column 0 is the intercept's, held at 0 in a model without one. Coefficients here apply to
centred columns and include reference levels; `params` are those that users see.
"""

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from math import prod
from typing import cast

import numpy as np
from scipy import sparse

from smurfpy import limits
from smurfpy.arrays import Bools, Floats, Ints
from smurfpy.data.column import Column
from smurfpy.design.effects import Effect, FixedEffect, LevelEffect, NumericEffect
from smurfpy.design.factors import Factor, count_levels
from smurfpy.design.terms import KINDS, TERM_TYPES
from smurfpy.design.terms.bounds import BOUND_OPTIONS
from smurfpy.design.terms.prior import PriorTerm
from smurfpy.design.terms.term import Term
from smurfpy.design.terms.unpenalised import UnpenalisedCoder, UnpenalisedTerm
from smurfpy.exceptions import FormulaError, validate_number, validate_options
from smurfpy.families.family import Family
from smurfpy.formula.evaluator import TrainingEvaluator, VariableEvaluator
from smurfpy.formula.parser import Expression, ParsedFormula, TermCall
from smurfpy.matrix.matrix import EncodedColumns
from smurfpy.penalties.penalty import Bounds

_MIN_ROWS_FOR_THREADS = 100_000


@dataclass(frozen=True, eq=False)
class Design:
    terms: tuple[Term, ...]
    has_intercept: bool
    fixed: tuple[FixedEffect, ...] = ()  # held by `fix_factors`

    @classmethod
    def fit_encoding(cls, formula: ParsedFormula, evaluator: TrainingEvaluator) -> Design:
        coder, terms = UnpenalisedCoder(evaluator, formula.has_intercept), list[Term]()
        _validate_unpenalised_column_count(formula, evaluator)
        if evaluator.table.row_count >= _MIN_ROWS_FOR_THREADS:
            calls = (call for call in formula.terms if isinstance(call, TermCall))
            counted = (call for call in calls if TERM_TYPES[call.kind].prefetches_counts)
            evaluator.prefetch_value_counts(
                a for c in counted for a in c.arguments if isinstance(a, Expression)
            )
        column_count = 0
        for call in formula.terms:
            if isinstance(call, TermCall):
                fitted = _fit_terms(call, evaluator, formula.has_intercept)
            else:
                fitted = [coder.fit_encoding(call)]
            terms += fitted
            column_count += sum(term.size for term in fitted)
            limits.validate_limit(limits.MAX_COLUMNS, column_count, "Columns")
        if not (terms or formula.has_intercept):
            raise FormulaError("The formula has no terms.")
        _validate_no_duplicates(terms)
        bare = sum(term.size for term in terms if term.is_unpenalised)
        limits.validate_limit(
            limits.MAX_UNPENALISED_COLUMNS, bare, "Unpenalised columns", limits.PENALISE_ADVICE
        )
        seen: Counter[str] = Counter()
        for index, term in enumerate(terms):
            seen[term.label] += 1
            if seen[term.label] > 1:
                terms[index] = replace(term, label=f"{term.label} #{seen[term.label]}")
        return cls(tuple(terms), formula.has_intercept)

    def orient_constraints(self, family: Family) -> Design:
        """Convert each monotone= direction from that of the mean to that of the coefficients."""
        sign = get_link_sign(family)
        return replace(self, terms=tuple(term.orient_constraints(sign) for term in self.terms))

    def with_average_weights(self, exposures: Mapping[int, Floats]) -> Design:
        """Set every `Factor.average_weights`, from the cells' exposures by effect index."""
        shares: dict[Hashable, tuple[float, ...]] = {}
        for index, exposure in exposures.items():
            effect = cast("LevelEffect", self.effects[index][1])
            table = exposure.reshape(effect.shape)
            for axis, factor in enumerate(effect.factors):
                margin = np.moveaxis(table, axis, 0).reshape(len(factor.levels), -1).sum(axis=1)
                shares[_get_factor_key(factor)] = tuple((margin / margin.sum()).tolist())

        def set_weights[E: Effect](effect: E, has_prior: bool) -> E:
            if isinstance(effect, NumericEffect) and effect.by is not None:
                return replace(effect, by=set_weights(effect.by, has_prior))
            if not isinstance(effect, LevelEffect):
                return effect
            weights = (
                (0.0,) * len(f.levels) if has_prior else shares.get(_get_factor_key(f))
                for f in effect.factors
            )
            pairs = zip(effect.factors, weights, strict=True)
            return replace(effect, factors=tuple(replace(f, average_weights=w) for f, w in pairs))

        terms = (
            replace(t, effects=tuple(set_weights(e, isinstance(t, PriorTerm)) for e in t.effects))
            for t in self.terms
        )
        return replace(self, terms=tuple(terms))

    @cached_property
    def term_slices(self) -> list[tuple[Term, slice]]:
        """Each term and its columns."""
        bounds = np.cumsum([1, *(term.size for term in self.terms)]).tolist()
        return [(term, slice(*bounds[i : i + 2])) for i, term in enumerate(self.terms)]

    @cached_property
    def effects(self) -> list[tuple[Term, Effect, slice]]:
        """Each effect, with its term and its columns."""
        effects, start = [], 1
        for term in self.terms:
            for effect in term.effects:
                effects.append((term, effect, slice(start, start + len(effect.names))))
                start += len(effect.names)
        return effects

    @cached_property
    def column_count(self) -> int:
        return 1 + sum(term.size for term in self.terms)

    @cached_property
    def column_names(self) -> list[str]:
        """A distinct name for every column."""
        names = dict.fromkeys(["Intercept"])
        for term, effect, _ in self.effects:
            is_residual = isinstance(term, UnpenalisedTerm) and term.multipliers
            for name in [term.label] if is_residual else effect.names:
                while name in names:
                    name = 'Q("Intercept")' if name == "Intercept" else f"{term.label}: {name}"
                names[name] = None
        return list(names)

    @cached_property
    def reported(self) -> Ints:
        """The columns that appear in `params`."""
        return np.flatnonzero(
            np.concatenate([[self.has_intercept], *(t.reported() for t in self.terms)])
        )

    @cached_property
    def param_names(self) -> list[str]:
        return [self.column_names[column] for column in self.reported.tolist()]

    @cached_property
    def centres(self) -> Floats:
        return np.concatenate([[0.0], *(effect.centres for _, effect, _ in self.effects)])

    @cached_property
    def bounds(self) -> Bounds:
        """Those of every column."""
        return Bounds.join([(None, 1), *((term.get_bounds(), term.size) for term in self.terms)])

    @cached_property
    def are_levels(self) -> Bools:
        """The columns that stand for levels, and so have no units."""
        marks = (np.full(len(e.names), isinstance(e, LevelEffect)) for _, e, _ in self.effects)
        return np.concatenate([[True], *marks])

    def param_map(self) -> sparse.csr_array:
        """The sparse matrix that `params` applies."""
        matrix = sparse.eye_array(self.column_count, format="csr")
        intercept = matrix[[0]] - sparse.csr_array(self.centres[None])
        matrix = sparse.vstack([intercept, matrix[1:]], format="csr") - sum(self._subtractions)
        if (null_space := self._null_space).shape[1]:
            # As statsmodels' pseudoinverse does, take the solution of least norm.
            inverse = sparse.csr_array(np.linalg.inv((null_space.T @ null_space).toarray()))
            matrix = matrix - null_space @ inverse @ (null_space.T @ matrix)
        return sparse.csr_array(matrix)[self.reported]

    def coefficient_map(self) -> sparse.csr_array:
        """The matrix that turns the encoded columns into those that `params` multiply."""
        identity = sparse.eye_array(self.column_count, format="csr")
        intercept = identity[[0]] + sparse.csr_array(self.centres[None])
        matrix = sparse.vstack([intercept, identity[1:]], format="csr")
        for subtraction in self._subtractions:
            matrix = matrix @ (identity + subtraction)
        return sparse.csr_array(matrix)[:, self.reported]

    @cached_property
    def _subtractions(self) -> list[sparse.csr_array]:
        """For each orthogonalised term, a matrix with its `multipliers` in its column."""
        starts = {term.label: columns.start for term, columns in self.term_slices}
        matrices = []
        for term, columns in self.term_slices:
            if isinstance(term, UnpenalisedTerm) and term.multipliers:
                rows = [starts[label] for label in term.multipliers]
                entries = list(term.multipliers.values()), (rows, [columns.start] * len(rows))
                matrices.append(sparse.csr_array(entries, shape=(self.column_count,) * 2))
        return matrices

    @cached_property
    def _spanning_slices(self) -> list[slice]:
        bare = ((t, columns) for t, columns in self.term_slices if isinstance(t, UnpenalisedTerm))
        return [columns for term, columns in bare if term.spans_intercept]

    @cached_property
    def _null_space(self) -> sparse.csr_array:
        """For each basis that spans the intercept, the change of `params` that has no effect."""
        vectors = np.zeros((self.column_count, len(self._spanning_slices)))
        for index, columns in enumerate(self._spanning_slices):
            vectors[0, index], vectors[columns, index] = -1.0, 1.0
        return sparse.csr_array(vectors)

    @cached_property
    def aliased_columns(self) -> Bools:
        """Those that fits hold at 0: the first of each basis that spans the intercept."""
        starts = [columns.start for columns in self._spanning_slices]
        return np.isin(np.arange(self.column_count), starts)

    def params(self, coefficients: Floats) -> Floats:
        """Coefficients on the data's own scale, in the order of `param_names`."""
        if self._subtractions or self._spanning_slices:
            return self.param_map() @ coefficients + 0.0
        values = coefficients.copy()
        values[0] -= self.centres @ coefficients
        return values[self.reported] + 0.0  # no negative zeros

    def coefficients(self, params: Floats) -> Floats:
        """The inverse of `params`."""
        shifts = params[self.aliased_columns[self.reported]]
        return self.coefficient_map() @ (params - (self._null_space @ shifts)[self.reported])

    def shift_to_references(self, coefficients: Floats) -> None:
        """Move each reference level's value into the intercept, in place."""
        for term, column_slice in self.term_slices:
            if (column := term.get_reference_column()) is not None:
                shift = coefficients[column_slice][column]
                coefficients[column_slice] -= shift
                coefficients[0] += shift

    def encode(self, evaluator: VariableEvaluator) -> list[EncodedColumns]:
        return [effect.encode(evaluator) for _, effect, _ in self.effects]

    def compute_predictor(self, evaluator: VariableEvaluator, coefficients: Floats) -> Floats:
        """X b for the evaluator's rows, one effect at a time."""
        total = np.full(evaluator.table.row_count, coefficients[0])
        for _, effect, column_slice in self.effects:
            total += effect.compute_contribution(evaluator, coefficients[column_slice])
        for fixed in self.fixed:
            total += fixed.compute_contribution(evaluator)
        return total


def _get_factor_key(factor: Factor) -> Hashable:
    return factor.variable.columns, factor.variable.code, factor.levels


def get_link_sign(family: Family) -> int:
    """1 if the mean increases with the linear predictor, and -1 if it decreases."""
    return 1 if family.compute_mean_slope(family.link(np.array([0.5])))[0] > 0 else -1


def _validate_unpenalised_column_count(
    formula: ParsedFormula, evaluator: TrainingEvaluator
) -> None:
    """Count the minimum number of unpenalised columns, before any product is formed."""

    @cache
    def count_min_columns(expression: Expression) -> int:
        argument = evaluator.get_argument(expression)
        values = evaluator.read(argument.variable)
        if not isinstance(values, Column):
            return int(values.shape[1])
        if not argument.is_factor:
            return 1
        levels = int(np.count_nonzero(count_levels(argument.variable, evaluator)[0]))
        if levels > limits.MAX_UNPENALISED_COLUMNS and not argument.forced:
            values.validate_not_numeric_text()
        return max(levels - 1, 1)

    total = 0
    for term in formula.terms:
        if not isinstance(term, TermCall):
            total += prod(map(count_min_columns, term))
            what = f"Unpenalised columns up to {':'.join(e.label for e in term)}"
        elif term.kind == UnpenalisedTerm.kind:
            total += sum(len(names) for names in term.arguments if isinstance(names, tuple))
            what = "Unpenalised columns"
        else:
            continue
        limits.validate_limit(limits.MAX_UNPENALISED_COLUMNS, total, what, limits.PENALISE_ADVICE)


def _fit_terms(call: TermCall, evaluator: TrainingEvaluator, has_intercept: bool) -> list[Term]:
    if call.kind == UnpenalisedTerm.kind:
        return [UnpenalisedTerm.from_numbers(call, evaluator, has_intercept)]
    kind = KINDS[call.kind]
    for option in (call.options.keys() & BOUND_OPTIONS) - set(kind.options):
        raise FormulaError(
            f"{call.label} cannot take {option}=. Bounds apply to lasso() and ridge(), and to "
            "unpenalised columns as in lasso(x, weight=0, lower=0). For an ordered effect, use "
            "monotone= in fused(), trend() or smooth()."
        )
    try:
        validate_options(call.label, call.options, kind.options + ("weight",) * kind.is_penalised)
    except ValueError as error:
        raise FormulaError(str(error)) from None
    if not call.arguments:
        raise FormulaError(f"{call.label} names no variable.")
    weight = validate_number(f"The weight of {call.label}", call.options.get("weight", 1.0))
    term = kind.fit_encoding(call, evaluator, has_intercept)
    terms = [term, *term.fit_auxiliary_terms(call, evaluator, has_intercept)]
    return [term.scale_penalty(weight) for term in terms]


def _validate_no_duplicates(terms: list[Term]) -> None:
    """A penalty does nothing to columns that a bare term also holds."""

    def get_keys(term: Term) -> set[Hashable]:
        keys: set[Hashable] = set()
        for effect in term.effects:
            if isinstance(effect, LevelEffect):
                factors = effect.factors
                keys.add(tuple((f.variable.columns, f.variable.code, f.is_banded) for f in factors))
            elif isinstance(effect, NumericEffect):
                keys.update(effect.names)
        return keys

    bare = {key: term for term in terms if term.is_unpenalised for key in get_keys(term)}
    for term in terms if bare else ():
        for key in get_keys(term) & bare.keys() if not term.is_unpenalised else ():
            raise FormulaError(
                f"{bare[key].label} is both bare and in {term.label}, where the penalty would do "
                f"nothing. Keep only {term.label}, or only {bare[key].label} to leave it "
                "unpenalised."
            )
