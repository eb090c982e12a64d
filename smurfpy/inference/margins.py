"""Marginal effects of a refit's columns, with standard errors by the delta method."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import pandas as pd
from scipy import sparse

from smurfpy import limits
from smurfpy.arrays import Floats, Ints
from smurfpy.design.design import Design
from smurfpy.design.effects import LevelEffect
from smurfpy.estimation.covariance import MAX_SANDWICH_SIZE
from smurfpy.estimation.fit_state import FitState
from smurfpy.exceptions import InputError, validate_choice
from smurfpy.families.family import Family
from smurfpy.inference.significance_table import tabulate_estimates
from smurfpy.losses.hessians import WeightedMatrix
from smurfpy.losses.information import compute_signed_gram
from smurfpy.losses.rows import Batch, Rows
from smurfpy.matrix.matrix import EncodedColumns, Matrix

type MarginPoint = Literal["overall", "mean", "zero"]
type MarginMethod = Literal["dydx", "eyex", "dyex", "eydx"]

_LABELS = {"dydx": "dy/dx", "eyex": "d(lny)/d(lnx)", "dyex": "dy/d(lnx)", "eydx": "d(lny)/dx"}


@dataclass(frozen=True, eq=False, repr=False)
class MarginalEffects:
    """What `get_margeff` returns, with a row for each of `params` but the intercept.

    Attributes
    ----------
    margeff : Series
    margeff_cov : DataFrame
    """

    margeff: pd.Series
    margeff_cov: pd.DataFrame
    _method: MarginMethod
    _df: float

    @property
    def margeff_se(self) -> pd.Series:
        """The standard errors."""
        return pd.Series(np.diag(self.margeff_cov).clip(0) ** 0.5, self.margeff.index)

    @property
    def tvalues(self) -> pd.Series:
        """`margeff` over `margeff_se`."""
        return self.summary_frame().iloc[:, 2].rename(None)

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values."""
        return self.summary_frame().iloc[:, 3].rename(None)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Intervals of coverage 1 - alpha, in columns 0 and 1."""
        return self.summary_frame(alpha).iloc[:, -2:].set_axis([0, 1], axis=1)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The effects with their standard errors, tests and intervals."""
        table = tabulate_estimates(self.margeff, self.margeff_se.to_numpy(), self._df, alpha)
        name = table.columns[2]
        names = [_LABELS[self._method], "Std. Err.", name, f"Pr(>|{name}|)"]
        return table.set_axis([*names, "Conf. Int. Low", "Cont. Int. Hi."], axis=1)

    summary = summary_frame

    def __repr__(self) -> str:
        return repr(self.summary_frame())


def compute_marginal_effects(
    refit: FitState, at: MarginPoint, method: MarginMethod, dummy: bool
) -> MarginalEffects:
    """Rows are averaged by `freq_weights`. The sums are over the uncentred columns of `params`."""
    validate_choice("at", at, get_args(MarginPoint.__value__))
    validate_choice("method", method, _LABELS)
    is_elasticity = method.endswith("ex")
    if dummy and is_elasticity:
        raise InputError(f"dummy=True needs method='dydx' or 'eydx', not {method!r}.")
    design, params = refit.specification.design, refit.params.to_numpy()
    advice = "Group the levels of a large factor."
    limits.validate_limit(MAX_SANDWICH_SIZE, len(params), "Params in get_margeff", advice)
    basis, training_rows = design.coefficient_map(), refit.get_training().sample.rows
    rows = training_rows if at == "overall" else _make_point(design, training_rows, at)
    fit, total = (refit.specification.family, refit.coefficients, method), refit.statistics.nobs
    slopes, curvatures = rows.sum(_sum_derivatives, *fit)
    if is_elasticity:
        averages = slopes @ basis / total
        identity = sparse.eye_array(design.column_count, format="csr")
        products = compute_signed_gram(rows.derive(_weigh_by_curvature, *fit), identity)
        gradients = basis.T @ (basis.T @ products).T / total
    else:
        averages, gradients = np.full(len(params), slopes[0] / total), curvatures @ basis / total
    effects, jacobian = params * averages, np.diag(averages) + params[:, None] * gradients
    for columns in _find_indicators(design, training_rows) if dummy else ():
        is_member = np.isin(design.reported, columns)
        baseline = design.coefficients(params * ~is_member)
        changes, sums = rows.sum(_sum_changes, fit[0], method, baseline, params[is_member])
        effects[is_member], jacobian[is_member] = changes / total, sums[:, :-1] @ basis / total
        jacobian[np.ix_(is_member, is_member)] = np.diag(sums[:, -1] / total)
    reestimation, first = refit.reestimation, int(design.has_intercept)
    loadings = jacobian[first:] @ (design.param_map() @ reestimation.estimate.basis())
    covariance = loadings @ reestimation.covariance.to_dense() @ loadings.T
    names = design.param_names[first:]
    return MarginalEffects(
        pd.Series(effects[first:], names),
        pd.DataFrame(covariance, names, names),
        method,
        refit.interval_df,
    )


