"""Choose a GLM's alpha, by held-out rows or by a criterion."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from smurfpy.arrays import Floats, Ints
from smurfpy.design.sample import LazySplit, Sample
from smurfpy.estimation.identification import approximate_edf
from smurfpy.estimation.path_solver import PathSolver
from smurfpy.estimation.problem import Problem, Solution
from smurfpy.estimation.reestimation import make_refit_statistics, reestimate
from smurfpy.estimation.statistics import Statistics
from smurfpy.estimation.thinning import split_totals
from smurfpy.estimation.vanishing import count_claims, find_claim_free_tails, find_vanishing_columns
from smurfpy.exceptions import ConvergenceWarning, InputError, format_count, validate_choice, warn
from smurfpy.families.family import Family
from smurfpy.losses.merging import merge_equal_rows
from smurfpy.losses.rank import renumber_clusters
from smurfpy.losses.rows import Batch, Rows
from smurfpy.runtime.threads import thread_map
from smurfpy.solvers.solver_state import SolverOptions
from smurfpy.tuning.folds import SplitOptions
from smurfpy.tuning.grid import DEFAULT_COUNT, Grid
from smurfpy.tuning.search import Score, search_grid
from smurfpy.tuning.selection import Selection
from smurfpy.tuning.term_weight_search import tune_term_weights

type AlphaRule = Literal["cv", "cv1se", "holdout", "aic", "bic", "gcv"]
type Measure = Literal["deviance", "mse", "dss"]
type ScoredFit = Literal["penalised", "refit"]
type AlphasLike = int | ArrayLike | None

CRITERIA = ("aic", "bic", "gcv")
_MIN_UNRESTRICTED_CLAIMS = 20  # with more, the scores limit the parameters by themselves
_MAX_EXACT_EDF_COLUMNS = 400  # beside held-out scores, the edf only labels each alpha
_FOLD_TOLERANCE = 1e-3  # which moves a held-out score far less than one step of the grid does
_FOLD_ALPHA_COUNT = 33  # held-out scores are flat near their best, so a coarser grid loses nothing


@dataclass(frozen=True, kw_only=True)
class SelectionOptions(SplitOptions):
    """See `GLM.fit`."""

    measure: Measure = "deviance"
    score_on: ScoredFit = "penalised"
    alphas: AlphasLike = None
    progress: bool = True
    tune_terms: bool = False

    def __post_init__(self) -> None:
        validate_choice("alpha", self.rule, get_args(AlphaRule.__value__))
        validate_choice("measure", self.measure, get_args(Measure.__value__))
        validate_choice("score_on", self.score_on, get_args(ScoredFit.__value__))
        if self.tune_terms and self.rule in CRITERIA:
            raise InputError(
                f"tune_terms needs held-out rows, which alpha={self.rule!r} lacks. Use 'cv'."
            )


def has_explicit_alphas(alphas: AlphasLike) -> bool:
    return alphas is not None and np.ndim(alphas) > 0


def make_default_grid(problem: Problem, alphas: AlphasLike, count: int = DEFAULT_COUNT) -> Grid:
    if has_explicit_alphas(alphas):
        return Grid.from_alphas(alphas, 0.0, 0.0)
    entries, alpha_max = problem.entry_alphas[problem.entry_alphas > 0], problem.alpha_max
    alpha_min_ratio = (
        1e-4 if problem.column_statistics.total > problem.design.column_count else 1e-2
    )
    if len(ridge := problem.compute_ridge_alphas()):
        typical_value = float(np.median(ridge))
        alpha_min, alpha_max = (
            min(alpha_min_ratio * alpha_max or np.inf, 1e-2 * typical_value),
            max(alpha_max, 1e3 * typical_value),
        )
        entries, alpha_min_ratio = np.append(entries, typical_value), alpha_min / alpha_max
    return Grid.from_alphas(alphas, alpha_max, alpha_min_ratio, entries.min(initial=np.inf), count)


class SolutionCache:
    """A problem's fits at falling alphas, and the statistics that they are scored by."""

    def __init__(self, problem: Problem, options: SolverOptions, score_on: ScoredFit) -> None:
        self.problem, self.options, self.score_on = problem, options, score_on
        self._original = problem
        self.solutions: dict[float, Solution] = {}

    @cached_property
    def _solver(self) -> PathSolver:
        return PathSolver(self.problem, self.options)

    def scale(self, multipliers: Floats) -> None:
        """Continue with each term's original penalty multiplied."""
        self._solver.change_problem(problem := self._original.scale_penalties(multipliers))
        self.problem, self.solutions = problem, {}

    def get_penalised_fit(self, alpha: float) -> Statistics:
        if alpha not in self.solutions:
            self.solutions[alpha] = self._solver.solve(alpha)
        return Statistics(self.problem, self.solutions[alpha].coefficients, alpha)

    def get_scored_fit(self, alpha: float) -> Statistics:
        fit = self.get_penalised_fit(alpha)
        if self.score_on == "penalised":
            return fit
        estimate = reestimate(self.problem, fit.coefficients, alpha)
        return make_refit_statistics(self.problem, estimate, alpha)

    def is_admissible(self, alpha: float) -> bool:
        """Whether the claims outnumber the fit's selected parameters, and no mean vanishes."""
        problem, fit = self.problem, self.get_penalised_fit(alpha)
        is_penalised = (self._null_clusters < 0) & ~problem.prior_columns
        if not (is_penalised & (fit.coefficients != 0)).any():
            return True
        has_few_claims = self._claim_count < _MIN_UNRESTRICTED_CLAIMS
        if has_few_claims and self._claim_count < fit.edf - self._null_clusters.max():
            return False
        labels = problem.find_clusters(fit.coefficients)
        is_tested = np.bincount(labels + 1, is_penalised | (np.arange(len(labels)) == 0))[1:] > 0
        labels = renumber_clusters(labels, is_tested)
        return not find_vanishing_columns(problem, labels, fit.coefficients).any()

    @cached_property
    def _claim_count(self) -> float:
        return count_claims(self.problem)

    @cached_property
    def _null_clusters(self) -> Ints:
        return self.problem.penalty.get_null_clusters()

    @property
    def failure_count(self) -> int:
        return sum(solution.trace.status != 0 for solution in self.solutions.values())


