"""Charts and the HTML report of a tariff, which need no fit."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from html import escape
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from smurfpy.arrays import Array
from smurfpy.plotting import maps, panels
from smurfpy.plotting.axis_scales import set_number_scale
from smurfpy.plotting.effect_plots import MAX_PANELS, prepare_axes
from smurfpy.plotting.markup import embed_plot, render_page, render_table, render_validation
from smurfpy.report import drawing
from smurfpy.report.frames import format_frame
from smurfpy.report.validation import Validation
from smurfpy.tariffs import summaries, tables
from smurfpy.tariffs.data import Edit, Peril, PricingData, SumData, collect_edits, get_perils
from smurfpy.tariffs.factor_extraction import find_rating
from smurfpy.tariffs.rating import Curve, Rating, Steps

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LABELS = 30


def plot_ratings(
    pricing: PricingData, factors: str | Sequence[str] | None, ax: "Axes | Array | None"
) -> "Axes | Array":
    """See `Tariff.plot`."""
    ratings = [
        replace(rating, name=f"{name}: {rating.name}") if name else rating
        for name, tariff, _ in get_perils(pricing)
        for rating in tariff.ratings
    ]
    if factors is not None:
        names = [factors] if isinstance(factors, str) else factors
        ratings = [ratings[find_rating(name, ratings)] for name in names]
    axes = prepare_axes(len(ratings), [rating.name for rating in ratings], ax)
    for rating, panel in zip(ratings, axes, strict=True):
        _draw_rating(pricing, rating, panel)
    return axes[0] if isinstance(factors, str) else axes


def _draw_rating(pricing: PricingData, rating: Rating, ax: "Axes") -> None:
    title = drawing.escape_mathtext(rating.display_name, 44)
    ax.set_title(title, loc="left", fontsize="medium", weight="bold")
    factors = rating.factors if isinstance(rating, Steps) else ()
    if isinstance(rating, Steps) and len(factors) == 2 and _is_drawable(rating):
        maps.draw_heat_map(ax, rating, panels.Scale(pricing.schema.family, None))
        return
    ax.set_ylabel("relativity" if pricing.link == "log" else "odds ratio")
    ax.axhline(1, color="grey", linewidth=0.6)
    drawing.style_axes(ax)
    if isinstance(rating, Curve):
        numbers = np.union1d(np.linspace(rating.knots[0], rating.knots[-1], 200), rating.knots)
        ax.plot(
            numbers, np.exp(np.interp(numbers, rating.knots, rating.values)), color=drawing.MAIN
        )
    elif len(factors) == 1 and factors[0].cuts and len(factors[0].levels) == factors[0].chain_size:
        cuts = factors[0].cuts
        margin = (cuts[-1] - cuts[0]) / len(cuts) or 1.0
        low, high = factors[0].value_range or (cuts[0], cuts[-1])
        edges = np.array(
            [low if low < cuts[0] else cuts[0] - margin, *cuts, max(high, cuts[-1] + margin)]
        )
        if (exposure := rating.totals[:, 0]).sum() > 0:
            set_number_scale(ax, edges, exposure, "auto")
            bars = panels.make_histogram(ax, edges[:-1], edges[1:], exposure)
            drawing.draw_exposure_bars(ax, *bars)
        ax.stairs(rating.relativities, edges, baseline=None, color=drawing.MAIN, linewidth=2)
    else:
        _draw_bands(rating, ax)


def _is_drawable(steps: Steps) -> bool:
    """A heat map needs the exposure, and the range of each number."""
    has_ranges = all(factor.cuts is None or factor.value_range for factor in steps.factors)
    return has_ranges and bool(np.isfinite(steps.totals[:, 0]).all())


def _draw_bands(rating: Rating, ax: "Axes") -> None:
    """A labelled mark for each band, or a ranked line if there are many."""
    fields, entries, totals = rating.tabulate("band")
    relativities, locations = rating.relativities[entries], np.arange(len(entries))
    if len(entries) > _MAX_LABELS:
        ax.plot(locations, np.sort(relativities), color=drawing.MAIN, drawstyle="steps-mid")
        ax.set_xlabel(f"{len(entries)} bands, ranked")
        return
    if np.nansum(totals[:, 0]) > 0:
        drawing.draw_exposure_bars(
            ax, locations - 0.4, locations + 0.4, np.nan_to_num(totals[:, 0])
        )
    ax.plot(locations, relativities, "s", color=drawing.MAIN)
    drawing.label_ticks(ax, fields["band"])


def render_report(pricing: PricingData, validation: Validation | None, title: str | None) -> str:
    """See `Tariff.report`."""
    perils = get_perils(pricing)
    parts = [markup for peril in perils for markup in _render_peril(pricing, peril)]
    if isinstance(pricing, SumData):
        parts[:0] = [f"<p>{escape(note)}</p>" for note in summaries.describe_loadings(pricing)]
    sections = {"Tariff": parts}
    if edits := collect_edits(pricing):
        history = pd.DataFrame(edits, columns=list(Edit._fields))
        sections["History"] = [render_table(format_frame(history), "edits")]
    if validation is not None:
        ratings = (rating for peril in perils for rating in peril.tariff.active_ratings)
        columns = list(dict.fromkeys(name for rating in ratings for name in rating.column_names))
        sections["Validation"] = list(render_validation(validation, columns[:MAX_PANELS]))
    return render_page(title or f"Tariff for {pricing.schema.response}", None, sections)


def _render_peril(pricing: PricingData, peril: Peril) -> Iterator[str]:
    tariff, prefix = peril.tariff, f"{peril.name}: " * bool(peril.name)
    cover = f", where {peril.cover}" * bool(peril.cover)
    yield f"<p><strong>{escape(prefix + summaries.describe_base(tariff) + cover)}</strong></p>"
    yield from (f"<p>{escape(note)}</p>" for note in summaries.make_tariff_notes(tariff))
    for index, rating in enumerate(tariff.ratings):
        yield f"<h3>{escape(prefix + rating.display_name)}</h3>"
        if index < MAX_PANELS:
            yield embed_plot(partial(_draw_rating, pricing, rating), f"The effect of {rating.name}")
        bands = tables.make_tariff_frame(
            [rating], "band", tariff.coverage, tariff.interval_df
        ).drop(columns="factor")
        yield render_table(tables.make_rating_table(bands, tariff.schema.family), "bands")
        if isinstance(rating, Steps) and any(map(tables.ABRIDGED_LABEL.search, rating.labels)):
            rules = tables.make_tariff_frame([rating], "rule", tariff.coverage)
            shown = rules.filter(regex=r"^(band|level|low|high)(_\d)?$|^relativity$")
            yield render_table(format_frame(shown), "rows that make up these bands", 0)
