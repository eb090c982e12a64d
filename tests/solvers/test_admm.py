import tracemalloc

import numpy as np
import pytest
from scipy import sparse

from smurfpy import ConvergenceWarning, InputError
from smurfpy.solvers.admm.solver import admm
from tests.discriminant_cases import (
    compute_objective,
    compute_violation,
    make_omegas,
    solve_reference,
)
from tests.shared_data import needs_shared, read_reference


def problem(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, columns)) + 0.7 * rng.standard_normal((rows, 1))
    return X, X[:, :3] @ [2.0, -1.0, 1.0] + rng.standard_normal(rows)


@needs_shared
@pytest.mark.filterwarnings("ignore::smurfpy.ConvergenceWarning")
@pytest.mark.parametrize("run", range(4))
def test_plain_iterates_are_those_of_accsda(run):
    case = read_reference("discriminant")["admm_step"]
    supplied, expected = case["inputs"], case["accSDA"][run]
    arguments = supplied["V"], supplied["target"], supplied["lam"], supplied["gamma"]
    options = {"omega": supplied["omega_diag"], "penalized": supplied["selector"]}
    stop = dict(zip(("abs_tol", "rel_tol"), expected["tol"], strict=True))
    actual = admm(
        *arguments,
        **options,
        **stop,
        mu=supplied["mu"],
        maxiter=expected["maxits"] + 1,
        accelerate=False,
    )
    assert actual.rounds == expected["k"] + 1
    for name in "xyz":
        np.testing.assert_allclose(getattr(actual, name), expected[name], rtol=0, atol=1e-13)
    exact = admm(*arguments, **options)
    assert exact.objective == pytest.approx(case["optimum"]["objective"], abs=1e-11)


@pytest.mark.parametrize("form", make_omegas(4))
@pytest.mark.parametrize("shape", [(30, 12), (12, 30)])
def test_plain_rounds_follow_the_textbook(shape, form):
    (X, target), size, mu = problem(*shape), shape[1], 1.5
    (omega, matrix), weights = make_omegas(size)[form], np.arange(size) % 4 > 0
    A, d = 2 * (X.T @ X / len(X) + 0.1 * matrix), 2 * X.T @ target / len(X)
    start = y = np.linspace(-1, 1, size)
    z = np.zeros(size)
    for _ in range(7):
        x = np.linalg.solve(A + mu * np.eye(size), d + mu * y - z)
        y = np.sign(x + z / mu) * np.maximum(np.abs(x + z / mu) - 0.3 * weights / mu, 0)
        z = z + mu * (x - y)
    options = {"omega": omega, "penalized": weights, "accelerate": False}
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        first = admm(X, target, 0.3, 0.1, start=start, mu=mu, maxiter=3, **options)
        actual = admm(X, target, 0.3, 0.1, start=first, maxiter=4, **options)
    assert (actual.rounds, actual.converged, actual.mu) == (4, False, mu)
    np.testing.assert_allclose([actual.x, actual.y, actual.z], [x, y, z], atol=1e-12)


@pytest.mark.parametrize("accelerate", [True, False])
@pytest.mark.parametrize("form", make_omegas(4))
@pytest.mark.parametrize("shape", [(40, 15), (15, 70)])
def test_the_optimum_is_reached(shape, form, accelerate):
    (X, target), size = problem(*shape), shape[1]
    (omega, matrix), weights = make_omegas(size)[form], np.r_[0, 0, np.linspace(0.5, 2, size - 2)]
    actual = admm(X, target, 0.05, 0.3, omega=omega, penalized=weights, accelerate=accelerate)
    terms = 0.05 * weights, 0.3 * matrix
    value = compute_objective(X, target, actual.y, *terms)
    assert value == pytest.approx(solve_reference(X, target, *terms), abs=1e-9)
    assert actual.objective + np.mean(target**2) == pytest.approx(value, abs=1e-12)
    negative_gradient = 2 * X.T @ (target - X @ actual.y) / len(X) - 0.6 * matrix @ actual.y
    np.testing.assert_allclose(actual.z, negative_gradient, atol=1e-8)


@pytest.mark.parametrize("alpha", [0, 1e-6, 1e-4, 0.01, 0.5, 100])
@pytest.mark.parametrize("shape", [(50, 20), (20, 150)])
def test_singular_and_badly_scaled_lassos(shape, alpha):
    X, target = problem(*shape)
    X[:, 5], X[:, 6] = X[:, 0], 0.0
    X[:, 7:10] *= [1e-3, 30, 1e3]
    actual, size = admm(X, target, alpha), shape[1]
    assert (
        compute_violation(X, target, actual.y, np.full(size, alpha), np.zeros((size, size))) < 1e-7
    )
    assert actual.y[6] == 0


@pytest.mark.parametrize("mu", [1e-5, 1e5])
def test_balancing_mends_a_poor_mu(mu):
    X, target = problem(20, 150)
    actual = admm(X, target, 0.01, mu=mu)
    assert actual.rounds < 3000
    np.testing.assert_allclose(actual.y, admm(X, target, 0.01).y, atol=1e-9)


def test_a_start_at_the_optimum_needs_no_round():
    X, target = problem(20, 150)
    first = admm(X, target, 0.1, 0.01)
    again = admm(sparse.csr_array(X), target, 0.1, 0.01, start=first)
    assert first.rounds > 0 == again.rounds
    np.testing.assert_allclose(again.y, first.y, atol=1e-12)


def test_the_round_limit_warns_and_progress_is_printed(capsys):
    with pytest.warns(ConvergenceWarning):
        actual = admm(*problem(20, 150), 0.001, maxiter=2, verbose=True)
    assert "not converged" in repr(actual)
    assert len(capsys.readouterr().out.splitlines()) == actual.rounds == 2


@pytest.mark.parametrize("accelerate", [True, False])
@pytest.mark.parametrize("form", ["identity", "sparse", "factor"])
def test_a_wide_problem_forms_no_square(form, accelerate):
    size = 3000
    X, target = problem(10, size)
    chain = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(size, size))
    omega = {"identity": None, "sparse": chain, "factor": X[:2].T + 1}[form]
    options = {"omega": omega, "accelerate": accelerate, "rel_tol": 1e-2}
    admm(X, target, 1e-3, 1.0, **options)
    tracemalloc.start()
    admm(X, target, 1e-3, 1.0, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * size**2 / 10


INDEFINITE = np.eye(5) + 2 * (np.eye(5, k=1) + np.eye(5, k=-1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"omega": np.ones(4)}, "5 features"),
        ({"omega": np.eye(6)}, "5 features"),
        ({"omega": np.ones((2, 5))}, "5 features"),
        ({"omega": 2.0}, "5 features"),
        ({"omega": [1, 1, -1, 1, 1]}, "semidefinite"),
        ({"omega": INDEFINITE}, "semidefinite"),
        ({"omega": sparse.csr_array(INDEFINITE)}, "semidefinite"),
        ({"omega": np.triu(np.ones((5, 5)))}, "symmetric"),
        ({"omega": [1, 1, np.nan, 1, 1]}, "missing"),
        ({"omega": "identity"}, "real numbers"),
        ({"penalized": [1, 0]}, "5 entries"),
        ({"penalized": [1, 0, -1, 1, 1]}, "0 or more"),
        ({"start": np.ones(6)}, "5 entries"),
        ({"mu": 0}, "mu must"),
        ({"maxiter": 0}, "maxiter must"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(InputError, match=message):
        admm(*problem(8, 5), 0.1, 0.1, **options)
