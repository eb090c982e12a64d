"""`to_sql` equals `predict` on DuckDB, SQLite and PostgreSQL. Other dialects are only parsed."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
import sqlglot
from numpy import sqrt
from sqlglot import exp

import smurfpy
from smurfpy import Binomial, InputError, Poisson
from tests.databases import ENGINES, run_sql

pytestmark = pytest.mark.filterwarnings("ignore::smurfpy.DataWarning")
on_each_engine = pytest.mark.parametrize("engine", ENGINES)

ODD_NAME = 'it\'s "a"; b\\ -- %s'
ODD_LEVELS = [
    "O'Neil",
    'say "x"',
    "a;b --",
    "back\\",
    "\\'",
    "a:b",
    "é\n漢",
    "%s ? $1 /*",
    "Missing",
]
GRAPH = [("a", "b"), ("b", "c"), ("c", "d")]


@cache
def make_data(row_count=1500):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {
            "age": rng.integers(18, 40, row_count),
            "k": rng.integers(-3, 4, row_count),
            "x": rng.lognormal(0, 0.5, row_count),
            "z": rng.normal(size=row_count),
            "tenth": rng.integers(1, 9, row_count) / 10,
            "year": rng.integers(2001, 2006, row_count),
            "big": 2**60 + rng.integers(3, size=row_count),
            "g": rng.choice(list("abcd"), row_count),
            "odd": rng.choice(ODD_LEVELS, row_count),
            "flag": rng.random(row_count) < 0.4,
            "size": pd.Categorical(rng.choice(list("SML"), row_count), list("SML"), ordered=True),
            "exposure": rng.uniform(0.5, 1, row_count),
        }
    )
    data[ODD_NAME], data["group"] = data["odd"], data["k"].astype("category")
    signal = 0.3 * np.sin(data["age"] / 3) + 0.1 * data["k"] + 0.3 * np.log(data["x"])
    signal += 0.4 * (data["g"] == "a") * (1 + data["z"].clip(-1, 1)) + 0.3 * data["flag"]
    signal += 0.05 * data["odd"].str.len() + data["tenth"] * (data["size"] == "L")
    data["y"] = rng.poisson(data["exposure"] * np.exp(signal))
    return data


def fit_tariff(terms, data=None, family=None, alpha=1e-4, **options):
    data = make_data() if data is None else data
    response = "I(1.0 * (y > 2))" if family else "y"
    options = options if family else {"exposure": "exposure"} | options
    model = smurfpy.glm(f"{response} ~ {terms}", data, family or Poisson(), **options)
    return model.fit(alpha).tariff(refit=False)


def make_scoring_rows(columns):
    """Training rows, then rows in which one of `columns` is missing, infinite or new."""
    data = make_data()
    data = data.astype({"group": int, "size": str})
    parts = [data]
    for name in columns:
        kind = data[name].dtype.kind
        values = {"i": [None, 77], "f": [None, np.inf, -np.inf, 7.7], "b": [None]}
        parts += [data[:1].assign(**{name: value}) for value in values.get(kind, [None, "new"])]
    types = {name: {"i": "Int64", "b": "boolean"}.get(t.kind, t) for name, t in data.dtypes.items()}
    return pd.concat([part.astype(types) for part in parts], ignore_index=True)


def predict_or_nan(tariff, rows):
    """`predict`, with NaN for each row at which it raises."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return tariff.predict(rows, "rate").to_numpy()
    except smurfpy.DataError:
        if len(rows) == 1:
            return np.array([np.nan])
    halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    return np.concatenate([predict_or_nan(tariff, half) for half in halves])


def assert_equals_predict(tariff, rows, engine, types=None, expected=None):
    expected = predict_or_nan(tariff, rows) if expected is None else expected
    assert np.isfinite(expected).any()
    actual = run_sql(tariff.to_sql(engine), rows, engine, types)
    np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=0)
    return expected


