"""The allow-list for a saved formula's code. Scoring evaluates that code, so nothing else passes.

Every function here only computes a value from its arguments. None may write a file, run text,
look up an attribute by name (as ``Series.apply("...")`` does), or return a module.
"""

import ast
import math
from collections.abc import Collection

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from smurfpy.arrays import Floats
from smurfpy.data.dates import DateType
from smurfpy.formula.operands import NAMED_TYPES
from smurfpy.formula.parser import get_column_name
from smurfpy.formula.variables import Variable
from smurfpy.serialization.schema import SchemaError, validate_condition, validate_distinct


def _split_names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_BOUNDS, _MOMENTS = _split_names("lower_bound upper_bound knots"), _split_names("ddof center scale")
STATEFUL = {  # the state keys of each; without them it would be refitted on the rows to score
    "bs": _BOUNDS,
    **dict.fromkeys(("cc", "cr", "cs"), _BOUNDS | {"constraints", "cyclic"}),
    **dict.fromkeys(("center", "scale", "standardize"), _MOMENTS),
    "te": _split_names("constraints"),
    "poly": _split_names("alpha norms2"),
}
NAMES = _split_names(
    "I log log2 log10 exp exp2 exp10 hashed join_labels "
    "abs bool float int len max min pow round str"
)
MEMBERS = {
    "numpy": _split_names(
        """abs absolute arccos arcsin arcsinh arctan arctan2 arange array asarray cbrt ceil clip
        column_stack cos cosh digitize divide e exp exp2 expm1 fabs float32 float64 floor
        floor_divide fmax fmin heaviside hypot inf int32 int64 interp isclose isfinite isin isnan
        linspace log log10 log1p log2 logaddexp logical_and logical_not logical_or logical_xor
        maximum minimum mod multiply add subtract nan nan_to_num negative pi power reciprocal
        remainder rint round searchsorted select sign sin sinh sqrt square tan tanh trunc where"""
    ),
    "pandas": _split_names("Categorical Timedelta Timestamp cut isna notna to_datetime to_numeric"),
    "math": _split_names("ceil cos e exp floor inf log log10 log1p log2 pi sin sqrt tau"),
}
ATTRIBUTES = _split_names(
    """abs add astype between clip div eq fillna floordiv ge gt isin isna le lt map mask mod mul ne
    notna pow replace round sub to_numpy truediv values where
    str casefold contains endswith get len lower lstrip rstrip slice split startswith strip title
    upper zfill cat codes
    dt day day_name day_of_week day_of_year dayofweek dayofyear days hour minute month month_name
    quarter total_seconds weekday year"""
)
_MODULES = {"numpy": np, "pandas": pd, "math": math}
_PLAIN_SYNTAX = (
    *(ast.Constant, ast.Tuple, ast.List, ast.Set, ast.Dict, ast.Subscript, ast.Slice, ast.Load),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop),
)


def compute_tenth_power(x: ArrayLike) -> Floats:
    """The meaning of ``exp10`` in format version 1."""
    return np.power(x, 10)


TENTH_POWER = "smurfpy.tenth_power"
LIBRARY = {TENTH_POWER: compute_tenth_power} | {
    f"{module}.{name}": member
    for module, names in MEMBERS.items()
    for name in sorted(names)
    if callable(member := getattr(_MODULES[module], name))
}


def validate_variable(variable: Variable) -> None:
    """Reject a variable whose code is not on the list, or does not match its other fields."""
    validate_condition(variable.columns, f"{variable.name} uses no column")
    bound = [*variable.constants, *variable.modules, *variable.functions]
    if variable.code is None:
        fitted = variable.states or variable.types or variable.text_levels
        validate_condition(not (bound or fitted), "a plain column binds no names")
        return
    validate_condition(
        variable.types.keys() == set(variable.columns), "the columns and their types differ"
    )
    for kind in variable.types.values():
        if isinstance(kind, tuple):
            validate_distinct(kind, "categories")
            validate_condition(
                not pd.Index(kind, object, tupleize_cols=False).hasnans, "a category is NaN"
            )
        elif not isinstance(kind, DateType):
            validate_condition(
                isinstance(kind, str) and kind in NAMED_TYPES, f"{kind!r} is not a column type"
            )
    for name in bound:
        is_reserved = name in ("Q", "_states") or name.startswith("__")
        validate_condition(
            not is_reserved and bound.count(name) == 1, f"the name {name!r} cannot be bound"
        )
    for module in variable.modules.values():
        validate_condition(module in MEMBERS, _format_rejection(variable, f"the module {module!r}"))
    tree = _parse_code(variable, variable.code)
    validator = _CodeValidator(variable)
    validator.visit(tree)
    validate_condition(
        validator.columns == set(variable.columns), "the code and its columns differ"
    )
    validate_condition(
        sorted(validator.states) == list(range(len(variable.states))), "the states do not match"
    )
    # Scoring evaluates each tested operand, so it must be part of the code checked above.
    nodes = ast.walk(tree) if variable.text_levels else ()
    subexpressions = {ast.dump(node) for node in nodes if isinstance(node, ast.expr)}
    for code, levels in variable.text_levels.items():
        is_part = ast.dump(_parse_code(variable, code)) in subexpressions
        validate_condition(is_part, "a tested operand is not part of the code")
        validate_distinct(levels, "text levels")


