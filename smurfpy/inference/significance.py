"""A refit's tests, in statsmodels' classes. Those are slow to import; so is this."""

import numpy as np
from scipy import linalg, sparse
from statsmodels.stats.contrast import ContrastResults

from smurfpy.arrays import Floats, Sparse
from smurfpy.estimation.fit_state import FitState
from smurfpy.exceptions import InputError
from smurfpy.inference.hypotheses import HypothesesLike, read_hypotheses

_RANK_TOLERANCE = 1e-11


class UntestableError(InputError):
    """The hypotheses lie outside the span of the covariance."""


def compute_t_test(refit: FitState, hypotheses: HypothesesLike, use_t: bool) -> ContrastResults:
    rows, effects, values = _evaluate_hypotheses(refit, hypotheses)
    errors = refit.reestimation.compute_standard_errors(rows)
    statistics = (effects - values) / np.where(errors > 0, errors, np.nan)
    shared = {"effect": effects, "sd": errors, "df_denom": refit.inference_df}
    if use_t:
        return ContrastResults(t=statistics, **shared)
    return ContrastResults(statistic=statistics, distribution="norm", **shared)


def compute_wald_test(refit: FitState, hypotheses: HypothesesLike, use_f: bool) -> ContrastResults:
    rows, effects, values = _evaluate_hypotheses(refit, hypotheses)
    return compute_joint_test(refit, rows, effects - values, use_f)


def compute_joint_test(
    refit: FitState, rows: Sparse, differences: Floats, use_f: bool
) -> ContrastResults:
    """`differences` are the estimates of `rows` times the coefficients, less the stated values."""
    factors, clusters = refit.reestimation.factors, rows @ refit.reestimation.estimate.basis()
    diagonal = refit.reestimation.covariance.diagonal
    involved = np.intersect1d(clusters.nonzero()[1], np.flatnonzero(diagonal))
    loadings = np.hstack(
        [
            (rows @ factors.lift) @ factors.core_root,
            clusters[:, involved].toarray() * np.sqrt(diagonal[involved]),
        ]
    )
    if not np.isfinite(loadings).all():
        raise InputError("The fit has no residual degrees of freedom, so nothing can be tested.")
    # In units of standard errors, the rank does not depend on the scale of a column.
    errors = np.linalg.norm(loadings, axis=1)
    errors[errors == 0] = 1.0
    gaps = differences / errors
    axes, sizes, _ = linalg.svd(loadings / errors[:, None], full_matrices=False)
    rank = int((sizes > _RANK_TOLERANCE).sum())
    projections = gaps @ axes[:, :rank]
    if not rank or np.linalg.norm(gaps - axes[:, :rank] @ projections) > 1e-8 * (
        1 + abs(gaps).max()
    ):
        raise UntestableError(
            "These hypotheses cannot be tested: the selection has already settled them by "
            "dropping or fusing those coefficients, or they contradict each other."
            + " With cov_type='cluster', they must also be fewer than the groups."
            * bool(refit.settings.inference.group_count)
        )
    statistic = float(np.sum((projections / sizes[:rank]) ** 2))
    if use_f:
        return ContrastResults(F=statistic / rank, df_denom=refit.inference_df, df_num=rank)
    return ContrastResults(statistic=statistic, df_denom=rank, distribution="chi2")


def _evaluate_hypotheses(
    refit: FitState, hypotheses: HypothesesLike
) -> tuple[Sparse, Floats, Floats]:
    """Their rows over the model's columns, their estimates and their stated values."""
    design = refit.specification.design
    matrix, values = read_hypotheses(hypotheses, design.param_names)
    return sparse.csr_array(matrix) @ design.param_map(), matrix @ refit.params.to_numpy(), values
