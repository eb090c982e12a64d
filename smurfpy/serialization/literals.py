"""User-supplied values: levels, a formula's constants, and the states of its transforms."""

import datetime
from collections.abc import Callable
from functools import partial
from math import isfinite
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from smurfpy.serialization.schema import (
    ANY_NUMBER,
    FLAG,
    INTEGER,
    TEXT,
    Codec,
    Fields,
    Functions,
    Schema,
    SchemaError,
    make_array,
    make_choice,
    make_dynamic,
    make_mapping,
    make_nullable,
    make_record,
    make_sequence,
    make_union,
    validate_condition,
)


def _write_literal(value: object, functions: Functions) -> object:
    """JSON's values represent themselves, and others are objects with a ``type``."""
    if isinstance(value, np.datetime64):
        value = pd.Timestamp(value)
    elif isinstance(value, np.timedelta64):
        value = pd.Timedelta(value)
    elif isinstance(value, np.generic):
        value = value.item()
    if _is_native(value):
        return value
    if type(value) is list:
        return [_write_literal(item, functions) for item in value]
    return _TAGGED.write(value, functions)


def _read_literal(node: object, functions: Functions) -> object:
    if _is_native(node):
        return node
    if isinstance(node, list):
        return [_read_literal(item, functions) for item in node]
    try:
        return _TAGGED.read(node, functions)
    except (TypeError, OverflowError, KeyError, OSError) as error:  # pydantic reports ValueError
        raise SchemaError(f"the literal is not valid: {error}") from None


def _is_native(value: object) -> bool:
    return isfinite(value) if type(value) is float else type(value) in (type(None), bool, int, str)


def _wrap[Node, Value](
    schema: Schema, build: Callable[[Node], Value], split: Callable[[Value], object]
) -> Schema:
    return make_record(
        {"value": schema}, lambda value: build(value), split=lambda v: {"value": split(v)}
    )


def _build_timestamp(value: str, zone: str | None) -> pd.Timestamp:
    datetime.datetime.fromisoformat(value)  # pandas alone would also take "now"
    time = pd.Timestamp(value)
    return time if zone is None else time.tz_convert(ZoneInfo(zone))


def _split_timestamp(time: datetime.datetime) -> Fields:
    # pytz's zones keep their name elsewhere.
    zone = getattr(time.tzinfo, "key", None) or getattr(time.tzinfo, "zone", None)
    return {"value": time.isoformat(), "zone": zone}


def _build_series(index: tuple[object, ...], values: tuple[object, ...]) -> pd.Series:
    validate_condition(len(index) == len(values), "the index and the values differ in length")
    return pd.Series(list(values), list(index))


def _get_type_name(value: object) -> str | None:
    if type(value) is np.ndarray:
        return _ARRAY_NAMES.get(value.dtype.kind, "label array" if value.ndim == 1 else None)
    return _NAMES.get(type(value))


LITERAL = make_dynamic(_read_literal, _write_literal)
_LIST = make_sequence(LITERAL)
_SIDES = make_choice("left", "right", "both", "neither")
TYPES: dict[str, tuple[type, Schema]] = {
    "number": (float, _wrap(ANY_NUMBER, float, float)),
    "tuple": (tuple, _wrap(_LIST, tuple, tuple)),
    "set": (set, _wrap(_LIST, set, lambda items: sorted(items, key=repr))),
    "dict": (dict, _wrap(make_mapping(LITERAL, LITERAL), dict, dict)),
    "bytes": (bytes, _wrap(TEXT, bytes.fromhex, bytes.hex)),
    "date": (datetime.date, _wrap(TEXT, datetime.date.fromisoformat, datetime.date.isoformat)),
    "timestamp": (
        pd.Timestamp,
        make_record(
            {"value": TEXT, "zone": make_nullable(TEXT)}, _build_timestamp, split=_split_timestamp
        ),
    ),
    "duration": (pd.Timedelta, _wrap(INTEGER, pd.Timedelta, lambda t: pd.Timedelta(t).value)),
    "period": (
        pd.Period,
        make_record(
            {"ordinal": INTEGER, "freqstr": TEXT},
            lambda ordinal, freqstr: pd.Period(ordinal=ordinal, freq=freqstr),
        ),
    ),
    "range": (
        range,
        make_record(
            dict.fromkeys(("start", "stop", "step"), INTEGER),
            lambda start, stop, step: range(start, stop, step),
        ),
    ),
    "interval": (
        pd.Interval,
        make_record({"left": LITERAL, "right": LITERAL, "closed": _SIDES}, pd.Interval),
    ),
    "series": (pd.Series, make_record({"index": _LIST, "values": _LIST}, _build_series)),
    "number array": (np.ndarray, _wrap(make_array(ANY_NUMBER, None), np.asarray, np.asarray)),
    "integer array": (np.ndarray, _wrap(make_array(INTEGER, None), np.asarray, np.asarray)),
    "flag array": (np.ndarray, _wrap(make_array(FLAG, None), np.asarray, np.asarray)),
    "label array": (np.ndarray, _wrap(_LIST, partial(np.fromiter, dtype=object), list)),
}
_NAMES = {kind: name for name, (kind, _) in TYPES.items()} | {
    frozenset: "set",
    datetime.datetime: "timestamp",
    datetime.timedelta: "duration",
}
_ARRAY_NAMES = {"f": "number array", "i": "integer array", "u": "integer array", "b": "flag array"}
_TAGGED = Codec(make_union({tag: record for tag, (_, record) in TYPES.items()}, _get_type_name))
