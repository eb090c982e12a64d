"""Repeat a fit on training folds, at its alpha, and predict the held-out rows."""

from dataclasses import dataclass, replace

import numpy as np

from smurfpy.arrays import Bools, ColumnLike, Floats
from smurfpy.design.sample import Sample
from smurfpy.distributed.sample import PartitionedSample
from smurfpy.estimation.fit_state import FitState
from smurfpy.estimation.path_solver import PathSolver
from smurfpy.estimation.problem import Problem, Solution
from smurfpy.estimation.reestimation import reestimate
from smurfpy.estimation.variance_estimation import estimate_prior, has_prior_terms
from smurfpy.exceptions import ConvergenceWarning, DataError, InputError, format_count, warn
from smurfpy.losses.rows import Batch
from smurfpy.runtime.progress import Progress
from smurfpy.runtime.threads import thread_map
from smurfpy.solvers.solver_state import SolverOptions
from smurfpy.tuning.folds import Split, Splitter


def get_local_sample(state: FitState, caller: str) -> Sample:
    """The training rows, which `caller` needs in memory."""
    sample = state.get_training().sample
    if isinstance(sample, PartitionedSample):
        raise InputError(
            f"{caller} needs the training rows in memory, not a Dask frame. Fit on "
            "frame.sample(frac=...).compute()."
        )
    return sample


def collect_rows(sample: Sample, attribute: str) -> Floats:
    """An array attribute of `Batch`, for all the rows used."""
    return np.concatenate(list(sample.rows.map(getattr, attribute)))


@dataclass(frozen=True, eq=False)
class FoldFitter:
    """Fits problems as `state` was fitted. `is_tested` marks the rows that some fold holds out."""

    state: FitState
    splitter: Splitter
    splits: list[Split]
    is_tested: Bools

    @classmethod
    def from_options(
        cls, state: FitState, caller: str, folds: object, groups: ColumnLike | None, seed: int
    ) -> FoldFitter:
        sample = get_local_sample(state, caller)
        for option, value in (("folds", folds), ("groups", groups)):
            if name := state.get_training().find_implicit_column(value):
                raise InputError(
                    f"{option}={name!r} is also a variable of this fit, through a dot in its "
                    f"formula. Call fit({option}={name!r}) first, which leaves it out."
                )
        splitter = Splitter(sample.table, sample.used, collect_rows(sample, "y"), groups, seed)
        splits = splitter.folds(folds)
        test_counts = np.sum([split.test for split in splits], axis=0)
        if repeated_count := np.count_nonzero(test_counts > 1):
            raise InputError(
                f"folds= holds out {format_count(repeated_count)} more than once. Pass folds "
                "whose test rows do not overlap, such as KFold."
            )
        return cls(state, splitter, splits, test_counts > 0)

    def compute_predictors(self, problem: Problem, bar: Progress) -> Floats:
        """Each row's linear predictor from the fit that held it out; NaN if none did."""

        def predict_fold(split: Split) -> tuple[Floats, bool]:
            fold_problem = problem.with_rows(problem.rows.derive(_select_rows, split.train))
            solution = self._solve(fold_problem)
            parts = problem.rows.map(Batch.compute_predictor, solution.coefficients)
            bar.advance()
            return np.concatenate(list(parts))[split.test], bool(solution.trace.status)

        predictors, failure_count = np.full(len(self.is_tested), np.nan), 0
        folds = zip(self.splits, thread_map(predict_fold, self.splits), strict=True)
        for split, (values, has_failed) in folds:
            predictors[split.test] = values
            failure_count += has_failed
        if failure_count:
            message = f"{failure_count} of {len(self.splits)} folds' fits did not converge."
            warn(message, ConvergenceWarning)
        return predictors

    def _solve(self, problem: Problem) -> Solution:
        if problem.mean_response in problem.family.bounds:
            raise DataError(
                f"The response is {problem.mean_response:g} in all the training rows of a fold. "
                "Pass other folds=, or more rows."
            )
        alpha, options, solution = self.state.penalised.alpha, SolverOptions(), None
        if has_prior_terms(problem):
            full_prior = self.state.get_training().problem.prior
            problem = replace(problem, prior=None)
            scale = None if full_prior is None else full_prior.scale
            prior, solution = estimate_prior(problem, scale, options)
            problem = problem.with_prior(prior)
        if solution is not None:  # with priors and no penalty, a fit is its own refit
            return solution
        solution = PathSolver(problem, options).solve(alpha)
        if self.state.is_refit:
            return reestimate(problem, solution.coefficients, alpha).solution
        return solution


def compute_out_of_fold_predictors(
    state: FitState, folds: object, groups: ColumnLike | None, seed: int, progress: bool
) -> Floats:
    """For the rows used, with the offset and the log of the exposure."""
    fitter = FoldFitter.from_options(state, "Out-of-fold prediction", folds, groups, seed)
    with Progress("Fitting folds", len(fitter.splits), progress) as bar:
        return fitter.compute_predictors(state.get_training().problem, bar)


def _select_rows(batch: Batch, row_mask: Bools) -> Batch:
    return batch.where(row_mask[batch.start : batch.start + batch.matrix.row_count])