TERMS = [
    "1",
    "fused(age) + fused(x) + fused(tenth)",
    "fused(z, bins=7) + fused(g) + fused(size) + fused(odd)",
    "fused(g, graph=GRAPH) + fused(age, k) + fused(x, bins=[0.7, 1.1])",
    "trend(age) + trend(x)",
    "lasso(x, z, year, flag) + lasso(g)",
    "group(odd) + ridge(g) + ridge(z)",
    "g * z + C(k) + flag:size + x:tenth + C(tenth, Sum)",
    "C(big) + C(group)",
    f"C(`{ODD_NAME}`)",
    "random(odd) + random(g/k)",
    "random(odd:g) + random(flag:tenth) + random(size:group) + random(big:g)",
    "smooth(x) + smooth(age) + smooth(g, graph=GRAPH)",
    "smooth(age, g) + smooth(x, z)",
    "fused(age, special=[18, 30]) + fused(tenth, special=[0.3])",
    "trend(age, special=[18, 30]) + smooth(k, special=[0])",
    "I(age / k.clip(lower=1)) + I(k / 2) + I(-z) + I(1 / x) + I(x - -2 * z)",
    "C(k // 2) + C(k % 3) + C(age % -4) + C(np.floor(z).clip(-1, 1)) + np.ceil(x)",
    "np.log(x) + log10(age) + log2(tenth) + np.log1p(x) + sqrt(x) + np.exp(z.clip(-9, 1))",
    "I(z**2) + I(x**-1) + I(x**0.3) + I(2**k) + exp10(tenth) + abs(z) + np.square(tenth)",
    "fused(np.log(x), bins=40) + trend(np.log10(age)) + fused(I(x**1.7), bins=30)",
    "fused(np.log2(age), bins=9) + I(np.log10(tenth * 1000) >= 2.5)",
    "center(age) + scale(x) + standardize(z) + I(tenth - tenth.mean())",
    "np.minimum(age, 25) + np.maximum(k, z) + np.clip(x, None, 2) + np.where(k > 0, np.log(k), 0)",
    "I(age >= 30) + I((g == 'a') * z) + I((k > 0) & ~flag | (x < z)) + I(flag + (k != 1))",
    "I(odd.isin(['back\\\\', 'a:b'])) + I(size >= 'M') + I(25 < age) + I(tenth.between(.3, .6))",
    "I(flag.astype(int) * 2) + I(x.where(flag, 1)) + I(big == 2**60 + 1) + I(group == 1)",
]


@cache
def get_case(terms):
    tariff = fit_tariff(terms, variables={"GRAPH": GRAPH, "sqrt": sqrt})
    columns = {name for r in tariff.ratings for v in r.variables for name in v.columns}
    rows = make_scoring_rows(sorted(columns))[sorted({*columns, "y"})]
    return tariff, rows, predict_or_nan(tariff, rows)


@on_each_engine
@pytest.mark.parametrize("terms", TERMS)
def test_every_kind_of_term(terms, engine):
    tariff, rows, expected = get_case(terms)
    assert_equals_predict(tariff, rows, engine, expected=expected)
    assert terms == "1" or (np.isnan(expected).any() and np.nanstd(expected) > 1e-3)


@pytest.mark.parametrize("dialect", ["spark", "snowflake", "tsql"])
@pytest.mark.parametrize("terms", TERMS)
def test_other_dialects_parse_to_the_same_columns_and_levels(terms, dialect):
    def collect_names(dialect):
        [tree] = sqlglot.parse(f"SELECT {get_case(terms)[0].to_sql(dialect)}", dialect)
        texts = (n for n in tree.find_all(exp.Literal, exp.National) if not n.is_number)
        levels = {node.name for node in texts} - {"float", "FLOAT"}
        return {node.name for node in tree.find_all(exp.Column)}, levels

    columns, levels = collect_names(dialect)
    assert (columns - {"Latin1_General_100_BIN2"}, levels) == collect_names("duckdb")


@on_each_engine
@pytest.mark.parametrize(
    "unseen", ["nan", "reference", "average", {"odd": "average", "g": "reference"}]
)
def test_the_unseen_policy(unseen, engine):
    terms = "fused(age) + fused(odd) + random(g/k) + C(year):z + smooth(x, size) + I(g == 'b')"
    rows = make_scoring_rows(["age", "odd", "g", "k", "year", "z", "x", "size"])
    assert_equals_predict(fit_tariff(terms, unseen=unseen), rows, engine)


@on_each_engine
@pytest.mark.parametrize("unseen", ["raise", "reference"])
def test_levels_for_missing_values(unseen, engine):
    columns = ["age", "odd", "k", "x", "flag", "tenth", "z", "g"]
    rows = make_scoring_rows(columns)
    train = rows[:1500].assign(
        **{c: rows[c].mask(rows.index % 11 == i) for i, c in enumerate(columns)}
    )
    terms = "fused(age) + fused(odd) + C(k) + trend(x) + flag + C(tenth) + smooth(z) + random(g/k)"
    tariff = fit_tariff(terms, train, missing="level", unseen=unseen)
    assert np.isfinite(assert_equals_predict(tariff, pd.concat([train, rows]), engine)[:1500]).all()


