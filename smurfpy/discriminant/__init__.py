"""Sparse discriminant analysis: optimal scoring, ordinal, and zero-variance."""

from smurfpy.discriminant.model import SDA, sda
from smurfpy.discriminant.path import DiscriminantPath
from smurfpy.discriminant.results import DiscriminantResults
from smurfpy.discriminant.szvd import SZVD

__all__ = ["SDA", "SZVD", "DiscriminantPath", "DiscriminantResults", "sda"]
