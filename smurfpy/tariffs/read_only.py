"""A frame that rejects assignments, since they would not change the tariff that made it."""

from collections.abc import Hashable
from typing import Any, NoReturn

import pandas as pd

from smurfpy.exceptions import InputError


def _reject_assignment(*arguments: object, **options: object) -> NoReturn:
    raise InputError(
        "This frame is read-only, because a change to it would not change the tariff. Call "
        "set_relativity(), or edit tariff.rules.copy() and pass it to Tariff.from_rules()."
    )


class _ReadOnlyIndexer:
    def __init__(self, indexer: Any) -> None:
        self._indexer = indexer

    def __getitem__(self, key: object) -> Any:
        return self._indexer[key]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._indexer, name)

    def __call__(self, axis: object = None) -> _ReadOnlyIndexer:
        return _ReadOnlyIndexer(self._indexer(axis))

    __setitem__ = _reject_assignment


def _wrap_indexer(name: str) -> property:
    return property(lambda frame: _ReadOnlyIndexer(getattr(pd.DataFrame, name).fget(frame)))


class ReadOnlyFrame(pd.DataFrame):
    """Columns can be added. Every derived frame, such as a copy, is an ordinary one."""

    loc, iloc, at, iat = map(_wrap_indexer, ("loc", "iloc", "at", "iat"))
    update = _update_inplace = _reject_assignment

    def __setitem__(self, key: object, value: object) -> None:
        if not isinstance(key, Hashable) or isinstance(key, slice) or key in self.columns:
            _reject_assignment()
        super().__setitem__(key, value)
