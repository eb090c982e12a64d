"""Replace a tariff's ratings by few constant bands."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from statsmodels.genmod.families import Poisson

from smurfpy.exceptions import InputError, validate_count, validate_number
from smurfpy.families.family import Family
from smurfpy.losses.rows import Rows
from smurfpy.tariffs.budget import refit
from smurfpy.tariffs.budget.axes import Axis, BandTable, Constraints, build_tables, list_table_names
from smurfpy.tariffs.budget.rows import (
    EncodedRows,
    ScoredRows,
    draw_search_sample,
    hash_codes,
    sum_cell_exposures,
)
from smurfpy.tariffs.budget.search import MAX_ROWS, BandSearch
from smurfpy.tariffs.factor_extraction import (
    Bases,
    deduplicate_ratings,
    get_factor_index,
    validate_bases,
)
from smurfpy.tariffs.rating import Rating

type MaxBands = int | Mapping[str, int] | None


class BandApproximation:
    """What all the budgets of one tariff on some rows share.

    Parameters
    ----------
    limits : the most rows of single factors. With these and no `min_exposure`, the other factors
        stay as they are.
    """

    def __init__(
        self,
        ratings: Sequence[Rating],
        family: Family,
        rows: Rows[ScoredRows],
        constraints: Constraints,
        limits: Mapping[str, int] | None = None,
        min_exposure: float | None = None,
    ) -> None:
        share = _validate_share(min_exposure)
        self.ratings, self.constraints = ratings, constraints
        names = (name for rating in ratings for name in _list_aliases(rating))
        self.names = list(dict.fromkeys(names))
        self.kept = [rating for rating in ratings if rating.name in constraints.fixed]
        for name, limit in (limits or {}).items():
            get_factor_index(name, self.names)
            validate_count(f"max_bands[{name!r}]", limit)
            if any(name in _list_aliases(rating) for rating in self.kept):
                raise InputError(f"max_bands names {name!r}, which fix_factors holds. Remove it.")
        if limits is not None and min_exposure is None:
            named = (rating for rating in ratings if limits.keys() & _list_aliases(rating))
            table_names = {name for rating in named for name in list_table_names(rating)}
            self.kept += [
                r
                for r in ratings
                if r not in self.kept and table_names.isdisjoint(list_table_names(r))
            ]
        replaced = [rating for rating in ratings if rating.has_effect and rating not in self.kept]
        # The binomial variance is undefined above 1, where the log link can take a band.
        is_bounded = family.name == "Binomial" and family.has_log_link
        self.family = Family.from_statsmodels(Poisson()) if is_bounded else family
        self.axes, self.tables = build_tables(replaced, constraints, rows)
        self.rows = rows.derive(_encode_rows, self.family, self.axes, replaced)
        table_limits = {
            table: min(map(int, _find_entries(limits or {}, table)), default=MAX_ROWS)
            for table in self.tables
        }
        exposures = {}
        if share:
            cells = sum_cell_exposures(self.rows, [table.axes for table in self.tables])
            exposures = dict(zip(self.tables, cells, strict=True))
        sample = draw_search_sample(self.rows)
        self.search = BandSearch(self.axes, self.tables, sample, table_limits, share, exposures)

    def compute_ratings(
        self, max_bands: int | None, base: Bases = None
    ) -> tuple[tuple[Rating, ...], float]:
        """The new ratings, and what to add to the log of the base rate."""
        bases = validate_bases(base, self.names)
        layout = self.search.find_layout(self._count_free_rows(max_bands))
        bounded = self.constraints.bounded
        layout, coefficients = refit.fit_bands(self.rows, self.family, self.axes, layout, bounded)
        steps = refit.make_ratings(self.rows, self.axes, layout, coefficients)
        steps, shift = refit.balance_ratings(self.rows, self.family, steps, coefficients[0])
        steps_by_table = dict(zip(layout.partitions, steps, strict=True))
        parts: list[tuple[Rating, Rating, float]] = []  # a source, its successor and the shift
        for rating in self.kept:
            levels = [bases[name] for name in _list_aliases(rating) if name in bases]
            kept = replace(rating, evidence=rating.evidence and rating.evidence.clear("fitted"))
            parts.append((rating, *(kept.rebase(levels[0]) if levels else (kept, 0.0))))
        for table in filter(steps_by_table.__contains__, self.tables):
            level = next(_find_entries(bases, table), None)
            parts.append((table.sources[0], *steps_by_table[table].rebase(level)))
        parts.sort(key=lambda part: self.ratings.index(part[0]))
        return deduplicate_ratings([part[1] for part in parts]), shift + sum(p[2] for p in parts)

    def _count_free_rows(self, max_bands: int | None) -> int:
        if max_bands is None:
            return MAX_ROWS
        count = validate_count("max_bands", max_bands)
        kept_count = sum(len(rating.tabulate("band")[1]) for rating in self.kept)
        if count < kept_count:
            raise InputError(
                f"max_bands={max_bands} is less than the {kept_count} rows of the factors that "
                "fix_factors holds. Raise max_bands."
            )
        return count - kept_count


def limit_ratings(
    ratings: Sequence[Rating],
    family: Family,
    rows: Rows[ScoredRows],
    constraints: Constraints,
    max_bands: MaxBands,
    min_exposure: float | None,
    base: Bases = None,
) -> tuple[tuple[Rating, ...], float]:
    """`BandApproximation.compute_ratings` for one budget."""
    if max_bands is None and min_exposure is None:
        raise InputError("Pass max_bands, min_exposure or both; they are both None.")
    limits, total = (max_bands, None) if isinstance(max_bands, Mapping) else (None, max_bands)
    approximation = BandApproximation(ratings, family, rows, constraints, limits, min_exposure)
    return approximation.compute_ratings(total, base)


def _encode_rows(
    rows: ScoredRows, family: Family, axes: Sequence[Axis], ratings: Sequence[Rating]
) -> EncodedRows:
    dtype = np.uint16 if all(axis.size <= 1 << 16 for axis in axes) else np.uint32
    codes = np.empty((len(axes), len(rows.predictor)), dtype)
    for axis_codes, axis in zip(codes, axes, strict=True):
        axis_codes[:] = axis.atoms.take(axis.encode_levels(rows))
    curvature = refit.compute_curvature(family, rows.weights, rows.predictor)
    return EncodedRows(rows, codes, rows.sum_ratings(ratings), curvature, hash_codes(codes))


def _validate_share(min_exposure: float | None) -> float:
    share = 0.0 if min_exposure is None else validate_number("min_exposure", min_exposure)
    if share > 1:
        raise InputError(
            f"min_exposure is a share of the total exposure, from 0 to 1, not {min_exposure!r}. "
            "For 0.5% write 0.005."
        )
    return share


def _list_aliases(rating: Rating) -> list[str]:
    """The names by which `max_bands` and `base` may refer to a rating."""
    return [rating.name, rating.display_name, *list_table_names(rating)]


def _find_entries[Value](entries: Mapping[str, Value], table: BandTable) -> Iterator[Value]:
    """The values whose keys name `table` or a rating that it replaces."""
    names = [table.name, *(name for r in table.sources for name in (r.name, r.display_name))]
    return (entries[name] for name in names if name in entries)
