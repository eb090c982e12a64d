from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import smurfpy
from smurfpy.exceptions import InputError, LimitError


@pytest.fixture(scope="module")
def frame():
    rng, rows = np.random.default_rng(0), 4000
    frame = pd.DataFrame(
        {
            "year": rng.integers(1995, 2005, rows),
            "x": rng.normal(-3e-4, 1e-4, rows),
            "the fuel": rng.choice(["it's gas", "petrol"], rows),
            "fleet": rng.random(rows) < 0.03,
            "zone": rng.choice(list("abc"), rows),
        }
    )
    planted = (frame["year"] - 1999.5) * (frame["the fuel"] == "petrol") / 5
    return frame.assign(y=rng.poisson(np.exp(planted)))


FORMULA = "y ~ fused(year) + trend(x) + lasso(`the fuel`, fleet) + fused(zone)"


def products(formula, frame, among=None, **options):
    return smurfpy.glm(formula, frame, smurfpy.Poisson(), **options).formula_with_products(among)


def test_the_planted_product_is_selected_and_is_saved_and_priced(frame, tmp_path):
    results = smurfpy.glm(products(FORMULA, frame), frame, smurfpy.Poisson()).fit("cv1se")
    actual = results.params.filter(like="I(")
    assert len(actual) == 6
    (name,) = actual.index[actual != 0]
    assert "year" in name and "the fuel" in name
    assert results.refit.params[name] == pytest.approx(0.2, abs=0.03)
    results.save(tmp_path / "model.json")
    expected = results.predict(frame)
    assert_allclose(smurfpy.load(tmp_path / "model.json").predict(frame), expected, rtol=1e-12)
    assert_allclose(results.tariff().predict(frame), expected, rtol=1e-12)


def test_numbers_are_clipped_and_centred_in_their_original_units(frame):
    text = products(FORMULA, frame, ["year", "x"]).split("lasso(I")[1].split(", weight")[0]
    low, high = frame["x"].quantile([0.05, 0.95])
    x, year = frame["x"].clip(low, high), frame["year"]
    expected = (x - x.mean()) * (year - year.mean())
    assert_allclose(eval(text, dict(frame)), expected, atol=0.01 * expected.abs().max())


def test_frequency_weights_act_as_repeated_rows(frame):
    counts = 1 + 3 * (frame["x"] > -3e-4)
    repeated = frame.loc[frame.index.repeat(counts)]
    assert products(FORMULA, frame, freq_weights=counts) == products(FORMULA, repeated)


@pytest.mark.parametrize("kind", [np.uint16, "Int64", Decimal])
def test_the_type_of_a_number_changes_nothing(frame, kind):
    year = frame["year"].map(Decimal) if kind is Decimal else frame["year"].astype(kind)
    fits = [
        smurfpy.glm(products(FORMULA, data), data, smurfpy.Poisson()).fit(1e-3)
        for data in (frame, frame.assign(year=year))
    ]
    assert_allclose(fits[1].fittedvalues, fits[0].fittedvalues, rtol=1e-7)


def test_a_dot_keeps_its_main_effects(frame):
    model = smurfpy.glm("y ~ lasso(.)", frame)
    assert set(model.exog_names) < set(smurfpy.glm(model.formula_with_products(), frame).exog_names)


def test_variables_that_cannot_be_multiplied_are_left_out(frame):
    gaps = frame.assign(year=frame["year"].where(frame["x"] < -2e-4))
    formula = "y ~ fused(year) + x + zone"
    assert products(formula, gaps, missing="level") == formula
    assert products("y ~ year * x", frame) == "y ~ year * x"
    with pytest.raises(InputError, match="'zone', which is not"):
        products(FORMULA, frame, ["x", "zone"])
    with pytest.raises(InputError, match="arrays"):
        smurfpy.GLM(frame["y"], frame[["year", "x"]]).formula_with_products()
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 40))).add_prefix("x")
    with pytest.raises(LimitError, match="among="):
        smurfpy.glm("x0 ~ lasso(.)", wide).formula_with_products()
