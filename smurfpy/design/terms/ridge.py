"""ridge(x, ...): half the sum of w (s b)^2, where s is 1 for a factor's levels."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from smurfpy.arrays import Floats
from smurfpy.design.terms.bounds import BOUND_OPTIONS
from smurfpy.design.terms.lasso import LassoTerm
from smurfpy.design.terms.term import ColumnStatistics
from smurfpy.penalties.lasso import Lasso
from smurfpy.penalties.penalty import Penalty


@dataclass(frozen=True, eq=False)
class RidgeTerm(LassoTerm):
    kind = "ridge"
    options = ("ref", *BOUND_OPTIONS)
    sets_weight_scale = False
    adapts = False

    @property
    def has_squares(self) -> bool:
        return True

    def scale_squares(self, multiplier: float) -> Self:
        return self.scale_penalty(multiplier)

    def penalty(self, weights: Floats, statistics: ColumnStatistics) -> Penalty:
        costs = np.where(statistics.is_constant, np.inf, 0.0)
        return self.apply_bounds(Lasso(costs, weights * self.compute_squares(statistics)))
