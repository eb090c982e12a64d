"""Paths, folds, scores and adaptive weights."""

import _thread
import io
import threading
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold, TimeSeriesSplit

import smurfpy
from smurfpy import Binomial, Poisson
from smurfpy.data.table import Table
from smurfpy.estimation.path_solver import PathSolver
from smurfpy.losses import rows
from smurfpy.runtime import progress
from smurfpy.tuning.folds import Splitter
from smurfpy.tuning.grid import Grid
from smurfpy.tuning.search import Score, search_grid
from tests.by_hand import MAP, simulate_policies

D = simulate_policies(400).assign(fold=lambda d: d.index % 7 % 3, policy=lambda d: d.index // 4)
TERMS = "fused(age) + fused(zone) + lasso(x, fuel) + group(u, size)"
ALPHAS = [0.1, 0.02, 0.003]
ADAPTIVE = ["adaptive", "adaptive-standardized", "smooth", "smooth-standardized"]
WEIGHTED = {"exposure": "e", "var_weights": "v", "freq_weights": "f"}
TWEEDIE = smurfpy.Tweedie(var_power=1.5)


def counts(frame=D, terms=TERMS, **options):
    return smurfpy.glm(f"count ~ {terms}", frame, Poisson(), exposure="e", **options)


def compute_reference_scores(splits, frame=D, terms=TERMS):
    def score(train, test, alpha):
        mean = counts(train, terms).fit(alpha).predict(test, unseen="reference")
        return Poisson().deviance(test["count"], mean) / len(test)

    return [[score(frame.iloc[a], frame.iloc[b], alpha) for a, b in splits] for alpha in ALPHAS]


def labelled(labels):
    return [(np.flatnonzero(labels != k), np.flatnonzero(labels == k)) for k in np.unique(labels)]


def test_the_default_path_falls_geometrically_from_alpha_max():
    model = counts()
    path = model.path()
    assert_allclose(path.alphas, model.alpha_max * np.geomspace(1, 1e-4, 50))
    assert path.params.shape == (len(path), len(path[0].params))
    assert not path.params.iloc[0, 1:].any()
    assert path.params.iloc[-1].tolist() == path[-1].params.tolist()
    assert [results.alpha for results in path[3:5]] == path.alphas[3:5].tolist()
    assert (np.diff(path.table.deviance) < 0).all()
    assert path.table.bic.iloc[7] == path[7].bic


def test_a_path_keeps_the_input_order():
    path = counts().path([0.01, 0.0, 0.1, 0.01])
    assert path.alphas.tolist() == [results.alpha for results in path] == [0.01, 0, 0.1, 0.01]
    assert path[1].deviance < path[0].deviance == path[3].deviance < path[2].deviance


def test_a_wide_path_is_shallower_and_equals_cold_fits():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 900))
    model = smurfpy.GLM(X[:, :3].sum(axis=1) + rng.normal(size=60), X, "lasso")
    path = model.path(12)
    assert path.alphas[-1] == pytest.approx(1e-2 * model.alpha_max)
    for warm in path[1::5]:
        assert warm.objective == pytest.approx(model.fit(warm.alpha).objective, rel=1e-9)
        gradient = np.abs(warm.resid_response @ X) / 60 / X.std(axis=0, ddof=1)
        assert gradient.max() == pytest.approx(warm.alpha, rel=1e-6)


