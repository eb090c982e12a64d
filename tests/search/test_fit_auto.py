"""fit_auto on simulated data whose structure is known."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

import smurfpy
from smurfpy import Binomial, Gamma, Gaussian, NegativeBinomial, Poisson, Tweedie, links
from smurfpy.sklearn import GLMClassifier, GLMRegressor


def simulate(seed=0, row_count=8000, interaction=0.0, signal=1.0, dispersion=0.0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.integers(18, 80, row_count),
            "sum insured": rng.lognormal(9, 1, row_count),
            "region": rng.choice(list("abcdef"), row_count),
            "urban": rng.random(row_count) < 0.4,
            "noise": rng.normal(size=row_count),
            "exposure": rng.uniform(0.1, 1, row_count),
        }
    )
    effect = 0.8 * np.exp((18 - frame.age) / 12) + 0.25 * (np.log(frame["sum insured"]) - 9)
    effect += 0.4 * frame.region.isin(["a", "b"]) + 0.3 * frame.urban
    rate = 0.3 * np.exp(signal * effect + interaction * (frame.age < 35) * frame.urban)
    frailty = rng.gamma(1 / dispersion, dispersion, row_count) if dispersion else 1
    return frame.assign(claims=rng.poisson(rate * frailty * frame.exposure)), rate


def fit(data, formula="claims ~ .", **options):
    return smurfpy.fit_auto(formula, data, Poisson(), exposure="exposure", **options)


def list_pairs(results):
    terms = results.variance_components.term.unique()
    return [term for term in terms if ", " in term]


def test_it_finds_the_terms_and_its_formula_repeats_the_fit():
    data, rate = simulate(interaction=0.9)
    data = data.assign(policy=np.arange(len(data)) * 3, code=[f"P{i}" for i in data.index], one=1)
    results = fit(data.assign(start=pd.Timestamp("2024-01-01")))
    assert results.model.formula == (
        "claims ~ smooth(age) + smooth(`sum insured`) + random(region) + random(urban)"
        " + smooth(age, urban, bins=64)"
    )
    repeated = smurfpy.glm(results.model.formula, data, Poisson(), exposure="exposure").fit()
    assert (repeated.predict(data) == results.predict(data)).all()
    assert np.log(results.predict(data, "rate") / rate).std() < 0.12
    summary = " ".join(str(results.summary()).split())
    for note in (
        "age: kept",
        "noise: dropped, as it shows no signal",
        "policy: dropped, as it is an identifier",
        "code: dropped, as it is an identifier",
        "one: dropped, as it is constant",
        "start: dropped, as it holds dates",
        "age by urban: added",
    ):
        assert note in summary


def test_additive_and_overdispersed_data_rarely_get_an_interaction():
    fits = [fit(simulate(seed, 4000, dispersion=1.5 * (seed % 2))[0]) for seed in range(20)]
    assert sum(bool(list_pairs(results)) for results in fits) <= 2


@pytest.mark.parametrize("seed", range(4))
def test_pure_noise_gives_nearly_flat_prices(seed):
    data, _ = simulate(seed, signal=0)
    assert np.log(fit(data).predict(data, "rate")).std() < 0.06


def test_variables_that_matter_only_together_are_kept():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.uniform(-1, 1, (3000, 3)), columns=["a", "b", "c"])
    results = smurfpy.fit_auto("y ~ .", data.assign(y=rng.normal(np.sign(data.a * data.b))))
    assert list_pairs(results) == ["smooth(a, b)"]


def test_written_terms_are_kept_and_options_apply():
    data, _ = simulate(interaction=0.9)
    results = fit(data, "claims ~ . + C(region) + lasso(noise, weight=2)", max_interactions=0)
    formula = results.model.formula
    assert formula.startswith("claims ~ C(region) + lasso(noise, weight=2) + smooth(age)")
    assert "random(region)" not in formula
    assert not list_pairs(results)


def test_a_monotone_variable_is_monotone_in_the_whole_prediction():
    data, _ = simulate(interaction=-0.9)
    results = fit(data, monotone={"age": "decreasing"})
    grid = data[:20].drop(columns="age").merge(pd.DataFrame({"age": range(18, 80)}), how="cross")
    assert np.diff(results.predict(grid).to_numpy().reshape(20, -1)).max() <= 0


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("np.log(amount)", Gaussian()),
        ("amount", Gamma(links.Log())),
        ("I(claims > 0)", Binomial()),
        ("claims", NegativeBinomial(alpha=0.2)),
        ("I(claims * amount)", Tweedie(var_power=1.5)),
    ],
)
def test_every_family_finds_the_interaction(response, family):
    data, rate = simulate(interaction=1.2)
    data["amount"] = np.random.default_rng(1).gamma(2, rate)
    results = smurfpy.fit_auto(f"{response} ~ age + urban + noise", data, family)
    assert list_pairs(results) == ["smooth(age, urban)"]


def test_dask_and_frequency_weights_choose_the_same_model():
    data = simulate(interaction=0.9)[0].drop(columns=["sum insured", "noise"]).assign(exposure=1.0)
    expected = fit(data)
    counted = fit(data.value_counts().reset_index(), freq_weights="count")
    for results in (fit(dd.from_pandas(data, 3)), counted):
        assert results.model.formula == expected.model.formula
        assert_allclose(results.predict(data), expected.predict(data), rtol=1e-6)


def test_groups_discount_repeated_rows():
    data, _ = simulate(0, 1500, signal=0)
    copies = pd.concat([data.assign(policy=data.index)] * 6, ignore_index=True)
    assert list_pairs(fit(copies.drop(columns="policy")))
    grouped = fit(copies, groups="policy")
    assert not list_pairs(grouped)
    assert "policy" not in grouped.model.formula
    assert fit(dd.from_pandas(copies, 3), groups="policy").model.formula == grouped.model.formula


def test_groups_of_independent_rows_change_nothing():
    data = simulate(interaction=0.9)[0]
    grouped = fit(data.assign(policy=data.index // 2), groups="policy")
    assert grouped.model.formula == fit(data).model.formula


def test_estimators_choose_the_same_formula():
    data, _ = simulate(0, 4000)
    features, expected = data.drop(columns="claims"), fit(data)
    estimator = GLMRegressor("auto", smurfpy.Poisson(), exposure="exposure")
    estimator.fit(features, data.claims)
    np.testing.assert_allclose(estimator.predict(features), expected.predict(data), rtol=1e-9)
    numbers = features.select_dtypes("number").to_numpy()
    classifier = GLMClassifier("auto").fit(numbers, data.claims > 0, groups=data.index // 2)
    assert roc_auc_score(data.claims > 0, classifier.decision_function(numbers)) > 0.6


def test_rows_of_totals_keep_their_factor():
    ages = np.arange(18, 90)
    for key in (ages, list("abcdefgh")):
        data = pd.DataFrame({"band": key, "claims": np.geomspace(100, 800, len(key)).round()})
        assert_allclose(fit(data.assign(exposure=1e3)).fittedvalues, data.claims, rtol=0.15)
    data = pd.DataFrame({"band": [f"k{age}" for age in ages], "claims": 50 * ages, "exposure": 1e3})
    assert_allclose(fit(data, "claims ~ band").fittedvalues, data.claims, rtol=0.02)
    with pytest.raises(smurfpy.DataError, match="name the columns"):
        fit(data)


def test_copies_of_one_signal_are_not_all_dropped():
    data = simulate(0, 3000)[0][["age", "exposure", "claims"]]
    copies = data.assign(months=12 * data.age, born=2020 - data.age)
    assert_allclose(fit(copies).fittedvalues, fit(data).fittedvalues, rtol=0.15)


def test_a_flag_that_is_one_or_missing_is_kept():
    data = simulate(signal=2)[0]
    data = data.assign(urban=np.where(data.urban, 1, np.nan))
    assert "smooth(urban)" in fit(data, missing="level").model.formula


def test_a_sparse_column_of_noise_does_not_hide_the_signals():
    data = simulate()[0]
    sparse = data.assign(noise=data.noise.where(data.index < 60))
    expected = fit(data.drop(columns="noise"))
    assert fit(sparse, missing="drop").model.formula == expected.model.formula


def test_bare_interactions_stay_beside_the_candidates():
    formula = fit(simulate()[0], "claims ~ region + age + noise:urban").model.formula
    assert formula == "claims ~ noise:urban + random(region) + smooth(age)"


def test_an_exposure_series_is_left_out_of_the_dot():
    data = simulate(0, 2000)[0]
    results = smurfpy.fit_auto("claims ~ .", data, Poisson(), exposure=data.exposure)
    assert "exposure" not in " ".join(results._state.settings.notes)
    model = smurfpy.glm("claims ~ lasso(.)", data, Poisson(), exposure=data.exposure)
    assert "exposure" not in model.fit(0.01).params


def test_the_reasons_are_saved(tmp_path):
    results = fit(simulate(0, 2000)[0])
    results.save(tmp_path / "fit.json")
    assert str(smurfpy.load(tmp_path / "fit.json").summary()) == str(results.summary())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"monotone": {"agee": "increasing"}}, "Did you mean 'age'"),
        ({"monotone": {"age": "up"}}, "'increasing', 'decreasing'"),
        ({"max_interactions": -1}, "max_interactions"),
        ({"weights": "exposure"}, "var_weights"),
        ({"formula": "claims ~ . + text"}, "stored as text"),
    ],
)
def test_errors_name_the_remedy(options, message):
    data, _ = simulate(0, 500)
    if "formula" in options:
        data["text"] = [f"{value % 7},5" for value in data.index]
    with pytest.raises(smurfpy.InputError, match=message):
        fit(data, **options)
