"""Solver options, status codes and the iteration trace."""

from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from smurfpy.arrays import EPSILON, Floats
from smurfpy.exceptions import InputError, validate_choice, validate_count, validate_number

MIN_STEP = 1e-14


class Status(IntEnum):
    CONVERGED = 0
    ITERATION_LIMIT = 1
    REPEATED_RESTART = 2
    STEP_TOO_SMALL = 3

    @property
    def meaning(self) -> str:
        return (
            "converged",
            "reached the iteration limit",
            "restarted twice in a row",
            f"the step fell below {MIN_STEP:g}",
        )[self]


@dataclass(frozen=True)
class SolverOptions:
    """See `GLM.fit`."""

    method: str = "newton"
    tol: float = 1e-8
    maxiter: int | None = None
    step: float | None = None
    tau: float = 0.5
    verbose: bool = False

    def __post_init__(self) -> None:
        validate_choice("method", self.method, ("newton", "fista"))
        validate_number("tol", self.tol)
        if self.maxiter is not None:
            validate_count("maxiter", self.maxiter)
        if self.step is not None:
            validate_number("step", self.step, positive=True)
        if validate_number("tau", self.tau, positive=True) >= 1:
            raise InputError(f"tau must be between 0 and 1, not {self.tau!r}.")

    @property
    def iteration_limit(self) -> int:
        return int(self.maxiter or (200 if self.method == "newton" else 100_000))


@dataclass
class Trace:
    """`history` holds the objective, optimality and step of each iteration."""

    verbose: bool = False
    status: Status = Status.ITERATION_LIMIT
    restarts: int = 0
    history: list[tuple[float, float, float]] = field(default_factory=list)

    def record(self, objective: float, optimality: float, step: float) -> None:
        self.history.append((objective, optimality, step))
        if self.verbose:
            print(
                f"iteration {len(self.history):>5}  objective {objective:.12g}  "
                f"optimality {optimality:.2e}  step {step:.2e}"
            )


def compute_residual_unit(objective: float, magnitude: float) -> float:
    """Residuals are measured against the root of the objective, so units and weights cancel."""
    return max(objective, 1e-12 * magnitude, 1e-300) ** 0.5


def compute_rounding_residual(x: Floats, raw_diagonal: Floats) -> float:
    """The residual that rounding the coefficients leaves."""
    return 8 * EPSILON * float(np.sqrt(raw_diagonal @ (x * x)))
