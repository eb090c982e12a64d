"""An old Hessian kept up to date by BFGS corrections, which cost no pass over the rows."""

import numpy as np

from smurfpy.arrays import Floats, Ints
from smurfpy.losses.hessians import Hessian
from smurfpy.runtime.jit import kernel

_MAX_CORRECTIONS = 24


class Centring:
    """Coordinates in which the intercept absorbs each column's weighted mean.

    There the intercept is uncorrelated with the rest, which profiles it out.
    """

    def __init__(self, hessian: Hessian) -> None:
        self.means, self.diagonal = hessian.means.copy(), hessian.diagonal.copy()
        self.intercept_curvature = hessian.intercept_curvature * self.means[0]
        self.means[0], self.diagonal[0] = 0.0, hessian.intercept_curvature

    def shift_intercept(self, x: Floats, sign: int) -> Floats:
        """From the model's coefficients (1), or back to them (-1)."""
        moved = x.copy()
        moved[0] += sign * self.means.dot(x)
        return moved

    def gradient(self, gradient: Floats) -> Floats:
        return gradient - self.means * gradient[0]


class SecantHessian(Centring):
    """H + sum of sign u u', in centred coordinates. `version` counts the corrections."""

    def __init__(self, hessian: Hessian) -> None:
        super().__init__(hessian)
        self.base, self.version = hessian, 0
        self._vectors, self._signs = np.zeros((0, len(self.means))), np.zeros(0)
        self._collapsed: tuple[bytes, Floats] | None = None

    @property
    def is_full(self) -> bool:
        return self.version >= _MAX_CORRECTIONS

    def dot(self, vector: Floats) -> Floats:
        product = self.base.dot(vector)
        product[0] += self.intercept_curvature * vector[0]
        if self.version:
            product += (self._signs * self._vectors.dot(vector)).dot(self._vectors)
        return product

    def collapse(self, labels: Ints, count: int) -> Floats:
        """T' H T as a new array."""
        if self._collapsed is None or self._collapsed[0] != labels.tobytes():
            self._collapsed = labels.tobytes(), self.base.collapse(labels, count)
            self._collapsed[1][0, 0] += self.intercept_curvature
        if not self.version:
            return self._collapsed[1].copy()
        vectors = sum_by_label(labels, self._vectors, count)
        matrix = np.dot(vectors.T, self._signs[:, None] * vectors)
        matrix += self._collapsed[1]
        return matrix

    def correct(self, move: Floats, gradient_change: Floats) -> None:
        """Make the Hessian match the change of gradient that a move of the coefficients gave."""
        move, observed = self.shift_intercept(move, 1), self.gradient(gradient_change)
        expected = self.dot(move)
        old, new = move.dot(expected), move.dot(observed)
        if 0.2 * old < new < 5 * old:
            pair = observed / new**0.5, expected / old**0.5
            self._vectors = np.concatenate([self._vectors, pair])
            self._signs = np.concatenate([self._signs, (1.0, -1.0)])
            self.version += 1


@kernel
def sum_by_label(labels: Ints, rows: Floats, count: int) -> Floats:
    """Sum each row's entries by label, leaving out label -1."""
    sums = np.zeros((len(rows), count))
    for index in range(len(labels)):
        if labels[index] >= 0:
            for row in range(len(rows)):
                sums[row, labels[index]] += rows[row, index]
    return sums