@dataclass(eq=False)
class FoldScorer:
    """Scores alphas on held-out rows. Its rows are cut on the thread that first uses it."""

    full_problem: Problem
    partition: LazySplit
    options: SolverOptions
    selection_options: SelectionOptions

    @cached_property
    def parts(self) -> tuple[SolutionCache, Rows[Batch]]:
        train, test = self.partition()
        return SolutionCache(
            self.full_problem.with_rows(train), self.options, self.selection_options.score_on
        ), test

    @cached_property
    def _merged_test(self) -> tuple[Rows[Batch], Floats]:
        """The held-out rows with equal ones merged, and what that takes from their two sums."""
        (fits, test), problem = self.parts, self.full_problem
        merged = test.derive(merge_equal_rows, problem.family)
        arguments = problem.family, problem.constant, "deviance", 1.0, fits.problem.mean_response
        before, after = (rows.sum(_sum_scores, *arguments) for rows in (test, merged))
        return merged, np.subtract(before, after)

    def scale_penalties(self, multipliers: Floats) -> FoldScorer:
        if self._has_claims:
            self.parts[0].scale(multipliers)
        return self

    @property
    def _has_claims(self) -> bool:
        return self.parts[0].problem.mean_response not in self.full_problem.family.bounds

    def __call__(self, alpha: float) -> Score:
        fits, test = self.parts
        family, mean = self.full_problem.family, fits.problem.mean_response
        if not self._has_claims:  # then no alpha is better than another
            return Score(0.0, 0.0)
        fit = fits.get_scored_fit(alpha)
        scale = fit.scale if self.selection_options.measure == "dss" else 1.0
        measure = self.selection_options.measure
        test, corrections = self._merged_test if measure == "deviance" else (test, np.zeros(2))
        sums = test.sum(_sum_scores, family, fit.coefficients, measure, scale, mean)
        total, weight = (sums + corrections).tolist()
        return Score(total / weight, weight, not fits.solutions[alpha].trace.status)


