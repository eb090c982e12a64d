"""What an export holds beside its rules, as JSON: types, fitted expressions and the history.

It holds no price, so a file without it still loads. Importing this module imports pydantic.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np
from pydantic_core import ValidationError

from smurfpy.data.column import is_number
from smurfpy.design.factors import NO_REFERENCE, Factor
from smurfpy.exceptions import InputError
from smurfpy.formula.variables import Variable
from smurfpy.serialization import describe_error
from smurfpy.serialization.effects import VARIABLE
from smurfpy.serialization.literals import LITERAL
from smurfpy.serialization.schema import (
    FLAG,
    NUMBER,
    TEXT,
    Codec,
    Functions,
    Schema,
    SchemaError,
    make_dynamic,
    make_mapping,
    make_nullable,
    make_record,
    make_sequence,
)
from smurfpy.tariffs.data import Edit, TariffData
from smurfpy.tariffs.fallbacks import get_level_factors
from smurfpy.tariffs.rating import OTHER_LEVEL, Rating, Slopes, Steps, get_lookup_name
from smurfpy.tariffs.row_schema import RowSchema
from smurfpy.tariffs.storage import HISTORY, ROW_SCHEMA


class AxisMetadata(NamedTuple):
    """
    Attributes
    ----------
    is_text : whether every level is text.
    literals : the levels that cannot be inferred from their text.
    reference : the text of the reference level, or a number in the reference range.
    """

    is_text: bool
    literals: Sequence[object] | None
    reference: object
    value_range: tuple[float, float] | None
    is_ordered: bool
    is_whole: bool


class FactorMetadata(NamedTuple):
    """`variables` and `axes` are keyed by their names in the rules. The rest describe slopes."""

    name: str
    label: str
    variables: Mapping[str, Variable | None]
    axes: Mapping[str, AxisMetadata]
    unseen_value: float = 0.0
    numbers: Sequence[str] = ()
    columns: Sequence[str] = ()
    distances: Sequence[float] = ()


class Metadata(NamedTuple):
    """`digest` identifies the prices at the time of the export."""

    schema: RowSchema | None = None
    factors: Sequence[FactorMetadata] = ()
    history: tuple[Edit, ...] = ()
    sum_history: tuple[Edit, ...] = ()
    digest: str = ""


def compute_digest(tariff: TariffData) -> str:
    """A checksum of the distinct multipliers, cuts and knots, to six digits."""
    numbers = [np.array([tariff.base_rate, *tariff.loadings.values()])]
    for rating in tariff.rule_ratings:
        fields, entries, _ = rating.tabulate("rule")
        numbers += [rating.relativities[entries], *(v for k, v in fields.items() if k[:3] == "low")]
    texts = sorted(f"{number:.6g}" for number in np.concatenate(numbers).tolist())
    return "sha256:" + hashlib.sha256(" ".join(texts).encode()).hexdigest()[:16]


def write_metadata(tariff: TariffData, sum_history: tuple[Edit, ...]) -> str:
    factors = list(map(_describe_factor, tariff.rule_ratings))
    metadata = Metadata(tariff.schema, factors, tariff.edits, sum_history, compute_digest(tariff))
    return json.dumps(_METADATA.write(metadata, {}), separators=(",", ":"))


def read_metadata(text: object, functions: Mapping[str, object], location: str) -> Metadata:
    if text is None:
        return Metadata()
    try:
        return cast(Metadata, _METADATA.read(json.loads(str(text)), dict(functions)))
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{location}: the metadata cannot be read: {describe_error(error)}. Restore it from "
            "the export, or pass functions= if the formula calls a function of your own."
        ) from None


def _describe_factor(rating: Rating) -> FactorMetadata:
    is_block = isinstance(rating, Slopes) and rating.is_block
    variables = {} if is_block else {get_lookup_name(v): v for v in rating.variables}
    axes = {get_lookup_name(f.variable): _describe_axis(f) for f in get_level_factors(rating)}
    metadata = FactorMetadata(rating.name, rating.display_name, variables, axes)
    if isinstance(rating, Slopes):
        return metadata._replace(
            numbers=[] if is_block else list(map(get_lookup_name, rating.effect.variables)),
            columns=rating.columns,
            distances=rating.max_distance[: len(rating.columns)].tolist(),
        )
    return metadata._replace(
        unseen_value=(isinstance(rating, Steps) and rating.unseen_value) or 0.0
    )


def _describe_axis(factor: Factor) -> AxisMetadata:
    labels = factor.levels[: len(factor.levels) - factor.has_missing] if factor.cuts is None else ()
    labels = tuple(label for label in labels if label != OTHER_LEVEL)
    is_text = all(isinstance(label, str) for label in labels)
    literals = [] if is_text else [v for v in labels if not (is_number(v) or isinstance(v, bool))]
    reference = None if factor.reference == NO_REFERENCE else str(factor.levels[factor.reference])
    ranges = factor.value_range, factor.is_ordered, factor.is_whole
    if factor.cuts is not None and 0 <= factor.reference < factor.chain_size:
        return AxisMetadata(False, [], [-np.inf, *factor.cuts][factor.reference], *ranges)
    return AxisMetadata(is_text, literals, reference, *ranges)


def _make_optional(schema: Schema) -> Schema:
    """Null for a value that could not be read back, which must not prevent the export."""
    codec = Codec(make_nullable(schema))

    def write(value: object, functions: Functions) -> object:
        try:
            codec.read(node := codec.write(value, functions), functions)
        except SchemaError, ValidationError:
            return None
        return node

    return make_dynamic(codec.read, write)


_AXIS = {
    "is_text": FLAG,
    "literals": _make_optional(make_sequence(LITERAL)),
    "reference": LITERAL,
    "value_range": make_nullable(make_sequence(NUMBER, 2)),
    "is_ordered": FLAG,
    "is_whole": FLAG,
}
_FACTOR = {
    "name": TEXT,
    "label": TEXT,
    "variables": make_mapping(TEXT, _make_optional(VARIABLE)),
    "axes": make_mapping(TEXT, make_record(_AXIS, AxisMetadata)),
    "unseen_value": NUMBER,
    "numbers": make_sequence(TEXT),
    "columns": make_sequence(TEXT),
    "distances": make_sequence(NUMBER),
}
_METADATA = Codec(
    make_record(
        {
            "history": HISTORY,
            "sum_history": HISTORY,
            "schema": _make_optional(ROW_SCHEMA),
            "factors": make_sequence(make_record(_FACTOR, FactorMetadata)),
            "digest": TEXT,
        },
        Metadata,
    )
)
