"""Divide the rows of a Dask frame into folds, on the workers.

Every row gets a small integer key, and a fold is a set of keys.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from smurfpy.arrays import Bools, Floats, Ints
from smurfpy.data.codes import get_code_dtype
from smurfpy.data.column import Column
from smurfpy.data.table import Table
from smurfpy.design.sample import LazySplit
from smurfpy.distributed.rows import PartitionedRows
from smurfpy.distributed.source import concat
from smurfpy.exceptions import DataError, InputError, format_count, validate_count
from smurfpy.losses.rows import Batch, Rows
from smurfpy.tuning.folds import Split, SplitOptions, Splitter

type Labelled = tuple[Batch, pd.Series]
type LabelReader = Callable[[str], PartitionedRows[Labelled]]
type KeyedBatch = tuple[Batch, Ints]

_BUCKETS = 1 << 14  # groups are hashed into these, which are assigned as groups are in memory
_MAX_KEYS = 10_000  # so a held-out fraction is met to within one part in this many
_MAX_LABELS = 100


def assign_folds(
    rows: PartitionedRows[Batch], row_count: int, read_labels: LabelReader, options: SplitOptions
) -> list[LazySplit]:
    role, option_value = options.get_option()
    groups, seed = options.groups, validate_count("seed", options.seed, 0)
    for name, value in ((role, option_value), ("groups", groups)):
        is_number = name != "groups" and isinstance(value, int | float | np.number)
        if not (is_number or isinstance(value, str | None)):
            number = {"folds": "a count or ", "holdout": "a fraction or "}.get(name, "")
            raise InputError(f"With a Dask frame, {name}= must be {number}the name of a column.")
    if isinstance(option_value, str):
        if groups is not None:
            raise InputError(f"groups= has no use beside a column in {role}=: pass one of them.")
        keyed, splits = _split_by_label(read_labels, role, option_value)
    elif isinstance(groups, str):
        keyed, splits = _split_by_group(read_labels, role, option_value, groups, seed)
    else:
        keyed, splits = _split_at_random(rows, row_count, role, option_value, seed)
    keyed.store()

    def part(split: Split) -> tuple[Rows[Batch], Rows[Batch]]:
        return keyed.view(_select_rows, split.train), keyed.view(_select_rows, split.test)

    return [partial(part, split) for split in splits]


type FoldAssignment = tuple[PartitionedRows[KeyedBatch], list[Split]]


def _split_keys(
    role: str, option_value: object, strata: Floats, seed: int, **columns: pd.Series
) -> list[Split]:
    """Split keys by the rules for rows in memory."""
    splitter = Splitter(Table(pd.DataFrame(columns, range(len(strata)))), None, strata, seed=seed)
    return splitter.splits(role, option_value)


def _split_at_random(
    rows: PartitionedRows[Batch], row_count: int, role: str, option_value: object, seed: int
) -> FoldAssignment:
    key_count = min(_MAX_KEYS, row_count)
    if role == "folds":
        key_count = min(validate_count("folds", option_value, minimum=2), row_count)
    keyed = rows.derive(_assign_keys, key_count, seed)
    return keyed, _split_keys(role, option_value, np.arange(key_count, dtype=float), seed)


def _assign_keys(batch: Batch, key_count: int, seed: int) -> KeyedBatch:
    """Assign `key_count` keys round-robin in order of response, starting at `batch.start`."""
    row_count = batch.matrix.row_count
    shuffled = np.random.default_rng([seed, batch.start]).permutation(row_count)
    keys = np.empty(row_count, get_code_dtype(key_count))
    order = shuffled[batch.y[shuffled].argsort(kind="stable")]
    keys[order] = (batch.start + np.arange(row_count)) % key_count
    return batch, keys


def _split_by_label(read_labels: LabelReader, role: str, name: str) -> FoldAssignment:
    labelled = _read_complete_labels(read_labels, role, name)
    labels = concat(list(labelled.map(_get_first_labels))).drop_duplicates(ignore_index=True)
    if role == "folds" and len(labels) > _MAX_LABELS:
        raise InputError(
            f"folds= has more than {_MAX_LABELS} distinct labels. To keep each one's rows "
            "together in five folds, pass it as groups=."
        )
    splits = _split_keys(role, "label", np.zeros(len(labels)), 0, label=labels)
    return labelled.derive(_look_up_keys, pd.Index(labels.tolist())), splits


def _get_first_labels(item: Labelled) -> pd.Series:
    return item[1].drop_duplicates().iloc[: _MAX_LABELS + 1]


def _look_up_keys(item: Labelled, labels: pd.Index) -> KeyedBatch:
    codes, distinct = pd.factorize(item[1])
    return item[0], labels.get_indexer(distinct.tolist()).astype(np.int8)[codes]


def _split_by_group(
    read_labels: LabelReader, role: str, option_value: object, name: str, seed: int
) -> FoldAssignment:
    keyed = _read_complete_labels(read_labels, "groups", name).derive(_hash_labels).store()
    rows, responses = keyed.sum(_sum_buckets)
    filled = np.flatnonzero(rows)
    splits = _split_keys(role, option_value, responses[filled] / rows[filled], seed)
    buckets = np.arange(_BUCKETS)
    return keyed, [Split(*(np.isin(buckets, filled[side]) for side in split)) for split in splits]


def _hash_labels(item: Labelled) -> KeyedBatch:
    """Equal values share a bucket, whatever type each partition holds them in."""
    codes, distinct = pd.factorize(item[1])
    plain = Column("", pd.Series(np.asarray(distinct)).infer_objects())
    is_number = not plain.is_date and plain.kind in ("number", "boolean")
    values = plain.read_numbers() + 0.0 if is_number else plain.series.astype(str).to_numpy(object)
    buckets = pd.util.hash_array(values, categorize=False) % _BUCKETS
    return item[0], buckets.astype(get_code_dtype(_BUCKETS))[codes]


def _sum_buckets(item: KeyedBatch) -> tuple[Ints, Floats]:
    batch, keys = item
    return np.bincount(keys, minlength=_BUCKETS), np.bincount(keys, batch.y, _BUCKETS)


def _read_complete_labels(
    read_labels: LabelReader, role: str, name: str
) -> PartitionedRows[Labelled]:
    labelled = read_labels(name)
    if missing := labelled.sum(_count_missing):
        raise DataError(f"{role} {name!r} is missing in {format_count(missing)}.")
    return labelled


def _count_missing(item: Labelled) -> int:
    return int(item[1].isna().sum())


def _select_rows(item: KeyedBatch, chosen: Bools) -> Batch:
    return item[0].where(chosen[item[1]])
