"""The package's public names, their docstrings and their reprs."""

import ast
import importlib
import inspect
import pkgutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import smurfpy
from smurfpy import Poisson

PUBLIC = {name: getattr(smurfpy, name) for name in smurfpy.__all__}
DEFINED_HERE = {
    n: v for n, v in PUBLIC.items() if getattr(v, "__module__", "").startswith("smurfpy")
}


def run_python(code):
    root = Path(smurfpy.__file__).parents[1]
    done = subprocess.run([sys.executable, "-c", code], cwd=root, capture_output=True, text=True)
    assert not done.returncode, done.stderr


def test_names_that_load_on_first_use_are_listed_and_typed():
    tree = ast.parse(inspect.getsource(smurfpy))
    block = next(node for node in tree.body if isinstance(node, ast.If))
    typed = {alias.name for node in block.body for alias in node.names}
    assert typed == {*smurfpy._ON_FIRST_USE, "sklearn"}
    assert typed <= set(dir(smurfpy)) == {*smurfpy.__all__, "sklearn"}
    with pytest.raises(AttributeError, match="no attribute 'gml'"):
        smurfpy.gml  # noqa: B018


def test_importing_loads_neither_those_names_nor_the_extras():
    run_python(
        "import sys, smurfpy; dir(smurfpy)\n"
        "late = 'smurfpy.discriminant smurfpy.loading smurfpy.solvers.admm sklearn dask'\n"
        "assert not sys.modules.keys() & {*late.split(), 'matplotlib', 'openpyxl'}"
    )


def test_help_and_a_star_import_work_without_scikit_learn():
    run_python(
        "import sys; sys.modules['sklearn'] = None\n"
        "import inspect, smurfpy; inspect.getmembers(smurfpy)\n"
        "from smurfpy import *"
    )


@pytest.mark.parametrize("name", DEFINED_HERE)
def test_a_public_name_is_documented(name):
    assert DEFINED_HERE[name].__doc__
    if inspect.isfunction(DEFINED_HERE[name]):
        assert "Parameters\n" in DEFINED_HERE[name].__doc__
    page = Path(__file__).resolve().parents[1] / "docs" / "api.md"
    assert f":: smurfpy.{name}\n" in page.read_text(encoding="utf-8").replace("()", "")


def test_documented_import_paths_give_the_exported_classes():
    for path in (
        "report.convergence.Convergence",
        "report.summary.Summary",
        "report.validation.Validation",
        "tuning.selection.Selection",
    ):
        assert pkgutil.resolve_name(f"smurfpy.{path}") is PUBLIC[path.rpartition(".")[2]]


def test_public_objects_show_no_internal_member(portfolio):
    def list_members(instance):
        return {name for name in dir(instance) if not name.startswith("_")}

    model = smurfpy.glm("claims ~ fused(age)", portfolio, Poisson())
    path = model.path(2)
    internal = {
        *("specification", "coefficients", "settings", "training", "statistics", "problem"),
        *("cell_totals", "tariff_totals", "bands", "pieces", "estimate", "cluster_covariance"),
        *("standard_errors", "outcomes", "means", "options", "of", "following", "source"),
    }
    for instance in (model, path, path[1], path[1].refit, path[1].validate(portfolio)):
        assert not list_members(instance) & internal
    assert path[1].model is path[1].refit.model is path.model is model


def test_reprs_are_short(portfolio):
    model = smurfpy.glm("claims ~ fused(age) + lasso(fuel)", portfolio, Poisson())
    fit = model.fit(alphas=3)
    X = np.random.default_rng(0).normal(size=(12, 300))
    sda = smurfpy.SDA(np.arange(12) % 2, X)
    chain = [(level, level + 1) for level in range(500)]
    for shown in (
        *(model, model.path(2), fit, fit.refit, fit.selection, fit.convergence),
        *(fit.tariff(), fit.validate(portfolio)),
        *(sda, sda.fit(0.1), sda.path(2), smurfpy.admm(X, X[:, 0], 0.1)),
        *(smurfpy.term("lasso", range(1000)), smurfpy.term("fused", 0, graph=chain)),
    ):
        assert len(repr(shown)) < 200
        assert " at 0x" not in repr(shown)
    assert repr(smurfpy.term("fused", "age", bins=3)) == "term('fused', ['age'], bins=3)"


def test_a_ratio_left_of_the_tilde_is_told_what_to_write(portfolio):
    with pytest.raises(smurfpy.FormulaError, match=r"I\(amount / claims\)"):
        smurfpy.glm("amount / claims ~ fused(age)", portfolio)


def test_the_summary_counts_the_pieces_of_a_trend(portfolio):
    fit = smurfpy.glm("claims ~ trend(age)", portfolio, Poisson()).fit(1e-4)
    assert f"25 candidate knots; fitted as {len(fit.clusters)} pieces." in fit.summary().as_text()


def test_a_path_draws_small_terms_over_large_ones(portfolio):
    path = smurfpy.glm("claims ~ lasso(power) + ridge(C(age))", portfolio, Poisson()).path(3)
    power, *ages = path.plot(Figure().subplots()).lines
    assert power.get_zorder() > max(line.get_zorder() for line in ages)


def test_a_product_compares_with_a_model_of_the_rate(portfolio):
    def fit(response, rows, family, **inputs):
        return smurfpy.glm(f"{response} ~ fused(power)", rows, family, **inputs).fit(1e-3)

    claimed, gamma = portfolio.query("claims > 0"), smurfpy.Gamma(smurfpy.links.Log())
    frequency = fit("claims", portfolio, Poisson(), exposure="exposure")
    severity = fit("I(amount / claims)", claimed, gamma, var_weights="claims")
    tweedie = smurfpy.Tweedie(var_power=1.5)
    rate = fit("I(amount / exposure)", portfolio, tweedie, var_weights="exposure")
    product = frequency.tariff() * severity.tariff()
    with pytest.raises(smurfpy.DataError, match=r"pass its validate\("):
        smurfpy.compare([rate, product], portfolio, response="amount")

    table = smurfpy.compare([rate, product.validate(portfolio, response="amount")], portfolio)
    observed, predicted = portfolio.amount / portfolio.exposure, product.predict(portfolio, "rate")
    expected = [rate.deviance, tweedie.deviance(observed, predicted, portfolio.exposure)]
    np.testing.assert_allclose(table["deviance"], expected, rtol=1e-10)


def test_signatures_can_be_inspected():
    """Python evaluates annotations for this, so names kept for type checkers must be quoted."""
    packages = pkgutil.walk_packages(smurfpy.__path__, "smurfpy.")
    modules = [
        importlib.import_module(each.name) for each in packages if "__main__" not in each.name
    ]
    members = [member for module in modules for member in vars(module).values()]
    members += [
        member for kind in members if inspect.isclass(kind) for member in vars(kind).values()
    ]
    functions = {
        f for f in members if inspect.isfunction(f) and (f.__module__ or "").startswith("smurfpy")
    }
    assert len([inspect.signature(function) for function in functions]) > 500
