"""Real input to the discriminant models, and what their results show."""

import pickle
from dataclasses import FrozenInstanceError, replace
from decimal import Decimal

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import smurfpy
from smurfpy import SDA, DataError, FormulaError, InputError, sda
from tests.discriminant_cases import make_omegas, simulate_classes, simulate_frame

matplotlib.use("Agg")
FORMULA = "label ~ lasso(.) + x3"


@pytest.fixture
def data():
    return simulate_frame().round(0)


def fit(data, formula=FORMULA, **options):
    return sda(formula, data, **options).fit(0.02)


@pytest.mark.parametrize(
    "convert",
    [
        lambda d: d.convert_dtypes(),
        lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
        lambda d: d.astype({"site": object, "label": object, "x0": "float32", "x1": "int16"}),
        lambda d: d.astype({"site": pd.CategoricalDtype(["none", "east", "north", "west"])}),
        lambda d: d.assign(x2=d["x2"].map(Decimal)),
        lambda d: d.set_index([np.arange(60) % 2, np.arange(60) % 3]),
        lambda d: d.set_axis(np.arange(60)[::-1] // 2),
        lambda d: {name: d[name].to_numpy() for name in d},
        pl.from_pandas,
        pa.Table.from_pandas,
    ],
)
def test_any_table_gives_the_fit_of_the_clean_frame(data, convert):
    expected, other = fit(data), convert(data)
    results = fit(other)
    pd.testing.assert_frame_equal(results.params, expected.params)
    np.testing.assert_allclose(results.predict_proba(other), expected.predict_proba(data))
    np.testing.assert_allclose(expected.predict_proba(other), expected.predict_proba(data))
    if isinstance(other, pd.DataFrame):
        assert results.predict(other).index.equals(other.index)
        assert results.transform().index.equals(other.index)


def test_a_formula_is_its_columns(data):
    results = fit(data, "label ~ lasso(x0, site) + lasso(np.abs(x1), weight=2) + C(x2 > 0) + x4")
    X = np.column_stack(
        [data["x0"], pd.get_dummies(data["site"]), data["x1"].abs(), data["x2"] > 0, data["x4"]]
    )
    expected = SDA(data["label"], X, penalized=[1, 1, 1, 1, 2, 0, 0]).fit(0.02)
    np.testing.assert_allclose(results.params, expected.params, atol=1e-9)
    np.testing.assert_allclose(results.predict_proba(data), expected.predict_proba(X), atol=1e-8)


def test_arrays_of_any_kind_agree_and_are_left_alone():
    y, X = simulate_classes(40, 12)
    X = X.round()
    expected, before = SDA(y, X).fit(0.02), X.copy()
    frozen = np.repeat(X, 2, axis=1)[:, ::2]
    frozen.flags.writeable = False
    for other in (frozen, np.asfortranarray(X), X.astype(int), sparse.csc_array(X), X.tolist()):
        results = SDA(y, other).fit(0.02)
        np.testing.assert_allclose(results.params, expected.params, atol=1e-12)
        np.testing.assert_allclose(results.transform(other), expected.transform(X), atol=1e-10)
    np.testing.assert_array_equal(X, before)


@pytest.mark.parametrize(
    "labels",
    [
        pd.Series([7, -1, 2**60 + 1]),
        pd.Series([7, -1, 3], dtype="Int64"),
        pd.Series([0.5, 1.5, 2.0]),
        pd.Series([True, False, True]),
        pd.Series(["2", "10", "1"]),
        pd.Series([1, "one", 2.5]),
        pd.Series([(1, 2), (0, 1), (3, 4)]),
        pd.Series(pd.Categorical(["z", "a", "m"], ["z", "unused", "m", "a"], ordered=True)),
        pd.Series(pd.to_datetime(["2020-01-01", "2019-01-01", "2021-06-01"])),
        pd.cut(pd.Series([1, 7, 50]), [0, 5, 10, 100]),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_come_back_as_given(labels):
    codes, X = simulate_classes(30, 6, shift=30)
    y = labels.take(codes).reset_index(drop=True).rename("y")
    results = SDA(y, X).fit(0.01)
    pd.testing.assert_series_equal(results.predict(X), y)
    assert results.predict_proba(X).idxmax(axis=1).tolist() == y.tolist()
    assert SDA(y.tolist(), X).fit(0.01).predict(X).tolist() == y.tolist()
    assert str(y[0]) in str(results.summary())
    X[0, 0] = np.nan
    actual = results.predict(X, unseen="nan")
    assert pd.isna(actual[0]) and actual[1:].tolist() == y[1:].tolist()


def test_indicator_matrices_enums_and_named_columns(data):
    X, expected = data.drop(columns="label"), fit(data, "label ~ lasso(.)")
    marks = pd.get_dummies(data["label"])
    assert SDA(marks, X).fit(0.02).predict(X).tolist() == expected.predict(data).tolist()
    assert SDA(marks.to_numpy(int), X).fit(0.02).classes.tolist() == [0, 1, 2]
    pd.testing.assert_frame_equal(SDA("label", data).fit(0.02).params, expected.params)
    enum = pl.Series("label", data["label"].tolist(), pl.Enum(["c", "a", "b"]))
    assert SDA(enum, pl.from_pandas(X), ordinal=True).fit(0.02).classes.tolist() == ["c", "a", "b"]
    with pytest.raises(DataError, match="one 1 in each row"):
        SDA(marks.to_numpy() * 0.5, X)


def test_omega_and_penalized_are_matched_by_name(data):
    X, y = data.filter(like="x"), data["label"]
    omega = pd.DataFrame(make_omegas(8)["dense"][0], X.columns, X.columns)
    mask = pd.Series(np.arange(8) > 1, X.columns)
    expected = SDA(y, X, omega.to_numpy(), mask.to_numpy()).fit(0.05, 0.01).params
    for penalized in (mask[::-1], list(X.columns[2:])):
        actual = SDA(y, X, omega.iloc[::-1, ::-1], penalized).fit(0.05, 0.01)
        pd.testing.assert_frame_equal(actual.params, expected)
    with pytest.raises(InputError, match="differs in 'x7'"):
        SDA(y, X, omega.iloc[:7, :7])
    with pytest.raises(InputError, match="Did you mean 'x1'"):
        SDA(y, X, penalized=["X1"])


def test_awkward_names_and_constant_columns(data):
    names = {"label": "class", "x0": "body mass", "x1": "lasso", "x2": "Intercept", "x4": "C"}
    odd = data.rename(columns=names).assign(same=0.1, single="only")
    results = fit(odd, "`class` ~ lasso(.) + x3")
    np.testing.assert_allclose(results.predict_proba(odd), fit(data).predict_proba(data))
    assert (results.params.loc[["same", "single[only]"]] == 0).all().all()


def test_slices_and_reordered_columns_at_predict_time(data):
    results = fit(data)
    for method in (results.predict, results.predict_proba, results.transform):
        full = pd.DataFrame(method(data))
        for rows in (slice(0, 0), slice(5, 6)):
            actual = method(data.iloc[rows, ::-1].drop(columns="label"))
            pd.testing.assert_frame_equal(pd.DataFrame(actual), full.iloc[rows])


def test_wrong_columns_at_predict_time(data):
    with pytest.raises(DataError, match="no column 'x5'"):
        fit(data).predict(data.drop(columns="x5"))
    y, X = simulate_classes(30, 6)
    with pytest.raises(DataError, match="5 columns; the model has 6"):
        SDA(y, X).fit(0.02).predict(X[:, :5])


@pytest.mark.parametrize(
    ("column", "value"), [("x0", np.nan), ("x3", np.inf), ("site", None), ("label", None)]
)
def test_missing_values_at_fit(data, column, value):
    data.loc[[4, 9], column] = value
    for table in (data, pl.from_pandas(data)):
        with pytest.raises(DataError, match=f"'{column}' is missing.* 2 rows"):
            fit(table)
        results = fit(table, missing="drop")
        pd.testing.assert_frame_equal(results.params, fit(data.drop([4, 9])).params)
    assert results.predict().index.equals(data.index.drop([4, 9]))
    assert "Dropped for missing values: 2 rows" in str(results.summary())
    folds = np.arange(60) % 3
    actual = sda(FORMULA, data, missing="drop").fit(alphas=3, folds=folds)
    expected = sda(FORMULA, data.drop([4, 9])).fit(alphas=3, folds=np.delete(folds, [4, 9]))
    pd.testing.assert_frame_equal(actual.selection.table, expected.selection.table)


def test_a_missing_level_and_unseen_values(data):
    results, new = fit(data), data.head(3).copy()
    new.loc[0, "site"], new.loc[1, "x0"] = "south", np.nan
    with pytest.raises(DataError, match="not seen in training, 'south'"):
        results.predict(new.drop(1))
    with pytest.raises(DataError, match="'x0' is missing"):
        results.predict_proba(new.drop(0))
    for actual in (results.transform(new, "nan"), fit(data, unseen="nan").predict_proba(new)):
        assert actual.isna().all(axis=1).tolist() == [True, True, False]
    expected = results.transform(new.head(1).assign(site="east")) - results.params.loc["site[east]"]
    pd.testing.assert_frame_equal(results.transform(new.head(1), "reference"), expected)
    data.loc[:5, "site"] = None
    assert "site[Missing]" in fit(data, missing="level").params.index


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda d: fit(d.assign(label="a")), DataError, "single class"),
        (lambda d: fit(d.assign(label=np.linspace(0, 1, 60))), DataError, "measurement"),
        (lambda d: fit(d.assign(x0=d["x0"].astype(str))), DataError, "numbers stored as text"),
        (lambda d: fit(d.assign(x0=pd.Timestamp("2020"))), DataError, "dates"),
        (lambda d: fit(d, "label ~ lasso(sight)"), DataError, "Did you mean 'site'"),
        (lambda d: fit(d, "label ~ fused(x0)"), FormulaError, "lasso.. and bare terms"),
        (lambda d: fit(d, "label ~ lasso(x0, ridge=1)"), FormulaError, "fit.ridge="),
        (lambda d: fit(d, "label ~ x0 + lasso(x0)"), FormulaError, "both bare"),
        (lambda d: fit(d, "label ~ lasso(x0):x1"), FormulaError, "interaction"),
        (lambda d: fit(d, "label ~ 1"), FormulaError, "no features"),
        (lambda d: fit(d, "lasso(x0)"), FormulaError, "Left of ~"),
        (lambda d: fit(d, omega=np.eye(3)), InputError, "11 features"),
        (lambda d: fit(d, omega=-np.ones(11)), InputError, "semidefinite"),
        (lambda d: fit(d, ordnal=True), InputError, "Did you mean 'ordinal'"),
        (lambda d: fit(d, window=2), InputError, "needs ordinal"),
        (lambda d: fit(d, missing="skip"), InputError, "missing='skip'"),
        (lambda d: SDA(d["label"][::-1], d[["x0"]]), DataError, "index"),
        (lambda d: SDA(d["label"].to_numpy()[1:], d[["x0"]]), DataError, "59 rows"),
        (lambda d: sda(FORMULA, d).fit(-1), InputError, "alpha must"),
        (lambda d: sda(FORMULA, d).fit("aic"), InputError, "'cv'"),
        (lambda d: sda(FORMULA, d).fit(0.1, directions=3), InputError, "at most 2"),
        (lambda d: sda(FORMULA, d).fit(0.1, max_features=3), InputError, "one of them"),
        (lambda d: sda(FORMULA, d).fit(0.1, rigde=1), InputError, "Did you mean 'ridge'"),
    ],
)
def test_bad_input_is_named(data, build, error, message):
    with pytest.raises(error, match=message):
        build(data)


