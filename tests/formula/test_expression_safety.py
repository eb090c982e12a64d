"""An expression keeps its training meaning on new data, or raises an error."""

import datetime
import json
from decimal import Decimal

import dask.dataframe as dd
import formulaic.transforms
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats.mstats import winsorize
from statsmodels.genmod.families import varfuncs

import smurfpy
from smurfpy.exceptions import DataError, FormulaError, InputError, StorageError
from smurfpy.sklearn import GLMRegressor
from tests.saved import make

ROW_COUNT = 1200
LARGE = 2**53
VARIABLES = {"winsorize": winsorize, "target": "diesel", "typo": "deisel", "unit": 10}


def simulate_frame():
    rng = np.random.default_rng(3)
    hours = pd.to_timedelta(rng.integers(0, 9000, ROW_COUNT), "h")
    frame = pd.DataFrame(
        {
            "x": rng.uniform(0, 1, ROW_COUNT),
            "u": rng.uniform(1, 2, ROW_COUNT),
            "k": rng.integers(0, 3, ROW_COUNT),
            "fuel": rng.choice(["diesel", "petrol", "gas"], ROW_COUNT),
            "when": (pd.Timestamp("2024-01-01", tz="Europe/Brussels") + hours).as_unit("ns"),
        }
    )
    mean = np.exp(frame.x + 0.4 * (frame.fuel == "diesel") + 0.3 * frame.k)
    return frame.assign(y=rng.poisson(mean), label=np.where(mean > 2.5, "high", "low"))


FRAME = simulate_frame()


def fit_glm(terms, data=FRAME):
    return smurfpy.glm(f"y ~ {terms}", data, smurfpy.Poisson(), variables=VARIABLES).fit(1e-3)


def fit_dask(terms, data=FRAME):
    return fit_glm(terms, dd.from_pandas(data, npartitions=3))


def fit_sklearn(terms, data=FRAME):
    estimator = GLMRegressor(formula=terms, alpha=1e-3, variables=VARIABLES)
    return estimator.fit(data.drop(columns="y"), data.y)


def fit_discriminant(terms, data=FRAME):
    return smurfpy.sda(f"label ~ {terms}", data, variables=VARIABLES).fit(1e-3)


def reload_results(results, directory):
    results.save(directory / "model.json")
    return smurfpy.load(directory / "model.json")


interfaces = pytest.mark.parametrize("fit", [fit_glm, fit_dask, fit_sklearn, fit_discriminant])


@interfaces
def test_a_formula_operator_in_a_penalty_is_rejected_with_both_spellings(fit):
    with pytest.raises(FormulaError, match=r"lasso\(x, u\).*lasso\(I\(x \+ u\)\)"):
        fit("lasso(x + u)")


@pytest.mark.parametrize(
    "terms",
    [
        *("group(x + u)", "lasso((x + u)**2)", "lasso(C(k) * x)", "ridge(x - u)", "trend(x / u)"),
        *("fused(k + u)", "lasso(k, -(`x` + np.log(x)))", "{x + u} + lasso(x + u)"),
    ],
)
def test_every_formula_operator_between_columns_is_rejected(terms):
    with pytest.raises(FormulaError, match="formula operator between columns"):
        fit_glm(terms)


