"""The variables of a tariff as axes, and its factors as tables over those axes."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from smurfpy.arrays import Floats, Ints
from smurfpy.data.column import to_label
from smurfpy.design.factors import MISSING_LABEL, NO_REFERENCE, Factor
from smurfpy.design.special import find_special
from smurfpy.formula.variables import Variable
from smurfpy.losses.rows import Rows
from smurfpy.penalties.edges import find_components
from smurfpy.tariffs.budget.cuts import is_round, quantize_numbers, round_cuts
from smurfpy.tariffs.budget.rows import ScoredRows
from smurfpy.tariffs.factor_extraction import deduplicate_names
from smurfpy.tariffs.rating import Curve, Rating, Slopes, Steps, renumber_keys

_MAX_LISTED_CUTS = 32  # more than this are quantiles, not a user's bins=


class Constraints(NamedTuple):
    """By a rating's name: its monotone direction, and a map's edges by the index of its factor.

    `bounded` names the ratings with bounds on their coefficients, and `fixed` those that
    `fix_factors` holds.
    """

    directions: Mapping[str, int]
    graphs: Mapping[str, Mapping[int, Ints]]
    bounded: frozenset[str] = frozenset()
    fixed: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class Axis:
    """A variable's atoms: the smallest sets of levels that a band may hold.

    Attributes
    ----------
    factor : for a number, it has a level between each two candidate cuts.
    atoms : the atom of each level.
    core_size : the count of atoms before those of special and missing values.
    edges : the pairs of atoms that are adjacent on a map; otherwise None.
    effects : for labels, each atom's value in the one-way ratings, less that of unseen labels.
    """

    factor: Factor
    atoms: Ints
    core_size: int
    edges: Ints | None = None
    effects: Floats | None = None

    @property
    def size(self) -> int:
        return int(self.atoms.max()) + 1

    @property
    def default_level(self) -> int:
        """The reference level, or else the level that is priced most like an unseen value."""
        if self.factor.reference != NO_REFERENCE:
            return self.factor.reference
        if self.effects is None:
            return self.core_size // 2
        return int(np.abs(self.effects[self.atoms]).argmin())

    def encode_levels(self, rows: ScoredRows) -> Ints:
        levels = self.factor.encode(rows.evaluator)
        return np.where(levels < 0, self.default_level, levels) if levels.min() < 0 else levels


@dataclass(frozen=True, eq=False)
class BandTable:
    """A factor of the budgeted tariff. It replaces the ratings `sources`, which share its axes.

    Attributes
    ----------
    axes : indices in the list of all axes.
    direction : 1 or -1 if the values must rise or fall along a single ordered axis.
    """

    name: str
    axes: tuple[int, ...]
    sources: tuple[Rating, ...]
    direction: int = 0


class _Use(NamedTuple):
    """A variable in a rating. `factor` is None where the rating is not constant on its levels.

    `direction` is the sign of a plain column's only slope.
    """

    rating: Rating
    variable: Variable
    factor: Factor | None = None
    position: int = 0
    direction: int = 0

    @property
    def is_number(self) -> bool:
        return self.factor is None or self.factor.cuts is not None

    @property
    def key(self) -> Hashable:
        variable = self.variable
        is_fitted = variable.states or variable.constants or variable.functions
        source = variable.columns, variable.code, variable.definition if is_fitted else None
        if self.factor is None or self.is_number:
            return source
        return source, self.factor.levels, self.factor.is_ordered

    def get_level_keys(self) -> Ints:
        """Equal for levels that the rating does not tell apart."""
        assert self.factor is not None
        if not isinstance(self.rating, Steps):
            return np.arange(len(self.factor.levels))
        bands = np.moveaxis(self.rating.bands.reshape(self.rating.effect.shape), self.position, 0)
        return renumber_keys(*bands.reshape(len(bands), -1).T)


def list_table_names(rating: Rating) -> list[str]:
    """The names of the tables that would replace `rating`."""
    return [_join_names(uses) for uses in _split_rating(rating)]


def build_tables(
    ratings: Sequence[Rating], constraints: Constraints, rows: Rows[ScoredRows]
) -> tuple[list[Axis], list[BandTable]]:
    """One axis for each variable, and one table for each set of variables."""
    axis_uses: dict[Hashable, list[_Use]] = {}
    table_uses: dict[frozenset[Hashable], list[list[_Use]]] = {}
    for rating in ratings:
        for uses in _split_rating(rating):
            table_uses.setdefault(frozenset(use.key for use in uses), []).append(uses)
            for use in uses:
                axis_uses.setdefault(use.key, []).append(use)
    numbers = {key: uses for key, uses in axis_uses.items() if uses[0].is_number}
    number_axes = dict(zip(numbers, _build_number_axes(list(numbers.values()), rows), strict=True))
    axes = [
        number_axes.get(key) or _build_label_axis(uses, constraints)
        for key, uses in axis_uses.items()
    ]
    indices = {key: index for index, key in enumerate(axis_uses)}
    names = deduplicate_names([_join_names(parts[0]) for parts in table_uses.values()])
    tables = []
    for name, parts in zip(names, table_uses.values(), strict=True):
        sources = tuple(uses[0].rating for uses in parts)
        # The levels of a curve's special values have no cuts, and so no say in the direction.
        ordered = (use for use, *_ in parts if use.factor is None or use.factor.chain_size > 1)
        directions = {
            use.direction or constraints.directions.get(use.rating.name, 0) for use in ordered
        }
        direction = directions.pop() if len(directions) == 1 else 0
        table_axes = tuple(dict.fromkeys(indices[use.key] for use in parts[0]))
        tables.append(BandTable(name, table_axes, sources, direction))
    return axes, tables


def make_number_factor(template: Factor, cuts: Floats) -> Factor:
    """`template` with bands that begin at `cuts`, before its special and missing levels."""
    ends = map(to_label, [-np.inf, *cuts.tolist(), np.inf])
    bands = (f"[{low}, {high})" for low, high in pairwise(ends))
    levels = (*bands, *map(to_label, template.special), *[MISSING_LABEL] * template.has_missing)
    return replace(template, levels=levels, cuts=tuple(cuts.tolist()), is_banded=True)


def _join_names(uses: Sequence[_Use]) -> str:
    return ":".join(dict.fromkeys(use.variable.name for use in uses))


def _split_rating(rating: Rating) -> Iterator[list[_Use]]:
    """The variables of each table that the rating contributes to."""
    if isinstance(rating, Steps):
        yield [_Use(rating, f.variable, f, index) for index, f in enumerate(rating.factors)]
    elif isinstance(rating, Curve):
        yield [_Use(rating, rating.variable)]
    else:
        assert isinstance(rating, Slopes)
        by, variables = rating.effect.by, rating.effect.variables
        uses = [_Use(rating, f.variable, f) for f in (by.factors if by else ())]
        if len(variables) == 1 and variables[0].code is None:  # plain columns
            variable, slopes = variables[0], rating.values.reshape(-1, len(rating.columns))
            for index, column in enumerate(variable.columns):
                number = Variable(column, (column,)) if len(variable.columns) > 1 else variable
                direction = 0 if by else int(np.sign(slopes[0, index]))
                if slopes[:, index].any() or len(variable.columns) == 1:
                    yield [*uses, _Use(rating, number, direction=direction)]
        else:
            inputs = (each for v in variables for each in _find_inputs(v, len(rating.columns)))
            yield [*uses, *(_Use(rating, variable) for variable in inputs)]


def _find_inputs(variable: Variable, slope_count: int) -> list[Variable]:
    """The numbers to cut: the column behind log(x) or bs(x), but a ratio of two as it is."""
    is_numeric = all(variable.types.get(name) in ("number", "integer") for name in variable.columns)
    if variable.code and is_numeric and (len(variable.columns) == 1 or slope_count > 1):
        return [Variable(name, (name,)) for name in variable.columns]
    return [variable]


def _build_label_axis(uses: Sequence[_Use], constraints: Constraints) -> Axis:
    factor = uses[0].factor
    assert factor is not None
    count = len(factor.levels) - factor.has_missing
    keys = renumber_keys(*(use.get_level_keys() for use in uses))
    keys[count:] = -1
    graphs = (constraints.graphs.get(use.rating.name, {}).get(use.position) for use in uses)
    edges = next((graph for graph in graphs if graph is not None), None)
    if edges is not None:
        edges = edges[(edges < count).all(axis=1)]
        head, tail = edges[keys[edges[:, 0]] == keys[edges[:, 1]]].T
        keys = find_components(len(keys), head.copy(), tail.copy())
    elif factor.is_ordered:
        keys = np.cumsum(np.diff(keys, prepend=keys[0]) != 0)
    atoms = renumber_keys(keys)
    effects = np.zeros(len(atoms))
    for rating in (use.rating for use in uses):
        if isinstance(rating, Steps) and len(rating.factors) == 1:
            effects += rating.values - rating.get_unseen_value()
    effects = effects[np.unique(atoms, return_index=True)[1]]
    edges = None if edges is None else atoms[edges]
    return Axis(factor, atoms, int(atoms[:count].max()) + 1, edges, effects)


def _build_number_axes(groups: Sequence[Sequence[_Use]], rows: Rows[ScoredRows]) -> list[Axis]:
    if not groups:
        return []
    templates = [_make_template(uses) for uses in groups]
    ranges = np.array(list(rows.map(_find_ranges, templates)))
    lows, highs = ranges[..., 0].min(axis=0), ranges[..., 1].max(axis=0)
    widths = np.maximum(highs - lows, 0.0)
    histograms = zip(*rows.map(_count_numbers, templates, widths), strict=True)
    axes = []
    for index, (uses, parts) in enumerate(zip(groups, histograms, strict=True)):
        values, exposure = _sum_by_value(*np.hstack(parts))
        cuts = _list_candidate_cuts(uses, values, exposure, widths[index])
        ends = [*(use.factor.value_range or () for use in uses if use.factor)]
        ends += [(lows[index], highs[index])] * bool(len(values))
        template = replace(
            templates[index],
            value_range=(float(np.min(ends or 0)), float(np.max(ends or 0))),
            is_whole=bool(ranges[:, index, 2].all()),
        )
        factor = make_number_factor(template, cuts)
        factor = replace(factor, reference=_map_reference(uses, factor))
        axes.append(Axis(factor, np.arange(len(factor.levels)), len(cuts) + 1))
    return axes


def _make_template(uses: Sequence[_Use]) -> Factor:
    """A factor without levels, which has the special and missing values of all the uses."""
    sources = [use.factor or use.rating for use in uses]
    readers = [source for source in sources if isinstance(source, Factor | Curve)]
    return Factor(
        uses[0].variable,
        (),
        is_ordered=True,
        has_missing=any(reader.has_missing for reader in readers),
        special=tuple(sorted({value for reader in readers for value in reader.special})),
    )


def _map_reference(uses: Sequence[_Use], factor: Factor) -> int:
    """The level of `factor` in which the first reference level among `uses` begins."""
    for source in (use.factor for use in uses if use.factor and use.factor.cuts):
        if source.reference >= source.chain_size:
            return factor.find(source.levels[source.reference])
        if source.reference != NO_REFERENCE:
            start = (-np.inf, *(source.cuts or ()))[source.reference]
            return int(np.searchsorted(factor.starts, start, "right"))
    return NO_REFERENCE


def _list_candidate_cuts(
    uses: Sequence[_Use], values: Floats, exposure: Floats, width: float
) -> Floats:
    """Round numbers near those at which any rating changes. A user's round edges stay."""
    exact, approximate = [np.zeros(0)], [np.zeros(0)]
    for use in uses:
        if use.factor is None:
            approximate.append(values)
            continue
        cuts = np.array(use.factor.cuts, float)
        is_listed = use.factor.is_banded and len(cuts) <= _MAX_LISTED_CUTS and is_round(cuts).all()
        is_step = np.diff(use.get_level_keys()[: len(cuts) + 1]) != 0
        (exact if is_listed else approximate).append(cuts[is_step])
    rounded = round_cuts(np.unique(np.concatenate(approximate)), values, exposure, width)
    return np.unique(np.concatenate([rounded, *exact]))


