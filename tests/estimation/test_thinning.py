"""The choice of alpha on rows that are totals."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import smurfpy
from smurfpy import Gamma, Poisson, links
from smurfpy.estimation import alpha_selection
from smurfpy.exceptions import DataWarning
from smurfpy.sklearn import GLMRegressor


def make_totals(row_count=8):
    claims = 100 * np.arange(1, row_count + 1)
    regions = [f"r{index}" for index in range(row_count)]
    return pd.DataFrame({"region": regions, "y": claims, "e": 1000.0, "rate": claims / 1000})


@pytest.mark.parametrize("kind", ["fused", "ridge", "group", "lasso"])
@pytest.mark.parametrize("rule", ["cv", "holdout", "aic", "bic"])
def test_one_row_per_level_keeps_its_rate(kind, rule):
    totals = make_totals()
    results = smurfpy.glm(f"y ~ {kind}(region)", totals, Poisson(), exposure="e").fit(rule)
    assert (abs(results.predict() - totals.y) < 3 * totals.y**0.5).all()  # standard errors


@pytest.mark.parametrize("row_count", [2, 30])
@pytest.mark.parametrize("form", ["offset", "var_weights", "counts", "dask", "arrays", "sklearn"])
def test_totals_are_thinned_on_every_interface(form, row_count):
    totals = make_totals(row_count)
    dummies = pd.get_dummies(totals.region, drop_first=True).to_numpy(float)
    if form == "sklearn":
        estimator = GLMRegressor(family=Poisson()).fit(dummies, totals.rate, totals.e + 0.5)
        actual = 1000 * estimator.predict(dummies)
    elif form == "arrays":
        actual = (
            smurfpy.GLM(totals.y, dummies, "lasso", Poisson(), exposure=totals.e).fit().predict()
        )
    elif form == "var_weights":
        model = smurfpy.glm("rate ~ fused(region)", totals, Poisson(), var_weights="e")
        actual = 1000 * model.fit().predict()
    else:
        options = {"offset": {"offset": "rate"}, "dask": {"exposure": "e"}}.get(form, {})
        data = dd.from_pandas(totals, 2) if form == "dask" else totals
        actual = smurfpy.glm("y ~ ridge(region)", data, Poisson(), **options).fit().predict(totals)
    assert (abs(actual - totals.y) < 3 * totals.y**0.5).all()


def test_normalised_sample_weight_keeps_two_rates():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"g": rng.choice(["a", "b"], 100_000)})
    rows["y"] = rng.poisson(np.where(rows.g == "a", 0.2, 0.05))
    table = rows.value_counts(normalize=True).reset_index()
    estimator = GLMRegressor("fused(g)", Poisson()).fit(table[["g"]], table.y, table.proportion)
    actual = estimator.predict(pd.DataFrame({"g": ["a", "b"]}))
    assert_allclose(actual, rows.groupby("g").y.mean(), atol=0.005)


def test_thinning_shrinks_poisson_noise():
    ratios = []
    for seed in range(6):
        totals = make_totals(40).assign(y=np.random.default_rng(seed).poisson(100, 40))
        results = smurfpy.glm("y ~ ridge(region)", totals, Poisson(), exposure="e").fit()
        ratios.append(results.predict().std() / totals.y.std())
    assert np.median(ratios) < 0.2


@pytest.mark.parametrize("case", ["policies", "replicated totals", "series", "groups"])
def test_whole_rows_are_held_out_elsewhere(case, monkeypatch):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"row": np.arange(60), "g": np.arange(60) % 20})
    data["e"] = rng.uniform(0.7, 1, 60)
    data["y"] = rng.poisson(0.5 if case == "policies" else rng.gamma(2, 100, 60), 60)
    term = {"replicated totals": "ridge(C(g))", "series": "fused(row)"}.get(case, "ridge(C(row))")
    model = smurfpy.glm(f"y ~ {term}", data, Poisson(), exposure=None if case == "series" else "e")
    groups = "g" if case == "groups" else None
    actual = model.fit(groups=groups).selection.fold_scores
    monkeypatch.setattr(alpha_selection, "split_totals", lambda *arguments: [])
    assert_array_equal(actual, model.fit(groups=groups).selection.fold_scores)


@pytest.mark.parametrize("family", [Poisson(), Gamma(links.Log())])
def test_totals_without_a_claim_count_warn(family):
    totals = make_totals().assign(e=1 / 8)
    with pytest.warns(DataWarning, match="nearly all their weight in one row"):
        smurfpy.glm("rate ~ fused(region)", totals, family, var_weights="e").fit()
