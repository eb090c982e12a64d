"""scikit-learn estimators: thin wrappers that keep the full results in `results_`."""

from smurfpy.runtime.extras import import_extra

import_extra("sklearn", "sklearn")

from smurfpy.sklearn.discriminants import SparseDiscriminantAnalysis  # noqa: E402
from smurfpy.sklearn.glms import GLMClassifier, GLMRegressor  # noqa: E402

__all__ = ["GLMClassifier", "GLMRegressor", "SparseDiscriminantAnalysis"]
