"""Whole fits against cvxpy, for every kind of term and of weight."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import smurfpy
from smurfpy import links
from tests.by_hand import (
    MAP,
    Objective,
    Piece,
    make_columns,
    make_fused,
    make_grid,
    simulate_policies,
)

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
D = simulate_policies()
D["tier"] = D["zone"].astype("category").cat.as_ordered()
WIDER_MAP = [*MAP, ("g", "a"), ("g", "c"), ("g", "h"), ("h", "f")]
HOLES = D[~((D.age == 6) & (D["size"] == 2) | (D.age == 8) & (D["size"] == 3))]
VARIABLES = {"MAP": MAP, "WIDER_MAP": WIDER_MAP}
WEIGHTED = {"var_weights": "v", "freq_weights": "f", "offset": "o"}
MIXED = "fused(age) + fused(zone) + lasso(x, fuel) + group(u, e) + fused(age, size) + fused(size)"
MIXED_PIECES = [
    make_fused(D, "age"),
    make_fused(D, "zone", "all"),
    make_columns(D, "x", "fuel", kind="lasso"),
    make_columns(D, "u", "e", kind="group"),
    make_grid(D, "age", "size"),
    make_fused(D, "size"),
]
TERMS = {
    "lasso(x, u, fuel, zone)": [make_columns(D, "x", "u", "fuel", "zone", kind="lasso")],
    "lasso(x, weight=3) + u + zone": [
        make_columns(D, "x", kind="lasso", weight=3),
        make_columns(D, "u", "zone"),
    ],
    "lasso(x, u, zone, ridge=4, weight=2)": [
        make_columns(D, "x", "u", "zone", kind="lasso", ridge=4, weight=2)
    ],
    "group(zone) + group(x, fuel, weight=0.5)": [
        make_columns(D, "zone", kind="group"),
        make_columns(D, "x", "fuel", kind="group", weight=0.5),
    ],
    "fused(age) + x": [make_fused(D, "age"), make_columns(D, "x")],
    "fused(age, ref=5, weight=2)": [make_fused(D, "age", ref=5, weight=2)],
    "fused(age, graph='all')": [make_fused(D, "age", "all")],
    "fused(zone, ref='c')": [make_fused(D, "zone", "all", "c")],
    "fused(tier, graph='chain')": [make_fused(D, "tier")],
    "fused(zone, graph=MAP)": [make_fused(D, "zone", MAP)],
    "fused(zone, graph=WIDER_MAP)": [make_fused(D, "zone", WIDER_MAP)],
    "fused(age, monotone='increasing')": [make_fused(D, "age", direction=1)],
    "fused(age, monotone='decreasing', ref=3) + lasso(x)": [
        make_fused(D, "age", ref=3, direction=-1),
        make_columns(D, "x", kind="lasso"),
    ],
    "fused(age, lasso=0.5)": [make_fused(D, "age", lasso=0.5)],
    "fused(zone, group=2)": [make_fused(D, "zone", "all", group=2)],
    "fused(zone, graph=WIDER_MAP, lasso=0.3, group=0.8, weight=1.5)": [
        make_fused(D, "zone", WIDER_MAP, lasso=0.3, group=0.8, weight=1.5)
    ],
    "fused(age, monotone='increasing', lasso=0.2, group=1)": [
        make_fused(D, "age", direction=1, lasso=0.2, group=1)
    ],
    "fused(age, size)": [make_grid(D, "age", "size")],
    "fused(age, ref=2) + fused(zone) + lasso(x) - 1": [
        make_fused(D, "age", ref=2),
        make_fused(D, "zone", "all"),
        make_columns(D, "x", kind="lasso"),
    ],
    "group(zone) + x - 1": [make_columns(D, "zone", kind="group"), make_columns(D, "x")],
    MIXED: MIXED_PIECES,
    "ridge(x, u, zone, weight=5) + fused(age)": [
        make_columns(D, "x", "u", "zone", kind="ridge", weight=5),
        make_fused(D, "age"),
    ],
}
TRENDS = [
    "trend(u)",
    "trend(u, monotone='increasing')",
    "trend(u, monotone='decreasing', weight=2)",
    "trend(u, knots=[10, 15, 22])",
    "trend(age)",
]
FAMILIES = {
    "count": smurfpy.Poisson(),
    "flag": smurfpy.Binomial(),
    "cost": smurfpy.Gamma(links.Log()),
    "loss": smurfpy.Tweedie(var_power=1.4),
    "size": smurfpy.NegativeBinomial(alpha=0.6),
}


def model(terms, response="y", family=None, frame=D, **options):
    return smurfpy.glm(f"{response} ~ {terms}", frame, family, variables=VARIABLES, **options)


@pytest.mark.parametrize("method", ["newton", "fista"])
@pytest.mark.parametrize("terms", TERMS)
def test_each_kind_of_term(terms, method):
    options, alpha = (WEIGHTED, 0.03) if method == "newton" else ({}, 0.004)
    objective = Objective(D, "y", smurfpy.Gaussian(), TERMS[terms], "- 1" not in terms, **options)
    objective.check(model(terms, **options).fit(alpha, method=method))


@pytest.mark.parametrize("method", ["newton", "fista"])
@pytest.mark.parametrize("alpha", [1e-4, 3e-3, 0.03])
def test_all_pairs_of_many_levels(alpha, method):
    """Past 100 pairs of equal weight, the solver sorts the levels in place of listing edges."""
    frame = D.assign(code=[f"c{index % 18:02}" for index in range(len(D))])
    pieces = [make_fused(frame, "age"), make_fused(frame, "code", "all")]
    fitted = model("fused(age) + fused(code)", "count", FAMILIES["count"], frame)
    assert fitted._training.problem.penalty.has_moving_edges
    Objective(frame, "count", FAMILIES["count"], pieces).check(fitted.fit(alpha, method=method))


@pytest.mark.parametrize("response", FAMILIES)
def test_rows_that_share_few_cells(response):
    """The solver sums such rows into one for each cell."""
    options = WEIGHTED | ({} if response == "flag" else {"exposure": "e"})
    if response in ("flag", "size"):  # whose offsets prevent the merge
        options = {"var_weights": "v", "freq_weights": "f"}
    results = model("fused(age)", response, FAMILIES[response], **options).fit(0.005)
    Objective(D, response, FAMILIES[response], [make_fused(D, "age")], **options).check(results)


@pytest.mark.parametrize("response", FAMILIES)
def test_each_family(response):
    frame, family = D[:150], FAMILIES[response]
    options = WEIGHTED | ({} if response == "flag" else {"exposure": "e"})
    pieces = [
        make_fused(frame, "age"),
        make_fused(frame, "zone", MAP),
        make_columns(frame, "x", "u", kind="group"),
    ]
    terms = "fused(age) + fused(zone, graph=MAP) + group(x, u)"
    results = model(terms, response, family, frame, **options).fit(0.02)
    Objective(frame, response, family, pieces, **options).check(results)


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("scheme", ["balanced", "equal", "standardized"])
def test_weight_schemes(scheme, standardize):
    options = WEIGHTED | {"penalty_weights": scheme, "standardize": standardize}
    objective = Objective(D, "y", smurfpy.Gaussian(), MIXED_PIECES, **options)
    objective.check(model(MIXED, **options).fit(0.01))


def test_standardized_weights_leave_add_ons_alone():
    pieces = [make_fused(D, "age", lasso=0.5, group=0.4), make_columns(D, "x", kind="lasso")]
    options = {"penalty_weights": "standardized"}
    results = model("fused(age, lasso=0.5, group=0.4) + lasso(x)", **options).fit(0.01)
    Objective(D, "y", smurfpy.Gaussian(), pieces, **options).check(results)


@pytest.mark.parametrize(
    "scheme", ["adaptive", "adaptive-standardized", "smooth", "smooth-standardized"]
)
def test_adaptive_fits_use_the_weights_that_they_show(scheme):
    pieces = MIXED_PIECES[:4]
    built = model(" + ".join(MIXED.split(" + ")[:4]), penalty_weights=scheme)
    weights = [w.to_numpy() for _, w in built.penalty_weights.groupby("term", sort=False).weight]
    Objective(D, "y", smurfpy.Gaussian(), pieces).check(built.fit(0.02), weights)


def test_a_grid_with_empty_cells():
    pieces = [make_fused(HOLES, "age"), make_fused(HOLES, "size"), make_grid(HOLES, "age", "size")]
    results = model("fused(age) + fused(size) + fused(age, size)", frame=HOLES).fit(0.002)
    Objective(HOLES, "y", smurfpy.Gaussian(), pieces).check(results)


@pytest.mark.parametrize("beside", [False, True])
@pytest.mark.parametrize("terms", TRENDS)
def test_trends(terms, beside):
    built = model(terms + " + fused(age)" * beside, **WEIGHTED)
    term, column_slice = built._specification.design.term_slices[0]
    x, knots, names = D[term.effect.name], term.effect.knots, term.effect.names
    reaches = [np.clip(x - low, 0, high - low) for low, high in pairwise(knots)]
    edges = list(pairwise(["flat below", *names, "flat above"]))
    direction = ("increasing" in terms) - ("decreasing" in terms)
    piece = Piece(dict(zip(names, reaches, strict=True)), "trend", edges, direction=direction)
    pieces = [piece, make_fused(D, "age")][: 1 + beside]
    head, tail, rise, fall = built._training.problem.penalty.edges
    costs = np.minimum(rise, fall)
    is_in_term = (
        (head >= column_slice.start) & (head < column_slice.stop) & (costs > 0) & (costs < np.inf)
    )
    inner, (first, last) = costs[is_in_term & (tail >= 0)], costs[is_in_term & (tail < 0)]
    steps = np.full(7, 4.0 if "(age" in terms else 1.0)  # heavier beside a trend of the same number
    weights = [np.array([first, *inner, last]), steps][: 1 + beside]
    objective = Objective(D, "y", smurfpy.Gaussian(), pieces, **WEIGHTED)
    objective.check(built.fit(0.004), weights)


def test_a_trend_ignores_units_and_is_flat_beyond_its_range():
    results = model("trend(u)").fit(0.002)
    moved = model("trend(u)", frame=D.assign(u=1e6 * D.u + 1e9)).fit(0.002)
    assert_allclose(moved.fittedvalues, results.fittedvalues, rtol=1e-7)
    ends = [D.u.min(), D.u.min() - 1, D.u.max(), D.u.max() + 1, 15]
    low, lower, high, higher, middle = results.predict({"u": ends})
    assert (low, high) == (lower, higher)
    assert middle < min(low, high)


ALL = [t for t in (*TERMS, *TRENDS) if not t.startswith("ridge")]


@pytest.mark.parametrize("scheme", ["balanced", "adaptive-standardized"])
@pytest.mark.parametrize("terms", ALL)
def test_alpha_max_is_tight(terms, scheme):
    built = model(terms, "count", smurfpy.Poisson(), exposure="e", penalty_weights=scheme)
    maximum, unpenalised = built.alpha_max, built.fit(1e6).params
    assert ((built.fit(maximum).params != 0) == (unpenalised != 0)).all()
    assert np.count_nonzero(built.fit(0.999 * maximum).params) > np.count_nonzero(unpenalised)


@pytest.mark.parametrize("terms", [*TERMS, *TRENDS])
def test_path_points_equal_cold_fits(terms):
    built = model(terms, "count", smurfpy.Poisson(), exposure="e")
    path = built.path(10)
    for index in (1, 4, 9):
        warm, cold = path[index], built.fit(path.alphas[index])
        assert warm.objective == pytest.approx(cold.objective, rel=1e-9)
        assert_allclose(warm.fittedvalues, cold.fittedvalues, rtol=1e-6)


def test_frequency_weights_are_repeated_rows():
    terms, options = f"{MIXED} + trend(u) + fused(x, bins=5)", {"penalty_weights": "smooth"}
    weighted = model(terms, freq_weights="f", **options).fit(0.01)
    repeated = model(terms, frame=D.loc[D.index.repeat(D.f)], **options).fit(0.01)
    pd.testing.assert_series_equal(weighted.params, repeated.params, atol=1e-7)
    for name in ("objective", "llf", "bic", "gcv", "scale", "nobs", "null_deviance"):
        assert getattr(weighted, name) == pytest.approx(getattr(repeated, name), rel=1e-8)


def test_exposure_is_an_offset_of_its_log():
    exposed = model(MIXED, "count", smurfpy.Poisson(), exposure="e").fit(0.01)
    offset = model(MIXED, "count", smurfpy.Poisson(), offset=np.log(D.e)).fit(0.01)
    assert_allclose(exposed.params, offset.params, atol=1e-9)


def test_arrays_give_the_formula_s_fit():
    arrays = smurfpy.GLM(D.y, D[["x", "u", "age"]].to_numpy(), ["lasso", None, "fused"]).fit(0.02)
    formula = model("lasso(x) + u + fused(age)").fit(0.02)
    assert_allclose(arrays.fittedvalues, formula.fittedvalues, rtol=1e-8)


def from_any_start(built, alpha):
    """Cold, warm, scattered and by the other method."""
    rng, size = np.random.default_rng(0), len(built.fit(alpha).params)
    yield built.fit(alpha).params
    yield built.path([0.2, 1e-5, alpha, 0.05])[2].params
    for method in ("newton", "newton", "fista"):
        yield built.fit(alpha, method=method, start_params=rng.normal(0, 2, size)).params


@pytest.mark.parametrize("option", ["", ", monotone='increasing'"])
def test_an_empty_band_takes_the_one_below_or_at_the_bottom_the_one_above(option):
    frame = D[~D.age.isin([4, 5])]
    built = model(f"fused(age, bins=[0.2, 0.5, 2.5, 3.5, 4.5, 5.5, 7.5, 20]{option})", frame=frame)
    ages = {"age": [0.4, 1, 3, 4, 5, 6]}
    for params in from_any_start(built, 0.002):
        results = built.fit(0.002, start_params=params, maxiter=5)
        assert_allclose(results.params, params, atol=1e-6)
        bottom, one, three, four, five, six = results.predict(ages)
        assert bottom == one
        assert three == four == five < six


def test_an_empty_level_of_a_graph_takes_the_middle_of_its_range():
    graph = [*MAP, ("g", "a"), ("g", "c"), ("h", "a"), ("h", "b"), ("h", "d"), ("i", "e")]
    built = smurfpy.glm("y ~ fused(zone, graph=graph)", D, variables={"graph": graph})
    for params in from_any_start(built, 0.001):
        b = {"a": 0.0} | {name[-2]: value for name, value in params.iloc[1:].items()}
        assert b["c"] > 0.1
        assert b["g"] == pytest.approx(b["c"] / 2, abs=1e-12)
        assert b["h"] == np.median([0, b["b"], b["d"]])
        assert b["i"] == b["e"]


@pytest.mark.parametrize(
    "terms",
    [
        "fused(age) + fused(size) + fused(age, size)",
        "fused(zone, graph=WIDER_MAP)",
        "fused(zone, graph=WIDER_MAP, lasso=0.1)",
        "fused(zone, graph=WIDER_MAP) - 1",
    ],
)
def test_predictions_for_empty_levels_do_not_depend_on_the_start(terms):
    built = model(terms, frame=HOLES)
    new = {"age": [6, 8], "size": [2, 3], "zone": ["g", "h"]}
    actual = [built.fit(0.002, start_params=p).predict(new) for p in from_any_start(built, 0.002)]
    assert_allclose(actual[1:], actual[:1] * 4, atol=1e-6)


@pytest.mark.parametrize("terms", ["ridge(x, u)", "ridge(zone) + x", "ridge(zone, x, fuel)"])
def test_the_edf_of_a_ridge_is_the_trace_of_its_hat_matrix(terms):
    names = terms[6:].partition(")")[0].split(", ")
    pieces = [make_columns(D, *names, kind="ridge"), make_columns(D, "x")][: 1 + ("+" in terms)]
    objective = Objective(D, "count", smurfpy.Poisson(), pieces, **WEIGHTED)
    results = model(terms, "count", smurfpy.Poisson(), **WEIGHTED).fit(0.3)
    X, is_in_term = objective.X.to_numpy(), list(pieces[0].columns)
    gram = (X.T * objective.w * results.fittedvalues.to_numpy()) @ X / objective.total
    squares = np.where(
        ["[" in name for name in is_in_term], 1, objective.compute_scales(pieces[0]) ** 2
    )
    hat = np.linalg.solve(
        gram + np.diag(0.3 * squares @ objective.build_selector(is_in_term)), gram
    )
    assert results.edf == pytest.approx(np.trace(hat), rel=1e-8)


@pytest.mark.parametrize("scheme", ["balanced", "adaptive"])
def test_alpha_max_is_tight_beside_a_ridge(scheme):
    frame = D.assign(near=D.age + D.x / 5)
    built = model("ridge(zone, near) + fused(age)", frame=frame, penalty_weights=scheme)
    assert not built.fit(built.alpha_max).params.filter(like="age").any()
    assert built.fit(0.999 * built.alpha_max).params.filter(like="age").any()
    assert (built.penalty_weights.query("term != 'fused(age)'").weight == 1).all()
