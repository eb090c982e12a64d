"""A model without its rows: all that is needed to score new data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from smurfpy.arrays import ColumnLike, Floats, TableLike
from smurfpy.data.observations import align_column, validate_rows
from smurfpy.data.table import Table
from smurfpy.design.design import Design
from smurfpy.design.lineage import get_required_columns
from smurfpy.exceptions import DataError, InputError, validate_choice
from smurfpy.families.family import Family
from smurfpy.formula.evaluator import VariableEvaluator
from smurfpy.formula.policies import MissingPolicy as MissingPolicy
from smurfpy.formula.policies import UnseenPolicy as UnseenPolicy
from smurfpy.formula.policies import validate_policy
from smurfpy.formula.variables import Variable

type PredictionKind = Literal["mean", "linear", "rate"]

WHICH = ("mean", "linear", "rate")


@dataclass(frozen=True, eq=False)
class Specification:
    """
    Attributes
    ----------
    formula : None for the array interface, which has `columns` instead.
    response : the response's name, and `responses` its variables if a formula gave them.
    inputs : for each of exposure, offset and the weights that the model has, the name of its
        column, or None if it was an array.
    unseen : the default of `predict`. Read a variable's action with `policies.get_action`.
    has_names : False if `columns` were made up for an array.
    """

    design: Design
    family: Family
    formula: str | None
    response: str
    responses: tuple[Variable, ...]
    inputs: Mapping[str, str | None]
    columns: tuple[str, ...] = ()
    unseen: UnseenPolicy = "raise"
    has_names: bool = True

    def reader(self, data: TableLike, unseen: UnseenPolicy | None = None) -> VariableEvaluator:
        if isinstance(data, pd.Series) and str(data.name) in get_required_columns(self.design):
            data = data.to_frame()
        table = Table.from_data(data) if self.formula is not None else self._read_array_table(data)
        if unseen is None:
            return VariableEvaluator(table, self.unseen)
        if isinstance(unseen, Mapping):
            validate_policy("unseen", unseen, table.names)
        return VariableEvaluator(table, unseen)

    def read_vector(
        self, role: str, argument: ColumnLike | None, evaluator: VariableEvaluator
    ) -> Floats | None:
        """The exposure or offset of new rows, or None. Any model takes an offset."""
        if role not in self.inputs and argument is None:
            return None
        if role not in self.inputs and role != "offset":
            raise InputError(f"The model was fitted without {role}, so it takes none now.")
        column = self.inputs.get(role)
        if argument is None and (column is None or column not in evaluator.table):
            source = (
                f"Pass {role}=" if column is None else f"Add the column {column!r} or pass {role}="
            )
            rate = ', or ask for which="rate"' * (role == "exposure")
            raise DataError(f"The new data have no {role}, which the model needs. {source}{rate}.")
        values = align_column(role, column if argument is None else argument, evaluator.table)
        vector = values.read_numbers()
        evaluator.reject_missing(values.name, ~np.isfinite(vector))
        if role != "offset" and (vector < 0).any():
            problem = f"{role} {values.name!r} is negative"
            is_negative = np.isfinite(vector) & (vector < 0)
            validate_rows(
                is_negative, vector, evaluator.table.index, problem, "It must be 0 or more."
            )
        return vector

    def predict(
        self,
        evaluator: VariableEvaluator,
        coefficients: Floats,
        which: PredictionKind,
        exposure: ColumnLike | None,
        offset: ColumnLike | None,
    ) -> pd.Series:
        validate_choice("which", which, WHICH)
        predictor = self.design.compute_predictor(evaluator, coefficients)
        if (shift := self.read_vector("offset", offset, evaluator)) is not None:
            predictor += shift
        if (
            which != "rate"
            and (scale := self.read_vector("exposure", exposure, evaluator)) is not None
        ):
            with np.errstate(all="ignore"):
                predictor += np.log(scale)
        predictor[evaluator.invalid] = np.nan
        values = predictor if which == "linear" else self.mean(predictor, evaluator)
        return pd.Series(values, evaluator.table.index, copy=False)

    def mean(self, predictor: Floats, evaluator: VariableEvaluator) -> Floats:
        """The inverse link, rejecting means that the family cannot have."""
        family, mean = self.family, self.family.mean(predictor)
        valid = family.admits(predictor) if family.has_bounded_domain else np.isfinite(mean)
        problem = f"The predicted mean is outside the range of {family}"
        advice = f"The {family.link_name} link does not keep it there: check those rows"
        advice += "." if family.has_log_link else ", or fit with another link, such as links.Log()."
        validate_rows(~valid & ~evaluator.invalid, mean, evaluator.table.index, problem, advice)
        return mean

    def _read_array_table(self, data: TableLike) -> Table:
        """Frames are matched by name if the model was fitted on one, and all else by index."""
        table = Table.from_array(data)
        if table.has_names and (self.has_names or all(name in table for name in self.columns)):
            return table
        if len(table.names) != len(self.columns):
            raise DataError(f"X has {len(table.names)} columns; the model has {len(self.columns)}.")
        return table.rename_columns(self.columns)
