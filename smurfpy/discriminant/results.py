"""A fitted discriminant."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np
import pandas as pd

from smurfpy.arrays import Bools, ColumnLike, Floats, TableLike
from smurfpy.design.specification import UnseenPolicy
from smurfpy.discriminant import display
from smurfpy.discriminant.fit import DiscriminantConvergence
from smurfpy.discriminant.labels import read_labels
from smurfpy.discriminant.state import DiscriminantState
from smurfpy.discriminant.training import TrainingSet
from smurfpy.exceptions import InputError, format_count
from smurfpy.options import validate_keywords
from smurfpy.report.summary import Summary
from smurfpy.runtime.threads import use_thread_pool
from smurfpy.tuning.selection import Selection

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class TrainedModel(Protocol):
    """`SDA` or `SZVD`, as far as results need them."""

    _training: TrainingSet


@validate_keywords
@dataclass(frozen=True, eq=False, repr=False)
class DiscriminantResults:
    """What `SDA.fit` and `SZVD.fit` return.

    Attributes
    ----------
    model : SDA, SZVD or None
        None once loaded from a file. No other attribute holds training rows.
    """

    _state: DiscriminantState
    model: TrainedModel | None = None

    @property
    def classes(self) -> pd.Index:
        """The labels, as passed, in the order of `predict_proba`."""
        return self._state.classes

    @property
    def alpha(self) -> float:
        """The strength of the lasso."""
        return self._state.alpha

    @property
    def ridge(self) -> float:
        """The strength of the quadratic penalty."""
        return self._state.ridge

    @property
    def objective(self) -> Floats:
        """One value for each direction: minimised by `SDA`, maximised by `SZVD`."""
        return self._state.objective

    @property
    def convergence(self) -> DiscriminantConvergence:
        """How the fit ended."""
        return self._state.convergence

    @property
    def selection(self) -> Selection | None:
        """The held-out scores by alpha and fold, if they chose alpha. Its `edf` counts features."""
        return self._state.selection

    @property
    def nobs(self) -> int:
        """The number of rows fitted."""
        return self._state.row_count

    @property
    def converged(self) -> bool:
        """Whether every direction converged."""
        return self.convergence.status == 0

    @property
    def params(self) -> pd.DataFrame:
        """Every feature by the directions, on the data's own scale."""
        return self._state.params

    @property
    def loadings(self) -> pd.DataFrame:
        """The selected features' coefficients per standard deviation, largest first."""
        return self._state.loadings

    @property
    def selected(self) -> list[str]:
        """The features that some direction uses, largest loading first."""
        return self.loadings.index.tolist()

    @property
    def scores(self) -> pd.DataFrame:
        """Classes by directions: theta, or for `SZVD` the centroids. Ordinal: low and high."""
        return self._state.scores

    @property
    def biases(self) -> pd.Series:
        """What an ordinal fit adds to `transform` at each boundary; empty for other fits."""
        return self._state.biases

    @property
    def confusion(self) -> pd.DataFrame:
        """The training rows, counted by actual and predicted class."""
        return self._state.confusion

    def transform(
        self, data: TableLike | None = None, unseen: UnseenPolicy | None = None
    ) -> pd.DataFrame:
        """Project rows on the directions.

        Parameters
        ----------
        data : table or array, optional
            By default the training rows.
        unseen : {"raise", "nan", "reference"}, optional
            What to do with missing values and new levels; by default as the model was told.

        Returns
        -------
        DataFrame
            Rows by directions, on the data's index: the features less their training means,
            times `params`.
        """
        scores, index, invalid = self._project(data, unseen)
        scores[invalid] = np.nan
        return pd.DataFrame(scores, index, self._state.direction_names)

    def predict(
        self, data: TableLike | None = None, unseen: UnseenPolicy | None = None
    ) -> pd.Series:
        """Each row's class, as a Series of the labels' own type. Arguments as for `transform`."""
        scores, index, invalid = self._project(data, unseen)
        classes = self.classes
        if invalid.any() and isinstance(classes.dtype, np.dtype) and classes.dtype.kind in "iub":
            classes = classes.astype(object)
        labels = pd.Series(classes.take(self._state.classifier.classify(scores)), index)
        return labels.mask(invalid) if invalid.any() else labels

    def predict_proba(
        self, data: TableLike | None = None, unseen: UnseenPolicy | None = None
    ) -> pd.DataFrame:
        """Each row's probability of each class. Arguments as for `transform`.

        `predict` gives the most probable class, for an ordinal fit too.
        """
        scores, index, invalid = self._project(data, unseen)
        probabilities = self._state.classifier.compute_probabilities(scores)
        probabilities[invalid] = np.nan
        return pd.DataFrame(probabilities, index, self.classes)

    def summary(self, max_rows: int | None = 30) -> Summary:
        """The directions, selected features, class scores and training confusion table.

        Parameters
        ----------
        max_rows : int or None
            The most features to list, largest loading first; None lists all.
        """
        return display.make_summary(self._state, max_rows)

    def plot_scores(
        self, data: TableLike | None = None, y: ColumnLike | None = None, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw rows on the first two directions, or along the only one.

        Parameters
        ----------
        data : table or array, optional
            By default the training rows, coloured by their classes.
        y : array or str, optional
            The classes of `data`, or their column; by default the predicted ones.
        ax : matplotlib Axes, optional

        Returns
        -------
        matplotlib Axes
        """
        scores = self.transform(data)
        if data is None and self.model is not None:
            if y is not None:
                raise InputError(
                    "y gives the classes of data, which is None: pass both, or neither."
                )
            labels = self.classes.take(self.model._training.codes)
        elif y is None:
            labels = pd.Index(self.predict(data), name="predicted")
        else:
            column = read_labels(y, self._state.specification.reader(data).table)
            labels = pd.Index(column.series, name=column.name)
        return display.plot_scores(self._state, scores, labels, ax)

    def plot_loadings(self, max_rows: int | None = 30, ax: "Axes | None" = None) -> "Axes":
        """Draw the largest `loadings` as bars, and return the matplotlib Axes."""
        return display.plot_loadings(self._state, max_rows, ax)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write these results as versioned JSON, without training rows, for `smurfpy.load`."""
        from smurfpy.discriminant.serialization import DISCRIMINANT
        from smurfpy.serialization import write_document

        write_document(path, DISCRIMINANT, self._state)

    def _project(
        self, data: TableLike | None, unseen: UnseenPolicy | None
    ) -> tuple[Floats, pd.Index, Bools]:
        state = self._state
        if data is None:
            if self.model is None:
                raise InputError("Loaded results hold no training rows: pass the data.")
            training = self.model._training
            index = training.table.index
            scores = training.project(state.support, state.coefficients)
            index = index if training.used is None else index[training.used]
            return scores, index, np.zeros(len(index), np.bool_)
        with use_thread_pool():
            evaluator, slopes = state.specification.reader(data, unseen), state.compute_slopes()
            scores = np.tile(-state.means @ slopes[state.support], (evaluator.table.row_count, 1))
            for _, effect, columns in state.specification.design.effects:
                scores += effect.encode(evaluator).dot(slopes[columns.start - 1 : columns.stop - 1])
        return scores, evaluator.table.index, evaluator.invalid

    def __repr__(self) -> str:
        feature_count = self._state.specification.design.column_count - 1
        return (
            f"<DiscriminantResults: {len(self.classes)} classes, "
            f"{format_count(len(self.objective), 'direction')}, "
            f"{len(self._state.support)} of {feature_count} features, "
            f"alpha={self.alpha:.4g}{'' if self.converged else ', not converged'}>"
        )
