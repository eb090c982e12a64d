"""The built-in kinds of term. Importing a term's module registers its class."""

from smurfpy.design.terms import fused, group, lasso, random, ridge, smooth, trend, unpenalised
from smurfpy.design.terms.term import KINDS, TERM_TYPES

__all__ = [
    "KINDS",
    "TERM_TYPES",
    "fused",
    "group",
    "lasso",
    "random",
    "ridge",
    "smooth",
    "trend",
    "unpenalised",
]
