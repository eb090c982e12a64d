"""A Dask frame gives the model of the pandas frame that it stands for. No client runs here."""

import pickle
import re
from itertools import pairwise

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import smurfpy
from smurfpy import Binomial, Gamma, links
from smurfpy.distributed import encoding
from smurfpy.distributed.task_payloads import PartitionData
from smurfpy.exceptions import DataError, FormulaError, InputError, LimitError, SmurfError
from smurfpy.families.family import Family
from smurfpy.tuning.folds import SplitOptions
from tests.distributed.comparisons import FREQUENCY, assert_same_fit

TARIFF = "claims ~ fused(age, bins=8) + fused(region) + lasso(fuel, x) + group(cover)"


@pytest.fixture
def frame(portfolio):
    """Sorted so that partitions hold different levels and ranges."""
    rng, count = np.random.default_rng(0), 3000
    rows = portfolio[:count].assign(
        x=rng.lognormal(size=count),
        year=2e6 + rng.normal(size=count),
        repeats=rng.integers(0, 4, count),
        fold=rng.choice(["b", "c", "a"], count),
        policy=rng.integers(400, size=count),
    )
    return rows.sort_values(["region", "x"])


def partition_frame(frame, each=lambda part: part):
    """Uneven partitions: the first and another are empty, and one has a single row."""
    ends = [0, 0, 1, 700, 700, 1900, len(frame)]
    parts = [each(frame.iloc[low:high]) for low, high in pairwise(ends)]
    meta = dd.utils.clear_known_categories(parts[2][:0])
    return dd.from_delayed(list(map(dask.delayed, parts)), meta, verify_meta=False)


def fit_both(formula, frame, lazy=None, alpha=1e-3, **options):
    lazy = partition_frame(frame) if lazy is None else lazy
    fits = [smurfpy.glm(formula, data, **options).fit(alpha) for data in (lazy, frame)]
    assert_same_fit(*fits)
    return fits


def test_results_equal_those_in_memory(frame):
    frame.loc[frame.index[::50], "age"] = np.nan
    actual, expected = fit_both(TARIFF, frame, freq_weights="repeats", missing="drop", **FREQUENCY)
    assert actual._state.settings == expected._state.settings
    for name in ("deviance", "null_deviance", "aic", "nobs"):
        assert getattr(actual, name) == pytest.approx(getattr(expected, name), rel=1e-9)
    assert_same_fit(actual.refit, expected.refit)
    pd.testing.assert_series_equal(actual.refit.bse, expected.refit.bse, rtol=1e-9)
    pd.testing.assert_frame_equal(actual.clusters, expected.clusters, rtol=1e-9)
    assert actual.summary().tables[1].data == expected.summary().tables[1].data
    tariff = actual.tariff()
    pd.testing.assert_frame_equal(tariff.table, expected.tariff().table, rtol=1e-9)
    offsets = tariff.offset(partition_frame(frame), unseen="nan").compute()
    pd.testing.assert_series_equal(offsets, tariff.offset(frame, unseen="nan"), rtol=1e-9)
    for name in ("fittedvalues", "resid_pearson", "resid_deviance"):
        lazy = getattr(actual, name)
        assert isinstance(lazy, dd.Series)
        pd.testing.assert_series_equal(
            lazy.compute(), getattr(expected, name).reindex(frame.index), rtol=1e-9
        )
        assert len(lazy) == len(frame)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("claims ~ fused(age, power, bins=4) + ridge(region) + year + fuel:x", FREQUENCY),
        ("claims ~ C(region, Sum) + trend(age) + fused(power, graph='all') - 1", FREQUENCY),
        ("claims ~ fused(age) + lasso(region)", FREQUENCY | {"penalty_weights": "adaptive"}),
        ("I(claims > 0) ~ fused(I(age // 10)) + lasso(np.log(x))", {"family": Binomial()}),
        ("claims + repeats ~ lasso(age, region)", {"family": Binomial()}),
        ("x ~ fused(age)", {"family": Gamma(links.Log()), "var_weights": "exposure"}),
        ("scale(amount) ~ center(year) + standardize(x) + lasso(scale(power, ddof=0))", {}),
        ("claims ~ group(bs(x, df=7)) + bs(age, df=5) + bs(power, knots=[90])", FREQUENCY),
        ("claims ~ poly(x, 3) + np.exp(scale(center(age))) + fused(center(power), bins=3)", {}),
    ],
)
def test_terms_and_transforms_learn_from_all_partitions(frame, formula, options):
    fit_both(formula, frame, **options)


