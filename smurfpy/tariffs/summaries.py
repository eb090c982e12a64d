"""A tariff or a sum as tables for reading."""

import pandas as pd

from smurfpy.report.frames import format_frame
from smurfpy.report.summary import Summary, SummaryTable
from smurfpy.tariffs import tables
from smurfpy.tariffs.data import Adjustments, PricingData, TariffData


def summarise_pricing(pricing: PricingData) -> Summary:
    if isinstance(pricing, TariffData):
        title = f"Tariff for {pricing.schema.response}: {describe_base(pricing)}"
        return Summary(title, [_make_table(pricing)], make_tariff_notes(pricing))
    perils = pd.DataFrame(
        [(p.name, f"{p.tariff.base_rate:.6g}", p.cover or "all rows") for p in pricing.parts],
        columns=["peril", "base rate", "cover"],
    )
    parts = [format_frame(perils), *(_make_table(p.tariff, f"{p.name}: ") for p in pricing.parts)]
    notes = [f"{p.name}: {note}" for p in pricing.parts for note in make_tariff_notes(p.tariff)]
    return Summary(
        f"Tariff for {pricing.schema.response}", parts, describe_loadings(pricing) + notes
    )


def describe_base(tariff: TariffData) -> str:
    return f"base {'rate' if tariff.link == 'log' else 'odds'} {tariff.base_rate:.6g}"


def describe_loadings(pricing: Adjustments) -> list[str]:
    items = [f"{name} {multiplier:.6g}" for name, multiplier in pricing.loading_items]
    return [f"Loadings multiply every rate: {', '.join(items)}."] * bool(items)


def make_tariff_notes(tariff: TariffData) -> list[str]:
    return [
        *describe_loadings(tariff),
        *["The relativities are odds ratios."] * (tariff.link == "logit"),
        *tables.make_notes(tariff.ratings, tariff.coverage),
        *tables.describe_dominant_rows(tariff.ratings, tariff.schema.family),
    ]


def _make_table(tariff: TariffData, prefix: str = "") -> SummaryTable:
    table = tables.make_tariff_frame(tariff.ratings, "band", tariff.coverage, tariff.interval_df)
    table["factor"] = (prefix + table["factor"]).mask(table["factor"].duplicated(), "")
    decimals = tariff.decimals
    if decimals is not None:
        counts = (rating.count_decimals(decimals).max(initial=0) for rating in tariff.ratings)
        decimals = int(max([decimals, *counts]))
    return tables.make_rating_table(table, tariff.schema.family, decimals)
