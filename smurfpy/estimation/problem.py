"""One objective: a design and its penalty on some rows, be they all or a training fold."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from typing import NamedTuple

import numpy as np
from scipy import sparse

from smurfpy.arrays import Bools, Floats, Ints, Sparse
from smurfpy.design.design import Design
from smurfpy.design.effects import LevelEffect
from smurfpy.design.terms.term import ColumnStatistics, Term
from smurfpy.estimation.convergence import Diagnosis
from smurfpy.estimation.penalty_weights import Weights, WeightScheme, compute_scheme_weights
from smurfpy.estimation.priors import Prior
from smurfpy.exceptions import DataError
from smurfpy.families.family import Family
from smurfpy.losses import sums
from smurfpy.losses.hessians import Hessian, WeightedMatrix, build_hessian
from smurfpy.losses.likelihood import Likelihood
from smurfpy.losses.rank import add_clusters
from smurfpy.losses.rows import Batch, Rows
from smurfpy.matrix.matrix import add_intercept_cluster, make_indicator
from smurfpy.penalties.bounds import Bounded
from smurfpy.penalties.composite import CompositePenalty
from smurfpy.penalties.edges import Edges, find_components
from smurfpy.penalties.graph import Graph
from smurfpy.penalties.lasso import Lasso
from smurfpy.penalties.penalty import Penalty
from smurfpy.solvers.newton import Newton
from smurfpy.solvers.solver_state import SolverOptions, Trace

STRICT_OPTIONS = SolverOptions(tol=1e-11)
_ALPHA_MARGIN = 1e-10  # keeps rounding from selecting anything at alpha_max


class Solution(NamedTuple):
    """`diagnosis` says why there is no optimum, if there is none."""

    coefficients: Floats
    trace: Trace
    diagnosis: Diagnosis | None = None


def _shared_property[T](compute: Callable[[Problem], T]) -> cached_property[T]:
    """A cached value that scaling the penalties leaves unchanged, so scaled problems share it."""

    @wraps(compute)
    def get_value(problem: Problem) -> T:
        unscaled = problem.unscaled
        return compute(problem) if unscaled is None else getattr(unscaled, compute.__name__)

    return cached_property(get_value)


@dataclass(eq=False, repr=False)
class Problem:
    """A penalised objective. Statistics use only `rows`, preventing leakage between folds.

    Attributes
    ----------
    fixed_columns : fixed at 0, as constant columns are.
    ridge_unit : by which the ridge penalties have been divided.
    prior : of the random and smooth terms, once their variances are known.
    unscaled : the problem from which this one differs only by its terms' multipliers.
    """

    design: Design
    family: Family
    rows: Rows[Batch]
    scheme: WeightScheme | Weights
    standardize: bool
    fixed_columns: Bools | bool = False
    ridge_unit: float = 1.0
    unscaled: Problem | None = None
    prior: Prior | None = None

    def with_rows(self, rows: Rows[Batch]) -> Problem:
        return replace(self, rows=rows, ridge_unit=1.0, unscaled=None)

    def with_family(self, family: Family) -> Problem:
        """The same rows and penalty under another likelihood."""
        problem = replace(self, family=family, scheme=self.weights, unscaled=None)
        problem.column_statistics, problem.penalty = self.column_statistics, self.penalty
        return problem

    def with_prior(self, prior: Prior) -> Problem:
        problem = replace(self, prior=prior, unscaled=None)
        problem.column_statistics, problem.loss = self.column_statistics, self.loss
        return problem

    @property
    def prior_columns(self) -> Bools:
        """Those that the penalty fixes at 0, and that move through the prior's variables."""
        return (
            np.zeros(self.design.column_count, np.bool_)
            if self.prior is None
            else self.prior.columns
        )

    def find_clusters(self, coefficients: Floats, uses_bounds: bool = True) -> Ints:
        """The penalty's clusters, with -1 for the columns that have a prior."""
        coefficients = np.where(self.prior_columns, 0.0, coefficients)
        return self.penalty.clusters(coefficients, uses_bounds=uses_bounds)

    def reparameterize(
        self,
        basis: Sparse,
        penalty: Penalty,
        fixed: Floats | None = None,
        squares: Floats | None = None,
    ) -> tuple[Sparse, Likelihood, Penalty]:
        """The basis, the loss and the penalty, with the prior's variables appended."""
        squares = np.zeros(basis.shape[1]) if squares is None else squares
        smoothing = sparse.diags_array(squares) if squares.any() else None
        if self.prior is not None:
            basis = self.prior.extend_basis(basis)
            smoothing = self.prior.extend_precision(squares, self.loss.count)
            parts = (
                [part for part, _ in penalty.parts]
                if isinstance(penalty, CompositePenalty)
                else [penalty]
            )
            penalty = CompositePenalty([*parts, *self.prior.build_constraints()])
        return basis, replace(self.loss.reparameterize(basis, fixed), smoothing=smoothing), penalty

    def fix_columns(self, columns: Bools) -> Problem:
        """The same problem with these columns fixed at 0."""
        return replace(self, fixed_columns=columns, unscaled=None)

    def remove_ridge_units(self) -> Problem:
        """Divide ridge penalties by the linear predictor's unit, if they stand beside others.

        Squares grow with the square of that unit, so one alpha cannot otherwise suit both kinds.
        """
        penalty, family = self.penalty, self.family
        is_mixed = penalty.has_squares and self.entry_alphas.any()
        if not is_mixed or family.has_log_link or family.name == "Binomial":
            return self
        curvature = self.loss.compute_hessian(self.constant, dense=False).intercept_curvature
        unit = (2 * self.loss.baseline / curvature) ** 0.5 or 1.0
        ratio = self.ridge_unit / unit
        problem = self._replace_terms(term.scale_squares(ratio) for term in self.design.terms)
        problem.ridge_unit = unit
        return problem

    def scale_penalties(self, multipliers: Floats) -> Problem:
        """The same rows and weights w, with each term's penalty multiplied by a positive number."""
        pairs = zip(self.design.terms, multipliers.tolist(), strict=True)
        return self._replace_terms(term.scale_penalty(multiplier) for term, multiplier in pairs)

    def _replace_terms(self, terms: Iterable[Term]) -> Problem:
        design = replace(self.design, terms=tuple(terms))
        return replace(self, design=design, unscaled=self.unscaled or self)

    @_shared_property
    def column_statistics(self) -> ColumnStatistics:
        counts, first, second = self.rows.sum(sums.sum_column_moments)
        total, means, squares = float(counts[0]), first / first[0], second / first[0]
        variances = squares - means**2
        is_constant = variances <= 1e-13 * squares
        standard_deviations = np.sqrt(
            np.where(is_constant, 0.0, variances) * total / (total - 1 if total > 1 else total)
        )
        is_fixed = (is_constant if self.design.has_intercept else squares == 0) | self.fixed_columns
        is_fixed |= self.design.aliased_columns
        scales = np.where(is_fixed, 0.0, standard_deviations if self.standardize else 1.0)
        return ColumnStatistics(counts, standard_deviations, scales, is_fixed, total)

    @_shared_property
    def weights(self) -> Weights:
        if not isinstance(self.scheme, str):
            return self.scheme
        return compute_scheme_weights(
            self.scheme, self.design, self.column_statistics, self._fit_pilot
        )

    def build_penalty(
        self, weights: Weights | None = None, omitted: Bools | None = None
    ) -> CompositePenalty:
        """A penalty with warm starts of its own, less the terms whose columns are `omitted`."""
        term_weights = zip(
            self.design.term_slices, self.weights if weights is None else weights, strict=True
        )
        intercept = Lasso(np.array([0.0 if self.design.has_intercept else np.inf]))
        return CompositePenalty(
            [
                intercept,
                *(
                    term.penalty(w, self.column_statistics.part(column_slice))
                    for (term, column_slice), w in term_weights
                    if omitted is None or not omitted[column_slice].any()
                ),
            ]
        )

    @cached_property
    def penalty(self) -> CompositePenalty:
        """For values and clusters only, which are safe to share between threads."""
        return self.build_penalty()

    @cached_property
    def mean_response(self) -> float:
        return float(self._response_moments[1] / self._response_moments[0])

    @property
    def response_total(self) -> float:
        return float(self._response_moments[1])

    @_shared_property
    def _response_moments(self) -> Floats:
        return self.rows.sum(sums.sum_response_moments, self.family)

    @_shared_property
    def constant(self) -> Floats:
        """Coefficients with an intercept alone, near its best value and in the link's domain."""
        family, (weight, observed, offset, exposed) = self.family, self._response_moments
        mean = np.array([observed / (exposed if family.has_log_link else weight)])
        if (
            family.power == 0 and not family.is_quadratic
        ):  # the response may be outside the link's range
            mean = np.abs(mean) + (mean == 0)
        level, start = float(family.link(mean)[0]), np.zeros(self.design.column_count)
        start[0] = level if family.has_log_link else level - offset / weight
        if family.has_bounded_domain and not self.admits(start):
            level = float(family.link(np.array([observed / weight]))[0])
            lows, highs = zip(*self.rows.map(sums.find_offset_range), strict=True)
            start[0] = level - min(lows)
            if not self.admits(start):
                start[0] = level - max(highs)
        if not np.isfinite(start[0]) or (family.has_bounded_domain and not self.admits(start)):
            raise DataError(
                f"No constant gives every row a valid {family} mean under the {family.link_name} "
                "link. Check the response and the offset, or use another link."
            )
        return start

    def admits(self, coefficients: Floats) -> bool:
        return all(self.rows.map(sums.is_admitted, self.family, coefficients))

    @_shared_property
    def loss(self) -> Likelihood:
        loss = Likelihood.from_rows(
            self.rows,
            self.family,
            self.column_statistics.total,
            self.design.has_intercept,
            self.constant,
        )
        if not np.isfinite(loss.magnitude + self.column_statistics.standard_deviations.sum()):
            raise DataError(
                "The deviance overflows: rescale the response, offset, weights or columns."
            )
        return loss

    def build_hessian(self, weighted: Rows[WeightedMatrix], dense: bool | None = None) -> Hessian:
        return build_hessian(weighted, self.design.column_count, self.design.has_intercept, dense)

    @_shared_property
    def structure(self) -> Hessian:
        """X'X, for questions of rank."""
        is_wide = self.design.column_count > max(self.column_statistics.total / 4, 200)
        rows = self.rows.derive(sums.weigh_equally)
        return self.build_hessian(rows, dense=False if is_wide else None)

    @_shared_property
    def cell_totals(self) -> dict[int, Floats]:
        """`sums.CELL_TOTALS` for each effect that has levels, by its index in the design."""
        effects = enumerate(effect for _, effect, _ in self.design.effects)
        sizes = {index: e.coding.shape[0] for index, e in effects if isinstance(e, LevelEffect)}
        return dict(
            zip(sizes, self.rows.sum(sums.sum_cell_totals, self.family, sizes), strict=True)
        )

    def has_diverged(self, coefficients: Floats) -> bool:
        """Above a power of 2 a row's deviance stays bounded as its mean grows without limit."""
        if (self.family.power or 0) <= 2:
            return False
        return self.rows.sum(sums.sum_means, self.family, coefficients) > 2 * self.response_total

    def deviance(self, coefficients: Floats) -> float:
        return self.rows.sum(sums.sum_deviance, self.family, coefficients)

    @_shared_property
    def null_deviance(self) -> float:
        """Of an intercept and the offset, as in statsmodels, even if the model has no intercept."""
        labels = np.where(np.arange(self.design.column_count) == 0, 0, -1)
        loss = replace(self.loss, has_intercept=True).reparameterize(make_indicator(labels, 1))
        intercept, _ = Newton(loss, Lasso(np.zeros(1)), SolverOptions(), self.constant[:1]).solve(
            0.0
        )
        return self.deviance(np.append(intercept, self.constant[1:]))

    def fit_clusters(
        self, labels: Ints, start: Floats, options: SolverOptions, squares: Floats | None = None
    ) -> Solution:
        """Move each cluster as one from `start`, with no penalty but constraints and `squares`."""
        labels, start = add_intercept_cluster(labels), np.where(self.prior_columns, 0.0, start)
        count = int(labels.max()) + 1
        representatives = np.zeros(count + 1, np.int64)
        representatives[labels[::-1]] = np.arange(len(labels))[::-1]
        edges = self.penalty.edges
        edges = edges.select(edges.rise + edges.fall == np.inf).at(0.0)
        edges = edges.select(np.not_equal(*edges.relabel(labels)[:2]))
        # A constraint compares its endpoints, so those must represent their clusters.
        for ends in (edges.head, edges.tail[edges.tail >= 0]):
            representatives[labels[ends]] = ends
        values = np.append(start[representatives[:-1]], 0.0)
        fixed = start - values[labels]
        if len(edges.head):
            offsets = _compute_chain_offsets(edges, labels, start)
            values, fixed = values - offsets, fixed + offsets[labels]
        edges = edges.relabel(labels)
        flipped = edges.head < 0
        edges = Edges.join([edges.select(~flipped), edges.select(flipped).reversed()])
        constraints: Penalty = Graph(count, edges) if len(edges.head) else Lasso(np.zeros(count))
        if self.penalty.bounds:
            constraints = Bounded(constraints, self.penalty.bounds.collapse(labels, count, fixed))
        squares = None if squares is None else np.bincount(labels + 1, squares)[1:]
        basis, loss, penalty = self.reparameterize(
            make_indicator(labels, count), constraints, fixed, squares
        )
        initial = np.pad(values[:-1], (0, basis.shape[1] - count))
        solution, trace = Newton(loss, penalty, options, initial).solve(0.0)
        return Solution(basis @ solution + fixed, trace)

    def start(self) -> Floats:
        """The null fit, unless only penalised columns can give every row a valid mean."""
        try:
            return self.null.coefficients
        except DataError:
            return self.find_start(np.arange(self.design.column_count) - 1)

    def find_start(self, labels: Ints) -> Floats:
        """A valid point made of these clusters that is near the constant model."""
        count, start = int(labels.max()) + 1, np.clip(0.0, *self.design.bounds)
        if self.design.has_intercept:
            return self._add_intercept(start) if start.any() else self.constant
        if 0 < count <= 2500:
            ones = np.bincount(labels + 1, self.structure.dot(self.constant), count + 1)[1:]
            gram = self.structure.collapse(labels, count)
            scales = np.sqrt(np.maximum(gram.diagonal(), 1e-300))
            fitted = np.linalg.lstsq(gram / scales / scales[:, None], ones / scales, rcond=1e-12)[0]
            start = np.append(fitted / scales, 0.0)[labels]
            edges = self.build_penalty(
                [np.ones(len(t.get_weight_labels())) for t in self.design.terms]
            )
            edges.prox(start.copy(), np.ones(len(start)), 0.0, start)
        if not np.isfinite(self.loss.at(start).value):
            raise DataError(
                f"Without an intercept, no start gives every row a valid mean under the "
                f"{self.family.link_name} link. Add the intercept, or give alpha a number."
            )
        return start

    def _add_intercept(self, coefficients: Floats) -> Floats:
        """A start at bounds that exclude 0, with the mean predictor of the constant model."""
        statistics = self.column_statistics
        start = self.constant + coefficients
        start[0] -= statistics.counts @ coefficients / statistics.total
        if not np.isfinite(self.loss.at(start).value):
            raise DataError(
                f"With each coefficient at the value within lower= and upper= that is nearest to "
                f"0, some row has no valid {self.family} mean. Widen the bounds."
            )
        return start

    @_shared_property
    def null(self) -> Solution:
        """The fit in which every penalised term vanishes."""
        labels = self.penalty.get_null_clusters()
        return self.fit_clusters(labels, self.find_start(labels), STRICT_OPTIONS)

    @cached_property
    def entry_alphas(self) -> Floats:
        """For each part of the penalty, the alpha below which it would leave the null fit."""
        return self._compute_entry_alphas(self.null.coefficients)

    @cached_property
    def alpha_max(self) -> float:
        """Ridge terms never vanish, so the others must do so beside their fit at that alpha."""
        alpha_max, is_ridge = float(self.entry_alphas.max()), self.ridge_columns
        if alpha_max == 0 or not is_ridge.any():
            return alpha_max
        from scipy.optimize import brentq

        labels = add_clusters(add_intercept_cluster(self.penalty.get_null_clusters()), is_ridge)

        def compute_excess(alpha: float) -> float:
            fit = self.fit_clusters(
                labels, self.null.coefficients, STRICT_OPTIONS, alpha * self.penalty.squares
            )
            return float(self._compute_entry_alphas(fit.coefficients).max()) / alpha - 1

        while compute_excess(alpha_max) > 0:
            alpha_max *= 2
        for _ in range(40):
            if compute_excess(alpha_max / 2) > 0:
                return float(
                    brentq(compute_excess, alpha_max / 2, alpha_max, xtol=1e-12 * alpha_max)
                )
            alpha_max /= 2
        return 0.0

    @property
    def ridge_columns(self) -> Bools:
        """Those that are shrunk but never selected."""
        is_never_selected = np.isinf(
            self.penalty.compute_entry_alphas(np.zeros(self.design.column_count))
        )
        return (self.penalty.squares > 0) & is_never_selected

    def compute_ridge_alphas(self) -> Floats:
        """For each ridge column, about the alpha that halves it."""
        if not (is_ridge := self.ridge_columns).any():
            return np.zeros(0)
        curvatures = self.loss.compute_hessian(self.null.coefficients, dense=False).diagonal
        return curvatures[is_ridge] / self.penalty.squares[is_ridge]

    def _compute_entry_alphas(self, coefficients: Floats) -> Floats:
        penalty, gradient = self.build_penalty(), self.loss.at(coefficients).gradient
        metric = penalty.metric(self.column_statistics.standard_deviations**2)
        alphas = [
            part.alpha_max(gradient[column_slice], metric[column_slice])
            for part, column_slice in penalty.parts
        ]
        return np.array(alphas) * (1 + _ALPHA_MARGIN)

    def _fit_pilot(self, weights: Weights, smoothing: Sparse) -> Floats:
        penalty = self.build_penalty(weights)
        start = self.find_start(penalty.get_null_clusters())
        penalty.shifting_runs = []  # the pilot's ridge is not invariant to a shift
        row_curvature = self.loss.compute_hessian(self.constant, dense=False).intercept_curvature
        loss = replace(self.loss, smoothing=row_curvature * smoothing)
        return Newton(loss, penalty, STRICT_OPTIONS, start).solve(0.0)[0]


def _compute_chain_offsets(constraints: Edges, labels: Ints, start: Floats) -> Floats:
    """For each cluster, the value of the fixed column that anchors its chain of constraints."""
    head, tail = constraints.relabel(labels)[:2]
    is_anchored, count = np.minimum(head, tail) < 0, int(labels.max()) + 1
    chain, offsets = find_components(count, head[~is_anchored], tail[~is_anchored]), np.zeros(count)
    fixed_ends = np.where(head < 0, constraints.head, constraints.tail)[is_anchored]
    offsets[chain[np.maximum(head, tail)[is_anchored]]] = np.append(start, 0.0)[fixed_ends]
    return np.append(offsets[chain], 0.0)
