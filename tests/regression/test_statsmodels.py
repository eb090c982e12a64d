"""Unpenalised fits and refits against statsmodels, and bare terms against patsy."""

import copy

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import smurfpy
from smurfpy import links
from tests.by_hand import simulate_policies

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
D = simulate_policies(400)
PAIRS = [
    *(smurfpy.Gaussian(k()) for k in (links.Identity, links.Log, links.InversePower)),
    *(smurfpy.Poisson(k()) for k in (links.Log, links.Identity, links.Sqrt)),
    *(smurfpy.Gamma(k()) for k in (links.Log, links.Identity, links.InversePower)),
    *(smurfpy.Binomial(k()) for k in smurfpy.Binomial.links),
    *(smurfpy.InverseGaussian(k()) for k in smurfpy.InverseGaussian.links),
    *(
        smurfpy.NegativeBinomial(link, alpha=0.4)
        for link in (
            links.Log(),
            links.CLogLog(),
            links.Identity(),
            links.NegativeBinomial(0.4),
            links.Power(0.3),
        )
    ),
    *(smurfpy.Tweedie(links.Log(), power) for power in (1, 1.2, 1.7, 2)),
    smurfpy.Tweedie(links.Power(0.5), 1.5),
    smurfpy.Tweedie(links.Log(), 2, eql=True),
]


def format_pair(family):
    return f"{type(family).__name__}{getattr(family, 'var_power', '')}-{type(family.link).__name__}"


def simulated(family):
    """Means that stay well inside every link's domain."""
    rng = np.random.default_rng(1)
    mean = 0.3 * np.exp(0.4 * (D.age > 4) + 0.2 * (D.zone == "b") + 0.02 * (D.x - 5))
    if isinstance(family, smurfpy.Binomial):
        y = rng.binomial(1, mean)
    elif isinstance(family, smurfpy.Poisson | smurfpy.NegativeBinomial):
        y = rng.poisson(mean if isinstance(family.link, links.CLogLog) else 10 * mean)
    elif getattr(family, "var_power", 2) < 2:
        y = rng.gamma(rng.poisson(6 * mean), 2)
    else:
        y = rng.gamma(10, mean / 10)
    return D.assign(y=y, o=D.o / 10)


def assert_same_fit(actual, y, X, family, inputs, basis=None):
    """`basis` maps X's coefficients to `params`."""
    basis = np.eye(X.shape[1]) if basis is None else basis
    start = 0.999 * np.linalg.lstsq(basis, actual.params, rcond=None)[0]
    inputs = {role: np.asarray(values) for role, values in inputs.items()}
    reference = sm.GLM(np.asarray(y), np.asarray(X), copy.deepcopy(family), **inputs).fit(
        start, maxiter=300, tol=1e-12, tol_criterion="params"
    )
    assert actual.converged
    covariance = basis @ reference.cov_params() @ basis.T
    assert_allclose(actual.params, basis @ reference.params, rtol=1e-6, atol=1e-7)
    assert_allclose(actual.bse, np.sqrt(np.diag(covariance)), rtol=1e-6)
    assert_allclose(actual.cov_params(), covariance, rtol=1e-5, atol=1e-7 * covariance.max())
    for name in ("deviance", "null_deviance", "df_resid", "llf", "aic", "scale", "pearson_chi2"):
        assert getattr(actual, name) == pytest.approx(getattr(reference, name), rel=1e-7), name
    assert actual.bic == pytest.approx(reference.bic_llf, rel=1e-7)
    assert actual.gcv == pytest.approx(
        reference.deviance * actual.nobs / reference.df_resid**2, rel=1e-7
    )
    for kind in ("response", "pearson", "deviance", "working"):
        name = f"resid_{kind}"
        # statsmodels multiplies working residuals by the trials a second time.
        expected = getattr(reference, name) / (reference.model.n_trials if kind == "working" else 1)
        assert_allclose(getattr(actual, name), expected, 1e-5, 1e-6, err_msg=name)
    assert_allclose(actual.fittedvalues, reference.fittedvalues, rtol=1e-6)
    return reference


