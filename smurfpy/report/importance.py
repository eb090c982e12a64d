"""Rank a model's variables by the spread of their effects and by their held-out deviance."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from smurfpy.arrays import ColumnLike, Floats
from smurfpy.design.design import Design
from smurfpy.design.lineage import get_source_columns
from smurfpy.estimation.fit_state import FitState
from smurfpy.estimation.problem import Problem
from smurfpy.estimation.reduction import remove_variable
from smurfpy.estimation.totals import is_offset_exposure, read_offset_exposure
from smurfpy.exceptions import InputError, format_count, format_values, suggest_match
from smurfpy.inference.out_of_fold import FoldFitter, collect_rows
from smurfpy.losses.rows import Batch
from smurfpy.report import drawing
from smurfpy.report.frames import format_frame
from smurfpy.report.training_rows import make_training_evaluator
from smurfpy.runtime.progress import Progress

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_VARIABLES = 100
_MAX_BARS = 30
_AXIS_LABELS = {
    "spread": "spread of the effect, on the link's scale",
    "deviance_increase": "rise in held-out deviance without it",
}


@dataclass(frozen=True, eq=False, repr=False)
class Importance:
    """The importance of a model's variables: ``results.compute_importance()`` makes one.

    Attributes
    ----------
    table : DataFrame
        A row for each variable, the most important first. `spread` is the exposure-weighted
        standard deviation of its effects' sum, on the link's scale. `deviance_increase` is the
        rise in held-out deviance when the model is fitted without it, and `se` is that rise's
        standard error. With ``folds=None`` there is only `spread`.
    """

    table: pd.DataFrame

    def plot(self, ax: "Sequence[Axes] | None" = None) -> np.ndarray:
        """Draw each measure of the first 30 variables as bars, and return an axes for each."""
        columns = self.table.columns.drop("se", "ignore")
        if ax is None:
            axes = drawing.make_axes(len(columns), (1.6 + 4.2 * len(columns), self._plot_height))
        elif len(axes := np.ravel(np.asarray(ax))) != len(columns):
            raise InputError(f"ax must hold {len(columns)} axes, not {len(axes)}.")
        for column, panel in zip(columns, axes, strict=True):
            self._draw_measure(column, panel)
        return axes

    @property
    def _plot_height(self) -> float:
        return 1.2 + 0.26 * min(max(len(self.table), 4), _MAX_BARS)

    def _draw_measure(self, column: str, ax: "Axes") -> None:
        shown = self.table.head(_MAX_BARS).where(np.isfinite)
        errors = None if column == "spread" else drawing.CRITICAL_VALUE * shown["se"]
        ax.barh(np.arange(len(shown)), shown[column], 0.7, xerr=errors, color=drawing.MAIN)
        ax.axvline(0, color="grey", linewidth=0.6)
        ax.set_xlabel(_AXIS_LABELS[column])
        drawing.label_ticks(ax, shown.index, sideways=True)
        drawing.style_axes(ax)

    def __repr__(self) -> str:
        count = format_count(len(self.table), "variable")
        return f"<Importance of {count}: {format_values(self.table.index)}>"

    def _repr_html_(self) -> str:
        return format_frame(self.table.reset_index()).as_html()


def find_variable_columns(design: Design) -> dict[str, list[int]]:
    """For each data column that the model reads, the design's columns that depend on it."""
    columns: dict[str, list[int]] = {}
    for _, effect, column_slice in design.effects:
        for column, names in enumerate(get_source_columns(effect), column_slice.start):
            for name in dict.fromkeys(names):
                columns.setdefault(name, []).append(column)
    return columns


def compute_importance(
    state: FitState,
    among: str | Sequence[str] | None = None,
    folds: object = None,
    groups: ColumnLike | None = None,
    seed: int = 0,
    progress: bool = False,
) -> Importance:
    """See `GLMResults.compute_importance`."""
    rows = state.get_training().problem.rows
    columns = find_variable_columns(state.specification.design)
    names = _select_variables(among, list(columns))
    uses_offset = is_offset_exposure(state.specification.family, state.specification.inputs)
    total, first, second = rows.sum(
        _sum_effect_moments, state.coefficients, [columns[name] for name in names], uses_offset
    ).T
    spread = np.sqrt(np.maximum(second / total - (first / total) ** 2, 0.0))
    table = pd.DataFrame({"spread": spread}, pd.Index(names, name="variable"))
    if folds is None:
        return Importance(table.sort_values("spread", ascending=False, kind="stable"))
    fitter = FoldFitter.from_options(state, "compute_importance with folds=", folds, groups, seed)
    table[["deviance_increase", "se"]] = _compute_deviance_increases(fitter, names, progress)
    return Importance(table.sort_values("deviance_increase", ascending=False, kind="stable"))


def _select_variables(among: str | Sequence[str] | None, known: list[str]) -> list[str]:
    names = known if among is None else [among] if isinstance(among, str) else list(among)
    for name in names:
        if name not in known:
            raise InputError(
                f"among= names {name!r}, which is not one of the model's variables, "
                f"{format_values(known, 20)}.{suggest_match(name, known)}"
            )
    if not 0 < len(names) <= MAX_VARIABLES:
        raise InputError(
            f"compute_importance ranks 1 to {MAX_VARIABLES} variables, not {len(names)}. Name "
            "some of the model's variables in among=."
        )
    return list(dict.fromkeys(names))


def _sum_effect_moments(
    batch: Batch, coefficients: Floats, variables: list[list[int]], uses_offset: bool
) -> Floats:
    exposure = batch.weights * (read_offset_exposure(batch) if uses_offset else batch.exposure)
    moments = []
    for columns in variables:
        selected = np.zeros(len(coefficients))
        selected[columns] = coefficients[columns]
        values = batch.matrix.dot(selected)
        moments.append([exposure.sum(), exposure @ values, exposure @ values**2])
    return np.array(moments)


def _compute_deviance_increases(fitter: FoldFitter, names: list[str], progress: bool) -> Floats:
    """For each variable, the total over held-out rows and its standard error."""
    training, is_tested = fitter.state.get_training(), fitter.is_tested
    full_problem, evaluator = training.problem, make_training_evaluator(training.sample)
    family, groups = full_problem.family, fitter.splitter.groups
    y, weights, counts = (
        collect_rows(training.sample, name)[is_tested] for name in ("y", "weights", "freq_weights")
    )

    def compute_deviances(problem: Problem) -> Floats:
        predictors = fitter.compute_predictors(problem, bar)[is_tested]
        means, (low, high) = family.mean(predictors), family.bounds
        if low == 0:  # an unpenalised level without training claims has a mean of about 0
            means = np.clip(means, 1e-10 * full_problem.mean_response, high * (1 - 1e-10))
        deviances = weights * family.compute_unit_deviance(y, means)
        return np.where(family.admits(predictors), deviances, np.inf)

    increases = []
    with Progress("Removing variables", (len(names) + 1) * len(fitter.splits), progress) as bar:
        baseline = compute_deviances(full_problem)
        for name in names:
            deviances = compute_deviances(remove_variable(full_problem, name, evaluator))
            with np.errstate(invalid="ignore"):  # both deviances of a row may be infinite
                changes = deviances - baseline
                centred = changes - counts * changes.sum() / counts.sum()
            if groups is None:
                variance = np.sum(centred**2 / counts)
            else:
                variance = np.sum(np.bincount(groups[is_tested], centred) ** 2)
            increases.append([changes.sum(), np.sqrt(variance)])
    return np.array(increases)
