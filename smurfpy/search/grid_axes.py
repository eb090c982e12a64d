"""A model's variables as the axes of `fused(a, b)` grids, and the text of those terms."""

import ast
import keyword
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter

import numpy as np

from smurfpy import limits
from smurfpy.arrays import Floats, Ints
from smurfpy.data.column import Column, to_label
from smurfpy.design import graphs
from smurfpy.design.design import Design
from smurfpy.design.effects import CurveEffect, Effect, LevelEffect, NumericEffect
from smurfpy.design.factors import Factor, count_distinct_numbers, fit_band_factor
from smurfpy.design.sample import Sample
from smurfpy.design.specification import Specification
from smurfpy.design.terms import KINDS
from smurfpy.design.terms.term import Term
from smurfpy.exceptions import validate_choice
from smurfpy.formula.evaluator import Argument, TrainingEvaluator
from smurfpy.formula.parser import TermCall, parse_formula
from smurfpy.formula.variables import Environment, Variable
from smurfpy.penalties.priors import compute_graph_waves

MAX_PLAIN_LEVELS = 40  # an unordered factor with more is chained in order of its fitted effect
_MAX_VARIABLES = 100
_SMOOTH_SHAPES = 16
_QUOTED_OR_DOT = re.compile(r"""([`"']).*?\1|(?<![\w.])\.(?![\w.])""")


@dataclass(frozen=True, eq=False)
class Axis:
    """One variable as a grid would read it.

    Attributes
    ----------
    text : the variable in a formula; `options` hold the source of its ``bins=`` or ``graph=``.
    edges : between levels; None for all pairs.
    main : a term that keeps the main effect, if only a dot in the formula supplied it.
    """

    factor: Factor
    codes: Ints
    text: str
    options: Mapping[str, str]
    edges: Ints | None
    is_ranked: bool = False
    main: str = ""

    @property
    def size(self) -> int:
        return len(self.factor.levels)

    @property
    def column(self) -> str:
        """The variable's first column, as code names it."""
        return quote_name(self.factor.variable.columns[0])

    @cached_property
    def counts(self) -> Ints:
        return np.bincount(self.codes, minlength=self.size)

    @cached_property
    def shapes(self) -> Floats:
        """Levels by the shapes that an effect may take, the likeliest first and largest."""
        most_frequent = np.argsort(-self.counts, kind="stable")[:MAX_PLAIN_LEVELS]
        singles = np.equal.outer(np.arange(self.size), most_frequent).astype(float)
        if self.edges is None:
            return singles
        smooth = _compute_smooth_shapes(self.size, self.edges)
        return np.hstack([smooth[:, :4], singles]) if self.is_ranked else smooth


def format_grid_term(first: Axis, second: Axis) -> str:
    """The formula's text for the grid of two axes."""
    parts = [first.text, second.text]
    for key in ("bins", "graph"):
        pair = [axis.options.get(key) for axis in (first, second)]
        if any(pair):
            is_shared = pair[0] == pair[1] and str(pair[0]).isdigit()
            parts.append(f"{key}={pair[0]}" if is_shared else f"{key}=({pair[0]}, {pair[1]})")
    return " + ".join(filter(None, [first.main, second.main, f"fused({', '.join(parts)})"]))


def find_crossed_columns(design: Design) -> list[set[str]]:
    """For each effect, the columns that it already lets interact."""
    return [
        {name for source in _iterate_sources(effect) for name in _get_variable(source).columns}
        for _, effect, _ in design.effects
        if len(list(_iterate_sources(effect))) > 1
        and not (isinstance(effect, NumericEffect) and _is_block(effect.variables[0]))
    ]


