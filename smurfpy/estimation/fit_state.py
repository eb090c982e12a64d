"""The immutable state of one fit, which analyses, tariffs, plots and saving take."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from smurfpy.arrays import ColumnLike, Floats, Sparse, TableLike
from smurfpy.data.observations import find_column_name
from smurfpy.design.effects import LevelEffect
from smurfpy.design.sample import Sample
from smurfpy.design.specification import PredictionKind, Specification, UnseenPolicy
from smurfpy.distributed.prediction import predict
from smurfpy.distributed.sample import PartitionedSample
from smurfpy.estimation.bands import Bands, Pieces, find_bands, find_pieces
from smurfpy.estimation.convergence import Convergence, Diagnosis
from smurfpy.estimation.covariance import RefitInformation
from smurfpy.estimation.identification import diagnose_nonconvergence, validate_no_collinearity
from smurfpy.estimation.inference_options import Groups, InferenceOptions
from smurfpy.estimation.problem import STRICT_OPTIONS, Problem, Solution
from smurfpy.estimation.reestimation import Reestimate, make_refit_statistics, reestimate
from smurfpy.estimation.statistics import SavedStatistics, Statistics
from smurfpy.estimation.totals import SavedTotals, Totals
from smurfpy.estimation.variance_estimation import estimate_prior, has_prior_terms
from smurfpy.exceptions import ConvergenceWarning, DataError, InputError, SmurfError, warn
from smurfpy.losses import sums
from smurfpy.losses.elimination import Covariance
from smurfpy.losses.information import CovarianceFactors
from smurfpy.losses.rank import add_clusters
from smurfpy.losses.sums import ResidualKind
from smurfpy.runtime.threads import use_thread_pool
from smurfpy.solvers.solver_state import SolverOptions, Trace
from smurfpy.tuning.selection import Selection

MAX_REFIT_CORE_SIZE = 2_500  # about 130 MB in a file; a larger refit runs only on request


class ModelSettings(NamedTuple):
    """What the summary says about the model, beyond its specification."""

    penalty_weights: str
    ignored_rows: int
    dropped_rows: int
    notes: tuple[str, ...] = ()  # on how the terms were chosen
    inference: InferenceOptions = InferenceOptions()


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingData:
    """A model's rows and objective. `implicit_columns` entered through a dot in the formula."""

    problem: Problem
    sample: Sample
    implicit_columns: frozenset[str] = frozenset()

    def find_implicit_column(self, option: object) -> str | None:
        """The one of `implicit_columns` that an option such as `groups` names or holds."""
        if self.implicit_columns and not isinstance(self.sample, PartitionedSample):
            option = find_column_name(option, self.sample.table)
        return option if isinstance(option, str) and option in self.implicit_columns else None

    @cached_property
    def validated_problem(self) -> Problem:
        """`problem`, once its unpenalised columns are known to be estimable."""
        if self.problem.column_statistics.total < self.sample.row_count:
            self.validate_residual_df(1)
        validate_no_collinearity(self.problem)
        return self.problem

    @cached_property
    def path_problem(self) -> Problem:
        """`validated_problem`, with any prior variances estimated."""
        problem = self.validated_problem
        if problem.prior or not has_prior_terms(problem):
            return problem
        return problem.with_prior(estimate_prior(problem, None, SolverOptions())[0])

    @cached_property
    def separation(self) -> Diagnosis | None:
        """Any positive alpha leaves the same directions free, so one check serves them all."""
        null_coefficients = self.problem.null.coefficients
        return diagnose_nonconvergence(self.problem, null_coefficients, 1.0, STRICT_OPTIONS.tol)

    def validate_residual_df(self, edf: float) -> None:
        if (total := self.problem.column_statistics.total) <= edf * (1 + 1e-9):
            raise DataError(
                f"freq_weights sum to {total:.6g}, which leaves no residual degrees of freedom. "
                "They count repeated rows; for relative weights use var_weights."
            )


