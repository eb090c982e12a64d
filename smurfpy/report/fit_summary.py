"""Lay out the summary of a penalised fit or of its refit."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from smurfpy.arrays import Floats
from smurfpy.design.design import get_link_sign
from smurfpy.design.terms.prior import PriorTerm
from smurfpy.design.terms.term import PenalisedTerm
from smurfpy.estimation.bands import Bands
from smurfpy.estimation.fit_state import FitState
from smurfpy.estimation.inference_options import InferenceOptions
from smurfpy.exceptions import format_count, format_values
from smurfpy.inference.significance_table import make_significance_table
from smurfpy.report.summary import Summary, SummaryTable, format_number, make_header_table

_MAX_DROPPED_ROWS = 20
_MAX_PRIOR_ROWS = 12  # a larger table is summarised by its variances
_MAX_NAMED_TIES = 30
_MAX_SHOWN_TERMS = 30


@dataclass(frozen=True, repr=False, eq=False)
class FrameSummary:
    """What `summary2()` returns. It prints as `summary()` does.

    Attributes
    ----------
    tables : list of DataFrame
        The fit's statistics as text, and a row of numbers for each of `params`.
    """

    tables: list[pd.DataFrame]
    _summary: Summary

    def as_text(self) -> str:
        """The summary as plain text."""
        return self._summary.as_text()

    def as_html(self) -> str:
        """The summary as an HTML fragment."""
        return self._summary.as_html()

    def as_latex(self) -> str:
        """The summary as a LaTeX fragment."""
        return self._summary.as_latex()

    __str__ = __repr__ = as_text
    _repr_html_ = as_html


def summarise_fit(state: FitState, alpha: float = 0.05) -> Summary:
    """The summary of a penalised fit, or that of a refit with its standard errors."""
    if _shows_standard_errors(state):
        table = make_significance_table(state, alpha)
        table.loc[~(table["std err"] > 0), "std err":] = np.nan
        title = "Re-estimated GLM Results" if state.is_refit else "GLM Results"
        notes = [*_list_inference_notes(state), *_list_refit_notes(state)]
    else:
        title, notes, table = "Penalised GLM Results", [], state.params.to_frame("coef")
        if state.specification.family.has_log_link:
            table["exp(coef)"] = np.exp(table["coef"])
    return _make_summary(state, title, list(table), table.to_numpy(), notes)


def summarise_in_frames(state: FitState, alpha: float) -> FrameSummary:
    summary, table = summarise_fit(state, alpha), state.params.to_frame("coef")
    if _shows_standard_errors(state):
        table = make_significance_table(state, alpha)
    table = table.rename(columns={"coef": "Coef.", "std err": "Std.Err."})
    return FrameSummary([pd.DataFrame(summary.tables[0].cells), table], summary)


def _shows_standard_errors(state: FitState) -> bool:
    """A fit at alpha 0 shares its refit's; with shrunk terms it shows them only on request."""
    if state.is_refit:
        return True
    if state.alpha or state.convergence.status or not (state.training or state.saved_refit):
        return False
    is_requested = state.settings.inference != InferenceOptions()
    is_plain = all(term.is_unpenalised for term in state.specification.design.terms)
    return is_requested or (is_plain and state.has_small_refit)


def _list_inference_notes(state: FitState) -> list[str]:
    options, notes = state.settings.inference, []
    if options.group_count:
        groups = format_count(options.group_count, "group")
        notes.append(f"Covariance type: cluster, robust to correlation within each of {groups}.")
    elif options.cov_type != "nonrobust":
        notes.append(f"Covariance type: {options.cov_type}, robust to a misspecified variance.")
    if options.use_t:
        notes.append(
            f"Tests and intervals use t with {state.inference_df:.10g} degrees of freedom."
        )
    return notes


