"""Sums over a batch of rows, other than the loss itself."""

from typing import Literal

import numpy as np

from smurfpy.arrays import Bools, Floats
from smurfpy.families.family import Family
from smurfpy.losses.hessians import WeightedMatrix
from smurfpy.losses.rows import Batch
from smurfpy.matrix.factors import add_by_code

type ResidualKind = Literal["response", "deviance", "working", "pearson"]


def compute_means(batch: Batch, family: Family, coefficients: Floats) -> Floats:
    return family.mean(batch.compute_predictor(coefficients))


def sum_means(batch: Batch, family: Family, coefficients: Floats) -> float:
    return float(batch.weights @ compute_means(batch, family, coefficients))


def sum_deviance(batch: Batch, family: Family, coefficients: Floats) -> float:
    predictor = batch.compute_predictor(coefficients)
    return float(
        batch.weights @ family.compute_unit_deviance(batch.y, family.mean(predictor), predictor)
    )


def sum_pearson_squares(batch: Batch, family: Family, coefficients: Floats) -> float:
    return float(
        np.sum(batch.freq_weights * compute_residuals(batch, family, coefficients, "pearson") ** 2)
    )


def sum_log_likelihood(batch: Batch, family: Family, coefficients: Floats, scale: float) -> float:
    predictor = batch.compute_predictor(coefficients)
    mean = family.mean(predictor)
    rows = family.compute_log_likelihood(
        batch.y, mean, batch.var_weights, batch.trials, scale, predictor
    )
    return float(np.sum(batch.freq_weights * rows))


def compute_residuals(
    batch: Batch, family: Family, coefficients: Floats, kind: ResidualKind
) -> Floats:
    """Each row's residual, as statsmodels defines it."""
    predictor = batch.compute_predictor(coefficients)
    mean = family.mean(predictor)
    error, weights = family.error(batch.y, mean, predictor), batch.var_weights * batch.trials
    if kind == "response":
        return batch.trials * error
    if kind == "deviance":
        return np.sign(error) * np.sqrt(
            weights * family.compute_unit_deviance(batch.y, mean, predictor)
        )
    if kind == "working":
        divisor = family.compute_mean_slope(predictor) / batch.trials
    else:
        divisor = np.sqrt(family.variance(mean, predictor) / weights)
    return np.divide(error, divisor, out=np.zeros_like(error), where=error != 0)


def sum_column_moments(batch: Batch) -> tuple[Floats, Floats, Floats]:
    """Column sums by `freq_weights`; then sums and sums of squares by both kinds of weight."""
    weights, matrix = batch.freq_weights * batch.var_weights, batch.matrix
    sums = matrix.transposed_dot(weights)
    counts = (
        matrix.transposed_dot(batch.freq_weights) if batch.var_weights.strides[0] else sums.copy()
    )
    return counts, sums, matrix.transposed_dot(weights, squared=True)


def sum_response_moments(batch: Batch, family: Family) -> Floats:
    """Sums of w, w y, w offset and, for the log link, w exp(offset)."""
    weights = batch.weights
    exposed = weights @ np.exp(batch.offset) if family.has_log_link else 0.0
    return np.array([weights.sum(), weights @ batch.y, np.sum(weights * batch.offset), exposed])


def find_offset_range(batch: Batch) -> tuple[float, float]:
    return float(batch.offset.min(initial=np.inf)), float(batch.offset.max(initial=-np.inf))


def is_admitted(batch: Batch, family: Family, coefficients: Floats) -> bool:
    return bool(family.admits(batch.compute_predictor(coefficients)).all())


CELL_TOTALS = ("rows", "exposure", "observed", "above_least", "below_most")


def sum_cell_totals(batch: Batch, family: Family, sizes: dict[int, int]) -> tuple[Floats, ...]:
    """For each effect in `sizes`, its cells by `CELL_TOTALS`.

    The last two count the rows whose response is not at that end of the family's range.
    """
    weights, (lower_bound, upper_bound) = batch.weights, family.bounds
    columns = (
        batch.freq_weights,
        weights * batch.exposure,
        weights * batch.y,
        batch.y > lower_bound,
        batch.y < upper_bound,
    )
    vectors = np.column_stack(columns)
    totals = tuple(np.zeros((size, len(columns))) for size in sizes.values())
    for effect, sums in zip(sizes, totals, strict=True):
        add_by_code(batch.cells[effect], vectors, sums)
    return totals


def find_saturated_rows(
    batch: Batch, family: Family, coefficients: Floats, negligible: float
) -> Bools:
    """Rows at an end of the family's range whose fitted mean is within `negligible` of it."""
    at_bound = (batch.y == family.bounds[0]) | (batch.y == family.bounds[1])
    return at_bound & (
        batch.weights * np.abs(compute_means(batch, family, coefficients) - batch.y) <= negligible
    )


def count_saturated(batch: Batch, family: Family, coefficients: Floats, negligible: float) -> int:
    return int(np.count_nonzero(find_saturated_rows(batch, family, coefficients, negligible)))


def weigh_unsaturated(
    batch: Batch, family: Family, coefficients: Floats, negligible: float
) -> WeightedMatrix:
    return WeightedMatrix(
        batch.matrix, 1.0 - find_saturated_rows(batch, family, coefficients, negligible)
    )


def weigh_equally(batch: Batch) -> WeightedMatrix:
    return WeightedMatrix(batch.matrix, np.ones(batch.matrix.row_count))


def weigh_by_information(batch: Batch, family: Family, coefficients: Floats) -> WeightedMatrix:
    """Fisher's expected information, which statsmodels' standard errors use."""
    predictor = batch.compute_predictor(coefficients)
    variance = np.maximum(family.variance(family.mean(predictor), predictor), 1e-300)
    return WeightedMatrix(
        batch.matrix, batch.weights * family.compute_mean_slope(predictor) ** 2 / variance
    )


def sum_information(batch: Batch, family: Family, coefficients: Floats) -> Floats:
    """Each column's sum, weighted by the expected information."""
    return batch.matrix.transposed_dot(weigh_by_information(batch, family, coefficients).weights)
