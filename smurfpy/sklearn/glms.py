"""Penalised GLMs as estimators."""

from contextlib import suppress
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn import base
from sklearn.utils import Tags, validation
from statsmodels.genmod.families import Binomial

from smurfpy.arrays import Array, ColumnLike, FamilyLike, Floats
from smurfpy.data.table import Table
from smurfpy.design.specification import MissingPolicy, PredictionKind, UnseenPolicy
from smurfpy.estimation import construction
from smurfpy.estimation.alpha_selection import AlphaRule, Measure
from smurfpy.estimation.penalty_weights import WeightScheme
from smurfpy.exceptions import DataError, InputError, validate_number
from smurfpy.families.family import Family
from smurfpy.regression.automatic import search_terms
from smurfpy.regression.model import GLM
from smurfpy.regression.results import GLMResults
from smurfpy.runtime.threads import use_thread_pool
from smurfpy.search.candidates import read_template
from smurfpy.sklearn.estimator import (
    Estimator,
    Features,
    Folds,
    read_sample_weight,
    remove_response,
    validate_scored,
)


class _GLMEstimator(Estimator):
    def __init__(
        self,
        formula: str | None = None,
        family: FamilyLike | None = None,
        alpha: float | AlphaRule = "cv",
        *,
        penalties: object = "lasso",
        fit_intercept: bool = True,
        exposure: str | None = None,
        offset: str | None = None,
        refit: bool = False,
        penalty_weights: WeightScheme | pd.DataFrame = "balanced",
        standardize: bool = True,
        missing: MissingPolicy = "raise",
        unseen: UnseenPolicy = "raise",
        variables: dict[str, object] | None = None,
        cv: Folds = 5,
        measure: Measure = "deviance",
        seed: int = 0,
        tol: float = 1e-8,
    ) -> None:
        self.formula, self.family, self.alpha = formula, family, alpha
        self.penalties, self.fit_intercept = penalties, fit_intercept
        self.exposure, self.offset, self.refit = exposure, offset, refit
        self.penalty_weights, self.standardize = penalty_weights, standardize
        self.missing, self.unseen, self.variables = missing, unseen, variables
        self.cv, self.measure, self.seed, self.tol = cv, measure, seed, tol

    def _fit(
        self,
        table: Table,
        y: Array,
        family: Family,
        sample_weight: ArrayLike | None,
        groups: ColumnLike | None,
    ) -> Self:
        inputs: dict[str, ColumnLike | None] = {"exposure": self.exposure, "offset": self.offset}
        for role, column in inputs.items():
            if not isinstance(column, str | None):
                raise InputError(
                    f"exposure and offset name columns of X, but {role} has type "
                    f"{type(column).__name__}. Add it to X and pass its name."
                )
        if sample_weight is not None:
            weights = read_sample_weight(sample_weight, len(y))
            inputs["var_weights" if (weights % 1).any() else "freq_weights"] = weights
        features, splits = self._read_splits(table, groups, inputs.values())
        alpha, unit = self.alpha, 1.0

        def fit_formula(formula: str | None) -> GLMResults[GLM]:
            nonlocal unit
            encoded = self._encode(formula, features, y, family, inputs)
            model = GLM._from_encoded(encoded, self.penalty_weights, self.standardize)
            # scikit-learn divides the deviance by the sum of the weights; N counts rows.
            if "var_weights" in inputs:
                used = model.sample.used
                unit = float(np.mean(weights if used is None else weights[used]))
            return model.fit(
                alpha if isinstance(alpha, str) else unit * validate_number("alpha", alpha),
                measure=self.measure,
                score_on="refit" if self.refit else "penalised",
                **splits,
                seed=self.seed,
                tol=self.tol,
                progress=False,
            )

        with use_thread_pool():
            if self.formula == "auto":
                template = read_template(".", features, inputs.values(), {})
                fitted = search_terms(template, fit_formula, splits["groups"])
            else:
                fitted = fit_formula(self.formula)
        self.results_ = results = fitted.refit if self.refit else fitted
        self.alpha_ = fitted.alpha / unit if isinstance(alpha, str) else float(alpha)
        design = results._state.specification.design
        intercept = float(results.params.iloc[0]) if design.has_intercept else 0.0
        self.intercept_: float | Floats = intercept
        self.coef_ = self._align_coefficients(design, results._state.coefficients[None, 1:])[0]
        return self

    def _encode(
        self,
        formula: str | None,
        table: Table,
        y: Array,
        family: Family,
        inputs: construction.Inputs,
    ) -> construction.Built:
        options = family, inputs, self.missing, self.unseen
        if formula is None:
            return construction.build_from_arrays(
                y, table, self.penalties, self.fit_intercept, *options
            )
        scope = self.variables or {}
        formula, table = remove_response(formula, table, scope, inputs)
        formula += " - 1" * (not self.fit_intercept)
        return construction.build_from_formula(formula, table, scope, *options, y=y)

    def _predict(self, X: Features, which: PredictionKind) -> Floats:
        rows = self._read_features(X, reset=False)
        return self.results_.predict(rows, which).to_numpy(copy=True)


