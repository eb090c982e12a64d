"""Terms are saved from their fields, and a refit's covariance in factored form."""

import json
import subprocess
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import pytest

import smurfpy
from smurfpy.arrays import Floats
from smurfpy.design.terms import KINDS, TERM_TYPES
from smurfpy.design.terms.lasso import LassoTerm


@pytest.fixture
def saved_term(tmp_path):
    """The path and the fit of a model with a term from outside the package."""

    @dataclass(frozen=True, eq=False)
    class NotedTerm(LassoTerm):
        kind = "noted"
        side: Literal["left", "right"] = "left"
        bounds: tuple[float, float] | None = None
        matrix: Floats | None = field(default=None, metadata={"key": "basis", "ndim": 2})

        @classmethod
        def fit_encoding(cls, *arguments):
            term = super().fit_encoding(*arguments)
            return replace(term, side="right", bounds=(0.0, 1.5), matrix=np.eye(2))

    data = smurfpy.datasets.motor_portfolio(300)
    fitted = smurfpy.glm("claims ~ noted(age)", data).fit(1e-3)
    fitted.save(tmp_path / "model.json")
    yield tmp_path / "model.json", fitted
    TERM_TYPES.pop("noted", None)
    KINDS.pop("noted")


def load_term(path, edit=None):
    if edit:
        document = json.loads(path.read_text())
        edit(document["results"]["specification"]["design"]["terms"][0])
        path.write_text(json.dumps(document))
    return smurfpy.load(path)._state.specification.design.terms[0]


def test_an_external_term_is_saved_under_its_pinned_keys(saved_term):
    path, fitted = saved_term
    term = load_term(path)
    assert (term.kind, term.side, term.bounds) == ("noted", "right", (0.0, 1.5))
    assert term.matrix.tolist() == [[1, 0], [0, 1]]
    assert '"basis":' in path.read_text() and '"matrix":' not in path.read_text()
    assert smurfpy.load(path).params.equals(fitted.params)


def test_a_file_may_lack_only_fields_with_defaults(saved_term):
    path, _ = saved_term
    assert load_term(path, lambda term: term.pop("side")).side == "left"
    with pytest.raises(smurfpy.StorageError, match=r"required.*label"):
        load_term(path, lambda term: term.pop("label"))


@pytest.mark.parametrize(
    "key, value",
    [("side", "up"), ("bounds", [0.0]), ("bounds", [0.0, "1"]), ("ridge", True), ("other", 1)],
)
def test_a_terms_fields_are_validated_strictly(saved_term, key, value):
    with pytest.raises(smurfpy.StorageError, match=rf"terms\.0\.noted\.{key}"):
        load_term(saved_term[0], lambda term: term.update({key: value}))


def test_an_unregistered_term_is_named(saved_term):
    del TERM_TYPES["noted"]
    with pytest.raises(smurfpy.StorageError, match="'noted' is not registered; import"):
        smurfpy.load(saved_term[0])


def test_a_refit_with_a_large_factor_is_saved_by_default(tmp_path):
    rng, level_count = np.random.default_rng(0), 3000
    data = pd.DataFrame({"zone": np.arange(4 * level_count) % level_count})
    data["x"], data["y"] = rng.normal(size=(2, len(data)))
    fitted = smurfpy.glm("y ~ ridge(C(zone)) + x", data).fit(1e-2)
    fitted.save(path := tmp_path / "model.json")
    assert smurfpy.load(path).refit.bse.equals(fitted.refit.bse)

    document = json.loads(path.read_text())
    covariance = document["results"]["refit"]["covariance"]
    assert (covariance["core"]["shape"], covariance["diagonal"]["shape"]) == ([2, 2], [3002])
    covariance["lift"]["width"] = 3
    path.write_text(json.dumps(document))
    with pytest.raises(smurfpy.StorageError, match="do not fit the shape of lift"):
        smurfpy.load(path)


def test_an_error_in_a_lazy_statistic_keeps_its_type(tmp_path, monkeypatch):
    def raise_error(statistics):
        raise smurfpy.DataError("The rows are gone")

    fitted = smurfpy.glm("claims ~ age", smurfpy.datasets.motor_portfolio(300)).fit(0.0)
    monkeypatch.setattr("smurfpy.estimation.statistics.Statistics.gcv", property(raise_error))
    with pytest.raises(smurfpy.DataError, match="rows are gone"):
        fitted.save(tmp_path / "model.json")


@pytest.mark.parametrize("value", [10**400, True, "1.0", "nan", None])
def test_a_number_is_finite_and_not_coerced(saved_term, value):
    with pytest.raises(smurfpy.StorageError, match=r"noted\.weight"):
        load_term(saved_term[0], lambda term: term.update(weight=value))


def test_pydantic_is_imported_only_to_save_or_load():
    code = (
        "import sys, smurfpy; smurfpy.load, smurfpy.SDA, smurfpy.glm\n"
        "assert not sys.modules.keys() & {'pydantic', 'pydantic_core'}"
    )
    subprocess.run([sys.executable, "-c", code], cwd=Path(smurfpy.__file__).parents[1], check=True)
