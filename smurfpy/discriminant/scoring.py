"""Sparse optimal scoring: |Y theta - X beta|^2 / n + ridge beta' Omega beta + alpha sum(w |beta|).

Feasible scores are theta = U u for a unit vector u. The coefficients then solve an elastic net
whose linear term is C u, with C = 2 X'Y U / n, and u moves on the sphere. Coordinate descent
finds a minimum approximately, and Newton steps with exact coefficients finish it.
"""

from collections.abc import Collection
from functools import cached_property, partial
from math import sqrt
from typing import NamedTuple

import numpy as np

from smurfpy.arrays import EPSILON, Floats, Ints
from smurfpy.discriminant.classifier import Classifier
from smurfpy.discriminant.coordinate_descent import Approximation, CoordinateDescent
from smurfpy.discriminant.features import FeatureMatrix
from smurfpy.discriminant.fit import (
    DirectionTrace,
    DiscriminantFit,
    DiscriminantOptions,
    DiscriminantProblem,
)
from smurfpy.discriminant.layout import Layout
from smurfpy.solvers.admm.elastic_net import ElasticNet, ElasticNetSolution
from smurfpy.solvers.admm.loop import Loop
from smurfpy.solvers.admm.omega import Omega
from smurfpy.solvers.admm.systems import Curvature, Woodbury

_MAX_STEP = 0.2
_SHRINKAGE_ROWS = 10  # rows' worth of total scatter in a calibrated classifier's pooled scatter
_TIE_TOLERANCE = 1e-5  # by which a later start must be better; above the approximations' error
_MIN_RIDGE_FRACTION = 1e-3  # of the diagonal; with less, a small sweep does not imply a small error


class _Descent(NamedTuple):
    unit: Floats
    solution: ElasticNetSolution
    converged: bool
    records: list[tuple[float, float]]


