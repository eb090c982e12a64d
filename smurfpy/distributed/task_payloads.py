"""What travels between processes: calls to the workers, and the values that they hold."""

import io
import pickle
from collections.abc import Buffer, Callable, Iterable
from typing import Any

import numpy as np

from smurfpy.runtime.extras import import_extra
from smurfpy.runtime.threads import use_thread_pool


class Call:
    """A function and its last arguments, pickled at once, so later changes to them do nothing.

    Dask sees one opaque callable, and neither searches nor hashes the arguments.
    """

    def __init__(self, function: Callable[..., object], *args: object, name: str = "") -> None:
        self.name = (name or getattr(function, "__name__", "call")).strip("_")
        self.pickled: bytes = import_extra("cloudpickle", "dask").dumps((function, args))

    def load(self) -> Callable[..., Any]:
        function, args = pickle.loads(self.pickled)
        return lambda *first: function(*first, *args)

    def __call__(self, *first: object) -> object:
        with use_thread_pool(1):
            return self.load()(*first)

    def __dask_tokenize__(self) -> bytes:
        return self.pickled


class PartitionData:
    """A partition's items, with the size by which Dask decides what to move or spill to disk.

    Arrays shared with the `parent`, from which the items were made, are counted there alone.
    """

    def __init__(self, items: Iterable[object], parent: PartitionData | None = None) -> None:
        self.items: list[Any] = list(items)
        self.addresses, plain = _measure(self.items)
        known = {} if parent is None else parent.addresses
        self.size = plain + sum(n for address, n in self.addresses.items() if address not in known)

    def __sizeof__(self) -> int:
        return self.size

    def __reduce__(self) -> tuple[object, ...]:
        file = io.BytesIO()
        _Pickler(file, 5).dump(self.items)
        return _unpack, (np.frombuffer(file.getbuffer(), np.uint8),)


def measure_size(value: object) -> int:
    """The bytes that sending a value takes."""
    addresses, plain = _measure(value)
    return plain + sum(addresses.values())


class _Pickler(pickle.Pickler):
    """Keeps a broadcast constant as one number, which numpy would write out for every row."""

    def reducer_override(self, value: object) -> Any:
        if type(value) is np.ndarray and value.strides == (0,) and len(value):
            return np.broadcast_to, (value[0], len(value))
        return NotImplemented


def _unpack(pickled: Buffer) -> PartitionData:
    return PartitionData(pickle.loads(pickled))


def _measure(value: object) -> tuple[dict[int, int], int]:
    """The bytes of each array in a value, by address, and those of all else. Copies no array."""
    buffers: list[pickle.PickleBuffer] = []
    file = io.BytesIO()
    _Pickler(file, 5, buffer_callback=buffers.append).dump(value)
    arrays = (np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers)
    return {array.ctypes.data: array.nbytes for array in arrays}, file.tell()
