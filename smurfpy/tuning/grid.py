"""The alphas of a path or a search."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from smurfpy.arrays import Floats
from smurfpy.exceptions import InputError, validate_count, validate_number

DEFAULT_COUNT = 50


@dataclass(frozen=True)
class Grid:
    """Falling alphas.

    Attributes
    ----------
    is_open : whether a search may go on past the last alpha, at the same ratio, or stop early.
    must_reach : an early stop waits for this alpha.
    """

    alphas: Floats
    is_open: bool = False
    must_reach: float = np.inf

    @classmethod
    def from_alphas(
        cls,
        alphas: ArrayLike | None,
        alpha_max: float,
        alpha_min_ratio: float,
        must_reach: float = np.inf,
        count: int = DEFAULT_COUNT,
    ) -> Grid:
        """`alphas` is None, the user's values, or a count of values from `alpha_max` down."""
        if alphas is not None and np.ndim(alphas):
            return cls(np.unique(validate_alphas(alphas))[::-1])
        count = count if alphas is None else validate_count("alphas", alphas)
        if alpha_max == 0:  # nothing is selected at any alpha
            return cls(np.ones(1))
        return cls(alpha_max * np.geomspace(1, alpha_min_ratio, count), alphas is None, must_reach)


def validate_alphas(alphas: ArrayLike | None) -> Floats:
    values = np.array(alphas, object)
    if values.ndim != 1 or not values.size:
        raise InputError(f"alphas must be a count, or a list of numbers; got {alphas!r:.80}.")
    return np.array([validate_number("Each of alphas", alpha) for alpha in values])