class GLMRegressor(base.RegressorMixin, _GLMEstimator):
    """A penalised GLM as a scikit-learn regressor.

    Parameters
    ----------
    formula : str, optional
        Terms over the columns of X, such as ``"fused(age) + lasso(.)"``. The response is always
        `y`, so a left side may be left out. Columns without names are ``x0``, ``x1``, ...
        ``"auto"`` chooses the terms as `smurfpy.fit_auto` does.
    family : statsmodels family, optional
        ``Gaussian()`` by default.
    alpha : float or {"cv", "cv1se", "holdout", "aic", "bic", "gcv"}
    penalties : str, list or dict
        Without a formula, the penalties of `smurfpy.GLM`.
    fit_intercept : bool
    exposure, offset : str, optional
        Columns of X.
    refit : bool
        Predict with the unpenalised fit on the selected clusters, and choose alpha for it.
    penalty_weights, standardize, missing, unseen
        As for `smurfpy.glm`.
    variables : dict, optional
        The formula's names that are not columns, such as a graph.
    cv : int, str, splitter or list of (train, test)
        The folds that choose alpha; text names a column of fold labels.
    measure, seed, tol
        As for `smurfpy.GLM.fit`.

    Attributes
    ----------
    results_ : GLMResults
    alpha_, intercept_ : float
    coef_ : ndarray
        One for each column of X, in X's order; 0 for a column that no term uses. A column with
        several coefficients, such as a factor, has the one of largest magnitude.
        `results_.params` has them all.
    n_features_in_, feature_names_in_
    """

    def fit(
        self,
        X: Features,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ColumnLike | None = None,
    ) -> Self:
        """Fit. Integer `sample_weight` are frequency weights, and others variance weights.

        Rows that share a value of `groups` stay in one fold when alpha is chosen. It is an
        array, or the name of a column of X, which then stays out of a dot.
        """
        table = self._read_features(X, reset=True)
        y = self._read_target(y, float, self.missing != "drop")
        return self._fit(table, y, Family.from_statsmodels(self.family), sample_weight, groups)

    def predict(self, X: Features) -> Floats:
        """Each row's mean, with its exposure and offset."""
        return self._predict(X, "mean")

    def score(self, X: Features, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The fraction of a constant rate's deviance that is explained; R^2 for the Gaussian."""
        means, y = self.predict(X), self._read_target(y, float)
        validation.check_consistent_length(means, y)
        specification, sizes = self.results_._state.specification, np.ones(len(y))
        if (family := specification.family).has_log_link and (self.exposure or self.offset):
            evaluator = specification.reader(self._read_features(X, reset=False))
            zeros = np.zeros_like(self.results_._state.coefficients)
            sizes = specification.predict(evaluator, zeros, "linear", None, None).to_numpy()
            sizes = np.exp(sizes)
        weights = read_sample_weight(sample_weight, len(y))
        is_used = (weights != 0) & ((sizes != 0) | (y != 0))
        y, means, weights, sizes = (values[is_used] for values in (y, means, weights, sizes))
        if not family.supports(y).all():
            raise DataError(f"y is out of range: {family} needs responses {family.support}.")
        constant = sizes * (weights @ y) / (weights @ sizes)
        deviance = weights @ family.compute_unit_deviance(y, means)
        null_deviance = weights @ family.compute_unit_deviance(y, constant)
        return float(1 - deviance / null_deviance if null_deviance else deviance == 0)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        with suppress(InputError):  # fit reports a bad family
            tags.target_tags.positive_only = Family.from_statsmodels(self.family).bounds[0] == 0
        return tags


class GLMClassifier(base.ClassifierMixin, _GLMEstimator):
    """A penalised binomial GLM as a scikit-learn classifier of two classes.

    It has the parameters and attributes of `GLMRegressor`. `family` is ``Binomial()`` by
    default, and may have another link. The model is of ``classes_[1]``; `coef_` has one row.
    """

    def fit(
        self,
        X: Features,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ColumnLike | None = None,
    ) -> Self:
        """Fit, with `sample_weight` and `groups` as for `GLMRegressor.fit`."""
        table, codes = self._read_features(X, reset=True), self._encode_classes(y)
        family = Family.from_statsmodels(Binomial() if self.family is None else self.family)
        if family.name != "Binomial":
            raise InputError(f"A classifier needs family=Binomial(), not {family}.")
        if len(self.classes_) > 2:
            raise DataError(
                f"Only binary classification is supported, and y has {len(self.classes_)} "
                "classes. Use SparseDiscriminantAnalysis, or wrap this in OneVsRestClassifier."
            )
        if sample_weight is not None:
            weights = read_sample_weight(sample_weight, len(codes))
            if len(set(codes[weights != 0].tolist())) < 2:
                raise DataError("Only one class has rows with a sample_weight above zero.")
        self._fit(table, codes, family, sample_weight, groups)
        self.coef_, self.intercept_ = self.coef_[None], np.array([self.intercept_])
        return self

    def predict_proba(self, X: Features) -> Floats:
        """A column of probabilities for each of `classes_`."""
        second = self._predict(X, "mean")
        return np.column_stack([1 - second, second])

    def decision_function(self, X: Features) -> Floats:
        """The linear predictor, measured from even odds towards ``classes_[1]``."""
        predictor, family = self._predict(X, "linear"), self.results_._state.specification.family
        threshold = family.link(np.array([0.5]))
        return (predictor - threshold) * np.sign(family.compute_mean_slope(threshold))

    def predict(self, X: Features) -> Array:
        """Each row's most probable class."""
        scores = self.decision_function(X)
        validate_scored(scores)
        return self.classes_[(scores > 0).astype(int)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
