"""A column that comes back in another type means what it meant in training."""

import io
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import sparse

import smurfpy
from smurfpy import DataError, FormulaError
from tests.portfolio_fits import assert_close, fit_frequency

GRADES = pd.CategoricalDtype(["low", "mid", "high"], ordered=True)


@pytest.fixture
def data(portfolio):
    grade = pd.qcut(portfolio.power, 3, GRADES.categories).astype(GRADES)
    return portfolio.assign(grade=grade, young=portfolio.age < 30, strong=portfolio.power > 70)


def reload_results(results, directory):
    results.save(directory / "model.json")
    return smurfpy.load(directory / "model.json")


@pytest.mark.parametrize("terms", ["I(grade >= 'mid')", "I(young + strong)", "I(~young)"])
def test_an_expression_keeps_its_training_types(data, terms, tmp_path):
    results = fit_frequency(terms, data)
    plain = data.astype({"grade": str, "young": int, "strong": float})
    for model in (results, results.tariff(), reload_results(results, tmp_path)):
        assert_close(model.predict(plain), results.fittedvalues)


def test_numbers_that_come_back_as_booleans_still_add(data):
    results = fit_frequency("I(young + strong)", data.astype({"young": int, "strong": int}))
    assert_close(results.predict(data), results.fittedvalues)


@pytest.mark.parametrize("change", [{"grade": "top"}, {"young": 2}])
def test_a_value_that_the_training_type_lacks_is_not_scored(data, change):
    results = fit_frequency("I(grade >= 'mid') + I(~young)", data)
    with pytest.raises(DataError, match="not seen in training"):
        results.predict(data.assign(**change))
    assert results.predict(data.assign(**change), unseen="nan").isna().all()


def test_codes_need_an_order(data):
    results = fit_frequency("I(grade.cat.codes)", data)
    assert_close(results.predict(data.astype({"grade": str})), results.fittedvalues)
    with pytest.raises(FormulaError, match="codes of unordered"):
        fit_frequency("I(region.cat.codes)", data.astype({"region": "category"}))


def test_fractions_keep_their_level_through_float32_and_json(data):
    data["months"] = data.age % 12 / 12
    results = fit_frequency("fused(months)", data, 0.0)
    round_trip_json = pd.read_json(io.StringIO(data.to_json())).assign(exposure=data.exposure)
    for rows in (data.astype({"months": "float32"}), round_trip_json):
        assert_close(results.predict(rows), results.fittedvalues)


def test_a_level_in_another_type_is_not_the_reference(data):
    results = fit_frequency("C(bonus_malus)", data.query("bonus_malus < 5"), unseen="reference")
    with pytest.raises(DataError, match="but for their type"):
        results.predict(data.astype({"bonus_malus": str}))


def test_a_frame_named_like_an_array_goes_by_name(data):
    X = pd.DataFrame({"x0": data.age, "x1": data.power})
    results = smurfpy.GLM(data.claims, X, family=smurfpy.Poisson()).fit()
    assert_close(results.predict(X[["x1", "x0"]]), results.fittedvalues)
    with pytest.raises(smurfpy.SmurfError, match="x0"):
        results.predict(X.set_axis(["power", "age"], axis=1))


def test_sparse_columns_far_from_zero(data):
    X = np.column_stack([data.age + 1e9, data.young])
    actual, expected = (
        smurfpy.GLM(data.amount, x, "lasso").fit(0.1) for x in (sparse.csr_array(X), X)
    )
    assert_allclose(actual.params, expected.params, rtol=1e-6)
    assert actual.params["x0"] != 0


def test_arrow_arrays_and_string_views(data):
    results = fit_frequency("region + age", data)
    columns = {name: pa.array(data[name].tolist()) for name in ("region", "age", "exposure")}
    assert_close(results.predict(columns), results.fittedvalues)
    views = pd.arrays.ArrowExtensionArray(columns["region"].cast(pa.string_view()))
    assert_close(results.predict(data.assign(region=views)), results.fittedvalues)


