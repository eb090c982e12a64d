import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import optimize, special, stats

import smurfpy
from smurfpy import Poisson, Tweedie
from smurfpy.exceptions import ConvergenceWarning, DataError, InputError


def rows(count, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(size=count), "w": rng.uniform(0.3, 2, count)})
    return frame.assign(mean=np.exp(0.5 + 0.4 * frame["x"])), rng


def counts(count, dispersion, seed=0):
    frame, rng = rows(count, seed)
    frailty = rng.gamma(1 / dispersion, dispersion, count)
    return frame.assign(y=rng.poisson(frame["mean"] * frame["w"] * frailty))


def compute_compound_parts(mean, power, scale):
    """The Poisson rate, and the Gamma shape and scale."""
    rate = mean ** (2 - power) / (scale * (2 - power))
    return rate, (2 - power) / (power - 1), scale * (power - 1) * mean ** (power - 1)


def amounts(count, power, scale=2.0):
    frame, rng = rows(count)
    rate, shape, size = compute_compound_parts(frame["mean"], power, scale / frame["w"])
    return frame.assign(y=rng.gamma(rng.poisson(rate) * shape, size))


def compute_compound_llf(frame, mean, power, scale):
    y, claims = frame["y"].to_numpy(), np.arange(1, 60)[:, None]
    rate, shape, size = compute_compound_parts(
        mean.to_numpy(), power, scale / frame["w"].to_numpy()
    )
    terms = stats.poisson.logpmf(claims, rate) + stats.gamma.logpdf(y, claims * shape, scale=size)
    return np.where(y > 0, special.logsumexp(np.where(y > 0, terms, 0), axis=0), -rate).sum()


def power_of(frame, formula="y ~ x", **options):
    family = Tweedie(var_power=1.5, eql=True)
    return smurfpy.glm(formula, frame, family, var_weights="w", **options).fit().estimate_power()


@pytest.mark.parametrize("family", [Poisson(), smurfpy.NegativeBinomial(alpha=3.0)])
def test_the_dispersion_is_statsmodels_maximum_likelihood(family):
    frame = counts(3000, 0.6)
    profile = smurfpy.glm("y ~ x", frame, family, exposure="w").fit().estimate_dispersion(0.9)
    model = smf.negativebinomial("y ~ x", frame, exposure=frame["w"])
    peer = model.fit(method="newton", start_params=[0.5, 0.4, 0.6], disp=0)
    assert profile.estimate == pytest.approx(peer.params["alpha"], rel=1e-5)
    assert profile.llf == pytest.approx(peer.llf, rel=1e-10)
    assert profile.family.alpha == profile.estimate
    assert profile.interval[0] < 0.6 < profile.interval[1]
    for end in profile.interval:
        family = smurfpy.NegativeBinomial(alpha=end)
        llf = smf.glm("y ~ x", frame, family=family, exposure=frame["w"]).fit().llf
        assert 2 * (peer.llf - llf) == pytest.approx(stats.chi2.ppf(0.9, 1), rel=1e-3)


def test_without_overdispersion_the_family_is_poisson():
    frame, rng = rows(2000)
    frame["y"] = rng.binomial(20, frame["mean"] / 20)
    results = smurfpy.glm("y ~ x", frame, Poisson()).fit()
    profile = results.estimate_dispersion()
    assert profile.estimate == profile.interval[0] == 0 < profile.interval[1]
    assert isinstance(profile.family, Poisson)
    assert profile.llf == pytest.approx(results.llf)


def test_a_penalised_fit_with_thin_ridge_levels_recovers_the_dispersion():
    frame = counts(3000, 0.5).assign(dealer=np.arange(3000) % 600)
    model = smurfpy.glm("y ~ fused(x, bins=20) + ridge(C(dealer))", frame, Poisson(), exposure="w")
    profile = model.fit(0.01).estimate_dispersion(0.999)
    assert profile.interval[1] > 0.4


@pytest.mark.parametrize("power", [1.08, 1.4, 1.8])
def test_the_power_maximises_the_compound_poisson_likelihood(power):
    frame = amounts(600, power)
    profile = power_of(frame)

    def best_llf(power):
        family = Tweedie(var_power=power)
        mean = smf.glm("y ~ x", frame, family=family, var_weights=frame["w"]).fit().fittedvalues
        loss = lambda scale: -compute_compound_llf(frame, mean, power, scale)  # noqa: E731
        return -optimize.minimize_scalar(loss, bounds=(1.5, 3)).fun

    maximum = best_llf(profile.estimate)
    assert profile.llf == pytest.approx(maximum, rel=1e-8)
    assert profile.table["llf"].idxmax() == profile.estimate == profile.family.var_power
    low, high = profile.interval
    for end in (low, high):
        assert 2 * (maximum - best_llf(end)) == pytest.approx(stats.chi2.ppf(0.95, 1), rel=2e-3)
    assert abs(profile.estimate - power) < high - low
    assert profile.scale == pytest.approx(2.0, rel=0.15)


def test_the_power_ignores_units_and_counts_repeated_rows():
    frame = amounts(400, 1.6).assign(n=2)
    twice = power_of(pd.concat([frame, frame]))
    weighted = power_of(frame.assign(y=1e6 * frame["y"]), freq_weights="n")
    np.testing.assert_allclose(weighted.interval, twice.interval, atol=1e-5)
    assert f"var_power = {twice.estimate:.4g}, 95% interval" in repr(twice)


def test_an_estimate_at_the_end_of_the_range_warns():
    frame, rng = rows(500)
    frame["y"] = rng.wald(frame["mean"], 3 * frame["w"])
    with pytest.warns(ConvergenceWarning, match="Gamma"):
        assert power_of(frame).interval[1] == 1.99


def test_the_plot_shows_the_profile():
    profile = smurfpy.glm("y ~ x", counts(500, 1.0), Poisson()).fit().estimate_dispersion()
    figure = pytest.importorskip("matplotlib.figure").Figure()
    line = profile.plot(figure.subplots()).lines[0]
    np.testing.assert_allclose(line.get_ydata() + profile.llf, profile.table["llf"])


def test_bad_input():
    frame = counts(200, 1.0)
    with pytest.raises(InputError, match="needs a Tweedie fit"):
        smurfpy.glm("y ~ x", frame, Poisson()).fit().estimate_power()
    with pytest.raises(InputError, match="Poisson or NegativeBinomial"):
        smurfpy.glm("y ~ x", frame).fit().estimate_dispersion()
    with pytest.raises(DataError, match="exposure="):
        smurfpy.glm("I(y / w) ~ x", frame, Poisson(), var_weights="w").fit().estimate_dispersion()


@pytest.mark.parametrize("term", ["lasso(dealer, ridge=1)", "group(dealer)", "lasso(dealer)"])
def test_thin_levels_of_any_term_do_not_absorb_the_dispersion(term):
    rng = np.random.default_rng(0)
    dealers = rng.integers(1000, size=6000)
    mean = 0.5 * np.exp(rng.normal(0, 0.4, 1000))[dealers]
    data = {"y": rng.negative_binomial(2, 2 / (2 + mean)), "dealer": [f"d{i}" for i in dealers]}
    results = smurfpy.glm(f"y ~ {term}", data, smurfpy.Poisson()).fit()
    assert results.estimate_dispersion().estimate == pytest.approx(0.5, abs=0.2)
