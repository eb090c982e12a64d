"""The term of docs/architecture.md, imported from one file outside the package."""

import importlib
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import dask.dataframe as dd
import matplotlib
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import smurfpy
from smurfpy.design.factors import fit_band_factor, fit_label_factor
from smurfpy.design.requirements import Requirement, count_cells
from smurfpy.design.terms import KINDS, TERM_TYPES
from smurfpy.design.terms.lasso import LassoTerm
from smurfpy.design.terms.term import flatten_arguments
from smurfpy.distributed import encoding
from smurfpy.exceptions import FormulaError, InputError, StorageError

matplotlib.use("Agg")
PAGE = Path(__file__).resolve().parents[2] / "docs" / "architecture.md"
FORMULA = "claims ~ surcharge(x, bins=4)"
OPTIONS = {"family": smurfpy.Poisson(), "exposure": "exposure"}
ALPHA = 0.01


@pytest.fixture(autouse=True)
def register_term(tmp_path, monkeypatch):
    (source,) = re.findall(r"^```python\n(.*?)^```", PAGE.read_text("utf-8"), re.M | re.S)
    (tmp_path / "surcharge_term.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with patch.dict(KINDS), patch.dict(TERM_TYPES):
        importlib.import_module("surcharge_term")
        yield
    del sys.modules["surcharge_term"]


@pytest.fixture
def frame():
    """The second quartile of x has a lower rate than the first, so its constraint is active."""
    generator, row_count = np.random.default_rng(0), 4000
    band, exposure = np.arange(row_count) // 1000, generator.uniform(0.5, 1, row_count)
    return pd.DataFrame(
        {
            "x": np.sort(generator.lognormal(size=row_count)),
            "band": band,
            "exposure": exposure,
            "claims": generator.poisson(exposure * np.array([1.0, 0.7, 1.5, 2.0])[band]),
            "fold": generator.integers(3, size=row_count),
        }
    )


@pytest.fixture
def results(frame):
    return smurfpy.glm(FORMULA, frame, **OPTIONS).fit(ALPHA)


def test_the_fit_meets_the_optimality_conditions(frame, results):
    scores = (frame["claims"] - results.fittedvalues).groupby(frame["band"]).sum() / len(frame)
    assert results.params.iloc[1] == 0 and scores[1] < 0
    assert_allclose(scores[2:], ALPHA * (frame["band"] == 2).std(), rtol=1e-5)
    assert scores.sum() == pytest.approx(0, abs=1e-7)


def test_the_refit_equals_statsmodels(frame, results):
    columns = np.column_stack([np.ones(len(frame)), frame["band"] == 2, frame["band"] == 3])
    expected = sm.GLM(frame["claims"], columns, **OPTIONS | {"exposure": frame["exposure"]}).fit()
    assert_allclose(results.refit.params.iloc[[0, 2, 3]], expected.params, rtol=1e-6)
    assert_allclose(results.refit.bse.iloc[[0, 2, 3]], expected.bse, rtol=1e-5)


def test_cross_validation_is_the_same_on_dask(frame, monkeypatch):
    monkeypatch.setattr(encoding, "MAX_FETCHED_NUMBERS", 300)  # so the declared quantiles matter
    actual, expected = (
        smurfpy.glm(FORMULA, data, **OPTIONS).fit("cv", folds="fold", alphas=6)
        for data in (dd.from_pandas(frame, npartitions=3), frame)
    )
    assert list(expected.params > 0)[1:] == [False, True, True]
    pd.testing.assert_series_equal(actual.params, expected.params, rtol=1e-7)
    pd.testing.assert_frame_equal(actual.selection.table, expected.selection.table, rtol=1e-7)


def test_the_summary_tariff_and_plot_show_the_term(frame, results):
    assert "4 bands, none below the first" in str(results.summary())
    for fit in (results, results.refit):
        assert_allclose(fit.tariff().predict(frame), fit.predict(frame), rtol=1e-9)
    (ax,) = np.ravel(results.plot())
    assert "x" in (ax.get_title(), ax.get_title("left"), ax.get_xlabel())
    matplotlib.pyplot.close(ax.figure)


def test_saved_results_load_while_the_term_is_registered(frame, results, tmp_path):
    results.save(tmp_path / "fit.json")
    loaded = smurfpy.load(tmp_path / "fit.json")
    pd.testing.assert_series_equal(loaded.predict(frame), results.predict(frame))
    assert "4 bands, none below the first" in str(loaded.summary())
    pd.testing.assert_frame_equal(loaded.tariff().table, results.tariff().table)
    del TERM_TYPES["surcharge"]
    with pytest.raises(StorageError, match="surcharge"):
        smurfpy.load(tmp_path / "fit.json")


def test_a_kind_cannot_be_registered_twice():
    with pytest.raises(InputError, match="kind='lasso' of Duplicate already belongs"):
        type("Duplicate", (LassoTerm,), {"kind": "lasso"})
    assert KINDS["lasso"] is LassoTerm


def test_an_undeclared_statistic_is_reported_on_dask(frame, monkeypatch):
    monkeypatch.setattr(KINDS["surcharge"], "get_requirements", lambda call, evaluator: [])
    with pytest.raises(FormulaError, match=r"'x'.*get_requirements"):
        smurfpy.glm(FORMULA, dd.from_pandas(frame, npartitions=2), **OPTIONS)


@pytest.mark.parametrize("partition_count", [0, 3])
def test_cells_are_counted_over_all_rows(frame, partition_count):
    recorded = []

    @dataclass(frozen=True, eq=False)
    class CellTerm(LassoTerm):
        kind = "cells"

        @classmethod
        def get_requirements(cls, call, evaluator):
            number, label = map(evaluator.get_argument, flatten_arguments(call))
            return [Requirement(number.variable, bins=4), Requirement(label.variable, True)]

        @classmethod
        def fit_encoding(cls, call, evaluator, has_intercept):
            number, label = map(evaluator.get_argument, flatten_arguments(call))
            factors = fit_band_factor(number, evaluator, 4), fit_label_factor(label, evaluator)
            recorded.extend(count_cells(factors, evaluator))
            return super().fit_encoding(call, evaluator, has_intercept)

    frame["fold"] = np.minimum(frame["fold"], frame["band"])  # some cells are empty
    data = dd.from_pandas(frame, npartitions=partition_count) if partition_count else frame
    smurfpy.glm("claims ~ cells(x, C(fold))", data, **OPTIONS)
    expected = frame.groupby(["band", "fold"]).size()
    assert list(map(tuple, recorded[0].tolist())) == expected.index.tolist()
    assert recorded[1].tolist() == expected.tolist()


def test_the_saved_keys_of_built_in_terms_are_pinned():
    expected = {
        "bare": "multipliers spans_intercept",
        "lasso": "weight ridge coefficient_bounds",
        "ridge": "weight ridge coefficient_bounds",
        "group": "weight group_sizes",
        "trend": "weight direction",
        "fused": "weight graph edges zeros shifts lasso group direction",
    }
    for kind, keys in expected.items():
        actual = [field.key for field in TERM_TYPES[kind].get_saved_fields()]
        assert actual == ["label", "effects", *keys.split()]
