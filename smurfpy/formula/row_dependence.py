"""Detect code whose value for a row depends on the other rows, which would misprice new data."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from smurfpy.arrays import Ints
from smurfpy.data.column import Column
from smurfpy.data.table import Table
from smurfpy.exceptions import DataError, FormulaError
from smurfpy.formula.variables import Variable

_MAX_SUBSET_ROWS = 2_000


def validate_row_independence(
    variable: Variable, table: Table, full_result: Column | pd.DataFrame
) -> None:
    """Raise unless `variable` on subsets of `table` reproduces `full_result`."""
    for rows in filter(len, _select_subsets(variable, table, full_result)):
        try:
            is_equal = _is_equal_on_rows(full_result, variable.evaluate(table.take(rows)), rows)
        except DataError, FormulaError:
            is_equal = False
        if not is_equal:
            raise FormulaError(
                f"{variable.name} gives a row a value that depends on the other rows, so new "
                "data would be scored wrongly. Compute it as a column first, give explicit "
                "edges, or use the stateful fused(x, bins=), center(x) or scale(x)."
            )


def _select_subsets(
    variable: Variable, table: Table, full_result: Column | pd.DataFrame
) -> Iterator[Ints]:
    """Typical rows, then extreme rows: capping and outlier rules change only the latter."""
    sample = np.linspace(table.row_count - 1, 0, 7).astype(int)
    output = full_result.series if isinstance(full_result, Column) else full_result.iloc[:, 0]
    yield from (sample[1:-1], sample[-1:])
    yield np.flatnonzero(~output.iloc[:10_000].astype(object).duplicated().to_numpy())[1:2]
    if variable.is_elementwise:
        return
    for name in variable.columns:
        yield from (rows[:1] for rows in _find_extreme_rows(Column(name, table.get_column(name))))
    for rows in _find_extreme_rows(Column(variable.name, output)):
        yield from (rows[:1], rows[-1:], rows[:_MAX_SUBSET_ROWS])
    yield np.arange(table.row_count)[:: -max(2, table.row_count // _MAX_SUBSET_ROWS)]


def _find_extreme_rows(values: Column) -> list[Ints]:
    """The rows at the minimum and at the maximum; for labels, of the level's row count."""
    is_present = ~values.find_missing()
    if not is_present.any():
        return []
    if values.is_date:
        keys = pd.factorize(values.series, sort=True)[0]
    elif values.kind in ("number", "boolean"):
        keys = values.read_numbers()
    else:
        try:
            codes = values.distinct[0].astype(np.intp) + 1
        except DataError:  # unhashable values, such as lists, have no levels
            return []
        keys = np.bincount(codes)[codes]
    present = keys[is_present]
    return [np.flatnonzero(is_present & (keys == end)) for end in (present.min(), present.max())]


def _is_equal_on_rows(
    full_result: Column | pd.DataFrame, subset_result: Column | pd.DataFrame, rows: Ints
) -> bool:
    full, subset = (v.series if isinstance(v, Column) else v for v in (full_result, subset_result))
    expected, actual = full.iloc[rows].to_numpy(), subset.to_numpy()
    if expected.shape != actual.shape:
        return False
    if expected.dtype.kind == actual.dtype.kind == "f":
        size = np.abs(expected[np.isfinite(expected)]).max(initial=0.0)
        return bool(np.allclose(expected, actual, rtol=1e-9, atol=1e-12 * size, equal_nan=True))
    pairs = zip(expected.ravel(), actual.ravel(), strict=True)
    return all(pd.isna(a) == pd.isna(b) and (pd.isna(a) or a == b) for a, b in pairs)
