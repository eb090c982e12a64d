"""The leverage and influence of a refit's training rows."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd
from scipy import special

from smurfpy.estimation.fit_state import FitState
from smurfpy.losses.information import CovarianceFactors, compute_leverages, has_canonical_link


@dataclass(frozen=True, eq=False, repr=False)
class Influence:
    """What `get_influence` returns: Series on the data's index, lazy for a Dask frame.

    Attributes
    ----------
    hat_matrix_diag : Series
        The leverages, which sum to `edf`; 0 in rows of no weight.
    """

    hat_matrix_diag: pd.Series
    _refit: FitState

    @cached_property
    def resid_studentized(self) -> pd.Series:
        """The Pearson residuals over the root of `scale` (1 - leverage)."""
        variances = self._refit.statistics.scale * (1 - self.hat_matrix_diag)
        return self._refit.compute_residuals("pearson") / variances.where(variances > 0) ** 0.5

    @cached_property
    def cooks_distance(self) -> tuple[pd.Series, pd.Series]:
        """The distances, and their upper tail probabilities under the F distribution."""
        statistics = self._refit.statistics
        distances = self.resid_studentized**2 * self._compute_odds() / statistics.edf
        return distances, special.fdtrc(statistics.edf, statistics.df_resid, distances)

    def summary_frame(self) -> pd.DataFrame:
        """The columns `cooks_d`, `standard_resid`, `hat_diag` and `dffits_internal`."""
        frame, odds = self.cooks_distance[0].to_frame("cooks_d"), self._compute_odds()
        return frame.assign(
            standard_resid=self.resid_studentized,
            hat_diag=self.hat_matrix_diag,
            dffits_internal=self.resid_studentized * odds.where(odds >= 0) ** 0.5,
        )

    def _compute_odds(self) -> pd.Series:
        """Negative in a row whose observed information is negative."""
        return self.hat_matrix_diag / (1 - self.hat_matrix_diag)

    def __repr__(self) -> str:
        return "<Influence: see summary_frame()>"


def compute_influence(refit: FitState, observed: bool) -> Influence:
    information, sample = refit.get_information(), refit.get_training().sample
    family = refit.specification.family
    observed = observed and not has_canonical_link(family)
    inverse = information.invert_observed() if observed else information.invert_expected()
    factors = CovarianceFactors.from_covariance(inverse, information.estimate.basis())
    leverages = sample.rows.map(compute_leverages, family, refit.coefficients, factors, observed)
    return Influence(sample.series(leverages, 0.0), refit)