class Scoring:
    """`window` is None, or the ordinal variant's number of classes on each side of a boundary."""

    def __init__(
        self,
        features: FeatureMatrix,
        weights: Floats,
        omega: Omega,
        window: int | None,
        settings: DiscriminantOptions,
    ) -> None:
        self.features, self.settings = features, settings
        self.layout = layout = Layout(features.counts, window)
        self.weights = weights[features.kept]
        self.omega = omega.take(features.kept).times(2 * settings.ridge)
        self.cross = 2 * features.class_means @ layout.cross

    @cached_property
    def net(self) -> ElasticNet:
        root = self.features.root(2 * self.layout.multiples, 2 * self.layout.between)
        curvature = (
            Woodbury(root, self.omega, len(self.weights))
            if self.features.has_large_gram
            else Curvature.from_root(root, self.omega)
        )
        mu = float(curvature.diagonal.mean()) if len(self.weights) else 1.0
        return ElasticNet(curvature, Loop(mu), self.settings.method)

    @cached_property
    def _coordinate_descent(self) -> CoordinateDescent:
        return CoordinateDescent(self.net.curvature)

    @cached_property
    def _is_well_conditioned(self) -> bool:
        bounds = _MIN_RIDGE_FRACTION * self.net.curvature.diagonal
        return self.omega.is_diagonal and bool((self.omega.diagonal >= bounds).all())

    @cached_property
    def alpha_max(self) -> float:
        return float(
            np.linalg.norm(self._entry_alphas @ self._first_basis, axis=1).max(initial=0.0)
        )

    def needs_calibration(self, alpha: float | None) -> bool:
        """Ordinary LDA is exempt: no penalty, and a pooled covariance that can have full rank."""
        features = self.features
        is_penalised = self.settings.ridge or (alpha and self.weights.any())
        is_wide = len(features.kept) > len(features.rows) - len(features.counts)
        return bool(self.settings.calibrate and (is_penalised or is_wide or self.layout.is_ordinal))

    def convert_alpha(self, alpha: float, full: DiscriminantProblem) -> float:
        """A noise column of unit length has a gradient of order 1 / n, so this admits as many.

        A strong column's is of order 1 / sqrt(n), and the bound keeps it in near `alpha_max`.
        """
        converted = alpha * len(full.features.rows) / len(self.features.rows)
        if alpha >= full.alpha_max:
            return converted
        return min(converted, self.alpha_max * sqrt(alpha / full.alpha_max))

    def find_collinear_features(self) -> Ints:
        """The free features whose coefficients neither the rows nor the ridge determine."""
        free = np.flatnonzero(self.weights == 0)
        part, probe = self.net.curvature.take(free), np.cos(np.arange(len(free)) ** 2)
        return self.features.kept[
            free[np.abs(part.make_exact_solver()(part.dot(probe)) - probe) > 1e-4]
        ]

    @cached_property
    def _entry_alphas(self) -> Floats:
        """Times theta, the alpha at which each column would enter once the free ones are fitted."""
        free, negative_gradient = np.flatnonzero(self.weights == 0), self.cross
        if len(free):
            fitted = np.zeros_like(negative_gradient)
            fitted[free] = self.net.curvature.take(free).make_exact_solver()(
                negative_gradient[free]
            )
            negative_gradient = negative_gradient - self.net.curvature.dot(fitted)
        return negative_gradient / np.where(self.weights > 0, self.weights, np.inf)[:, None]

    @cached_property
    def _unpenalised(self) -> Floats:
        """Without alpha, the objective is 1 - theta' H theta / 2 for this H."""
        return self.cross.T @ self.net.curvature.make_exact_solver()(self.cross)

    @cached_property
    def _uncorrelated(self) -> Floats:
        """`_unpenalised` as if A were diagonal, which needs no factorisation."""
        diagonal = self.net.curvature.diagonal
        return self.cross.T / np.where(diagonal > 0, diagonal, np.inf) @ self.cross

    def fit(
        self,
        alpha: float | None,
        is_exact: bool = True,
        empty: Collection[int] = (),
        start: DiscriminantFit | None = None,
    ) -> DiscriminantFit:
        assert alpha is not None
        count = min(self.settings.directions, len(self.layout.fractions) - 1)
        coefficients = np.zeros((len(self.weights), count))
        if start is not None:
            coefficients[start.support] = start.coefficients
        scores: list[Floats] = []
        traces, basis = [], self._first_basis
        for direction in range(count):
            direction_alpha = max(alpha, 2 * self.alpha_max) if direction in empty else alpha
            x, unit, trace = self._fit_direction(
                direction, basis, direction_alpha, is_exact, coefficients[:, direction]
            )
            traces.append(trace._replace(alpha=alpha))
            theta = basis @ unit
            sign = np.sign(theta[np.abs(theta) > 1e-12][0])
            coefficients[:, direction] = sign * x
            scores.append(sign * theta)
            basis = _remove_direction(basis, unit)
        support = np.flatnonzero(coefficients.any(axis=1))
        kept, thetas = (
            coefficients[support],
            np.reshape(scores, (count, len(self.layout.fractions))).T,
        )
        means = self.features.class_means[support].T @ kept
        is_shrunk = not is_exact or self.needs_calibration(alpha)
        shrinkage = is_shrunk * _SHRINKAGE_ROWS / len(self.features.rows)
        classifier = self._fit_classifier(support, kept, means, thetas, shrinkage)
        biases = self.layout.compute_biases(thetas, means)
        return DiscriminantFit(support, kept, thetas, biases, classifier, tuple(traces))

    def _fit_classifier(
        self, support: Ints, kept: Floats, means: Floats, thetas: Floats, shrinkage: float
    ) -> Classifier:
        """LDA on the rows' scores X B, whose class means are `means`."""
        features, counts = self.features, self.features.counts
        if not means.any():
            return Classifier.from_priors(means.shape[1], counts)
        if self.layout.is_ordinal:
            # The biases cannot locate the boundaries: penalties shrink X B but not the biases.
            within = features.root(np.ones(len(counts)), np.zeros((len(counts),) * 2))
            projected = within.take(support).times(kept)
            return Classifier.from_ordered_moments(
                means, projected.T @ projected, counts, shrinkage, thetas[1, 0] > thetas[0, 0]
            )
        curvature = self.net.curvature
        if isinstance(curvature, Woodbury):
            projected = curvature.root.take(support).times(kept)
            total = projected.T @ projected
        else:
            total = kept.T @ (
                curvature.take(support).dot(kept) - self.omega.take(support).dot(kept)
            )
        within = total / 2 - means.T @ self.layout.between @ means
        return Classifier.from_moments(means, within * self.layout.row_count, counts, shrinkage)

    @cached_property
    def _first_basis(self) -> Floats:
        """U: the scores orthogonal to a constant, with U'DU = I."""
        roots = np.sqrt(self.layout.fractions)
        return _remove_direction(np.diag(1 / roots), roots)

    def _fit_direction(
        self, direction: int, basis: Floats, alpha: float, is_exact: bool, start: Floats
    ) -> tuple[Floats, Floats, DirectionTrace]:
        """The coefficients, u and the trace. `start` is zero or nearby coefficients."""
        linear, costs = self.cross @ basis, alpha * self.weights
        if costs.any():
            guess = self._find_minimum(basis, linear, alpha, costs, is_exact, start)
        else:
            unit = _find_leading_unit(basis, self._unpenalised)
            guess = Approximation(np.zeros(len(costs)), unit, 0.0, 0, False)
        x, unit, rounds, gap = guess.x, guess.unit, self.net.loop.rounds, np.nan
        converged, records = True, [(guess.value, np.nan)]
        if is_exact or not (guess.converged and self._is_well_conditioned):
            unit, solution, converged, records = self._descend(direction, linear, costs, guess)
            x = solution.x
        base = self.layout.compute_null_objective(basis @ unit)
        if is_exact:
            gap = self.net.duality_gap(solution, linear @ unit, costs, base)
        rounds = guess.sweeps + self.net.loop.rounds - rounds
        history = tuple((base + value, residual) for value, residual in records)
        is_empty = not costs @ np.abs(x) > 0
        return (
            x,
            unit,
            DirectionTrace(alpha, converged, len(history), rounds, is_empty, gap, history),
        )

    def _find_minimum(
        self,
        basis: Floats,
        linear: Floats,
        alpha: float,
        costs: Floats,
        is_multistart: bool,
        start: Floats,
    ) -> Approximation:
        """The best local minimum from one or several starts, with the sweeps of them all."""
        solve, zeros = partial(self._coordinate_descent.solve, linear, costs), np.zeros(len(costs))
        gradient = start @ linear
        if (size := sqrt(gradient @ gradient)) > 0:
            minima = [solve(gradient / size, start)]
        else:
            minima = [solve(_find_leading_unit(basis, self._uncorrelated), zeros)]
        if basis.shape[1] == 1:
            return minima[0]
        if is_multistart:  # each class against the rest
            for contrast in basis * np.sqrt(self.layout.fractions)[:, None]:
                if (size := sqrt(contrast @ contrast)) > 1e-8:
                    minima.append(solve(contrast / size, zeros))
        if is_multistart or not costs @ np.abs(minima[0].x) > 0:
            # The scores at which a column enters first, which the other starts can miss.
            entry = self._entry_alphas @ basis
            sizes = np.sqrt(np.einsum("ij,ij->i", entry, entry))
            if sizes.max() > alpha:
                minima.append(solve(entry[sizes.argmax()] / sizes.max(), zeros))
        lowest = min(minimum.value for minimum in minima)
        best = next(m for m in minima if m.value <= lowest + _TIE_TOLERANCE * abs(lowest))
        return best._replace(sweeps=sum(minimum.sweeps for minimum in minima))

    def _descend(
        self, direction: int, linear: Floats, costs: Floats, guess: Approximation
    ) -> _Descent:
        unit, support = guess.unit, np.flatnonzero(guess.x)
        start = self.net.warm_start(support, guess.x[support])
        solution = self.net.solve(linear @ unit, costs, start)
        records, radius = [], _MAX_STEP
        while True:
            negative_gradient = solution.x @ linear  # minus the gradient in u
            size, tangent = (
                sqrt(negative_gradient @ negative_gradient),
                negative_gradient - (unit @ negative_gradient) * unit,
            )
            residual = sqrt(tangent @ tangent) / size if size else 0.0
            records.append((solution.value, max(residual, solution.optimality)))
            self.settings.print_step(direction, len(records), 1 + solution.value, records[-1][1])
            converged = residual <= self.settings.tol
            if converged or not solution.converged or len(records) >= self.settings.maxiter:
                return _Descent(unit, solution, converged and solution.converged, records)
            step = self._compute_newton_step(linear, unit, negative_gradient, solution)
            length = sqrt(step @ step)
            trial = unit + step * min(1.0, radius / length)
            trial /= sqrt(trial @ trial)
            moved = self.net.solve(linear @ trial, costs, solution)
            if moved.value <= solution.value + 64 * EPSILON * size:
                unit, solution, radius = trial, moved, min(2 * radius, _MAX_STEP)
            else:
                unit, radius = negative_gradient / size, min(radius, length) / 4
                solution = self.net.solve(linear @ unit, costs, solution)

    def _compute_newton_step(
        self, linear: Floats, unit: Floats, negative_gradient: Floats, solution: ElasticNetSolution
    ) -> Floats:
        """With absolute eigenvalues, so that it leaves a maximum as well as it finds a minimum."""
        support, solve = solution.support, solution.solve
        if support is None or solve is None:
            support = np.flatnonzero(solution.x)
            solve = self.net.curvature.take(support).make_exact_solver()
        along, block = unit @ negative_gradient, linear[support]
        identity = np.eye(len(unit))
        across = identity - unit[:, None] * unit
        values, vectors = np.linalg.eigh(
            along * identity - across @ block.T @ solve(block) @ across
        )
        return vectors @ (
            across @ negative_gradient @ vectors / np.maximum(np.abs(values), 1e-10 * abs(along))
        )


def _find_leading_unit(basis: Floats, form: Floats) -> Floats:
    """The u that maximises theta' form theta, for theta = basis u."""
    return np.linalg.eigh(basis.T @ form @ basis)[1][:, -1]


def _remove_direction(basis: Floats, unit: Floats) -> Floats:
    """An orthonormal basis of the rest of the span, by a Householder reflection."""
    normal = unit.copy()
    normal[0] += 1.0 if unit[0] >= 0 else -1.0
    return basis[:, 1:] - (basis @ normal)[:, None] * (normal[1:] / abs(normal[0]))
