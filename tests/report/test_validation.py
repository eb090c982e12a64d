import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_poisson_deviance, roc_auc_score

import smurfpy
from smurfpy import DataError, InputError, Poisson
from tests.portfolio_fits import assert_close, fit_frequency, fit_severity


@pytest.fixture
def results(portfolio):
    return fit_frequency("fused(age) + lasso(fuel)", portfolio.head(5000), 2e-3)


def test_totals_and_deviance_on_held_out_rows(portfolio, results):
    held = portfolio.tail(3000)
    actual, mean = results.validate(held), results.predict(held)
    assert_close([actual.actual, actual.expected], [held["claims"].sum(), mean.sum()])
    assert_close(actual.deviance, len(held) * mean_poisson_deviance(held["claims"], mean))
    flat = held["exposure"] * held["claims"].sum() / held["exposure"].sum()
    assert_close(
        1 - actual.explained,
        actual.deviance / len(held) / mean_poisson_deviance(held["claims"], flat),
    )


def test_gini_equals_a_sum_over_pairs(portfolio, results):
    data = portfolio.tail(1500)
    rate = results.predict(data, "rate").to_numpy()
    pairs = data["claims"] @ np.sign(rate[:, None] - rate) @ data["exposure"]
    assert_close(results.validate(data).gini, pairs / data["claims"].sum() / data["exposure"].sum())
    assert fit_frequency("1", data).validate(data).gini == 0


def test_gini_of_a_binary_response_follows_the_auc(portfolio):
    results = smurfpy.glm("I(claims > 0) ~ fused(age)", portfolio, smurfpy.Binomial()).fit(1e-3)
    y = portfolio["claims"] > 0
    auc = roc_auc_score(y, results.fittedvalues)
    assert_close(results.validate(portfolio).gini, (2 * auc - 1) * (1 - y.mean()))


def test_row_order_never_matters(portfolio, results):
    other = fit_frequency("fused(region) + power", portfolio)
    first, second = (results.validate(d) for d in (portfolio, portfolio.sort_values("claims")))
    for read in (
        lambda v: v.summary(),
        lambda v: v.lorenz(),
        lambda v: v.lift(),
        lambda v: v.double_lift(other),
        lambda v: v.actual_expected("region"),
        lambda v: v.actual_expected("exposure"),
    ):
        np.testing.assert_allclose(read(first), read(second), rtol=1e-10)
    assert len(first.lorenz()) == 1 + results.predict(portfolio, "rate").nunique()


def test_frequency_weights_are_repeated_rows(portfolio, results):
    copies = portfolio.index.to_numpy() % 3
    weighted = results.validate(portfolio, freq_weights=copies)
    repeated = results.validate(portfolio.loc[portfolio.index.repeat(copies)])
    assert_close(weighted.summary(), repeated.summary())
    assert_close(weighted.lift(), repeated.lift())


def test_actual_against_expected_by_any_column(portfolio, results):
    portfolio.loc[::7, "cover"] = None
    data, actual = portfolio.assign(mean=results.predict(portfolio)), results.validate(portfolio)
    for table, groups in (
        (actual.actual_expected("cover"), data["cover"]),
        (actual.actual_expected("age"), data["age"]),
        (actual.actual_expected("power", [70, 100]), np.digitize(data["power"], [70, 100])),
    ):
        sums = data.groupby(groups, dropna=False)[["exposure", "claims", "mean"]].sum()
        assert_close(table[["exposure", "actual", "expected"]], sums)
        assert_close(table["ratio"], sums["claims"] / sums["mean"])
    assert actual.actual_expected("cover").index[-1] == "Missing"
    assert list(table.index) == ["<70", "[70, 100)", "100+"]


