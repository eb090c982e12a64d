"""The schema of a GLM's `FitState`, and its consistency checks."""

import os
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, cast

import numpy as np

from smurfpy.arrays import Floats, Ints
from smurfpy.design.design import Design
from smurfpy.design.effects import CurveEffect, LevelEffect
from smurfpy.design.specification import Specification
from smurfpy.estimation.convergence import Convergence
from smurfpy.estimation.fit_state import FitState, ModelSettings, Refit
from smurfpy.estimation.inference_options import COVARIANCE_TYPES, InferenceOptions
from smurfpy.estimation.priors import VarianceComponent
from smurfpy.estimation.problem import Solution
from smurfpy.estimation.reestimation import Reestimate
from smurfpy.estimation.statistics import SavedStatistics, Statistics
from smurfpy.estimation.totals import SavedTotals
from smurfpy.exceptions import SmurfError
from smurfpy.losses.elimination import Covariance
from smurfpy.losses.sums import CELL_TOTALS
from smurfpy.runtime.threads import use_thread_pool
from smurfpy.serialization import write_document
from smurfpy.serialization.effects import MATRIX
from smurfpy.serialization.schema import (
    ANY_NUMBER,
    FLAG,
    INTEGER,
    NUMBER,
    TEXT,
    DocumentKind,
    Fields,
    make_array,
    make_choice,
    make_mapping,
    make_nullable,
    make_record,
    make_sequence,
    validate_condition,
    validate_indices,
)
from smurfpy.serialization.specification import SPECIFICATION
from smurfpy.solvers.solver_state import Trace
from smurfpy.tuning.selection import Selection

_CELL_TOTAL_COLUMNS, _BIN_TOTAL_COLUMNS = 5, 4
STATISTIC_KEYS = (
    *("nobs", "edf", "df_resid", "objective", "deviance", "null_deviance"),
    *("pearson_chi2", "scale", "llf", "aic", "bic", "gcv"),
)


@dataclass(frozen=True, kw_only=True)
class _SavedFit:
    coefficients: Floats
    convergence: Convergence
    statistics: Statistics | SavedStatistics
    tariff_totals: dict[str, Floats]
    alpha: float = 0.0


@dataclass(frozen=True, kw_only=True)
class _SavedRefit(_SavedFit):
    labels: Ints
    tied: tuple[tuple[int, int, int], ...]
    fixed_columns: Ints
    covariance: Covariance


def save_fit(state: FitState, path: str | os.PathLike[str], refit: bool | None = None) -> None:
    """Write a fit or a refit; `refit` is as for `GLMResults.save`."""
    with use_thread_pool():
        includes_refit = state.is_refit or (_is_refit_saved(state) if refit is None else refit)
        write_document(path, GLM, _split_state(state, includes_refit))


def _is_refit_saved(state: FitState) -> bool:
    """A refit that is too large, or that fails, must not stop the fit from being saved."""
    if state.training is not None and not state.has_small_refit:
        return False
    try:
        return state.reestimation.covariance is not None
    except SmurfError:
        return False


def _split_state(state: FitState, includes_refit: bool) -> Fields:
    """A penalised fit and its refit are saved alike, except for `subject`."""
    fit, refit = state.penalised, None
    if includes_refit:
        source = state.reestimation
        refit = _SavedRefit(
            coefficients=source.estimate.solution.coefficients,
            convergence=source.convergence,
            statistics=source.statistics,
            tariff_totals=source.totals.tariff,
            labels=source.estimate.labels,
            tied=source.estimate.tied,
            fixed_columns=source.estimate.fixed_columns,
            covariance=source.covariance,
        )
    return {
        "subject": "refit" if state.is_refit else "penalised",
        "specification": fit.specification,
        "settings": fit.settings,
        "selection": fit.selection,
        "cell_totals": fit.totals.reported_cells,
        "penalised": _SavedFit(
            coefficients=fit.coefficients,
            convergence=fit.convergence,
            statistics=fit.statistics,
            tariff_totals=fit.totals.tariff,
            alpha=fit.alpha,
        ),
        "refit": refit,
    }


