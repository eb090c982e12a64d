"""Split Poisson totals over folds: the claims multinomially, the exposure in fixed fractions.

Thinning treats a row's overdispersion as signal. So it applies only where holding out a row
would remove nearly all of a level's exposure, and the two cannot be told apart anyway.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from smurfpy.arrays import Bools, Floats
from smurfpy.design.effects import LevelEffect
from smurfpy.design.sample import LazySplit
from smurfpy.estimation.problem import Problem
from smurfpy.exceptions import DataWarning, validate_count, warn
from smurfpy.losses.rows import Batch, Rows
from smurfpy.tuning.folds import SplitOptions, get_fold_fractions

_MAX_ROWS_PER_COLUMN = 10  # with more, the rows are not inspected
_MAX_SMALL_TABLE_ROWS = 10  # these are thinned whatever their columns hold
_MAX_EFFECTIVE_ROWS = 1.5  # of a level in which one row has about 80% of the exposure
_MIN_CLAIMS = 20


def split_totals(problem: Problem, options: SplitOptions) -> list[LazySplit]:
    """The folds of thinned rows; empty if the rows are to be split in another way."""
    option, value = options.get_option()
    rows, family, count = problem.rows, problem.family, problem.column_statistics.total
    if (
        count > _MAX_ROWS_PER_COLUMN * problem.design.column_count
        or family.name == "Binomial"  # its trials are split as repeats
        or options.groups is not None
        or not (fractions := get_fold_fractions(option, value))
    ):
        return []
    has_weights, has_offset, has_fractions = rows.sum(_count_input_rows) > 0
    min_fraction = 0.5 if has_weights or has_offset else 0.9

    def has_dominant_rows(includes_chains: bool) -> bool:
        columns = _find_dominated_levels(problem, includes_chains)
        return bool(columns.any()) and rows.sum(_count_level_rows, columns) >= min_fraction * count

    if family.name == "Poisson":
        claim_size = 1.0
        if problem.response_total < _MIN_CLAIMS and not has_fractions:
            # Normalised weights of integer counts: one claim is at most the smallest total.
            claim_size = min(1.0, *rows.map(_find_min_total))
        if (
            problem.response_total >= _MIN_CLAIMS * claim_size
            and rows.sum(_count_multiple_claim_rows, claim_size) >= count / 4
            and (count <= _MAX_SMALL_TABLE_ROWS or has_dominant_rows(has_weights or has_offset))
        ):
            seed = validate_count("seed", options.seed, 0)
            thinned = rows.derive(_thin_claims, fractions, claim_size, seed)
            scored = fractions[:1] if option == "holdout" else fractions
            return [partial(_select_fold, thinned, *fold) for fold in enumerate(scored)]
    if (has_weights or (has_offset and family.name != "Poisson")) and has_dominant_rows(False):
        warn(
            f"alpha={options.rule!r} holds out whole rows, but most levels have nearly all their "
            "weight in one row, so the fit may remove real differences between levels. Pass the "
            "rows before aggregation, Poisson claim counts with exposure=, or a numeric alpha.",
            DataWarning,
        )
    return []


def _find_dominated_levels(problem: Problem, includes_chains: bool) -> Bools:
    """The indicator columns whose effective row count, (sum w)^2 / sum w^2, is about 1."""
    first, second, squares = problem.rows.sum(_sum_level_weights, problem.family.has_log_link)
    is_indicator = np.isclose(first, second, rtol=1e-12, atol=0)
    is_dominated = is_indicator & (first**2 < _MAX_EFFECTIVE_ROWS * squares)
    for _, effect, column_slice in problem.design.effects:
        if isinstance(effect, LevelEffect) and not includes_chains:
            # A held-out level of a long chain is predicted from its neighbours.
            is_dominated[column_slice] &= all(
                factor.chain_size < _MAX_SMALL_TABLE_ROWS for factor in effect.factors
            )
    return np.asarray(is_dominated)


def _sum_level_weights(batch: Batch, has_log_link: bool) -> Floats:
    sizes = batch.var_weights * np.exp(batch.offset * has_log_link)
    weights, sum_columns = batch.freq_weights * sizes, batch.matrix.transposed_dot
    return np.array(
        [sum_columns(weights), sum_columns(weights, True), sum_columns(weights * sizes)]
    )


def _count_level_rows(batch: Batch, columns: Bools) -> float:
    return float(batch.freq_weights @ (batch.matrix.dot(1.0 * columns) > 0.5))


def _count_input_rows(batch: Batch) -> Floats:
    """The rows with `var_weights`, with an offset, and with a response that is not an integer."""
    return np.count_nonzero([batch.var_weights - 1, batch.offset, batch.y % 1], axis=1) * 1.0


def _find_min_total(batch: Batch) -> float:
    return float((batch.weights * batch.y).min(initial=np.inf, where=batch.y > 0))


def _count_multiple_claim_rows(batch: Batch, claim_size: float) -> float:
    return float(batch.freq_weights @ (batch.var_weights * batch.y >= 1.5 * claim_size))


def _thin_claims(
    batch: Batch, fractions: Sequence[float], claim_size: float, seed: int
) -> tuple[Batch, Floats]:
    """The batch, and the fraction of each row's claims in each fold."""
    claims = np.clip(np.rint(batch.weights * batch.y / claim_size), 1, 1e15).astype(np.int64)
    counts = np.random.default_rng([seed, batch.start]).multinomial(claims, fractions)
    return batch, counts / claims[:, None]


def _select_fold(
    rows: Rows[tuple[Batch, Floats]], fold: int, fraction: float
) -> tuple[Rows[Batch], Rows[Batch]]:
    return rows.view(_select_training, fold, fraction), rows.view(_select_test, fold, fraction)


def _select_training(item: tuple[Batch, Floats], fold: int, fraction: float) -> Batch:
    """The claims outside a fold, scaled to the full exposure so that alpha keeps its meaning."""
    batch, claim_fractions = item
    return replace(batch, y=batch.y * (1 - claim_fractions[:, fold]) / (1 - fraction))


def _select_test(item: tuple[Batch, Floats], fold: int, fraction: float) -> Batch:
    batch, claim_fractions = item
    y = batch.y * claim_fractions[:, fold] / fraction
    return replace(batch, y=y, var_weights=batch.var_weights * fraction)
