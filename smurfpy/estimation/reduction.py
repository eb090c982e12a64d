"""Remove a variable from a problem, as if its terms were deleted from the formula."""

from dataclasses import replace

import numpy as np

from smurfpy.arrays import Bools, Floats
from smurfpy.design.design import Design
from smurfpy.design.effects import LevelEffect
from smurfpy.design.lineage import drop_source_columns
from smurfpy.design.terms.group import GroupTerm
from smurfpy.design.terms.lasso import LassoTerm
from smurfpy.design.terms.term import Term
from smurfpy.estimation.problem import Problem
from smurfpy.formula.evaluator import VariableEvaluator
from smurfpy.losses.rows import Batch
from smurfpy.matrix.matrix import EncodedColumns, Matrix


def remove_variable(problem: Problem, name: str, evaluator: VariableEvaluator) -> Problem:
    """`problem` without the columns that read the data column `name`; `evaluator` has its rows."""
    design, mask = drop_source_columns(problem.design, [name])
    is_kept, terms, weights = np.array([True, *mask]), [], []
    reduced_terms = {term.label: term for term in design.terms}
    for index, (term, column_slice) in enumerate(problem.design.term_slices):
        if (reduced := reduced_terms.get(term.label)) is None:
            continue
        is_weight_kept = is_kept[column_slice]
        if isinstance(reduced, GroupTerm):
            starts = np.cumsum([0, *reduced.group_sizes[:-1]])
            sizes = np.add.reduceat(is_kept[column_slice].astype(int), starts)
            is_weight_kept = sizes > 0
            reduced = replace(reduced, group_sizes=tuple(sizes[is_weight_kept].tolist()))
        elif isinstance(reduced, LassoTerm) and (bounds := reduced.coefficient_bounds) is not None:
            reduced = replace(reduced, coefficient_bounds=bounds[:, is_weight_kept])
        terms.append(reduced)
        if not isinstance(problem.scheme, str):
            weights.append(_select_weights(problem.scheme[index], is_weight_kept))
    # Without an intercept, a factor's levels carry the constant, which must outlast the factor.
    has_lost_constant = any(map(_spans_constant, problem.design.terms)) and not any(
        map(_spans_constant, terms)
    )
    design = Design(tuple(terms), design.has_intercept or has_lost_constant)
    effects = design.encode(evaluator)
    matrix = Matrix.assemble(evaluator.table.row_count, effects)
    return Problem(
        design,
        problem.family,
        problem.rows.derive(_replace_columns, design, matrix, effects),
        problem.scheme if isinstance(problem.scheme, str) else weights,
        problem.standardize,
        np.broadcast_to(problem.fixed_columns, is_kept.shape)[is_kept],
    )


def _select_weights(weights: Floats, is_kept: Bools) -> Floats:
    return weights if is_kept.all() or not len(weights) else weights[is_kept]


def _spans_constant(term: Term) -> bool:
    can_shift = term.is_unpenalised or term.get_level_graph() is not None
    return (can_shift and bool(term.reported().all())) and any(
        isinstance(effect, LevelEffect) and len(effect.names) == effect.coding.shape[0]
        for effect in term.effects
    )


def _replace_columns(
    batch: Batch, design: Design, matrix: Matrix, effects: list[EncodedColumns]
) -> Batch:
    rows = slice(batch.start, batch.start + batch.matrix.row_count)
    cells = {
        index: effects[index].stored[rows]
        for index, (_, effect, _) in enumerate(design.effects)
        if isinstance(effect, LevelEffect)
    }
    return replace(batch, matrix=matrix.take(rows), cells=cells)
