import io
from itertools import takewhile

import numpy as np
import openpyxl
import pandas as pd
import pytest

import smurfpy
from tests.portfolio_fits import assert_close, fit_frequency, fit_severity
from tests.shared_data import needs_shared, read_dataset, read_neighbours

SPECIAL_LABELS = ["=1+1", "<b>x</b>", "R&D_50%", "'quoted", "#N/A", "$a^{$"]


def read_csv(path):
    text = pd.read_csv(path, dtype=str, keep_default_na=False).map(lambda c: c.removeprefix("'"))
    base, *rules = ({k: v for k, v in row.items() if v} for row in text.to_dict("records"))
    return float(base["relativity"]), rules


def read_excel(path):
    book = openpyxl.load_workbook(path)
    items = list(takewhile(any, list(book["Tariff"].values)[4:]))
    base, factors = items[0], items[1:]
    sheets = (list(book[factor[1]].values) for factor in factors)
    rows = (zip(sheet[0], row, strict=True) for sheet in sheets for row in sheet[1:])
    return base[2], [{k: v for k, v in row if v is not None} for row in rows]


def score_with_rules(base, rules, data):
    """A rating engine that knows only the exported file."""
    rate = np.full(len(data), base)
    for rule in rules:
        is_match = np.ones(len(data), bool)
        for s in (s for s in ("", "_2") if "variable" + s in rule):
            x, match = data[rule["variable" + s]], rule["match" + s]
            if match == "range":
                low, high = float(rule.get("low" + s, "-inf")), float(rule.get("high" + s, "inf"))
                is_match &= (x.to_numpy() >= low) & (x.to_numpy() < high)
            else:
                level = rule["level" + s]
                is_match &= (
                    x.isna()
                    if match == "missing"
                    else x == (float(level) if x.dtype.kind in "if" else level)
                )
        rate[is_match] *= float(rule["relativity"])
        if "number" in rule:
            rate[is_match] *= np.exp(
                float(rule["slope"]) * (data[rule["number"]][is_match] - float(rule["origin"]))
            )
    return rate


def assert_exports_match(tariff, data, rates, output_directory):
    tariff.to_csv(output_directory / "t.csv")
    tariff.to_excel(output_directory / "t.xlsx")
    assert_close(score_with_rules(*read_csv(output_directory / "t.csv"), data), rates)
    assert_close(score_with_rules(*read_excel(output_directory / "t.xlsx"), data), rates)


@pytest.mark.parametrize(
    "terms",
    [
        "fused(age) + fused(region) + lasso(fuel) + C(bonus_malus, Sum) + fused(noise)",
        "fused(age, power, bins=6) + fused(region, bonus_malus) + cover * fuel",
        "trend(power) + fused(power) + bonus_malus:cover + lasso(noise) + value",
    ],
)
def test_the_files_alone_reproduce_predictions(portfolio, terms, tmp_path):
    rng = np.random.default_rng(0)
    portfolio["noise"], portfolio["value"] = rng.normal(size=(2, len(portfolio))) * [[1], [1e9]]
    portfolio.loc[::11, ["age", "region"]] = np.nan
    results = fit_frequency(terms, portfolio, 1e-4, missing="level")
    assert_exports_match(results.tariff(), portfolio, results.predict(portfolio, "rate"), tmp_path)


def test_a_rounded_product_exports_what_it_scores(portfolio, tmp_path):
    terms = "fused(age) + trend(power) + bonus_malus"
    premium = (
        fit_frequency(terms, portfolio).tariff() * fit_severity(terms, portfolio).tariff()
    ).round(2)
    assert_exports_match(premium, portfolio, premium.predict(portfolio, "rate"), tmp_path)


def test_users_text_stays_text(portfolio, tmp_path):
    portfolio["=a/b"] = portfolio["region"].map(
        dict(zip(portfolio["region"].unique(), SPECIAL_LABELS, strict=True))
    )
    portfolio["tariff"] = portfolio["fuel"]
    results = fit_frequency("ridge(`=a/b`) + lasso(tariff)", portfolio)
    tariff = results.tariff()
    assert_exports_match(tariff, portfolio, results.predict(portfolio, "rate"), tmp_path)
    cells = [
        c for sheet in openpyxl.load_workbook(tmp_path / "t.xlsx") for row in sheet for c in row
    ]
    assert {c.data_type for c in cells if isinstance(c.value, str)} == {"s"}
    fields = pd.read_csv(io.StringIO(tariff.to_csv()), dtype=str, keep_default_na=False)
    assert not any(cell.startswith("=") for cell in fields.to_numpy().ravel())
    results.report(tmp_path / "r.html", portfolio, title="<b>x</b>")
    for html in (tariff._repr_html_(), (tmp_path / "r.html").read_text()):
        assert "<b>" not in html and "&lt;b&gt;x&lt;/b&gt;" in html and "R&amp;D_50%" in html
    assert r"R\&D\_50\%" in tariff.summary().as_latex()


def test_excel_rejects_control_characters_and_keeps_the_old_file(portfolio, tmp_path):
    (path := tmp_path / "t.xlsx").write_text("old")
    with pytest.raises(smurfpy.InputError, match="control characters"):
        fit_frequency("fuel", portfolio.replace({"diesel": "die\x01sel"})).tariff().to_excel(path)
    assert path.read_text() == "old"


REAL = {
    "be_mtpl": (
        "nclaims",
        "expo",
        "fused(ageph) + fused(power) + fleet + fused(postcode, graph=g)",
    ),
    "fr_pricing_game": ("Numtppd", "Exppdays", "trend(Age) + fused(Density) + Value + lasso(Type)"),
    "se_motorcycle": ("ClaimNb", "Exposure", "fused(OwnerAge) + fused(Area) + group(RiskClass)"),
}


@needs_shared
@pytest.mark.parametrize("name", REAL)
def test_real_portfolios(name, tmp_path):
    response, exposure, terms = REAL[name]
    data = read_dataset(f"{name}.parquet").query(f"{exposure} > 0")
    options = {"exposure": exposure, "variables": {"g": read_neighbours()}}
    penalised = smurfpy.glm(f"{response} ~ {terms}", data, smurfpy.Poisson(), **options).fit(1e-4)
    for results in (penalised, penalised.refit):
        assert_close(results.tariff().predict(data), results.predict(data))
        assert results.tariff().table["relativity"].min() > 0.01
    sample = data[::10]
    assert_exports_match(penalised.tariff(), sample, penalised.predict(sample, "rate"), tmp_path)


def test_an_expression_is_exported_with_its_transform_state(portfolio, tmp_path):
    tariff = fit_frequency("center(power) + I(age - age.mean()) + fused(age)", portfolio).tariff()
    tariff.to_csv(tmp_path / "t.csv")
    tariff.to_excel(tmp_path / "t.xlsx")
    for _, rules in (read_csv(tmp_path / "t.csv"), read_excel(tmp_path / "t.xlsx")):
        power, age = (rule["definition"] for rule in rules if "definition" in rule)
        assert repr(float(portfolio.power.mean())) in power
        assert repr(float(portfolio.age.mean())) in age


def test_exported_bounds_take_rounded_fractions_as_predict_does(portfolio, tmp_path):
    portfolio["months"] = portfolio.age % 12 / 12
    results, rows = fit_frequency("fused(months)", portfolio, 0.0), portfolio.round({"months": 10})
    results.tariff().to_csv(tmp_path / "t.csv")
    assert_close(
        score_with_rules(*read_csv(tmp_path / "t.csv"), rows), results.predict(portfolio, "rate")
    )
    assert {0.25, 0.5} <= set(results.tariff().rules["low"])
