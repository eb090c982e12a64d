"""The scores of a search for alpha, and the choice that they lead to."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from smurfpy.arrays import Floats
from smurfpy.runtime.extras import get_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """How alpha was chosen. Lower scores are better, and ties go to the larger alpha.

    Attributes
    ----------
    rule : str
        ``"cv"``, ``"cv1se"``, ``"holdout"``, or a criterion.
    measure : str
        What the scores are.
    alphas : ndarray
        The alphas tried, falling.
    fold_scores : ndarray
        Alphas by folds.
    fold_weights : ndarray
        Each fold's fraction in the mean.
    edf : ndarray
        The size of the fit to all the rows, at each alpha.
    """

    rule: str
    measure: str
    alphas: Floats
    fold_scores: Floats
    fold_weights: Floats
    edf: Floats

    def __post_init__(self) -> None:
        for array in (self.alphas, self.fold_scores, self.fold_weights, self.edf):
            array.flags.writeable = False

    @property
    def scores(self) -> Floats:
        """The folds' weighted mean at each alpha."""
        return self.fold_scores @ self.fold_weights / self.fold_weights.sum()

    @property
    def standard_errors(self) -> Floats:
        """Of `scores`; NaN without several folds."""
        return compute_standard_error(self.fold_scores, self.fold_weights)

    @property
    def best(self) -> int:
        """The index of the lowest score."""
        return int(np.argmin(self.scores))

    @property
    def chosen(self) -> int:
        """The index of the alpha that the rule picks."""
        slack = np.nan_to_num(self.standard_errors[self.best]) if self.rule == "cv1se" else 0.0
        lowest = self.scores[self.best]
        return int(np.argmax(self.scores <= lowest + slack + 1e-12 * abs(lowest)))

    @property
    def alpha(self) -> float:
        """The alpha that the rule picks."""
        return float(self.alphas[self.chosen])

    @property
    def table(self) -> pd.DataFrame:
        """A row for each alpha: `score`, `se`, `edf`, `chosen`, and each fold's score."""
        folds = self.fold_scores.T if len(self.fold_weights) > 1 else ()
        columns = {
            "score": self.scores,
            "se": self.standard_errors,
            "edf": self.edf,
            "chosen": np.arange(len(self.alphas)) == self.chosen,
        } | {f"fold {fold + 1}": scores for fold, scores in enumerate(folds)}
        return pd.DataFrame(columns, pd.Index(self.alphas, name="alpha"))

    def describe(self) -> str:
        """One sentence on the choice."""
        folds = f"{len(self.fold_weights)}-fold cross-validation"
        rules = {
            "cv": folds,
            "cv1se": f"{folds} with the one-standard-error rule",
            "holdout": "held-out rows",
        }
        error = self.standard_errors[self.chosen]
        return (
            f"alpha = {self.alpha:.4g} was chosen from {len(self.alphas)} values by "
            f"{rules.get(self.rule, self.rule.upper())}: {self.measure} "
            f"{self.scores[self.chosen]:.6g}"
            + (f" (standard error {error:.2g})." if np.isfinite(error) else ".")
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the score against alpha, with a band of one standard error.

        Parameters
        ----------
        ax : matplotlib Axes, optional

        Returns
        -------
        matplotlib Axes
        """
        ax = get_axes(ax)
        shown = (self.alphas > 0) & np.isfinite(self.scores)
        alphas, scores, errors = self.alphas[shown], self.scores[shown], self.standard_errors[shown]
        ax.fill_between(alphas, scores - errors, scores + errors, alpha=0.2, linewidth=0)
        ax.plot(alphas, scores, marker=".")
        ax.axvline(
            self.alpha,
            color="0.3",
            linestyle="--",
            linewidth=1,
            label=f"{self.rule}: {self.alpha:.3g}",
        )
        ax.set(xscale="log", xlabel="alpha", ylabel=self.measure)
        ticks = np.unique(np.linspace(0, len(alphas) - 1, 8).astype(int))
        edf_axis = ax.secondary_xaxis("top", xlabel="edf")
        edf_axis.set_xticks(alphas[ticks], [f"{edf:.0f}" for edf in self.edf[shown][ticks]])
        edf_axis.minorticks_off()
        ax.legend(frameon=False)
        return ax

    def __repr__(self) -> str:
        return f"<Selection: {self.describe()}>"

    def _repr_html_(self) -> str:
        return f"<p>{self.describe()}</p>{self.table.to_html(max_rows=20)}"


def compute_standard_error(fold_scores: Floats, weights: Floats) -> Floats:
    """Of the weighted mean along the last axis."""
    fractions = weights / weights.sum()
    with np.errstate(all="ignore"):
        spread = (fold_scores - (fold_scores @ fractions)[..., None]) ** 2 @ fractions
        return np.sqrt(spread / (len(weights) - 1))
