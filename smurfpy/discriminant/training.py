"""From user input to standardised features and coded classes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from smurfpy import limits
from smurfpy.arrays import ColumnLike, Floats, Ints, Matrixlike, Sparse, TableLike, to_dense
from smurfpy.data.column import Column
from smurfpy.data.table import Table
from smurfpy.design.array_terms import parse_penalties
from smurfpy.design.design import Design
from smurfpy.design.lineage import drop_source_columns, get_explicit_names
from smurfpy.design.sample import find_usable_rows
from smurfpy.design.specification import MissingPolicy, Specification, UnseenPolicy
from smurfpy.design.terms import KINDS
from smurfpy.discriminant.features import project, standardise, standardise_sparse
from smurfpy.discriminant.labels import OrdinalLike, encode_classes, read_labels
from smurfpy.estimation.construction import parse_table_formula, read_responses
from smurfpy.exceptions import FormulaError, InputError, format_values, suggest_match
from smurfpy.families.family import Family
from smurfpy.formula.evaluator import TrainingEvaluator
from smurfpy.formula.parser import ParsedFormula, TermCall
from smurfpy.formula.policies import validate_policy
from smurfpy.formula.variables import Environment
from smurfpy.matrix.matrix import EncodedColumns
from smurfpy.solvers.admm.solver import validate_selector

MAX_ENTRIES = 1_000_000_000
_TILE = 256
_MAX_SPARSE_DENSITY = 0.25


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """
    Attributes
    ----------
    specification : reads new rows. Its family is Gaussian, as scoring is least squares.
    table, used : all the input rows, and the indices of those fitted; None if that is all.
    columns : features by rows used, each the design's column less `means`, times `scales`.
        A sparse array differs from that by a constant for each feature.
    weights : each feature's multiple of alpha.
    explicit_names : the names that a formula spells out; its other columns come from a dot.
    """

    specification: Specification
    table: Table
    used: Ints | None
    classes: pd.Index
    codes: Ints
    columns: Matrixlike
    means: Floats
    scales: Floats
    weights: Floats
    explicit_names: frozenset[str] = frozenset()

    @property
    def names(self) -> list[str]:
        return self.specification.design.column_names[1:]

    def project(self, support: Ints, coefficients: Floats) -> Floats:
        """These rows' scores, for standardised coefficients on the features `support`."""
        scores = project(self.columns, support, coefficients)
        return scores - scores.mean(axis=0)

    def drop_split_columns(self, names: set[str]) -> tuple[TrainingSet, Ints] | None:
        """These rows without the features of the columns `names`, and the indices of the rest.

        None if no feature is dropped. A column that the formula spells out stays.
        """
        if not (names := names - self.explicit_names):
            return None
        design, mask = drop_source_columns(self.specification.design, names)
        if all(mask):
            return None
        if not any(mask):
            raise InputError(
                f"No feature is left: {format_values(sorted(names))} only splits the rows, "
                "as groups=, folds= or holdout= names it."
            )
        kept = np.flatnonzero(mask)
        return replace(
            self,
            specification=replace(self.specification, design=design),
            columns=self.columns[kept],
            means=self.means[kept],
            scales=self.scales[kept],
            weights=self.weights[kept],
        ), kept

    def align_by_name(self, role: str, value: Any) -> Any:
        """A Series, or a frame's rows and matching columns, in the order of the features."""
        if not isinstance(value, pd.Series | pd.DataFrame):
            return value
        labelled, names = value.rename(index=str), self.names
        if isinstance(value.index, pd.RangeIndex) and set(labelled.index) != set(names):
            return value.to_numpy()
        if sorted(labelled.index) != sorted(names):
            mismatched = sorted(set(labelled.index) ^ set(names)) or ["a repeated name"]
            raise InputError(
                f"The index of {role} must name each feature once, but differs in "
                f"{format_values(mismatched)}. Align it, or pass an array."
            )
        if value.ndim == 2 and set(map(str, value.columns)) == set(names):
            labelled = labelled.rename(columns=str)[names]
        return labelled.loc[names].to_numpy()


def from_formula(
    formula: str,
    data: TableLike | Table,
    scope: Mapping[str, object],
    ordinal: OrdinalLike,
    missing: MissingPolicy,
    unseen: UnseenPolicy,
    y: ColumnLike | None = None,
) -> TrainingSet:
    """`y` stands in for a left side that the formula leaves out."""
    table, environment = Table.from_data(data), Environment(scope, KINDS)
    parsed = parse_table_formula(formula, table, environment, {})
    for call in parsed.terms:
        if isinstance(call, TermCall) and (call.kind != "lasso" or "ridge" in call.options):
            raise FormulaError(
                f"Discriminant analysis takes lasso() and bare terms, not {call.kind}("
                f"{'ridge=' * (call.kind == 'lasso')}). Its ridge is set by fit(ridge=) and omega=."
            )
        if isinstance(call, TermCall) and call.options.keys() & {"lower", "upper"}:
            raise FormulaError(f"In {call.label}, remove lower= and upper=: only GLMs take bounds.")
    variables, responses = read_responses(parsed, table, environment)
    if not responses and y is not None:
        responses = [read_labels(y, table)]
    if len(responses) != 1:
        raise FormulaError(
            f"formula has {len(responses)} responses. Left of ~ write the one column that "
            "holds the classes."
        )
    training = _fit_encoding(parsed, table, responses[0], environment, ordinal, missing, unseen)
    specification = replace(training.specification, formula=formula, responses=variables)
    explicit_names = frozenset(get_explicit_names(formula, environment))
    return replace(training, specification=specification, explicit_names=explicit_names)


