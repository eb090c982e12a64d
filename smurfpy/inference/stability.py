"""Repeat a fit's selection and re-estimation on bootstrap resamples."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from smurfpy.arrays import Bools, ColumnLike, Floats, Ints
from smurfpy.estimation.alpha_selection import SelectionOptions
from smurfpy.estimation.fit_state import FitState
from smurfpy.estimation.fitting import fit_model
from smurfpy.estimation.path_solver import PathSolver
from smurfpy.estimation.problem import Problem, Solution
from smurfpy.estimation.reestimation import reestimate
from smurfpy.exceptions import ConvergenceWarning, DataError, InputError, validate_count, warn
from smurfpy.inference import contrasts
from smurfpy.inference.critical_values import compute_critical_value
from smurfpy.losses.rows import Batch
from smurfpy.runtime.progress import Progress
from smurfpy.runtime.threads import thread_map
from smurfpy.solvers.solver_state import SolverOptions
from smurfpy.tuning.folds import Splitter
from smurfpy.tuning.repeats import Repeated, find_repeats, weight_repeats


@dataclass(frozen=True, eq=False, repr=False)
class Stability:
    """What stays the same when a fit is repeated on bootstrap resamples.

    In the first three frames, `selected` describes the fit itself, and `frequency` is the fraction
    of resamples that select the row.

    Attributes
    ----------
    variables : DataFrame
        A row for each penalised `variable`.
    boundaries : DataFrame
        A row for each `level` and `neighbour` that a fused `term` may keep apart.
    knots : DataFrame
        A row for each candidate `knot` of a trend.
    relativities : DataFrame
        For each `variable` and `level`, the fit's `estimate` against the `base` level, and the
        `lower` and `upper` percentiles of the resamples' refits. They are multipliers under the
        log link, and otherwise differences in the linear predictor.
    resamples : int
    coverage : float
    interval_alpha : float
        At which the refits' bands were selected: the fit's, or the cross-validated one if less.
    """

    variables: pd.DataFrame
    boundaries: pd.DataFrame
    knots: pd.DataFrame
    relativities: pd.DataFrame
    resamples: int
    coverage: float
    interval_alpha: float

    def _format_headline(self) -> str:
        frames = {"variables": self.variables, "boundaries": self.boundaries, "knots": self.knots}
        counts = [
            f"{(frame['frequency'][frame['selected']] >= 0.9).sum()} of "
            f"{frame['selected'].sum()} {name}"
            for name, frame in frames.items()
            if len(frame)
        ]
        recurring = f"{', '.join(counts)} recur in 90% of " if counts else ""
        return f"{recurring}{self.resamples} resamples"

    def __repr__(self) -> str:
        return f"<Stability: {self._format_headline()}>"

    def _repr_html_(self) -> str:
        return f"<p>{self._format_headline()}.</p>{self.variables._repr_html_()}"


class Bootstrap:
    """Fits to resamples in which each row, or group, has a Poisson count.

    A strong penalty would drop a real effect from every resample, and leave it an interval of no
    width. So the refits follow `interval_fit`, whose alpha is at most the cross-validated one.
    """

    def __init__(
        self,
        state: FitState,
        groups: ColumnLike | None = None,
        seed: int = 0,
        progress: bool = False,
    ) -> None:
        self.fit, training = state.penalised, state.get_training()
        self.full_problem, sample = training.problem, training.sample
        self.seed, self.groups = validate_count("seed", seed, minimum=0), None
        if name := training.find_implicit_column(groups):
            raise InputError(
                f"groups={name!r} is also a variable of this fit, through a dot in its formula. "
                f"Call fit(groups={name!r}) first, which leaves it out."
            )
        if groups is not None:
            self.groups = Splitter(sample.table, sample.used, None, groups).groups
        self.repeats = (
            find_repeats(self.full_problem.rows, self.full_problem.family)
            if groups is None
            else None
        )
        self.interval_fit, selection = self.fit, self.fit.selection
        is_best = selection and selection.rule == "cv" and selection.measure == "deviance"
        if self.fit.alpha and not is_best:
            options = SelectionOptions(groups=groups, seed=self.seed, progress=progress)
            best = fit_model(state.specification, training, None, options, SolverOptions())
            self.interval_fit = min(self.fit, best, key=lambda fit: fit.alpha)

    def problem(self, resample_index: int) -> Problem:
        """A resample depends on the seed and its index alone, so threads change nothing."""
        key, counts = (self.seed, resample_index), None
        if self.groups is not None:
            counts = np.random.default_rng(key).poisson(1.0, self.groups.max() + 1)[self.groups]
        if self.repeats is None:
            problem = self.full_problem.with_rows(
                self.full_problem.rows.derive(_resample, key, counts)
            )
        else:
            problem = self.full_problem.with_rows(self.repeats.derive(_resample_repeats, key))
        if not problem.rows.sum(_count_rows) or problem.mean_response in problem.family.bounds:
            raise DataError(
                "A resample has no rows, or no variation in its response. There are too few "
                "rows, groups or claims for a bootstrap."
            )
        return problem

    def fit_resample(self, resample_index: int) -> tuple[Solution, Solution]:
        """A resample's fit at the results' alpha, and its refit at `interval_fit`'s."""
        problem = self.problem(resample_index)
        fits = [
            PathSolver(problem, SolverOptions(), fit.coefficients.copy()).solve(fit.alpha)
            for fit in dict.fromkeys([self.fit, self.interval_fit])
        ]
        return fits[0], reestimate(problem, fits[-1].coefficients, self.interval_fit.alpha).solution


