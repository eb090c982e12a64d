"""An effect is a run of model columns that tables and plots treat as one thing."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import compress

import numpy as np
from scipy import sparse

from smurfpy.arrays import Floats, Ints, Matrixlike, to_dense
from smurfpy.data.codes import get_code_dtype
from smurfpy.data.column import Column
from smurfpy.design.factors import MAX_DISTINCT_NUMBERS, Factor, warn_outside_range
from smurfpy.design.factors import NO_REFERENCE as NO_REFERENCE
from smurfpy.design.ranges import compute_range, warn_of_extrapolation
from smurfpy.design.special import find_special
from smurfpy.exceptions import DataError
from smurfpy.formula.evaluator import TrainingEvaluator, VariableEvaluator
from smurfpy.formula.parser import get_called_name
from smurfpy.formula.policies import UnseenPolicy, get_action
from smurfpy.formula.variables import Variable
from smurfpy.matrix.matrix import EncodedColumns, make_indicator

_PATSY_SPLINES = ("bs", "cc", "cr")  # patsy numbers their columns from 0, and formulaic from 1


@dataclass(frozen=True, eq=False)
class Effect(ABC):
    """`names` has one name per model column."""

    name: str
    names: tuple[str, ...]

    @abstractmethod
    def encode(self, evaluator: VariableEvaluator) -> EncodedColumns: ...

    def compute_contribution(self, evaluator: VariableEvaluator, coefficients: Floats) -> Floats:
        """The effect's part of each row's linear predictor."""
        return self.encode(evaluator).dot(coefficients)

    @property
    def centres(self) -> Floats:
        """What was subtracted from each column."""
        return np.zeros(len(self.names))


@dataclass(frozen=True, eq=False)
class LevelEffect(Effect):
    """A value for each cell of one or more factors; the last factor varies fastest.

    `coding` is a sparse matrix, cells by model columns. Except under contrasts such as ``Sum``,
    each cell has one dedicated column or none.
    """

    factors: tuple[Factor, ...]
    coding: sparse.csr_array

    @classmethod
    def from_factor(cls, factor: Factor, reduced: bool, form: str | None = None) -> LevelEffect:
        """A column per level, but for the reference if `reduced`."""
        count = len(factor.levels)
        kept = np.arange(count) != (factor.reference if reduced else -1)
        form = ("T." if reduced else "") if form is None else form
        names = (f"{factor.name}[{form}{level}]" for level in compress(factor.levels, kept))
        coding = make_indicator(np.where(kept, np.cumsum(kept) - 1, -1), int(kept.sum()))
        return cls(factor.name, tuple(names), (factor,), coding)

    @classmethod
    def from_product(cls, parts: Sequence[LevelEffect]) -> LevelEffect:
        """Every product of the parts' columns."""
        names, coding = parts[0].names, parts[0].coding
        for part in parts[1:]:
            names = tuple(f"{first}:{second}" for first in names for second in part.names)
            coding = sparse.csr_array(sparse.kron(coding, part.coding, format="csr"))
        factors = tuple(factor for part in parts for factor in part.factors)
        return cls(":".join(part.name for part in parts), names, factors, coding)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(factor.levels) for factor in self.factors)

    @property
    def has_reference(self) -> bool:
        return all(factor.reference != NO_REFERENCE for factor in self.factors)

    @cached_property
    def column_of_cell(self) -> Ints | None:
        """-1 for a cell with no column. None under contrasts that mix columns."""
        counts = np.diff(self.coding.indptr)
        is_indicator = self.coding.nnz == len(self.names) and (self.coding.data == 1).all()
        if not is_indicator or counts.max() > 1:
            return None
        columns = np.full(len(counts), -1)
        columns[counts > 0] = self.coding.indices
        return columns

    def cell_label(self, cell: int) -> Hashable:
        """A level, or a tuple of them."""
        if len(self.factors) == 1:
            return self.factors[0].levels[cell]
        codes = np.unravel_index(cell, self.shape)
        return tuple(factor.levels[code] for factor, code in zip(self.factors, codes, strict=True))

    def encode(self, evaluator: VariableEvaluator) -> EncodedColumns:
        codes = [factor.encode(evaluator) for factor in self.factors]
        shape, coding = self.shape, self.coding
        if evaluator.unseen != "raise" and any(c.min(initial=0) == NO_REFERENCE for c in codes):
            shape = tuple(size + 1 for size in shape)
            coding = self.build_unseen_map(evaluator.unseen) @ coding
            codes = [
                c.astype(get_code_dtype(size + 1)) % size
                for c, size in zip(codes, shape, strict=True)
            ]
        cells = codes[0]
        for size, factor_codes in zip(shape[1:], codes[1:], strict=True):
            cells = cells.astype(get_code_dtype(coding.shape[0])) * size
            cells += factor_codes
        return EncodedColumns(cells, coding)

    def build_unseen_map(self, unseen: UnseenPolicy) -> sparse.csr_array:
        """A matrix that extends the cells' values to a table with one more level on each axis.

        That last level scores the factor's unseen values: by its `average_weights` under
        "average", and otherwise as its reference level, or as 0 if it has none.
        """
        axes = []
        for factor in self.factors:
            weights = np.arange(len(factor.levels)) == factor.reference
            if get_action(unseen, factor.variable.columns) == "average" and factor.average_weights:
                weights = np.array(factor.average_weights)
            identity = sparse.eye_array(len(weights))
            axes.append(sparse.vstack([identity, sparse.csr_array(weights[None], dtype=float)]))
        return sparse.csr_array(reduce(partial(sparse.kron, format="csr"), axes))


