"""The features, centred and scaled to unit length on some of the rows.

One array holds them for all the rows. A fold is that array with its own means and scales.
A sparse array is scaled but not centred, since every use subtracts those means.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from smurfpy.arrays import EPSILON, Floats, Ints, Matrixlike, Sparse
from smurfpy.runtime.jit import kernel, summing_kernel
from smurfpy.solvers.admm.systems import CHUNK_ENTRIES, DenseRoot, Root, combine

_CONSTANT_TOLERANCE = 8 * EPSILON  # a range this small beside the values themselves is rounding


@summing_kernel
def standardise(columns: Floats) -> tuple[Floats, Floats]:
    """Centre and scale each row of the array in place. Gives means, and scales: 0 if constant."""
    means, scales = np.zeros(len(columns)), np.zeros(len(columns))
    for index in range(len(columns)):
        column = columns[index]
        first, deviation, total, squares = column[0], 0.0, 0.0, 0.0
        for row in range(len(column)):
            column[row] -= first
        for row in range(len(column)):
            deviation = max(deviation, abs(column[row]))
        for row in range(len(column)):
            total += column[row]
        shift = total / len(column)
        means[index] = first + shift
        if deviation > _CONSTANT_TOLERANCE * abs(first):
            for row in range(len(column)):
                column[row] = (column[row] - shift) / deviation
                squares += column[row] ** 2
            scales[index] = 1 / np.sqrt(squares) / deviation
        factor = 1 / np.sqrt(squares) if squares else 0.0
        for row in range(len(column)):
            column[row] *= factor
    return means, scales


def standardise_sparse(columns: Sparse) -> tuple[Floats, Floats]:
    """As `standardise` for compressed rows, which keep their zeros and so their means."""
    lengths, row_count = np.diff(columns.indptr), columns.shape[1]
    # A feature without zeros can lie far from zero, and uncentred products would cancel.
    is_full, offsets = lengths == row_count, np.zeros(len(lengths))
    offsets[is_full] = columns.data[columns.indptr[:-1][is_full]]
    columns.data -= np.repeat(offsets, lengths)
    magnitudes = abs(columns).max(axis=1).toarray()
    columns.data /= np.repeat(np.where(magnitudes > 0, magnitudes, 1.0), lengths)
    rows, codes = np.arange(row_count), np.zeros(row_count, np.int64)
    means, squares, varies = _compute_sparse_moments(columns, rows, codes)
    varies = (varies > 0) & (magnitudes > _CONSTANT_TOLERANCE * np.abs(offsets))
    factors = np.where(varies, 1 / np.sqrt(squares[:, 0]), 0.0)
    columns.data *= np.repeat(factors, lengths)
    return offsets + means[:, 0] * magnitudes, np.where(varies, factors / magnitudes, 0.0)


def project(columns: Matrixlike, support: Ints, coefficients: Floats) -> Floats:
    """`columns[support].T @ coefficients`, without a copy of the selected columns."""
    padded = np.zeros((columns.shape[0], coefficients.shape[1]))
    padded[support] = coefficients
    return _combine_columns(columns, padded)


def _combine_columns(columns: Matrixlike, weights: Floats) -> Floats:
    return combine(columns, weights) if isinstance(columns, np.ndarray) else columns.T @ weights


@dataclass(frozen=True, eq=False)
class FeatureMatrix:
    """The columns that vary on the rows `rows`: (`columns[kept]` - `means`) * `scales`.

    Attributes
    ----------
    columns : every feature by every row.
    present : the classes that have rows here; `codes` gives each row's index among them.
    class_means : features by classes, after centring and scaling.
    within : each feature's sums of squares within the classes.
    """

    columns: Matrixlike
    rows: Ints
    kept: Ints
    means: Floats
    scales: Floats
    present: Ints
    codes: Ints
    counts: Floats
    class_means: Floats
    within: Floats

    @classmethod
    def from_columns(cls, columns: Matrixlike, labels: Ints, rows: Ints) -> FeatureMatrix:
        present, codes, counts = np.unique(labels[rows], return_inverse=True, return_counts=True)
        order = np.argsort(codes, kind="stable")
        if isinstance(columns, np.ndarray):
            bounds = np.concatenate([[0], np.cumsum(counts)])
            centres, within, varies = _compute_class_moments(columns, rows[order], bounds)
        else:
            centres, within, varies = _compute_sparse_moments(columns, rows, codes)
        kept = np.flatnonzero(varies)
        centres, within = centres[kept], within[kept]
        means = centres @ counts / len(rows)
        centres -= means[:, None]
        scales = 1 / np.sqrt(within.sum(axis=1) + centres**2 @ counts)
        moments = centres * scales[:, None], within * scales[:, None] ** 2
        arrays = rows[order], kept, means, scales, present, codes[order], counts.astype(float)
        return cls(columns, *arrays, *moments)

    @property
    def has_large_gram(self) -> bool:
        """Whether a features-by-features matrix would be larger than the stored entries."""
        return len(self.kept) ** 2 > max(CHUNK_ENTRIES, self.columns.size)

    def residuals(self, kept: Ints, class_values: Floats, class_scales: Floats) -> Floats:
        """Some features less their class means, scaled and then shifted in each class."""
        columns, indices = self.columns, self.kept[kept]
        if not isinstance(columns, np.ndarray):
            columns, indices = columns[indices].toarray(), np.arange(len(kept))
        arrays = columns, indices, self.rows, self.codes, self.scales[kept]
        centres = self.class_means[kept] / self.scales[kept, None] + self.means[kept, None]
        return _compute_residuals(
            *arrays, centres, class_scales, np.ascontiguousarray(class_values)
        )

    def root(self, multiples: Floats, between: Floats) -> Root:
        """R with R'R = sum(multiples * within-class scatter) + M between M', for class means M."""
        values, vectors = np.linalg.eigh(between)
        half = vectors * np.sqrt(np.maximum(values, 0.0)) @ vectors.T
        mixing = half / np.sqrt(self.counts)
        root = _LazyRoot(self, np.arange(len(self.kept)), np.sqrt(multiples), mixing)
        return root if len(self.rows) >= len(self.kept) else root.take(root.kept)


@dataclass(frozen=True, eq=False)
class _LazyRoot:
    """Each row is its scaled residual from its class mean, plus a mix of the class means."""

    features: FeatureMatrix
    kept: Ints
    class_scales: Floats
    mixing: Floats

    @property
    def row_count(self) -> int:
        return len(self.features.rows)

    @cached_property
    def squares(self) -> Floats:
        features = self.features
        shifts = features.class_means[self.kept] @ self.mixing
        return features.within[self.kept] @ self.class_scales**2 + shifts**2 @ features.counts

    @cached_property
    def _indicator(self) -> Floats:
        return np.eye(len(self.class_scales))[self.features.codes]

    def times(self, x: Floats) -> Floats:
        features, indicator = self.features, self._indicator
        padded = np.zeros((features.columns.shape[0], *x.shape[1:]))
        padded[features.kept[self.kept]] = (x.T * features.scales[self.kept]).T
        values = _combine_columns(features.columns, padded)[features.rows].T
        means = values @ indicator / features.counts
        values = (values - means @ indicator.T) * self.class_scales[features.codes]
        return (values + means @ self.mixing @ indicator.T).T

    def transposed_times(self, residual: Floats) -> Floats:
        features, indicator = self.features, self._indicator
        scaled = residual.T * self.class_scales[features.codes]
        shifts = (residual.T @ indicator @ self.mixing.T - scaled @ indicator) / features.counts
        padded = np.zeros((features.columns.shape[1], *residual.shape[1:]))
        padded[features.rows] = (scaled + shifts @ indicator.T).T
        products = (features.columns @ padded)[features.kept[self.kept]]
        return (products.T * features.scales[self.kept]).T

    def read_block(self, kept: Ints) -> Floats:
        kept = self.kept[kept]
        shifts = self.features.class_means[kept] @ self.mixing
        return self.features.residuals(kept, shifts, self.class_scales)

    def compute_gram(self, kept: Ints) -> Floats:
        features = self.features
        if isinstance(features.columns, np.ndarray):
            block = self.read_block(kept)
            return block @ block.T
        kept, row_scales = self.kept[kept], np.zeros(features.columns.shape[1])
        row_scales[features.rows] = self.class_scales[features.codes]
        scales, class_means = features.scales[kept], features.class_means[kept]
        entries = sparse.diags_array(scales) @ features.columns[features.kept[kept]]
        entries.data *= row_scales[entries.indices]
        centres = (class_means + (features.means[kept] * scales)[:, None]) * self.class_scales
        terms = np.hstack([class_means @ self.mixing, centres])
        gram = (entries @ entries.T).toarray()
        gram += terms * np.concatenate([features.counts, -features.counts]) @ terms.T
        return gram

    def take(self, kept: Ints) -> Root:
        """A copy is quicker, as long as it is small beside the data."""
        if len(kept) * self.row_count <= max(CHUNK_ENTRIES, self.features.columns.size // 16):
            return DenseRoot(self.read_block(kept))
        return replace(self, kept=self.kept[kept])


@summing_kernel
def _compute_class_moments(
    columns: Floats, rows: Ints, bounds: Ints
) -> tuple[Floats, Floats, Floats]:
    """Means and sums of squares in each class, whose rows are a run of `rows`."""
    shape = len(columns), len(bounds) - 1
    means, within, varies = np.empty(shape), np.empty(shape), np.zeros(len(columns))
    values = np.empty(len(rows))
    for index in range(len(columns)):
        column = columns[index]
        first, deviation = column[rows[0]], 0.0
        for row in range(len(rows)):
            values[row] = column[np.uint64(rows[row])] - first
            deviation += abs(values[row])
        varies[index] = deviation > _CONSTANT_TOLERANCE * abs(first) * len(rows)
        for group in range(shape[1]):
            run = values[bounds[group] : bounds[group + 1]]
            total = squares = 0.0
            for row in range(len(run)):
                total += run[row]
            mean = total / len(run)
            for row in range(len(run)):
                squares += (run[row] - mean) ** 2
            means[index, group], within[index, group] = first + mean, squares
    return means, within, varies


def _compute_sparse_moments(
    columns: Sparse, rows: Ints, codes: Ints
) -> tuple[Floats, Floats, Floats]:
    """As `_compute_class_moments`, where `codes` has the class of each of `rows`."""
    row_codes = np.full(columns.shape[1], -1)
    row_codes[rows] = codes
    entries = columns.indptr.astype(np.int64), row_codes[columns.indices], columns.data
    return _sum_sparse_moments(*entries, np.bincount(codes))


@kernel
def _sum_sparse_moments(
    starts: Ints, codes: Ints, values: Floats, counts: Ints
) -> tuple[Floats, Floats, Floats]:
    """`codes` has each entry's class, or -1 to skip it."""
    shape = len(starts) - 1, len(counts)
    means, within, varies = np.zeros(shape), np.zeros(shape), np.zeros(shape[0])
    for index in range(shape[0]):
        zero_counts, low, high = counts.copy(), np.inf, -np.inf
        for entry in range(starts[index], starts[index + 1]):
            code = codes[entry]
            if code >= 0:
                means[index, code] += values[entry] / counts[code]
                zero_counts[code] -= 1
                low, high = min(low, values[entry]), max(high, values[entry])
        for entry in range(starts[index], starts[index + 1]):
            code = codes[entry]
            if code >= 0:
                within[index, code] += (values[entry] - means[index, code]) ** 2
        for code in range(len(counts)):
            if zero_counts[code]:
                within[index, code] += zero_counts[code] * means[index, code] ** 2
                low, high = min(low, 0.0), max(high, 0.0)
        varies[index] = high - low > _CONSTANT_TOLERANCE * abs(high)
    return means, within, varies


@summing_kernel
def _compute_residuals(
    columns: Floats,
    kept: Ints,
    rows: Ints,
    codes: Ints,
    scales: Floats,
    centres: Floats,
    class_scales: Floats,
    shifts: Floats,
) -> Floats:
    out = np.empty((len(kept), len(rows)))
    for index in range(len(kept)):
        column, centre, shift = columns[kept[index]], centres[index], shifts[index]
        for row in range(len(rows)):
            code = np.uint64(codes[row])
            residual = (column[np.uint64(rows[row])] - centre[code]) * scales[index]
            out[index, row] = residual * class_scales[code] + shift[code]
    return out
