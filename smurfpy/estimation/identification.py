"""What the rows can and cannot estimate: rank, collinearity and separation."""

from itertools import compress

import numpy as np

from smurfpy.arrays import Bools, Floats, Ints
from smurfpy.design.effects import LevelEffect
from smurfpy.estimation.convergence import Diagnosis
from smurfpy.estimation.problem import Problem
from smurfpy.exceptions import DataError, format_count, format_values
from smurfpy.families.family import Family
from smurfpy.losses import sums
from smurfpy.losses.elimination import BlockGram
from smurfpy.losses.hessians import MAX_DENSE_COLUMNS, WeightedMatrix
from smurfpy.losses.rank import Pivots, renumber_clusters
from smurfpy.losses.rows import Rows
from smurfpy.matrix.matrix import make_indicator

MAX_DENSE_CLUSTERS = 400


def find_independent_clusters(problem: Problem, labels: Ints) -> Bools:
    """A largest set of clusters, the intercept's included, that are not collinear."""
    count, has_intercept = int(labels.max()) + 1, problem.design.has_intercept
    if count == has_intercept:
        return np.ones(count, np.bool_)
    kept = Pivots.from_hessian(problem.structure, labels, count).find_independent_clusters()
    kept[0] |= has_intercept
    return kept


def compute_edf(problem: Problem, labels: Ints, coefficients: Floats, squares: Floats) -> float:
    """The rank of the collapsed design; with `squares`, the trace of its hat matrix."""
    count = int(labels.max()) + 1
    precision = np.bincount(labels + 1, squares, count + 1)[1:] * problem.column_statistics.total
    if count <= MAX_DENSE_CLUSTERS and not precision.any():
        return int(find_independent_clusters(problem, labels).sum())
    if precision.any():
        rows = problem.rows.derive(sums.weigh_by_information, problem.family, coefficients)
    else:
        rows = problem.rows.derive(sums.weigh_equally)
    disjoint = find_largest_factor(problem, labels)
    if count - len(disjoint) > MAX_DENSE_COLUMNS:
        return approximate_edf(problem, labels, coefficients, squares)
    if 2 * len(disjoint) < count and not precision.any():
        return int(find_independent_clusters(problem, labels).sum())
    inverse = BlockGram.from_rows(rows, make_indicator(labels, count), disjoint).invert(precision)
    return float(inverse.compute_leverages().sum()) if precision.any() else inverse.rank


def approximate_edf(problem: Problem, labels: Ints, coefficients: Floats, squares: Floats) -> float:
    """As `compute_edf`, with the clusters taken as uncorrelated, which needs no factorisation."""
    count, shift_count = int(labels.max()) + 1, len(problem.penalty.shifting_runs)
    if not squares.any():
        return min(count - shift_count, problem.column_statistics.total)
    precision = np.bincount(labels + 1, squares, count + 1)[1:]
    hessian = problem.loss.compute_hessian(coefficients, dense=False)
    diagonal = np.bincount(labels + 1, hessian.diagonal, count + 1)[1:]
    fractions = np.divide(diagonal, diagonal + precision, out=np.zeros(count), where=diagonal > 0)
    return min(float(fractions.sum()) - shift_count, problem.column_statistics.total)


def find_largest_factor(problem: Problem, labels: Ints) -> Ints:
    """The clusters of the factor that has most. They share no rows."""
    column_slices = (
        column_slice
        for _, effect, column_slice in problem.design.effects
        if isinstance(effect, LevelEffect) and effect.column_of_cell is not None
    )
    return max(
        (np.setdiff1d(labels[column_slice], -1) for column_slice in column_slices),
        key=len,
        default=labels[:0],
    )