def make_term_table(state: FitState) -> SummaryTable:
    """What became of each term. It reads no training rows."""
    design, sizes, rows = state.specification.design, _format_sizes(state), []
    for bands in state.bands:
        if id(bands.term) in sizes:
            sizes[id(bands.term)] += f" of {len(bands.cell_values)} levels"
    for term, column_slice in design.term_slices[:_MAX_SHOWN_TERMS]:
        nonzero_count = np.count_nonzero(state.coefficients[column_slice])
        size = sizes.get(id(term), f"{nonzero_count} of {format_count(term.size, 'column')}")
        rows.append([term.label, size if nonzero_count else "dropped"])
    if hidden_count := len(design.terms) - len(rows):
        rows.append([f"and {format_count(hidden_count, 'more term')}", ""])
    return SummaryTable(rows, ["term", "fitted as"], "ll")


def _format_sizes(state: FitState) -> dict[int, str]:
    """The number of bands or pieces of each term that merges columns, by the term's id."""
    merged = (bands for bands in state.bands if bands.term.neighbours() is not None)
    sizes = {id(bands.term): format_count(len(bands.values), "band") for bands in merged}
    return sizes | {id(p.term): format_count(len(p.slopes), "piece") for p in state.pieces}


def _make_summary(
    state: FitState, title: str, headers: list[str], values: Floats, notes: list[str]
) -> Summary:
    """`values` has a row for each of `params`; the table shows one row for each band."""
    design = state.specification.design
    table = np.full((design.column_count, len(headers)), np.nan)
    table[:, 0] = 0.0
    table[design.reported] = values
    names, hidden = _list_rows(state)
    rows = [
        [name, count, *map(_format_cell, headers, table[column], strict=True)]
        for name, count, column in names
    ]
    body = SummaryTable(rows, ["", "rows", *headers], "l" + "r" * (len(headers) + 1))
    notes = [*_list_notes(state), *notes]
    if hidden:
        notes.append(f"{format_count(hidden, 'column')} with a coefficient of 0 are not shown.")
    tables = [_make_header(state), body]
    if components := state.statistics.variance_components:
        cells = [[c.term, c.component, f"{c.variance:.4g}", f"{c.edf:.2f}"] for c in components]
        tables.append(SummaryTable(cells, ["term", "component", "variance", "edf"], "llrr"))
    return Summary(title, tables, notes)


def _format_cell(header: str, value: float) -> str:
    if header.startswith("P>") and not np.isnan(value):
        return f"{value:.3f}"
    return format_number(value, 3 if header in ("z", "t") else 4)


def _make_header(state: FitState) -> SummaryTable:
    specification, convergence, statistics = (
        state.specification,
        state.convergence,
        state.statistics,
    )
    left = [
        ("Dep. Variable", specification.response),
        ("Model Family", str(specification.family)),
        ("Link Function", specification.family.link_name),
        ("Alpha", f"{state.alpha:.6g}"),
        ("Penalty weights", state.settings.penalty_weights),
        (
            "Converged",
            "yes" if not state.convergence.status else f"NO (status {convergence.status})",
        ),
        ("No. Iterations", str(convergence.iterations)),
        ("Objective", f"{statistics.objective:.10g}"),
    ]
    right = [
        ("No. Observations", f"{statistics.nobs:.10g}"),
        ("Effective df", f"{statistics.edf:.5g}"),
        ("Scale", format_number(statistics.scale)),
        ("Log-Likelihood", format_number(statistics.llf, 2)),
        ("Deviance", format_number(statistics.deviance, 2)),
        ("Null Deviance", format_number(statistics.null_deviance, 2)),
        ("AIC", format_number(statistics.aic, 2)),
        ("BIC", format_number(statistics.bic, 2)),
    ]
    return make_header_table(left, right)


