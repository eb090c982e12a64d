"""The edges between a factor's levels."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from smurfpy import limits
from smurfpy.arrays import Array, Ints
from smurfpy.data.column import to_label
from smurfpy.design.factors import Factor
from smurfpy.exceptions import DataError, format_count, format_values
from smurfpy.penalties.edges import find_components


def make_chain_edges(count: int) -> Ints:
    """Rows of (lower, higher) level codes."""
    return np.column_stack([np.arange(max(count - 1, 0)), np.arange(1, count)])


def make_all_pair_edges(name: str, count: int) -> Ints:
    advice = f"Give {name!r} a graph=, or use ridge() or lasso()."
    limits.validate_limit(limits.MAX_ALL_PAIRS_LEVELS, count, "Levels joined in all pairs", advice)
    return np.column_stack(np.triu_indices(count, 1))


def make_grid_edges(down: Ints, across: Ints, shape: tuple[int, int]) -> Ints:
    """Join cells that share a level of one factor and are neighbours in the other."""
    limits.validate_limit(
        limits.MAX_EDGES, len(down) * shape[1] + len(across) * shape[0], "Grid edges"
    )
    cells = np.arange(shape[0] * shape[1]).reshape(shape)
    vertical, horizontal = cells[down].transpose(0, 2, 1), cells[:, across]
    return np.concatenate([vertical.reshape(-1, 2), horizontal.reshape(-1, 2)])


class NeighbourGraph:
    """A user's graph: `nodes` are labels, and `pairs` index them."""

    def __init__(self, name: str, graph: object) -> None:
        self.name = name
        ends, isolated = self._read(graph)
        limits.validate_limit(limits.MAX_EDGES, len(ends), f"Edges in the graph of {name!r}")
        try:
            codes, distinct = pd.factorize(np.concatenate([ends.ravel(), isolated]))
        except TypeError:
            raise self._make_format_error() from None
        if (codes < 0).any():
            raise DataError(
                f"The graph of {name!r} has {format_count((codes < 0).sum(), 'missing label')}."
            )
        self.nodes = [to_label(node) for node in distinct.tolist()]
        self.pairs = codes[: ends.size].reshape(-1, 2)

    def build_edges(self, factor: Factor) -> Ints:
        """The distinct edges, as level codes. The graph must hold and connect every level."""
        levels = factor.levels[: len(factor.levels) - factor.has_missing]
        nodes = set(self.nodes)
        if absent := [level for level in levels if level not in nodes]:
            raise DataError(
                f"The graph of {self.name!r} lacks {format_count(len(absent), 'level')} of the "
                f"data: {format_values(absent, 10)}. Its own labels look like "
                f"{format_values(self.nodes, 3)}."
            )
        code_of = {level: code for code, level in enumerate(levels)}
        pairs = np.sort(
            np.array([code_of[node] for node in self.nodes], np.int64)[self.pairs], axis=1
        )
        keys = np.unique((pairs[:, 0] * len(levels) + pairs[:, 1])[pairs[:, 0] < pairs[:, 1]])
        low, high = np.divmod(keys, len(levels))
        parts = find_components(len(levels), low, high)
        if parts.max() > 0:
            largest_component = np.bincount(parts).argmax()
            other_components = [
                part for part in range(parts.max() + 1) if part != largest_component
            ]
            named = (
                format_values(levels[i] for i in np.flatnonzero(parts == p))
                for p in other_components[:10]
            )
            raise DataError(
                f"The graph of {self.name!r} is not connected, so "
                f"{format_count(len(other_components), 'island')} would go unpenalised: "
                f"{'; '.join(f'[{part}]' for part in named)}. Add an edge to each."
            )
        return np.column_stack([low, high])

    def _read(self, graph: Any) -> tuple[Array, Array]:
        """The edges' ends, and any nodes listed by themselves."""
        if isinstance(graph, pd.DataFrame) and _is_adjacency(graph):
            return self._read_adjacency(graph), graph.index.to_numpy(object)
        try:
            isolated = list(graph) if isinstance(graph, Mapping) else []
            if isinstance(graph, Mapping):
                if any(isinstance(others, str) for others in graph.values()):
                    raise self._make_format_error()
                graph = [(node, other) for node, others in graph.items() for other in others]
            is_table = hasattr(graph, "shape")
            ends = np.array(np.asarray(graph) if is_table else list(graph), object)
        except TypeError, ValueError:
            raise self._make_format_error() from None
        if ends.size and (ends.ndim != 2 or ends.shape[1] != 2):
            raise self._make_format_error()
        return ends.reshape(-1, 2), np.array(isolated, object)

    def _read_adjacency(self, frame: pd.DataFrame) -> Array:
        order = frame.columns.map(str).get_indexer(frame.index.map(str))
        entries, labels = frame.to_numpy()[:, order], frame.index.to_numpy(object)
        joined = entries == 1
        for is_invalid, problem in (
            (~joined & (entries != 0), "has entries other than 0 and 1"),
            (joined & ~joined.T, "is not symmetric"),
        ):
            if is_invalid.any():
                pairs = (tuple(map(to_label, pair)) for pair in labels[np.argwhere(is_invalid)[:6]])
                raise DataError(
                    f"The adjacency frame of {self.name!r} {problem}, at {format_values(pairs)}."
                )
        return labels[np.argwhere(np.triu(joined, 1))]

    def _make_format_error(self) -> DataError:
        return DataError(
            f"The graph of {self.name!r} must be a two-column frame or list of pairs, a dict of "
            "lists, or an adjacency frame with the same labels on both axes. Only fused() also "
            "takes 'chain' and 'all'."
        )


def _is_adjacency(frame: pd.DataFrame) -> bool:
    rows, columns = frame.shape
    if rows != columns or not frame.columns.is_unique:
        return False
    same_labels = set(map(str, frame.index)) == set(map(str, frame.columns))
    return same_labels and (columns != 2 or bool(frame.isin([0, 1]).all(axis=None)))
