"""Colours, axes and labels that all plots use."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from smurfpy.arrays import Floats
from smurfpy.inference.critical_values import compute_critical_value
from smurfpy.runtime.extras import import_extra

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAIN, SECOND, POINTS, BARS = "#0b5cad", "#d9730d", "#333333", "#dcdfe4"
COLOUR_MAP = "RdBu_r"
CRITICAL_VALUE = compute_critical_value(0.95)  # an interval's half-width in standard errors
_MAX_TICKS = 30
BAR_HEIGHT_FRACTION = 0.25
_SCALE_COLOUR = "#6b727c"
_PANEL_SIZE = 4.8, 3.5


def escape_mathtext(text: object, width: int = 60, lines: int = 1) -> str:
    """Wrap `text` to `lines` lines of `width` characters, and escape mathtext delimiters."""
    wrapped = textwrap.wrap(str(text), width)
    if len(wrapped) > lines:
        wrapped[lines - 1 :] = [" ".join(wrapped[lines - 1 :])[: width - 1] + "\u2026"]
    return "\n".join(wrapped).replace("$", r"\$")


def format_tick(number: float) -> str:
    """A short label, such as 0.5, 20k or 1.5M."""
    for minimum, unit, suffix in ((1e9, 1e9, "G"), (1e6, 1e6, "M"), (1e4, 1e3, "k")):
        if minimum <= abs(number) < 1e13:
            return f"{number / unit:.8g}{suffix}"
    return f"{number:.8g}"


def draw_exposure_bars(
    ax: "Axes", starts: Floats, ends: Floats, heights: Floats, sideways: bool = False
) -> None:
    """Draw bars along one side of `ax`, with their own scale on the opposite axis."""
    from matplotlib.collections import PolyCollection
    from matplotlib.ticker import MaxNLocator

    max_height = heights.max(initial=0.0) or 1.0
    sizes = BAR_HEIGHT_FRACTION * heights / max_height
    corners = np.array([(starts, 0 * sizes), (starts, sizes), (ends, sizes), (ends, 0 * sizes)])
    bars = PolyCollection(
        cast("Sequence[Floats]", corners.transpose(2, 0, 1)[:, :, :: -1 if sideways else 1]),
        transform=ax.get_yaxis_transform() if sideways else ax.get_xaxis_transform(),
        facecolors=BARS,
        linewidths=0,
        zorder=0,
        label="exposure",
    )
    ax.add_collection(bars, autolim=False)
    # An inset of no size, unlike a twin, leaves the figure's list of axes as the caller made it.
    bounds = (0, 1, BAR_HEIGHT_FRACTION, 0) if sideways else (1, 0, 0, BAR_HEIGHT_FRACTION)
    scale = ax.inset_axes(bounds, frame_on=False)
    axis, other = (scale.xaxis, scale.yaxis) if sideways else (scale.yaxis, scale.xaxis)
    other.set_visible(False)
    side: Any = "top" if sideways else "right"
    axis.set(ticks_position=side, label_position=side)
    axis.set_major_formatter(lambda tick, _: format_tick(tick))
    axis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
    axis.set_tick_params(labelsize="x-small", colors=_SCALE_COLOUR, length=0, pad=3)
    axis.set_label_text("exposure", size="x-small", color=_SCALE_COLOUR)
    (scale.set_xlim if sideways else scale.set_ylim)(0, max_height)


def label_ticks(ax: "Axes", names: Sequence[object], sideways: bool = False) -> None:
    """Label the coordinates 0, 1, ... with at most `_MAX_TICKS` of `names`."""
    indices = range(0, len(names), -(-len(names) // _MAX_TICKS))
    if sideways:
        lines = 2 if len(names) <= 9 else 1
        ax.set_yticks(
            indices, [escape_mathtext(names[i], 30, lines) for i in indices], fontsize="small"
        )
        ax.set_ylim(len(names) - 0.5, -0.5)
        return
    texts = [escape_mathtext(names[i], 20) for i in indices]
    rotation_options: dict[str, Any] = {
        "rotation": 90 if len(indices) > 15 else 40,
        "fontsize": "small",
    }
    rotation_options |= {} if len(indices) > 15 else {"ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(indices, texts, **(rotation_options if is_crowded(texts) else {}))
    ax.set_xlim(-0.6, len(names) - 0.4)


def is_crowded(names: Sequence[object]) -> bool:
    """Whether the names would overlap side by side."""
    return len(names) * (max(len(str(name)) for name in names) + 1) > 40


def has_long_labels(names: Sequence[object]) -> bool:
    """Whether `names` should label the vertical axis."""
    return is_crowded(names) and len(names) <= 20 and max(len(str(n)) for n in names) > 12


def style_axes(ax: "Axes") -> None:
    ax.spines[["top", "right"]].set_visible(False)


def make_axes(count: int, size: tuple[float, float] | None = None) -> NDArray[np.object_]:
    columns = 2 if count == 4 else min(count, 3)
    rows = -(-count // columns)
    if size is None:
        size = (_PANEL_SIZE[0] * columns, _PANEL_SIZE[1] * rows + 0.3) if count > 1 else (6.4, 4.4)
    figure = import_extra("matplotlib.pyplot", "plot").figure(figsize=size, layout="constrained")
    return np.array([figure.add_subplot(rows, columns, index + 1) for index in range(count)])
