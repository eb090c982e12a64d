"""A refit answers statsmodels' calls, with statsmodels' numbers on the collapsed design."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from statsmodels.iolib.summary2 import summary_col
from statsmodels.stats.contrast import ContrastResults

import smurfpy
from smurfpy import links


@pytest.fixture(scope="module")
def fits():
    data = smurfpy.datasets.motor_portfolio(6000, seed=3).set_index(np.arange(6000) * 2)
    formula, family = (
        "claims ~ fused(age) + power + fuel + lasso(colour, weight=9)",
        smurfpy.Poisson(),
    )
    refit = smurfpy.glm(formula, data, family, exposure="exposure").fit(4e-3).refit
    assert refit.params["colour[T.light]"] == 0 and 1 < len(refit.clusters) < 12
    data["band"] = data.age.map({a: i for i, ages in refit.clusters.levels.items() for a in ages})
    peer = smf.glm("claims ~ C(band) + power + fuel", data, family=family, exposure=data.exposure)
    return data, refit, peer.fit(tol=1e-13)


def test_intervals_match_on_new_rows_training_rows_and_rates(fits):
    data, refit, peer = fits
    expected = peer.get_prediction(data, exposure=data.exposure).summary_frame(0.1)
    for rows in (data, None):
        actual = refit.get_prediction(rows).summary_frame(0.1)
        assert actual.index.equals(data.index)
        assert_allclose(actual, expected, rtol=1e-7)
    rates = refit.get_prediction(data.drop(columns="exposure"), "rate")
    assert_allclose(rates.summary_frame(0.1).mul(data.exposure, axis=0), expected, rtol=1e-7)
    linear = peer.get_prediction(data, exposure=data.exposure, which="linear")
    assert_allclose(refit.get_prediction(data, "linear").se, linear.se, rtol=1e-7)
    assert "6000 rows" in repr(rates)


def test_intervals_of_odd_rows(fits, tmp_path):
    data, refit, _ = fits
    rows = data[:3].assign(fuel=["hydrogen", "diesel", "diesel"], exposure=[1, 0, 1])
    with pytest.raises(smurfpy.DataError, match="hydrogen"):
        refit.get_prediction(rows)
    frame = refit.get_prediction(rows, unseen="nan").summary_frame()
    assert frame.iloc[0].isna().all() and (frame.iloc[1] == 0).all() and (frame.iloc[2] > 0).all()
    assert refit.get_prediction(rows[:0]).summary_frame().empty
    refit.save(tmp_path / "model.json")
    loaded = smurfpy.load(tmp_path / "model.json")
    assert_frame_equal(loaded.get_prediction(rows, unseen="nan").summary_frame(), frame)
    assert loaded.wald_test("power = 0").pvalue == refit.wald_test("power = 0").pvalue


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
@pytest.mark.filterwarnings("ignore::RuntimeWarning:statsmodels")
def test_intervals_under_a_falling_link_are_ordered_and_positive():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.random(40)})
    data["y"] = rng.gamma(2, 1 / (2 + 2 * data.x))
    fitted = smurfpy.glm("y ~ x", data, smurfpy.Gamma(links.InversePower())).fit()
    peer = smf.glm("y ~ x", data, family=smurfpy.Gamma()).fit(tol=1e-13)
    actual = fitted.get_prediction(data).conf_int()
    assert_allclose(actual, peer.get_prediction(data).conf_int()[:, ::-1], rtol=1e-6)
    edge = pd.DataFrame({"x": [-0.99 * fitted.params.iloc[0] / fitted.params.x]})
    low, high = fitted.get_prediction(edge).conf_int()[0]
    assert 0 < low < fitted.predict(edge)[0] < high == np.inf


def test_intervals_reject_a_lazy_frame(fits):
    frames = pytest.importorskip("dask.dataframe")
    with pytest.raises(smurfpy.InputError, match="in memory"):
        fits[1].get_prediction(frames.from_pandas(fits[0][:9], 2))


def test_t_tests_match_in_every_form(fits):
    _, refit, peer = fits
    age = refit.clusters.levels[1][0]
    text = f"power = 1e-3, 2 * fuel[T.petrol] - age[T.{age}] = -0.5"
    expected = peer.t_test(text.replace(f"age[T.{age}]", "C(band)[T.1]")).summary_frame()
    matrix = pd.DataFrame(0.0, [0, 1], refit.params.index)
    matrix.loc[0, "power"], matrix.loc[1, ["fuel[T.petrol]", f"age[T.{age}]"]] = 1, [2, -1]
    for form in (text, text.split(", "), (matrix.to_numpy(), [1e-3, -0.5])):
        test = refit.t_test(form)
        assert isinstance(test, ContrastResults) and "P>|z|" in str(test)
        assert_allclose(test.summary_frame(), expected, rtol=1e-6)
    every = refit.t_test(np.eye(len(refit.params)))
    assert_allclose(every.pvalue, refit.pvalues, rtol=1e-10)


@pytest.mark.parametrize("use_f", [False, True])
def test_a_wald_test_counts_bands_and_not_levels(fits, use_f):
    _, refit, peer = fits
    test = refit.wald_test([n for n in refit.params.index if n.startswith("age")], use_f=use_f)
    bands = [name for name in peer.params.index if "band" in name]
    expected = peer.wald_test(bands, use_f=use_f, scalar=True)
    assert_allclose([test.statistic, test.pvalue], [expected.statistic, expected.pvalue], rtol=1e-6)
    assert test.df_denom == expected.df_denom


def test_a_wald_test_ignores_units_and_reads_awkward_names(fits):
    data = fits[0].assign(band=pd.cut(fits[0].age, [0, 30, 99]))
    statistics = []
    for unit in (1, 1e9):
        model = smurfpy.glm("claims ~ band + power", data.assign(power=data.power * unit))
        statistics.append(model.fit().wald_test("band[T.(30, 99]] = 0, power = 0").statistic)
    assert_allclose(*statistics, rtol=1e-8)


def test_what_the_selection_settled_has_no_p_value(fits):
    _, refit, _ = fits
    first, second = max(refit.clusters.levels, key=len)[-2:]
    fused = f"age[T.{first}] = age[T.{second}]"
    assert np.isnan(refit.t_test(fused).pvalue)
    for settled in (fused, "colour[T.light] = 1, power = 0", "power = 0, power = 1"):
        with pytest.raises(smurfpy.InputError, match="cannot be tested"):
            refit.wald_test(settled)
    with pytest.raises(AttributeError, match=r"\.refit\.t_test"):
        refit.penalised.t_test("power = 0")


@pytest.mark.parametrize(
    "wrong", ["powr = 0", "power * power = 1", "power = ", "", "power / 0", [1, 0], None, ([], 1)]
)
def test_a_bad_hypothesis_is_rejected(fits, wrong):
    with pytest.raises(smurfpy.InputError, match="'power'" if wrong == "powr = 0" else "hypothes"):
        fits[1].t_test(wrong)


def test_summary_col_sets_a_refit_beside_a_statsmodels_fit(fits):
    _, refit, peer = fits
    table = summary_col([refit, peer], stars=True).tables[0]
    assert list(table) == ["claims I", "claims II"]
    index = table.index.get_loc("fuel[T.petrol]")
    actual, reference = table.iloc[index : index + 2].T.to_numpy().tolist()
    assert actual == reference and actual[1] == f"({peer.bse['fuel[T.petrol]']:.4f})"


def test_a_notebook_shows_each_term_as_text(fits):
    data = fits[0].rename(columns={"claims": "<i>n", "colour": "<b>"})
    formula = "`<i>n` ~ fused(age) + lasso(`<b>`, weight=9) + trend(power) + fuel"
    fitted = smurfpy.glm(formula, data, smurfpy.Poisson()).fit(4e-3)
    page, bands = fitted._repr_html_(), (fitted.clusters.term == "fused(age)").sum()
    assert "<b>" not in page and "<i>" not in page and "&lt;b&gt;" in page
    assert f"{bands} bands of {data.age.nunique()} levels" in page and "dropped" in page
    assert "RefitResults" in fitted.refit._repr_html_()


def test_a_labelled_hypothesis_goes_by_label(fits):
    refit, row = fits[1], pd.Series({"fuel[T.petrol]": -1.0, "power": 2.0})
    expected = refit.t_test("2 * power = fuel[T.petrol]").tvalue
    for option in (row, row.to_frame().T, row.reindex(refit.params.index[::-1], fill_value=0)):
        assert_allclose(refit.t_test(option).tvalue, expected)
    with pytest.raises(smurfpy.InputError, match="'powr' is not one of the params"):
        refit.t_test(pd.Series({"powr": 1.0}))
