"""Split rows that stand for several observations over folds, as their repeats would be split."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from smurfpy.arrays import Floats, Ints
from smurfpy.exceptions import validate_count
from smurfpy.families.family import Family
from smurfpy.losses.rows import Batch, Rows
from smurfpy.tuning.folds import SplitOptions, get_fold_fractions

type Repeated = tuple[Batch, Ints]  # and each row's repeats; once split, folds by rows

_MAX_REPEATS = 9e8  # in one batch: numpy's hypergeometric sampler takes under 1e9


def split_repeated_rows(
    rows: Rows[Batch], family: Family, options: SplitOptions
) -> tuple[Rows[Repeated], int] | None:
    """Each row's repeats by fold, and the number of folds to score; None if no row is divided."""
    option, value = options.get_option()
    if options.groups is not None or not (fractions := get_fold_fractions(option, value)):
        return None
    repeated = find_repeats(rows, family)
    if repeated is None or repeated.sum(count_observations) < 4 / min(fractions):
        return None
    counted = repeated.derive(split_repeats, fractions, validate_count("seed", options.seed, 0))
    return counted, 1 if option == "holdout" else len(fractions)


def select_fold(rows: Rows[Repeated], fold: int) -> tuple[Rows[Batch], Rows[Batch]]:
    return rows.view(select_training, fold), rows.view(select_test, fold)


def find_repeats(rows: Rows[Batch], family: Family) -> Rows[Repeated] | None:
    """The rows with their repeat counts, or None if each row is one observation.

    A row of binomial trials becomes a row of its successes and a row of its failures.
    """
    repeated, proportions, inexact = rows.sum(_count_repeated, family.name == "Binomial")
    has_trials = bool(proportions) and not inexact
    return rows.view(_count_repeats, has_trials) if repeated or has_trials else None


def count_observations(item: Repeated) -> int:
    return int(item[1].sum())


def split_repeats(item: Repeated, fractions: Sequence[float], seed: int) -> Repeated:
    """Give each fold its fraction of every response value's repeats, drawn at random.

    Equal fractions of each row would make the folds agree exactly, and so favour no penalty.
    """
    batch, repeats = item
    generator = np.random.default_rng([seed, batch.start])
    order = np.argsort(batch.y, kind="stable")
    bounds = np.flatnonzero(np.diff(batch.y[order], prepend=np.nan, append=np.nan) != 0)
    remaining, counts = repeats[order], np.zeros((len(fractions), len(order)), np.int64)
    for fold, fraction in enumerate(fractions[:-1]):
        cumulative = np.append(0, remaining.cumsum())
        scaled = cumulative[bounds] * fraction / sum(fractions[fold:]) + generator.random()
        drawn = _sample_strata(generator, cumulative, bounds, np.diff(scaled.astype(np.int64)))
        counts[fold, order], remaining = drawn, remaining - drawn
    counts[-1, order] = remaining
    return batch, counts


def select_training(item: Repeated, fold: int) -> Batch:
    """The repeats outside a fold."""
    batch, counts = item
    repeats = counts.sum(axis=0)
    return weight_repeats(batch, repeats, repeats - counts[fold])


def select_test(item: Repeated, fold: int) -> Batch:
    """A fold's repeats, with one unit of `freq_weights` for each."""
    batch, counts = item
    rows = np.flatnonzero(counts[fold])
    weights, part = (batch.weights / counts.sum(axis=0))[rows], batch.take(rows)
    ones = np.broadcast_to(1.0, len(rows))
    return replace(part, var_weights=weights, freq_weights=counts[fold, rows] * 1.0, trials=ones)


def weight_repeats(batch: Batch, repeats: Ints, counts: Ints) -> Batch:
    """The batch with `counts` in place of each row's `repeats`."""
    rows = np.flatnonzero(counts)
    return replace(batch.take(rows), freq_weights=(batch.freq_weights * counts / repeats)[rows])


def _get_trials(batch: Batch) -> Floats:
    """statsmodels takes them from a two-column response, or from the weights of a proportion."""
    return batch.freq_weights * (batch.trials if batch.trials.strides[0] else batch.var_weights)


def _count_repeated(batch: Batch, is_binomial: bool) -> tuple[int, int, int]:
    """Rows with repeats; rows with a proportion; and rows that are not integer trials."""
    repeated = int(np.count_nonzero(batch.freq_weights * batch.trials >= 1.5))
    proportions = int(np.count_nonzero((batch.y > 0) & (batch.y < 1))) if is_binomial else 0
    if not is_binomial:
        return repeated, 0, 0
    counts = _get_trials(batch) * np.array([batch.y, 1 - batch.y])
    return repeated, proportions, int(np.count_nonzero(np.abs(counts - np.rint(counts)) > 1e-6))


def _count_repeats(batch: Batch, has_trials: bool) -> Repeated:
    repeats = batch.freq_weights * batch.trials
    if has_trials:
        fractions = np.column_stack([1 - batch.y, batch.y])
        counts = _get_trials(batch)[:, None] * fractions
        rows, y = np.nonzero(counts > 0.5)
        frequencies, repeats = batch.freq_weights[rows] * fractions[rows, y], counts[rows, y]
        batch = replace(batch.take(rows), y=y * 1.0, freq_weights=frequencies, start=batch.start)
    scaled = repeats * min(1.0, _MAX_REPEATS / repeats.sum())
    return batch, np.maximum(np.rint(scaled), 1).astype(np.int64)


def _sample_strata(
    generator: np.random.Generator, cumulative: Ints, bounds: Ints, sizes: Ints
) -> Ints:
    """Draw `sizes` repeats without replacement from each run of rows, by recursive halving."""
    drawn, start, stop = np.zeros(len(cumulative) - 1, np.int64), bounds[:-1], bounds[1:]
    while len(start):
        is_row = stop - start == 1
        drawn[start[is_row]] = sizes[is_row]
        start, stop, sizes = (array[~is_row & (sizes > 0)] for array in (start, stop, sizes))
        middle = (start + stop) // 2
        below, above = cumulative[middle] - cumulative[start], cumulative[stop] - cumulative[middle]
        first = generator.hypergeometric(below, above, sizes)
        start, stop = np.append(start, middle), np.append(middle, stop)
        sizes = np.append(first, sizes - first)
    return drawn
