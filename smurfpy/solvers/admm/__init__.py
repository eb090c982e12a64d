"""The elastic net by the alternating direction method of multipliers."""

from smurfpy.solvers.admm.solver import ADMMResult, admm

__all__ = ["ADMMResult", "admm"]