def from_arrays(
    y: ColumnLike | Sparse,
    X: TableLike | Sparse | Table,
    penalized: ArrayLike | None,
    ordinal: OrdinalLike,
    missing: MissingPolicy,
    unseen: UnseenPolicy,
) -> TrainingSet:
    table = Table.from_array(X)
    reserved = [y] if isinstance(y, str) else []
    if len(table.names) <= len(reserved):
        raise InputError("X has no columns.")
    parsed = parse_penalties("lasso", table, True, reserved)
    training = _fit_encoding(
        parsed, table, read_labels(y, table), Environment({}), ordinal, missing, unseen
    )
    specification = replace(
        training.specification, columns=tuple(table.names), has_names=table.has_names
    )
    return replace(
        training, specification=specification, weights=_make_weights(penalized, training)
    )


def _make_weights(penalized: Any, training: TrainingSet) -> Floats:
    """From a mask or weights for the features, or the names of the penalised columns."""
    value = (
        [penalized]
        if isinstance(penalized, str)
        else training.align_by_name("penalized", penalized)
    )
    names = training.names
    if not (np.ndim(value) == 1 and all(isinstance(name, str) for name in value)):
        return validate_selector(value, len(names))
    sources = [
        effect.name if effect.name in training.table else name
        for _, effect, _ in training.specification.design.effects
        for name in effect.names
    ]
    for name in sorted(set(value) - {*sources, *names}):
        raise InputError(f"penalized= names {name!r}, which X lacks.{suggest_match(name, sources)}")
    return (np.isin(sources, value) | np.isin(names, value)).astype(float)


def _fit_encoding(
    parsed: ParsedFormula,
    table: Table,
    labels: Column,
    environment: Environment,
    ordinal: OrdinalLike,
    missing: MissingPolicy,
    unseen: UnseenPolicy,
) -> TrainingSet:
    unseen = validate_policy("unseen", unseen, table.names)
    if not parsed.terms:
        raise FormulaError("The formula has no features right of ~.")
    row_mask = np.ones(table.row_count, np.bool_)
    is_used = find_usable_rows(
        parsed, table, {labels.name: labels.find_missing()}, row_mask, missing
    )
    used = None if is_used.all() else np.flatnonzero(is_used)
    classes, codes = encode_classes(labels, is_used, ordinal)
    rows = table if used is None else table.take(used)
    evaluator = TrainingEvaluator(rows, environment, np.broadcast_to(1.0, rows.row_count), missing)
    # Every column is centred below, so an intercept matters only to the coding of bare factors.
    has_bare = not all(isinstance(term, TermCall) for term in parsed.terms)
    design = Design.fit_encoding(replace(parsed, has_intercept=has_bare), evaluator)
    columns = _encode(design, evaluator)
    weights = [np.full(term.size, getattr(term, "weight", 0.0)) for term in design.terms]
    return TrainingSet(
        Specification(design, Family.from_statsmodels(None), None, labels.name, (), {}, (), unseen),
        table.detach(),
        used,
        classes,
        codes,
        columns,
        *(standardise(columns) if isinstance(columns, np.ndarray) else standardise_sparse(columns)),
        np.concatenate(weights),
    )


def _encode(design: Design, evaluator: TrainingEvaluator) -> Matrixlike:
    """Features by rows, in compressed rows if sparse input and factors leave few entries."""
    row_count = evaluator.table.row_count
    effects = [(effect.encode(evaluator), columns) for _, effect, columns in design.effects]
    size = row_count * (design.column_count - 1)
    if sum(encoded.stored.size for encoded, _ in effects) <= _MAX_SPARSE_DENSITY * size:
        return sparse.vstack([_to_sparse(encoded).T for encoded, _ in effects], "csr", float)
    limits.validate_limit(MAX_ENTRIES, size, "Rows times features")
    columns = np.empty((design.column_count - 1, row_count))
    for encoded, column_slice in effects:
        out = columns[column_slice.start - 1 : column_slice.stop - 1]
        values = encoded.stored
        if encoded.coding is not None:
            values = encoded.coding[values] if values.ndim == 1 else values @ encoded.coding
        for start in range(0, row_count, _TILE):  # a tile transposes in the CPU cache
            out[:, start : start + _TILE] = to_dense(values[start : start + _TILE]).T
    return columns


def _to_sparse(encoded: EncodedColumns) -> Sparse:
    if encoded.coding is not None and encoded.stored.ndim == 1:
        return encoded.coding[encoded.stored]
    values = sparse.csr_array(encoded.stored, copy=True)
    values.sum_duplicates()
    return values if encoded.coding is None else values @ encoded.coding
