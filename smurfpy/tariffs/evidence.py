"""What a fit and its rows say about a factor's entries. Scoring never reads it."""

from dataclasses import dataclass, fields, replace

import numpy as np

from smurfpy.arrays import Floats, Ints

FIT_FIELDS = ("penalised", "refitted", "error")
TOTAL_FIELDS = ("exposure", "observed", "fitted")


@dataclass(frozen=True, eq=False)
class Evidence:
    """Arrays with an element for each entry of a `Rating`, NaN where unknown.

    Attributes
    ----------
    penalised, refitted, error : each fit's value and the refit's standard error, as logs.
    exposure, observed, fitted : weighted totals of the rows.
    largest : the greatest contribution of one row to `observed`.
    weight : for averages over the entries. It is `exposure`, except for a factor that only the
        severity model of a product has, where it is that model's weight.
    number : for curves and slopes, the mean of the number over the entry's rows.
    """

    penalised: Floats
    refitted: Floats
    error: Floats
    exposure: Floats
    observed: Floats
    fitted: Floats
    largest: Floats
    weight: Floats
    number: Floats

    @classmethod
    def from_columns(cls, count: int, **columns: Floats) -> Evidence:
        """Evidence for `count` entries, unknown except for `columns`."""
        columns = ({"weight": columns["exposure"]} if "exposure" in columns else {}) | columns
        return cls(*(np.full(count, columns.get(field.name, np.nan)) for field in fields(cls)))

    def take(self, entries: Ints) -> Evidence:
        return Evidence(*(getattr(self, field.name)[entries] for field in fields(self)))

    def clear(self, *names: str) -> Evidence:
        """The evidence with the fields in `names` unknown."""
        return replace(self, **dict.fromkeys(names, np.full(len(self.error), np.nan)))

    def refine(self, entries: Ints, bands: Ints) -> Evidence:
        """Evidence for finer entries, where `entries` maps each to its source.

        A source's totals go to its first part, and are unknown if its parts are in several `bands`.
        """
        _, first, inverse = np.unique(entries, return_index=True, return_inverse=True)
        is_first = first[inverse] == np.arange(len(entries))
        is_split = np.bincount(inverse, bands != bands[first[inverse]]) > 0
        taken, shares = self.take(entries), np.where(is_split[inverse], np.nan, is_first)
        totals = {name: getattr(taken, name) * shares for name in (*TOTAL_FIELDS, "largest")}
        return replace(taken, weight=taken.weight / np.bincount(inverse)[inverse], **totals)
