"""The model of zero-variance discriminants."""

import sys
from collections.abc import Mapping
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from smurfpy import limits
from smurfpy.arrays import ColumnLike, Ints, Sparse, TableLike, to_dense
from smurfpy.design.specification import MissingPolicy, UnseenPolicy
from smurfpy.discriminant.alpha_selection import RULES, Measure, Rule
from smurfpy.discriminant.base import Discriminant, SearchOptions, validate_alpha
from smurfpy.discriminant.features import FeatureMatrix
from smurfpy.discriminant.fit import DiscriminantOptions, DiscriminantProblem
from smurfpy.discriminant.labels import PriorsLike
from smurfpy.discriminant.path import DiscriminantPath
from smurfpy.discriminant.results import DiscriminantResults
from smurfpy.discriminant.training import MAX_ENTRIES, TrainingSet, from_arrays, from_formula
from smurfpy.discriminant.zero_variance import ZeroVariance
from smurfpy.estimation.alpha_selection import AlphasLike
from smurfpy.estimation.construction import get_caller_scope
from smurfpy.exceptions import DataError, InputError, format_count, validate_choice
from smurfpy.options import validate_keywords
from smurfpy.runtime.threads import use_thread_pool
from smurfpy.solvers.admm.omega import MatrixInput, validate_finite_array
from smurfpy.tuning.folds import DEFAULT_HOLDOUT

_TOL, _MAXITER = 1e-8, 100_000


