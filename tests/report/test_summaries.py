"""Summaries, band labels, the plots of a search and a path, and `python -m smurfpy`."""

import html
import re
import runpy

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import smurfpy
from tests.by_hand import MAP, simulate_policies

D = simulate_policies()
HOSTILE = ["<script>alert(1)</script>", r"50% & $x_1^2$ \input{a} #~", "=1+1"]


def banded(levels, values, term="fused(k)"):
    frame = pd.DataFrame({"k": levels, "y": np.array(values, float)})
    return smurfpy.glm(f"y ~ {term}", pd.concat([frame] * 2)).fit(1e-3)


def rows_of(summary):
    return {row[0]: row[1:] for row in summary.tables[1].cells}


@pytest.mark.parametrize(
    ("levels", "labels"),
    [
        ([18, 19, 20, 21, 22], ["18-19", "20", "21+"]),
        ([10, 20, 30, 40, 50], ["10-29", "30-39", "40+"]),
        ([-5, -4, -3, 0, 1], ["-5 to -4", "-3 to -1", "0+"]),
        ([0.5, 1.5, 2.25, 1 / 0.3, 7], ["<2.25", "[2.25, 3.33333)", "3.33333+"]),
        (50 + np.arange(5) / 1e6, ["<50.000002", "[50.000002, 50.000003)", "50.000003+"]),
        (np.arange(5) * 1e6 / 3, ["<666667", "[666667, 1000000)", "1000000+"]),
        (list("abcde"), ["a, b", "c", "d, e"]),
        (pd.Categorical(list("edcba"), list("edcba"), ordered=True), ["e, d", "c", "b, a"]),
    ],
)
def test_band_labels(levels, labels):
    results = banded(levels, [0, 0, 1, 2, 2])
    assert results.clusters.band.tolist() == labels
    assert results.clusters.rows.tolist() == [4, 2, 4]
    assert list(rows_of(results.summary())) == ["Intercept", *(f"k[{name}]" for name in labels)]


def test_long_runs_and_lists_are_shortened():
    names = [f"zone{i:02}" for i in range(61)]
    values = [0] * 60 + [1]
    ordered = banded(pd.Categorical(names, ordered=True), values).clusters
    assert ordered.band.tolist() == ["zone00 to zone59", "zone60"]
    listed = banded(names, values).clusters
    assert listed.band[0] == "zone00, zone01, zone02, zone03 and 56 more"
    assert listed.levels[0] == tuple(names[:60])
    assert banded(names, np.ones(61)).clusters.band.tolist() == ["all"]


def test_equal_values_that_are_not_adjacent_are_two_bands():
    assert banded([1, 2, 3], [0, 1, 0]).clusters.band.tolist() == ["1", "2", "3+"]


def test_the_summary_shows_each_band_s_numbers_and_each_term_s_graph():
    terms = "fused(age) + fused(zone, graph=MAP) + fused(u, bins=5) + fused(fuel) + lasso(x)"
    model = smurfpy.glm(
        f"count ~ {terms}", D, smurfpy.Poisson(), exposure="e", variables={"MAP": MAP}
    )
    results = model.fit(alphas=[0.03, 0.02])
    bands, refit = results.clusters.query("term == 'fused(age)'"), results.refit
    plain, inferred = rows_of(results.summary()), rows_of(refit.summary())
    assert len(plain) == len(inferred) == len(results.clusters) + 2 < len(results.params)
    for band in bands.iloc[1:].itertuples():
        rows, name = D[D.age.isin(band.levels)], f"age[T.{band.levels[-1]}]"
        assert (band.rows, band.exposure) == (len(rows), pytest.approx(rows.e.sum()))
        value = results.params[name]
        shown = np.array(plain[f"age[{band.band}]"], float)
        assert_allclose(shown, [len(rows), value, np.exp(value)], atol=1e-4)
        expected = [refit.params, refit.bse, refit.tvalues, refit.pvalues]
        expected = [*(column[name] for column in expected), *refit.conf_int().loc[name]]
        assert_allclose(np.array(inferred[f"age[{band.band}]"][1:], float), expected, atol=5e-3)
    text = " ".join(str(refit.summary()).split())
    for phrase in (
        "chain of 8 levels",
        "graph of 6 levels, 7 edges",
        "5 bands cut from u",
        "all pairs of 2 levels",
        "5-fold cross-validation",
        "conditional on the selection",
        f"Deviance: {refit.deviance:.2f}",
    ):
        assert phrase in text


