"""Calibrated probabilities and priors."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import log_loss

import smurfpy
from smurfpy import SDA, SZVD, InputError
from smurfpy.sklearn import SparseDiscriminantAnalysis
from tests.discriminant_cases import (
    compute_shrunk_log_likelihoods,
    find_scale,
    predict_held_out,
    simulate_classes,
)


@pytest.mark.parametrize(("count", "options"), [(2, {}), (3, {"ordinal": True})], ids=str)
def test_probabilities_use_the_scale_of_separate_fold_fits(count, options):
    """These problems are convex, so a fold's one start finds the separate fit's minimum."""
    (y, X), folds = simulate_classes(60, 80, count), np.arange(60) % 4
    results = SDA(y, X, **options).fit(0.02, folds=folds)
    splits = [(folds != k, folds == k) for k in range(4)]
    scale = find_scale(predict_held_out(y, X, splits, 0.02, **options))
    scores = results.transform(X).to_numpy()
    log_likelihoods = compute_shrunk_log_likelihoods(y, scores, scores, bool(options))
    expected = softmax(scale * log_likelihoods + np.log(np.bincount(y) / 60), axis=1)
    np.testing.assert_allclose(results.predict_proba(X), expected, atol=1e-3)


FITS = {
    "cv": lambda y, X, **options: SDA(y, X).fit(**options),
    "numeric": lambda y, X, **options: SDA(y, X).fit(0.01, **options),
    "no penalty": lambda y, X, **options: SDA(y, X).fit(0, 0, **options),
    "max_features": lambda y, X, **options: SDA(y, X).fit(max_features=40, **options),
    "path": lambda y, X, **options: SDA(y, X).path([0.01], **options)[0],
    "ordinal": lambda y, X, **options: SDA(y, X, ordinal=True).fit(0.01, **options),
    "zero-variance": lambda y, X, **options: SZVD(y, X).fit(**options),
}


@pytest.mark.parametrize("name", FITS)
def test_wide_fits_are_calibrated_on_new_rows(name, tmp_path):
    y, X = simulate_classes(2060, 300, count=2)
    results, y_test, X_test = FITS[name](y[:60], X[:60]), y[60:], X[60:]
    probabilities = results.predict_proba(X_test).to_numpy()
    shares = np.tile(np.bincount(y[:60]) / 60, (2000, 1))
    assert log_loss(y_test, probabilities) < log_loss(y_test, shares)
    predicted = results.predict(X_test)
    np.testing.assert_array_equal(predicted, probabilities.argmax(axis=1))
    assert probabilities.max(axis=1).mean() == pytest.approx(np.mean(predicted == y_test), abs=0.08)
    plain = FITS[name](y[:60], X[:60], calibrate=False)
    np.testing.assert_array_equal(plain.params, results.params)
    results.save(tmp_path / "fit.json")
    loaded = smurfpy.load(tmp_path / "fit.json")
    np.testing.assert_array_equal(loaded.predict_proba(X_test), probabilities)


@pytest.mark.parametrize("seed", range(4))
def test_noise_gives_nearly_the_class_shares(seed):
    y, X = simulate_classes(1060, 300, count=2, seed=seed, shift=0.0)
    probabilities = SDA(y[:60], X[:60]).fit(0.005).predict_proba(X[60:])
    shares = np.tile(np.bincount(y[:60]) / 60, (1000, 1))
    assert log_loss(y[60:], probabilities) < 1.15 * log_loss(y[60:], shares)


def test_separable_folds_do_not_give_certainty():
    y, X = simulate_classes(30, 10, count=2, shift=100)
    largest = SDA(y, X).fit(0.01).predict_proba(X).max(axis=1)
    assert largest.between(0.95, 0.9999).all()


def test_unpenalised_priors_match_scikit_learn():
    (y, X), priors = simulate_classes(200, 6, shift=1.0), [0.1, 0.2, 0.7]
    plain = LinearDiscriminantAnalysis("lsqr").fit(X, y)
    expected = softmax(plain.decision_function(X) + np.log(priors / plain.priors_), axis=1)
    results = SDA(y, X).fit(0, 0, priors=priors)
    np.testing.assert_allclose(results.predict_proba(X), expected, atol=1e-9)


@pytest.mark.parametrize("name", FITS)
def test_priors_reweight_the_probabilities_by_bayes_rule(name):
    codes, X = simulate_classes(32, 60)
    y, priors = np.array([1, 5, 9])[codes], {9: 0.7, 1: 0.1, 5: 0.2}
    default, results = FITS[name](y, X), FITS[name](y, X, priors=priors)
    expected = default.predict_proba(X) * [0.1, 0.2, 0.7] / np.bincount(codes)
    np.testing.assert_allclose(results.predict_proba(X), expected.div(expected.sum(axis=1), axis=0))
    np.testing.assert_array_equal(results.predict(X), expected.idxmax(axis=1))
    np.testing.assert_array_equal(results.params, default.params)


def test_an_empty_fit_and_the_estimator_use_the_priors():
    y, X = simulate_classes(32, 10)
    results = SDA(y, X).fit(9, priors=pd.Series([0.7, 0.2, 0.1], [2, 1, 0]))
    np.testing.assert_allclose(results.predict_proba(X[:1]), [[0.1, 0.2, 0.7]])
    options = {"priors": [0.1, 0.2, 0.7], "calibrate": False, "measure": "error rate"}
    estimator = SparseDiscriminantAnalysis(**options).fit(X, y)
    expected = SDA(y, X).fit(**options).predict_proba(X)
    np.testing.assert_allclose(estimator.predict_proba(X), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"priors": [0.5, 0.5]}, "a probability for each"),
        ({"priors": "equal"}, "a probability for each"),
        ({"priors": [1, 1, 1]}, "sum to 1, not 3"),
        ({"priors": [0, 0.5, 0.5]}, "Each of priors"),
        ({"priors": [np.nan, 0.5, 0.5]}, "Each of priors"),
        ({"priors": {0: 0.5, 1: 0.25, 7: 0.25}}, "has the labels"),
        ({"priors": [0.5, 0.25, 0.25], "calibrate": False}, "no effect on SZVD"),
        ({"measure": "auc"}, "'error rate'"),
    ],
)
def test_invalid_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        SZVD(*simulate_classes(12, 30)).fit(**options)
