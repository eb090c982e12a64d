"""One call from columns to a fitted model."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Literal

from smurfpy.arrays import ColumnLike, FamilyLike, TableLike
from smurfpy.data.observations import ROLES
from smurfpy.estimation.construction import get_caller_scope
from smurfpy.estimation.fit_state import FitState
from smurfpy.exceptions import InputError, validate_count
from smurfpy.regression.model import GLM, glm
from smurfpy.regression.results import GLMResults
from smurfpy.runtime.threads import use_thread_pool
from smurfpy.search.automatic import TermSearch
from smurfpy.search.candidates import Template, read_template


def fit_auto(
    formula: str,
    data: TableLike,
    family: FamilyLike | None = None,
    *,
    max_interactions: int | None = None,
    monotone: Mapping[str, Literal["increasing", "decreasing"]] | None = None,
    groups: ColumnLike | None = None,
    threads: int | None = None,
    progress: bool = True,
    **options: Any,
) -> GLMResults[GLM]:
    """Choose each column's term, drop columns without signal, add interactions, and fit.

    Parameters
    ----------
    formula : str
        Plain column names and ``.`` are candidates. Any other term is kept as written.
    data, family
        As for `glm`.
    max_interactions : int, optional
        The most pairs to add; 0 gives an additive model.
    monotone : dict, optional
        ``"increasing"`` or ``"decreasing"`` by column. Such a column enters no interaction.
    groups : str or array, optional
        Rows with the same value, such as one policy's years, are not independent evidence.
        A column named here is not a candidate.
    threads, progress
        As for `GLM.fit`.
    **options
        As for `glm`, such as ``exposure=``, ``missing=`` and ``unseen=``.

    Returns
    -------
    GLMResults
        ``results.model.formula`` is the chosen formula, and the summary gives the reasons.
    """
    if options.get("variables") is None:
        options["variables"] = get_caller_scope(sys._getframe(1))
    if max_interactions is not None:
        max_interactions = validate_count("max_interactions", max_interactions, minimum=0)
    if not isinstance(monotone or {}, Mapping):
        raise InputError(f"monotone must be a dict from columns to directions, not {monotone!r}.")
    reserved = groups, *map(options.get, ROLES)

    def fit_formula(text: str) -> GLMResults[GLM]:
        return glm(text, data, family, **options).fit(groups=groups, progress=progress)

    with use_thread_pool(threads):
        template = read_template(formula, data, reserved, monotone or {})
        return search_terms(template, fit_formula, groups, max_interactions, progress)


def search_terms(
    template: Template,
    fit_formula: Callable[[str], GLMResults[GLM]],
    groups: ColumnLike | None,
    max_interactions: int | None = None,
    progress: bool = False,
) -> GLMResults[GLM]:
    """The fit of the chosen formula, with the reasons as its notes."""
    latest: list[GLMResults[GLM]] = []

    def fit_state(text: str) -> FitState:
        latest.clear()  # releases the previous model's rows
        latest.append(fit_formula(text))
        return latest[0]._state

    search = TermSearch(template, fit_state, groups, max_interactions, progress)
    state = search.run()
    settings = state.settings._replace(notes=tuple(search.list_notes()))
    return replace(latest[0], _state=replace(state, settings=settings))
