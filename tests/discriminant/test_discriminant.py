"""Sparse optimal scoring, its ordinal variant, and the choice of alpha."""

import tracemalloc
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import block_diag, null_space
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import smurfpy
from smurfpy import SDA
from smurfpy.solvers.admm.elastic_net import ElasticNet
from smurfpy.solvers.admm.loop import Loop
from smurfpy.solvers.admm.solver import admm
from smurfpy.solvers.admm.systems import Cholesky
from tests.discriminant_cases import (
    compute_losses,
    compute_objective,
    compute_violation,
    find_scale,
    make_omegas,
    predict_held_out,
    simulate_classes,
    solve_reference,
    standardise_columns,
)
from tests.shared_data import needs_shared, read_dataset, read_reference


def directions(results, y, X):
    """The standardised columns, and each direction's target and standardised coefficients."""
    columns, lengths = standardise_columns(X)
    targets = results.scores.loc[y].to_numpy().T
    return columns, zip(targets, results.params.to_numpy().T * lengths, strict=True)


@cache
def load_reference_model(name):
    data = read_dataset(read_reference("discriminant")[name]["data"])
    train = data[data["split"] == "train"].drop(columns="split")
    return smurfpy.sda("label ~ lasso(.)", train), train, data[data["split"] == "test"]


@needs_shared
@pytest.mark.parametrize("method", ["admm", "fista"])
@pytest.mark.parametrize("number", [0, 1])
@pytest.mark.parametrize("name", ["penicillium", "srbct"])
def test_reference_optima_and_certificates(name, number, method):
    supplied = read_reference("discriminant")[name]
    (model, train, test), case, ridge = (
        load_reference_model(name),
        supplied["cases"][number],
        supplied["ridge"],
    )
    alpha, first = case["alpha"], case["first_direction"]
    results = model.fit(alpha, ridge, method=method, calibrate=False)
    assert model.alpha_max == pytest.approx(supplied["alpha_max"], rel=1e-12)
    assert results.objective[0] == pytest.approx(first["objective"], abs=1e-10)
    np.testing.assert_allclose(results.scores["LD1"], first["theta"], atol=1e-5)
    assert np.count_nonzero(results.params["LD1"]) == first["nonzeros"]
    assert (results.predict(test) != test["label"]).sum() == case["test_errors"]
    X = train.drop(columns="label").to_numpy()
    X = X - X[0]
    X -= X.mean(axis=0)
    for name, value in zip(results.params, results.objective, strict=True):
        lengths = np.linalg.norm(X, axis=0)
        beta = results.params[name].to_numpy() * lengths
        target = results.scores[name].loc[train["label"]].to_numpy()
        r = target - X @ results.params[name].to_numpy()
        assert np.mean(r**2) + ridge * beta @ beta + alpha * np.abs(beta).sum() == pytest.approx(
            value, abs=1e-12
        )
        excess = np.maximum(
            np.abs(2 * r @ X / len(r))[lengths > 0] / lengths[lengths > 0] - alpha, 0
        )
        assert value - (np.mean(2 * r * target - r**2) - excess @ excess / (4 * ridge)) < 1e-12
    assert max(results.convergence.duality_gap) < 1e-12


@needs_shared
def test_cross_validation_does_not_end_on_an_empty_model():
    model, _, test = load_reference_model("penicillium")
    results = model.fit(alphas=10)
    assert (results.params != 0).any().all()
    assert (results.predict(test) != test["label"]).mean() < 0.1


@pytest.mark.parametrize("method", ["admm", "fista"])
@pytest.mark.parametrize("form", make_omegas(4))
@pytest.mark.parametrize("shape", [(60, 14), (20, 60)])
def test_every_direction_is_optimal_in_both_blocks(shape, form, method):
    (y, X), size = simulate_classes(*shape, count=4), shape[1]
    (omega, matrix), weights = make_omegas(size)[form], np.arange(size) != 9
    results = SDA(y, X, omega, weights).fit(0.02, 0.01, method=method)
    theta, fractions = results.scores.to_numpy(), np.bincount(y) / len(y)
    basis = np.column_stack([np.ones(4), theta])
    np.testing.assert_allclose(basis.T * fractions @ basis, np.eye(4), atol=1e-12)
    assert (theta[0] >= 0).all()
    columns, actual = directions(results, y, X)
    for number, (target, beta) in enumerate(actual):
        terms = 0.02 * weights, 0.01 * matrix
        assert compute_violation(columns, target, beta, *terms) < 1e-10
        value = compute_objective(columns, target, beta, *terms)
        assert results.objective[number] == pytest.approx(value, abs=1e-12)
        # No later score would fit these coefficients better.
        assert np.abs(theta[y, number + 1 :].T @ columns @ beta / len(y)).max(initial=0) < 1e-8
    assert max(results.convergence.duality_gap) < 1e-10


