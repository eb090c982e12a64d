"""A damaged or hostile file gets a StorageError, and runs nothing."""

import ast
import copy
import json
import warnings
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import smurfpy
from smurfpy import StorageError
from smurfpy.serialization import expressions
from tests.saved import make

DIRECTORY = make.find_newest_directory()
TEXTS = {path.stem: path.read_text() for path in sorted(DIRECTORY.glob("*.json"))}
ROWS = make.prepare_rows(json.loads(TEXTS.pop("expected"))["rows"])
FUZZ = settings(max_examples=250, derandomize=True, database=None, deadline=None)
TERMS = "results.specification.design.terms"
POWER = f"{TERMS}.0.effects.0.variables.0"  # np.log(power), in the severity file
SPLINE = f"{TERMS}.8.effects.0.variables.0"  # bs(x1, df=4), in the frequency file


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("damage") / "model.json"

    def load_text(text):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return smurfpy.load(path, make.FUNCTIONS)

    return load_text


def locate_key(document, location):
    *steps, last = (int(s) if str(s).lstrip("-").isdigit() else s for s in location)
    for step in steps:
        document = document[step]
    return document, last


def edit_document(name, changes):
    document = json.loads(TEXTS[name])
    for location, value in changes.items():
        owner, key = locate_key(document, location.split("."))
        owner[key] = value
    return json.dumps(document)


def use_results(results):
    """Whatever loads must be usable, or say in the package's own terms why it is not."""
    calls = [repr, lambda r: r.params, lambda r: r.summary().as_text(), lambda r: r.predict(ROWS)]
    if isinstance(results, smurfpy.Tariff | smurfpy.TariffSum):
        calls[1] = lambda r: (r.table, r.rules, r.history)
    elif hasattr(results, "classes"):
        calls += [lambda r: r.predict_proba(ROWS), lambda r: r.convergence.history]
    else:
        calls += [lambda r: r.clusters, lambda r: r.refit.summary(), lambda r: r.tariff().table]
    for call in calls:
        with suppress(smurfpy.SmurfError), warnings.catch_warnings(action="ignore"):
            call(results)


@pytest.mark.parametrize("fraction", [0, 0.001, 0.3, 0.9999])
def test_a_truncated_file(load, fraction):
    text = TEXTS["frequency"].strip()
    with pytest.raises(StorageError, match="truncated"):
        load(text[: int(len(text) * fraction)])


@pytest.mark.parametrize(
    "text, message",
    [
        ("[]", "does not hold results"),
        ('{"format": "other"}', "does not hold results"),
        ('{"format": "smurfpy results", "version": 99, "new": 1}', "99, which is newer.*Upgrade"),
        ('{"format": "smurfpy results", "version": true}', "no valid version"),
        ('{"format": 1, "format": 2}', "repeats a field"),
        ('{"format": NaN}', "not a JSON number"),
        pytest.param("[" * 100_000, "not JSON", id="deep"),
        (b"\x80\x04\x95 a pickle", "not JSON"),
    ],
)
def test_other_files(load, text, message):
    with pytest.raises(StorageError, match=message):
        load(text)


@pytest.mark.parametrize(
    "name, location, value, message",
    [
        (
            "frequency",
            "results.penalised.coefficients.values.1",
            "nan",
            r"valid number \(at penalised\.coefficients\.values\.1",
        ),
        ("frequency", "results.penalised.coefficients.shape", [2], "do not fill"),
        ("frequency", "results.refit.labels.values.3", 10**6, "cluster is out of range"),
        ("frequency", "results.refit.tied", [[0, 0, 99]], "tied cell"),
        ("frequency", "results.cell_totals", [], "cell totals"),
        ("frequency", "results.refit.tariff_totals", [], "tariff's totals"),
        ("frequency", "results.specification.family.link", "os", r"family\.link\)"),
        ("frequency", "results.specification.design.has_intercept", False, "is not 0"),
        ("frequency", "results.extra", 1, r"not permitted \(at extra\)"),
        ("severity", "results.refit", None, "refit is missing"),
        ("severity", f"{TERMS}.-1.edges.values.0", 10**9, "edge is out of range"),
        ("severity", f"{TERMS}.-1.edges.values.0", -1, "edge is out of range"),
        ("severity", f"{TERMS}.-1.zeros.values.0", 6, "out of range"),
        ("severity", f"{TERMS}.-1.effects.0.coding.indices.values.0", 10**9, "out of range"),
        ("severity", f"{TERMS}.-1.effects.0.coding.indptr.values.1", 10**9, "do not fit"),
        ("severity", f"{TERMS}.-1.effects.0.factors.0.levels.0", "city", "repeated"),
        ("severity", f"{TERMS}.-1.effects.0.factors.0.reference", -1, "out of range"),
        ("severity", f"{TERMS}.4.effects.0.variables.0.states.0", [], "fitted state .* is missing"),
        ("frequency", f"{SPLINE}.states.0.2.1.0", 99.0, "fitted state .* is missing"),
        ("severity", "functions", [], "'capped' is not among"),
        ("scoring", "results.support.values.0", 99, "out of range"),
        ("scoring", "results.classifier.intercepts", {"shape": [1], "values": [0.0]}, "not fit"),
    ],
)
def test_an_inconsistent_file(load, name, location, value, message):
    with pytest.raises(StorageError, match=f"damaged or inconsistent.*{message}"):
        load(edit_document(name, {location: value}))


