"""What results offer for questioning a model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from smurfpy.arrays import ColumnLike
from smurfpy.estimation.fit_state import FitState
from smurfpy.options import validate_keywords
from smurfpy.runtime.threads import use_thread_pool

if TYPE_CHECKING:
    from smurfpy.inference.profiles import Profile
    from smurfpy.inference.stability import Stability
    from smurfpy.search.interactions import Interactions


@validate_keywords
class Exploration:
    """A base of `GLMResults`."""

    _state: FitState

    def interactions(
        self,
        among: str | Sequence[str] | None = None,
        *,
        bins: int = 12,
        folds: object = 5,
        groups: ColumnLike | None = None,
        seed: int = 0,
        threads: int | None = None,
        progress: bool = True,
    ) -> "Interactions":
        """Rank pairs of the model's variables by the held-out gain of their interaction.

        Parameters
        ----------
        among : list of str, optional
            The variables to pair; by default all.
        bins : int
            The most quantile bands that a number is cut into.
        folds, groups, seed, threads, progress
            As for `GLM.fit`.

        Returns
        -------
        Interactions
            Its `table` ranks every pair, `terms` lists those with a clear gain, and `formula`
            is the model's with those added.
        """
        from smurfpy.search.interactions import search_interactions

        with use_thread_pool(threads):
            return search_interactions(self._state, among, bins, folds, groups, seed, progress)

    def stability(
        self,
        resamples: int = 200,
        *,
        coverage: float = 0.95,
        groups: ColumnLike | None = None,
        seed: int = 0,
        threads: int | None = None,
        progress: bool = True,
    ) -> "Stability":
        """Select and re-estimate again, at this alpha, on bootstrap resamples of the rows.

        Parameters
        ----------
        resamples : int
        coverage : float
            Of the intervals.
        groups : str or array, optional
            Rows with the same value, such as one policy's years, are resampled together.
        seed : int
            Of the resamples.
        threads, progress
            As for `GLM.fit`.

        Returns
        -------
        Stability
            How often each of the `variables`, `boundaries` and `knots` is selected, and
            `relativities` with intervals that account for the selection.
        """
        from smurfpy.inference.stability import measure_stability

        with use_thread_pool(threads):
            return measure_stability(self._state, resamples, coverage, groups, seed, progress)

    def estimate_power(self, coverage: float = 0.95, *, threads: int | None = None) -> "Profile":
        """Estimate a Tweedie fit's `var_power`, from 1.01 to 1.99, by profile likelihood.

        The selected clusters and the scale are re-estimated at each power.

        Parameters
        ----------
        coverage : float
            Of the interval.
        threads : int, optional

        Returns
        -------
        Profile
            With the `estimate`, its `interval`, the profile's `table` and the `family` to use.
        """
        from smurfpy.inference.profiles import profile_power

        with use_thread_pool(threads):
            return profile_power(self._state, coverage)

    def estimate_dispersion(
        self, coverage: float = 0.95, *, threads: int | None = None
    ) -> "Profile":
        """Estimate a in the negative binomial variance mu + a mu^2, by profile likelihood.

        The fit may be Poisson or negative binomial. Its clusters are re-estimated at each a.

        Parameters
        ----------
        coverage : float
            Of the interval.
        threads : int, optional

        Returns
        -------
        Profile
            With the `estimate`, its `interval`, the profile's `table` and the `family` to use,
            which is Poisson if the estimate is 0.
        """
        from smurfpy.inference.profiles import profile_dispersion

        with use_thread_pool(threads):
            return profile_dispersion(self._state, coverage)
