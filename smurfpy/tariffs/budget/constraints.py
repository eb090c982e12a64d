"""The monotone directions and maps that bands must respect."""

from collections.abc import Mapping, Sequence

import numpy as np

from smurfpy.arrays import Ints
from smurfpy.design.design import Design
from smurfpy.design.effects import LevelEffect
from smurfpy.design.graphs import NeighbourGraph
from smurfpy.design.terms.term import Term
from smurfpy.exceptions import InputError
from smurfpy.tariffs.budget.axes import Constraints
from smurfpy.tariffs.factor_extraction import get_factor_index, make_rating_names
from smurfpy.tariffs.rating import Curve, Rating, Steps


def read_constraints(design: Design, ratings: Sequence[Rating]) -> Constraints:
    """Those that a fit declares. Its `ratings` are those of its effects, then the fixed ones."""
    directions, graphs, bounded = {}, {}, set()
    for name, (term, effect, _) in zip(make_rating_names(design), design.effects, strict=True):
        directions[name] = getattr(term, "direction", 0)
        if isinstance(effect, LevelEffect):
            graphs[name] = _find_axis_graphs(term, effect)
        if term.get_bounds() is not None:
            bounded.add(name)
    fixed = frozenset(rating.name for rating in ratings[len(design.effects) :])
    return Constraints(directions, graphs, frozenset(bounded), fixed)


def infer_constraints(
    ratings: Sequence[Rating], graphs: Mapping[str, object] | None
) -> Constraints:
    """A tariff has no terms, so a rating that is monotone stays so, and maps are in `graphs`."""
    if graphs is not None and not isinstance(graphs, Mapping):
        raise InputError(
            f"graphs must be a dict such as {{'zone': neighbours}}, not {type(graphs).__name__}."
        )
    edges = {}
    for name, graph in (graphs or {}).items():
        rating = ratings[get_factor_index(name, [rating.name for rating in ratings])]
        if not (isinstance(rating, Steps) and [f.cuts for f in rating.factors] == [None]):
            raise InputError(f"graphs names {name!r}, which is not a factor of labels. Remove it.")
        edges[name] = {0: NeighbourGraph(name, graph).build_edges(rating.factors[0])}
    return Constraints({rating.name: _find_direction(rating) for rating in ratings}, edges)


def _find_direction(rating: Rating) -> int:
    if isinstance(rating, Curve):
        steps = np.diff(rating.values)
    elif isinstance(rating, Steps) and len(rating.factors) == 1:
        steps = np.diff(rating.values[: rating.factors[0].chain_size])
    else:
        return 0
    return int((steps > 1e-12).any()) - int((steps < -1e-12).any())


def _find_axis_graphs(term: Term, effect: LevelEffect) -> dict[int, Ints]:
    """The adjacent levels of each unordered factor, if the term does not join all its pairs."""
    edges = term.neighbours()
    if edges is None or term.get_level_graph() == "all":
        return {}
    graphs = {}
    for index, codes in enumerate(np.unravel_index(edges, effect.shape)):
        factor = effect.factors[index]
        pairs = np.unique(np.sort(codes[codes[:, 0] != codes[:, 1]], axis=1), axis=0)
        pair_count = len(factor.levels) * (len(factor.levels) - 1) // 2
        if not factor.is_ordered and 0 < len(pairs) < pair_count:
            graphs[index] = pairs
    return graphs
