"""Multiply two tariffs, on the common refinement of their bands."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from smurfpy.arrays import Floats, Ints
from smurfpy.data.column import to_label
from smurfpy.design.effects import NO_REFERENCE
from smurfpy.design.factors import Factor
from smurfpy.exceptions import DataWarning, InputError, format_values, warn
from smurfpy.formula.policies import UnseenPolicy, get_action
from smurfpy.tariffs.data import TariffData
from smurfpy.tariffs.edits import replace_cuts
from smurfpy.tariffs.factor_extraction import deduplicate_ratings
from smurfpy.tariffs.fallbacks import add_fallbacks, enable_fallbacks, has_other_level
from smurfpy.tariffs.rating import OTHER_LEVEL, USED, Curve, Rating, Slopes, Steps, renumber_keys

_STRICTNESS = ("raise", "nan", "reference", "average")


def multiply_tariffs(
    first: TariffData, second: TariffData
) -> tuple[tuple[Rating, ...], float, UnseenPolicy]:
    """As `_multiply_ratings`, and the policy under which each keeps its own fallbacks."""
    explicit = ([add_fallbacks(r, t.schema.unseen) for r in t.ratings] for t in (first, second))
    ratings, shift = _multiply_ratings(*explicit)
    if first.schema.unseen == second.schema.unseen == "nan":
        return ratings, shift, "nan"
    actions: dict[str, str] = {}
    for tariff in (first, second):
        for column in (name for rating in tariff.ratings for name in rating.column_names):
            action = get_action(tariff.schema.unseen, [column])
            actions[column] = min(action, actions.get(column, action), key=_STRICTNESS.index)
    ratings, unseen = enable_fallbacks(ratings, actions)
    return ratings, shift, unseen


def _multiply_ratings(
    first: Sequence[Rating], second: Sequence[Rating]
) -> tuple[tuple[Rating, ...], float]:
    """The product's ratings, and the shift that rebasing adds to its log base rate.

    Of the totals, only the first tariff's exposure still describes the product.
    """
    ratings, total_shift = [_clear_evidence(rating) for rating in first], 0.0
    indices = {key: index for index, rating in enumerate(first) if (key := _get_merge_key(rating))}
    for rating in second:
        index = indices.pop(_get_merge_key(rating), None)
        if index is None:
            ratings.append(_clear_evidence(rating, "exposure"))
            continue
        joint: Rating
        match ratings[index], rating:
            case Steps() as steps, Steps() as other_steps:
                joint, shift = _multiply_steps(steps, other_steps).rebase(None)
            case Curve() as curve, Curve() as other_curve:
                joint, shift = _multiply_curves(curve, other_curve).rebase(curve.base)
            case left, right:
                assert isinstance(left, Slopes) and isinstance(right, Slopes)
                joint, shift = _multiply_slopes(left, right)
        ratings[index], total_shift = _clear_evidence(joint, "error"), total_shift + shift
    return deduplicate_ratings(ratings), total_shift


def _clear_evidence(rating: Rating, *names: str) -> Rating:
    """Clear `names`, and the totals of a response that is not the product's."""
    names = ("observed", "fitted", "largest", *names)
    return replace(rating, evidence=rating.evidence and rating.evidence.clear(*names))


def _get_merge_key(rating: Rating) -> Hashable:
    """Equal for ratings that encode rows identically; None for one that merges with no other."""
    if isinstance(rating, Slopes) and rating.effect.by is not None:
        return None
    variables = rating.variables
    factors = rating.factors if isinstance(rating, Steps) else ()
    if any(f.special for f in factors) or (
        isinstance(rating, Curve) and (rating.special or rating.has_missing)
    ):
        return None
    kinds: list[Hashable] = [factor.cuts is None for factor in factors]
    if len(factors) > 1:
        # An unseen level on one axis takes the reference's row, so merged grids must share it.
        kinds += [_get_reference_key(factor) for factor in factors]
    if any(v.states or v.constants or v.functions for v in variables):  # fitted per model
        return None
    sources = ((v.columns, v.code, *v.types.values(), *v.text_levels.items()) for v in variables)
    return type(rating), *kinds, *sources


def _get_reference_key(factor: Factor) -> Hashable:
    """The reference level. Every number whose first band is the reference has the same key."""
    if factor.reference == NO_REFERENCE:
        return None
    is_first_band = factor.cuts is not None and factor.reference == 0
    return () if is_first_band else factor.levels[factor.reference]


def _multiply_steps(first: Steps, second: Steps) -> Steps:
    pairs = zip(first.factors, second.factors, strict=True)
    refinements = (_refine_factors(*pair) for pair in pairs)
    factors, first_codes, second_codes = zip(*refinements, strict=True)
    first_cells = np.ravel_multi_index(np.ix_(*first_codes), first.effect.shape).ravel()
    # A last row stands for the levels that `second` has not seen and has no reference for.
    cells = np.arange(len(second.bands)).reshape(second.effect.shape)
    second_cells = np.pad(cells, (0, 1), constant_values=cells.size)[np.ix_(*second_codes)].ravel()
    second_estimates = np.vstack([second.estimates, [second.get_unseen_value(), *[np.nan] * 3]])
    bands = renumber_keys(first.bands[first_cells], np.append(second.bands, -1)[second_cells])
    estimates = first.estimates[first_cells] + second_estimates[second_cells]
    evidence = first.evidence and first.evidence.refine(first_cells, bands)
    base, unseen_value = int(np.argmax(first_cells == first.base)), None
    if len(factors) == 1 and not has_other_level(factors[0]):
        # The references may differ, so no level need have the unseen value.
        factors = (replace(factors[0], reference=NO_REFERENCE),)
    if len(factors) == 1 or not first.effect.has_reference:
        unseen_value = first.get_unseen_value() + second.get_unseen_value()
    joint = Steps(first.name, estimates[:, USED], evidence, factors, bands, base, unseen_value)
    return joint.with_estimates(estimates)


