"""Saved results load with the same values."""

import copy
import datetime
import enum
import json
import math
import os
import pickle
import stat
import sys

import numpy as np
import pandas as pd
import pytest
from numpy import sqrt
from pandas.testing import assert_frame_equal, assert_series_equal
from scipy import sparse

import smurfpy
from smurfpy import StorageError, links
from smurfpy.serialization.fits import STATISTIC_KEYS
from tests.random_cases import draw_random_case

ROADS = [("central", "city"), ("city", "port"), ("port", "coast"), ("coast", "east")]
ROADS += [("east", "north"), ("north", "islands")]
LOADINGS = {"basic": 1.0, "extended": 1.5, "full": 2.5}
SERIES, EDGES, SHIFT = pd.Series(LOADINGS), np.array([0, 30, 50, np.inf]), np.float32(0.1)
START, SOUTH = pd.Timestamp("2020-01-01"), {"port", "coast"}
assert math and sqrt  # formulas use them


@pytest.fixture(scope="module")
def data():
    frame = smurfpy.datasets.motor_portfolio(2500, seed=2)
    rng = np.random.default_rng(0)
    start = START + pd.to_timedelta(rng.integers(700, size=len(frame)), "D")
    return frame.assign(
        x=rng.normal(size=len(frame)),
        size=rng.gamma(3.0, size=len(frame)) + 0.1,
        band=pd.cut(frame.age, [0, 25.5, 50, np.inf]),
        young=frame.age < 30,
        start=start,
        quarter=pd.Categorical(start.to_period("Q")),
        month=pd.Categorical(start.to_period("M").to_timestamp().tz_localize("Europe/Paris")),
        gappy=frame.cover.mask(rng.random(len(frame)) < 0.1),
        odd=frame.cover.map({"basic": "=1+1", "extended": "Zürich \U0001f697", "full": "nan"}),
        mixed=frame.cover.map({"basic": (1, 2), "extended": b"a", "full": datetime.date.min}),
        **{"a b": frame.power},
    )


def fit_frequency(terms, data, alpha=2e-3, **options):
    formula, family = f"claims ~ {terms}", smurfpy.Poisson()
    variables = globals() | options.pop("variables", {})
    model = smurfpy.glm(formula, data, family, exposure="exposure", variables=variables, **options)
    return model.fit(alpha)


def round_trip(results, tmp_path, **options):
    results.save(tmp_path / "model.json")
    return smurfpy.load(tmp_path / "model.json", **options)


def assert_same(loaded, fitted, data, **inputs):
    assert type(loaded) is type(fitted)
    for actual, original in ((loaded, fitted), (loaded.refit, fitted.refit)):
        assert_series_equal(actual.params, original.params, check_exact=True)
        expected = original.predict(data, **inputs)
        assert_series_equal(actual.predict(data, **inputs), expected, check_exact=True)
        assert_frame_equal(actual.clusters, original.clusters, check_exact=True)
        assert actual.summary().as_text() == original.summary().as_text()
        assert (actual.convergence, repr(actual)) == (original.convergence, repr(original))
        for name in STATISTIC_KEYS:
            np.testing.assert_equal(getattr(actual, name), getattr(original, name))
        assert not actual._state.coefficients.flags.writeable
        if original._state.specification.family.has_log_link:
            assert_frame_equal(actual.tariff().table, original.tariff().table, check_exact=True)
    assert_frame_equal(loaded.refit.cov_params(), fitted.refit.cov_params(), check_exact=True)


