"""The weights w of every edge, lasso column and group."""

from collections.abc import Callable, Sequence
from typing import Literal, get_args

import numpy as np
import pandas as pd
from scipy import sparse

from smurfpy.arrays import Floats, Sparse
from smurfpy.data.column import Column, to_label
from smurfpy.design.design import Design
from smurfpy.design.terms.term import ColumnStatistics, PenalisedTerm
from smurfpy.exceptions import InputError, format_count, format_values

type WeightScheme = Literal[
    "balanced",
    "equal",
    "standardized",
    "adaptive",
    "adaptive-standardized",
    "smooth",
    "smooth-standardized",
]
SCHEMES: tuple[WeightScheme, ...] = get_args(WeightScheme.__value__)
Weights = Sequence[Floats]  # an array for each term

_RIDGE_ROWS = 10.0  # the pilot's shrinkage towards 0, in average rows
_SMOOTHING_ROWS = 25.0  # its smoothing along an edge, in average rows per level of the term
_MIN_SIZE = 0.01  # of the mean size, so that no adaptive weight is infinite
_KEYS = ["term", "first", "second"]


def compute_scheme_weights(
    scheme: WeightScheme,
    design: Design,
    statistics: ColumnStatistics,
    fit_pilot: Callable[[Weights, Sparse], Floats],
) -> Weights:
    """`pilot(weights, R)` fits with b'Rb / 2, in units of an average row, in place of P."""
    base = {"adaptive": "equal", "smooth": "equal"}.get(scheme, scheme.rpartition("-")[2])
    weights = [
        term.compute_base_weights(base, statistics.part(column_slice))
        for term, column_slice in design.term_slices
    ]
    if scheme == "balanced":
        return [
            w * term.get_balancing_factor(design.terms)
            for term, w in zip(design.terms, weights, strict=True)
        ]
    if scheme == "equal" or not sum(map(len, weights)):
        return weights
    if scheme != "standardized":
        coefficients = fit_pilot(
            weights, _build_pilot_penalty(design, statistics, scheme.startswith("smooth"))
        )
        sizes = [
            term.sizes(coefficients[column_slice], statistics.part(column_slice))
            if isinstance(term, PenalisedTerm)
            else np.zeros(0)
            for term, column_slice in design.term_slices
        ]
        min_size = _MIN_SIZE * np.concatenate(sizes).mean() or 1.0
        weights = [w / np.maximum(size, min_size) for w, size in zip(weights, sizes, strict=True)]
    scale_weights = [
        w
        for term, w in zip(design.terms, weights, strict=True)
        if term.sets_weight_scale and len(w)
    ]
    mean = np.concatenate(scale_weights or weights).mean() or 1.0
    pairs = zip(design.terms, weights, strict=True)
    return [w / mean if term.adapts else np.ones(len(w)) for term, w in pairs]


def _build_pilot_penalty(design: Design, statistics: ColumnStatistics, smooth: bool) -> Sparse:
    blocks = [sparse.csr_array((1, 1))]
    for term, column_slice in design.term_slices:
        if not isinstance(term, PenalisedTerm):
            blocks.append(sparse.csr_array((term.size, term.size)))
            continue
        block = sparse.diags_array(
            _RIDGE_ROWS
            * np.where(
                design.are_levels[column_slice],
                1.0,
                statistics.standard_deviations[column_slice] ** 2,
            )
        )
        if smooth and term.neighbours() is not None:
            steps = term.contrasts(statistics.part(column_slice))
            rows = _SMOOTHING_ROWS * term.size * (term.size - 1) / max(steps.shape[0], 1)
            block = block + rows * (steps.T @ steps)
        blocks.append(block)
    return sparse.csr_array(sparse.block_diag(blocks)) / statistics.total


def weights_to_frame(design: Design, weights: Weights) -> pd.DataFrame:
    rows = [(term.label, *pair) for term in design.terms for pair in term.get_weight_labels()]
    frame = pd.DataFrame(rows, columns=_KEYS, dtype=object)
    return frame.assign(weight=np.concatenate([np.zeros(0), *weights]))


def weights_from_frame(design: Design, frame: pd.DataFrame) -> Weights:
    """Match a user's rows by their labels, in any order."""
    if absent := [column for column in (*_KEYS, "weight") if column not in frame.columns]:
        raise InputError(
            f"penalty_weights lacks the columns {format_values(absent)}. Start from "
            "model.penalty_weights."
        )
    values = Column("weight", frame["weight"]).read_numbers()
    if (is_invalid := ~(np.isfinite(values) & (values >= 0))).any():
        raise InputError(
            f"penalty_weights must be finite and 0 or more, "
            f"unlike {format_count(is_invalid.sum())}: "
            f"{format_values(values[is_invalid])}."
        )
    weight_by_key = dict(zip(map(_make_key, frame[_KEYS].to_numpy(object)), values, strict=True))
    expected_keys = [
        [_make_key((term.label, *pair)) for pair in term.get_weight_labels()]
        for term in design.terms
    ]
    known = {key for keys in expected_keys for key in keys}
    if len(weight_by_key) < len(frame):
        raise InputError("penalty_weights has more than one row for the same term and levels.")
    for problem_text, keys in (
        ("lacks", known - weight_by_key.keys()),
        ("has no use for", weight_by_key.keys() - known),
    ):
        if keys:
            raise InputError(
                f"penalty_weights {problem_text} {format_count(len(keys))}: "
                f"{format_values(sorted(keys), 3)}."
            )
    return [np.array([weight_by_key[key] for key in keys], float) for keys in expected_keys]


def _make_key(row: Sequence[object]) -> tuple[str, ...]:
    return tuple("" if not isinstance(v, tuple) and pd.isna(v) else str(to_label(v)) for v in row)
