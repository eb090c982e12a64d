"""The formula language: operators, names, expressions, and generated text."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from formulaic import Formula
from hypothesis import given, settings
from hypothesis import strategies as st

import smurfpy
from smurfpy.exceptions import DataError, FormulaError, SmurfError, SmurfWarning
from smurfpy.formula.parser import parse_formula

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=200)


def _simulate_frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(90, 3)), columns=["y", "x", "z"])
    return frame.assign(
        a=rng.choice([*"pqr"], 90), b=rng.choice([*"uv"], 90), k=rng.integers(1, 5, 90)
    )


FRAME = _simulate_frame()


def _join_strategies(parts):
    operators = st.sampled_from([" + ", " + ", " - ", ":", "*", "/", " %in% "])
    joined = st.tuples(parts, operators, parts).map("".join)
    return joined | st.tuples(joined, st.sampled_from(["", "**2", "^3"])).map(
        "({0[0]}){0[1]}".format
    )


SKELETONS = st.recursive(st.sampled_from("abcde"), _join_strategies, max_leaves=7)


@SEEDED
@given(SKELETONS, st.sampled_from(["", " - 1", " + 0", " + 1", " - 1 + 1"]))
def test_operators_expand_as_in_formulaic(right, ending):
    parsed = parse_formula(f"y ~ {right}{ending}", (), (), None)
    actual = ["1"] * parsed.has_intercept + [":".join(e.label for e in t) for t in parsed.terms]
    try:
        expected = [str(term) for term in Formula(right + ending)]
    except TypeError:  # formulaic cannot nest within an empty set of terms
        return
    assert actual == expected


@pytest.mark.parametrize(
    "right",
    [
        "x + a",
        "a*b + x:z",
        "a:b",
        "0 + a + b",
        "a/x",
        "(x + z + b)**2 - x:z",
        "C(k) + I(x**2) + np.exp(z)",
        "C(a, Sum) + C(k, Treatment(2))",
        "bs(x, df=4) + center(z)",
        "I(x > 0) + Q('z')",
    ],
)
def test_bare_terms_fit_as_in_statsmodels(right):
    results, expected = (
        smurfpy.glm(f"y ~ {right}", FRAME).fit(),
        smf.ols(f"y ~ {right}", FRAME).fit(),
    )
    assert len(results.params) == len(expected.params)
    np.testing.assert_allclose(results.fittedvalues, expected.fittedvalues, atol=1e-8)
    np.testing.assert_allclose(results.predict(FRAME[7:9]), expected.fittedvalues[7:9], atol=1e-8)


@pytest.mark.parametrize(
    ("dotted", "written"),
    [
        (".", "x + z + k"),
        (". - z", "x + k"),
        (". + I(x**2)", "x + z + k + I(x**2)"),
        (". + x:z", "x + z + k + x:z"),
        (".**2", "(x + z + k)**2"),
        (". + fused(k)", "x + z + fused(k)"),
        ("lasso(.) + fused(k)", "lasso(x, z) + fused(k)"),
        ("x + lasso(.) - k", "x + lasso(z)"),
    ],
)
def test_the_dot(dotted, written):
    data = FRAME[["y", "x", "z", "k"]].assign(w=2.0)
    actual, expected = (
        smurfpy.glm(f"y ~ {right}", data, var_weights="w").fit(0.01).params
        for right in (dotted, written)
    )
    pd.testing.assert_series_equal(actual, expected, atol=1e-8)


@pytest.mark.parametrize(
    ("expression", "column"),
    [
        ("I(x - x.mean())", FRAME.x - FRAME.x.mean()),
        ("I(x > np.median(x))", FRAME.x > FRAME.x.median()),
        ("I(k.map(lambda x: x**2))", FRAME.k**2),
        ("I(k.isin([2 * i for i in (1, 2)]))", FRAME.k.isin([2, 4])),
        (r"I(a.str.contains(r'^[p\d]'))", FRAME.a == "p"),
        ("{x * z}", FRAME.x * FRAME.z),
        ("np.minimum(x, cap)", FRAME.x.clip(upper=0.5)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_expressions_keep_their_training_meaning(expression, column):
    results = smurfpy.glm(f"y ~ {expression}", FRAME, variables={"cap": 0.5}).fit()
    expected = smf.ols("y ~ v", FRAME.assign(v=column)).fit().fittedvalues
    np.testing.assert_allclose(results.predict(FRAME[3:5]), expected[3:5], atol=1e-9)


@pytest.mark.parametrize(
    "expression",
    ["pd.cut(x, 3)", "pd.qcut(x, 2)", "I(x.rank())", "I(x.cumsum())", "I(b.factorize()[0])"],
)
def test_code_that_looks_at_other_rows_is_rejected(expression):
    with pytest.raises(FormulaError, match="depends on the other rows"):
        smurfpy.glm(f"y ~ {expression}", FRAME)


@pytest.mark.parametrize(
    ("expression", "changed", "message"),
    [
        ("I(a == 'p')", {"a": FRAME.a.str.upper()}, "'P' in .* rows, which differs only in case"),
        ("I(a.isin(['p', 'q']))", {"a": FRAME.a + " "}, "differs only in case, spaces"),
        ("I(k == 2)", {"k": FRAME.k.astype(str)}, "numbers stored as text"),
        ("I(a != 'p')", {"a": FRAME.k}, "with text, but it holds numbers"),
    ],
)
def test_a_comparison_never_fails_silently(expression, changed, message):
    results = smurfpy.glm(f"y ~ {expression}", FRAME).fit()
    with pytest.raises(DataError, match=message):
        results.predict(FRAME.assign(**changed))
    with pytest.raises(DataError, match=message):
        smurfpy.glm(f"y ~ {expression}", FRAME.assign(**changed))


def test_options_may_be_comprehensions():
    model = smurfpy.glm("y ~ fused(x, bins=[i / 2 for i in range(2)])", FRAME)
    assert list(model.fit(0.01).params.index) == ["Intercept", "x[T.[0, 0.5)]", "x[T.[0.5, inf)]"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ lasso(x, weight=1, weight=2)", "each option once"),
        ("y ~ lasso(x, **{})", "each option once"),
        ("y ~ C(*x)", "Cannot read"),
        ("y ~ (x - 1)", "outside any brackets"),
        ("y ~ x z", "missing operator"),
        ("y ~ x +", "missing operator"),
        ("y ~ 2*x", "'2' is not a term"),
        ("y ~ x | a", "not a term or a formula operator"),
        ("y ~ x**z", "positive integer"),
        ("y ~ lasso(x", "never closed"),
        ("y ~ fused(a, ref='p)", "unmatched ' quote"),
        ("y ~ 'x'", "backticks"),
        ("y ~ x ~ z", "one ~"),
        ("x + z", "needs one response"),
        ("y ~ x + offset(z)", "offset= or exposure="),
        ("y ~ fused(a, ref=p)", "quotes"),
        ("y ~ C(a, levels=3)", "list of labels"),
        ("y ~ " + "(" * 5000 + "x" + ")" * 5000, "nested too deeply"),
    ],
    ids=lambda text: text[:30],
)
def test_unreadable_formulas_name_the_cause(formula, message):
    with pytest.raises(SmurfError, match=message):
        smurfpy.glm(formula, FRAME)


VALUES = ["0", "1", "2", "-1", "0.5", "1e400", "None", "True", "'p'", "''", "[]", "[0, 1]", "{}"]
VALUES += ["[[1], 2]", "('p', 2)", "[(1, 2)]", "'all'", "'chain'", "'increasing'", "x", "Sum", "np"]
KEYS = ["bins", "ref", "graph", "weight", "knots", "lasso", "group", "monotone", "levels", "df"]
FUNCTIONS = ["lasso", "fused", "group", "trend", "ridge", "C", "I", "Q", "bs", "poly", "np.log"]
NAMES = st.sampled_from(["x", "z", "a", "b", "k", "y", ".", "`x`", "x > 0", "a + b", "'x'", "1"])


def _build_calls(arguments):
    option = st.tuples(st.sampled_from(KEYS), st.sampled_from(VALUES)).map("=".join)
    inside = st.tuples(st.lists(arguments, min_size=1, max_size=2), st.lists(option, max_size=1))
    return st.builds(
        lambda f, p: f"{f}({', '.join(p[0] + p[1])})", st.sampled_from(FUNCTIONS), inside
    )


CALLS = _build_calls(NAMES | NAMES | _build_calls(NAMES))
FRAGMENTS = st.sampled_from(
    [*"xzak+-*/:^()[]{}~.,=`'\"\\#|%01 \n\0é", "**", "_0", "lasso(", "if", "r'"]
)
TEXTS = st.lists(CALLS | FRAGMENTS, max_size=8).map("".join) | st.lists(CALLS, max_size=2).map(
    "+".join
)


def assert_fits_or_raises(right):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SmurfWarning)
        try:
            results = smurfpy.glm(f"y ~ {right}", FRAME, variables={}).fit(0.05)
        except SmurfError as error:
            assert "_smurf_" not in str(error)
            return
    np.testing.assert_allclose(results.predict(FRAME[:3]), results.fittedvalues[:3], 1e-7, 1e-7)


@SEEDED
@given(TEXTS)
def test_any_text_fits_or_is_rejected(right):
    assert_fits_or_raises(right)
