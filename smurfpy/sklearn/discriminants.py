"""Sparse discriminant analysis as an estimator."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import base

from smurfpy.arrays import Array, ColumnLike, Floats, Matrixlike
from smurfpy.data.table import Table
from smurfpy.design.specification import MissingPolicy, UnseenPolicy
from smurfpy.discriminant import SDA, training
from smurfpy.discriminant.alpha_selection import Measure, Rule
from smurfpy.discriminant.labels import PriorsLike
from smurfpy.exceptions import InputError
from smurfpy.runtime.threads import use_thread_pool
from smurfpy.sklearn.estimator import Estimator, Features, Folds, remove_response, validate_scored


class SparseDiscriminantAnalysis(
    base.ClassNamePrefixFeaturesOutMixin, base.ClassifierMixin, base.TransformerMixin, Estimator
):
    """Sparse discriminant analysis as a scikit-learn classifier and transformer.

    Parameters
    ----------
    alpha, ridge, directions, priors, calibrate, max_features, measure, seed
        As for `smurfpy.SDA.fit`.
    formula : str, optional
        Such as ``"lasso(.) + age"``. By default every column is under the lasso.
    omega, penalized, ordinal, window, missing, unseen
        As for `smurfpy.SDA`.
    variables, cv
        As for `GLMRegressor`.

    Attributes
    ----------
    results_ : DiscriminantResults
    alpha_ : float
    coef_ : ndarray
        Directions by the columns of X, on the data's own scale; see `GLMRegressor`.
    classes_, n_features_in_, feature_names_in_
    """

    def __init__(
        self,
        alpha: float | Rule = "cv",
        ridge: float | None = None,
        directions: int | None = None,
        *,
        formula: str | None = None,
        priors: PriorsLike | None = None,
        calibrate: bool = True,
        max_features: int | None = None,
        measure: Measure = "deviance",
        omega: Matrixlike | None = None,
        penalized: Any = None,
        ordinal: Any = False,
        window: int = 1,
        missing: MissingPolicy = "raise",
        unseen: UnseenPolicy = "raise",
        variables: dict[str, object] | None = None,
        cv: Folds = 5,
        seed: int = 0,
    ) -> None:
        self.alpha, self.ridge, self.directions = alpha, ridge, directions
        self.formula, self.max_features = formula, max_features
        self.omega, self.penalized, self.ordinal, self.window = omega, penalized, ordinal, window
        self.missing, self.unseen, self.variables = missing, unseen, variables
        self.priors, self.calibrate, self.measure = priors, calibrate, measure
        self.cv, self.seed = cv, seed

    def fit(self, X: Features, y: ArrayLike, groups: ColumnLike | None = None) -> Self:
        """Fit, with `groups` as for `GLMRegressor.fit`."""
        table, codes = self._read_features(X, reset=True), self._encode_classes(y)
        (table, splits), labels = self._read_splits(table, groups), self.classes_[codes]
        if hasattr(y, "dtype") and not isinstance(y, np.ndarray):
            y_array = Table.from_data({"y": y}).get_column("y").array
            labels = y_array if getattr(y_array, "ordered", False) else labels
        arguments = self.ordinal, self.missing, self.unseen
        with use_thread_pool():
            if self.formula is None:
                rows = training.from_arrays(labels, table, self.penalized, *arguments)
            elif self.penalized is None:
                scope = self.variables or {}
                formula, table = remove_response(self.formula, table, scope, {})
                rows = training.from_formula(formula, table, scope, *arguments, y=labels)
            else:
                raise InputError("formula and penalized are mutually exclusive; omit penalized.")
            model = SDA._from_training(rows, self.omega, self.ordinal, self.window)
        self.results_ = model.fit(
            self.alpha,
            self.ridge,
            self.directions,
            priors=self.priors,
            calibrate=self.calibrate,
            max_features=self.max_features,
            measure=self.measure,
            **splits,
            seed=self.seed,
            progress=False,
        )
        self.alpha_, design = self.results_.alpha, self.results_._state.specification.design
        self.coef_ = self._align_coefficients(design, self.results_.params.to_numpy().T)
        self._n_features_out = len(self.coef_)
        return self

    def transform(self, X: Features) -> Floats:
        """Rows by directions."""
        rows = self._read_features(X, reset=False)
        return self.results_.transform(rows).to_numpy(copy=True)

    def predict_proba(self, X: Features) -> Floats:
        """A column of probabilities for each of `classes_`."""
        rows = self._read_features(X, reset=False)
        probabilities = self.results_.predict_proba(rows)
        # A class whose rows were all dropped has no column.
        return probabilities.reindex(columns=self.classes_, fill_value=0.0).to_numpy(copy=True)

    def predict(self, X: Features) -> Array:
        """Each row's class."""
        rows = self._read_features(X, reset=False)
        labels = self.results_.predict(rows)
        validate_scored(labels)
        return labels.to_numpy(self.classes_.dtype, copy=True)
