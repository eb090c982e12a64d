"""What results offer for filing a tariff."""

from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from smurfpy.arrays import ColumnLike, TableLike
from smurfpy.estimation.fit_state import FitState
from smurfpy.options import validate_keywords
from smurfpy.plotting import diagnostics
from smurfpy.plotting.document import render_document
from smurfpy.plotting.effect_plots import AxisScales, Coordinates, EffectPlotter
from smurfpy.plotting.panels import Observed
from smurfpy.report.importance import Importance
from smurfpy.report.validation import Validation
from smurfpy.runtime.files import write_file
from smurfpy.runtime.threads import use_thread_pool
from smurfpy.tariffs.budget.approximation import MaxBands
from smurfpy.tariffs.budget.results import BandPath, compute_band_path, make_limited_tariff
from smurfpy.tariffs.factor_extraction import Bases
from smurfpy.tariffs.impact import Impact
from smurfpy.tariffs.tariff import Tariff

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@validate_keywords
class Reporting:
    """A base of `GLMResults`."""

    _state: FitState

    def tariff(
        self,
        base: Bases = None,
        *,
        coverage: float = 0.95,
        refit: bool = True,
        max_bands: MaxBands = None,
        min_exposure: float | None = None,
    ) -> Tariff:
        """The fit as a base rate and relativities. It needs the log link or the logit.

        Parameters
        ----------
        base : dict, optional
            For any factor, the level, number or band whose relativity is 1; a tuple for a grid.
            By default the most exposed band. The choice changes no prediction.
        coverage : float
            Of the refit's intervals.
        refit : bool
            False leaves out the refit's columns, and so does not compute it.
        max_bands : int or dict, optional
            The most rows of the tariff's table; a dict limits single factors. The bands are
            constant and fitted to these results' means. A factor with one band is left out.
        min_exposure : float, optional
            The least share of the training exposure in a band.

        Returns
        -------
        Tariff
            It predicts as these results do. With `max_bands` or `min_exposure` it approximates
            them, with the same total on the training rows.
        """
        with use_thread_pool():
            if max_bands is not None or min_exposure is not None:
                return make_limited_tariff(self._state, base, coverage, max_bands, min_exposure)
            return Tariff._from_state(self._state, base, coverage, refit)

    def compute_band_path(
        self,
        data: TableLike,
        max_bands: Sequence[int] | None = None,
        *,
        min_exposure: float | None = None,
        **options: Any,
    ) -> BandPath:
        """The deviance on `data` of ``tariff(max_bands=)`` for several budgets.

        Parameters
        ----------
        data : table
            Rows that the fit has not seen. They play no part in choosing the bands.
        max_bands : list of int, optional
            By default nine budgets from 5 to 100.
        min_exposure : float, optional
            As for `tariff`.
        **options
            As for `validate`.
        """
        with use_thread_pool():
            return compute_band_path(self._state, data, max_bands, min_exposure, **options)

    def validate(self, data: TableLike, **options: Any) -> Validation:
        """Set predictions against what happened in `data`.

        Parameters
        ----------
        data : table or array
            Rows of zero weight or exposure are ignored.
        response, exposure, offset, var_weights, freq_weights : str or array, optional
            By default the columns that the model named. Needed if it was given arrays.
        family : statsmodels family, optional
            For the deviance; by default the model's.
        unseen : {"raise", "nan", "reference"}, optional
            As for `predict`. With ``"nan"``, rows that cannot be scored are left out and counted.

        Returns
        -------
        Validation
            With actual against expected, lift, the Lorenz curve, Gini and deviance.
        """
        return Validation._from_model(self, data, **options)

    def plot(
        self,
        factors: str | Sequence[str] | None = None,
        *,
        by: ColumnLike | None = None,
        x_scale: AxisScales = "auto",
        base: Bases = None,
        coordinates: Coordinates = None,
        observed: Observed = "adjusted",
        refit: bool = True,
        ax: "Axes | np.ndarray | None" = None,
    ) -> Any:
        """Draw a panel for each factor: both fits, the refit's interval, rates and exposure.

        The log link shows relativities, and other links their own scale. These results' own
        values are the bold line, or the colours of a grid or map.

        Parameters
        ----------
        factors : str or list of str, optional
            By default all.
        by : str or array, optional
            A column of the training rows, such as the year. Draws the observed effect for each
            of its values, to show whether the effect is consistent.
        x_scale : {"auto", "linear", "log"} or dict, optional
            The axis of numbers, for all factors or by factor. ``"auto"`` is logarithmic where a
            linear axis would compress the bands that hold most of the exposure.
        base, refit
            As for `tariff`.
        coordinates : table or list of tables, optional
            A factor's column, then x and y: draws that factor as a map.
        observed : {"adjusted", "raw", None}
            Observed rates with the other factors' effects taken out; over the base band's
            observed rate; or not at all.
        ax : Axes or array of Axes, optional

        Returns
        -------
        Axes or array of Axes
            One if `factors` is a name.
        """
        with use_thread_pool():
            plotter = EffectPlotter(self._state, base, coordinates, observed, refit, x_scale, by)
            return plotter.plot(factors, ax)

    def plot_residuals(
        self,
        kind: diagnostics.ResidualPlotKind = "grouped",
        *,
        bins: int = 50,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw residuals against fitted values, and return the axes.

        Parameters
        ----------
        kind : {"grouped", "deviance", "pearson", "response", "working"}
            ``"grouped"`` sums rows of similar fitted rate, which makes counts readable: about
            95% of the groups should lie in the shaded band. The others show every row.
        bins : int
            The number of groups.
        ax : Axes, optional
        """
        with use_thread_pool():
            return diagnostics.plot_residuals(self._state, kind, bins, ax)

    def plot_convergence(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the optimality residual and the objective by iteration, and return the axes."""
        return diagnostics.plot_convergence(self._state.convergence, ax)

    def report(
        self,
        path: str | PathLike[str],
        data: TableLike | Validation | None = None,
        *,
        title: str | None = None,
        tariff: Tariff | None = None,
        importance: Importance | None = None,
        impact: Impact | None = None,
        base: Bases = None,
        coordinates: Coordinates = None,
        **options: Any,
    ) -> None:
        """Write one self-contained HTML file with the accuracy, the tariff and their charts.

        Parameters
        ----------
        path : path
        data : table or Validation, optional
            Held-out rows, or the result of `cross_validate`.
        title : str, optional
        tariff : Tariff, optional
            An edited tariff, shown with its history in place of the fit's own.
        importance : Importance, optional
            From `compute_importance`; by default only the spread of each effect is shown.
        impact : Impact, optional
            From `smurfpy.measure_impact`.
        base, coordinates
            As for `plot`.
        **options
            As for `validate`.
        """
        with use_thread_pool():
            text = render_document(
                self._state, data, title, base, coordinates, options, tariff, importance, impact
            )
        write_file(path, text.encode())