def _build_state(
    subject: Literal["penalised", "refit"],
    specification: Specification,
    settings: ModelSettings,
    selection: Selection | None,
    cell_totals: dict[int, Floats],
    penalised: _SavedFit,
    refit: _SavedRefit | None,
) -> FitState:
    design, make_totals = specification.design, partial(SavedTotals, reported_cells=cell_totals)
    cell_counts = {
        index: effect.coding.shape[0]
        for index, (_, effect, _) in enumerate(design.effects)
        if isinstance(effect, LevelEffect)
    }
    shapes = {index: totals.shape for index, totals in cell_totals.items()}
    expected = {index: (count, _CELL_TOTAL_COLUMNS) for index, count in cell_counts.items()}
    validate_condition(shapes == expected, "the cell totals do not fit the design")
    validate_condition(refit or subject == "penalised", "the refit is missing")
    _validate_fit(penalised, design)
    saved_refit = None
    if refit:
        _validate_refit(refit, design, cell_counts)
        solution = Solution(refit.coefficients, Trace())
        saved_refit = Refit(
            estimate=Reestimate(solution, refit.labels, refit.tied, refit.fixed_columns),
            convergence=refit.convergence,
            statistics=refit.statistics,
            totals=make_totals(tariff=refit.tariff_totals),
            covariance_source=refit.covariance,
        )
    exposures = {i: totals[:, CELL_TOTALS.index("exposure")] for i, totals in cell_totals.items()}
    state = FitState(
        # Version 1 files have the cell totals, but no `average_weights`.
        specification=replace(specification, design=design.with_average_weights(exposures)),
        coefficients=penalised.coefficients,
        alpha=penalised.alpha,
        convergence=penalised.convergence,
        settings=settings,
        selection=selection,
        statistics=penalised.statistics,
        totals=make_totals(tariff=penalised.tariff_totals),
        saved_refit=saved_refit,
    )
    return state.refit if subject == "refit" else state


def _validate_fit(fit: _SavedFit, design: Design) -> None:
    column_count, totals = design.column_count, fit.tariff_totals
    count = len(fit.coefficients)
    validate_condition(count == column_count, f"expected {column_count} coefficients, got {count}")
    validate_condition(
        not np.delete(fit.coefficients, design.reported).any(), "a reference is not 0"
    )
    expected: dict[str, tuple[int, ...]] = dict.fromkeys(("means", "spreads"), (column_count,))
    for index, (_, effect, _) in enumerate(design.effects):
        if isinstance(effect, LevelEffect):
            expected[f"fitted {index}"] = effect.coding.shape[:1]
        elif isinstance(effect, CurveEffect):
            expected[f"segments {index}"] = len(effect.knots) + 1, _BIN_TOTAL_COLUMNS
        if f"largest {index}" in totals:  # absent from version 1, and for counts
            source = expected.get(f"fitted {index}") or expected.get(f"segments {index}", ())
            expected[f"largest {index}"] = source[:1]
        if (edges := totals.get(f"edges {index}")) is not None:
            expected[f"edges {index}"] = (edges.size,)
            expected[f"bins {index}"] = max(edges.size - 1, 1), _BIN_TOTAL_COLUMNS
    shapes = {name: array.shape for name, array in totals.items()}
    validate_condition(shapes == expected, "the tariff's totals do not fit the design")


def _validate_refit(refit: _SavedRefit, design: Design, cell_counts: dict[int, int]) -> None:
    _validate_fit(refit, design)
    labels, cluster_count = refit.labels, len(refit.covariance.diagonal)
    validate_condition(len(labels) == design.column_count, "the labels do not fit the design")
    validate_indices(labels, cluster_count, "a cluster", minimum=-1)
    validate_condition(labels.max() + 1 == cluster_count, "the covariance does not fit the labels")
    validate_indices(refit.fixed_columns, design.column_count, "a held column")
    for effect_index, *cells in refit.tied:
        validate_indices(cells, cell_counts.get(effect_index, 0), "a tied cell")


