"""An expression frozen with its fitted state, so that new rows get the training transform."""

import ast
import builtins
import importlib
from collections.abc import Callable, Collection, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from functools import lru_cache, partial
from types import CodeType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from smurfpy.arrays import Bools, Floats
from smurfpy.data.column import Column, to_label
from smurfpy.data.dates import DateType
from smurfpy.data.table import Table
from smurfpy.exceptions import DataError, FormulaError, SmurfError, format_values, suggest_match
from smurfpy.formula import operands
from smurfpy.formula.comparisons import validate_comparisons
from smurfpy.formula.functions import TRANSFORMS, is_superseded
from smurfpy.formula.parser import Expression, get_called_name, get_column_name, make_column_node
from smurfpy.limits import MAX_BASIS_COLUMNS, validate_limit

_MODULES = {"np": "numpy", "pd": "pandas"}
_BASES = ("bs", "cr", "cs", "cc", "poly")
_ELEMENTWISE_FUNCTIONS = {
    *("I", "Q", "abs", "exp", "exp2", "exp10", "log", "log2", "log10", "hashed", "join_labels"),
    *("center", "scale", "standardize", "te", *_BASES),
}
_MAX_REPEATED_ROWS = 5_000_000
_MAX_VALUE_LENGTH = 10_000  # characters in a definition, which must fit a spreadsheet's cell
_R_FUNCTION_ADVICE = {
    "offset": " Pass offset= or exposure= to the model.",
    "factor": " Write C(x).",
    "cbind": " Write successes + failures.",
    "cut": " Write fused(x, bins=), or pd.cut with explicit edges.",
}

type Reject = Callable[[Bools, str], None]