@dataclass(frozen=True, eq=False, kw_only=True)
class Refit:
    """What re-estimation adds to a fit.

    It has no reference to that fit: a cycle would keep the rows until a garbage collection.
    """

    estimate: Reestimate
    convergence: Convergence
    statistics: Statistics | SavedStatistics
    totals: Totals | SavedTotals
    covariance_source: Covariance | Callable[[], Covariance]

    @cached_property
    def covariance(self) -> Covariance:
        """Of the estimated clusters, which `estimate.basis()` maps to columns."""
        source = self.covariance_source
        with use_thread_pool():
            return source if isinstance(source, Covariance) else source()

    @cached_property
    def factors(self) -> CovarianceFactors:
        return CovarianceFactors.from_covariance(self.covariance, self.estimate.basis())

    def compute_standard_errors(self, contrasts: Sparse) -> Floats:
        """Of the rows of `contrasts` times the coefficients."""
        return np.sqrt(self.covariance.compute_variances(contrasts @ self.estimate.basis()))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FitState:
    """A penalised fit, or its refit. Values that need the rows are computed when first read.

    Attributes
    ----------
    training : None for a loaded model.
    groups : of a cluster-robust covariance; None for a loaded model.
    saved_refit : the refit of a loaded model.
    refit_of : in a refit's state, the penalised fit that selected its clusters.
    """

    specification: Specification
    coefficients: Floats
    alpha: float
    convergence: Convergence
    settings: ModelSettings
    selection: Selection | None
    statistics: Statistics | SavedStatistics
    totals: Totals | SavedTotals
    training: TrainingData | None = None
    groups: Groups | None = None
    saved_refit: Refit | None = None
    refit_of: FitState | None = None

    def __post_init__(self) -> None:
        self.coefficients.flags.writeable = False

    def __setstate__(self, fields: dict[str, object]) -> None:
        self.__dict__.update(fields)
        self.__post_init__()  # pickling and copying make arrays writeable

    @cached_property
    def bands(self) -> list[Bands]:
        return find_bands(self.specification.design, self.coefficients)

    @cached_property
    def pieces(self) -> list[Pieces]:
        return find_pieces(self.specification.design, self.coefficients)

    @property
    def params(self) -> pd.Series:
        design = self.specification.design
        return pd.Series(design.params(self.coefficients), design.param_names)

    @property
    def is_refit(self) -> bool:
        return self.refit_of is not None

    @property
    def inference_df(self) -> float:
        """The denominator degrees of freedom of the refit's t and F tests."""
        options = self.settings.inference
        if options.group_count and options.df_correction:
            return options.group_count - 1
        return self.reestimation.statistics.df_resid

    @property
    def interval_df(self) -> float:
        """Of the t distribution behind the refit's intervals; infinite for the normal."""
        return self.inference_df if self.settings.inference.use_t else np.inf

    @property
    def has_small_refit(self) -> bool:
        """Whether the dense core of the refit's covariance is within `MAX_REFIT_CORE_SIZE`.

        The core has a row for each distinct coefficient outside the largest factor, and in
        a robust covariance for those of that factor too.
        """
        factor_sizes = (
            len(np.unique(self.coefficients[columns]))
            for _, effect, columns in self.specification.design.effects
            if isinstance(effect, LevelEffect)
            and effect.column_of_cell is not None
            and self.settings.inference.cov_type == "nonrobust"
        )
        core_size = len(np.unique(self.coefficients)) - max(factor_sizes, default=0)
        return core_size <= MAX_REFIT_CORE_SIZE

    @property
    def penalised(self) -> FitState:
        """The fit that made the selection: this one, unless it is a refit."""
        return self.refit_of or self

    @property
    def refit(self) -> FitState:
        """The state of the refit, whose warnings are emitted when it is first read."""
        return self if self.refit_of else self._make_refit_state(self.reestimation)

    @cached_property
    def reestimation(self) -> Refit:
        """The refit's clusters and covariance, from either fit's state."""
        if self.refit_of:
            return self.refit_of.reestimation
        if self.training is None:
            if self.saved_refit is None:
                raise InputError(
                    "This model was saved without its refit, and has no rows to refit on. Save "
                    "the fit with refit=True, or ask for tariff(refit=False)."
                )
            return self.saved_refit
        self._make_refit_state(self._computed_refit).emit_warnings()
        return self._computed_refit

    def get_training(self) -> TrainingData:
        if self.training is None:
            raise InputError("This needs the training rows, which a loaded model does not hold.")
        return self.training

    def get_information(self) -> RefitInformation:
        """The refit's, which reads the training rows."""
        self.get_training()
        refit = self.reestimation
        assert isinstance(refit.statistics, Statistics)
        return RefitInformation(refit.statistics, refit.estimate, self.penalised.alpha)

    def predict(
        self,
        data: TableLike | None = None,
        which: PredictionKind = "mean",
        exposure: ColumnLike | None = None,
        offset: ColumnLike | None = None,
        unseen: UnseenPolicy | None = None,
    ) -> pd.Series:
        """See `GLMResults.predict`."""
        if data is not None:
            inputs = exposure, offset, unseen
            return predict(self.specification, self.coefficients, data, which, *inputs)
        if exposure is not None or offset is not None:
            raise InputError("exposure= and offset= need data to go with. Pass data, or omit both.")
        with use_thread_pool():
            return self.get_training().sample.predict(self.specification, self.coefficients, which)

    def compute_residuals(self, kind: ResidualKind) -> pd.Series:
        sample, family = self.get_training().sample, self.specification.family
        with use_thread_pool():
            residuals = sample.rows.map(sums.compute_residuals, family, self.coefficients, kind)
            return sample.series(residuals, 0.0)

    def emit_warnings(self) -> None:
        """Warn if the fit is not an optimum, or if its means have diverged."""
        alpha, convergence = self.alpha, self.convergence
        if convergence.status:
            warn(
                f"The fit at alpha={alpha:.4g} did not converge: {convergence.message} "
                f"(optimality {convergence.optimality:.1e}).",
                ConvergenceWarning,
            )
        if isinstance(self.statistics, Statistics) and self.statistics.has_diverged:
            warn(
                f"At alpha={alpha:.4g} the fitted means total more than twice the response. "
                "Above a variance power of 2, a fit gains by matching a few small responses at "
                "any cost to the rest. Use a larger alpha, or the Gamma family.",
                ConvergenceWarning,
            )

    def cache_row_sums(self) -> None:
        """Compute all that summaries, tariffs and saving read, so that the rows may go away.

        A `SmurfError` is left to be raised by the call that needs the value.
        """
        with use_thread_pool(), suppress(SmurfError):
            _cache_sums(self)
            if self.has_small_refit:
                _cache_sums(self._computed_refit)
                _ = self._computed_refit.covariance

    @cached_property
    def _computed_refit(self) -> Refit:
        problem = self.get_training().problem
        if problem.prior and not any(term.is_penalised for term in problem.design.terms):
            return self._make_unchanged_refit(problem)
        with use_thread_pool():
            estimate = reestimate(problem, self.coefficients, self.alpha)
        statistics = make_refit_statistics(
            problem, estimate, self.alpha, self.settings.inference.scale
        )
        return Refit(
            estimate=estimate,
            convergence=Convergence._from_trace(
                estimate.solution.trace, estimate.solution.diagnosis
            ),
            statistics=statistics,
            totals=Totals(problem, self.specification, estimate.solution.coefficients),
            covariance_source=self._defer_covariance(statistics, estimate),
        )

    def _make_unchanged_refit(self, problem: Problem) -> Refit:
        """With priors and no penalty, a fit is its own refit."""
        labels = add_clusters(problem.find_clusters(self.coefficients), problem.prior_columns)
        estimate = Reestimate(Solution(self.coefficients, Trace()), labels, (), labels[:0])
        assert isinstance(self.statistics, Statistics)
        return Refit(
            estimate=estimate,
            convergence=self.convergence,
            statistics=self.statistics,
            totals=self.totals,
            covariance_source=self._defer_covariance(self.statistics, estimate),
        )

    def _defer_covariance(
        self, statistics: Statistics, estimate: Reestimate
    ) -> Callable[[], Covariance]:
        information = RefitInformation(statistics, estimate, self.alpha)
        return partial(information.compute_covariance, self.settings.inference, self.groups)

    def _make_refit_state(self, refit: Refit) -> FitState:
        return replace(
            self,
            coefficients=refit.estimate.solution.coefficients,
            alpha=0.0,
            convergence=refit.convergence,
            statistics=refit.statistics,
            totals=refit.totals,
            refit_of=self,
        )


def get_fit_state(model: object) -> FitState | None:
    """The state behind GLM results, and None for any other object."""
    state = getattr(model, "_state", None)
    return state if isinstance(state, FitState) else None


def _cache_sums(fit: FitState | Refit) -> None:
    if isinstance(fit.statistics, Statistics):
        fit.statistics.compute_all()
    _ = fit.totals.reported_cells, fit.totals.tariff
