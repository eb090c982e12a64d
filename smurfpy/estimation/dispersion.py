"""The dispersion at which prior variances are estimated."""

import numpy as np

from smurfpy.arrays import Floats
from smurfpy.estimation.problem import Problem
from smurfpy.estimation.vanishing import get_claim_size
from smurfpy.families.family import Family
from smurfpy.losses.rows import Batch


def compute_min_dispersion(problem: Problem) -> float:
    """1 for counts, or less if weights make one claim count for less."""
    if problem.family.has_unit_scale:
        return min(get_claim_size(problem), 1.0)
    return 1e-12 * problem.loss.baseline or 1.0  # an exact fit has none


def estimate_dispersion(
    problem: Problem, minimum: float, coefficients: Floats, edf: float
) -> float:
    """Pearson's estimate, in which rows that expect few claims count less.

    A claim on a short exposure has a huge Pearson residual, and says little about any level.
    """
    family, count = problem.family, problem.loss.count
    has_zeros = family.name == "NegativeBinomial" or 1 <= (family.power or 0) < 2
    damping = problem.response_total / count / 2 if has_zeros else 0.0
    squares, total, proportions = problem.rows.sum(_sum_squares, family, coefficients, damping)
    dispersion = max(squares / total * count / max(count - edf, 1e-3 * count), minimum)
    return min(dispersion, 1.0) if family.name == "Binomial" and not proportions else dispersion


def _sum_squares(
    batch: Batch, family: Family, coefficients: Floats, damping: float
) -> tuple[float, float, bool]:
    has_proportions = family.name == "Binomial" and bool(((batch.y > 0) & (batch.y < 1)).any())
    mean, weights = (
        family.mean(batch.compute_predictor(coefficients)),
        batch.var_weights * batch.trials,
    )
    squares = weights * (batch.y - mean) ** 2 / np.maximum(family.variance(mean), 1e-300)
    counts = np.ascontiguousarray(batch.freq_weights)
    if damping:
        expected = weights * mean
        counts = counts * expected / (expected + damping)
    return float(counts @ squares), float(counts.sum()), has_proportions
