"""The schemas of saved tariffs and sums. Importing this module imports pydantic."""

from dataclasses import fields
from math import prod

import numpy as np

from smurfpy.design.effects import NumericEffect
from smurfpy.serialization.effects import EFFECT, FACTOR, VARIABLE
from smurfpy.serialization.functions import FAMILY
from smurfpy.serialization.schema import (
    ANY_NUMBER,
    FLAG,
    INTEGER,
    NUMBER,
    TEXT,
    DocumentKind,
    make_array,
    make_choice,
    make_mapping,
    make_nullable,
    make_record,
    make_sequence,
    make_union,
    validate_condition,
    validate_distinct,
    validate_indices,
)
from smurfpy.serialization.specification import UNSEEN
from smurfpy.tariffs.data import Adjustments, Edit, Peril, SumData, TariffData
from smurfpy.tariffs.evidence import Evidence
from smurfpy.tariffs.rating import Curve, Rating, Slopes, Steps, renumber_keys
from smurfpy.tariffs.row_schema import RowSchema


def _validate_entry_count(rating: Rating, count: int, *arrays: np.ndarray) -> None:
    arrays += (rating.values, *(vars(rating.evidence).values() if rating.evidence else ()))
    is_valid = count > 0 and all(len(array) == count for array in arrays)
    validate_condition(is_valid, f"the arrays of {rating.name!r} need {count} entries")


def _validate_steps(steps: Steps) -> None:
    validate_condition(0 < len(steps.factors) <= 32, "a rating has no factors, or too many")
    count = prod(len(factor.levels) for factor in steps.factors)
    _validate_entry_count(steps, count, steps.bands)
    validate_indices(steps.base, count, "the base")
    is_valid = np.array_equal(renumber_keys(steps.bands, steps.values), steps.bands)
    validate_condition(is_valid, f"the bands of {steps.name!r} do not fit its values")


def _validate_slopes(slopes: Slopes) -> None:
    effect = slopes.effect
    validate_condition(isinstance(effect, NumericEffect), "expected an effect of numbers")
    validate_condition(len(slopes.columns) == len(effect.means), "the columns do not fit the means")
    count = len(slopes.columns) * (prod(effect.by.shape) if effect.by else 1)
    _validate_entry_count(slopes, count, slopes.units, slopes.max_distance)
    validate_condition((slopes.units > 0).all(), "a unit is not positive")


def _validate_curve(curve: Curve) -> None:
    _validate_entry_count(curve, len(curve.knots))
    validate_condition((np.diff(curve.knots) > 0).all(), "the knots do not increase")


def _validate_adjustments(pricing: Adjustments) -> None:
    validate_distinct([name for name, _ in pricing.loading_items], "loadings")
    validate_condition(min(pricing.loadings.values(), default=1) > 0, "a loading is not positive")


def _validate_tariff(tariff: TariffData) -> None:
    _validate_adjustments(tariff)
    validate_distinct([rating.name for rating in tariff.ratings], "factors")
    validate_condition(0 < tariff.coverage < 1, "the coverage is not between 0 and 1")


def _validate_row_schema(schema: RowSchema) -> None:
    is_valid = schema.family.has_log_link or (
        schema.family.link_name == "Logit" and "exposure" not in schema.inputs
    )
    validate_condition(is_valid, "expected the log link, or the logit and no exposure")


_EVIDENCE = make_record({each.name: make_array(ANY_NUMBER) for each in fields(Evidence)}, Evidence)
_RATING = {"name": TEXT, "values": make_array(NUMBER), "evidence": make_nullable(_EVIDENCE)}
_STEPS = {
    "factors": make_sequence(FACTOR),
    "bands": make_array(INTEGER),
    "base": INTEGER,
    "unseen_value": make_nullable(NUMBER),
}
_SLOPES = {
    "effect": EFFECT,
    "columns": make_sequence(TEXT),
    "units": make_array(NUMBER),
    "max_distance": make_array(NUMBER),
}
_CURVE = {
    "variable": VARIABLE,
    "knots": make_array(NUMBER),
    "base": ANY_NUMBER,
    "special": make_sequence(NUMBER),
    "has_missing": FLAG,
    "fill_value": NUMBER,
}
_TAGS: dict[type, str] = {Steps: "steps", Slopes: "slopes", Curve: "curve"}
_RATINGS = make_union(
    {
        "steps": make_record(_RATING | _STEPS, Steps, _validate_steps),
        "slopes": make_record(_RATING | _SLOPES, Slopes, _validate_slopes),
        "curve": make_record(_RATING | _CURVE, Curve, _validate_curve),
    },
    lambda rating: _TAGS.get(type(rating)),
)
_ROLE = make_choice("exposure", "offset", "var_weights", "freq_weights")
ROW_SCHEMA = make_record(
    {
        "family": FAMILY,
        "response": TEXT,
        "responses": make_sequence(VARIABLE),
        "inputs": make_mapping(_ROLE, make_nullable(TEXT)),
        "unseen": UNSEEN,
        "columns": make_sequence(TEXT),
        "has_names": FLAG,
    },
    RowSchema,
    _validate_row_schema,
)
HISTORY = make_sequence(make_record(dict.fromkeys(("action", "factor", "detail"), TEXT), Edit))
_LOADING = make_record(
    {"name": TEXT, "multiplier": NUMBER},
    lambda name, multiplier: (name, multiplier),
    split=lambda item: {"name": item[0], "multiplier": item[1]},
)
_ADJUSTMENTS = {"loadings": make_sequence(_LOADING), "history": HISTORY}
_ATTRIBUTES = {"loadings": "loading_items", "history": "edits"}
_TARIFF = make_record(
    {
        "base_rate": NUMBER,
        "ratings": make_sequence(_RATINGS),
        "schema": ROW_SCHEMA,
        "coverage": NUMBER,
        "interval_df": ANY_NUMBER,
        "decimals": make_nullable(INTEGER),
        **_ADJUSTMENTS,
    },
    TariffData,
    _validate_tariff,
    attributes=_ATTRIBUTES,
)
_PERIL = make_record({"name": TEXT, "tariff": _TARIFF, "cover": make_nullable(TEXT)}, Peril)
TARIFF = DocumentKind[TariffData]("tariff", _TARIFF)
TARIFF_SUM = DocumentKind[SumData](
    "tariff sum",
    make_record(
        {"parts": make_sequence(_PERIL), **_ADJUSTMENTS},
        SumData,
        _validate_adjustments,
        attributes=_ATTRIBUTES,
    ),
)
