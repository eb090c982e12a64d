"""Reparameterise bare terms that statsmodels users write, but that a Gram matrix cannot resolve.

`Design.param_map` converts the coefficients back to those of the terms as written.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from smurfpy.arrays import EPSILON, Floats
from smurfpy.design.design import Design
from smurfpy.design.effects import NumericEffect
from smurfpy.design.terms.term import Term
from smurfpy.design.terms.unpenalised import UnpenalisedTerm
from smurfpy.formula.evaluator import TrainingEvaluator, VariableEvaluator
from smurfpy.formula.variables import Variable

_MAX_ROWS = 4_000  # any multipliers give the same model, so a sample suffices
_MAX_RESIDUAL = 1e-4  # of a column's spread; the Gram matrix loses the square of this
_MIN_RESIDUAL = 1e3 * EPSILON  # of a column's size; less is the rounding of an exact dependence


def condition_design(design: Design, evaluator: TrainingEvaluator) -> Design:
    """Orthogonalise powers such as year**3, and mark the bases that span the intercept."""
    if not design.has_intercept:
        return design
    row_count, terms = evaluator.table.row_count, list(design.terms)
    rows = np.linspace(0, row_count - 1, min(row_count, _MAX_ROWS)).astype(int)
    sample = VariableEvaluator(evaluator.table.take(rows), "nan", quiet=True)
    earlier: list[Variable] = []
    for index, term in enumerate(terms):
        if not isinstance(term, UnpenalisedTerm) or (variable := _get_variable(term)) is None:
            continue
        if term.size > 1 and variable.states:
            is_constant = np.allclose(sample.read_numbers(variable).sum(axis=1), 1, 0, 1e-10)
            terms[index] = replace(term, spans_intercept=bool(is_constant))
        elif term.size == 1 and not variable.states and set(variable.types.values()) <= {"number"}:
            if related := [other for other in earlier if other.columns == variable.columns]:
                terms[index] = _orthogonalise(term, variable, related, sample)
            earlier.append(variable)
    return replace(design, terms=tuple(terms))


def _get_variable(term: Term) -> Variable | None:
    """The term's numeric variable, if that is all that it has."""
    match term.effects:
        case [NumericEffect(variables=[variable], by=None)] if variable.name == term.label:
            return variable
    return None


def _orthogonalise(
    term: UnpenalisedTerm,
    variable: Variable,
    related: Sequence[Variable],
    sample: VariableEvaluator,
) -> UnpenalisedTerm:
    """If `related` nearly span the term's column, replace it by its residual on them."""
    columns = np.hstack([sample.read_numbers(each) for each in (*related, variable)])
    centred = columns - columns.mean(axis=0)
    if not (spreads := np.linalg.norm(centred, axis=0)).all():
        return term
    multipliers = np.linalg.lstsq(centred[:, :-1] / spreads[:-1], centred[:, -1])[0] / spreads[:-1]
    residuals: Floats = columns[:, -1] - columns[:, :-1] @ multipliers
    size = np.linalg.norm(np.abs(columns) @ np.append(np.abs(multipliers), 1))
    spread = np.linalg.norm(residuals - residuals.mean())
    if not _MIN_RESIDUAL * size < spread < _MAX_RESIDUAL * spreads[-1]:
        return term
    pairs = list(zip(related, multipliers.tolist(), strict=True))
    name, parts = f"{variable.name} residual", [variable, *related]
    code = " ".join(
        [f"({_get_code(variable)})", *(f"- {m!r} * ({_get_code(v)})" for v, m in pairs)]
    )
    residual = Variable(
        name,
        variable.columns,
        code,
        constants={key: value for part in parts for key, value in part.constants.items()},
        modules={key: value for part in parts for key, value in part.modules.items()},
        functions={key: value for part in parts for key, value in part.functions.items()},
        types=dict.fromkeys(variable.columns, "number"),
    )
    # No `training_range`: a residual leaves its range at once, and the related columns warn.
    effect = NumericEffect(name, (name,), (residual,), residuals.mean(keepdims=True))
    return replace(term, effects=(effect,), multipliers={v.name: m for v, m in pairs})


def _get_code(variable: Variable) -> str:
    return variable.code or f"Q({variable.columns[0]!r})"
