"""Hold some factors of a model at a tariff's relativities."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from smurfpy.arrays import Floats
from smurfpy.design.design import Design
from smurfpy.design.effects import FixedEffect, LevelEffect
from smurfpy.design.lineage import get_variables
from smurfpy.design.sample import Sample
from smurfpy.design.specification import Specification
from smurfpy.design.terms.lasso import LassoTerm
from smurfpy.design.terms.term import Term
from smurfpy.design.terms.unpenalised import UnpenalisedTerm
from smurfpy.distributed.sample import PartitionedSample
from smurfpy.estimation.fit_state import FitState, TrainingData
from smurfpy.estimation.problem import Problem
from smurfpy.exceptions import InputError
from smurfpy.formula.evaluator import VariableEvaluator
from smurfpy.losses.rows import Batch, Rows
from smurfpy.matrix.matrix import Matrix
from smurfpy.tariffs.data import TariffData
from smurfpy.tariffs.factor_extraction import find_rating, make_rating_names
from smurfpy.tariffs.rating import Rating, Slopes

_ROW_VECTORS = ("y", "var_weights", "freq_weights", "trials", "exposure", "offset")


def fix_factors(
    state: FitState, tariff: TariffData, factors: Sequence[str]
) -> tuple[Specification, TrainingData]:
    """The model without the effects that `factors` replace, and with those in its offset."""
    specification, training = state.specification, state.get_training()
    if tariff.schema.family.link_name != specification.family.link_name:
        raise InputError(
            f"tariff has the {tariff.link} link, and the model {specification.family.link_name}."
        )
    if isinstance(training.sample, PartitionedSample):
        raise InputError(
            "fix_factors needs rows in memory. On a Dask frame, fit without those terms and pass "
            "their log relativities as offset=."
        )
    indices = dict.fromkeys(find_rating(name, tariff.ratings) for name in factors)
    ratings, old = [tariff.ratings[index] for index in indices], specification.design
    if not ratings:
        raise InputError("factors must name one or more factors of the tariff, got none.")
    terms = _remove_effects(old, ratings)
    names = {rating.name for rating in ratings}
    fixed = (*(f for f in old.fixed if f.effect.name not in names), *map(_to_fixed, ratings))
    design = replace(old, terms=tuple(term for term in terms if term.effects), fixed=fixed)
    problem, sample = training.problem, _encode_sample(training.sample, old, design)
    scheme = problem.scheme
    if all(new is term or not new.effects for new, term in zip(terms, old.terms, strict=True)):
        scheme = [w for w, term in zip(problem.weights, terms, strict=True) if term.effects]
    elif not isinstance(scheme, str):
        raise InputError(
            "With a table of penalty_weights, factors must name all of a term's factors."
        )
    problem = Problem(design, problem.family, sample.rows, scheme, problem.standardize)
    return replace(specification, design=design), replace(training, problem=problem, sample=sample)


def _to_fixed(rating: Rating) -> FixedEffect:
    effect, coefficients, constant = rating.to_effect()
    names = effect.names
    if isinstance(rating, Slopes):
        names = rating.columns * (len(coefficients) // len(rating.columns))
    return FixedEffect(
        replace(effect, name=rating.name, names=names), coefficients, float(constant)
    )


def _remove_effects(design: Design, ratings: Sequence[Rating]) -> list[Term]:
    """A rating replaces the effect of its name, or else those that read the same columns."""
    names = make_rating_names(design)
    known = {*names, *(fixed.effect.name for fixed in design.fixed)}
    column_sets = [set(rating.column_names) for rating in ratings if rating.name not in known]
    removed = {
        id(effect)
        for name, (_, effect, _) in zip(names, design.effects, strict=True)
        if any(rating.name == name for rating in ratings)
        or {column for v in get_variables(effect) for column in v.columns} in column_sets
    }
    terms = []
    for term in design.terms:
        kept = tuple(effect for effect in term.effects if id(effect) not in removed)
        if 0 < len(kept) < len(term.effects) and not isinstance(term, LassoTerm | UnpenalisedTerm):
            raise InputError(f"factors must name all the factors of {term.label}, or none.")
        terms.append(term if len(kept) == len(term.effects) else replace(term, effects=kept))
    return terms


def _encode_sample(sample: Sample, old: Design, new: Design) -> Sample:
    table = sample.table if sample.used is None else sample.table.take(sample.used)
    evaluator, batches = VariableEvaluator(table, quiet=True), list(sample.rows.map(lambda b: b))
    vectors: dict[str, Floats] = {
        name: np.concatenate([getattr(batch, name) for batch in batches]) for name in _ROW_VECTORS
    }
    previous, vectors["fixed_offset"] = (
        sum((f.compute_contribution(evaluator) for f in design.fixed), np.zeros(table.row_count))
        for design in (old, new)
    )
    vectors["offset"] += vectors["fixed_offset"] - previous
    effects = new.encode(evaluator)
    cells = {
        index: encoded.stored
        for index, encoded in enumerate(effects)
        if isinstance(new.effects[index][1], LevelEffect)
    }
    batch = Batch(Matrix.assemble(table.row_count, effects), cells=cells, start=0, **vectors)
    return replace(sample, rows=Rows(batch.split()))
