"""`special=`, `missing="level"` on a trend, `unseen="average"` and policies by column."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import smurfpy
from smurfpy.exceptions import DataError, DataWarning, FormulaError, InputError

POISSON = {"family": sm.families.Poisson(), "exposure": "exposure"}


def make_policies(row_count=3000):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {
            "age": np.where(rng.random(row_count) < 0.4, 0, rng.integers(18, 30, row_count)) * 1.0,
            "value": np.where(rng.random(row_count) < 0.3, -1, rng.gamma(2, 1, row_count)),
            "make": rng.choice(list("abcd"), row_count, p=[0.1, 0.2, 0.3, 0.4]),
            "model": rng.choice(list("uvw"), row_count),
            "zone": rng.choice(list("pqr"), row_count),
            "exposure": rng.uniform(0.2, 1, row_count),
        }
    )
    effect = np.where(data.age == 0, -0.5, (30 - data.age) / 12) + 0.5 * (data.make == "a")
    effect += 0.4 * (data.make + data.model).isin(["bu", "cv"]) + 0.3 * (data.value < 0)
    return data.assign(y=rng.poisson(data.exposure * np.exp(effect)))


DATA = make_policies()


def fit(formula, data=DATA, alpha=1e-3, **options):
    return smurfpy.glm(formula, data, **POISSON, **options).fit(alpha=alpha)


def get_factor(result, index=0):
    return result._state.specification.design.effects[index][1].factors[0]


@pytest.mark.parametrize("kind", ["fused", "smooth"])
def test_special_values_take_no_part_in_bands(kind):
    factor = get_factor(fit(f"y ~ {kind}(value, bins=6, special=[-1])"))
    expected = get_factor(fit(f"y ~ {kind}(value, bins=6)", DATA[DATA.value >= 0]))
    assert (factor.cuts, factor.value_range) == (expected.cuts, expected.value_range)
    assert factor.levels == (*expected.levels, -1)


@pytest.mark.parametrize("kind", ["fused", "smooth", "trend"])
@pytest.mark.parametrize("option", ["", ", monotone='decreasing'"])
def test_a_special_value_fits_as_a_missing_level(kind, option, tmp_path):
    special = fit(f"y ~ {kind}(age, special=[0]{option})")
    with_gaps = DATA.assign(age=DATA.age.replace(0, np.nan))
    missing = fit(f"y ~ {kind}(age{option})", with_gaps, missing="level")
    assert_allclose(special.predict(DATA), missing.predict(with_gaps), rtol=1e-6)
    rates = special.predict(pd.DataFrame({"age": [0, 18, 29]}), which="rate")
    assert rates[0] < rates[2] < rates[1]  # the level of 0 is exempt from monotone=
    for result, data in ((special, DATA), (missing, with_gaps)):
        result.save(tmp_path / "model.json")
        assert_allclose(smurfpy.load(tmp_path / "model.json").predict(data), result.predict())
        assert_allclose(result.tariff(refit=False).predict(data), result.predict())
        result.summary()


def test_an_unpenalised_trend_with_special_values_equals_statsmodels():
    result = fit("y ~ trend(age, knots=2, special=0)", alpha=0)
    formula = "y ~ age + I(age == 0)"
    expected = smf.glm(formula, DATA, family=POISSON["family"], exposure=DATA.exposure).fit()
    assert_allclose(result.predict(DATA), expected.fittedvalues, rtol=1e-7)


def test_a_grid_takes_special_values_for_each_variable():
    result = fit(
        "y ~ smooth(age, value, bins=4, special=([0], [-1]))"
        " + fused(age, zone, special=([0], None))"
    )
    assert [get_factor(result, index).special for index in (0, 1)] == [(0,), (0,)]
    assert_allclose(result.predict(DATA), result.predict())


@pytest.mark.parametrize(
    "term",
    [
        "fused(make, special=[0])",
        "smooth(make, special=[0])",
        "trend(age, special='0')",
        "fused(age, value, special=[0, 1])",
        "fused(age, special=[np.nan])",
    ],
)
def test_invalid_special_values_raise(term):
    with pytest.raises(FormulaError, match="special="):
        fit(f"y ~ {term}")


def test_a_special_value_without_rows_warns():
    with pytest.warns(DataWarning, match="special= lists 99"):
        fit("y ~ fused(age, special=[0, 99])")


@pytest.mark.parametrize(
    "term", ["make", "C(make, Sum)", "fused(make)", "lasso(make)", "make * zone", "make * age"]
)
def test_average_is_the_exposure_weighted_mean_effect(term, tmp_path):
    result, rows = fit(f"y ~ {term}"), DATA.head(20)
    shares = DATA.groupby("make").exposure.sum() / DATA.exposure.sum()
    expected = sum(s * result.predict(rows.assign(make=m), "linear") for m, s in shares.items())
    result.save(tmp_path / "model.json")
    for model in (result, smurfpy.load(tmp_path / "model.json")):
        assert_allclose(
            model.predict(rows.assign(make="new"), "linear", unseen="average"), expected
        )


def test_average_takes_an_offset_as_the_exposure():
    data, new = DATA.assign(shift=np.log(DATA.exposure)), DATA.head(1).assign(make="new", shift=0.0)
    result = smurfpy.glm(
        "y ~ make", data, POISSON["family"], offset="shift", unseen="average"
    ).fit()
    assert_allclose(result.predict(new), fit("y ~ make").predict(new, "rate", unseen="average"))


def test_the_interval_of_an_average_is_that_of_its_contrast():
    refit = fit("y ~ make", alpha=0).refit
    shares = DATA.groupby("make").exposure.sum() / DATA.exposure.sum()
    contrast = np.append(1, shares[1:])
    prediction = refit.get_prediction(
        DATA.head(1).assign(make="new"), which="linear", unseen="average"
    )
    assert_allclose(prediction.se**2, contrast @ refit.cov_params() @ contrast)


def test_a_new_model_of_a_known_make_gets_the_price_of_its_make(tmp_path):
    result = fit("y ~ random(make/model) + smooth(age)", alpha=0, unseen={"model": "average"})
    result.save(tmp_path / "model.json")
    loaded, row = smurfpy.load(tmp_path / "model.json"), DATA.head(1).assign(make="a", exposure=1.0)
    params = result.params
    expected = params["Intercept"] + params["make[a]"] + params[f"age[{row.age[0]:.0f}]"]
    for model in (result, loaded):
        assert_allclose(model.predict(row.assign(model="new"), "linear"), expected)
        with pytest.raises(DataError, match=r"'make' has levels not seen.*an entry in unseen"):
            model.predict(row.assign(make="new"))
        with pytest.raises(DataError, match="'age' is missing"):
            model.predict(row.assign(age=np.nan))


def test_an_entry_for_one_part_of_a_cell_accepts_no_new_value_of_the_other():
    data = DATA[(DATA.make != "a") | (DATA.model != "u")]
    result, row = fit("y ~ random(make:model)", data, unseen={"make": "average"}), DATA.head(1)
    for make in ("a", "new"):
        actual = result.predict(row.assign(make=make, model="u", exposure=1.0), "linear")
        assert_allclose(actual, result.params["Intercept"])
    with pytest.raises(DataError, match="'model' has levels not seen in training, 'new'"):
        result.predict(row.assign(model="new"))


def test_each_column_has_its_own_unseen_action():
    result = fit("y ~ make + zone + np.sqrt(age)")
    rows = DATA.head(3).assign(make=["new", "a", "a"], zone=["p", "new", "p"], age=[20, 20, np.nan])
    actual = result.predict(rows, unseen={"make": "reference", "zone": "nan", "age": "nan"})
    assert_allclose(actual, [result.predict(rows.head(1).assign(make="a"))[0], np.nan, np.nan])
    with pytest.raises(InputError, match=r"'maek'.*'make'"):
        result.predict(rows, unseen={"maek": "nan"})


def test_each_column_has_its_own_missing_action():
    data = DATA.assign(
        make=DATA.make.mask(DATA.index % 7 == 0), age=DATA.age.mask(DATA.index % 11 == 0)
    )
    result = fit("y ~ fused(age) + make", data, missing={"make": "level", "age": "drop"})
    expected = fit("y ~ fused(age) + make", data.dropna(subset="age"), missing="level")
    assert_allclose(result.params, expected.params)
    with pytest.raises(DataError, match=r"'age' is missing.*an entry in missing"):
        fit("y ~ fused(age) + make", data, missing={"make": "level"})


def test_dask_gives_the_same_model(monkeypatch):
    dd = pytest.importorskip("dask.dataframe")
    monkeypatch.setattr("smurfpy.distributed.encoding.MAX_FETCHED_NUMBERS", 100)
    data = DATA.assign(value=DATA.value.mask(DATA.index % 9 == 0).mask(DATA.index % 5 == 0, 2.0))
    formula = "y ~ trend(value, knots=6, special=[-1, 2]) + fused(value, bins=7, special=-1) + make"
    options = {"missing": {"value": "level"}, "unseen": {"make": "average"}}
    actual, expected = (fit(formula, d, **options) for d in (dd.from_pandas(data, 3), data))
    pd.testing.assert_series_equal(actual.params, expected.params, atol=1e-6)
    new = data.assign(make="new")
    assert_allclose(actual.predict(dd.from_pandas(new, 3)).compute(), expected.predict(new), 1e-6)
