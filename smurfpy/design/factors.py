"""A variable read as levels: labels matched by value, or bands of a number."""

import ast
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, cast

import numpy as np
import pandas as pd

from smurfpy import limits
from smurfpy.arrays import Bools, Floats, Ints
from smurfpy.data.codes import get_code_dtype, recode
from smurfpy.data.column import MAX_EXACT_INTEGER, Column, is_number, to_label
from smurfpy.data.label_normalization import find_similar_levels, warn_of_blank_levels
from smurfpy.design.special import find_special
from smurfpy.exceptions import (
    DataError,
    DataWarning,
    FormulaError,
    format_count,
    format_values,
    suggest_match,
    validate_count,
    warn,
)
from smurfpy.formula.evaluator import Argument, TrainingEvaluator, VariableEvaluator
from smurfpy.formula.functions import split_label
from smurfpy.formula.operands import map_labels_to_codes
from smurfpy.formula.policies import get_action
from smurfpy.formula.variables import Variable

MAX_DISTINCT_NUMBERS = 256
MISSING_LABEL = "Missing"
# As a reference or a row's code: no level. `LevelEffect.encode` scores such rows.
NO_REFERENCE = -1


@dataclass(frozen=True)
class Factor:
    """
    Attributes
    ----------
    levels : the labels. A number has its `chain_size` bands or values first, and then a level
        for each of `special`. With `has_missing`, the last level stands for missing values.
    reference : the code of the level that scores unseen values, or -1 if there is none.
    cuts : for a number, where each level after the first begins. None for labels.
    value_range : a number's minimum and maximum training values.
    is_banded : whether a number's levels are ranges, not its distinct values.
    is_ordered : whether the levels have a natural order.
    is_whole : whether a number's training values were all integers.
    special : numbers that have their own levels, ``chain_size + index``. They are matched
        (`find_special`) before `cuts` apply, and take no part in `cuts` or `value_range`.
    average_weights : ``unseen="average"`` scores an unseen or missing value as the sum of the
        levels' effects times these weights. They are the levels' shares of the training
        exposure, or all 0 in a term with a prior, whose mean is 0. `Design.with_average_weights`
        sets them after a fit. With None, that action raises.
    """

    variable: Variable
    levels: tuple[Any, ...]
    reference: int = 0
    cuts: tuple[float, ...] | None = None
    value_range: tuple[float, float] | None = None
    is_banded: bool = False
    is_ordered: bool = False
    has_missing: bool = False
    is_whole: bool = False
    special: tuple[float, ...] = ()
    average_weights: tuple[float, ...] | None = field(default=None, compare=False, repr=False)

    @property
    def name(self) -> str:
        return self.variable.name

    @cached_property
    def _code_of(self) -> dict[Hashable, int]:
        return map_labels_to_codes(self.levels[: len(self.levels) - self.has_missing])

    @property
    def chain_size(self) -> int:
        """How many of the first levels are in order; the others stand apart."""
        if self.cuts is not None:
            return len(self.cuts) + 1
        return (len(self.levels) - self.has_missing) * self.is_ordered

    @cached_property
    def starts(self) -> Floats:
        """The cuts. A level such as 5/12 also takes itself as float32 or JSON round it down."""
        cuts = np.array(self.cuts or (), float)
        if self.is_banded or self.is_whole or not self.value_range:
            return cuts
        gaps = np.diff(cuts, prepend=self.value_range[0])
        is_long = np.array([cut != round(float(f"{cut:.6g}"), 10) for cut in cuts.tolist()])
        return cuts - is_long * np.minimum(1.2e-7 * np.abs(cuts) + 1e-10, gaps / 100)

    def _find_codes(self, values: Column) -> Ints:
        """The level of each distinct value, or -1."""
        matched_codes = np.array([self._code_of.get(value, -1) for value in values.labels], int)
        for index, value in enumerate(values.labels):
            if isinstance(value, int | float) and MAX_EXACT_INTEGER <= abs(value) < 1e300:
                code = self._code_of.get(float(value), -1)
                if code >= 0 and isinstance(self.levels[code], float) and matched_codes[index] < 0:
                    matched_codes[index] = code  # the training labels were rounded to float64
                elif code >= 0 and isinstance(value, float) and type(self.levels[code]) is int:
                    raise DataError(
                        f"{self.name!r} held integer labels in training, and now holds floats such "
                        f"as {value!r}, which are rounded from 2**53. Read it with dtype='Int64'."
                    )
        return matched_codes

    def encode(self, evaluator: VariableEvaluator) -> Ints:
        """Each row's level. That of an unseen value is NO_REFERENCE under "average"."""
        values = evaluator.read_column(self.variable)
        codes = values.distinct[0]
        if self.cuts is None:
            matched_codes = self._find_codes(values)
        else:
            numbers = values.read_distinct_numbers()
            matched_codes = np.searchsorted(self.starts, numbers, side="right")
            indices = find_special(numbers, self.special)
            matched_codes[indices >= 0] = self.chain_size + indices[indices >= 0]
            if not evaluator.quiet:
                ordinary = np.where(indices < 0, numbers, np.nan)
                warn_outside_range(self.name, self.value_range, ordinary, codes)
        lookup = np.append(matched_codes, len(self.levels) - 1 if self.has_missing else -1)
        levels = recode(codes, lookup.astype(get_code_dtype(len(self.levels))))
        if levels.min(initial=0) < 0:
            columns = self.variable.columns
            fallbacks = ["reference"] + ["average"] * (self.average_weights is not None)
            missing = (codes < 0) & (levels < 0)
            evaluator.reject_missing(self.name, missing, fallbacks, columns)
            for name in columns if self.variable.is_joined else ():  # each has its own policy
                is_absent = Column(name, evaluator.table.get_column(name)).find_missing()
                evaluator.reject_missing(name, missing & is_absent, fallbacks, [name])
            unseen = (levels < 0) & (codes >= 0)
            new = [values.labels[code] for code in pd.unique(codes[unseen])[:6]]
            nearest = suggest_match(new[0], self.levels[:2000]).rstrip("?") if new else ""
            problem = f"{self.name!r} has levels not seen in training, {format_values(new)}"
            hint = f" ({nearest.strip().replace('D', 'd', 1)}?)" if nearest else ""
            # A known level in another type is a fault in reading the data, not a new level.
            texts = set(map(str, self.levels)) if new else set()
            is_new = not any(str(value) in texts for value in new)
            hint += "" if is_new else " (the same as known levels but for their type: convert them)"
            evaluator.reject(unseen, f"{problem}{hint},", fallbacks * is_new, columns)
            self._reject_unnamed_parts(evaluator, values, unseen)
            is_average = get_action(evaluator.unseen, columns) == "average"
            levels[levels < 0] = NO_REFERENCE if is_average else self.reference
        return levels

    def _reject_unnamed_parts(
        self, evaluator: VariableEvaluator, values: Column, unseen: Bools
    ) -> None:
        """In ``a:b``, an entry for one column in `unseen` accepts no new value of the other."""
        tree = ast.parse(self.variable.code or "0", mode="eval").body
        if isinstance(evaluator.unseen, str) or not (self.variable.is_joined and unseen.any()):
            return
        levels, count = map(split_label, self.levels), len(cast("ast.Call", tree).args)
        # An imported tariff's fallback level has one part.
        known = zip(*(parts for parts in levels if len(parts) == count), strict=True)
        parts = list(map(split_label, values.labels))
        for index, (node, labels) in enumerate(
            zip(cast("ast.Call", tree).args, known, strict=True)
        ):
            columns, seen = self.variable.with_code(ast.unparse(node)).columns, set(labels)
            rows = (
                unseen & np.array([part[index] not in seen for part in parts])[values.distinct[0]]
            )
            new = format_values(
                dict.fromkeys(parts[c][index] for c in values.distinct[0][rows][:99])
            )
            problem = f"{columns[0]!r} has levels not seen in training, {new},"
            evaluator.reject(rows, problem, ("reference", "average"), columns)

    def find(self, level: object) -> int:
        """The code of a level given by its label, its printed form or a number in its band."""
        level = to_label(level)
        if is_number(level) and level in self.special:
            return self.chain_size + self.special.index(level)
        if self.is_banded and is_number(level):
            return int(np.searchsorted(self.cuts or (), level, side="right"))
        for code, known in enumerate(self.levels):
            if str(known) == str(level):
                return code
        raise FormulaError(
            f"{level!r} is not a level of {self.name!r}, which has {format_values(self.levels)}."
            f"{suggest_match(level, self.levels)}"
        )

    def with_reference(self, level: object) -> Factor:
        return self if level is None else replace(self, reference=self.find(level))


