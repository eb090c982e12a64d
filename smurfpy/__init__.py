"""Penalised GLMs that select variables and merge levels, and sparse discriminant analysis."""

import importlib.util
from typing import TYPE_CHECKING

from statsmodels.genmod.families import (
    Binomial,
    Gamma,
    Gaussian,
    InverseGaussian,
    NegativeBinomial,
    Poisson,
    Tweedie,
    links,
)

from smurfpy import datasets
from smurfpy.design.array_terms import term
from smurfpy.estimation.convergence import Convergence
from smurfpy.exceptions import (
    ConvergenceWarning,
    DataError,
    DataWarning,
    FormulaError,
    InputError,
    LimitError,
    SmurfError,
    SmurfWarning,
    StorageError,
)
from smurfpy.regression.model import GLM, glm
from smurfpy.regression.path import GLMPath
from smurfpy.regression.results import GLMResults, RefitResults
from smurfpy.report.importance import Importance
from smurfpy.report.summary import Summary
from smurfpy.report.validation import Validation
from smurfpy.tuning.selection import Selection
from smurfpy.version import __version__

if TYPE_CHECKING:
    from smurfpy import sklearn as sklearn
    from smurfpy.design.neighbours import neighbours
    from smurfpy.discriminant import SDA, SZVD, DiscriminantPath, DiscriminantResults, sda
    from smurfpy.inference.profiles import Profile
    from smurfpy.inference.stability import Stability
    from smurfpy.loading import load
    from smurfpy.regression.automatic import fit_auto
    from smurfpy.report.validation import compare
    from smurfpy.search.interactions import Interactions
    from smurfpy.solvers.admm import ADMMResult
    from smurfpy.solvers.admm.solver import admm
    from smurfpy.tariffs.budget.results import BandPath
    from smurfpy.tariffs.impact import Impact, measure_impact
    from smurfpy.tariffs.large_losses import cap_losses, plot_large_losses
    from smurfpy.tariffs.tariff import Tariff, TariffSum, sum_tariffs

_ON_FIRST_USE = {
    "ADMMResult": "solvers.admm",
    "DiscriminantPath": "discriminant",
    "DiscriminantResults": "discriminant",
    "BandPath": "tariffs.budget.results",
    "Impact": "tariffs.impact",
    "Interactions": "search.interactions",
    "Profile": "inference.profiles",
    "Stability": "inference.stability",
    "SDA": "discriminant",
    "SZVD": "discriminant",
    "Tariff": "tariffs.tariff",
    "TariffSum": "tariffs.tariff",
    "sum_tariffs": "tariffs.tariff",
    "admm": "solvers.admm",
    "cap_losses": "tariffs.large_losses",
    "compare": "report.validation",
    "fit_auto": "regression.automatic",
    "load": "loading",
    "measure_impact": "tariffs.impact",
    "neighbours": "design.neighbours",
    "plot_large_losses": "tariffs.large_losses",
    "sda": "discriminant",
}

# Not `sklearn`: a star import would then need that extra, and would hide scikit-learn itself.
__all__ = [
    "GLM",
    "SDA",
    "SZVD",
    "ADMMResult",
    "BandPath",
    "Binomial",
    "Convergence",
    "ConvergenceWarning",
    "DataError",
    "DataWarning",
    "DiscriminantPath",
    "DiscriminantResults",
    "FormulaError",
    "GLMPath",
    "GLMResults",
    "Gamma",
    "Gaussian",
    "Impact",
    "Importance",
    "InputError",
    "Interactions",
    "InverseGaussian",
    "LimitError",
    "NegativeBinomial",
    "Poisson",
    "Profile",
    "RefitResults",
    "Selection",
    "SmurfError",
    "SmurfWarning",
    "Stability",
    "StorageError",
    "Summary",
    "Tariff",
    "TariffSum",
    "Tweedie",
    "Validation",
    "__version__",
    "admm",
    "cap_losses",
    "compare",
    "datasets",
    "fit_auto",
    "glm",
    "links",
    "load",
    "measure_impact",
    "neighbours",
    "plot_large_losses",
    "sda",
    "sum_tariffs",
    "term",
]


def __dir__() -> list[str]:
    # `help` reads every name listed, so `sklearn` is listed only where it can be imported.
    return [*__all__, *["sklearn"] * bool(importlib.util.find_spec("sklearn"))]


if not TYPE_CHECKING:  # a type checker would take any misspelt name for Any

    def __getattr__(name: str) -> object:
        if name == "sklearn":
            return importlib.import_module("smurfpy.sklearn")
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module 'smurfpy' has no attribute {name!r}")
        return getattr(importlib.import_module(f"smurfpy.{_ON_FIRST_USE[name]}"), name)
