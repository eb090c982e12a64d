"""Cap large claims before a severity fit, and load their excess back."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from smurfpy.arrays import ColumnLike, Floats
from smurfpy.data.observations import align_column, validate_rows
from smurfpy.data.table import Table
from smurfpy.exceptions import DataError, InputError, validate_number
from smurfpy.options import validate_keywords
from smurfpy.report import drawing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_THRESHOLD_COUNT = 200


@validate_keywords
def cap_losses(amounts: ColumnLike, threshold: float) -> tuple[pd.Series, float]:
    """Cap each claim at `threshold`.

    Parameters
    ----------
    amounts : array
        One amount for each claim. Zeros are allowed.
    threshold : float

    Returns
    -------
    capped : Series
        With the index of `amounts`, if it has one.
    loading : float
        The uncapped total over the capped one, for `Tariff.add_loading`.
    """
    values = _read_amounts(amounts)
    capped = values.clip(upper=validate_number("threshold", threshold, True))
    return capped, float(values.sum() / capped.sum())


@validate_keywords
def plot_large_losses(amounts: ColumnLike, ax: "Sequence[Axes] | None" = None) -> np.ndarray:
    """Draw the loading, the count of capped claims and their mean excess against the threshold.

    Parameters
    ----------
    amounts : array
        As in `cap_losses`. The thresholds run from the median positive amount to the largest.
    ax : three axes, optional

    Returns
    -------
    array of the three axes
    """
    values = _read_amounts(amounts).to_numpy()
    claims = np.sort(values[values > 0])
    start = min(np.median(claims), claims[-1] / 2)
    thresholds = np.geomspace(start, claims[-1], _THRESHOLD_COUNT, endpoint=False)
    counts = len(claims) - np.searchsorted(claims, thresholds, "right")
    excess = np.cumsum(claims[::-1])[counts - 1] - counts * thresholds
    curves: dict[str, Floats] = {
        "loading": claims.sum() / (claims.sum() - excess),
        "claims above the threshold": counts.astype(float),
        "mean excess": excess / counts,
    }
    axes = drawing.make_axes(len(curves)) if ax is None else np.ravel(np.array(ax, object))
    if len(axes) != len(curves):
        raise InputError(f"ax must hold {len(curves)} axes, not {len(axes)}.")
    for panel, (label, curve) in zip(axes, curves.items(), strict=True):
        panel.plot(thresholds, curve, color=drawing.MAIN)
        scale = "linear" if label == "loading" else "log"
        panel.set(xlabel="threshold", ylabel=label, xscale="log", yscale=scale)
        panel.grid(color=drawing.BARS)
        drawing.style_axes(panel)
    return axes


def _read_amounts(amounts: ColumnLike) -> pd.Series:
    if np.ndim(amounts) != 1:
        raise InputError(
            f"amounts must have one value for each claim, such as data['amount'], not "
            f"{amounts!r:.80}."
        )
    index = amounts.index if isinstance(amounts, pd.Series) else pd.RangeIndex(np.size(amounts))
    values = align_column("amounts", amounts, Table(pd.DataFrame(index=index))).read_numbers()
    is_invalid = ~(np.isfinite(values) & (values >= 0))
    problem = "amounts is negative, missing or infinite"
    validate_rows(is_invalid, values, index, problem, "Correct or remove those claims.")
    if not values.any():
        raise DataError("amounts has no positive value.")
    return pd.Series(values, index, name=getattr(amounts, "name", None))