def warn_outside_range(
    name: str, value_range: tuple[float, float] | None, numbers: Floats, codes: Ints
) -> None:
    """Warn of values beyond the training range by more than a tenth of its width."""
    low, high = value_range or (-np.inf, np.inf)
    far = (numbers < low - (high - low) / 10) | (numbers > high + (high - low) / 10)
    if far.any() and len(far_codes := codes[np.append(far, False)[codes]]):
        examples = format_values(map(to_label, numbers[pd.unique(far_codes)]))
        warn(
            f"{name!r} is far outside its training range, {to_label(low)} to {to_label(high)}, in "
            f"{format_count(len(far_codes))}: {examples}. They are scored as its ends.",
            DataWarning,
        )


def fit_label_factor(
    argument: Argument,
    evaluator: TrainingEvaluator,
    named: Sequence[Hashable] = (),
    *,
    allows_numeric_text: bool = False,
) -> Factor:
    """A factor of labels. Levels in `named` count even if they have no rows."""
    values = evaluator.read_column(argument.variable)
    counts, has_missing = count_levels(argument.variable, evaluator)
    limits.validate_limit(
        limits.MAX_COLUMNS, int(np.count_nonzero(counts)), f"Levels of {values.name}"
    )
    if not (argument.forced or allows_numeric_text or len(named)):
        values.validate_not_numeric_text()
    seen = {value for value, count in zip(values.labels, counts, strict=True) if count}
    required = seen | set(named)
    numeric = all(map(is_number, required))
    banded = all(isinstance(value, pd.Interval) for value in required)
    if argument.levels is not None:
        try:
            levels = list(dict.fromkeys(map(to_label, argument.levels)))
        except TypeError:
            raise FormulaError(f"levels= in {values.name} must be a list of labels.") from None
        if omitted := required - set(levels):
            raise DataError(
                f"levels= in {values.name} leaves out {format_values(sorted(omitted, key=str))}."
            )
        levels = [level for level in levels if level in required]
    elif values.is_ordered or (values.kind == "category" and not (numeric or banded)):
        levels = [v for v in dict.fromkeys([*values.labels, *named]) if v in required]
    else:
        levels = (
            sorted(required) if numeric or banded else sorted(sorted(required, key=repr), key=str)
        )
    warn_of_blank_levels(values.name, levels)
    validate_spellings(argument, levels, named)
    reference = next((code for code, level in enumerate(levels) if level in seen), 0)
    is_ordered = (values.is_ordered or numeric or banded) and not argument.forced
    return _add_missing_level(
        Factor(argument.variable, tuple(levels), reference, is_ordered=is_ordered), has_missing
    )


