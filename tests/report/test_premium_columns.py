"""A column or array of premiums as the other model in `double_lift` and `compare`."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import smurfpy


@pytest.fixture(scope="module")
def models():
    data = smurfpy.datasets.motor_portfolio(3000)
    data.index = data.index[::-1]
    data.loc[data.query("claims == 0").index[:5], "exposure"] = 0.0
    new, current = (
        smurfpy.glm(formula, data, smurfpy.Poisson(), exposure="exposure").fit(1e-3)
        for formula in ("claims ~ fused(age) + fuel", "claims ~ fused(bonus_malus)")
    )
    return new, current, data.assign(premium=current.predict(data))


def test_premiums_equal_the_model_that_made_them(models):
    new, current, data = models
    validation, premiums = new.validate(data), data["premium"]
    expected_lift = validation.double_lift(current)
    expected_table = smurfpy.compare([current, new], data).drop(columns="edf")
    arrays = premiums, premiums.to_numpy(), premiums.tolist(), pl.Series(premiums.to_numpy())
    for other in ("premium", *arrays, current.tariff(refit=False)):
        pd.testing.assert_frame_equal(validation.double_lift(other), expected_lift, rtol=1e-12)
        table = smurfpy.compare([other, new], data).drop(columns="edf")
        pd.testing.assert_frame_equal(table, expected_table, rtol=1e-12)


def test_missing_premiums_raise_unless_unseen_is_nan(models):
    new, current, data = models
    gaps = data.assign(premium=data["premium"].mask(data["age"] == 40))
    with pytest.raises(smurfpy.DataError, match=r"'premium' is missing in .*unseen='nan'"):
        new.validate(gaps).double_lift("premium")
    table = smurfpy.compare([new, "premium"], gaps, unseen="nan")
    expected = smurfpy.compare([new, current], data.query("age != 40"))
    np.testing.assert_allclose(table["deviance"], expected["deviance"], rtol=1e-12)
    assert (table["unscored"] == len(data.query("age == 40 and exposure > 0"))).all()


def test_invalid_premiums_raise(models):
    new, _, data = models
    validation = new.validate(data)
    for other, message in [
        (-data["premium"], "out of range"),
        (data["premium"].sort_index(), "index"),
        (np.ones(7), "7 rows"),
        ("fuel", "must hold numbers"),
    ]:
        with pytest.raises(smurfpy.DataError, match=message):
            validation.double_lift(other)
    with pytest.raises(smurfpy.InputError, match="only columns"):
        smurfpy.compare(["premium"], data)