def select_alpha(
    problem: Problem, sample: Sample, selection_options: SelectionOptions, options: SolverOptions
) -> tuple[Problem, Selection, Solution]:
    """The problem with any tuned terms, the search, and the fit at the alpha that it picks."""
    parts = (
        []
        if selection_options.rule in CRITERIA
        else split_totals(problem, selection_options)
        or sample.split_rows(problem.family, selection_options)
    )
    if not has_explicit_alphas(selection_options.alphas):  # explicit alphas keep their meaning
        problem = problem.remove_ridge_units()
    fold_options = options
    if selection_options.alphas is None and selection_options.score_on == "penalised":
        fold_options = replace(options, tol=max(options.tol, _FOLD_TOLERANCE))
    folds = [FoldScorer(problem, part, fold_options, selection_options) for part in parts]
    selection, solution, is_limited = _search_alphas(problem, folds, selection_options, options)
    if is_limited and (tails := find_claim_free_tails(problem)).any():
        # With the tail fixed, the other terms avoid the large alpha that would bound it.
        problem = problem.fix_columns(tails)
        folds = [FoldScorer(problem, part, fold_options, selection_options) for part in parts]
        selection, solution, _ = _search_alphas(problem, folds, selection_options, options)
    if not selection_options.tune_terms:
        return problem, selection, solution
    alpha = float(selection.alphas[selection.best])

    def score_multipliers(multipliers: Floats) -> list[Score]:
        return list(thread_map(lambda fold: fold.scale_penalties(multipliers)(alpha), folds))

    terms = problem.design.terms
    directions = np.eye(len(terms))[[term.is_penalised for term in terms]]
    multipliers = tune_term_weights(score_multipliers, list(directions), selection_options.progress)
    problem, folds = (
        problem.scale_penalties(multipliers),
        [fold.scale_penalties(multipliers) for fold in folds],
    )
    return problem, *_search_alphas(problem, folds, selection_options, options)[:2]


def _search_alphas(
    problem: Problem,
    folds: list[FoldScorer],
    selection_options: SelectionOptions,
    options: SolverOptions,
) -> tuple[Selection, Solution, bool]:
    """The flag says that the best alpha is the last one that the claims support."""
    full_fits = SolutionCache(
        problem, folds[0].options if folds else options, selection_options.score_on
    )
    grid = make_default_grid(
        problem, selection_options.alphas, _FOLD_ALPHA_COUNT if folds else DEFAULT_COUNT
    )
    measure = selection_options.measure if folds else selection_options.rule.upper()
    measure += " of the refit" * (selection_options.score_on == "refit")

    @cache
    def compute_edf(alpha: float) -> float:
        fit = full_fits.get_penalised_fit(alpha)
        if not folds or problem.design.column_count <= _MAX_EXACT_EDF_COLUMNS:
            return fit.edf
        labels, squares = problem.find_clusters(fit.coefficients), alpha * problem.penalty.squares
        prior_edf = problem.prior.edf if problem.prior else 0.0
        return approximate_edf(problem, labels, fit.coefficients, squares) + prior_edf

    rejected: set[float] = set()

    @cache
    def is_admissible(alpha: float) -> bool:
        if not (
            has_explicit_alphas(selection_options.alphas)
            or alpha == grid.alphas[0]
            or full_fits.is_admissible(alpha)
        ):
            rejected.add(alpha)
        return alpha not in rejected

    def run_search(scorers: Sequence[Callable[[float], Score]]) -> Selection:
        is_smooth = bool(folds) and selection_options.score_on == "penalised"
        return search_grid(
            scorers,
            compute_edf,
            grid,
            selection_options.rule,
            measure,
            selection_options.progress,
            is_smooth,
            bool(folds),
            is_admissible,
        )

    selection = (
        run_search(folds)
        if folds
        else _select_by_criterion(full_fits, selection_options.rule, grid.alphas[0], run_search)
    )
    if failure_count := full_fits.failure_count + sum(
        fold.parts[0].failure_count for fold in folds
    ):
        warn(
            f"{format_count(failure_count, 'fit')} in the search for alpha did not converge.",
            ConvergenceWarning,
        )
    is_limited = bool(rejected) and selection.best == len(selection.alphas) - 1
    solution = full_fits.solutions[selection.alpha]
    if full_fits.options != options:
        solution = PathSolver(problem, options, solution.coefficients.copy()).solve(selection.alpha)
    return selection, solution, is_limited


