"""The rows on which bands are chosen, and the passes over them, in memory or on Dask workers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from smurfpy.arrays import Floats, Ints, TableLike
from smurfpy.data.table import Table
from smurfpy.design.sample import Sample
from smurfpy.design.specification import Specification
from smurfpy.distributed.rows import PartitionedRows
from smurfpy.distributed.sample import Encoder, PartitionedSample
from smurfpy.estimation.fit_state import FitState
from smurfpy.estimation.totals import is_offset_exposure, sum_by_group
from smurfpy.exceptions import InputError
from smurfpy.formula.evaluator import VariableEvaluator
from smurfpy.losses.rows import Batch, Rows
from smurfpy.report.outcomes import predict_outcomes
from smurfpy.tariffs.rating import Rating

_SAMPLE_SIZE = 40_000  # the target has no noise, so more rows barely change the bands
_BUCKET_BITS = 19


@dataclass(frozen=True, eq=False)
class ScoredRows:
    """Rows with the linear `predictor` to approximate. `exposure` and `observed` are weighted."""

    evaluator: VariableEvaluator
    predictor: Floats
    weights: Floats
    exposure: Floats
    observed: Floats

    def sum_ratings(self, ratings: Iterable[Rating]) -> Floats:
        """The log of each row's product of relativities."""
        total = np.zeros(len(self.predictor))
        for effect, coefficients, constant in (rating.to_effect() for rating in ratings):
            total += effect.compute_contribution(self.evaluator, coefficients) + constant
        return total


@dataclass(frozen=True, eq=False)
class EncodedRows:
    """
    Attributes
    ----------
    codes : axes by rows; each row's atom on each axis.
    target : the part of the predictor that the bands replace.
    curvature : each row's Fisher information about its predictor.
    keys : a hash of each row's codes.
    """

    source: ScoredRows
    codes: Ints
    target: Floats
    curvature: Floats
    keys: Ints


@dataclass(frozen=True, eq=False)
class SearchSample:
    """Distinct combinations of codes. `weights` and `exposure` sum to 1."""

    codes: Ints
    target: Floats
    weights: Floats
    exposure: Floats


def score_training_rows(state: FitState) -> Rows[ScoredRows]:
    if state.training is None:
        raise InputError(
            "max_bands and min_exposure need rows, which a loaded model does not hold. Call "
            "results.tariff().limit_bands(data, max_bands=...) with the rows to price."
        )
    sample, model = state.training.sample, (state.specification, state.coefficients)
    if isinstance(sample, PartitionedSample):
        payloads = sample.source.hold(_score_partition, sample.encoder, *model)
        filled = [payloads[index] for index in np.flatnonzero(sample.summary.partition_sizes)]
        return PartitionedRows(sample.source.cluster, filled)
    return Rows([_score_sample(sample, *model)])


def score_rows(
    model: object, specification: Specification, data: TableLike, **options: Any
) -> Rows[ScoredRows]:
    """The rows of `data` with a tariff's predictions. They need no response."""
    outcomes, means = predict_outcomes(model, data, response=False, **options)
    unseen = options.get("unseen") or specification.unseen
    evaluator = VariableEvaluator(outcomes.table.take(outcomes.used), unseen, quiet=True)
    weights, predictor = outcomes.weights, specification.family.link(means)
    exposure, observed = weights * outcomes.exposure, np.full(len(means), np.nan)
    return Rows([ScoredRows(evaluator, predictor, weights, exposure, observed)])


def _score_partition(
    table: Table, index: int, encoder: Encoder, specification: Specification, coefficients: Floats
) -> list[ScoredRows]:
    sample = encoder.encode_partition(table)
    if sample is None or not sample.row_count:
        return []
    return [_score_sample(sample, specification, coefficients)]


def _score_sample(sample: Sample, specification: Specification, coefficients: Floats) -> ScoredRows:
    uses_offset = is_offset_exposure(specification.family, specification.inputs)

    def read_vectors(batch: Batch) -> tuple[Floats, ...]:
        weights, exposure = batch.weights, np.exp(batch.offset) if uses_offset else batch.exposure
        return batch.compute_predictor(coefficients), weights, weights * exposure, weights * batch.y

    table = sample.table if sample.used is None else sample.table.take(sample.used)
    vectors = map(np.concatenate, zip(*sample.rows.map(read_vectors), strict=True), strict=True)
    return ScoredRows(VariableEvaluator(table, "raise", quiet=True), *vectors)


