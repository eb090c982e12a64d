"""The results of a penalised fit."""

import copy
import html
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, cast

import numpy as np
import pandas as pd

from smurfpy.arrays import ColumnLike, TableLike
from smurfpy.design.specification import PredictionKind, UnseenPolicy
from smurfpy.estimation.bands import make_clusters_frame
from smurfpy.estimation.convergence import Convergence
from smurfpy.estimation.fit_state import FitState
from smurfpy.exceptions import InputError, SmurfError
from smurfpy.losses.sums import ResidualKind
from smurfpy.options import validate_keywords
from smurfpy.regression.diagnostics import Diagnostics
from smurfpy.regression.exploration import Exploration
from smurfpy.regression.fit_statistics import FitStatistics
from smurfpy.regression.refit import RefitInference
from smurfpy.regression.reporting import Reporting
from smurfpy.regression.term_predictions import predict_terms
from smurfpy.report.fit_summary import (
    FrameSummary,
    make_term_table,
    summarise_fit,
    summarise_in_frames,
)
from smurfpy.report.summary import Summary
from smurfpy.runtime.threads import use_thread_pool
from smurfpy.tariffs.fixing import fix_factors
from smurfpy.tariffs.tariff import Tariff
from smurfpy.tuning.selection import Selection


class NoInferenceError(SmurfError, AttributeError):
    """Penalised coefficients have no standard errors."""


def _make_statistic_property(name: str, doc: str) -> float:
    def get_value(results: GLMResults) -> float:
        with use_thread_pool():
            return getattr(results._state.statistics, name)

    return cast(float, property(get_value, doc=doc))


def _make_residual_property(kind: ResidualKind) -> pd.Series:
    def get_value(results: GLMResults) -> pd.Series:
        return results._state.compute_residuals(kind)

    doc = f"The {kind} residuals, on the data's index; 0 in rows of no weight."
    return cast(pd.Series, property(get_value, doc=doc))


def _make_inference_property(name: str) -> Any:
    def get_value(results: GLMResults) -> object:
        if results.alpha:
            raise NoInferenceError(f"A penalised fit has no {name}: use .refit.{name}.")
        return getattr(results.refit, name)

    return property(get_value, doc=f"The refit's `{name}`, if alpha is 0.")


