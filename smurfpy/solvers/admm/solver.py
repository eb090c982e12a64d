"""The elastic net by the alternating direction method of multipliers."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from smurfpy.arrays import Floats, to_dense
from smurfpy.exceptions import ConvergenceWarning, InputError, validate_count, validate_number, warn
from smurfpy.options import validate_keywords
from smurfpy.runtime.threads import use_thread_pool
from smurfpy.solvers.admm.elastic_net import ElasticNet
from smurfpy.solvers.admm.loop import Loop
from smurfpy.solvers.admm.omega import MatrixInput, Omega, validate_finite_array
from smurfpy.solvers.admm.systems import Curvature, DenseRoot


@dataclass(frozen=True, eq=False, repr=False)
class ADMMResult:
    """What `admm` returns. Pass it as ``start=`` to carry on from it.

    Attributes
    ----------
    x : ndarray
        The iterate of the linear solve.
    y : ndarray
        The solution, with exact zeros.
    z : ndarray
        The multiplier, which tends to d - A y.
    rounds : int
    converged : bool
    mu : float
        Its last value.
    objective : float
        y'Ay/2 - d'y + alpha sum(w |y|). Adding mean(target^2) gives the least-squares form.
    """

    x: Floats
    y: Floats
    z: Floats
    rounds: int
    converged: bool
    mu: float
    objective: float

    def __repr__(self) -> str:
        return (
            f"<ADMMResult: {np.count_nonzero(self.y)} of {len(self.y)} nonzero, objective "
            f"{self.objective:.6g}, {'' if self.converged else 'not '}converged, "
            f"{self.rounds} rounds>"
        )


@validate_keywords
def admm(
    X: MatrixInput,
    target: ArrayLike,
    alpha: float,
    ridge: float = 0.0,
    *,
    omega: MatrixInput | None = None,
    penalized: ArrayLike | None = None,
    start: ArrayLike | ADMMResult | None = None,
    mu: float | None = None,
    maxiter: int = 100_000,
    abs_tol: float | None = None,
    rel_tol: float = 1e-12,
    accelerate: bool = True,
    verbose: bool = False,
) -> ADMMResult:
    """Minimise ``|target - X b|^2 / n + ridge b' omega b + alpha sum(w |b|)``.

    That is b'Ab/2 - d'b + alpha sum(w |b|) and a constant, with A = 2 (X'X/n + ridge omega) and
    d = 2 X'target/n. X is used as given: nothing is centred or scaled.

    Parameters
    ----------
    X : array, n by p
    target : array of n
    alpha, ridge : float
    omega : array or sparse matrix, optional
        A diagonal of p, a positive semidefinite p by p matrix, or a factor F of p rows and fewer
        columns, which stands for F F'. The identity by default.
    penalized : array of p, optional
        w: False or 0 frees a coordinate from alpha. All 1 by default.
    start : array of p or ADMMResult, optional
        The first y, with z = 0; or an earlier result, whose y, z and mu carry over.
    mu : float, optional
        The weight of the augmented term; by default the mean diagonal entry of A.
    maxiter : int
        The most rounds. Reaching it warns.
    abs_tol, rel_tol : float
        Stop once ``|x - y| <= sqrt(p) abs_tol + rel_tol max(|x|, |y|)`` and
        ``mu |y - y_old| <= sqrt(p) abs_tol + rel_tol |y|``. With `accelerate`, ``|z|`` replaces
        that last ``|y|``. `abs_tol` is 0 with `accelerate`, and otherwise 1e-12.
    accelerate : bool
        Balance mu, over-relax, use working sets, and finish exactly once the signs settle.
        False gives the textbook iteration with a fixed mu.
    verbose : bool
        Print each round.

    Returns
    -------
    ADMMResult

    Examples
    --------
    >>> admm([[1.0, 0.0], [0.0, 1.0]], [3.0, 0.5], alpha=1.0).y.round(8)
    array([2., 0.])
    """
    columns = np.ascontiguousarray(to_dense(validate_finite_array("X", X)).T)
    if columns.ndim != 2 or not columns.size:
        raise InputError(f"X must have rows and columns; its shape is {columns.T.shape}.")
    size, row_count = columns.shape
    costs = validate_number("alpha", alpha) * validate_selector(penalized, size)
    quadratic = Omega.from_input(omega, size).times(2 * validate_number("ridge", ridge))
    maxiter, y, z = validate_count("maxiter", maxiter), np.zeros(size), np.zeros(size)
    if isinstance(start, ADMMResult):
        y, z = _validate_vector("start", start.y, size), _validate_vector("start", start.z, size)
        mu = start.mu if mu is None else mu
    elif start is not None:
        y = _validate_vector("start", start, size)
    if abs_tol is None:
        abs_tol = 0.0 if accelerate else 1e-12
    tolerances = validate_number("abs_tol", abs_tol), validate_number("rel_tol", rel_tol)
    with use_thread_pool():
        linear = 2 / row_count * (columns @ _validate_vector("target", target, row_count))
        columns *= np.sqrt(2 / row_count)
        curvature = Curvature.from_root(DenseRoot(columns), quadratic)
        mu = (curvature.diagonal.mean() or 1.0) if mu is None else mu
        loop = Loop(validate_number("mu", mu, positive=True), *tolerances, accelerate, verbose)
        if accelerate:
            net = ElasticNet(curvature, loop, maxiter=maxiter)
            solution = net.solve(linear, costs, net.warm_start(np.flatnonzero(y), y[y != 0]))
            x, y, z, converged = (
                solution.x.copy(),
                solution.x,
                solution.negative_gradient,
                solution.converged,
            )
        else:
            x, y, z, converged = loop.run(curvature, linear, costs, (y, z), maxiter)
        objective = float(y @ (curvature.dot(y) / 2 - linear) + costs @ np.abs(y))
    if not converged:
        warn(f"ADMM did not converge in {loop.rounds} rounds: raise maxiter.", ConvergenceWarning)
    return ADMMResult(x, y, z, loop.rounds, converged, loop.mu, objective)


def validate_selector(penalized: ArrayLike | None, size: int) -> Floats:
    """The weights w, from None, a mask or numbers."""
    weights = np.ones(size) if penalized is None else _validate_vector("penalized", penalized, size)
    if (weights < 0).any():
        raise InputError(
            "penalized must be True, False or a weight of 0 or more for each column, "
            f"got {weights.min():g}."
        )
    return weights


def _validate_vector(name: str, value: ArrayLike, size: int) -> Floats:
    values = to_dense(validate_finite_array(name, value))
    if values.shape != (size,):
        raise InputError(f"{name} must have {size} entries; its shape is {values.shape}.")
    return values