@validate_keywords
class SZVD(Discriminant):
    """Sparse zero-variance discriminants, for more features than rows.

    Each direction in turn maximises ``v'Bv/2 - alpha sum(w sigma |v|)`` over ``W v = 0`` and
    ``|v| <= 1``, orthogonal to the earlier ones. W and B are the standardised features' scatter
    within and between the classes, and B is scaled to largest eigenvalue 1.

    Parameters
    ----------
    y, X, penalized, missing, unseen
        As for `SDA`.
    scaled : bool
        Whether sigma is the root of W's diagonal, or 1.
    rotation : array, optional
        An orthogonal matrix, such as a wavelet transform. Its product with v is then penalised.
    """

    _kind = "zero-variance"

    def __init__(
        self,
        y: ColumnLike | Sparse,
        X: TableLike | Sparse,
        penalized: ArrayLike | None = None,
        *,
        scaled: bool = True,
        rotation: MatrixInput | None = None,
        missing: MissingPolicy = "raise",
        unseen: UnseenPolicy = "raise",
    ) -> None:
        with use_thread_pool():
            self._initialize(from_arrays(y, X, penalized, False, missing, unseen), scaled, rotation)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: TableLike,
        *,
        scaled: bool = True,
        rotation: MatrixInput | None = None,
        missing: MissingPolicy = "raise",
        unseen: UnseenPolicy = "raise",
        variables: Mapping[str, object] | None = None,
    ) -> SZVD:
        """Build one from a formula, as `sda` does."""
        scope = get_caller_scope(sys._getframe(1)) if variables is None else variables
        model = cls.__new__(cls)
        with use_thread_pool():
            model._initialize(
                from_formula(formula, data, scope, False, missing, unseen), scaled, rotation
            )
        return model

    def _initialize(
        self, training: TrainingSet, scaled: bool, rotation: MatrixInput | None
    ) -> None:
        size = len(training.weights)
        # The null space needs a dense copy, also of sparse features.
        limits.validate_limit(MAX_ENTRIES, size * len(training.codes), "Rows times features")
        if rotation is not None:
            rotation = to_dense(validate_finite_array("rotation", rotation))
            if rotation.shape != (size, size) or not np.allclose(
                rotation @ rotation.T, np.eye(size)
            ):
                raise InputError(
                    f"rotation must be an orthogonal matrix of {size} by {size}, but has shape "
                    f"{rotation.shape} or is not orthogonal."
                )
        self._training, self._scaled, self._rotation = training, bool(scaled), rotation

    def _build_problem(
        self, features: FeatureMatrix, settings: DiscriminantOptions
    ) -> DiscriminantProblem:
        weights = self._training.weights
        problem = ZeroVariance(features, weights, self._scaled, self._rotation, settings)
        if features is self._features and problem.is_empty:
            rows = format_count(len(features.rows))
            raise DataError(
                f"No zero-variance direction exists: in {rows}, every combination of the "
                f"{len(features.kept)} features that tells the classes apart also varies within "
                "them, as is usual unless features outnumber rows. Use smurfpy.SDA."
            )
        return problem

    def _select_features(self, kept: Ints) -> None:
        if self._rotation is not None:
            raise InputError(
                f"rotation= has {len(self._rotation)} columns, but only {len(kept)} features are "
                "left without the column that groups=, folds= or holdout= names. Remove that "
                "column from the features, and pass its values as an array."
            )

    @property
    def alpha_max(self) -> float:
        """v'Bv / sum(w sigma |v|) for the first plain discriminant v. Paths start here."""
        with use_thread_pool():
            return self._build_problem(
                self._features, self._make_options(1, _TOL, _MAXITER, False)
            ).alpha_max

    def fit(
        self,
        alpha: float | Rule | Literal["auto"] = "auto",
        directions: int | None = None,
        *,
        priors: PriorsLike | None = None,
        calibrate: bool = True,
        max_features: int | None = None,
        measure: Measure = "deviance",
        alphas: AlphasLike = None,
        folds: object = 5,
        groups: ColumnLike | None = None,
        holdout: float | ColumnLike = DEFAULT_HOLDOUT,
        seed: int = 0,
        tol: float = _TOL,
        maxiter: int = _MAXITER,
        verbose: bool = False,
        threads: int | None = None,
        progress: bool = True,
    ) -> DiscriminantResults:
        """Fit the directions, and a classifier on the distances to the projected centroids.

        Parameters
        ----------
        alpha : float or {"auto", "cv", "cv1se", "holdout"}
            0 gives the plain discriminants. ``"auto"`` gives each direction 0.75 of its own
            `alpha_max`.
        calibrate : bool
            As for `SDA.fit`. False gives the nearest centroid a probability of 1.
        tol : float
            Bound on ADMM's residuals, beside a direction of unit length.
        maxiter : int
            The most rounds for each direction.
        directions, priors, max_features, measure, alphas, folds, groups, holdout, seed
            As for `SDA.fit`.
        verbose, threads, progress
            As for `SDA.fit`.

        Returns
        -------
        DiscriminantResults
        """
        settings = self._make_options(directions, tol, maxiter, verbose, calibrate)
        search = SearchOptions(
            alphas, folds, groups, seed, progress, priors, max_features, holdout, measure
        )
        alpha = validate_alpha(alpha, "auto", max_features)
        if isinstance(alpha, str):
            validate_choice("alpha", alpha, ("auto", *RULES))
        with use_thread_pool(threads):
            return self._fit(None if alpha == "auto" else alpha, settings, search)

    def path(
        self,
        alphas: AlphasLike = None,
        directions: int | None = None,
        *,
        priors: PriorsLike | None = None,
        calibrate: bool = True,
        folds: object = 5,
        groups: ColumnLike | None = None,
        seed: int = 0,
        tol: float = _TOL,
        maxiter: int = _MAXITER,
        verbose: bool = False,
        progress: bool = True,
    ) -> DiscriminantPath:
        """Fit at a sequence of alphas, as `SDA.path` does."""
        search = SearchOptions(alphas, folds, groups, seed, progress, priors)
        with use_thread_pool():
            return self._fit_path(
                self._make_options(directions, tol, maxiter, verbose, calibrate), search
            )

    def _make_options(
        self,
        directions: int | None,
        tol: float,
        maxiter: int,
        verbose: bool,
        calibrate: bool = True,
    ) -> DiscriminantOptions:
        return DiscriminantOptions(
            0.0, self._get_direction_count(directions), "admm", tol, maxiter, verbose, calibrate
        )