@dataclass(frozen=True, eq=False)
class NumericEffect(Effect):
    """Products of numeric variables' columns, less `means`; within the columns of `by`, if any.

    `training_range` has two rows, the minimum and maximum of each product. None where unknown.
    """

    variables: tuple[Variable, ...]
    means: Floats
    by: LevelEffect | None = None
    training_range: Floats | None = None

    @classmethod
    def fit_encoding(
        cls, variables: Sequence[Variable], evaluator: TrainingEvaluator, centred: bool
    ) -> NumericEffect:
        """Columns far from zero are centred, which keeps their digits."""
        names: list[str] = []
        for variable in variables:
            variable_names = _get_column_names(variable, evaluator)
            names = (
                [f"{first}:{second}" for first in names for second in variable_names]
                if names
                else variable_names
            )
        values = _multiply_variables(variables, evaluator)
        means = np.zeros(len(names))
        if centred:
            sample = values[:: max(1, values.shape[0] // 32)]
            low, high = (to_dense(end).ravel() for end in (sample.min(axis=0), sample.max(axis=0)))
            means = np.where(np.abs(low + high) > 2 * (high - low), (low + high) / 2, 0.0)
        name = ":".join(variable.name for variable in variables)
        return cls(name, tuple(names), tuple(variables), means, None, compute_range(values))

    @property
    def centres(self) -> Floats:
        return self.means if self.by is None else super().centres

    def encode(self, evaluator: VariableEvaluator) -> EncodedColumns:
        return self._encode_values(self.read_values(evaluator), evaluator)

    def compute_contribution(self, evaluator: VariableEvaluator, coefficients: Floats) -> Floats:
        values = self.read_values(evaluator)
        if self.training_range is not None and not evaluator.quiet:
            is_used = coefficients.reshape(-1, len(self.means), *coefficients.shape[1:]) != 0
            columns = np.unique(is_used.nonzero()[1])
            names = self.names if self.by is None else (self.name,) * len(self.means)
            warn_of_extrapolation(names, self.training_range, values, columns, evaluator)
        return self._encode_values(values, evaluator).dot(coefficients)

    def read_values(self, evaluator: VariableEvaluator) -> Matrixlike:
        """The uncentred products, rows by columns."""
        values = _multiply_variables(self.variables, evaluator)
        if values.shape[1] != len(self.means):
            raise DataError(
                f"{self.name} gives {values.shape[1]} columns, but was fitted with "
                f"{len(self.means)}."
            )
        return values

    def _encode_values(self, values: Matrixlike, evaluator: VariableEvaluator) -> EncodedColumns:
        if self.by is None:
            if values.shape[1] == len(self.variables) == 1 and (flag := self._encode_flag(values)):
                return flag
            return EncodedColumns(self._centre_values(values) if self.means.any() else values)
        row_count, column_count = values.shape
        cells = self.by.encode(evaluator)
        assert cells.coding is not None
        columns = cells.stored.astype(np.int64)[:, None] * column_count + np.arange(column_count)
        entries = values.ravel(), columns.ravel(), np.arange(row_count + 1) * column_count
        stored = sparse.csr_array(entries, shape=(row_count, cells.coding.shape[0] * column_count))
        return EncodedColumns(
            stored, sparse.kron(cells.coding, sparse.eye_array(column_count), format="csr")
        )

    def _centre_values(self, values: Matrixlike) -> Matrixlike:
        if not sparse.issparse(values):
            return values - self.means
        # Columns far from zero have few zeros to lose.
        ones = sparse.csr_array(np.ones((values.shape[0], 1)))
        return values - ones @ sparse.csr_array(self.means[None])

    def _encode_flag(self, values: Matrixlike) -> EncodedColumns | None:
        """A long column of zeros and ones costs least as a code beside the factors."""
        if sparse.issparse(values) or len(values) < 10_000 or not set(values[:50, 0]) <= {0, 1}:
            return None
        codes = (values[:, 0] == 1).view(np.int8)
        if np.count_nonzero(codes) != np.count_nonzero(values != 0):
            return None
        return EncodedColumns(codes, sparse.csr_array(np.array([[0.0], [1.0]]) - self.means))


@dataclass(frozen=True, eq=False)
class CurveEffect(Effect):
    """A slope for each segment between knots. The curve starts at 0, and is flat beyond them.

    Values in `special`, and missing ones if `has_missing`, are off the curve: they are replaced
    by the knot `fill_value` before it is evaluated. Their own levels, relative to that point,
    are the `LevelEffect` of the next term, in which all other values are at the reference.
    """

    variable: Variable
    knots: tuple[float, ...]
    special: tuple[float, ...] = ()
    has_missing: bool = False
    fill_value: float = 0.0

    def basis(self, numbers: Floats) -> Floats:
        """How far each number reaches into each segment."""
        return np.clip(numbers[:, None] - self.knots[:-1], 0.0, np.diff(self.knots))

    def encode(self, evaluator: VariableEvaluator) -> EncodedColumns:
        knots, values = np.array(self.knots), evaluator.read_column(self.variable)
        codes, numbers = values.distinct[0], values.read_distinct_numbers()
        if self.special or self.has_missing:
            if not self.has_missing:
                evaluator.reject_missing(self.name, codes < 0, (), self.variable.columns)
            numbers = np.where(find_special(numbers, self.special) < 0, numbers, self.fill_value)
            numbers = np.append(numbers, self.fill_value)
            codes = codes.astype(get_code_dtype(len(numbers) + 1)) % len(numbers)
            x = numbers[codes]
        else:
            x = evaluator.read_numbers(self.variable)[:, 0]
        if not evaluator.quiet:
            warn_outside_range(self.name, (knots[0], knots[-1]), numbers, codes)
        count = len(self.names)
        if not count:
            return EncodedColumns(np.zeros((len(x), 0)))
        if len(x) > MAX_DISTINCT_NUMBERS >= len(numbers) and codes.min() >= 0:
            return EncodedColumns(codes, sparse.csr_array(self.basis(numbers)))
        if len(x) <= MAX_DISTINCT_NUMBERS:
            return EncodedColumns(self.basis(x))
        # Two entries a row: its segment, which stands for all those below, and its reach into it.
        x = np.clip(x, knots[0], knots[-1])
        segment = np.searchsorted(knots[1:-1], x, side="right")
        entries = np.column_stack([np.ones(len(x)), x - knots[segment]]).ravel()
        columns = np.column_stack([segment, segment + count]).ravel()
        stored = sparse.csr_array(
            (entries, columns, 2 * np.arange(len(x) + 1)), (len(x), 2 * count)
        )
        return EncodedColumns(
            stored, sparse.csr_array(np.vstack([self.basis(knots[:-1]), np.eye(count)]))
        )


@dataclass(frozen=True, eq=False)
class FixedEffect:
    """An effect whose coefficients are given. It has no model columns: a fit sees an offset."""

    effect: Effect
    coefficients: Floats
    constant: float

    def compute_contribution(self, evaluator: VariableEvaluator) -> Floats:
        return self.effect.compute_contribution(evaluator, self.coefficients) + self.constant


def _get_column_names(variable: Variable, evaluator: TrainingEvaluator) -> list[str]:
    if variable.code is None and len(variable.columns) > 1:
        return list(variable.columns)
    values = evaluator.read(variable)
    if isinstance(values, Column):
        return [variable.name]
    function = get_called_name(ast.parse(str(variable.code), mode="eval").body)
    is_spline = function in _PATSY_SPLINES and function not in variable.functions
    fields = range(values.shape[1]) if is_spline else values.columns
    return [f"{variable.name}[{field}]" for field in fields]


def _multiply_variables(variables: Sequence[Variable], evaluator: VariableEvaluator) -> Matrixlike:
    values = evaluator.read_numbers(variables[0])
    for variable in variables[1:]:
        other = evaluator.read_numbers(variable)
        column_count = values.shape[1] * other.shape[1]
        values = (values[:, :, None] * other[:, None, :]).reshape(len(other), column_count)
    return values
