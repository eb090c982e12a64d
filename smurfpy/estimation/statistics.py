"""The numbers that describe a fit, each computed when first asked for."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from smurfpy.arrays import Floats, Ints
from smurfpy.estimation.identification import compute_edf
from smurfpy.estimation.inference_options import ScaleLike
from smurfpy.estimation.priors import Posterior, VarianceComponent
from smurfpy.estimation.problem import Problem
from smurfpy.families.family import Family
from smurfpy.losses import sums


@dataclass(frozen=True, kw_only=True)
class SavedStatistics:
    """The values of `Statistics` in a loaded model."""

    nobs: float
    edf: float
    df_resid: float
    objective: float
    deviance: float
    null_deviance: float
    pearson_chi2: float
    scale: float
    llf: float
    aic: float
    bic: float
    gcv: float
    variance_components: tuple[VarianceComponent, ...] = ()


class Statistics:
    """As in statsmodels, with `edf` for the number of parameters.

    A refit gives its independent `clusters`: each column's label, and its ridge penalty.
    `scale_option` is the `scale` of `fit`.
    """

    def __init__(
        self,
        problem: Problem,
        coefficients: Floats,
        alpha: float,
        clusters: tuple[Ints, Floats] | None = None,
        scale_option: ScaleLike = None,
    ) -> None:
        self.problem, self.coefficients, self.alpha = problem, coefficients, alpha
        self.nobs = problem.column_statistics.total
        self._refit_clusters, self._scale_option = clusters, scale_option

    def compute_all(self) -> None:
        """Cache every statistic that needs a pass over the rows."""
        for name in (
            "edf",
            "objective",
            "null_deviance",
            "pearson_chi2",
            "llf",
            "has_diverged",
            "variance_components",
        ):
            getattr(self, name)

    @cached_property
    def has_diverged(self) -> bool:
        return self.problem.has_diverged(self.coefficients)

    @cached_property
    def edf(self) -> float:
        if self.posterior is not None:
            return float(self.posterior.leverages.sum())
        labels, squares = self._get_clusters()
        if self._refit_clusters and not squares.any():
            return int(labels.max()) + 1
        return compute_edf(self.problem, labels, self.coefficients, squares)

    @cached_property
    def posterior(self) -> Posterior | None:
        """None unless some term has a prior."""
        problem = self.problem
        if problem.prior is None:
            return None
        labels, squares = self._get_clusters()
        return problem.prior.compute_posterior(
            problem.rows, problem.family, self.coefficients, labels, self.nobs * squares
        )

    @cached_property
    def variance_components(self) -> tuple[VarianceComponent, ...]:
        return () if self.posterior is None else self.posterior.list_components()

    def _get_clusters(self) -> tuple[Ints, Floats]:
        problem = self.problem
        return self._refit_clusters or (
            problem.find_clusters(self.coefficients),
            self.alpha * problem.penalty.squares,
        )

    @property
    def df_resid(self) -> float:
        return self.nobs - self.edf

    @cached_property
    def deviance(self) -> float:
        return self.problem.deviance(self.coefficients)

    @property
    def null_deviance(self) -> float:
        return self.problem.null_deviance

    @cached_property
    def objective(self) -> float:
        problem, value = self.problem, self.deviance / (2 * self.nobs)
        with_prior = self.coefficients * problem.prior_columns
        if with_prior.any():  # at the optimum, the priors' gradient cancels that of the deviance
            value -= float(with_prior @ problem.loss.at(self.coefficients).gradient) / 2
        return (
            value + self.alpha * problem.penalty.value(self.coefficients - with_prior)
            if self.alpha
            else value
        )

    @cached_property
    def pearson_chi2(self) -> float:
        return self.problem.rows.sum(
            sums.sum_pearson_squares, self.problem.family, self.coefficients
        )

    @cached_property
    def scale(self) -> float:
        option = self._scale_option
        if isinstance(option, float):
            return option
        if option is None and self.problem.prior is not None:
            return self.problem.prior.scale
        if option is None and self.problem.family.has_unit_scale:
            return 1.0
        total = self.deviance if option == "dev" else self.pearson_chi2
        return total / self.df_resid if self.df_resid > 0 else np.nan

    @cached_property
    def llf(self) -> float:
        family = self.problem.family
        scale = get_likelihood_scale(self, family, self._scale_option)
        return self.problem.rows.sum(sums.sum_log_likelihood, family, self.coefficients, scale)

    @property
    def aic(self) -> float:
        return -2 * self.llf + 2 * self.edf

    @property
    def bic(self) -> float:
        return -2 * self.llf + float(np.log(self.nobs)) * self.edf

    @property
    def gcv(self) -> float:
        return self.deviance * self.nobs / self.df_resid**2 if self.df_resid > 0 else np.inf


def get_likelihood_scale(
    statistics: Statistics | SavedStatistics, family: Family, option: ScaleLike
) -> float:
    """The dispersion at which `llf` is evaluated, as in statsmodels."""
    if family.name == "Binomial" or (family.has_unit_scale and option is None):
        return 1.0
    is_profiled = (family.name == "Gaussian" and family.is_quadratic) or np.isnan(statistics.scale)
    return max(statistics.deviance / statistics.nobs if is_profiled else statistics.scale, 1e-300)
