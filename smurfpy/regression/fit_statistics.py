"""The names of statsmodels' results that follow from a fit's statistics and options."""

import copy
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from smurfpy.arrays import ColumnLike, FamilyLike, Floats, TableLike
from smurfpy.estimation.fit_state import FitState
from smurfpy.estimation.inference_options import CovarianceType
from smurfpy.estimation.statistics import get_likelihood_scale
from smurfpy.exceptions import InputError, validate_choice, validate_number
from smurfpy.families.family import Family
from smurfpy.losses import sums
from smurfpy.losses.rows import Batch
from smurfpy.options import validate_keywords
from smurfpy.runtime.threads import use_thread_pool

if TYPE_CHECKING:
    from scipy.stats.distributions import rv_frozen


@validate_keywords
class FitStatistics:
    """A base of `GLMResults`."""

    _state: FitState

    @property
    def family(self) -> FamilyLike:
        """A copy of the statsmodels family."""
        return copy.deepcopy(self._state.specification.family.source)

    @property
    def cov_type(self) -> CovarianceType:
        """The kind of covariance behind the standard errors."""
        return self._state.settings.inference.cov_type

    @property
    def use_t(self) -> bool:
        """Whether tests and intervals use Student's t and F."""
        return self._state.settings.inference.use_t

    @property
    def mu(self) -> pd.Series:
        """The same as `fittedvalues`."""
        return self._state.predict()

    @property
    @use_thread_pool()
    def df_model(self) -> float:
        """edf - 1."""
        return self._state.statistics.edf - 1

    @property
    @use_thread_pool()
    def llnull(self) -> float:
        """The log-likelihood of an intercept and the offset, at this fit's `scale`."""
        statistics, family = self._state.statistics, self._state.specification.family
        scale = get_likelihood_scale(statistics, family, self._state.settings.inference.scale)
        saturated = statistics.llf + statistics.deviance / (2 * scale)
        if family.name == "Gaussian" and statistics.scale > 0:  # llf may be at a profiled scale
            saturated -= statistics.nobs / 2 * np.log(statistics.scale / scale)
            scale = statistics.scale
        return float(saturated - statistics.null_deviance / (2 * scale))

    @property
    @use_thread_pool()
    def bic_llf(self) -> float:
        """The same as `bic`."""
        return self._state.statistics.bic

    @property
    @use_thread_pool()
    def bic_deviance(self) -> float:
        """deviance - log(N) df_resid."""
        statistics = self._state.statistics
        return statistics.deviance - statistics.df_resid * float(np.log(statistics.nobs))

    @property
    @use_thread_pool()
    def resid_anscombe_unscaled(self) -> pd.Series:
        """The Anscombe residuals at a dispersion of 1; 0 in rows of no weight."""
        sample, family = self._state.get_training().sample, self._state.specification.family
        residuals = sample.rows.map(_compute_anscombe, family, self._state.coefficients)
        return sample.series(residuals, 0.0)

    @property
    @use_thread_pool()
    def resid_anscombe(self) -> pd.Series:
        """`resid_anscombe_unscaled` over the root of `scale`."""
        return self.resid_anscombe_unscaled / self._state.statistics.scale**0.5

    resid_anscombe_scaled = resid_anscombe

    def pseudo_rsquared(self, kind: Literal["cs", "mcf"] = "cs") -> float:
        """Cox and Snell's pseudo R-squared, or McFadden's."""
        name = {"cox": "cs", "lr": "cs", "mcf": "mcf"}.get(str(kind).lower()[:3], kind)
        validate_choice("kind", name, ("cs", "mcf"))
        llnull, statistics = self.llnull, self._state.statistics
        if name == "mcf":
            return 1 - statistics.llf / llnull
        return -float(np.expm1(2 * (llnull - statistics.llf) / statistics.nobs))

    def llf_scaled(self, scale: float | None = None) -> float:
        """The log-likelihood at a given dispersion, which the binomial family ignores."""
        state, family = self._state, self._state.specification.family
        with use_thread_pool():
            if scale is None:
                return state.statistics.llf
            scale = validate_number("scale", scale, positive=True)
            scale = 1.0 if family.name == "Binomial" else scale
            rows = state.get_training().sample.rows
            return rows.sum(sums.sum_log_likelihood, family, state.coefficients, scale)

    def info_criteria(
        self, crit: Literal["aic", "bic", "qaic"], scale: float | None = None, dk_params: float = 0
    ) -> float:
        """A criterion with `dk_params` added to `edf`; ``"qaic"`` needs a dispersion, `scale`."""
        validate_choice("crit", name := str(crit).lower(), ("aic", "bic", "qaic"))
        llf = self.llf_scaled()
        if name == "qaic":
            llf = self.llf_scaled(1.0) / validate_number("scale", scale, positive=True)
        cost = float(np.log(self._state.statistics.nobs)) if name == "bic" else 2.0
        return -2 * llf + cost * (self.df_model + 1 + dk_params)

    def get_distribution(
        self,
        data: TableLike | None = None,
        *,
        exposure: ColumnLike | None = None,
        offset: ColumnLike | None = None,
        var_weights: float | Floats = 1.0,
        n_trials: float | Floats = 1.0,
    ) -> "rv_frozen":
        """A scipy distribution of each row's response, about the mean that `predict` gives.

        Counts and proportions have a dispersion of 1 here, whatever `scale` is.
        """
        family = self._state.specification.family
        if family.name == "Tweedie":
            raise InputError(f"scipy has no distribution for {family}; use predict and scale.")
        mean = np.asarray(self._state.predict(data, "mean", exposure, offset))
        with use_thread_pool():
            scale = 1.0 if family.has_unit_scale else self._state.statistics.scale
        trials = {"n_trials": n_trials} if family.name == "Binomial" else {}
        return family.source.get_distribution(mean, scale, var_weights, **trials)


def _compute_anscombe(batch: Batch, family: Family, coefficients: Floats) -> Floats:
    source, mean = copy.copy(family.source), sums.compute_means(batch, family, coefficients)
    if family.name == "Binomial":
        source.n = batch.trials
    return np.asarray(source.resid_anscombe(batch.y, mean, batch.var_weights))
