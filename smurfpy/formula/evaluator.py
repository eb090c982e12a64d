"""Read variables from a table, under one policy for values that cannot be used."""

import ast
from collections.abc import Collection, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from smurfpy.arrays import Bools, Floats, Matrixlike, Sparse
from smurfpy.data.codes import count_codes
from smurfpy.data.column import Column
from smurfpy.data.table import Table
from smurfpy.exceptions import DataError, FormulaError, SmurfError, format_values
from smurfpy.formula import operands
from smurfpy.formula.parser import Expression, get_called_name, validate_no_formula_operators
from smurfpy.formula.policies import MissingPolicy, UnseenPolicy, get_action, validate_policy
from smurfpy.formula.row_dependence import validate_row_independence
from smurfpy.formula.text_tests import describe_operand, freeze_expression
from smurfpy.formula.variables import Environment, Variable
from smurfpy.runtime.threads import thread_map


class VariableEvaluator:
    """`invalid` collects the rows that `unseen="nan"` leaves unscored. A quiet one never warns."""

    def __init__(self, table: Table, unseen: UnseenPolicy = "raise", quiet: bool = False) -> None:
        self.table, self.unseen, self.quiet = table, validate_policy("unseen", unseen), quiet
        self.invalid = np.zeros(table.row_count, np.bool_)
        self._cache: dict[tuple[object, ...], tuple[Variable, Column | pd.DataFrame]] = {}

    def reject(
        self,
        rows: Bools,
        problem: str,
        fallbacks: Collection[str] = (),
        columns: Sequence[str] = (),
    ) -> None:
        """Raise for `rows`, or mark them as invalid, by the `unseen` action of `columns`.

        `problem` starts the message. The caller scores the rows under the actions in `fallbacks`.
        """
        if not rows.any() or (action := get_action(self.unseen, columns)) in fallbacks:
            return
        if action != "nan":
            advice = self._get_advice(columns)
            index_labels = format_values(self.table.index[np.flatnonzero(rows)[:6]].tolist())
            raise DataError.from_rows(
                f"{problem} in ", rows.sum(), f" (index {index_labels}). {advice}"
            )
        self.invalid |= rows

    def reject_missing(
        self, name: str, rows: Bools, fallbacks: Collection[str] = (), columns: Sequence[str] = ()
    ) -> None:
        self.reject(rows, f"{name!r} is missing (NaN) or infinite", fallbacks, columns or [name])

    def _get_advice(self, columns: Sequence[str]) -> str:
        if (action := get_action(self.unseen, columns)) != "raise":
            return f'No {action} level applies: correct those rows, or pass unseen="nan".'
        if columns and not isinstance(self.unseen, str):
            return f"Correct those rows, or give {columns[-1]!r} an entry in unseen={self.unseen}."
        return (
            'Correct those rows, or pass unseen="nan" to leave them unscored, unseen="average" to '
            'score a factor at its mean effect, or unseen="reference" for its reference level.'
        )

    def read(self, variable: Variable) -> Column | pd.DataFrame:
        # Two models' variables can have the same code, but different states.
        key = variable.name, variable.columns, variable.code and id(variable)
        if key not in self._cache:
            # Code such as I(x > 3) would turn a missing or new value into an ordinary one.
            for name in variable.columns if variable.code else ():
                values = Column(name, self.table.get_column(name))
                if not (variable.is_joined and self._allows_missing(name)):
                    self.reject_missing(name, values.find_missing())
                unseen_rows = operands.find_unseen_values(values, variable.types.get(name))
                if unseen_rows is not None:
                    examples = format_values(pd.unique(values.series[unseen_rows]).tolist())
                    self.reject(
                        unseen_rows,
                        f"{name!r} has values not seen in training, {examples},",
                        (),
                        [name],
                    )
            action = get_action(self.unseen, variable.columns)
            if action == "nan":  # first, so that evaluation skips the invalid rows' spellings
                self._reject_new_text(variable)
            result = self._evaluate(variable)
            if action != "nan":  # last, since evaluation has more specific errors
                self._reject_new_text(variable)
            self._cache[key] = variable, result
        return self._cache[key][1]

    def _allows_missing(self, column: str) -> bool:
        """Whether a missing value may reach the factor ``a:b``, which scores or rejects it."""
        return True

    def _evaluate(self, variable: Variable) -> Column | pd.DataFrame:
        reject = partial(self.reject, columns=variable.columns)
        return variable.evaluate(self.table, reject, self.invalid)

    def _reject_new_text(self, variable: Variable) -> None:
        """Under "reference" and "average", new text takes the result of the test as written."""
        for code, levels in variable.text_levels.items():
            operand = variable.with_code(code)
            values = self._evaluate(operand)
            if not isinstance(values, Column):
                raise FormulaError(f"{code} in {variable.name} must give one column.")
            known, codes = set(levels), values.distinct[0]
            rows = np.array([*(label not in known for label in values.labels), False])[codes]
            new = format_values(values.labels[index] for index in pd.unique(codes[rows]))
            self.reject(
                rows,
                f"{variable.name} tests {describe_operand(code)}, which has values not seen in "
                f"training, {new},",
                ("reference", "average"),
                operand.columns,
            )

    def read_column(self, variable: Variable) -> Column:
        values = self.read(variable)
        if not isinstance(values, Column):
            raise FormulaError(f"{variable.name} gives several columns where one is needed.")
        return values

    def read_numbers(self, variable: Variable) -> Floats:
        """Finite floats, rows by columns. The array may share the caller's memory."""
        if variable.code is None and len(variable.columns) > 1:
            return self.read_block(variable.columns)
        values = self.read(variable)
        array = values.read_numbers()[:, None] if isinstance(values, Column) else values.to_numpy()
        return self._replace_nonfinite([variable.name] * array.shape[1], array, variable.columns)

    def read_block(self, names: Sequence[str]) -> Matrixlike:
        """Plain numeric columns as `read_numbers` gives them, or as a sparse matrix."""
        if all(self.table.are_plain_numbers(names)):
            return self._replace_nonfinite(names, self.table.read_block(names))
        columns = [Column(name, self.table.get_column(name)).read_numbers() for name in names]
        return self._replace_nonfinite(names, np.column_stack(columns))

    def _replace_nonfinite(
        self, names: Sequence[str], array: Sparse, columns: Sequence[str] = ()
    ) -> Matrixlike:
        entries = array.data if sparse.issparse(array) else array
        with np.errstate(all="ignore"):
            if np.isfinite(entries.sum()):
                return array
        nonfinite = array.copy()
        if sparse.issparse(array):
            nonfinite.data = ~np.isfinite(entries)
            nonfinite, array = nonfinite.tocsc(), array.copy()
            array.data[~np.isfinite(entries)] = 0.0
        else:
            nonfinite = sparse.csc_array(~np.isfinite(array))
            array = np.where(np.isfinite(array), array, 0.0)
        for column in np.flatnonzero(nonfinite.sum(axis=0)).tolist():
            self.reject_missing(names[column], nonfinite[:, [column]].toarray()[:, 0], (), columns)
        return array


