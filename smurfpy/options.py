"""Reject an unknown keyword argument, and suggest the closest parameter name."""

import functools
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import cast

from smurfpy.exceptions import InputError, validate_options


def validate_keywords[Public](public: Public) -> Public:
    """Decorates a function, or a class's constructor and public methods."""
    if not isinstance(public, type):
        return cast(Public, _wrap_function(cast(FunctionType, public)))
    for name, member in list(vars(public).items()):
        if inspect.isfunction(member) and (name == "__init__" or not name.startswith("_")):
            setattr(public, name, _wrap_function(member))
    return public


def _wrap_function(function: Callable[..., object]) -> Callable[..., object]:
    code = function.__code__
    if code.co_flags & inspect.CO_VARKEYWORDS:
        return function
    parameter_names = set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]) - {"self"}

    @functools.wraps(function)
    def call(*args: object, **options: object) -> object:
        if "exog" in options and "data" in parameter_names and "data" not in options:
            options["data"] = options.pop("exog")  # statsmodels' name for the rows to score
        if unknown := [name for name in options if name not in parameter_names]:
            _raise_unknown_keywords(
                function.__qualname__.removesuffix(".__init__"), unknown, parameter_names
            )
        return function(*args, **options)

    return call


def _raise_unknown_keywords(owner: str, unknown: list[str], parameter_names: set[str]) -> None:
    if owner.lower().startswith("glm") and {"weights", "weight", "sample_weight"} & set(unknown):
        raise InputError(
            "There are two kinds of weights, both given to the model: var_weights for a "
            "response that is an average or a rate, and freq_weights for repeated rows."
        )
    validate_options(f"{owner.rpartition('.')[2]}()", unknown, sorted(parameter_names))
