"""The band budget of a fit, and the accuracy of a range of budgets."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from smurfpy.arrays import TableLike
from smurfpy.estimation.fit_state import FitState
from smurfpy.exceptions import InputError, validate_count
from smurfpy.options import validate_keywords
from smurfpy.report import drawing
from smurfpy.report.validation import Validation, _restrict_to_common_rows
from smurfpy.runtime.extras import get_axes
from smurfpy.tariffs.budget.approximation import BandApproximation, MaxBands, limit_ratings
from smurfpy.tariffs.budget.constraints import read_constraints
from smurfpy.tariffs.budget.rows import score_training_rows
from smurfpy.tariffs.factor_extraction import Bases
from smurfpy.tariffs.tariff import Tariff

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DEFAULT_BUDGETS = (5, 10, 15, 20, 30, 40, 50, 75, 100)


@validate_keywords
@dataclass(frozen=True, eq=False, repr=False)
class BandPath:
    """Band count against accuracy: ``results.compute_band_path(data)`` makes one.

    Attributes
    ----------
    full_deviance, full_explained : float
        Of the fit itself, on the same rows.
    """

    _table: pd.DataFrame
    full_deviance: float
    full_explained: float

    @property
    def table(self) -> pd.DataFrame:
        """For each `max_bands`: the tariff's `bands` and `factors`, `deviance` and `explained`."""
        return self._table.copy()

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the deviance by band count, with a line at the fit's, and return the axes."""
        ax, table = get_axes(ax), self._table
        ax.plot(table["bands"], table["deviance"], "o-", color=drawing.MAIN, label="tariff")
        ax.axhline(self.full_deviance, color=drawing.SECOND, linestyle="--", label="full model")
        ax.set(xlabel="bands", ylabel="deviance")
        ax.ticklabel_format(axis="y", useOffset=False)
        ax.legend(frameon=False)
        drawing.style_axes(ax)
        return ax

    def __repr__(self) -> str:
        return (
            f"{self._table.to_string(index=False)}\n"
            f"Full model: deviance {self.full_deviance:.6g}, explained {self.full_explained:.4g}"
        )


def make_limited_tariff(
    state: FitState, base: Bases, coverage: float, max_bands: MaxBands, min_exposure: float | None
) -> Tariff:
    """See `GLMResults.tariff`."""
    tariff = Tariff._from_state(state, None, coverage, refit=False)
    rows = score_training_rows(state)
    constraints = read_constraints(state.specification.design, tariff.ratings)
    limits = max_bands, min_exposure
    result = limit_ratings(tariff.ratings, tariff.schema.family, rows, constraints, *limits, base)
    return tariff._replace_bands(*result, *limits)


def compute_band_path(
    state: FitState,
    data: TableLike,
    max_bands: Iterable[int] | None,
    min_exposure: float | None,
    **options: Any,
) -> BandPath:
    """See `GLMResults.compute_band_path`."""
    counts = _DEFAULT_BUDGETS if max_bands is None else max_bands
    budgets = (
        sorted({validate_count("max_bands", n) for n in counts}) if np.iterable(counts) else []
    )
    if not budgets:
        raise InputError(f"max_bands must be a list such as [20, 30, 50], not {max_bands!r}.")
    full = Tariff._from_state(state, None, refit=False)
    validations, sizes = [Validation._from_model(state, data, **options)], []
    rows = score_training_rows(state)
    constraints = read_constraints(state.specification.design, full.ratings)
    approximation = BandApproximation(
        full.ratings, full.schema.family, rows, constraints, min_exposure=min_exposure
    )
    for budget in budgets:
        tariff = full._replace_bands(*approximation.compute_ratings(budget), budget, min_exposure)
        validations.append(tariff.validate(data, **options))
        sizes.append((budget, len(tariff.table), len(tariff.factors)))
    scores = [(each.deviance, each.explained) for each in _restrict_to_common_rows(validations)]
    table = pd.DataFrame(sizes, columns=["max_bands", "bands", "factors"])
    table[["deviance", "explained"]] = scores[1:]
    return BandPath(table, *scores[0])