def test_lift_groups_have_equal_exposure(portfolio, results):
    smooth = fit_frequency("age + power + bonus_malus", portfolio).validate(portfolio)
    lift, double = smooth.lift(5), smooth.double_lift(results, 5)
    for table in (lift, double):
        np.testing.assert_allclose(table["exposure"], portfolio["exposure"].sum() / 5, rtol=0.01)
    assert lift["expected_rate"].is_monotonic_increasing
    assert (double["expected"] / double["other"]).is_monotonic_increasing
    assert_close(double["other"].sum(), results.predict(portfolio).sum())


def test_rows_of_no_weight_are_ignored(portfolio):
    results = fit_severity("fused(power)", portfolio)
    assert_close(results.validate(portfolio).deviance, results.deviance)
    assert_close(results.validate(portfolio).actual, portfolio["amount"].sum())


def test_successes_and_failures(portfolio):
    portfolio["misses"] = 5 - portfolio["claims"]
    results = smurfpy.glm("claims + misses ~ fuel", portfolio, smurfpy.Binomial()).fit()
    assert_close(results.validate(portfolio).deviance, results.deviance)


def test_compare_measures_all_alike(portfolio, results):
    portfolio["rate"] = portfolio["claims"] / portfolio["exposure"]
    rates = smurfpy.glm(
        "rate ~ fused(age) + fuel", portfolio, Poisson(), var_weights="exposure"
    ).fit(1e-3)
    table = smurfpy.compare({"a": results, "b": results.tariff(), "c": rates}, portfolio)
    assert_close(table["deviance"], [results.validate(portfolio).deviance] * 2 + [rates.deviance])
    assert_close(table["edf"], [results.edf, np.nan, rates.edf])
    with pytest.raises(DataError, match="different things"):
        smurfpy.compare([results, fit_severity("cover", portfolio)], portfolio)
    with pytest.raises(InputError, match="results and tariffs"):
        smurfpy.compare([results.model], portfolio)


def test_rows_that_cannot_be_scored(portfolio, results):
    other = fit_frequency("region", portfolio)
    portfolio.loc[:9, "fuel"], portfolio.loc[10:14, "claims"] = "steam", np.nan
    with pytest.raises(DataError, match="missing"):
        other.validate(portfolio)
    table = smurfpy.compare([other, results], portfolio, unseen="nan")
    assert list(table["unscored"]) == [15, 15]
    assert_close(table["deviance"], smurfpy.compare([other, results], portfolio[15:])["deviance"])


def test_inputs_are_never_guessed(portfolio, results):
    with pytest.raises(DataError, match="exposure"):
        results.validate(portfolio.drop(columns="exposure"))
    with pytest.raises(DataError, match="index"):
        results.validate(portfolio).actual_expected(pd.Series(portfolio["age"][::-1]))
    with pytest.raises(InputError, match="Did you mean 'response'"):
        results.validate(portfolio, respons="claims")
    X, y = portfolio[["age"]].to_numpy(), portfolio["claims"].to_numpy()
    arrays = smurfpy.GLM(y, X, "fused", Poisson()).fit(1e-3)
    with pytest.raises(InputError, match="response="):
        arrays.validate(X)
    assert_close(arrays.validate(X, response=y).deviance, arrays.deviance)


def test_an_offset_alone_measures_exposure(portfolio):
    portfolio["size"] = np.log(portfolio.exposure)
    actual = fit_frequency("fused(age)", portfolio, exposure=None, offset="size").validate(
        portfolio
    )
    expected = fit_frequency("fused(age)", portfolio).validate(portfolio)
    np.testing.assert_allclose(actual.summary(), expected.summary(), rtol=1e-6)
    portfolio["size"] += np.log(portfolio.true_frequency)
    changes = fit_frequency("1", portfolio, exposure=None, offset="size")
    assert changes.validate(portfolio, exposure="exposure").gini > expected.gini * 0.9


def test_nothing_is_explained_where_nothing_happened(portfolio, results):
    assert np.isnan(results.validate(portfolio.query("claims == 0")).explained)
