"""Choose a discriminant's alpha, by a held-out loss or by a cap on the number of features."""

from functools import cache, partial
from itertools import pairwise
from typing import Literal

import numpy as np

from smurfpy.discriminant.calibration import DiscriminantFold, compute_losses, fit_scale
from smurfpy.discriminant.fit import DiscriminantFit, DiscriminantProblem
from smurfpy.estimation.alpha_selection import AlphasLike
from smurfpy.exceptions import ConvergenceWarning, InputError, format_count, warn
from smurfpy.runtime.threads import thread_map
from smurfpy.tuning.grid import Grid
from smurfpy.tuning.search import Score, search_grid
from smurfpy.tuning.selection import Selection

type Rule = Literal["cv", "cv1se", "holdout"]
type Measure = Literal["deviance", "error rate"]

RULES = ("cv", "cv1se", "holdout")
MEASURES = ("deviance", "error rate")
_DEFAULT_COUNT = 20
_RISING_STEPS, _STOP_RATIO = 4, 1.1  # a score that rises so long and so far ends a search
_CAP_STEP = 0.8
_CAP_MIN_RATIO = 1e-6  # of alpha_max
_CAP_HALVINGS = 12


def make_grid(problem: DiscriminantProblem, alphas: AlphasLike) -> Grid:
    if alphas is not None and np.ndim(alphas):
        return Grid.from_alphas(alphas, 0.0, 0.0)
    features = problem.features
    alpha_min_ratio = 1e-3 if len(features.rows) > len(features.kept) else 1e-2
    grid = Grid.from_alphas(
        _DEFAULT_COUNT if alphas is None else alphas, problem.alpha_max, alpha_min_ratio
    )
    return Grid(grid.alphas, alphas is None and len(grid.alphas) > 1)


def cross_validate(
    problem: DiscriminantProblem,
    folds: list[DiscriminantFold],
    rule: str,
    measure: Measure,
    alphas: AlphasLike,
    progress: bool,
) -> Selection:
    """Follow one local minimum down the grid, on all the rows and in each fold."""
    fit: DiscriminantFit | None = None
    grid, failures, stop_alpha = make_grid(problem, alphas), 0, -np.inf
    totals: list[float] = []

    @cache
    def evaluate_alpha(alpha: float) -> tuple[int, list[float]]:
        nonlocal fit, failures, stop_alpha
        if alpha < stop_alpha:  # `search_grid` discards the inadmissible rest of its batch
            return 0, [np.inf] * len(folds)
        fit = problem.fit(alpha, is_exact=False, start=fit)
        predict = partial(DiscriminantFold.predict, alpha=alpha, empty=fit.empty_directions)
        predictions = list(thread_map(predict, folds))
        failures += sum(not prediction.converged for prediction in predictions)
        scale = fit_scale(predictions)
        losses = [compute_losses(prediction, scale) for prediction in predictions]
        values = [loss[MEASURES.index(measure)] for loss in losses]
        totals.append(sum(v * len(fold.test) for v, fold in zip(values, folds, strict=True)))
        if grid.is_open and _has_risen(totals):
            stop_alpha = alpha
        return len(fit.support), values

    def score_fold(index: int, alpha: float) -> Score:
        return Score(evaluate_alpha(alpha)[1][index], len(folds[index].test))

    selection = search_grid(
        [partial(score_fold, index) for index in range(len(folds))],
        lambda alpha: evaluate_alpha(alpha)[0],
        grid,
        rule,
        measure,
        progress,
        share_threads=False,  # the folds share one scale, so they advance together
        is_admissible=lambda alpha: alpha >= stop_alpha,
    )
    if failures:
        warn(
            f"{format_count(failures, 'fit')} in the search for alpha did not converge.",
            ConvergenceWarning,
        )
    return selection


def _has_risen(scores: list[float]) -> bool:
    """Small folds are too noisy for `search_grid`'s own early stop, and small alphas cost most."""
    recent = scores[-_RISING_STEPS - 1 :]
    is_rising = len(recent) > _RISING_STEPS and all(a < b for a, b in pairwise(recent))
    return is_rising and scores[-1] > _STOP_RATIO * min(scores)


def find_capped_alpha(problem: DiscriminantProblem, max_features: int) -> float:
    """Decrease alpha from alpha_max until a fit has too many features, then bisect."""

    def count_features(alpha: float) -> int:
        return len(problem.fit(alpha).support)

    alpha_max = allowed = problem.alpha_max
    for _ in range(_CAP_HALVINGS):  # zero-variance directions can outlast their alpha_max
        if (min_features := count_features(allowed)) <= max_features:
            break
        allowed *= 2
    else:
        raise InputError(
            f"max_features={max_features} is below the {min_features} that are not penalised."
        )
    while (count := count_features(rejected := allowed * _CAP_STEP)) <= max_features:
        allowed = rejected
        if count == len(problem.features.kept) or allowed <= _CAP_MIN_RATIO * alpha_max:
            return allowed
    for _ in range(_CAP_HALVINGS):
        middle = (allowed * rejected) ** 0.5
        allowed, rejected = (
            (middle, rejected) if count_features(middle) <= max_features else (allowed, middle)
        )
    return allowed
