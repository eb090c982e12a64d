import pytest

import smurfpy


@pytest.fixture(scope="session")
def _portfolio():
    return smurfpy.datasets.motor_portfolio(8000, seed=1)


@pytest.fixture
def portfolio(_portfolio):
    """8,000 simulated motor policies."""
    return _portfolio.copy()
