"""The scikit-learn estimators."""

import importlib
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context, datasets, discriminant_analysis, linear_model, metrics
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    PredefinedSplit,
    cross_val_score,
    cross_validate,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import smurfpy
from smurfpy import Poisson, links
from smurfpy.sklearn import GLMClassifier, GLMRegressor, SparseDiscriminantAnalysis

TERMS = "fused(age) + fused(region) + lasso(fuel)"
ESTIMATORS = [
    GLMRegressor(),
    GLMRegressor("lasso(.)", Poisson(), 0.01),
    GLMClassifier(alpha=0.01),
    SparseDiscriminantAnalysis(alpha=0.01),
]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda e: type(e).__name__)
def test_scikit_learn_estimator_checks(estimator):
    estimator_checks.check_estimator(estimator, on_skip=None)
    if not getattr(estimator, "formula", None):
        name = type(estimator).__name__
        estimator_checks.check_dataframe_column_names_consistency(name, estimator)


@pytest.mark.parametrize("weights", [None, "counts", "fractions"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csc_matrix])
def test_alpha_and_sample_weight_mean_what_they_do_in_lasso(weights, form):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 6))
    y, counts = X[:, 0] - X[:, 1] + rng.normal(size=80), rng.integers(4, size=80)
    weights = {None: None, "counts": counts, "fractions": counts / counts.sum()}[weights]
    estimator_fit = GLMRegressor(alpha=0.1, standardize=False).fit(form(X), y, weights)
    reference_fit = linear_model.Lasso(0.1, tol=1e-13).fit(X, y, weights)
    assert_allclose(
        [estimator_fit.intercept_, *estimator_fit.coef_],
        [reference_fit.intercept_, *reference_fit.coef_],
        atol=1e-7,
    )
    assert_allclose(
        estimator_fit.score(form(X), y, weights), reference_fit.score(X, y, weights), rtol=1e-7
    )
    chosen = GLMRegressor(alpha="bic").fit(X, y, weights)
    assert_allclose(GLMRegressor(alpha=chosen.alpha_).fit(X, y, weights).coef_, chosen.coef_, 1e-6)


@pytest.mark.parametrize("refit", [False, True])
def test_a_formula_gives_the_fit_of_glm(portfolio, refit):
    fitted = smurfpy.glm(f"claims ~ {TERMS}", portfolio, Poisson(), exposure="exposure").fit(1e-3)
    expected = (fitted.refit if refit else fitted).predict(portfolio)
    X, y = portfolio.drop(columns="claims"), portfolio.claims
    for formula, rows in ((TERMS, X), (f"~ {TERMS}", pl.from_pandas(X)), (f"claims ~ {TERMS}", X)):
        estimator = GLMRegressor(formula, Poisson(), 1e-3, exposure="exposure", refit=refit)
        actual = estimator.fit(rows, y).predict(X[["fuel", "exposure", "region", "age"]])
        assert_allclose(actual, expected, rtol=1e-12)
    assert list(estimator.feature_names_in_) == list(X)
    rates = y / X.exposure, actual / X.exposure
    explained = metrics.d2_tweedie_score(*rates, sample_weight=X.exposure, power=1)
    assert_allclose(estimator.score(X, y), explained)


def test_rates_weighted_by_exposure_have_the_errors_of_counts(portfolio):
    counts = GLMRegressor("fuel + age", Poisson(), exposure="exposure")
    rates, exposure = GLMRegressor("fuel + age", Poisson()), portfolio.exposure
    counts.fit(portfolio, portfolio.claims)
    rates.fit(portfolio, portfolio.claims / exposure, exposure)
    assert_allclose(rates.results_.bse, counts.results_.bse, rtol=1e-7)


@pytest.mark.parametrize("left", ["`a~b`", "Q('a~b')"])
def test_the_response_is_y_and_its_column_stays_out_of_a_dot(portfolio, left):
    X = portfolio[["age", "power"]].assign(**{"a~b": portfolio.claims})
    estimator = GLMRegressor(f"{left} ~ lasso(.)", alpha=0, fit_intercept=False).fit(X, 2 * X.age)
    assert list(estimator.results_.params.index) == ["age", "power"]
    assert_allclose([estimator.intercept_, *estimator.coef_], [0, 2, 0, 0], atol=1e-9)