@pytest.mark.parametrize(
    "terms",
    [
        "fused(x)",
        "bs(x, df=5) + poly(age, 2) + lasso(scale(power))",
        "fused(x, bins=7) + trend(x)",
        "fused(x, bins=[0.5, 1, 4]) + trend(year, knots=6)",
        "fused(x, age, bins=(5, 3)) + trend(np.round(x, 2), knots=[1, 2])",
    ],
)
def test_quantiles_are_exact_without_fetching_the_values(frame, terms, monkeypatch):
    monkeypatch.setattr(encoding, "MAX_FETCHED_NUMBERS", 300)
    frame["repeats"] *= 0.7
    fit_both(f"claims ~ {terms}", frame, freq_weights="repeats", **FREQUENCY)


def test_a_continuous_column_is_not_collected():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=300_000), "y": rng.normal(size=300_000)})
    lazy = smurfpy.glm("y ~ fused(x) + trend(x)", dd.from_pandas(rows, 4))
    names = smurfpy.glm("y ~ fused(x) + trend(x)", rows)._specification.design.param_names
    assert lazy._specification.design.param_names == names
    assert lazy.sample.traffic.received < rows["x"].nbytes / 10


def test_missing_values_get_a_level(frame, monkeypatch):
    monkeypatch.setattr(encoding, "MAX_FETCHED_NUMBERS", 300)
    frame.loc[frame.index[:700], ["x", "age", "cover"]] = np.nan  # entire partitions
    formula = "claims ~ fused(x, bins=5) + fused(age) + lasso(cover)"
    actual, _ = fit_both(formula, frame, missing="level", **FREQUENCY)
    assert "x[T.Missing]" in actual.params
    assert fit_both(formula, frame, missing="drop", **FREQUENCY)[0].nobs == 2300


def test_a_graph_may_name_levels_that_no_partition_holds(frame, monkeypatch):
    monkeypatch.setattr(encoding, "MAX_FETCHED_NUMBERS", 10)
    variables = {"ring": [(level, (level + 1) % 25) for level in range(25)], "half": np.sqrt}
    formula = "claims ~ fused(bonus_malus, graph=ring) + half(power)"
    fit_both(formula, frame, variables=variables, **FREQUENCY)


def test_partitions_may_have_different_categories(frame):
    types = {"region": "category", "power": "category"}
    frame = frame.astype({"region": "str"}).sort_values("region", ascending=False)
    lazy = partition_frame(frame, lambda part: part.astype(types))
    fit_both("claims ~ fused(region) + fused(power)", frame.astype(types), lazy, **FREQUENCY)
    frame["cover"] = pd.Categorical(frame["cover"], ["full", "none", "basic", "extended"], True)
    fit_both("claims ~ fused(cover)", frame, **FREQUENCY)


@pytest.mark.parametrize(
    "search",
    [
        {"folds": "fold"},
        {"folds": "repeats", "score_on": "refit", "measure": "dss"},
        {"alpha": "holdout", "holdout": "late"},
        {"alpha": "bic"},
    ],
)
def test_searches_equal_those_in_memory(frame, search):
    frame["late"] = frame["policy"] > 300
    frame.loc[frame.index[::40], ["age", "fold"]] = np.nan
    actual, expected = (
        smurfpy.glm(TARIFF, data, missing="drop", **FREQUENCY).fit(alphas=4, threads=2, **search)
        for data in (partition_frame(frame), frame)
    )
    pd.testing.assert_frame_equal(actual.selection.table, expected.selection.table, rtol=1e-9)
    assert_same_fit(actual, expected)


def collect_folds(lazy, **options):
    """Each fold's training and held-out rows, as (offset, response) pairs."""
    sample = smurfpy.glm("claims ~ lasso(x)", lazy, offset="policy").sample

    def pairs(rows):
        return np.concatenate(list(rows.map(lambda b: np.column_stack([b.offset, b.y]))))

    return [
        tuple(map(pairs, part()))
        for part in sample.split_rows(Family.from_statsmodels(None), SplitOptions(**options))
    ]


def test_random_folds_are_seeded_stratified_and_cover_the_rows(frame):
    frame["policy"] = np.arange(len(frame))
    folds = collect_folds(partition_frame(frame))
    for train, test in folds:
        assert sorted([*train[:, 0], *test[:, 0]]) == list(range(3000))
        assert len(test) == 600
        assert abs((test[:, 1] > 0).sum() - (frame["claims"] > 0).sum() / 5) <= 3
    assert len({row for _, test in folds for row in test[:, 0]}) == 3000
    assert np.array_equal(collect_folds(partition_frame(frame))[0][1], folds[0][1])
    assert not np.array_equal(collect_folds(partition_frame(frame), seed=1)[0][1], folds[0][1])
    ((train, test),) = collect_folds(partition_frame(frame), rule="holdout", holdout=0.3)
    assert (len(train), len(test)) == (2100, 900)


