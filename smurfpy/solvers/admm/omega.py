"""The matrix Omega of the quadratic penalty, in whichever form the user gave it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.linalg import lapack

from smurfpy.arrays import Floats, Ints, Matrixlike, to_dense
from smurfpy.exceptions import InputError

if TYPE_CHECKING:
    from scipy.sparse.linalg import SuperLU

type MatrixInput = ArrayLike | Matrixlike

_ROUNDING = 1e-10  # of the largest entry


@dataclass(frozen=True)
class Omega:
    """diag(`diagonal`), a dense or sparse `matrix` with that diagonal, or F F' for a `factor`."""

    diagonal: Floats
    matrix: Matrixlike | None = None
    factor: Floats | None = None

    @classmethod
    def from_input(cls, value: MatrixInput | None, size: int) -> Omega:
        """Check what the user passed; None is the identity."""
        if value is None:
            return cls(np.ones(size))
        values = validate_finite_array("omega", value)
        if values.ndim not in (1, 2) or values.shape[0] != size or values.shape[-1] > size:
            raise InputError(
                f"omega has shape {values.shape}, but there are {size} features. It must be a "
                f"diagonal of {size}, a {size} by {size} matrix, or a factor F of {size} rows and "
                "fewer columns, which stands for F F'."
            )
        if values.ndim == 2 and values.shape[1] < size:
            factor = to_dense(values)
            return cls((factor**2).sum(axis=1), factor=factor)
        diagonal = to_dense(values) if values.ndim == 1 else values.diagonal().copy()
        is_diagonal = (values != 0).sum() == np.count_nonzero(diagonal)
        if diagonal.min(initial=0) < 0 or not (is_diagonal or _is_semidefinite(values)):
            raise InputError(
                "omega must be positive semidefinite, but it has a negative eigenvalue, so the "
                "penalty would reward large coefficients."
            )
        return cls(diagonal, None if is_diagonal else (values + values.T) / 2)

    @property
    def is_diagonal(self) -> bool:
        return self.matrix is None and self.factor is None

    def times(self, multiple: float) -> Omega:
        if self.is_diagonal or multiple == 0:
            return Omega(multiple * self.diagonal)
        if self.factor is not None:
            return Omega(multiple * self.diagonal, factor=multiple**0.5 * self.factor)
        return Omega(
            multiple * self.diagonal, None if self.matrix is None else multiple * self.matrix
        )

    def take(self, kept: Ints) -> Omega:
        return Omega(
            self.diagonal[kept],
            None if self.matrix is None else self.matrix[np.ix_(kept, kept)],
            None if self.factor is None else self.factor[kept],
        )

    def dot(self, x: Floats) -> Floats:
        if self.factor is not None:
            return self.factor @ (self.factor.T @ x)
        return (x.T * self.diagonal).T if self.matrix is None else self.matrix @ x

    def add_to(self, square: Floats) -> None:
        if self.is_diagonal:
            square.flat[:: len(square) + 1] += self.diagonal
        else:
            square += to_dense(self.matrix) if self.factor is None else self.factor @ self.factor.T


def validate_finite_array(name: str, value: MatrixInput) -> Matrixlike:
    """A private array of floats, or a matrix in compressed rows."""
    try:
        is_sparse = sparse.issparse(value)
        values = sparse.csr_array(value, copy=True) if is_sparse else np.asarray(value)
        values = values.astype(float, casting="unsafe" if values.dtype == object else "same_kind")
    except TypeError, ValueError:
        raise InputError(f"{name} must be an array of real numbers, got {value!r:.60}.") from None
    if not np.isfinite(values.data if is_sparse else values).all():
        raise InputError(f"{name} has missing (NaN) or infinite entries.")
    return values


def factorize_symmetric(matrix: Matrixlike) -> "SuperLU":
    """A sparse factorisation that pivots on the diagonal, as Cholesky's would."""
    from scipy.sparse.linalg import splu

    options = {"SymmetricMode": True}
    return splu(sparse.csc_array(matrix), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options)


def _is_semidefinite(matrix: Matrixlike) -> bool:
    rounding = _ROUNDING * abs(matrix).max()
    if abs(matrix - matrix.T).max() > 100 * rounding:
        raise InputError("omega must be symmetric. If it is a factor F, pass F @ F.T.")
    shifted = matrix + rounding * sparse.eye_array(matrix.shape[0])
    if not sparse.issparse(shifted):
        return bool(lapack.dpotrf(shifted, overwrite_a=True)[1] == 0)
    try:
        factors = factorize_symmetric(shifted)
    except RuntimeError:  # a zero pivot
        return False
    return bool((factors.perm_r == factors.perm_c).all() and (factors.U.diagonal() > 0).all())