def _parse_code(variable: Variable, code: str) -> ast.expr:
    try:
        return ast.parse(code, mode="eval").body
    except SyntaxError, ValueError, MemoryError:
        raise SchemaError(f"the code of {variable.name} is not an expression") from None


def _format_rejection(variable: Variable, description: str) -> str:
    return (
        f"{variable.name} uses {description}, which a saved file may not run. "
        "Compute it as a column first, or put it in a function of your own"
    )


class _CodeValidator:
    """Visits every node, and notes the columns and states used."""

    def __init__(self, variable: Variable) -> None:
        self.variable = variable
        self.bound_names = {*variable.constants, *variable.functions}
        self.columns: set[str] = set()
        self.states: list[int] = []

    def visit(self, node: ast.AST) -> None:
        match node:
            case ast.Call() if (column := get_column_name(node)) is not None:
                self.columns.add(column)
            case ast.Call():
                self._visit_call(node)
            case ast.Attribute(ast.Name(name), member) if name in self.variable.modules:
                self._validate_name(
                    member, MEMBERS[self.variable.modules[name]], f"{name}.{member}"
                )
            case ast.Attribute(owner, attribute):
                self.visit(owner)
                self._validate_name(attribute, ATTRIBUTES, f".{attribute}")
            case ast.Name(name):
                self._validate_name(
                    name, (NAMES | self.bound_names) - self.variable.modules.keys(), repr(name)
                )
            case _ if isinstance(node, _PLAIN_SYNTAX):
                for child in ast.iter_child_nodes(node):
                    self.visit(child)
            case _:
                raise SchemaError(
                    _format_rejection(self.variable, f"Python's {type(node).__name__} syntax")
                )

    def _validate_name(self, name: str, allowed: Collection[str], description: str) -> None:
        validate_condition(name in allowed, _format_rejection(self.variable, description))

    def _visit_call(self, call: ast.Call) -> None:
        name = call.func.id if isinstance(call.func, ast.Name) else ""
        is_stateful = name in STATEFUL.keys() - self.bound_names - self.variable.modules.keys()
        if not is_stateful:
            self.visit(call.func)
        state = None
        for keyword in call.keywords:
            if keyword.arg == "_state" and (is_stateful or name in self.variable.functions):
                state = self._get_state(keyword.value)
                continue
            is_plain = keyword.arg not in (None, "out") and not str(keyword.arg).startswith("_")
            validate_condition(
                is_plain, _format_rejection(self.variable, f"the argument {keyword.arg or '**'}")
            )
            self.visit(keyword.value)
        for argument in call.args:
            self.visit(argument)
        if is_stateful:
            is_raw = name == "poly" and (call.args[2:] or "raw" in [k.arg for k in call.keywords])
            is_complete = _is_state_complete(state, STATEFUL[name]) or (is_raw and state == {})
            validate_condition(is_complete, f"the fitted state of {name}() is missing")

    def _get_state(self, node: ast.expr) -> object:
        match node:
            case ast.Subscript(ast.Name("_states"), ast.Constant(int(index))):
                if index < len(self.variable.states):
                    self.states.append(index)
                    return self.variable.states[index]
        raise SchemaError("the code names a state that is not there")


def _is_state_complete(state: object, keys: frozenset[str]) -> bool:
    """A transform of several columns has a state for each."""
    if not (isinstance(state, dict) and state):
        return False
    if not keys <= state.keys():
        return all(_is_state_complete(part, keys) for part in state.values())
    knots = state.get("knots", [])
    are_numbers = isinstance(knots, list) and set(map(type, knots)) <= {int, float}
    return are_numbers and knots == sorted(knots)
