"""The model that users build, from a formula or from arrays."""

import copy
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from smurfpy.arrays import ColumnLike, FamilyLike, Floats, Matrixlike, TableLike
from smurfpy.data.observations import ROLES
from smurfpy.data.subset import select_subset
from smurfpy.design.sample import Sample
from smurfpy.design.specification import MissingPolicy, UnseenPolicy
from smurfpy.estimation import construction
from smurfpy.estimation.alpha_selection import (
    AlphaRule,
    AlphasLike,
    Measure,
    ScoredFit,
    SelectionOptions,
    has_explicit_alphas,
)
from smurfpy.estimation.fit_state import TrainingData
from smurfpy.estimation.fitting import fit_model, solve_path
from smurfpy.estimation.inference_options import CovarianceType, ScaleLike, read_inference_options
from smurfpy.estimation.path_solver import StartParams
from smurfpy.estimation.penalty_weights import (
    SCHEMES,
    Weights,
    WeightScheme,
    weights_from_frame,
    weights_to_frame,
)
from smurfpy.estimation.problem import Problem
from smurfpy.exceptions import InputError, format_count, validate_choice, validate_number
from smurfpy.families.family import Family
from smurfpy.inference.dense_design import build_exog, collect_endog
from smurfpy.options import validate_keywords
from smurfpy.regression.path import GLMPath
from smurfpy.regression.results import GLMResults
from smurfpy.runtime.threads import use_thread_pool
from smurfpy.solvers.solver_state import SolverOptions
from smurfpy.tuning.folds import DEFAULT_HOLDOUT
from smurfpy.tuning.grid import validate_alphas

type SolverMethod = Literal["newton", "fista"]


