"""Turn the treatment of unseen levels into entries of a rating, which exports can list."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from smurfpy.arrays import Floats, Ints
from smurfpy.design.factors import NO_REFERENCE, Factor
from smurfpy.formula.policies import UnseenAction, UnseenPolicy, get_action
from smurfpy.tariffs.rating import (
    OTHER_LEVEL,
    Rating,
    Slopes,
    Steps,
    make_cell_effect,
    renumber_keys,
)


def get_level_factors(rating: Rating) -> tuple[Factor, ...]:
    """The factors whose cells select the rating's entries."""
    if isinstance(rating, Slopes) and rating.effect.by is not None:
        return rating.effect.by.factors
    return rating.factors if isinstance(rating, Steps) else ()


def has_other_level(factor: Factor) -> bool:
    return factor.reference != NO_REFERENCE and factor.levels[factor.reference] == OTHER_LEVEL


def add_fallbacks(rating: Rating, unseen: UnseenPolicy) -> Rating:
    """Give `OTHER_LEVEL` to each factor whose unseen levels the policy `unseen` scores.

    That level is the factor's reference. It takes unseen labels, and missing values if those have
    no level. In a factor of numbers it is the level of missing values.
    """
    factors = list(get_level_factors(rating))
    default = (rating.unseen_value or 0.0) if isinstance(rating, Steps) else 0.0
    values: Floats = rating.values.reshape(*(len(factor.levels) for factor in factors), -1)
    entries: Ints = np.arange(values.size).reshape(values.shape)
    is_new: Ints = np.zeros(values.shape, int)  # a bit for each axis with a fallback
    for axis, factor in enumerate(factors):
        action = get_action(unseen, factor.variable.columns)
        if has_other_level(factor) or (factor.cuts is not None and factor.has_missing):
            continue
        index, source = len(factor.levels) - factor.has_missing, max(factor.reference, 0)
        added = values.take(source, axis)
        if action == "average" and factor.average_weights:
            added = np.tensordot(factor.average_weights, values - default, (0, axis)) + default
        elif action != "reference":
            continue
        elif factor.reference == NO_REFERENCE:
            added = np.full_like(added, default)
        values = np.insert(values, index, added, axis)
        entries = np.insert(entries, index, entries.take(source, axis), axis)
        is_new = np.insert(is_new, index, is_new.take(source, axis) | 1 << axis, axis)
        levels = (*factor.levels[:index], OTHER_LEVEL, *factor.levels[index:])
        has_missing = factor.has_missing or factor.cuts is not None
        factors[axis] = replace(factor, levels=levels, reference=index, has_missing=has_missing)
    if not is_new.any():
        return rating
    values, entries, is_new = values.ravel(), entries.ravel(), is_new.ravel()
    if evidence := rating.evidence and rating.evidence.take(entries):
        columns = {name: np.where(is_new, np.nan, each) for name, each in vars(evidence).items()}
        columns["weight"] = np.where(is_new, 0.0, evidence.weight)
        evidence = replace(evidence, **columns)
    extended = _replace_factors(replace(rating, values=values, evidence=evidence), factors)
    if isinstance(extended, Slopes):
        sizes = extended.units[entries], extended.max_distance[entries]
        return replace(extended, units=sizes[0], max_distance=sizes[1])
    assert isinstance(extended, Steps)
    base = int(np.argmax((entries == extended.base) & (is_new == 0)))
    return replace(
        extended, bands=renumber_keys(extended.bands[entries], is_new, values), base=base
    )


def enable_fallbacks(
    ratings: Sequence[Rating], actions: Mapping[str, str]
) -> tuple[tuple[Rating, ...], UnseenPolicy]:
    """Ratings and a policy under which only `OTHER_LEVEL` scores an unseen level of a factor.

    `actions` has the action of each column otherwise. The policy is "average" where there is a
    fallback, because under it a factor that has no `average_weights` still rejects new levels.
    """
    policy: dict[str, UnseenAction] = {
        column: "nan" if action == "nan" else "average"
        for column, action in actions.items()
        if action != "raise"
    }
    for factor in (factor for rating in ratings for factor in get_level_factors(rating)):
        if has_other_level(factor) and policy.keys().isdisjoint(factor.variable.columns):
            policy |= dict.fromkeys(factor.variable.columns, "average")

    def set_weights(factor: Factor) -> Factor:
        if has_other_level(factor):
            weights = np.arange(len(factor.levels)) == factor.reference
            return replace(factor, average_weights=tuple(weights.astype(float).tolist()))
        is_average = get_action(policy, factor.variable.columns) == "average"
        return replace(factor, average_weights=None) if is_average else factor

    enabled = (_replace_factors(r, list(map(set_weights, get_level_factors(r)))) for r in ratings)
    return tuple(enabled), policy or "raise"


def _replace_factors(rating: Rating, factors: Sequence[Factor]) -> Rating:
    if isinstance(rating, Slopes) and factors:
        by = make_cell_effect(rating.name, tuple(factors))
        names = ("",) * len(rating.values)
        return replace(rating, effect=replace(rating.effect, names=names, by=by))
    return replace(rating, factors=tuple(factors)) if isinstance(rating, Steps) else rating