def _make_point(design: Design, rows: Rows[Batch], at: MarginPoint) -> Rows[Batch]:
    """One row with the weight of all the rows, at their mean offset."""
    sums, offset = rows.sum(_sum_columns)
    values, ones = sums / sums[0] if at == "mean" else -design.centres, np.ones(1)
    matrix = Matrix.assemble(1, [EncodedColumns(values[None, 1:])])
    return Rows([Batch(matrix, ones, ones, sums[:1], ones, ones, ones * offset / sums[0])])


def _find_indicators(design: Design, rows: Rows[Batch]) -> list[Ints]:
    """The columns of each factor with indicator coding, and each other column of 0 and 1."""
    factors = [
        np.arange(columns.start, columns.stop)
        for _, effect, columns in design.effects
        if isinstance(effect, LevelEffect) and effect.column_of_cell is not None
    ]
    numbers = np.flatnonzero(~design.are_levels)
    is_flag = rows.sum(_count_other_values, numbers, design.centres) == 0
    return [*factors, *numbers[is_flag, None]]


def _count_other_values(batch: Batch, columns: Ints, centres: Floats) -> Ints:
    """For each of `columns`, the number of rows in which it is neither 0 nor 1."""
    values = (batch.matrix.dot(np.eye(1, len(centres), c)[0]) + centres[c] for c in columns)
    return np.array([np.count_nonzero(v * (1 - v)) for v in values], np.int64)


def _sum_columns(batch: Batch) -> tuple[Floats, float]:
    offset = batch.offset - np.log(batch.exposure)
    return batch.matrix.transposed_dot(batch.freq_weights), float(batch.freq_weights @ offset)


def _evaluate_response(
    batch: Batch, family: Family, coefficients: Floats, method: MarginMethod, shift: float = 0.0
) -> Floats:
    """Three rows, times `freq_weights`: the rate or its log, and two derivatives in eta."""
    predictor = batch.compute_predictor(coefficients) - np.log(batch.exposure) + shift
    mean, slope = family.mean(predictor), family.compute_mean_slope(predictor)
    curvature = mean if family.has_log_link else family.source.link.inverse_deriv2(predictor)
    if method.startswith("ey"):
        with np.errstate(invalid="ignore"):  # only discrete changes use the logarithm
            mean, slope, curvature = (
                np.log(mean),
                slope / mean,
                curvature / mean - (slope / mean) ** 2,
            )
    return batch.freq_weights * np.array([mean, slope, curvature])


def _sum_derivatives(
    batch: Batch, family: Family, coefficients: Floats, method: MarginMethod
) -> tuple[Floats, Floats]:
    _, slope, curvature = _evaluate_response(batch, family, coefficients, method)
    return batch.matrix.transposed_dot(slope), batch.matrix.transposed_dot(curvature)


def _weigh_by_curvature(
    batch: Batch, family: Family, coefficients: Floats, method: MarginMethod
) -> WeightedMatrix:
    return WeightedMatrix(batch.matrix, _evaluate_response(batch, family, coefficients, method)[2])


def _sum_changes(
    batch: Batch, family: Family, method: MarginMethod, baseline: Floats, shifts: Floats
) -> tuple[Floats, Floats]:
    """For each shift of eta from `baseline`: the change, and its gradient in b and the shift."""
    before = _evaluate_response(batch, family, baseline, method)
    changes, gradients = np.zeros(len(shifts)), np.zeros((len(shifts), len(baseline) + 1))
    for index, shift in enumerate(shifts.tolist()):
        after = _evaluate_response(batch, family, baseline, method, shift)
        changes[index] = np.sum(after[0] - before[0])
        gradients[index] = *batch.matrix.transposed_dot(after[1] - before[1]), after[1].sum()
    return changes, gradients
