"""Fits from several threads, after fork, and where nothing can be written."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController, threadpool_limits

import smurfpy
from smurfpy.runtime import threads
from tests.input_data import build_by_formula, simulate_clean_frame

DATA = simulate_clean_frame()


def run_fits(task, model=None):
    model = model or build_by_formula(DATA)
    results = model.fit("cv", alphas=4, threads=2) if task % 4 == 0 else model.fit(task * 1e-3)
    return results.refit.predict(DATA).to_numpy()


@pytest.mark.parametrize("shared", [False, True])
def test_threads_give_the_serial_results(shared):
    model, interval = build_by_formula(DATA) if shared else None, sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            actual = list(pool.map(run_fits, range(8), [model] * 8))
    finally:
        sys.setswitchinterval(interval)
    np.testing.assert_array_equal(actual, [run_fits(task) for task in range(8)])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
def test_a_forked_child_fits_after_its_parent():
    expected = [run_fits(0), run_fits(1)]
    with multiprocessing.get_context("fork").Pool(2) as pool:
        np.testing.assert_array_equal(pool.map_async(run_fits, [0, 1]).get(120), expected)


def test_kernels_need_no_writable_directory(tmp_path):
    """Plain files stand where the caches would go, as permissions do not bind every user."""
    package = tmp_path / "smurfpy"
    shutil.copytree(
        Path(smurfpy.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    for marker in package.rglob("__init__.py"):
        (marker.parent / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    before = set(tmp_path.rglob("*"))
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA_", "XDG_"))}
    code = (
        "import smurfpy; print(smurfpy.__file__);"
        "model = smurfpy.glm('y ~ fused(x)', {'y': [1, 3, 5, 7], 'x': [0, 1, 2, 2]});"
        "print(len(model.penalty_weights))"
    )
    run = subprocess.run(
        [sys.executable, "-c", code],
        cwd=tmp_path,
        env=environment | {"HOME": str(home), "PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    location, edges = run.stdout.splitlines()
    assert Path(location).parent.samefile(package)
    assert int(edges) == 2
    assert set(tmp_path.rglob("*")) == before


KERNEL_SOURCES = {
    "constants": "FACTOR = 2.0\n",
    "inner": (
        "from constants import FACTOR\nfrom smurfpy.runtime.jit import kernel\n"
        "@kernel\ndef scale(x):\n    return FACTOR * x\n"
    ),
    "middle": (
        "import inner\nfrom smurfpy.runtime.jit import kernel\n"
        "@kernel\ndef forward(x):\n    return inner.scale(x)\n"
    ),
    "outer": (
        "from middle import forward\nfrom smurfpy.runtime.jit import summing_kernel\n"
        "@summing_kernel\ndef evaluate(x):\n    return forward(x) + 1\n"
    ),
}


def test_a_cached_kernel_follows_callees_and_constants_in_other_files(tmp_path):
    def run_with(**changes):
        for name, source in (KERNEL_SOURCES | changes).items():
            (tmp_path / f"{name}.py").write_text(source)
        code = "from outer import evaluate as f; print(f(10.0), len(f.stats.cache_hits))"
        environment = os.environ | {"PYTHONPATH": str(Path(smurfpy.__file__).parents[1])}
        command = [sys.executable, "-B", "-c", code]
        value, hits = subprocess.check_output(command, cwd=tmp_path, env=environment).split()
        return float(value), int(hits)

    assert run_with() == (21, 0)
    assert run_with(constants="FACTOR = 2.0\nUNUSED = 1\n") == (21, 1)
    assert run_with(constants="FACTOR = 3.0\n") == (31, 0)
    assert run_with(inner=KERNEL_SOURCES["inner"].replace("* x", "+ x")) == (13, 0)


def get_blas_counts():
    return {library["num_threads"] for library in threads._get_blas_libraries().info()}


@pytest.fixture
def three_blas_threads():
    """Set from a thread that then ends, so that no live thread controls OpenBLAS."""
    blas = ThreadpoolController().select(user_api="blas")
    if not blas.lib_controllers or any(map(threads._has_thread_local_limit, blas.lib_controllers)):
        pytest.skip("needs a BLAS with a process-wide thread limit")
    with ThreadPoolExecutor(1) as pool:
        limiter = pool.submit(blas.limit, limits=3).result()
    assert get_blas_counts() == {3}
    yield
    with ThreadPoolExecutor(1) as pool:
        pool.submit(limiter.restore_original_limits).result()


def hold_thread_pool(started, release):
    with threads.use_thread_pool():
        started.set()
        assert release.wait(60)
        return get_blas_counts(), threads._state.pool is not None


def test_overlapping_fits_restore_the_blas_limit(three_blas_threads):
    started, release = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        with threads.use_thread_pool():
            second = pool.submit(hold_thread_pool, started, release)
            assert started.wait(60)
        release.set()
        assert second.result() == ({1}, True)
    assert get_blas_counts() == {3}


def test_a_limit_on_another_thread_applies_after_a_fit(three_blas_threads):
    def read_under_limit():
        with threadpool_limits(2):
            return get_blas_counts()

    run_fits(1)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(read_under_limit).result() == {2}
    with threadpool_limits(2):
        run_fits(1)
        assert get_blas_counts() == {2}
    assert get_blas_counts() == {3}


def test_a_users_limit_that_ends_during_a_fit_is_not_restored(three_blas_threads):
    started, release = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        with threadpool_limits(2):
            fit = pool.submit(hold_thread_pool, started, release)
            assert started.wait(60)
        release.set()
        fit.result()
    assert get_blas_counts() == {3}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_a_child_forked_during_another_threads_fit_has_the_original_limit(three_blas_threads):
    started, release = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(hold_thread_pool, started, release)
        assert started.wait(60)
        try:
            with multiprocessing.get_context("fork").Pool(1) as children:
                assert children.apply_async(get_blas_counts).get(60) == {3}
        finally:
            release.set()
