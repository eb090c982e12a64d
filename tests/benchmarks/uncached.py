"""Copy results without their cached values, so that each timed call computes them again."""

from dataclasses import replace

from smurfpy.estimation.statistics import Statistics


def copy_uncached(results, keep_refit=False):
    state = results._state
    statistics = Statistics(state.training.problem, state.coefficients, state.alpha)
    copied_state = replace(state, statistics=statistics, totals=replace(state.totals))
    if keep_refit:
        vars(copied_state)["reestimation"] = state.reestimation
    return replace(results, _state=copied_state)
