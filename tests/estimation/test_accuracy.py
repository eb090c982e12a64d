"""Statistics where the textbook formulas cancel or clip, against 60-digit arithmetic."""

from decimal import Decimal, localcontext

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import smurfpy
from smurfpy import links
from smurfpy.families.family import Family
from tests.by_hand import simulate_policies

D = simulate_policies()
POWERS = [1, 1 + 1e-9, 1.5, 2 - 1e-9, 2, 2.5, 3]


def compute_exact_deviance(family, y, mu):
    with localcontext(prec=90):
        y, mu = Decimal(y), Decimal(mu)
        fit = y * (y / mu).ln() if y else 0
        if isinstance(family, smurfpy.Binomial):
            return 2 * (fit + ((1 - y) * ((1 - y) / (1 - mu)).ln() if y < 1 else 0))
        if isinstance(family, smurfpy.NegativeBinomial):
            size = 1 / Decimal(family.alpha)
            return 2 * (fit - (y + size) * ((y + size) / (mu + size)).ln())
        a, b = 1 - Decimal(family.var_power), 2 - Decimal(family.var_power)
        if a * b == 0:
            return 2 * (fit - y + mu) if b else 2 * (y / mu - 1 - fit / y)
        return 2 * (y**b / (a * b) - y * mu**a / a + mu**b / b)


@pytest.mark.parametrize(
    "family",
    [
        *(smurfpy.Tweedie(var_power=power) for power in POWERS),
        *(smurfpy.NegativeBinomial(alpha=alpha) for alpha in (1e-12, 0.5, 1e4)),
        smurfpy.Binomial(),
    ],
    ids=lambda family: str(Family.from_statsmodels(family)),
)
def test_unit_deviances(family):
    actual = Family.from_statsmodels(family)
    ratios = [0, 1e-20, 0.3, 1 - 1e-4, 1 + 1e-4, 2, 1e20]
    mu, ratio = (a.ravel() for a in np.meshgrid([1e-30, 1e-3, 0.5, 7, 1e15], ratios))
    valid = actual.supports(mu * ratio) & (mu < actual.bounds[1])
    y, mu = (mu * ratio)[valid], mu[valid]
    expected = [float(compute_exact_deviance(family, *row)) for row in zip(y, mu, strict=True)]
    assert_allclose(actual.compute_unit_deviance(y, mu), expected, rtol=1e-9)


def compute_log_likelihood(family, y, mu, scale=1.0, trials=1.0):
    y, ones = np.array(y, float), np.ones(len(y))
    return Family.from_statsmodels(family).compute_log_likelihood(
        y, mu * ones, ones, trials * ones, scale
    )


def test_huge_counts_and_tiny_scales_are_normal():
    z, n = np.array([-2.0, 0, 1]), 4e18
    cases = [  # with the mean, the standard deviation, and the unit of the density
        (smurfpy.Poisson(), {}, n, 2e9, 1),
        (smurfpy.NegativeBinomial(alpha=3 / n), {}, n, 4e9, 1),
        (smurfpy.Binomial(), {"trials": n}, 0.5, 1e9 / n, n),
        (smurfpy.Gamma(), {"scale": 1e-16}, 3, 3e-8, 1),
        (smurfpy.Tweedie(var_power=1.5), {"scale": 1e-16}, 1, 1e-8, 1),
    ]
    for family, options, mean, deviation, unit in cases:
        actual = compute_log_likelihood(family, mean + deviation * z, mean, **options)
        assert_allclose(actual, stats.norm.logpdf(z) - np.log(deviation * unit), atol=1e-5)


def test_a_negative_binomial_with_no_excess_is_poisson():
    actual = compute_log_likelihood(smurfpy.NegativeBinomial(alpha=1e-14), range(40), 6.0)
    assert_allclose(actual, stats.poisson.logpmf(range(40), 6), rtol=1e-11)


