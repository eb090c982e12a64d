"""The schema of a product of tariffs: its exposure, offset, weights and response."""

import reprlib
from dataclasses import replace
from typing import Literal

from statsmodels.genmod.families import Tweedie

from smurfpy.exceptions import InputError, format_values, validate_choice
from smurfpy.families.family import Family
from smurfpy.tariffs.row_schema import RowSchema

PREMIUM_POWER = 1.5
_SIZE_ROLES = ("exposure", "var_weights", "freq_weights")
_COUNTS, _AMOUNTS, _POSITIVE_AMOUNTS = range(3)


def is_severity_of(schema: RowSchema, other: RowSchema) -> bool:
    """Whether `schema` models a cost per claim, and `other` the claim count."""
    if _is_per_claim(schema, other) != _is_per_claim(other, schema):
        return _is_per_claim(schema, other)
    is_same = schema.response == other.response
    # Array models all name their response y.
    return _classify_response(schema) - _classify_response(other) > is_same


def combine_schemas(
    first: RowSchema, second: RowSchema, exposure: str | Literal[False] | None, offset: str | None
) -> RowSchema:
    """Encode rows as `first` does. See `Tariff.times` for `exposure` and `offset`."""
    if first.columns != second.columns:
        raise InputError("Both tariffs must come from formulas, or from arrays with one layout.")
    inputs = _resolve_sizes(first, second, exposure) | _resolve_offset(first, second, offset)
    joint = replace(first, inputs=inputs)
    if first.response == second.response and not is_severity_of(second, first):
        return joint
    name, family = f"{first.response} x {second.response}", Tweedie(var_power=PREMIUM_POWER)
    return replace(joint, response=name, responses=(), family=Family.from_statsmodels(family))


def _classify_response(schema: RowSchema) -> int:
    power = schema.family.power
    return _COUNTS if power in (None, 1) else _POSITIVE_AMOUNTS if power >= 2 else _AMOUNTS


def _is_per_claim(schema: RowSchema, other: RowSchema) -> bool:
    """Whether the exposure or weights of `schema` are the response of `other`."""
    counts = {other.response, *(name for v in other.responses for name in v.columns)}
    counts -= set(other.inputs.values())
    is_named = any(schema.inputs.get(role) in counts for role in _SIZE_ROLES)
    return is_named and schema.response != other.response


def _get_inputs(schema: RowSchema, *roles: str) -> dict[str, str | None]:
    return {role: schema.inputs[role] for role in roles if role in schema.inputs}


def _resolve_sizes(
    first: RowSchema, second: RowSchema, exposure: str | Literal[False] | None
) -> dict[str, str | None]:
    """The exposure and the weights that go with it. A cost per claim adds none."""
    first_exposure: str | Literal[False] | None = first.inputs.get("exposure", False)
    second_exposure: str | Literal[False] | None = second.inputs.get("exposure", False)
    if exposure is None:
        if second_exposure in (False, first_exposure) or _is_per_claim(second, first):
            exposure = first_exposure
        elif first_exposure is False and not is_severity_of(second, first):
            exposure = second_exposure
        elif (
            first_exposure is not False
            and _classify_response(second) - _classify_response(first) == _POSITIVE_AMOUNTS
        ):
            exposure = first_exposure
        else:
            exposures = first_exposure, second_exposure
            names = format_values(name or "an array" for name in exposures if name is not False)
            names += " and none" * (first_exposure is False)
            raise InputError(
                f"The tariffs have different exposures, {names}. "
                "Pass times() the column that multiplies their product as exposure=, or False."
            )
    elif exposure is not False and not isinstance(exposure, str):
        raise InputError(
            f"exposure must be the name of a column, or False, got {reprlib.repr(exposure)}."
        )
    is_second = exposure is not False and exposure == second_exposure != first_exposure
    weights = _get_inputs(second if is_second else first, *_SIZE_ROLES[1:])
    if (
        first_exposure == second_exposure
        and first.response != second.response
        and not is_severity_of(second, first)
    ):
        candidates = _get_inputs(first, *_SIZE_ROLES[1:]), _get_inputs(second, *_SIZE_ROLES[1:])
        if candidates[0] != candidates[1]:  # ambiguous, so validate() needs explicit weights
            weights = dict.fromkeys(candidates[0] | candidates[1])
    return weights if exposure is False else {"exposure": exposure, **weights}


def _resolve_offset(
    first: RowSchema, second: RowSchema, offset: str | None
) -> dict[str, str | None]:
    offsets = [s.inputs["offset"] for s in (first, second) if "offset" in s.inputs]
    if offset is not None:
        validate_choice("offset", offset, ("keep", "drop", *filter(None, offsets)))
    if len(set(offsets)) > 1 and offset in (None, "keep", "drop"):
        names = format_values(name or "an array" for name in offsets)
        raise InputError(
            f"Both tariffs have an offset, {names}, and their product can read only one. If the "
            "other stands for one of these tariffs, pass times() the name of the one to keep as "
            "offset=."
        )
    # The offset of a model that surely counts the claims cannot be their cost.
    is_exposure = "offset" not in second.inputs and _is_per_claim(second, first)
    if offset is None and offsets and not is_exposure:
        raise InputError(
            "One of these tariffs has an offset. If that is the other tariff, write "
            'old.times(changes, offset="drop") so that it counts once, and so too if it is the '
            'log of a count of claims; if not, offset="keep".'
        )
    if offset == "drop":
        offsets = offsets[1:]
    elif offset not in (None, "keep"):
        offsets = [offset]
    if len(offsets) > 1:
        raise InputError(
            f"Both tariffs have an offset, and their product can read only one, "
            f"got offset={offset!r}. "
            'Pass offset="drop".'
        )
    return {"offset": offsets[0]} if offsets else {}
