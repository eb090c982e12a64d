"""Inputs that stop with a message that names the cause, and the options that let them pass."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import smurfpy
from smurfpy import Binomial, Gamma, Gaussian, Poisson, links, term
from smurfpy.exceptions import ConvergenceWarning, DataError, DataWarning, InputError
from tests.input_data import (
    ALPHA,
    build_by_columns,
    build_by_formula,
    replace_values,
    simulate_clean_frame,
)

CLEAN = simulate_clean_frame()
builders = pytest.mark.parametrize("build", [build_by_formula, build_by_columns])
GAPS = [(column, None) for column in CLEAN] + [(c, np.inf) for c in ("age", "power", "expo")]


@pytest.fixture(scope="module", params=["formula", "columns", "tariff"])
def predict(request):
    results = (build_by_columns if request.param == "columns" else build_by_formula)(CLEAN).fit(
        ALPHA
    )
    return (results.tariff() if request.param == "tariff" else results).predict


@pytest.fixture(scope="module", params=["results", "tariff"])
def validate(request):
    results = build_by_formula(CLEAN).fit(ALPHA)
    return (results.tariff() if request.param == "tariff" else results).validate


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-9)


@builders
@pytest.mark.parametrize(("column", "value"), GAPS)
def test_a_missing_value_at_fit(build, column, value):
    data = replace_values(CLEAN, column, [3, 8], value)
    with pytest.raises(
        DataError, match=rf"'{column}' is missing.* 2 rows \(index 3, 8\).*\"drop\""
    ):
        build(data)
    results = build(data, missing="drop").fit(ALPHA)
    expected = build(CLEAN.drop([3, 8])).fit(ALPHA)
    pd.testing.assert_series_equal(results.fittedvalues, expected.fittedvalues)


@builders
def test_drop_takes_one_mask_over_all_inputs(build):
    data = replace_values(replace_values(CLEAN, "fuel", [0, 1], None), "claims", [1, 2], None)
    weights = np.ma.masked_array(1 + np.arange(400) % 2, np.arange(400) == 3)
    offset = np.where(np.arange(400) == 4, -np.inf, 0.1)
    repeated = data.set_axis(np.zeros(400, int))
    results = build(repeated, freq_weights=weights, offset=offset, missing="drop").fit(ALPHA)
    expected = build(CLEAN[5:], freq_weights=weights.data[5:], offset=offset[5:]).fit(ALPHA)
    assert_close(results.params, expected.params)
    assert any(
        "5" in line and "ropped" in line for line in results.summary().as_text().splitlines()
    )


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_a_missing_value_in_an_array(form):
    X = CLEAN[["age", "power"]].to_numpy(float, copy=True)
    X[2, 1] = np.nan
    with pytest.raises(DataError, match=r"'x1' is missing.* 1 row \(index 2\)"):
        smurfpy.GLM(CLEAN.claims, form(X), "lasso")
    results = smurfpy.GLM(CLEAN.claims, form(X), "lasso", missing="drop").fit(ALPHA)
    expected = smurfpy.GLM(CLEAN.claims.drop(2), np.delete(X, 2, 0), "lasso").fit(ALPHA)
    assert_close(results.params, expected.params)
    assert results.predict(form(X[:4]), unseen="nan").isna().tolist() == [0, 0, 1, 0]


def test_infinite_failures_are_missing():
    data = replace_values(CLEAN, "age", [0], np.inf)
    with pytest.raises(DataError, match=r"'claims \+ age' is missing"):
        smurfpy.glm("claims + age ~ power", data, Binomial())


@pytest.mark.parametrize("right", ["I(power > 50)", "bs(power, df=4)", "fused(np.log(power))"])
def test_an_expression_never_hides_a_missing_value(right):
    data = replace_values(CLEAN, "power", [1], None)
    with pytest.raises(DataError, match="'power' is missing"):
        smurfpy.glm(f"claims ~ {right}", data)
    results = smurfpy.glm(f"claims ~ {right}", data, missing="drop").fit(ALPHA)
    assert results.predict(data[:3], unseen="nan").isna().tolist() == [0, 1, 0]


def test_an_expression_with_no_value_is_not_dropped():
    with pytest.raises(DataError, match=r"np.log\(age - 20\).* correct the expression"):
        smurfpy.glm("claims ~ np.log(age - 20)", CLEAN, missing="drop")


@pytest.mark.parametrize("column", ["age", "cover", "region"])
def test_missing_as_a_level(column):
    data = replace_values(CLEAN, column, slice(40), None)
    model = smurfpy.glm(f"claims ~ fused({column})", data, missing="level")
    results = model.fit(0.0)
    assert results.params.index[-1] == f"{column}[T.Missing]"
    assert_close(results.predict(data[:1]), CLEAN.claims[:40].mean())
    joined = model.penalty_weights.query("second == 'Missing'")["first"].tolist()
    assert column == "region" or joined == [data[column].mode()[0]]


def test_only_factors_get_a_missing_level():
    with pytest.raises(DataError, match="'power' is missing"):
        build_by_formula(replace_values(CLEAN, "power", [0], None), missing="level")


@pytest.mark.parametrize(("column", "value"), [gap for gap in GAPS if gap[0] != "claims"])
def test_a_missing_value_at_predict(predict, column, value):
    new = replace_values(CLEAN[:4], column, [1], value)
    with pytest.raises(DataError, match=rf"'{column}' is missing.* 1 row \(index 1\).*unseen="):
        predict(new)
    assert_close(predict(new, unseen="nan"), predict(CLEAN[:4]).mask(new.index == 1))


@pytest.mark.parametrize(
    ("column", "value", "reference"),
    [("region", "North", "east"), ("cover", "top", "low"), ("age", None, 20)],
)
def test_an_unseen_level_at_predict(predict, column, value, reference):
    new = replace_values(CLEAN[:4], column, [1], value)
    with pytest.raises(DataError, match=rf"'{column}' .*{value or 'missing'}.* 1 row"):
        predict(new)
    assert predict(new, unseen="nan").isna().tolist() == [0, 1, 0, 0]
    assert_close(
        predict(new, unseen="reference"), predict(replace_values(CLEAN[:4], column, [1], reference))
    )


def test_an_unseen_level_of_a_factor_with_no_reference(predict):
    new = replace_values(CLEAN[:4], "fuel", [1], 1)
    with pytest.raises(DataError, match=r"'fuel' .*1.* 1 row"):
        predict(new)
    assert predict(new, unseen="nan").isna().tolist() == [0, 1, 0, 0]
    coefficient = build_by_formula(CLEAN).fit(ALPHA).params["fuel[gas]"]
    expected = predict(replace_values(CLEAN[:4], "fuel", [1], "gas")) / np.exp(
        [0, coefficient, 0, 0]
    )
    assert_close(predict(new, unseen="reference"), expected)


def test_a_number_has_no_reference(predict):
    with pytest.raises(DataError, match="'power' is missing"):
        predict(replace_values(CLEAN, "power", [0], None), unseen="reference")


def test_the_model_sets_the_default_of_unseen():
    results, new = build_by_formula(CLEAN, unseen="nan").fit(ALPHA), CLEAN[:1].assign(region="moon")
    assert results.predict(new).isna().all()
    with pytest.raises(DataError, match="'moon'"):
        results.predict(new, unseen="raise")


def test_a_value_far_outside_the_training_range_warns(predict):
    new = replace_values(CLEAN, "age", [0], 60).infer_objects()
    with pytest.warns(DataWarning, match=r"20 to 31, in 1 row: 60\."):
        assert_close(predict(new), predict(replace_values(CLEAN, "age", [0], 31)))


def test_new_data_without_the_exposure(predict):
    with pytest.raises(DataError, match=r"no exposure.*'expo'.*which=.rate"):
        predict(CLEAN.drop(columns="expo"))
    assert_close(predict(CLEAN.drop(columns="expo"), "rate"), predict(CLEAN) / CLEAN.expo)
    with pytest.raises(DataError, match="negative in 1 row"):
        predict(replace_values(CLEAN, "expo", [0], -1))


@builders
@pytest.mark.parametrize("role", ["exposure", "offset"])
def test_training_arrays_are_never_reused(build, role):
    results = build(CLEAN, **{role: CLEAN.expo.to_numpy()}).fit(ALPHA)
    with pytest.raises(DataError, match=f"Pass {role}="):
        results.predict(CLEAN)
    assert_close(results.predict(CLEAN, **{role: "expo"}), results.fittedvalues)


AS_TEXT = {
    "decimal commas": CLEAN.power.astype(str).str.replace(".", ","),
    "thousands": CLEAN.age.map("1 2{}".format),
    "n/a": replace_values(CLEAN, "power", [7], "n/a").power,
    "few values": CLEAN.urban.map({True: "1", False: "n/a"}),
    "currency": CLEAN.power.map("€ {}".format),
    "categorical": CLEAN.power.astype(str).astype("category"),
}


@pytest.mark.parametrize("form", AS_TEXT)
@pytest.mark.parametrize("kind", ["lasso", "group", "fused", "ridge", "trend", ""])
def test_numbers_read_as_text(kind, form):
    data = CLEAN[["claims"]].assign(x=AS_TEXT[form])
    with pytest.raises(DataError, match=r"'x' .*text.*Convert it"):
        smurfpy.glm(f"claims ~ {kind}(x)", data)
    with pytest.raises(DataError, match=r"'x' .*text.*Convert it"):
        smurfpy.GLM("claims", data, kind or None)


def test_numbers_as_text_are_labels_inside_c():
    actual, expected = (
        smurfpy.glm("claims ~ lasso(C(age))", data).fit(ALPHA)
        for data in (CLEAN.astype({"age": str}), CLEAN)
    )
    pd.testing.assert_series_equal(actual.params, expected.params)


@pytest.mark.parametrize("column", ["age", "power", "expo"])
def test_numbers_as_text_at_predict(predict, column):
    with pytest.raises(DataError, match=f"'{column}' must hold numbers.*'1,5'"):
        predict(replace_values(CLEAN, column, [0], "1,5"), unseen="reference")


@builders
@pytest.mark.parametrize("spelling", ["Süd ", "su\u0308d", "s\u200büd"])
def test_similar_levels_are_rejected(build, spelling):
    with pytest.raises(DataError, match=r"'region' has .* C\(region\)") as caught:
        build(replace_values(CLEAN, "region", [0], spelling))
    assert all(repr(level) in str(caught.value) for level in (spelling, "süd"))


@builders
def test_a_blank_level_warns(build):
    with pytest.warns(DataWarning, match="'region' has a blank level, ' '") as caught:
        build(replace_values(CLEAN, "region", [0], " "))
    assert caught[0].filename.endswith("input_data.py")


@pytest.mark.parametrize(
    ("call", "nearest"),
    [
        (lambda: smurfpy.glm("claims ~ fused(agee)", CLEAN), "'age'"),
        (lambda: smurfpy.glm("Claims ~ age", CLEAN), "'claims'"),
        (lambda: smurfpy.glm("claims ~ np.log(powr)", CLEAN), "'power'"),
        (lambda: smurfpy.glm("claims ~ fuse(age)", CLEAN), "'fused'"),
        (lambda: smurfpy.glm("claims ~ fused(age, bin=3)", CLEAN), "'bins'"),
        (lambda: smurfpy.glm("claims ~ fused(fuel, ref='Gas')", CLEAN), "'gas'"),
        (lambda: smurfpy.glm("claims ~ fused(age, monotone='increase')", CLEAN), "'increasing'"),
        (lambda: smurfpy.GLM("claims", CLEAN, "laso"), "'lasso'"),
        (lambda: smurfpy.GLM("claims", CLEAN, {"agee": "fused"}), "'age'"),
        (lambda: smurfpy.GLM("claims", CLEAN, term("fused", 0, bin=3)), "'bins'"),
        (lambda: build_by_formula(CLEAN, exposure="expos"), "'expo'"),
        (lambda: build_by_formula(CLEAN, missing="dropp"), "'drop'"),
        (lambda: build_by_columns(CLEAN, unseen="NaN"), "'nan'"),
        (lambda: build_by_columns(CLEAN, ofset="expo"), "'offset'"),
        (lambda: build_by_formula(CLEAN, weights="expo"), "var_weights"),
        (lambda: build_by_formula(CLEAN, Poisson), r"Poisson\(\)"),
        (lambda: build_by_formula(CLEAN).fit(ALPHA).predict(CLEAN, "rates"), "'rate'"),
        (
            lambda: build_by_formula(CLEAN).fit(ALPHA).predict(CLEAN.rename(columns=str.upper)),
            "'AGE'",
        ),
    ],
)
def test_a_misspelling_gets_the_nearest_right_one(call, nearest):
    with pytest.raises(InputError, match=nearest):
        call()


@builders
@pytest.mark.parametrize("role", ["exposure", "offset", "var_weights", "freq_weights"])
def test_a_series_on_another_index(build, role):
    with pytest.raises(DataError, match=f"index of {role} differs.*pass an array"):
        build(CLEAN, **{role: CLEAN.expo.sort_values()})
    with pytest.raises(DataError, match=f"{role} has 399 rows"):
        build(CLEAN, **{role: np.ones(399)})


def test_a_series_on_another_index_at_predict(predict):
    with pytest.raises(DataError, match="index of exposure differs"):
        predict(CLEAN, exposure=CLEAN.expo.sort_values())


def test_series_beside_an_array_must_share_an_index():
    with pytest.raises(DataError, match="index of offset differs from that of claims"):
        smurfpy.GLM(CLEAN.claims, CLEAN[["age"]].to_numpy(), offset=CLEAN.expo.sort_values())


@builders
@pytest.mark.parametrize(
    ("column", "value", "options", "message"),
    [
        ("claims", -1, {}, r"2 rows \(values -1; index 5, 6\). Poisson needs responses 0 or more"),
        ("expo", -1, {}, "exposure 'expo' is negative in 2 rows"),
        ("w", -2, {"var_weights": "w"}, "var_weights 'w' is negative in 2 rows"),
        ("w", -2, {"freq_weights": "w"}, "freq_weights 'w' is negative in 2 rows"),
        ("expo", 0, {}, "exposure 'expo' is 0, in 2 rows .*index 5, 6"),
        ("claims", 0, {"family": Gamma(links.Log())}, "2 rows .*above 0"),
        ("claims", 2, {"family": Binomial(), "exposure": None}, "2 rows .*from 0 to 1"),
        ("claims", "yes", {}, "response 'claims' must hold numbers, but 2 rows .*'yes'"),
    ],
)
def test_impossible_values(build, column, value, options, message):
    data = replace_values(CLEAN.assign(claims=0.5, w=1), column, [5, 6], value)
    with pytest.raises(DataError, match=message):
        build(data, **options)


@builders
def test_data_with_nothing_to_fit(build):
    with pytest.raises(DataError, match="is 0 in all 400 rows"):
        build(CLEAN.assign(claims=0))
    with pytest.raises(DataError, match="No row is left"):
        build(CLEAN[:0])


@builders
def test_freq_weights_that_leave_no_freedom(build):
    with pytest.raises(DataError, match="use var_weights"):
        build(CLEAN, freq_weights=np.full(400, 1 / 400)).fit(ALPHA)


def test_collinear_and_separating_bare_columns():
    data = CLEAN.assign(double=2 * CLEAN.power + 1, any=CLEAN.claims > 0)
    for build in (
        lambda y, columns, family: smurfpy.glm(f"{y} ~ {' + '.join(columns)}", data, family),
        lambda y, columns, family: smurfpy.GLM(data[y], data[columns], None, family),
    ):
        with pytest.raises(DataError, match=r"collinear.*power.*double"):
            build("claims", ["power", "double"], Poisson()).fit()
        with pytest.warns(ConvergenceWarning, match=r"separate.*claims"):
            assert not build("any", ["claims"], Binomial()).fit().converged


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("lasso(age):power", r"fused\(a, b\)"),
        ("fused(age) * fuel", r"fused\(a, b\)"),
        ("fused(age:power)", r"fused\(a, b\)"),
        ("I(2 * lasso(age))", "a separate term"),
        ("power + lasso(power)", r"Keep only lasso\(power\)"),
        ("C(age) + fused(age)", "Keep only"),
        ("fused(start)", r"\.dt\.year"),
        ("start", r"\.dt\.year"),
        ("lasso(day)", r"\.dt\.year"),
        ("lasso(written)", "dates stored as text.*to_datetime"),
    ],
)
def test_terms_that_cannot_be_meant(right, message):
    start = pd.Series(pd.date_range("2020", periods=400))
    data = CLEAN.assign(start=start, day=start.dt.date, written=start.dt.strftime("%d/%m/%Y"))
    with pytest.raises(InputError, match=message):
        smurfpy.glm(f"claims ~ {right}", data)


def make_adjacency(pairs):
    frame = pd.DataFrame(0, ["east", "north", "süd", "west"], ["west", "east", "north", "süd"])
    for first, second in pairs:
        frame.loc[first, second] = 1
    return frame


PAIRS = [("east", "north"), ("north", "west"), ("west", "süd")]


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (PAIRS[:2], "lacks 1 level of the data: 'süd'"),
        (PAIRS[::2], r"1 island .*\['süd', 'west'\]"),
        (make_adjacency(PAIRS), r"not symmetric, at \('east', 'north'\)"),
        ([1, 2, 3], "list of pairs"),
    ],
)
def test_a_faulty_graph(graph, message):
    with pytest.raises(DataError, match=message):
        smurfpy.glm("claims ~ fused(region, graph=graph)", CLEAN)
    with pytest.raises(DataError, match=message):
        smurfpy.GLM(CLEAN.claims, CLEAN[["region"]], term("fused", 0, graph=graph))


def test_every_form_of_graph():
    both_ways = PAIRS + [pair[::-1] for pair in PAIRS]
    for graph in (pd.DataFrame(both_ways), {a: [b] for a, b in PAIRS}, make_adjacency(both_ways)):
        model = smurfpy.glm("claims ~ fused(region, graph=g)", CLEAN, variables={"g": graph})
        edges = model.penalty_weights[["first", "second"]].to_numpy()
        assert sorted(map(sorted, edges)) == sorted(map(sorted, PAIRS))


@builders
def test_exposure_needs_the_log_link(build):
    with pytest.raises(InputError, match=r"offset=.*var_weights="):
        build(CLEAN, Gaussian())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (CLEAN.iloc[0], r"iloc\[\[i\]\]"),
        (pd.concat([CLEAN, CLEAN.age], axis=1), "more than one column named 'age'"),
        (CLEAN.assign(region=[[1]] * 400), "'region' holds lists"),
        (CLEAN.assign(power=1j), "'power' holds complex"),
        (dict(CLEAN.items()) | {"age": CLEAN.age[::-1]}, "different indexes"),
    ],
)
def test_data_that_are_not_a_table_of_values(data, message):
    with pytest.raises(DataError, match=message):
        build_by_formula(data)


@pytest.mark.parametrize(("column", "value"), [*GAPS, ("region", "moon")])
def test_validation_never_drops_a_row_unasked(validate, column, value):
    data = replace_values(CLEAN, column, [3, 8], value)
    with pytest.raises(DataError, match=rf"'{column}' .* 2 rows \(index 3, 8\)"):
        validate(data)
    assert_close(validate(data, unseen="nan").deviance, validate(CLEAN.drop([3, 8])).deviance)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (CLEAN.drop(columns="expo"), {}, "no exposure"),
        (CLEAN.drop(columns="claims"), {}, "no column 'claims'"),
        (replace_values(CLEAN, "claims", [0], -1), {}, "0 or more"),
        (replace_values(CLEAN, "claims", [0], "1,0"), {}, "must hold numbers"),
        (replace_values(CLEAN, "expo", [0], -1), {}, "negative in 1 row"),
        (replace_values(CLEAN.assign(claims=1), "expo", [0], 0), {}, "zero exposure"),
        (CLEAN, {"exposure": CLEAN.expo[::-1]}, "index of exposure differs"),
        (CLEAN, {"response": CLEAN.claims[::-1]}, "index of response differs"),
        (CLEAN, {"exposur": "expo"}, "Did you mean 'exposure'"),
    ],
)
def test_validation_checks_its_input(validate, data, options, message):
    with pytest.raises(InputError, match=message):
        validate(data, **options)
