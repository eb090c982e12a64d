"""The response, exposure, offset and weights: read, aligned and checked."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import cast

import numpy as np
import pandas as pd

from smurfpy.arrays import Bools, ColumnLike, Floats
from smurfpy.data.column import Column, to_label
from smurfpy.data.table import Table
from smurfpy.exceptions import DataError, InputError, format_count, format_values
from smurfpy.families.family import Family
from smurfpy.runtime.threads import copy_vector

ROLES = ("exposure", "offset", "var_weights", "freq_weights")
_NONNEGATIVE = "It must be 0 or more."


def align_column(role: str, values: ColumnLike, table: Table) -> Column:
    """A column of the table by name, or an array with an entry for each of its rows."""
    if isinstance(values, str):
        return Column(values, table.get_column(values))
    series: pd.Series = values
    if isinstance(series, pd.DataFrame) and series.shape[1] == 1:
        series = series.iloc[:, 0]
    is_indexed = isinstance(series, pd.Series)
    if not is_indexed:
        is_masked = np.ma.isMaskedArray(series) and series.dtype.kind in "fiub"
        array = series.astype(float).filled(np.nan) if is_masked else series
        try:
            if not isinstance(array, pd.api.extensions.ExtensionArray):
                array = np.asarray(array)
                array = array[:, 0] if array.shape[1:] == (1,) else array
            series = pd.Series(array if array.ndim else np.full(table.row_count, array), copy=False)
        except TypeError, ValueError:
            raise DataError(
                f"{role} must be a column name, or have one value for each row."
            ) from None
    elif (
        len(series) == table.row_count and table.has_index and not series.index.equals(table.index)
    ):
        raise _make_index_error(role, "the data's")
    if len(series) != table.row_count:
        raise DataError(
            f"{role} has {format_count(len(series))}, but the data have {table.row_count}."
        )
    return Column(role, series, is_indexed)


def find_column_name(values: object, table: Table) -> str | None:
    """`values` if it is a name, or the name of a Series that equals that column of the table."""
    if isinstance(values, str):
        return values
    name = getattr(values, "name", None)
    if (
        name is None
        or str(name) not in table
        or np.shape(cast("Floats", values)) != (table.row_count,)
    ):
        return None
    given, column = (pd.Series(np.asarray(v)) for v in (values, table.get_column(str(name))))
    return str(name) if given.equals(column) else None


def find_column_names(inputs: Iterable[object], table: Table) -> list[str]:
    return [name for values in inputs if (name := find_column_name(values, table)) is not None]


def _make_index_error(name: str, other: str) -> DataError:
    return DataError(
        f"The index of {name} differs from {other}. Align it, or pass an array "
        "(.to_numpy()) if its rows are already in the data's order."
    )


def validate_rows(
    is_invalid: Bools, values: Floats, index: pd.Index, problem: str, advice: str
) -> None:
    """`problem` is a sentence up to the row count."""
    if is_invalid.any():
        rows = np.flatnonzero(is_invalid)
        examples = format_values(map(to_label, pd.unique(values[rows[:1000]])))
        index_labels = format_values(index[rows[:11]].tolist(), 10)
        raise DataError.from_rows(
            f"{problem} in ", len(rows), f" (values {examples}; index {index_labels}). {advice}"
        )


@dataclass(frozen=True)
class ObservationArrays:
    """Floats for every row of a table, NaN where missing. Absent ones are broadcast constants.

    `names` maps each supplied role to its name in messages.
    """

    y: Floats
    trials: Floats
    exposure: Floats
    offset: Floats
    var_weights: Floats
    freq_weights: Floats
    names: Mapping[str, str]

    @classmethod
    def read(
        cls,
        responses: Sequence[Column],
        arguments: Mapping[str, ColumnLike | None],
        table: Table,
        family: Family,
    ) -> ObservationArrays:
        """Read the arrays, and raise for values outside their valid range."""
        if arguments.get("exposure") is not None and not family.has_log_link:
            raise InputError(
                f"exposure needs the log link, not {family.link_name}. Use offset= for a term on "
                "the link's scale, or var_weights= for a response that is already a rate."
            )
        if len(responses) != 1 and (len(responses) != 2 or family.name != "Binomial"):
            raise InputError(
                "The model needs one response left of ~; only Binomial() takes successes + "
                "failures. For a sum write I(a + b)."
            )
        ones, index = np.broadcast_to(1.0, table.row_count), table.index
        columns = {
            r: align_column(r, v, table) for r in ROLES if (v := arguments.get(r)) is not None
        }
        arrays = dict.fromkeys(ROLES, ones) | {"offset": np.broadcast_to(0.0, table.row_count)}
        for first, second in pairwise(v for v in (*responses, *columns.values()) if v.is_indexed):
            if not first.series.index.equals(second.series.index):
                raise _make_index_error(second.name, f"that of {first.name}")
        for role, values in columns.items():
            arrays[role] = vector = _copy_as_floats(values)
            if role != "offset" and not vector.min(initial=0.0) >= 0:
                problem = f"{role} {values.name!r}" if role != values.name else role
                rows = (vector < 0) & np.isfinite(vector)
                validate_rows(rows, vector, index, f"{problem} is negative", _NONNEGATIVE)
        y, *failures = (_read_response(values, family) for values in responses)
        name, trials = " + ".join(values.name for values in responses), ones
        if failures:
            min_counts, trials = np.minimum(y, failures[0]), y + failures[0]
            problem = f"A count in {name!r} is negative"
            validate_rows(min_counts < 0, min_counts, index, problem, _NONNEGATIVE)
            with np.errstate(all="ignore"):
                y = np.where(trials == 0, 0.0, np.where(np.isinf(trials), np.nan, y / trials))
        names = {"y": name} | {role: column.name for role, column in columns.items()}
        vectors = cls(y, trials, names=names, **arrays)
        vectors._validate_response(family, index)
        return vectors

    def find_ignored_rows(self) -> Bools:
        """Rows of no weight."""
        ignored = np.zeros(len(self.y), np.bool_)
        for vector in (self.trials, self.exposure, self.var_weights, self.freq_weights):
            if vector.strides[0]:
                ignored |= vector == 0
        return ignored

    def find_missing(self) -> dict[str, Bools]:
        return {name: ~np.isfinite(getattr(self, role)) for role, name in self.names.items()}

    def _validate_response(self, family: Family, index: pd.Index) -> None:
        y, name = self.y, self.names["y"]
        present = np.isfinite(y)
        if "exposure" in self.names and not self.exposure.min(initial=1.0) > 0:
            weighted = (self.var_weights != 0) & (self.freq_weights != 0)
            validate_rows(
                (self.exposure == 0) & (y != 0) & present & weighted,
                y,
                index,
                f"{name!r} is not 0 where the exposure {self.names['exposure']!r} is 0,",
                "No claim can arise from zero exposure: correct or remove those rows.",
            )
        if family.supports(np.array([y.min(initial=np.inf), y.max(initial=-np.inf)])).all():
            return
        is_invalid = ~family.supports(y) & present & ~self.find_ignored_rows()
        advice = f"{family} needs responses {family.support}."
        validate_rows(is_invalid, y, index, f"The response {name!r} is out of range", advice)


def _copy_as_floats(values: Column) -> Floats:
    """A copy, so that later changes to the user's data change nothing."""
    dtype = values.series.dtype
    is_plain = isinstance(dtype, np.dtype) and dtype.kind in "iub"
    return copy_vector(values.series.to_numpy() if is_plain else values.read_numbers(), float)


def _read_response(values: Column, family: Family) -> Floats:
    try:
        return _copy_as_floats(values)
    except DataError as error:
        name = (
            values.name.removeprefix("C(").removesuffix(")")
            if values.name[:2] == "C("
            else values.name
        )
        name = name if name.isidentifier() or "(" in name or "`" in name else f"`{name}`"
        advice = ""
        if family.name == "Binomial" and not values.is_date and values.labels:
            advice = f" For a binary outcome write I({name} == {max(values.labels, key=str)!r})."
        raise DataError(
            f"The response {error} {family} needs responses {family.support}.{advice}"
        ) from None