def test_searches_and_pipelines(portfolio):
    roads = {"central": ["city", "east", "north"], "port": ["city", "coast"]}
    estimator = GLMRegressor(
        "fused(age) + fused(region, graph=roads)",
        Poisson(),
        exposure="exposure",
        variables={"roads": roads},
        cv=GroupKFold(3),
    )
    search = GridSearchCV(estimator, {"alpha": [1.0, 1e-3]}, cv=KFold(3), error_score="raise")
    assert search.fit(portfolio, portfolio.claims).best_params_ == {"alpha": 1e-3}
    estimator.fit(portfolio, portfolio.claims, groups=portfolio.power)
    assert estimator.results_.selection.fold_scores.shape[1] == 3
    X, y = portfolio[["age", "bonus_malus", "power"]], portfolio.claims > 0
    estimator_fit, reference_fit = (
        cross_val_score(make_pipeline(StandardScaler(), last), X, y, scoring="neg_log_loss")
        for last in (
            GLMClassifier("x0 + x1 + x2"),
            linear_model.LogisticRegression(alpha=0, tol=1e-10, solver="newton-cholesky"),
        )
    )
    assert_allclose(estimator_fit, reference_fit, rtol=1e-7)


def test_a_classifier_keeps_labels_and_agrees_with_itself_under_a_skew_link(portfolio):
    noisy = portfolio.age + np.random.default_rng(0).normal(0, 9, len(portfolio))
    y = np.where(noisy < 40, "young", "old")
    estimator = GLMClassifier("age + fuel", smurfpy.Binomial(links.CLogLog())).fit(portfolio, y)
    most_probable = estimator.classes_[estimator.predict_proba(portfolio).argmax(axis=1)]
    assert_array_equal(estimator.predict(portfolio), most_probable)
    assert estimator.score(portfolio, y) > 0.75 and estimator.coef_.shape == (1, portfolio.shape[1])
    estimator.set_params(unseen="nan").fit(portfolio, y)
    with pytest.raises(smurfpy.DataError, match=r"cannot label .* NaN scores"):
        estimator.predict(portfolio.assign(fuel="hydrogen"))


def test_an_unpenalised_discriminant_is_lda():
    X, y = datasets.load_iris(return_X_y=True, as_frame=True)
    y = np.array(["c", "a", "b"])[y]
    estimator_fit = SparseDiscriminantAnalysis(0.0, 0.0).set_output(transform="pandas").fit(X, y)
    reference_fit = discriminant_analysis.LinearDiscriminantAnalysis().fit(X, y)
    assert_array_equal(estimator_fit.predict(X), reference_fit.predict(X))
    assert list(estimator_fit.transform(X)) == list(estimator_fit.get_feature_names_out())
    assert_allclose(estimator_fit.transform(X), (X - X.mean()) @ estimator_fit.coef_.T, atol=1e-12)


def test_a_discriminant_takes_a_formula_and_the_order_of_its_classes(portfolio):
    names = ["young", "middle", "old"]
    data = portfolio[:600].assign(stage=lambda d: pd.cut(d.age, [0, 30, 50, 99], labels=names))
    formula = "stage ~ lasso(np.log(age), fuel) + power"
    fitted = smurfpy.sda(formula, data, ordinal=True).fit()
    estimator = SparseDiscriminantAnalysis(formula=formula, ordinal=True).fit(data, data.stage)
    assert list(estimator.classes_) == sorted(names) and estimator.alpha_ == fitted.alpha
    assert_array_equal(estimator.predict(data), fitted.predict(data))
    assert_allclose(estimator.predict_proba(data), fitted.predict_proba(data)[sorted(names)])


def test_invalid_parameters_are_named(portfolio):
    with pytest.raises(smurfpy.InputError, match="name columns of X"):
        GLMRegressor("age", Poisson(), exposure=portfolio.exposure).fit(portfolio, portfolio.claims)
    with pytest.raises(smurfpy.InputError, match="Binomial"):
        GLMClassifier("age", Poisson()).fit(portfolio, portfolio.fuel)


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.delitem(sys.modules, "smurfpy.sklearn")
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(ImportError, match=r"pip install.*\[sklearn\]"):
        importlib.import_module("smurfpy.sklearn")


@pytest.mark.parametrize("left", ["np.log(amount)", "I(amount / claims)", "claims + amount"])
def test_a_left_side_that_computes_is_rejected(portfolio, left):
    with pytest.raises(smurfpy.InputError, match="left side cannot compute"):
        GLMRegressor(f"{left} ~ age").fit(portfolio, portfolio.amount)


