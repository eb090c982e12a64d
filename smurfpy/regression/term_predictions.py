"""Split the linear predictor into the contributions of the model's effects."""

import numpy as np
import pandas as pd

from smurfpy.arrays import TableLike, to_dense
from smurfpy.design.effects import NumericEffect
from smurfpy.design.lineage import is_column_block
from smurfpy.design.specification import UnseenPolicy
from smurfpy.distributed import is_dask_frame
from smurfpy.estimation.fit_state import FitState
from smurfpy.exceptions import InputError
from smurfpy.formula.evaluator import VariableEvaluator
from smurfpy.inference.out_of_fold import collect_rows, get_local_sample
from smurfpy.report.training_rows import make_training_evaluator
from smurfpy.tariffs.factor_extraction import deduplicate_names, make_rating_names


def predict_terms(
    state: FitState, data: TableLike | None, unseen: UnseenPolicy | None = None
) -> pd.DataFrame:
    """See `GLMResults.predict`."""
    if is_dask_frame(data):
        raise InputError(
            'which="terms" needs data in memory, not a Dask frame. Pass frame.partitions[i]'
            ".compute()."
        )
    if data is not None:
        return _compute_contributions(state, state.specification.reader(data, unseen))
    sample = get_local_sample(state, 'predict(which="terms")')
    terms = _compute_contributions(state, make_training_evaluator(sample))
    if sample.used is None:
        return terms
    kept = np.arange(sample.table.row_count)[sample.kept]
    return terms.set_axis(sample.used).reindex(kept).set_axis(sample.table.index[kept])


def compute_partial_residuals(state: FitState) -> pd.DataFrame:
    sample = get_local_sample(state, "resid_partial")
    trials = sample.series([collect_rows(sample, "trials")], 1.0)
    # Working residuals of a two-column response count successes, so they include the trials.
    residuals = state.compute_residuals("working").to_numpy() / trials.to_numpy()
    terms = predict_terms(state, None).iloc[:, int(state.specification.design.has_intercept) :]
    return terms + residuals[:, None]


def _compute_contributions(state: FitState, evaluator: VariableEvaluator) -> pd.DataFrame:
    design, coefficients = state.specification.design, state.coefficients
    names = ["Intercept"] * design.has_intercept
    blocks = [np.full((evaluator.table.row_count, len(names)), design.params(coefficients)[:1])]
    for name, (_, effect, columns) in zip(make_rating_names(design), design.effects, strict=True):
        values = effect.compute_contribution(evaluator, coefficients[columns])
        if isinstance(effect, NumericEffect) and is_column_block(effect) and len(effect.means) > 1:
            names += effect.names
            blocks.append(to_dense(effect.read_values(evaluator)) * coefficients[columns])
        else:
            names.append(name)
            blocks.append((values + effect.centres @ coefficients[columns])[:, None])
    for fixed in design.fixed:
        names.append(fixed.effect.name)
        blocks.append(fixed.compute_contribution(evaluator)[:, None])
    matrix = np.hstack(blocks)
    matrix[evaluator.invalid] = np.nan
    return pd.DataFrame(matrix, evaluator.table.index, deduplicate_names(names), copy=False)
