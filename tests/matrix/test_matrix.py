"""The design matrix's products against dense numpy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from smurfpy.losses.hessians import WeightedMatrix, build_hessian
from smurfpy.losses.rows import Rows
from smurfpy.matrix.matrix import EncodedColumns, Matrix, make_indicator

ROW_COUNT = 400


def make_effect(kind, rng):
    """Stored columns, and the same as a dense array."""
    if kind in ("dense", "sparse", "coded sparse"):
        values = rng.normal(size=(ROW_COUNT, 4)) * (rng.random((ROW_COUNT, 4)) < 0.4)
        if kind == "coded sparse":
            coding = rng.permutation(np.eye(4))[:, :3] * [1, -2, 3]
            return EncodedColumns(
                sparse.csr_array(values), sparse.csr_array(coding)
            ), values @ coding
        return EncodedColumns(values if kind == "dense" else sparse.csr_array(values)), values
    codes = rng.integers(5 if kind == "contrast" else kind, size=ROW_COUNT).astype(np.int16)
    coding = rng.normal(size=(5, 3)) if kind == "contrast" else np.eye(kind)[:, kind % 2 :]
    return EncodedColumns(codes, sparse.csr_array(coding)), coding[codes]


LAYOUTS = [
    (),
    (7,),
    ("dense",),
    ("sparse",),
    (2, 2, 3, 2, 5),
    (30, 3, 17, 40),
    (600, 501, 2),
    ("dense", 3, "sparse", "contrast", "dense", 20, "coded sparse"),
]


@pytest.fixture(params=LAYOUTS, ids=str)
def matrix_and_dense(request):
    rng = np.random.default_rng(0)
    effects = [make_effect(kind, rng) for kind in request.param]
    dense = np.column_stack([np.ones(ROW_COUNT), *(values for _, values in effects)])
    return Matrix.assemble(ROW_COUNT, [columns for columns, _ in effects]), dense


def assert_products_match(matrix, dense):
    rng = np.random.default_rng(1)
    b, r = rng.normal(size=dense.shape[1]), rng.normal(size=len(dense))
    w = np.maximum(r, 0)
    assert (matrix.row_count, matrix.column_count) == dense.shape
    assert_allclose(matrix.dot(b), dense @ b, atol=1e-11)
    assert_allclose(matrix.transposed_dot(r), r @ dense, atol=1e-11)
    half = matrix.compute_half_gram(w)
    assert_allclose(half + half.T, (dense.T * w) @ dense, atol=1e-10)


def draw_labels(column_count):
    return np.append(0, np.random.default_rng(2).choice([-1, 1, 2, 3], column_count - 1))


def test_products(matrix_and_dense):
    matrix, dense = matrix_and_dense
    assert_products_match(matrix, dense)
    w = np.linspace(0, 2, ROW_COUNT)
    assert_allclose(matrix.transposed_dot(w, squared=True), w @ dense**2)


@pytest.mark.parametrize("rows", [slice(10, 200), np.array([5, 3, 3, 399]), np.zeros(0, int)])
def test_products_of_some_rows(matrix_and_dense, rows):
    assert_products_match(matrix_and_dense[0].take(rows), matrix_and_dense[1][rows])


def test_products_through_clusters(matrix_and_dense):
    matrix, dense = matrix_and_dense
    basis = make_indicator(draw_labels(matrix.column_count), 4)
    assert_products_match(matrix.reparameterize(basis), dense @ basis)


@pytest.mark.parametrize("is_dense", [True, False])
@pytest.mark.parametrize("intercept", [True, False])
def test_hessians_sum_over_batches_and_profile_out_the_intercept(
    matrix_and_dense, is_dense, intercept
):
    (matrix, dense), w = matrix_and_dense, np.linspace(0, 2, ROW_COUNT)
    rows = Rows(WeightedMatrix(matrix.take(s), w[s]) for s in (slice(0, 150), slice(150, None)))
    hessian = build_hessian(rows, matrix.column_count, intercept, is_dense)
    centred = dense - np.average(dense, 0, w) * intercept
    expected, b = (centred.T * w) @ centred, np.cos(np.arange(matrix.column_count))
    assert_allclose(hessian.dot(b), expected @ b, atol=1e-9)
    labels = draw_labels(matrix.column_count)
    basis = make_indicator(labels, 4)
    assert_allclose(hessian.collapse(labels, 4), basis.T @ expected @ basis, atol=1e-9)


@pytest.mark.parametrize("sizes", [(150, 20), (200, 150, 12, 90, 3), (400, 300, 130, 129)])
def test_products_of_many_rows_whose_codes_are_joined_in_pairs(sizes):
    rng, row_count = np.random.default_rng(0), 25_001
    codes = [np.minimum(rng.geometric(0.1, row_count), size) - 1 for size in sizes]
    codes[0] = rng.integers(sizes[0], size=row_count) if len(sizes) > 2 else codes[0]
    effects = [
        EncodedColumns(c, sparse.eye_array(n, format="csr"))
        for c, n in zip(codes, sizes, strict=True)
    ]
    matrix = Matrix.assemble(row_count, effects)
    assert matrix.blocks[0]._cells.members is not None
    X = sparse.hstack(
        [np.ones((row_count, 1)), *map(make_indicator, codes, sizes, strict=True)], format="csr"
    )
    b, r = rng.normal(size=X.shape[1]), rng.normal(size=row_count)
    assert_allclose(matrix.dot(b), X @ b, atol=1e-11)
    assert_allclose(matrix.transposed_dot(r), r @ X, atol=1e-10)
