"""What results offer for explaining a fit and for validating it without a test set."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from smurfpy.arrays import ColumnLike, Floats
from smurfpy.design.specification import WHICH, PredictionKind
from smurfpy.estimation.fit_state import FitState
from smurfpy.exceptions import validate_choice
from smurfpy.inference.out_of_fold import collect_rows, compute_out_of_fold_predictors
from smurfpy.options import validate_keywords
from smurfpy.regression.term_predictions import compute_partial_residuals
from smurfpy.report.importance import Importance, compute_importance
from smurfpy.report.training_rows import collect_outcomes, make_training_evaluator
from smurfpy.report.validation import Validation
from smurfpy.runtime.threads import use_thread_pool


@validate_keywords
class Diagnostics:
    """A base of `GLMResults`."""

    _state: FitState

    @property
    def resid_partial(self) -> pd.DataFrame:
        """Partial residuals: each effect in ``predict(which="terms")`` plus `resid_working`."""
        with use_thread_pool():
            return compute_partial_residuals(self._state)

    def compute_importance(
        self,
        among: str | Sequence[str] | None = None,
        *,
        folds: object = 5,
        groups: ColumnLike | None = None,
        seed: int = 0,
        threads: int | None = None,
        progress: bool = True,
    ) -> Importance:
        """Rank variables by the spread of their effects and by the deviance that they explain.

        In each fold, the model is fitted at this alpha without the terms that read a variable.

        Parameters
        ----------
        among : list of str, optional
            The data columns to rank; by default all that the model reads.
        folds : int, array, str, splitter or None
            As for `GLM.fit`. None fits nothing, and gives only the spread.
        groups, seed, threads, progress
            As for `GLM.fit`.

        Returns
        -------
        Importance
        """
        with use_thread_pool(threads):
            return compute_importance(self._state, among, folds, groups, seed, progress)

    def predict_out_of_fold(
        self,
        which: PredictionKind = "mean",
        *,
        folds: object = 5,
        groups: ColumnLike | None = None,
        seed: int = 0,
        threads: int | None = None,
        progress: bool = True,
    ) -> pd.Series:
        """Predict each training row by a fit, at this alpha, to the other folds' rows.

        Parameters
        ----------
        which : {"mean", "linear", "rate"}
            As for `predict`.
        folds, groups, seed, threads, progress
            As for `GLM.fit`.

        Returns
        -------
        Series
            On the data's index. A row that has no weight, or that no fold holds out, has NaN.
        """
        validate_choice("which", which, WHICH)
        state, sample = self._state, self._state.get_training().sample
        with use_thread_pool(threads):
            values = compute_out_of_fold_predictors(state, folds, groups, seed, progress)
            if which == "rate":
                values -= np.log(collect_rows(sample, "exposure"))
        if which != "linear":
            values = _compute_means(state, values)
        return sample.series([values], np.nan)

    def cross_validate(
        self,
        *,
        folds: object = 5,
        groups: ColumnLike | None = None,
        seed: int = 0,
        threads: int | None = None,
        progress: bool = True,
    ) -> Validation:
        """Validate the means of `predict_out_of_fold`, whose parameters these are.

        Returns
        -------
        Validation
        """
        state = self._state
        with use_thread_pool(threads):
            predictors = compute_out_of_fold_predictors(state, folds, groups, seed, progress)
            outcomes = collect_outcomes(state.specification, state.get_training().sample)
        means = _compute_means(state, predictors)
        return Validation(outcomes.where(~np.isnan(means)), means[~np.isnan(means)])


def _compute_means(state: FitState, predictors: Floats) -> Floats:
    """Raises, as `predict` does, for a mean that the family cannot have."""
    evaluator = make_training_evaluator(state.get_training().sample)
    evaluator.invalid |= np.isnan(predictors)
    return np.where(evaluator.invalid, np.nan, state.specification.mean(predictors, evaluator))
