"""Detect means that fall towards 0 only because their rows have no claims.

Such means have no limit as the penalty weakens, and held-out scores improve all the way.
For a binomial response the same holds for means that rise towards 1.
"""

import numpy as np

from smurfpy.arrays import Bools, Floats, Ints
from smurfpy.design.effects import CurveEffect
from smurfpy.estimation.identification import find_unidentified_clusters, has_attainable_bound
from smurfpy.estimation.problem import Problem
from smurfpy.families.family import Family
from smurfpy.losses.hessians import MAX_DENSE_COLUMNS, WeightedMatrix
from smurfpy.losses.rank import renumber_clusters
from smurfpy.losses.rows import Batch

_RATIO_EDGES = np.geomspace(1e-12, 0.05, 64)  # of a row's mean to that of the constant model
_MIN_EXPECTED_CLAIMS = 0.5  # what Jeffreys' prior gives a band that has none
_MIN_LOG_RELATIVITY = np.log(0.01)


def find_vanishing_columns(problem: Problem, labels: Ints, coefficients: Floats) -> Bools:
    """Columns that only rows with vanishing means inform; enough of them to stop the fall.

    A set of rows vanishes if it has no claims, each mean is under a twentieth of the constant
    model's, and together they expect less than half a claim.
    """
    family, unmarked = problem.family, np.zeros(len(labels), np.bool_)
    if not has_attainable_bound(family):
        return unmarked
    arguments = family, coefficients, problem.constant
    counts, expected = problem.rows.sum(_sum_by_ratio, *arguments)
    if not counts.any():
        return unmarked
    bin_count = int(np.sum(expected.cumsum() < _MIN_EXPECTED_CLAIMS * get_claim_size(problem)))
    if not counts[:bin_count].any():
        return unmarked
    # A straight piece can begin among claims and vanish further on, so each segment counts alone.
    labels = labels.copy()
    for _, effect, column_slice in problem.design.effects:
        if isinstance(effect, CurveEffect) and labels[column_slice].max(initial=-1) >= 0:
            labels[column_slice] = labels.max() + 1 + np.arange(len(effect.names))
    labels = renumber_clusters(labels, np.bincount(labels + 1)[1:] > 0)
    rows = problem.rows.derive(_weigh_informative, *arguments, _RATIO_EDGES[bin_count - 1])
    if labels.max() >= MAX_DENSE_COLUMNS:  # too many to factorise: test each cluster alone
        diagonals = problem.build_hessian(rows).raw_diagonal, problem.structure.raw_diagonal
        informative, total = (np.bincount(labels + 1, diagonal)[1:] for diagonal in diagonals)
        return np.append((informative == 0) & (total > 0), False)[labels]
    return np.append(find_unidentified_clusters(problem, labels, rows)[0], False)[labels]


def find_vanishing_tables(problem: Problem, coefficients: Floats) -> list[int]:
    """Under a log link, the effects with claim-free cells far below those that have claims.

    Such cells are under a hundredth of the others, and at the lowest one's rate they would
    together expect less than half a claim.
    """
    weights, responses, expected = problem.rows.sum(_sum_columns, problem.family, coefficients)
    threshold, indices = _MIN_EXPECTED_CLAIMS * get_claim_size(problem), []
    for index, (_, _, cells) in enumerate(problem.design.effects):
        has_claims, values = responses[cells] > 0, coefficients[cells]
        if has_claims.any():
            typical = np.average(values[has_claims], weights=np.abs(weights[cells][has_claims]) + 1)
            is_low = ~has_claims & (weights[cells] > 0) & (values < typical + _MIN_LOG_RELATIVITY)
            low = values[is_low]
            if len(low) and expected[cells][is_low] @ np.exp(low.min() - low) < threshold:
                indices.append(index)
    return indices


def find_claim_free_tails(problem: Problem) -> Bools:
    """The segments of each trend that lie beyond its last claim or before its first."""
    tails = np.zeros(problem.design.column_count, np.bool_)
    sums = problem.rows.sum(_sum_columns_off_bounds, problem.family)
    for _, effect, column_slice in problem.design.effects:
        if isinstance(effect, CurveEffect):
            mean_fractions = sums[:, column_slice] / sums[:, :1] / np.diff(effect.knots)
            tails[column_slice] = ((mean_fractions < 1e-12) | (mean_fractions > 1 - 1e-12)).any(
                axis=0
            )
    return tails


def count_claims(problem: Problem) -> float:
    """Observations off the bound that most are at; infinite if the family has no such bound."""
    if not has_attainable_bound(problem.family):
        return np.inf
    claims, complement = problem.rows.sum(_count_claims, problem.family)
    if problem.family.has_unit_scale:  # a row of totals may hold many claims
        claims = max(claims, problem.response_total / get_claim_size(problem))
    return float(min(claims, complement if problem.family.name == "Binomial" else np.inf))


def get_claim_size(problem: Problem) -> float:
    """The weighted response of one claim: the least for counts, and the mean for amounts."""
    if problem.family.has_unit_scale:
        return min(problem.rows.map(_find_min_response))
    return problem.response_total / problem.rows.sum(_count_claims, problem.family)[0]


def _find_min_response(batch: Batch) -> float:
    responses = batch.var_weights * batch.trials * batch.y
    return float(responses[responses > 0].min(initial=np.inf))


def _count_claims(batch: Batch, family: Family) -> Floats:
    claims = batch.freq_weights * batch.trials
    return np.array([claims @ (batch.y > 0), claims @ (batch.y < family.bounds[1])])


def _sum_columns(batch: Batch, family: Family, coefficients: Floats) -> Floats:
    rows = 1.0, batch.y, family.mean(batch.compute_predictor(coefficients))
    return np.array([batch.matrix.transposed_dot(batch.weights * values) for values in rows])


def _sum_columns_off_bounds(batch: Batch, family: Family) -> Floats:
    return np.array([batch.matrix.transposed_dot(1.0 * (batch.y != end)) for end in family.bounds])


def _compute_ratios(
    batch: Batch, family: Family, coefficients: Floats, constant: Floats
) -> tuple[Floats, Floats]:
    """Each mean's distance from a response at a bound; and its ratio to the constant model's."""
    gaps = np.abs(family.mean(batch.compute_predictor(coefficients)) - batch.y)
    ratios = gaps / np.abs(family.mean(constant[0] + batch.offset) - batch.y)
    return gaps, np.where((batch.y == 0) | (batch.y == family.bounds[1]), ratios, np.inf)


def _sum_by_ratio(
    batch: Batch, family: Family, coefficients: Floats, constant: Floats
) -> tuple[Ints, Floats]:
    gaps, ratios = _compute_ratios(batch, family, coefficients, constant)
    rows = np.flatnonzero(ratios <= _RATIO_EDGES[-1])
    bins, size = np.searchsorted(_RATIO_EDGES, ratios[rows]), len(_RATIO_EDGES)
    expected = np.bincount(bins, batch.weights[rows] * gaps[rows], size).astype(float)
    return np.bincount(bins, minlength=size), expected


def _weigh_informative(
    batch: Batch, family: Family, coefficients: Floats, constant: Floats, threshold: float
) -> WeightedMatrix:
    ratios = _compute_ratios(batch, family, coefficients, constant)[1]
    return WeightedMatrix(batch.matrix, 1.0 - (ratios <= threshold))