@pytest.mark.parametrize(
    "code",
    [
        "__import__('pathlib').Path(P).touch()",
        "open(P, 'w')",
        "\uff4fpen(P, 'w')",  # Python reads this wide letter as an o
        "eval('1')",
        "getattr(X, 'to_csv')(P)",
        "X.to_csv(P)",
        "X.apply('to_csv', path_or_buf=P)",
        "X.values.tofile(P)",
        "X.__class__",
        "np.save(P, X)",
        "np.lib.npyio",
        "np.log.__self__",
        "I(np).log(X)",
        "[np][0].log(X)",
        "X.map(open)",
        "np.log(X, out=X)",
        "np.log(**{'x': X})",
        "(lambda: X)()",
        "[x for x in X]",
        "(y := X)",
        "f'{X}'",
        "'{0.__class__}'.format(X)",
        "Q(P)",
        "_states",
        "center(X)",
        "X.map(center)",
        "center(X, _state=_states[0])",
        "X; 1",
        "\0",
        pytest.param("-" * 100_000 + "X", id="deep"),
    ],
)
def test_code_off_the_list_is_refused(load, code, tmp_path):
    code = code.replace("X", "Q('power')").replace("(P", f"({str(tmp_path / 'ran')!r}")
    code = code.replace("=P", f"={str(tmp_path / 'ran')!r}")
    with pytest.raises(StorageError):
        load(edit_document("severity", {f"{POWER}.code": f"Q('power') + ({code})"})).predict(ROWS)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "field, value",
    [
        ("modules", [["np", "os"]]),
        ("modules", [["np", "numpy.f2py"]]),
        ("modules", [["np", "numpy"], ["unused", "this"]]),
        ("modules", []),
        ("functions", [["f", "builtins.eval"]]),
        ("functions", [["Q", "numpy.log"]]),
        ("constants", [["__builtins__", 1]]),
        ("constants", [["np", 1]]),
        ("constants", [["c", {"type": "pickle", "value": ""}]]),
        ("constants", [["c", {"type": "timestamp", "value": "now"}]]),
    ],
)
def test_names_off_the_list_are_refused(load, field, value):
    with pytest.raises(StorageError):
        load(edit_document("severity", {f"{POWER}.{field}": value}))


def test_a_transform_that_gives_other_columns_than_were_fitted(load):
    document = json.loads(TEXTS["frequency"])
    knots, _ = locate_key(document, f"{SPLINE}.states.0.2.1.0".split("."))
    del knots[4]
    with pytest.raises(smurfpy.SmurfError, match="columns"):
        load(json.dumps(document)).predict(ROWS)


def iterate_locations(node, location=()):
    """Everywhere in a document, but for the middle of long lists."""
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    if keys and isinstance(node, list) and not isinstance(node[0], dict):
        keys = sorted({0, len(node) // 2, len(node) - 1})
    for key in keys:
        yield (*location, key)
        yield from iterate_locations(node[key], (*location, key))


LOCATIONS = {name: list(iterate_locations(json.loads(text))) for name, text in TEXTS.items()}
NUMBERS = st.integers(-2, 9) | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
SCALARS = st.none() | st.booleans() | NUMBERS | st.text(max_size=8) | st.just("nan")
VALUES = st.recursive(
    SCALARS, lambda v: st.lists(v, max_size=3) | st.dictionaries(st.text(), v, max_size=2)
)


@FUZZ
@given(st.data())
def test_generated_edits(load, data):
    name = data.draw(st.sampled_from(sorted(TEXTS)))
    document = json.loads(TEXTS[name])
    location = data.draw(st.sampled_from(LOCATIONS[name]))
    owner, key = locate_key(document, location)
    alike = [other for other in LOCATIONS[name] if other[-1] == key]
    match data.draw(st.sampled_from(["delete", "any", "same type", "copy"])):
        case "delete":
            del owner[key]
        case "any":
            owner[key] = data.draw(VALUES)
        case "same type":
            kinds = {bool: st.booleans(), int: NUMBERS, float: NUMBERS, str: st.text(max_size=8)}
            owner[key] = data.draw(kinds.get(type(owner[key]), st.just([])))
        case "copy":
            source, source_key = locate_key(document, data.draw(st.sampled_from(alike)))
            owner[key] = copy.deepcopy(source[source_key])
    with suppress(StorageError):
        use_results(load(json.dumps(document)))


@FUZZ
@given(st.sampled_from(sorted(TEXTS)), st.floats(0, 1), st.integers(0, 9), st.text(max_size=9))
def test_generated_text(load, name, fraction, length, insert):
    text = TEXTS[name]
    start = int(fraction * len(text))
    with suppress(StorageError):
        use_results(load(text[:start] + insert + text[start + length :]))


WORDS = st.sampled_from(
    ["Q('power')", "Q", "np", "pd", "log", "abs", "str", "map", "I", "bs", "_states", "'a'", "2"]
) | st.sampled_from(["open", "exec", "type", "vars", "load", "to_csv", "pipe", "__dict__", "T"])
FORMS = [
    "{}.{}",
    "{}({})",
    "{}[{}]",
    "({} + {})",
    "I(x={1}, *{0})",
    "[{}, {}]",
    "({} if {} else 1)",
]
CODE = st.recursive(WORDS, lambda c: st.builds(str.format, st.sampled_from(FORMS), c, c))


@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore:.*far outside its training range")
@FUZZ
@given(CODE)
def test_generated_code_loads_only_if_every_word_is_listed(load, code):
    code = f"Q('power') + {code}"
    try:
        results = load(edit_document("severity", {f"{POWER}.code": code}))
    except StorageError:
        return
    nodes = list(ast.walk(ast.parse(code)))
    assert {n.id for n in nodes if isinstance(n, ast.Name)} <= {"Q", "np", *expressions.NAMES}
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    assert attributes <= expressions.ATTRIBUTES | expressions.MEMBERS["numpy"]
    with suppress(smurfpy.SmurfError):
        assert np.isfinite(results.predict(ROWS)).all()