@validate_keywords
class GLM:
    """A penalised GLM for arrays and sparse matrices; `glm` builds one from a formula.

    Parameters
    ----------
    y : array or Series
        The response; for ``Binomial()`` it may be two columns, successes and failures.
    X : array, sparse matrix or table
        Columns of an array are named ``x0``, ``x1``, ...
    penalties : str, list or dict, optional
        A kind of term for all columns, such as ``"lasso"``; a list with a kind or None for each
        column, in which neighbouring ``"group"`` entries form one group; a dict from columns
        to kinds; or a list of `term`. Other columns are not penalised.
    family : statsmodels family, optional
        ``Gaussian()`` by default.
    intercept : bool
    exposure, offset, var_weights, freq_weights, penalty_weights, standardize, missing, unseen
        As for `glm`.
    """

    def __init__(
        self,
        y: ColumnLike,
        X: TableLike | Matrixlike,
        penalties: object = None,
        family: FamilyLike | None = None,
        *,
        intercept: bool = True,
        exposure: ColumnLike | None = None,
        offset: ColumnLike | None = None,
        var_weights: ColumnLike | None = None,
        freq_weights: ColumnLike | None = None,
        penalty_weights: WeightScheme | pd.DataFrame = "balanced",
        standardize: bool = True,
        missing: MissingPolicy = "raise",
        unseen: UnseenPolicy = "raise",
    ) -> None:
        inputs = dict(zip(ROLES, (exposure, offset, var_weights, freq_weights), strict=True))
        with use_thread_pool():
            built = construction.build_from_arrays(
                y, X, penalties, intercept, Family.from_statsmodels(family), inputs, missing, unseen
            )
        rebuilder = construction.make_array_rebuilder(built, y, penalties, inputs, missing)
        self._initialise(built, penalty_weights, standardize, rebuilder)

    @classmethod
    def from_formula(
        cls, formula: str, data: TableLike, family: FamilyLike | None = None, **options: Any
    ) -> GLM:
        """The same as `glm`."""
        options.setdefault("variables", construction.get_caller_scope(sys._getframe(1)))
        return glm(formula, data, family, **options)

    @classmethod
    def _from_encoded(
        cls,
        built: construction.Built,
        penalty_weights: WeightScheme | pd.DataFrame,
        standardize: bool,
        rebuilder: construction.Rebuilder | None = None,
    ) -> GLM:
        """A model of rows that are already encoded."""
        model = cls.__new__(cls)
        model._initialise(built, penalty_weights, standardize, rebuilder)
        return model

    def _initialise(
        self,
        built: construction.Built,
        penalty_weights: WeightScheme | pd.DataFrame,
        standardize: bool,
        rebuilder: construction.Rebuilder | None,
    ) -> None:
        specification, sample = built
        if isinstance(penalty_weights, pd.DataFrame):
            scheme: WeightScheme | Weights = weights_from_frame(
                specification.design, penalty_weights
            )
        else:
            validate_choice("penalty_weights", penalty_weights, SCHEMES)
            scheme = penalty_weights
        problem = Problem(
            specification.design, specification.family, sample.rows, scheme, bool(standardize)
        )
        self._specification, self._rebuilder = specification, rebuilder
        implicit = rebuilder.implicit_columns if rebuilder else frozenset()
        self._training = TrainingData(problem=problem, sample=sample, implicit_columns=implicit)

    @property
    def sample(self) -> Sample:
        """The training rows. For a Dask frame, its `traffic` counts the bytes transferred."""
        return self._training.sample

    @property
    def penalty_weights(self) -> pd.DataFrame:
        """A row for each edge, lasso column and group, with its w. Edit it and pass it back."""
        with use_thread_pool():
            return weights_to_frame(self._specification.design, self._training.problem.weights)

    @property
    def endog_names(self) -> str:
        """The response's name, as statsmodels calls it."""
        return self._specification.response

    @property
    def exog_names(self) -> list[str]:
        """The names of `params`, as statsmodels calls them."""
        return list(self._specification.design.param_names)

    @property
    def formula(self) -> str | None:
        """The formula as it was given; None for a model of arrays."""
        return self._specification.formula

    @property
    def family(self) -> FamilyLike:
        """A copy of the statsmodels family."""
        return copy.deepcopy(self._specification.family.source)

    @property
    def exog(self) -> Floats:
        """The dense design, built on each access: the rows used by `exog_names`."""
        return build_exog(self._specification.design, self.sample)

    @property
    def endog(self) -> Floats:
        """The response in the rows used; for two columns, the proportion of successes."""
        return collect_endog(self.sample)

    @property
    def alpha_max(self) -> float:
        """The smallest alpha at which every penalised term vanishes."""
        with use_thread_pool():
            return self._training.path_problem.alpha_max

    def formula_with_products(
        self, among: str | Sequence[str] | None = None, *, weight: float = 10.0
    ) -> str:
        """The formula plus a lasso on the product of each pair of its numbers and flags.

        Numbers are clipped to the middle 90% of the training rows, and everything is centred.

        Parameters
        ----------
        among : list of str, optional
            The variables to pair; by default all that have no missing values.
        weight : float
            Of the new term.
        """
        from smurfpy.search.products import formula_with_products

        return formula_with_products(self._specification, self.sample, among, weight)

    def fit(
        self,
        alpha: float | AlphaRule = "cv",
        *,
        measure: Measure = "deviance",
        score_on: ScoredFit = "penalised",
        alphas: AlphasLike = None,
        folds: object = 5,
        groups: ColumnLike | None = None,
        holdout: float | ColumnLike = DEFAULT_HOLDOUT,
        seed: int = 0,
        tune_terms: bool = False,
        scale: ScaleLike = None,
        cov_type: CovarianceType = "nonrobust",
        cov_kwds: Mapping[str, object] | None = None,
        use_t: bool | None = None,
        method: SolverMethod = "newton",
        start_params: StartParams | None = None,
        tol: float = SolverOptions.tol,
        maxiter: int | None = None,
        step: float | None = None,
        tau: float = SolverOptions.tau,
        verbose: bool = False,
        threads: int | None = None,
        progress: bool = True,
    ) -> GLMResults[GLM]:
        """Fit at a given alpha, or choose one.

        Parameters
        ----------
        alpha : float or {"cv", "cv1se", "holdout", "aic", "bic", "gcv"}
            The strength of the penalty, or the rule that chooses it.
        measure : {"deviance", "mse", "dss"}
            The score of held-out rows; ``"dss"`` is Dawid and Sebastiani's.
        score_on : {"penalised", "refit"}
            Which of the two fits is scored.
        alphas : int or sequence, optional
            The candidates, or their number. The default grid extends or ends as scores require.
        folds : int, array, str or splitter
            A number of stratified folds, a fold label for each row, the name of a column of
            such labels, a scikit-learn splitter, or (train, test) pairs of indices.
        groups : str or array, optional
            Rows with the same value, such as one policy's years, stay in one fold. A column
            given here, in `folds` or in `holdout`, by name or as a Series, is left out of a dot.
        holdout : float, array or str
            The fraction of rows to hold out; or a mask, a boolean column, indices or an Index.
        seed : int
            Of the folds.
        tune_terms : bool
            Also tune each term's `weight=` on the held-out rows. The results' summary and
            `model` have the weights found.
        scale : float or {"X2", "dev"}, optional
            The dispersion, or its estimate: Pearson's statistic or the deviance over `df_resid`.
            By default 1 for counts and proportions, and otherwise Pearson's. A number is also
            the dispersion at which the variances of `random` and `smooth` terms apply; without
            one, those terms estimate their own.
        cov_type : {"nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster"}
            The covariance of the refit, or of the fit itself if alpha is 0.
        cov_kwds : dict, optional
            For ``"cluster"``: ``groups``, a column's name or an array; and statsmodels'
            ``use_correction`` and ``df_correction``, which are True by default.
        use_t : bool, optional
            Use Student's t and F in place of the normal and chi-squared distributions.
        method : {"newton", "fista"}
            Run the proximal-gradient loop on quadratic models, or on the likelihood itself.
        start_params : Series or array, optional
            In the layout of `params`. Needs a numeric alpha.
        tol : float
            Bound on the optimality residual, relative to the root of the objective.
        maxiter : int, optional
            200 for ``"newton"`` and 100,000 for ``"fista"``.
        step : float, optional
            The first step, in units of the inverse Gram diagonal; 1 by default.
        tau : float
            The factor by which backtracking shortens a step.
        verbose : bool
            Print each iteration.
        threads : int, optional
            By default as many as BLAS may use. Results do not depend on it.
        progress : bool
            Show a bar once a search has lasted two seconds in a terminal or notebook.

        Returns
        -------
        GLMResults
        """
        options = SolverOptions(method, tol, maxiter, step, tau, verbose)
        selection_options = SelectionOptions(
            rule=alpha if isinstance(alpha, str) else "cv",
            measure=measure,
            score_on=score_on,
            alphas=alphas,
            folds=folds,
            groups=groups,
            holdout=holdout,
            seed=seed,
            progress=progress,
            tune_terms=tune_terms,
        )
        fixed_alpha = None if isinstance(alpha, str) else validate_number("alpha", alpha)
        if not isinstance(cov_kwds := {} if cov_kwds is None else cov_kwds, Mapping):
            raise InputError(
                f"cov_kwds must be a dict such as {{'groups': 'policy'}}, not {cov_kwds!r:.80}."
            )
        with use_thread_pool(threads):
            model = self._exclude_columns(groups, folds, holdout, cov_kwds.get("groups"))
            state = fit_model(
                model._specification,
                model._training,
                fixed_alpha,
                selection_options,
                options,
                start_params,
                *read_inference_options(model.sample, cov_type, cov_kwds, scale, use_t),
            )
        if state.training is not model._training:  # the search changed the terms' weights
            model = copy.copy(model)
            model._specification, model._training = state.specification, state.get_training()
        return GLMResults(state, model)

    def path(
        self,
        alphas: AlphasLike = None,
        *,
        method: SolverMethod = "newton",
        tol: float = SolverOptions.tol,
        maxiter: int | None = None,
        step: float | None = None,
        tau: float = SolverOptions.tau,
        verbose: bool = False,
        threads: int | None = None,
        progress: bool = True,
    ) -> GLMPath[GLM]:
        """Fit at a sequence of alphas, each from the last.

        Parameters
        ----------
        alphas : int or sequence, optional
            The alphas, or their number. By default 50, falling geometrically from `alpha_max`
            to 1e-4 of it, or to 1e-2 if there are more columns than rows.
        method, tol, maxiter, step, tau, verbose, threads, progress
            As for `fit`.

        Returns
        -------
        GLMPath
        """
        options = SolverOptions(method, tol, maxiter, step, tau, verbose)
        with use_thread_pool(threads):
            solutions = solve_path(self._training, alphas, options, progress)
        ordered = (
            validate_alphas(alphas) if has_explicit_alphas(alphas) else np.array(list(solutions))
        )
        return GLMPath(
            self,
            self._specification,
            self._training,
            ordered,
            [solutions[alpha] for alpha in ordered.tolist()],
        )

    def _exclude_columns(self, *options: object) -> GLM:
        """This model, or one built without the columns that these options name."""
        excluded = set(map(self._training.find_implicit_column, options)) - {None}
        if self._rebuilder is None or not excluded:
            return self
        scheme = self._training.problem.scheme
        weights = scheme if isinstance(scheme, str) else self.penalty_weights
        return GLM._from_encoded(
            self._rebuilder.build(excluded=excluded), weights, self._training.problem.standardize
        )

    def __repr__(self) -> str:
        specification = self._specification
        terms = " + ".join([term.label for term in specification.design.terms[:12]] or ["1"])
        more = " + ..." * (len(specification.design.terms) > 12)
        rows = format_count(self.sample.row_count)
        return f"<GLM: {specification.response} ~ {terms}{more}, {specification.family}, {rows}>"