@pytest.mark.parametrize("seed", range(3))
def test_the_first_direction_beats_a_scan_of_the_scores(seed):
    y, X = simulate_classes(24, 80, seed=seed)
    model, columns, roots = SDA(y, X), standardise_columns(X)[0], np.sqrt(np.bincount(y) / len(y))
    alpha, basis = 0.3 * model.alpha_max, null_space(roots[None]) / roots[:, None]
    scan = [
        1 + admm(columns, (basis @ [np.cos(angle), np.sin(angle)])[y], alpha, 1e-3).objective
        for angle in np.linspace(0, np.pi, 90)
    ]
    assert min(scan) - 1e-3 < model.fit(alpha).objective[0] <= min(scan) + 1e-12


def test_the_gap_bounds_the_excess_of_any_point():
    rng = np.random.default_rng(0)
    X, target, costs = rng.standard_normal((20, 6)), rng.standard_normal(20), np.r_[0, [0.2] * 5]
    linear, zero = X.T @ target / 10, np.zeros((6, 6))
    net = ElasticNet(Cholesky(X.T @ X / 10), Loop(1.0))
    best, minimum = net.solve(linear, costs), solve_reference(X, target, costs, zero)
    for size in (1e-3, 0.1, 1.0):
        x = best.x + size * rng.standard_normal(6)
        point = best._replace(x=x, negative_gradient=linear - net.curvature.dot(x))
        excess = compute_objective(X, target, x, costs, zero) - minimum
        assert net.duality_gap(point, linear, costs, np.mean(target**2)) >= excess > 0


@pytest.mark.parametrize(("count", "columns"), [(2, 6), (4, 10), (5, 2)])
def test_without_a_penalty_it_is_lda(count, columns):
    y, X = simulate_classes(400, columns, count, shift=1.0)
    results = SDA(y[:200], X[:200]).fit(0, 0)
    peer = LinearDiscriminantAnalysis("lsqr").fit(X[:200], y[:200])
    np.testing.assert_array_equal(results.predict(X), peer.predict(X))
    np.testing.assert_allclose(results.predict_proba(X), peer.predict_proba(X), atol=1e-9)


def test_collinear_columns_without_a_penalty_are_lda_too():
    y, X = simulate_classes(200, 6)
    wider = np.column_stack([X, X[:, 0] - X[:, 1]])
    expected = LinearDiscriminantAnalysis("lsqr").fit(X, y).predict_proba(X)
    np.testing.assert_allclose(SDA(y, wider).fit(0, 0).predict_proba(wider), expected, atol=1e-8)


def test_the_classifier_is_lda_on_the_scores():
    y, X = simulate_classes(50, 120, 4)
    results = SDA(y, X).fit(0.1, directions=2, calibrate=False)
    scores = results.transform(X)
    np.testing.assert_allclose(scores, (X - X.mean(axis=0)) @ results.params, atol=1e-11)
    np.testing.assert_allclose(scores, results.transform(), atol=1e-11)
    expected = LinearDiscriminantAnalysis("lsqr").fit(scores, y).predict_proba(scores)
    np.testing.assert_allclose(results.predict_proba(), expected, atol=1e-9)
    np.testing.assert_array_equal(results.confusion, pd.crosstab(y, results.predict(X)))


@pytest.mark.parametrize("free", [0, 2])
def test_alpha_max_is_where_the_first_feature_enters(free):
    y, X = simulate_classes(40, 90, 4)
    model = SDA(y, X, penalized=np.arange(90) >= free)
    at, below = (model.fit(fraction * model.alpha_max) for fraction in (1, 0.999))
    assert not at.params.iloc[free:].to_numpy().any()
    assert (at.params["LD1"].iloc[:free] != 0).all()
    if not free:
        assert below.params["LD1"].any()
        np.testing.assert_allclose(at.objective, 1)
        np.testing.assert_allclose(at.predict_proba(X[:1]), [np.bincount(y) / 40])
        assert "No feature is selected" in str(at.summary())


def test_zero_and_repeated_directions_are_dropped_from_the_classifier():
    y, X = simulate_classes(80, 30, 4)
    X[:, 0] += 200 * y
    model = SDA(y, X)
    results = model.fit(0.98 * model.alpha_max)
    assert (results.params != 0).sum().tolist() == [1, 0, 0]
    np.testing.assert_array_equal(results.predict(X), y)


