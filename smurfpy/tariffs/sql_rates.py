"""A tariff's rate as one SQL expression, which is NULL for a row that has no price."""

import ast
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import cast

import numpy as np
from sqlglot import exp

from smurfpy.arrays import Floats
from smurfpy.data.column import to_label
from smurfpy.design.factors import Factor
from smurfpy.design.special import list_representations
from smurfpy.exceptions import InputError, format_values
from smurfpy.formula.functions import split_label
from smurfpy.formula.policies import get_action
from smurfpy.formula.variables import Variable
from smurfpy.tariffs.fallbacks import has_other_level
from smurfpy.tariffs.rating import OTHER_LEVEL, Curve, Rating, Slopes, Steps
from smurfpy.tariffs.row_schema import RowSchema
from smurfpy.tariffs.sql_expressions import ExpressionTranslator, Operand, format_intervals
from smurfpy.tariffs.sql_syntax import (
    MIN_EXPONENT,
    Branch,
    Node,
    Syntax,
    cast_to_double,
    combine_nodes,
    compare_number,
    is_null,
    make_case,
    make_number,
    negate_condition,
)

# Libraries differ in the last bits of LN, EXP and POWER, and a cut is often a value in the data.
_CUT_MARGIN = 1e-14

type _Key = tuple[object, ...]  # a label for each operand


