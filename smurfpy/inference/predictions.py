"""A refit's predictions with standard errors, under the names that statsmodels uses."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.genmod.families import links

from smurfpy.arrays import ColumnLike, Floats, TableLike
from smurfpy.design.specification import PredictionKind, UnseenPolicy
from smurfpy.estimation.fit_state import FitState
from smurfpy.exceptions import InputError, format_count, validate_choice
from smurfpy.formula.evaluator import VariableEvaluator
from smurfpy.inference.critical_values import compute_critical_value, validate_probability
from smurfpy.losses.information import CovarianceFactors
from smurfpy.losses.rows import Batch
from smurfpy.matrix.matrix import Matrix


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """What `get_prediction` returns.

    Attributes
    ----------
    predicted, var_pred : array
        Each row's prediction and its variance.
    row_labels : Index
    linpred : Prediction or None
        Of the linear predictor, if this one is of the mean.
    """

    predicted: Floats
    var_pred: Floats
    row_labels: pd.Index
    _df: float
    linpred: Prediction | None = None
    _link: links.Link | None = None

    @property
    def se(self) -> Floats:
        """The standard errors."""
        return np.sqrt(self.var_pred)

    @property
    def tvalues(self) -> Floats:
        """`predicted` over `se`."""
        return self.predicted / self.se

    predicted_mean = property(lambda self: self.predicted, doc="The same as `predicted`.")
    var_pred_mean = property(lambda self: self.var_pred, doc="The same as `var_pred`.")
    se_mean = se

    def t_test(
        self,
        value: float | Floats = 0.0,
        alternative: Literal["two-sided", "larger", "smaller"] = "two-sided",
    ) -> tuple[Floats, Floats]:
        """The statistics and p-values of the hypotheses that each prediction equals `value`."""
        scores = (self.predicted - value) / self.se
        tails = {"two-sided": -np.abs(scores), "larger": -scores, "smaller": scores}
        validate_choice("alternative", alternative, tails)
        tail_count = 2 if alternative == "two-sided" else 1
        return scores, tail_count * special.stdtr(self._df, tails[alternative])

    def conf_int(
        self, method: Literal["endpoint", "delta"] = "endpoint", alpha: float = 0.05
    ) -> Floats:
        """A lower and an upper bound for each row, of coverage 1 - alpha.

        ``"endpoint"`` transforms the linear predictor's bounds; ``"delta"`` is symmetric.
        """
        validate_choice("method", method, ("endpoint", "delta"))
        if method == "delta" or self.linpred is None or self._link is None:
            quantile = compute_critical_value(1 - validate_probability("alpha", alpha), self._df)
            return self.predicted[:, None] + np.outer(self.se, [-quantile, quantile])
        ends = self.linpred.conf_int(alpha=alpha)
        if isinstance(self._link, links.Power) and self._link.power != 1:
            ends = np.maximum(ends, 0.0)  # no mean has a negative predictor
        with np.errstate(all="ignore"):
            return np.sort(self._link.inverse(ends), axis=1)  # an inverse link swaps the ends

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row for each prediction, with its standard error and interval."""
        names = ["predicted", "se", "ci_lower", "ci_upper"]
        if self.linpred is not None:
            names = ["mean", *(f"mean_{name}" for name in names[1:])]
        values = np.column_stack([self.predicted, self.se, self.conf_int(alpha=alpha)])
        return pd.DataFrame(values, self.row_labels, names)

    def __repr__(self) -> str:
        return f"<Prediction of {format_count(len(self.predicted))}: see summary_frame()>"


def compute_prediction(
    refit: FitState,
    data: TableLike | None,
    which: PredictionKind,
    exposure: ColumnLike | None,
    offset: ColumnLike | None,
    unseen: UnseenPolicy | None,
) -> Prediction:
    specification, family = refit.specification, refit.specification.family
    predicted = refit.predict(data, which, exposure, offset, unseen)
    if not isinstance(predicted, pd.Series):
        raise InputError("get_prediction needs rows in memory: pass a part of the Dask frame.")
    factors = refit.reestimation.factors
    if data is None:
        sample = refit.get_training().sample
        variances = sample.series(sample.rows.map(_compute_variances, factors), np.nan).to_numpy()
    else:
        read = specification.reader(data, unseen)
        columns = specification.design.encode(
            VariableEvaluator(read.table, read.unseen, quiet=True)
        )
        variances = factors.compute_variances(Matrix.assemble(len(predicted), columns))
    values, index, df = predicted.to_numpy(), predicted.index, refit.interval_df
    variances = np.where(np.isnan(values), np.nan, variances)
    if which == "linear":
        return Prediction(values, variances, index, df)
    if family.has_log_link:  # the only link with an exposure, which a rate leaves out
        predictor = np.log(values)
    else:
        predictor = refit.predict(data, "linear", exposure, offset, unseen).to_numpy()
    linear = Prediction(predictor, variances, index, df)
    variances = family.compute_mean_slope(predictor) ** 2 * variances
    return Prediction(values, variances, index, df, linear, family.source.link)


def _compute_variances(batch: Batch, factors: CovarianceFactors) -> Floats:
    return factors.compute_variances(batch.matrix)
