"""The training rows: which of them count, and their encoded form."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import compress

import numpy as np
import pandas as pd
from scipy import sparse

from smurfpy.arrays import Bools, Floats, Ints
from smurfpy.data.column import Column
from smurfpy.data.observations import ObservationArrays
from smurfpy.data.table import Table
from smurfpy.design.conditioning import condition_design
from smurfpy.design.design import Design
from smurfpy.design.effects import LevelEffect
from smurfpy.design.specification import WHICH, MissingPolicy, PredictionKind, Specification
from smurfpy.exceptions import DataError, validate_choice
from smurfpy.families.family import Family
from smurfpy.formula.evaluator import TrainingEvaluator, VariableEvaluator
from smurfpy.formula.parser import ParsedFormula
from smurfpy.formula.policies import get_action, validate_policy
from smurfpy.formula.variables import Environment
from smurfpy.losses.rows import Batch, Rows
from smurfpy.matrix.matrix import Matrix
from smurfpy.runtime.threads import run_in_chunks
from smurfpy.tuning import repeats
from smurfpy.tuning.folds import Split, SplitOptions, Splitter

type LazySplit = Callable[[], tuple[Rows[Batch], Rows[Batch]]]  # makes training and held-out rows

_BLOCK_ENTRIES = 1 << 22  # read at a time in the search for missing values


@dataclass(frozen=True, eq=False)
class Sample:
    """
    Attributes
    ----------
    rows : the rows that the fit uses.
    table : all the input rows; `used` and `ignored` are indices in it, and `used` is None
        when it is every row. The rest were dropped for missing values.
    ignored_offset, ignored_exposure : of the ignored rows.
    """

    rows: Rows[Batch]
    table: Table
    used: Ints | None
    ignored: Ints
    ignored_offset: Floats
    ignored_exposure: Floats

    @property
    def row_count(self) -> int:
        """The number of rows used."""
        return self.table.row_count if self.used is None else len(self.used)

    @property
    def dropped(self) -> int:
        return self.table.row_count - self.row_count - len(self.ignored)

    @property
    def kept(self) -> Ints | slice:
        """The indices of the rows used or ignored."""
        return slice(None) if self.used is None else np.union1d(self.used, self.ignored)

    def series(self, parts: Iterable[Floats], ignored: Floats | float) -> pd.Series:
        """The batches' values and those of the ignored rows, on the index of the rows kept."""
        values = np.concatenate(list(parts))
        if self.used is None:
            return pd.Series(values, self.table.index)
        all_values, kept = np.empty(self.table.row_count), self.kept
        all_values[self.used], all_values[self.ignored] = values, ignored
        return pd.Series(all_values[kept], self.table.index[kept])

    def predict(
        self, specification: Specification, coefficients: Floats, which: PredictionKind
    ) -> pd.Series:
        """As `Specification.predict`, for the rows kept."""
        validate_choice("which", which, WHICH)
        ignored = np.full(len(self.ignored), np.nan)
        if len(ignored):
            evaluator = VariableEvaluator(self.table.take(self.ignored), "nan", quiet=True)
            with suppress(DataError):  # ignored rows were never checked, and may hold anything
                ignored = (
                    specification.design.compute_predictor(evaluator, coefficients)
                    + self.ignored_offset
                )
                ignored[evaluator.invalid] = np.nan
        if which != "rate":
            exposure = self.ignored_exposure
            ignored = np.where(exposure == 0, -np.inf, ignored + np.log(exposure))
        linear = self.series(self.rows.map(_compute_predictor, coefficients, which), ignored)
        if which == "linear":
            return linear
        return pd.Series(specification.family.mean(linear.to_numpy()), linear.index)

    def split_rows(self, family: Family, options: SplitOptions) -> list[LazySplit]:
        """The training and held-out rows of each fold."""
        if (split := repeats.split_repeated_rows(self.rows, family, options)) is None:
            return self._split_unrepeated_rows(options)
        rows, fold_count = split
        return [partial(repeats.select_fold, rows, fold) for fold in range(fold_count)]

    def _split_unrepeated_rows(self, options: SplitOptions) -> list[LazySplit]:
        strata = np.concatenate(list(self.rows.map(lambda batch: batch.y)))
        splitter = Splitter(self.table, self.used, strata, options.groups, options.seed)

        def select_split(split: Split) -> tuple[Rows[Batch], Rows[Batch]]:
            return self.rows.derive(_select_rows, split.train), self.rows.derive(
                _select_rows, split.test
            )

        return [partial(select_split, split) for split in splitter.splits(*options.get_option())]


def _select_rows(batch: Batch, row_mask: Bools) -> Batch:
    return batch.where(row_mask[batch.start : batch.start + batch.matrix.row_count])


def _compute_predictor(batch: Batch, coefficients: Floats, which: PredictionKind) -> Floats:
    predictor = batch.compute_predictor(coefficients)
    return predictor - np.log(batch.exposure) if which == "rate" else predictor