@pytest.mark.parametrize("penalties", [{(0, 2): "lasso"}, {("c", "a"): "group"}, "lasso"])
def test_coefficients_follow_the_columns(penalties):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 4)), columns=list("abco"))
    y = X @ [1.0, 2.0, 3.0, 1.0]
    estimator = GLMRegressor(penalties=penalties, alpha=0, offset="o").fit(X, y)
    assert_allclose(estimator.coef_, [1, 2, 3, 0], atol=1e-7)


@pytest.mark.parametrize("kind", [GLMClassifier, SparseDiscriminantAnalysis])
@pytest.mark.parametrize("formula", [None, "lasso(.)"])
def test_a_column_of_folds_is_no_feature(portfolio, kind, formula):
    X, y, labels = portfolio[["age", "power"]], portfolio.claims > 0, portfolio.index % 3
    actual = kind(formula=formula, cv="fold").fit(X.assign(fold=labels), y)
    expected = kind(formula=formula, cv=PredefinedSplit(labels)).fit(X, y)
    assert_allclose(actual.predict_proba(X.assign(fold=9)), expected.predict_proba(X))


def test_a_missing_response_is_dropped_on_request(portfolio):
    X, y = portfolio[["age"]], portfolio.amount.mask(portfolio.index < 50)
    actual = GLMRegressor(alpha=0, missing="drop").fit(X, y)
    assert_allclose(actual.coef_, GLMRegressor(alpha=0).fit(X[50:], y[50:]).coef_)
    with pytest.raises(ValueError, match="NaN"):
        GLMRegressor(alpha=0).fit(X, y)


def test_a_polars_enum_orders_the_classes(portfolio):
    X, y = portfolio[["age", "power"]], pd.qcut(portfolio.age, 3, ["low", "mid", "high"])
    estimator = SparseDiscriminantAnalysis(1e-4, ordinal=True)
    expected = estimator.fit(X, y).predict(X)
    inputs = pl.Series(y.tolist(), dtype=pl.Enum(["low", "mid", "high"]))
    assert_array_equal(estimator.fit(X, inputs).predict(X), expected)


def test_an_array_may_hold_the_folds(portfolio):
    X = np.column_stack([portfolio.index % 3, portfolio.age, portfolio.power])
    expected = GLMRegressor(cv=PredefinedSplit(X[:, 0])).fit(X[:, 1:], portfolio.claims)
    actual = GLMRegressor(cv="x0").fit(X, portfolio.claims)
    assert_allclose(actual.predict(X), expected.predict(X[:, 1:]))


