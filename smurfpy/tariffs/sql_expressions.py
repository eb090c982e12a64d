"""Translate a formula's expression to SQL. A step whose result is not finite gives NULL."""

import ast
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from sqlglot import exp

from smurfpy.data.column import MAX_EXACT_INTEGER, is_number, to_label
from smurfpy.data.table import Table
from smurfpy.exceptions import InputError
from smurfpy.formula.parser import get_column_name
from smurfpy.formula.variables import Variable
from smurfpy.tariffs.sql_syntax import (
    MAX_EXPONENT,
    MIN_EXPONENT,
    Node,
    Syntax,
    call_function,
    cast_to_double,
    choose_value,
    combine_nodes,
    compare_number,
    is_null,
    make_case,
    make_number,
    negate_condition,
)

type Kind = Literal["number", "condition", "text"]

# Operators, numpy's functions and pandas' methods share these names.
_OPERATOR_NAMES: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
    ast.USub: "negative",
    ast.UAdd: "I",
    ast.Invert: "invert",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}
_COMPARISONS = {
    "eq": exp.EQ,
    "ne": exp.NEQ,
    "lt": exp.LT,
    "le": exp.LTE,
    "gt": exp.GT,
    "ge": exp.GTE,
}
_REFLECTIONS = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_ARITHMETIC = {"add": exp.Add, "subtract": exp.Sub, "multiply": exp.Mul}
_LOGIC = {
    **dict.fromkeys(("bitwise_and", "logical_and", "multiply"), exp.And),
    **dict.fromkeys(("bitwise_or", "logical_or", "add"), exp.Or),
}
_LOGARITHM_BASES = {"log": None, "log2": 2, "log10": 10}
_INEXACT = {*_LOGARITHM_BASES, "log1p", "exp", "exp2", "exp10", "power"}
_METHODS = {*_COMPARISONS, "abs", "astype", "between", "clip", "isin", "where"}
_CLIP_KEYWORDS = {"lower": 1, "a_min": 1, "min": 1, "upper": 2, "a_max": 2, "max": 2}


@dataclass(frozen=True)
class Operand:
    """A value that depends on the row. `order` holds the categories of an ordered column.

    A "number" that is a bare column may have any numeric type, and all others are doubles.
    """

    node: Node
    kind: Kind
    order: tuple[object, ...] = ()

    def to_number(self) -> Node:
        if self.kind == "text":
            raise NotImplementedError
        if self.kind == "condition":
            return cast_to_double(choose_value(self.node, make_number(1), make_number(0)))
        is_column = isinstance(self.node, exp.Column | exp.Var)
        return cast_to_double(self.node) if is_column else self.node

    def to_comparable(self) -> Node:
        """For equality with labels. Integer columns stay integers, which are exact."""
        return self.to_number() if self.kind == "condition" else self.node


