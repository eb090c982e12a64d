"""The documented import path of `Convergence`."""

from smurfpy.estimation.convergence import Convergence

__all__ = ["Convergence"]
