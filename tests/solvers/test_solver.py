"""The solver's options and statuses, and what a fit leaves unchanged."""

import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import smurfpy
from smurfpy import ConvergenceWarning
from smurfpy.penalties.lasso import Lasso
from smurfpy.solvers.accelerated import Accelerator, Quadratic
from smurfpy.solvers.solver_state import Status
from tests.by_hand import simulate_policies

D = simulate_policies()
FORMULA = "count ~ fused(age) + fused(zone) + lasso(x) + group(u, fuel)"
ALPHA = 0.01
methods = pytest.mark.parametrize("method", ["newton", "fista"])


@pytest.fixture
def model():
    return smurfpy.glm(FORMULA, D, smurfpy.Poisson(), exposure="e")


@methods
def test_a_converged_fit_reports_its_convergence(model, method, capsys):
    results = model.fit(ALPHA, method=method)
    convergence, history = results.convergence, results.convergence.history
    assert (results.converged, convergence.status, convergence.message) == (True, 0, "converged")
    assert convergence.iterations == len(history) > 1
    assert convergence.optimality == history.optimality.iloc[-1] <= 1e-8
    assert convergence.step == history.step.iloc[-1] > 0
    assert history.objective.iloc[-1] == pytest.approx(results.objective, rel=1e-10)
    assert capsys.readouterr() == ("", "")


@methods
def test_verbose_prints_each_iteration(model, method, capsys):
    results = model.fit(ALPHA, method=method, verbose=True)
    assert capsys.readouterr().out.count("objective") == results.convergence.iterations


@methods
def test_the_iteration_limit_is_status_1(model, method):
    with pytest.warns(ConvergenceWarning, match="iteration limit"):
        results = model.fit(ALPHA, method=method, maxiter=2)
    assert (results.convergence.status, results.convergence.iterations) == (1, 2)
    assert not results.converged
    assert "did not converge" in str(results.summary())
    assert "NOT CONVERGED" in repr(results)


def test_paths_and_searches_warn_too(model):
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        model.path(5, maxiter=1)
    with pytest.warns(ConvergenceWarning) as caught:
        model.fit(alphas=5, maxiter=1)
    assert "search for alpha" in str(caught[0].message)


def test_two_restarts_in_a_row_are_status_2():
    class Misleading(Lasso):
        """Its proximal points raise its value, as an inexact operator's can."""

        def value(self, coefficients):
            return 10 * float(np.abs(coefficients).sum())

    smooth = Quadratic(np.zeros(2), np.ones(2), lambda x: x)
    accelerator = Accelerator(Misleading(np.zeros(2)), np.ones(2))
    run = accelerator.run(smooth, 1.0, smooth.anchor, 50, lambda *_: False)
    assert (run.status, run.iterations, accelerator.restarts) == (Status.REPEATED_RESTART, 2, 1)
    assert not run.point.x.any()


@methods
def test_a_vanishing_step_is_status_3(model, method):
    with pytest.warns(ConvergenceWarning, match="step fell below 1e-14"):
        assert model.fit(ALPHA, method=method, step=1e-15).convergence.status == 3


@methods
@pytest.mark.parametrize("alpha", [0, ALPHA, 10])
def test_a_fit_that_starts_at_its_optimum_converges_at_once(model, method, alpha):
    again = model.fit(alpha, method=method, start_params=model.fit(alpha, tol=1e-12).params)
    assert (again.convergence.status, again.convergence.iterations) == (0, 1)


@methods
@pytest.mark.parametrize(
    "options",
    [{"step": 1e6}, {"step": 1e-6}, {"tau": 0.1}, {"tau": 0.95}, {"start_params": {"x": 1.0}}],
    ids=str,
)
def test_options_do_not_change_the_optimum(model, method, options):
    results, plain = model.fit(ALPHA, method=method, **options), model.fit(ALPHA)
    assert results.objective == pytest.approx(plain.objective, rel=1e-9)
    assert results.edf == plain.edf


def test_backtracking_shortens_the_first_step_by_tau(model):
    for tau in (0.5, 0.07):
        first = model.fit(ALPHA, method="fista", step=1e3, tau=tau).convergence.history.step[1]
        # A step that proves cautious is lengthened by a fifth for the next iteration.
        cuts = np.log(np.array([first, first / 1.2]) / 1e3) / np.log(tau)
        assert np.abs(cuts - cuts.round()).min() < 1e-9 < cuts.min()


@methods
def test_a_looser_tolerance_stops_sooner(model, method):
    loose, tight = (model.fit(ALPHA, method=method, tol=tol).convergence for tol in (1e-2, 1e-10))
    assert loose.iterations < tight.iterations
    assert tight.optimality <= 1e-10 < loose.optimality <= 1e-2


@methods
@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.parametrize("column", ["y", "x", "v"])
def test_units_do_not_change_how_well_a_fit_converges(column, unit, method):
    def fit(factor):
        frame = D.assign(**{column: D[column] * factor})
        model = smurfpy.glm("y ~ fused(age) + lasso(x) + group(zone)", frame, var_weights="v")
        return model.fit(ALPHA * (1 if column == "x" else factor), method=method)

    plain, scaled = fit(1), fit(unit)
    assert_allclose(scaled.fittedvalues / (unit if column == "y" else 1), plain.fittedvalues, 1e-6)
    assert abs(scaled.convergence.iterations - plain.convergence.iterations) <= 2


def test_fitting_mutates_neither_the_model_nor_its_arguments():
    frame, family = D.copy(), smurfpy.Poisson()
    before = pickle.dumps(family)
    model = smurfpy.glm(FORMULA, frame, family, exposure="e", penalty_weights="smooth")
    weights, first = model.penalty_weights, model.fit(ALPHA)
    start = first.params.to_numpy(copy=True)
    model.fit(1.0, start_params=start).refit.summary()
    model.fit("cv1se", tune_terms=True).summary()
    model.path(5)
    pd.testing.assert_frame_equal(frame, D)
    pd.testing.assert_frame_equal(model.penalty_weights, weights)
    assert pickle.dumps(family) == before
    frame.loc[:, ["x", "e", "count"]] = 1
    assert model.fit(ALPHA).params.tolist() == first.params.tolist() == start.tolist()


@pytest.mark.parametrize("which", ["penalised", "refit"])
def test_results_are_immutable(model, which):
    results = model.fit(alphas=5)
    results = results.refit if which == "refit" else results
    for name in ("alpha", "params", "deviance", "converged"):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(results, name, 0)
    with pytest.raises(ValueError, match="read-only"):
        results.selection.alphas[0] = 0
    getters = [
        lambda: results.params,
        lambda: results.fittedvalues,
        lambda: results.resid_pearson,
        lambda: results.clusters,
        lambda: results.selection.table,
        lambda: results.convergence.history,
        lambda: results.refit.cov_params(),
    ]
    for get_value in getters:
        returned = get_value()
        expected = returned.copy()
        returned.iloc[0] = returned.iloc[-1]
        assert get_value().equals(expected)
