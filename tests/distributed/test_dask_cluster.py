"""Fits on a cluster of two worker processes, which these tests start on loopback."""

import gc
import itertools
import os
import signal
import time

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client

import smurfpy
from smurfpy.distributed.cluster import Cluster
from smurfpy.estimation.problem import Problem
from tests.benchmarks.cluster import loopback_cluster
from tests.distributed.comparisons import FREQUENCY, assert_same_fit

FORMULA = "claims ~ fused(age, bins=6) + fused(region) + lasso(fuel) + center(power)"


@pytest.fixture(scope="module")
def client():
    with loopback_cluster(workers=2) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def data(_portfolio, tmp_path_factory):
    """The rows in memory, and as ten Parquet files with different regions, one of them empty."""
    frame = _portfolio.sort_values("region", ignore_index=True)
    frame["fold"] = np.arange(len(frame)) % 2
    directory = tmp_path_factory.mktemp("policies")
    for number, start in enumerate(range(0, 9000, 900)):
        frame[start : start + 900].to_parquet(directory / f"{number}.parquet", index=True)
    return frame, dd.read_parquet(directory)


def get_stored_keys(client):
    return {key for keys in client.has_what().values() for key in keys}


def wait_for_keys(client, others, max_count):
    """Releases reach the scheduler a little after their futures have gone."""
    for _ in range(200):
        if len(keys := get_stored_keys(client) - others) <= max_count:
            break
        time.sleep(0.05)
    return keys


def test_a_search_from_several_threads_equals_that_in_memory(client, data):
    frame, lazy = data
    model, search = smurfpy.glm(FORMULA, lazy, **FREQUENCY), {"folds": "fold", "alphas": [1e-3]}
    expected = smurfpy.glm(FORMULA, frame, **FREQUENCY).fit(**search)
    actual = model.fit(threads=3, **search)
    assert_same_fit(actual, expected)
    pd.testing.assert_frame_equal(actual.selection.table, expected.selection.table, rtol=1e-9)
    pd.testing.assert_series_equal(actual.refit.bse, expected.refit.bse, rtol=1e-9)
    pd.testing.assert_series_equal(actual.predict(lazy).compute(), expected.predict(frame))
    pd.testing.assert_series_equal(actual.resid_pearson.compute(), expected.resid_pearson)


def test_derived_rows_are_released(client, data):
    gc.collect()
    others = get_stored_keys(client)
    model = smurfpy.glm("claims ~ fused(region)", data[1], **FREQUENCY)
    model.fit("holdout", alphas=[1e-3])
    kept = 2 * len(model.sample.source.partitions)  # the encoded rows and their loss
    assert 0 < len(wait_for_keys(client, others, kept)) <= kept
    del model
    assert not wait_for_keys(client, others, 0)


def test_a_gram_matrix_is_summed_on_the_workers(client, data):
    model = smurfpy.glm(FORMULA, data[1], **FREQUENCY)
    assert model._training.problem.column_statistics.total  # which takes a round of its own
    before, gram, after = (
        model.sample.traffic,
        model._training.problem.structure,
        model.sample.traffic,
    )
    expected = smurfpy.glm(FORMULA, data[0], **FREQUENCY)._training.problem.structure
    np.testing.assert_allclose(gram.matrix, expected.matrix, rtol=1e-9, atol=1e-6)
    assert after.rounds - before.rounds == 1
    assert after.received - before.received < 2 * gram.matrix.nbytes


def test_results_outlive_their_client(client, data, tmp_path):
    frame, lazy = data
    expected = smurfpy.glm(FORMULA, frame, **FREQUENCY).fit(1e-3)
    with Client(client.cluster):
        model = smurfpy.glm(FORMULA, lazy, **FREQUENCY)
        actual, on_path = model.fit(1e-3), model.path([1e-3])[0]
    for results, reference in [
        (actual, expected),
        (on_path, expected),
        (actual.refit, expected.refit),
    ]:
        assert_same_fit(results, reference)
        assert results.summary().tables[1].data == reference.summary().tables[1].data
        assert results.aic == pytest.approx(reference.aic, rel=1e-9)
    pd.testing.assert_frame_equal(actual.tariff().table, expected.tariff().table, rtol=1e-7)
    actual.save(tmp_path / "fit.json")
    loaded = smurfpy.load(tmp_path / "fit.json")
    pd.testing.assert_series_equal(loaded.refit.bse, expected.refit.bse, rtol=1e-9)
    pd.testing.assert_series_equal(actual.fittedvalues.compute(), expected.fittedvalues)
    for call in (model.fit, actual.stability, lambda: model.fit(folds="fold")):
        with pytest.raises(smurfpy.InputError, match=r"Dask client .* is closed"):
            call()


def test_a_prefetched_refit_warns_only_when_it_is_read(client, data, monkeypatch):
    monkeypatch.setattr(Problem, "has_diverged", lambda problem, b: True)
    model = smurfpy.glm("claims ~ fused(region)", data[1], **FREQUENCY)
    with pytest.warns(smurfpy.ConvergenceWarning) as caught:
        results = model.fit(1e-3)
    assert [str(warning.message)[:15] for warning in caught] == ["At alpha=0.001 "]
    with pytest.warns(smurfpy.ConvergenceWarning, match="At alpha=0 "):
        assert results.refit.penalised is results


def test_a_fit_survives_the_death_of_a_worker(client, data, monkeypatch):
    frame, lazy = data
    model = smurfpy.glm(FORMULA, lazy, **FREQUENCY)
    rounds, fetch, lost = itertools.count(), Cluster.fetch, []
    processes = client.run(os.getpid)

    def fetch_as_a_worker_dies(cluster, held):
        if next(rounds) == 12:
            address, keys = max(client.has_what().items(), key=lambda pair: len(pair[1]))
            lost.extend(keys)
            os.kill(processes[address], signal.SIGTERM)
        return fetch(cluster, held)

    monkeypatch.setattr(Cluster, "fetch", fetch_as_a_worker_dies)
    actual = model.fit(1e-3)
    assert any("encode" in str(key) for key in lost)
    assert set(processes) - set(client.nthreads())
    assert_same_fit(actual, smurfpy.glm(FORMULA, frame, **FREQUENCY).fit(1e-3))