def _validate_covariance(covariance: Covariance) -> None:
    row_count, core_size = covariance.lift.shape
    is_valid = (covariance.core.shape, len(covariance.diagonal)) == ((core_size,) * 2, row_count)
    validate_condition(is_valid, "core and diagonal do not fit the shape of lift")


def _validate_selection(selection: Selection) -> None:
    shape = len(selection.alphas), len(selection.fold_weights)
    fits = selection.fold_scores.shape == shape and len(selection.edf) == shape[0]
    validate_condition(fits and all(shape), "the scores do not fit the alphas and folds")
    weights = selection.fold_weights
    validate_condition((weights >= 0).all() and weights.any(), "the folds have no weight")


CONVERGENCE = make_record(
    {
        "status": make_choice(0, 1, 2, 3),
        "iterations": INTEGER,
        "restarts": INTEGER,
        "step": ANY_NUMBER,
        "optimality": ANY_NUMBER,
        "message": TEXT,
        "records": make_sequence(make_sequence(ANY_NUMBER, 3)),
        "is_separated": FLAG,
    },
    Convergence,
    attributes={"is_separated": "_is_separation"},
)
SELECTION = make_record(
    {
        "rule": TEXT,
        "measure": TEXT,
        "alphas": make_array(NUMBER),
        "fold_scores": make_array(ANY_NUMBER, 2),
        "fold_weights": make_array(NUMBER),
        "edf": make_array(ANY_NUMBER),
    },
    Selection,
    _validate_selection,
)
_INFERENCE = {
    "cov_type": make_choice(*COVARIANCE_TYPES),
    "scale_method": make_nullable(make_choice("X2", "dev")),
    "fixed_scale": make_nullable(NUMBER),
    "group_count": INTEGER,
    **dict.fromkeys(("use_t", "use_correction", "df_correction"), FLAG),
}
_SETTINGS = {
    "penalty_weights": TEXT,
    "ignored_rows": INTEGER,
    "dropped_rows": INTEGER,
    "notes": make_sequence(TEXT),
    "inference": make_record(_INFERENCE, InferenceOptions),
}
_COVARIANCE = {
    "lift": MATRIX,
    "core": make_array(ANY_NUMBER, 2),
    "diagonal": make_array(ANY_NUMBER),
}
_FIT = {
    "coefficients": make_array(NUMBER),
    "convergence": CONVERGENCE,
    "statistics": make_record(
        dict.fromkeys(STATISTIC_KEYS, ANY_NUMBER)
        | {
            "variance_components": make_sequence(
                make_record(
                    {"term": TEXT, "component": TEXT, "variance": NUMBER, "edf": ANY_NUMBER},
                    VarianceComponent,
                )
            )
        },
        SavedStatistics,
        optional=["variance_components"],
    ),
    "tariff_totals": make_mapping(TEXT, make_array(ANY_NUMBER, None)),
}
_REFIT = _FIT | {
    "labels": make_array(INTEGER),
    "tied": make_sequence(make_sequence(INTEGER, 3)),
    "held": make_array(INTEGER),
    "covariance": make_record(_COVARIANCE, Covariance, _validate_covariance),
}
_GLM = {
    "subject": make_choice("penalised", "refit"),
    "specification": SPECIFICATION,
    "settings": make_record(_SETTINGS, ModelSettings, optional=["notes", "inference"]),
    "selection": make_nullable(SELECTION),
    "cell_totals": make_mapping(INTEGER, make_array(NUMBER, 2)),
    "penalised": make_record({"alpha": NUMBER, **_FIT}, _SavedFit),
    "refit": make_nullable(make_record(_REFIT, _SavedRefit, attributes={"held": "fixed_columns"})),
}
GLM = DocumentKind[FitState](
    "glm", make_record(_GLM, _build_state, split=lambda fields: cast(Fields, fields))
)
