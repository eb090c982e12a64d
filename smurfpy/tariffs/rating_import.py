"""Build one rating from the rules of a factor."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import count, pairwise, takewhile
from math import prod

import numpy as np

from smurfpy import limits
from smurfpy.arrays import Floats, Ints
from smurfpy.data.column import to_label
from smurfpy.design.effects import NumericEffect
from smurfpy.design.factors import MISSING_LABEL, NO_REFERENCE, Factor
from smurfpy.estimation.bands import format_cells, format_interval
from smurfpy.formula.variables import Variable
from smurfpy.tariffs.definitions import find_definition, parse_definition
from smurfpy.tariffs.metadata import AxisMetadata, FactorMetadata
from smurfpy.tariffs.rating import (
    OTHER_LEVEL,
    Curve,
    Rating,
    Slopes,
    Steps,
    make_cell_effect,
    renumber_keys,
)
from smurfpy.tariffs.readers import Rule, is_unconditional

_MATCHES = ("range", "level", "special", "missing", "other")
_TOLERANCE = 1e-9  # between logs that should be equal; spreadsheets keep 15 digits
_DEFAULT_DISTANCE = 100  # in units, for the decimals that a rounded slope keeps
_UNIT = re.compile(r"per ([\d.]+(e[-+]\d+)?)$")
_CANONICAL_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?(e[-+]\d+)?")
_BOOLEANS = {"true": True, "false": False}

type _Span = tuple[int, int]  # a rule's first level, and one more than its last


class RatingImporter:
    def __init__(self, rules: Sequence[Rule], metadata: FactorMetadata) -> None:
        self.rules, self.metadata, self.name = rules, metadata, metadata.name
        self.definitions = [
            line
            for r in rules
            if "definition" in r.cells
            for line in r.get_text("definition").split("\n")
        ]

    def build_rating(self) -> Rating:
        for rule in filter(is_unconditional, self.rules):
            raise rule.make_error(f"this rule of {self.name!r} needs a level, or low and high.")
        values = np.log([rule.read_relativity() for rule in self.rules])
        if not any("number" in rule.cells for rule in self.rules):
            return self._build_steps(values)
        is_curve = any(_read_match(rule, "") == "range" for rule in self.rules)
        return self._build_curve(values) if is_curve else self._build_slopes(values)

    def _build_steps(self, values: Floats) -> Steps:
        factors, owners = self._assign_cells(np.zeros(len(values), int), 1)
        labels = [rule.get_text("band") or f"\0{index}" for index, rule in enumerate(self.rules)]
        bands = renumber_keys(np.unique(labels, return_inverse=True)[1][owners], values[owners])
        has_reference = all(factor.reference != NO_REFERENCE for factor in factors)
        unseen_value = None if has_reference else self.metadata.unseen_value
        base = int(np.abs(values[owners]).argmin())
        return Steps(self.name, values[owners], None, factors, bands, base, unseen_value)

    def _build_slopes(self, values: Floats) -> Slopes:
        rules, metadata = self.rules, self.metadata
        for rule in (rule for rule in rules if "number" not in rule.cells):
            raise rule.make_error(f"number is empty, but other rules of {self.name!r} have one.")
        numbers = [rule.get_text("number") for rule in rules]
        columns = list(metadata.columns if metadata.numbers else dict.fromkeys(numbers))
        variables = self._find_slope_variables(columns)
        indices = {name: index for index, name in enumerate(columns)}
        for rule in (
            rule for rule, name in zip(rules, numbers, strict=True) if name not in indices
        ):
            raise rule.make_error(f"{rule.get_text('number')!r} is not a number of {self.name!r}.")
        factors, owners = self._assign_cells(np.array([indices[n] for n in numbers]), len(columns))
        matches = (_UNIT.search(rule.get_text("band")) for rule in rules)
        units = np.array([float(match[1]) if match else 1.0 for match in matches])
        means = np.zeros(len(columns))
        for index, (rule, unit) in enumerate(zip(rules, units, strict=True)):
            change = rule.read_number("slope", values[index] / unit) * unit
            _validate_slope(rule, change - values[index], f"per {unit:g}")
            if abs(change - values[index]) > 4e-16 * abs(change):  # the slope has more digits
                values[index] = change
            means[indices[numbers[index]]] = mean = rule.read_number("origin", unit) - unit
            if factors and mean:
                raise rule.make_error(f"origin must be {unit:g} in a slope that has a condition.")
        by = make_cell_effect(self.name, factors) if factors else None
        names = ("",) * len(owners) if by else tuple(columns)
        known = dict(zip(metadata.columns, metadata.distances, strict=False))
        distances = [known.get(numbers[i], _DEFAULT_DISTANCE * units[i]) for i in owners]
        effect = NumericEffect(self.name, names, variables, means, by)
        return Slopes(
            self.name,
            values[owners],
            None,
            effect,
            tuple(columns),
            units[owners],
            np.array(distances),
        )

    def _find_slope_variables(self, columns: list[str]) -> tuple[Variable, ...]:
        """Without metadata, `columns` is sorted into the order in which they give the numbers."""
        if self.metadata.numbers:
            return tuple(map(self._find_variable, self.metadata.numbers))
        is_plain = not self.definitions and not any(":" in name for name in columns)
        if is_plain or self.metadata.columns:
            return (Variable(self.name if len(columns) > 1 else columns[0], tuple(columns)),)
        columns.sort(key=lambda name: list(map(int, re.findall(r"\[(\d+)\](?=:|$)", name))))
        parts = re.split(r":(?![^(\[]*[)\]])", columns[0])
        return tuple(self._find_variable(re.sub(r"(?<=\))\[\w+\]$", "", part)) for part in parts)

    def _build_curve(self, values: Floats) -> Curve:
        matches = [_read_match(rule, "") for rule in self.rules]
        (factor,), owners = self._assign_cells(np.zeros(len(values), int), 1, 1)
        pieces, knots = owners[: factor.chain_size], np.array(factor.cuts)
        if not len(knots) or "other" in matches:
            raise self.rules[0].make_error(f"the curve {self.name!r} needs ranges, and no 'other'.")
        ends = np.append(values[pieces[1:]], values[pieces[-1]])  # the value at each piece's end
        for index, low, width, end in zip(
            pieces, [knots[0], *knots], [1, *np.diff(knots), 1], ends, strict=True
        ):
            rule = self.rules[index]
            if rule.get_text("number") != self._get_variable_name(rule, ""):
                raise rule.make_error("number must be the variable in every range of a curve.")
            is_outer = index in (pieces[0], pieces[-1])
            slope = rule.read_number("slope", (end - values[index]) / width)
            if is_outer and (slope or abs(end - values[index]) > _TOLERANCE):
                raise rule.make_error(
                    "a curve is flat beyond its ends, so this rule needs slope 0 and the "
                    "relativity at the nearest end."
                )
            _validate_slope(rule, values[index] + slope * width - end, "and the next one")
            if slope and "slope" in rule.cells and rule.read_number("origin", low) != low:
                raise rule.make_error(f"origin must equal low, {low:g}, or be empty.")
        curve = Curve(self.name, values[pieces[1:]], None, factor.variable, knots)
        fill_value = None
        for index in owners[factor.chain_size :]:
            rule = self.rules[index]
            fill_value = rule.read_number("origin") if fill_value is None else fill_value
            expected = np.interp(fill_value, knots, curve.values)
            if abs(values[index] - expected) > _TOLERANCE:
                raise rule.make_error(
                    f"relativity must be the curve's at origin, {np.exp(expected):.15g}. Price "
                    "this value in a factor of its own."
                )
        return replace(
            curve,
            base=float(knots[np.abs(curve.values).argmin()]),
            special=factor.special,
            has_missing=factor.has_missing,
            fill_value=fill_value or 0.0,
        )

    def _assign_cells(
        self, columns: Ints, column_count: int, max_axes: int = 32
    ) -> tuple[tuple[Factor, ...], Ints]:
        """The factors, and the index of the one rule for each cell and column."""
        candidates = ("" if number == 1 else f"_{number}" for number in count(1))
        suffixes = list(takewhile(lambda s: any(_read_match(r, s) for r in self.rules), candidates))
        if len(suffixes) > max_axes:
            raise self.rules[0].make_error(f"{self.name!r} has conditions on too many variables.")
        axes = [self._build_axis(suffix) for suffix in suffixes]
        factors = tuple(factor for factor, _ in axes)
        shape = [len(factor.levels) for factor in factors]
        limits.validate_limit(limits.MAX_COLUMNS * 10, prod(shape), f"Cells of {self.name}")
        owners = np.full((*shape, column_count), -1)
        for index, rule in enumerate(self.rules):
            box = owners[
                (
                    *(slice(*spans[index]) for _, spans in axes),
                    slice(columns[index], columns[index] + 1),
                )
            ]
            if (other := box.max()) >= 0:
                is_range = any(_read_match(rule, suffix) == "range" for suffix in suffixes)
                problem = "overlaps" if is_range else "repeats the level of"
                raise rule.make_error(
                    f"this rule of {self.name!r} {problem} {self.rules[other].location}."
                )
            box[...] = index
        owners = owners.ravel()
        if len(gaps := np.flatnonzero(owners < 0)):
            cell = gaps[:1] // column_count
            label = (
                format_cells(make_cell_effect(self.name, factors), cell) if factors else "a number"
            )
            covered = np.flatnonzero(owners >= 0)
            nearest = self.rules[owners[covered[np.abs(covered - gaps[0]).argmin()]]]
            raise nearest.make_error(
                f"{self.name!r} has a gap beside this rule: no rule covers {label}. A range "
                "includes low but not high, and the outermost bounds must be empty."
            )
        return factors, owners

    def _get_variable_name(self, rule: Rule, suffix: str) -> str:
        return rule.get_text("variable" + suffix) or ("" if suffix else self.metadata.label)

    def _build_axis(self, suffix: str) -> tuple[Factor, list[_Span]]:
        rules, name = self.rules, self._get_variable_name(self.rules[0], suffix)
        matches = [_read_match(rule, suffix) for rule in rules]
        is_numeric = "range" in matches
        for rule, match in zip(rules, matches, strict=True):
            if not (name and match) or self._get_variable_name(rule, suffix) != name:
                raise rule.make_error(
                    f"every rule of {self.name!r} needs a condition on the same "
                    f"variable{suffix}, {name!r}."
                )
            if match == ("level" if is_numeric else "special"):
                raise rule.make_error(
                    f"{name!r} cannot have both levels and ranges; match is {match!r}."
                )
        stored = self.metadata.axes.get(name)
        build = self._build_number_axis if is_numeric else self._build_label_axis
        factor, spans = build(self._find_variable(name), matches, suffix, stored)
        levels, reference = list(factor.levels), factor.reference
        last = "missing" if "missing" in matches else "other"
        codes = {}
        if "other" in matches and not (is_numeric and last == "missing"):
            reference = codes["other"] = len(levels)
            levels.append(OTHER_LEVEL)
        if last == "missing":
            codes.setdefault("other", len(levels))
            codes["missing"], label = len(levels), MISSING_LABEL
            while label in levels:
                label += " (NaN)"
            levels.append(label)
        has_missing = last == "missing" or (is_numeric and "other" in matches)
        factor = replace(factor, levels=tuple(levels), reference=reference, has_missing=has_missing)
        pairs = zip(spans, matches, strict=True)
        return factor, [span or (codes[match], codes[match] + 1) for span, match in pairs]

    def _build_number_axis(
        self, variable: Variable, matches: list[str], suffix: str, stored: AxisMetadata | None
    ) -> tuple[Factor, list[_Span | None]]:
        bounds, special = {}, {}
        for index, (rule, match) in enumerate(zip(self.rules, matches, strict=True)):
            if match == "special":
                special[index] = rule.read_number("level" + suffix)
            elif match == "range":
                low = rule.read_number("low" + suffix, -np.inf)
                if not low < (high := rule.read_number("high" + suffix, np.inf)):
                    raise rule.make_error(
                        f"low must be below high, which the range excludes, "
                        f"got {low:g} and {high:g}."
                    )
                bounds[index] = low, high
        edges = np.union1d(list(bounds.values()), [-np.inf, np.inf]).tolist()
        values, cuts = sorted(set(special.values())), tuple(edges[1:-1])
        code_of = {edge: code for code, edge in enumerate(edges)}
        spans: dict[int, _Span] = {i: (code_of[a], code_of[b]) for i, (a, b) in bounds.items()}
        for index, value in special.items():
            spans[index] = (code := len(cuts) + 1 + values.index(value)), code + 1
        ends = [None, *(str(to_label(cut)) for cut in cuts), None]
        levels = (*(format_interval(*pair) for pair in pairwise(ends)), *map(to_label, values))
        factor = Factor(
            variable, levels, NO_REFERENCE, cuts, None, True, True, special=tuple(values)
        )
        if stored and isinstance(stored.reference, int | float):
            factor = replace(
                factor, reference=int(np.searchsorted(cuts, stored.reference, "right"))
            )
        if stored:
            factor = replace(factor, value_range=stored.value_range, is_whole=stored.is_whole)
        return factor, [spans.get(index) for index in range(len(matches))]

    def _build_label_axis(
        self, variable: Variable, matches: list[str], suffix: str, stored: AxisMetadata | None
    ) -> tuple[Factor, list[_Span | None]]:
        rules = {i: rule for i, rule in enumerate(self.rules) if matches[i] == "level"}
        column = "level" + suffix
        for rule in (rule for rule in rules.values() if column not in rule.cells):
            if not (stored and stored.is_text):  # an export writes the level "" as an empty cell
                raise rule.make_error(f"{column} is empty.")
        labels: list[Hashable] = [to_label(rule.cells.get(column, "")) for rule in rules.values()]
        if stored and stored.is_text:
            labels = list(map(str, labels))
        elif stored:
            literals = {str(value): value for value in stored.literals or ()}
            labels = [literals.get(str(label), _parse_label(label)) for label in labels]
        elif self.rules[0].decimal:  # CSV has no types, so "75" is text if "2A" is a level too
            parsed = list(map(_parse_label, labels))
            labels = labels if any(isinstance(label, str) for label in parsed) else parsed
        code_of = {label: code for code, label in enumerate(dict.fromkeys(labels))}
        spans = {i: (code_of[v], code_of[v] + 1) for i, v in zip(rules, labels, strict=True)}
        texts = {str(label): code for label, code in code_of.items()}
        reference = texts.get(str(stored.reference), NO_REFERENCE) if stored else NO_REFERENCE
        is_ordered = bool(stored and stored.is_ordered) and "other" not in matches
        factor = Factor(variable, tuple(code_of), reference, is_ordered=is_ordered)
        return factor, [spans.get(index) for index in range(len(matches))]

    def _find_variable(self, name: str) -> Variable:
        if variable := self.metadata.variables.get(name):
            return variable
        if (definition := find_definition(name, self.definitions)) is None:
            return Variable(name, (name,))
        try:
            return parse_definition(name, definition)
        except ValueError as error:
            raise self.rules[0].make_error(
                f"the definition of {name!r} cannot be used: {error}. Compute it as a column, name "
                "that column in the rules and clear the definition."
            ) from None


def _read_match(rule: Rule, suffix: str) -> str:
    """An empty cell is inferred from the others."""
    cells = rule.cells
    if "match" + suffix not in cells:
        is_range = "low" + suffix in cells or "high" + suffix in cells
        return "range" if is_range else "level" * ("level" + suffix in cells)
    if (match := str(cells["match" + suffix]).strip().casefold()) not in _MATCHES:
        raise rule.make_error(f"match{suffix} must be one of {', '.join(_MATCHES)}, got {match!r}.")
    return match


def _parse_label(label: Hashable) -> Hashable:
    if not isinstance(label, str):
        return label
    if match := _CANONICAL_NUMBER.fullmatch(label):
        return to_label(float(label)) if match[2] or match[3] else int(label)
    return _BOOLEANS.get(label.casefold(), label)


def _validate_slope(rule: Rule, discrepancy: float, subject: str) -> None:
    if abs(discrepancy) > _TOLERANCE:
        raise rule.make_error(
            f"slope does not agree with this relativity {subject}. Clear the slope to have it "
            "computed from the relativities."
        )
