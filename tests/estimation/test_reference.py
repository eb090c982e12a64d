"""The optima in ../shared/reference, and what R's smurf gave."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import smurfpy
from tests.shared_data import build_case_model, needs_shared, read_dataset, read_reference

pytestmark = needs_shared
CASES = read_reference("glm")


@pytest.mark.parametrize("name", CASES)
def test_newton_reaches_the_optimum(name):
    case = CASES[name]
    results = build_case_model(case).fit(case["alpha"])
    assert results.converged
    assert results.objective == pytest.approx(case["objective"], rel=1e-9)
    assert results.deviance == pytest.approx(case["deviance"], rel=1e-7)
    np.testing.assert_allclose(results.fittedvalues[:8], case["fitted_head"], rtol=1e-5)
    if "r_smurf" in case:
        assert results.refit.deviance == pytest.approx(case["r_smurf"]["refit_deviance"], rel=1e-7)


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("rent")])
def test_fista_reaches_the_optimum(name):
    case = CASES[name]
    results = build_case_model(case).fit(case["alpha"], method="fista")
    assert results.converged
    assert results.objective == pytest.approx(case["objective"], rel=1e-8)


def test_the_manual_reproduces_the_vignette_of_r_smurf():
    page = (Path(__file__).resolve().parents[2] / "docs" / "from-r.md").read_text("utf-8")
    scope = {"pd": pd, "smurfpy": smurfpy, "rent": read_dataset("munich_rent.parquet")}
    exec(page.split("```py\n")[1].split("```")[0], scope)
    # From smurf 1.1.8 with pen.weights = "stand" and epsilon = 1e-14.
    assert scope["results"].deviance == pytest.approx(9085.64960154, rel=1e-6)
    assert scope["results"].refit.deviance == pytest.approx(8417.36161184, rel=1e-9)
