"""Sparse discriminant analysis by optimal scoring, from arrays or a formula."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from smurfpy.arrays import ColumnLike, Ints, Sparse, TableLike
from smurfpy.design.specification import MissingPolicy, UnseenPolicy
from smurfpy.discriminant.alpha_selection import Measure, Rule
from smurfpy.discriminant.base import Discriminant, SearchOptions, validate_alpha
from smurfpy.discriminant.features import FeatureMatrix
from smurfpy.discriminant.fit import DiscriminantOptions, DiscriminantProblem
from smurfpy.discriminant.labels import OrdinalLike, PriorsLike
from smurfpy.discriminant.path import DiscriminantPath
from smurfpy.discriminant.results import DiscriminantResults
from smurfpy.discriminant.scoring import Scoring
from smurfpy.discriminant.training import TrainingSet, from_arrays, from_formula
from smurfpy.estimation.alpha_selection import AlphasLike
from smurfpy.estimation.construction import get_caller_scope
from smurfpy.exceptions import DataError, InputError, format_values, validate_count
from smurfpy.options import validate_keywords
from smurfpy.runtime.threads import use_thread_pool
from smurfpy.solvers.admm.elastic_net import Method
from smurfpy.solvers.admm.omega import MatrixInput, Omega
from smurfpy.tuning.folds import DEFAULT_HOLDOUT

_RIDGE, _TOL, _MAXITER = 1e-3, 1e-9, 500
_RIDGE_ROWS = 200
_WIDE_RATIO = 2  # features per row


@validate_keywords
class SDA(Discriminant):
    """Sparse discriminant analysis for arrays and tables; `sda` builds one from a formula.

    Each direction in turn minimises ``|Y theta - X beta|^2 / n + ridge beta' omega beta +
    alpha sum(w |beta|)`` over class scores theta and coefficients beta, with the columns of X
    centred and scaled to unit length.

    Parameters
    ----------
    y : array, Series or str
        Labels of any type, the name of their column in X, or a 0/1 column for each class.
    X : array, sparse matrix or table
        Columns of an array are named ``x0``, ``x1``, ...
    omega : array, sparse matrix, Series or DataFrame, optional
        A diagonal, a positive semidefinite matrix, or a factor F with fewer columns than rows,
        which stands for F F'. It has a row for each feature, and is the identity by default.
    penalized : array, Series or list of str, optional
        w: a mask or weights for the features, or the names of those that alpha applies to.
    ordinal : bool or list
        Fit one direction for ordered classes. A list gives their order, lowest first.
    window : int
        How many classes on each side of a boundary an ordinal fit compares.
    missing, unseen
        As for `glm`.
    """

    def __init__(
        self,
        y: ColumnLike | Sparse,
        X: TableLike | Sparse,
        omega: MatrixInput | None = None,
        penalized: ArrayLike | None = None,
        *,
        ordinal: OrdinalLike = False,
        window: int = 1,
        missing: MissingPolicy = "raise",
        unseen: UnseenPolicy = "raise",
    ) -> None:
        with use_thread_pool():
            self._initialize(
                from_arrays(y, X, penalized, ordinal, missing, unseen), omega, ordinal, window
            )

    @classmethod
    def from_formula(cls, formula: str, data: TableLike, **options: Any) -> SDA:
        """The same as `sda`."""
        options.setdefault("variables", get_caller_scope(sys._getframe(1)))
        return sda(formula, data, **options)

    @classmethod
    def _from_training(
        cls, training: TrainingSet, omega: MatrixInput | None, ordinal: OrdinalLike, window: int
    ) -> SDA:
        """A model of rows that are already encoded."""
        model = cls.__new__(cls)
        model._initialize(training, omega, ordinal, window)
        return model

    def _initialize(
        self, training: TrainingSet, omega: MatrixInput | None, ordinal: OrdinalLike, window: int
    ) -> None:
        if np.ndim(ordinal) != 1 and not isinstance(ordinal, bool | np.bool_):
            raise InputError(f"ordinal must be True, False or a list of classes, not {ordinal!r}.")
        is_ordinal = bool(np.ndim(ordinal) or ordinal)
        if validate_count("window", window) != 1 and not is_ordinal:
            raise InputError("window= needs ordinal=True.")
        self._training, self._kind = training, "ordinal" if is_ordinal else "scoring"
        self._window = int(window) if is_ordinal else None
        self._omega = Omega.from_input(
            training.align_by_name("omega", omega), len(training.weights)
        )

    def _build_problem(
        self, features: FeatureMatrix, settings: DiscriminantOptions
    ) -> DiscriminantProblem:
        problem = Scoring(features, self._training.weights, self._omega, self._window, settings)
        if features is self._features and len(tied := problem.find_collinear_features()):
            names = format_values((self._training.names[column] for column in tied), 10)
            raise DataError(
                f"The unpenalised features {names} are collinear. Remove one, penalise them, or "
                "use a ridge above 0."
            )
        return problem

    def _select_features(self, kept: Ints) -> None:
        self._omega = self._omega.take(kept)

    def _get_ridge(self, ridge: float | None) -> float:
        """Columns have unit length, so a fixed ridge would shrink harder with every row."""
        return _RIDGE * min(1, _RIDGE_ROWS / len(self._training.codes)) if ridge is None else ridge

    @property
    def alpha_max(self) -> float:
        """The smallest alpha at which no class scores let a penalised feature enter.

        With unpenalised features it depends on the ridge. This is its value at the default
        one, and a path has its own.
        """
        with use_thread_pool():
            settings = DiscriminantOptions(self._get_ridge(None), 1, "admm", _TOL, _MAXITER, False)
            return self._build_problem(self._features, settings).alpha_max

    def fit(
        self,
        alpha: float | Rule = "cv",
        ridge: float | None = None,
        directions: int | None = None,
        *,
        priors: PriorsLike | None = None,
        calibrate: bool = True,
        max_features: int | None = None,
        measure: Measure = "deviance",
        alphas: AlphasLike = None,
        folds: object = 5,
        groups: ColumnLike | None = None,
        holdout: float | ColumnLike = DEFAULT_HOLDOUT,
        seed: int = 0,
        method: Method = "admm",
        tol: float = _TOL,
        maxiter: int = _MAXITER,
        verbose: bool = False,
        threads: int | None = None,
        progress: bool = True,
    ) -> DiscriminantResults:
        """Fit the directions, and a classifier on them.

        Parameters
        ----------
        alpha : float or {"cv", "cv1se", "holdout"}
            The strength of the lasso, or the rule that chooses it by a held-out `measure`.
        ridge : float, optional
            The strength of the quadratic penalty, which applies to every feature. By default
            0.001, or 0.2 / n with more than 200 rows. With at least twice as many features as
            rows and no `alphas`, a rule for `alpha` also tries 1 / n, and keeps the better.
        directions : int, optional
            By default one fewer than the classes.
        priors : dict, Series or sequence, optional
            The classes' probabilities in the population to be predicted, by label or in the
            order of `DiscriminantResults.classes`. By default their shares of the rows. They
            change the classifier, not the directions or alpha.
        calibrate : bool
            Scale the classifier's log likelihoods to fit held-out rows, which takes a fit in
            each fold. False gives LDA on the training scores, overconfident on wide data.
        max_features : int, optional
            In place of `alpha`: lower it as far as keeps at most this many features.
        measure : {"deviance", "error rate"}
            What the rule minimises, for the calibrated classifier on held-out rows.
        alphas : int or sequence, optional
            The candidates, or their number; by default as for `path`, and more if the last is best.
        folds, groups, holdout, seed
            As for `GLM.fit`. Folds are stratified by class, and also calibrate a numeric `alpha`.
        method : {"admm", "fista"}
            The loop that finds the coefficients' signs where coordinate descent has not.
            Both end in the same exact solve.
        tol : float
            Bound on the angle by which a plain alternation would still move the class scores.
        maxiter : int
            The most exact steps of the class scores for each direction.
        verbose : bool
            Print each of those steps.
        threads, progress
            As for `GLM.fit`.

        Returns
        -------
        DiscriminantResults
        """
        settings = DiscriminantOptions(
            self._get_ridge(ridge),
            self._get_direction_count(directions),
            method,
            tol,
            maxiter,
            verbose,
            calibrate,
        )
        search = SearchOptions(
            alphas, folds, groups, seed, progress, priors, max_features, holdout, measure
        )
        row_count, feature_count = len(self._training.codes), len(self._training.weights)
        if ridge is None and alphas is None and feature_count >= _WIDE_RATIO * row_count:
            # Weakly correlated features predict better with it, and confounded ones much worse.
            search = search._replace(second_ridge=1 / row_count)
        with use_thread_pool(threads):
            return self._fit(validate_alpha(alpha, "cv", max_features), settings, search)

    def path(
        self,
        alphas: AlphasLike = None,
        ridge: float | None = None,
        directions: int | None = None,
        *,
        priors: PriorsLike | None = None,
        calibrate: bool = True,
        folds: object = 5,
        groups: ColumnLike | None = None,
        seed: int = 0,
        method: Method = "admm",
        tol: float = _TOL,
        maxiter: int = _MAXITER,
        verbose: bool = False,
        progress: bool = True,
    ) -> DiscriminantPath:
        """Fit at a sequence of alphas. Each fit is the one that `fit` gives.

        Parameters
        ----------
        alphas : int or sequence, optional
            The alphas, or their number. By default 20, falling geometrically from `alpha_max`
            to 1e-3 of it, or to 1e-2 unless there are more rows than features.
        ridge, directions, priors, calibrate, folds, groups, seed
            As for `fit`.
        method, tol, maxiter, verbose, progress
            As for `fit`.

        Returns
        -------
        DiscriminantPath
        """
        settings = DiscriminantOptions(
            self._get_ridge(ridge),
            self._get_direction_count(directions),
            method,
            tol,
            maxiter,
            verbose,
            calibrate,
        )
        search = SearchOptions(alphas, folds, groups, seed, progress, priors)
        with use_thread_pool():
            return self._fit_path(settings, search)


@validate_keywords
def sda(
    formula: str,
    data: TableLike,
    omega: MatrixInput | None = None,
    *,
    ordinal: OrdinalLike = False,
    window: int = 1,
    missing: MissingPolicy = "raise",
    unseen: UnseenPolicy = "raise",
    variables: Mapping[str, object] | None = None,
) -> SDA:
    """Build a sparse discriminant analysis from a formula.

    Parameters
    ----------
    formula : str
        Such as ``"label ~ lasso(.) + age"``. Alpha applies to the terms in `lasso`.
    data : table
        A pandas, polars or pyarrow table, or a dict of columns.
    omega, ordinal, window
        As for `SDA`.
    missing, unseen, variables
        As for `glm`.

    Returns
    -------
    SDA
    """
    caller = sys._getframe(2)  # beyond the decorator
    scope = get_caller_scope(caller) if variables is None else variables
    with use_thread_pool():
        training = from_formula(formula, data, scope, ordinal, missing, unseen)
        return SDA._from_training(training, omega, ordinal, window)
