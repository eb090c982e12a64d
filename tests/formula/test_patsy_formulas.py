"""Formulas and calls that statsmodels takes, with its results."""

import pickle

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import smurfpy
from smurfpy.exceptions import DataError, FormulaError, InputError

pytestmark = pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
POISSON = sm.families.Poisson()
CONTRAST = patsy.ContrastMatrix(np.array([[1.0], [0], [-1], [2]]), ["[custom]"])


def make_data(row_count=400):
    rng = np.random.default_rng(0)
    start = pd.Timestamp("2020-01-01")
    data = pd.DataFrame(
        {
            "x": rng.normal(size=row_count),
            "w": rng.normal(size=row_count),
            "z": rng.choice(list("abcd"), row_count),
            "k": rng.choice([1, 2, 5], row_count),
            "code": rng.choice(["A1", "A2", "B1", "C3"], row_count),
            "year": rng.integers(2014, 2021, row_count),
            "flag": rng.random(row_count) < 0.4,
            "when": start + pd.to_timedelta(rng.integers(0, 1500, row_count), "D"),
            "date": start + pd.to_timedelta(rng.integers(0, 3, row_count), "D"),
            0: rng.normal(size=row_count),
        }
    )
    return data.assign(y=rng.poisson(np.exp(0.3 * data.x + 0.01 * (data.year - 2017) ** 3)))


DATA = make_data()


def assert_scores_consistently(result, tmp_path, data=DATA):
    result.save(tmp_path / "model.json")
    loaded = smurfpy.load(tmp_path / "model.json")
    assert_allclose(loaded.params, result.params)
    for model in (result, loaded, result.tariff()):
        assert_allclose(model.predict(data[3:8]), result.fittedvalues[3:8], rtol=1e-6)


@pytest.mark.parametrize(
    "terms",
    [
        "when.dt.year",
        "when.dt.month:z",
        "code.str[0]",
        "x.abs().clip(0, 1)",
        "Q(0)",
        "I((when - when.min()).dt.days)",
        "C(z, Treatment(reference=1))",
        "C(z, Treatment(-1))",
        "C(k, Treatment(2))",
        "C(z, Sum(omit='b'))",
        "C(z, Sum(0))",
        "C(z, Diff) * x",
        "C(z, Helmert)",
        "C(z, CONTRAST)",
        "bs(x, df=4)",
        "bs(x, df=3):z",
        "cr(x, df=4)",
        "0 + cr(x, df=4)",
        "cr(x, df=4) + cc(w, df=3) + z",
        "cr(x, df=4, constraints='center')",
        "bs(x, df=5, include_intercept=True)",
        "te(cr(x, df=3), cr(w, df=3))",
        "te(cr(x, df=3), cc(w, df=3), constraints='center')",
    ],
)
def test_coefficients_have_the_names_and_values_of_statsmodels(terms, tmp_path):
    result = smurfpy.glm(f"y ~ {terms}", DATA, POISSON).fit()
    expected = smf.glm(f"y ~ {terms}", DATA, family=POISSON).fit(wls_method="pinv")
    assert set(result.params.index) == set(expected.params.index)
    assert_allclose(result.params[expected.params.index], expected.params, 1e-6, 1e-7)
    assert_allclose(
        result.refit.bse[expected.params.index], expected.bse, 1e-4
    )  # its weights lag one step
    assert_allclose(result.aic, expected.aic)
    assert_scores_consistently(result, tmp_path)
    restarted = result.model.fit(alpha=0, start_params=result.params)
    assert_allclose(restarted.params, result.params, 1e-6, 1e-7)


@pytest.mark.parametrize("dates", [DATA.date, DATA.date.dt.date, DATA.date.dt.tz_localize("CET")])
def test_dates_are_levels_in_c(dates, tmp_path):
    data = DATA.assign(date=dates)
    result = smurfpy.glm("y ~ C(date)", data, POISSON).fit()
    assert_allclose(result.params, smf.glm("y ~ C(date)", DATA, family=POISSON).fit().params)
    assert_scores_consistently(result, tmp_path, data)
    with pytest.raises(DataError, match="not seen in training"):
        result.predict(data.assign(date=dates.max() + pd.Timedelta(days=1)))