def _list_rows(state: FitState) -> tuple[list[tuple[str, str, int]], int]:
    """Each row's name, row count and column; and how many dropped columns have no row."""
    design, coefficients = state.specification.design, state.coefficients
    bands = {effect_bands.effect_index: effect_bands for effect_bands in state.bands}
    curves = {curve.effect_index: curve for curve in state.pieces}
    rows = [("Intercept", "", 0)] * design.has_intercept
    dropped = set()
    for effect_index, (term, effect, column_slice) in enumerate(design.effects):
        if isinstance(term, PriorTerm) and term.size > _MAX_PRIOR_ROWS:
            continue
        if effect_index in bands and _shows_bands(bands[effect_index]):
            effect_bands = bands[effect_index]
            counts = effect_bands.total(state.totals.cells[effect_index][:, 0])
            columns = column_slice.start + effect_bands.first_cells
            rows += [
                (f"{effect.name}[{label}]", f"{count:.10g}", int(column))
                for label, count, column in zip(effect_bands.labels, counts, columns, strict=True)
            ]
            continue
        if effect_index in curves:
            pieces = zip(
                curves[effect_index].labels, curves[effect_index].columns.tolist(), strict=True
            )
            rows += [(f"{effect.name}[{label}]", "", column) for label, column in pieces]
            continue
        for column in range(column_slice.start, column_slice.stop):
            if coefficients[column] == 0 and term.is_penalised:
                dropped.add(len(rows))
            rows.append((design.column_names[column], "", column))
    if len(dropped) <= _MAX_DROPPED_ROWS:
        return rows, 0
    return [row for index, row in enumerate(rows) if index not in dropped], len(dropped)


def _shows_bands(bands: Bands) -> bool:
    return not bands.term.is_unpenalised and len(bands.effect.names) == len(bands.cell_values)


def _list_notes(state: FitState) -> list[str]:
    settings, specification = state.settings, state.specification
    notes = (
        []
        if not state.convergence.status
        else [f"The fit did not converge: {state.convergence.message}."]
    )
    if state.selection is not None:
        notes.append(state.selection.describe())
    sizes = _format_sizes(state)
    for term in specification.design.terms:
        description = term.describe(get_link_sign(state.specification.family))
        details = [description] if description else []
        if isinstance(term, PenalisedTerm) and term.weight != 1:
            details.append(f"weight={term.weight:.4g}")
        if edf := [c.edf for c in state.statistics.variance_components if c.term == term.label]:
            details.append(f"edf {sum(edf):.2f}")
        elif term.neighbours() is not None and id(term) in sizes:
            details[-1:] = ["; ".join([*details[-1:], f"fitted as {sizes[id(term)]}"])]
        if details:
            notes.append(f"{term.label}: {', '.join(details)}.")
    notes += settings.notes
    inputs = [f"{role}: {name or 'an array'}" for role, name in specification.inputs.items()]
    notes += [f"With {', '.join(inputs)}."] * bool(inputs)
    if settings.ignored_rows:
        notes.append(f"Ignored for zero weight or exposure: {format_count(settings.ignored_rows)}.")
    if settings.dropped_rows:
        notes.append(f"Dropped for missing values: {format_count(settings.dropped_rows)}.")
    return notes


def _list_refit_notes(state: FitState) -> list[str]:
    design, estimate = state.specification.design, state.reestimation.estimate
    notes = [
        f"Standard errors and p-values are conditional on the selection made at alpha = "
        f"{state.penalised.alpha:.4g}, and so understate the uncertainty."
    ] * bool(state.penalised.alpha)
    labelled = {b.effect_index: (b, b.labels) for b in state.penalised.bands if estimate.tied}
    for effect_index, *cells in estimate.tied[:_MAX_NAMED_TIES]:
        bands, labels = labelled[effect_index]
        band, neighbour = (f"{bands.effect.name}[{labels[bands.band_of_cell[c]]}]" for c in cells)
        notes.append(
            f"{band} has no finite estimate, and is tied to {neighbour} at their "
            "penalised difference."
        )
    if (unnamed_count := len(estimate.tied) - _MAX_NAMED_TIES) > 0:
        notes.append(f"So are {format_count(unnamed_count, 'more band')}.")
    if len(estimate.fixed_columns):
        names = format_values((design.column_names[c] for c in estimate.fixed_columns), 10)
        notes.append(
            f"The rows give no single finite estimate of {names}; the penalised values are kept."
        )
    return notes