@pytest.mark.parametrize(
    "terms",
    [
        "1",
        "fused(age) + fused(region) + lasso(fuel, x) + group(cover) + ridge(colour) + trend(power)",
        "fused(region, graph=ROADS, ref='port') + fused(x) + fused(age, monotone='decreasing')",
        "fused(age, bins=4) + fused(power, bins=3) + fused(age, power, bins=(4, 3))",
        "fused(cover, lasso=0.5, group=0.2, weight=2) + lasso(x, ridge=1) + fused(young)",
        "group(x, size, age, power, sizes=2)",
        "cover * x + C(fuel, Sum) + colour:young + lasso(`a b`)",
        "0 + fuel + fused(band) + lasso(odd)",
        "fused(quarter) + lasso(month) + group(mixed)",
        "group(bs(age, df=4)) + poly(x, 2) + lasso(cr(power, df=3, constraints='center'))",
        "scale(age) + lasso(center(bs(power, df=4)), poly(x, 2, raw=True), standardize(size))",
        "np.log(power) + sqrt(age) + I(x**2 / math.pi - x.mean()) + lasso(I(abs(x - SHIFT)))",
        "cover.map(LOADINGS) + lasso(I(cover.map(SERIES) * x)) + region.isin(SOUTH)",
        "fused(pd.cut(age, EDGES)) + C(region.str[0].str.upper()) + np.minimum(power, 90)",
        "I((start - START).dt.days) + fused(start.dt.month) + np.where((age > 40) & young, 0, x)",
    ],
)
def test_every_kind_of_term_round_trips(terms, data, tmp_path):
    fitted = fit_frequency(terms, data)
    loaded = round_trip(fitted, tmp_path)
    assert_same(loaded, fitted, data)
    loaded.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == (tmp_path / "model.json").read_text()


@pytest.mark.parametrize(
    "response, family",
    [
        ("size", None),
        ("np.log(size)", smurfpy.Gaussian()),
        ("size", smurfpy.Gamma()),
        ("size", smurfpy.Gamma(links.Power(-0.5), check_link=False)),
        ("size", smurfpy.InverseGaussian(links.Log())),
        ("amount", smurfpy.Tweedie(var_power=1.4, eql=True)),
        ("claims", smurfpy.NegativeBinomial(alpha=0.7)),
        ("claims", smurfpy.NegativeBinomial(links.NegativeBinomial(0.7), alpha=0.7)),
        ("I(claims > 0)", smurfpy.Binomial(links.CLogLog())),
        ("claims + bonus_malus", smurfpy.Binomial(links.Probit())),
    ],
)
def test_every_family_round_trips(response, family, data, tmp_path):
    model = smurfpy.glm(f"{response} ~ fused(region) + x", data, family, var_weights="exposure")
    fitted = model.fit(1e-3)
    assert_same(round_trip(fitted, tmp_path), fitted, data)


@pytest.mark.parametrize("rule", ["cv1se", "bic"])
def test_a_refit_round_trips_with_its_penalised_fit_and_selection(rule, data, tmp_path):
    fitted = fit_frequency("fused(gappy) + fused(age)", data, rule, missing="level", unseen="nan")
    loaded = round_trip(fitted.refit, tmp_path)
    assert isinstance(loaded, smurfpy.RefitResults) and loaded.penalised.refit is loaded
    assert_same(loaded.penalised, fitted, data.assign(gappy=data.gappy.replace("full", "new")))
    assert_frame_equal(loaded.selection.table, fitted.selection.table, check_exact=True)


def test_bands_without_claims_keep_their_ties(data, tmp_path):
    quiet = data.assign(claims=data.claims.mask(data.region == "east", 0))
    fitted = fit_frequency("fused(region)", quiet, 1e-4)
    assert fitted.refit._state.reestimation.estimate.tied
    assert_same(round_trip(fitted, tmp_path), fitted, quiet)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_an_array_model_round_trips_and_asks_for_its_offset(form, data, tmp_path):
    X, offset = form(data[["x", "age", "power"]].to_numpy()), data.exposure.to_numpy()
    fitted = smurfpy.GLM(data["size"].to_numpy(), X, ["lasso", "lasso", "fused"], offset=offset)
    fitted = fitted.fit(0.01)
    loaded = round_trip(fitted, tmp_path)
    assert_same(loaded, fitted, X, offset=offset)
    with pytest.raises(smurfpy.DataError, match="offset"):
        loaded.predict(X)