@dataclass(frozen=True)
class Variable:
    """A column, or code over columns.

    Attributes
    ----------
    code : a Python expression, or None for the one plain column. ``Q("x")`` is a column, and
        ``_states[i]`` is what the i-th stateful transform, such as ``bs``, learned.
    constants, modules, functions : what its other names meant to the caller. Names in none
        of these are formulaic's transforms or Python's built-ins.
    types : of the columns that the code reads, as they were in training.
    text_levels : the training values of each text operand that the code tests, by its code.
    """

    name: str
    columns: tuple[str, ...]
    code: str | None = None
    states: tuple[dict[str, Any], ...] = ()
    constants: Mapping[str, object] = field(default_factory=dict)
    modules: Mapping[str, str] = field(default_factory=dict)
    functions: Mapping[str, Callable[..., object]] = field(default_factory=dict)
    types: Mapping[str, operands.OperandType] = field(default_factory=dict)
    text_levels: Mapping[str, tuple[Hashable, ...]] = field(default_factory=dict)

    @property
    def is_elementwise(self) -> bool:
        """Whether the code provably reads one row at a time: operators and known functions only."""
        for node in ast.walk(ast.parse(self.code or "0", mode="eval")):
            match node:
                case ast.Attribute(ast.Name(name), member) if self.modules.get(name) == "numpy":
                    function = getattr(np, member, None)
                    if not isinstance(function, np.ufunc) or function.signature:
                        return False
                case ast.Call(ast.Name(name)) if name not in _ELEMENTWISE_FUNCTIONS:
                    return False
                case ast.Subscript(ast.Name("_states")):
                    pass
                case ast.Attribute() | ast.Subscript() | ast.MatMult() | ast.comprehension():
                    return False
        return not self.functions

    def with_code(self, code: str) -> Variable:
        """A subexpression of this variable's code, with the same bindings and states."""
        columns = _find_columns(ast.parse(code, mode="eval"))
        return replace(self, code=code, columns=columns, text_levels={})

    @property
    def definition(self) -> str | None:
        """The code with all that it learned, for a program that must compute it."""
        if self.code is None:
            return None
        known: dict[str, object] = {f"_states[{i}]": state for i, state in enumerate(self.states)}
        known |= {f"the order of {n}": t for n, t in self.types.items() if isinstance(t, tuple)}
        known |= {f"the type of {n}": t for n, t in self.types.items() if isinstance(t, DateType)}
        known |= {f"the values of {code}": levels for code, levels in self.text_levels.items()}
        texts = {
            name: repr(_to_builtin(value)) for name, value in {**known, **self.constants}.items()
        }
        parts = (
            f"{name} = {text if len(text) <= _MAX_VALUE_LENGTH else '...'}"
            for name, text in texts.items()
        )
        return "; ".join([f"{self.name} = {self.code}", *parts])

    @property
    def is_joined(self) -> bool:
        """Whether it labels the cells of ``a:b`` or ``a/b``."""
        return str(self.code).startswith("join_labels(")

    def evaluate(
        self, table: Table, reject: Reject | None = None, skipped_rows: Bools | None = None
    ) -> Column | pd.DataFrame:
        """One column, or a frame of numeric ones. `reject` receives rows outside a spline.

        The spellings in `skipped_rows` are not checked.
        """
        if self.code is None:
            return Column(self.name, table.get_column(self.columns[0]))
        result = self.run(table, reject, skipped_rows)
        fields = getattr(getattr(result, "__formulaic_metadata__", None), "column_names", None)
        result = getattr(result, "__wrapped__", result)
        try:
            if isinstance(result, dict):
                result = pd.DataFrame(
                    {k: np.asarray(v) for k, v in result.items() if str(k)[:2] != "__"}
                )
            if np.ndim(result) == 2 and len(result) == table.row_count:
                return pd.DataFrame(result, columns=fields).astype(float)
            if np.ndim(result) == 1 and len(result) == table.row_count:
                series = pd.Series(result)
                for name in self.columns if self.is_joined else ():
                    series = series.mask(Column(name, table.get_column(name)).find_missing())
                return Column(self.name, series)
        except (TypeError, ValueError) as error:
            raise FormulaError(f"{self.name} does not give columns of numbers: {error}") from None
        raise FormulaError(f"{self.name} does not give one value for each row.")

    def run(
        self, table: Table, reject: Reject | None = None, skipped_rows: Bools | None = None
    ) -> Any:
        """The code's value."""
        columns_read = {name: Column(name, table.get_column(name)) for name in self.columns}
        validate_comparisons(self.name, str(self.code), columns_read, skipped_rows)
        columns = {
            name: operands.convert_operand(values, self.types[name])
            for name, values in columns_read.items()
        }
        modules = {name: importlib.import_module(path) for name, path in self.modules.items()}
        guarded = {"bs": partial(_evaluate_spline, self.name, reject)} if reject else {}
        scope = {**TRANSFORMS, **guarded, **self.constants, **modules, **self.functions}
        scope.update(Q=columns.__getitem__, _states=self.states)
        try:
            with np.errstate(all="ignore"):
                return eval(_compile_expression(self.code), scope)
        except SmurfError:
            raise
        except Exception as error:
            for values in columns_read.values():
                if not values.is_date:
                    values.validate_not_numeric_text()
            raise DataError(f"{self.name} cannot be computed from the data: {error}") from error


