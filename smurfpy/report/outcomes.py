"""Read what happened in some rows, and a model's predictions for them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np

from smurfpy.arrays import Bools, ColumnLike, FamilyLike, Floats, Ints, TableLike
from smurfpy.data.column import Column
from smurfpy.data.observations import ROLES, ObservationArrays, align_column, validate_rows
from smurfpy.data.table import Table
from smurfpy.design.specification import Specification, UnseenPolicy
from smurfpy.estimation.fit_state import FitState, get_fit_state
from smurfpy.estimation.totals import is_offset_exposure
from smurfpy.exceptions import DataError, InputError, validate_options
from smurfpy.families.family import Family
from smurfpy.formula.evaluator import VariableEvaluator

OPTIONS = (*ROLES, "response", "family", "unseen")
_ROW_FIELDS = ("used", "y", "weights", "freq_weights", "exposure")


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The rows `used` of a table: those with weight, less `unscored` ones that had no prediction.

    `weights` multiply each row's deviance.
    """

    name: str
    family: Family
    table: Table
    used: Ints
    y: Floats
    weights: Floats
    freq_weights: Floats
    exposure: Floats
    unscored: int = 0

    def deviance(self, means: Floats) -> float:
        return float(self.weights @ self.family.compute_unit_deviance(self.y, means))

    def where(self, is_scored: Bools) -> Outcomes:
        if not is_scored.any():
            raise DataError("The data have no row with a weight, an exposure and a prediction.")
        if is_scored.all():
            return self
        arrays: dict[str, Any] = {name: getattr(self, name)[is_scored] for name in _ROW_FIELDS}
        return replace(self, unscored=self.unscored + int((~is_scored).sum()), **arrays)


@runtime_checkable
class _Scorer(Protocol):
    """A model with no `FitState`, such as a tariff."""

    @property
    def _scoring(self) -> tuple[Specification, Floats]: ...


def predict_outcomes(
    model: object,
    data: TableLike,
    response: ColumnLike | None = None,
    family: FamilyLike | None = None,
    unseen: UnseenPolicy | None = None,
    **arguments: ColumnLike | None,
) -> tuple[Outcomes, Floats]:
    """The outcomes and their predicted means. With `response=False` no response is read."""
    validate_options("validate()", arguments, OPTIONS)
    if state := model if isinstance(model, FitState) else get_fit_state(model):
        specification, coefficients = state.specification, state.coefficients
    elif isinstance(model, _Scorer):
        specification, coefficients = model._scoring
    else:
        raise InputError(f"Only fitted results and tariffs validate, not {type(model).__name__}.")
    full_evaluator = specification.reader(data, unseen)
    table, inputs = (
        full_evaluator.table,
        _resolve_inputs(specification, full_evaluator.table, arguments),
    )
    responses = _read_responses(specification, table, response)
    arrays = ObservationArrays.read(
        responses, inputs, table, _get_range_family(specification, family)
    )
    used = np.flatnonzero(~arrays.find_ignored_rows())
    evaluator = VariableEvaluator(
        table if len(used) == table.row_count else table.take(used), full_evaluator.unseen
    )
    for variable in specification.responses if response is None else ():
        evaluator.read(variable)  # refuses rows where a column behind the response is missing
    for name, gaps in arrays.find_missing().items():
        if response is not False or name != arrays.names["y"]:
            evaluator.reject_missing(name, gaps[used])
    exposure, offset = (
        getattr(arrays, role)[used] if role in specification.inputs else None for role in ROLES[:2]
    )
    means = specification.predict(evaluator, coefficients, "mean", exposure, offset).to_numpy()
    outcomes = Outcomes(
        arrays.names["y"],
        specification.family if family is None else Family.from_statsmodels(family),
        table.detach(),
        used,
        arrays.y[used],
        (arrays.var_weights * arrays.freq_weights * arrays.trials)[used],
        arrays.freq_weights[used],
        np.exp(arrays.offset[used])
        if is_offset_exposure(specification.family, inputs)
        else arrays.exposure[used],
    )
    return outcomes.where(~evaluator.invalid), means[~evaluator.invalid]


def is_premium_column(model: object) -> bool:
    """Whether `model` is a column name or an array, rather than results or a tariff."""
    return isinstance(model, str | list | tuple) or hasattr(model, "__array__")


def read_premiums(
    outcomes: Outcomes, premiums: ColumnLike, unseen: UnseenPolicy | None = None
) -> tuple[Outcomes, Floats]:
    """`outcomes` with `premiums` as their means. ``unseen="nan"`` drops rows without one."""
    column = align_column("premiums", premiums, outcomes.table)
    means, index = column.read_numbers()[outcomes.used], outcomes.table.index[outcomes.used]
    is_present = np.isfinite(means)
    if unseen != "nan":
        advice = "Fill or remove those rows, or pass unseen='nan' to leave them out."
        validate_rows(~is_present, means, index, f"{column.name!r} is missing", advice)
    validate_rows(
        is_present & ~outcomes.family.supports(means),
        means,
        index,
        f"{column.name!r} is out of range",
        f"As a prediction of {outcomes.name!r} it must be {outcomes.family.support}.",
    )
    return outcomes.where(is_present), means[is_present]


def _get_range_family(specification: Specification, family: FamilyLike | None) -> Family:
    """The family whose range the response must lie in. Its own link plays no part."""
    if family is None:
        return specification.family
    return replace(Family.from_statsmodels(family), link_name=specification.family.link_name)


def _resolve_inputs(
    specification: Specification, table: Table, arguments: Mapping[str, object]
) -> dict[str, object]:
    inputs = {role: value for role, value in arguments.items() if value is not None}
    for role in ROLES[:2]:
        # Beside an offset, an exposure may be given just to measure the rows by.
        if role in inputs and not {role, "offset"} & specification.inputs.keys():
            raise InputError(f"The model was fitted without {role}, so it takes none now.")
    for role, column in specification.inputs.items():
        if role not in inputs and (column is None or column not in table):
            source = "Pass" if column is None else f"Add the column {column!r} or pass"
            raise DataError(f"The data have no {role}, which the model needs. {source} {role}=.")
        inputs.setdefault(role, column)
    return inputs


def _read_responses(
    specification: Specification, table: Table, response: ColumnLike | None
) -> list[Column]:
    if response is False:
        return [align_column("no response", np.nan, table)]
    if response is not None:
        columns = np.asarray(response).T if np.shape(response)[1:] == (2,) else [response]
        return [align_column("response", column, table) for column in columns]
    if not specification.responses:
        raise InputError(
            f"Pass response=, a column or array with the actual {specification.response!r}."
        )
    return [
        VariableEvaluator(table, "nan").read_column(variable)
        for variable in specification.responses
    ]
