"""Execute the manual's notebook in a temporary directory."""

import os
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient

import smurfpy

NOTEBOOK = Path(__file__).resolve().parents[1] / "docs" / "pricing.ipynb"


def test_the_notebook_is_stored_without_outputs():
    cells = nbformat.read(NOTEBOOK, as_version=4).cells
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


def test_the_notebook_exports_a_tariff_near_the_true_relativities(tmp_path, monkeypatch):
    # The kernel must import the same smurfpy as the tests, installed or not.
    monkeypatch.setenv("PYTHONPATH", str(Path(smurfpy.__file__).parents[1]), prepend=os.pathsep)
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert not [output for output in outputs if "Warning" in output.get("text", "")]
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 3
    assert "region" in pd.read_excel(tmp_path / "premium.xlsx", sheet_name=None)
    rules = pd.read_csv(tmp_path / "premium.csv").query("factor == 'region'")
    relativities = rules.set_index("level")["relativity"]
    truth = smurfpy.datasets.motor_bands().query("factor == 'region'").set_index("level")
    assert (relativities / relativities["central"]).to_dict() == pytest.approx(
        truth["relativity"].to_dict(), 0.1
    )