@pytest.mark.parametrize(
    ("measure", "score_on", "scheme"),
    [
        *((m, on, "balanced") for m in ("deviance", "mse", "dss") for on in ("penalised", "refit")),
        *(("deviance", "penalised", scheme) for scheme in ("standardized", *ADAPTIVE)),
    ],
)
def test_fold_scores_are_those_of_models_that_never_saw_the_fold(measure, score_on, scheme):
    def build(frame):
        return smurfpy.glm(f"loss ~ {TERMS}", frame, TWEEDIE, penalty_weights=scheme, **WEIGHTED)

    options = {"measure": measure, "score_on": score_on, "alphas": ALPHAS, "folds": "fold"}
    selection = build(D).fit(**options).selection
    weights = D.f if measure == "dss" else D.f * D.v
    losses = pd.DataFrame(0.0, D.index, ALPHAS)
    for fold, test in D.groupby("fold"):
        for fit in build(D[D.fold != fold]).path(ALPHAS):
            scored = fit.refit if score_on == "refit" else fit
            mean = scored.predict(test)
            variance = scored.scale * mean**1.5 / test.v
            losses.loc[test.index, fit.alpha] = {
                "deviance": TWEEDIE.resid_dev(test.loss, mean) ** 2,
                "mse": (test.loss - mean) ** 2,
                "dss": (test.loss - mean) ** 2 / variance + np.log(variance),
            }[measure]
    sizes = weights.groupby(D.fold).sum()
    by_fold = losses.mul(weights, axis=0).groupby(D.fold).sum().div(sizes, axis=0)
    mean = np.average(losses, 0, weights)
    assert_allclose(selection.fold_scores, by_fold.T, rtol=1e-7)
    assert_allclose(selection.scores, mean, rtol=1e-7)
    spread = np.average((by_fold - mean) ** 2, 0, sizes)
    assert_allclose(selection.standard_errors, np.sqrt(spread / 2), rtol=1e-5)


@pytest.mark.parametrize(
    "splitter", [KFold(3, shuffle=True, random_state=0), TimeSeriesSplit(2), GroupKFold(3)], ids=str
)
def test_scikit_learn_splitters(splitter):
    groups = D.policy if isinstance(splitter, GroupKFold) else None
    selection = counts().fit(alphas=ALPHAS, folds=splitter, groups=groups).selection
    expected = compute_reference_scores(list(splitter.split(D, groups=groups)))
    assert_allclose(selection.fold_scores, expected, rtol=1e-7)


def test_a_stratified_splitter_sees_the_response():
    model, labels = smurfpy.glm("flag ~ lasso(x)", D, Binomial()), np.zeros(len(D))
    labels[next(StratifiedKFold(2).split(D, D.flag))[0]] = 1
    first, second = (model.fit(folds=f).selection for f in (StratifiedKFold(2), labels))
    assert_array_equal(first.fold_scores, second.fold_scores)


def test_labels_refer_to_the_input_rows_even_if_some_are_left_out():
    frame = D.assign(x=D.x.mask(D.index % 11 == 0), v=1.0 * (D.index % 13 > 0))
    model = counts(frame, missing="drop", var_weights="v")
    kept = frame.dropna().query("v > 0")
    expected = compute_reference_scores(labelled(kept.fold), kept)
    for folds in ("fold", D.fold, D.fold.tolist(), np.array(list("abc"))[D.fold]):
        assert_allclose(model.fit(alphas=ALPHAS, folds=folds).selection.fold_scores, expected, 1e-7)


def test_every_way_to_name_held_out_rows():
    frame = D.assign(out=D.fold == 1).set_axis(D.index[::-1] + 1000)
    expected = compute_reference_scores(labelled(D.fold)[1:2])
    for option in ("out", frame.out, np.flatnonzero(frame.out), frame.index[frame.out]):
        results = counts(frame).fit("holdout", alphas=ALPHAS, holdout=option)
        assert_allclose(results.selection.fold_scores, expected, rtol=1e-7)
        assert results.nobs == len(D)


def splitter(**options):
    return Splitter(Table.from_data(D), None, D["count"].to_numpy(float), **options)


def test_stratified_folds_are_even_in_each_response_and_follow_the_seed():
    tests = np.array([split.test for split in splitter().folds(5)])
    assert (tests.sum(axis=0) == 1).all()
    table = pd.crosstab(D["count"], tests.argmax(axis=0))
    assert (table.max(axis=1) - table.min(axis=1) <= 1).all()
    selection = counts().fit(alphas=ALPHAS).selection
    assert_allclose(
        selection.fold_scores, compute_reference_scores(labelled(tests.argmax(axis=0))), 1e-7
    )
    assert_array_equal(counts().fit(alphas=ALPHAS).selection.scores, selection.scores)
    assert (counts().fit(alphas=ALPHAS, seed=1).selection.scores != selection.scores).all()


