"""Zero-mean Gaussian priors on tables of coefficients, as sums of components."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import eigsh

from smurfpy.arrays import Floats, Ints

COMPONENTS = {
    "chain": ("line", "value", "curve", "walk", "special", "noise"),
    "graph": ("field", "noise"),
    "grid": ("surface", "curve", "first effect", "second effect", "both effects"),
}
_CHAIN_WAVES = 20
_GRAPH_WAVES = 200
_MAX_DENSE_GRAPH_LEVELS = 1000
_AXIS_WAVES = 8
_PAIR_WAVES = 30
_MAX_AXIS_LEVELS = 40
_VARIANCE_GRID = np.append(
    0.0, np.geomspace(1e-2, 1e8, 61)
)  # over the best direction's sampling variance


@dataclass(frozen=True, eq=False)
class TablePrior:
    """A table is `basis` times independent normal values, plus independent noise in each cell.

    Attributes
    ----------
    spectra : for each component, the variance of each column's value per unit of its own variance.
    noise : the name of the noise's component, if there is one.
    """

    basis: Floats
    spectra: Mapping[str, Floats] = field(default_factory=dict)
    noise: str | None = None

    @classmethod
    def from_blocks(cls, blocks: list[tuple[Floats, dict[str, Floats]]], weights: Floats) -> Self:
        """Join bases side by side, and scale each component to a weighted variance of 1."""
        basis, spectra = np.hstack([columns for columns, _ in blocks]), {}
        sizes, start = weights @ basis**2 / weights.sum(), 0
        for columns, block_spectra in blocks:
            for name, values in block_spectra.items():
                spectrum = np.zeros(len(sizes))
                spectrum[start : start + len(values)] = values
                if spectrum @ sizes > 1e-20:
                    spectra[name] = spectrum / (spectrum @ sizes)
            start += columns.shape[1]
        return cls(basis, spectra)

    @property
    def components(self) -> list[str]:
        return [*self.spectra, *filter(None, [self.noise])]


def make_chain_prior(weights: Floats, chain_size: int, values: Floats | None = None) -> TablePrior:
    """A line, an integrated random walk and a random walk on the first `chain_size` levels.

    A number's `values` add a line in themselves, or in their logarithms if all are positive.
    The other levels are off the chain, and share a component of their own.
    """
    scale, extra_count = _compute_scale(weights[:chain_size]), len(weights) - chain_size
    blocks = [(_centre(scale[:, None], weights), {"line": np.ones(1)})]
    if chain_size > 2 and values is not None:
        line = np.log(values) if values[0] > 0 else values - values[0]
        blocks.append((_centre(line[:, None] / np.ptp(line), weights), {"value": np.ones(1)}))
    if chain_size > 2:
        waves = _make_waves(scale, _CHAIN_WAVES)
        frequencies = np.arange(1.0, waves.shape[1] + 1)
        blocks.append(
            (_centre(waves, weights), {"curve": frequencies**-4, "walk": frequencies**-2})
        )
    if extra_count:
        indicators = np.eye(len(weights), extra_count, -chain_size)
        blocks.append((indicators, {"special": np.ones(extra_count)}))
    return TablePrior.from_blocks(blocks, weights)


def make_graph_prior(weights: Floats, edges: Ints, node_count: int) -> TablePrior:
    """A Markov random field on the first `node_count` levels, in the graph's slowest waves."""
    roughness, waves = compute_graph_waves(node_count, edges, _GRAPH_WAVES)
    return TablePrior.from_blocks([(_centre(waves, weights), {"field": 1 / roughness})], weights)


def compute_graph_waves(size: int, edges: Ints, count: int) -> tuple[Floats, Floats]:
    """The smallest eigenvalues of a connected graph's Laplacian after 0, and their vectors."""
    joined = sparse.coo_array((np.ones(len(edges)), tuple(edges.T)), (size, size))
    laplacian = csgraph.laplacian((joined + joined.T).tocsc())
    if size <= min(5 * count + 100, _MAX_DENSE_GRAPH_LEVELS):
        roughness, waves = np.linalg.eigh(laplacian.toarray())
    else:
        start = np.random.default_rng(0).random(size)
        roughness, waves = eigsh(laplacian.tocsc(), count + 1, sigma=-1e-9, v0=start)
    kept = np.argsort(roughness)[1 : count + 1]
    return roughness[kept], waves[:, kept]


