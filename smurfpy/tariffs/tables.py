"""Lay out rating factors as frames, and frames as tables for reading."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from smurfpy.arrays import Bools
from smurfpy.data.column import to_label
from smurfpy.design.factors import MISSING_LABEL
from smurfpy.estimation.totals import divide_totals, is_amount
from smurfpy.families.family import Family
from smurfpy.inference.critical_values import compute_critical_value
from smurfpy.report.frames import format_frame
from smurfpy.report.summary import SummaryTable
from smurfpy.tariffs.rating import (
    ERROR,
    Curve,
    Detail,
    Fields,
    Rating,
    Slopes,
    Steps,
    get_lookup_name,
)

_CONDITIONS = ("variable", "match", "level", "low", "high")
_TEXT = ("factor", "band", "variable", "match", "level", "number", "definition")
# A row dominates a band if it has these shares of the band's total and of the factor's.
_MIN_BAND_SHARE, _MIN_FACTOR_SHARE = 0.3, 0.01
_MAX_DOMINATED_BANDS = 5
ABRIDGED_LABEL = re.compile(r" and \d+ more|^\d+ cells from ")
_SLOPES = ("number", "slope", "origin")
_RELATIVITIES = ("relativity", "penalised", "refitted", "lower", "upper")
_STATISTICS = ("exposure", "claims", "observed", "fitted", "ratio", *_RELATIVITIES[1:])


def make_tariff_frame(
    ratings: Sequence[Rating], detail: Detail, coverage: float, df: float = np.inf
) -> pd.DataFrame:
    """The rows of all `ratings`."""
    critical_value = compute_critical_value(coverage, df)
    parts = [_make_columns(rating, detail, critical_value) for rating in ratings]
    if detail == "rule":
        extras = map(_make_off_curve_rules, ratings)
        parts = [part for pair in zip(parts, extras, strict=True) for part in pair if part]
    present = dict.fromkeys(name for part in parts for name in part)
    conditions = _CONDITIONS[3:] if detail == "band" else _CONDITIONS
    extra_conditions = [name for name in present if name.rpartition("_")[0] in _CONDITIONS]
    slopes = _SLOPES * ("slope" in present or detail == "rule")
    names = ["factor", "band", *conditions, *extra_conditions, "relativity", *slopes, *_STATISTICS]
    names += ["definition"] * ("definition" in present)
    columns = {}
    for name in names if parts else ():
        kind = object if name.partition("_")[0] in _TEXT else float
        pieces = (
            np.broadcast_to(np.asarray(part.get(name), kind), len(part["band"])) for part in parts
        )
        columns[name] = np.concatenate(list(pieces))
    return pd.DataFrame(columns, columns=names)


def _make_columns(rating: Rating, detail: Detail, critical_value: float) -> Fields:
    fields, entries, totals = rating.tabulate(detail)
    used, penalised, refitted, error = rating.estimates[entries].T
    if isinstance(rating, Steps) and detail != "level":
        is_mixed = _find_mixed_bands(rating)[rating.bands[entries]]
        penalised, refitted, error = np.where(is_mixed, np.nan, [penalised, refitted, error])
    exposure, observed, fitted = totals.T
    error = np.where((error == 0) & (refitted != 0), np.nan, error)  # fixed, not estimated
    with np.errstate(over="ignore"):
        half_width = critical_value * error
        logs = used, penalised, refitted, refitted - half_width, refitted + half_width
        fields |= dict(zip(_RELATIVITIES, np.exp(logs), strict=True))
    fields["relativity"] = rating.relativities[entries]
    if detail == "rule" and (codes := [v.definition for v in rating.variables if v.code]):
        fields["definition"] = ["\n".join(map(str, codes)), *[None] * len(entries)][: len(entries)]
    fields["observed"] = divide_totals(observed, exposure)
    fields["fitted"] = divide_totals(fitted, exposure)
    fields["ratio"] = divide_totals(observed, fitted)
    fields |= {"factor": rating.name, "exposure": exposure, "claims": observed}
    return fields


def _make_off_curve_rules(rating: Rating) -> Fields:
    """The special and missing values of a curve take its relativity at `origin`."""
    if not isinstance(rating, Curve) or not (rating.special or rating.has_missing):
        return {}
    levels = [*map(to_label, rating.special), *[None] * rating.has_missing]
    return {
        "factor": rating.name,
        "band": [MISSING_LABEL if level is None else f"{level} (special)" for level in levels],
        "variable": get_lookup_name(rating.variable),
        "match": ["missing" if level is None else "special" for level in levels],
        "level": levels,
        "relativity": np.exp(np.interp(rating.fill_value, rating.knots, rating.values)),
        "origin": rating.fill_value,
    }


def _find_mixed_bands(steps: Steps) -> Bools:
    """The bands that an edit made from cells that the fits price differently."""
    fits = np.nan_to_num(steps.estimates[:, 1:ERROR])
    first = np.unique(steps.bands, return_index=True)[1]
    return np.bincount(steps.bands, (fits != fits[first[steps.bands]]).any(axis=1)) > 0


def make_rating_table(
    table: pd.DataFrame, family: Family, decimals: int | None = None
) -> SummaryTable:
    """Some rows of a tariff's table, without the columns that only a rating engine needs."""
    shown = table.drop(columns=["low", "high", *_SLOPES], errors="ignore")
    if (family.power or 0) >= 2:  # a severity, whose weights are the claims
        shown = shown.rename(columns={"exposure": "weight", "claims": "total"})
    shown = shown.rename(columns={"ratio": "A/E"})
    column_decimals = dict.fromkeys((*_RELATIVITIES, "A/E"), 3)
    if decimals is not None:
        column_decimals["relativity"] = decimals
    return format_frame(shown, column_decimals)


