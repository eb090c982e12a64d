"""From what users pass to a specification and its training rows."""

import copy
import importlib
import re
from collections import ChainMap
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from types import FrameType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from smurfpy.arrays import ColumnLike, TableLike
from smurfpy.data.column import Column
from smurfpy.data.observations import ObservationArrays, align_column, find_column_names
from smurfpy.data.table import Table
from smurfpy.design.array_terms import ColumnTerm, parse_penalties
from smurfpy.design.lineage import get_explicit_names, get_required_columns
from smurfpy.design.sample import Sample, fit_encoding
from smurfpy.design.specification import MissingPolicy, Specification, UnseenPolicy
from smurfpy.design.terms import KINDS
from smurfpy.distributed import is_dask_frame
from smurfpy.distributed.row_selection import Selector, collect_examples, read_every_row
from smurfpy.distributed.sample import PartitionedSample
from smurfpy.distributed.source import DaskFrame, Source, make_empty_frame, validate_column_names
from smurfpy.distributed.transforms import PartitionedEnvironment
from smurfpy.exceptions import FormulaError, InputError
from smurfpy.families.family import Family
from smurfpy.formula.parser import ParsedFormula, get_column_name, parse_formula
from smurfpy.formula.policies import validate_policy
from smurfpy.formula.text_tests import freeze_expression
from smurfpy.formula.variables import Environment, Variable

type Inputs = Mapping[str, ColumnLike | None]  # exposure, offset and weights, by role
type Built = tuple[Specification, Sample]


class Rebuilder(NamedTuple):
    """Builds a model again without some of the columns that it took implicitly, as by a dot."""

    implicit_columns: frozenset[str]
    build: Callable[..., Built]


def make_formula_rebuilder(
    built: Built,
    data: TableLike,
    scope: Mapping[str, object],
    inputs: Inputs,
    missing: MissingPolicy,
) -> Rebuilder | None:
    specification, sample = built
    formula = str(specification.formula)
    if not re.search(r"(?<![\w.)\]])\.(?![\w.])", formula):
        return None
    explicit = get_explicit_names(formula, Environment(scope, KINDS))
    # The caller's other variables would stay in memory, and modules cannot be pickled.
    names = (name for name in re.findall(r"\w+", formula) if name in scope)
    kept = _Scope(
        {n: _Module(v.__name__) if isinstance(v := scope[n], ModuleType) else v for n in names}
    )
    data = data if is_dask_frame(data) else sample.table
    options = specification.family, copy.deepcopy(inputs), missing, specification.unseen
    implicit = frozenset(get_required_columns(specification.design) - explicit)
    return Rebuilder(implicit, partial(build_from_formula, formula, data, kept, *options))


def make_array_rebuilder(
    built: Built, y: ColumnLike, penalties: object, inputs: Inputs, missing: MissingPolicy
) -> Rebuilder | None:
    specification, sample = built
    if not specification.has_names:
        return None
    terms = [penalties] if isinstance(penalties, ColumnTerm) else penalties
    named = [*penalties] if isinstance(penalties, Mapping) else []
    if isinstance(terms, list | tuple):
        named = [column for term in terms for column in getattr(term, "columns", ())]
    design = specification.design
    implicit = get_required_columns(design) - {name for name in named if isinstance(name, str)}
    options = specification.family, copy.deepcopy(inputs), missing, specification.unseen
    arguments = copy.deepcopy(y), sample.table, penalties, design.has_intercept
    return Rebuilder(frozenset(implicit), partial(build_from_arrays, *arguments, *options))


class _Module(str):
    """The name of a module."""


class _Scope(dict[str, object]):
    def __getitem__(self, name: str) -> object:
        value = super().__getitem__(name)
        return importlib.import_module(value) if isinstance(value, _Module) else value


def get_caller_scope(frame: FrameType) -> Mapping[str, object]:
    """The variables that a formula written in this frame may use."""
    return ChainMap(dict(frame.f_locals), frame.f_globals)


def parse_table_formula(
    formula: str,
    table: Table,
    environment: Environment,
    inputs: Inputs,
    excluded: Collection[str] = (),
) -> ParsedFormula:
    reserved = {*find_column_names(inputs.values(), table), *excluded}
    spare = [name for name in table.names if name not in reserved]
    return parse_formula(formula, KINDS, spare, environment.evaluate_option)


def read_responses(
    parsed: ParsedFormula, table: Table, environment: Environment
) -> tuple[tuple[Variable, ...], list[Column]]:
    """The left side's variables and their values, NaN where a column behind them is missing."""
    variables = tuple(freeze_expression(environment, e, table) for e in parsed.responses)
    return variables, _evaluate_responses(variables, table)


