"""Score tables with a tariff, through the code that scores fitted models."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from smurfpy.arrays import Bools, Floats
from smurfpy.data.column import Column
from smurfpy.data.observations import validate_rows
from smurfpy.design.design import Design
from smurfpy.design.effects import Effect, NumericEffect
from smurfpy.design.specification import Specification
from smurfpy.design.terms.unpenalised import UnpenalisedTerm
from smurfpy.formula.evaluator import VariableEvaluator
from smurfpy.formula.variables import Variable
from smurfpy.report.validation import Validation
from smurfpy.tariffs.data import PricingData, SumData, TariffData
from smurfpy.tariffs.evidence import Evidence
from smurfpy.tariffs.factor_extraction import deduplicate_names
from smurfpy.tariffs.rating import Curve, Rating, Slopes, Steps


@dataclass(frozen=True, eq=False)
class _SumEffect(NumericEffect):
    """The log of a sum's rate. Its `variables` only tell Dask which columns to read."""

    total: SumData = field(kw_only=True)

    def compute_contribution(self, evaluator: VariableEvaluator, coefficients: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(compute_peril_rates(self.total, evaluator).sum(axis=0))


def make_scoring_model(pricing: PricingData) -> tuple[Specification, Floats]:
    """A specification and coefficients that predict as `pricing` does."""
    parts: list[tuple[Effect, Floats, float]]
    if isinstance(pricing, SumData):
        variables = [v for p in pricing.parts for r in p.tariff.active_ratings for v in r.variables]
        variables += [Variable(p.cover, (p.cover,)) for p in pricing.parts if p.cover is not None]
        effect = _SumEffect("sum", ("",), tuple(variables), np.zeros(1), total=pricing)
        parts, intercept = [(effect, np.ones(1), 0.0)], 0.0
    else:
        parts = [rating.to_effect() for rating in pricing.active_ratings]
        intercept = np.log(pricing.base_rate)
    design = Design((UnpenalisedTerm("tariff", tuple(part[0] for part in parts)),), True)
    intercept += pricing.log_loading + sum(part[2] for part in parts)
    coefficients = np.concatenate([[intercept], *(part[1] for part in parts)])
    return pricing.schema.to_specification(design), coefficients


def compute_values(rating: Rating, evaluator: VariableEvaluator) -> Floats:
    """The log of each row's relativity."""
    effect, coefficients, constant = rating.to_effect()
    return effect.compute_contribution(evaluator, coefficients) + constant


def compute_peril_rates(total: SumData, evaluator: VariableEvaluator) -> Floats:
    """Perils by rows. A peril's columns are not read in the rows that lack its cover."""
    table = evaluator.table
    rates = np.zeros((len(total.parts), table.row_count))
    for peril_rates, (_, tariff, cover) in zip(rates, total.parts, strict=True):
        rows = np.arange(table.row_count)
        rows = rows if cover is None else rows[_read_cover(cover, evaluator)]
        if table.row_count and not len(rows):
            continue
        is_default = evaluator.unseen == total.schema.unseen
        covered = VariableEvaluator(
            table if len(rows) == table.row_count else table.take(rows),
            tariff.schema.unseen if is_default else evaluator.unseen,
            evaluator.quiet,
        )
        specification, coefficients = make_scoring_model(tariff)
        peril_rates[rows] = np.exp(specification.design.compute_predictor(covered, coefficients))
        evaluator.invalid[rows] |= covered.invalid
    return rates


def _read_cover(name: str, evaluator: VariableEvaluator) -> Bools:
    flags = Column(name, evaluator.table.get_column(name)).read_numbers()
    evaluator.reject_missing(name, np.isnan(flags))
    is_invalid = ~np.isin(flags, (0, 1)) & ~np.isnan(flags)
    advice = "It must be True, False, 1 or 0."
    validate_rows(is_invalid, flags, evaluator.table.index, f"Cover {name!r} is no flag", advice)
    return np.equal(flags, 1)


def explain_rows(pricing: PricingData, evaluator: VariableEvaluator) -> pd.DataFrame:
    """See `Tariff.explain` and `TariffSum.explain`."""
    columns: list[tuple[str, Floats | float]]
    if isinstance(pricing, SumData):
        names = [part.name for part in pricing.parts]
        rates = compute_peril_rates(pricing, evaluator) * np.exp(pricing.log_loading)
        columns = list(zip(names, rates, strict=True))
    else:
        columns = [("base rate" if pricing.link == "log" else "base odds", pricing.base_rate)]
        columns += pricing.loading_items
        columns += [
            (r.name, np.exp(compute_values(r.prune(), evaluator)) if r.has_effect else 1.0)
            for r in pricing.ratings
        ]
        if "offset" in pricing.schema.inputs:
            specification = pricing.schema.to_specification(Design((), True))
            offset = specification.read_vector("offset", None, evaluator)
            columns.append(("offset", np.exp(np.asarray(offset))))
    arrays = (np.where(evaluator.invalid, np.nan, values) for _, values in columns)
    names = deduplicate_names([name for name, _ in columns])
    return pd.DataFrame(dict(zip(names, arrays, strict=True)), evaluator.table.index)


def measure_evidence(tariff: TariffData, validation: Validation) -> tuple[Rating, ...]:
    """The ratings, with the totals of the validated rows in place of their own."""
    outcomes, columns = validation._outcomes, validation._columns
    evaluator = VariableEvaluator(outcomes.table.take(outcomes.used), "nan", quiet=True)

    def measure(rating: Rating) -> Evidence:
        evidence, count = rating.get_evidence(), len(rating.values)
        evaluator.invalid = np.zeros(len(outcomes.used), np.bool_)  # levels that have no entry
        numbers = np.full(len(outcomes.used), np.nan)
        if isinstance(rating, Slopes):
            if rating.effect.by is not None:
                return evidence
            means = columns[0] @ rating.effect.read_values(evaluator) / columns[0].sum()
            return replace(evidence, number=means)
        if isinstance(rating, Steps):
            codes = [factor.encode(evaluator) for factor in rating.factors]
            entries = np.ravel_multi_index(codes, rating.effect.shape, "clip")
        else:
            assert isinstance(rating, Curve)
            numbers = evaluator.read_numbers(rating.variable)[:, 0]
            entries = np.maximum(np.searchsorted(rating.knots, numbers, "right") - 1, 0)
        entries = np.where(evaluator.invalid, count, entries)
        exposure, observed, fitted, moment = (
            np.bincount(entries, column, count + 1)[:count]
            for column in (*columns[:3], columns[0] * numbers)
        )
        largest = np.zeros(count + 1)
        np.maximum.at(largest, entries, columns[1] / outcomes.freq_weights)
        with np.errstate(all="ignore"):
            totals = {"exposure": exposure, "observed": observed, "fitted": fitted}
            return replace(
                evidence, largest=largest[:-1], weight=exposure, number=moment / exposure, **totals
            )

    def is_readable(rating: Rating) -> bool:
        names = (name for variable in rating.variables for name in variable.columns)
        return all(name in outcomes.table for name in names)

    return tuple(
        replace(r, evidence=measure(r) if is_readable(r) else None) for r in tariff.ratings
    )
