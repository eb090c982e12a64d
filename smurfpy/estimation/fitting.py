"""Fit a model at one alpha or along a path."""

from dataclasses import replace

from smurfpy.design.specification import Specification
from smurfpy.distributed.sample import PartitionedSample
from smurfpy.estimation.alpha_selection import (
    AlphasLike,
    SelectionOptions,
    make_default_grid,
    select_alpha,
)
from smurfpy.estimation.convergence import Convergence
from smurfpy.estimation.fit_state import FitState, ModelSettings, TrainingData
from smurfpy.estimation.identification import diagnose_nonconvergence
from smurfpy.estimation.inference_options import Groups, InferenceOptions
from smurfpy.estimation.path_solver import PathSolver, StartParams, validate_start_params
from smurfpy.estimation.problem import Solution
from smurfpy.estimation.statistics import Statistics
from smurfpy.estimation.totals import Totals, sum_cell_exposures
from smurfpy.estimation.variance_estimation import estimate_prior, has_prior_terms
from smurfpy.exceptions import ConvergenceWarning, InputError, format_count, warn
from smurfpy.runtime.progress import Progress
from smurfpy.solvers.solver_state import SolverOptions
from smurfpy.tuning.selection import Selection

_DEFAULT_INFERENCE = InferenceOptions()


def fit_model(
    specification: Specification,
    training: TrainingData,
    alpha: float | None,
    selection_options: SelectionOptions,
    options: SolverOptions,
    start_params: StartParams | None = None,
    inference: InferenceOptions = _DEFAULT_INFERENCE,
    groups: Groups | None = None,
) -> FitState:
    """Fit at `alpha`, or select one if that is None, which may also change the terms' weights."""
    problem, selection = training.validated_problem, None
    solution = None
    if has_prior_terms(problem):
        prior, solution = estimate_prior(problem, inference.fixed_scale, options)
        problem = problem.with_prior(prior)
    is_penalised = any(term.is_penalised for term in problem.design.terms)
    if alpha is None and is_penalised:
        if start_params is not None:
            raise InputError(
                f"start_params needs a numeric alpha, not alpha={selection_options.rule!r}. "
                "Pass a number, or remove start_params."
            )
        problem, selection, solution = select_alpha(
            problem, training.sample, selection_options, options
        )
        alpha = selection.alpha
    elif selection_options.tune_terms and is_penalised:
        raise InputError(
            f"tune_terms needs a rule for alpha, such as the default 'cv', not {alpha!r}."
        )
    else:
        alpha = (alpha or 0.0) * (is_penalised or problem.prior is None)
        start = validate_start_params(problem.design, start_params)
        solution = solution or PathSolver(problem, options, start).solve(alpha)
    solution = _diagnose_solution(training, solution, alpha, options.tol)
    if problem is not training.problem:
        specification = replace(specification, design=problem.design)
        training = replace(training, problem=problem)
    state = make_fit_state(specification, training, solution, alpha, selection, inference, groups)
    if state.statistics.nobs < min(training.sample.row_count, problem.design.column_count + 1):
        training.validate_residual_df(state.statistics.edf)
    return state


def solve_path(
    training: TrainingData, alphas: AlphasLike, options: SolverOptions, progress: bool
) -> dict[float, Solution]:
    """The solution at each alpha, in descending order."""
    problem, solutions = training.path_problem, {}
    grid, solver = make_default_grid(problem, alphas), PathSolver(problem, options)
    with Progress("Fitting the path", len(grid.alphas), progress) as bar:
        for alpha in grid.alphas.tolist():
            solutions[alpha] = _diagnose_solution(training, solver.solve(alpha), alpha, options.tol)
            bar.advance()
    if failed := [a for a, fit in solutions.items() if fit.trace.status or fit.diagnosis]:
        first = solutions[failed[0]]
        warn(
            f"{format_count(len(failed), 'fit')} did not converge, from alpha={failed[0]:.4g}: "
            f"{first.diagnosis.message if first.diagnosis else first.trace.status.meaning}.",
            ConvergenceWarning,
        )
    return solutions


def make_fit_state(
    specification: Specification,
    training: TrainingData,
    solution: Solution,
    alpha: float,
    selection: Selection | None = None,
    inference: InferenceOptions = _DEFAULT_INFERENCE,
    groups: Groups | None = None,
) -> FitState:
    """Warns if `solution` is not an optimum. A fit on a Dask cluster outlives its client."""
    if has_prior_terms(training.problem) and training.problem.prior is None:  # a point of a path
        training = replace(training, problem=training.path_problem)
    problem, sample = training.problem, training.sample
    scheme = problem.scheme if isinstance(problem.scheme, str) else "given"
    exposures = sum_cell_exposures(problem.rows, specification)
    design = specification.design.with_average_weights(exposures)
    state = FitState(
        specification=replace(specification, design=design),
        coefficients=solution.coefficients,
        alpha=alpha,
        convergence=Convergence._from_trace(solution.trace, solution.diagnosis),
        settings=ModelSettings(scheme, len(sample.ignored), sample.dropped, inference=inference),
        selection=selection,
        statistics=Statistics(problem, solution.coefficients, alpha, None, inference.scale),
        totals=Totals(problem, specification, solution.coefficients),
        training=training,
        groups=groups,
    )
    state.emit_warnings()
    if isinstance(sample, PartitionedSample) and sample.source.cluster.client:
        state.cache_row_sums()
    return state


def _diagnose_solution(
    training: TrainingData, solution: Solution, alpha: float, tol: float
) -> Solution:
    if alpha and not training.problem.family.has_bounded_domain:
        return solution._replace(diagnosis=training.separation)
    diagnosis = diagnose_nonconvergence(training.problem, solution.coefficients, alpha, tol)
    return solution._replace(diagnosis=diagnosis)
