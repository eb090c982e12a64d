"""Standard errors, p-values and intervals of a refit's `params`."""

import numpy as np
import pandas as pd
from scipy import special

from smurfpy.arrays import Floats
from smurfpy.estimation.fit_state import FitState
from smurfpy.inference.critical_values import compute_critical_value, validate_probability


def make_significance_table(state: FitState, alpha: float = 0.05) -> pd.DataFrame:
    """A row for each of the refit's `params`, with intervals of coverage 1 - `alpha`."""
    params, contrasts = state.refit.params, state.specification.design.param_map()
    errors = state.reestimation.compute_standard_errors(contrasts)
    return tabulate_estimates(params, errors, state.interval_df, alpha)


def tabulate_estimates(
    estimates: pd.Series, errors: Floats, df: float, alpha: float
) -> pd.DataFrame:
    """statsmodels' six columns, under Student's t, or the normal if `df` is infinite."""
    half_widths = compute_critical_value(1 - validate_probability("alpha", alpha), df) * errors
    name, scores = "z" if df == np.inf else "t", estimates / np.where(errors > 0, errors, np.nan)
    columns = {
        "coef": estimates,
        "std err": errors,
        name: scores,
        f"P>|{name}|": 2 * special.stdtr(df, -scores.abs()),
        f"[{alpha / 2:g}": estimates - half_widths,
        f"{1 - alpha / 2:g}]": estimates + half_widths,
    }
    return pd.DataFrame(columns)
