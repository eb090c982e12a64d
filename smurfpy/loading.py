"""Make results from a saved file."""

import os
from collections.abc import Mapping

from smurfpy.discriminant.results import DiscriminantResults
from smurfpy.discriminant.state import DiscriminantState
from smurfpy.estimation.fit_state import FitState
from smurfpy.options import validate_keywords
from smurfpy.regression.results import GLMResults
from smurfpy.tariffs.data import PricingData
from smurfpy.tariffs.tariff import Tariff, TariffSum, make_pricing


@validate_keywords
def load(
    path: str | os.PathLike[str], functions: Mapping[str, object] | None = None
) -> GLMResults | DiscriminantResults | Tariff | TariffSum:
    """Read results or a tariff that its `save` wrote, in this release or an earlier one.

    Neither loading nor scoring runs anything from the file but a fixed list of transforms.

    Parameters
    ----------
    path : str or path
    functions : dict, optional
        Your own functions that the formula calls, by the names it uses for them. A link of
        your own goes under ``"link"``.

    Returns
    -------
    GLMResults, RefitResults, discriminant results, Tariff or TariffSum
        Of the kind that was saved. They hold no training rows, so their `model` is None.

    Raises
    ------
    StorageError
        If the file is truncated, inconsistent or of a newer format, or needs a function.
    """
    from smurfpy.discriminant.serialization import DISCRIMINANT
    from smurfpy.serialization import read_document
    from smurfpy.serialization.fits import GLM
    from smurfpy.serialization.schema import DocumentKind
    from smurfpy.tariffs.storage import TARIFF, TARIFF_SUM

    # Another kind of document adds its `DocumentKind` here, and a case below.
    kinds: list[DocumentKind[FitState | DiscriminantState | PricingData]]
    kinds = [GLM, DISCRIMINANT, TARIFF, TARIFF_SUM]
    state = read_document(path, kinds, {} if functions is None else functions)
    if isinstance(state, FitState):
        return GLMResults(state.penalised).refit if state.is_refit else GLMResults(state)
    return (
        DiscriminantResults(state) if isinstance(state, DiscriminantState) else make_pricing(state)
    )
