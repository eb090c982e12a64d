import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import smurfpy
from smurfpy.plotting.diagnostics import compute_grouped_residuals
from tests.portfolio_fits import FORMULAS, assert_close, fit_frequency

plt.switch_backend("Agg")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def make_axes():
    return Figure().add_subplot()


def get_line(ax, label):
    return next(line for line in ax.lines if line.get_label().startswith(label)).get_xydata()


@pytest.mark.parametrize("terms", [*FORMULAS[:-1], "bs(age, df=5) + poly(power, 2)"])
def test_every_factor_has_a_panel(portfolio, terms):
    results = fit_frequency(terms, portfolio)
    axes = results.plot()
    assert len(axes) == len(results.tariff().factors)
    assert all(ax.has_data() and np.isfinite(ax.axis()).all() for ax in axes)


def test_steps_and_curves_are_the_tariffs(portfolio):
    portfolio.loc[::9, "age"] = np.nan
    results = fit_frequency("fused(age) + trend(power) + fused(region)", portfolio, missing="level")
    levels, ax = results.tariff().by_level.set_index("factor"), make_axes()
    assert results.plot("age", ax=ax) is ax
    for name in ("penalised", "refitted"):
        heights = get_line(ax, name)[:, 1]
        assert_close(heights[~np.isnan(heights)][::2], levels.loc["age", name])
    powers, heights = get_line(results.plot("power", ax=make_axes()), "penalised").T
    rates = results.predict(pd.DataFrame({"age": 40, "region": "city", "power": powers}), "rate")
    assert_close(heights / heights[0], rates / rates[0])
    regions = levels.loc["region"]
    adjusted = regions["relativity"] * regions["observed"] / regions["fitted"]
    assert_close(get_line(results.plot("region", ax=make_axes()), "observed")[:, 1], adjusted)
    base = results.tariff()["region"].query("relativity == 1")["observed"].item()
    raw = get_line(results.plot("region", observed="raw", ax=make_axes()), "observed")[:, 1]
    assert_close(raw, regions["observed"] / base)


def test_other_links_show_the_link_scale(portfolio):
    results = smurfpy.glm("I(claims > 0) ~ fuel", portfolio, smurfpy.Binomial()).fit()
    ax = results.plot("fuel", base={"fuel": "diesel"}, ax=make_axes())
    assert_close(get_line(ax, "fitted")[:, 1], [0, results.params.iloc[1]])
    assert "logit" in ax.get_ylabel()


def test_grids_and_maps(portfolio):
    portfolio["x"], portfolio["y"] = portfolio["age"] % 9, portfolio["age"] // 9
    graph = smurfpy.neighbours(portfolio, "age", "x", "y")
    results = fit_frequency(
        "fused(age, graph=g) + fused(cover, region)", portfolio, 1e-4, variables={"g": graph}
    )
    levels = results.tariff().by_level.set_index("factor")
    area, grid = results.plot(coordinates=portfolio[["age", "x", "y"]])
    ages, by_age = area.collections[0].get_offsets() @ [1, 9], levels.loc["age"].set_index("level")
    assert_close(
        np.exp(area.collections[0].get_array()), by_age["relativity"][ages.astype(int).tolist()]
    )
    assert_close(
        np.exp(grid.collections[0].get_array()).T.ravel(), levels.loc["cover:region", "relativity"]
    )
    assert "ranked" in results.plot("age", ax=make_axes()).get_xlabel()
    with pytest.raises(smurfpy.InputError, match="three columns"):
        results.plot(coordinates=portfolio[["x", "y"]])
    with pytest.warns(smurfpy.DataWarning, match="lack 1 level"):
        results.plot(coordinates=portfolio.query("age > 18")[["age", "x", "y"]])


def test_one_group_of_residuals_is_the_overall_imbalance(portfolio):
    results = fit_frequency("lasso(age) - 1", portfolio, 0.1)
    expected = results.fittedvalues.sum()
    rates, scores = compute_grouped_residuals(results._state, 1)
    assert_close(rates, expected / portfolio["exposure"].sum())
    assert_close(scores, (portfolio["claims"].sum() - expected) / np.sqrt(expected))


