"""Unit deviances, written so that no scale of the response is clipped or cancels."""

import numpy as np

from smurfpy.arrays import Floats

TINY = 1e-300


def compute_power_deviance(y: Floats, mean: Floats, power: float) -> Floats:
    """For the variance mu^p: 2 mu^(2-p) (r L(1-p) - L(2-p)), where r = y / mu and
    L(a) = (r^a - 1) / a. Powers near 1 and 2, and means near y, all keep their digits."""
    if power == 0:
        return (y - mean) ** 2
    mean = np.maximum(mean, TINY)
    if power == 3:
        return ((y - mean) / mean) ** 2 / y
    if power == 2:
        ratio = np.minimum(y / mean, 1 / TINY)
        return 2 * (ratio - 1 - np.log(ratio))
    rising, falling = 2 - power, 1 - power
    deviance = 2 * mean if power == 1 else 2 / rising * mean**rising  # where y is 0
    positive = np.flatnonzero(y > 0)
    ratio = np.clip(y[positive] / mean[positive], TINY, 1 / TINY)
    log = np.log(ratio)
    if power == 1:
        deviance[positive] *= ratio * log - (ratio - 1)
    else:
        gain = ratio * np.expm1(falling * log) / falling
        deviance[positive] *= rising * gain - np.expm1(rising * log)
    return deviance


def compute_binomial_deviance(y: Floats, log_mean: Floats, log_complement: Floats) -> Floats:
    """From the logs of mu and of 1 - mu."""
    deviance = -2 * np.where(y > 0, log_mean, log_complement)
    if len(mixed := np.flatnonzero((y > 0) & (y < 1))):
        sides = (y[mixed], log_mean[mixed]), (1 - y[mixed], log_complement[mixed])
        gaps = ((fraction, log - np.log(fraction)) for fraction, log in sides)
        deviance[mixed] = 2 * sum(fraction * (np.expm1(gap) - gap) for fraction, gap in gaps)
    return deviance


def compute_negative_binomial_deviance(y: Floats, mean: Floats, size: float) -> Floats:
    """For the variance mu + mu^2 / size."""
    mean = np.maximum(mean, TINY)
    low, high = np.minimum(y, mean), np.maximum(y, mean)
    # Each ratio is taken with the larger value as numerator, where log1p is accurate.
    odds = np.log1p((high - low) / np.maximum(low, TINY) * (size / (high + size)))
    totals = np.log1p((high - low) / (low + size))
    return 2 * np.abs(np.where(y > 0, y * odds, 0.0) - size * totals)
