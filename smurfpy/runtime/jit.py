"""The one way that kernels are compiled."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CodeType, ModuleType
from typing import Any, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.dispatcher import Dispatcher
from numba.extending import is_jitted


class _KernelCache(FunctionCache):
    """numba checks only a kernel's file, yet compiles in its callees and global constants."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__(dispatcher.py_func)
        self._dispatcher = dispatcher

    def _index_key(self, signature: tuple[object, ...], codegen: object) -> tuple[object, ...]:
        # A named tuple's fields are compiled to indices, and its numba type ignores their order.
        fields = [getattr(argument, "fields", None) for argument in signature]
        description = repr([fields, *_describe_value(self._dispatcher, set())])
        digest = hashlib.sha256(description.encode()).hexdigest()
        return *super()._index_key(signature, codegen), digest


def _describe_value(value: Any, visited: set[object]) -> Iterator[object]:
    """All that numba compiles from `value`, as items whose repr is the same in every process."""
    if is_jitted(value):
        function = value.py_func
        yield function.__module__, function.__qualname__
        if value not in visited:
            visited.add(value)
            yield from _describe_value((value.targetoptions, function.__defaults__), visited)
            yield from _describe_code(function.__code__, function.__globals__, visited)
    elif isinstance(value, dict):
        yield from _describe_value(tuple(sorted(value.items())), visited)
    elif isinstance(value, tuple):
        yield [list(_describe_value(item, visited)) for item in value]
    elif isinstance(value, set | frozenset):
        yield sorted(map(repr, value))
    elif isinstance(value, np.ndarray):
        yield value.dtype, value.shape, value.tobytes()
    elif callable(value) or isinstance(value, ModuleType):
        yield getattr(value, "__name__", None), getattr(value, "_fields", None)
    else:
        yield value


def _describe_code(
    code: CodeType, namespace: dict[str, object], visited: set[object]
) -> Iterator[object]:
    yield code.co_code, code.co_names, code.co_varnames
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _describe_code(constant, namespace, visited)
        else:
            yield from _describe_value(constant, visited)
    values = [namespace[name] for name in code.co_names if name in namespace]
    for module in [value for value in values if isinstance(value, ModuleType)]:
        values += [vars(module)[name] for name in code.co_names if name in vars(module)]
    yield from _describe_value(tuple(values), visited)


def _compile[Function: Callable[..., object]](function: Function, **extra: Any) -> Function:
    # Serial and without the GIL: numba's own thread pools break under fork or under threads.
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **extra}
    dispatcher = numba.njit(**options)(function)
    if is_jitted(dispatcher):  # not under NUMBA_DISABLE_JIT
        with suppress(RuntimeError):  # no writable cache directory
            cast(Any, dispatcher)._cache = _KernelCache(dispatcher)
    return cast(Function, dispatcher)


def kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile on first use, with strict floating-point arithmetic."""
    return _compile(function)


def summing_kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile on first use, letting sums be reordered so that they vectorise."""
    return _compile(function, fastmath={"reassoc", "contract"})


def scalar_kernel[Function: Callable[..., object]](function: Function) -> Function:
    """A step of other kernels' loops, which keeps its order of operations inside them."""
    return _compile(function, fastmath={"contract"}, forceinline=True)
