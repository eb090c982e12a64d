"""Search for a multiplier of each term's penalty, one term at a time."""

from collections.abc import Callable, Sequence

import numpy as np

from smurfpy.arrays import Floats
from smurfpy.runtime.progress import Progress
from smurfpy.tuning.search import Score
from smurfpy.tuning.selection import compute_standard_error

_FACTORS = (3.0, 2.0)  # of each sweep's moves
_MAX_MULTIPLIER = 100.0
_MIN_GAIN = 0.5  # standard errors by which a move must gain, so that noise is not chased


def tune_term_weights(
    score: Callable[[Floats], Sequence[Score]], moves: Sequence[Floats], progress: bool
) -> Floats:
    """Each move marks the multipliers that change together; `score` gives each fold's score."""
    best = np.ones(len(moves[0]))
    scores, weights = np.array([(fold.value, fold.weight) for fold in score(best)]).T
    with Progress("Tuning terms", len(_FACTORS) * len(moves), progress) as bar:
        for factor in _FACTORS:
            for move in moves:
                for change in (factor**-move, factor**move):
                    start = best
                    while np.abs(np.log(trial := best * change)).max() <= np.log(_MAX_MULTIPLIER):
                        trial_scores = np.array([fold.value for fold in score(trial)])
                        if not _is_improvement(scores, trial_scores, weights):
                            break
                        best, scores = trial, trial_scores
                    if best is not start:
                        break
                bar.advance()
    return best


def _is_improvement(old: Floats, new: Floats, weights: Floats) -> bool:
    gain = np.average(old - new, weights=weights)
    noise = np.nan_to_num(compute_standard_error(old - new, weights))
    return bool(gain > _MIN_GAIN * noise + 1e-7 * abs(np.average(old, weights=weights)))
