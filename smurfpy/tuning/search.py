"""Evaluate a decreasing grid of alphas on all folds in parallel."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from smurfpy.arrays import Floats
from smurfpy.exceptions import DataError
from smurfpy.runtime.progress import Progress
from smurfpy.runtime.threads import thread_map
from smurfpy.tuning.grid import Grid
from smurfpy.tuning.selection import Selection, compute_standard_error

_STRIDE = 4  # alphas that each fold solves between checks for early stopping
_EARLY_STOPPING_ROUNDS = 4
_MIN_ALPHA_RATIO = 1e-10  # of the first alpha


class Score(NamedTuple):
    value: float
    weight: float = 1.0
    has_converged: bool = True


def search_grid(
    folds: Sequence[Callable[[float], Score]],
    size: Callable[[float], float],
    grid: Grid,
    rule: str,
    measure: str,
    progress: bool = True,
    stop_early: bool = True,
    share_threads: bool = True,
    is_admissible: Callable[[float], bool] = lambda alpha: True,
) -> Selection:
    """Score each alpha. `size` gives the edf of the fit to all the rows.

    Each function is called with falling alphas, from one thread at a time, so it can keep a
    warm start. An open grid goes on while its last alpha is the best; with `stop_early` it
    ends once the score has clearly turned upwards. Without `share_threads`, the functions
    run one after the other. The search ends before the first alpha that is not admissible.
    """
    tasks: list[Callable[[float], Any]] = [size, *folds]
    alphas, results = np.zeros(0), np.zeros((0, len(tasks)))
    with Progress("Choosing alpha", len(tasks) * len(grid.alphas), progress) as bar:
        upcoming = grid.alphas[: _STRIDE if grid.is_open else None]
        while len(upcoming):
            edf, *scores = (thread_map if share_threads else map)(
                partial(_evaluate_alphas, upcoming, bar), tasks
            )
            weights = np.array([fold[0].weight for fold in scores])
            values = np.column_stack([edf, *([score.value for score in fold] for fold in scores)])
            alphas = np.append(alphas, upcoming)
            results = np.vstack([results, np.where(np.isnan(values), np.inf, values)])
            if is_cut := not is_admissible(float(alphas[-1])):
                count = bisect_left(alphas.tolist(), True, key=lambda a: not is_admissible(a))
                alphas, results = alphas[:count], results[:count]
            selection = Selection(rule, measure, alphas, results[:, 1:], weights, results[:, 0])
            if is_cut:
                break
            upcoming = _get_next_alphas(grid, selection, stop_early)
            # Weaker penalties would fail too, and each failure runs to the iteration limit.
            failed = np.mean([[not score.has_converged for score in fold] for fold in scores])
            if failed >= 0.5 and selection.best < len(alphas) - _STRIDE:
                break
    if not np.isfinite(selection.scores).any():
        raise DataError(
            f"No alpha has a finite {measure}: held-out rows get means that the family does not "
            "allow, or there are too few rows. Use the log link, or give alpha a number."
        )
    return selection


def _evaluate_alphas[T](alphas: Floats, bar: Progress, task: Callable[[float], T]) -> list[T]:
    results = []
    for alpha in alphas.tolist():
        results.append(task(alpha))
        bar.advance()
    return results


def _get_next_alphas(grid: Grid, selection: Selection, stop_early: bool) -> Floats:
    alphas, none = selection.alphas, np.zeros(0)
    if not grid.is_open or (
        stop_early and alphas[-1] <= grid.must_reach and _has_passed_minimum(selection)
    ):
        return none
    if len(alphas) < len(grid.alphas):
        return grid.alphas[len(alphas) :][:_STRIDE]
    if selection.scores[-1] > selection.scores.min() or alphas[-1] < _MIN_ALPHA_RATIO * alphas[0]:
        return none
    if not selection.scores[-2] - selection.scores[-1] > 1e-11 * abs(selection.scores[-1]):
        return none
    return alphas[-1] * (grid.alphas[1] / grid.alphas[0]) ** np.arange(1, _STRIDE + 1)


def _has_passed_minimum(selection: Selection) -> bool:
    """Whether the score has risen at each of the last few alphas, and clearly above its best."""
    scores, best = selection.scores, selection.best
    if (
        len(scores) - best <= _EARLY_STOPPING_ROUNDS
        or not (np.diff(scores[-_EARLY_STOPPING_ROUNDS - 1 :]) > 0).all()
    ):
        return False
    rise = selection.fold_scores[-1] - selection.fold_scores[best]
    return bool(
        scores[-1] - scores[best] > 2 * compute_standard_error(rise, selection.fold_weights)
    )
