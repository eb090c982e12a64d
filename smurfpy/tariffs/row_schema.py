"""How a tariff reads rows, apart from its factors."""

from collections.abc import Mapping
from dataclasses import dataclass, fields

from smurfpy.design.design import Design
from smurfpy.design.specification import Specification, UnseenPolicy
from smurfpy.families.family import Family
from smurfpy.formula.variables import Variable


@dataclass(frozen=True, eq=False)
class RowSchema:
    """
    Attributes
    ----------
    family : has the tariff's link. Its variance serves only the deviance in `validate`.
    response, responses : the name of what is predicted, and the variables that hold it, if known.
    inputs : the column of each of exposure, offset and the weights; None for an array.
    unseen : the default treatment of a level that no rule names.
    columns, has_names : the layout of an array model's X. `columns` is empty for named data.
    """

    family: Family
    response: str
    responses: tuple[Variable, ...]
    inputs: Mapping[str, str | None]
    unseen: UnseenPolicy = "raise"
    columns: tuple[str, ...] = ()
    has_names: bool = True

    @classmethod
    def from_specification(cls, specification: Specification) -> RowSchema:
        return cls(*(getattr(specification, field.name) for field in fields(cls)))

    def to_specification(self, design: Design) -> Specification:
        """The adapter to the code that scores and validates fitted models."""
        return Specification(design, formula=None if self.columns else "", **vars(self))
