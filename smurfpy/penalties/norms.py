"""sum over groups of w norm2(s * b), each group being a run of coefficients."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from smurfpy.arrays import Bools, Floats, Ints
from smurfpy.runtime.jit import kernel


class Norms(NamedTuple):
    """Group g holds coefficients `start[g]` to `stop[g]`; `scale` has an entry per coefficient."""

    start: Ints
    stop: Ints
    weight: Floats
    scale: Floats

    @classmethod
    def none(cls, size: int) -> Norms:
        return cls(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0), np.zeros(size))

    @classmethod
    def single(cls, weight: float, scale: Floats) -> Norms:
        return cls(np.array([0]), np.array([len(scale)]), np.array([float(weight)]), scale)

    @classmethod
    def chain(cls, parts: Sequence[Norms]) -> Norms:
        """The groups of consecutive runs of coefficients."""
        offsets = np.cumsum([0, *(len(part.scale) for part in parts)])
        start, stop, weight, scale = map(np.concatenate, zip(*parts, strict=True))
        shift = np.repeat(offsets[:-1], [len(part.start) for part in parts])
        return cls(start + shift, stop + shift, weight, scale)

    def sizes(self, coefficients: Floats) -> Floats:
        """Each group's norm2(s * b)."""
        return _compute_norms(self.start, self.stop, self.scale, coefficients)

    def value(self, coefficients: Floats) -> float:
        return float(self.weight @ self.sizes(coefficients)) if len(self.start) else 0.0

    def find_members(self, groups: Bools) -> Bools:
        """Which coefficients belong to the chosen groups."""
        marks = np.zeros(len(self.scale) + 1, np.int64)
        marks[self.start[groups]] += 1
        marks[self.stop[groups]] -= 1
        return np.cumsum(marks[:-1]) > 0


@kernel
def _compute_norms(start: Ints, stop: Ints, scale: Floats, values: Floats) -> Floats:
    sizes = np.zeros(len(start))
    for group in range(len(start)):
        total = 0.0
        for member in range(start[group], stop[group]):
            total += (scale[member] * values[member]) ** 2
        sizes[group] = np.sqrt(total)
    return sizes


@kernel
def add_gradient(
    start: Ints,
    stop: Ints,
    weight: Floats,
    scale: Floats,
    sizes: Floats,
    values: Floats,
    labels: Ints,
    slope: Floats,
) -> None:
    """Add the gradient, by cluster, of the groups that are not zero."""
    for group in range(len(start)):
        for j in range(start[group], stop[group] if sizes[group] > 0 else 0):
            if labels[j] >= 0:
                slope[labels[j]] += weight[group] * scale[j] ** 2 * values[j] / sizes[group]


@kernel
def add_hessian(
    start: Ints,
    stop: Ints,
    weight: Floats,
    scale: Floats,
    sizes: Floats,
    values: Floats,
    labels: Ints,
    hessian: Floats,
) -> None:
    """Add their Hessian, by cluster."""
    for group in range(len(start)):
        curvature = weight[group] / sizes[group]
        for first in range(start[group], stop[group] if sizes[group] > 0 else 0):
            if labels[first] < 0:
                continue
            derivative = scale[first] ** 2 * values[first] / sizes[group]
            hessian[labels[first], labels[first]] += curvature * scale[first] ** 2
            for second in range(start[group], stop[group]):
                if labels[second] >= 0:
                    other = scale[second] ** 2 * values[second] / sizes[group]
                    hessian[labels[first], labels[second]] -= curvature * derivative * other
