"""Gather values from cells to rows, and sum rows into cells, by several codes a row."""

from typing import NamedTuple

import numpy as np

from smurfpy.arrays import Floats, Ints
from smurfpy.runtime.jit import kernel

_MIN_ROWS_TO_PAIR = 20_000
_MAX_TABLE_CELLS = 1 << 18
_NO_OFFSETS = np.zeros(3, np.int64)


class Cells(NamedTuple):
    """`codes[j]` picks each row's cell among the cells `bounds[j]` to `bounds[j + 1]`.

    With `members`, each of those cells stands for two of `size` smaller ones, or for one and a
    padding cell. Real factors are skewed and correlated, so few pairs occur, and a pass over half
    as many codes takes half as long.
    """

    codes: Ints
    bounds: Ints
    size: int
    members: Ints | None = None

    @classmethod
    def from_paired_codes(cls, codes: Ints, bounds: Ints) -> Cells:
        """Join codes two by two wherever the pairs that occur are few relative to the row count."""
        size, row_count, sizes = int(bounds[-1]), codes.shape[1], np.diff(bounds)
        plain, max_pair_count = cls(codes, bounds, size), min(row_count // 8, 30_000)
        if row_count < _MIN_ROWS_TO_PAIR or size >= np.iinfo(codes.dtype).max:
            return plain
        pending, joined, members = list(range(len(codes))), [], []
        while pending:
            first, last = pending.pop(0), pending[-1] if pending else -1
            if last >= 0 and sizes[first] * sizes[last] <= _MAX_TABLE_CELLS:
                joint, pairs = np.empty_like(codes[0]), np.empty((2, max_pair_count), codes.dtype)
                table = np.zeros((sizes[first], sizes[last]), codes.dtype)
                if count := _number_pairs(codes[first], codes[last], table, joint, pairs):
                    joined.append(joint)
                    members.append(pairs[:, :count] + bounds[[first, pending.pop()], None])
                    continue
            joined.append(codes[first])
            cell_ids = np.arange(bounds[first], bounds[first + 1])
            members.append(np.array([cell_ids, np.full(len(cell_ids), size)]))
        if len(joined) == len(codes):
            return plain
        starts = np.cumsum([0, *(len(pairs[0]) for pairs in members)])
        return cls(np.array(joined), starts, size, np.hstack(members).astype(codes.dtype, "C"))

    def add_values(self, values: Floats, out: Floats) -> None:
        """Add the values of each row's cells to `out`."""
        if self.members is not None:
            member_values, values = np.append(values, 0.0), np.zeros(self.bounds[-1])
            _add_cell_values(self.members, _NO_OFFSETS, member_values, values)
        _add_cell_values(self.codes, self.bounds, values, out)

    def sum_weights(self, weights: Floats) -> Floats:
        sums = np.zeros(self.bounds[-1])
        _sum_by_cell(self.codes, self.bounds, weights, sums)
        if self.members is None:
            return sums
        member_sums = np.zeros(self.size + 1)
        _sum_by_cell(self.members, _NO_OFFSETS, sums, member_sums)
        return member_sums[:-1]


@kernel
def _number_pairs(first: Ints, second: Ints, table: Ints, joint: Ints, pairs: Ints) -> int:
    """Number the pairs as they appear. Return their count, or 0 if `pairs` cannot hold them."""
    count = 0
    for row in range(len(joint)):
        left, right = first[row], second[row]
        if table[left, right] == 0:
            if count == pairs.shape[1]:
                return 0
            pairs[0, count], pairs[1, count] = left, right
            count += 1
            table[left, right] = count
        joint[row] = table[left, right] - 1
    return count


@kernel
def _add_cell_values(codes: Ints, bounds: Ints, values: Floats, out: Floats) -> None:
    j = 0
    while j < len(codes):  # several codes at a time cut the traffic on out
        last = len(codes) - 1
        a, b, c, d = (
            codes[j],
            codes[min(j + 1, last)],
            codes[min(j + 2, last)],
            codes[min(j + 3, last)],
        )
        at_a, at_b = values[bounds[j] :], values[bounds[min(j + 1, last)] :]
        at_c, at_d = values[bounds[min(j + 2, last)] :], values[bounds[min(j + 3, last)] :]
        if j + 3 <= last:
            for row in range(len(out)):
                out[row] += (at_a[a[row]] + at_b[b[row]]) + (at_c[c[row]] + at_d[d[row]])
        elif j + 1 <= last:
            for row in range(len(out)):
                out[row] += at_a[a[row]] + at_b[b[row]]
        else:
            for row in range(len(out)):
                out[row] += at_a[a[row]]
        j += 4 if j + 3 <= last else 2


@kernel
def _sum_by_cell(codes: Ints, bounds: Ints, weights: Floats, sums: Floats) -> None:
    # Tables often come sorted by a factor, and sums into one cell form a dependency chain.
    # Taking a row from each quarter in turn keeps four independent chains.
    quarter = len(weights) // 4
    for j in range(0, len(codes), 2):
        first, first_sums = codes[j], sums[bounds[j] :]
        second, second_sums = codes[min(j + 1, len(codes) - 1)], sums[bounds[j + 1] :]
        is_pair = j + 1 < len(codes)
        for start in range(quarter):
            for part in range(4):
                row = np.uint64(start + part * quarter)
                weight = weights[row]
                first_sums[first[row]] += weight
                if is_pair:
                    second_sums[second[row]] += weight
        for tail_row in range(4 * quarter, len(weights)):
            first_sums[first[tail_row]] += weights[tail_row]
            if is_pair:
                second_sums[second[tail_row]] += weights[tail_row]