def test_a_column_that_pandas_cannot_hold_is_named():
    table = pl.DataFrame({"y": [1.0, 2, 4], "x": pl.Series([1, 2, 3], dtype=pl.Int128)})
    with pytest.raises(DataError, match="cannot hold 'x'"):
        smurfpy.glm("y ~ x", table)


def test_classes_may_be_written_with_c(data):
    actual, expected = (
        smurfpy.sda(f"{y} ~ lasso(power, age)", data).fit(1e-4) for y in ("C(grade)", "grade")
    )
    assert actual.predict(data).equals(expected.predict(data))


def test_dates_and_text_in_another_type_are_rejected(data):
    data["start"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(data.power, "D")
    data["code"] = data.power.astype(str).str.zfill(3)
    results = fit_frequency(
        "I(start >= '2020-03-01') + I(code.astype(str).str.startswith('0'))", data
    )
    with pytest.raises(DataError, match="'start' held dates"):
        results.predict(data.assign(start=data.start.dt.strftime("%d/%m/%Y")))
    with pytest.raises(DataError, match="'code' held text"):
        results.predict(data.assign(code=data.power))


@pytest.mark.parametrize("kind", ["int16", "Int64", float])
def test_integers_become_text_without_a_decimal_point(data, kind, tmp_path):
    data["tens"] = data.power.astype(str).str.zfill(3).str[:2]
    results = fit_frequency("fused(C(power.astype(str).str.zfill(3).str[:2]))", data)
    actual = reload_results(results, tmp_path).predict(data.astype({"power": kind}))
    assert_close(actual, fit_frequency("fused(C(tens))", data).fittedvalues)
    with pytest.raises(DataError, match="not seen in training"):
        results.predict(data.assign(power=50.5))


def test_ordered_categories_save_their_codes_and_plot_their_splines(data, tmp_path):
    data["step"] = pd.Categorical(data.bonus_malus, ordered=True)
    results = fit_frequency("I(grade.cat.codes) + bs(step, df=4)", data)
    assert_close(reload_results(results, tmp_path).predict(data), results.fittedvalues)
    assert results.plot("bs(step, df=4)", ax=Figure().subplots()).lines


def test_advice_is_not_what_was_already_done(data):
    gaps = data.assign(age=data.age.mask(data.index < 5))
    with pytest.raises(DataError, match="as a column first"):
        fit_frequency("fused(np.minimum(age, 70))", gaps, missing="level")
    with pytest.raises(DataError, match="No reference level applies"):
        fit_frequency("age", data).predict(gaps, unseen="reference")


def test_a_value_beyond_a_spline_is_named_or_left_unscored(data):
    results, rows = fit_frequency("bs(age, df=4)", data), data[:3].assign(age=[30, 120, 40])
    with pytest.raises(DataError, match=r"covers 18 to 85.*not 120, in 1 row"):
        results.predict(rows)
    actual = results.predict(rows, unseen="nan")
    assert_close(actual, results.predict(rows[::2]).reindex(rows.index))
    clipped = fit_frequency("bs(age, df=4, extrapolation='clip')", data)
    assert_close(clipped.predict(rows), results.predict(rows.assign(age=[30, 85, 40])))


def test_a_misspelt_option_of_any_method_is_named(data):
    results = fit_frequency("fused(age)", data)
    for method, option, nearest in (
        (partial(results.predict, data), "wich", "which"),
        (results.tariff, "bases", "base"),
        (results.tariff().round, "decimal", "decimals"),
        (partial(results.tariff().rebalance, data), "totl", "total"),
        (results.validate(data).lift, "bin", "bins"),
        (results.refit.conf_int, "alfa", "alpha"),
        (partial(smurfpy.sda("grade ~ power", data).fit().predict, data), "unsen", "unseen"),
    ):
        with pytest.raises(smurfpy.InputError, match=f"Did you mean '{nearest}'"):
            method(**{option: 1})
