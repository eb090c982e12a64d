"""A tariff's rules as a frame, CSV and JSON. Numbers keep every digit, and text stays text."""

import json
from collections.abc import Mapping
from os import PathLike

import numpy as np
import pandas as pd

from smurfpy.report.summary import escape_spreadsheet
from smurfpy.runtime.files import write_file
from smurfpy.tariffs import tables
from smurfpy.tariffs.data import (
    Adjustments,
    PricingData,
    SumData,
    TariffData,
    collect_edits,
    get_perils,
)
from smurfpy.tariffs.rating import Rating

BASE_LABELS = {"log": "Base rate", "logit": "Base odds"}
LOADING, COVER_PREFIX = "Loading", "only where "
BASE_ATTRIBUTE = "base_rows"  # the key in `DataFrame.attrs`
_JSON_FORMAT, _JSON_VERSION = "smurfpy tariff rules", 1

type Row = dict[str, object]


def make_base_rows(pricing: PricingData) -> list[Row]:
    """For each peril, the row with its base rate and its metadata."""
    from smurfpy.tariffs.metadata import write_metadata

    rows = []
    for index, (name, tariff, cover) in enumerate(get_perils(pricing)):
        row: Row = {"peril": name, "cover": cover} if name else {}
        row |= {"factor": BASE_LABELS[tariff.link], "relativity": tariff.base_rate}
        row["band"] = describe_multipliers(tariff.schema.inputs)
        row["metadata"] = write_metadata(tariff, pricing.edits if name and not index else ())
        rows.append(row)
    return rows


def make_rules(pricing: PricingData) -> pd.DataFrame:
    """The loadings, as rules without a condition, and then the rules of each factor."""
    frames = [_make_loading_rules(pricing)]
    if isinstance(pricing, SumData):
        frames[:0] = [make_rules(part.tariff).assign(peril=part.name) for part in pricing.parts]
        columns = ["peril", *max((frame.columns for frame in frames), key=len)]
    else:
        frames.append(
            tables.make_tariff_frame(
                pricing.rule_ratings, "rule", pricing.coverage, pricing.interval_df
            )
        )
        columns = list(frames[-1])
    columns = list(dict.fromkeys([*columns, *(name for frame in frames for name in frame)]))
    frames = [frame for frame in frames if len(frame)] or frames
    return pd.concat(frames, ignore_index=True).reindex(columns=columns)


def _make_loading_rules(pricing: Adjustments) -> pd.DataFrame:
    rows = [(LOADING, *item) for item in pricing.loading_items]
    return pd.DataFrame(rows, columns=["factor", "band", "relativity"])


def write_csv(pricing: PricingData, path: str | PathLike[str] | None) -> str | None:
    rules, bases = make_rules(pricing), make_base_rows(pricing)
    columns = [*rules, *(name for name in bases[0] if name not in rules)]
    rows = [[base.get(name) for name in columns] for base in bases]
    rows += make_cells(rules.reindex(columns=columns))
    cells = [list(map(_escape_csv_cell, row)) for row in rows]
    text: str = pd.DataFrame(cells, None, columns, object).to_csv(index=False)
    # Without a byte-order mark, Excel decodes the file in the system code page.
    return _write_text(text, path, "utf-8-sig")


def write_json(pricing: PricingData, path: str | PathLike[str] | None) -> str | None:
    """docs/tariff.schema.json is the schema."""
    inputs = pricing.schema.inputs
    document: Row = {"format": _JSON_FORMAT, "version": _JSON_VERSION, "link": pricing.link}
    document |= {role: inputs[role] or role for role in ("exposure", "offset") if role in inputs}
    if isinstance(pricing, SumData):
        document["loadings"] = _list_loadings(pricing)
        document["perils"] = [
            {"name": name, "cover": cover, **_describe_tariff(tariff)}
            for name, tariff, cover in pricing.parts
        ]
    else:
        document |= _describe_tariff(pricing)
    document["history"] = [edit._asdict() for edit in collect_edits(pricing)]
    return _write_text(json.dumps(document, allow_nan=False) + "\n", path, "ascii")


def _list_loadings(pricing: Adjustments) -> list[Row]:
    return [{"name": name, "multiplier": multiplier} for name, multiplier in pricing.loading_items]


def _describe_tariff(tariff: TariffData) -> Row:
    factors = list(map(_describe_factor, tariff.rule_ratings))
    return {"base_rate": tariff.base_rate, "loadings": _list_loadings(tariff), "factors": factors}


def _describe_factor(rating: Rating) -> Row:
    table, rules = tables.make_tariff_frame([rating], "rule", 0.95), []
    suffixes = [name.removeprefix("match") for name in table if name.startswith("match")]
    keys = {"range": ("low", "high"), "level": ("level",), "special": ("level",)}
    for cells in make_cells(table):
        row = dict(zip(table.columns, cells, strict=True))
        rule = {"band": row["band"], "relativity": row["relativity"]}
        rule["conditions"] = [
            {key: row[key + suffix] for key in ("variable", "match", *keys.get(str(match), ()))}
            for suffix in suffixes
            if (match := row["match" + suffix])
        ]
        rules.append(rule | {k: row[k] for k in ("number", "slope", "origin") if row["number"]})
    definitions = {v.name: v.definition for v in rating.variables if v.code}
    return {"name": rating.name, "definitions": definitions, "rules": rules}


def _write_text(text: str, path: str | PathLike[str] | None, encoding: str) -> str | None:
    if path is None:
        return text
    write_file(path, text.encode(encoding))
    return None


def describe_multipliers(inputs: Mapping[str, str | None]) -> str:
    """Describe the exposure and offset that multiply the rate."""
    forms = {"exposure": "times {}", "offset": "times exp({})"}
    return ", ".join(form.format(inputs[r] or r) for r, form in forms.items() if r in inputs)


def make_cells(table: pd.DataFrame) -> list[list[object]]:
    """Numbers and text, with None for what is absent or unbounded."""

    def convert_cell(value: object) -> object:
        if isinstance(value, float):
            return value if np.isfinite(value) else None
        return value if value is None or isinstance(value, int) else str(value)

    return [list(map(convert_cell, row)) for row in table.to_numpy(object).tolist()]


def _escape_csv_cell(value: object) -> object:
    """Text that starts with an apostrophe gets one too, so that a reader always drops one."""
    if not isinstance(value, str):
        return value
    return "'" + value if value.startswith("'") else escape_spreadsheet(value)
