"""Random fits are certified, warned of or refused; and the certificate tells a wrong fit."""

import gc
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.dense_certificate import Dense
from tests.random_cases import draw_random_case
from tests.random_fits import judge


@pytest.fixture(scope="module", autouse=True)
def _no_leftovers():
    """Other tests' garbage may warn when it is collected, and any raw warning counts as wrong."""
    gc.collect()


@settings(derandomize=True, deadline=None, database=None, max_examples=80)
@given(st.integers(0, 5000))
def test_no_fit_is_wrong(seed):
    verdict, message = judge(seed)
    assert verdict != "wrong", f"{message}: {draw_random_case(seed)}"


@pytest.mark.parametrize("seed", [2540, 3702, 6463])
def test_cases_that_once_were_wrong(seed):
    verdict, message = judge(seed)
    assert verdict != "wrong", message


@pytest.mark.parametrize("seed", [0, 2, 4, 5, 7, 8, 26, 63, 118, 236])
def test_the_certificate_rejects_the_fit_at_a_nearby_alpha(seed):
    case = replace(draw_random_case(seed), alpha_fraction=0.2, method="newton")
    results = case.fit()
    objective, gap = Dense(case, results).certify()
    assert gap <= 1e-9 * objective
    state = replace(results._state, alpha=results.alpha * 1.01)
    objective, gap = Dense(case, replace(results, _state=state)).certify()
    assert gap > 1e-9 * objective