@on_each_engine
def test_band_boundaries_are_exact(engine):
    rng = np.random.default_rng(1)
    cuts = np.sort(rng.choice([-1, 1], 200) * 10 ** rng.uniform(-9, 12, 200))
    rows = pd.DataFrame({"x": [*cuts, *np.nextafter(cuts, -np.inf), *np.nextafter(cuts, np.inf)]})
    train = rows.assign(y=rng.poisson(20, len(rows)), exposure=1.0)
    tariff = fit_tariff("fused(x, bins=cuts)", train, alpha=1e-6, variables={"cuts": cuts})
    expected = assert_equals_predict(tariff, rows, engine)
    assert (expected[:200] != expected[200:400]).mean() > 0.9


@on_each_engine
def test_integer_and_decimal_columns(engine):
    tariff = fit_tariff("I(age / year) + I(year * year * year * 1e-9) + fused(tenth) + flag")
    rows = make_data()[["age", "year", "tenth"]].assign(flag=make_data()["flag"].astype(int))
    types = {"age": "SMALLINT", "year": "SMALLINT", "tenth": "DECIMAL(4, 2)", "flag": "INTEGER"}
    assert_equals_predict(tariff, rows, engine, types)


@pytest.mark.parametrize("engine", ENGINES[::2])
def test_float32_columns_stay_on_their_boundaries(engine):
    rows = make_data().astype({"tenth": "float32"})
    for terms in ("fused(tenth)", "C(tenth)", "I(tenth >= 0.7) + np.log(tenth)"):
        assert_equals_predict(fit_tariff(terms), rows, engine, {"tenth": "REAL"})


@on_each_engine
def test_values_outside_a_function_s_domain_give_null(engine):
    tariff = fit_tariff("np.log(x) + I(1 / tenth) + np.sqrt(age) + I(exposure**-0.5)")
    rows = make_data()[:6].copy()
    for index, (name, value) in enumerate([("x", 0), ("x", -1), ("tenth", 0), ("age", -1)]):
        rows.loc[index, name] = value
    rows.loc[4, "exposure"] = 0
    assert np.isnan(assert_equals_predict(tariff, rows, engine)).sum() == 5


@on_each_engine
def test_underflow_gives_zero_and_overflow_gives_null(engine):
    rows = make_data()[:6].assign(k=[0, -3000, 3000, -(10**6), 10**6, 1], z=[0] * 5 + [-1e4])
    expected = assert_equals_predict(fit_tariff("k + fused(g) + np.exp(z)"), rows, engine)
    assert expected[3] == 0 and np.isnan(expected[4])


@on_each_engine
def test_logit_tariffs_give_probabilities(engine):
    for terms in ("fused(age) + random(g)", "k + trend(x) + g"):
        rows = make_scoring_rows(["age", "g", "x"])
        rows.loc[:2, "k"] = [-100, 100, 10**6]
        assert_equals_predict(fit_tariff(terms, family=Binomial()), rows, engine)


@on_each_engine
def test_the_offset_is_part_of_the_rate(engine):
    assert_equals_predict(
        fit_tariff("fused(g)", offset="tenth"), make_scoring_rows(["tenth"]), engine
    )


@cache
def get_many_levels():
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"code": [f"c'{i}" for i in range(10_000)], "exposure": 1.0})
    data["y"], data["exposure"] = rng.poisson(3, 10_000), rng.uniform(0.5, 1, 10_000)
    return fit_tariff("random(code, variance=0.3)", data), data


@on_each_engine
def test_ten_thousand_levels(engine):
    tariff, data = get_many_levels()
    assert tariff.table["relativity"].nunique() == 10_000
    assert_equals_predict(tariff, pd.concat([data[::9], data[:1].assign(code="new")]), engine)


@on_each_engine
def test_more_numbers_than_sqlite_s_expression_depth(engine):
    rng = np.random.default_rng(3)
    data = pd.DataFrame(rng.normal(size=(40, 1010))).add_prefix("x")
    model = smurfpy.glm("y ~ ridge(.)", data.assign(y=rng.poisson(3, 40)), Poisson())
    assert_equals_predict(model.fit(1.0).tariff(refit=False), data, engine)


@pytest.mark.parametrize("engine", ENGINES[::2])
def test_nan_is_missing(engine):
    expression = fit_tariff("fused(x)").to_sql(engine)
    query = f"(SELECT {expression} FROM (SELECT CAST('NaN' AS DOUBLE PRECISION) AS x) AS t)"
    assert np.isnan(run_sql(query, make_data()[:1], engine)).all()


def test_sqlite_does_not_coerce_text_or_unknown_columns():
    expression = fit_tariff("fused(age) + g", unseen={"g": "reference"}).to_sql("sqlite")
    rows = pd.DataFrame({"age": ["", "n/a", "30"], "g": "a"})
    assert np.isnan(run_sql(expression, rows, "sqlite", {"age": "INTEGER"})).tolist() == [1, 1, 0]
    with pytest.raises(Exception, match="no such column: g"):
        run_sql(expression, rows[["age"]], "sqlite")