def validate_no_collinearity(problem: Problem) -> None:
    """Unpenalised columns must each have a unique estimate."""
    design = problem.design
    is_unpenalised = np.concatenate(
        [[design.has_intercept], *(np.full(t.size, t.is_unpenalised) for t in design.terms)]
    )
    is_unpenalised[1:] &= ~problem.column_statistics.is_constant[1:]
    count = int(is_unpenalised.sum())
    if count < 2 + design.has_intercept:
        return
    labels = renumber_clusters(np.arange(design.column_count), is_unpenalised)
    rows = problem.build_hessian(problem.rows.derive(sums.weigh_equally), dense=False)
    pivots = Pivots.from_hessian(rows, labels, count)
    if pivots.rank + design.has_intercept < count:
        names = _format_clusters(problem, labels, pivots.find_collinear_clusters())
        raise DataError(
            "Unpenalised columns are collinear, so their coefficients are not determined: "
            f"{names}. Remove one of them, or penalise them. "
            "A number very far from 0 can also cause this: write center(x). For cr(), cc() and "
            "te(), pass constraints='center'."
        )


def find_unidentified_clusters(
    problem: Problem, labels: Ints, informative: Rows[WeightedMatrix]
) -> tuple[Bools, Bools]:
    """Clusters that all the rows determine and the `informative` rows do not.

    Returns enough of them to determine the rest, and all that take part.
    """
    is_redundant, involved = np.zeros((2, labels.max() + 1), np.bool_)
    if labels.max() < problem.design.has_intercept:
        return is_redundant, involved
    spanning = find_independent_clusters(problem, labels)
    labels, count = renumber_clusters(labels, spanning), int(spanning.sum())
    sizes = problem.structure.raw_diagonal
    pivots = Pivots.from_hessian(
        problem.build_hessian(informative, dense=False), labels, count, sizes
    )
    if pivots.rank + problem.design.has_intercept < count:
        is_redundant[spanning], involved[spanning] = (
            ~pivots.find_independent_clusters(),
            pivots.find_collinear_clusters(),
        )
        is_redundant[0] &= not problem.design.has_intercept
    return is_redundant, involved


def has_attainable_bound(family: Family) -> bool:
    """Whether a response can be at an end of the mean's range, as a count of 0 is."""
    return bool(family.supports(np.zeros(1))[0]) and family.power != 0


def diagnose_nonconvergence(
    problem: Problem, coefficients: Floats, alpha: float, tol: float
) -> Diagnosis | None:
    """Why the objective has no optimum near these coefficients, or None."""
    family = problem.family
    if family.has_bounded_domain and (rows := _count_saturated_rows(problem, coefficients, tol)):
        return Diagnosis(
            f"the mean of {format_count(rows)} is at the edge of what {family} allows, where the "
            f"{family.link_name} link has no stationary point. Use the family's default link"
        )
    labels = problem.penalty.get_null_clusters(alpha)
    if not 0 <= labels.max() < MAX_DENSE_COLUMNS or not _count_saturated_rows(
        problem, coefficients, tol
    ):
        return None
    informative = problem.rows.derive(
        sums.weigh_unsaturated, family, coefficients, _compute_negligible_deviance(problem, tol)
    )
    if not (involved := find_unidentified_clusters(problem, labels, informative)[1]).any():
        return None
    return Diagnosis(
        "unpenalised columns separate the response, so their estimates are infinite: "
        f"{_format_clusters(problem, labels, involved)}. Penalise them, "
        "or merge levels without claims",
        is_separation=True,
    )


def _compute_negligible_deviance(problem: Problem, tol: float) -> float:
    return max(1e-12, 10 * tol**2) * 2 * problem.loss.baseline * problem.column_statistics.total


def _count_saturated_rows(problem: Problem, coefficients: Floats, tol: float) -> int:
    if not has_attainable_bound(problem.family):
        return 0
    return problem.rows.sum(
        sums.count_saturated,
        problem.family,
        coefficients,
        _compute_negligible_deviance(problem, tol),
    )


def _format_clusters(problem: Problem, labels: Ints, clusters: Bools) -> str:
    is_listed, names = np.append(clusters, False)[labels], problem.design.column_names
    terms = []
    for term, column_slice in problem.design.term_slices:
        if listed := list(compress(names[column_slice], is_listed[column_slice])):
            terms.append(f"{term.label} ({format_values(listed)})" if term.size > 1 else term.label)
    return ", ".join(terms[:10])