def test_grids_and_trends_have_a_row_for_each_band_or_piece():
    frame = pd.DataFrame(np.indices((4, 4)).reshape(2, -1).T, columns=["a", "b"])
    frame["y"] = 1.0 * (frame.a > 1) * (frame.b > 0)
    bands = smurfpy.glm("y ~ fused(a, b)", frame).fit(1e-3).clusters
    assert "2+ x 1+" in bands.band.tolist()
    assert bands.rows.sum() == 16
    line = pd.DataFrame({"x": range(11), "y": np.abs(np.arange(11) - 4)})
    rows = rows_of(smurfpy.glm("y ~ trend(x, knots=[4])", line).fit(1e-7).summary())
    assert rows["x[slope 0 to 4]"][1] == "-1.0000"
    assert rows["x[slope 4 to 10]"][1] == "1.0000"


def test_many_dropped_columns_are_counted_and_not_listed():
    X = np.random.default_rng(0).normal(size=(50, 40))
    summary = smurfpy.GLM(3 * X[:, 7], X, "lasso").fit(0.5).summary()
    assert list(rows_of(summary)) == ["Intercept", "x7"]
    assert "39 columns with a coefficient of 0" in summary.as_text()


@pytest.fixture
def hostile():
    frame = pd.DataFrame({"<b>$k$": np.repeat(HOSTILE, 9), "<i>y": np.repeat([0, 2, 5], 9)})
    frame["_x"] = np.cos(np.arange(27))
    return smurfpy.glm("`<i>y` ~ fused(`<b>$k$`) + _x", frame, smurfpy.Poisson())


def test_users_text_stays_text(hostile):
    summary = hostile.fit(0.01).refit.summary()
    page, latex = summary.as_html(), summary.as_latex()
    assert page == summary._repr_html_()
    assert set(re.findall(r"</?(\w+)", page)) == {"p", "strong", "table", "tr", "th", "td"}
    assert all(level in html.unescape(page) and level in str(summary) for level in HOSTILE)
    assert r"50\% \& \$x\_1\textasciicircum{}2\$ \textbackslash{}input\{a\} \#" in latex
    assert not re.search(r"(?<!\\)[%$#_^~<>]|\\input", latex)
    assert all("<script>" not in table.as_html() for table in summary.tables)


def axes():
    return FigureCanvasAgg(Figure()).figure.subplots()


def test_the_plot_of_a_search():
    selection = smurfpy.glm("y ~ fused(age)", D).fit("cv1se").selection
    ax = selection.plot(axes())
    curve, marker = ax.lines
    assert_allclose(curve.get_data(), [selection.alphas, selection.scores])
    assert marker.get_xdata()[0] == selection.alpha
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert band.max() == (selection.scores + selection.standard_errors).max()
    assert ax.get_xscale() == "log"
    ax.figure.canvas.draw()


def test_the_plot_of_a_path(hostile):
    path = smurfpy.glm("y ~ lasso(x) + fused(fuel)", D).path([0.01, 0, 0.1])
    drawn = [line.get_ydata() for line in path.plot(axes()).lines]
    assert_allclose(drawn[0], path.params.x[[0.01, 0.1]] * D.x.std())
    sign = 1 if D.fuel.mode()[0] == "diesel" else -1
    moving = max(drawn[1:], key=lambda line: abs(line[0]))
    assert_allclose(moving, sign * path.params["fuel[T.petrol]"][[0.01, 0.1]])
    ax = hostile.path(4).plot(axes())
    labels = [text.get_text() for text in ax.get_legend().texts]
    assert r"<b>\$k\$" in labels[0]
    assert labels[1] == "_x"
    ax.figure.canvas.draw()


def test_the_main_job_finds_the_true_bands(capsys):
    runpy.run_module("smurfpy", run_name="__main__")
    summary, actual, true = re.split("Bands found:|True bands", capsys.readouterr().out)
    assert "simulated" in summary
    assert "smooth(age)" in summary
    assert "colour" not in summary
    assert "CASE WHEN" in true
    for _, start, _ in smurfpy.datasets.motor_bands().to_numpy():
        if isinstance(start, int):
            assert re.search(rf" {start}[-+]", actual)
    assert "city, port" in actual
    assert float(re.search(r"18-24 +(\S+)", actual)[1]) == pytest.approx(2.2, rel=0.05)