def test_diagnostic_and_validation_charts_show_their_tables(portfolio):
    results = fit_frequency("fused(age) + power", portfolio)
    validation = results.validate(portfolio)
    assert_close(
        results.plot_residuals("pearson", ax=make_axes()).lines[0].get_ydata(),
        results.resid_pearson,
    )
    assert (
        len(get_line(results.plot_convergence(make_axes()), "optim"))
        == results.convergence.iterations
    )
    assert_close(
        get_line(validation.plot_lift(ax=make_axes()), "actual")[:, 1],
        validation.lift()["actual_rate"],
    )
    double = validation.plot_double_lift(results.refit, ax=make_axes())
    assert_close(
        get_line(double, "the other")[:, 1], validation.double_lift(results.refit)["other_rate"]
    )
    assert list(get_line(validation.plot_lorenz(make_axes()), "Gini")[-1]) == [1, 1]


@pytest.mark.parametrize("family", [smurfpy.Poisson(), smurfpy.Gaussian()])
def test_a_report_is_self_contained(portfolio, family, tmp_path):
    results = smurfpy.glm("claims ~ fused(age)", portfolio, family).fit("bic")
    results.report(tmp_path / "r.html")
    html = (tmp_path / "r.html").read_text()
    links = re.findall(r'(?:src|href)="(.{1,5})', html)
    assert links.count("data:") == 5 and all(link[0] == "#" or link == "data:" for link in links)
    assert f"{results.deviance:.2f}" in html


def test_a_loaded_model_reports_the_same(portfolio, tmp_path):
    results = fit_frequency("fused(age) + trend(power) + bonus_malus", portfolio)
    results.save(tmp_path / "m.json")
    loaded = smurfpy.load(tmp_path / "m.json")
    for old, new in ((results, loaded), (results.refit, loaded.refit)):
        pd.testing.assert_frame_equal(new.tariff().table, old.tariff().table)
    for old, new in zip(results.plot(), loaded.plot(), strict=True):
        assert_close(get_line(new, "observed"), get_line(old, "observed"))
    loaded.report(tmp_path / "r.html")
    assert f"{results.tariff().base_rate:.6g}" in (tmp_path / "r.html").read_text()


def test_the_bold_line_is_the_model_that_was_asked_for(portfolio):
    results = fit_frequency("fused(age)", portfolio)
    for fit, label in ((results, "penalised"), (results.refit, "refitted")):
        bold = max(fit.plot("age", ax=make_axes()).lines, key=lambda line: line.get_linewidth())
        assert bold.get_label() == label
        assert_close(bold.get_ydata()[::2], fit.tariff().by_level["relativity"])


@pytest.mark.parametrize("term", ["fused", "smooth", "trend"])
@pytest.mark.parametrize(("shift", "scale"), [(1, "log"), (-2, "asinh")])
def test_a_skewed_number_gets_a_logarithmic_axis(portfolio, term, shift, scale):
    portfolio["density"] = np.random.default_rng(0).lognormal(5, 2, len(portfolio)).round() + shift
    results = fit_frequency(f"{term}(density) + {term}(age)", portfolio)
    density, age = results.plot()
    assert (density.get_xscale(), age.get_xscale()) == (scale, "linear")
    quartiles = density.transLimits.transform(
        density.transScale.transform(np.c_[portfolio["density"].quantile([0.25, 0.75]), [1, 1]])
    )
    assert np.ptp(quartiles[:, 0]) > 0.15
    density, age = results.plot(x_scale={"density": "linear", "age": "log"})
    assert (density.get_xscale(), age.get_xscale()) == ("linear", "log")
    assert density.get_ylim()[0] > 0
    with pytest.raises(smurfpy.InputError, match="x_scale"):
        results.plot(x_scale="sqrt")


def test_exposure_bars_have_a_scale(portfolio):
    ax = fit_frequency("fuel", portfolio).plot("fuel", ax=make_axes())
    assert_close(
        ax.child_axes[0].get_ylim(), [0, portfolio.groupby("fuel")["exposure"].sum().max()]
    )


def test_smooth_and_random_terms(portfolio):
    portfolio["zone"] = [f"z{index % 400}" for index in range(len(portfolio))]
    portfolio.loc[portfolio["zone"] == "z77", "claims"] += 2
    results = fit_frequency("smooth(age) + random(zone) + smooth(age, power, bins=4)", portfolio)
    age, zone, grid = results.plot()
    levels = results.tariff().by_level.set_index("factor")
    assert_close(get_line(age, "fitted")[::2, 1], levels.loc["age", "relativity"])
    band = next(c for c in age.collections if c.get_label() == "95% interval").get_paths()[0]
    assert_close(band.vertices[:, 1].max(), levels.loc["age", "upper"].max())
    assert zone.texts[0].get_text().startswith("highest\nz77: ")
    assert grid.collections[0].get_array().shape == (4, 4)


