"""Run independent pieces of work on threads, with results that ignore the thread count."""

import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
from numpy.typing import DTypeLike
from threadpoolctl import LibController, ThreadpoolController

from smurfpy.arrays import Array
from smurfpy.exceptions import validate_count

_CHUNK_ROWS = 1 << 18


class _ThreadState(threading.local):
    pool: ThreadPoolExecutor | None = None
    is_active = False
    cancelled: threading.Event | None = None


class _SerialBlas:
    """Holds process-wide BLAS pools at one thread from the first fit's start to the last one's end.

    BLAS threads reorder sums and compete with ours.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.reference_count = 0
        self.original_counts: dict[LibController, int] = {}

    def __enter__(self) -> None:
        with self.lock:
            if not self.reference_count:
                self.original_counts = _limit_blas(thread_local=False)
            self.reference_count += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.reference_count -= 1
            self._restore_if_unused()

    def reset_after_fork(self) -> None:
        """Only the forking thread exists in the child, so other threads' fits never end there."""
        self.lock, self.reference_count = threading.Lock(), int(_state.is_active)
        self._restore_if_unused()

    def _restore_if_unused(self) -> None:
        if not self.reference_count:
            _restore_blas(self.original_counts)
            self.original_counts = {}


_state = _ThreadState()
_serial_blas = _SerialBlas()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_serial_blas.reset_after_fork)


@functools.cache
def _get_blas_libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _has_thread_local_limit(library: LibController) -> bool:
    api = library.internal_api
    return api == "mkl" or (api == "openblas" and library.threading_layer == "openmp")


def _set_thread_counts(counts: dict[LibController, int]) -> None:
    """Set limits that any thread may change afterwards.

    threadpoolctl gives control of OpenBLAS to the thread that sets its limit, and ignores other
    threads until that one exits a limiter. A limiter of no libraries restores nothing on exit.
    """
    if counts:
        with _get_blas_libraries().select(user_api=[]).limit():
            for library, count in counts.items():
                library.set_num_threads(count)


def _limit_blas(thread_local: bool) -> dict[LibController, int]:
    """Limit the libraries of one scope to one thread; return the former counts of those changed."""
    counts = {
        library: count
        for library in _get_blas_libraries().lib_controllers
        if _has_thread_local_limit(library) == thread_local and (count := library.num_threads) != 1
    }
    _set_thread_counts(dict.fromkeys(counts, 1))
    return {library: count for library, count in counts.items() if library.num_threads == 1}


def _restore_blas(counts: dict[LibController, int]) -> None:
    """Undo `_limit_blas`, except where the user has set another limit since."""
    _set_thread_counts({library: n for library, n in counts.items() if library.num_threads == 1})


def _get_default_thread_count() -> int:
    """As many threads as BLAS may use, which follows OMP_NUM_THREADS and threadpoolctl."""
    with _serial_blas.lock:  # another thread's fit may have lowered the limit
        original_counts, blas = _serial_blas.original_counts, _get_blas_libraries().lib_controllers
        counts = [original_counts.get(library, library.num_threads) for library in blas]
    return min(counts, default=os.cpu_count() or 1)


@contextmanager
def use_thread_pool(count: int | None = None) -> Iterator[None]:
    """Give `thread_map` this many threads. Nested uses share the outermost one's."""
    if _state.is_active:
        yield
        return
    count = _get_default_thread_count() if count is None else validate_count("threads", count)
    cancelled = threading.Event()

    def initialize_worker() -> None:
        _state.is_active, _state.cancelled = True, cancelled
        np.seterr(all="ignore")
        _limit_blas(thread_local=True)

    local_counts = _limit_blas(thread_local=True)
    _state.is_active = True
    _state.pool = (
        ThreadPoolExecutor(count - 1, initializer=initialize_worker) if count > 1 else None
    )
    try:
        # Solvers probe points where the loss overflows, and test for that themselves.
        with _serial_blas, np.errstate(all="ignore"):
            yield
    finally:
        pool, _state.pool, _state.is_active = _state.pool, None, False
        cancelled.set()
        _restore_blas(local_counts)
        if pool:
            pool.shutdown(cancel_futures=True)


def thread_map[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """Map in order on the threads of `use_thread_pool`; a nested map is serial."""
    if _state.pool is None or len(items) < 2:
        return map(function, items)
    return _map_on_pool(_state.pool, function, items)


def _map_on_pool[Item, Result](
    pool: ThreadPoolExecutor, function: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """The caller works too. Waking it for each result would cost more, and its memory is warm."""
    futures = {index: pool.submit(function, item) for index, item in enumerate(items)}
    claimed = (index for index in range(len(items)) if index in futures and futures[index].cancel())
    try:
        for index in range(len(items)):
            while not futures[index].done() and (claimed_index := next(claimed, None)) is not None:
                futures[claimed_index] = _run_in_caller(function, items[claimed_index])
            yield futures.pop(index).result()
    finally:
        for future in futures.values():
            future.cancel()


def _run_in_caller[Item, Result](function: Callable[[Item], Result], item: Item) -> Future[Result]:
    future = Future[Result]()
    pool, _state.pool = _state.pool, None
    try:
        future.set_result(function(item))
    except Exception as error:  # raised in its turn, as on any other thread
        future.set_exception(error)
    finally:
        _state.pool = pool
    return future


def run_in_chunks(function: Callable[[slice], object], length: int) -> None:
    """Call the function on consecutive slices that cover the length, on the pool if any."""
    chunks = [slice(start, start + _CHUNK_ROWS) for start in range(0, length, _CHUNK_ROWS)]
    list(thread_map(function, chunks))


def copy_vector(array: Array, dtype: DTypeLike) -> Array:
    """`array.astype(dtype)` for a vector. Threads share the page faults, which cost most."""
    out = np.empty(len(array), dtype)
    run_in_chunks(lambda rows: np.copyto(out[rows], array[rows], casting="unsafe"), len(out))
    return out


def raise_if_cancelled() -> None:
    """End a worker's task once its caller has exited, as after Ctrl-C."""
    if _state.cancelled is not None and _state.cancelled.is_set():
        raise CancelledError