@pytest.mark.parametrize(
    "labels",
    [
        lambda d: d.odd,
        lambda d: d.odd.astype("string[pyarrow]"),
        lambda d: d.band,
        lambda d: d.young,
        lambda d: d.mixed,
        lambda d: d.start.dt.year.astype("UInt16"),
        lambda d: d.month.astype(d.month.cat.categories.dtype),
        lambda d: pd.Categorical(d.cover, ["full", "unused", "basic", "extended"], ordered=True),
    ],
)
def test_a_discriminant_round_trips_with_its_labels(labels, data, tmp_path):
    rows = data[:200].assign(label=lambda d: labels(d))
    fitted = smurfpy.sda("label ~ lasso(np.log(age), x, region) + size", rows).fit(0.01)
    assert_same_discriminant(round_trip(fitted, tmp_path), fitted, rows)


def test_every_kind_of_discriminant_round_trips_and_pickles(data, tmp_path):
    X, y = np.random.default_rng(0).normal(size=(30, 40)), np.arange(30) % 3
    X[:, 0] += 2 * y
    for fitted in (
        smurfpy.SDA(y, X).fit(alphas=4),
        smurfpy.SDA(y, X).fit(alpha=9.0),
        smurfpy.SDA(y, X, ordinal=True).fit(max_features=3),
        smurfpy.SDA(y, X, ordinal=True).fit(alpha=9.0),
        smurfpy.SZVD(y, X).fit(),
    ):
        assert_same_discriminant(round_trip(fitted, tmp_path), fitted, X)
        assert_same_discriminant(pickle.loads(pickle.dumps(fitted)), fitted, X)


def assert_same_discriminant(loaded, fitted, rows):
    assert loaded.predict(rows).tolist() == fitted.predict(rows).tolist()
    assert loaded.classes.dtype.kind == fitted.classes.dtype.kind
    assert isinstance(loaded.classes, type(fitted.classes))
    for read in (lambda r: r.params, lambda r: r.transform(rows), lambda r: r.predict_proba(rows)):
        np.testing.assert_array_equal(read(loaded), read(fitted))
    assert loaded.summary().as_text() == fitted.summary().as_text()


def test_the_file_is_strict_json_that_does_not_grow_with_the_rows(data, tmp_path):
    sizes = []
    for copies in (1, 8):
        rows = pd.concat([data.assign(name="A. Driver")] * copies)
        fit_frequency("fused(band) + lasso(x)", rows).save(tmp_path / "model.json")
        text = (tmp_path / "model.json").read_text()
        json.loads(text, parse_constant=pytest.fail)
        assert "Driver" not in text
        sizes.append(len(text))
    assert sizes[1] < 1.1 * sizes[0]


def test_what_needs_the_rows_says_so(data, tmp_path):
    fitted = fit_frequency("fused(age)", data)
    fitted.save(tmp_path / "model.json", refit=False)
    loaded = smurfpy.load(tmp_path / "model.json")
    assert "refit" not in vars(fitted) and loaded.model is None
    assert_series_equal(round_trip(loaded, tmp_path).params, fitted.params)
    for name in ("fittedvalues", "resid_deviance", "refit"):
        with pytest.raises(smurfpy.InputError, match="rows"):
            getattr(loaded, name)


def test_a_large_refit_is_saved_only_on_request(data, tmp_path, monkeypatch):
    monkeypatch.setattr("smurfpy.estimation.fit_state.MAX_REFIT_CORE_SIZE", 3)
    fitted = fit_frequency("ridge(region) + ridge(colour)", data)
    assert round_trip(fitted, tmp_path).tariff(refit=False).table.shape[0] >= 6
    assert "refit" not in vars(fitted)
    fitted.save(tmp_path / "whole.json", refit=True)
    assert_same(smurfpy.load(tmp_path / "whole.json"), fitted, data)


def test_a_refused_refit_does_not_stop_a_save(data, tmp_path, monkeypatch):
    def raise_error(*arguments):
        raise smurfpy.DataError("The refit's means overflow")

    monkeypatch.setattr(sys.modules["smurfpy.estimation.fit_state"], "reestimate", raise_error)
    fitted = fit_frequency("fused(region)", data)
    assert_series_equal(round_trip(fitted, tmp_path).params, fitted.params)
    with pytest.raises(smurfpy.DataError, match="overflow"):
        fitted.save(tmp_path / "model.json", refit=True)