def test_a_fraction_is_held_out_of_each_response():
    ((train, test),) = splitter().holdout(0.3)
    assert (test.sum(), train.sum()) == (120, 280)
    assert (pd.Series(test - 0.3).groupby(D["count"]).sum().abs() <= 1).all()
    selection = counts().fit("holdout", alphas=ALPHAS, holdout=0.3).selection
    assert_allclose(selection.fold_scores, compute_reference_scores(labelled(test)[1:]), rtol=1e-7)


def test_a_group_stays_in_one_fold():
    grouped = splitter(groups="policy")
    for split in (*grouped.folds(4), *grouped.holdout(0.25)):
        assert not set(D.policy[split.train]) & set(D.policy[split.test])
        assert split.test.sum() == 100
    selection = counts().fit(alphas=ALPHAS, folds=4, groups="policy").selection
    splits = [map(np.flatnonzero, split) for split in grouped.folds(4)]
    assert_allclose(
        selection.fold_scores, compute_reference_scores([*map(tuple, splits)]), rtol=1e-7
    )


@pytest.mark.parametrize(("absent", "stand_in"), [(5, 4), (1, 2), (8, 7)])
def test_a_level_absent_from_training_is_scored_as_its_neighbour(absent, stand_in):
    out = D.age == absent
    results = counts(terms="fused(age)").fit("holdout", alphas=ALPHAS, holdout=out)
    moved = D.assign(age=D.age.mask(out, stand_in))
    expected = compute_reference_scores(labelled(out)[1:], moved, "fused(age)")
    assert_allclose(results.selection.fold_scores, expected, rtol=1e-7)


@pytest.mark.parametrize("score_on", ["penalised", "refit"])
@pytest.mark.parametrize(
    "terms",
    [
        "fused(zone, graph=MAP) + fused(age, size)",
        "lasso(zone, lone) + trend(u, monotone='increasing')",
        "group(zone, lone) + fused(age, monotone='increasing', lasso=1)",
        "zone + lone + ridge(C(age))",
    ],
)
def test_levels_and_columns_that_only_one_fold_has(terms, score_on):
    labels = np.select([D.zone == "a", (D.age == 8) | (D.u > 25)], [0, 1], D.fold)
    frame = D.assign(lone=D.x * (labels == 2))
    model = counts(frame, terms, variables={"MAP": MAP}, penalty_weights="adaptive")
    selection = model.fit(folds=labels, alphas=6, score_on=score_on).selection
    assert np.isfinite(selection.fold_scores).all()


@pytest.mark.parametrize("measure", ["deviance", "dss"])
@pytest.mark.parametrize("family", [Poisson(), Binomial()])
@pytest.mark.parametrize("claims", [1, 3])
def test_an_outcome_too_rare_for_every_fold(claims, family, measure):
    model = smurfpy.glm(f"y ~ {TERMS}", D.assign(y=1.0 * (D.index < claims)), family)
    results = model.fit(measure=measure)
    assert results.converged
    assert np.isfinite(results.selection.scores).all()


def test_the_rules_pick_the_best_and_the_largest_within_a_standard_error():
    best, simpler = counts().fit(), counts().fit("cv1se")
    table = best.selection.table
    assert best.alpha == table.score.idxmin() == table.index[table.chosen].item()
    bound = table.score.min() + table.se[best.alpha]
    assert simpler.alpha == table.index[table.score <= bound].max() > best.alpha
    assert best.objective == pytest.approx(counts().fit(best.alpha).objective, rel=1e-9)
    assert table.edf.tolist() == counts().path(table.index).table.edf.tolist()


