"""What the tests with and without a Dask client share."""

import pandas as pd
import pytest

from smurfpy import Poisson

FREQUENCY = {"family": Poisson(), "exposure": "exposure"}


def assert_same_fit(actual, expected):
    pd.testing.assert_series_equal(actual.params, expected.params, rtol=1e-9, atol=1e-9)
    assert actual.objective == pytest.approx(expected.objective, rel=1e-9)
    assert actual.edf == pytest.approx(expected.edf, rel=1e-9)
