"""Run the Python examples of each page, in order, as a reader would."""

import re
from pathlib import Path
from unittest.mock import patch

import matplotlib
import pytest

from smurfpy.design.terms import KINDS, TERM_TYPES

matplotlib.use("Agg")
ROOT = Path(__file__).resolve().parents[1]


def extract_examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if extract_examples(page)
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@patch.dict(KINDS)  # an example registers a term
@patch.dict(TERM_TYPES)
def test_examples_run(page, tmp_path, monkeypatch):
    import matplotlib.pyplot as plt

    monkeypatch.chdir(tmp_path)
    scope = {"__name__": "example"}
    for number, code in enumerate(extract_examples(page), 1):
        exec(compile(code, f"{page.name}, example {number}", "exec"), scope)
    plt.close("all")


def test_the_readme_lists_every_page():
    linked = set(re.findall(r"\]\(docs/([\w.-]+)\)", (ROOT / "README.md").read_text("utf-8")))
    pages = {page.name for page in ROOT.glob("docs/*.md")} - {"index.md"}
    assert pages <= linked
