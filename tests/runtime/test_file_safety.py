"""Exports keep the previous file on failure, and keep text unchanged."""

import codecs
import csv
import os
import stat

import numpy as np
import openpyxl
import pandas as pd
import pytest
from openpyxl.utils.escape import unescape

import smurfpy
from smurfpy.runtime.files import write_file

WRITERS = {
    "csv": lambda results, path: results.tariff().to_csv(path),
    "excel": lambda results, path: results.tariff().to_excel(path),
    "report": lambda results, path: results.report(path),
    "save": lambda results, path: results.save(path),
}


def fit_levels(levels, column="town"):
    claims = np.arange(4 * len(levels)) % len(levels) + 1
    data = pd.DataFrame({column: pd.Series(levels * 4, dtype=object), "claims": claims})
    terms = [smurfpy.term("ridge", column)]
    return smurfpy.GLM(data.claims, data[[column]], terms, smurfpy.Poisson()).fit(0.01)


def read_workbook_levels(path):
    header, *rows = openpyxl.load_workbook(path).worksheets[1].values
    return [row[header.index("level")] for row in rows]


@pytest.mark.parametrize("writer", WRITERS)
def test_a_failed_write_keeps_the_previous_file(writer, tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError("No space left on device")

    results, path = fit_levels(["a", "b", "c"]), tmp_path / "output"
    path.write_text("previous")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        WRITERS[writer](results, path)
    assert path.read_text() == "previous"
    assert list(tmp_path.iterdir()) == [path]


def test_a_write_follows_a_symbolic_link_and_keeps_the_mode(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.write_text("previous")
    target.chmod(0o600)
    link.symlink_to(target)
    write_file(link, b"new")
    assert link.is_symlink()
    assert (target.read_text(), stat.S_IMODE(target.stat().st_mode)) == ("new", 0o600)


def test_a_read_only_file_is_not_replaced(tmp_path):
    path = tmp_path / "filed.csv"
    path.write_text("previous")
    path.chmod(0o444)
    if os.access(path, os.W_OK):
        pytest.skip("this user can write to read-only files")
    with pytest.raises(PermissionError, match="read-only"):
        write_file(path, b"new")
    assert path.read_text() == "previous"


def test_csv_has_a_byte_order_mark_and_keeps_text(tmp_path):
    levels, path = ["Liège", "a\rb", "c\uffff", "d" * 40_000], tmp_path / "tariff.csv"
    tariff = fit_levels(levels).tariff()
    tariff.to_csv(path)
    assert path.read_bytes() == codecs.BOM_UTF8 + tariff.to_csv().encode()
    with path.open(encoding="utf-8-sig", newline="") as file:
        assert [row["level"] for row in csv.DictReader(file)][1:] == levels


def test_a_workbook_keeps_text(tmp_path):
    levels = ["#N/A", " x ", "Liège", "a\r\nb", "b_x0020_x0041_", "c_x0041\r", "d" * 32_767, "😀"]
    fit_levels(levels).tariff().to_excel(path := tmp_path / "tariff.xlsx")
    assert sorted(map(unescape, read_workbook_levels(path))) == sorted(levels)


def test_a_workbook_stores_long_integers_as_text(tmp_path):
    data = pd.DataFrame({"code": [7, 10**15 + 1] * 4, "claims": [1, 2] * 4})
    tariff = smurfpy.glm("claims ~ C(code)", data, smurfpy.Poisson()).fit(0).tariff()
    tariff.to_excel(path := tmp_path / "tariff.xlsx")
    assert read_workbook_levels(path) == [7, "1000000000000001"]


@pytest.mark.parametrize(
    ("level", "message"),
    [("c\uffff", r"U\+FFFF"), ("c\ufffe", r"U\+FFFE"), ("😀" * 20_000, "has 40,000")],
    ids=["FFFF", "FFFE", "length"],
)
def test_a_workbook_rejects_text_that_it_cannot_hold(level, message, tmp_path):
    with pytest.raises(smurfpy.InputError, match=message):
        fit_levels(["a", "b", level]).tariff().to_excel(tmp_path / "tariff.xlsx")
    assert not list(tmp_path.iterdir())


def test_a_sheet_name_is_valid_for_any_column_name(tmp_path):
    tariff = fit_levels(["a", "b", "c"], "a_x0020_" + "😀" * 30).tariff()
    tariff.to_excel(path := tmp_path / "tariff.xlsx")
    name = openpyxl.load_workbook(path).sheetnames[1]
    assert unescape(name) == name
    assert len(name.encode("utf-16-le")) <= 2 * 31
