"""Intervals and tests of a refit whose covariance keeps a large factor in diagonal form."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import smurfpy
from smurfpy.losses.elimination import Covariance


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    levels, x = np.tile(np.arange(450), 4), rng.normal(3.0, size=1800)
    y = rng.normal(size=450)[levels] + x + rng.normal(size=1800)
    return pd.DataFrame({"level": [f"k{level:03}" for level in levels], "x": x, "y": y})


@pytest.fixture
def fits(frame, monkeypatch):
    monkeypatch.delattr(Covariance, "to_dense")
    refit = smurfpy.glm("y ~ level + x", frame).fit().refit
    assert len(refit._state.reestimation.covariance.core) == 2
    return refit, smf.glm("y ~ level + x", frame).fit()


def test_prediction_errors_match_statsmodels(fits, frame):
    refit, reference = fits
    expected = reference.get_prediction(frame).se
    assert_allclose(refit.get_prediction().se, expected, rtol=1e-7)
    assert_allclose(refit.get_prediction(frame[::7]).se, expected[::7], rtol=1e-7)


def test_a_wald_test_matches_statsmodels(fits):
    refit, reference = fits
    hypotheses = "level[T.k003] = level[T.k100], level[T.k007] = 0, x = 1, Intercept = 0"
    expected = reference.wald_test(hypotheses, scalar=True)
    assert refit.wald_test(hypotheses).statistic == pytest.approx(expected.statistic, rel=1e-7)