@pytest.mark.parametrize(
    ("alpha", "ridge"), [(0, 0), (0, 1e-3), (1e-6, 1e-3), (1e-3, 0), (0.05, 0)]
)
def test_wide_data_with_little_penalty(alpha, ridge):
    y, X = simulate_classes(24, 400)
    X[:, 9] = X[:, 0]
    results = SDA(y, X).fit(alpha, ridge, calibrate=False)
    columns, actual = directions(results, y, X)
    for target, beta in actual:
        assert (
            compute_violation(columns, target, beta, np.full(400, alpha), ridge * np.eye(400))
            < 1e-9
        )
    np.testing.assert_array_equal(results.predict(X), y)


def test_perfect_separation_and_a_class_of_one():
    y, X = simulate_classes(30, 8)
    y[0], X[:, 7] = 3, 0.0
    X[:, 6] = y
    model = SDA(y, X)
    for results in (model.fit(0, 0), model.fit(alphas=6)):
        assert results.classes.tolist() == [0, 1, 2, 3]
        assert np.isfinite(results.predict_proba(X)).all().all()
        assert (results.params.loc["x7"] == 0).all()
    np.testing.assert_array_equal(model.fit(0, 0).predict(X), y)


def test_only_constant_columns_predict_the_largest_class():
    results = SDA([0, 1, 1, 2, 1, 0], np.full((6, 3), 0.1)).fit()
    assert results.predict(np.ones((2, 3))).tolist() == [1, 1]


def test_a_path_holds_the_separate_fits():
    model = SDA(*simulate_classes(30, 70, 4))
    path = model.path(8)
    assert path.alphas[0] == path.alpha_max == model.alpha_max
    assert path.table["features"].iloc[0] == 0
    for results in path:
        alone = model.fit(results.alpha)
        np.testing.assert_allclose(results.objective, alone.objective, atol=1e-9)
        np.testing.assert_allclose(results.predict_proba(), alone.predict_proba(), atol=1e-9)
        np.testing.assert_allclose(path.params.loc[results.alpha].T, alone.params, atol=1e-7)
    assert model.path([0.01, 0.1]).alphas.tolist() == [0.01, 0.1]


@pytest.mark.parametrize("options", [{}, {"ordinal": True}, {"omega": "dense"}], ids=str)
@pytest.mark.parametrize("shape", [(90, 12), (45, 70)])
def test_folds_equal_separate_fits_on_their_own_rows(shape, options):
    count = 3 if shape[0] > shape[1] else 2  # wide folds of more classes have several local minima
    (y, X), folds = simulate_classes(*shape, count, shift=1.0), np.arange(shape[0]) % 3
    X[folds > 0, 8] = 2.5  # constant in one fold's training rows
    y[0] = 3  # and a class that they lack
    if "omega" in options:
        options = {"omega": make_omegas(shape[1])["dense"][0]}
    model, alphas, expected = SDA(y, X, **options), [0.02, 0.008, 0.002], []
    results = model.fit(alphas=alphas, folds=folds)
    errors = model.fit(alphas=alphas, folds=folds, measure="error rate").selection
    splits = [(folds != k, folds == k) for k in range(3)]
    for alpha in alphas:
        predict = predict_held_out(y, X, splits, alpha, **options)
        expected.append([compute_losses(*fold) for fold in predict(find_scale(predict))])
    deviances, error_rates = np.moveaxis(expected, 2, 0)
    # Folds are solved to a loose tolerance, and the separate fits exactly.
    np.testing.assert_allclose(results.selection.fold_scores, deviances, rtol=5e-3)
    np.testing.assert_allclose(errors.fold_scores, error_rates)
    assert results.alpha == alphas[deviances.mean(axis=1).argmin()]
    assert errors.alpha == alphas[error_rates.mean(axis=1).round(12).argmin()]
    alone = model.fit(results.alpha, folds=folds)
    np.testing.assert_array_equal(results.params, alone.params)
    np.testing.assert_array_equal(results.predict_proba(X), alone.predict_proba(X))


def test_the_chosen_alpha_keeps_what_made_the_folds_good():
    y, X = simulate_classes(30, 40, shift=12)
    results = SDA(y, X).fit(alphas=12, measure="error rate")
    assert results.selection.scores.min() == 0
    np.testing.assert_array_equal(results.predict(X), y)