def _evaluate_responses(variables: Sequence[Variable], table: Table) -> list[Column]:
    columns = []
    for variable in variables:
        values = variable.evaluate(table)
        if not isinstance(values, Column):
            raise FormulaError(f"The response {variable.name} must be one column.")
        for name in variable.columns if variable.code else ():
            is_missing = Column(name, table.get_column(name)).find_missing()
            values = Column(values.name, values.series.mask(is_missing))
        columns.append(values)
    return columns


def build_from_formula(
    formula: str,
    data: TableLike,
    scope: Mapping[str, object],
    family: Family,
    inputs: Inputs,
    missing: MissingPolicy,
    unseen: UnseenPolicy,
    y: ColumnLike | None = None,
    excluded: Collection[str] = (),
) -> Built:
    """Parse the formula, validate its columns, collect statistics, freeze the terms and encode.

    `y` replaces a left side that the formula omits. A dot does not expand to `excluded`.
    """
    environment, is_partitioned = Environment(scope, KINDS), is_dask_frame(data)
    if is_partitioned:
        if y is not None:
            raise InputError("With a Dask frame, name the response in the formula, left of ~.")
        validate_column_names(inputs)
    table = Table(make_empty_frame(data)) if is_partitioned else Table.from_data(data)
    missing = validate_policy("missing", missing, table.names)
    unseen = validate_policy("unseen", unseen, table.names)
    parsed = parse_table_formula(formula, table, environment, inputs, excluded)
    sample: Sample
    if is_partitioned:
        left = [name for e in parsed.responses for name in e.get_names() if name in table]
        variables = _freeze_partitioned_responses(parsed, data, left, table, environment)
        response = " + ".join(variable.name for variable in variables)
        right = [name for name in parsed.get_names() if name in table]
        source = Source(data, [*left, *right, *(v for v in inputs.values() if isinstance(v, str))])
        selector = Selector(parsed, partial(_read_vectors, variables, inputs, family), missing)
        sample = PartitionedSample.fit_encoding(source, selector, environment, family, response)
        design = sample.encoder.design
    else:
        variables, columns = read_responses(parsed, table, environment)
        columns = columns if columns or y is None else _align_response(y, table)
        vectors = ObservationArrays.read(columns, inputs, table, family)
        design, sample = fit_encoding(parsed, table, vectors, family, environment, missing)
        response = vectors.names["y"]
    names = _get_input_names(inputs)
    return Specification(design, family, formula, response, variables, names, (), unseen), sample


def _freeze_partitioned_responses(
    parsed: ParsedFormula, frame: DaskFrame, names: list[str], table: Table, scope: Environment
) -> tuple[Variable, ...]:
    """`table` has no rows, which suffices for plain columns; an expression reads the partitions."""
    if names and not all(get_column_name(expression.tree) for expression in parsed.responses):
        source = Source(frame, names)
        scope = PartitionedEnvironment(scope, source, read_every_row)
        table = collect_examples(source)
    return tuple(freeze_expression(scope, e, table) for e in parsed.responses)


def _read_vectors(
    responses: Sequence[Variable], inputs: Inputs, family: Family, table: Table
) -> ObservationArrays:
    return ObservationArrays.read(_evaluate_responses(responses, table), inputs, table, family)


def build_from_arrays(
    y: ColumnLike,
    X: TableLike,
    penalties: object,
    intercept: bool,
    family: Family,
    inputs: Inputs,
    missing: MissingPolicy,
    unseen: UnseenPolicy,
    excluded: Collection[str] = (),
) -> Built:
    table = Table.from_array(X)
    missing = validate_policy("missing", missing, table.names)
    unseen = validate_policy("unseen", unseen, table.names)
    reserved = [value for value in (y, *inputs.values(), *excluded) if isinstance(value, str)]
    parsed = parse_penalties(penalties, table, intercept, reserved)
    vectors = ObservationArrays.read(_align_response(y, table), inputs, table, family)
    design, sample = fit_encoding(parsed, table, vectors, family, Environment({}), missing)
    columns, response = tuple(table.names), vectors.names["y"]
    return Specification(
        design,
        family,
        None,
        response,
        (),
        _get_input_names(inputs),
        columns,
        unseen,
        table.has_names,
    ), sample


def _align_response(y: Any, table: Table) -> list[Column]:
    name = getattr(y, "name", None)
    if getattr(y, "shape", ())[1:] == (2,) or (
        isinstance(y, list) and y and np.shape(y[0]) == (2,)
    ):
        parts = (
            [column for _, column in y.items()] if hasattr(y, "items") else list(np.asarray(y).T)
        )
        return [
            align_column(role, part, table)
            for role, part in zip(("successes", "failures"), parts, strict=True)
        ]
    return [align_column(name if isinstance(name, str) and name else "y", y, table)]


def _get_input_names(inputs: Inputs) -> dict[str, str | None]:
    return {role: v if isinstance(v, str) else None for role, v in inputs.items() if v is not None}