class AxisCatalog:
    """The variables of a fit, each once, by name."""

    def __init__(self, specification: Specification, coefficients: Floats, sample: Sample):
        table = sample.table if sample.used is None else sample.table.take(sample.used)
        counts = np.concatenate(list(sample.rows.map(attrgetter("freq_weights"))))
        self.evaluator = TrainingEvaluator(table, Environment({}), counts, "level")
        self.evaluator.quiet = True
        self.calls, self.written = _parse_written_terms(specification)
        self.formula = specification.formula
        self._sources: dict[str, tuple[Term, Factor | Variable, Floats | None]] = {}
        self._axes: dict[tuple[str, int], Axis] = {}
        effects = specification.design.effects
        for term, effect, column_slice in sorted(effects, key=lambda e: not _is_one_factor(e[1])):
            values = None
            if isinstance(effect, LevelEffect) and _is_one_factor(effect):
                values = effect.coding @ coefficients[column_slice]
            for source in _iterate_sources(effect):
                if (
                    resolved := source
                    if isinstance(source, Factor)
                    else self._get_number_variable(source)
                ):
                    variable = _get_variable(resolved)
                    name = variable.name if variable.code else variable.columns[0]
                    self._sources.setdefault(name, (term, resolved, values))

    def select_names(self, among: str | Sequence[str] | None) -> list[str]:
        """The names that the user gave, or all."""
        known = list(self._sources)
        names = known if among is None else [among] if isinstance(among, str) else list(among)
        for name in names:
            validate_choice("among", name, known)
        limits.validate_limit(
            _MAX_VARIABLES, len(names), "Variables to pair", "Choose with among=."
        )
        return list(dict.fromkeys(names))

    def get(self, name: str, bins: int) -> Axis:
        """A number is cut into at most `bins` bands."""
        term, source, values = self._sources[name]
        is_labels = isinstance(source, Factor) and source.cuts is None
        key = name, 0 if is_labels else bins
        if key not in self._axes:
            axis = (
                self._make_label_axis(term, source, values)
                if isinstance(source, Factor) and is_labels
                else self._make_number_axis(source, bins)
            )
            self._axes[key] = replace(axis, main=self._format_main_effect(term, axis))
        return self._axes[key]

    def extend_formula(self, named: Iterable[Axis], terms: Iterable[str]) -> str | None:
        """The formula with terms that name these axes. A dot with no column left repeats one."""
        if self.formula is None or self.written is None:
            return None
        formula, main_effects = self.formula, [axis.text for axis in named if axis.main]
        columns = {_get_variable(source).columns[0] for _, source, _ in self._sources.values()}
        if main_effects and len(set(main_effects)) == len(columns - self.written):
            formula = _QUOTED_OR_DOT.sub(
                lambda match: match[0] if match[1] else main_effects[0], formula
            )
        return " + ".join([formula, *terms])

    def _get_number_variable(self, variable: Variable) -> Variable | None:
        """The column behind a transform such as ``bs(x)``, or else the transform itself."""
        name = variable.columns[0]
        if variable.code and len(variable.columns) == 1:
            column = Column(name, self.evaluator.table.get_column(name))
            if not column.is_date and column.kind == "number":
                return Variable(name, (name,))
        return variable if isinstance(self.evaluator.read(variable), Column) else None

    def _make_number_axis(self, source: Factor | Variable, bins: int) -> Axis:
        variable, options = _get_variable(source), {}
        if isinstance(source, Factor) and len(source.levels) <= bins and source.cuts:
            factor = source  # bands that the user specified
            if source.is_banded:
                options["bins"] = repr([to_label(cut) for cut in source.cuts])
        else:
            is_fine = len(count_distinct_numbers(variable, self.evaluator)[0]) > bins
            factor = fit_band_factor(
                Argument(variable, False), self.evaluator, bins if is_fine else None
            )
            options = {"bins": str(bins)} if is_fine else {}
        edges = graphs.make_chain_edges(len(factor.levels))
        return Axis(
            factor, factor.encode(self.evaluator), _format_variable(variable), options, edges
        )

    def _make_label_axis(self, term: Term, factor: Factor, values: Floats | None) -> Axis:
        factor = replace(factor, reference=max(factor.reference, 0))  # a grid has references
        variable, size = factor.variable, len(factor.levels)
        codes, text = factor.encode(self.evaluator), _format_variable(variable)
        is_forced = text.startswith("C(")
        if is_forced and not term.is_penalised:  # a grid takes no contrasts
            text = f"C({variable.code or quote_name(variable.columns[0])})"
        if term.get_level_graph() == "neighbours" and term.label in self.calls:
            options = {"graph": self.calls[term.label].options["graph"]}
            return Axis(factor, codes, text, options, term.neighbours())
        column = self.evaluator.read_column(variable)
        is_chain = not is_forced and (column.is_ordered or not isinstance(factor.levels[0], str))
        options = {}
        if size > 2 and is_chain != factor.is_ordered:
            options = {"graph": repr("chain" if factor.is_ordered else "all")}
        if factor.is_ordered or size <= MAX_PLAIN_LEVELS:
            edges = graphs.make_chain_edges(size) if factor.is_ordered else None
            return Axis(factor, codes, text, options, edges)
        known = size - factor.has_missing
        order = np.argsort(np.zeros(known) if values is None else values[:known], kind="stable")
        edges = np.append(order, np.arange(known, size))[graphs.make_chain_edges(size)]
        pairs = [(factor.levels[a], factor.levels[b]) for a, b in edges[: known - 1].tolist()]
        return Axis(factor, codes, text, {"graph": repr(pairs)}, edges, is_ranked=True)

    def _format_main_effect(self, term: Term, axis: Axis) -> str:
        """Naming a column takes it out of a dot, so its main effect must be written again."""
        if self.written is None or axis.factor.variable.columns[0] in self.written:
            return ""
        if term.label not in self.calls:
            return axis.text
        options = (f"{key}={source}" for key, source in self.calls[term.label].options.items())
        return f"{term.kind}({', '.join([axis.text, *options])})"


