"""The convergence record of a fit."""

from dataclasses import dataclass, field

import pandas as pd

from smurfpy.solvers.solver_state import Status, Trace


@dataclass(frozen=True)
class Diagnosis:
    """Why an objective has no optimum. Separation means that some estimates are infinite."""

    message: str
    is_separation: bool = False


@dataclass(frozen=True)
class Convergence:
    """How a fit ended.

    Attributes
    ----------
    status : int
        0 converged, 1 iteration limit, 2 two restarts in a row, 3 step below 1e-14. A fit
        with no finite optimum has status 1.
    iterations, restarts : int
    step : float
        The last step length.
    optimality : float
        The last optimality residual, which `tol` bounds.
    message : str
    """

    status: int
    iterations: int
    restarts: int
    step: float
    optimality: float
    message: str
    records: tuple[tuple[float, float, float], ...] = field(repr=False)
    _is_separation: bool = field(default=False, repr=False)

    @classmethod
    def _from_trace(cls, trace: Trace, diagnosis: Diagnosis | None) -> Convergence:
        status = Status.ITERATION_LIMIT if diagnosis and not trace.status else trace.status
        _, optimality, step = trace.history[-1]
        diagnosis, records = diagnosis or Diagnosis(status.meaning), tuple(trace.history)
        return cls(
            int(status),
            len(records),
            trace.restarts,
            float(step),
            float(optimality),
            diagnosis.message,
            records,
            diagnosis.is_separation,
        )

    @property
    def history(self) -> pd.DataFrame:
        """The objective, optimality residual and step of each iteration."""
        index = pd.RangeIndex(1, len(self.records) + 1, name="iteration")
        return pd.DataFrame(list(self.records), index, ["objective", "optimality", "step"])
