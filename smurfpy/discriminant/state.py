"""The immutable state of a fitted discriminant, which summaries, plots and saving take."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from smurfpy.arrays import Floats, Ints
from smurfpy.design.specification import Specification
from smurfpy.discriminant.classifier import Classifier
from smurfpy.discriminant.fit import DiscriminantConvergence, DiscriminantKind, make_direction_names
from smurfpy.tuning.selection import Selection


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DiscriminantState:
    """No field holds training rows. `DiscriminantResults` documents the public ones."""

    kind: DiscriminantKind
    specification: Specification
    classes: pd.Index
    alpha: float
    direction_alphas: Floats
    ridge: float
    objective: Floats
    # The features with a nonzero, their coefficients once standardised, and that standardisation.
    support: Ints
    coefficients: Floats
    means: Floats
    scales: Floats
    class_scores: Floats
    boundary_biases: Floats
    classifier: Classifier
    confusion_counts: Ints
    dropped: int
    convergence: DiscriminantConvergence
    selection: Selection | None = None
    max_features: int | None = None

    def __post_init__(self) -> None:
        for value in (*vars(self).values(), *vars(self.classifier).values()):
            if isinstance(value, np.ndarray):
                value.flags.writeable = False

    @property
    def direction_names(self) -> list[str]:
        return make_direction_names(len(self.objective))

    @property
    def row_count(self) -> int:
        return int(self.confusion_counts.sum())

    @property
    def error_count(self) -> int:
        return self.row_count - int(np.trace(self.confusion_counts))

    def compute_slopes(self) -> Floats:
        slopes = np.zeros((self.specification.design.column_count - 1, len(self.objective)))
        slopes[self.support] = self.coefficients * self.scales[:, None] + 0.0
        return slopes

    @property
    def params(self) -> pd.DataFrame:
        names = self.specification.design.column_names[1:]
        return pd.DataFrame(self.compute_slopes(), names, self.direction_names)

    @property
    def loadings(self) -> pd.DataFrame:
        order = np.argsort(-np.abs(self.coefficients).max(axis=1), kind="stable")
        names = self.specification.design.column_names
        index = [names[1 + feature] for feature in self.support[order].tolist()]
        values = self.coefficients[order] / np.sqrt(self.row_count) + 0.0
        return pd.DataFrame(values, index, self.direction_names)

    @property
    def scores(self) -> pd.DataFrame:
        index = pd.Index(["low", "high"]) if self.kind == "ordinal" else self.classes
        return pd.DataFrame(self.class_scores + 0.0, index, self.direction_names)

    @property
    def biases(self) -> pd.Series:
        labels = self.classes.tolist()
        index = [f"{labels[k]} | {labels[k + 1]}" for k in range(len(self.boundary_biases))]
        return pd.Series(self.boundary_biases, index, name="bias", copy=True)

    @property
    def confusion(self) -> pd.DataFrame:
        index, columns = self.classes.rename("actual"), self.classes.rename("predicted")
        return pd.DataFrame(self.confusion_counts, index, columns, copy=True)
