"""Class labels of any type, as codes and back."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from smurfpy import limits
from smurfpy.arrays import Bools, Floats, Ints, Matrixlike, to_dense
from smurfpy.data.column import Column
from smurfpy.data.observations import align_column
from smurfpy.data.table import Table
from smurfpy.design.factors import fit_label_factor
from smurfpy.exceptions import DataError, InputError, format_count, format_values, validate_number
from smurfpy.formula.evaluator import Argument, TrainingEvaluator
from smurfpy.formula.parser import Expression
from smurfpy.formula.variables import Environment

type OrdinalLike = bool | ArrayLike  # True, or the classes in increasing order
type PriorsLike = ArrayLike | Mapping[Any, float] | pd.Series

MAX_CLASSES = 500


def read_labels(y: Any, table: Table) -> Column:
    """From a column's name, a label for each row, or a 0/1 matrix with a column for each class."""
    name = getattr(y, "name", None)
    if hasattr(y, "to_frame") and not isinstance(y, pd.Series | pd.Index):  # keeps an Enum's order
        y = Table.from_data(y.to_frame()).source.iloc[:, 0].array
    elif isinstance(y, pd.Index) or (isinstance(y, list | tuple) and y and np.ndim(y[0]) == 0):
        y = pd.Series(y).array  # numpy would turn mixed labels into text
    elif isinstance(y, list) and y and isinstance(y[0], tuple):
        y = pd.Series(y).array
    elif sparse.issparse(y) or (np.ndim(y) == 2 and np.shape(y)[1] > 1):
        y = _from_indicators(y)
    return align_column(name if isinstance(name, str) and name else "y", y, table)


def _from_indicators(y: Matrixlike | pd.DataFrame) -> ArrayLike:
    marks = np.asarray(to_dense(y))
    ones = marks == 1
    if (wrong := (ones.sum(axis=1) != 1) | ~(ones | (marks == 0)).all(axis=1)).any():
        raise DataError(
            "A y of several columns must have one 1 in each row and 0 elsewhere, which fails in "
            f"{format_count(wrong.sum())}. Pass one column of labels."
        )
    labels = pd.Index(getattr(y, "columns", range(marks.shape[1]))).take(ones.argmax(axis=1))
    return pd.Series(labels, y.index) if isinstance(y, pd.DataFrame) else labels.array


def encode_classes(values: Column, used: Bools, ordinal: OrdinalLike) -> tuple[pd.Index, Ints]:
    """The classes that have rows, in order, and the code of each row used."""
    series, name = values.series[used], values.name
    try:
        codes, classes = pd.factorize(series)
    except TypeError, NotImplementedError:
        raise DataError(f"{name!r} holds lists or other values that cannot be classes.") from None
    if len(classes) < 2:
        raise DataError(
            f"{name!r} has a single class, {format_values(classes)}, "
            f"in all {format_count(len(codes))}. "
            "Discriminant analysis needs two or more."
        )
    advice = "If it is a measurement, band it with pandas.cut, or use smurfpy.glm."
    is_fractional = classes.dtype.kind == "f" and (classes.to_numpy(float) % 1).any()
    if is_fractional and len(classes) > max(len(codes) / 2, 10):
        raise DataError(
            f"{name!r} has {len(classes)} values in {format_count(len(codes))}. {advice}"
        )
    limits.validate_limit(MAX_CLASSES, len(classes), f"Classes in {name!r}", advice)
    if not values.is_date and values.kind in ("text", "category"):
        _warn_of_label_variants(name, classes)
    order = _sort_classes(values, classes, ordinal)
    return classes.take(order).rename(name), np.argsort(order)[codes]


def validate_priors(priors: PriorsLike | None, classes: pd.Index) -> Floats | None:
    """A probability for each class, from values by label or in the order of `classes`."""
    if priors is None:
        return None
    labels = classes.tolist()
    if isinstance(priors, Mapping | pd.Series):
        by_label = dict(priors.items())
        if len(priors) != len(labels) or set(by_label) != set(labels):
            raise InputError(
                f"priors has the labels {format_values(list(by_label))}, but must have each of "
                f"the classes {format_values(labels)} once."
            )
        priors = [by_label[label] for label in labels]
    entries = np.array(priors, object)
    if entries.shape != (len(labels),):
        raise InputError(
            f"priors must have a probability for each of the classes {format_values(labels)}, "
            f"got {priors!r:.80}."
        )
    values = np.array([validate_number("Each of priors", p, positive=True) for p in entries])
    if abs(values.sum() - 1) > 1e-6:
        raise InputError(f"priors must sum to 1, not {values.sum():.7g}. Divide them by their sum.")
    return values / values.sum()


def _warn_of_label_variants(name: str, classes: pd.Index) -> None:
    """Warn as a factor would of labels that differ only in case or spaces."""
    if all(isinstance(label, str) for label in classes):
        table = Table.from_data({name: list(classes)})
        evaluator = TrainingEvaluator(table, Environment({}), np.ones(len(classes)), "raise")
        variable = evaluator.get_argument(Expression.from_column(name)).variable
        fit_label_factor(Argument(variable, True, True), evaluator)


def _sort_classes(values: Column, classes: pd.Index, ordinal: OrdinalLike) -> Ints:
    labels = classes.tolist()
    if np.ndim(ordinal):
        ordered = list(cast(Iterable[Hashable], ordinal))
        ranks = {label: rank for rank, label in enumerate(ordered)}
        if unranked := [label for label in labels if label not in ranks]:
            raise InputError(f"ordinal= leaves out the classes {format_values(unranked)}.")
        if len(ranks) < len(ordered):
            raise InputError(f"ordinal= names a class more than once: {format_values(ordered)}.")
        return np.argsort([ranks[label] for label in labels])
    is_category = isinstance(classes, pd.CategoricalIndex)
    if is_category and (values.is_ordered or not ordinal):
        return classes.argsort()
    if ordinal and len(labels) > 2 and any(isinstance(label, str) for label in labels):
        raise DataError(
            f"The classes of {values.name!r}, {format_values(labels)}, have no order. "
            "List them from lowest to highest in ordinal=, or make the column "
            "an ordered categorical."
        )
    try:
        return np.array(sorted(range(len(labels)), key=labels.__getitem__))
    except TypeError:  # labels of mixed types
        return np.argsort([str(label) for label in labels], kind="stable")