def validate_spellings(
    argument: Argument, levels: Sequence[Hashable], named: Sequence[Hashable] = ()
) -> None:
    """C(x), or a graph that names each spelling, declares similar levels distinct."""
    name = argument.variable.name
    similar = [] if argument.allows_similar_levels else find_similar_levels(levels)
    if set(similar) <= set(named):
        return
    problem = (
        f"{name!r} has levels that differ only in case, spaces or type: "
        f"{format_values(similar, 8)}. Use .str.strip().str.lower() if they are the same"
    )
    if argument.forced:  # a discriminant's class labels, which C() cannot mark
        warn(f"{problem}. They are fitted as distinct levels.", DataWarning)
        return
    is_plain = argument.variable.code is not None or name.isidentifier()
    written = name if is_plain else f"`{name}`"
    raise DataError(f"{problem}. If they are distinct, write C({written}) or rename them.")


def fit_band_factor(
    argument: Argument,
    evaluator: TrainingEvaluator,
    bins: object = None,
    *,
    keeps_values: bool = False,
    special: tuple[float, ...] = (),
) -> Factor:
    """A factor of a number's distinct values, or of bands if those are many and not kept."""
    numbers, counts, has_missing = count_distinct_numbers(argument.variable, evaluator, special)
    _warn_of_absent_special(argument.variable, evaluator, special)
    value_range = float(numbers[0]), float(numbers[-1])
    if bins is None and (keeps_values or len(numbers) <= MAX_DISTINCT_NUMBERS):
        if (merged := numbers[1:][numbers[1:] == numbers[:-1]]).size:
            raise DataError(
                f"{argument.variable.name!r} has distinct integers near {merged[0]:.0f} that are "
                "equal as float64. Write C(x) or graph='all' if they are labels, or subtract a "
                "constant from the column."
            )
        cuts, levels = numbers[1:], [to_label(number) for number in numbers.tolist()]
    else:
        cuts = compute_band_cuts(numbers, counts, MAX_DISTINCT_NUMBERS if bins is None else bins)
        ends = map(to_label, [-np.inf, *cuts.tolist(), np.inf])
        levels = [f"[{low}, {high})" for low, high in pairwise(ends)]
    reference = int(np.searchsorted(cuts, value_range[0], side="right"))
    is_banded = isinstance(levels[0], str)
    factor = Factor(
        argument.variable,
        (*levels, *map(to_label, special)),
        reference,
        tuple(cuts.tolist()),
        value_range,
        is_banded,
        True,
        is_whole=not (numbers % 1).any(),
        special=special,
    )
    return _add_missing_level(factor, has_missing)


