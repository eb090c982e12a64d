"""Upgrade the JSON of an older format version. The schema validates the result afterwards."""

import ast
from collections.abc import Iterator, Sequence
from typing import Any

from smurfpy.serialization.expressions import TENTH_POWER

_VERSION_1_SEPARATION = "unpenalised columns separate the response"
_VERSION_1_VARIABLE_FIELDS = {
    *("name", "columns", "code", "states", "constants", "modules", "functions", "types")
}


def migrate_results(results: object, version: int) -> None:
    """Upgrade the `results` node of a document from `version` to the current one, in place."""
    if version < 2:
        _migrate_version_1(results)


def _migrate_version_1(results: object) -> None:
    for node in _iterate_objects(results):
        if node.keys() == _VERSION_1_VARIABLE_FIELDS:
            # Version 1 recorded neither tested text nor the unit and zone of its type "date",
            # so its models continue to evaluate such columns as they receive them.
            node["text_levels"] = []
            _rename_exp10(node)
        elif node.get("type") == "numbers":
            node["training_range"] = None
        elif node.keys() >= {"optimality", "restarts", "message"}:
            # Version 1 recorded separation only in the text of a GLM's convergence message.
            node["is_separated"] = str(node["message"]).startswith(_VERSION_1_SEPARATION)
        elif "cluster_covariance" in node:
            node["covariance"] = _wrap_dense_covariance(node.pop("cluster_covariance"))


def _wrap_dense_covariance(core: object) -> object:
    """Version 1 stored the whole matrix, which is a core with an identity lift."""
    match core:
        case {"shape": [int(size), _], "values": list(values)} if 0 <= size <= len(values):
            lift = {
                "width": size,
                "data": _make_vector([1.0] * size),
                "indices": _make_vector(range(size)),
                "indptr": _make_vector(range(size + 1)),
            }
            return {"lift": lift, "core": core, "diagonal": _make_vector([0.0] * size)}
    return core  # a damaged field, which the schema reports


def _make_vector(values: Sequence[float]) -> dict[str, object]:
    return {"shape": [len(values)], "values": list(values)}


def _iterate_objects(node: object) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict):
        yield node
        node = [child for key, child in node.items() if key != "values"]  # skip array data
    for child in node if isinstance(node, list) else ():
        if isinstance(child, dict | list):
            yield from _iterate_objects(child)


def _rename_exp10(variable: dict[str, Any]) -> None:
    """In version 1 the built-in ``exp10(x)`` computed ``x**10``, and the coefficients fit that."""
    try:
        tree = ast.parse(variable["code"], mode="eval")
        bound = {n for key in ("constants", "modules", "functions") for n, _ in variable[key]}
    except SyntaxError, TypeError, ValueError, MemoryError:
        return  # a plain column, or a damaged field that the schema reports
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id == "exp10"]
    if not names or "exp10" in bound or not isinstance(variable["functions"], list):
        return
    alias = "tenth_power"
    while alias in bound:
        alias += "_"
    for node in names:
        node.id = alias
    variable["code"] = ast.unparse(tree)
    variable["functions"].append([alias, TENTH_POWER])
