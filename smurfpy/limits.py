"""Size limits, each checked before the allocation that it guards."""

from smurfpy.exceptions import LimitError

MAX_FORMULA_CHARACTERS = 1_000_000
MAX_TERMS = 5_000
MAX_PRODUCTS = 200_000
MAX_DEGREE = 8
MAX_BASIS_COLUMNS = 500
MAX_ALL_PAIRS_LEVELS = 2_000
MAX_GRID_CELLS = 100_000
MAX_EDGES = 2_000_000
MAX_COLUMNS = 1_000_000
MAX_UNPENALISED_COLUMNS = 2_400
MAX_LATENT_VALUES = 4_000
MAX_BINS = 10_000

PENALISE_ADVICE = "Use fused(), ridge() or lasso() for many levels or columns."


def validate_limit(limit: int, count: int, quantity: str, advice: str = "") -> None:
    if count > limit:
        raise LimitError(f"{quantity}: {count:,} is past the limit of {limit:,}. {advice}".strip())
