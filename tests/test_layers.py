"""The import graph, counting imports inside functions and under TYPE_CHECKING."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
LAYERS = [
    "exceptions version arrays options limits",
    "runtime",
    "families penalties matrix losses",
    "solvers",
    "data",
    "formula",
    "tuning",
    "design",
    "distributed",
    "estimation",
    "inference",
    "report",
    "serialization",
    "tariffs plotting",
    "search",
    "regression",
    "discriminant",
    "sklearn loading datasets",
    "__init__ __main__",
]
LAYER_INDEX = {name: index for index, names in enumerate(LAYERS) for name in names.split()}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted((ROOT / "smurfpy").rglob("*.py"))
}


def find_imports(source):
    """The modules that `source` names; ``from package import module`` counts as the module."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


def get_package(module):
    return [*module.split("."), "__init__"][1]


@pytest.fixture(scope="module")
def imports():
    return {name: set(find_imports(path.read_text("utf-8"))) for name, path in MODULES.items()}


def test_deferred_imports_are_counted():
    source = "if TYPE_CHECKING:\n from smurfpy import limits, glm\ndef f():\n import smurfpy.data"
    assert set(find_imports(source)) == {"smurfpy.limits", "smurfpy", "smurfpy.data"}


def test_the_module_graph_has_no_cycle(imports):
    graph = {module: names & MODULES.keys() for module, names in imports.items()}
    assert set(TopologicalSorter(graph).static_order()) == MODULES.keys()  # or CycleError


def test_no_module_imports_from_a_later_layer(imports):
    violations = [
        (module, name)
        for module, names in imports.items()
        for name in sorted(names & MODULES.keys())
        if LAYER_INDEX[get_package(name)] > LAYER_INDEX[get_package(module)]
    ]
    assert violations == []


def test_libraries_stay_in_their_layers(imports):
    def find_importers(library):
        return {
            get_package(module)
            for module, names in imports.items()
            if any(name.partition(".")[0] == library for name in names)
        }

    assert find_importers("formulaic") <= {"formula", "design", "serialization"}
    assert not find_importers("pandas") & {"solvers", "penalties", "matrix", "losses", "families"}


def test_the_architecture_page_draws_the_layers():
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    diagram = page.split("```text\n")[1].split("```")[0]
    assert [" ".join(line.split("   ")[0].split()) for line in diagram.splitlines()] == LAYERS[:-1]