def roles(family):
    chosen = {"var_weights": "v", "freq_weights": "f", "offset": "o"}
    return chosen | ({"exposure": "e"} if type(family.link) is links.Log else {})


@pytest.mark.filterwarnings("ignore:Maximum Likelihood optimization")
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("family", PAIRS, ids=format_pair)
def test_alpha_zero(family, weighted):
    frame, named = simulated(family), roles(family) if weighted else {}
    frame["e"] = 1 - frame.e / 10
    actual = smurfpy.glm("y ~ zone + x", frame, family, **named).fit(0)
    X, inputs = patsy.dmatrix("zone + x", frame), {r: frame[c] for r, c in named.items()}
    reference = assert_same_fit(actual, frame.y, X, family, inputs)
    assert_allclose(actual.pvalues, reference.pvalues, rtol=1e-3, atol=1e-12)
    assert_allclose(actual.conf_int(0.1), reference.conf_int(0.1), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("family", PAIRS, ids=format_pair)
def test_refits(family):
    frame, named = simulated(family), roles(family)
    frame["e"] = 1 - frame.e / 10
    model = smurfpy.glm("y ~ fused(age) + fused(zone) + lasso(x, u)", frame, family, **named)
    results = model.fit(0.1 * model.alpha_max)
    params = results.params
    X = patsy.dmatrix("C(age) + zone + x + u", frame, return_type="dataframe")
    keys = [(name[:2], value) if value else None for name, value in params.items()]
    basis = np.eye(len(keys) + 1)[pd.factorize(pd.Series(keys))[0]]
    basis = basis[:, :-1][:, basis[:, :-1].any(axis=0)]
    assert 2 < basis.shape[1] == results.edf < len(params)
    inputs = {role: frame[column] for role, column in named.items()}
    assert_same_fit(results.refit, frame.y, X.to_numpy() @ basis, family, inputs, basis)


def test_successes_and_failures():
    rng = np.random.default_rng(0)
    wins = rng.binomial(D.age + 1, 1 / (1 + np.exp(1 - D.x / 5)))
    frame, family = D.assign(wins=wins, losses=D.age + 1 - wins), smurfpy.Binomial()
    actual = smurfpy.glm("wins + losses ~ x", frame, family, freq_weights="f").fit(0)
    X = patsy.dmatrix("x", frame)
    assert_same_fit(actual, frame[["wins", "losses"]], X, family, {"freq_weights": frame.f})


@pytest.mark.parametrize(
    "terms",
    [
        "1",
        "x + I(u ** 2) + np.log(e)",
        "zone - 1",
        "x - 1",
        "C(age) + fuel",
        "zone * fuel",
        "zone:fuel",
        "zone:fuel - 1",
        "x:zone",
        "x * zone + x:u",
        "fuel + x:zone:fuel",
        "fuel / C(size)",
        "(x + u + fuel) ** 2",
        "bs(x, df=4) + center(u)",
        "C(zone, Treatment('c')) + C(size, Sum)",
        "Q('x') + C(size, Poly)",
    ],
)
def test_unpenalised_terms_are_patsy_s(terms):
    actual = smurfpy.glm(f"count ~ {terms}", D, smurfpy.Poisson(), exposure="e").fit()
    X = patsy.dmatrix(terms, D, return_type="dataframe")
    reference = sm.GLM(D["count"], X, smurfpy.Poisson(), exposure=D.e.to_numpy()).fit(tol=1e-13)
    assert_allclose(actual.fittedvalues, reference.fittedvalues, rtol=1e-7)
    assert_allclose(actual.predict(D[:7]), reference.fittedvalues[:7], rtol=1e-7)
    assert_allclose(np.sort(actual.params), np.sort(reference.params), atol=1e-6)
    assert_allclose(np.sort(actual.bse), np.sort(reference.bse), rtol=1e-6)
    assert_allclose([actual.aic, actual.null_deviance], [reference.aic, reference.null_deviance])
    if not any(word in terms for word in ("bs(", "Sum", "Poly", "Q(")):
        assert_allclose(actual.params[reference.params.index], reference.params, atol=1e-6)
