"""Files that a person typed or edited, and exports of release 0.1.0."""

import io
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from smurfpy import DataError, Tariff
from tests.portfolio_fits import assert_close, fit_frequency

EXPORTS = Path(__file__).parents[1] / "saved" / "exports"
TYPED = """factor,band,level,low,high,relativity
Base rate,times years,,,,100
Loading,tax,,,,1.1
age,,,,25,2
age,,,25,60,1
age,,,60,,1.5
zone,,2A,,,1.25
zone,,75,,,0.8
"""
POLICIES = pd.DataFrame({"age": [24.9, 25, 60], "zone": ["2A", "75", "75"], "years": [1, 1, 0.5]})


def test_a_typed_tariff(tmp_path):
    (path := tmp_path / "t.csv").write_text(
        "Motor 2027\n\n" + TYPED.replace(",", ";").replace(".", ",")
    )
    pd.read_csv(io.StringIO(TYPED)).to_excel(tmp_path / "t.xlsx", index=False)
    for tariff in (
        Tariff.from_csv(io.StringIO(TYPED)),
        Tariff.from_csv(path, sep=";", decimal=","),
        Tariff.from_excel(tmp_path / "t.xlsx"),
        Tariff.from_rules(pd.read_csv(io.StringIO(TYPED))),
    ):
        assert_close(tariff.predict(POLICIES), [275, 88, 66])
    assert_close((tariff * tariff).predict(POLICIES, "rate"), np.square([275, 88, 132]))
    assert list(tariff.split_band("age", 40)["age"].index) == ["<25", "[25, 40)", "[40, 60)", "60+"]
    with pytest.raises(DataError, match="sep="):
        Tariff.from_csv(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",25,60", ",26,60", r"row 4: .*gap.*\[25, 26\)"),
        (",,25,2", ",18,25,2", "row 4: .*gap.*<18"),
        (",25,60", ",24,60", "row 5: .*overlaps.*row 4"),
        (",25,60", ",60,25", "row 5: low must be below high"),
        ("75", "2A", "row 8: .*repeats.*row 7"),
        ("1.25", "high", "row 7: relativity must be a number, got 'high'"),
        ("1.25", "1,25", "row 7: '25' is in a column without a name"),
        ("1.25", "0", "row 7: relativity must be above 0"),
        ("1.25", "", "row 7: .*empty cell"),
        ("zone,,75", ",,75", "row 8: factor is empty"),
        ("zone,,75", "zone,,", "row 8: .*needs a level"),
        ("Loading,tax", "Base rate,", "row 3: the base rate is repeated"),
        ("Base rate,times years", "Loading,fee", "need a row with the factor 'Base rate'"),
    ],
)
def test_invalid_rules_are_rejected_with_their_row(old, new, message):
    with pytest.raises(DataError, match=message):
        Tariff.from_csv(io.StringIO(TYPED.replace(old, new)))


def test_an_edited_workbook(portfolio, tmp_path):
    tariff = fit_frequency("C(fuel) + trend(power, knots=3)", portfolio, 0).tariff()
    tariff.to_excel(path := tmp_path / "t.xlsx")

    def read_edited(sheet, **changes):
        workbook = openpyxl.load_workbook(path)
        header = [cell.value for cell in workbook[sheet][1]]
        for column, values in changes.items():
            for row, value in values.items():
                workbook[sheet].cell(row, header.index(column) + 1).value = value
        workbook.save(tmp_path / "edited.xlsx")
        return Tariff.from_excel(tmp_path / "edited.xlsx")

    edited = read_edited("fuel", relativity={2: 1.5})
    expected = tariff.set_relativity("fuel", tariff["fuel"].index[0], 1.5)
    assert_close(edited.predict(portfolio), expected.predict(portfolio))
    assert edited.history["action"].tolist() == ["import"]
    with pytest.raises(DataError, match=r"Sheet 'fuel', row 2: .*formula with no stored value"):
        read_edited("fuel", relativity={2: "=1+1"})
    with pytest.raises(DataError, match=r"Sheet 'power', row 3: slope does not agree"):
        read_edited("power", relativity={4: 1.5})
    edited = read_edited("power", relativity={4: 1.5}, slope={3: None, 4: None})
    expected = tariff.set_relativity("power", tariff["power"].index[2], 1.5)
    assert_close(edited.predict(portfolio), expected.predict(portfolio))


def test_the_exposure_survives_a_deleted_note(portfolio):
    tariff = fit_frequency("fuel", portfolio).tariff()
    text = tariff.to_csv().replace("times exposure", "")
    assert_close(Tariff.from_csv(io.StringIO(text)).predict(portfolio), tariff.predict(portfolio))


def test_a_workbook_lists_every_level(portfolio, tmp_path):
    data = portfolio.assign(zone=[f"zone {index % 60}" for index in portfolio.index])
    tariff = fit_frequency("lasso(zone)", data, 1e-3).tariff()
    assert any(" more" in label for label in tariff["zone"].index)
    tariff.set_relativity("zone", "zone 1", 2).to_excel(tmp_path / "t.xlsx")
    sheet = pd.read_excel(tmp_path / "t.xlsx", "zone")
    assert set(sheet["level"]) == set(data["zone"]) and not sheet["band"].str.contains("more").any()


@pytest.mark.parametrize(
    ("reader", "name"), [(Tariff.from_csv, "tariff.csv"), (Tariff.from_excel, "tariff.xlsx")]
)
def test_exports_of_the_first_release(reader, name):
    policies = pd.read_csv(EXPORTS / "policies.csv")
    assert_close(reader(EXPORTS / name).predict(policies), policies["predicted"])
