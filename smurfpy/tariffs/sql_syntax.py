"""sqlglot nodes that mean the same in every dialect. Importing this needs the `sql` extra."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

from sqlglot import exp

from smurfpy.exceptions import InputError

type Node = exp.Expr
type Branch = tuple[Node, Node]  # a condition and its result

MAX_EXPONENT = 709.782712893384  # EXP overflows above this
MIN_EXPONENT = -708.0  # PostgreSQL raises an error where EXP underflows
_MAX_CHAIN_LENGTH = 32  # SQLite limits the depth of an expression to 1,000


def make_number(value: float) -> Node:
    """A literal with every digit. Without an exponent, most engines would read a decimal."""
    text = repr(abs(float(value)))
    literal = exp.Literal(this=text if "e" in text else f"{text}e0", is_string=False)
    return exp.Paren(this=exp.Neg(this=literal)) if value < 0 else literal


def cast_to_double(node: Node) -> Node:
    return exp.Cast(this=node, to=exp.DataType.build("double"))


def call_function(name: str, *arguments: Node) -> Node:
    return exp.Anonymous(this=name, expressions=list(arguments))


def combine_nodes(operator: type[exp.Expr], *nodes: Node) -> Node:
    """`nodes` joined by a binary operator, in brackets. Long chains are split into groups."""
    if len(nodes) > _MAX_CHAIN_LENGTH:
        starts = range(0, len(nodes), _MAX_CHAIN_LENGTH)
        groups = (combine_nodes(operator, *nodes[i : i + _MAX_CHAIN_LENGTH]) for i in starts)
        return combine_nodes(operator, *groups)
    options = {"typed": True} if operator is exp.Div else {}  # operands are already doubles
    chain = reduce(lambda left, right: operator(this=left, expression=right, **options), nodes)
    return exp.Paren(this=chain) if len(nodes) > 1 else chain


def compare_number(operator: type[exp.Expr], node: Node, value: float) -> Node:
    return operator(this=node, expression=make_number(value))


def negate_condition(condition: Node) -> Node:
    return exp.Not(this=exp.Paren(this=condition))


def make_case(branches: Iterable[Branch], default: Node | None = None) -> Node:
    """The result of the first true condition, or else `default` or NULL."""
    ifs = [exp.If(this=condition, true=result) for condition, result in branches]
    return exp.Case(ifs=ifs, default=default) if ifs else default or exp.Null()


def choose_value(condition: Node, if_true: Node, if_false: Node) -> Node:
    """NULL where `condition` is NULL."""
    return make_case([(condition, if_true), (negate_condition(condition), if_false)])


def is_null(node: Node) -> Node:
    return exp.Is(this=node, expression=exp.Null())


@dataclass(frozen=True)
class Syntax:
    """The nodes that depend on the dialect."""

    dialect: str

    def make_column(self, name: str) -> Node:
        _validate_text(name)
        if self.dialect == "sqlite":  # it reads an unknown name in double quotes as a string
            return exp.Var(this="`" + name.replace("`", "``") + "`")
        return exp.Column(this=exp.Identifier(this=name, quoted=True))

    def widen_column(self, column: Node) -> Node:
        """A column as a double. As in `widen_floats`, a float32 0.7 is 0.7 and not 0.69999999."""
        if self.dialect == "postgres":
            real = exp.Cast(
                this=exp.Literal.string("real"), to=exp.DataType.build("regtype", "postgres")
            )
            is_narrow: Node = exp.EQ(this=call_function("PG_TYPEOF", column), expression=real)
        elif self.dialect in ("duckdb", "spark"):
            name = "FLOAT" if self.dialect == "duckdb" else "float"
            is_narrow = self.match_labels(call_function("TYPEOF", column), [name])
        else:
            return cast_to_double(column)
        text = exp.Cast(this=column, to=exp.DataType.build("text"))
        return make_case([(is_narrow, cast_to_double(text))], cast_to_double(column))

    def read_flag(self, column: Node) -> Node:
        """A boolean or numeric column as a number."""
        if self.dialect == "sqlite":  # it would cast any text to 0
            return column
        if self.dialect == "snowflake":  # it casts a boolean to no floating type
            return exp.Cast(this=column, to=exp.DataType.build("int"))
        if self.dialect != "postgres":
            return cast_to_double(column)
        # PostgreSQL casts a boolean only to text or to an integer, which would round 0.6 to 1.
        text = exp.Cast(this=column, to=exp.DataType.build("text"))
        names = enumerate(["false", "true"])
        branches = [(self.match_labels(text, [name]), make_number(i)) for i, name in names]
        return make_case(branches, cast_to_double(text))

    def is_finite(self, node: Node) -> Node:
        """False for NaN, which engines sort above infinity, and for text in SQLite."""
        magnitude = exp.Abs(this=cast_to_double(node))
        condition = compare_number(exp.LTE, magnitude, sys.float_info.max)
        if self.dialect != "sqlite":
            return condition
        is_number = self.match_labels(call_function("TYPEOF", node), ["integer", "real"])
        return combine_nodes(exp.And, is_number, condition)

    def is_missing_number(self, node: Node) -> Node:
        return combine_nodes(exp.Or, is_null(node), negate_condition(self.is_finite(node)))

    def match_labels(self, node: Node, labels: Sequence[object]) -> Node:
        """Whether `node` equals one of `labels`, which are all text or all numbers."""
        if not labels:  # false, or NULL for NULL
            return exp.NEQ(this=node, expression=node)
        if self.dialect == "tsql" and isinstance(labels[0], str):  # its default ignores case
            node = exp.Collate(this=node, expression=exp.Var(this="Latin1_General_100_BIN2"))
        literals = list(map(self._make_label, labels))
        if len(literals) == 1:
            return exp.EQ(this=node, expression=literals[0])
        return exp.In(this=node, expressions=literals)

    def compute_logarithm(self, node: Node, base: int | None = None) -> Node:
        """NULL unless `node` is positive. Native functions are exact at powers of `base`."""
        positive = make_case([(compare_number(exp.GT, node, 0), node)])
        if base is None:
            return exp.Ln(this=positive)
        if self.dialect == "snowflake" or (self.dialect, base) == ("tsql", 2):
            return exp.Log(this=exp.Literal.number(base), expression=positive)
        if (self.dialect, base) == ("postgres", 2):
            divisor = exp.Ln(this=cast_to_double(make_number(2)))
            return combine_nodes(exp.Div, exp.Ln(this=positive), divisor)
        return call_function(f"LOG{base}", positive)

    def clip_exponent(self, node: Node, upper: float) -> Node:
        """The result for NULL depends on the dialect."""
        least, greatest = ("MIN", "MAX") if self.dialect == "sqlite" else ("LEAST", "GREATEST")
        bounded = call_function(greatest, node, make_number(MIN_EXPONENT))
        return call_function(least, bounded, make_number(upper))

    def compute_exponential(self, node: Node) -> Node:
        """0 on underflow; NULL on overflow or for NULL. `node`, which may be long, occurs once."""
        limit = make_number(MAX_EXPONENT)
        clipped = self.clip_exponent(call_function("COALESCE", node, limit), MAX_EXPONENT)
        floor = exp.Exp(this=cast_to_double(make_number(MIN_EXPONENT)))
        return combine_nodes(exp.Sub, exp.Exp(this=call_function("NULLIF", clipped, limit)), floor)

    def _make_label(self, label: object) -> Node:
        if isinstance(label, str):
            _validate_text(label)
            return exp.National(this=label) if self.dialect == "tsql" else exp.Literal.string(label)
        if isinstance(label, int):
            return exp.Literal.number(int(label))
        if isinstance(label, float):
            return make_number(label)
        raise InputError(f"SQL has no literal for the level {label!r}. Use text or numbers.")


def _validate_text(text: str) -> None:
    if "\0" in text:
        raise InputError(f"SQL cannot hold the NUL character in {text!r}. Rename it.")
