"""Estimate the prior variances of a model's terms, and its dispersion."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy import sparse

from smurfpy.arrays import Floats, Sparse
from smurfpy.design.effects import LevelEffect
from smurfpy.design.terms.prior import MainEffects, PriorTerm
from smurfpy.estimation.dispersion import compute_min_dispersion, estimate_dispersion
from smurfpy.estimation.priors import Prior, VarianceComponent, validate_dense_size
from smurfpy.estimation.problem import Problem, Solution
from smurfpy.estimation.vanishing import count_claims, find_vanishing_tables
from smurfpy.exceptions import ConvergenceWarning, FormulaError, warn
from smurfpy.losses import sums
from smurfpy.losses.latent import LatentSpace, LatentTable
from smurfpy.penalties.priors import TablePrior, compute_marginal_gain, make_chain_prior
from smurfpy.solvers.latent_solver import LatentSolver
from smurfpy.solvers.reml import VarianceSearch
from smurfpy.solvers.solver_state import SolverOptions

# Gains in log marginal likelihood. A smooth's components overlap, so its fit converges first.
_SMOOTH_TOLERANCE, _LARGE_TOLERANCE, _EXACT_TOLERANCE = 1.0, 1e-2, 1e-11
_MIN_NOISE_GAIN = 2.0
_MAX_VARIANCE_PER_CLAIM = 0.25  # a few claims at one end would otherwise price all other rows at 0
_MAX_VANISHING_VARIANCE, _MAX_SHRINKAGE_STEPS = 4.0, 40
_MAX_EXACT_SIZE = 1000  # dense latent values
_MAX_OPTIONAL_SIZE = 2000


@dataclass(eq=False)
class _Component:
    """`term` is None for a stand-in, which absorbs a penalised term's signal at any alpha."""

    term: PriorTerm | None
    name: str
    indices: slice
    spectrum: Floats
    variance: float
    is_fixed: bool = False
    optional_cells: slice | None = None  # of a chain's noise, which enters only on evidence


@dataclass(eq=False)
class _Builder:
    """Collects the latent values and their components."""

    problem: Problem
    information: Floats
    scale: float
    general: Sparse = field(init=False)
    tables: list[LatentTable] = field(default_factory=list)
    components: list[_Component] = field(default_factory=list)

    def __post_init__(self) -> None:
        design, statistics = self.problem.design, self.problem.column_statistics
        columns, scales = [np.arange(int(design.has_intercept))], np.ones(design.column_count)
        stand_ins = []
        for index, (term, effect, cells) in enumerate(design.effects):
            varying = cells.start + np.flatnonzero(~statistics.is_constant[cells])
            start = sum(map(len, columns))
            if isinstance(term, PriorTerm) or not len(varying):
                continue
            if term.is_unpenalised:
                columns.append(varying)
            elif isinstance(effect, LevelEffect) and len(effect.names) == effect.coding.shape[0]:
                stand_ins.append((index, effect))
            elif start + len(varying) <= _MAX_OPTIONAL_SIZE // 2:
                columns.append(varying)
                scales[varying] = 1 / np.where(
                    statistics.scales[varying] > 0, statistics.standard_deviations[varying], 1.0
                )
                indices, variance = (
                    slice(start, start + len(varying)),
                    10 * self.scale / self.information[0],
                )
                self.components.append(
                    _Component(None, "", indices, np.ones(len(varying)), variance)
                )
        self.general = sparse.diags_array(scales, format="csr")[:, np.concatenate(columns)]
        for index, effect in stand_ins:
            weights, (factor, *others) = self.information[design.effects[index][2]], effect.factors
            prior = TablePrior(np.zeros((len(weights), 0)), noise="levels")
            if factor.is_ordered and not others:
                prior = make_chain_prior(weights, factor.chain_size)
            table = LatentTable(index, 0, prior.basis, bool(prior.noise))
            if (
                LatentSpace(self.general, [*self.tables, table]).dense_size
                <= _MAX_OPTIONAL_SIZE // 2
            ):
                self._add_table(index, None, prior)

    @property
    def space(self) -> LatentSpace:
        return LatentSpace(self.general, tuple(self.tables))

    def add_terms(self, axis_count: int, main_effects: MainEffects) -> None:
        for index, (term, _, cells) in enumerate(self.problem.design.effects):
            if isinstance(term, PriorTerm) and len(term.effect.factors) == axis_count:
                self._add_table(
                    index, term, term.build_prior(self.information[cells], main_effects)
                )

    def _add_table(self, index: int, term: PriorTerm | None, prior: TablePrior) -> None:
        cells, start = self.problem.design.effects[index][2], self.space.bounds[-1]
        self.tables.append(LatentTable(index, cells.start, prior.basis, bool(prior.noise)))
        middle, size = start + prior.basis.shape[1], len(prior.basis)
        unit = self.scale / self.information[0]  # the sampling variance of the overall mean
        added = [
            _Component(term, name, slice(start, middle), spectrum, 10 * unit)
            for name, spectrum in prior.spectra.items()
        ]
        if prior.noise:
            noise = _Component(
                term, prior.noise, slice(middle, middle + size), np.ones(size), size * unit
            )
            if term is not None and term.effect.factors[0].is_ordered:
                noise.variance, noise.optional_cells = 0.0, cells
            added.append(noise)
        fixed = term.variances if term else {}
        for component in added:
            if component.name in fixed:
                component.variance, component.is_fixed = fixed[component.name], True
                component.optional_cells = None
        self.components += added

    def build_spectra(self) -> Sparse:
        parts = [np.arange(c.indices.start, c.indices.stop) for c in self.components]
        values = np.concatenate([np.zeros(0), *(c.spectrum for c in self.components)])
        entries = (
            values,
            np.concatenate([np.zeros(0, np.int64), *parts]),
            np.cumsum([0, *map(len, parts)]),
        )
        return sparse.csr_array(entries, shape=(len(parts), self.space.bounds[-1]))