def measure_stability(
    state: FitState,
    resamples: int,
    coverage: float,
    groups: ColumnLike | None,
    seed: int,
    progress: bool,
) -> Stability:
    """See `Exploration.stability`."""
    tail = float(special.ndtr(-compute_critical_value(coverage)))
    # With fewer, even the minimum and maximum resample would cover too little.
    resamples = validate_count("resamples", resamples, minimum=int(np.ceil(1 / tail - 1 - 1e-9)))
    bootstrap, design = Bootstrap(state, groups, seed, progress), state.specification.design
    selections = (
        contrasts.build_variable_contrasts(design),
        contrasts.build_boundary_contrasts(design),
        contrasts.build_knot_contrasts(design),
    )
    levels = contrasts.build_relativity_contrasts(
        design, bootstrap.fit.coefficients, state.totals.reported_cells
    )

    def find_selected(coefficients: Floats) -> list[Bools]:
        sizes = np.abs(coefficients), coefficients, coefficients
        return [contrast.matrix @ b != 0 for contrast, b in zip(selections, sizes, strict=True)]

    def fit_resample(resample_index: int) -> tuple[list[Bools], Floats, bool]:
        penalised, refit = bootstrap.fit_resample(resample_index)
        bar.advance()
        has_failed = bool(penalised.trace.status or refit.trace.status)
        return find_selected(penalised.coefficients), levels.matrix @ refit.coefficients, has_failed

    totals = [np.zeros(len(contrast.labels)) for contrast in selections]
    draws, failures = np.empty((resamples, len(levels.labels))), 0
    with Progress("Resampling", resamples, progress) as bar:
        for resample_index, (marks, draw, has_failed) in enumerate(
            thread_map(fit_resample, range(resamples))
        ):
            totals = [total + mark for total, mark in zip(totals, marks, strict=True)]
            draws[resample_index], failures = draw, failures + has_failed
    if failures:
        warn(f"{failures} of {resamples} resamples' fits did not converge.", ConvergenceWarning)
    variables, boundaries, knots = (
        contrast.labels.assign(selected=is_selected, frequency=total / resamples)
        for contrast, is_selected, total in zip(
            selections, find_selected(bootstrap.fit.coefficients), totals, strict=True
        )
    )
    # No resample can give a claim to a band that had none, so its draws only repeat the penalty.
    unbounded = contrasts.find_unbounded_rows(
        design, bootstrap.interval_fit.bands, state.totals.cells
    )
    draws[:, np.flatnonzero(unbounded)] = np.nan
    values = [levels.matrix @ state.coefficients, *compute_percentiles(draws, tail)]
    estimate, lower, upper = np.exp(values) if state.specification.family.has_log_link else values
    relativities = levels.labels.assign(
        base=abs(levels.matrix).sum(axis=1) == 0, estimate=estimate, lower=lower, upper=upper
    )
    return Stability(
        variables,
        boundaries,
        knots,
        relativities,
        resamples,
        float(coverage),
        bootstrap.interval_fit.alpha,
    )


def compute_percentiles(draws: Floats, tail: float) -> Floats:
    """Bounds that leave, on average, `tail` of the draws' distribution on each side."""
    return np.quantile(draws, [tail, 1 - tail], axis=0, method="weibull")


def _resample(batch: Batch, key: tuple[int, int], group_counts: Ints | None) -> Batch:
    ones = np.ones(batch.matrix.row_count, np.int64)
    if group_counts is None:
        return _resample_repeats((batch, ones), key)
    return weight_repeats(batch, ones, group_counts[batch.start : batch.start + len(ones)])


def _resample_repeats(item: Repeated, key: tuple[int, int]) -> Batch:
    batch, repeats = item
    return weight_repeats(
        batch, repeats, np.random.default_rng([*key, batch.start]).poisson(repeats)
    )


def _count_rows(batch: Batch) -> int:
    return batch.matrix.row_count
