"""Profile likelihoods of the Tweedie power and the negative binomial dispersion."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize
from statsmodels.genmod import families

from smurfpy.arrays import FamilyLike, Floats
from smurfpy.design.effects import LevelEffect
from smurfpy.design.terms.term import Term
from smurfpy.estimation.fit_state import FitState
from smurfpy.estimation.problem import Problem
from smurfpy.exceptions import ConvergenceWarning, DataError, InputError, format_count, warn
from smurfpy.families.family import Family
from smurfpy.inference.critical_values import compute_critical_value
from smurfpy.losses import sums
from smurfpy.losses.rank import renumber_clusters
from smurfpy.losses.rows import Batch
from smurfpy.runtime.extras import get_axes
from smurfpy.solvers.solver_state import SolverOptions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POWERS = 1.01, 1.99
_MAX_LOG_INFLATION = 16.0  # of a typical row's variance over Poisson's
_MAX_FREE_LEVELS = 30
_MIN_CLAIMS_PER_LEVEL = 20  # a level; each free level lowers a dispersion by about 1 / claims
_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """A family's parameter, estimated by profile likelihood on the clusters that a fit selected.

    Attributes
    ----------
    parameter : str
        ``"var_power"`` or ``"alpha"``, as statsmodels names it.
    estimate : float
    interval : (float, float)
        The values that a likelihood-ratio test accepts, with the given `coverage`.
    family : statsmodels family
        With the estimate and the model's link, ready for `glm`.
    table : DataFrame
        `llf` and `scale`, each maximised, by the parameter's value.
    """

    parameter: str
    estimate: float
    interval: tuple[float, float]
    coverage: float
    family: FamilyLike
    table: pd.DataFrame

    @property
    def llf(self) -> float:
        """The log-likelihood at the estimate."""
        return float(self.table["llf"][self.estimate])

    @property
    def scale(self) -> float:
        """The maximum-likelihood scale at the estimate."""
        return float(self.table["scale"][self.estimate])

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the profile, with the interval shaded.

        Parameters
        ----------
        ax : matplotlib Axes, optional

        Returns
        -------
        matplotlib Axes
        """
        ax = get_axes(ax)
        ax.plot(self.table.index, self.table["llf"] - self.llf, marker=".")
        ax.axvspan(*self.interval, alpha=0.2, linewidth=0)
        ax.axvline(self.estimate, color="0.3", linestyle="--", linewidth=1)
        ax.set(xlabel=self.parameter, ylabel="log-likelihood less its maximum")
        return ax

    def __repr__(self) -> str:
        low, high = self.interval
        return (
            f"<Profile: {self.parameter} = {self.estimate:.4g}, "
            f"{100 * self.coverage:g}% interval {low:.4g} to {high:.4g}>"
        )


def profile_power(state: FitState, coverage: float) -> Profile:
    """See `Exploration.estimate_power`."""
    link = _get_link(state, "estimate_power", ("Tweedie",))

    def family(power: float) -> FamilyLike:
        return families.Tweedie(link, var_power=power, check_link=False)

    profile = _compute_profile(state, "var_power", float, family, _POWERS, coverage)
    if profile.estimate in _POWERS:
        nearest = "Poisson" if profile.estimate < 1.5 else "Gamma or InverseGaussian"
        warn(
            f"The likelihood is highest at var_power={profile.estimate:g}, the end of the range "
            f"searched. {nearest} may suit these data.",
            ConvergenceWarning,
        )
    return profile


def profile_dispersion(state: FitState, coverage: float) -> Profile:
    """See `Exploration.estimate_dispersion`."""
    link = _get_link(state, "estimate_dispersion", ("Poisson", "NegativeBinomial"))
    problem = state.get_training().problem
    if fractions := problem.rows.sum(_count_fractions):
        raise DataError(
            f"The negative binomial likelihood needs counts, and {state.specification.response!r}"
            f" is not a whole number in {format_count(fractions)}. Model the counts with exposure=."
        )

    def to_dispersion(log_inflation: float) -> float:
        return float(np.expm1(log_inflation) / problem.mean_response)

    def family(value: float) -> FamilyLike:
        if value == 0:
            return families.Poisson(link, check_link=False)
        return families.NegativeBinomial(link, alpha=value, check_link=False)

    return _compute_profile(
        state, "alpha", to_dispersion, family, (0.0, _MAX_LOG_INFLATION), coverage
    )


def _get_link(state: FitState, method: str, names: tuple[str, ...]) -> families.links.Link:
    family = state.specification.family
    if family.name not in names:
        raise InputError(f"{method}() needs a {' or '.join(names)} fit, not a {family} one.")
    return Family.from_statsmodels(family.source).source.link


def _count_fractions(batch: Batch) -> int:
    return int(np.count_nonzero(np.abs(batch.y - np.round(batch.y)) > 1e-6))


class _ProfilePoint(NamedTuple):
    llf: float
    scale: float
    has_converged: bool