class ExpressionTranslator:
    """The operands of one variable's code.

    Attributes
    ----------
    is_exact : whether every engine computes the operands so far to the same last bit as numpy.
    """

    def __init__(self, variable: Variable, syntax: Syntax) -> None:
        self.variable, self.syntax, self.is_exact = variable, syntax, True

    def translate_code(self, code: str) -> list[Operand]:
        """One operand, or one for each argument of an outermost ``join_labels``."""
        tree = ast.parse(code, mode="eval").body
        if isinstance(tree, ast.Call) and self._resolve_function(tree.func) == "join_labels":
            return [self._translate_operand(argument) for argument in tree.args]
        return [self._translate_operand(tree)]

    def build_column_conditions(self) -> list[Node]:
        """That each column of the code is present, with a value that its training type can hold."""
        conditions = []
        for name in self.variable.columns:
            column, trained = self._read_column(name), self.variable.types[name]
            if trained == "boolean" or isinstance(trained, tuple):
                labels = column.order or (0, 1)
                flag = self.syntax.read_flag(self.syntax.make_column(name))
                node = column.node if column.order else flag
                conditions.append(self.syntax.match_labels(node, format_intervals(labels)))
            elif column.kind == "text":
                conditions.append(negate_condition(is_null(column.node)))
            else:
                conditions.append(self.syntax.is_finite(self.syntax.make_column(name)))
            if trained == "integer":
                number = column.to_number()
                conditions.append(exp.EQ(this=number, expression=exp.Floor(this=number)))
        return conditions

    def _read_column(self, name: str) -> Operand:
        node, trained = self.syntax.make_column(name), self.variable.types[name]
        if isinstance(trained, tuple):
            return Operand(node, "number" if all(map(is_number, trained)) else "text", trained)
        if trained == "boolean":
            return Operand(self.syntax.match_labels(self.syntax.read_flag(node), [1]), "condition")
        if trained not in ("number", "integer", "text", "other"):
            raise self._make_error(f"the dates in {name!r}")
        if trained == "number":
            return Operand(self.syntax.widen_column(node), "number")
        return Operand(node, "text" if trained == "text" else "number")

    def _translate_operand(self, tree: ast.expr) -> Operand:
        if not isinstance(operand := self._translate(tree), Operand):
            raise self._make_error(_format_code(tree))
        return operand

    def _translate(self, tree: ast.expr) -> Any:
        """An `Operand`, or the Python value of a part that reads no column."""
        if isinstance(tree, ast.Call) and (name := get_column_name(tree)) is not None:
            return self._read_column(name)
        if not (part := self.variable.with_code(ast.unparse(tree))).columns:
            return to_label(part.run(Table.from_data({})))
        try:
            name, trees, keywords = self._parse_operation(tree)
            arguments = list(map(self._translate, trees))
            options = {str(keyword.arg): self._translate(keyword.value) for keyword in keywords}
            self.is_exact &= name not in _INEXACT
            return self._apply_operation(name, arguments, options)
        except NotImplementedError:
            raise self._make_error(_format_code(tree)) from None

    def _parse_operation(self, tree: ast.expr) -> tuple[str, list[ast.expr], list[ast.keyword]]:
        match tree:
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
                return _OPERATOR_NAMES.get(type(operator), ""), [left, right], []
            case ast.UnaryOp(unary, operand):
                return _OPERATOR_NAMES.get(type(unary), ""), [operand], []
            case ast.Call(function, arguments, keywords) if name := self._resolve_function(
                function
            ):
                return name, arguments, keywords
            case ast.Call(ast.Attribute(owner, "where"), [condition, other], []):
                return "where", [condition, owner, other], []
            case ast.Call(ast.Attribute(owner, name), arguments, keywords) if name in _METHODS:
                return name, [owner, *arguments], keywords
        raise NotImplementedError

    def _resolve_function(self, tree: ast.expr) -> str | None:
        """The name of a numpy function or a built-in transform. None for any other callable."""
        match tree:
            case ast.Name(name) if name not in self.variable.functions:
                return name
            case ast.Name(name):
                function = self.variable.functions[name]
            case ast.Attribute(ast.Name(module), name) if (
                self.variable.modules.get(module) == "numpy"
            ):
                function = getattr(np, name)
            case _:
                return None
        name = getattr(function, "__name__", "")
        return name if getattr(np, name, None) is function else None

    def _apply_operation(self, name: str, arguments: list[Any], options: dict[str, Any]) -> Operand:
        if name in ("center", "scale", "standardize"):
            node, state = self._to_number(arguments[0]), options["_state"]
            for key, operator in (("center", exp.Sub), ("scale", exp.Div)):
                if state[key] is not None:
                    node = combine_nodes(operator, node, make_number(float(state[key])))
            return Operand(node, "number")
        if name == "clip" and options.keys() <= _CLIP_KEYWORDS.keys():
            bounds = dict(enumerate(arguments)) | {_CLIP_KEYWORDS[k]: v for k, v in options.items()}
            return self._clip_operand(arguments[0], bounds.get(1), bounds.get(2))
        if options:
            raise NotImplementedError
        if (result := self._apply_logic(name, arguments)) is not None:
            return result
        return Operand(self._apply_arithmetic(name, arguments), "number")

    def _apply_logic(self, name: str, arguments: list[Any]) -> Operand | None:
        """The operations that take or give conditions; None for any other."""
        are_conditions = all(
            isinstance(each, bool) or getattr(each, "kind", None) == "condition"
            for each in arguments
        )
        match name, arguments:
            case "I", [operand]:
                return operand
            case "astype", [Operand(kind=kind) as operand, dtype] if kind != "text" and (
                dtype in (float, "float", "float64")
                or (kind == "condition" and dtype in (int, "int"))
            ):
                return Operand(operand.to_number(), "number")
            case "where", [Operand(node, "condition"), if_true, if_false] if not are_conditions:
                results = map(self._to_number, (if_true, if_false))
                return Operand(cast_to_double(choose_value(node, *results)), "number")
            case "invert" | "logical_not", [Operand(node, "condition")]:
                node = negate_condition(node)
            case _, [Operand(left, "condition"), Operand(right, "condition")] if name in _LOGIC:
                node = combine_nodes(_LOGIC[name], left, right)
            case _, [left, right] if name in _COMPARISONS:
                node = self._compare_operands(name, left, right)
            case "between", [operand, low, high]:
                ends = (
                    self._compare_operands(n, operand, e) for n, e in (("ge", low), ("le", high))
                )
                node = combine_nodes(exp.And, *ends)
            case "isin", [Operand() as operand, labels] if pd.api.types.is_list_like(labels):
                node = self._match_labels(operand, list(map(to_label, labels)))
            case _ if are_conditions:
                raise NotImplementedError  # numpy would compute in booleans or in half precision
            case _:
                return None
        return Operand(exp.Paren(this=node), "condition")

    def _apply_arithmetic(self, name: str, arguments: list[Any]) -> Node:
        numbers = list(map(self._to_number, arguments))
        match name, numbers:
            case _, [left, right] if name in _ARITHMETIC:
                return combine_nodes(_ARITHMETIC[name], left, right)
            case "divide", [left, right]:
                return combine_nodes(exp.Div, left, call_function("NULLIF", right, make_number(0)))
            case "floor_divide" | "remainder", [left, right] if (
                type(arguments[1]) is int and arguments[1]
            ):
                quotient = cast_to_double(exp.Floor(this=combine_nodes(exp.Div, left, right)))
                if name == "floor_divide":
                    return quotient
                return combine_nodes(exp.Sub, left, combine_nodes(exp.Mul, quotient, right))
            case "power", [_, _]:
                return self._compute_power(*arguments)
            case "exp2" | "exp10", [_]:
                return self._compute_power(int(name[3:]), arguments[0])
            case "minimum" | "maximum", [left, right]:
                operator = exp.LT if name == "minimum" else exp.GT
                condition = operator(this=left, expression=right)
                return cast_to_double(choose_value(condition, left, right))
            case _, [number] if name in _LOGARITHM_BASES:
                return self.syntax.compute_logarithm(number, _LOGARITHM_BASES[name])
            case "log1p", [number]:
                return self.syntax.compute_logarithm(combine_nodes(exp.Add, make_number(1), number))
            case "exp", [number]:
                return self.syntax.compute_exponential(number)
            case "sqrt", [number]:
                return exp.Sqrt(this=make_case([(compare_number(exp.GTE, number, 0), number)]))
            case "square", [number]:
                return combine_nodes(exp.Mul, number, number)
            case "negative", [number]:
                return exp.Paren(this=exp.Neg(this=number))
            case "abs" | "absolute", [number]:
                return exp.Abs(this=number)
            case "floor" | "ceil", [number]:
                return cast_to_double((exp.Floor if name == "floor" else exp.Ceil)(this=number))
        raise NotImplementedError

    def _to_number(self, value: Any) -> Node:
        if not isinstance(value, Operand):
            if not isinstance(value, int | float) or not math.isfinite(value):
                raise NotImplementedError
            return make_number(value)
        types = self.variable.types.items()
        integers = [self.syntax.make_column(name) for name, kind in types if kind == "integer"]
        if value.node not in integers:
            return value.to_number()
        if "join_labels" not in str(self.variable.code):  # so the integers reach 2**53
            raise NotImplementedError
        number = value.to_number()
        return make_case(
            [(compare_number(exp.LT, exp.Abs(this=number), MAX_EXACT_INTEGER), number)]
        )

    def _clip_operand(self, operand: Any, low: Any, high: Any) -> Operand:
        if isinstance(low, Operand) or isinstance(high, Operand):
            raise NotImplementedError
        if low is not None and high is not None and low > high:  # numpy and pandas disagree
            raise NotImplementedError
        number = self._to_number(operand)
        branches = [
            (compare_number(operator, number, bound), make_number(bound))
            for operator, bound in ((exp.LT, low), (exp.GT, high))
            if bound is not None and math.isfinite(bound)
        ]
        return Operand(make_case(branches, number), "number")

    def _compute_power(self, base: Any, exponent: Any) -> Node:
        left, right = cast_to_double(self._to_number(base)), self._to_number(exponent)
        if is_number(exponent):
            if exponent < 0 or exponent % 1:
                operator = exp.NEQ if not exponent % 1 else exp.GT if exponent < 0 else exp.GTE
                left = make_case([(compare_number(operator, left, 0), left)])
            return call_function("POWER", left, right)
        if not is_number(base) or base <= 0:
            raise NotImplementedError
        logarithm = combine_nodes(exp.Mul, right, make_number(math.log(base)))
        return make_case(
            [
                (compare_number(exp.LT, logarithm, MIN_EXPONENT), make_number(0)),
                (
                    compare_number(exp.LT, logarithm, MAX_EXPONENT),
                    call_function("POWER", left, right),
                ),
            ]
        )

    def _compare_operands(self, name: str, left: Any, right: Any) -> Node:
        if not isinstance(left, Operand):
            return self._compare_operands(_REFLECTIONS[name], right, left)
        if not isinstance(right, Operand):
            if name in ("eq", "ne"):
                match = self._match_labels(left, [right])
                return match if name == "eq" else negate_condition(match)
            if left.order:
                ranks = pd.Series(range(len(left.order)))
                is_matched = getattr(ranks, name)(left.order.index(right))
                return self._match_labels(left, [left.order[rank] for rank in ranks[is_matched]])
        elif left.order or right.order:
            raise NotImplementedError
        return _COMPARISONS[name](this=self._to_number(left), expression=self._to_number(right))

    def _match_labels(self, operand: Operand, labels: Sequence[object]) -> Node:
        labels = format_intervals(labels)
        if any(isinstance(label, str) != (operand.kind == "text") for label in labels):
            raise NotImplementedError
        return self.syntax.match_labels(operand.to_comparable(), labels)

    def _make_error(self, part: str) -> InputError:
        return InputError(
            f"to_sql() cannot translate {part} in the term {self.variable.name}. Compute it as a "
            "column and fit with that column, or remove the factor."
        )


def format_intervals(labels: Sequence[object]) -> list[object]:
    """A database holds an interval, such as ``pd.cut`` makes, as its text."""
    return [str(label) if isinstance(label, pd.Interval) else label for label in labels]


def _format_code(tree: ast.expr) -> str:
    """The code as the user wrote it, without ``Q(...)`` and the states of transforms."""

    class Unbinder(ast.NodeTransformer):
        def visit_Call(self, node: ast.Call) -> ast.AST:
            if (name := get_column_name(node)) is not None:
                return ast.Name(name)
            node.keywords = [keyword for keyword in node.keywords if keyword.arg != "_state"]
            return self.generic_visit(node)

    return ast.unparse(Unbinder().visit(tree))
