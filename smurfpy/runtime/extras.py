"""Import optional dependencies."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from smurfpy.exceptions import SmurfError

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class MissingExtraError(SmurfError, ImportError):
    """A feature needs a package that is not installed."""


def import_extra(module: str, extra: str) -> ModuleType:
    """The module, or an error that says which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs {module.partition('.')[0]}, which comes with smurfpy's {extra!r} extra. "
            f'In a copy of smurfpy, run: pip install ".[{extra}]"'
        ) from error


def get_axes(ax: "Axes | None" = None, size: tuple[float, float] = (6.4, 4.0)) -> "Axes":
    """`ax`, or the axes of a new figure."""
    if ax is not None:
        return ax
    return import_extra("matplotlib.pyplot", "plot").subplots(figsize=size, layout="constrained")[1]
