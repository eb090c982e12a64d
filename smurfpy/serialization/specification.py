"""The schemas of terms, derived from their dataclass fields, and of a model's specification."""

from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields
from functools import cache, reduce
from operator import or_
from types import NoneType
from typing import Literal, TypeAliasType, Union, cast, get_args, get_origin

import numpy as np
from scipy import sparse

from smurfpy.arrays import Bools, Floats, Ints
from smurfpy.design.design import Design
from smurfpy.design.effects import CurveEffect, Effect, FixedEffect, LevelEffect
from smurfpy.design.factors import Factor
from smurfpy.design.specification import Specification
from smurfpy.design.terms import TERM_TYPES
from smurfpy.design.terms.fused import FusedTerm
from smurfpy.design.terms.group import GroupTerm
from smurfpy.design.terms.lasso import LassoTerm
from smurfpy.design.terms.term import Term
from smurfpy.design.terms.trend import TrendTerm
from smurfpy.design.terms.unpenalised import UnpenalisedTerm
from smurfpy.formula.variables import Variable
from smurfpy.serialization.effects import EFFECT, FACTOR, MATRIX, VARIABLE
from smurfpy.serialization.functions import FAMILY
from smurfpy.serialization.literals import LITERAL
from smurfpy.serialization.schema import (
    ANY_NUMBER,
    FLAG,
    INTEGER,
    NUMBER,
    TEXT,
    Codec,
    Functions,
    Schema,
    SchemaError,
    make_array,
    make_choice,
    make_dynamic,
    make_mapping,
    make_nullable,
    make_record,
    make_sequence,
    make_union,
    validate_condition,
    validate_indices,
)

_FIELD_SCHEMAS: dict[object, Schema] = {
    str: TEXT,
    bool: FLAG,
    int: INTEGER,
    float: NUMBER,
    object: LITERAL,
    sparse.csr_array: MATRIX,
    Variable: VARIABLE,
    Factor: FACTOR,
    Effect: EFFECT,
}
_ARRAY_ITEMS: dict[object, Schema] = {Floats: ANY_NUMBER, Ints: INTEGER, Bools: FLAG}


