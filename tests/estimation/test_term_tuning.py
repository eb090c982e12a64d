import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import smurfpy
from smurfpy.exceptions import InputError

FORMULA = "y ~ fused(wave) + lasso(C(noise))"


def simulate(seed):
    """One term needs every level; the other is noise that one alpha for both would let in."""
    rng, rows = np.random.default_rng(seed), 1500
    frame = pd.DataFrame({"wave": rng.integers(0, 40, rows), "noise": rng.integers(0, 150, rows)})
    return frame.assign(y=2.0 * (frame["wave"] % 2) + rng.normal(size=rows))


@pytest.fixture(scope="module")
def model():
    return smurfpy.glm(FORMULA, simulate(0))


@pytest.fixture(scope="module")
def tuned(model):
    return model.fit(tune_terms=True)


def test_tuning_predicts_new_rows_better(model, tuned):
    new = simulate(1)
    errors = [np.mean((r.predict(new) - new["y"]) ** 2) for r in (tuned, model.fit())]
    assert errors[0] < errors[1]
    assert tuned.edf < model.fit().edf


def test_tuned_weights_give_the_same_fit_when_written_out(model, tuned):
    wave, noise = (term.weight for term in tuned._state.specification.design.terms)
    assert noise > wave
    assert f"weight={noise:.3g}" in tuned.summary().as_text() or noise == 1
    written = f"y ~ fused(wave, weight={wave}) + lasso(C(noise), weight={noise})"
    again = smurfpy.glm(written, simulate(0)).fit(tuned.alpha)
    assert_allclose(again.params, tuned.params, atol=1e-7)
    assert again.objective == pytest.approx(tuned.objective, rel=1e-9)
    assert tuned.model.fit(tuned.alpha).objective == pytest.approx(tuned.objective, rel=1e-9)
    assert [term.weight for term in model._specification.design.terms] == [1, 1]


def test_tuning_repeats_on_threads_and_is_saved(model, tuned, tmp_path):
    assert model.fit(tune_terms=True, threads=2).params.equals(tuned.params)
    tuned.save(tmp_path / "model.json")
    assert smurfpy.load(tmp_path / "model.json").summary().as_text() == tuned.summary().as_text()


@pytest.mark.parametrize("alpha", [0.1, "bic"])
def test_tuning_needs_held_out_rows(model, alpha):
    with pytest.raises(InputError, match="tune_terms needs"):
        model.fit(alpha, tune_terms=True)
