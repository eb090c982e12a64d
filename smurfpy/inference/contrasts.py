"""What a fit selects and what it charges, as linear functions of its coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from smurfpy.arrays import Bools, Floats, Sparse
from smurfpy.data.column import to_label
from smurfpy.design.design import Design
from smurfpy.design.effects import CurveEffect, LevelEffect, NumericEffect
from smurfpy.estimation.bands import Bands


@dataclass(frozen=True, eq=False)
class ContrastMatrix:
    """Labelled rows of a sparse matrix whose columns are the design's."""

    labels: pd.DataFrame
    matrix: Sparse

    @classmethod
    def from_parts(
        cls,
        parts: Sequence[tuple[Sequence[tuple[object, ...]], Sparse]],
        columns: list[str],
        column_count: int,
    ) -> ContrastMatrix:
        labels = pd.DataFrame([row for rows, _ in parts for row in rows], None, columns, object)
        matrices = [sparse.csr_array((0, column_count)), *(matrix for _, matrix in parts)]
        return cls(labels.infer_objects(), sparse.vstack(matrices, format="csr"))


def build_boundary_contrasts(design: Design) -> ContrastMatrix:
    """The difference across each edge of the fused terms."""
    parts = []
    for term, column_slice in design.term_slices:
        pairs, differences = term.build_boundary_contrasts()
        if pairs:
            parts.append(
                (
                    [(term.label, *ends) for ends in pairs],
                    differences @ _make_column_selector(column_slice, design),
                )
            )
    return ContrastMatrix.from_parts(parts, ["term", "level", "neighbour"], design.column_count)


def build_knot_contrasts(design: Design) -> ContrastMatrix:
    """The change of slope at each knot of the trends, which are flat beyond their ends."""
    parts = []
    for term, effect, column_slice in design.effects:
        if isinstance(effect, CurveEffect) and effect.names:
            ends = sparse.eye_array(len(effect.knots), format="csr")
            changes = (ends[:, :-1] - ends[:, 1:]) @ _make_column_selector(column_slice, design)
            parts.append(([(term.label, knot) for knot in effect.knots], changes))
    return ContrastMatrix.from_parts(parts, ["term", "knot"], design.column_count)


def build_variable_contrasts(design: Design) -> ContrastMatrix:
    """Each penalised variable's columns. It is in the model if one of those is not 0."""
    columns: dict[str, list[int]] = {}
    for term, effect, column_slice in design.effects:
        is_block = isinstance(effect, NumericEffect) and effect.variables[0].code is None
        for offset, name in enumerate(effect.names if term.is_penalised else ()):
            columns.setdefault(name if is_block else effect.name, []).append(
                column_slice.start + offset
            )
    starts = np.cumsum([0, *map(len, columns.values())])
    members = np.array([column for group in columns.values() for column in group], np.int64)
    matrix = sparse.csr_array(
        (np.ones(len(members)), members, starts), (len(columns), design.column_count)
    )
    return ContrastMatrix(pd.DataFrame({"variable": list(columns)}), matrix)


def build_relativity_contrasts(
    design: Design, coefficients: Floats, totals: dict[int, Floats]
) -> ContrastMatrix:
    """Each level against the base of its variable, each cell of a grid, and each slope.

    A trend and the bands of the same number are only determined together, so they are added.
    """
    curves = {
        effect.name: (effect, column_slice)
        for _, effect, column_slice in design.effects
        if isinstance(effect, CurveEffect) and effect.names
    }
    parts: list[tuple[Sequence[tuple[object, ...]], Sparse]] = []
    for index, (_, effect, column_slice) in enumerate(design.effects):
        if isinstance(effect, NumericEffect):
            parts.append(
                (
                    [(name, "per unit") for name in effect.names],
                    _make_column_selector(column_slice, design),
                )
            )
        elif isinstance(effect, LevelEffect):
            rows, factor = (
                effect.coding @ _make_column_selector(column_slice, design),
                effect.factors[0],
            )
            if len(effect.factors) == 1:
                if factor.cuts is not None and factor.value_range and effect.name in curves:
                    starts = np.array([factor.value_range[0], *factor.cuts])
                    rows = rows + _evaluate_curve(starts, *curves.pop(effect.name), design)
                rows = _subtract_base(
                    rows, _find_base_level(rows @ coefficients, totals[index][:, 1])
                )
            cells = range(effect.coding.shape[0])
            parts.append(([(effect.name, effect.cell_label(cell)) for cell in cells], rows))
    for effect, column_slice in curves.values():
        rows = _evaluate_curve(np.array(effect.knots), effect, column_slice, design)
        levels = [(effect.name, to_label(knot)) for knot in effect.knots]
        parts.append((levels, _subtract_base(rows, len(levels) // 2)))
    return ContrastMatrix.from_parts(parts, ["variable", "level"], design.column_count)


def find_unbounded_rows(design: Design, bands: Sequence[Bands], totals: dict[int, Floats]) -> Bools:
    """Marks the rows of `relativities` whose band has all its responses at one end, as no claims.

    The curves' rows, which come last, are left out.
    """
    bands_by_index, marks = {group.effect_index: group for group in bands}, [np.zeros(0, np.bool_)]
    for index, (_, effect, _) in enumerate(design.effects):
        if isinstance(effect, NumericEffect):
            marks.append(np.zeros(len(effect.names), np.bool_))
        elif group := bands_by_index.get(index):
            rows, above, below = (group.total(totals[index][:, column]) for column in (0, 3, 4))
            marks.append(((rows > 0) & (above * below == 0))[group.band_of_cell])
    return np.concatenate(marks)


def _make_column_selector(column_slice: slice, design: Design) -> Sparse:
    return sparse.eye_array(
        column_slice.stop - column_slice.start,
        design.column_count,
        k=column_slice.start,
        format="csr",
    )


def _evaluate_curve(
    numbers: Floats, effect: CurveEffect, column_slice: slice, design: Design
) -> Sparse:
    return sparse.csr_array(effect.basis(numbers)) @ _make_column_selector(column_slice, design)


def _find_base_level(values: Floats, exposures: Floats) -> int:
    """The middle level, by exposure, of the most exposed band: the least likely to leave it."""
    bands = np.unique(values, return_inverse=True)[1]
    inside = np.cumsum(exposures * (bands == np.bincount(bands, exposures).argmax()))
    return int(np.searchsorted(inside, inside[-1] / 2))


def _subtract_base(rows: Sparse, base: int) -> Sparse:
    return rows - rows[np.full(rows.shape[0], base)]
