"""Separation is a saved field, which version 1 files hold only as message text."""

import pytest

import smurfpy
from smurfpy.serialization.migrations import migrate_results


def test_a_loaded_fit_is_still_separated(portfolio, tmp_path):
    portfolio["flag"] = ((portfolio.claims == 0) & (portfolio.index < 200)).astype(int)
    model = smurfpy.glm("claims ~ flag + fused(age, bins=4)", portfolio, smurfpy.Poisson())
    with pytest.warns(smurfpy.ConvergenceWarning):
        model.fit(1e-3).save(tmp_path / "fit.json", refit=False)
    with pytest.raises(smurfpy.InputError, match="prices some rows at 0"):
        smurfpy.load(tmp_path / "fit.json").tariff(refit=False)


@pytest.mark.parametrize(
    ("message", "expected"),
    [("unpenalised columns separate the response, so", True), ("converged", False)],
)
def test_version_1_gains_the_field(message, expected):
    convergence = {"optimality": 0.0, "restarts": 0, "message": message}
    migrate_results({"convergence": convergence}, 1)
    assert convergence["is_separated"] is expected