def has_prior_terms(problem: Problem) -> bool:
    return any(isinstance(term, PriorTerm) for term in problem.design.terms)


def estimate_prior(
    problem: Problem, scale: float | None, options: SolverOptions
) -> tuple[Prior, Solution | None]:
    """The prior, and the fit if no penalty or constraint is left to apply."""
    design, family = problem.design, problem.family
    start = problem.find_start(problem.penalty.get_null_clusters())
    _validate_constant(problem)
    minimum = compute_min_dispersion(problem)
    if scale is None and family.has_unit_scale and _is_saturated(problem):
        scale = minimum
    compute_scale = (
        partial(estimate_dispersion, problem, minimum) if scale is None else lambda *_: scale
    )
    information = problem.rows.sum(sums.sum_information, family, problem.constant)
    builder = _Builder(problem, information, compute_scale(problem.constant, 1.0))
    builder.add_terms(1, ())
    latent = start @ builder.general
    terms = [term for term in design.terms if isinstance(term, PriorTerm)]
    has_grids = any(len(term.effect.factors) == 2 for term in terms)
    search = _make_search(builder, latent, compute_scale)
    if any(component.optional_cells for component in builder.components):
        search.run(np.inf, 1)
        _admit_noise(builder, search)
        has_settled = search.run(_SMOOTH_TOLERANCE * (1 + 9 * has_grids), 0)
    else:
        has_settled = search.run(_get_tolerance(builder, has_grids))
    if has_grids:  # whose priors use the main effects' shapes
        coefficients = search.solver.space.expand(search.solver.point.x)
        mains = [
            (term.effect, np.array([information[cells] * coefficients[cells], information[cells]]))
            for term, _, cells in design.effects
            if isinstance(term, PriorTerm) and len(term.effect.factors) == 1
        ]
        for component, variance in zip(builder.components, search.variances.tolist(), strict=True):
            component.variance = variance
        builder.scale = search.scale
        builder.add_terms(2, mains)
        search = _make_search(builder, search.solver.point.x, compute_scale)
        has_settled = search.run(_SMOOTH_TOLERANCE)
    if not has_settled:
        warn(
            "The variances of the random() and smooth() terms did not converge, so the fit uses "
            "their last values. Fix one with variance=, or remove a term that has one row a level.",
            ConvergenceWarning,
        )
    if family.has_log_link and 1 < (family.power or 0) < 2:
        _shrink_vanishing_tables(builder, search, options)
    prior = _collect_prior(builder, search)
    if prior.monotone or any(term.is_penalised for term in design.terms):
        return prior, None
    trace = search.solver.solve(search.precision, options)
    return prior, Solution(search.solver.space.expand(search.solver.point.x), trace)


def _validate_constant(problem: Problem) -> None:
    terms = problem.design.terms
    smooths = [term.label for term in terms if term.kind == "smooth"]
    is_free = any(not isinstance(term, PriorTerm) and term.size for term in terms)
    if smooths and not problem.design.has_intercept and not is_free:
        raise FormulaError(
            f"{smooths[0]} averages 0, so the formula needs an intercept. Remove '- 1' or '0 +'."
        )