@pytest.mark.parametrize("types", [("int64", "float64"), ("str", "category"), ("Int32", "int16")])
def test_a_group_stays_in_one_fold_across_partitions(frame, types):
    def name_groups(part):
        names = part["policy"].map("p{}".format) if "str" in types else part["policy"]
        return part.assign(name=names.astype(types[len(part) > 1000]))

    folds = collect_folds(partition_frame(frame, name_groups), groups="name")
    assert sum(len(test) for _, test in folds) == 3000
    for train, test in folds:
        assert not set(train[:, 0]) & set(test[:, 0])
        assert 70 <= len(set(test[:, 0])) <= 90


def test_predictions_are_lazy(frame):
    fit = smurfpy.glm(TARIFF, frame, **FREQUENCY).fit(1e-3)
    for which in ("mean", "rate", "linear"):
        actual = fit.predict(partition_frame(frame), which).compute()
        pd.testing.assert_series_equal(actual, fit.predict(frame, which))
    frame.loc[frame.index[-1], "region"] = "moon"
    lazy = fit.predict(partition_frame(frame))
    with pytest.raises(DataError, match="moon"):
        lazy.compute()
    assert fit.predict(partition_frame(frame), unseen="nan").isna().sum().compute() == 1
    with pytest.raises(DataError, match="no exposure"):
        fit.predict(partition_frame(frame.drop(columns="exposure")))


@pytest.mark.parametrize(
    ("formula", "column", "value"),
    [
        (TARIFF, "age", np.nan),
        (TARIFF, "x", np.inf),
        (TARIFF, "region", None),
        (TARIFF, "claims", -1),
        (TARIFF, "claims", np.nan),
        (TARIFF, "exposure", -1.0),
        ("claims ~ bs(x, df=4)", "x", np.nan),
        ("claims ~ I(x > 1)", "x", np.nan),
        ("claims ~ fused(regoin)", "x", 1),
        ("claims ~ np.log(powr)", "x", 1),
        ("claim ~ age", "x", 1),
        ("claims ~ fused(age, bins=-1)", "x", 1),
        ("claims ~ I(x.rank())", "x", 1),
        ("I(0 * claims) ~ age", "x", 1),
    ],
)
def test_errors_name_the_cause_and_count_the_rows_of_all_partitions(frame, formula, column, value):
    frame.loc[frame.index[[5, 6, 800, 2500]], column] = value
    causes = []
    for data in (partition_frame(frame), frame):
        with pytest.raises(SmurfError) as caught:
            smurfpy.glm(formula, data, **FREQUENCY)
        causes.append((caught.type, re.split(r"(?<= rows)[ ,]", str(caught.value))[0]))
    assert causes[0] == causes[1]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("claims ~ I(x - x.mean())", r"x.mean\(\), a summary"),
        ("I(claims / np.max(claims)) ~ x", "a summary"),
        ("claims ~ bs(x, knots=np.quantile(x, [0.5]))", "a summary"),
        ("claims ~ cr(x, df=4)", r"cr\(\) cannot learn"),
        ("claims ~ bs(x, df=5, upper_bound=3, extrapolation='clip')", "give knots="),
    ],
)
def test_what_cannot_be_learned_exactly_is_refused(frame, formula, message):
    with pytest.raises(FormulaError, match=message):
        smurfpy.glm(formula, partition_frame(frame))


def test_unusable_arguments_are_refused(frame, monkeypatch):
    lazy = partition_frame(frame.assign(gap=frame["policy"].where(frame["policy"] > 0)))
    with pytest.raises(InputError, match="offset= must name a column"):
        smurfpy.glm(TARIFF, lazy, offset=np.ones(3000))
    with pytest.raises(DataError, match="No row is left to fit: the data have 0"):
        smurfpy.glm(TARIFF, lazy[lazy["age"] < 0])
    with pytest.raises(DataError, match="'region' must hold numbers, but some rows"):
        smurfpy.glm("claims ~ trend(region)", lazy)
    with pytest.raises(DataError, match="'text' holds numbers stored as text"):
        smurfpy.glm("claims ~ fused(text)", lazy.assign(text=lazy["age"].astype(str)))
    model = smurfpy.glm(TARIFF, lazy)
    with pytest.raises(InputError, match=r"Use results.save"):
        pickle.dumps(model)
    with pytest.raises(InputError, match="stay on the workers"):
        model.fit(1e-2).interactions()
    for search, message in [
        ({"folds": np.arange(3000) % 3}, "a count or the name of a column"),
        ({"folds": "policy"}, "pass it as groups="),
        ({"folds": "flod"}, "Did you mean 'fold'"),
        ({"groups": "gap"}, f"missing in {(frame['policy'] == 0).sum()} rows"),
        ({"groups": "policy", "folds": "fold"}, "pass one of them"),
        ({"alpha": "holdout", "holdout": "fold"}, "True or False"),
    ]:
        with pytest.raises(InputError, match=message):
            model.fit(**search)
    monkeypatch.setattr(encoding.limits, "MAX_COLUMNS", 1000)
    with pytest.raises(LimitError, match="more than 1,000 levels"):
        smurfpy.glm("claims ~ lasso(C(x))", lazy)


