"""The sequence behaviour that the paths of GLMs and discriminants share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import overload

from smurfpy.arrays import Floats


class AlphaPath[Results](ABC):
    """``path[i]`` is the results at ``path.alphas[i]``."""

    _alphas: Floats

    @abstractmethod
    def _get_results(self, index: int) -> Results: ...

    @property
    def alphas(self) -> Floats:
        """The alphas: falling, or in the order given."""
        return self._alphas.copy()

    def __len__(self) -> int:
        return len(self._alphas)

    @overload
    def __getitem__(self, index: int) -> Results: ...

    @overload
    def __getitem__(self, index: slice) -> list[Results]: ...

    def __getitem__(self, index: int | slice) -> Results | list[Results]:
        if isinstance(index, slice):
            return list(map(self._get_results, range(len(self))[index]))
        return self._get_results(index)

    def __iter__(self) -> Iterator[Results]:
        return map(self._get_results, range(len(self)))

    def __repr__(self) -> str:
        first, last = self._alphas[[0, -1]]
        return f"<{type(self).__name__}: {len(self)} alphas from {first:.4g} to {last:.4g}>"
