"""The schema of a discriminant's saved fields, and its consistency checks."""

from operator import attrgetter

import numpy as np
import pandas as pd

from smurfpy.discriminant.classifier import Classifier
from smurfpy.discriminant.fit import DiscriminantConvergence
from smurfpy.discriminant.state import DiscriminantState
from smurfpy.serialization.fits import SELECTION
from smurfpy.serialization.literals import LITERAL
from smurfpy.serialization.schema import (
    ANY_NUMBER,
    FLAG,
    INTEGER,
    NUMBER,
    TEXT,
    DocumentKind,
    Fields,
    SchemaError,
    make_array,
    make_choice,
    make_nullable,
    make_record,
    make_sequence,
    validate_condition,
    validate_distinct,
    validate_indices,
)
from smurfpy.serialization.specification import SPECIFICATION

_DTYPES = (
    *("object", "string", "bool", "boolean", "float32", "float64", "Float32", "Float64"),
    *(f"{kind}{bits}" for kind in ("int", "uint", "Int", "UInt") for bits in (8, 16, 32, 64)),
)


def _build_labels(values: tuple[object, ...], dtype: str | None) -> pd.Index:
    validate_distinct(values, "labels")
    try:
        labels = pd.Index(list(values), dtype, tupleize_cols=False)
    except TypeError, ValueError, OverflowError:
        raise SchemaError("the labels are not of their type") from None
    validate_condition(not labels.hasnans and labels.is_unique, "a label is missing or repeated")
    return labels


def _split_labels(labels: pd.Index) -> Fields:
    """pandas infers the types that are not listed: its text, dates and intervals."""
    dtype = str(labels.dtype)
    return {"values": labels.tolist(), "dtype": dtype if dtype in _DTYPES else None}


def _build_classes(
    name: str | None, labels: pd.Index, categories: pd.Index | None, ordered: bool
) -> pd.Index:
    validate_condition(len(labels) > 1, "there are fewer than two classes")
    if categories is None:
        return labels.rename(name)
    validate_condition(set(labels) <= set(categories), "a class is not among the categories")
    return pd.CategoricalIndex(labels, categories, ordered, name=name)


def _split_classes(classes: pd.Index) -> Fields:
    categories = getattr(classes, "categories", None)
    return {
        "name": classes.name,
        "labels": classes if categories is None else categories.take(classes.codes),
        "categories": categories,
        "ordered": getattr(classes, "ordered", False),
    }


def _validate_discriminant(saved: DiscriminantState) -> None:
    classes, directions, features = len(saved.classes), len(saved.objective), len(saved.support)
    is_ordinal = saved.kind == "ordinal"
    validate_condition(0 < directions < classes, "the directions do not fit the classes")
    validate_indices(
        saved.support, saved.specification.design.column_count - 1, "a selected feature"
    )
    validate_distinct(tuple(saved.support.tolist()), "selected features")
    shapes = {
        "direction_alphas": (directions,),
        "coefficients": (features, directions),
        "means": (features,),
        "scales": (features,),
        "class_scores": (2 if is_ordinal else classes, directions),
        "boundary_biases": ((classes - 1) * is_ordinal,),
        "confusion_counts": (classes, classes),
        "classifier.weights": (directions, classes),
        "classifier.intercepts": (classes,),
        "convergence.duality_gap": (directions,),
    }
    for name, shape in shapes.items():
        validate_condition(
            np.shape(attrgetter(name)(saved)) == shape, f"{name} does not fit the others"
        )
    records = saved.convergence.records
    validate_condition(len(records) == directions and all(records), "a direction has no history")
    validate_indices(saved.confusion_counts, 2**40, "a count")
    validate_condition(saved.confusion_counts.any(), "no rows are counted")


_LABELS = make_record(
    {"values": make_sequence(LITERAL), "dtype": make_nullable(make_choice(*_DTYPES))},
    _build_labels,
    split=_split_labels,
)
CLASSES = make_record(
    {
        "name": make_nullable(TEXT),
        "labels": _LABELS,
        "categories": make_nullable(_LABELS),
        "ordered": FLAG,
    },
    _build_classes,
    split=_split_classes,
)
CLASSIFIER = make_record(
    {
        "rule": make_choice("lda", "centroid"),
        "weights": make_array(NUMBER, 2),
        "intercepts": make_array(NUMBER),
    },
    Classifier,
)
CONVERGENCE = make_record(
    {
        "status": make_choice(0, 1),
        "iterations": INTEGER,
        "rounds": INTEGER,
        "optimality": ANY_NUMBER,
        "duality_gap": make_sequence(ANY_NUMBER),
        "message": TEXT,
        "records": make_sequence(make_sequence(make_sequence(ANY_NUMBER, 2))),
    },
    DiscriminantConvergence,
)
_STATE = make_record(
    {
        "kind": make_choice("scoring", "ordinal", "zero-variance"),
        "specification": SPECIFICATION,
        "classes": CLASSES,
        "alpha": NUMBER,
        "direction_alphas": make_array(NUMBER),
        "ridge": NUMBER,
        "objective": make_array(ANY_NUMBER),
        "support": make_array(INTEGER),
        "coefficients": make_array(NUMBER, 2),
        "means": make_array(NUMBER),
        "scales": make_array(NUMBER),
        "class_scores": make_array(NUMBER, 2),
        "boundary_biases": make_array(NUMBER),
        "classifier": CLASSIFIER,
        "confusion_counts": make_array(INTEGER, 2),
        "dropped": INTEGER,
        "convergence": CONVERGENCE,
        "selection": make_nullable(SELECTION),
        "max_features": make_nullable(INTEGER),
    },
    DiscriminantState,
    _validate_discriminant,
)
DISCRIMINANT = DocumentKind[DiscriminantState]("discriminant", _STATE)
