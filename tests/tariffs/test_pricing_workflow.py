"""Three perils from fits to SQL: controls, a loading, a sum, a cap, an export and a reload."""

from functools import cache

import numpy as np
import pytest

import smurfpy
from smurfpy import Gamma, Poisson, Tariff, links
from tests.databases import ENGINES, run_sql
from tests.shared_data import needs_shared, read_dataset

COVERS = {"Damage": "has_damage", "Windscreen": "has_windscreen"}
PERILS = ["TPL", *COVERS]
SOURCES = ["simulated", pytest.param("fr_perils", marks=needs_shared)]


def simulate_perils():
    """A portfolio with the column names of fr_perils.parquet."""
    rng, data = np.random.default_rng(0), smurfpy.datasets.motor_portfolio(8000)
    data = data.rename(columns={"age": "DrivAge", "bonus_malus": "BonusMalus", "region": "Area"})
    data["Year"] = rng.choice([2003, 2004], len(data))
    data["DrivGender"] = rng.choice(["F", "M"], len(data))
    data["PremTPLM"] = 300 * data["exposure"]
    data["PremDamAll"] = 200 * data["exposure"] * (data["cover"] == "full")
    data["PremWindscreen"] = 40 * data["exposure"] * (data["cover"] != "basic")
    frequency = data["true_frequency"] * np.where(data["DrivGender"] == "M", 1.3, 1)
    for peril, column in zip(PERILS, ["PremTPLM", "PremDamAll", "PremWindscreen"], strict=True):
        data[f"{peril}Nb"] = claims = rng.poisson(frequency * data["exposure"] * (data[column] > 0))
        data[f"{peril}Amount"] = rng.gamma(2 * claims, 2 * data[column].max())
    return data


def price_peril(peril, rows):
    """The edited tariff, and a function that computes its rates from the two fits instead."""
    claimed = rows[rows[f"{peril}Nb"] > 0]
    amounts = claimed[f"{peril}Amount"]
    capped, loading = smurfpy.cap_losses(amounts, amounts.quantile(0.99))
    formula = f"{peril}Nb ~ fused(DrivAge) + trend(BonusMalus) + fused(Area) + C(Year) + DrivGender"
    frequency = smurfpy.glm(formula, rows, Poisson(), exposure="exposure", unseen="average")
    severity = smurfpy.glm(
        f"I(capped / {peril}Nb) ~ fused(BonusMalus, bins=4)",
        claimed.assign(capped=capped),
        Gamma(links.Log()),
        var_weights=f"{peril}Nb",
    )
    frequency, severity = frequency.fit(1e-4), severity.fit(5e-3)
    tariff = frequency.tariff().drop_factor("Year", at=2004).drop_factor("DrivGender")
    if 25 not in tariff["DrivAge"]["low"].tolist():
        tariff = tariff.split_band("DrivAge", at=25)
    for band, relativity in tariff["DrivAge"].query("high <= 25")["relativity"].items():
        tariff = tariff.set_relativity("DrivAge", band, 1.2 * relativity)

    def compute_rates(policies):
        shares = rows.groupby("DrivGender")["exposure"].sum() / rows["exposure"].sum()
        rates = sum(
            share * frequency.predict(policies.assign(Year=2004, DrivGender=gender), "rate")
            for gender, share in shares.items()
        )
        young_loading = np.where(policies["DrivAge"] < 25, 1.2, 1)
        return rates * young_loading * severity.predict(policies) * loading

    return (tariff * severity.tariff()).add_loading("large losses", loading), compute_rates


@cache
def price_portfolio(source):
    """The policies, the rebalanced sum of tariffs, and its rates computed without a tariff."""
    is_simulated = source == "simulated"
    data = (
        simulate_perils()
        if is_simulated
        else read_dataset(f"{source}.parquet").assign(exposure=1.0)
    )
    data["has_damage"], data["has_windscreen"] = data["PremDamAll"] > 0, data["PremWindscreen"] > 0
    data["premium"] = data["PremTPLM"] + data["PremDamAll"] + data["PremWindscreen"]
    policies = data[["DrivAge", "BonusMalus", "Area", "exposure", "premium", *COVERS.values()]]
    tariffs, rates = {}, 0
    for peril in PERILS:
        is_covered = data[COVERS[peril]] if peril in COVERS else data["exposure"] > 0
        tariffs[peril], compute_rates = price_peril(peril, data[is_covered])
        rates += compute_rates(policies[is_covered]).reindex(data.index, fill_value=0)
    total = data["premium"].sum()
    tariff = smurfpy.sum_tariffs(tariffs, covers=COVERS).rebalance(policies, total=total)
    return policies, tariff, rates * total / (rates @ data["exposure"])


pytestmark = pytest.mark.filterwarnings("ignore:.*outside its training range:smurfpy.DataWarning")


@pytest.mark.parametrize("source", SOURCES)
def test_the_sum_and_its_capped_premiums(source):
    policies, tariff, rates = price_portfolio(source)
    np.testing.assert_allclose(tariff.predict(policies, "rate"), rates, rtol=1e-11)
    impact = smurfpy.measure_impact(tariff, "premium", policies)
    assert impact.changes.min() < -0.2 and impact.changes.max() > 0.2
    capped = impact.cap_changes(-0.1, 0.1)
    assert capped.sum() == pytest.approx(policies["premium"].sum(), rel=1e-12)
    assert (capped / policies["premium"] - 1).abs().max() == pytest.approx(0.1, abs=1e-14)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("source", SOURCES)
def test_reloaded_exports_score_in_sql(source, engine, tmp_path):
    policies, tariff, _ = price_portfolio(source)
    expected = tariff.predict(policies, "rate")
    for write, read, name in [
        (tariff.to_excel, Tariff.from_excel, "tariff.xlsx"),
        (tariff.to_csv, Tariff.from_csv, "tariff.csv"),
        (tariff.save, smurfpy.load, "tariff.json"),
    ]:
        write(tmp_path / name)
        actual = run_sql(read(tmp_path / name).to_sql(engine), policies, engine)
        np.testing.assert_allclose(actual, expected, rtol=1e-12)


def test_the_sum_is_compared_with_the_current_premium():
    policies, tariff, rates = price_portfolio("simulated")
    data = policies.assign(amount=simulate_perils().filter(like="Amount").sum(axis=1))
    lift = tariff.validate(data, response="amount").double_lift("premium")
    expected = [data["amount"].sum(), rates @ data["exposure"], data["premium"].sum()]
    np.testing.assert_allclose(lift[["actual", "expected", "other"]].sum(), expected, rtol=1e-11)
    table = smurfpy.compare({"new": tariff, "current": "premium"}, data, response="amount")
    assert table.loc["new", "gini"] > table.loc["current", "gini"]
