"""Set the relativities of two tariffs side by side."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd

from smurfpy.arrays import Floats, Ints
from smurfpy.design.factors import Factor
from smurfpy.exceptions import InputError
from smurfpy.tariffs.data import TariffData
from smurfpy.tariffs.edits import replace_cuts
from smurfpy.tariffs.rating import Curve, Fields, Rating, Slopes, Steps, renumber_keys

_COLUMNS = ["factor", "band", "low", "high", "exposure", "relativity", "other", "ratio"]

type _Pair = tuple[Rating, Floats]  # a rating, and the other tariff's value for each entry


def compare_relativities(first: TariffData, second: TariffData) -> pd.DataFrame:
    """See `Tariff.compare_relativities`."""
    if first.link != second.link:
        raise InputError(
            f"other has the {second.link} link, and this tariff the {first.link} link."
        )
    unmatched = list(second.ratings)
    frames = []
    for rating in first.ratings:
        key = _get_key(rating)
        other = next((each for each in unmatched if _get_key(each) == key), None)
        if other is None:
            # A curve beside bands of the same number, say, has no relativity of 1 in `second`.
            frames.append(_tabulate(rating, rating.values, _fill_absent(rating, second)))
            continue
        unmatched.remove(other)
        joint, values = _align(rating, other)
        frames.append(_tabulate(joint, joint.values, values))
    for rating in unmatched:
        bare = replace(rating, evidence=None)
        frames.append(_tabulate(bare, _fill_absent(rating, first), rating.values))
    table = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()
    return table.reindex(columns=_COLUMNS)


def _fill_absent(rating: Rating, tariff: TariffData) -> Floats:
    is_rated = any(r.column_names == rating.column_names for r in tariff.active_ratings)
    return np.full(len(rating.values), np.nan if is_rated else 0.0)


def _get_key(rating: Rating) -> Hashable:
    sources = [(variable.columns, variable.definition) for variable in rating.variables]
    if isinstance(rating, Slopes):
        by = rating.effect.by
        return Slopes, *sources, *(factor.levels for factor in (by.factors if by else ()))
    kinds = [f.cuts is None for f in rating.factors] if isinstance(rating, Steps) else []
    return type(rating), *sources, *kinds


def _align(first: Rating, second: Rating) -> _Pair:
    """`first` on the common refinement, and the values of `second` there."""
    match first, second:
        case Steps() as steps, Steps() as other:
            return _align_steps(steps, other)
        case Curve() as curve, Curve() as line:
            knots = np.union1d(curve.knots, line.knots)
            pieces = np.maximum(np.searchsorted(curve.knots, knots, "right") - 1, 0)
            evidence = curve.evidence and curve.evidence.refine(pieces, np.arange(len(knots)))
            values = np.interp(knots, curve.knots, curve.values)
            joint = replace(curve, values=values, evidence=evidence, knots=knots)
            return joint, np.interp(knots, line.knots, line.values)
    assert isinstance(first, Slopes) and isinstance(second, Slopes)
    return first, second.values * first.units / second.units


def _align_steps(first: Steps, second: Steps) -> _Pair:
    axes = map(_unite_factors, first.factors, second.factors, strict=True)
    factors, *codes = zip(*axes, strict=True)
    cells, values, bands = [], [], []
    for steps, axis_codes in zip((first, second), codes, strict=True):
        grid = np.arange(len(steps.values)).reshape(steps.effect.shape)
        cells.append(np.pad(grid, (0, 1), constant_values=-1)[np.ix_(*axis_codes)].ravel())
        values.append(np.append(steps.values, np.nan)[cells[-1]])
        bands.append(np.append(steps.bands, -1)[cells[-1]])
    joint_bands = renumber_keys(*bands)
    if evidence := first.evidence and first.evidence.refine(cells[0], joint_bands):
        evidence = replace(evidence, exposure=np.where(cells[0] < 0, np.nan, evidence.exposure))
    return Steps(first.name, values[0], evidence, factors, joint_bands), values[1]


def _unite_factors(first: Factor, second: Factor) -> tuple[Factor, Ints, Ints]:
    """A factor with the ranges and levels of both, and each one's codes for them, or -1."""
    chains: list[list[int]] = [[], []]
    pair, joint, starts = (first, second), first, (0, 0)
    if first.cuts is not None:
        cuts = np.union1d(first.starts, second.starts)
        joint = first if len(cuts) == len(first.cuts) else replace_cuts(first, cuts)[0]
        chains = [np.searchsorted(f.starts, [-np.inf, *cuts], "right").tolist() for f in pair]
        starts = first.chain_size, second.chain_size
    lookups = [
        {
            level: code
            for code, level in enumerate(f.levels[start : len(f.levels) - f.has_missing], start)
        }
        for f, start in zip(pair, starts, strict=True)
    ]
    labels = list(lookups[0] | lookups[1])
    missing = [factor.levels[-1] for factor in pair if factor.has_missing][:1]
    first_codes, second_codes = (
        np.array(
            chain
            + [lookup.get(label, -1) for label in labels]
            + [len(factor.levels) - 1 if factor.has_missing else -1] * len(missing)
        )
        for factor, chain, lookup in zip(pair, chains, lookups, strict=True)
    )
    levels = (*joint.levels[: len(chains[0])], *labels, *missing)
    is_ordered = joint.is_ordered and (bool(chains[0]) or len(labels) == len(lookups[0]))
    joint = replace(joint, levels=levels, has_missing=bool(missing), is_ordered=is_ordered)
    joint = replace(joint, special=tuple(labels) if chains[0] else ())
    return joint, first_codes, second_codes


def _tabulate(rating: Rating, values: Floats, others: Floats) -> pd.DataFrame:
    fields, entries, totals = rating.tabulate("band")
    relativity, other = (replace(rating, values=v).relativities[entries] for v in (values, others))
    columns: Fields = {name: fields[name] for name in ("band", "low", "high") if name in fields}
    columns |= {"exposure": totals[:, 0], "relativity": relativity, "other": other}
    return pd.DataFrame({"factor": rating.name, **columns, "ratio": relativity / other})
