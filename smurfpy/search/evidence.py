"""The evidence for a fit's tables, and for the interactions that it lacks."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from smurfpy.arrays import ColumnLike, Floats, Ints
from smurfpy.design.effects import LevelEffect
from smurfpy.design.terms.smooth import GRID_BANDS
from smurfpy.distributed.fold_assignment import Labelled
from smurfpy.estimation.fit_state import FitState
from smurfpy.estimation.inference_options import factorise_labels, read_groups
from smurfpy.families.family import Family
from smurfpy.losses import sums
from smurfpy.losses.information import differentiate_rows
from smurfpy.losses.latent import LatentSpace
from smurfpy.losses.rows import Batch
from smurfpy.matrix.factors import tabulate
from smurfpy.penalties.priors import AxisPrior, make_pair_prior
from smurfpy.runtime.progress import Progress
from smurfpy.runtime.threads import thread_map
from smurfpy.search.pair_screening import PairScreen

_PAIRS_PER_PASS = 1000


class _Axis(NamedTuple):
    band_of_level: Ints
    prior: AxisPrior


@dataclass(frozen=True, eq=False)
class Evidence:
    """Gains in log marginal likelihood, each with the fit's other terms held as they are.

    Rows that share a value of `groups` are not independent.
    """

    state: FitState
    groups: ColumnLike | None = None

    @cached_property
    def design_effect(self) -> float:
        """The variance of the groups' scores, over what independent rows would give."""
        if self.groups is None:
            return 1.0
        training = self.state.get_training()
        groups = read_groups("groups", training.sample, self.groups)[0]
        fit = training.problem.family, self.state.coefficients
        if isinstance(groups.labels, str):
            parts = groups.read_labelled_rows().map(_sum_scores_by_label, *fit)
            labels, totals, squares = zip(*parts, strict=True)
            codes, scores = factorise_labels(list(labels))[0], np.concatenate(totals)
        else:
            rows = list(training.problem.rows.map(differentiate_rows, *fit))
            codes, scores = groups.labels, np.concatenate([part.scores for part in rows])
            squares = tuple(np.sum(part.scores**2 / part.freq_weights) for part in rows)
        return max(1.0, np.sum(np.bincount(codes, scores) ** 2) / max(sum(squares), 1e-300))

    def compute_table_gains(self, removed: Collection[int] = ()) -> dict[int, float]:
        """By effect index, for the tables of positive variance, each without the `removed` ones."""
        problem, coefficients = self.state.get_training().problem, self.state.coefficients.copy()
        for index in removed:
            coefficients[problem.design.effects[index][2]] = 0.0
        if problem.prior is None:
            return {}
        information = problem.rows.sum(sums.sum_information, problem.family, coefficients)
        scores = (
            information * coefficients - problem.loss.at(coefficients).gradient * problem.loss.count
        )
        scores /= (problem.prior.scale * self.design_effect) ** 0.5
        bounds = LatentSpace(problem.prior.fractions[:, :0], problem.prior.tables).bounds
        gains = {}
        for table, start, stop in zip(problem.prior.tables, bounds, bounds[1:], strict=False):
            cells = slice(table.start, table.start + len(table.basis))
            precision = problem.prior.precision[start:stop]
            variances = 1 / np.where(precision > 0, precision, np.inf)
            roots = table.basis * np.sqrt(variances[: table.basis.shape[1]])
            noise = variances[-1] * table.has_noise
            gains[table.effect_index] = _compute_gain(
                scores[cells], information[cells], roots, noise
            )
        return gains

    def compute_pair_gains(self, pairs: Sequence[tuple[int, int]], progress: bool) -> list[float]:
        """For pairs of one-way tables, given by effect index."""
        problem, coefficients = self.state.get_training().problem, self.state.coefficients
        information = problem.rows.sum(sums.sum_information, problem.family, coefficients)
        axes = {
            index: self._make_axis(index, information)
            for index in sorted({*np.ravel(pairs).tolist()})
        }
        bands = {index: axis.band_of_level for index, axis in axes.items()}
        gains: list[float] = []
        with Progress("Screening pairs", len(pairs), progress) as bar:
            for start in range(0, len(pairs), _PAIRS_PER_PASS):
                chunk = pairs[start : start + _PAIRS_PER_PASS]
                squares, *grids = problem.rows.sum(
                    _sum_grids, problem.family, coefficients, bands, chunk
                )
                # The scores' own variance guards against tails that the family understates.
                dispersion = (
                    max(self.state.statistics.scale, squares / information[0]) * self.design_effect
                )

                def compute_gain(
                    item: tuple[tuple[int, int], Floats], dispersion: float = dispersion
                ) -> float:
                    (first, second), (scores, weights) = item
                    bar.advance()
                    prior = make_pair_prior(axes[first].prior, axes[second].prior, weights.ravel())
                    if not prior.spectra:
                        return 0.0
                    shapes = prior.basis * np.sqrt(sum(prior.spectra.values()))
                    return PairScreen.from_shapes(shapes, weights).compute_gain(
                        scores.ravel(), dispersion
                    )

                gains += thread_map(compute_gain, list(zip(chunk, grids, strict=True)))
        return gains

    def _make_axis(self, effect_index: int, information: Floats) -> _Axis:
        """The table's levels in about the bands that a grid would give its variable."""
        _, effect, cells = self.state.specification.design.effects[effect_index]
        assert isinstance(effect, LevelEffect)
        weights, chain_size = information[cells], effect.factors[0].chain_size
        keys = np.arange(len(weights))
        if effect.factors[0].cuts is not None and chain_size > GRID_BANDS:
            widths = np.sqrt(weights[:chain_size])
            keys[:chain_size] = GRID_BANDS * (widths.cumsum() - widths / 2) / widths.sum()
        bands = np.unique(keys, return_inverse=True)[1]
        totals = np.bincount(bands, weights)
        means = np.bincount(bands, weights * self.state.coefficients[cells]) / np.maximum(
            totals, 1e-300
        )
        band_count = len(totals) - (len(weights) - chain_size)
        return _Axis(bands.astype(np.uint32), AxisPrior.from_levels(totals, band_count, means))


