"""Small integer codes for a column's values, made without wide temporary arrays."""

import numpy as np
import pandas as pd

from smurfpy.arrays import Array, Floats, Ints
from smurfpy.runtime.jit import kernel

_MAX_VALUE_RANGE = 32_000
_CHUNK_ROWS = 1 << 13  # the index that numpy widens for a look-up stays in the cache


def get_code_dtype(count: int) -> np.dtype:
    """The smallest integer type that holds codes from -1 to count."""
    return np.min_scalar_type(-count - 1)


def factorize(array: Array | pd.api.extensions.ExtensionArray) -> tuple[Ints, Array]:
    """A code per row, -1 where missing, and the values coded. Some may be unused."""
    if isinstance(array, np.ndarray) and array.dtype.kind in "iu" and len(array):
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
        low, high = int(array.min()), int(array.max())
        if high - low <= min(len(array) // 8, _MAX_VALUE_RANGE):
            codes = np.empty(len(array), get_code_dtype(high - low + 1))
            np.subtract(
                array, array.dtype.type(low), out=codes, dtype=codes.dtype, casting="unsafe"
            )
            return codes, np.array(range(low, high + 1), array.dtype)
    if isinstance(array, pd.arrays.ArrowExtensionArray):
        encoded = array.__arrow_array__().dictionary_encode().combine_chunks()
        codes, values = encoded.indices, encoded.dictionary.to_numpy(zero_copy_only=False)
        codes = (codes.fill_null(-1) if codes.null_count else codes).to_numpy()
    else:
        codes, values = pd.factorize(array, size_hint=256)
    return codes.astype(get_code_dtype(len(values))), np.asarray(values)


def recode(codes: Ints, lookup: Ints) -> Ints:
    """``lookup[codes]`` in a new array, where -1 picks the last entry."""
    if (lookup[:-1] == np.arange(len(lookup) - 1)).all() and lookup[-1] == -1:
        return codes.astype(lookup.dtype)
    recoded = np.empty(len(codes), lookup.dtype)
    for start in range(0, len(codes), _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        lookup.take(codes[rows], out=recoded[rows], mode="wrap")
    return recoded


def count_codes(codes: Ints, size: int, weights: Floats | None = None) -> Floats:
    """The rows, or their weight, for each of `size` codes and then for -1."""
    lanes = np.zeros((4 if size < _CHUNK_ROWS else 1, size + 1))
    codes = np.require(codes, requirements=["C", "W"])
    _accumulate_counts(
        codes, None if weights is None else np.require(weights, requirements=["C", "W"]), lanes
    )
    return lanes.sum(axis=0)


@kernel
def _accumulate_counts(codes: Ints, weights: Floats | None, lanes: Floats) -> None:
    last = len(lanes) - 1
    for row in range(len(codes)):  # lanes shorten the dependency chain on a common level
        lanes[row & last, codes[row]] += 1.0 if weights is None else weights[row]


def widen_floats(values: Floats) -> Floats:
    """Narrow floats as the decimals that they stand for: 0.7 as a float32 is below 0.7."""
    widened = values.astype(float)
    if values.itemsize >= 8:
        return widened
    with np.errstate(all="ignore"):
        exact, magnitude = widened.copy(), np.floor(np.log10(np.abs(widened)))
        precision = np.finfo(values.dtype).precision
        for digits in (precision + 2, precision + 1, precision):
            decimals = digits - 1 - magnitude
            short = np.rint(exact * 10.0**decimals) / 10.0**decimals
            np.copyto(
                widened, short, where=(short.astype(values.dtype) == values) & (decimals >= 0)
            )
    return widened
