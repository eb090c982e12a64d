"""exp and log1p as plain arithmetic, so that the loops over rows that call them vectorise.

numpy's own go one number at a time on processors without AVX-512, and would be most of a fit.
"""

import math

import numpy as np

from smurfpy.runtime.jit import scalar_kernel

# ln 2 in two parts. The first has 32 bits, so its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_EXP_SERIES = tuple(1 / math.factorial(order) for order in range(13, -1, -1))
_ATANH_SERIES = tuple(2 / order for order in range(21, 0, -2))


@scalar_kernel
def exp(x: float) -> float:
    """To within two units in the last place, with numpy's overflow, underflow and NaN."""
    x = 710.0 if x > 710.0 else x
    x = -746.0 if x < -746.0 else x
    exponent = np.rint(x * (1 / math.log(2)))
    remainder = x - exponent * _LN2_HIGH - exponent * _LN2_LOW
    half = np.floor(exponent / 2)  # 2**exponent may overflow
    return (
        _evaluate_polynomial(_EXP_SERIES, remainder)
        * _compute_power_of_two(half)
        * _compute_power_of_two(exponent - half)
    )


@scalar_kernel
def _compute_power_of_two(exponent: float) -> float:
    """Adding 2^52 leaves an integer in the low bits, from where it moves to the exponent's."""
    bits = np.float64(exponent + (2.0**52 + 1023)).view(np.uint64)
    return np.uint64(bits << np.uint64(52)).view(np.float64)


@scalar_kernel
def log1p(x: float) -> float:
    """For x from 0 to 1 only, from log z = 2 atanh((z - 1) / (z + 1))."""
    halvings = 1.0 if x > math.sqrt(2) - 1 else 0.0  # of 1 + x, which keep the series short
    ratio = (x - halvings) / (x + (2 + halvings))
    return halvings * math.log(2) + ratio * _evaluate_polynomial(_ATANH_SERIES, ratio * ratio)


@scalar_kernel
def _evaluate_polynomial(coefficients: tuple[float, ...], x: float) -> float:
    """With many more coefficients than exp's, LLVM keeps this loop and its callers turn scalar."""
    total = 0.0
    for index in range(len(coefficients)):
        total = total * x + coefficients[index]
    return total