@pytest.mark.parametrize("score_on", ["penalised", "refit"])
@pytest.mark.parametrize(
    ("rule", "response", "family"),
    [
        *((rule, "count", Poisson()) for rule in ("aic", "bic")),
        *((rule, "loss", smurfpy.Gaussian(smurfpy.links.Log())) for rule in ("aic", "bic")),
        ("gcv", "loss", TWEEDIE),
    ],
)
def test_criteria_are_those_of_the_path(rule, response, family, score_on):
    model = smurfpy.glm(f"{response} ~ {TERMS}", D, family, **WEIGHTED)
    results, path = model.fit(rule, alphas=8, score_on=score_on), model.path(8)
    expected = np.array([getattr(fit.refit if score_on == "refit" else fit, rule) for fit in path])
    assert_allclose(results.selection.scores, expected, rtol=1e-8)
    assert results.alpha == path.alphas[np.argmax(expected <= expected.min() * (1 + 1e-10))]


@pytest.mark.parametrize("rule", ["cv", "holdout", "bic"])
def test_the_default_grid_goes_on_while_its_end_is_best(rule):
    model = smurfpy.glm("y ~ lasso(x, u, e)", D.assign(y=1e6 * D.x + D.u + D.v))
    results = model.fit(rule)
    alphas = results.selection.alphas
    assert results.alpha < 1e-6 * model.alpha_max
    assert_allclose(alphas[1:] / alphas[:-1], alphas[1] / alphas[0])
    assert results.params["u"] == pytest.approx(1, abs=0.03)
    assert model.fit(rule, alphas=10).alpha == pytest.approx(1e-4 * model.alpha_max)


def test_stopping_early_picks_what_the_full_grid_would():
    model = smurfpy.glm("y ~ lasso(x) + fused(u) + fused(v)", D)
    early = model.fit().selection
    full = early.alphas[0] * (early.alphas[1] / early.alphas[0]) ** np.arange(33)
    assert len(early.alphas) < len(full)
    assert model.fit(alphas=full).alpha == pytest.approx(early.alpha)


def test_a_ridge_alone_has_a_grid_around_its_best():
    selection = counts(terms="ridge(C(policy), zone)").fit().selection
    assert 0 < selection.best < len(selection.alphas) - 1
    assert selection.edf[0] < 1.5


@pytest.mark.parametrize("options", [{}, {"score_on": "refit"}, {"alpha": "bic"}], ids=str)
def test_results_are_the_same_bits_for_any_thread_count(options, monkeypatch):
    monkeypatch.setattr(rows, "BATCH_ROWS", 150)
    one, many = (
        counts(penalty_weights="smooth").fit(threads=n, alphas=6, **options) for n in (1, 4)
    )
    assert len(list(many.model.sample.rows.map(id))) == 3
    assert_array_equal(one.selection.fold_scores, many.selection.fold_scores)
    assert_array_equal(one.params, many.params)


@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_stops_every_fold_and_leaves_the_model_usable(threads, monkeypatch):
    model, before, solve = counts(), set(threading.enumerate()), PathSolver.solve
    expected, first = model.fit(alphas=ALPHAS).params, threading.Lock()
    finished = []

    def endless(walk, alpha):
        if first.acquire(blocking=False):
            _thread.interrupt_main()
            if threads > 1:
                return solve(walk, alpha)
        for _ in range(5000):
            solve(walk, alpha)
        return finished.append(alpha)

    with monkeypatch.context() as patch:
        patch.setattr(PathSolver, "solve", endless)
        with pytest.raises(KeyboardInterrupt):
            model.fit(alphas=[0.01], threads=threads)
    for thread in set(threading.enumerate()) - before:  # one that the interrupt caught starting
        thread.join(10)
    assert not finished
    assert set(threading.enumerate()) <= before
    assert_array_equal(model.fit(alphas=ALPHAS).params, expected)


