"""Divide rows into training and held-out parts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from smurfpy.arrays import Array, Bools, Floats, Ints
from smurfpy.data.column import Column
from smurfpy.data.observations import align_column
from smurfpy.data.table import Table
from smurfpy.exceptions import DataError, InputError, format_count, validate_count, validate_number

DEFAULT_HOLDOUT = 0.2
_MAX_LABELLED_FOLDS = 100


class Split(NamedTuple):
    train: Bools
    test: Bools


@dataclass(frozen=True, kw_only=True)
class SplitOptions:
    """The options of `GLM.fit` that divide rows, as passed; `rule` is the value of ``alpha``."""

    rule: str = "cv"
    folds: object = 5
    holdout: object = DEFAULT_HOLDOUT
    groups: object = None
    seed: int = 0

    def get_option(self) -> tuple[str, object]:
        """The name and value of the option that `rule` reads."""
        return get_split_option(self.rule, self.folds, self.holdout)


def get_split_option(rule: str, folds: object, holdout: object) -> tuple[str, object]:
    """The name and value of the option that a rule reads. Rows in the other would be ignored."""
    if rule == "holdout":
        if not isinstance(folds, int | np.integer):
            raise InputError('folds= has no use with alpha="holdout": pass holdout=, or use "cv".')
        return "holdout", holdout
    if not isinstance(holdout, float) or holdout != DEFAULT_HOLDOUT:
        raise InputError(f'holdout= has no use with alpha={rule!r}: ask for alpha="holdout".')
    return "folds", folds


def get_fold_fractions(option: str, value: object) -> list[float]:
    """Each fold's fraction of the rows; empty unless `value` asks for a random split."""
    if not isinstance(value, int | float | np.number):
        return []
    if option == "folds":
        count = validate_count("folds", value, minimum=2)
        return [1 / count] * count if count <= _MAX_LABELLED_FOLDS else []
    fraction = validate_number("holdout", value, positive=True)
    return [fraction, 1 - fraction] if fraction < 1 else []