def _select_by_criterion(
    full_fits: SolutionCache,
    rule: str,
    alpha_max: float,
    run_search: Callable[[Sequence[Callable[[float], Score]]], Selection],
) -> Selection:
    """Likelihoods are compared at one scale: that of the fit which they then choose.

    With a heavy tail, each fit's Pearson scale falls as it fits the noise, and would move its
    likelihood far more than the deviance does.
    """
    get_scored_fit, family = cache(full_fits.get_scored_fit), full_fits.problem.family
    power, has_known_scale = family.power or 0, family.has_unit_scale and rule != "gcv"

    def score_criterion(reference: Statistics | None, alpha: float) -> Score:
        fit = get_scored_fit(alpha)
        if not (has_known_scale or fit.df_resid > 1):
            return Score(np.inf)
        if alpha < alpha_max and fit.problem.has_diverged(fit.coefficients):
            return Score(np.inf, has_converged=False)
        if reference is None or not reference.scale > 0:
            return Score(getattr(fit, rule))
        parameter_cost = 2.0 if rule == "aic" else np.log(fit.nobs)
        # Above a power of 2, means that are too large shrink the Pearson residuals.
        scale = max(reference.scale, (power > 2) * reference.deviance / reference.df_resid)
        change = (fit.deviance - reference.deviance) / scale + parameter_cost * (
            fit.edf - reference.edf
        )
        return Score(getattr(reference, rule) + change)

    if rule == "gcv" or family.has_unit_scale or power == 0:
        return run_search([partial(score_criterion, None)])
    reference_alphas = [float(alpha_max)]
    while (
        selection := run_search([partial(score_criterion, get_scored_fit(reference_alphas[-1]))])
    ).alpha not in reference_alphas:
        reference_alphas.append(selection.alpha)
    return selection


def _sum_scores(
    batch: Batch,
    family: Family,
    coefficients: Floats,
    measure: Measure,
    scale: float,
    typical_value: float,
) -> tuple[float, float]:
    """A weighted sum of the measure over held-out rows, and the sum of its weights."""
    predictor, weights = batch.compute_predictor(coefficients), batch.weights
    mean, (low, high) = family.mean(predictor), family.bounds
    if low == 0:  # an unpenalised level without training claims costs the same at every alpha
        mean = np.clip(mean, 1e-10 * typical_value, high * (1 - 1e-10))
    if measure == "dss":
        variance = scale * family.variance(mean) / (batch.var_weights * batch.trials)
        losses, weights = (batch.y - mean) ** 2 / variance + np.log(variance), batch.freq_weights
    else:
        losses = (
            family.compute_unit_deviance(batch.y, mean)
            if measure == "deviance"
            else (batch.y - mean) ** 2
        )
    is_valid = not family.has_bounded_domain or family.admits(predictor).all()
    return float(np.sum(weights * losses)) if is_valid else np.inf, float(weights.sum())
