"""Building blocks of the file format: strict pydantic core schemas that validate and serialize.

A schema validates parsed JSON into an object, and serializes the object back. The context of both
is a `Functions`.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from math import isfinite, prod
from typing import cast

import numpy as np
from numpy.typing import ArrayLike
from pydantic_core import CoreSchema, PydanticSerializationError, SchemaSerializer, SchemaValidator
from pydantic_core import core_schema as core

from smurfpy.arrays import Array

type Schema = CoreSchema
type Fields = Mapping[str, object]
# User-defined functions and links by name: filled by serialization, read by validation.
type Functions = dict[str, object]

_MAX_AXES, _MAX_ARRAY_SIZE = 3, 2**40


class SchemaError(ValueError):
    """A value that the format cannot hold, or fields that are inconsistent."""


def validate_condition(condition: object, message: str) -> None:
    if not condition:
        raise SchemaError(message)


def validate_indices(indices: ArrayLike, count: int, name: str, minimum: int = 0) -> None:
    """Compiled kernels and scipy do not check bounds."""
    array = np.asarray(indices)
    is_valid = ((minimum <= array) & (array < count)).all()
    validate_condition(is_valid, f"{name} is out of range [{minimum}, {count})")


def validate_distinct(values: Sequence[object], name: str) -> None:
    try:
        validate_condition(len(set(values)) == len(values), f"{name} are repeated")
    except TypeError:
        raise SchemaError(f"{name} must be hashable, not containers") from None


class Codec:
    """A schema, compiled on first use."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    @cached_property
    def _validator(self) -> SchemaValidator:
        return SchemaValidator(self.schema)

    @cached_property
    def _serializer(self) -> SchemaSerializer:
        return SchemaSerializer(self.schema)

    def read(self, node: object, functions: Functions) -> object:
        return self._validator.validate_python(node, context=functions)

    def write(self, value: object, functions: Functions) -> object:
        try:
            return self._serializer.to_python(value, context=functions, warnings="error")
        except PydanticSerializationError as error:
            # pydantic wraps what a callback raises, such as an error in a lazy statistic.
            cause: BaseException = error
            while isinstance(cause, PydanticSerializationError) and cause.__cause__:
                cause = cause.__cause__
            raise SchemaError(str(error)) if cause is error else cause from None


class DocumentKind[Value](Codec):
    """The body of a file, with `tag` as its ``type``. `smurfpy.loading` lists the kinds."""

    def __init__(self, tag: str, schema: Schema) -> None:
        super().__init__(schema)
        self.tag = tag


def convert[Node, Value](
    schema: Schema, build: Callable[[Node], Value], split: Callable[[Value], object]
) -> Schema:
    """A value that is stored as `schema`; `split` is the inverse of `build`."""
    serializer = core.plain_serializer_function_ser_schema(split, return_schema=schema)
    return core.no_info_after_validator_function(build, schema, serialization=serializer)


def convert_with_functions[Node, Value](
    schema: Schema,
    build: Callable[[Node, Functions], Value],
    split: Callable[[Value, Functions], object],
) -> Schema:
    """As `convert`, for conversions that need the user's functions."""
    serializer = core.plain_serializer_function_ser_schema(
        lambda value, info: split(value, info.context), info_arg=True, return_schema=schema
    )
    return core.with_info_after_validator_function(
        lambda node, info: build(node, info.context), schema, serialization=serializer
    )


def _encode_number(value: float) -> float | str:
    """Strict JSON has only finite numbers; the others are strings."""
    return float(value) if isfinite(value) else str(float(value))


_serialize_with = core.plain_serializer_function_ser_schema
TEXT = core.str_schema(strict=True, serialization=_serialize_with(str))
FLAG = core.bool_schema(strict=True, serialization=_serialize_with(bool))
INTEGER = core.int_schema(strict=True, gt=-(2**63), lt=2**63, serialization=_serialize_with(int))
NUMBER = core.float_schema(strict=True, allow_inf_nan=False, serialization=_serialize_with(float))
_NON_FINITE = core.no_info_after_validator_function(
    float, core.literal_schema(["nan", "inf", "-inf"])
)
ANY_NUMBER = core.union_schema(
    [NUMBER, _NON_FINITE],
    custom_error_type="float_type",
    mode="left_to_right",
    serialization=_serialize_with(_encode_number),
)


def make_choice(*choices: str | int) -> Schema:
    """One of some strings, or of some integers. `True` and `1.0` do not match `1`."""
    scalar = TEXT if isinstance(choices[0], str) else INTEGER
    steps: list[Schema] = [scalar, core.literal_schema(list(choices))]
    return core.chain_schema(steps, serialization=scalar["serialization"])


def make_nullable(schema: Schema) -> Schema:
    return core.nullable_schema(schema)


