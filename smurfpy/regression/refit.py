"""The standard errors, tests and intervals that a refit offers."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd

from smurfpy.arrays import ColumnLike, TableLike
from smurfpy.design.specification import PredictionKind, UnseenPolicy
from smurfpy.estimation.fit_state import FitState
from smurfpy.inference.hypotheses import HypothesesLike
from smurfpy.inference.influence import Influence, compute_influence
from smurfpy.inference.margins import (
    MarginalEffects,
    MarginMethod,
    MarginPoint,
    compute_marginal_effects,
)
from smurfpy.inference.predictions import Prediction, compute_prediction
from smurfpy.inference.significance_table import make_significance_table
from smurfpy.losses.elimination import Covariance
from smurfpy.options import validate_keywords
from smurfpy.runtime.threads import use_thread_pool

if TYPE_CHECKING:
    from statsmodels.stats.contrast import ContrastResults, MultiCompResult, WaldTestResults


@validate_keywords
class RefitInference:
    """A base of `RefitResults`."""

    _state: FitState

    @property
    def bse(self) -> pd.Series:
        """Standard errors of `params`."""
        return make_significance_table(self._state)["std err"].rename(None)

    @property
    def tvalues(self) -> pd.Series:
        """`params` over `bse`."""
        return make_significance_table(self._state).iloc[:, 2].rename(None)

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values, from the normal distribution, or Student's t with `use_t`."""
        return make_significance_table(self._state).iloc[:, 3].rename(None)

    def cov_params(self) -> pd.DataFrame:
        """The covariance matrix of `params`."""
        return self._label_covariance(self._state.reestimation.covariance)

    @property
    def normalized_cov_params(self) -> pd.DataFrame:
        """The inverse expected information of `params` at a dispersion of 1."""
        with use_thread_pool():
            return self._label_covariance(self._state.get_information().invert_expected())

    def _label_covariance(self, covariance: Covariance) -> pd.DataFrame:
        design = self._state.specification.design
        rows = design.param_map() @ self._state.reestimation.estimate.basis()
        matrix = rows @ (rows @ covariance.to_dense()).T
        return pd.DataFrame(matrix, design.param_names, design.param_names)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Intervals for `params` of coverage 1 - alpha, in columns 0 and 1 as in statsmodels."""
        return make_significance_table(self._state, alpha).iloc[:, -2:].set_axis([0, 1], axis=1)

    def get_prediction(
        self,
        data: TableLike | None = None,
        which: PredictionKind = "mean",
        *,
        exposure: ColumnLike | None = None,
        offset: ColumnLike | None = None,
        unseen: UnseenPolicy | None = None,
    ) -> Prediction:
        """Score rows as `predict` does, with standard errors and intervals for their means.

        Returns
        -------
        Prediction
            With ``predicted``, ``se``, ``conf_int()`` and ``summary_frame()``.
        """
        with use_thread_pool():
            return compute_prediction(self._state, data, which, exposure, offset, unseen)

    def t_test(self, r_matrix: HypothesesLike, *, use_t: bool | None = None) -> "ContrastResults":
        """Test linear hypotheses about `params` one by one.

        Parameters
        ----------
        r_matrix : str, list of str, array or tuple
            Equations such as ``"age[T.30] = age[T.60]"``, a matrix R for R params = 0, or (R, q).
        use_t : bool, optional
            Use Student's t in place of the normal distribution; by default as `fit` was told.

        Returns
        -------
        statsmodels ContrastResults
            What the selection has fixed has a standard error of 0 and no p-value.
        """
        from smurfpy.inference import significance

        with use_thread_pool():
            return significance.compute_t_test(self._state, r_matrix, self._resolve_use_t(use_t))

    def wald_test(
        self, r_matrix: HypothesesLike, *, use_f: bool | None = None, scalar: bool = True
    ) -> "ContrastResults":
        """Test linear hypotheses about `params` jointly.

        Parameters
        ----------
        r_matrix : str, list of str, array or tuple
            As for `t_test`. Hypotheses that the selection or the others imply add no degrees
            of freedom.
        use_f : bool, optional
            Use the F distribution in place of chi-squared; by default if `fit` had `use_t`.
        scalar : bool
            Taken for statsmodels' sake: the statistic is always a number.

        Returns
        -------
        statsmodels ContrastResults
        """
        from smurfpy.inference import significance

        with use_thread_pool():
            return significance.compute_wald_test(self._state, r_matrix, self._resolve_use_t(use_f))

    def f_test(self, r_matrix: HypothesesLike) -> "ContrastResults":
        """`wald_test` with the F distribution."""
        return self.wald_test(r_matrix, use_f=True)

    def wald_test_terms(
        self,
        skip_single: bool = False,
        extra_constraints: Sequence[tuple[str, HypothesesLike]] | None = None,
        combine_terms: Sequence[str] | None = None,
        scalar: bool = True,
    ) -> "WaldTestResults":
        """Test for each term that all its coefficients are 0.

        Parameters
        ----------
        skip_single : bool
            Leave out the terms that have one coefficient.
        extra_constraints : list of (str, hypotheses), optional
            Further named tests, each as for `wald_test`.
        combine_terms : list of str, optional
            For each string, also test together all the terms whose names contain it.
        scalar : bool
            As for `wald_test`.

        Returns
        -------
        statsmodels WaldTestResults
            Its `table` has NaN for a dropped term, and for `random` and `smooth` terms.
        """
        from smurfpy.inference.term_tests import compute_term_tests

        with use_thread_pool():
            return compute_term_tests(
                self._state, skip_single, extra_constraints or (), combine_terms or ()
            )

    def t_test_pairwise(
        self,
        term_name: str,
        method: str | Sequence[str] = "hs",
        alpha: float = 0.05,
        factor_labels: Sequence[str] | None = None,
    ) -> "MultiCompResult":
        """Test the difference between each pair of a factor's levels, or of its fused bands.

        Parameters
        ----------
        term_name : str
            The term, or its variable.
        method : str or list of str
            The correction for multiple tests, as for statsmodels' ``multipletests``.
        alpha : float
            The significance level.
        factor_labels : list of str, optional
            Names to use for the levels or bands.

        Returns
        -------
        statsmodels MultiCompResult
            Its `result_frame` has a row for each pair.
        """
        from smurfpy.inference.term_tests import compute_pairwise_tests

        with use_thread_pool():
            return compute_pairwise_tests(self._state, term_name, method, alpha, factor_labels)

    def get_influence(self, observed: bool = True) -> Influence:
        """Each training row's leverage, studentised residual and Cook's distance.

        Parameters
        ----------
        observed : bool
            Use the observed information, as statsmodels does, or the expected, as R does.
        """
        with use_thread_pool():
            return compute_influence(self._state, observed)

    def get_hat_matrix_diag(self, observed: bool = True) -> pd.Series:
        """The leverages of `get_influence`."""
        return self.get_influence(observed).hat_matrix_diag

    def get_margeff(
        self, at: MarginPoint = "overall", method: MarginMethod = "dydx", *, dummy: bool = False
    ) -> MarginalEffects:
        """The derivative of the mean per unit of exposure in each column of the design.

        Parameters
        ----------
        at : {"overall", "mean", "zero"}
            Average the effects over the training rows, or take them at one row of column means
            or of zeros.
        method : {"dydx", "eyex", "dyex", "eydx"}
            An ``e`` in place of a ``d`` takes the logarithm of the mean or of the column.
        dummy : bool
            For a factor's level or a column of zeros and ones, give the change from the
            reference in place of the derivative.
        """
        with use_thread_pool():
            return compute_marginal_effects(self._state, at, method, dummy)

    def _resolve_use_t(self, value: bool | None) -> bool:
        return self._state.settings.inference.use_t if value is None else value
