"""The reference cases and public data in ../shared, which is not part of the project."""

import json
from functools import cache
from pathlib import Path

import pandas as pd
import pytest

import smurfpy

SHARED = Path(__file__).resolve().parents[2] / "shared"
needs_shared = pytest.mark.skipif(
    not (SHARED / "reference").is_dir(), reason="../shared, with the public data, is absent"
)


def read_reference(name):
    """The cases of a reference file; none where it is absent."""
    path = SHARED / "reference" / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


@cache
def _read_parquet(name):
    return pd.read_parquet(SHARED / "data" / name)


def read_dataset(name):
    return _read_parquet(name).copy()


def read_neighbours():
    return pd.read_csv(SHARED / "data" / "be_mtpl_neighbours.csv")


def read_case_data(case):
    frame = read_dataset(case["data"])
    if "rows" in case:
        frame = frame.query(case["rows"])
    derived = {
        name: frame.eval(code).astype(float) for name, code in case.get("derive", {}).items()
    }
    return frame.assign(**derived)


def build_case_model(case, frame=None, graph=None, **options):
    link = getattr(smurfpy.links, case["link"].capitalize())()
    family = getattr(smurfpy, case["family"])(link=link, **case.get("family_args", {}))
    keys = ("exposure", "var_weights", "penalty_weights")
    options = {key: case[key] for key in keys if key in case} | options
    if graph is None and "neighbours" in case["formula"]:
        graph = read_neighbours()
    frame = read_case_data(case) if frame is None else frame
    return smurfpy.glm(case["formula"], frame, family, variables={"neighbours": graph}, **options)
