"""A connected graph of levels, from where each one lies."""

import numpy as np
import pandas as pd
from scipy import sparse, spatial
from scipy.sparse import csgraph

from smurfpy.arrays import Floats, Ints, TableLike
from smurfpy.data.observations import align_column
from smurfpy.data.table import Table
from smurfpy.exceptions import DataError, format_count, format_values, validate_number
from smurfpy.options import validate_keywords

_KM_PER_DEGREE = 111.195


@validate_keywords
def neighbours(
    data: TableLike,
    level: str,
    x: str,
    y: str,
    *,
    degrees: bool = False,
    max_distance: float | None = None,
) -> pd.DataFrame:
    """Join levels that are next to each other, by Delaunay triangulation, for ``graph=``.

    Parameters
    ----------
    data : table
        Any number of rows for each level, which lies at their mean position.
    level, x, y : str
        The columns of labels and of coordinates.
    degrees : bool
        x and y are longitude and latitude; distances are then in kilometres.
    max_distance : float, optional
        Leave out longer edges, except the shortest ones that keep the graph connected.

    Returns
    -------
    DataFrame
        A row for each edge, with the levels at its two ends.
    """
    levels, points = compute_centres(Table.from_data(data), level, x, y)
    if len(levels) < 2:
        raise DataError(f"A graph needs two levels or more; {level!r} has {len(levels)}.")
    coordinates, first, inverse = np.unique(
        _project_points(points) if degrees else points, True, True, axis=0
    )
    edges = _triangulate_points(coordinates)
    if max_distance is not None:
        edges = _prune_edges(coordinates, edges, validate_number("max_distance", max_distance))
    duplicates = np.column_stack([first[inverse.ravel()], np.arange(len(levels))])
    edges = np.vstack([first[edges], duplicates[duplicates[:, 0] != duplicates[:, 1]]])
    low, high = np.unique(np.sort(edges, axis=1), axis=0).T
    return pd.DataFrame({level: levels[low], f"{level}_neighbour": levels[high]})


def compute_centres(table: Table, level: str, x: str, y: str) -> tuple[pd.Index, Floats]:
    """The levels in order, and the mean coordinates of each."""
    values = align_column("level", level, table)
    codes = values.distinct[0]
    points = np.column_stack(
        [align_column("x", x, table).read_numbers(), align_column("y", y, table).read_numbers()]
    )
    has_coordinates = (codes >= 0) & np.isfinite(points).all(axis=1)
    if len(
        unlocated := np.setdiff1d(codes[(codes >= 0) & ~has_coordinates], codes[has_coordinates])
    ):
        raise DataError(
            f"{x!r} or {y!r} is missing for {format_count(len(unlocated), 'level')} of {level!r}: "
            f"{format_values(values.labels[code] for code in unlocated)}."
        )
    groups = pd.DataFrame(points[has_coordinates]).groupby(codes[has_coordinates])
    means = groups.mean().clip(groups.min(), groups.max())  # equal rows give exactly their value
    labels = [values.labels[code] for code in means.index]
    order = sorted(range(len(labels)), key=lambda i: (isinstance(labels[i], str), labels[i]))
    return pd.Index(labels, tupleize_cols=False)[order], means.to_numpy()[order]


def _project_points(points: Floats) -> Floats:
    """Kilometres east and north of the middle, which serves for a country."""
    longitude, latitude = points.T
    if np.abs(latitude).max() > 90:
        raise DataError("With degrees=True, y is a latitude and must be from -90 to 90.")
    middle = np.angle(np.exp(1j * np.radians(longitude)).sum(), deg=True)
    east = ((longitude - middle + 180) % 360 - 180) * np.cos(np.radians(latitude))
    return _KM_PER_DEGREE * np.column_stack([east, latitude])


def _triangulate_points(coordinates: Floats) -> Ints:
    """The edges between distinct points."""
    centred = coordinates - coordinates.mean(axis=0)
    _, extents, directions = np.linalg.svd(centred, full_matrices=False)
    if len(coordinates) < 3 or extents[1] <= 1e-7 * extents[0]:  # a line has no triangles
        order = np.argsort(centred @ directions[0])
        return np.column_stack([order[:-1], order[1:]])
    mesh = spatial.Delaunay(centred)
    sides = mesh.simplices[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)
    left_out = mesh.coplanar[:, [0, 2]]  # almost coincident with another point
    return np.unique(np.sort(np.vstack([sides, left_out]), axis=1), axis=0)


def _prune_edges(coordinates: Floats, edges: Ints, max_distance: float) -> Ints:
    lengths = np.hypot(*(coordinates[edges[:, 0]] - coordinates[edges[:, 1]]).T)
    graph = sparse.csr_array((lengths, tuple(edges.T.astype(np.int32))), (len(coordinates),) * 2)
    tree = np.column_stack(csgraph.minimum_spanning_tree(graph).nonzero())
    return np.vstack([edges[lengths <= max_distance], tree])
