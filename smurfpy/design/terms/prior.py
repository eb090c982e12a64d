"""What the terms with a Gaussian prior share. Their variances do not depend on alpha."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from smurfpy.arrays import Floats
from smurfpy.design.effects import LevelEffect
from smurfpy.design.terms.term import CalledTerm, ColumnStatistics
from smurfpy.exceptions import validate_choice, validate_number
from smurfpy.formula.parser import TermCall
from smurfpy.penalties.lasso import Lasso
from smurfpy.penalties.penalty import Penalty
from smurfpy.penalties.priors import TablePrior

type MainEffects = Sequence[tuple[LevelEffect, Floats]]


@dataclass(frozen=True, eq=False)
class PriorTerm(CalledTerm):
    """A table with a column for each cell. `variances` fixes those of some components."""

    variances: Mapping[str, float] = field(kw_only=True)

    @property
    def effect(self) -> LevelEffect:
        effect = self.effects[0]
        assert isinstance(effect, LevelEffect)
        return effect

    @abstractmethod
    def build_prior(self, information: Floats, main_effects: MainEffects) -> TablePrior:
        """`information` is each cell's weight. A grid also gets the fitted one-way tables."""

    def get_direction(self) -> int:
        """1 or -1 if the coefficients must rise or fall along the chain of levels."""
        return 0

    def penalty(self, weights: Floats, statistics: ColumnStatistics) -> Penalty:
        # The solvers move these columns through the prior's latent values instead.
        return Lasso(np.full(self.size, np.inf))


def read_variances(call: TermCall, components: Sequence[str]) -> dict[str, float]:
    """The option ``variance=``: one number for all the components, or a dict by component."""
    option = call.options.get("variance")
    if option is None:
        return {}
    variances = option if isinstance(option, Mapping) else dict.fromkeys(components, option)
    for name in variances:
        validate_choice(f"A key of variance in {call.label}", name, components)
    return {k: validate_number(f"variance in {call.label}", v) for k, v in variances.items()}
