"""random(g): an independent normal effect for each level, which gives credibility weighting."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from smurfpy.arrays import Floats
from smurfpy.design.effects import NO_REFERENCE, LevelEffect
from smurfpy.design.factors import fit_label_factor, validate_spellings
from smurfpy.design.requirements import Requirement
from smurfpy.design.terms.prior import MainEffects, PriorTerm, read_variances
from smurfpy.design.terms.term import flatten_arguments, validate_no_contrasts
from smurfpy.exceptions import FormulaError, format_count
from smurfpy.formula.evaluator import TrainingEvaluator
from smurfpy.formula.functions import split_label
from smurfpy.formula.parser import TermCall
from smurfpy.penalties.priors import TablePrior

_COMPONENT = "levels"


@dataclass(frozen=True, eq=False)
class RandomTerm(PriorTerm):
    kind = "random"
    options = ("variance",)
    prefetches_counts = True

    @classmethod
    def get_requirements(cls, call: TermCall, evaluator: TrainingEvaluator) -> list[Requirement]:
        arguments = map(evaluator.get_argument, flatten_arguments(call))
        return [Requirement(argument.variable, all_labels=True) for argument in arguments]

    @classmethod
    def fit_encoding(
        cls, call: TermCall, evaluator: TrainingEvaluator, has_intercept: bool
    ) -> Self:
        expression, *others = flatten_arguments(call)
        if others:
            raise FormulaError(
                f"{call.label} must name one factor. Write random(a) + random(b) for two, "
                "random(a:b) for their cells, or random(a/b) for b nested in a."
            )
        argument = evaluator.get_argument(expression)
        validate_no_contrasts(call, argument.contrasts)
        if expression.parts:  # the spellings of each variable are validated separately
            argument = replace(argument, allows_similar_levels=True)
        # The argument is a label by definition, so codes such as "01" are not numbers read as text.
        factor = fit_label_factor(argument, evaluator, allows_numeric_text=True)
        cells = factor.levels[: len(factor.levels) - factor.has_missing] if expression.parts else ()
        for part, labels in zip(
            expression.parts, zip(*map(split_label, cells), strict=True), strict=True
        ):
            validate_spellings(evaluator.get_argument(part), list(dict.fromkeys(labels)))
        factor = replace(factor, reference=NO_REFERENCE, is_ordered=False)
        effect = LevelEffect.from_factor(factor, False)
        return cls(call.label, (effect,), variances=read_variances(call, [_COMPONENT]))

    def build_prior(self, information: Floats, main_effects: MainEffects) -> TablePrior:
        return TablePrior(np.zeros((self.size, 0)), noise=_COMPONENT if self.size > 1 else None)

    def describe(self, link_sign: int) -> str:
        return format_count(self.size, "level")
