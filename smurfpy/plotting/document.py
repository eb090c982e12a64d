"""One self-contained HTML file with a fit's summary, tables and charts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from html import escape
from typing import TYPE_CHECKING

import pandas as pd

from smurfpy.arrays import TableLike
from smurfpy.estimation.fit_state import FitState
from smurfpy.exceptions import InputError
from smurfpy.formula.variables import Variable
from smurfpy.plotting import diagnostics
from smurfpy.plotting.effect_plots import MAX_PANELS, Coordinates, EffectPlotter, draw_legend
from smurfpy.plotting.markup import (
    embed_plot,
    render_actual_expected,
    render_frame,
    render_lift,
    render_page,
    render_summary,
    render_table,
)
from smurfpy.report.fit_summary import summarise_fit
from smurfpy.report.frames import format_frame
from smurfpy.report.importance import (
    MAX_VARIABLES,
    Importance,
    compute_importance,
    find_variable_columns,
)
from smurfpy.report.validation import Validation, compare
from smurfpy.tariffs import tables
from smurfpy.tariffs.factor_extraction import Bases
from smurfpy.tariffs.impact import Impact
from smurfpy.tariffs.rating import Rating, Slopes, Steps
from smurfpy.tariffs.tariff import Tariff

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RESIDUAL_BINS = 50


def render_document(
    state: FitState,
    data: TableLike | Validation | None,
    title: str | None,
    base: Bases,
    coordinates: Coordinates,
    options: Mapping[str, object],
    tariff: Tariff | None = None,
    importance: Importance | None = None,
    impact: Impact | None = None,
) -> str:
    """See `GLMResults.report`."""
    for name, value, expected in (
        ("tariff", tariff, Tariff),
        ("importance", importance, Importance),
        ("impact", impact, Impact),
    ):
        if not isinstance(value, expected | None):
            raise InputError(
                f"{name} must be a smurfpy.{expected.__name__}, not {type(value).__name__}."
            )
    validation, scores = _validate_models(state, tariff, data, options)
    specification, plotter = state.specification, EffectPlotter(state, base, coordinates)
    variable_count = len(find_variable_columns(specification.design))
    if importance is None and state.training is not None and 0 < variable_count <= MAX_VARIABLES:
        importance = compute_importance(state)
    sections: dict[str, Iterable[str]] = {}
    if validation is not None:
        # These would push the table past the page's width, and follow from the others.
        scores = scores.drop(columns=["mean_deviance", "normalised_gini"], errors="ignore")
        sections["Accuracy"] = [
            render_table(format_frame(scores), "totals"),
            *render_lift(validation),
        ]
    if importance is not None:
        sections["Importance"] = _render_importance(importance)
    fitted_tariff = None
    if tariff is not None:
        sections["Tariff"] = render_summary(tariff.summary(), "bands")
        sections["Edits"] = [_render_history(tariff)]
    elif specification.family.has_log_link:
        fitted_tariff = Tariff._from_state(state, base)
        sections["Tariff"] = _render_factors(state, plotter, fitted_tariff)
    if impact is not None:
        totals = render_table(format_frame(impact.summary().to_frame().T), "totals")
        sections["Impact"] = [totals, embed_plot(impact.plot, "The changes in premium")]
    if fitted_tariff is None:
        sections["Effects"] = _render_factors(state, plotter, None)
    if validation is not None:
        variables = (v for r in plotter.extractor.ratings for v in _get_plotted_variables(r))
        columns = list(dict.fromkeys(name for v in variables for name in v.columns))
        sections["Validation"] = render_actual_expected(validation, columns[:MAX_PANELS])
    sections["Summary"] = render_summary(summarise_fit(state))
    sections["Diagnostics"] = _render_diagnostics(state)
    title = title or f"Model of {specification.response}"
    return render_page(title, specification.formula, sections)


def _validate_models(
    state: FitState,
    tariff: Tariff | None,
    data: TableLike | Validation | None,
    options: Mapping[str, object],
) -> tuple[Validation | None, pd.DataFrame]:
    """The fit's validation, and a row of scores for the fit and for any tariff."""
    if options and (data is None or isinstance(data, Validation)):
        raise InputError(
            f"{next(iter(options))}= is no option of report() without a table in data=."
        )
    if data is None:
        return None, pd.DataFrame()
    if isinstance(data, Validation):  # its rows may be the tariff's own training rows
        return data, data.summary().to_frame().T
    validation = Validation._from_model(state, data, **options)
    if tariff is None:
        return validation, validation.summary().to_frame().T
    scores = compare({"model": validation, "tariff": tariff}, data, **options)
    return validation, scores.drop(columns="edf").reset_index(names="")


def _render_importance(importance: Importance) -> Iterator[str]:
    yield '<div class="pair">'
    for column in importance.table.columns.drop("se", "ignore"):
        draw = partial(importance._draw_measure, column)
        yield embed_plot(draw, f"Each variable's {column}", importance._plot_height)
    yield "</div>"
    yield render_frame(importance.table, "variables", 0)


def _render_history(tariff: Tariff) -> str:
    if tariff.history.empty:
        return "<p>The tariff has not been edited.</p>"
    return render_table(format_frame(tariff.history), "edits")


def _render_factors(
    state: FitState, plotter: EffectPlotter, tariff: Tariff | None
) -> Iterator[str]:
    """Each factor's chart, and its table in the fit's own `tariff`."""
    if tariff is not None:
        yield f"<p>The base rate is <strong>{tariff.base_rate:.6g}</strong>.</p>"
        notes = tables.make_notes(plotter.extractor.ratings, 0.95)
        yield from (f"<p>{escape(note)}</p>" for note in notes)
    for index, rating in enumerate(plotter.extractor.ratings):
        yield f"<h3>{escape(rating.name)}</h3>"
        if index < MAX_PANELS:
            yield embed_plot(partial(_draw_panel, plotter, index), f"The effect of {rating.name}")
        if tariff is None:
            continue
        bands = tariff[rating.name].reset_index()
        yield render_table(tables.make_rating_table(bands, state.specification.family), "bands")
        if isinstance(rating, Steps) and any(map(_is_abridged, rating.labels)):
            rules = tables.make_tariff_frame([rating], "rule", 0.95).dropna(axis=1, how="all")
            shown = rules.filter(regex=r"^(band|level|low|high)(_\d)?$|^relativity$")
            yield render_table(format_frame(shown), "rows that make up these bands", 0)


def _is_abridged(label: str) -> bool:
    return label.endswith(" more") or " cells from " in label


def _draw_panel(plotter: EffectPlotter, index: int, ax: "Axes") -> None:
    plotter.draw(index, ax)
    ax.set_title("", loc="left")
    draw_legend([ax])


def _render_diagnostics(state: FitState) -> Iterator[str]:
    yield '<div class="pair">'
    if state.selection is not None:
        yield embed_plot(state.selection.plot, "The score of each alpha")
    if state.training is not None:
        draw = partial(diagnostics.plot_residuals, state, "grouped", _RESIDUAL_BINS)
        yield embed_plot(draw, "Grouped residuals")
    yield embed_plot(partial(diagnostics.plot_convergence, state.convergence), "Convergence")
    yield "</div>"


def _get_plotted_variables(rating: Rating) -> Sequence[Variable]:
    return rating.effect.variables if isinstance(rating, Slopes) else rating.variables