@pytest.mark.parametrize(
    ("terminal", "delay", "expected", "shown"),
    [
        (True, 0, True, True),
        (False, 0, True, False),
        (True, 0, False, False),
        (True, 1e6, True, False),
    ],
)
def test_the_progress_bar(terminal, delay, expected, shown, monkeypatch):
    class Screen(io.StringIO):
        def isatty(self):
            return terminal

    monkeypatch.setattr(progress, "_DELAY_SECONDS", delay)
    monkeypatch.setattr("sys.stderr", screen := Screen())
    monkeypatch.delitem(progress.sys.modules, "ipykernel", raising=False)
    counts().fit(alphas=3, progress=expected)
    counts().path(3, progress=expected)
    text = screen.getvalue()
    assert ("Choosing alpha" in text and "Fitting the path" in text) if shown else not text


@pytest.mark.parametrize("scheme", ADAPTIVE)
def test_adaptive_weights_stay_finite_with_empty_and_claim_free_levels(scheme):
    frame = D.assign(count=D["count"] * (D.zone != "a") * (D.age != 3), one=1.0)
    graph = [*MAP, ("g", "a"), ("h", "g")]
    terms = "fused(zone, graph=graph) + fused(age, bins=[2, 2.2, 2.4, 3, 4]) + lasso(one, x)"
    model = counts(frame, terms, variables={"graph": graph}, penalty_weights=scheme)
    weights = model.penalty_weights.weight
    assert weights.between(0, 1e3).all()
    assert weights.mean() == pytest.approx(1)
    assert np.isfinite(model.fit(alphas=5).refit.params).all()


@pytest.mark.parametrize("scheme", ["adaptive", "adaptive-standardized"])
def test_adaptive_weights_are_inverse_to_the_sizes_of_a_plain_fit(scheme):
    frame = D.assign(y=np.sqrt(D.age) + 0.3 * D.x + D.u / 9, f=1e7 * D.f)
    formula, options = "y ~ fused(age) + lasso(x) + group(u)", {"freq_weights": "f"}

    def weights(name):
        return smurfpy.glm(formula, frame, penalty_weights=name, **options).penalty_weights.weight

    spreads = np.sqrt(np.diag(np.cov(D[["x", "u"]].T, aweights=D.f, ddof=0)))
    sizes = np.append(np.diff(np.sqrt(np.arange(1, 9))), spreads * [0.3, 1 / 9])
    expected = weights("standardized" if "-" in scheme else "equal") / sizes
    assert_allclose(weights(scheme), expected / expected[:-1].mean(), rtol=1e-5)


def test_the_smooth_pilot_evens_out_noise_along_a_chain():
    frame = D.assign(k=D.index % 40, y=D.index % 40 / 20 + D.v)
    rough, smooth = (
        smurfpy.glm("y ~ fused(k)", frame, penalty_weights=scheme).penalty_weights.weight
        for scheme in ("adaptive", "smooth")
    )
    assert np.log(smooth).diff().std() < np.log(rough).diff().std() / 2


def test_the_frame_of_weights_can_be_edited_and_passed_back():
    terms = f"{TERMS} + fused(age, size) + trend(e, knots=4)"
    model = counts(terms=terms, penalty_weights="smooth")
    frame = model.penalty_weights.sample(frac=1, random_state=0)
    assert_array_equal(
        counts(D, terms, penalty_weights=frame).fit(0.02).params, model.fit(0.02).params
    )
    frame.loc[(frame.term == "fused(age)") & (frame["first"] == 2), "weight"] = 0
    edited = counts(D, terms, penalty_weights=frame)
    kept = edited.fit(edited.alpha_max).params.iloc[1:]
    assert kept[kept != 0].index.tolist() == [f"age[T.{age}]" for age in range(3, 9)]
    assert edited.fit(0.999 * edited.alpha_max).edf > 2


def test_folds_as_pairs_of_positions():
    splitter = TimeSeriesSplit(3)
    expected = counts().fit(folds=splitter, alphas=ALPHAS).selection.table
    for pairs in (splitter.split(D), list(splitter.split(D))):
        actual = counts().fit(folds=pairs, alphas=ALPHAS).selection.table
        pd.testing.assert_frame_equal(actual, expected)
    with pytest.raises(smurfpy.InputError, match="pair of arrays of indices"):
        counts().fit(folds=[(D.index < 200, D.index >= 200)])


