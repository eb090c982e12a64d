"""Where partitions are held and worked on: a Dask client's workers, or this process."""

import copy
import threading
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple, NoReturn
from uuid import uuid4

from smurfpy.distributed.task_payloads import Call, measure_size
from smurfpy.exceptions import InputError
from smurfpy.runtime.extras import import_extra
from smurfpy.runtime.threads import raise_if_cancelled, thread_map

type Handle = object  # a Dask future, or without a client the value itself

_FAN_IN = 8  # results that one task merges


class Traffic(NamedTuple):
    """What a model has asked of the workers so far.

    Attributes
    ----------
    rounds : the times that it waited for an answer.
    sent : bytes of functions and arguments, over all tasks.
    merged : bytes of partitions' results that workers merged, taken as the size of each answer
        times the partitions. At most this passes between workers.
    received : bytes of answers.
    """

    rounds: int = 0
    sent: int = 0
    merged: int = 0
    received: int = 0


class Cluster:
    """Runs calls on held values: futures under a client, and otherwise the values themselves.

    A future keeps the recipe of its value, so Dask remakes what a dead worker held; and the
    value is released when the last reference to its future goes.
    """

    def __init__(self) -> None:
        owner = getattr(import_extra("dask.base", "dask").get_scheduler(), "__self__", None)
        self.client: Any = owner if hasattr(owner, "gather") else None
        self.traffic, self._lock = Traffic(), threading.Lock()

    def start(self, call: Call, delayed: Sequence[object]) -> list[Handle]:
        """Hold the call's result for each of Dask's delayed values, and its index."""
        self._validate_client_open()
        dask, name = import_extra("dask", "dask"), _make_task_name(call)
        task = dask.delayed(call, name=name)
        tasks = [task(value, i, dask_key_name=(name, i)) for i, value in enumerate(delayed)]
        self._record_traffic(sent=len(call.pickled) * len(tasks))
        if self.client is None:
            return list(dask.compute(*tasks, optimize_graph=False))
        return list(self.client.compute(tasks, optimize_graph=False))

    def apply(self, call: Call, *columns: Sequence[object]) -> list[Handle]:
        """Hold the call's result for each row of held values, lists of them, or plain ones."""
        raise_if_cancelled()
        self._validate_client_open()
        count = len(columns[0])
        self._record_traffic(sent=len(call.pickled) * count)
        if self.client is None:
            return list(thread_map(lambda row: call(*row), list(zip(*columns, strict=True))))
        name = _make_task_name(call)
        return self.client.map(call, *columns, key=[(name, i) for i in range(count)], pure=False)

    def fetch(self, handles: list[Handle]) -> list[Any]:
        self._validate_client_open()
        values = handles if self.client is None else self.client.gather(handles)
        self._record_traffic(rounds=1, received=measure_size(values))
        return values

    def merge(self, call: Call, handles: list[Handle]) -> Any:
        """Reduce held values by a call that takes a list of them, always in the same order."""
        count = len(handles)
        while len(handles) > 1:
            handles = self.apply(
                call, [handles[i : i + _FAN_IN] for i in range(0, len(handles), _FAN_IN)]
            )
        (value,) = self.fetch(handles)
        self._record_traffic(merged=measure_size(value) * count)
        return value

    def __reduce__(self) -> NoReturn:
        raise InputError(
            "A model of a Dask frame cannot be pickled or copied, as workers hold its rows. "
            "Use results.save(path) and smurfpy.load(path)."
        )

    def _validate_client_open(self) -> None:
        if self.client is not None and self.client.status in ("closing", "closed"):
            raise InputError(
                "This needs the training rows, but the Dask client whose workers held them is "
                "closed. Call it before the client closes, or build the model again under an "
                "open client. Existing results still offer predict(), summary(), save() and "
                "tariff(refit=False)."
            )

    def _record_traffic(self, **amounts: int) -> None:
        with self._lock:
            self.traffic = Traffic(*map(sum, zip(self.traffic, Traffic(**amounts), strict=True)))


def reduce_values[T](values: Sequence[T | None], add: Callable[[T, T], T]) -> T | None:
    """Add up the values other than None. They stay as they are, since a task may be run again."""
    present = [value for value in values if value is not None]
    return reduce(add, present[1:], copy.deepcopy(present[0])) if present else None


def _make_task_name(call: Call) -> str:
    return f"smurfpy_{call.name}-{uuid4().hex}"
