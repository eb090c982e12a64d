"""Term predictions, partial residuals, out-of-fold predictions and importance."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.model_selection import ShuffleSplit, TimeSeriesSplit

import smurfpy
from smurfpy import Poisson
from tests.portfolio_fits import FORMULAS, fit_frequency

PRIOR_TERMS = "smooth(age) + random(region) + smooth(age, power, bins=4)"


def fit_at_unit_scale(terms, data):
    """Folds keep the dispersion of the full fit, so separate fits need the same one."""
    return smurfpy.glm(f"claims ~ {terms}", data, Poisson(), exposure="exposure").fit(5e-4, scale=1)


def predict_by_refitting(terms, data, is_refit=False):
    """Out-of-fold means through the public interface."""
    means = pd.Series(np.nan, data.index)
    for fold in data["fold"].unique():
        results = fit_at_unit_scale(terms, data[data["fold"] != fold])
        held_out = data[data["fold"] == fold]
        means[held_out.index] = (results.refit if is_refit else results).predict(held_out)
    return means


def compute_deviances(data, means):
    return Poisson().resid_dev(data["claims"].to_numpy(), means.to_numpy()) ** 2


@pytest.fixture
def folded(portfolio):
    return portfolio.assign(fold=np.arange(len(portfolio)) % 3, age=portfolio["age"].clip(22, 70))


@pytest.mark.parametrize("terms", [*FORMULAS[:-2], "1", PRIOR_TERMS])
def test_terms_sum_to_the_linear_predictor(portfolio, terms):
    results = fit_frequency(terms, portfolio)
    for fit in (results, results.refit):
        contributions = fit.predict(which="terms")
        assert_allclose(contributions.sum(axis=1), np.log(fit.predict(which="rate")), atol=1e-10)
        new_rows = portfolio.drop(columns="exposure")[::7]
        pd.testing.assert_frame_equal(fit.predict(new_rows, "terms"), contributions[::7])


def test_terms_and_partial_residuals_match_statsmodels(portfolio):
    formula = "claims ~ region + power"
    expected = smf.glm(formula, portfolio, family=Poisson(), exposure=portfolio["exposure"]).fit(
        tol=1e-13
    )
    results = fit_frequency("region + power", portfolio)
    assert list(results.predict(which="terms")) == ["Intercept", "region", "power"]
    assert list(results.resid_partial) == ["region", "power"]
    partial = expected.resid_working + expected.params["power"] * portfolio["power"]
    assert_allclose(results.resid_partial["power"], partial, rtol=1e-6, atol=1e-7)


def test_terms_of_arrays_have_a_column_each():
    X = np.random.default_rng(0).normal(100, 1, (50, 3))
    results = smurfpy.GLM(X @ [1, 0, 2], X, "lasso").fit(0.1)
    assert_allclose(results.predict(X, "terms"), np.c_[np.ones(50), X] * results.params.to_numpy())


def test_unscored_rows_have_no_terms(portfolio):
    portfolio.loc[3, "exposure"], portfolio.loc[5, "age"] = 0, np.nan
    portfolio.loc[3, "claims"] = 0
    results = fit_frequency(
        "age + region", portfolio.set_axis(portfolio.index // 2), missing="drop"
    )
    for frame in (results.resid_partial, results.predict_out_of_fold(folds=2).to_frame()):
        assert frame.index.equals(results.fittedvalues.index)
        assert np.flatnonzero(frame.isna().all(axis=1)).tolist() == [3]
    assert results.predict(portfolio[4:6], "terms", unseen="nan").isna().sum().tolist() == [1] * 3


def test_partial_residuals_of_counted_successes_are_those_of_proportions():
    data = pd.DataFrame({"x": [0.0, 1, 2, 3], "yes": [1, 4, 3, 9], "no": [5, 4, 3, 2]})
    results = smurfpy.glm("yes + no ~ x", data, smurfpy.Binomial()).fit()
    means, proportions = results.predict(), data["yes"] / (data["yes"] + data["no"])
    working = (proportions - means) / (means * (1 - means))
    assert_allclose(results.resid_partial["x"], working + results.params["x"] * data["x"])


@pytest.mark.parametrize("is_refit", [False, True])
@pytest.mark.parametrize("terms", ["fused(age) + lasso(fuel, power)", "random(region) + power"])
def test_out_of_fold_predictions_are_those_of_separate_fits(folded, terms, is_refit):
    results = fit_at_unit_scale(terms, folded)
    results = results.refit if is_refit else results
    means = results.predict_out_of_fold(folds="fold")
    assert_allclose(means, predict_by_refitting(terms, folded, is_refit), rtol=1e-6)
    assert_allclose(results.predict_out_of_fold("rate", folds="fold"), means / folded["exposure"])
    validation = results.cross_validate(folds="fold")
    assert_allclose(validation.deviance, compute_deviances(folded, means).sum())
    assert_allclose(
        validation.actual_expected("fuel")["expected"], means.groupby(folded["fuel"]).sum()
    )


def test_a_held_out_response_does_not_change_its_prediction(folded):
    changed = folded.assign(claims=folded["claims"] + (folded["fold"] == 0) * (folded["age"] < 30))
    first, second = (
        fit_at_unit_scale(PRIOR_TERMS, data).predict_out_of_fold(folds="fold")
        for data in (folded, changed)
    )
    assert_allclose(first[::3], second[::3], rtol=1e-9)
    assert not np.allclose(first[1::3], second[1::3], rtol=0.1)


def test_folds_may_skip_rows_but_not_repeat_them(folded):
    results = fit_frequency("age", folded)
    assert results.predict_out_of_fold(folds=TimeSeriesSplit(3)).isna().sum() == 2000
    assert results.cross_validate(folds=TimeSeriesSplit(3)).summary()["unscored"] == 2000
    with pytest.raises(smurfpy.InputError, match="more than once"):
        results.cross_validate(folds=ShuffleSplit(3, random_state=0))


@pytest.mark.parametrize(
    ("terms", "variable", "reduced"),
    [
        ("fused(age) + lasso(power, bonus_malus)", "power", "fused(age) + lasso(bonus_malus)"),
        ("group(cover, power, fuel) + age", "power", "group(cover, fuel) + age"),
        ("age * fuel + np.log(age) + region", "age", "fuel + region"),
        ("region + fuel - 1", "region", "fuel"),
        ("random(region) + fused(age)", "region", "fused(age)"),
        ("fused(age)", "age", "1"),
        ("lasso(age, power, upper=[1, 0.001])", "age", "lasso(power, upper=0.001)"),
        ("trend(age, special=[22]) + lasso(age:fuel, power)", "age", "lasso(power)"),
    ],
)
def test_importance_is_the_loss_of_the_reduced_formula(folded, terms, variable, reduced):
    results = fit_at_unit_scale(terms, folded)
    row = results.compute_importance(variable, folds="fold").table.loc[variable]
    changes = compute_deviances(folded, predict_by_refitting(reduced, folded))
    changes -= compute_deviances(folded, results.predict_out_of_fold(folds="fold"))
    assert_allclose(row["deviance_increase"], changes.sum(), atol=1e-4)
    assert_allclose(row["se"], changes.std() * len(changes) ** 0.5, atol=1e-4)


def test_importance_keeps_edited_penalty_weights(folded):
    def fit_weighted(terms):
        frame = fit_frequency(terms, folded).model.penalty_weights
        frame["weight"] = np.where(frame["first"] == "power", 30.0, 2.0)
        return fit_frequency(terms, folded, penalty_weights=frame)

    full, reduced = map(
        fit_weighted, ["lasso(age, power) + fused(region)", "lasso(power) + fused(region)"]
    )
    loss = reduced.cross_validate().deviance - full.cross_validate().deviance
    assert_allclose(full.compute_importance("age").table["deviance_increase"], loss, atol=1e-5)


def test_importance_ranks_a_real_effect_above_noise(folded):
    folded["noise"] = np.random.default_rng(0).normal(size=len(folded))
    folded["policy"] = np.arange(len(folded)) // 2
    results = fit_frequency("smooth(noise) + smooth(age)", folded)
    importance = results.compute_importance(folds=3, groups="policy")
    assert importance.table.index.tolist() == ["age", "noise"]
    variance = np.cov(results.predict(which="terms")["age"], aweights=folded["exposure"], ddof=0)
    assert_allclose(importance.table.loc["age", "spread"], variance**0.5)
    axes = importance.plot(Figure().subplots(1, 2))
    for ax, column in zip(axes, ["spread", "deviance_increase"], strict=True):
        assert_allclose([bar.get_width() for bar in ax.patches], importance.table[column])
    with pytest.raises(smurfpy.InputError, match="among= names 'agee'"):
        results.compute_importance("agee")


def test_a_dask_fit_has_the_spread_only(portfolio):
    local, partitioned = (
        fit_frequency("age + fuel", data) for data in (portfolio, dd.from_pandas(portfolio, 2))
    )
    assert_allclose(*(fit.compute_importance(folds=None).table for fit in (local, partitioned)))
    for call in (partitioned.compute_importance, partitioned.cross_validate):
        with pytest.raises(smurfpy.InputError, match="not a Dask frame"):
            call()


def test_held_factors_are_terms_and_not_exposure(folded):
    folded["size"] = np.log(folded["exposure"])
    results = fit_frequency("region + fused(age)", folded, exposure=None, offset="size")
    held = results.fix_factors(results.tariff().round(1), "region")
    terms = held.predict(which="terms")
    assert list(terms) == ["Intercept", "age", "region"]
    assert_allclose(terms.sum(axis=1) + folded["size"], held.predict(folded, "linear"))
    assert_allclose(held.cross_validate(folds=2).exposure, folded["exposure"].sum())
    variance = np.cov(terms["age"], aweights=folded["exposure"], ddof=0)
    assert_allclose(held.compute_importance(folds=2).table["spread"], variance**0.5)