class RateBuilder:
    """Builds one tariff's expression, and collects the conditions for a row to have a price."""

    def __init__(self, schema: RowSchema, dialect: str) -> None:
        self.schema, self.syntax = schema, Syntax(dialect)
        self.conditions: dict[Node, None] = {}

    def build_rate(self, constants: Sequence[float], ratings: Sequence[Rating]) -> Node:
        """The product of `constants` and the relativities, or its probability under the logit."""
        multipliers = [cast_to_double(make_number(constant)) for constant in constants]
        exponents, max_exponent = self._read_offset(), np.abs(np.log(constants)).sum()
        for rating in ratings:
            max_exponent += np.abs(rating.values).max()
            match rating:
                case Steps():
                    multipliers.append(self._build_lookup(rating.factors, rating.relativities))
                case Slopes():
                    exponents += self._build_slopes(rating)
                case Curve():
                    exponents.append(self._build_curve(rating))
        has_log_link = self.schema.family.has_log_link
        if has_log_link and not exponents and max_exponent < -MIN_EXPONENT:
            rate = combine_nodes(exp.Mul, *multipliers)
        else:
            logarithms = (exp.Ln(this=multiplier) for multiplier in multipliers)
            predictor = combine_nodes(exp.Add, *logarithms, *exponents)
            invert_link = self.syntax.compute_exponential if has_log_link else self._invert_logit
            rate = invert_link(predictor)
        if not self.conditions:
            return rate
        return make_case([(combine_nodes(exp.And, *self.conditions), rate)])

    def _invert_logit(self, predictor: Node) -> Node:
        one, clipped = make_number(1), self.syntax.clip_exponent(exp.Neg(this=predictor), 708)
        probability = combine_nodes(
            exp.Div, one, combine_nodes(exp.Add, one, exp.Exp(this=clipped))
        )
        return make_case([(negate_condition(is_null(predictor)), probability)])

    def _read_offset(self) -> list[Node]:
        if "offset" not in self.schema.inputs:
            return []
        if (column := self.schema.inputs["offset"]) is None:
            raise InputError(
                "to_sql() needs the offset's column, but the model was fitted with an array. Add "
                "the offset to the data, and pass that column's name as offset=."
            )
        return self._read_numbers(Variable(column, (column,)))

    def _require(self, *conditions: Node) -> None:
        self.conditions |= dict.fromkeys(conditions)

    def _read_operands(self, variable: Variable) -> tuple[list[Operand], bool]:
        """The variable's operands, and whether they are exact. A column may still be missing."""
        if variable.code is None:
            return [Operand(self.syntax.make_column(c), "number") for c in variable.columns], True
        translator = ExpressionTranslator(variable, self.syntax)
        operands = translator.translate_code(variable.code)
        if variable.is_joined:  # a missing part is the Missing level, or else an unseen one
            return operands, translator.is_exact
        self._require(*translator.build_column_conditions())
        for operand in operands:
            is_number = operand.kind == "number"
            is_present = negate_condition(is_null(operand.to_comparable()))
            self._require(self.syntax.is_finite(operand.node) if is_number else is_present)
        for code, levels in variable.text_levels.items():
            node = translator.translate_code(code)[0].node
            self._require_known_labels(variable.with_code(code), node, levels)
        return operands, translator.is_exact

    def _read_numbers(self, variable: Variable) -> list[Node]:
        operands = self._read_operands(variable)[0]
        if variable.code is None:
            self._require(*(self.syntax.is_finite(operand.node) for operand in operands))
        return [operand.to_number() for operand in operands]

    def _build_slopes(self, rating: Slopes) -> list[Node]:
        effect, terms = rating.effect, []
        slopes = (rating.values / rating.units).reshape(-1, len(effect.means))
        columns = product(*map(self._read_numbers, effect.variables))
        for numbers, mean, column_slopes in zip(columns, effect.means, slopes.T, strict=True):
            number = combine_nodes(exp.Mul, *numbers)
            if effect.by is None and mean:
                number = combine_nodes(exp.Sub, number, make_number(mean))
            if column_slopes.any():
                slope = self._build_lookup(effect.by.factors if effect.by else (), column_slopes)
                terms.append(combine_nodes(exp.Mul, slope, number))
        return terms

    def _build_curve(self, rating: Curve) -> Node:
        """The log of the relativity."""
        knots, values = rating.knots, rating.values
        operand, branches = self._read_operands(rating.variable)[0][0], []
        number = operand.to_number()
        fill = make_number(np.interp(rating.fill_value, knots, values))
        if rating.has_missing:
            branches.append((self.syntax.is_missing_number(operand.node), fill))
        else:
            self._require(self.syntax.is_finite(operand.to_comparable()))
        if rating.special:
            special = list_representations(rating.special)
            branches.append((self.syntax.match_labels(number, special), fill))
        branches.append((compare_number(exp.LT, number, knots[0]), make_number(values[0])))
        for low, high, value, slope in zip(knots, knots[1:], values, rating.slopes, strict=False):
            distance = combine_nodes(exp.Sub, number, make_number(low))
            rise = combine_nodes(exp.Mul, make_number(slope), distance)
            result = combine_nodes(exp.Add, make_number(value), rise)
            branches.append((compare_number(exp.LT, number, high), result))
        return make_case(branches, make_number(values[-1]))

    def _build_lookup(self, factors: Sequence[Factor], values: Floats) -> Node:
        """The entry of `values` for each row's cell: one CASE inside another for each factor."""
        readings = [self._read_operands(factor.variable) for factor in factors]

        def build_axis(axis: int, table: Floats) -> Node:
            if axis == len(factors):
                return make_number(table.item())
            factor, (operands, is_exact) = factors[axis], readings[axis]
            rows = table.reshape(len(factor.levels), -1)
            distinct, codes = np.unique(rows, axis=0, return_inverse=True)
            nodes = [build_axis(axis + 1, row) for row in distinct]
            results = [nodes[code] for code in codes.ravel().tolist()]
            if factor.cuts is None:
                return self._match_levels(factor, operands, results)
            return self._match_ranges(factor, operands[0], is_exact, results)

        return cast_to_double(build_axis(0, values))

    def _match_ranges(
        self, factor: Factor, operand: Operand, is_exact: bool, results: Sequence[Node]
    ) -> Node:
        """`results` has a node for each level, and the same object for equal results."""
        number, branches, size = operand.to_number(), [], factor.chain_size
        if _needs_widening(factor, factor.starts.tolist()):
            number = self.syntax.widen_column(operand.node)
        if factor.has_missing:
            branches.append((self.syntax.is_missing_number(operand.to_comparable()), results[-1]))
        else:
            self._require(self.syntax.is_finite(operand.to_comparable()))
        for value, result in zip(factor.special, results[size:], strict=False):
            branches.append(
                (self.syntax.match_labels(number, list_representations([value])), result)
            )
        starts = factor.starts
        if not is_exact:
            starts = starts - _CUT_MARGIN * np.maximum(
                np.abs(starts), np.median(np.abs([0, *starts]))
            )
        branches += [
            (compare_number(exp.LT, number, start), results[index])
            for index, start in enumerate(starts.tolist())
            if results[index] is not results[index + 1]
        ]
        return make_case(branches, results[size - 1])

    def _match_levels(
        self, factor: Factor, operands: Sequence[Operand], results: Sequence[Node]
    ) -> Node:
        """As `_match_ranges`, for labels."""
        labels = format_intervals(factor.levels[: len(factor.levels) - factor.has_missing])
        result_of = dict(zip(labels, results, strict=False))
        has_other = has_other_level(factor)
        default = results[factor.reference] if has_other else None
        if has_other:
            result_of.pop(OTHER_LEVEL, None)
        nodes, branches = [operand.to_comparable() for operand in operands], []
        if factor.variable.is_joined:
            if factor.has_missing:
                absent = [
                    self.syntax.is_missing_number(node)
                    if operand.kind == "number"
                    else is_null(node)
                    for operand, node in zip(operands, nodes, strict=True)
                ]
                branches.append((combine_nodes(exp.Or, *absent), results[-1]))
            keys = [_split_label(str(label), operands, factor.name) for label in result_of]
            if has_other:
                self._require_known_parts(factor.variable, nodes, keys, [c for c, _ in branches])
        else:
            keys = [(label,) for label in result_of]
            is_text = _validate_label_types(factor.name, list(result_of))
            if factor.variable.code is None and any(type(label) is bool for label in result_of):
                nodes = [self.syntax.read_flag(nodes[0])]
            if factor.has_missing:
                is_missing: Callable[[Node], Node] = (
                    is_null if is_text else self.syntax.is_missing_number
                )
                branches.append((is_missing(nodes[0]), results[-1]))
            if _needs_widening(factor, labels):
                nodes = [self.syntax.widen_column(nodes[0])]
        table = dict(zip(keys, result_of.values(), strict=True))
        return make_case(branches + self._match_keys(nodes, table, default), default)

    def _require_known_parts(
        self,
        variable: Variable,
        nodes: Sequence[Node],
        keys: Sequence[_Key],
        exemptions: Sequence[Node],
    ) -> None:
        """In ``a:b``, an entry for one column in `unseen` accepts no new value of the other."""
        call = cast(ast.Call, ast.parse(str(variable.code), mode="eval").body)
        for argument, node, labels in zip(call.args, nodes, zip(*keys, strict=True), strict=True):
            self._require_known_labels(
                variable.with_code(ast.unparse(argument)), node, labels, exemptions
            )

    def _require_known_labels(
        self, part: Variable, node: Node, labels: Sequence[object], exemptions: Sequence[Node] = ()
    ) -> None:
        if get_action(self.schema.unseen, part.columns) in ("raise", "nan"):
            is_known = self.syntax.match_labels(node, list(dict.fromkeys(labels)))
            self._require(combine_nodes(exp.Or, is_known, *exemptions))

    def _match_keys(
        self, nodes: Sequence[Node], table: Mapping[_Key, Node], default: Node | None
    ) -> list[Branch]:
        """Branches on the first of `nodes`, whose results branch on the others."""
        subtables: dict[object, dict[_Key, Node]] = {}
        for key, result in table.items():
            if result is not default:
                subtables.setdefault(key[0], {})[key[1:]] = result
        groups: dict[int, tuple[Node, list[object]]] = {}
        for label, subtable in subtables.items():
            result = (
                make_case(self._match_keys(nodes[1:], subtable, default), default)
                if len(nodes) > 1
                else subtable[()]
            )
            groups.setdefault(id(result), (result, []))[1].append(label)
        return [(self.syntax.match_labels(nodes[0], ls), result) for result, ls in groups.values()]