def _is_saturated(problem: Problem) -> bool:
    """Whether a factor has about one row a level, so that its variance is the dispersion's too."""
    counts = problem.column_statistics.counts
    return any(
        term.kind == "random" and np.count_nonzero(counts[cells]) > 0.9 * problem.loss.count
        for term, _, cells in problem.design.effects
    )


def _shrink_vanishing_tables(
    builder: _Builder, search: VarianceSearch, options: SolverOptions
) -> None:
    """Tweedie's likelihood rewards a claim-free mean long after it has stopped expecting claims."""
    solver, effects = search.solver, builder.problem.design.effects
    for _ in range(_MAX_SHRINKAGE_STEPS):
        solver.solve(search.precision, replace(options, tol=1e-4, verbose=False))
        indices = find_vanishing_tables(builder.problem, solver.space.expand(solver.point.x))
        terms = [effects[index][0] for index in indices]
        is_shrunk = np.array([c.term in terms and not c.is_fixed for c in builder.components])
        if not search.variances[is_shrunk].any():
            return
        limit = min(search.variances[is_shrunk].max() / 1.5, _MAX_VANISHING_VARIANCE)
        search.variances[is_shrunk] = np.minimum(search.variances[is_shrunk], limit)


def _make_search(
    builder: _Builder, start: Floats, compute_scale: Callable[[Floats, float], float]
) -> VarianceSearch:
    space, problem = builder.space, builder.problem
    solver = LatentSolver(
        space, problem.rows, problem.loss, np.pad(start, (0, space.bounds[-1] - len(start)))
    )
    variances = np.array([component.variance for component in builder.components])
    is_fixed = np.array([component.is_fixed for component in builder.components], np.bool_)
    search = VarianceSearch(
        solver, builder.build_spectra(), variances, is_fixed, builder.scale, compute_scale
    )
    if problem.family.has_log_link or problem.family.name == "Binomial":
        search.max_variance = max(count_claims(problem), 1.0) * _MAX_VARIANCE_PER_CLAIM
    validate_dense_size(_count_dense_values(search))
    return search


def _count_dense_values(search: VarianceSearch) -> int:
    return search.solver.space.select(np.isfinite(search.precision)).dense_size


def _get_tolerance(builder: _Builder, has_grids: bool) -> float:
    if has_grids or any(table.basis.size for table in builder.tables):
        return _SMOOTH_TOLERANCE * (1 + 9 * has_grids)
    return _EXACT_TOLERANCE if builder.space.dense_size <= _MAX_EXACT_SIZE else _LARGE_TOLERANCE


def _admit_noise(builder: _Builder, search: VarianceSearch) -> None:
    """Give a variance to each chain's noise whose levels' residuals call for one."""
    problem, solver, candidates = builder.problem, search.solver, []
    coefficients = solver.space.expand(solver.point.x)
    scores = problem.loss.at(coefficients).gradient * problem.loss.count
    information = problem.rows.sum(sums.sum_information, problem.family, coefficients)
    for index, component in enumerate(builder.components):
        if cells := component.optional_cells:
            gain, ratio = compute_marginal_gain(
                scores[cells] / search.scale**0.5, information[cells]
            )
            candidates.append((gain, index, ratio * search.scale))
    for gain, index, variance in sorted(candidates, reverse=True):
        search.variances[index] = variance * (gain > _MIN_NOISE_GAIN)
        if _count_dense_values(search) > _MAX_OPTIONAL_SIZE:
            search.variances[index] = 0.0


def _collect_prior(builder: _Builder, search: VarianceSearch) -> Prior:
    design, precision = builder.problem.design, search.precision
    is_active = np.zeros(len(precision), np.bool_)
    kept, components = [], []
    for index, (component, variance) in enumerate(
        zip(builder.components, search.variances.tolist(), strict=True)
    ):
        if component.term is not None:
            is_active[component.indices] = np.isfinite(precision[component.indices])
            kept.append(index)
            components.append(
                VarianceComponent(component.term.label, component.name, variance, 0.0)
            )
    columns, monotone = np.zeros(design.column_count, np.bool_), {}
    for index, (term, _, cells) in enumerate(design.effects):
        if isinstance(term, PriorTerm):
            columns[cells] = True
            if term.get_direction():
                monotone[index] = term.get_direction(), term.effect.factors[0].chain_size
    fractions = search.get_fractions()[np.array(kept, np.int64)][:, is_active]
    tables = search.solver.space.select(is_active).tables
    return Prior(
        columns,
        tables,
        precision[is_active],
        monotone,
        components,
        fractions,
        search.scale,
        float(search.edf[kept].sum()),
    )
