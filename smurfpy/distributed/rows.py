"""Batches that stay on the workers, behind the interface that the solver already uses."""

import threading
from collections.abc import Callable, Iterator
from functools import reduce
from itertools import chain
from typing import Any

from smurfpy.distributed.cluster import Cluster, Handle, reduce_values
from smurfpy.distributed.task_payloads import Call, PartitionData
from smurfpy.losses.rows import Rows, add_results

type Steps = tuple[Call, ...]


class PartitionedRows[Item](Rows[Item]):
    """A held `PartitionData` for each partition, and steps still to apply to its items.

    Derived rows are made on the fly for their first use, and stored from their second. So the
    weights behind a Gram matrix, which are read once, cost neither memory nor a round.
    """

    def __init__(
        self, cluster: Cluster, payloads: list[Handle], steps: Steps = (), is_view: bool = False
    ) -> None:
        self.cluster, self._payloads, self._steps, self._is_view = cluster, payloads, steps, is_view
        self._was_used, self._lock = False, threading.Lock()

    def map[Result](self, function: Callable[..., Result], *args: object) -> Mapped[Result]:
        return Mapped(self, Call(function, *args))

    def sum[Result](self, function: Callable[..., Result], *args: object) -> Result:
        return self.cluster.merge(
            Call(reduce_values, add_results), self._run(_sum_results, Call(function, *args))
        )

    def derive[Result](
        self, function: Callable[..., Result], *args: object
    ) -> PartitionedRows[Result]:
        return self._append_step(Call(function, *args), False)

    def view[Result](
        self, function: Callable[..., Result], *args: object
    ) -> PartitionedRows[Result]:
        """As `derive`, but never stored: for results that are large and quick to make."""
        return self._append_step(Call(function, *args), True)

    def store(self) -> PartitionedRows[Item]:
        """Take the steps now, and release the payloads that they start from."""
        with self._lock:
            if self._steps:
                call = Call(_store_results, self._steps, name=self._steps[-1].name)
                self._payloads, self._steps = self.cluster.apply(call, self._payloads), ()
        return self

    def collect(self, call: Call) -> list[Any]:
        """The call's result for each batch."""
        return list(chain.from_iterable(self.cluster.fetch(self._run(_list_results, call))))

    def _append_step(self, call: Call, is_view: bool) -> PartitionedRows[Any]:
        self._store_if_reused()
        with self._lock:
            return PartitionedRows(self.cluster, self._payloads, (*self._steps, call), is_view)

    def _store_if_reused(self) -> None:
        if self._was_used and not self._is_view:
            self.store()

    def _run(self, finish: Callable[[PartitionData, Steps], object], call: Call) -> list[Handle]:
        self._store_if_reused()
        with self._lock:
            payloads, steps, self._was_used = self._payloads, (*self._steps, call), True
        return self.cluster.apply(Call(finish, steps, name=call.name), payloads)


class Mapped[Result]:
    """The results of a call for each batch, which are fetched only if they are iterated over."""

    def __init__(self, rows: PartitionedRows[Any], call: Call) -> None:
        self.rows, self.call = rows, call
        self._results: Iterator[Result] | None = None

    def __iter__(self) -> Mapped[Result]:
        return self

    def __next__(self) -> Result:
        if self._results is None:
            self._results = iter(self.rows.collect(self.call))
        return next(self._results)


def _apply_steps(payload: PartitionData, steps: Steps) -> Iterator[object]:
    """One batch goes through all the steps before the next begins."""
    results: Iterator[object] = iter(payload.items)
    for step in steps:
        results = map(step.load(), results)
    return results


def _list_results(payload: PartitionData, steps: Steps) -> list[object]:
    return list(_apply_steps(payload, steps))


def _sum_results(payload: PartitionData, steps: Steps) -> object:
    return reduce(add_results, _apply_steps(payload, steps)) if payload.items else None


def _store_results(payload: PartitionData, steps: Steps) -> PartitionData:
    return PartitionData(_apply_steps(payload, steps), payload)
