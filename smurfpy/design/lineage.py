"""Which columns of the data each column of a design is computed from."""

import re
from collections.abc import Collection
from dataclasses import replace
from itertools import compress

from smurfpy.design.design import Design
from smurfpy.design.effects import CurveEffect, Effect, LevelEffect, NumericEffect
from smurfpy.design.terms import KINDS
from smurfpy.formula.parser import parse_formula
from smurfpy.formula.variables import Environment, Variable

_DOT_PLACEHOLDER = "<dot>"


def get_variables(effect: Effect) -> list[Variable]:
    if isinstance(effect, LevelEffect):
        return [factor.variable for factor in effect.factors]
    if isinstance(effect, CurveEffect):
        return [effect.variable]
    assert isinstance(effect, NumericEffect)
    return [*effect.variables, *(get_variables(effect.by) if effect.by else ())]


def is_column_block(effect: Effect) -> bool:
    """Whether the effect's columns are plain numeric columns of the data, one for one."""
    first, *others = get_variables(effect)
    return isinstance(effect, NumericEffect) and not others and first.code is None


def get_source_columns(effect: Effect) -> list[tuple[str, ...]]:
    """For each of the effect's columns, the names of the data columns that it reads."""
    names = tuple(name for variable in get_variables(effect) for name in variable.columns)
    return [(name,) for name in names] if is_column_block(effect) else [names] * len(effect.names)


def get_required_columns(design: Design) -> set[str]:
    """The data columns that encoding reads, even for an effect with no columns of its own."""
    effects = [*(effect for _, effect, _ in design.effects), *(f.effect for f in design.fixed)]
    variables = (variable for effect in effects for variable in get_variables(effect))
    return {name for variable in variables for name in variable.columns}


def get_explicit_names(formula: str, environment: Environment) -> set[str]:
    """The names that the formula's terms spell out, as opposed to reaching through a dot."""
    # Without the data's columns, the parser misses the owner in ``a.b`` and non-ASCII names.
    words = re.findall(r"\w+(?=\.)|\w*[^\W\x00-\x7f]\w*", formula)
    parsed = parse_formula(formula, KINDS, [_DOT_PLACEHOLDER], environment.evaluate_option)
    return {*parsed.get_names(), *words} - {_DOT_PLACEHOLDER}


def drop_source_columns(design: Design, names: Collection[str]) -> tuple[Design, list[bool]]:
    """A design of lasso and bare terms without the columns that read the data columns `names`.

    The mask marks the columns that remain, not counting the intercept's.
    """
    terms, mask = [], []
    for term in design.terms:
        effects = []
        for effect in term.effects:
            kept = [set(sources).isdisjoint(names) for sources in get_source_columns(effect)]
            mask += kept
            if any(kept):
                effects.append(effect if all(kept) else _select_block_columns(effect, kept))
        if effects:
            terms.append(replace(term, effects=tuple(effects)))
    return replace(design, terms=tuple(terms)), mask


def _select_block_columns(effect: Effect, mask: list[bool]) -> NumericEffect:
    assert isinstance(effect, NumericEffect)
    names = tuple(compress(effect.names, mask))
    label = names[0] if len(names) == 1 else f"{names[0]}...{names[-1]}"
    variable = replace(effect.variables[0], name=label, columns=names)
    bounds = None if effect.training_range is None else effect.training_range[:, mask]
    return NumericEffect(label, names, (variable,), effect.means[mask], None, bounds)