def _compute_gain(scores: Floats, information: Floats, roots: Floats, noise: float) -> float:
    """Of the prior covariance roots roots' + noise I against 0, beside a free intercept."""
    damping = 1 / (1 + noise * information)
    gain = np.sum(noise * damping * scores**2 + np.log(damping))
    gain -= scores.sum() ** 2 / information.sum() - np.log(information.sum())
    columns = np.column_stack([np.ones(len(scores)), roots])
    hessian = columns.T * (damping * information) @ columns + np.diag(
        np.arange(columns.shape[1]) > 0
    )
    gradient = (damping * scores) @ columns
    return (
        float(gain + gradient @ np.linalg.solve(hessian, gradient) - np.linalg.slogdet(hessian)[1])
        / 2
    )


def _sum_scores_by_label(
    item: Labelled, family: Family, coefficients: Floats
) -> tuple[pd.Index, Floats, float]:
    """The batch's groups, their sums of scores, and the squared scores of single observations."""
    (codes, labels), rows = pd.factorize(item[1]), differentiate_rows(item[0], family, coefficients)
    return labels, np.bincount(codes, rows.scores), np.sum(rows.scores**2 / item[0].freq_weights)


def _sum_grids(
    batch: Batch,
    family: Family,
    coefficients: Floats,
    bands: Mapping[int, Ints],
    pairs: Sequence[tuple[int, int]],
) -> tuple[Floats, ...]:
    """The squared scores of single observations; then each pair's scores and information."""
    _, information, scores, _ = differentiate_rows(batch, family, coefficients, observed=False)
    codes = {index: lookup[batch.cells[index]] for index, lookup in bands.items()}
    grids = [np.zeros((2, bands[a].max() + 1, bands[b].max() + 1)) for a, b in pairs]
    for (first, second), grid in zip(pairs, grids, strict=True):
        tabulate(codes[first], codes[second], scores, grid[0])
        tabulate(codes[first], codes[second], information, grid[1])
    return np.sum(scores**2 / batch.freq_weights), *grids