def derive_schema(annotation: object, ndim: int) -> Schema:
    """The schema of a term's field, from its type annotation."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation in _FIELD_SCHEMAS:
        return _FIELD_SCHEMAS[annotation]
    if annotation in _ARRAY_ITEMS:
        return make_array(_ARRAY_ITEMS[annotation], ndim)
    if isinstance(annotation, TypeAliasType):
        return derive_schema(annotation.__value__, ndim)
    if origin is Literal:
        return make_choice(*arguments)
    if origin is Union and NoneType in arguments:
        return make_nullable(derive_schema(reduce(or_, set(arguments) - {NoneType}), ndim))
    if origin is tuple and len(set(arguments) - {...}) == 1:
        return make_sequence(
            derive_schema(arguments[0], ndim), None if ... in arguments else len(arguments)
        )
    if origin in (dict, Mapping):
        return make_mapping(*(derive_schema(each, ndim) for each in arguments))
    raise SchemaError(f"the format cannot hold a term's field of type {annotation}")


@cache
def _get_term_codec(kind: str, term_class: type[Term]) -> Codec:
    """A file may lack a field that has a default, so adding one keeps older files valid."""
    saved = term_class.get_saved_fields()
    required = {each.name for each in fields(term_class) if each.default is MISSING}
    record = make_record(
        {each.key: derive_schema(each.annotation, each.ndim) for each in saved},
        term_class,
        _validate_term,
        attributes={each.key: each.name for each in saved},
        optional=[each.key for each in saved if each.name not in required],
    )
    return Codec(
        make_union({kind: record}, lambda term: kind if type(term) is term_class else None)
    )


def _find_term_codec(kind: object) -> Codec:
    if not isinstance(kind, str) or kind not in TERM_TYPES:
        raise SchemaError(
            f"the term type {kind!r} is not registered; import the module that defines it first"
        )
    return _get_term_codec(kind, TERM_TYPES[kind])


def _read_term(node: object, functions: Functions) -> object:
    kind = node.get("type") if isinstance(node, dict) else None
    return _find_term_codec(kind).read(node, functions)


def _write_term(term: object, functions: Functions) -> object:
    return _find_term_codec(cast(Term, term).kind).write(term, functions)


def _validate_term(term: Term) -> None:
    for term_class, validate in _TERM_VALIDATORS.items():
        if isinstance(term, term_class):
            validate(term)


def _validate_effects(term: Term) -> None:
    validate_condition(
        not any(isinstance(e, CurveEffect) for e in term.effects), "only a trend is a curve"
    )


def _validate_lasso(term: LassoTerm) -> None:
    _validate_effects(term)
    if (bounds := term.coefficient_bounds) is not None:
        is_valid = bounds.shape == (2, term.size) and (bounds[0] <= bounds[1]).all()
        validate_condition(is_valid, "the bounds do not fit the columns")


def _validate_group(term: GroupTerm) -> None:
    _validate_effects(term)
    fits = sum(term.group_sizes) == term.size and min(term.group_sizes, default=0) >= 0
    validate_condition(fits, "the groups do not divide the columns")


def _validate_fused(term: FusedTerm) -> None:
    validate_condition(
        [type(e) for e in term.effects] == [LevelEffect], "expected one effect of levels"
    )
    validate_condition(
        len(term.effect.factors) == 1 + (term.graph == "grid"), "the graph has other axes"
    )
    columns = term.effect.column_of_cell
    is_plain = columns is not None and np.array_equal(columns, np.arange(term.size))
    validate_condition(is_plain, "each cell of a fused term must have its own column")
    validate_condition(term.edges.shape[1] == 2, "edges must have 2 columns")
    validate_indices(term.edges, term.size, "an edge")
    validate_indices(term.zeros, term.size, "a column held at zero")
    validate_condition(
        term.effect.has_reference or not len(term.zeros), "the reference is out of range"
    )
    validate_condition(
        len(term.zeros) == 1 or not term.shifts, "a term that shifts has one reference"
    )


def _validate_trend(term: TrendTerm) -> None:
    validate_condition(
        [type(effect) for effect in term.effects] == [CurveEffect], "expected one curve"
    )


def _validate_design(design: Design) -> None:
    labels: set[str] = set()
    for term in design.terms:
        if isinstance(term, UnpenalisedTerm):
            is_valid = not term.multipliers or (
                term.size == 1 and labels >= term.multipliers.keys()
            )
            validate_condition(is_valid, "the multipliers do not fit the terms")
            validate_condition(term.size or not term.spans_intercept, "a basis has no columns")
        if term.size:
            labels.add(term.label)


def _validate_specification(specification: Specification) -> None:
    validate_condition(
        (specification.formula is None) or not specification.columns, "columns are for arrays"
    )
    has_exposure = "exposure" in specification.inputs
    validate_condition(
        specification.family.has_log_link or not has_exposure, "exposure needs the log link"
    )


_TERM_VALIDATORS: dict[type[Term], Callable[..., None]] = {
    UnpenalisedTerm: _validate_effects,
    LassoTerm: _validate_lasso,
    GroupTerm: _validate_group,
    FusedTerm: _validate_fused,
    TrendTerm: _validate_trend,
}
_ACTION = make_choice("raise", "nan", "reference", "average")
_ONE_ACTION, _ACTION_BY_COLUMN = Codec(_ACTION), Codec(make_mapping(TEXT, _ACTION))


def _get_unseen_codec(value: object) -> Codec:
    return _ONE_ACTION if isinstance(value, str) else _ACTION_BY_COLUMN


UNSEEN = make_dynamic(
    lambda node, functions: _get_unseen_codec(node).read(node, functions),
    lambda value, functions: _get_unseen_codec(value).write(value, functions),
)
_TERMS = make_sequence(make_dynamic(_read_term, _write_term))
_FIXED = make_record(
    {"effect": EFFECT, "coefficients": make_array(NUMBER), "constant": NUMBER},
    FixedEffect,
    lambda fixed: validate_condition(
        len(fixed.coefficients) == len(fixed.effect.names), "the coefficients do not fit the effect"
    ),
)
DESIGN = make_record(
    {"terms": _TERMS, "has_intercept": FLAG, "fixed": make_sequence(_FIXED)},
    Design,
    _validate_design,
    optional=["fixed"],
)
SPECIFICATION = make_record(
    {
        "formula": make_nullable(TEXT),
        "response": TEXT,
        "family": FAMILY,
        "inputs": make_mapping(
            make_choice("exposure", "offset", "var_weights", "freq_weights"), make_nullable(TEXT)
        ),
        "unseen": UNSEEN,
        "columns": make_sequence(TEXT),
        "has_names": FLAG,
        "responses": make_sequence(VARIABLE),
        "design": DESIGN,
    },
    Specification,
    _validate_specification,
)
