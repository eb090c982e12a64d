"""Row norms and group products of random mixed designs, against dense algebra."""

import numpy as np
import pytest
from scipy import sparse

from smurfpy.matrix import row_products
from smurfpy.matrix.matrix import EncodedColumns, Matrix


@pytest.mark.parametrize("row_count", [30, 3000])  # without and with the table of pairs
@pytest.mark.parametrize("seed", range(8))
def test_products_equal_dense_algebra(seed, row_count, monkeypatch):
    monkeypatch.setattr(row_products, "_CHUNK_ROWS", 700)
    random, effects = np.random.default_rng(seed), []
    if seed & 1:
        for size in (2, 5, 40):
            coding = sparse.random_array((size, 4), density=0.5, format="csr", rng=random)
            effects.append(EncodedColumns(random.integers(0, size, row_count), coding))
    if seed & 2:
        effects.append(EncodedColumns(random.normal(size=(row_count, 3))))
    if seed & 4:
        values = sparse.random_array((row_count, 6), density=0.2, format="csr", rng=random)
        effects.append(EncodedColumns(values))
    matrix = Matrix.assemble(row_count, effects)
    dense = np.column_stack([matrix.dot(unit) for unit in np.eye(matrix.column_count)])
    basis = sparse.random_array((matrix.column_count, 9), density=0.4, format="csr", rng=random)
    root, weights = random.normal(size=(9, 150)), random.normal(size=row_count)
    norms = row_products.StoredRows.from_matrix(matrix).compute_squared_norms(basis, root)
    np.testing.assert_allclose(norms, np.sum((dense @ basis @ root) ** 2, axis=1), rtol=1e-9)

    codes = random.geometric(0.3, row_count)
    sums = np.zeros((codes.max() + 1, 9))
    np.add.at(sums, codes, weights[:, None] * (dense @ basis))
    batches = [matrix.take(slice(0, 11)), matrix.take(slice(11, None))]
    products = row_products.sum_group_products(batches, basis, weights, codes)
    np.testing.assert_allclose(products, sums.T @ sums, rtol=1e-9, atol=1e-9)