class Splitter:
    """Splits the rows `used` of a table. What users give for each row refers to the full table.

    Rows are assigned to folds in order of `strata`, which spreads classes, or sizes of response,
    evenly. Rows of one group stay together.
    """

    def __init__(
        self,
        table: Table,
        used: Ints | None,
        strata: Floats | None,
        groups: object = None,
        seed: int = 0,
    ) -> None:
        self.table, self.used, self.strata = table, used, strata
        self.groups = None if groups is None else self._encode_labels("groups", groups)
        self.seed = validate_count("seed", seed, minimum=0)

    def splits(self, option: str, value: object) -> list[Split]:
        return self.holdout(value) if option == "holdout" else self.folds(value)

    def folds(self, folds: Any) -> list[Split]:
        """From a count, labels or their column's name, a splitter, or (train, test) pairs."""
        if hasattr(folds, "split") and not isinstance(folds, str):
            return self._convert_pairs(self._call_splitter(folds))
        if isinstance(folds, Iterator):
            folds = list(folds)
        if isinstance(folds, list | tuple) and folds and isinstance(folds[0], list | tuple):
            self._validate_no_groups("pairs in folds=")
            return self._convert_pairs(folds)
        if np.ndim(folds) == 0 and not isinstance(folds, str):
            count = validate_count("folds", folds, minimum=2)
            order = self._order_rows()
            count = min(count, len(order))
            labels = self._assign_folds(order, np.arange(len(order)) % count)
        else:
            self._validate_no_groups("labels in folds=")
            labels = self._encode_labels("folds", folds)
            count = int(labels.max()) + 1
            if count > _MAX_LABELLED_FOLDS:
                raise InputError(
                    f"folds= has {count} distinct labels. To keep each one's rows together in "
                    "five folds, pass it as groups=."
                )
        return self._validate_splits(
            [Split(labels != fold, labels == fold) for fold in range(count)]
        )

    def holdout(self, holdout: Any) -> list[Split]:
        """From a fraction of the rows, a mask, the name of a boolean column, or indices."""
        if np.ndim(holdout) == 0 and not isinstance(holdout, str):
            fraction = validate_number("holdout", holdout, positive=True)
            if fraction >= 1:
                raise InputError(f"holdout must be a fraction below 1, or rows; not {holdout!r}.")
            order = self._order_rows()
            test = self._assign_folds(
                order, np.diff(np.floor(np.arange(len(order) + 1) * fraction + 0.5)) > 0
            )
            return self._validate_splits([Split(~test, test)])
        self._validate_no_groups("rows in holdout=")
        if isinstance(holdout, pd.Index):
            test = self.table.index.isin(holdout)
        elif not isinstance(holdout, str) and np.asarray(holdout).dtype.kind in "iu":
            test = self._make_mask(np.asarray(holdout))
        else:
            values = align_column("holdout", holdout, self.table)
            if values.kind != "boolean" or values.find_missing().any():
                raise InputError("holdout must be True or False in every row.")
            test = values.read_numbers() == 1
        test = self._select_used(test)
        return self._validate_splits([Split(~test, test)])

    def _select_used(self, values: Array) -> Array:
        return values if self.used is None else values[self.used]

    def _encode_labels(self, role: str, value: Any) -> Ints:
        values: Column = align_column(role, value, self.table)
        codes = self._select_used(pd.factorize(values.series, sort=role == "folds")[0])
        if (codes < 0).any():
            raise DataError(
                f"{role} {values.name!r} is missing in {format_count((codes < 0).sum())}."
            )
        return np.unique(codes, return_inverse=True)[1]

    def _order_rows(self) -> Ints:
        """Rows, or groups, sorted by stratum and shuffled within it."""
        strata = np.asarray(self.strata)
        if self.groups is not None:
            strata = np.bincount(self.groups, strata) / np.bincount(self.groups)
        shuffled = np.random.default_rng(self.seed).permutation(len(strata))
        strata = strata[shuffled]
        small = strata.astype(np.int16)  # sorts in linear time
        return shuffled[np.argsort(small if (small == strata).all() else strata, kind="stable")]

    def _assign_folds(self, order: Ints, fold_ids: Array) -> Array:
        assigned = np.empty_like(fold_ids)
        assigned[order] = fold_ids
        return assigned if self.groups is None else assigned[self.groups]

    def _make_mask(self, indices: Ints) -> Bools:
        mask = np.zeros(self.table.row_count, np.bool_)
        distinct = len(np.unique(indices)) == indices.size
        if not distinct or ((indices < 0) | (indices >= len(mask))).any():
            raise InputError(
                f"Rows must be distinct indices from 0 to {len(mask) - 1}, or a boolean mask."
            )
        mask[indices] = True
        return mask

    def _call_splitter(self, splitter: Any) -> list[Sequence[Ints]]:
        """A splitter sees the full table, so that its indices are the user's."""

        def expand_rows(values: Array | None) -> Array | None:
            if self.used is None or values is None:
                return values
            filled = np.full(self.table.row_count, values[0])
            filled[self.used] = values
            return filled

        try:
            strata, groups = expand_rows(self.strata), expand_rows(self.groups)
            return list(splitter.split(np.zeros((self.table.row_count, 1)), strata, groups))
        except (TypeError, ValueError) as error:
            raise InputError(f"The splitter in folds= failed: {error}") from error

    def _convert_pairs(self, pairs: Sequence[Sequence[Ints]]) -> list[Split]:
        splits = []
        for pair in pairs:
            sides = [np.asarray(rows) for rows in pair] if np.iterable(pair) else []
            if len(sides) != 2 or any(
                s.ndim != 1 or (s.size and s.dtype.kind not in "iu") for s in sides
            ):
                raise InputError("Each split in folds= must be a pair of arrays of indices.")
            splits.append(
                Split(*(self._select_used(self._make_mask(s.astype(int))) for s in sides))
            )
        return self._validate_splits(splits)

    def _validate_no_groups(self, other: str) -> None:
        if self.groups is not None:
            raise InputError(f"groups= has no use beside {other}: pass one of them.")

    @staticmethod
    def _validate_splits(splits: list[Split]) -> list[Split]:
        if not splits or not all(split.train.any() and split.test.any() for split in splits):
            raise DataError(
                "Every fold needs rows both to fit and to score. Use fewer folds, or give "
                "alpha a number."
            )
        return splits
