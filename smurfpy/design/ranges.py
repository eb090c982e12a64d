"""The training range of numeric columns, and the warning for values far outside it."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from smurfpy.arrays import Floats, Ints, Matrixlike
from smurfpy.data.column import to_label
from smurfpy.exceptions import DataWarning, format_count, format_values, warn
from smurfpy.formula.evaluator import VariableEvaluator

# As a fraction of the range's width. New rows from the training distribution often exceed a
# smaller margin in at least one of many continuous columns.
_MARGIN = 0.5


def compute_range(values: Matrixlike) -> Floats | None:
    """Two rows: each column's minimum and maximum. None for a sparse matrix."""
    if sparse.issparse(values):
        return None
    return np.array([values.min(axis=0), values.max(axis=0)], float)


def warn_of_extrapolation(
    names: Sequence[str],
    training_range: Floats,
    values: Matrixlike,
    columns: Ints,
    evaluator: VariableEvaluator,
) -> None:
    """Warn once if any of `columns` has values far outside its training range."""
    if sparse.issparse(values):
        return
    low, high = training_range[:, columns]
    margin = _MARGIN * (high - low)
    used = values if len(columns) == values.shape[1] else values[:, columns]
    is_far = (used < low - margin) | (used > high + margin)
    if not is_far.any():
        return
    is_far[evaluator.invalid] = False  # these rows hold placeholders, and get no prediction
    if not len(far_columns := np.flatnonzero(is_far.any(axis=0))):
        return
    first, *others = far_columns.tolist()
    far_values = used[is_far[:, first], first]
    other_names = format_values(names[columns[index]] for index in others) if others else ""
    warn(
        f"{names[columns[first]]!r} is far outside its training range, {to_label(low[first])} to "
        f"{to_label(high[first])}, in {format_count(len(far_values))}: "
        f"{format_values(map(to_label, np.unique(far_values)[:6]))}. Its slope is extrapolated "
        "there." + f" The same holds for {other_names}." * bool(others),
        DataWarning,
    )
