"""Tests of whole terms and of pairs of levels. statsmodels' classes are slow to import."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
from scipy import sparse
from statsmodels.stats.contrast import ContrastResults, MultiCompResult, WaldTestResults
from statsmodels.stats.multitest import multipletests

from smurfpy import limits
from smurfpy.arrays import Bools, Ints
from smurfpy.design.effects import LevelEffect
from smurfpy.design.terms.prior import PriorTerm
from smurfpy.estimation.fit_state import FitState
from smurfpy.exceptions import InputError, format_values, validate_choice
from smurfpy.inference.hypotheses import HypothesesLike
from smurfpy.inference.significance import UntestableError, compute_joint_test, compute_wald_test
from smurfpy.inference.significance_table import tabulate_estimates

_MAX_PAIRWISE_LEVELS = 200


def compute_term_tests(
    refit: FitState,
    skip_single: bool,
    extra_constraints: Sequence[tuple[str, HypothesesLike]],
    combine_terms: Sequence[str],
) -> WaldTestResults:
    design, use_f = refit.specification.design, refit.settings.inference.use_t
    terms = _list_terms(refit)
    tested = [(name, indices) for name, indices in terms if len(indices) > 1 or not skip_single]
    for part in [combine_terms] if isinstance(combine_terms, str) else combine_terms:
        if not (members := [indices for name, indices in terms if part in name]):
            names = format_values(name for name, _ in terms)
            raise InputError(f"combine_terms has {part!r}, which is in none of {names}.")
        tested.append((part, np.concatenate(members)))
    is_testable = _find_estimated_columns(refit)
    for term, columns in design.term_slices:  # a prior's statistic is not chi-squared
        is_testable[columns] &= not isinstance(term, PriorTerm)
    is_testable = is_testable[design.reported]
    param_map, params = design.param_map(), refit.params.to_numpy()
    tests: list[tuple[str, ContrastResults | None]] = []
    for name, indices in tested:
        kept, test = indices[is_testable[indices]], None
        if len(kept):
            with suppress(UntestableError):
                test = compute_joint_test(refit, param_map[kept], params[kept], use_f)
        tests.append((name, test))
    tests += [(name, compute_wald_test(refit, rows, use_f)) for name, rows in extra_constraints]
    table = pd.DataFrame(
        [
            (t.statistic, float(t.pvalue), t.df_num if use_f else t.df_denom)
            if t
            else (np.nan, np.nan, 0)
            for _, t in tests
        ],
        [name for name, _ in tests],
        ["statistic", "pvalue", "df_constraint"],
    )
    if use_f:
        table["df_denom"] = refit.inference_df
    return WaldTestResults(None, "F" if use_f else "chi2", None, table=table)


def _list_terms(refit: FitState) -> list[tuple[str, Ints]]:
    """Each term's name and indices in `params`. A bare column of an array is a term of its own."""
    design = refit.specification.design
    terms = [("Intercept", np.zeros(1, np.int64))] * design.has_intercept
    for term, columns in design.term_slices:
        indices = np.arange(*np.searchsorted(design.reported, [columns.start, columns.stop]))
        is_numeric = not design.are_levels[columns].any()
        if refit.specification.formula is None and term.is_unpenalised and is_numeric:
            terms += [(design.param_names[index], np.array([index])) for index in indices]
        else:
            terms.append((term.label, indices))
    return terms


def _find_estimated_columns(refit: FitState) -> Bools:
    """All but those that keep a penalised value, or a penalised difference from a neighbour."""
    design, estimate = refit.specification.design, refit.reestimation.estimate
    is_estimated = np.ones(design.column_count, np.bool_)
    is_estimated[estimate.fixed_columns] = False
    for effect_index, cell, _ in estimate.tied:
        _, effect, columns = design.effects[effect_index]
        assert isinstance(effect, LevelEffect)
        values = refit.coefficients[columns]
        is_estimated[columns] &= values != (effect.coding @ values)[cell]
    return is_estimated


def compute_pairwise_tests(
    refit: FitState,
    term_name: str,
    method: str | Sequence[str],
    alpha: float,
    factor_labels: Sequence[str] | None,
) -> MultiCompResult:
    design = refit.specification.design
    factors = {
        name: index
        for index, (term, effect, _) in enumerate(design.effects)
        if isinstance(effect, LevelEffect) and len(effect.factors) == 1
        for name in [effect.name, *[term.label] * (len(term.effects) == 1)]
    }
    validate_choice("term_name", term_name, factors)
    term, effect, columns = design.effects[factors[term_name]]
    assert isinstance(effect, LevelEffect)
    coding, labels = effect.coding, [str(level) for level in effect.factors[0].levels]
    for bands in refit.penalised.bands:
        if bands.effect_index == factors[term_name] and term.neighbours() is not None:
            coding, labels = coding[bands.first_cells], list(bands.labels)
    if factor_labels is not None and len(factor_labels) != len(labels):
        raise InputError(
            f"factor_labels has {len(factor_labels)} names, but {term_name} has {len(labels)} "
            "levels or bands. Pass one name for each."
        )
    labels = labels if factor_labels is None else list(factor_labels)
    advice = "Use t_test for the pairs of interest."
    limits.validate_limit(_MAX_PAIRWISE_LEVELS, len(labels), "Levels to compare in pairs", advice)
    first, second = np.triu_indices(len(labels), 1)
    names = [f"{labels[j]}-{labels[i]}" for i, j in zip(first, second, strict=True)]
    levels = coding @ sparse.eye_array(coding.shape[1], design.column_count, k=columns.start)
    rows = sparse.csr_array(levels)[second] - sparse.csr_array(levels)[first]
    errors = refit.reestimation.compute_standard_errors(rows)
    errors[abs(rows) @ ~_find_estimated_columns(refit) > 0] = np.nan
    table = tabulate_estimates(
        pd.Series(rows @ refit.coefficients, names), errors, refit.interval_df, alpha
    )
    table.columns = [*table.columns[:4], "Conf. Int. Low", "Conf. Int. Upp."]
    pvalues = table.iloc[:, 3].dropna()
    for name in [method] if isinstance(method, str) else method:
        try:
            rejected, adjusted = (
                multipletests(pvalues, alpha, name)[:2] if len(pvalues) else ((), ())
            )
        except ValueError as error:
            raise InputError(f"method={name!r} is not one of multipletests: {error}") from None
        table[f"pvalue-{name}"] = pd.Series(adjusted, pvalues.index, float)
        table[f"reject-{name}"] = table.index.isin(pvalues.index[np.array(rejected, bool)])
    return MultiCompResult(
        result_frame=table,
        contrasts=rows[:, design.reported].toarray(),
        term=term.label,
        contrast_labels=names,
        term_encoding_matrix=coding.toarray(),
    )
