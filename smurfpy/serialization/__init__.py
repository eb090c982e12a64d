"""Documents as versioned JSON; docs/saving.md describes the format.

A file of any version must load in every later release. So the keys in this package never follow a
change to the classes: a change to what is written needs a new `VERSION`, and a step in
`migrations` that upgrades older documents. This package, and so pydantic, is imported only to
save or load.
"""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import cast

from pydantic_core import ValidationError

from smurfpy.exceptions import InputError, StorageError, format_values, suggest_match
from smurfpy.runtime.files import write_file
from smurfpy.serialization.migrations import migrate_results
from smurfpy.serialization.schema import (
    TEXT,
    Codec,
    DocumentKind,
    Fields,
    Functions,
    SchemaError,
    make_sequence,
    validate_condition,
)
from smurfpy.version import __version__

FORMAT, VERSION = "smurfpy results", 2
_HEADER = ("format", "version", "written_by", "functions")
_FUNCTION_NAMES = Codec(make_sequence(TEXT))


def write_document(path: str | os.PathLike[str], kind: DocumentKind[object], value: object) -> None:
    """Replace the file at `path` atomically, or leave it unchanged."""
    functions: Functions = {}
    try:
        body = kind.write(value, functions)
        kind.read(body, functions)  # never write a file that could not be loaded
    except (SchemaError, ValidationError, RecursionError) as error:
        raise StorageError(f"These results cannot be saved: {describe_error(error)}.") from None
    header = dict(zip(_HEADER, (FORMAT, VERSION, __version__, sorted(functions)), strict=True))
    document = header | {"results": {"type": kind.tag, **cast(Fields, body)}}
    text = json.dumps(document, allow_nan=False, separators=(",", ":"))
    write_file(path, f"{text}\n".encode("ascii"))


def read_document[Value](
    path: str | os.PathLike[str],
    kinds: Iterable[DocumentKind[Value]],
    functions: Mapping[str, object],
) -> Value:
    """The validated value in a file, which must be of one of `kinds`."""
    content = Path(path).expanduser().read_bytes()
    try:
        document = json.loads(
            content, parse_constant=_reject_constant, object_pairs_hook=_build_object
        )
    except (ValueError, RecursionError) as error:
        raise StorageError(f"{path} is truncated, or is not JSON: {error}.") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise StorageError(f"{path} does not hold results saved by smurfpy.")
    version = document.get("version")
    if type(version) is int and version > VERSION:
        raise StorageError(
            f"{path} has format version {version}, which is newer than smurfpy {__version__} "
            f"reads ({VERSION}). Upgrade smurfpy."
        )
    try:
        validate_condition(type(version) is int and version > 0, "it has no valid version")
        validate_condition(document.keys() == {*_HEADER, "results"}, "its header has other fields")
        names = cast(tuple[str, ...], _FUNCTION_NAMES.read(document["functions"], {}))
        selected, body = _select_functions(names, functions, path), document["results"]
        migrate_results(body, document["version"])
        tag = body.pop("type", None) if isinstance(body, dict) else None
        for kind in kinds:
            if kind.tag == tag:
                return cast(Value, kind.read(body, selected))
        raise SchemaError(f"results has the unknown type {tag!r}")
    except (SchemaError, ValidationError, RecursionError) as error:
        raise StorageError(f"{path} is damaged or inconsistent: {describe_error(error)}.") from None


def describe_error(error: BaseException) -> str:
    """The first failure, with the keys that lead to it."""
    if isinstance(error, RecursionError):
        return "a value is nested too deeply"
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors(include_url=False, include_input=False)[0]
    message, location = first["msg"].removeprefix("Value error, "), first["loc"]
    return f"{message} (at {'.'.join(map(str, location))})" if location else message


def _select_functions(
    names: tuple[str, ...], functions: Mapping[str, object], path: object
) -> Functions:
    if not isinstance(functions, Mapping) or not all(
        callable(functions[name]) for name in names if name in functions
    ):
        raise InputError(
            f"functions must be a dict from the formula's names to functions, "
            f"got {functions!r:.80}."
        )
    if missing := [name for name in names if name not in functions]:
        example = ", ".join(f"{name!r}: ..." for name in names)
        raise StorageError(
            f"The model in {path} calls your own {format_values(missing, 20)}, and a file holds no "
            f"functions. Load it with functions={{{example}}}."
            f"{suggest_match(missing[0], functions)}"
        )
    return {name: functions[name] for name in names}


def _reject_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")


def _build_object(pairs: list[tuple[str, object]]) -> Fields:
    """pydantic's parser would accept a repeated key and keep its last value."""
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("an object repeats a field")
    return fields