def _read_numbers(rows: ScoredRows, template: Factor) -> tuple[Floats, Floats]:
    """The distinct values other than special and missing ones, and their exposure."""
    column = rows.evaluator.read_column(template.variable)
    numbers = column.read_distinct_numbers()
    codes = column.distinct[0].astype(np.int64) + 1
    exposure = np.bincount(codes, rows.exposure, len(numbers) + 1)[1:]
    is_ordinary = (exposure > 0) & (find_special(numbers, template.special) < 0)
    return numbers[is_ordinary], exposure[is_ordinary].astype(float)


def _find_ranges(rows: ScoredRows, templates: Sequence[Factor]) -> list[tuple[float, float, bool]]:
    """Each number's minimum and maximum, and whether it is whole."""
    columns = (_read_numbers(rows, template)[0] for template in templates)
    return [(x.min(initial=np.inf), x.max(initial=-np.inf), not (x % 1).any()) for x in columns]


def _count_numbers(rows: ScoredRows, templates: Sequence[Factor], widths: Floats) -> list[Floats]:
    histograms = []
    for template, width in zip(templates, widths, strict=True):
        numbers, exposure = _read_numbers(rows, template)
        histograms.append(_sum_by_value(quantize_numbers(numbers, width), exposure))
    return histograms


def _sum_by_value(numbers: Floats, exposure: Floats) -> Floats:
    values, indices = np.unique(numbers, return_inverse=True)
    return np.array([values, np.bincount(indices, exposure)])
