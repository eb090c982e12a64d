"""Newton's method on the columns that could be selected, checked against all the others."""

import numpy as np

from smurfpy.arrays import Bools, Floats
from smurfpy.losses.likelihood import Likelihood
from smurfpy.losses.rank import renumber_clusters
from smurfpy.matrix.matrix import make_indicator
from smurfpy.penalties.penalty import Penalty
from smurfpy.solvers.newton import Newton
from smurfpy.solvers.solver_state import SolverOptions, Trace

_MIN_OPTIONAL_COLUMNS = 300
_MIN_COSTLY_COLUMNS = 60
_CACHED_ENTRIES = 1 << 21
_MAX_EXTRA_COLUMNS = 100


def make_newton_solver(
    loss: Likelihood, penalty: Penalty, options: SolverOptions, start: Floats
) -> Newton | WorkingSet:
    """With a working set, if enough coefficients can be left at zero one by one."""
    optional = np.isfinite(penalty.compute_entry_alphas(np.zeros(penalty.size))).sum()
    is_faster = optional >= _MIN_OPTIONAL_COLUMNS or (
        optional >= _MIN_COSTLY_COLUMNS
        and not loss.family.is_quadratic  # which needs no passes over the rows
        and loss.dense_entries > max(_CACHED_ENTRIES, _MIN_COSTLY_COLUMNS * loss.count)
    )
    method = WorkingSet if is_faster else Newton
    return method(loss, penalty, options, start)


class WorkingSet:
    """Each call of `solve` starts from the last one's point, and keeps its set if it suffices."""

    def __init__(
        self, loss: Likelihood, penalty: Penalty, options: SolverOptions, start: Floats
    ) -> None:
        self.loss, self.penalty, self.options, self.x = loss, penalty, options, start.copy()
        self._entries = penalty.compute_entry_alphas(loss.at(start).gradient)
        self._kept: Bools = np.zeros(penalty.size, np.bool_)
        self._solver: Newton | None = None

    def solve(self, alpha: float) -> tuple[Floats, Trace]:
        trace, required = Trace(), self.x != 0
        while True:
            if self._solver is None or self._lacks_columns(alpha):
                self._solver = self._restrict(alpha, required)
            self.x[self._kept], last = self._solver.solve(alpha)
            trace = Trace(
                False, last.status, trace.restarts + last.restarts, trace.history + last.history
            )
            if self._kept.all():
                break
            self._entries = self.penalty.compute_entry_alphas(self.loss.at(self.x).gradient)
            if last.status or not self._lacks_columns(alpha):
                break
            required = self._kept  # a set that only grows cannot cycle
        return self.x.copy(), trace

    def _lacks_columns(self, alpha: float) -> bool:
        return bool((self._entries[~self._kept] > alpha * (1 + 1e-11)).any())

    def _restrict(self, alpha: float, required: Bools) -> Newton:
        """Keep the required columns and those nearest to entering, with a margin."""
        entries = np.where(required, np.inf, self._entries)
        required_count, violating_count = (
            int(np.sum(entries == np.inf)),
            int(np.sum(entries > alpha)),
        )
        count = min(violating_count + required_count // 4, 3 * required_count) + min(
            _MAX_EXTRA_COLUMNS, len(entries) // 12
        )
        threshold = np.partition(entries, -count)[-count] if count < 0.8 * len(entries) else 0.0
        # Members of a group share their entry, unless one of them is required.
        self._kept = self.penalty.extend_to_groups(entries >= threshold)
        self._kept[0] = True
        if self._kept.all():
            return Newton(self.loss, self.penalty, self.options, self.x.copy())
        labels = renumber_clusters(np.arange(len(entries)), self._kept)
        loss = self.loss.reparameterize(make_indicator(labels, int(self._kept.sum())))
        penalty = self.penalty.restrict(self._kept) or self.penalty
        return Newton(loss, penalty, self.options, self.x[self._kept])