def _compute_profile(
    state: FitState,
    name: str,
    to_value: Callable[[float], float],
    make_family: Callable[[float], FamilyLike],
    bounds: tuple[float, float],
    coverage: float,
) -> Profile:
    """The search runs over coordinates within `bounds`, which `to_value` turns into values."""
    quantile, refit = compute_critical_value(coverage), state.refit
    full_problem, labels, start = (
        refit.get_training().problem,
        refit.reestimation.estimate.labels,
        refit.coefficients.copy(),
    )
    is_free = ~full_problem.prior_columns
    claims = full_problem.rows.derive(_select_positive).sum(_count_rows)
    for term, column_slice in full_problem.design.term_slices if refit.penalised.alpha else ():
        if _has_sparse_levels(
            term, claims
        ):  # sparse levels, if unpenalised, would absorb the dispersion
            start[column_slice], is_free[column_slice] = (
                refit.penalised.coefficients[column_slice],
                False,
            )
    labels = renumber_clusters(labels, np.bincount(labels + 1, is_free)[1:] > 0)

    @cache
    def evaluate_profile(coordinate: float) -> _ProfilePoint:
        problem = full_problem.with_family(
            Family.from_statsmodels(make_family(to_value(coordinate)))
        )
        solution = problem.fit_clusters(labels, start, SolverOptions())
        return _ProfilePoint(
            *_maximise_scale(problem, solution.coefficients), not solution.trace.status
        )

    options = {"xatol": _TOLERANCE}
    optimum = optimize.minimize_scalar(
        lambda x: -evaluate_profile(x).llf, bounds=bounds, options=options
    )
    # Brent's method stops just short of an end, where rounding can hide the last rise.
    best = next(
        (end for end in bounds if abs(optimum.x - end) < 100 * _TOLERANCE), float(optimum.x)
    )

    def compute_excess(coordinate: float) -> float:
        """Nearly linear on each side of the estimate, and 0 at the interval's ends."""
        return (
            float(
                np.sqrt(2 * max(evaluate_profile(best).llf - evaluate_profile(coordinate).llf, 0.0))
            )
            - quantile
        )

    def find_bound(end: float) -> float:
        inner, outer = best, best + (end - best) / 256
        while compute_excess(outer) < 0 and outer != end:
            inner, outer = outer, float(np.clip(best + 4 * (outer - best), *bounds))
        return (
            end
            if compute_excess(outer) < 0
            else optimize.brentq(compute_excess, inner, outer, xtol=_TOLERANCE)
        )

    low, high = map(find_bound, bounds)
    shown = [
        best + (end - best) * fraction for end in (low, high) for fraction in (1 / 3, 2 / 3, 1.5, 2)
    ]
    coordinates = np.unique(np.clip([best, low, high, *shown], *bounds)).tolist()
    points = [evaluate_profile(coordinate) for coordinate in coordinates]
    if not all(point.has_converged for point in points):
        warn(f"Some fits in the profile of {name} did not converge.", ConvergenceWarning)
    index = pd.Index(list(map(to_value, coordinates)), name=name)
    table = pd.DataFrame(points, index)[["llf", "scale"]]
    interval = to_value(low), to_value(high)
    return Profile(name, to_value(best), interval, coverage, make_family(to_value(best)), table)


def _has_sparse_levels(term: Term, claims: float) -> bool:
    """Whether a term has a ridge, or many unordered levels with few claims each."""
    if term.has_squares:
        return True
    levels = sum(len(e.names) for e in term.effects if isinstance(e, LevelEffect))
    is_unordered = term.is_penalised and term.get_level_graph() != "chain"
    return is_unordered and levels > max(_MAX_FREE_LEVELS, claims / _MIN_CLAIMS_PER_LEVEL)


def _maximise_scale(problem: Problem, coefficients: Floats) -> tuple[float, float]:
    """The greatest log-likelihood for these means, and the scale that gives it."""
    family = problem.family
    if family.has_unit_scale:
        return problem.rows.sum(sums.sum_log_likelihood, family, coefficients, 1.0), 1.0
    # The saddlepoint approximation starts the search: rows at 0 add nothing to its denominator.
    positive = problem.rows.derive(_select_positive)
    deviance = problem.deviance(coefficients)
    at_zero = deviance - positive.sum(sums.sum_deviance, family, coefficients)
    start = np.log(max(deviance, 1e-300) / positive.sum(_count_rows))

    def compute_loss(shift: float) -> float:
        scale = np.exp(start + shift)
        return at_zero / (2 * scale) - positive.sum(
            sums.sum_log_likelihood, family, coefficients, scale
        )

    optimum = optimize.minimize_scalar(
        compute_loss, bounds=(-8.0, 4.0), options={"xatol": _TOLERANCE}
    )
    return -float(optimum.fun), float(np.exp(start + optimum.x))


def _select_positive(batch: Batch) -> Batch:
    return batch.where(batch.y > 0)


def _count_rows(batch: Batch) -> float:
    return float(batch.freq_weights.sum())