def test_the_search_ignores_threads_and_units():
    y, X = simulate_classes(48, 30)
    first = SDA(y, X).fit(alphas=6, threads=1)
    threaded = SDA(y, X).fit(alphas=6, threads=3)
    np.testing.assert_array_equal(threaded.params, first.params)
    moved = X * np.geomspace(1e-9, 1e9, 30)
    moved[:, 0] = X[:, 0] + 1e9
    other = SDA(y, moved).fit(alphas=6)
    np.testing.assert_allclose(other.selection.fold_scores, first.selection.fold_scores, 1e-6)
    np.testing.assert_allclose(other.transform(moved), first.transform(X), atol=1e-6)


def test_other_rules():
    y, X = simulate_classes(90, 20, shift=1.0)
    model = SDA(y, X)
    assert model.fit("cv1se", alphas=8).alpha >= model.fit(alphas=8).alpha
    held = np.arange(90) < 30
    chosen = model.fit("holdout", holdout=held, alphas=[0.02])
    predict = predict_held_out(y, X, [(~held, held)], 0.02)
    deviance, _ = compute_losses(*predict(find_scale(predict))[0])
    assert chosen.selection.scores[0] == pytest.approx(deviance, rel=1e-3)
    assert model.fit(alphas=3, groups=np.arange(90) // 30).selection.fold_scores.shape == (3, 3)


@pytest.mark.parametrize("cap", [1, 7, 25])
def test_a_cap_on_features(cap):
    model = SDA(*simulate_classes(40, 100))
    results = model.fit(max_features=cap)
    assert 0 < len(results.selected) <= cap < len(model.fit(0.999 * results.alpha).selected)


def test_caps_out_of_reach():
    y, X = simulate_classes(40, 6)
    assert len(SDA(y, X).fit(max_features=50).selected) == 6
    with pytest.raises(smurfpy.InputError, match="below the 3 that are not penalised"):
        SDA(y, X, penalized=[0, 0, 0, 1, 1, 1]).fit(max_features=2)


def test_the_iteration_limit_warns(capsys):
    model = SDA(*simulate_classes(30, 60, 4))
    with pytest.warns(smurfpy.ConvergenceWarning, match="did not converge"):
        results = model.fit(0.02, maxiter=1, verbose=True)
    assert (results.converged, results.convergence.status) == (False, 1)
    assert "direction 3" in capsys.readouterr().out
    history = model.fit(0.02).convergence.history.loc["LD1"]
    assert (np.diff(history["objective"]) <= 1e-14).all() and history["optimality"].iloc[-1] <= 1e-9


@pytest.mark.parametrize("ordinal", [False, True])
def test_a_wide_fit_needs_less_than_two_more_copies_of_x(ordinal):
    y, X = simulate_classes(200, 40_000)
    SDA(y[:30], X[:30, :50]).fit(0.05)  # compiles
    tracemalloc.start()
    model = SDA(y, X, ordinal=ordinal)
    results = model.fit(alphas=[0.3 * model.alpha_max], folds=3, threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * X.nbytes
    assert max(results.convergence.duality_gap) < 1e-10
    if not ordinal:
        columns, actual = directions(results, y, X)
        for target, beta in actual:
            negative_gradient = 2 * (target - columns @ beta) @ columns / 200 - 2e-3 * beta
            np.testing.assert_allclose(
                negative_gradient[beta != 0], results.alpha * np.sign(beta[beta != 0])
            )
            assert np.abs(negative_gradient).max() <= results.alpha * (1 + 1e-9)


def simulate_ordinal(rows, columns):
    rng = np.random.default_rng(3)
    X = rng.standard_normal((rows, columns))
    latent = X[:, 0] - X[:, 1] + 0.4 * rng.standard_normal(rows)
    return np.searchsorted(np.quantile(latent, [0.2, 0.5, 0.85]), latent), X * 3 + 1


@pytest.mark.parametrize("window", [1, 2, 5])
@pytest.mark.parametrize("shape", [(80, 6), (30, 50)])
def test_ordinal_fits_solve_the_stacked_problem(shape, window):
    (y, X), size = simulate_ordinal(*shape), shape[1]
    results = SDA(y, X, ordinal=True, window=window).fit(0.01, 0.002, calibrate=False)
    columns, lengths = standardise_columns(X)
    pairs = [(i, k) for k in range(3) for i in range(len(y)) if k - window < y[i] <= k + window]
    rows, boundaries = np.array(pairs).T
    stack = np.hstack([columns[rows], np.eye(3)[boundaries]])
    high = (y[rows] > boundaries).astype(int)
    target = results.scores["LD1"].to_numpy()[high]
    assert (target.mean(), np.mean(target**2)) == pytest.approx((0, 1))
    beta = np.r_[results.params["LD1"] * lengths, results.biases]
    terms = np.r_[[0.01] * size, 0, 0, 0], block_diag(0.002 * np.eye(size), np.zeros((3, 3)))
    assert compute_objective(stack, target, beta, *terms) == pytest.approx(
        results.objective[0], abs=1e-12
    )
    assert results.objective[0] == pytest.approx(solve_reference(stack, target, *terms), abs=1e-9)
    assert results.convergence.duality_gap[0] < 1e-12
    score = (columns @ beta[:size])[:, None]
    peer = LinearDiscriminantAnalysis("lsqr").fit(score, y)
    np.testing.assert_array_equal(results.predict(X), peer.predict(score))
    np.testing.assert_allclose(results.predict_proba(X), peer.predict_proba(score), atol=1e-9)


@pytest.mark.parametrize("fractions", [(0.9, 0.95), (0.05, 0.1), (0.05, 0.95)])
def test_ordinal_classes_of_unequal_sizes_are_told_apart(fractions):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((3000, 5))
    latent = X[:, 0] + 0.1 * rng.standard_normal(3000)
    y = np.searchsorted(np.quantile(latent, fractions), latent)
    results = SDA(y, X, ordinal=True).fit(1e-4)
    assert np.mean(results.predict(X) != y) < 0.09  # the largest class alone gets 0.1
    line = np.zeros((200, 5))
    line[:, 0] = np.linspace(-6, 6, 200)
    assert (np.diff(results.predict(line)) >= 0).all()


def test_ordinal_labels_keep_their_own_order():
    y, X = simulate_ordinal(80, 6)
    expected, names = SDA(y, X, ordinal=True).fit(0.01).predict(X), ["mild", "fair", "bad", "dire"]
    text = np.array(names)[y]
    for labels, order, values in [
        (pd.Categorical(text, ["none", *names], ordered=True), True, names),
        (text, names, names),
        (np.array([-5, 2, 10, 100])[y], True, [-5, 2, 10, 100]),
    ]:
        results = SDA(labels, X, ordinal=order).fit(0.01)
        assert results.predict(X).tolist() == [values[rank] for rank in expected]
    assert "2 | 10" in str(results.summary())
    with pytest.raises(smurfpy.DataError, match="have no order"):
        SDA(text, X, ordinal=True)
    with pytest.raises(smurfpy.InputError, match="leaves out the classes 'dire'"):
        SDA(text, X, ordinal=names[:3])
    empty = SDA(y, X, ordinal=True).fit(10)
    assert set(empty.predict(X)) == {np.bincount(y).argmax()}


def test_a_rare_class_that_is_never_named_still_selects_features():
    rng = np.random.default_rng(0)
    y = rng.random(4000) < 0.03
    X = rng.standard_normal((4000, 10)) + 0.5 * np.outer(y, np.arange(10) < 2)
    results = SDA(y, X).fit()
    assert {"x0", "x1"} <= set(results.selected)


@pytest.mark.parametrize("rows", [200, 20_000])
def test_the_default_ridge_does_not_grow_with_the_rows(rows):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=rows)
    X = (
        rng.normal(size=(rows, 1))
        + 0.2 * rng.normal(size=(rows, 5))
        + np.outer(y, [0.6, 0, 0, 0, 0])
    )
    results = SDA(y, X).fit()
    assert results.ridge == pytest.approx(0.2 / rows) and np.mean(results.predict(X) != y) < 0.15


@pytest.mark.parametrize(("confounding", "expected_ridge"), [(0, 1 / 40), (3, 1e-3)])
def test_a_default_search_on_wide_data_keeps_the_better_ridge(confounding, expected_ridge):
    rng, y = np.random.default_rng(0), np.arange(40) % 2
    X = rng.normal(size=(40, 200)) + confounding * rng.normal(size=(40, 3)) @ rng.normal(
        size=(3, 200)
    )
    X[:, :8] += (1 + confounding / 2) * y[:, None]
    model = SDA(y, X)
    fits = [model.fit(ridge=ridge) for ridge in (1e-3, 1 / 40)]
    results, best = model.fit(), min(fits, key=lambda fit: fit.selection.scores.min())
    assert results.ridge == best.ridge == expected_ridge
    pd.testing.assert_frame_equal(results.predict_proba(), best.predict_proba())
    assert model.fit(alphas=5).ridge == model.fit(results.alpha).ridge == 1e-3