def test_a_factor_by_year_shows_each_years_observed_effect(portfolio):
    portfolio["year"] = 2020 + np.arange(len(portfolio)) % 2
    results = fit_frequency("fused(region) + trend(age) + fused(age, power, bins=3)", portfolio)
    region, _ = results.plot(by="year")  # the grid has no panel
    relativities = results.tariff().by_level.query("factor == 'region'").set_index("level")
    names = [label.get_text() for label in region.get_xticklabels() + region.get_yticklabels()]
    for year, rows in portfolio.assign(mean=results.predict()).groupby("year"):
        totals = rows.groupby("region")[["claims", "mean"]].sum()
        ratios = totals["claims"] / totals["mean"] * totals["mean"].sum() / totals["claims"].sum()
        expected = (ratios * relativities["relativity"])[names[: len(ratios)]]
        assert_close(get_line(region, f"year = {year}")[:, 1], expected)
    with pytest.raises(smurfpy.InputError, match="one column"):
        results.plot("age:power", by="year")
    with pytest.raises(smurfpy.InputError, match="at most 10"):
        results.plot("region", by=portfolio["age"].astype(str))


@pytest.mark.parametrize("term", ["fused", "smooth"])
def test_special_values_are_separate_steps(portfolio, term):
    portfolio.loc[::5, "age"], portfolio.loc[1::9, "age"] = 0, np.nan
    results = fit_frequency(f"{term}(age, special=[0])", portfolio, missing="level")
    ax = results.plot("age", ax=make_axes())
    heights = ax.lines[0].get_ydata()
    assert_close(heights[~np.isnan(heights)][::2], results.tariff().by_level["relativity"])
    assert [text.get_text() for text in ax.texts] == ["0", "Missing"]


def test_a_trends_exposure_bars_leave_out_special_values(portfolio):
    ordinary = fit_frequency("trend(age)", portfolio[::2]).plot("age", ax=make_axes())
    portfolio.loc[1::2, "age"] = 0
    special = fit_frequency("trend(age, special=[0])", portfolio).plot()[0]
    np.testing.assert_allclose(special.child_axes[0].get_ylim(), ordinary.child_axes[0].get_ylim())


def test_a_report_opens_with_accuracy_and_the_edited_tariff(portfolio, tmp_path):
    results, path = fit_frequency("fused(age)", portfolio), tmp_path / "r.html"
    tariff = results.tariff().add_loading("<expenses>", 1.25)
    impact = smurfpy.measure_impact(tariff, results, portfolio)
    results.report(path, portfolio, tariff=tariff, impact=impact)
    html = path.read_text()
    headings = re.findall(r'<h2 id="(\w+)', html)
    assert headings[:5] == ["Accuracy", "Importance", "Tariff", "Edits", "Impact"]
    assert "&lt;expenses&gt;" in html.split('id="Edits"')[1] and "<expenses>" not in html
    assert f"{tariff.validate(portfolio).deviance:,.1f}"[:-2] in html.split('id="Importance"')[0]
    with pytest.raises(smurfpy.InputError, match="impact must be"):
        results.report(path, impact="premium")


def test_a_report_takes_out_of_fold_results(portfolio, tmp_path):
    results, path = fit_frequency("random(region)", portfolio), tmp_path / "r.html"
    validation = results.cross_validate(folds=2)
    results.report(path, validation, importance=results.compute_importance(folds=2))
    html = path.read_text()
    assert f"{validation.gini:.4f}"[:-1] in html and "deviance_increase" in html


def test_a_tariffs_bars_sum_to_its_exposure(portfolio):
    for ax in fit_frequency("fused(age) + fuel", portfolio).tariff().plot():
        heights = np.array([path.vertices[1, 1] for path in ax.collections[0].get_paths()])
        total = heights.sum() / heights.max() * ax.child_axes[0].get_ylim()[1]
        assert_close(total, portfolio["exposure"].sum())
