"""Discriminants along a sequence of alphas."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from smurfpy.discriminant.results import DiscriminantResults
from smurfpy.options import validate_keywords
from smurfpy.runtime.extras import get_axes
from smurfpy.tuning.path import AlphaPath

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@validate_keywords
class DiscriminantPath(AlphaPath[DiscriminantResults]):
    """Fits at several alphas. ``path[i]`` is the `DiscriminantResults` at ``path.alphas[i]``."""

    def __init__(self, fits: Sequence[DiscriminantResults], alpha_max: float) -> None:
        self._fits, self.alpha_max = tuple(fits), alpha_max
        self._alphas = np.array([fit.alpha for fit in fits])

    def _get_results(self, index: int) -> DiscriminantResults:
        return self._fits[index]

    @property
    def params(self) -> pd.DataFrame:
        """A row of coefficients for each alpha and direction."""
        rows = [fit.params.T for fit in self]
        return pd.concat(rows, keys=self.alphas, names=["alpha", "direction"])

    @property
    def table(self) -> pd.DataFrame:
        """For each alpha, the number of features, the training errors and the first objective."""
        rows = [(len(fit._state.support), fit._state.error_count, fit.objective[0]) for fit in self]
        index = pd.Index(self.alphas, name="alpha")
        return pd.DataFrame(rows, index, ["features", "training errors", "objective"])

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the size of each feature's loadings against alpha, and return the matplotlib Axes.

        The size is the norm over directions, since directions can swap and turn along a path.
        """
        fits = sorted((fit for fit in self if fit.alpha > 0), key=lambda fit: fit.alpha)
        sizes = pd.DataFrame([(fit.loadings**2).sum(axis=1) ** 0.5 for fit in fits]).fillna(0.0)
        ax = get_axes(ax)
        if sizes.size:
            ax.plot([fit.alpha for fit in fits], sizes.to_numpy(), linewidth=1)
        ax.set(xscale="log", xlabel="alpha", ylabel="size of loadings")
        return ax