def compute_marginal_gain(scores: Floats, information: Floats) -> tuple[float, float]:
    """The greatest rise in log marginal likelihood from one prior variance, and that variance.

    `scores` belong to independent directions, and have the variances `information`.
    """
    variances = _VARIANCE_GRID / max(information.max(initial=0.0), 1e-300)
    signal = np.outer(variances, information)
    gains = (variances[:, None] * scores**2 / (1 + signal) - np.log1p(signal)).sum(axis=1) / 2
    return float(gains.max()), float(variances[gains.argmax()])


@dataclass(frozen=True, eq=False)
class AxisPrior:
    """One axis of a grid: centred shapes, their prior variances, and its fitted main effect."""

    shapes: Floats
    spectrum: Floats
    main_effect: Floats

    @classmethod
    def from_levels(cls, weights: Floats, chain_size: int, main_effect: Floats) -> Self:
        """A random walk on the first `chain_size` levels, and independent values on the others."""
        waves = _make_waves(_compute_scale(weights[:chain_size]), _AXIS_WAVES)
        free = weights[chain_size:]
        threshold = np.sort(free)[-_MAX_AXIS_LEVELS - 1] if len(free) > _MAX_AXIS_LEVELS else -1.0
        levels = np.equal.outer(
            np.arange(len(weights)), chain_size + np.flatnonzero(free > threshold)
        )
        roots = np.hstack(
            [
                _centre(waves / np.arange(1, waves.shape[1] + 1), weights),
                _centre(1.0 * levels, weights),
            ]
        )
        # Principal components order the shapes by how much of the exposure they move.
        spectrum, rotation = np.linalg.eigh(roots.T * weights @ roots / weights.sum())
        kept = np.flatnonzero(spectrum > 1e-9 * max(spectrum.max(initial=0.0), 1e-9))[::-1]
        shapes = roots @ rotation[:, kept] / np.sqrt(spectrum[kept])
        effect = _centre(main_effect[:, None], weights)
        size = np.sqrt(weights @ effect**2 / weights.sum()).item()
        return cls(
            shapes,
            spectrum[kept],
            effect / size
            if size > 1e-9 * abs(main_effect).max() and len(kept) > 1
            else effect[:, :0],
        )


def make_pair_prior(first: AxisPrior, second: AxisPrior, weights: Floats) -> TablePrior:
    """Products of the axes' shapes and main effects; the second axis varies fastest."""
    spectrum = np.outer(first.spectrum, second.spectrum)
    count = max(_PAIR_WAVES, *spectrum.shape)
    threshold = np.sort(spectrum, axis=None)[-count - 1] if spectrum.size > count else 0.0
    rows, columns = np.nonzero(spectrum > threshold * (1 + 1e-9))
    products = first.shapes[:, None, rows] * second.shapes[None, :, columns]
    spectra = {"surface": spectrum[rows, columns], "curve": spectrum[rows, columns] ** 2}
    blocks = [(products.reshape(len(weights), len(rows)), spectra)]
    for name, left, right, variances in (
        ("first effect", first.main_effect, second.shapes, second.spectrum),
        ("second effect", first.shapes, second.main_effect, first.spectrum),
        ("both effects", first.main_effect, second.main_effect, np.ones(1)),
    ):
        if left.shape[1] and right.shape[1]:
            blocks.append((np.kron(left, right), {name: variances}))
    return TablePrior.from_blocks(blocks, weights)


def _compute_scale(weights: Floats) -> Floats:
    """Coordinates in (0, 1), on which each level's width is the root of its weight."""
    widths = np.sqrt(weights + 1e-6 * weights.sum() / max(len(weights), 1) + 1e-300)
    return (widths.cumsum() - widths / 2) / widths.sum()


def _make_waves(scale: Floats, count: int) -> Floats:
    """The eigenfunctions of a centred random walk, whose variances fall as 1 / frequency^2."""
    return np.cos(np.pi * np.outer(scale, np.arange(1, min(len(scale), count + 1))))


def _centre(columns: Floats, weights: Floats) -> Floats:
    """Subtract weighted means, and give 0 to the levels that `columns` lacks."""
    centred, count = np.zeros((len(weights), columns.shape[1])), len(columns)
    centred[:count] = columns - weights[:count] @ columns / max(weights[:count].sum(), 1e-300)
    return centred