def make_sequence(item: Schema, length: int | None = None) -> Schema:
    """A JSON array, read as a tuple."""
    items = core.list_schema(
        item, min_length=length, max_length=length, fail_fast=True, strict=True
    )
    return convert(items, tuple, list)


def make_mapping(key: Schema, item: Schema) -> Schema:
    """A dict, as a list of pairs: JSON objects keep neither the order nor the type of keys."""

    def build(pairs: list[tuple[Hashable, object]]) -> dict[Hashable, object]:
        validate_distinct([key for key, _ in pairs], "keys")
        return dict(pairs)

    pairs = core.list_schema(core.tuple_schema([key, item]), strict=True)
    return convert(pairs, build, lambda mapping: list(mapping.items()))


def make_array(item: Schema, ndim: int | None = 1) -> Schema:
    """A shape, and the values in row-major order."""
    dtype = np.int64 if item is INTEGER else np.bool_ if item is FLAG else np.float64

    def build(shape: tuple[int, ...], values: list[float]) -> Array:
        validate_condition(len(shape) <= _MAX_AXES, f"the shape has over {_MAX_AXES} axes")
        is_filled = min(shape, default=0) >= 0 and prod(shape) == len(values)
        is_valid = is_filled and prod(filter(None, shape)) < _MAX_ARRAY_SIZE
        validate_condition(is_valid, f"{len(values)} values do not fill the shape {shape}")
        return np.array(values, dtype).reshape(shape)

    def split(value: ArrayLike) -> Fields:
        array: Array = np.asarray(value, dtype)
        values: list[object] = array.ravel().tolist()
        for index in np.flatnonzero(~np.isfinite(array.ravel())).tolist():
            values[index] = str(values[index])
        return {"shape": array.shape, "values": values}

    # The values are JSON already; `item`'s serializer would call Python once for each.
    as_is = core.simple_ser_schema("list")
    values = core.list_schema(item, fail_fast=True, strict=True, serialization=as_is)
    return make_record(
        {"shape": make_sequence(INTEGER, ndim), "values": values}, build, split=split
    )


def make_record[Value](
    fields: Mapping[str, Schema],
    build: Callable[..., Value],
    validate: Callable[[Value], None] | None = None,
    *,
    split: Callable[[Value], Fields] | None = None,
    attributes: Mapping[str, str] | None = None,
    optional: Iterable[str] = (),
) -> Schema:
    """A JSON object with these keys and no others.

    Parameters
    ----------
    fields : the schema of each key. Keys belong to the format, and never follow a rename.
    build : makes the value from keyword arguments, named as its attributes.
    validate : raises `SchemaError` if the value's attributes are inconsistent.
    split : returns the keyword arguments of `build`; by default they are read as attributes.
    attributes : the attribute of each key that is not named as its attribute.
    optional : the keys that older files lack, for which `build` has a default.
    """
    names = {key: key for key in fields} | dict(attributes or {})

    def build_value(node: Fields) -> Value:
        value = build(**{names[key]: item for key, item in node.items()})
        if validate:
            validate(value)
        return value

    def split_value(value: Value) -> Fields:
        if split is None:
            return {key: getattr(value, name) for key, name in names.items()}
        arguments = split(value)
        return {key: arguments[name] for key, name in names.items()}

    required = fields.keys() - set(optional)
    keys = {key: core.typed_dict_field(s, required=key in required) for key, s in fields.items()}
    node = core.typed_dict_schema(keys, extra_behavior="forbid", strict=True)
    return convert(node, build_value, split_value)


def make_union[Value](
    records: Mapping[str, Schema], get_tag: Callable[[Value], str | None]
) -> Schema:
    """One of several records, told apart by the key ``type``; `get_tag` returns a value's."""
    codecs = {tag: Codec(record) for tag, record in records.items()}

    def write(value: Value, info: core.SerializationInfo[Functions]) -> Fields:
        if (tag := get_tag(value)) is None or tag not in codecs:
            raise SchemaError(f"the format cannot hold a value of type {type(value).__name__}")
        return {"type": tag, **cast(Fields, codecs[tag].write(value, info.context))}

    def remove_tag(node: Fields) -> Fields:
        return {key: item for key, item in node.items() if key != "type"}

    choices: dict[str, Schema] = {
        tag: core.no_info_before_validator_function(remove_tag, record)
        for tag, record in records.items()
    }
    return core.tagged_union_schema(
        choices, "type", from_attributes=False, serialization=_serialize_with(write, info_arg=True)
    )


def make_dynamic(
    read: Callable[[object, Functions], object], write: Callable[[object, Functions], object]
) -> Schema:
    """A value whose `Codec` is chosen at run time: recursive, or from a registry."""
    return convert_with_functions(core.any_schema(), read, write)
