"""Plots of a fit's residuals and of its convergence."""

from typing import TYPE_CHECKING, Literal

import numpy as np

from smurfpy.arrays import Floats
from smurfpy.estimation.convergence import Convergence
from smurfpy.estimation.fit_state import FitState
from smurfpy.estimation.totals import assign_equal_groups, divide_totals, sum_by_group
from smurfpy.exceptions import validate_choice, validate_count
from smurfpy.families.family import Family
from smurfpy.losses.rows import Batch
from smurfpy.losses.sums import ResidualKind
from smurfpy.report import drawing
from smurfpy.report.drawing import BARS, MAIN, SECOND
from smurfpy.runtime.extras import get_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type ResidualPlotKind = Literal["grouped"] | ResidualKind

_FINE_BINS = 4096


def plot_residuals(state: FitState, kind: ResidualPlotKind, bins: int, ax: "Axes | None") -> "Axes":
    """See `GLMResults.plot_residuals`."""
    validate_choice("kind", kind, ("grouped", "deviance", "pearson", "response", "working"))
    if kind == "grouped":
        rates, scores = compute_grouped_residuals(state, validate_count("bins", bins))
        ax = get_axes(ax)
        ax.axhspan(-2, 2, color=BARS, alpha=0.6, linewidth=0)
        ax.plot(rates, scores, "o", color=MAIN, markersize=4)
        is_rate = "exposure" in state.specification.inputs
        ax.set_xlabel(f"fitted {'rate' if is_rate else 'mean'}, in groups of about equal exposure")
        ax.set_ylabel("actual less expected, in standard errors")
    else:
        fitted, residuals = np.asarray(state.predict()), state.compute_residuals(kind)
        ax, alpha = get_axes(ax), float(np.clip(30 / np.sqrt(len(fitted)), 0.1, 0.8))
        ax.plot(fitted, np.asarray(residuals), ".", color=MAIN, ms=3, alpha=alpha, rasterized=True)
        ax.set(xlabel="fitted mean", ylabel=f"{kind} residual")
    ax.axhline(0, color="grey", linewidth=0.6)
    drawing.style_axes(ax)
    return ax


def compute_grouped_residuals(state: FitState, count: int) -> tuple[Floats, Floats]:
    """For groups of rows by fitted rate: that rate, and the Pearson residual of their total."""
    rows, family = state.get_training().problem.rows, state.specification.family
    total_weight, first, second = rows.sum(_sum_moments, state.coefficients)
    mean = first / total_weight
    deviation = np.sqrt(max(second / total_weight - mean**2, 0.0)) or 1.0
    cuts = state.coefficients[0] + mean + deviation * np.linspace(-5, 5, _FINE_BINS)
    fine = rows.sum(_sum_by_bin, family, state.coefficients, cuts)
    fine = fine[fine[:, 0] > 0]
    groups = assign_equal_groups(fine[:, 0], count)
    exposure, actual, expected, variance = sum_by_group(groups, fine.T).T
    errors = np.sqrt(state.statistics.scale * variance)
    return expected / exposure, divide_totals(actual - expected, errors)


def _sum_moments(batch: Batch, coefficients: Floats) -> Floats:
    values = batch.compute_predictor(coefficients) - np.log(batch.exposure) - coefficients[0]
    weights = batch.weights * batch.exposure
    return np.array([weights.sum(), weights @ values, weights @ values**2])


def _sum_by_bin(batch: Batch, family: Family, coefficients: Floats, cuts: Floats) -> Floats:
    predictor, weights = batch.compute_predictor(coefficients), batch.weights
    mean, bins = family.mean(predictor), np.searchsorted(cuts, predictor - np.log(batch.exposure))
    columns = batch.exposure, batch.y, mean, family.variance(mean)
    return sum_by_group(bins, [weights * column for column in columns], len(cuts) + 1)


def plot_convergence(convergence: Convergence, ax: "Axes | None") -> "Axes":
    """See `GLMResults.plot_convergence`."""
    ax, history = get_axes(ax), convergence.history
    excess = history["objective"] - history["objective"].min()
    marker = "o" if len(history) <= 50 else ""
    for values, colour, name in (
        (history["optimality"], MAIN, "optimality residual"),
        (excess, SECOND, "objective above its least value"),
    ):
        ax.plot(values.where(values > 0), color=colour, marker=marker, markersize=4, label=name)
    if (history["optimality"] > 0).any() or (excess > 0).any():
        ax.set_yscale("log")
    ax.set_xlabel("iteration")
    ax.set_title(drawing.escape_mathtext(convergence.message, 60, 2), loc="left", fontsize="medium")
    ax.locator_params("x", integer=True, min_n_ticks=1)
    ax.legend(frameon=False)
    drawing.style_axes(ax)
    return ax