@pytest.mark.parametrize(
    ("terms", "column"),
    [
        ("lasso(I(x + u))", FRAME.x + FRAME.u),
        ("lasso(x * unit - 1)", FRAME.x * 10 - 1),
        ("lasso(x**2)", FRAME.x**2),
        ("lasso(x + u > 2)", FRAME.x + FRAME.u > 2),
        ("fused(k // 2)", FRAME.k // 2),
        ("lasso(exp10(x))", 10**FRAME.x),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_arithmetic_equals_the_precomputed_column(terms, column):
    expected = fit_glm(f"{terms[:5]}(v)", FRAME.assign(v=column)).fittedvalues
    assert_allclose(fit_glm(terms).predict(FRAME), expected, rtol=1e-7)


def test_a_factor_inside_arithmetic_is_rejected():
    with pytest.raises(FormulaError, match=r"C\(\) inside an expression"):
        fit_glm("lasso(I(C(k) * x))")
    with pytest.raises(DataError, match="cannot be computed"):
        fit_glm("lasso(I(hashed(fuel, 3) * x))")


@pytest.mark.parametrize(
    "terms",
    [
        *("I(fuel == 'diesel')", "I(fuel != target)", "I(fuel.isin(['diesel', 'gas']))"),
        *("I(fuel.str.startswith('d'))", "I(fuel.str.upper() == 'GAS')", "I(fuel < 'e')"),
        *("np.where(fuel == 'gas', x, 0)", "np.isin(fuel, ['gas'])"),
        "I(fuel.map(lambda text: text == 'gas'))",
        "I(fuel.map(lambda text: 2 if text == 'gas' else 1))",
    ],
)
def test_a_text_test_applies_unseen_to_new_text(terms):
    results = fit_glm(terms)
    new = FRAME[:3].assign(fuel=["diesel", "D", "n/a"])
    with pytest.raises(DataError, match=r"not seen in training, 'D', '(n/a|N/A)', in 2 rows"):
        results.predict(new)
    assert results.predict(new, unseen="nan").isna().tolist() == [False, True, True]


@interfaces
def test_new_text_is_rejected_on_every_interface(fit):
    results = fit("lasso(x, I(fuel == 'diesel'))")
    with pytest.raises(DataError, match="not seen in training, 'D'"):
        results.predict(FRAME.drop(columns="y").assign(fuel="D"))


def test_tariffs_and_saved_models_reject_new_text(tmp_path):
    results = fit_glm("I(fuel == 'diesel')")
    for scorer in (results.tariff(), reload_results(results, tmp_path)):
        with pytest.raises(DataError, match="not seen in training, 'D'"):
            scorer.predict(FRAME.assign(fuel="D"))


def test_unseen_reference_evaluates_the_test_and_rejects_another_spelling():
    results = fit_glm("I(fuel == 'diesel')")
    actual = results.predict({"fuel": ["lpg"]}, unseen="reference")
    assert_allclose(actual, FRAME.y[FRAME.fuel != "diesel"].mean(), rtol=1e-6)
    assert results.predict({"fuel": ["Diesel "]}, unseen="nan").isna().all()
    with pytest.raises(DataError, match="differs only in case"):
        results.predict({"fuel": ["Diesel "]}, unseen="reference")


def test_a_mapping_with_a_default_accepts_only_its_keys_and_training_text():
    results = fit_glm("I(fuel.map({'diesel': 1, 'lpg': 1}).fillna(0))")
    actual = results.predict({"fuel": ["diesel", "lpg", "gas", "D"]}, unseen="nan")
    means = FRAME.y.groupby(FRAME.fuel == "diesel").mean()
    assert_allclose(actual, [means[True], means[True], means[False], np.nan], rtol=1e-6)


def test_only_the_tested_operand_must_be_known():
    results = fit_glm("I(fuel.str[:1] == 'd')")
    assert results.predict({"fuel": ["d2"]}).equals(results.predict({"fuel": ["diesel"]}))


@interfaces
def test_a_misspelt_literal_is_rejected(fit):
    with pytest.raises(DataError, match=r"'deisel', which matches no training row.*mean 'diesel'"):
        fit("lasso(x, I(fuel == 'deisel'))")


@pytest.mark.parametrize(
    "formula",
    [
        *("y ~ I(fuel == typo)", "y ~ I(fuel.isin(['gas', 'lpg']))", "y ~ I(k == target)"),
        *("y ~ I(fuel.str.contains('z'))", "y ~ I(fuel.str.upper() != 'gaz')"),
        *("y ~ I(when.dt.day_name() == 'Mon')", "I(fuel == 'deisel') ~ x"),
    ],
)
@pytest.mark.parametrize("dtype", ["str", pd.CategoricalDtype(ordered=True)], ids=str)
def test_every_test_that_matches_no_row_is_rejected(formula, dtype):
    with pytest.raises(DataError, match=r"matches no training row|no row could match"):
        smurfpy.glm(formula, FRAME.astype({"fuel": dtype}), variables=VARIABLES)


def test_dask_finds_text_that_is_in_one_row():
    data = FRAME.copy()
    data.loc[[501, 502], "fuel"] = "lpg", "electric"
    terms = "lasso(I(fuel == 'lpg'), I(fuel.str.endswith('c')))"
    assert_allclose(fit_dask(terms, data).predict(data), fit_glm(terms, data).predict(data), 1e-6)


@interfaces
def test_two_spellings_of_a_level_need_c(fit):
    data = FRAME.assign(fuel=FRAME.fuel.replace("gas", "Diesel "))
    with pytest.raises(DataError, match=r"'Diesel ', 'diesel'.*C\(fuel\)"):
        fit("lasso(fuel)", data)
    features = data.drop(columns="y")
    assert len(fit("lasso(C(fuel))", data).predict(features)) == ROW_COUNT


DATE_TERMS = "lasso(I(when.astype('int64')), I(when.dt.hour))"


@pytest.fixture(scope="module")
def date_scorers(tmp_path_factory):
    results = fit_glm(DATE_TERMS)
    loaded = reload_results(results, tmp_path_factory.mktemp("dates"))
    return results.fittedvalues, [results, loaded, results.tariff(), fit_dask(DATE_TERMS)]


@settings(max_examples=20, derandomize=True, database=None, deadline=None)
@given(
    unit=st.sampled_from(["s", "ms", "us", "ns"]),
    zone=st.sampled_from(["UTC", "Asia/Tokyo", "America/St_Johns"]),
    convert=st.sampled_from(
        [
            pd.DataFrame.copy,
            pa.Table.from_pandas,
            lambda frame: frame.astype(object),
            lambda frame: frame.astype("category"),
            lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        ]
    ),
)
def test_predictions_do_not_depend_on_the_unit_or_zone(date_scorers, unit, zone, convert):
    expected, scorers = date_scorers
    new = convert(FRAME.when[:20].dt.tz_convert(zone).dt.as_unit(unit).to_frame())
    for scorer in scorers:
        assert_allclose(scorer.predict(new), expected[:20], rtol=1e-5)


@pytest.mark.parametrize(
    "zone", [datetime.timezone(datetime.timedelta(hours=-3.5)), "dateutil/Asia/Tokyo", "UTC"]
)
def test_every_kind_of_zone_is_saved(zone, tmp_path):
    results = fit_glm("I(when.dt.hour)", FRAME.assign(when=FRAME.when.dt.tz_convert(zone)))
    assert_allclose(reload_results(results, tmp_path).predict(FRAME), results.fittedvalues)


def test_durations_keep_their_unit():
    data = FRAME.assign(age=FRAME.when - FRAME.when.min())
    results = fit_glm("lasso(age.astype('int64'))", data)
    assert_allclose(results.predict({"age": data.age.dt.as_unit("s")}), results.fittedvalues)


def test_dates_that_cannot_be_converted_are_rejected():
    naive = FRAME.when.dt.tz_localize(None)
    months, days = naive.dt.to_period("M"), naive.dt.to_period("D")
    distant = pd.Series(np.full(ROW_COUNT, "9999-12-31", "datetime64[s]"))
    for trained, new, message in [
        (FRAME.when, naive, "time zone Europe/Brussels in training"),
        (naive, FRAME.when, "time zone None in training"),
        (months, days, "asfreq"),
        (naive, naive - naive.min(), "expected datetime"),
        (naive, distant, "outside the range"),
    ]:
        results = fit_glm("lasso(when.astype('int64'))", FRAME.assign(when=trained))
        with pytest.raises(DataError, match=message):
            results.predict({"when": new})


def test_missing_dates_and_empty_frames_are_scored():
    results = fit_glm(DATE_TERMS)
    assert results.predict({"when": [None]}, unseen="nan").isna().all()
    assert results.predict(FRAME[:0]).empty


@interfaces
def test_winsorize_is_rejected(fit):
    with pytest.raises(FormulaError, match="depends on the other rows"):
        fit("lasso(winsorize(x.values, limits=(0, 0.003)))")


@pytest.mark.parametrize(
    "terms",
    [
        "winsorize((x / u).values, limits=0.002)",
        "np.clip(x, *np.quantile(x, [0.001, 0.999]))",
        "I(winsorize((x - u).values, limits=0.01) * k)",
    ],
)
def test_code_that_changes_only_extreme_rows_is_rejected(terms):
    with pytest.raises(FormulaError, match="depends on the other rows"):
        fit_glm(terms)


@pytest.mark.parametrize("column", ["fuel", "k"])
def test_hashed_is_a_factor_with_formulaic_buckets(column, tmp_path):
    buckets = np.asarray(formulaic.transforms.hashed(FRAME[column], levels=50))
    expected = smf.poisson("y ~ C(v)", FRAME.assign(v=buckets)).fit(disp=0).predict()
    terms = f"hashed({column}, levels=50)"
    results = fit_glm(terms)
    assert list(results.params.index[1:]) == [f"{terms}[T.{b}]" for b in np.unique(buckets)[1:]]
    for scorer in (results, fit_dask(terms), reload_results(results, tmp_path)):
        assert_allclose(scorer.predict(FRAME), expected, rtol=1e-6)
    assert "all pairs" in fit_glm(f"fused({terms})").summary().as_text()


@pytest.mark.parametrize(
    "family", [smurfpy.Poisson(), smurfpy.Tweedie(var_power=1.5), smurfpy.Binomial()]
)
def test_a_replaced_variance_is_rejected(family):
    family.variance = varfuncs.mu_squared
    with pytest.raises(InputError, match=r"family\.variance .* Tweedie\(var_power=p\)"):
        smurfpy.GLM(FRAME.y > 1, FRAME[["x"]], family=family)


CODES = [LARGE + int(k) for k in FRAME.k]
LEVEL_MEANS = FRAME.groupby("k").y.transform("mean")


@pytest.mark.parametrize(
    "create_table",
    [
        pl.DataFrame,
        pa.table,
        dict,
        lambda columns: pd.DataFrame(columns, dtype=object),
        lambda columns: columns | {"code": [*map(Decimal, CODES), None]},
    ],
)
def test_large_integer_labels_stay_distinct(create_table, tmp_path):
    data = create_table({"code": [*CODES, None], "y": [*FRAME.y, 1]})
    for terms in ("C(code)", "C(code % 10)", f"I(code == {LARGE}) + I(code == {LARGE + 1})"):
        results = smurfpy.glm(f"y ~ {terms}", data, missing="drop").fit()
        for scorer in (results, reload_results(results, tmp_path)):
            assert_allclose(scorer.predict(data, unseen="nan"), [*LEVEL_MEANS, np.nan], rtol=1e-7)
        with pytest.raises(DataError, match=r"rounded|not seen"):
            results.predict({"code": [float(LARGE + 1)]})


def test_large_integer_labels_in_arrays_and_dask():
    terms = [smurfpy.term("fused", 0, graph="all")]
    for array in (np.array(CODES)[:, None], [[code, 0.5] for code in CODES]):
        assert_allclose(smurfpy.GLM(FRAME.y, array, terms).fit(0).predict(array), LEVEL_MEANS, 1e-6)
    data = FRAME.assign(code=CODES)
    assert_allclose(fit_dask("C(code)", data).predict(data), LEVEL_MEANS, rtol=1e-6)
    with pytest.raises(DataError, match="equal as float64"):
        fit_glm("fused(code)", data)


def test_a_version_1_model_predicts_what_it_did(tmp_path):
    """The release that wrote format version 1 made the file, and the expected values."""
    results = smurfpy.load(make.DIRECTORY / "expressions_version1.json")
    new = {
        "x": [0.2, 0.9, 0.7],
        "fuel": ["diesel", "petrol", "D"],
        "when": pd.to_datetime(["2024-03-01 08:00"] * 3, utc=True),
        "code": [LARGE + 1, LARGE + 5, LARGE + 1],
    }
    expected = [2.2205570446318648, 1.2458400455061749, 1.1790000602266706]
    for scorer in (results, reload_results(results, tmp_path)):
        assert_allclose(scorer.predict(new), expected, rtol=1e-14)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("text_levels", [["Q('fuel').str.upper()", ["GAS"]]], "not part of the code"),
        ("types", [["fuel", {"kind": "datetime", "unit": "us", "zone": "Mars"}]], "date type"),
        ("types", [["fuel", {"kind": "duration", "unit": "weeks", "zone": None}]], "unit"),
    ],
)
def test_damaged_version_2_fields_are_rejected(field, value, message, tmp_path):
    path = tmp_path / "model.json"
    fit_glm("I(fuel == 'gas')").save(path)
    document = json.loads(path.read_text())
    (term,) = document["results"]["specification"]["design"]["terms"]
    term["effects"][0]["factors"][0]["variable"][field] = value
    path.write_text(json.dumps(document))
    with pytest.raises(StorageError, match=message):
        smurfpy.load(path)