@dataclass(frozen=True)
class Argument:
    """A variable as a term received it. `C(x, contrasts, levels=)` makes it `forced`.

    It also sets `allows_similar_levels`: levels that differ only in spelling are distinct.
    """

    variable: Variable
    is_factor: bool
    forced: bool = False
    contrasts: Any = None
    levels: Sequence[Hashable] | None = None
    allows_similar_levels: bool = False


class TrainingEvaluator(VariableEvaluator):
    """An evaluator of the training rows, which also freezes expressions."""

    def __init__(
        self, table: Table, environment: Environment, counts: Floats, missing: MissingPolicy
    ) -> None:
        super().__init__(table)
        self.environment, self.counts, self.missing = environment, counts, missing
        self._value_counts: dict[Column, Floats] = {}
        self._arguments: dict[str, Argument] = {}

    def has_missing_level(self, variable: Variable) -> bool:
        """Whether `missing` gives the missing values of `variable` a level."""
        return get_action(self.missing, variable.columns) == "level"

    def _allows_missing(self, column: str) -> bool:
        return get_action(self.missing, [column]) == "level"

    def _get_advice(self, columns: Sequence[str]) -> str:
        if (action := get_action(self.missing, columns)) == "drop":
            return "Its columns are complete there: correct the expression, or drop the rows."
        if action == "level":
            return (
                "Only a plain column that is a factor gets a level for them. Fill the gaps, "
                'compute any expression as a column first, or pass missing="drop".'
            )
        if columns and not isinstance(self.missing, str):
            return (
                f"Correct those rows, or give {columns[-1]!r} an entry in missing={self.missing}."
            )
        return (
            'Correct those rows, or pass missing="drop" to leave out rows with missing data, or '
            'missing="level" to give factors a level for them.'
        )

    @cached_property
    def row_counts(self) -> Floats | None:
        """The frequency weights, or None where all are the same."""
        return self.counts if self.counts.strides[0] else None

    def count_values(self, values: Column) -> Floats:
        """The rows of each distinct value, and then of missing ones."""
        if values not in self._value_counts:
            codes, distinct = values.distinct
            self._value_counts[values] = count_codes(codes, len(distinct), self.row_counts)
        return self._value_counts[values]

    def prefetch_value_counts(self, expressions: Iterable[Expression]) -> None:
        """Count the plain columns among these on threads. Errors wait for their terms."""

        def count(values: Column) -> None:
            with suppress(SmurfError):
                self.count_values(values)

        plain = [e for e in expressions if isinstance(e.tree, ast.Name) and e.tree.id in self.table]
        columns = dict.fromkeys(self.read_column(self.get_argument(e).variable) for e in plain)
        list(thread_map(count, list(columns)))

    def get_argument(self, expression: Expression) -> Argument:
        validate_no_formula_operators(expression, self.table)
        key = expression.label + ast.dump(expression.tree)
        if key not in self._arguments:
            self._arguments[key] = self._build_argument(expression)
        return self._arguments[key]

    def _build_argument(self, expression: Expression) -> Argument:
        tree = expression.tree
        if isinstance(tree, ast.Call) and get_called_name(tree) == "C":
            arguments = dict(zip(("data", "contrasts"), tree.args, strict=False))
            arguments |= {
                str(k.arg).replace("contrast", "contrasts", k.arg == "contrast"): k.value
                for k in tree.keywords
            }
            if (
                len(tree.args) > 2
                or any(isinstance(argument, ast.Starred) for argument in tree.args)
                or "data" not in arguments
                or set(arguments) - {"data", "contrasts", "levels"}
            ):
                raise FormulaError(
                    f"Cannot read {expression.label}: write C(x, contrasts, levels=)."
                )
            data = arguments.pop("data")
            variable = self._freeze_variable(Expression(expression.label, data))
            if isinstance(values := self.read(variable), Column) and values.is_date:
                # As code, it converts new dates to the training unit and time zone.
                data = ast.Call(ast.Attribute(data, "astype"), [ast.Constant("category")], [])
                variable = self._freeze_variable(Expression(expression.label, data))
            options = {
                key: self.environment.evaluate_option(value) for key, value in arguments.items()
            }
            return Argument(variable, True, True, allows_similar_levels=True, **options)
        variable = self._freeze_variable(expression)
        values = self.read(variable)
        is_factor = isinstance(values, Column) and values.kind != "number"
        # Hash buckets are numbered, but have no order.
        return Argument(variable, is_factor, is_factor and get_called_name(tree) == "hashed")

    def _freeze_variable(self, expression: Expression) -> Variable:
        variable = freeze_expression(self.environment, expression, self.table, self.row_counts)
        if variable.code is not None:
            validate_row_independence(variable, self.table, self.read(variable))
        return variable
