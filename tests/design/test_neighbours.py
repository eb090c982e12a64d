import numpy as np
import pandas as pd
import pytest
from scipy.spatial import distance

import smurfpy
from tests import shared_data


def find_edges(points, **options):
    frame = pd.DataFrame(np.asarray(points, float), columns=["x", "y"]).reset_index(names="zone")
    graph = smurfpy.neighbours(frame, "zone", "x", "y", **options)
    smurfpy.glm("x ~ fused(zone, graph=graph)", frame)  # refuses a graph with an island
    return set(map(tuple, graph.to_numpy().tolist()))


def test_every_pair_with_an_empty_disc_between_them_is_joined():
    points = np.random.default_rng(0).random((60, 2))
    squares, actual = distance.squareform(distance.pdist(points, "sqeuclidean")), find_edges(points)
    is_empty = (squares[:, None] + squares[None] >= squares[:, :, None] - 1e-15).all(axis=2)
    assert set(map(tuple, np.argwhere(np.triu(is_empty, 1)).tolist())) <= actual
    assert len(actual) <= 3 * len(points) - 6
    assert find_edges(points + 1e6) == actual


@pytest.mark.parametrize(
    ("points", "expected"),
    [
        ([(0, 0), (1, 1)], {(0, 1)}),
        ([(0, 0), (2, 2), (1, 1)], {(0, 2), (1, 2)}),
        ([(0, 0), (0, 0), (0, 0)], {(0, 1), (0, 2)}),
        ([(0, 0), (1, 0), (0, 1), (1, 0)], {(0, 1), (0, 2), (1, 2), (1, 3)}),
    ],
)
def test_lines_and_shared_places(points, expected):
    assert find_edges(points) == expected


def test_long_edges_go_but_islands_stay_joined():
    points = [(0, 0), (1, 0), (0, 1), (50, 0), (51, 0.5)]
    assert find_edges(points, max_distance=2) == {(0, 1), (0, 2), (1, 2), (3, 4), (1, 3)}


def test_a_level_with_no_coordinates_is_named():
    frame = pd.DataFrame({"zone": list("aabc"), "x": [0, np.nan, 1, np.nan], "y": 1.0})
    with pytest.raises(smurfpy.DataError, match="1 level of 'zone': 'c'"):
        smurfpy.neighbours(frame, "zone", "x", "y")


@shared_data.needs_shared
def test_belgian_postcodes():
    data = shared_data.read_dataset("be_mtpl.parquet")
    graph = smurfpy.neighbours(data, "postcode", "long", "lat", degrees=True, max_distance=30)
    actual, expected = (
        set(map(frozenset, g.to_numpy())) for g in (graph, shared_data.read_neighbours())
    )
    assert len(actual & expected) > 0.99 * len(
        actual | expected
    )  # the two projections differ a little