@pytest.mark.parametrize("scale", [3e-4, 0.03, 1, 300])
@pytest.mark.parametrize("power", [1.01, 1.3, 1.8, 1.99])
def test_tweedie_is_a_poisson_sum_of_gammas(power, scale):
    y, mu = np.array([1e-6, 0.4, 2, 2.1, 9]), 2.0
    rate, shape = mu ** (2 - power) / (2 - power) / scale, (2 - power) / (power - 1)
    counts = np.arange(1, 2 * rate * 4.5 ** (2 - power) + 500)[:, None]
    amounts = stats.gamma.logpdf(y, counts * shape, scale=mu / rate / shape)
    expected = special.logsumexp(stats.poisson.logpmf(counts, rate) + amounts, axis=0)
    actual = compute_log_likelihood(smurfpy.Tweedie(var_power=power), [0, *y], mu, scale)
    assert_allclose(actual, [-rate, *expected], rtol=1e-8)


@pytest.mark.parametrize("unit", [1e-40, 1e40])
@pytest.mark.parametrize(
    ("family", "power", "response"),
    [
        (smurfpy.Gaussian(links.Log()), 0, "cost"),
        (smurfpy.Tweedie(var_power=1.5), 1.5, "loss"),
        (smurfpy.Gamma(links.Log()), 2, "cost"),
        (smurfpy.InverseGaussian(links.Log()), 3, "cost"),
    ],
)
def test_statistics_follow_the_units_of_the_response(family, power, response, unit):
    def refit(factor):
        frame = D.assign(y=D[response] * factor)
        model = smurfpy.glm("y ~ fused(age) + lasso(x)", frame, family, var_weights="v")
        return model.fit(0.01 * factor ** (2 - power)).refit

    plain, scaled, factor = refit(1), refit(unit), unit ** (2 - power)
    for name in ("deviance", "null_deviance", "scale"):
        assert_allclose(getattr(scaled, name), getattr(plain, name) * factor, rtol=1e-7)
    assert_allclose(scaled.bse, plain.bse, rtol=1e-6)
    assert_allclose(scaled.resid_working, plain.resid_working, atol=1e-6)
    assert_allclose(scaled.llf + (D[response] > 0).sum() * np.log(unit), plain.llf, rtol=1e-7)


@pytest.mark.parametrize(
    ("link", "mirror", "far"),
    [
        (links.Logit, links.Logit, 60),
        (links.Probit, links.Probit, 12),
        (links.CLogLog, links.LogLog, 5),
    ],
)
def test_probabilities_near_one_are_as_accurate_as_those_near_zero(link, mirror, far):
    frame = D.assign(o=np.where(D.index < 2, far, 0.0), flag=[0, 1, *D.flag[2:]])
    flipped = frame.assign(o=-frame.o, flag=1 - frame.flag)
    high, low = (
        smurfpy.glm("flag ~ x", data, smurfpy.Binomial(kind()), offset="o").fit(0)
        for data, kind in ((frame, link), (flipped, mirror))
    )
    assert high.fittedvalues[0] == 1
    mean = low.fittedvalues
    deviance = -2 * np.where(flipped.flag, np.log(mean), np.log1p(-mean)).sum()
    assert_allclose([high.deviance, low.deviance, -2 * high.llf], deviance, rtol=1e-9)
    assert_allclose(high.bse, low.bse, rtol=1e-6)
    for kind in ("response", "pearson", "deviance", "working"):
        assert_allclose(getattr(high, f"resid_{kind}"), -getattr(low, f"resid_{kind}"), rtol=1e-5)


@pytest.mark.parametrize("link", [links.CLogLog, links.Logit])
def test_very_rare_events(link):
    frame = pd.DataFrame({"k": ["a", "b"], "wins": [3.0, 12.0], "losses": [1e14, 1e14]})
    results = smurfpy.glm("wins + losses ~ k", frame, smurfpy.Binomial(link())).fit(0)
    assert_allclose(results.fittedvalues, [3e-14, 12e-14], rtol=1e-7)
    assert results.llf == pytest.approx(stats.poisson.logpmf([3, 12], [3, 12]).sum())
    assert results.bse.iloc[1] == pytest.approx((1 / 3 + 1 / 12) ** 0.5)