def test_collinear_bare_terms_need_a_ridge(data):
    model = sda("label ~ x0 + x1 + I(x0 - x1) + x2 + lasso(x3)", data)
    assert model.fit(0.02).converged
    with pytest.raises(DataError, match=r"features 'x0', 'x1', 'I\(x0 - x1\)' are collinear"):
        model.fit(0.02, ridge=0)


def test_near_duplicate_labels_warn(data):
    data.loc[0, "label"] = "A "
    with pytest.warns(smurfpy.DataWarning, match="differ only in case"):
        fit(data)


def test_results_are_immutable_and_need_no_model(data):
    results = fit(data)
    with pytest.raises(FrozenInstanceError):
        results.alpha = 1
    with pytest.raises(ValueError, match="read-only"):
        results.objective[0] = 0
    expected = results.predict_proba(data)
    params = results.params
    params.iloc[:] = 0
    bare = pickle.loads(pickle.dumps(replace(results, model=None)))
    pd.testing.assert_frame_equal(bare.predict_proba(data), expected)
    assert str(bare.summary()) == str(results.summary())
    with pytest.raises(InputError, match="pass the data"):
        bare.predict()


def test_the_summary_leads_with_the_largest_loadings(data):
    data["label"] = data["label"].replace({"a": "<b>$a_$"})
    results = fit(data, "label ~ lasso(x0, x1, x2, x3, x4, x5)")
    sizes = results.params.mul(data.filter(like="x").std(ddof=0), axis=0).dropna()
    order = sizes.abs().max(axis=1).sort_values(ascending=False).index[: len(results.selected)]
    pd.testing.assert_frame_equal(results.loadings, sizes.loc[order])
    summary = results.summary(max_rows=2)
    assert [row[0] for row in summary.tables[2].cells] == order[:2].tolist()
    assert "<b>" not in summary.as_html() and r"\$a\_\$" in summary.as_latex()