def describe_dominant_rows(ratings: Sequence[Rating], family: Family) -> list[str]:
    """A note on the bands whose observed total depends on a single row, if there are any."""
    found = []
    for rating in ratings if is_amount(family) else ():
        evidence = rating.get_evidence()
        bands = rating.bands if isinstance(rating, Steps) else np.arange(len(rating.values))
        totals, largest = np.bincount(bands, evidence.observed), np.zeros(bands.max() + 1)
        np.fmax.at(largest, bands, evidence.largest)
        limit = np.maximum(_MIN_BAND_SHARE * totals, _MIN_FACTOR_SHARE * np.nansum(totals))
        if len(dominated := np.flatnonzero(largest > limit).tolist()):
            labels = rating.tabulate("band")[0]["band"][isinstance(rating, Curve) :]
            found += [
                (largest[i], f"{rating.name} {labels[i]} ({largest[i] / totals[i]:.0%})")
                for i in dominated
            ]
    shown = [text for _, text in sorted(found, reverse=True)[:_MAX_DOMINATED_BANDS]]
    more = f" and {len(found) - len(shown)} more" * (len(found) > len(shown))
    note = (
        f"A single row dominates the observed total of {'; '.join(shown)}{more}. "
        "Consider capping large losses with cap_losses()."
    )
    return [note] * bool(found)


def make_notes(ratings: Sequence[Rating], coverage: float) -> list[str]:
    """The footnotes of a tariff's table."""
    notes = []
    if any((rating.estimates[:, ERROR] > 0).any() for rating in ratings):
        notes.append(
            f"lower and upper bound the refitted relativity with {100 * coverage:g}% confidence. "
            "They are conditional on the bands, and so understate the uncertainty."
        )
    if any(isinstance(rating, Curve) for rating in ratings):
        notes.append(
            "A curve's relativity is that at the start of its band, and moves geometrically to "
            "the next."
        )
    for slopes in (rating for rating in ratings if isinstance(rating, Slopes)):
        starts = zip(slopes.columns, slopes.effect.means, strict=True)
        notes += [f"{name} is measured from {start:.15g}." for name, start in starts if start]
    return notes
