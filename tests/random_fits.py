"""Fit random cases and judge each: ``python -m tests.random_fits COUNT [FIRST_SEED]``.

A fit is certified by `dense_certificate`, warned that it did not converge, or refused with a
SmurfError. Anything else is wrong.
"""

import sys
import traceback
import warnings
from collections import Counter

import numpy as np

from smurfpy.exceptions import ConvergenceWarning, SmurfError, SmurfWarning
from tests.dense_certificate import Dense
from tests.random_cases import CONVEX, draw_random_case

VERDICTS = ("certified", "warned", "refused", "wrong")


def judge(seed):
    """A verdict, and the message behind it."""
    case = draw_random_case(seed)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            verdict = _classify_fit(case, caught, thorough=seed % 4 == 0)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            return "wrong", f"{type(error).__name__} in {frame.name}: {error}"
    for warning in caught:
        if not issubclass(warning.category, SmurfWarning):
            return "wrong", f"raw warning at {warning.filename}:{warning.lineno}: {warning.message}"
    return verdict


def _classify_fit(case, caught, thorough):
    try:
        results = case.fit()
    except SmurfError as error:
        return "refused", str(error)
    assert np.isfinite(results.params).all(), "params are not finite"
    if not results.converged:
        assert any(w.category is ConvergenceWarning for w in caught), "no warning"
        assert not thorough or results.summary().as_text()
        return "warned", results.convergence.message
    reported, linear = results.objective, results.predict(which="linear").to_numpy()
    with np.errstate(all="ignore"):
        dense = Dense(case, results)
        objective, gap = dense.certify()
        tolerance = 1e-9 * objective + dense.rounding()
    assert np.isfinite(objective), "a constraint is broken"
    assert gap <= tolerance, f"not optimal: gap {gap:.2g} on {objective:.2g}"
    assert abs(reported - objective) <= 10 * tolerance, f"objective {reported} is not {objective}"
    _assert_predictor(dense, results, linear)
    if thorough:
        _check_reports(dense, results, linear, tolerance)
    return "certified", ""


def _assert_predictor(dense, results, linear):
    params = results.params.to_numpy()
    size = (np.abs(dense.X) @ np.abs(params) + np.abs(dense.offset)).max()
    error = np.abs(linear[dense.used] - dense.X @ params - dense.offset).max()
    assert error <= 1e-10 * size + 1e-14, "predictions disagree with params"


def _check_reports(dense, results, linear, tolerance):
    predicted = results.predict(dense.case.data[dense.used], "linear")
    np.testing.assert_allclose(predicted, linear[dense.used], 1e-9, 1e-9 * np.abs(predicted).max())
    numbers = [results.deviance, results.null_deviance, results.edf, results.llf, results.aic]
    assert not np.isnan(numbers).any(), f"a statistic is NaN: {numbers}"
    assert results.summary().as_text()
    try:
        refit = results.refit
        assert refit.summary().as_text()
    except SmurfError:
        return
    assert np.isfinite(refit.params).all(), "the refit's params are not finite"
    if refit.converged:
        _assert_predictor(dense, refit, refit.predict(which="linear").to_numpy())
        excess = (refit.deviance - results.deviance) / (2 * dense.count)
        assert excess <= 10 * tolerance or dense.case.family_code not in CONVEX, (
            "the refit is worse"
        )


def main(count, first=0):
    counts = Counter()
    for seed in range(first, first + count):
        verdict, message = judge(seed)
        counts[verdict] += 1
        if verdict == "wrong":
            print(f"seed {seed}: {message}\n    {draw_random_case(seed)}", flush=True)
    print(", ".join(f"{counts[verdict]} {verdict}" for verdict in VERDICTS))
    return counts["wrong"]


if __name__ == "__main__":
    sys.exit(bool(main(*map(int, sys.argv[1:]))))
