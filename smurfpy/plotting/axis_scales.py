"""Logarithmic axes with round tick labels, and their choice for a skewed number."""

from typing import TYPE_CHECKING, Literal

import numpy as np

from smurfpy.arrays import Floats
from smurfpy.report.drawing import format_tick

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

type AxisScale = Literal["auto", "linear", "log"]

AXIS_SCALES = ("auto", "linear", "log")
_MIN_LINEAR_FRACTION = 0.25  # of the axis, that the middle 80% of the exposure must cover
_MIN_LOG_GAIN = 1.5
_MAX_EVEN_TICK_RATIO = 2.5


def set_number_scale(
    ax: "Axes", edges: Floats, exposure: Floats, scale: AxisScale, sideways: bool = False
) -> bool:
    """Scale the axis of a number with `exposure` between `edges`; True if it is logarithmic.

    Where the number is not positive, the axis is linear near 0.
    """
    if scale == "linear" or not np.nansum(exposure) > 0:
        return False
    cumulative = np.append(0.0, np.nancumsum(exposure)) / np.nansum(exposure)
    bulk, ends = np.interp([0.1, 0.9], cumulative, edges), edges[[0, -1]]
    linear_width = max(np.abs(np.interp(0.25, cumulative, edges)), np.diff(edges).min()) or 1.0
    numbers = np.append(bulk, ends)
    logs = np.log(numbers) if ends[0] > 0 else np.arcsinh(numbers / linear_width)
    linear_fraction, log_fraction = (np.ptp(v[:2]) / np.ptp(v[2:]) for v in (numbers, logs))
    is_skewed = linear_fraction < min(_MIN_LINEAR_FRACTION, log_fraction / _MIN_LOG_GAIN)
    if scale == "auto" and not is_skewed:
        return False
    set_scale = ax.set_yscale if sideways else ax.set_xscale
    if ends[0] > 0:
        set_scale("log")
    else:
        set_scale("asinh", linear_width=linear_width)
    set_round_ticks(ax.yaxis if sideways else ax.xaxis, *ends)
    return True


def set_round_ticks(axis: "Axis", low: float, high: float) -> None:
    """Label a logarithmic axis with the roundest numbers that do not collide."""
    from matplotlib.ticker import MaxNLocator, NullLocator

    if low > 0 and high / low < _MAX_EVEN_TICK_RATIO:
        candidates = np.asarray(MaxNLocator(7, steps=[1, 2, 5, 10]).tick_values(low, high))
    else:
        largest = np.log10(max(abs(low), abs(high)))
        smallest = np.log10(low) if low > 0 else largest - 8
        exponents = np.arange(np.floor(smallest), largest + 1)
        powers = 10.0 ** exponents[np.argsort(np.abs(exponents), kind="stable")]
        positive = np.outer([1, 2, 5, 3, 1.5, 7, 4, 1.2, 8, 6, 9], powers).ravel()
        candidates = np.concatenate([[0.0], np.ravel([positive, -positive], "F")])
    candidates = candidates[(candidates >= low) & (candidates <= high)]
    *coordinates, start, stop = axis.get_transform().transform(np.append(candidates, [low, high]))
    min_gap = (stop - start) * (0.11 if axis is axis.axes.xaxis else 0.07)
    ticks: dict[float, float] = {}
    for tick, coordinate in zip(candidates.tolist(), coordinates, strict=True):
        if all(abs(coordinate - other) > min_gap for other in ticks.values()):
            ticks[tick] = coordinate
    axis.set_ticks(sorted(ticks), [format_tick(tick) for tick in sorted(ticks)])
    axis.set_minor_locator(NullLocator())