@pytest.mark.filterwarnings("ignore::smurfpy.SmurfWarning")
def test_random_fits_round_trip_even_if_degenerate(tmp_path):
    saved = 0
    for case in map(draw_random_case, range(30)):
        try:
            fitted = case.fit()
        except smurfpy.SmurfError:
            continue
        loaded, saved = round_trip(fitted, tmp_path), saved + 1
        assert loaded.summary().as_text() == fitted.summary().as_text()
        assert loaded.refit.summary().as_text() == fitted.refit.summary().as_text()
    assert saved > 15


def test_your_own_function_is_asked_for(data, tmp_path):
    def log(values):  # it must not be mistaken for the listed one
        return np.minimum(values, 60)

    fitted = fit_frequency("fused(log(age))", data, variables={"log": log})
    with pytest.raises(StorageError, match=r"your own 'log'.*functions=\{'log': \.\.\.\}"):
        round_trip(fitted, tmp_path)
    with pytest.raises(smurfpy.InputError, match="dict from"):
        round_trip(fitted, tmp_path, functions=[log])
    assert_same(round_trip(fitted, tmp_path, functions={"log": log}), fitted, data)


def test_your_own_link_is_asked_for(data, tmp_path):
    class CustomLink(links.Log):
        pass

    fitted = smurfpy.glm("size ~ fused(cover)", data, smurfpy.Gamma(CustomLink())).fit(1e-3)
    with pytest.raises(StorageError, match="your own 'link'"):
        round_trip(fitted, tmp_path)
    assert_same(round_trip(fitted, tmp_path, functions={"link": CustomLink()}), fitted, data)


class Cover(enum.Enum):
    basic, extended, full = range(3)


@pytest.mark.parametrize(
    "terms, cause",
    [
        ("age.apply(np.log)", r"\.apply"),
        ("np.sinc(x)", "np.sinc"),
        ("I(x * len(os.sep))", "module 'os'"),
        ("lasso(kind)", "type Cover"),
    ],
)
def test_what_could_not_be_loaded_is_not_written(terms, cause, data, tmp_path):
    fitted = fit_frequency(terms, data.assign(kind=[Cover[name] for name in data.cover]))
    (tmp_path / "model.json").write_text("earlier")
    with pytest.raises(StorageError, match=f"cannot be saved.*{cause}"):
        fitted.save(tmp_path / "model.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_failed_write_leaves_the_old_file_alone(data, tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError("No space left on device")

    fitted = fit_frequency("x", data)
    (tmp_path / "model.json").write_text("earlier")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        fitted.save(tmp_path / "model.json")
    with pytest.raises(FileNotFoundError, match="no directory"):
        fitted.save(tmp_path / "absent" / "model.json")
    with pytest.raises(StorageError, match="not a regular file"):
        fitted.save(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.skipif(os.name != "posix", reason="links and modes")
def test_saving_keeps_a_link_and_a_private_mode(data, tmp_path):
    target, link = tmp_path / "2025.json", tmp_path / "current.json"
    target.touch(0o600)
    link.symlink_to(target)
    fit_frequency("x", data).save(str(link))
    assert link.is_symlink() and stat.S_IMODE(target.stat().st_mode) == 0o600
    assert list(smurfpy.load(target).params.index) == ["Intercept", "x"]


@pytest.mark.parametrize("clone", [lambda thing: pickle.loads(pickle.dumps(thing)), copy.deepcopy])
def test_models_and_results_pickle(clone, data, tmp_path):
    terms = "fused(age) + fused(region, graph=ROADS) + group(bs(x, df=4)) + np.log(power)"
    fitted = fit_frequency(terms, data, "bic")
    assert_same(clone(fitted), fitted, data)
    assert_same(clone(fitted.refit), fitted.refit, data)
    assert_same(clone(round_trip(fitted, tmp_path)), fitted, data)
    assert_series_equal(clone(fitted).resid_pearson, fitted.resid_pearson)
    assert_series_equal(clone(fitted.model).fit("bic").params, fitted.params)
    path = fitted.model.path(3)
    assert_frame_equal(clone(path).params, path.params)
