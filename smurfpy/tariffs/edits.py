"""Change one rating. Each function returns a new one."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from smurfpy.arrays import Floats, Ints
from smurfpy.data.column import to_label
from smurfpy.design.effects import NO_REFERENCE
from smurfpy.design.factors import Factor
from smurfpy.estimation.bands import format_interval
from smurfpy.exceptions import InputError, format_values, suggest_match
from smurfpy.tariffs.rating import (
    Curve,
    Rating,
    Slopes,
    Steps,
    renumber_keys,
    validate_finite_number,
)


def find_entries(rating: Rating, band: object) -> Ints:
    """The entries of the band that has this label, level or number."""
    if isinstance(rating, Steps):
        return rating.band_cells[rating.bands[rating.find_cell(band)]]
    fields, entries, _ = rating.tabulate("band")
    if isinstance(band, str) and band in fields["band"]:
        return entries[[fields["band"].index(band)]]
    if isinstance(rating, Curve) and not isinstance(band, str):
        number = validate_finite_number(rating.name, band)
        return entries[[np.searchsorted(rating.knots, number, "right")]]
    raise InputError(
        f"{band!r} is not a band of {rating.name!r}, which has {format_values(fields['band'])}."
        f"{suggest_match(band, fields['band'])}"
    )


def get_band_label(rating: Rating, entry: int) -> str:
    if isinstance(rating, Steps):
        return rating.labels[rating.bands[entry]]
    return str(rating.tabulate("band")[0]["band"][entry + isinstance(rating, Curve)])


def set_values(rating: Rating, entries: Ints, value: float) -> Rating:
    values = rating.values.copy()
    values[entries] = value
    return replace(rating, values=values)


def clip_values(rating: Rating, lower: float, upper: float) -> Rating:
    """The bounds are logs. A curve gains a knot wherever it crosses one."""
    if isinstance(rating, Slopes):
        raise InputError(
            f"{rating.name!r} has a relativity per unit, which has no bounds. Fit it with trend() "
            "or fused(), or change it with set_relativity()."
        )
    if isinstance(rating, Curve):
        knots, values = rating.knots, rating.values
        with np.errstate(all="ignore"):
            shares = (np.array([[lower], [upper]]) - values[:-1]) / np.diff(values)
            crossings = knots[:-1] + shares * np.diff(knots)
        rating = _add_knots(rating, crossings[(shares > 1e-9) & (shares < 1 - 1e-9)])
    if isinstance(rating, Steps) and rating.unseen_value is not None:
        rating = replace(rating, unseen_value=min(max(rating.unseen_value, lower), upper))
    return replace(rating, values=np.clip(rating.values, lower, upper))


def merge_bands(rating: Rating, bands: Sequence[object], value: float | None) -> Steps:
    """By default the new band has the weighted mean of the relativities."""
    if not isinstance(rating, Steps):
        raise InputError(f"{rating.name!r} is a curve or a slope, which has no bands to merge.")
    chosen = np.unique(rating.bands[[rating.find_cell(band) for band in bands]])
    if len(chosen) < 2:
        raise InputError(
            f"bands must name 2 or more different bands of {rating.name!r}, got "
            f"{format_values(bands) or 'none'}."
        )
    is_merged = np.isin(rating.bands, chosen)
    if value is None:
        weights = validate_weights(rating, rating.get_evidence().weight[is_merged], "relativity")
        value = float(np.log(np.average(np.exp(rating.values[is_merged]), weights=weights)))
    numbers = renumber_keys(np.where(is_merged, chosen[0], rating.bands))
    return replace(rating, values=np.where(is_merged, value, rating.values), bands=numbers)


def validate_weights(rating: Rating, weights: Floats, parameter: str) -> Floats:
    """`parameter` is the argument that makes the weights unnecessary."""
    if not weights.sum() > 0:
        raise InputError(
            f"The tariff has no exposure for these bands of {rating.name!r}, so it cannot average "
            f"them. Pass {parameter}=, or call attach_evidence(data) first."
        )
    return weights


def split_band(rating: Rating, at: object) -> Rating:
    """Start a new band at a number, or move some levels or cells into one. No price changes."""
    if isinstance(rating, Curve):
        number = validate_finite_number(rating.name, at)
        if number in rating.knots:
            raise InputError(f"A band of {rating.name!r} already starts at {at!r}.")
        return _add_knots(rating, np.array([number]))
    if not isinstance(rating, Steps):
        raise InputError(f"{rating.name!r} has a relativity per unit, and no band to split.")
    factor, *others = rating.factors
    if factor.cuts is not None and not others and not isinstance(at, list | str):
        rating, first = _add_cut(rating, validate_finite_number(rating.name, at))
        cells = np.arange(first, rating.factors[0].chain_size)
        cells = cells[rating.bands[cells] == rating.bands[first]]
    else:
        cells = np.array([rating.find_cell(key) for key in (at if isinstance(at, list) else [at])])
    is_moved = np.isin(np.arange(len(rating.bands)), cells)
    bands = renumber_keys(rating.bands, is_moved)
    if bands.max() == rating.bands.max():
        raise InputError(
            f"at={at!r} splits no band of {rating.name!r}: it is a band or starts one."
        )
    return replace(rating, bands=bands)


def merge_equal_neighbours(rating: Rating) -> Rating:
    """Join bands of equal value that are adjacent along an ordered variable."""
    if not isinstance(rating, Steps):
        return rating
    cells = np.arange(len(rating.values)).reshape(rating.effect.shape)
    chains = [np.moveaxis(cells, axis, 0)[: f.chain_size] for axis, f in enumerate(rating.factors)]
    pairs = np.hstack([[chain[:-1].ravel(), chain[1:].ravel()] for chain in chains])
    ends = rating.bands[pairs[:, rating.values[pairs[0]] == rating.values[pairs[1]]]]
    graph = sparse.coo_array((np.ones(ends.shape[1]), tuple(ends)), (rating.bands.max() + 1,) * 2)
    groups = connected_components(graph, directed=False)[1]
    return replace(rating, bands=renumber_keys(groups[rating.bands]))


def replace_cuts(factor: Factor, cuts: Floats) -> tuple[Factor, Ints]:
    """The factor with ranges that start at `cuts`, and the old code of each new level."""
    ends = [None, *(str(to_label(cut)) for cut in cuts.tolist()), None]
    levels = [format_interval(low, high) for low, high in pairwise(ends)]
    chain = np.searchsorted(factor.starts, np.append(-np.inf, cuts), "right")
    codes = np.append(chain, np.arange(factor.chain_size, len(factor.levels)))
    reference = int(np.argmax(codes == factor.reference))
    weights = factor.average_weights
    if weights is not None:
        weights = tuple((np.array(weights)[codes] * (np.diff(codes, prepend=-1) > 0)).tolist())
    changed = replace(
        factor,
        levels=(*levels, *factor.levels[factor.chain_size :]),
        reference=NO_REFERENCE if factor.reference == NO_REFERENCE else reference,
        cuts=tuple(cuts.tolist()),
        is_banded=True,
        average_weights=weights,
    )
    return changed, codes


def _add_cut(steps: Steps, number: float) -> tuple[Steps, int]:
    """The rating with a level that starts at `number`, and that level's code."""
    factor = steps.factors[0]
    if number in (factor.cuts or ()):
        return steps, (factor.cuts or ()).index(number) + 1
    factor, codes = replace_cuts(factor, np.union1d(factor.starts, [number]))
    evidence = steps.evidence and steps.evidence.refine(codes, np.arange(len(codes)))
    base = int(np.argmax(codes == steps.base))
    refined = Steps(
        steps.name,
        steps.values[codes],
        evidence,
        (factor,),
        steps.bands[codes],
        base,
        steps.unseen_value,
    )
    return refined, int(np.searchsorted(factor.starts, number, "right"))


def _add_knots(curve: Curve, numbers: Floats) -> Curve:
    knots = np.union1d(curve.knots, numbers)
    pieces = np.maximum(np.searchsorted(curve.knots, knots, "right") - 1, 0)
    estimates = curve.interpolate(knots)
    estimates[~np.isin(knots, curve.knots), -1] = np.nan  # the standard error
    evidence = curve.evidence and curve.evidence.refine(pieces, np.arange(len(knots)))
    return replace(curve, evidence=evidence, knots=knots).with_estimates(estimates)