@pytest.mark.parametrize("model", [counts, lambda: smurfpy.sda("fuel ~ lasso(x, u)", D)])
def test_rows_that_the_rule_would_ignore_are_rejected(model):
    with pytest.raises(smurfpy.InputError, match="holdout= has no use"):
        model().fit(holdout=D.index >= 300)
    with pytest.raises(smurfpy.InputError, match="folds= has no use"):
        model().fit("holdout", folds="fold")


@pytest.mark.parametrize("rule", ["aic", "bic"])
@pytest.mark.parametrize("family", [smurfpy.Gamma(smurfpy.links.Log()), TWEEDIE])
def test_criteria_compare_likelihoods_at_the_chosen_fits_scale(portfolio, rule, family):
    data = portfolio[:3000].assign(y=np.random.default_rng(0).lognormal(7, 1.5, 3000))
    data["y"] *= np.where(data.fuel == "diesel", 2, 1)
    model = smurfpy.glm("y ~ fused(age) + fused(bonus_malus) + lasso(fuel)", data, family)
    results = model.fit(rule, alphas=12)
    assert 2 <= results.edf < {"aic": 25, "bic": 8}[rule]  # the truth has 2, of 90
    price, selection = {"aic": 2, "bic": np.log(3000)}[rule], results.selection
    by_hand = [
        fit.deviance / results.scale + price * fit.edf for fit in model.path(selection.alphas)
    ]
    assert_allclose(np.diff(selection.scores), np.diff(by_hand), atol=1e-4)
    assert selection.scores.min() == pytest.approx(getattr(results, rule))


def test_bic_keeps_inverse_gaussian_means_below_the_largest_response(portfolio):
    data = portfolio[:600].assign(y=np.random.default_rng(0).gamma(0.6, 1000, 600) + 1)
    family = smurfpy.InverseGaussian(smurfpy.links.Log())
    model = smurfpy.glm("y ~ fused(age) + fused(bonus_malus)", data, family)
    with warnings.catch_warnings(action="ignore", category=smurfpy.ConvergenceWarning):
        assert model.fit("bic", alphas=10).fittedvalues.max() < data.y.max()


@pytest.fixture
def runaway(portfolio):
    data = portfolio[:300].assign(y=np.random.default_rng(0).gamma(0.6, 1000, 300) + 1)
    family = smurfpy.InverseGaussian(smurfpy.links.Log())
    return smurfpy.glm("y ~ fused(age) + fused(bonus_malus) + fused(power)", data, family), data.y


@pytest.mark.parametrize("score_on", ["penalised", "refit"])
@pytest.mark.parametrize("rule", ["aic", "bic", "gcv"])
def test_criteria_do_not_follow_runaway_inverse_gaussian_means(runaway, rule, score_on):
    model, y = runaway
    with warnings.catch_warnings(action="ignore", category=smurfpy.ConvergenceWarning):
        results = model.fit(rule, alphas=10, score_on=score_on)
    assert (results.refit if score_on == "refit" else results).fittedvalues.sum() < 2 * y.sum()


def test_runaway_means_are_warned_of(runaway):
    model, y = runaway
    with pytest.warns(smurfpy.ConvergenceWarning, match="more than twice the response"):
        assert model.fit(1e-7).fittedvalues.sum() > 2 * y.sum()


def test_a_search_ends_where_fits_fail_and_gain_nothing():
    def fold(alpha):
        return Score(abs(np.log(alpha / 0.5)), 1.0, alpha > 0.1)

    grid = Grid.from_alphas(None, 1.0, 1e-4)
    selection = search_grid([fold], lambda alpha: 1, grid, "holdout", "score", stop_early=False)
    assert 0.01 < selection.alphas[-1] < 0.1
