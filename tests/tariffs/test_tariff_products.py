"""Each of two tariffs, and each exposure and offset, counts once in their product."""

import numpy as np
import pytest

import smurfpy
from smurfpy import Gamma, Gaussian, InputError, Poisson, Tweedie, links
from tests.portfolio_fits import assert_close, fit_frequency, fit_severity

LOG_GAMMA, LOG_GAUSSIAN, TWEEDIE = Gamma(links.Log()), Gaussian(links.Log()), Tweedie(var_power=1.5)


def fit_tariff(formula, data, family, **options):
    return smurfpy.glm(formula, data, family, **options).fit(1e-3).tariff()


@pytest.mark.parametrize(
    "terms", ["center(power)", "poly(age, 2)", "scale(age)", "I(power - power.mean())"]
)
def test_each_tariff_keeps_its_transform_state(portfolio, terms):
    first, second = (
        fit_frequency(terms, portfolio).tariff(),
        fit_severity(terms, portfolio).tariff(),
    )
    expected = first.predict(portfolio) * second.predict(portfolio)
    assert_close((first * second).predict(portfolio), expected)


@pytest.mark.parametrize("family", [LOG_GAMMA, LOG_GAUSSIAN, TWEEDIE, Poisson()])
@pytest.mark.parametrize(
    ("response", "size"), [("amount", "exposure"), ("I(amount / claims)", "var_weights")]
)
@pytest.mark.parametrize("is_rate", [False, True])
def test_a_severity_of_any_family_in_either_order(portfolio, family, response, size, is_rate):
    claimed = portfolio.query("claims > 0")
    cost = fit_tariff(f"{response} ~ fuel", claimed, family, **{size: "claims"})
    left, role = ("I(claims / exposure)", "var_weights") if is_rate else ("claims", "exposure")
    count = fit_tariff(f"{left} ~ fused(age)", portfolio, Poisson(), **{role: "exposure"})
    for product in (count * cost, cost * count):
        assert_close(
            product.predict(portfolio), count.predict(portfolio) * cost.predict(portfolio, "rate")
        )
        assert product.schema.inputs == {role: "exposure"}


def test_an_ambiguous_exposure_must_be_named(portfolio):
    claimed = portfolio.query("claims > 0").assign(n=lambda d: d.claims)
    count = fit_tariff("claims ~ fused(age)", portfolio, Poisson())
    cost = fit_tariff("amount ~ fuel", claimed, LOG_GAMMA, exposure="n")
    with pytest.raises(InputError, match="different exposures, 'n' and none"):
        count * cost
    rates = count.predict(portfolio) * cost.predict(portfolio, "rate")
    assert_close(cost.times(count, exposure=False).predict(portfolio), rates)
    assert_close(
        count.times(cost, exposure="exposure").predict(portfolio), rates * portfolio.exposure
    )
    with pytest.raises(InputError, match="name of a column"):
        count.times(cost, exposure=True)


@pytest.mark.parametrize("families", [(TWEEDIE, LOG_GAMMA), (Poisson(), LOG_GAMMA)])
@pytest.mark.parametrize("response", ["amount", "paid"])
def test_changes_in_another_family_are_no_severity(portfolio, families, response):
    claimed = portfolio.query("claims > 0").assign(paid=lambda d: d.amount)
    old = fit_tariff("amount ~ fuel", claimed, families[0])
    claimed["old"] = old.offset(claimed)
    changes = fit_tariff(f"{response} ~ cover", claimed, families[1], offset="old")
    for first, second in ((old, changes), (changes, old)):
        with pytest.raises(InputError, match="counts once"):
            first * second
        assert_close(first.times(second, offset="drop").predict(claimed), changes.predict(claimed))


def test_of_two_offsets_the_one_to_keep_is_named(portfolio):
    portfolio["size"] = np.log(portfolio.exposure)
    old = fit_tariff("claims ~ fuel", portfolio, Poisson(), offset="size")
    later = portfolio.assign(old=old.offset(portfolio))
    changes = fit_tariff("claims ~ fused(age)", later, Poisson(), offset="old")
    for first, second in ((old, changes), (changes, old)):
        with pytest.raises(InputError, match="one to keep"):
            first.times(second, offset="drop")
        assert_close(first.times(second, offset="size").predict(portfolio), changes.predict(later))
    cost = fit_severity("fuel", portfolio).tariff()
    assert_close((cost * old).predict(portfolio), old.predict(portfolio) * cost.predict(portfolio))


def test_the_offset_of_a_cost_is_not_kept_by_default(portfolio):
    count = fit_frequency("fused(age)", portfolio).tariff()
    data = portfolio.assign(old=count.offset(portfolio), rate=portfolio.amount / portfolio.exposure)
    claimed = data.query("claims > 0").assign(logs=lambda d: np.log(d.claims))
    for cost in (
        fit_tariff("rate ~ fuel", data, TWEEDIE, var_weights="exposure", offset="old"),
        fit_tariff("amount ~ fuel", claimed, LOG_GAMMA, var_weights="claims", offset="logs"),
    ):
        with pytest.raises(InputError, match="counts once"):
            count * cost
        expected = count.predict(data) * cost.predict(data, offset=0.0)
        assert_close(count.times(cost, offset="drop").predict(data), expected)


def test_ambiguous_weights_must_be_passed_to_validate(portfolio):
    data = portfolio.assign(rate=portfolio.claims / portfolio.exposure)
    claimed = data.query("claims > 0").assign(average=lambda d: d.amount / d.claims)
    count = fit_tariff("rate ~ fuel", data, Poisson(), var_weights="exposure")
    cost = fit_tariff("average ~ fuel", claimed, Poisson(), var_weights="claims")
    paid = data.amount / data.exposure
    for product in (count * cost, cost * count):
        with pytest.raises(smurfpy.DataError, match="Pass var_weights="):
            product.rebalance(data, response=paid)
        assert_close(
            product.validate(data, response=paid, var_weights="exposure").actual, data.amount.sum()
        )


def test_fractions_keep_their_level_in_a_product(portfolio):
    portfolio["months"] = portfolio.age % 12 / 12
    first, second = (
        fit_frequency("fused(months)", portfolio, 0.0),
        fit_severity("fused(months, bins=[0.3])", portfolio),
    )
    rows = portfolio.round({"months": 10})
    assert_close(
        (first.tariff() * second.tariff()).predict(rows), first.fittedvalues * second.predict(rows)
    )