def _warn_of_absent_special(
    variable: Variable, evaluator: TrainingEvaluator, special: tuple[float, ...]
) -> None:
    if not special:
        return
    found = find_special(count_distinct_numbers(variable, evaluator)[0], special)
    if absent := [to_label(value) for index, value in enumerate(special) if index not in found]:
        warn(
            f"special= lists {format_values(absent)}, which {variable.name!r} has in no training "
            "row. Such a level has no estimate of its own: correct or remove the value.",
            DataWarning,
        )


def count_distinct_numbers(
    variable: Variable, evaluator: TrainingEvaluator, special: Sequence[float] = ()
) -> tuple[Floats, Floats, bool]:
    """The sorted values outside `special`, their row counts, and whether NaN has a level."""
    counts, has_missing = count_levels(variable, evaluator)
    numbers = evaluator.read_column(variable).read_distinct_numbers()
    counts = counts * (find_special(numbers, special) < 0)
    if not counts.any():
        raise DataError(
            f"Every value of {variable.name!r} is in special={list(map(to_label, special))}. "
            "Remove the option, or write C(x) for a column of codes."
        )
    order = np.flatnonzero(counts)[np.argsort(numbers[counts > 0])]
    return numbers[order], counts[order], has_missing


def compute_band_cuts(numbers: Floats, counts: Floats, bins: object) -> Floats:
    """Where each band after the first begins, from a count of quantile bands or from edges."""
    if not np.iterable(bins) or isinstance(bins, str):
        count = validate_count("bins", bins)
        limits.validate_limit(limits.MAX_BINS, count, "bins")
        below = (np.cumsum(counts) - counts) * count
        starts = np.searchsorted(below, np.arange(1, count) * counts.sum() * (1 - 1e-9))
        return numbers[np.unique(np.minimum(starts, len(numbers) - 1))][len(numbers) == 1 :]
    try:
        edges = np.array(bins, float)
    except TypeError, ValueError, OverflowError:
        edges = np.full(1, np.nan)
    if (
        edges.ndim != 1
        or np.isnan(edges).any()
        or not len(edges)
        or (edges[1:] <= edges[:-1]).any()
    ):
        raise FormulaError(f"bins must be a count or increasing edges, not {bins!r}.")
    limits.validate_limit(limits.MAX_BINS, len(edges), "bins")
    # An outer edge with no rows beyond it only marks the end of an open-ended band.
    is_cut: Bools = np.ones(len(edges), np.bool_)
    is_cut[0] &= edges[0] > numbers[0]
    is_cut[-1] &= edges[-1] <= numbers[-1]
    return edges[is_cut]


def count_levels(variable: Variable, evaluator: TrainingEvaluator) -> tuple[Floats, bool]:
    """The rows of each distinct value, and whether missing ones make a level."""
    values = evaluator.read_column(variable)
    counts = evaluator.count_values(values)
    if counts[-1] and not evaluator.has_missing_level(variable):
        evaluator.reject_missing(values.name, values.distinct[0] < 0, (), variable.columns)
    if not counts[:-1].any():
        raise DataError(f"{values.name!r} is missing in every row.")
    return counts[:-1], bool(counts[-1])


def _add_missing_level(factor: Factor, has_missing: bool) -> Factor:
    if not has_missing:
        return factor
    name = MISSING_LABEL
    while name in factor.levels:
        name += " (NaN)"
    return replace(factor, levels=(*factor.levels, name), has_missing=True)
