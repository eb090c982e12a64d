"""Inputs that must give the same result as the clean frame."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from scipy import sparse

import smurfpy
from smurfpy import Binomial, Gaussian, Poisson, Tweedie
from smurfpy.data.codes import count_codes, factorize, widen_floats
from smurfpy.exceptions import DataError
from tests.input_data import (
    ALPHA,
    build_by_columns,
    build_by_formula,
    replace_values,
    simulate_clean_frame,
)
from tests.shared_data import needs_shared, read_dataset

CLEAN = simulate_clean_frame()
TEXT, NUMBERS = ["region", "fuel"], ["age", "power", "expo", "claims"]
builders = pytest.mark.parametrize("build", [build_by_formula, build_by_columns])


@pytest.fixture(scope="module")
def fitted():
    return build_by_formula(CLEAN).fit(ALPHA)


def assert_close(actual, expected, rtol=1e-6):
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=1e-9)


def cast(columns, dtype):
    return CLEAN.astype(dict.fromkeys(columns, dtype))


def make_strided(column):
    values = np.repeat(column.to_numpy(), 2)[::2]
    values.flags.writeable = False
    return values


def to_polars(text=pl.String):
    table = pl.from_pandas(cast(["cover"], str))
    return table.cast({"cover": pl.Enum(list(CLEAN.cover.cat.categories)), "region": text})


def to_arrow():
    return pa.Table.from_pandas(CLEAN)


FORMS = {
    "object text": lambda: cast(TEXT, object),
    "all object": lambda: cast([*TEXT, *NUMBERS, "urban"], object),
    "string": lambda: cast(TEXT, "string[python]"),
    "arrow text": lambda: cast(TEXT, pd.ArrowDtype(pa.string())),
    "categorical": lambda: cast([*TEXT, "age", "urban"], "category"),
    "nullable": lambda: CLEAN.convert_dtypes(),
    "arrow types": lambda: to_arrow().to_pandas(types_mapper=pd.ArrowDtype),
    "float32": lambda: cast(NUMBERS, "float32"),
    "int8": lambda: cast(["age", "claims", "urban"], "int8"),
    "uint": lambda: cast(["age", "claims"], "uint64"),
    "sparse": lambda: cast(NUMBERS, "Sparse[float]"),
    "Decimal": lambda: CLEAN.assign(**{c: CLEAN[c].map(Decimal) for c in NUMBERS}),
    "Decimal and float": lambda: replace_values(CLEAN, "power", [0], Decimal(CLEAN.power[0])),
    "read-only and strided": lambda: pd.DataFrame(
        dict(CLEAN.items()) | {c: make_strided(CLEAN[c]) for c in NUMBERS}, copy=False
    ),
    "polars": to_polars,
    "polars categories": lambda: to_polars(pl.Categorical),
    "polars decimals": lambda: to_polars().cast({"power": pl.Decimal(9, 2), "age": pl.UInt8}),
    "pyarrow": to_arrow,
    "pyarrow chunks": lambda: pa.concat_tables([to_arrow()[:9], to_arrow()[9:]]),
    "dict": lambda: {name: column.array for name, column in CLEAN.items()},
    "dict of polars": lambda: to_polars().to_dict(),
    "shuffled index": lambda: CLEAN.set_axis(np.random.default_rng(0).permutation(400)),
    "repeated index": lambda: CLEAN.set_axis(np.arange(400) % 7),
    "multi-level index": lambda: CLEAN.set_index(["fuel", "age"], drop=False),
    "unused categories": lambda: CLEAN.assign(
        region=pd.Categorical(CLEAN.region, ["abroad", *sorted(set(CLEAN.region))]),
        cover=CLEAN.cover.cat.set_categories(["none", "low", "medium", "upper", "high"]),
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_fits_and_predicts_as_the_clean_frame(form, fitted):
    data = FORMS[form]()
    index = data.index if isinstance(data, pd.DataFrame) else CLEAN.index
    for build in (build_by_formula, build_by_columns):
        results = build(data).fit(ALPHA)
        assert form == "int8" or list(results.params.index) == list(fitted.params.index)
        assert_close(results.params, fitted.params)
        assert results.fittedvalues.index.equals(index)
        assert_close(results.predict(CLEAN), fitted.fittedvalues)
    assert fitted.predict(data).index.equals(index)
    for scorer in (fitted, fitted.tariff()):
        assert_close(scorer.predict(data), fitted.fittedvalues, 1e-12)
        assert_close(scorer.validate(data).deviance, fitted.deviance, 1e-12)


@pytest.mark.parametrize(
    "form", [np.asfortranarray, np.ndarray.tolist, sparse.csc_matrix, sparse.coo_array, np.float32]
)
def test_every_form_of_array(form):
    X = CLEAN[["age", "power", "urban"]].to_numpy(float)
    kinds = ["fused", "lasso", None]
    results = smurfpy.GLM(CLEAN.claims.tolist(), form(X), kinds, Poisson()).fit(ALPHA)
    formula = "claims ~ fused(age) + lasso(power) + urban"
    expected = smurfpy.glm(formula, CLEAN, Poisson()).fit(ALPHA).fittedvalues
    assert_close(results.fittedvalues, expected)
    assert_close(results.predict(form(X[:3])), expected[:3])


def test_many_groups_fit_as_they_do_one_by_one():
    X = np.random.default_rng(0).normal(size=(60, 250))
    y, groups = X[:, 0] + X[:, 7], np.array_split(np.arange(250), 110)
    joined, apart = (
        smurfpy.GLM(y, X, [smurfpy.term("group", group, **options) for group in groups])
        for options in ({}, {"weight": 1})
    )
    assert len(joined._specification.design.terms) == 1
    assert_close(joined.fit(0.1).params, apart.fit(0.1).params)


def test_a_broadcast_exposure_counts():
    half = pd.Series(np.broadcast_to(0.5, 400), copy=False)
    actual, expected = (
        build_by_formula(CLEAN, exposure=e).fit(ALPHA) for e in (half, np.full(400, 0.5))
    )
    assert_close(actual.params, expected.params)


@builders
def test_later_changes_to_the_data_change_nothing(build, fitted):
    columns = {name: CLEAN[name].to_numpy(float, copy=True) for name in NUMBERS}
    model = build(pd.DataFrame(dict(CLEAN.items()) | columns, copy=False))
    for values in columns.values():
        values[:] = 1
    assert_close(model.fit(ALPHA).params, fitted.params)


def test_a_float32_falls_in_the_band_of_its_decimal():
    data = CLEAN.assign(x=np.arange(400) % 10 / 10)
    narrow = data.astype({"x": "float32"})
    for right in ("fused(x)", "fused(x, bins=[0.3, 0.7])", "I(x >= 0.7)", "C(x)"):
        results = smurfpy.glm(f"claims ~ {right}", data).fit(1e-4)
        assert_close(results.predict(narrow), results.fittedvalues, 1e-12)


def test_widening_gives_the_shortest_decimal():
    numbers = np.random.default_rng(0).lognormal(0, 3, 2000)
    written = np.array([float(f"{number:.6g}") for number in numbers])
    np.testing.assert_array_equal(widen_floats(written.astype("f4")), written)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "i8", "u8", ">i4"])
@pytest.mark.parametrize("value_range", [1, 127, 128, 255, 40_000])
def test_integer_codes_at_the_ends_of_their_types(dtype, value_range):
    ends = np.iinfo(dtype)
    for low, high in ((ends.min, ends.min + value_range), (ends.max - value_range, ends.max)):
        chosen = np.array([max(low, ends.min), min(high, ends.max)], dtype)
        array = chosen[np.arange(3000) % 3 // 2]
        codes, values = factorize(array)
        np.testing.assert_array_equal(values[codes], array)
        np.testing.assert_array_equal(count_codes(codes, len(values))[codes[1:3]], [2000, 1000])


def test_polars_nan_and_null_are_both_missing():
    power = [None, float("nan"), *CLEAN.power[2:]]
    table = to_polars().with_columns(power=pl.Series(power))
    with pytest.raises(DataError, match=r"'power' is missing .* 2 rows"):
        build_by_formula(table)
    expected = build_by_formula(CLEAN[2:]).fit(ALPHA)
    assert_close(build_by_formula(table, missing="drop").fit(ALPHA).params, expected.params)


@pytest.mark.parametrize(
    "name",
    [
        "age band",
        "âge",
        "a-b",
        "class",
        "C",
        "Q",
        "group",
        "lasso",
        "weight",
        "Intercept",
        "2nd (%)",
    ],
)
def test_any_column_name(name):
    formula = (
        "claims ~ fused({}) + lasso(center({}), weight=2) + C(fuel) + group(region) + {}:urban"
    )
    expected = smurfpy.glm(formula.format("age", "power", "expo"), CLEAN).fit(ALPHA).fittedvalues
    for column in ("age", "power", "expo"):
        written = (f"`{name}`" if c == column else c for c in ("age", "power", "expo"))
        data = CLEAN.rename(columns={column: name})
        results = smurfpy.glm(formula.format(*written), data).fit(ALPHA)
        assert results.params.index.is_unique
        assert_close(results.predict(data), expected)


def test_brackets_in_names_and_references():
    data = CLEAN.assign(**{"age band": pd.cut(CLEAN.age - 19, [0, 5, 10, 100])})
    results = smurfpy.glm('claims ~ fused(`age band`, ref="(5, 10]")', data).fit(0.0)
    assert list(results.params.index[1:]) == ["age band[T.(0, 5]]", "age band[T.(10, 100]]"]
    as_text = data.astype({"age band": str})
    assert_close(results.predict(as_text), data.groupby("age band").claims.transform("mean"))
    grid = smurfpy.glm("claims ~ fused(`age`, `age band`)", data).fit(ALPHA)
    assert "age[T.21]:age band[T.(5, 10]]" in grid.params


@builders
def test_levels_match_by_label(build, fitted):
    new = CLEAN.assign(
        age=CLEAN.age.astype(float),
        cover=CLEAN.cover.cat.reorder_categories(["high", "low", "medium"]),
        region=pd.Categorical(CLEAN.region, ["west", "moon", "süd", "north", "east"]),
    )
    assert_close(
        build(CLEAN.astype({"age": "category"})).fit(ALPHA).predict(new), fitted.fittedvalues
    )


@pytest.mark.parametrize("rows", [slice(5, 6), slice(0), slice(300, None)])
@pytest.mark.parametrize(
    "right",
    [
        "fused(age, cover) + fused(power, bins=4) + lasso(fuel, urban) + ridge(region)",
        "trend(power) + bs(age, df=4) + fuel:expo + np.log(expo) + I(region == 'east')",
    ],
)
def test_a_slice_predicts_as_in_the_whole(right, rows):
    results = smurfpy.glm(f"claims ~ {right}", CLEAN, Poisson(), exposure="expo").fit(ALPHA)
    for new in (CLEAN[rows], to_polars()[rows], to_arrow()[rows]):
        assert_close(results.predict(new), results.fittedvalues[rows], 1e-12)


def test_one_row_as_a_dict(fitted):
    assert_close(fitted.predict(CLEAN.iloc[5].to_dict()), fitted.fittedvalues[5:6], 1e-12)


def test_binomial_responses():
    data, family = CLEAN.assign(any=CLEAN.claims > 0, none=4 - CLEAN.age % 3), Binomial()
    before, X = dict(vars(family)), sm.add_constant(data[["power"]])
    for left, y in (("any", data["any"] * 1), ("claims + none", data[["claims", "none"]])):
        expected = sm.GLM(y, X, Binomial()).fit().params
        assert_close(smurfpy.glm(f"{left} ~ power", data, family).fit().params, expected)
        assert_close(smurfpy.GLM(y, data[["power"]], None, family).fit().params, expected)
    assert vars(family) == before


@pytest.mark.parametrize(("scale", "shift"), [(1e9, 0), (1e-9, 0), (1, 1e9), (1e-9, 2e-6)])
@pytest.mark.parametrize("kind", [None, "lasso", "group", "ridge", "trend", "fused"])
def test_the_scale_and_origin_of_a_column_change_nothing(kind, scale, shift):
    def fit(power):
        X = np.column_stack([power, CLEAN.age])
        return smurfpy.GLM(CLEAN.claims, X, [kind, "fused"], Poisson()).fit(ALPHA).predict(X)

    assert_close(fit(CLEAN.power * scale + shift), fit(CLEAN.power))


@pytest.mark.parametrize("kind", ["", "lasso", "group", "ridge", "fused"])
@pytest.mark.parametrize("value", [0.1, "same"])
def test_a_constant_column_has_no_effect(kind, value):
    path = smurfpy.glm(f"claims ~ fused(age) + {kind}(c)", CLEAN.assign(c=value), Poisson()).path(4)
    expected = smurfpy.glm("claims ~ fused(age)", CLEAN, Poisson()).path(4)
    for index in range(4):
        params = path[index].params
        assert not params.filter(regex="^c").any()
        assert_close(params[expected[index].params.index], expected[index].params)


def test_a_level_absent_from_a_training_fold_is_scored_from_the_band_below():
    held_out = (CLEAN.age == 24).to_numpy()
    data = CLEAN.assign(rare=held_out * 1.0)  # constant within the training rows
    model = smurfpy.glm("claims ~ fused(age) + lasso(rare)", data, Gaussian())
    selection = model.fit("holdout", holdout=held_out, alphas=[1e-9], measure="mse").selection
    below = CLEAN.claims[CLEAN.age == 23].mean()
    assert_close(
        np.ravel(selection.scores)[0], ((CLEAN.claims[held_out] - below) ** 2).mean(), 1e-5
    )


@builders
@pytest.mark.parametrize("role", ["exposure", "var_weights", "freq_weights"])
def test_rows_of_no_weight_are_ignored_and_counted(build, role):
    weights = np.where(np.arange(400) < 13, 0.0, 1.0)
    data = replace_values(replace_values(CLEAN, "claims", slice(13), 0), "region", [0], "nowhere")
    actual = build(data, **{role: weights}).fit(ALPHA)
    expected = build(data[13:], **{role: weights[13:]}).fit(ALPHA)
    assert_close(actual.params, expected.params)
    assert_close([actual.llf, actual.aic, actual.nobs], [expected.llf, expected.aic, 387])
    assert any(
        "13" in line and "gnored" in line for line in actual.summary().as_text().splitlines()
    )


@builders
@pytest.mark.parametrize("family", [Poisson(), Tweedie(var_power=1.5)])
def test_zeros_and_rates_give_finite_criteria(build, family):
    rates = CLEAN.assign(claims=CLEAN.claims / CLEAN.expo)
    results = build(rates, family, exposure=None, var_weights="expo").fit("aic", alphas=5)
    assert np.isfinite([results.llf, results.aic, results.bic, results.gcv]).all()
    assert np.isfinite(results.selection.scores).all()


@builders
def test_statistics_use_exposure_and_weights(build):
    w, y, held_out = 1.0 + np.arange(400) % 3, CLEAN.claims.to_numpy(), np.arange(400) % 4 == 0
    model = build(CLEAN, var_weights=w)
    results = model.fit(ALPHA)
    mean, family = results.fittedvalues.to_numpy(), Poisson()
    null = CLEAN.expo * (w @ y) / (w @ CLEAN.expo)
    assert_close(results.null_deviance, family.deviance(y, null, w))
    assert_close(results.resid_pearson, (y - mean) * np.sqrt(w / mean))
    assert_close(results.aic, 2 * results.edf - 2 * family.loglike(y, mean, w))
    scored = build(CLEAN[~held_out], var_weights=w[~held_out]).fit(ALPHA).predict(CLEAN[held_out])
    selection = model.fit("holdout", holdout=held_out, alphas=[ALPHA]).selection
    assert_close(
        np.ravel(selection.scores)[0],
        family.deviance(y[held_out], scored, w[held_out]) / w[held_out].sum(),
    )


@needs_shared
def test_the_swedish_motorcycles_as_they_are():
    data = read_dataset("se_motorcycle.parquet")
    formula = "ClaimNb ~ fused(OwnerAge) + fused(VehAge) + fused(Area) + group(RiskClass, Gender)"
    impossible = data.index[(data.Exposure == 0) & (data.ClaimNb > 0)]
    with pytest.raises(DataError, match=f"4 rows .*index {', '.join(map(str, impossible))}"):
        smurfpy.glm(formula, data, Poisson(), exposure="Exposure")
    actual, expected = (
        smurfpy.glm(formula, rows, Poisson(), exposure="Exposure").fit(1e-4)
        for rows in (data.drop(impossible), data[data.Exposure > 0])
    )
    assert_close(actual.params, expected.params, 1e-12)
    assert_close([actual.llf, actual.aic], [expected.llf, expected.aic], 1e-12)
    assert actual._state.settings.ignored_rows == 2070
    assert (actual.fittedvalues == 0).sum() == 2070