def _refine_factors(first: Factor, second: Factor) -> tuple[Factor, Ints, Ints]:
    """The common refinement of two factors, and each factor's codes for its levels."""
    fallback = second.reference if has_other_level(second) else -1
    known = [f.levels[: len(f.levels) - f.has_missing] for f in (first, second)]
    unmatched: list[Hashable] = []
    if first.cuts is None or second.cuts is None:
        codes = {level: code for code, level in enumerate(known[1])}
        seen = set(known[0])
        extra = [level for level in known[1] if level not in seen]
        added, unmatched = (extra, []) if has_other_level(first) else ([], extra)
        factor, levels = first, [*known[0], *added]
        first_codes = np.array([*range(len(known[0])), *[first.reference] * len(added)])
        second_codes = np.array([codes.get(level, fallback) for level in levels])
    else:
        factor, starts = _merge_ranges(first, second)
        first_codes = np.searchsorted(first.starts, starts, "right")
        second_codes = np.searchsorted(second.starts, starts, "right")
        levels = list(factor.levels)
    if first.has_missing:
        first_codes = np.append(first_codes, len(known[0]))
        second_codes = np.append(second_codes, len(known[1]) if second.has_missing else fallback)
        levels.append(first.levels[-1])
    elif second.has_missing and has_other_level(first):
        first_codes = np.append(first_codes, first.reference)
        second_codes = np.append(second_codes, len(known[1]))
        levels.append(second.levels[-1])
    elif second.has_missing:
        unmatched.append(second.levels[-1])
    has_missing = first.has_missing or (second.has_missing and has_other_level(first))
    kept = np.flatnonzero(second_codes >= 0)
    if not len(kept):
        raise InputError(f"The two tariffs have no level of {first.name!r} in common.")
    unmatched = [
        *(levels[i] for i in np.flatnonzero(second_codes < 0)),
        *sorted(unmatched, key=str),
    ]
    if unmatched := [level for level in unmatched if level != OTHER_LEVEL]:
        warn(
            f"Only one of the tariffs has {format_values(unmatched)} in {first.name!r}, so the "
            "product will reject such rows. Give the severity model a graph= of all levels, or "
            'unseen="reference".',
            DataWarning,
        )
    joint_reference = int(np.argmax(first_codes[kept] == first.reference))
    factor = replace(
        factor,
        levels=tuple(levels[code] for code in kept),
        reference=NO_REFERENCE if first.reference == NO_REFERENCE else joint_reference,
        has_missing=bool(has_missing and second_codes[-1] >= 0),
        average_weights=None,
    )
    return factor, first_codes[kept], second_codes[kept]


def _merge_ranges(first: Factor, second: Factor) -> tuple[Factor, Floats]:
    """A factor with the cuts of both and no Missing level, and where each level starts."""
    is_banded = first.is_banded or second.is_banded
    cuts = np.union1d(*(f.starts if is_banded else f.cuts or () for f in (first, second)))
    if first.value_range is None or second.value_range is None:  # read from rules
        factor = replace_cuts(replace(first, value_range=None), cuts)[0]
        return replace(factor, levels=factor.levels[: len(cuts) + 1]), np.append(-np.inf, cuts)
    ends = np.array([first.value_range, second.value_range], float)
    value_range = float(ends.min()), float(ends.max())
    levels = [to_label(start) for start in (value_range[0], *cuts.tolist())]
    if is_banded:
        levels = [f"[{a}, {b})" for a, b in pairwise([-np.inf, *levels[1:], np.inf])]
    factor = replace(
        first,
        levels=tuple(levels),
        cuts=tuple(cuts.tolist()),
        value_range=value_range,
        is_banded=is_banded,
        is_whole=first.is_whole and second.is_whole,
    )
    return factor, np.append(-np.inf, cuts)


def _multiply_curves(first: Curve, second: Curve) -> Curve:
    knots = np.union1d(first.knots, second.knots)
    pieces = np.maximum(np.searchsorted(first.knots, knots, "right") - 1, 0)
    evidence = first.evidence and first.evidence.refine(pieces, np.arange(len(knots)))
    estimates = first.interpolate(knots) + second.interpolate(knots)
    return Curve(first.name, estimates[:, USED], evidence, first.variable, knots).with_estimates(
        estimates
    )


def _multiply_slopes(first: Slopes, second: Slopes) -> tuple[Slopes, float]:
    estimates = first.estimates + second.estimates * (first.units / second.units)[:, None]
    shift = (first.effect.means - second.effect.means) @ (second.values / second.units)
    max_distance = np.maximum(first.max_distance, second.max_distance)
    return replace(first.with_estimates(estimates), max_distance=max_distance), float(shift)
