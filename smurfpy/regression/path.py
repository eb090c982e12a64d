"""Fits along a sequence of alphas."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from smurfpy.arrays import Floats
from smurfpy.design.specification import Specification
from smurfpy.estimation.fit_state import TrainingData
from smurfpy.estimation.fitting import make_fit_state
from smurfpy.estimation.problem import Solution
from smurfpy.estimation.reestimation import shift_to_most_exposed
from smurfpy.estimation.statistics import Statistics
from smurfpy.options import validate_keywords
from smurfpy.regression.results import GLMResults
from smurfpy.runtime.extras import get_axes
from smurfpy.runtime.threads import use_thread_pool
from smurfpy.tuning.path import AlphaPath

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LEGEND_TERMS = 20
_STATISTICS = ("edf", "deviance", "objective", "aic", "bic", "gcv")


@validate_keywords
class GLMPath[Model = object](AlphaPath[GLMResults[Model]]):
    """A model's fits at several alphas. ``path[i]`` is the `GLMResults` at ``path.alphas[i]``."""

    def __init__(
        self,
        model: Model,
        specification: Specification,
        training: TrainingData,
        alphas: Floats,
        solutions: Sequence[Solution],
    ) -> None:
        self.model, self._alphas, self._solutions = model, alphas, solutions
        self._specification, self._training = specification, training

    @property
    def alpha_max(self) -> float:
        """The model's `alpha_max`."""
        with use_thread_pool():
            return self._training.problem.alpha_max

    @property
    def params(self) -> pd.DataFrame:
        """A row of coefficients for each alpha."""
        design = self._specification.design
        rows = np.array([design.params(solution.coefficients) for solution in self._solutions])
        return pd.DataFrame(rows, pd.Index(self.alphas, name="alpha"), design.param_names)

    @property
    def table(self) -> pd.DataFrame:
        """A row for each alpha: `edf`, `deviance`, `objective`, `aic`, `bic` and `gcv`."""
        with use_thread_pool():
            fits = (
                Statistics(self._training.problem, solution.coefficients, alpha)
                for solution, alpha in zip(self._solutions, self._alphas.tolist(), strict=True)
            )
            rows = [[getattr(fit, name) for name in _STATISTICS] for fit in fits]
        return pd.DataFrame(rows, pd.Index(self.alphas, name="alpha"), list(_STATISTICS))

    def _get_results(self, index: int) -> GLMResults[Model]:
        solution, alpha = self._solutions[index], float(self._alphas[index])
        state = make_fit_state(self._specification, self._training, solution, alpha)
        return GLMResults(state, self.model)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each coefficient against alpha, coloured by term.

        A number's coefficient is drawn per standard deviation, so that all share one axis.
        Fused levels are drawn against the most exposed one, which moves least.

        Parameters
        ----------
        ax : matplotlib Axes, optional

        Returns
        -------
        matplotlib Axes
        """
        ax, design = get_axes(ax, (7.5, 4.5)), self._specification.design
        order = [i for i in np.argsort(self._alphas) if self._alphas[i] > 0]
        values = np.array([solution.coefficients for solution in self._solutions])[order]
        with use_thread_pool():
            for coefficients in values:
                shift_to_most_exposed(self._training.problem, coefficients)
            values *= np.where(
                design.are_levels, 1.0, self._training.problem.column_statistics.standard_deviations
            )
        legend = {}
        for term_index, (term, column_slice) in enumerate(design.term_slices):
            distinct = np.unique(values[:, column_slice], axis=1)
            style = {
                "color": f"C{term_index}",
                "linestyle": ("-", "--")[term_index // 10 % 2],
                "linewidth": 1,
                "zorder": 2 + 1 / (1 + distinct.shape[1]),  # draw small terms on top
            }
            for line in ax.plot(self._alphas[order], distinct, **style)[:1]:
                legend[line] = term.label.replace("$", r"\$")
        ax.set(xscale="log", xlabel="alpha", ylabel="coefficient")
        if 0 < len(legend) <= _MAX_LEGEND_TERMS:
            ax.legend(
                legend.keys(),
                legend.values(),
                frameon=False,
                fontsize="small",
                loc="upper left",
                bbox_to_anchor=(1, 1),
            )
        return ax