def test_plots_draw_the_scores_and_loadings(data):
    import matplotlib.pyplot as plt

    data["label"] = data["label"].replace({"a": "$a_$"})
    model = sda(FORMULA, data)
    results = model.fit(0.02)
    for ax in (results.plot_scores(), results.plot_scores(data, "label")):
        expected = results.transform(data)[data["label"] == "b"]
        np.testing.assert_allclose(ax.collections[1].get_offsets(), expected, atol=1e-10)
    ax.figure.canvas.draw()
    bars = results.plot_loadings(max_rows=3).containers[0]
    np.testing.assert_allclose([bar.get_width() for bar in bars], results.loadings["LD1"][:3])
    single = model.fit(0.02, directions=1).plot_scores(data)
    assert sum(len(points.get_offsets()) for points in single.collections) == 60
    path = model.path(4)
    assert len(path.plot().lines) == len({name for fit in path for name in fit.selected})
    assert not sda("label ~ lasso(.)", data).fit(9).plot_loadings().patches
    plt.close("all")


@pytest.mark.parametrize("build", [smurfpy.sda, smurfpy.SDA.from_formula])
def test_a_formula_sees_its_callers_variables(portfolio, build):
    cap = 50
    results = build("fuel ~ np.minimum(age, cap)", portfolio).fit()
    assert results.transform(portfolio.assign(age=90)).equals(
        results.transform(portfolio.assign(age=cap))
    )