def sum_rates(rates: Sequence[Node], covers: Sequence[str | None], dialect: str) -> Node:
    """A rate whose cover column is 0 adds 0, even where it is NULL."""
    syntax, terms = Syntax(dialect), []
    for rate, cover in zip(rates, covers, strict=True):
        if cover is not None:
            flag = syntax.read_flag(syntax.make_column(cover))
            results = enumerate([make_number(0), rate])
            rate = make_case((syntax.match_labels(flag, [i]), result) for i, result in results)
        terms.append(rate)
    return combine_nodes(exp.Add, *terms)


def _needs_widening(factor: Factor, values: Sequence[object]) -> bool:
    """Whether a float32 column could fall on the wrong side of one of these cuts or labels."""
    is_fraction = (isinstance(value, float) and value % 0.25 for value in values)
    return factor.variable.code is None and any(is_fraction)


def _validate_label_types(name: str, labels: Sequence[object]) -> bool:
    """Whether the labels are text. A database column has one type."""
    texts = [label for label in labels if isinstance(label, str)]
    if 0 < len(texts) < len(labels):
        others = (label for label in labels if not isinstance(label, str))
        raise InputError(
            f"to_sql() needs levels of one type, but {name!r} has text, {format_values(texts)}, "
            f"and other values, {format_values(others)}. Convert the column with .astype(str)."
        )
    return len(texts) == len(labels)


def _split_label(label: str, operands: Sequence[Operand], name: str) -> _Key:
    """The values that `join_labels` joined. Engines differ in how they print numbers."""
    parts = [re.sub(r"(?s)\\(.)", r"\1", part) for part in split_label(label)]
    try:
        return tuple(
            part if operand.kind == "text" else _parse_number(part)
            for part, operand in zip(parts, operands, strict=True)
        )
    except ValueError:
        raise InputError(
            f"to_sql() cannot split the level {label!r} of {name!r} into a value for each column. "
            "Give each of those columns one type, text or numbers."
        ) from None


def _parse_number(text: str) -> object:
    if text in ("False", "True"):
        return text == "True"
    return int(text) if text.lstrip("-").isdecimal() else to_label(float(text))
