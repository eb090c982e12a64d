"""From discriminant scores to classes."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from smurfpy.arrays import Floats, Ints
from smurfpy.runtime.jit import kernel

_RANK_TOLERANCE = (
    1e-11  # a combination of scores with this fraction of their variance repeats the others
)
_MIN_WITHIN = 1e-12  # of the total variance, for scores that separate the classes perfectly


@dataclass(frozen=True, eq=False)
class Classifier:
    """Linear functions of the scores, `weights` being directions by functions.

    Attributes
    ----------
    rule : ``"lda"``: a function per class, its log probability up to a constant.
        ``"centroid"``: one per class, which is largest for the nearest centroid.
    """

    rule: Literal["lda", "centroid"]
    weights: Floats
    intercepts: Floats

    @classmethod
    def from_moments(
        cls, means: Floats, within: Floats, counts: Floats, shrinkage: float
    ) -> Classifier:
        """From centred scores' class means, their scatter within the classes, and class sizes.

        `shrinkage` times the total scatter is added to `within`. Otherwise a direction that
        happens to interpolate the training rows would outweigh all the others.
        """
        total = within + means.T * counts @ means
        whiten = _compute_whitening(within + shrinkage * total, total)
        row_count, centres = counts.sum(), means @ whiten.T
        # The pooled covariance has divisor n, as in scikit-learn.
        intercepts = np.log(counts / row_count) - row_count / 2 * (centres**2).sum(axis=1)
        return cls("lda", row_count * (centres @ whiten).T, intercepts)

    @classmethod
    def from_priors(cls, directions: int, counts: Floats) -> Classifier:
        return cls("lda", np.zeros((directions, len(counts))), np.log(counts / counts.sum()))

    @classmethod
    def from_centroids(cls, means: Floats) -> Classifier:
        return cls("centroid", means.T, -(means**2).sum(axis=1) / 2)

    @classmethod
    def from_ordered_moments(
        cls, means: Floats, within: Floats, counts: Floats, shrinkage: float, rising: bool
    ) -> Classifier:
        """LDA on one score, with class means held in order so that rank follows the score."""
        from scipy.optimize import isotonic_regression

        ordered = isotonic_regression(means[:, 0], weights=counts, increasing=rising).x[:, None]
        return cls.from_moments(
            ordered, within + counts @ (means - ordered) ** 2, counts, shrinkage
        )

    def remove_priors(self, counts: Floats) -> Classifier:
        """The log likelihoods of a classifier that was fitted to classes of sizes `counts`."""
        log_priors = np.log(counts / counts.sum()) if self.rule == "lda" else 0.0
        return Classifier("lda", self.weights, self.intercepts - log_priors)

    def add_priors(self, priors: Floats, scale: float) -> Classifier:
        """The posterior, from `scale` times these log likelihoods."""
        return Classifier("lda", scale * self.weights, scale * self.intercepts + np.log(priors))

    def classify(self, scores: Floats) -> Ints:
        return (scores @ self.weights + self.intercepts).argmax(axis=1)

    def compute_probabilities(self, scores: Floats) -> Floats:
        if self.rule == "centroid":  # with no variance within classes, probabilities are 0 or 1
            return np.eye(len(self.intercepts))[self.classify(scores)]
        from scipy.special import softmax

        return softmax(scores @ self.weights + self.intercepts, axis=1)


@kernel
def _compute_whitening(within: Floats, total: Floats) -> Floats:
    """V with V within V' = I, by Gaussian elimination that overwrites both scatter matrices.

    A score that repeats the earlier ones gets a row and a column of zeros.
    """
    size = len(total)
    whiten, variances = np.zeros((size, size)), np.empty(size)
    for index in range(size):
        whiten[index, index], variances[index] = 1.0, total[index, index]
        for other in range(size):
            within[index, other] += _MIN_WITHIN * total[index, other]
    for index in range(size):
        scale = 0.0
        if total[index, index] > _RANK_TOLERANCE * variances[index]:
            pivot = max(within[index, index], _MIN_WITHIN * total[index, index])
            scale = 1 / np.sqrt(pivot)
            for row in range(index + 1, size):
                factor = within[row, index] / pivot
                total_factor = total[row, index] / total[index, index]
                for column in range(size):
                    whiten[row, column] -= factor * whiten[index, column]
                    within[row, column] -= factor * within[index, column]
                    total[row, column] -= total_factor * total[index, column]
        for column in range(size):
            whiten[index, column] *= scale
    return whiten