@pytest.mark.parametrize("option", ["groups", "folds", "holdout"])
@pytest.mark.parametrize("interface", ["label ~ lasso(.)", "label ~ . + lasso(x3)", "arrays"])
@pytest.mark.parametrize("is_text", [False, True])
def test_a_column_that_splits_the_rows_is_no_feature(data, tmp_path, option, interface, is_text):
    def build(rows):
        return SDA("label", rows) if interface == "arrays" else sda(interface, rows)

    data = data[["x0", "x1", "x2", "x3", "label"]]
    values = np.arange(len(data)) % (4 if option == "folds" else 7)
    values = (
        values < 2
        if option == "holdout"
        else np.char.add("g", values.astype(str))
        if is_text
        else values
    )
    labelled, rule = data.copy(), "holdout" if option == "holdout" else "cv"
    labelled.insert(1, "split", values)
    model = build(labelled)
    actual = model.fit(rule, alphas=3, **{option: "split"})
    expected = build(data).fit(rule, alphas=3, **{option: values})
    pd.testing.assert_frame_equal(actual.params, expected.params)
    actual.save(tmp_path / "fit.json")
    for results in (
        actual,
        smurfpy.load(tmp_path / "fit.json"),
        pickle.loads(pickle.dumps(actual)),
    ):
        pd.testing.assert_frame_equal(results.predict_proba(data), expected.predict_proba(data))
    assert any(name.startswith("split") for name in model.fit(0.02).params.index)


def test_omega_and_weights_lose_the_entries_of_a_column_of_groups(data):
    X, groups = data[["x0", "x1"]].to_numpy(), np.arange(len(data)) // 3
    omega = np.array([[2.0, 0.5, 1.0], [0.5, 9.0, 0.0], [1.0, 0.0, 3.0]])
    wide = np.insert(X, 1, groups, axis=1)
    actual = SDA(data["label"], wide, omega, [1, 5, 2]).fit(0.02, 0.1, groups="x1")
    expected = SDA(data["label"], X, omega[::2, ::2], [1, 2]).fit(0.02, 0.1)
    np.testing.assert_allclose(actual.transform(wide), expected.transform(X))


def test_a_column_of_groups_stays_if_the_formula_names_it(data):
    assert "x3" in sda(FORMULA, data).fit(0.02, groups="x3").params.index
    with pytest.raises(InputError, match="No feature is left"):
        sda("label ~ lasso(.)", data[["label", "x3"]]).fit(groups="x3")


def test_zero_variance_discriminants_drop_a_column_of_groups():
    rng, y = np.random.default_rng(0), np.arange(12) % 2
    X = rng.normal(size=(12, 20)) + y[:, None]
    wide = np.column_stack([X, np.arange(12) // 2])
    actual = smurfpy.SZVD(y, wide).fit(0, groups="x20")
    pd.testing.assert_frame_equal(actual.params, smurfpy.SZVD(y, X).fit(0).params)
    with pytest.raises(InputError, match="rotation= has 21 columns"):
        smurfpy.SZVD(y, wide, rotation=np.eye(21)).fit(0, groups="x20")
