"""Fit one coefficient for each cluster that a fit selected. Ridges and priors still apply."""

from dataclasses import dataclass

import numpy as np

from smurfpy.arrays import Bools, Floats, Ints, Sparse
from smurfpy.design.effects import LevelEffect
from smurfpy.estimation.identification import (
    MAX_DENSE_CLUSTERS,
    diagnose_nonconvergence,
    find_independent_clusters,
    find_largest_factor,
)
from smurfpy.estimation.inference_options import ScaleLike
from smurfpy.estimation.path_solver import zero_most_exposed
from smurfpy.estimation.problem import Problem, Solution
from smurfpy.estimation.separated_clusters import count_bounding_rows, tie_separated_clusters
from smurfpy.estimation.statistics import Statistics
from smurfpy.estimation.vanishing import find_vanishing_columns
from smurfpy.losses import sums
from smurfpy.losses.elimination import BlockGram
from smurfpy.losses.rank import MAX_CLUSTERS, add_clusters, renumber_clusters
from smurfpy.matrix.matrix import make_indicator
from smurfpy.penalties.edges import Edges, find_components
from smurfpy.solvers.solver_state import SolverOptions

_OPTIONS = SolverOptions(tol=1e-9)


@dataclass(frozen=True, eq=False)
class Reestimate:
    """The solution on the selected clusters.

    Attributes
    ----------
    labels : the estimated cluster that each column moves with; -1 if it does not move.
    tied : (effect, cell, cell) for each cluster that had no finite estimate and its neighbour.
    fixed_columns : those kept at their penalised value, as the rows do not determine them.
    """

    solution: Solution
    labels: Ints
    tied: tuple[tuple[int, int, int], ...]
    fixed_columns: Ints

    @property
    def count(self) -> int:
        return int(self.labels.max()) + 1

    def basis(self) -> Sparse:
        return make_indicator(self.labels, self.count)


def reestimate(problem: Problem, penalised: Floats, alpha: float) -> Reestimate:
    start, squares = penalised.copy(), get_ridge_squares(problem, alpha)
    labels = problem.find_clusters(start, uses_bounds=False)
    is_elastic = (squares > 0) & (labels >= 0) & ~problem.ridge_columns  # selected and shrunk
    is_shrunk = is_elastic | ((squares > 0) & problem.ridge_columns)
    bounds = problem.design.bounds
    zero_most_exposed(problem, start, is_shrunk)
    shift_to_most_exposed(problem, start)
    # A shrunk column always has one finite estimate, so it joins only the fits.
    labels = renumber_clusters(labels, np.bincount(labels + 1, ~is_shrunk)[1:] > 0)
    labels, tied = _tie_clusters(problem, start, labels, is_shrunk)
    constraints = _get_constraints(problem)
    selected = (labels >= 0) | is_elastic
    labels = renumber_clusters(
        labels,
        _find_independent(problem, labels)
        | _mark_clusters(
            labels, constraints.head, constraints.tail, np.flatnonzero(bounds.is_finite)
        ),
    )
    while True:
        solution = problem.fit_clusters(add_clusters(labels, is_shrunk), start, _OPTIONS, squares)
        if problem.family.has_bounded_domain:
            break
        # The ridge part of an elastic net can be too weak to bound a level without claims.
        tested = add_clusters(labels, is_elastic & is_shrunk)
        vanishing = find_vanishing_columns(problem, tested, solution.coefficients)
        fixed = _mark_clusters(labels, np.flatnonzero(vanishing))
        if not (fixed.any() or (vanishing & is_shrunk).any()):
            break
        is_shrunk &= ~vanishing
        labels = renumber_clusters(labels, ~_extend_to_chains(fixed, labels, constraints))
    if problem.family.has_bounded_domain:
        solution = solution._replace(
            diagnosis=diagnose_nonconvergence(problem, solution.coefficients, 1.0, _OPTIONS.tol)
        )
    fixed_columns = np.flatnonzero(selected & (labels < 0) & ~is_shrunk)
    if len(constraints.head):  # merge the clusters that an active constraint makes equal
        values = np.append(solution.coefficients, 0.0)
        active = constraints.select(values[constraints.head] == values[constraints.tail]).relabel(
            labels
        )
        labels = _merge_clusters(labels, active.head, active.tail)
        labels = renumber_clusters(labels, _find_independent(problem, labels))
    if bounds.is_finite.any():  # a coefficient at its bound is not estimated
        is_active = bounds.find_active(solution.coefficients)
        labels = renumber_clusters(labels, ~_mark_clusters(labels, np.flatnonzero(is_active)))
        labels = renumber_clusters(labels, _find_independent(problem, labels))
        is_shrunk &= ~is_active
    _shift_to_references(problem, solution.coefficients, labels)
    labels = add_clusters(add_clusters(labels, is_shrunk), problem.prior_columns)
    return Reestimate(solution, labels, tuple(tied), fixed_columns)


def get_ridge_squares(problem: Problem, alpha: float) -> Floats:
    """The part of alpha P that a refit keeps."""
    return alpha * problem.penalty.squares


