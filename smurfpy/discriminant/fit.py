"""A solver's options and results, for any kind of discriminant."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

import numpy as np
import pandas as pd

from smurfpy.arrays import Floats, Ints
from smurfpy.discriminant.classifier import Classifier
from smurfpy.discriminant.features import FeatureMatrix
from smurfpy.exceptions import validate_choice, validate_count, validate_number
from smurfpy.solvers.admm.elastic_net import METHODS, Method
from smurfpy.solvers.solver_state import Status

type DiscriminantKind = Literal["scoring", "ordinal", "zero-variance"]


@dataclass(frozen=True)
class DiscriminantOptions:
    """See `SDA.fit`."""

    ridge: float
    directions: int
    method: Method
    tol: float
    maxiter: int
    verbose: bool
    calibrate: bool = True

    def __post_init__(self) -> None:
        validate_number("ridge", self.ridge)
        validate_choice("method", self.method, METHODS)
        validate_number("tol", self.tol, positive=True)
        validate_count("maxiter", self.maxiter)

    def print_step(
        self, direction: int, iteration: int, objective: float, optimality: float
    ) -> None:
        if self.verbose:
            print(
                f"direction {direction + 1}  iteration {iteration:>5}  "
                f"objective {objective:.12g}  optimality {optimality:.2e}"
            )


class DirectionTrace(NamedTuple):
    """One direction's trace. `records` has the objective and optimality of each step."""

    alpha: float
    converged: bool
    iterations: int
    rounds: int
    is_empty: bool  # of penalised features
    duality_gap: float
    records: tuple[tuple[float, float], ...]


class DiscriminantFit(NamedTuple):
    """Directions for the standardised features of `support`, the ones with a nonzero."""

    support: Ints
    coefficients: Floats
    scores: Floats
    biases: Floats
    classifier: Classifier
    traces: tuple[DirectionTrace, ...]

    @property
    def converged(self) -> bool:
        return all(trace.converged for trace in self.traces)

    @property
    def empty_directions(self) -> list[int]:
        return [index for index, trace in enumerate(self.traces) if trace.is_empty]


class DiscriminantProblem(Protocol):
    """A model on some rows."""

    @property
    def features(self) -> FeatureMatrix: ...

    @property
    def alpha_max(self) -> float: ...

    def needs_calibration(self, alpha: float | None) -> bool:
        """Whether the classifier at `alpha` is to be scaled on held-out rows."""

    def convert_alpha(self, alpha: float, full: DiscriminantProblem) -> float:
        """The alpha of this fold that corresponds to `alpha` in the problem on all the rows."""

    def fit(
        self,
        alpha: float | None,
        is_exact: bool = True,
        empty: Collection[int] = (),
        start: DiscriminantFit | None = None,
    ) -> DiscriminantFit:
        """None is the model's default alpha. The directions in `empty` get no penalised feature.

        Unless `is_exact`, the solver may use one start and a loose tolerance. That `start` is
        this problem's fit at a nearby alpha.
        """


@dataclass(frozen=True, eq=False)
class DiscriminantConvergence:
    """How a discriminant fit ended.

    Attributes
    ----------
    status : int
        0 if every direction converged, and 1 if one reached an iteration limit.
    iterations : int
        Exact steps of the class scores from the best start, or rounds of `SZVD`, over all
        directions.
    rounds : int
        Sweeps of coordinate descent and rounds of the coefficient solver, over all starts
        and directions.
    optimality : float
        The largest last residual of any direction.
    duality_gap : tuple of float
        For each direction, the most by which any coefficients could lower its objective at
        these class scores. NaN for `SZVD`, which is not convex.
    message : str
    """

    status: int
    iterations: int
    rounds: int
    optimality: float
    duality_gap: tuple[float, ...]
    message: str
    records: tuple[tuple[tuple[float, float], ...], ...] = field(repr=False)

    @classmethod
    def _from_fit(cls, fit: DiscriminantFit) -> DiscriminantConvergence:
        status = Status.CONVERGED if fit.converged else Status.ITERATION_LIMIT
        return cls(
            int(status),
            sum(trace.iterations for trace in fit.traces),
            sum(trace.rounds for trace in fit.traces),
            max(trace.records[-1][1] for trace in fit.traces),
            tuple(trace.duality_gap for trace in fit.traces),
            status.meaning,
            tuple(trace.records for trace in fit.traces),
        )

    @property
    def history(self) -> pd.DataFrame:
        """The objective and optimality residual at each recorded step of each direction."""
        columns = ["objective", "optimality"]
        parts = [pd.DataFrame(np.array(steps), columns=columns) for steps in self.records]
        return pd.concat(parts, keys=make_direction_names(len(parts)), names=["direction", "step"])


def make_direction_names(count: int) -> list[str]:
    return [f"LD{number}" for number in range(1, count + 1)]