def _parse_written_terms(
    specification: Specification,
) -> tuple[dict[str, TermCall], set[str] | None]:
    """The formula's penalised terms, with options as source, and the names that it mentions."""
    if specification.formula is None:
        return {}, None
    parsed = parse_formula(specification.formula, KINDS, [""], ast.unparse)
    calls = [term for term in parsed.terms if isinstance(term, TermCall)]
    return {call.label: call for call in reversed(calls)}, set(parsed.get_names())


def _iterate_sources(effect: Effect) -> Iterator[Factor | Variable]:
    if isinstance(effect, LevelEffect):
        yield from effect.factors
    elif isinstance(effect, CurveEffect):
        yield effect.variable
    elif isinstance(effect, NumericEffect):
        for variable in effect.variables:
            if _is_block(variable):
                yield from (Variable(name, (name,)) for name in variable.columns)
            else:
                yield variable
        yield from effect.by.factors if effect.by else ()


def _is_block(variable: Variable) -> bool:
    return variable.code is None and len(variable.columns) > 1


def _is_one_factor(effect: Effect) -> bool:
    return isinstance(effect, LevelEffect) and len(effect.factors) == 1


def _get_variable(source: Factor | Variable) -> Variable:
    return source.variable if isinstance(source, Factor) else source


def _format_variable(variable: Variable) -> str:
    is_column = variable.code is None and variable.name == variable.columns[0]
    return quote_name(variable.name) if is_column else variable.name


def quote_name(name: str) -> str:
    if name.isascii() and name.isidentifier() and not keyword.iskeyword(name):
        return name
    return f"Q({name!r})" if "`" in name else f"`{name}`"


def _compute_smooth_shapes(size: int, edges: Ints) -> Floats:
    """The Laplacian's smoothest eigenvectors, scaled as a random walk on the graph is."""
    roughness, waves = compute_graph_waves(size, edges, _SMOOTH_SHAPES)
    shapes = waves / np.sqrt(roughness)
    return shapes * np.sqrt(size) / np.linalg.norm(shapes)