@pytest.mark.parametrize(("degree", "step"), [(3, 1), (4, 3)])
def test_powers_of_a_year_equal_those_of_the_centred_year(degree, step, tmp_path):
    data, powers = DATA.assign(year=2017 + step * (DATA.year - 2017)), range(1, degree + 1)
    formula = "y ~ year + " + " + ".join(f"I(year**{power})" for power in powers[1:])
    result = smurfpy.glm(formula, data, POISSON).fit()
    centred = np.vander(data.year - 2017.0, degree + 1, increasing=True)
    expected = sm.GLM(DATA.y, centred, POISSON).fit(tol=1e-12)
    tolerance = 1e-6 if degree == 3 else 1e-4  # year**4 has 14 digits
    assert_allclose(result.fittedvalues, expected.fittedvalues, tolerance)
    raw = np.polynomial.Polynomial(expected.params)(np.polynomial.Polynomial([-2017, 1])).coef
    assert_allclose(result.params, raw, 10 * tolerance)
    assert_allclose(result.refit.bse[f"I(year ** {degree})"], expected.bse.iloc[-1], tolerance)
    assert_scores_consistently(result, tmp_path, data)


@pytest.mark.parametrize(
    "terms", ["year + I(year / 3)", "year + I(year**2) + I((year - 2000.1)**2)"]
)
def test_an_exact_dependence_is_still_collinear(terms):
    with pytest.raises(DataError, match="collinear"):
        smurfpy.glm(f"y ~ {terms}", DATA).fit()


def test_a_dotted_name_is_a_column_if_the_data_have_it():
    data = DATA.assign(**{"x.real": DATA.w, "the date": DATA.when})
    actual = smurfpy.glm("y ~ x.real + `the date`.dt.month", data).fit()
    assert_allclose(actual.params, smf.glm("y ~ w + when.dt.month", data).fit().params)


@pytest.mark.parametrize("name", ["\u00b5g", "n\u00ba_hijos", "m\u00b2", "an\u0303o", "\ufb01le"])
@pytest.mark.parametrize("term", ["{}", "lasso({})", "fused({})", "np.log({})", "lasso({}:z)"])
def test_names_that_python_normalises(name, term, tmp_path):
    data = DATA.rename(columns={"k": name})
    result = smurfpy.glm(f"y ~ {term.format(name)}", data, POISSON).fit(alpha=0.01)
    expected = smurfpy.glm(f"y ~ {term.format('k')}", DATA, POISSON).fit(alpha=0.01).params
    pd.testing.assert_series_equal(result.params, expected.rename(lambda n: n.replace("k", name)))
    assert_scores_consistently(result, tmp_path, data)


@pytest.mark.parametrize("kind", ["lasso", "ridge", "group"])
@pytest.mark.parametrize("product", ["x:w", "x:z", "z:C(k)", "z:flag:x"])
def test_a_penalised_interaction_has_patsys_full_columns(kind, product, tmp_path):
    columns = patsy.dmatrix(f"0 + {product}", DATA, return_type="dataframe")
    result = smurfpy.glm(f"y ~ {kind}({product})", DATA, POISSON, standardize=False).fit(
        alpha=0.005
    )
    terms = [smurfpy.term(kind, slice(None))]
    expected = smurfpy.GLM(DATA.y, columns, terms, POISSON, standardize=False).fit(alpha=0.005)
    assert set(result.params.index) == set(expected.params.index)
    assert_allclose(result.params[expected.params.index], expected.params, atol=1e-6)
    assert_scores_consistently(result, tmp_path)


@pytest.mark.parametrize("kind", ["lasso", "ridge", "group"])
def test_the_default_fit_of_interactions_beside_main_effects(kind):
    result = smurfpy.glm(f"y ~ z + x + {kind}(z:C(k), x:z, w)", DATA, POISSON).fit()
    assert_allclose(result.refit.predict(DATA).sum(), DATA.y.sum())
    assert len(result.params) == 1 + 3 + 1 + 12 + 4 + 1
    assert "Intercept" in str(result.refit.summary())


def test_other_terms_reject_a_colon():
    with pytest.raises(FormulaError, match=r"fused\(a, b\)"):
        smurfpy.glm("y ~ fused(z:k)", DATA)


