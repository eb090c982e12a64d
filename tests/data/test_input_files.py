"""Frames as pandas reads them, by default, from files that people save."""

import io

import numpy as np
import pandas as pd
import pytest

import smurfpy
from smurfpy.exceptions import DataError
from tests.input_data import ALPHA, replace_values, simulate_clean_frame

CLEAN = simulate_clean_frame().astype({"cover": str})
FORMULA = "claims ~ fused(age) + fused(region) + lasso(power, urban) + group(fuel)"


def fit_frame(frame, **options):
    model = smurfpy.glm(FORMULA, frame, smurfpy.Poisson(), exposure="expo", **options)
    return model.fit(ALPHA).fittedvalues.to_numpy()


def write_csv(frame=CLEAN, **options):
    return frame.to_csv(index=False, **options)


def read(text, **options):
    return pd.read_csv(io.BytesIO(text.encode()), **options)


def round_trip_excel(frame, **options):
    file = io.BytesIO()
    frame.to_excel(file, index=False, **options)
    return pd.read_excel(file)


SAME = {
    "byte order mark and CRLF": lambda: read("\ufeff" + write_csv(lineterminator="\r\n")),
    "all quoted": lambda: read(write_csv(quoting=1)),
    "blank lines": lambda: read(write_csv().replace("\n", "\n\n")),
    "empty last column": lambda: read(write_csv().replace("\n", ",\n")),
    "semicolons, declared": lambda: read(write_csv(sep=";", decimal=","), sep=";", decimal=","),
    "padded numbers": lambda: read(write_csv(CLEAN.assign(power=CLEAN.power.map(" {} ".format)))),
    "yes and no": lambda: read(write_csv().replace("True", "yes").replace("False", "no")),
    "workbook": lambda: round_trip_excel(CLEAN),
    "numbers in text cells": lambda: round_trip_excel(CLEAN.astype({"age": str})),
}
NAMED = {
    "semicolons": (lambda: read(write_csv(sep=";")), "no column 'claims'.*'age;cover;region"),
    "decimal commas": (lambda: read(write_csv(sep=";", decimal=","), sep=";"), "'expo'.*decimal="),
    "spaces after commas": (lambda: read(write_csv().replace(",", ", ")), "Did you mean ' claims'"),
    "upper-case header": (lambda: read(write_csv(CLEAN.rename(columns=str.upper))), "'CLAIMS'"),
    "empty rows": (lambda: read(write_csv() + ",,,,,,,\n" * 2), r"2 rows \(index 400, 401\)"),
    "a total row": (lambda: read(write_csv() + "Total,,,,,,225,300\n"), "'age'.*'Total'"),
    "a repeated header": (
        lambda: read(write_csv() + write_csv()),
        "'expo' must hold numbers.*values: 'expo'",
    ),
    "a dash": (
        lambda: read(write_csv(replace_values(CLEAN, "power", [4], "-"))),
        r"'power'.*'-' \(1 row\)",
    ),
    "an error cell": (
        lambda: read(write_csv(replace_values(CLEAN, "age", [4], "#REF!"))),
        "'age'.*'#REF!'",
    ),
    "text throughout": (lambda: read(write_csv(), dtype=str), "must hold numbers"),
    "a title above": (lambda: round_trip_excel(CLEAN, startrow=2), "'Unnamed: 0'"),
}


@pytest.mark.parametrize("form", SAME)
def test_gives_the_clean_fit(form):
    np.testing.assert_allclose(fit_frame(SAME[form]()), fit_frame(CLEAN), rtol=1e-6)


@pytest.mark.parametrize("form", NAMED)
def test_names_the_cause(form):
    frame, message = NAMED[form]
    with pytest.raises(DataError, match=message):
        fit_frame(frame())


def test_empty_rows_can_be_dropped():
    frame = read(write_csv() + ",,,,,,,\n" * 2)
    np.testing.assert_allclose(fit_frame(frame, missing="drop"), fit_frame(CLEAN), rtol=1e-6)


def test_mixed_letter_case_is_rejected():
    with pytest.raises(DataError, match="'GAS', 'gas'"):
        fit_frame(read(write_csv().replace("gas", "GAS", 9)))