def test_a_frame_that_changes_between_readings_is_refused(frame):
    readings = iter(range(100))
    lazy = dd.from_map(lambda _: frame[next(readings) :], [0], meta=frame[:0])
    with pytest.raises(DataError, match="has changed since it was first read"):
        smurfpy.glm(TARIFF, lazy)


def test_a_parcel_counts_and_sends_only_what_it_stores():
    first = PartitionData([(np.arange(10_000.0), np.broadcast_to(2.0, 10_000))])
    second = PartitionData([(first.items[0], np.ones(5_000))], first)
    assert 80_000 < first.size < 81_000
    assert 40_000 < second.size < 41_000
    ((numbers, constant),) = pickle.loads(pickle.dumps(first)).items
    assert numbers.flags.writeable and np.array_equal(numbers, np.arange(10_000))
    assert constant.strides == (0,) and constant.sum() == 20_000


@pytest.mark.parametrize("partition_count", [3, 20])
@pytest.mark.parametrize("terms", ["region + x", "lasso(region)", "region:x", "I(region == first)"])
def test_unknown_categories_are_sorted_as_in_memory(frame, terms, partition_count):
    frame = frame.astype({"region": "str"}).sort_values("region", ascending=False)
    frame = frame.reset_index(drop=True)
    lazy = dd.from_pandas(frame, partition_count).astype({"region": "category"})
    options = FREQUENCY | {"variables": {"first": frame["region"].iloc[0]}}
    fit_both(f"claims ~ {terms}", frame.astype({"region": "category"}), lazy, **options)


def test_unknown_categories_keep_an_order_that_all_partitions_share(frame):
    frame["cover"] = pd.Categorical(frame["cover"], ["full", "none", "basic", "extended"])
    actual, _ = fit_both("claims ~ cover", frame, **FREQUENCY)
    assert "cover[T.full]" not in actual.params


def test_ordered_categories_that_differ_between_partitions_are_refused(frame):
    lazy = dd.from_pandas(frame.astype({"region": "str"}).reset_index(drop=True), 3)
    lazy["region"] = lazy["region"].astype("category").cat.as_ordered()
    with pytest.raises(DataError, match="CategoricalDtype"):
        smurfpy.glm("claims ~ fused(region)", lazy, **FREQUENCY)


@pytest.mark.parametrize("calculate_divisions", [False, True])
def test_predictions_align_with_the_columns_of_a_parquet_frame(
    frame, tmp_path, calculate_divisions
):
    frame = frame.reset_index(drop=True)
    dd.from_pandas(frame, 10).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path, calculate_divisions=calculate_divisions)
    actual, expected = fit_both("claims ~ fused(age, bins=8) + x:fuel", frame, lazy, **FREQUENCY)
    for predictions in (actual.predict(lazy), actual.tariff().predict(lazy), actual.fittedvalues):
        residuals = (lazy.claims - predictions).compute()
        np.testing.assert_allclose(residuals, expected.resid_response, atol=1e-9)
    constant = smurfpy.glm("claims ~ 1", frame).fit()
    residuals = (lazy.claims - constant.predict(lazy)).compute()
    np.testing.assert_allclose(residuals, frame.claims - frame.claims.mean(), atol=1e-9)


def test_a_column_named_like_a_row_count_is_reported_unchanged(frame):
    frame["3 rows"] = np.where(np.arange(len(frame)) % 500, 1.0 + frame["x"], np.nan)
    with pytest.raises(DataError, match=r"^'3 rows' is missing .* in 6 rows") as error:
        smurfpy.glm("claims ~ fused(`3 rows`)", partition_frame(frame), **FREQUENCY)
    assert pickle.loads(pickle.dumps(error.value)).row_count == 6
