"""Edited tariffs keep their prices through every export and reader."""

import json
import pickle
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pytest

import smurfpy
from smurfpy import InputError, Tariff
from tests.portfolio_fits import FORMULAS, assert_close, fit_frequency, fit_severity

SCHEMA = json.loads((Path(__file__).parents[2] / "docs" / "tariff.schema.json").read_text())
CASES = [
    ("fused(age) + fused(region) + lasso(fuel) + trend(power) + bonus_malus", {}),
    ("fused(age, power, bins=4) + C(bonus_malus) + cover * fuel", {"unseen": "reference"}),
    ("smooth(age) + random(region) + random(region:cover) + fuel", {"unseen": "average"}),
    (
        "fused(gaps, special=[30]) + trend(power, special=[60]) + fused(colour) + region",
        {"missing": "level", "unseen": {"colour": "average", "region": "nan"}},
    ),
    ("trend(gaps) + np.log(power):fuel + fused(region, cover)", {"missing": "level"}),
]


def list_copies(tariff, output_directory):
    tariff.save(output_directory / "saved.json")
    tariff.to_csv(output_directory / "rules.csv")
    tariff.to_excel(output_directory / "rules.xlsx")
    return [
        smurfpy.load(output_directory / "saved.json"),
        pickle.loads(pickle.dumps(tariff)),
        Tariff.from_rules(tariff.rules.copy()),
        Tariff.from_csv(output_directory / "rules.csv"),
        Tariff.from_excel(output_directory / "rules.xlsx"),
    ]


def assert_round_trips(tariff, data, output_directory):
    expected = tariff.predict(data)
    for copy in list_copies(tariff, output_directory):
        assert_close(copy.predict(data), expected)
        assert type(copy) is type(tariff) and copy.loadings == tariff.loadings
        pd.testing.assert_frame_equal(copy.history, tariff.history)
        assert str(copy)
    jsonschema.validate(json.loads(tariff.to_json()), SCHEMA)
    for index, policy in zip(data.index[:20], data[:20].to_dict("records"), strict=True):
        assert_close(tariff.predict(policy), expected[index])


def apply_random_edit(tariff, rng, data):
    factor = rng.choice(tariff.factors).item() if tariff.factors else ""
    bands = list(tariff[factor].index) if factor else []
    edits = [
        lambda: tariff.set_relativity(factor, str(rng.choice(bands)), rng.uniform(0.97, 1.03)),
        lambda: tariff.clip_relativities(factor, 0.9, 1.2),
        lambda: tariff.merge_bands(factor, rng.choice(bands, 2).tolist()),
        lambda: tariff.split_band(factor, rng.uniform(20, 70)),
        lambda: tariff.drop_factor(factor),
        lambda: tariff.rebase({factor: str(rng.choice(bands))}),
    ] * bool(factor) + [
        lambda: tariff * rng.uniform(0.8, 1.3),
        lambda: tariff.round(2),
        lambda: tariff.rebalance(data),
    ]
    try:
        return edits[rng.integers(len(edits))]()
    except InputError:  # such as a split of a factor that is not a number
        return apply_random_edit(tariff, rng, data)


@pytest.mark.parametrize(("terms", "options"), CASES)
def test_any_sequence_of_edits_survives_every_round_trip(portfolio, terms, options, tmp_path):
    data = portfolio.assign(gaps=portfolio["age"].mask(portfolio.index % 9 == 0))
    results = fit_frequency(terms, data, 1e-4, **options)
    new, fitted = data[:300].copy(), results.tariff(refit=False)
    if "unseen" in options:
        for step, column in enumerate(("region", "colour", "cover", "fuel"), 2):
            new[column] = new[column].astype(str).mask(new.index % step == 0, "new")
    assert_close(fitted.predict(new), results.predict(new))
    assert_round_trips(fitted, new, tmp_path)
    for seed in range(2):
        tariff, rng = fitted, np.random.default_rng(seed)
        for _ in range(6):
            tariff = apply_random_edit(tariff, rng, data)
        assert len(tariff.history) == 6
        assert_round_trips(tariff, new, tmp_path)


@pytest.mark.parametrize("terms", FORMULAS)
def test_every_kind_of_term_survives_every_round_trip(portfolio, terms, tmp_path):
    assert_round_trips(fit_frequency(terms, portfolio).tariff(), portfolio[:200], tmp_path)


@pytest.mark.parametrize("unseen", ["reference", "average"])
def test_a_product_keeps_the_fallbacks_of_both_tariffs(portfolio, unseen, tmp_path):
    terms = "fused(age) + region + cover:fuel"
    first = fit_frequency(terms, portfolio.query("region != 'port'"), unseen=unseen)
    second = fit_severity(terms, portfolio.query("region != 'east'"), unseen=unseen)
    new = portfolio[:300].replace({"city": "new", "diesel": "new"})
    new["age"] = new["age"].mask(new.index % 5 == 0)
    premium = first.tariff() * second.tariff()
    assert_close(premium.predict(new), first.predict(new) * second.predict(new))
    assert_round_trips(premium, new, tmp_path)


def test_a_sum_survives_every_round_trip(portfolio, tmp_path):
    data = portfolio.assign(has_glass=portfolio.index % 3 > 0)
    perils = {
        "liability": fit_frequency("fused(age) + trend(power)", data).tariff() * 1.1,
        "glass": fit_frequency("cover * fuel", data, unseen="reference").tariff(),
    }
    total = smurfpy.sum_tariffs(perils, {"glass": "has_glass"}).add_loading("=tax", 1.09)
    assert_round_trips(total, data[:200].replace({"diesel": "new"}), tmp_path)


def test_a_logit_tariff_survives_every_round_trip(portfolio, tmp_path):
    results = smurfpy.glm(
        "I(claims > 0) ~ fused(age) + fuel + power", portfolio, smurfpy.Binomial()
    )
    results = results.fit(1e-4)
    assert_close(results.tariff().predict(portfolio), results.predict(portfolio))
    tariff = results.tariff().round(1).rebalance(portfolio, 1000)
    assert_close(tariff.predict(portfolio).sum(), 1000)
    odds = tariff.explain(portfolio).prod(axis=1)
    assert_close(odds / (1 + odds), tariff.predict(portfolio))
    assert_round_trips(tariff, portfolio[:200], tmp_path)


def test_levels_keep_their_types(portfolio, tmp_path):
    codes = portfolio.index % 3
    data = portfolio.assign(
        text=np.array(["007", "7", "=1+1"])[codes],
        flag=portfolio["age"] > 40,
        interval=pd.cut(portfolio["power"], [0, 60, 90, 999]),
        large=np.array([2**60, 2**60 + 1])[portfolio.index % 2],
    )
    tariff = fit_frequency("C(text) + flag + interval + C(large)", data).tariff()
    assert_round_trips(tariff, data[:200], tmp_path)