class Environment:
    """The names in scope where the formula was written."""

    def __init__(self, scope: Mapping[str, Any], term_names: Collection[str] = ()) -> None:
        self.scope, self.term_names = scope, term_names

    def evaluate_option(self, tree: ast.expr) -> Any:
        """The value of an option, which never comes from the data."""
        if isinstance(tree, ast.Constant):
            return tree.value
        local = _find_local_names(tree)
        for node in ast.walk(tree):
            if isinstance(node, ast.Name) and node.id not in local and not self.knows(node.id):
                raise FormulaError(
                    f"{node.id!r} is not a variable where the formula is written. "
                    f"Put quotes round it if it is text.{suggest_match(node.id, self.scope)}"
                )
        names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        scope = {name: importlib.import_module(path) for name, path in _MODULES.items()}
        scope |= TRANSFORMS | {name: self.scope[name] for name in names if self.defines(name)}
        try:
            return eval(_compile_expression(ast.unparse(tree)), scope)
        except Exception as error:
            raise FormulaError(f"Cannot evaluate {ast.unparse(tree)}: {error}") from error

    def defines(self, name: str) -> bool:
        return name in self.scope and not is_superseded(name, self.scope[name])

    def knows(self, name: str) -> bool:
        known = self.defines(name) or name in TRANSFORMS or name in _MODULES
        return known or hasattr(builtins, name)

    def collect_labels(self, variable: Variable, table: Table) -> set[Hashable]:
        """The distinct values of a one-column variable in the training rows."""
        values = variable.evaluate(table)
        return values.get_present_labels() if isinstance(values, Column) else set()

    def bind_expression(
        self, expression: Expression, table: Table, counts: Floats | None = None
    ) -> Variable:
        """Bind an expression's names. Its first evaluation then fills its states.

        With `counts`, it learns at once from the rows repeated that often.
        """
        name = get_column_name(expression.tree)
        if name is not None:
            table.get_index(name)
            return Variable(expression.label, (name,))
        binder = _Binder(self, table, expression.label)
        tree = ast.parse(ast.unparse(expression.tree), mode="eval").body
        variable = binder.build_variable(binder.visit(tree))
        if not variable.columns:
            raise FormulaError(f"{expression.label} uses no column of the data.")
        if "C" not in variable.functions and any(
            get_called_name(node) == "C" for node in list(ast.walk(expression.tree))[1:]
        ):
            raise FormulaError(
                f"{expression.label} has C() inside an expression, where it would not make a "
                "factor. Put C() outermost, as in C(k // 10), or write the interaction C(k):x."
            )
        if {"text", "other"} & set(variable.types.values()) and any(
            isinstance(node, ast.Attribute) and node.attr == "codes"
            for node in ast.walk(expression.tree)
        ):
            raise FormulaError(
                f"{expression.label} uses the codes of unordered categories, which differ from "
                "one frame to the next. Order the categories, or use .map() with a dict."
            )
        if counts is not None and (binder.states or binder.has_summary):
            fraction = min(1.0, _MAX_REPEATED_ROWS / counts.sum())
            repeats = np.ceil(counts * fraction).astype(int)
            table = table.take(np.arange(table.row_count).repeat(repeats))
            variable = self.bind_expression(expression, table)
            with suppress(DataError):  # the evaluator reports it, with the original rows' counts
                variable.run(table)
        return variable