@validate_keywords
@dataclass(frozen=True, eq=False, repr=False)
class GLMResults[Model = object](FitStatistics, Reporting, Exploration, Diagnostics):
    """An immutable fit at one alpha. Statistics are computed when first read.

    Attributes
    ----------
    model : GLM or None
        The model with its rows.
    """

    _state: FitState
    model: Model | None = None

    @property
    def alpha(self) -> float:
        """The strength of the penalty."""
        return self._state.alpha

    @property
    def convergence(self) -> Convergence:
        """How the solver ended."""
        return self._state.convergence

    @property
    def selection(self) -> Selection | None:
        """The search that chose alpha, if there was one."""
        return self._state.selection

    @property
    def params(self) -> pd.Series:
        """Coefficients on the data's own scale. Fused ones are exactly equal, dropped ones 0."""
        return self._state.params

    @property
    def converged(self) -> bool:
        """Whether the fit reached an optimum."""
        return self.convergence.status == 0

    objective = _make_statistic_property("objective", "deviance / (2 N) + alpha P.")
    deviance = _make_statistic_property("deviance", "The deviance, with both kinds of weight.")
    null_deviance = _make_statistic_property(
        "null_deviance", "The deviance of an intercept and the offset."
    )
    llf = _make_statistic_property("llf", "The log-likelihood.")
    aic = _make_statistic_property("aic", "-2 llf + 2 edf.")
    bic = _make_statistic_property("bic", "-2 llf + log(N) edf.")
    gcv = _make_statistic_property("gcv", "deviance / N / (1 - edf / N)^2.")
    scale = _make_statistic_property(
        "scale", "The dispersion: by default Pearson's estimate, or 1 where that is fixed."
    )
    pearson_chi2 = _make_statistic_property(
        "pearson_chi2", "The weighted sum of squared Pearson residuals."
    )
    nobs = _make_statistic_property("nobs", "N: the sum of `freq_weights` over the rows used.")
    edf = _make_statistic_property(
        "edf", "Effective degrees of freedom: the rank of the collapsed design."
    )
    df_resid = _make_statistic_property("df_resid", "N - edf.")
    resid_response = _make_residual_property("response")
    resid_pearson = _make_residual_property("pearson")
    resid_deviance = _make_residual_property("deviance")
    resid_working = _make_residual_property("working")
    bse = _make_inference_property("bse")
    tvalues = _make_inference_property("tvalues")
    pvalues = _make_inference_property("pvalues")
    cov_params = _make_inference_property("cov_params")
    conf_int = _make_inference_property("conf_int")
    get_prediction = _make_inference_property("get_prediction")
    t_test = _make_inference_property("t_test")
    wald_test = _make_inference_property("wald_test")
    f_test = _make_inference_property("f_test")
    wald_test_terms = _make_inference_property("wald_test_terms")
    t_test_pairwise = _make_inference_property("t_test_pairwise")
    get_influence = _make_inference_property("get_influence")
    get_hat_matrix_diag = _make_inference_property("get_hat_matrix_diag")
    get_margeff = _make_inference_property("get_margeff")
    normalized_cov_params = _make_inference_property("normalized_cov_params")

    @property
    def fittedvalues(self) -> pd.Series:
        """The fitted means, on the data's index. An ignored row that cannot be scored has NaN."""
        return self.predict()

    @property
    def clusters(self) -> pd.DataFrame:
        """A row for each fused band: its label, levels, rows, exposure and coefficient.

        A trend has a row for each straight piece, with its ends as levels and its slope.
        """
        state = self._state
        return make_clusters_frame(state.bands, state.totals.reported_cells, state.pieces)

    @property
    def variance_components(self) -> pd.DataFrame:
        """The `term`, `component`, `variance` and `edf` of each part of the Gaussian priors."""
        with use_thread_pool():
            components = self._state.statistics.variance_components
        return pd.DataFrame(components, columns=["term", "component", "variance", "edf"])

    @cached_property
    def refit(self) -> RefitResults[Model]:
        """The unpenalised fit on the selected clusters, with standard errors."""
        if isinstance(self, RefitResults):
            return self
        return RefitResults(self._state.refit, self.model, penalised=self)

    def predict(
        self,
        data: TableLike | None = None,
        which: PredictionKind | Literal["terms"] = "mean",
        *,
        exposure: ColumnLike | None = None,
        offset: ColumnLike | None = None,
        unseen: UnseenPolicy | None = None,
    ) -> pd.Series | pd.DataFrame:
        """Score rows.

        Parameters
        ----------
        data : table or array, optional
            By default the training rows.
        which : {"mean", "linear", "rate", "terms"}
            ``"linear"`` includes the offset and the log of the exposure. ``"rate"`` is the
            mean per unit of exposure. ``"terms"`` gives a column for the intercept and for
            each effect, which sum to ``"linear"`` less the offset and the log of the exposure.
        exposure, offset : str or array, optional
            By default the columns that the model named. Needed if it was given arrays.
        unseen : {"raise", "nan", "reference", "average"} or dict, optional
            What becomes of a row with a missing value or a level that training never saw.
            By default as the model was told.

        Returns
        -------
        Series or DataFrame
            On the data's index.
        """
        if which == "terms":
            with use_thread_pool():
                return predict_terms(self._state, data, unseen)
        return self._state.predict(data, which, exposure, offset, unseen)

    def summary(self, *, alpha: float = 0.05) -> Summary:
        """The fit's statistics, and a row for each band or column.

        A refit or an unpenalised fit has standard errors, and intervals of coverage 1 - alpha.
        """
        with use_thread_pool():
            return summarise_fit(self._state, alpha)

    def summary2(self, *, alpha: float = 0.05) -> FrameSummary:
        """As `summary`, with DataFrames as its `tables`: the statistics, and then `params`."""
        with use_thread_pool():
            return summarise_in_frames(self._state, alpha)

    def fix_factors(self, tariff: Tariff, factors: str | Sequence[str]) -> GLMResults[Model]:
        """Hold some factors at a tariff's relativities, and fit the rest again at this alpha.

        The new results, their refit and their tariff all include the held factors.

        Parameters
        ----------
        tariff : Tariff
        factors : str or list of str
            Factors of `tariff`. Each replaces the model's factor of that name, or else those that
            read the same columns.
        """
        if not isinstance(tariff, Tariff):
            raise InputError(f"tariff must be a Tariff, got {type(tariff).__name__}.")
        old, names = self._state.penalised, [factors] if isinstance(factors, str) else list(factors)
        model: Any = copy.copy(self.model)
        with use_thread_pool():
            model._specification, model._training = fix_factors(old, tariff, names)
        model._rebuilder = None
        fitted = model.fit(old.alpha)
        note = f"Held at a tariff's relativities: {', '.join(names)}."
        settings = old.settings._replace(notes=(*old.settings.notes, note))
        results = GLMResults(replace(fitted._state, settings=settings), fitted.model)
        return results.refit if self._state.is_refit else results

    def save(self, path: str | os.PathLike[str], *, refit: bool | None = None) -> None:
        """Write these results as versioned JSON, for `smurfpy.load`.

        The file holds no training rows. It replaces `path` in one step, or not at all.

        Parameters
        ----------
        path : str or path
        refit : bool, optional
            Include the refit, computing it if need be. Its covariance grows with the square of
            the model, so by default it is included for up to 2,500 distinct coefficients
            outside the largest factor.
        """
        from smurfpy.serialization.fits import save_fit

        save_fit(self._state, path, refit)

    def __repr__(self) -> str:
        specification, distinct = self._state.specification, np.unique(self._state.coefficients[1:])
        return (
            f"<{type(self).__name__}: {specification.response}, {specification.family}, "
            f"alpha={self.alpha:.4g}, {np.count_nonzero(distinct)} distinct nonzero coefficients"
            f"{'' if self.converged else ', NOT CONVERGED'}>"
        )

    def _repr_html_(self) -> str:
        """The repr, and what became of each term. It reads no rows, so it is instant."""
        title = f'<p class="tex2jax_ignore mathjax_ignore">{html.escape(repr(self)[1:-1])}</p>'
        return title + make_term_table(self._state).as_html()


@validate_keywords
@dataclass(frozen=True, eq=False, repr=False)
class RefitResults[Model = object](RefitInference, GLMResults[Model]):
    """The fit on the clusters that a penalised fit selected.

    `ridge`, `random` and `smooth` terms stay shrunk, and a `lasso` term keeps its ``ridge=``.
    Standard errors are conditional on that selection. A coefficient that is fixed, as at 0,
    has a standard error of 0 and no p-value.

    Attributes
    ----------
    penalised : GLMResults
        The fit that made the selection.
    """

    penalised: GLMResults[Model] = field(kw_only=True)