@validate_keywords
def glm(
    formula: str,
    data: TableLike,
    family: FamilyLike | None = None,
    *,
    exposure: ColumnLike | None = None,
    offset: ColumnLike | None = None,
    var_weights: ColumnLike | None = None,
    freq_weights: ColumnLike | None = None,
    penalty_weights: WeightScheme | pd.DataFrame = "balanced",
    standardize: bool = True,
    missing: MissingPolicy = "raise",
    unseen: UnseenPolicy = "raise",
    variables: Mapping[str, object] | None = None,
    subset: ColumnLike | None = None,
) -> GLM:
    """Build a penalised GLM from a formula.

    Parameters
    ----------
    formula : str
        Such as ``"claims ~ fused(age) + lasso(x) + group(region)"``.
    data : table
        A pandas, polars or pyarrow table, or a dict of columns.
    family : statsmodels family, optional
        ``Gaussian()`` by default.
    exposure : str or array, optional
        Multiplies the mean; needs the log link.
    offset : str or array, optional
        Added to the linear predictor.
    var_weights : str or array, optional
        Divide each row's variance.
    freq_weights : str or array, optional
        How many times each row occurs.
    penalty_weights : str or DataFrame
        ``"balanced"``, ``"equal"``, ``"standardized"``, ``"adaptive"``, ``"smooth"``, the last two
        with ``-standardized``, or an edited `GLM.penalty_weights`.
    standardize : bool
        Penalise `lasso`, `group` and `ridge` columns per standard deviation.
    missing : {"raise", "drop", "level"} or dict
        Reject missing values, drop their rows, or give factors a level for them. A dict sets
        the action by column, and the other columns raise.
    unseen : {"raise", "nan", "reference", "average"} or dict
        What `predict` does with missing values and new levels, unless told otherwise.
    variables : mapping, optional
        The formula's names that are not columns; by default the caller's variables.
    subset : array or str, optional
        The rows to use: a boolean mask, the name of a boolean column, or index labels.

    Returns
    -------
    GLM
    """
    caller = sys._getframe(2)  # beyond the decorator
    scope = construction.get_caller_scope(caller) if variables is None else variables
    inputs = dict(zip(ROLES, (exposure, offset, var_weights, freq_weights), strict=True))
    if subset is not None:
        data, inputs = select_subset(data, inputs, subset)
    with use_thread_pool():
        built = construction.build_from_formula(
            formula, data, scope, Family.from_statsmodels(family), inputs, missing, unseen
        )
    rebuilder = construction.make_formula_rebuilder(built, data, scope, inputs, missing)
    return GLM._from_encoded(built, penalty_weights, standardize, rebuilder)