class _Binder(ast.NodeTransformer):
    """Turns columns into ``Q(...)``, and records what every other name stands for."""

    def __init__(self, environment: Environment, table: Table, label: str) -> None:
        self.environment, self.table, self.label = environment, table, label
        self.states: list[dict[str, Any]] = []
        self.constants: dict[str, object] = {}
        self.modules: dict[str, str] = {}
        self.functions: dict[str, Callable[..., object]] = {}
        self.in_keyword, self.call_depth, self.has_summary = False, 0, False
        self.local: set[str] = set()

    def build_variable(self, tree: ast.expr) -> Variable:
        columns = _find_columns(tree)
        columns_read = (Column(name, self.table.get_column(name)) for name in columns)
        types = {values.name: operands.infer_type(values, tree) for values in columns_read}
        bound = self.constants, self.modules, self.functions, types
        return Variable(self.label, columns, ast.unparse(tree), tuple(self.states), *bound)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        name, defined = node.id, self.environment.defines(node.id)
        if name in self.local:
            return node
        if name in self.table and not (self.in_keyword and defined):
            return make_column_node(name)
        if not self.environment.knows(name):
            self.table.get_index(name)
        value: Any = self.environment.scope[name] if defined else None
        if isinstance(value, ModuleType):
            self.modules[name] = value.__name__
        elif callable(value):
            self.functions[name] = value
        elif defined:
            sized = isinstance(value, np.ndarray | pd.Series | pd.DataFrame)
            if sized and not self.in_keyword and value.shape[:1] == (self.table.row_count,):
                raise DataError(f"{name!r} is a variable, not a column: add it to the data.")
            self.constants[name] = value.copy() if hasattr(value, "copy") else value
        elif name in _MODULES:
            self.modules[name] = _MODULES[name]
        return node

    def visit_Lambda(self, node: ast.expr) -> ast.AST:
        outer, self.local = self.local, self.local | _find_local_names(node)
        self.generic_visit(node)
        self.local = outer
        return node

    visit_ListComp = visit_Lambda

    def visit_keyword(self, node: ast.keyword) -> ast.AST:
        outer, self.in_keyword = self.in_keyword, True
        self.generic_visit(node)
        self.in_keyword = outer
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if (name := get_column_name(node)) is not None:
            self.table.get_index(name)
            return make_column_node(name)
        function = self._resolve_function(node.func.id) if isinstance(node.func, ast.Name) else None
        if (name := get_called_name(node)) in _BASES and function is TRANSFORMS[name]:
            self._validate_basis_size(node)
        self.call_depth += 1
        node.func = node.func if function else self.visit(node.func)
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        self.call_depth -= 1
        if getattr(function, "__is_stateful_transform__", False):
            state = ast.parse(f"_states[{len(self.states)}]", mode="eval").body
            node.keywords.append(ast.keyword("_state", state))
            self.states.append({})
        elif self.call_depth and not self.local and (part := self.build_variable(node)).columns:
            # A summary such as x.mean() must keep its training value.
            value = part.run(self.table)
            if isinstance(value, float | int | np.number) and np.isfinite(value):
                self.has_summary = True
                return ast.parse(f"({float(value)!r})", mode="eval").body
            if isinstance(value, date | timedelta | pd.Period) and not pd.isna(value):
                self.has_summary, name = True, f"_summary_{len(self.constants)}"
                self.constants[name] = value
                return ast.Name(name, ast.Load())
        return node

    def _validate_basis_size(self, node: ast.Call) -> None:
        sizes = [*node.args[1:2], *(k.value for k in node.keywords if k.arg in ("df", "degree"))]
        for size in map(self.environment.evaluate_option, sizes):
            if isinstance(size, int | np.integer):
                validate_limit(MAX_BASIS_COLUMNS, int(size), f"Columns of {self.label}")

    def _resolve_function(self, name: str) -> object:
        if self.environment.defines(name) and callable(self.environment.scope[name]):
            if self.environment.scope[name] is not TRANSFORMS.get(name):
                self.functions[name] = self.environment.scope[name]
            return self.environment.scope[name]
        function = TRANSFORMS.get(name) or getattr(builtins, name, None)
        if function is None:
            known = [*self.environment.term_names, *TRANSFORMS]
            nearest = _R_FUNCTION_ADVICE.get(name) or suggest_match(name, known)
            raise FormulaError(f"{name}() is not a known term or function.{nearest}")
        return function


def _evaluate_spline(name: str, reject: Reject, x: Floats, *args: object, **options: Any) -> object:
    state = options.get("_state", {})
    if "lower_bound" in state and options.get("extrapolation", "raise") == "raise":
        low, high, numbers = state["lower_bound"], state["upper_bound"], np.asarray(x, float)
        if (is_outside := (numbers < low) | (numbers > high)).any():
            examples = format_values(map(to_label, pd.unique(numbers[is_outside]).tolist()))
            reject(
                is_outside,
                f"{name} covers {low:g} to {high:g} unless given extrapolation='clip', and not "
                f"{examples},",
            )
            x = np.clip(x, low, high)
    return TRANSFORMS["bs"](x, *args, **options)


def _find_columns(tree: ast.AST) -> tuple[str, ...]:
    """The columns that bound code reads."""
    names = (get_column_name(node) for node in ast.walk(tree) if isinstance(node, ast.Call))
    return tuple(dict.fromkeys(name for name in names if name is not None))


def _to_builtin(value: object) -> object:
    """Without numpy's or pandas' types, whose printed forms lose digits and entries."""
    if isinstance(value, Mapping | pd.Series):
        return {_to_builtin(key): _to_builtin(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_builtin(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _find_local_names(tree: ast.AST) -> set[str]:
    """The names that lambdas and comprehensions bind."""
    nodes = list(ast.walk(tree))
    stored = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return stored | {node.arg for node in nodes if isinstance(node, ast.arg)}


@lru_cache(maxsize=1024)
def _compile_expression(code: str) -> CodeType:
    return compile(code, "<formula>", "eval")