@pytest.mark.parametrize(
    ("terms", "part"),
    [
        ("bs(x, df=4)", r"bs\(x, df=4\)"),
        ("I(2 * np.sin(z))", r"np.sin\(z\) in the term I\(2 \* np.sin\(z\)\)"),
        ("C(odd.str[:1])", r"odd.str\[:1\]"),
        ("I(x // 0.3)", "x // 0.3"),
        ("I(g < 'c')", "g < 'c'"),
        ("log(x)", r"log\(x\)"),  # the caller's own function
        ("C(big % 2)", "big % 2"),
    ],
)
def test_untranslatable_expressions_are_named(terms, part):
    tariff = fit_tariff(terms, variables={"log": lambda x: x + 1})
    with pytest.raises(InputError, match=f"cannot translate {part}"):
        tariff.to_sql()


def test_invalid_requests_raise():
    data = make_data()
    with pytest.raises(InputError, match="Did you mean 'postgres'"):
        fit_tariff("g").to_sql("postgresql")
    with pytest.raises(InputError, match="offset's column"):
        fit_tariff("g", offset=data["tenth"].to_numpy()).to_sql()
    with pytest.raises(InputError, match="levels of one type"):
        fit_tariff("C(g)", data.assign(g=data["g"].astype(object).replace("a", 1))).to_sql()
    with pytest.raises(InputError, match="NUL"):
        fit_tariff("g", data.assign(g=data["g"].replace("a", "a\0x"))).to_sql()


@on_each_engine
def test_formula_with_products(engine):
    data = make_data().assign(fuel=lambda d: np.where(d["g"] == "a", "diesel", "petrol"))
    model = smurfpy.glm("y ~ fused(age) + trend(z) + fuel + flag", data, Poisson())
    tariff = fit_tariff(model.formula_with_products().partition("~")[2], data)
    assert sum(".clip(" in name for name in tariff.rules["factor"].unique()) > 2
    assert_equals_predict(tariff, pd.concat([data, data[:1].assign(fuel="gas")]), engine)


@on_each_engine
def test_sums_read_only_the_covered_perils(engine):
    tariffs = {"a": fit_tariff("fused(age)") * 1.1, "b": fit_tariff("g + z"), "c": fit_tariff("1")}
    total = smurfpy.sum_tariffs(tariffs, covers={"b": "flag", "c": "share"}).add_loading("tax", 1.2)
    rows = make_scoring_rows(["age", "g", "z", "flag"]).assign(share=1.0)
    rows.loc[:3, "share"] = [0, 0.6, 2, np.nan]
    rows = pd.concat([rows, rows[1500:].assign(flag=True), rows[1500:].assign(flag=False)])
    rows = rows.astype({"flag": "boolean"})
    assert np.isnan(assert_equals_predict(total, rows, engine)[:4]).tolist() == [0, 1, 1, 1]


@on_each_engine
@pytest.mark.parametrize("seed", range(3))
def test_random_edits_and_a_round_trip(seed, engine):
    rng = np.random.default_rng(seed)
    terms = "fused(age, special=[18]) + trend(x) + fused(odd) + random(g/k) + C(year):z"
    tariff = fit_tariff(terms, unseen=["raise", "reference", "average"][seed])
    edits = [
        lambda t: t.set_relativity("age", rng.integers(18, 40), rng.uniform(0.5, 2)),
        lambda t: t.split_band("age", at=rng.uniform(19, 39)),
        lambda t: t.merge_bands("odd", rng.choice(ODD_LEVELS, 4, replace=False).tolist()),
        lambda t: t.clip_relativities("x", upper=rng.uniform(1, 1.3)),
        lambda t: t.round(2) * rng.uniform(0.5, 2),
        lambda t: t.drop_factor("year", at=2003),
    ]
    for index in rng.permutation(len(edits)):
        tariff = edits[index](tariff)
    rows = make_scoring_rows(["age", "x", "odd", "g", "k"]).drop(columns="year")
    expected = assert_equals_predict(tariff, rows, engine)
    reloaded = smurfpy.Tariff.from_rules(tariff.rules)
    assert_equals_predict(reloaded, rows, engine, expected=expected)


@on_each_engine
def test_a_band_budget(engine):
    formula = "y ~ smooth(x) + trend(age, special=[18]) + random(g/k) + smooth(z, g)"
    results = smurfpy.glm(formula, make_data(), Poisson(), exposure="exposure").fit(1e-4)
    rows = make_scoring_rows(["x", "age", "g", "k", "z"])
    assert_equals_predict(results.tariff(max_bands=25), rows, engine)
