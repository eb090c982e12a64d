"""Convert dates and durations to the unit and time zone that they had in training."""

import datetime
import re
from dataclasses import dataclass
from typing import Literal
from zoneinfo import ZoneInfo

import pandas as pd

from smurfpy.exceptions import DataError

type DateKind = Literal["datetime", "duration", "date", "period"]

_UTC_OFFSET = re.compile(r"UTC([-+]\d\d:\d\d(?::\d\d)?)")
_KIND_BY_INFERRED_TYPE: dict[str, DateKind] = {
    "datetime": "datetime",
    "datetime64": "datetime",
    "timedelta": "duration",
    "timedelta64": "duration",
    "date": "date",
    "period": "period",
}


@dataclass(frozen=True)
class DateType:
    """
    Attributes
    ----------
    unit : the resolution, or a period's frequency. For dates, "D" in Arrow and None as objects.
    zone : an IANA name or a fixed offset such as ``UTC+01:00``; None for naive datetimes.
    """

    kind: DateKind
    unit: str | None
    zone: str | None = None

    def __repr__(self) -> str:
        return f"{self.kind}[{', '.join(filter(None, (self.unit, self.zone)))}]"


def infer_date_type(name: str, series: pd.Series) -> DateType | None:
    """None unless the column holds datetimes, durations, dates or periods."""
    kind = _infer_kind(series)
    if kind is None:
        return None
    if kind == "date":
        return DateType(kind, "D" if isinstance(series.dtype, pd.ArrowDtype) else None)
    native = _convert_to_native(name, series, kind)
    if kind == "period":
        return DateType(kind, native.array.freqstr)
    zone = native.dt.tz if kind == "datetime" else None
    return DateType(kind, native.dt.unit, None if zone is None else _get_zone_name(name, zone))


def convert_dates(name: str, series: pd.Series, trained: DateType) -> pd.Series:
    """The same instants or durations in the type `trained`, or a `DataError`."""
    kind = _infer_kind(series)
    if series.isna().all():  # an empty or all-missing column has an arbitrary dtype
        return _create_missing_dates(len(series), trained)
    if kind is None or not (kind == trained.kind or {kind, trained.kind} == {"date", "datetime"}):
        raise DataError(
            f"{name!r} held dates in training, and now does not have their type: expected "
            f"{trained}, received {series.dtype}. Convert it with pandas.to_datetime, "
            "pandas.to_timedelta or .dt.to_period."
        )
    native = _convert_to_native(name, series, kind)
    if kind == "period":
        if native.array.freqstr != trained.unit:
            raise DataError(
                f"{name!r} was {trained} in training, and is now {native.dtype}. Convert it with "
                f".dt.asfreq({trained.unit!r})."
            )
        return native
    if kind != "duration" and (native.dt.tz is None) != (trained.zone is None):
        raise DataError(
            f"{name!r} had the time zone {trained.zone} in training, and now has {native.dt.tz}. "
            f"Convert it with .dt.tz_localize({trained.zone!r}), after checking which zone its "
            "clock times are in."
        )
    if trained.kind == "date":
        return native.dt.date.astype("date32[pyarrow]" if trained.unit else object)
    if trained.zone is not None:
        native = native.dt.tz_convert(parse_zone(trained.zone))
    try:
        return native.dt.as_unit(trained.unit)
    except (ValueError, OverflowError) as error:
        raise DataError(
            f"{name!r} has values outside the range of its training type, {trained}: {error}. "
            "Correct those rows, or fit with a coarser unit, such as .dt.as_unit('us')."
        ) from None


def parse_zone(zone: str) -> datetime.tzinfo:
    if zone == "UTC":
        return datetime.UTC
    if match := _UTC_OFFSET.fullmatch(zone):
        return datetime.datetime.strptime(match[1], "%z").tzinfo or datetime.UTC
    return ZoneInfo(zone)


def _create_missing_dates(row_count: int, trained: DateType) -> pd.Series:
    missing = pd.Series([None] * row_count, dtype=object)
    match trained.kind:
        case "date":
            return missing.astype("date32[pyarrow]" if trained.unit else object)
        case "period":
            return missing.astype(f"period[{trained.unit}]")
        case "duration":
            return missing.astype(f"timedelta64[{trained.unit}]")
    zone = None if trained.zone is None else parse_zone(trained.zone)
    return missing.astype(f"datetime64[{trained.unit}]").dt.tz_localize(zone)


def _infer_kind(series: pd.Series) -> DateKind | None:
    is_categorical = isinstance(series.dtype, pd.CategoricalDtype)
    values = series.dtype.categories if is_categorical else series
    if isinstance(values.dtype, pd.ArrowDtype) and values.dtype.kind in "Mm":
        if values.dtype.kind == "m":
            return "duration"
        return "date" if values.dtype.name.startswith("date") else "datetime"
    return _KIND_BY_INFERRED_TYPE.get(pd.api.types.infer_dtype(values))


def _convert_to_native(name: str, series: pd.Series, kind: DateKind) -> pd.Series:
    """The column in pandas' own datetime, timedelta or period dtype."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        series = series.astype(series.dtype.categories.dtype)
    if isinstance(series.dtype, pd.ArrowDtype):
        series = series.array.__arrow_array__().to_pandas()
    series = series.reset_index(drop=True)
    if not pd.api.types.is_object_dtype(series.dtype):
        return series
    try:
        if kind == "period":
            return pd.Series(pd.PeriodIndex(series))
        if kind == "duration":
            return pd.to_timedelta(series)
        zones = {getattr(value, "tzinfo", None) for value in series.dropna()}
        return pd.to_datetime(series, utc=len(zones) > 1 and None not in zones)
    except (TypeError, ValueError, OverflowError) as error:
        raise DataError(f"{name!r} cannot be converted to one {kind} dtype: {error}") from None


def _get_zone_name(name: str, zone: datetime.tzinfo) -> str:
    if key := getattr(zone, "key", None) or getattr(zone, "zone", None):  # zoneinfo, then pytz
        return str(key)
    if (offset := zone.utcoffset(None)) is not None:
        return str(datetime.timezone(offset))
    if match := re.search(r"zoneinfo/(.+)'", repr(zone)):  # dateutil exposes only its file path
        return match[1]
    raise DataError(
        f"The time zone of {name!r}, {zone!r}, has no IANA name. Convert the column, as with "
        ".dt.tz_convert('Europe/Brussels')."
    )
