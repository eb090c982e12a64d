"""The rules of re-estimation."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize

import smurfpy
from smurfpy import Binomial, Poisson, links
from tests.by_hand import MAP, simulate_policies

D = simulate_policies(600)


def by_level(totals, rows=50):
    """Levels 0, 1, ... with these numbers of rows that have one claim."""
    claims = np.concatenate([np.arange(rows) < total for total in totals])
    return pd.DataFrame({"k": np.repeat(np.arange(len(totals)), rows), "y": 1.0 * claims})


def linear(results, frame):
    return results.predict({"k": np.unique(frame.k)}, "linear").to_numpy()


@pytest.mark.parametrize(
    "family", [Poisson(), Binomial(), smurfpy.Tweedie(var_power=1.5), smurfpy.Gaussian(links.Log())]
)
@pytest.mark.parametrize("ref", [0, 2, 4])
def test_a_claim_free_cluster_is_tied_to_the_neighbour_nearest_in_value(family, ref):
    frame = by_level([40, 30, 0, 8, 20])
    results = smurfpy.glm(f"y ~ fused(k, ref={ref})", frame, family).fit(1e-4)
    before, after = linear(results, frame), linear(results.refit, frame)
    assert results.refit.converged
    assert after[2] - after[3] == pytest.approx(before[2] - before[3], abs=1e-10)
    assert_allclose(family.link.inverse(after[[0, 1, 4]]), [0.8, 0.6, 0.4], rtol=1e-7)
    assert (results.edf, results.refit.edf) == (5, 4)
    assert "k[2] has no finite estimate, and is tied to k[3]" in str(results.refit.summary())


def test_claim_free_neighbours_are_tied_on_until_they_reach_claims():
    frame = by_level([0, 0, 10, 30]).drop(range(30))
    results = smurfpy.glm("y ~ fused(k, graph='chain', lasso=0.5)", frame, Poisson()).fit(1e-3)
    before, after = linear(results, frame), linear(results.refit, frame)
    assert_allclose(np.diff(after[:3]), np.diff(before[:3]), atol=1e-10)
    assert results.refit.fittedvalues[frame.k < 3].sum() == pytest.approx(10)


def test_a_cluster_of_successes_alone_is_tied_too():
    frame = by_level([10, 50, 40])
    results = smurfpy.glm("y ~ fused(k)", frame, Binomial()).fit(1e-3)
    before, after = linear(results, frame), linear(results.refit, frame)
    assert after[1] - after[2] == pytest.approx(before[1] - before[2])
    assert results.refit.fittedvalues[frame.k > 0].sum() == pytest.approx(90)


@pytest.mark.parametrize("term", ["lasso(C(k))", "group(C(k))", "fused(C(k))"])
def test_any_level_is_adjacent_where_levels_have_no_order(term):
    frame = by_level([5, 40, 20, 0, 30])
    results = smurfpy.glm(f"y ~ {term}", frame, Poisson()).fit(1e-3)
    before, after = linear(results, frame), linear(results.refit, frame)
    assert after[3] - after[0] == pytest.approx(before[3] - before[0])
    assert_allclose(np.exp(after[[1, 2, 4]]), [0.8, 0.4, 0.6], rtol=1e-7)


def test_a_thousand_claim_free_clusters():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"k": rng.integers(1500, size=6000), "e": rng.uniform(0.2, 1, 6000)})
    frame["y"] = rng.poisson(0.15 * frame.e)
    results = smurfpy.glm("y ~ group(C(k))", frame, Poisson(), exposure="e").fit(1e-3)
    totals = frame.groupby("k").y.sum()
    assert (totals == 0).sum() > 1000
    assert results.refit.edf == (totals > 0).sum()
    assert results.refit.fittedvalues.sum() == pytest.approx(frame.y.sum())
    # A cluster's log rate has the variance 1 / claims.
    claims = frame.y.groupby(
        results.refit._state.reestimation.estimate.labels[1:][pd.factorize(frame.k, True)[0]]
    ).sum()
    expected = 1 / claims.iloc[1:].to_numpy() + 1 / claims.iloc[0]
    assert_allclose(
        results.refit._state.reestimation.covariance.to_dense().diagonal()[1:], expected, rtol=1e-7
    )
    assert "more bands" in str(results.refit.summary())


def test_a_number_that_separates_keeps_its_penalised_coefficient():
    frame = D.assign(rare=(D["count"] == 0) * (D.index % 3 == 0) * D.u)
    results = smurfpy.glm("count ~ lasso(rare, x)", frame, Poisson()).fit(0.005)
    held = results.params["rare"]
    assert results.refit.params["rare"] == held < 0
    expected = sm.GLM(D["count"], sm.add_constant(D.x), Poisson(), offset=held * frame.rare).fit()
    assert_allclose(results.refit.params[["Intercept", "x"]], expected.params, rtol=1e-7)
    assert "no single finite estimate of 'rare'" in str(results.refit.summary())


@pytest.mark.parametrize("gap", [1, 0.1, 0.01])
@pytest.mark.parametrize("family", [Poisson(), Binomial()])
def test_a_claim_free_stretch_of_a_trend_keeps_its_penalised_slope(family, gap):
    frame = by_level([0, 0, 0, 0, 20, 22, 25])
    frame["k"] = frame.k.replace(3, 4 - gap)
    results = smurfpy.glm("y ~ trend(k, knots=[4])", frame, family).fit(1e-3)
    assert results.refit.params.iloc[1] == results.params.iloc[1] > 0
    assert results.refit.fittedvalues.sum() == pytest.approx(67)
    assert "no single finite estimate" in str(results.refit.summary())


def test_a_monotone_chain_that_separates_beside_another_term_keeps_its_order():
    frame = pd.DataFrame({"k": 0, "side": ["a", "b"] * 9, "y": [3, 0] * 9})
    more = pd.DataFrame({"k": [1, 2, 3] * 5, "side": "b", "y": [1, 2, 4] * 5})
    formula = "y ~ fused(k, monotone='increasing') + lasso(side)"
    results = smurfpy.glm(formula, pd.concat([frame, more]), Poisson()).fit(0.01)
    steps = np.diff(results.refit.predict({"k": range(4), "side": ["b"] * 4}, "linear"))
    assert (steps > 0).all()
    assert steps.max() < 10
    assert results.refit.deviance < results.deviance


@pytest.mark.parametrize("seed", range(6))
def test_predictions_and_their_errors_never_depend_on_the_reference(seed):
    frame = simulate_policies(80, seed)
    frame["y"] = frame["count"] * (frame.zone != "a") * (frame.age != 1) * (frame.x > 4)
    frame["old"] = frame.age // 3  # aliased with age
    graph = [*MAP, ("g", "b"), ("g", "e")]
    index = pd.MultiIndex.from_product([list("abcdefg"), range(1, 9), range(3)])
    new, actual = index.to_frame(name=["zone", "age", "old"]), []
    for zone, age, old in (("a", 1, 0), ("c", 8, 1), ("e", 4, 2)):
        terms = f"fused(zone, graph=graph, ref='{zone}') + fused(age, ref={age})"
        model = smurfpy.glm(
            f"y ~ {terms} + fused(old, ref={old}, weight=0.7)",
            frame,
            Poisson(),
            variables={"graph": graph},
        )
        refit = model.fit(0.003).refit
        names = ["zone[T.b]", "zone[T.d]"]
        variance = [1, -1] @ refit.cov_params().loc[names, names] @ [1, -1]
        actual.append([*refit.predict(new, "linear"), refit.edf, variance])
    assert_allclose(actual[1:], actual[:1] * 2, atol=1e-7)


@pytest.mark.parametrize("term", ["group(C(k))", "fused(k, group=1)"])
def test_with_no_cluster_at_zero_the_most_exposed_is_fixed_there(term):
    frame = by_level([45, 20, 20, 5]).assign(e=lambda d: np.where(d.k == 0, 1.3, 1))
    results = smurfpy.glm(f"y ~ {term}", frame, Poisson(), exposure="e").fit(0.01)
    assert results.params.all()
    zeros = (results.refit.params.iloc[1:] == 0).tolist()
    assert zeros == ([False, True, True, False] if "fused" in term else [True, False, False, False])
    assert_allclose(results.refit.fittedvalues, frame.groupby("k").y.transform("mean"), rtol=1e-7)


@pytest.mark.parametrize("intercept", ["", "+ side - 1"])
@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("low", [0, 6])
def test_the_refit_of_a_monotone_chain_is_the_best_that_keeps_its_order(direction, low, intercept):
    """The confounder, once it is unpenalised, turns the effect of k around."""
    rng = np.random.default_rng(1)
    k = rng.integers(6, size=3000)
    frame = pd.DataFrame({"k": direction * k, "z": k + rng.normal(0, 1, 3000)})
    mean = np.exp(0.5 * frame.z - 0.1 * k - 1)
    frame["y"] = rng.poisson(np.where(k < 2, low / 6, 1) * mean)
    frame["side"] = rng.choice(["left", "right"], 3000)
    order = "increasing" if direction > 0 else "decreasing"
    formula = f"y ~ fused(k, monotone='{order}') + lasso(z, weight={90 if low else 60}) {intercept}"
    results = smurfpy.glm(formula, frame, Poisson()).fit(0.004)
    new = pd.DataFrame({"k": direction * np.arange(6), "z": 0, "side": "left"})
    before, after = (np.diff(r.predict(new, "linear")) for r in (results, results.refit))
    assert results.params["z"] > 0
    assert (before > 0).sum() >= 3
    assert (after >= 0).all()
    assert (after == 0).sum() > (before == 0).sum()

    tied = (before > 0) & (np.arange(5) < 2) & (low == 0)
    steps = (k[:, None] > np.arange(5)) * 1.0
    left = (frame.side == "left") * bool(intercept)
    X = np.column_stack([np.ones(3000), left, frame.z, steps[:, (before > 0) & ~tied]])
    offset = steps @ (before * tied)

    def loss(b):
        mu = np.exp(X @ b + offset)
        return Poisson().deviance(frame.y, mu), 2 * (mu - frame.y.to_numpy()) @ X

    bounds = [(None, None)] * 3 + [(0, None)] * (X.shape[1] - 3)
    best = optimize.minimize(loss, np.zeros(X.shape[1]), jac=True, bounds=bounds, tol=1e-14)
    assert results.refit.deviance == pytest.approx(best.fun, rel=1e-8)


def test_a_claim_free_band_inside_a_monotone_chain_is_stopped_by_the_one_below():
    frame = by_level([2, 0, 30]).assign(e=lambda d: np.where(d.k == 1, 0.01, 1))
    model = smurfpy.glm("y ~ fused(k, monotone='increasing')", frame, Poisson(), exposure="e")
    rates = model.fit(1e-3).refit.predict({"k": [0, 1, 2]}, "rate")
    assert_allclose(rates, [2 / 50.5, 2 / 50.5, 0.6], rtol=1e-7)


def test_the_refit_of_a_trend_keeps_its_knots_and_its_direction():
    results = smurfpy.glm("y ~ trend(u)", D).fit(0.003)
    sloped = results.clusters.query("coefficient != 0").levels
    X = np.column_stack([np.ones(len(D)), *(D.u.clip(*ends) for ends in sloped)])
    assert_allclose(results.refit.fittedvalues, sm.OLS(D.y, X).fit().fittedvalues, rtol=1e-7)
    frame = D.assign(z=D.u + D.x, y=D.y + 0.1 * D.x)
    rising = smurfpy.glm("y ~ trend(u, monotone='decreasing') + lasso(z)", frame).fit(0.001)
    assert rising.refit.params.filter(like="slope").max() <= 0
    assert rising.refit.deviance < rising.deviance


@pytest.mark.parametrize("alpha", [0.0, 1e-4, 0.003])
def test_aliased_clusters_count_once_and_fit_as_their_span_does(alpha):
    frame = D[(D.age > 2) | (D["size"] > 0)].assign(twice=2 * D.x)
    terms = "fused(age) + fused(size) + fused(age, size) + group(x, twice)"
    results = smurfpy.glm(f"y ~ {terms}", frame).fit(alpha)
    X = [np.ones(len(frame)), frame.x]
    for term, levels, value in results.clusters[["term", "levels", "coefficient"]].to_numpy():
        cells = frame[term[6:-1].split(", ")].apply(tuple, axis=1)
        if value:
            X.append(cells.isin([v if isinstance(v, tuple) else (v,) for v in levels]))
    X = np.column_stack(X).astype(float)
    assert results.edf == results.refit.edf == np.linalg.matrix_rank(X) < X.shape[1] + 1
    expected = X @ np.linalg.lstsq(X, frame.y, rcond=None)[0]
    assert_allclose(results.refit.fittedvalues, expected, atol=1e-7)
    assert np.isfinite(results.refit.bse).all()


@pytest.mark.parametrize("terms", ["fused(age)", "lasso(x) - 1"])
def test_the_refit_of_nothing_selected(terms):
    refit = smurfpy.glm(f"y ~ {terms}", D).fit(100).refit
    intercept = int("- 1" not in terms)
    assert refit.edf == intercept
    assert_allclose(refit.fittedvalues, D.y.mean() * intercept)
    assert refit.bse.iloc[0] == pytest.approx(D.y.sem() * intercept)
    assert refit.pvalues.iloc[intercept:].isna().all()
