"""deviance / (2 N) as a function of the coefficients."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from smurfpy.arrays import Floats, Sparse
from smurfpy.families.family import Family
from smurfpy.families.row_losses import RowLoss
from smurfpy.losses.hessians import Hessian, WeightedMatrix, build_hessian
from smurfpy.losses.merging import merge_equal_rows
from smurfpy.losses.rows import Batch, Rows
from smurfpy.losses.sums import sum_deviance
from smurfpy.matrix.matrix import Matrix


class Point(NamedTuple):
    """Coefficients, with a smooth function's value and gradient there."""

    x: Floats
    value: float
    gradient: Floats


class _Part(NamedTuple):
    matrix: Matrix
    loss: RowLoss
    shift: Floats | None = None

    def compute_predictor(self, coefficients: Floats) -> Floats:
        predictor = self.matrix.dot(coefficients)
        if self.shift is not None:
            predictor += self.shift
        return predictor


@dataclass(frozen=True)
class Likelihood:
    """The smooth part of the objective.

    Attributes
    ----------
    constant : what the row losses leave out of the value.
    baseline : the value at the start.
    smoothing : a sparse R that adds b'Rb / 2, for pilot fits.
    """

    parts: Rows[_Part]
    family: Family
    count: float
    column_count: int
    has_intercept: bool
    constant: float = 0.0
    baseline: float = 0.0
    smoothing: Sparse | None = None

    @classmethod
    def from_rows(
        cls, rows: Rows[Batch], family: Family, count: float, has_intercept: bool, start: Floats
    ) -> Likelihood:
        """`start` is any point in the link's domain."""
        parts = rows.derive(_prepare_part, family)
        value = rows.sum(sum_deviance, family, start) / (2 * count)
        constant = value - parts.sum(_compute_value, start) / count
        return cls(parts, family, count, len(start), has_intercept, constant, value)

    @property
    def magnitude(self) -> float:
        """The size of the sums behind a value, which sets its rounding error."""
        return abs(self.constant) + self.baseline

    @property
    def dense_entries(self) -> int:
        return self.parts.sum(_count_dense_entries)

    def at(self, x: Floats) -> Point:
        value, gradient = self.parts.sum(_evaluate, x)
        value, gradient = value / self.count + self.constant, gradient / self.count
        if self.smoothing is None:
            return Point(x, value, gradient)
        smoothing_gradient = self.smoothing @ x
        return Point(x, value + smoothing_gradient @ x / 2, gradient + smoothing_gradient)

    def compute_hessian(self, x: Floats, dense: bool | None = None) -> Hessian:
        """By default a dense matrix where that is affordable, and otherwise an operator."""
        weighted = self.parts.derive(_weigh, x, self.count)
        return build_hessian(weighted, self.column_count, self.has_intercept, dense, self.smoothing)

    def reparameterize(self, basis: Sparse, fixed: Floats | None = None) -> Likelihood:
        """The same loss as a function of c, where b = basis c + fixed."""
        return replace(
            self,
            parts=self.parts.derive(_reparameterize, basis, fixed),
            column_count=basis.shape[1],
        )


def _prepare_part(batch: Batch, family: Family) -> _Part:
    batch = merge_equal_rows(batch, family)
    return _Part(batch.matrix, family.make_row_loss(batch.y, batch.weights, batch.offset))


def _count_dense_entries(part: _Part) -> int:
    return part.matrix.row_count * part.matrix.dense_column_count


def _compute_value(part: _Part, x: Floats) -> float:
    return part.loss.evaluate(part.compute_predictor(x))[0]


def _evaluate(part: _Part, x: Floats) -> tuple[float, Floats]:
    value, slope = part.loss.evaluate(part.compute_predictor(x))
    return value, part.matrix.transposed_dot(slope)


def _weigh(part: _Part, x: Floats, count: float) -> WeightedMatrix:
    return WeightedMatrix(
        part.matrix, part.loss.compute_curvature(part.compute_predictor(x)) / count
    )


def _reparameterize(part: _Part, basis: Sparse, fixed: Floats | None) -> _Part:
    shift = part.shift if fixed is None or not np.any(fixed) else part.compute_predictor(fixed)
    return _Part(part.matrix.reparameterize(basis), part.loss, shift)