def hash_codes(codes: Ints) -> Ints:
    """A 64-bit hash of each column of `codes`."""
    keys = np.ones(codes.shape[1], np.uint64)
    for axis_codes in codes:
        keys += axis_codes.astype(np.uint64)
        keys *= np.uint64(0x9E3779B97F4A7C15)
        keys ^= keys >> np.uint64(31)
    return keys.view(np.int64)


def draw_search_sample(rows: Rows[EncodedRows]) -> SearchSample:
    """About `_SAMPLE_SIZE` combinations of codes at most, drawn in proportion to their curvature.

    The draw is of hash buckets, so it depends on neither the order of the rows, nor their
    partitions, nor whether repeated rows are listed or counted by `freq_weights`.
    """
    weights, row_count = rows.sum(_sum_buckets)
    occupied_count = np.count_nonzero(weights)
    distinct_count = row_count
    if occupied_count < len(weights):  # linear counting
        distinct_count = -len(weights) * np.log1p(-occupied_count / len(weights))
    multipliers = np.ones(len(weights))
    if distinct_count > _SAMPLE_SIZE:
        bucket_count = max(_SAMPLE_SIZE * occupied_count / distinct_count, 100)
        probabilities = np.minimum(bucket_count * weights / weights.sum(), 1.0)
        is_drawn = np.random.default_rng(0).random(len(weights)) < probabilities
        multipliers = np.divide(1, probabilities, out=0 * weights, where=is_drawn)
    buckets = np.flatnonzero(multipliers) if distinct_count > _SAMPLE_SIZE else None
    parts = rows.map(_select_rows, buckets, None if buckets is None else multipliers[buckets])
    codes, (curvature, target, exposure) = _merge_parts(parts)
    target = target / np.maximum(curvature, np.finfo(float).tiny)
    codes = codes.astype(np.int64)  # `take` would convert them at each call
    return SearchSample(codes, target, curvature / curvature.sum(), exposure / exposure.sum())


def sum_cell_exposures(
    rows: Rows[EncodedRows], axis_sets: Sequence[Sequence[int]]
) -> list[tuple[Ints, Floats]]:
    """For each set of axes, the codes of its occupied cells and their shares of all exposure."""
    merged = map(_merge_parts, zip(*rows.map(_sum_exposures, axis_sets), strict=True), strict=True)
    return [(codes, sums[0] / sums.sum()) for codes, sums in merged]


def _get_buckets(rows: EncodedRows) -> Ints:
    return rows.keys & ((1 << _BUCKET_BITS) - 1)


def _sum_buckets(rows: EncodedRows) -> tuple[Floats, int]:
    weights = np.bincount(_get_buckets(rows), rows.curvature, 1 << _BUCKET_BITS)
    return weights.astype(float), len(rows.keys)


def _select_rows(
    rows: EncodedRows, buckets: Ints | None, multipliers: Floats | None
) -> tuple[Ints, Floats]:
    scales = np.full(1 << _BUCKET_BITS, float(buckets is None))
    if buckets is not None:
        scales[buckets] = multipliers
    scales = scales[_get_buckets(rows)]
    kept = np.flatnonzero(scales)
    curvature = rows.curvature[kept]
    columns = np.array([curvature, curvature * rows.target[kept], rows.source.exposure[kept]])
    return _sum_duplicates(rows.codes[:, kept], columns * scales[kept])


def _sum_exposures(
    rows: EncodedRows, axis_sets: Sequence[Sequence[int]]
) -> list[tuple[Ints, Floats]]:
    exposure = rows.source.exposure[None]
    return [_sum_duplicates(rows.codes[list(axes)], exposure) for axes in axis_sets]


def _merge_parts(parts: Iterable[tuple[Ints, Floats]]) -> tuple[Ints, Floats]:
    codes, sums = zip(*parts, strict=True)
    return _sum_duplicates(np.hstack(codes), np.hstack(sums))


def _sum_duplicates(codes: Ints, vectors: Floats) -> tuple[Ints, Floats]:
    """The distinct columns of `codes`, in the order of their hashes, and sums of `vectors`."""
    groups, keys = pd.factorize(hash_codes(codes), sort=True)
    examples = np.empty(len(keys), np.int64)
    examples[groups] = np.arange(len(groups))
    return np.ascontiguousarray(codes[:, examples]), sum_by_group(groups, vectors).T
