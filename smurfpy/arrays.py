"""Type aliases for arrays and for the forms of user input."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

if TYPE_CHECKING:
    import pandas as pd
    from narwhals.typing import IntoFrame
    from statsmodels.genmod.families import Family

# numpy's stubs lose the element type in most operations, so only the names tell these apart.
type Array = NDArray[Any]
type Floats = Array
type Ints = Array
type Bools = NDArray[np.bool_]
type Sparse = sparse.csr_array | sparse.csc_array
type Matrixlike = Floats | Sparse

type TableLike = pd.DataFrame | Mapping[str, ArrayLike] | IntoFrame | Array
type ColumnLike = str | pd.Series | ArrayLike  # a column's name, or one value for each row
type FamilyLike = Family

EPSILON = float(np.finfo(float).eps)


def to_dense(values: Matrixlike) -> Floats:
    return values.toarray() if sparse.issparse(values) else values  # type: ignore[union-attr]
