"""Rebuild a variable from its `definition` in an export that has no metadata."""

import ast
import re
from collections.abc import Iterable

from smurfpy.formula.variables import Variable
from smurfpy.serialization.expressions import validate_variable
from smurfpy.serialization.schema import SchemaError

_SEPARATOR = re.compile(r"; (?=(?:_states\[\d+\]|the order of .+?|\w+) = )")
_MODULES = {"np": "numpy", "pd": "pandas", "math": "math"}


def find_definition(name: str, lines: Iterable[str]) -> str | None:
    """The text after ``name = ``."""
    return next((line[len(name) + 3 :] for line in lines if line.startswith(f"{name} = ")), None)


def parse_definition(name: str, definition: str) -> Variable:
    """Raises `ValueError` unless the code is on the allow-list of saved files."""
    code, *assignments = _SEPARATOR.split(definition)
    try:
        pairs = (assignment.split(" = ", 1) for assignment in assignments)
        values = {key: ast.literal_eval(text) for key, text in pairs}
        nodes = list(ast.walk(ast.parse(code, mode="eval")))
    except SyntaxError:
        raise SchemaError("it is not an expression with literal values") from None
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    if "exp10" in names or ... in values.values():  # exp10 changed its meaning after 0.1.0
        raise SchemaError("it uses exp10, or leaves a value out")
    columns = Variable(name, ()).with_code(code).columns
    texts = {n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)}
    states = tuple(value for key, value in values.items() if key.startswith("_states["))
    kind = "other" if texts - set(columns) and not states else "number"
    variable = Variable(
        name,
        columns,
        code,
        states,
        {key: value for key, value in values.items() if key.isidentifier()},
        {key: module for key, module in _MODULES.items() if key in names},
        types={
            column: tuple(values.get(f"the order of {column}", ())) or kind for column in columns
        },
    )
    validate_variable(variable)
    return variable