@pytest.mark.parametrize(
    "terms", ["lasso(z:C(k), x:z) + code.str[0] + C(date)", "year + I(year**2) + I(year**3)"]
)
def test_dask_gives_the_same_coefficients(terms):
    dd = pytest.importorskip("dask.dataframe")
    data = DATA.drop(columns=0).sort_values("date", ascending=False, ignore_index=True)
    frames = dd.from_pandas(data, 3), data
    actual, expected = (smurfpy.glm(f"y ~ {terms}", d, POISSON).fit(alpha=0.01) for d in frames)
    pd.testing.assert_series_equal(actual.params, expected.params, rtol=1e-5)


def test_predict_takes_exog_a_series_and_an_offset():
    result = smurfpy.glm("y ~ x", DATA, POISSON).fit()
    expected = smf.glm("y ~ x", DATA, family=POISSON).fit()
    assert_allclose(result.predict(exog=DATA), expected.predict(exog=DATA))
    assert_allclose(result.refit.get_prediction(exog=DATA).predicted, expected.predict(DATA))
    pd.testing.assert_series_equal(result.predict(DATA.x[5:]), expected.predict(DATA.x[5:]))
    for offset in (DATA.w, "w"):
        assert_allclose(result.predict(DATA, offset=offset), expected.predict(DATA, offset=DATA.w))


@pytest.mark.parametrize("form", ["mask", "array", "labels", "name"])
@pytest.mark.parametrize("is_aligned", [False, True])
def test_subset_selects_rows(form, is_aligned):
    data = DATA.set_axis(DATA.index[::-1] * 2)
    subset = {"mask": data.flag, "array": data.flag.to_numpy(), "name": "flag"}.get(
        form, data.index[data.flag]
    )
    offset = data.w[data.flag] if is_aligned else data.w
    result = smurfpy.glm("y ~ x + z", data, POISSON, subset=subset, offset=offset).fit()
    expected = smf.glm("y ~ x + z", data, data.flag, family=POISSON, offset=data.w[data.flag]).fit()
    pd.testing.assert_series_equal(result.fittedvalues, expected.fittedvalues, check_names=False)


@pytest.mark.parametrize("subset", [[1, 999], "x", [True, False], [0, 1, 1, 0]])
def test_an_invalid_subset_raises(subset):
    with pytest.raises(DataError, match="subset"):
        smurfpy.glm("y ~ x", DATA, subset=subset)


def test_a_subclass_of_a_family_is_that_family(tmp_path):
    class Claims(sm.families.Tweedie):
        def __init__(self):
            super().__init__(var_power=1.4)

    class Robust(sm.families.Poisson):
        def deviance(self, *arguments):
            return 0.0

    result = smurfpy.glm("y ~ x", DATA, Claims()).fit()
    assert_allclose(result.params, smf.glm("y ~ x", DATA, family=Claims()).fit().params, 1e-6)
    assert_scores_consistently(pickle.loads(pickle.dumps(result)), tmp_path)
    with pytest.raises(InputError, match="overrides deviance"):
        smurfpy.glm("y ~ x", DATA, Robust())


def test_a_response_in_c_is_saved(tmp_path):
    result = smurfpy.glm("C(flag) ~ x", DATA, sm.families.Binomial()).fit()
    expected = smf.glm("I(1 * flag) ~ x", DATA, family=sm.families.Binomial()).fit()
    assert_allclose(result.params, expected.params)
    assert_scores_consistently(result, tmp_path)


def test_an_arrow_column_that_was_an_index():
    arrow = pytest.importorskip("pyarrow")
    table = arrow.Table.from_pandas(DATA[["y", "x", "z"]].set_index(["z", "x"]))
    result = smurfpy.glm("y ~ z + x", table).fit()
    assert_allclose(result.predict(table), smf.glm("y ~ z + x", DATA).fit().fittedvalues)


def test_the_remedy_for_a_text_response_names_its_column():
    data = DATA.assign(lapsed=np.where(DATA.flag, "yes", "no"))
    with pytest.raises(DataError, match=r"write I\(lapsed == 'yes'\)"):
        smurfpy.glm("lapsed ~ x", data, sm.families.Binomial())
