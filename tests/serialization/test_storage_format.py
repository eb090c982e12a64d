"""The format is fixed: old files open, and the classes cannot drift from it unnoticed."""

import dataclasses
import inspect
import json
import re
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import smurfpy
from smurfpy.design.terms import TERM_TYPES
from smurfpy.discriminant.serialization import DISCRIMINANT
from smurfpy.estimation.statistics import Statistics
from smurfpy.serialization import effects, expressions, fits, literals, specification
from tests.saved import make

FILES = [path for path in sorted(make.DIRECTORY.glob("*/*.json")) if path.stem != "expected"]
CURRENT = [path for path in FILES if path.parent == make.find_newest_directory()]
BUILTIN_TERMS = [k for k, each in TERM_TYPES.items() if each.__module__.startswith("smurfpy.")]
MANUAL = Path(__file__).parents[2] / "docs" / "saving.md"


def get_case_id(path):
    return f"{path.parent.name}/{path.stem}"


@pytest.mark.parametrize("path", FILES, ids=get_case_id)
@pytest.mark.parametrize("is_saved_again", [False, True])
def test_a_file_of_any_version_gives_the_answers_it_gave(path, is_saved_again, tmp_path):
    expected = json.loads(path.with_stem("expected").read_text())
    results = smurfpy.load(path, make.FUNCTIONS)
    if is_saved_again:
        results.save(tmp_path / "again.json")
        results = smurfpy.load(tmp_path / "again.json", make.FUNCTIONS)
    actual = make.compute_outputs(results, make.prepare_rows(expected["rows"]))
    for name, values in expected["answers"][path.stem].items():
        assert_allclose(actual[name], values, rtol=1e-10, atol=1e-13, err_msg=name)
    response = results._state.specification.response if hasattr(results, "params") else "claims"
    assert response in str(results.summary())


def test_what_is_written_changes_only_with_the_version(tmp_path):
    assert CURRENT, "run python -m tests.saved.make"
    for path in CURRENT:
        smurfpy.load(path, make.FUNCTIONS).save(tmp_path / "again.json")
        texts = [file.read_text() for file in (path, tmp_path / "again.json")]
        old, new = map(json.loads, texts)
        assert new | {"written_by": None} == old | {"written_by": None}


def test_the_files_hold_every_kind_of_term():
    kinds = set(re.findall(r'"type":"(\w+)"', "".join(path.read_text() for path in CURRENT)))
    assert kinds >= {*BUILTIN_TERMS, *effects.EFFECT_TAGS.values(), fits.GLM.tag, DISCRIMINANT.tag}


def iterate_records(schema):
    """The `build` and the attribute names, by key, of each `make_record` in a schema."""
    if isinstance(schema, dict | list):
        for child in schema.values() if isinstance(schema, dict) else schema:
            yield from iterate_records(child)
    elif getattr(schema, "__name__", None) == "build_value":
        closure = inspect.getclosurevars(schema).nonlocals
        yield closure["build"], closure["names"]


def list_records():
    terms = [specification._find_term_codec(kind) for kind in BUILTIN_TERMS]
    codecs = [fits.GLM, DISCRIMINANT, effects._DATE_TYPE, *terms]
    return list(iterate_records([codec.schema for codec in codecs]))


def test_every_field_of_the_classes_is_saved():
    """If this fails, give the new field a key, and list it as `optional` or migrate old files."""
    saved = {build: set(names.values()) for build, names in list_records()}
    classes = list(filter(dataclasses.is_dataclass, saved))
    assert len(classes) > 20
    for each in set(classes) - {fits._SavedRefit}:  # whose alpha is always 0
        assert saved[each] == {field.name for field in dataclasses.fields(each)}, each
    properties = {n for n, member in vars(Statistics).items() if not callable(member)}
    derived = {"has_diverged", "posterior"}  # saved as the status, and as the refit's covariance
    public = {name for name in properties if name[0] != "_"}
    assert {*fits.STATISTIC_KEYS, "variance_components", *derived} >= public


def test_the_manual_names_every_field_type_and_transform():
    words = set(re.findall(r"`([^`\n]+)`", MANUAL.read_text(encoding="utf-8")))
    names = {key for _, keys in list_records() for key in keys}
    names |= {*literals.TYPES, *BUILTIN_TERMS, *effects.EFFECT_TAGS.values()}
    assert not names - words
    allowed = {*expressions.STATEFUL, *expressions.NAMES, *expressions.ATTRIBUTES}
    allowed = allowed.union(*expressions.MEMBERS.values())
    listed = MANUAL.read_text(encoding="utf-8").partition("## The list of transforms")[2]
    cells = re.findall(r"\| `([^`]+)` \|$", listed.partition("\n## ")[0], re.M)
    assert set(" ".join(cells).split()) == allowed