def fit_encoding(
    formula: ParsedFormula,
    table: Table,
    vectors: ObservationArrays,
    family: Family,
    environment: Environment,
    missing: MissingPolicy,
) -> tuple[Design, Sample]:
    """Freeze a design on the usable rows, and encode them."""
    used, evaluator = select_rows(formula, table, vectors, environment, missing)
    validate_row_count(evaluator.table.row_count, table.row_count)
    design = condition_design(Design.fit_encoding(formula, evaluator), evaluator)
    design = design.orient_constraints(family)
    sample = encode_sample(design, table.detach(), vectors, used, evaluator)
    y = _select_values(vectors.y, used)
    validate_response_varies(y, len(y), vectors.names["y"], family)
    return design, sample


def select_rows(
    formula: ParsedFormula,
    table: Table,
    vectors: ObservationArrays,
    environment: Environment,
    missing: MissingPolicy,
) -> tuple[Ints | None, TrainingEvaluator]:
    """The indices of the usable rows, or None if all are usable, and an evaluator of those rows."""
    is_used = find_usable_rows(
        formula,
        table,
        vectors.find_missing(),
        ~vectors.find_ignored_rows(),
        missing,
        allow_empty=True,
    )
    used = None if is_used.all() else np.flatnonzero(is_used)
    rows = table if used is None else table.take(used)
    return used, TrainingEvaluator(
        rows, environment, _select_values(vectors.freq_weights, used), missing
    )


def find_usable_rows(
    formula: ParsedFormula,
    table: Table,
    missing_masks: Mapping[str, Bools],
    row_mask: Bools,
    missing: MissingPolicy,
    allow_empty: bool = False,
) -> Bools:
    """The rows of `row_mask`, less those that `missing="drop"` removes.

    `missing_masks` marks the missing values of inputs other than the formula's terms.
    """
    missing = validate_policy("missing", missing)
    dropped = [
        mask for name, mask in missing_masks.items() if get_action(missing, [name]) == "drop"
    ]
    if missing not in ("raise", "level"):
        # A dict may name a column behind the response's expression.
        left = [name for response in formula.responses for name in response.get_names()]
        names = dict.fromkeys([*formula.get_names(), *left])
        selected = [
            name for name in names if name in table and get_action(missing, [name]) == "drop"
        ]
        row_mask = row_mask & ~np.any([*dropped, _find_incomplete_rows(table, selected)], axis=0)
    evaluator = TrainingEvaluator(table, Environment({}), np.ones(1), missing)
    for name, is_missing in missing_masks.items():
        evaluator.reject_missing(name, is_missing & row_mask)
    if not allow_empty:
        validate_row_count(int(row_mask.sum()), table.row_count)
    return row_mask


def validate_row_count(used_count: int, total_count: int) -> None:
    if not used_count:
        raise DataError(
            f"No row is left to fit: the data have {total_count}, and none is complete with a "
            "positive weight and exposure."
        )


def encode_sample(
    design: Design,
    table: Table,
    vectors: ObservationArrays,
    used: Ints | None,
    evaluator: VariableEvaluator,
) -> Sample:
    """Encode the rows of `evaluator`, which are the rows `used` of `table` and `vectors`."""
    effects = design.encode(evaluator)
    matrix = Matrix.assemble(evaluator.table.row_count, effects)
    arrays = vectors.y, vectors.var_weights, vectors.freq_weights, vectors.trials, vectors.exposure
    y, var_weights, freq_weights, trials, exposure = (
        _select_values(vector, used) for vector in arrays
    )
    offset = _select_values(vectors.offset, used)
    if exposure.strides[0]:
        logs = np.empty(len(exposure))
        run_in_chunks(lambda rows: np.log(exposure[rows], out=logs[rows]), len(logs))
        offset = np.add(logs, offset, out=logs) if offset.strides[0] else logs
    cells = {
        index: e.stored
        for index, e in enumerate(effects)
        if isinstance(design.effects[index][1], LevelEffect)
    }
    batch = Batch(matrix, y, var_weights, freq_weights, trials, exposure, offset, cells)
    ignored = np.flatnonzero(vectors.find_ignored_rows())
    rows = Rows(batch.split())
    return Sample(rows, table, used, ignored, vectors.offset[ignored], vectors.exposure[ignored])


def _select_values(vector: Floats, used: Ints | None) -> Floats:
    if used is None:
        return vector
    return vector[used] if vector.strides[0] else vector[: len(used)]


def _find_incomplete_rows(table: Table, names: Sequence[str]) -> Bools:
    plain = list(compress(names, table.are_plain_numbers(names)))
    incomplete = np.zeros(table.row_count, np.bool_)
    is_sparse = sparse.issparse(table.source)
    step = max(1, len(plain) if is_sparse else _BLOCK_ENTRIES // max(table.row_count, 1))
    for start in range(0, len(plain), step):
        block = table.read_block(plain[start : start + step])
        if is_sparse:
            incomplete |= np.isnan(block @ np.zeros(block.shape[1]))
        else:
            incomplete |= ~np.isfinite(block).all(axis=1)
    for name in set(names) - set(plain):
        incomplete |= Column(name, table.get_column(name)).find_missing()
    return incomplete


def validate_response_varies(y: Floats, row_count: int, name: str, family: Family) -> None:
    """`y` holds the responses of `row_count` rows, or at least their minimum and maximum."""
    for bound in family.bounds:
        if y[0] == bound and (y == bound).all():
            raise DataError(
                f"The response {name!r} is {bound:g} in all {row_count} rows, so {family} has no "
                f"finite fit. It needs responses {family.support}, not all at one end."
            )
