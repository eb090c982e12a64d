"""Tariffs as immutable data, which scoring, exports and saved files read."""

from dataclasses import dataclass, replace
from functools import cached_property
from types import MappingProxyType
from typing import Literal, NamedTuple

import numpy as np
from statsmodels.genmod.families import Tweedie

from smurfpy.exceptions import InputError, format_values
from smurfpy.families.family import Family
from smurfpy.tariffs.fallbacks import add_fallbacks
from smurfpy.tariffs.product_specification import PREMIUM_POWER
from smurfpy.tariffs.rating import Rating
from smurfpy.tariffs.row_schema import RowSchema


class Edit(NamedTuple):
    """A row of a tariff's history."""

    action: str
    factor: str
    detail: str


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Adjustments:
    """The loadings and the history, which a tariff and a sum both have."""

    loading_items: tuple[tuple[str, float], ...] = ()
    edits: tuple[Edit, ...] = ()

    @property
    def loadings(self) -> MappingProxyType[str, float]:
        """The multipliers of every row, by name."""
        return MappingProxyType(dict(self.loading_items))

    @property
    def log_loading(self) -> float:
        """The log of the product of the loadings."""
        return float(np.log([multiplier for _, multiplier in self.loading_items]).sum())


@dataclass(frozen=True, eq=False, repr=False)
class TariffData(Adjustments):
    """The fields of a `Tariff`."""

    base_rate: float
    ratings: tuple[Rating, ...]
    schema: RowSchema
    coverage: float = 0.95
    decimals: int | None = None
    interval_df: float = np.inf  # of Student's t; infinite for the normal distribution

    def __post_init__(self) -> None:
        extreme = [r.name for r in self.ratings if not (np.abs(r.values) < 700).all()]
        if extreme or not 1e-300 < self.base_rate < 1e300:
            subject = f"relativities of {format_values(extreme)} are" if extreme else "base rate is"
            raise InputError(
                f"The {subject} too extreme to tabulate. Centre numbers that are far from 0, as "
                "with center(x)."
            )
        for rating in self.ratings:
            rating.values.setflags(write=False)

    @property
    def link(self) -> Literal["log", "logit"]:
        """Under ``"logit"`` the product of the base rate and all multipliers is the odds."""
        return "log" if self.schema.family.has_log_link else "logit"

    @cached_property
    def active_ratings(self) -> tuple[Rating, ...]:
        """The parts of `ratings` that have an effect. Scoring reads no other column."""
        return tuple(rating.prune() for rating in self.ratings if rating.has_effect)

    @cached_property
    def rule_ratings(self) -> tuple[Rating, ...]:
        """What an export must encode: `active_ratings`, with the entries of `add_fallbacks`.

        A row that matches no entry of one of these has no price.
        """
        return tuple(add_fallbacks(rating, self.schema.unseen) for rating in self.active_ratings)


class Peril(NamedTuple):
    """A part of a sum. `cover` names a column of flags; without one, every row has the peril."""

    name: str
    tariff: TariffData
    cover: str | None = None


@dataclass(frozen=True, eq=False, repr=False)
class SumData(Adjustments):
    """The fields of a `TariffSum`."""

    parts: tuple[Peril, ...]

    def __post_init__(self) -> None:
        names = [part.name for part in self.parts]
        if not names or len(set(names)) < len(names):
            raise InputError(f"A sum needs one or more perils of distinct names, got {names}.")
        first = self.parts[0].tariff.schema
        for name, tariff, _ in self.parts:
            if tariff.link != "log":
                raise InputError(f"Peril {name!r} has the logit link. Only rates can be summed.")
            if _get_scoring_inputs(tariff.schema) != _get_scoring_inputs(first):
                raise InputError(
                    "The perils of a sum need the same exposure, offset and layout of columns, but "
                    f"{names[0]!r} has {_get_scoring_inputs(first)} and {name!r} has "
                    f"{_get_scoring_inputs(tariff.schema)}. Fit them with the same exposure=."
                )

    @property
    def link(self) -> Literal["log", "logit"]:
        return "log"

    @cached_property
    def schema(self) -> RowSchema:
        """What the perils have in common. Weights on which they differ must be passed in."""
        first, *others = schemas = [part.tariff.schema for part in self.parts]
        inputs = {
            role: column if all(s.inputs.get(role) == column for s in schemas) else None
            for schema in schemas
            for role, column in schema.inputs.items()
        }
        family = first.family
        if any(schema.family.name != "Poisson" for schema in schemas):
            family = Family.from_statsmodels(Tweedie(var_power=PREMIUM_POWER))
        return replace(
            first,
            family=family,
            response=" + ".join(part.name for part in self.parts),
            responses=(),
            inputs=inputs,
            unseen=first.unseen if all(s.unseen == first.unseen for s in others) else "raise",
        )


type PricingData = TariffData | SumData


def get_perils(pricing: PricingData) -> tuple[Peril, ...]:
    """A single tariff is one peril with an empty name."""
    return pricing.parts if isinstance(pricing, SumData) else (Peril("", pricing),)


def collect_edits(pricing: PricingData) -> list[Edit]:
    """A sum's history starts with those of its perils."""
    perils = pricing.parts if isinstance(pricing, SumData) else ()
    inherited = [
        edit._replace(factor=f"{peril.name}: {edit.factor}".removesuffix(": "))
        for peril in perils
        for edit in peril.tariff.edits
    ]
    return [*inherited, *pricing.edits]


def _get_scoring_inputs(schema: RowSchema) -> dict[str, object]:
    inputs: dict[str, object] = {
        role: schema.inputs[role] for role in ("exposure", "offset") if role in schema.inputs
    }
    return inputs | ({"columns": schema.columns} if schema.columns else {})