def make_refit_statistics(
    problem: Problem, estimate: Reestimate, alpha: float, scale: ScaleLike = None
) -> Statistics:
    labels = np.where(problem.prior_columns, -1, estimate.labels)
    clusters = labels, get_ridge_squares(problem, alpha)
    return Statistics(problem, estimate.solution.coefficients, 0.0, clusters, scale)


def _find_independent(problem: Problem, labels: Ints) -> Bools:
    """`find_independent_clusters`, skipped for a large factor with no aliased level."""
    count = int(labels.max()) + 1
    if (
        MAX_DENSE_CLUSTERS < count <= MAX_CLUSTERS
        and len(levels := find_largest_factor(problem, labels)) > 0.8 * count
    ):
        rows = problem.rows.derive(sums.weigh_equally)
        gram = BlockGram.from_rows(rows, make_indicator(labels, count), levels)
        if gram.invert(np.zeros(count)).rank == count:
            return np.ones(count, np.bool_)
    return find_independent_clusters(problem, labels)


def _mark_clusters(labels: Ints, *ends: Ints) -> Bools:
    is_marked = np.zeros(labels.max() + 2, np.bool_)
    is_marked[np.append(labels, -1)[np.concatenate(ends)]] = True
    return is_marked[:-1]


def _extend_to_chains(is_fixed: Bools, labels: Ints, constraints: Edges) -> Bools:
    """Fixing one band of a monotone chain fixes them all, which keeps their order."""
    links = constraints.select(constraints.tail >= 0)
    chain = find_components(len(labels), links.head, links.tail)
    is_in_chain = np.isin(chain, chain[np.append(is_fixed, False)[labels]])
    return _mark_clusters(labels, np.flatnonzero(is_in_chain))


def _merge_clusters(labels: Ints, first: Ints, second: Ints) -> Ints:
    """Join pairs of clusters; -1 is the cluster that does not move."""
    head, tail = np.maximum(first, second), np.minimum(first, second)
    return np.append(find_components(int(labels.max()) + 1, head[head >= 0], tail[head >= 0]), -1)[
        labels
    ]


def _tie_clusters(
    problem: Problem, values: Floats, labels: Ints, is_shrunk: Bools
) -> tuple[Ints, list[tuple[int, int, int]]]:
    """Fix a cluster at 0 in each factor, and join each with no finite estimate to a neighbour."""
    tied: list[tuple[int, int, int]] = []
    pairs = [np.zeros((0, 2), np.int64)]
    constraints = _get_constraints(problem)
    is_ordered = np.zeros(len(values) + 1, np.bool_)
    is_ordered[constraints.head] = is_ordered[constraints.tail] = True
    for index, (term, effect, column_slice) in enumerate(problem.design.effects):
        if (
            not term.is_penalised
            or not isinstance(effect, LevelEffect)
            or is_shrunk[column_slice].any()
            or term.get_bounds()
        ):
            continue
        columns, totals = effect.column_of_cell, problem.cell_totals[index]
        assert columns is not None
        cell_values = np.append(values[column_slice], 0.0)[columns]
        cell_labels = np.append(labels[column_slice], -1)[columns]
        if len(at_zero := np.flatnonzero(cell_values == 0)):
            base = cell_labels[at_zero[totals[at_zero, 1].argmax()]]
            pairs.append(np.array([[base, -1]]))
            cell_labels[cell_labels == base] = -1
        ordered = np.append(is_ordered[column_slice], False)[columns]
        bound_counts = count_bounding_rows(problem.family, totals, cell_values, ordered)
        ties = tie_separated_clusters(cell_labels, cell_values, bound_counts, term.neighbours())
        pairs.append(cell_labels[ties])
        tied += [(index, cell, neighbour) for cell, neighbour in ties.tolist()]
    return _merge_clusters(labels, *np.vstack(pairs).T), tied


def _get_constraints(problem: Problem) -> Edges:
    edges = problem.penalty.edges
    return edges.select((edges.rise == np.inf) != (edges.fall == np.inf))


def shift_to_most_exposed(problem: Problem, coefficients: Floats) -> None:
    """Measure levels from one that the data pick, so that no choice depends on `ref=`."""
    for index, (term, _, column_slice) in enumerate(problem.design.effects):
        if term.get_reference_column() is not None:
            shift = coefficients[column_slice][problem.cell_totals[index][:, 1].argmax()]
            coefficients[column_slice] -= shift
            coefficients[0] += shift


def _shift_to_references(problem: Problem, coefficients: Floats, labels: Ints) -> None:
    """Make each reference's cluster the one that does not move, in place."""
    problem.design.shift_to_references(coefficients)
    for term, column_slice in problem.design.term_slices:
        if (column := term.get_reference_column()) is not None:
            term_labels, label = labels[column_slice], labels[column_slice][column]
            labels[column_slice] = np.select(
                [term_labels == label, term_labels < 0], [-1, label], term_labels
            )
