"""The vectorising exp and log1p, alone and inside the row losses."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_max_ulp
from scipy import special

from smurfpy.families.elementary import exp, log1p
from smurfpy.families.row_losses import LogisticLoss, PowerLogLoss

RNG = np.random.default_rng(0)
POINTS = np.concatenate([RNG.uniform(-745, 709.7, 20_000), RNG.normal(size=20_000), [0.0, 709.78]])


def compute_poisson_means(predictor):
    zeros = np.zeros(len(predictor))
    return PowerLogLoss(zeros, zeros + 1, zeros, 1.0).evaluate(predictor.copy())[1]


def test_exp_is_exact_to_rounding():
    assert_array_max_ulp(np.array([exp(x) for x in POINTS]), np.exp(POINTS), 2)
    assert_array_max_ulp(compute_poisson_means(POINTS), np.exp(POINTS), 2)


def test_exp_overflows_and_underflows_as_numpy_does():
    edges = np.tile([709.79, 1e300, np.inf, -745.2, -1e300, -np.inf, np.nan, 0.0], 9)
    expected = np.tile([np.inf, np.inf, np.inf, 0, 0, 0, np.nan, 1], 9)
    np.testing.assert_array_equal(compute_poisson_means(edges), expected)


def test_log1p_is_exact_to_rounding():
    points = np.concatenate([RNG.random(20_000), np.exp(-700 * RNG.random(5000)), [0.0, 1.0]])
    assert_array_max_ulp(np.array([log1p(x) for x in points]), np.log1p(points), 3)


def test_the_logistic_loss_keeps_both_tails():
    for y, sign in ((0.0, 1), (1.0, -1)):
        for predictor in (POINTS.clip(-700), -sign * RNG.uniform(40, 50, 99)):
            ones = np.ones(len(predictor))
            value, slopes = LogisticLoss(y * ones, ones, 0 * ones, 1.0).evaluate(predictor.copy())
            assert_allclose(value, np.logaddexp(0, sign * predictor).sum(), rtol=1e-13)
            assert_allclose(slopes, sign * special.expit(sign * predictor), rtol=2e-15)
