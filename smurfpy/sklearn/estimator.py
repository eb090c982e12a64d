"""The estimators' base class, which reads X, y, folds and formulas as scikit-learn does."""

import re
from collections.abc import Iterable
from typing import Any, ClassVar, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn import base, model_selection
from sklearn.utils import Tags, multiclass, validation

from smurfpy.arrays import Array, ColumnLike, Floats, Ints, Matrixlike, TableLike
from smurfpy.data.observations import find_column_name
from smurfpy.data.table import Table
from smurfpy.design.design import Design
from smurfpy.design.lineage import get_explicit_names, get_source_columns
from smurfpy.design.specification import MissingPolicy, UnseenPolicy
from smurfpy.design.terms import KINDS
from smurfpy.estimation import construction
from smurfpy.exceptions import DataError, InputError, format_count, format_values
from smurfpy.formula.parser import get_column_name
from smurfpy.formula.variables import Environment

type Features = TableLike | Matrixlike
type Folds = int | str | model_selection.BaseCrossValidator | Iterable[tuple[Array, Array]]

_QUOTED = re.compile(r"""`[^`]*`|"[^"]*"|'[^']*'""")


class Estimator(base.BaseEstimator):
    """Frames pass through with their types; scikit-learn checks all else."""

    formula: str | None
    variables: dict[str, object] | None
    cv: Folds
    missing: MissingPolicy
    unseen: UnseenPolicy

    # Under metadata routing, the groups of an outer split also keep alpha's folds apart.
    __metadata_request__fit: ClassVar = {"groups": True}

    def _read_features(self, X: Features, reset: bool) -> Table:
        if not reset:
            validation.check_is_fitted(self)
        is_frame = hasattr(X, "columns")
        if is_frame and not reset and self.formula and self._has_names:
            return cast("Table", X)  # a formula finds its columns by name
        if is_frame:
            table = Table.from_data(X)
            validation.validate_data(self, table.source, reset=reset, skip_check_array=True)
        else:
            options = {
                "accept_sparse": "csr",
                "ensure_min_samples": 2 if reset else 1,
                "ensure_all_finite": self.missing == "raise" and (reset or self.unseen == "raise"),
            }
            table = Table.from_array(validation.validate_data(self, X, reset=reset, **options))
        table = table.rename_columns(self._column_names)
        return table if reset else _drop_columns(table, self._split_columns)

    @property
    def _has_names(self) -> bool:
        return hasattr(self, "feature_names_in_")

    @property
    def _column_names(self) -> list[str]:
        if self._has_names:
            return self.feature_names_in_.tolist()
        return [f"x{index}" for index in range(self.n_features_in_)]

    def _read_splits(
        self, table: Table, groups: ColumnLike | None, inputs: Iterable[object] = ()
    ) -> tuple[Table, dict[str, Any]]:
        """The features, and the `folds` and `groups` options of a model's `fit`.

        A column that `cv` or `groups` names is dropped, unless the formula or `inputs` name it.
        """
        options = {"folds": self.cv, "groups": groups}
        names = {option: find_column_name(value, table) for option, value in options.items()}
        columns = {option: name for option, name in names.items() if name is not None}
        if not isinstance(self.cv, str | int | np.integer):
            options["folds"] = model_selection.check_cv(self.cv)
        if groups is not None:
            options["groups"] = np.asarray(groups)
        options |= {option: table.get_column(name).to_numpy() for option, name in columns.items()}
        self._split_columns = set(columns.values()) - {n for n in inputs if isinstance(n, str)}
        if columns and self.formula is not None:
            environment = Environment(self.variables or {}, KINDS)
            self._split_columns -= get_explicit_names(self.formula, environment)
        return _drop_columns(table, self._split_columns), options

    def _align_coefficients(self, design: Design, coefficients: Floats) -> Floats:
        """Map rows of coefficients from the design's columns, without the intercept, to X's.

        A column of X gets its coefficient of largest magnitude, or 0 if the design omits it.
        """
        indices = {name: index for index, name in enumerate(self._column_names)}
        sources = (names for _, effect, _ in design.effects for names in get_source_columns(effect))
        aligned = np.zeros((len(coefficients), self.n_features_in_))
        for names, values in zip(sources, coefficients.T, strict=True):
            for name in names:
                column = aligned[:, indices[name]]
                np.copyto(column, values, where=np.abs(values) > np.abs(column))
        return aligned

    def _read_target(self, y: ArrayLike, dtype: type | None, is_complete: bool = True) -> Array:
        if y is None:
            name = type(self).__name__
            raise DataError(f"{name} requires y to be passed, but the target y is None.")
        y = validation.check_array(
            y, ensure_2d=False, dtype=dtype, ensure_all_finite=is_complete, input_name="y"
        )
        return validation.column_or_1d(y, warn=True)

    def _encode_classes(self, y: ArrayLike) -> Ints:
        y = self._read_target(y, None)
        multiclass.check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise DataError(f"y holds only one class, {format_values(self.classes_)}.")
        return codes

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "results_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _drop_columns(table: Table, names: set[str]) -> Table:
    if not any(name in table for name in names):
        return table
    return Table.from_data(
        {name: table.get_column(name) for name in table.names if name not in names}
    )


def remove_response(
    formula: str, table: Table, scope: dict[str, object], inputs: construction.Inputs
) -> tuple[str, Table]:
    """Remove the left side, which y replaces, and its columns, which `.` must not select."""
    parsed = construction.parse_table_formula(formula, table, Environment(scope, KINDS), inputs)
    if not parsed.responses:
        return formula, table
    if len(parsed.responses) > 1 or not get_column_name(parsed.responses[0].tree):
        raise InputError(
            "The response is always y, so the formula's left side cannot compute one. "
            f"Remove it from {formula!r}, and transform y or use TransformedTargetRegressor."
        )
    unused = {name for response in parsed.responses for name in response.get_names()}
    unused -= {*parsed.get_names(), inputs.get("exposure"), inputs.get("offset")}
    table = _drop_columns(table, unused)
    masked = _QUOTED.sub(lambda quote: " " * len(quote.group()), formula)
    nesting = np.cumsum([(char in "({[") - (char in ")}]") for char in masked])
    tilde = next(i for i, char in enumerate(masked) if char == "~" and not nesting[i])
    return formula[tilde + 1 :].strip(), table


def read_sample_weight(sample_weight: ArrayLike | None, row_count: int) -> Floats:
    """A weight for each row, from None, a number or an array."""
    if np.isscalar(sample_weight) or sample_weight is None:
        sample_weight = np.full(row_count, 1.0 if sample_weight is None else sample_weight)
    weights = validation.check_array(
        sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight"
    )
    if weights.shape != (row_count,):
        raise DataError(f"sample_weight has shape {weights.shape}, but must be ({row_count},).")
    if negative_count := int((weights < 0).sum()):
        raise DataError(
            f"sample_weight is negative in {format_count(negative_count)}. It must be 0 or more."
        )
    if not weights.any():
        raise DataError("sample_weight is zero in every row: at least one must be positive.")
    return weights


def validate_scored(values: Floats | pd.Series) -> None:
    if unscored_count := int(pd.isna(values).sum()):
        raise DataError(
            f"predict cannot label {format_count(unscored_count)} with NaN scores "
            '(unseen="nan" or missing values); use predict_proba.'
        )
