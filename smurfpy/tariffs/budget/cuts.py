"""The round numbers at which a number may be cut into bands."""

import numpy as np

from smurfpy.arrays import Bools, Floats
from smurfpy.design.factors import MAX_DISTINCT_NUMBERS

_MAX_SHIFT = 0.006  # of a cut, as a fraction of the number's distribution
_MAX_ROUND_DIGITS = 3


def quantize_numbers(numbers: Floats, width: float) -> Floats:
    """Round down to four significant digits, or to a thousandth of `width` if that is finer."""
    with np.errstate(divide="ignore"):
        exponents = np.floor(np.log10(np.minimum(np.abs(numbers), width or np.inf))) - 3
    exponents = np.maximum(exponents, np.floor(np.log10(width or 1.0)) - 12)
    return _scale(np.floor(_scale(numbers, -exponents) + 1e-7), exponents)


def is_round(numbers: Floats) -> Bools:
    """Whether each number has at most `_MAX_ROUND_DIGITS` significant digits."""
    return np.array([float(f"{x:.{_MAX_ROUND_DIGITS}g}") == x for x in numbers.tolist()], bool)


def round_cuts(cuts: Floats, values: Floats, exposure: Floats, width: float) -> Floats:
    """Replace each cut by the roundest number that divides the rows almost as it does.

    `values` are the sorted distinct results of `quantize_numbers`, with their `exposure`. If they
    are few, no row changes its side of a cut.
    """
    indices = np.searchsorted(values, quantize_numbers(cuts, width))
    is_inner = (indices > 0) & (indices < len(values))
    cuts, indices = cuts[is_inner], indices[is_inner]
    if len(values) <= MAX_DISTINCT_NUMBERS:
        low, high = values[indices - 1], values[indices]
        is_kept = is_round(cuts) & (low < cuts) & (cuts <= high)
        return np.unique(np.where(is_kept, cuts, _find_roundest(low, high, cuts)))
    # Counting distinct values as well as exposure keeps the resolution in thin tails.
    shares = (exposure / exposure.sum() + 1 / len(values)) / 2
    below = np.cumsum(shares) - shares
    fractions = below[indices]
    shifts = np.minimum(_MAX_SHIFT, np.minimum(fractions, 1 - fractions) / 3)
    first = np.searchsorted(below, fractions - shifts)
    last = np.searchsorted(below, fractions + shifts, "right") - 1
    return np.unique(_find_roundest(values[first - 1], values[last], cuts))


def _find_roundest(low: Floats, high: Floats, preferred: Floats) -> Floats:
    """In each (low, high], the multiple of the largest 10^k or 5 * 10^k nearest to `preferred`."""
    result, is_pending = high.copy(), np.ones(len(high), np.bool_)
    largest = int(np.log10(np.abs([low, high]).max(initial=1e-280))) + 1
    for exponent in range(largest, largest - 20, -1):
        for multiple in (5, 1):
            nearest = np.rint(_scale(np.clip(preferred, low, high), -exponent) / multiple)
            for shift in (0, -1, 1):
                candidates = _scale((nearest + shift) * multiple, exponent) + 0.0
                is_found = is_pending & (low < candidates) & (candidates <= high)
                result[is_found] = candidates[is_found]
                is_pending &= ~is_found
        if not is_pending.any():
            break
    return result


def _scale(numbers: Floats, exponents: Floats | int) -> Floats:
    """numbers * 10^exponents. Division by an exact power gives 0.3, where 3 * 0.1 does not."""
    powers = 10.0 ** np.abs(exponents)
    return np.where(np.less(exponents, 0), numbers / powers, numbers * powers)
