"""Changes to the data that must leave the fitted values as they are."""

import numpy as np
import pytest

import smurfpy
from smurfpy import Gamma, NegativeBinomial, Poisson, Tweedie, links
from tests.input_data import simulate_clean_frame

DATA = simulate_clean_frame().assign(
    times=1 + np.arange(400) % 3, amount=lambda frame: frame.claims + frame.expo
)
FAMILIES = {
    "poisson": ("claims", Poisson()),
    "tweedie": ("claims", Tweedie(var_power=1.5)),
    "negative binomial": ("claims", NegativeBinomial(alpha=0.5)),
    "gamma": ("amount", Gamma(links.Log())),
}
RIGHT = "fused(age{}) + fused(region{}) + trend(power) + lasso(urban) + group(fuel) + ridge(cover)"


@pytest.fixture(
    params=zip(FAMILIES, ["balanced", "standardized", "adaptive", "smooth"], strict=True), ids=str
)
def fitted(request):
    (response, family), scheme = FAMILIES[request.param[0]], request.param[1]

    def fit(data=DATA, right=None, **options):
        formula = f"{response} ~ {right or RIGHT.format('', '')}"
        options = {"exposure": "expo", "penalty_weights": scheme} | options
        return smurfpy.glm(formula, data, family, **options).fit(3e-3).fittedvalues

    return fit


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=2e-6)


def test_row_order(fitted):
    assert_close(fitted(DATA.sample(frac=1, random_state=0)).sort_index(), fitted())


def test_level_labels(fitted):
    backwards = {name: DATA[name].map(lambda level: level[::-1]) for name in ("region", "fuel")}
    assert_close(fitted(DATA.assign(**backwards, age=DATA.age**2, urban=~DATA.urban)), fitted())


def test_reference_level(fitted):
    assert_close(fitted(right=RIGHT.format(", ref=27", ", ref='west'")), fitted())


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_column_scale(fitted, scale):
    assert_close(fitted(DATA.assign(power=DATA.power * scale)), fitted())


def test_repeated_rows_against_freq_weights(fitted):
    repeated = DATA.loc[DATA.index.repeat(DATA.times)]
    assert_close(fitted(repeated).groupby(level=0).first(), fitted(freq_weights="times"))


def test_exposure_against_offset(fitted):
    assert_close(fitted(exposure=None, offset=np.log(DATA.expo)), fitted())


@pytest.mark.parametrize(
    "terms",
    ["bs(power, df=5)", "group(poly(age, 3))", "lasso(I(power > power.mean()), scale(age))"],
)
def test_transforms_learn_from_frequency_weights_as_from_repeated_rows(portfolio, terms):
    rows = portfolio[["claims", "age", "power"]]
    counted = rows.value_counts().reset_index()
    expected = smurfpy.glm(f"claims ~ {terms}", rows, smurfpy.Poisson()).fit(1e-3)
    actual = smurfpy.glm(f"claims ~ {terms}", counted, smurfpy.Poisson(), freq_weights="count")
    np.testing.assert_allclose(actual.fit(1e-3).params, expected.params, rtol=1e-6, atol=1e-9)
