"""Read a fit's training rows as validation and plots need them."""

import numpy as np

from smurfpy.design.sample import Sample
from smurfpy.design.specification import Specification
from smurfpy.estimation.totals import is_offset_exposure, read_offset_exposure
from smurfpy.formula.evaluator import VariableEvaluator
from smurfpy.inference.out_of_fold import collect_rows
from smurfpy.report.outcomes import Outcomes


def make_training_evaluator(sample: Sample) -> VariableEvaluator:
    """Of the rows used."""
    table = sample.table if sample.used is None else sample.table.take(sample.used)
    return VariableEvaluator(table, quiet=True)


def collect_outcomes(specification: Specification, sample: Sample) -> Outcomes:
    """Of the rows used."""
    uses_offset = is_offset_exposure(specification.family, specification.inputs)
    return Outcomes(
        specification.response,
        specification.family,
        sample.table,
        np.arange(sample.row_count) if sample.used is None else sample.used,
        collect_rows(sample, "y"),
        collect_rows(sample, "weights"),
        collect_rows(sample, "freq_weights"),
        np.concatenate(list(sample.rows.map(read_offset_exposure)))
        if uses_offset
        else collect_rows(sample, "exposure"),
    )