@pytest.fixture
def make_signal_data():
    """Only column b has an effect on y. The policy number leaks y."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(300, 3)), columns=["a", "b", "c"])
    y = 3 * X["b"] + rng.normal(size=300)
    return X.assign(policy=(y.rank() - 1) // 3), y


@pytest.mark.parametrize("kind", [GLMRegressor, GLMClassifier, SparseDiscriminantAnalysis])
@pytest.mark.parametrize("formula", ["lasso(b, c, a)", "lasso(c) + b", "lasso(a, I(2 * b))"])
def test_coefficients_follow_the_columns_of_x(make_signal_data, kind, formula):
    X, y = make_signal_data
    estimator = kind(formula=formula, alpha=1e-3)
    selector = SelectFromModel(estimator, max_features=1).fit(
        X, y if kind is GLMRegressor else y > 0
    )
    assert selector.get_feature_names_out().tolist() == ["b"]
    assert selector.estimator_.coef_.shape[-1] == 4
    assert not selector.estimator_.coef_[..., 3].any()


@pytest.mark.parametrize("kind", [GLMRegressor, GLMClassifier, SparseDiscriminantAnalysis])
def test_a_factor_has_its_largest_coefficient(make_signal_data, kind):
    X, y = make_signal_data
    X = X[["b", "c"]].assign(b=pd.cut(X["b"], [-9, -1, 1, 9], labels=list("xyz")).astype(str))
    estimator = kind(alpha=1e-3).fit(X, y if kind is GLMRegressor else y > 0)
    params = estimator.results_.params.squeeze()
    levels = params[params.index.str.startswith("b[")]
    assert_array_equal(estimator.coef_.ravel(), [levels[levels.abs().idxmax()], params["c"]])


def test_recursive_elimination_with_bare_and_penalised_columns(make_signal_data):
    X, y = make_signal_data
    selector = RFE(GLMRegressor("lasso(.) + x0", alpha=1e-3), n_features_to_select=2)
    assert selector.fit(X[["b", "a", "c"]].to_numpy(), y).support_[0]


@pytest.mark.parametrize("kind", [GLMRegressor, GLMClassifier, SparseDiscriminantAnalysis])
@pytest.mark.parametrize(
    ("formula", "is_array"), [(None, False), (None, True), ("lasso(.)", False)]
)
def test_a_column_of_groups_is_no_feature(make_signal_data, kind, formula, is_array):
    X, y = make_signal_data
    y, features = y if kind is GLMRegressor else y > 0, X.drop(columns="policy")
    expected = kind(formula=formula).fit(features, y, groups=X["policy"])
    X, name = (X.to_numpy(), "x3") if is_array else (X, "policy")
    actual = kind(formula=formula).fit(X, y, groups=name)
    assert_allclose(actual.coef_[..., :3], expected.coef_)
    assert not actual.coef_[..., 3].any()
    assert_allclose(actual.predict(X), expected.predict(features))


def test_a_fold_column_stays_out_of_a_dot_beside_a_similar_name(make_signal_data):
    X, y = make_signal_data
    X = X.rename(columns={"a": "fold size"}).assign(fold=X.pop("policy") // 34)
    estimator = GLMRegressor("lasso(.) + `fold size`", cv="fold").fit(X, y)
    assert "fold" not in estimator.results_.params


@pytest.mark.parametrize("kind", [GLMRegressor, GLMClassifier])
@pytest.mark.parametrize("alpha", [0.02, "cv", "bic"])
def test_integer_weights_equal_repeated_rows(make_signal_data, kind, alpha):
    X, y = make_signal_data
    X = X.assign(fold=np.arange(300) % 3).drop(columns="policy")
    y, weights = (
        y if kind is GLMRegressor else y > 0,
        np.random.default_rng(1).integers(4, size=300),
    )
    rows = X.index.repeat(weights)
    weighted = kind(alpha=alpha, cv="fold").fit(X, y, weights.astype(float))
    repeated = kind(alpha=alpha, cv="fold").fit(X.loc[rows], y.loc[rows])
    assert weighted.alpha_ == pytest.approx(repeated.alpha_, rel=1e-9)
    assert_allclose(weighted.coef_, repeated.coef_, atol=1e-7)


@pytest.mark.parametrize("weights", [-1, 0, np.ones(299), np.ones((300, 2))])
def test_invalid_sample_weights_are_rejected(make_signal_data, weights):
    with pytest.raises(smurfpy.DataError, match="sample_weight"):
        GLMRegressor(alpha=0.1).fit(*make_signal_data, weights)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_missing_values_in_arrays_are_dropped(convert):
    X = np.random.default_rng(0).normal(size=(60, 3))
    y, X[4, 1] = X[:, 0] + X[:, 2], np.nan
    fitted = GLMRegressor(alpha=0.1, missing="drop", unseen="nan").fit(convert(X), y)
    complete = GLMRegressor(alpha=0.1).fit(np.delete(X, 4, axis=0), np.delete(y, 4))
    assert_allclose(fitted.coef_, complete.coef_, atol=1e-7)
    assert np.flatnonzero(np.isnan(fitted.predict(convert(X)))).tolist() == [4]
    with pytest.raises(smurfpy.DataError, match="missing"):
        fitted.set_params(unseen="raise").fit(convert(X), y).predict(convert(X))


def test_metadata_routing_passes_groups_to_the_inner_folds():
    generator, groups = np.random.default_rng(0), np.arange(120) // 4
    X = generator.normal(size=(120, 3))
    y = X[:, 0] + generator.normal(size=120)
    options = {"cv": GroupKFold(2), "return_estimator": True, "return_indices": True}
    with config_context(enable_metadata_routing=True):
        scores = cross_validate(GLMRegressor(), X, y, params={"groups": groups}, **options)
    train = scores["indices"]["train"][0]
    expected = GLMRegressor().fit(X[train], y[train], groups=groups[train])
    pd.testing.assert_frame_equal(
        scores["estimator"][0].results_.selection.table, expected.results_.selection.table
    )
