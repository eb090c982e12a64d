"""Solve a problem at one alpha after another, each from the last."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from smurfpy.arrays import Bools, Floats
from smurfpy.data.column import Column
from smurfpy.design.design import Design
from smurfpy.design.effects import LevelEffect
from smurfpy.estimation.problem import Problem, Solution
from smurfpy.exceptions import InputError, format_values
from smurfpy.losses.likelihood import Likelihood
from smurfpy.penalties.penalty import Penalty
from smurfpy.solvers.fista import Fista
from smurfpy.solvers.newton import Newton
from smurfpy.solvers.solver_state import SolverOptions
from smurfpy.solvers.working_set import make_newton_solver

type StartParams = pd.Series | Mapping[str, float] | ArrayLike


class PathSolver:
    """Its variables are the coefficients without a prior, and then the prior's variables."""

    def __init__(
        self, problem: Problem, options: SolverOptions, start: Floats | None = None
    ) -> None:
        loss, is_feasible = self._set_problem(problem), start is None
        start = (problem.start() if start is None else start)[~problem.prior_columns]
        start = np.pad(start, (0, self.penalty.size - len(start)))
        if not is_feasible:  # meet the constraints
            self.penalty.prox(start.copy(), self.penalty.metric(np.ones(len(start))), 0.0, start)
            if not np.isfinite(loss.at(start).value):
                raise InputError("start_params give means that the family does not allow.")
        method = make_newton_solver if options.method == "newton" else Fista
        self.solver = method(loss, self.penalty, options, start)

    def _set_problem(self, problem: Problem) -> Likelihood:
        self.problem, self.basis = problem, None
        self.penalty: Penalty = problem.build_penalty(omitted=problem.prior_columns)
        if problem.prior is None:
            return problem.loss
        selection = sparse.eye_array(len(problem.prior_columns), format="csr")[
            :, ~problem.prior_columns
        ]
        self.basis, loss, self.penalty = problem.reparameterize(selection, self.penalty)
        return loss

    def change_problem(self, problem: Problem) -> None:
        """Continue with other penalties on the same rows."""
        loss = self._set_problem(problem)
        if isinstance(self.solver, Newton):
            self.solver.change_penalty(self.penalty)
        else:
            self.solver = type(self.solver)(loss, self.penalty, self.solver.options, self.solver.x)

    def solve(self, alpha: float) -> Solution:
        coefficients, trace = self.solver.solve(alpha)
        self.penalty.fill_empty_levels(coefficients)
        coefficients = coefficients if self.basis is None else self.basis @ coefficients
        self.problem.design.shift_to_references(coefficients)
        if alpha == 0:
            zero_most_exposed(self.problem, coefficients)
        return Solution(coefficients, trace)


def validate_start_params(design: Design, start_params: StartParams | None) -> Floats | None:
    """The coefficients for a user's `start_params`."""
    if start_params is None:
        return None
    names = design.param_names
    if isinstance(start_params, pd.Series | Mapping):
        series = pd.Series(start_params)
        if len(unknown_names := series.index.difference(names, sort=False)):
            raise InputError(
                f"start_params has names that the model lacks: {format_values(unknown_names)}."
            )
        start_params = series.reindex(names, fill_value=0.0)
    values = Column("start_params", pd.Series(np.asarray(start_params).ravel())).read_numbers()
    if len(values) != len(names) or not np.isfinite(values).all():
        raise InputError(
            f"start_params must be {len(names)} finite numbers, one for each of params; got "
            f"{len(values)} values, of which {np.isfinite(values).sum()} are finite."
        )
    return design.coefficients(values)


def zero_most_exposed(
    problem: Problem, coefficients: Floats, is_shrunk: Bools | None = None
) -> None:
    """Where no level of a penalised factor is 0, move the most exposed cluster to 0."""
    for index, (term, effect, column_slice) in enumerate(problem.design.effects):
        if not term.is_penalised or not isinstance(effect, LevelEffect) or term.get_bounds():
            continue
        if is_shrunk is not None and is_shrunk[column_slice].any():
            continue
        totals, values = problem.cell_totals[index], coefficients[column_slice]
        if (
            problem.design.has_intercept
            and len(values) == len(totals)
            and values[totals[:, 0] > 0].all()
        ):
            cluster = problem.find_clusters(coefficients)[column_slice] + 1
            shift = values[np.bincount(cluster, totals[:, 1])[cluster].argmax()]
            values -= shift * (values != 0)  # an empty level at 0 stays with the base
            coefficients[0] += shift
