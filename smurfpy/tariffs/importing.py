"""Build a tariff from rules, rejecting any that leave a price undefined or ambiguous."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from statsmodels.genmod.families import Binomial, Poisson

from smurfpy.exceptions import DataError
from smurfpy.families.family import Family
from smurfpy.formula.policies import get_action
from smurfpy.tariffs.data import Edit, Peril, PricingData, SumData, TariffData
from smurfpy.tariffs.export import BASE_LABELS, LOADING, describe_multipliers
from smurfpy.tariffs.fallbacks import enable_fallbacks
from smurfpy.tariffs.metadata import FactorMetadata, compute_digest, read_metadata
from smurfpy.tariffs.rating_import import RatingImporter
from smurfpy.tariffs.readers import Rule, is_base_row, is_unconditional
from smurfpy.tariffs.row_schema import RowSchema

_MULTIPLIERS = re.compile(
    r"(?:times (?!exp\()(?P<exposure>.+?))?(?:(?:^|, )times exp\((?P<offset>.+)\))?"
)


def build_pricing(rules: Sequence[Rule], functions: Mapping[str, object] | None) -> PricingData:
    by_peril = _group_rules(rules, "peril")
    if not by_peril.keys() - {""}:
        return _build_tariff(rules, functions or {})[0].tariff
    shared = by_peril.pop("", [])
    for rule in (rule for rule in shared if not _is_loading(rule)):
        raise rule.make_error("peril is empty, which only a loading of all the perils may be.")
    built = [_build_tariff(group, functions or {}) for group in by_peril.values()]
    history = tuple(edit for _, edits in built for edit in edits)
    parts = tuple(peril for peril, _ in built)
    return SumData(parts, loading_items=_read_loadings(shared), edits=history)


def _build_tariff(
    rules: Sequence[Rule], functions: Mapping[str, object]
) -> tuple[Peril, tuple[Edit, ...]]:
    """One peril, and the history of the sum if its metadata has that."""
    bases = list(filter(is_base_row, rules))
    if len(bases) > 1:
        raise bases[1].make_error(
            f"the base rate is repeated; the first is in {bases[0].location}."
        )
    if not bases:
        problem = (
            f"a row with the factor {BASE_LABELS['log']!r} and the base rate as its relativity"
        )
        raise DataError(f"{rules[0].location + ': t' if rules else 'T'}he rules need {problem}.")
    base = bases[0]
    metadata = read_metadata(base.cells.get("metadata"), functions, base.location)
    known = {f.label: f for f in metadata.factors} | {f.name: f for f in metadata.factors}
    groups = _group_rules([r for r in rules if r is not base and not _is_loading(r)], "factor")
    for rule in groups.get("", ()):
        raise rule.make_error("factor is empty. Name it in every row.")
    ratings = [
        RatingImporter(group, known.get(name) or FactorMetadata(name, name, {}, {})).build_rating()
        for name, group in groups.items()
    ]
    schema = _read_schema(base, metadata.schema)
    actions = {c: get_action(schema.unseen, [c]) for r in ratings for c in r.column_names}
    enabled, unseen = enable_fallbacks(ratings, actions)
    # The single action "nan" also covers the exposure and the offset.
    if schema.unseen != "nan" or any(get_action(unseen, [c]) != "nan" for c in actions):
        schema = replace(schema, unseen=unseen)
    loadings = _read_loadings(list(filter(_is_loading, rules)))
    tariff = TariffData(
        base.read_relativity(), enabled, schema, loading_items=loadings, edits=metadata.history
    )
    if metadata.digest and metadata.digest != compute_digest(tariff):
        edit = Edit("import", "", "the rules were changed after their export")
        tariff = replace(tariff, edits=(*tariff.edits, edit))
    return Peril(
        base.get_text("peril"), tariff, base.get_text("cover") or None
    ), metadata.sum_history


def _read_schema(base: Rule, stored: RowSchema | None) -> RowSchema:
    """The base row's visible cells take precedence over the metadata."""
    is_log = base.get_text("factor").strip().casefold() == BASE_LABELS["log"].casefold()
    family = Family.from_statsmodels(Poisson() if is_log else Binomial())
    schema = stored or RowSchema(family, "rate" if is_log else "probability", (), {})
    if schema.family.has_log_link != is_log:
        schema = replace(schema, family=family)
    text = base.get_text("band")
    # A note that was deleted, perhaps with its column, does not remove the exposure.
    if text == describe_multipliers(schema.inputs) or (is_log and not text):
        return schema
    if not (match := _MULTIPLIERS.fullmatch(text.strip())) or (match["exposure"] and not is_log):
        raise base.make_error(
            f"the base rate's note must be empty, or name what multiplies it, as in "
            f"'times exposure' or 'times exp(offset)', got {text!r}."
        )
    weights = {role: name for role, name in schema.inputs.items() if role.endswith("weights")}
    return replace(
        schema, inputs=weights | {r: name for r, name in match.groupdict().items() if name}
    )


def _is_loading(rule: Rule) -> bool:
    return (
        is_unconditional(rule) and rule.get_text("factor").strip().casefold() == LOADING.casefold()
    )


def _read_loadings(rules: Sequence[Rule]) -> tuple[tuple[str, float], ...]:
    groups = _group_rules(rules, "band")
    for name, group in groups.items():
        if not name or len(group) > 1:
            raise group[-1].make_error(f"a loading needs a name of its own, got {name!r}.")
    return tuple((name, group[0].read_relativity()) for name, group in groups.items())


def _group_rules(rules: Sequence[Rule], column: str) -> dict[str, list[Rule]]:
    groups: dict[str, list[Rule]] = {}
    for rule in rules:
        groups.setdefault(rule.get_text(column), []).append(rule)
    return groups
