"""The entry to the SQL export, which imports sqlglot on first use."""

from collections.abc import Sequence
from typing import Literal, get_args

from smurfpy.exceptions import validate_choice
from smurfpy.runtime.extras import import_extra
from smurfpy.tariffs.data import TariffData

type Dialect = Literal["duckdb", "sqlite", "postgres", "spark", "snowflake", "tsql"]


def write_sql(parts: Sequence[tuple[TariffData, str | None]], dialect: Dialect) -> str:
    """The sum of the tariffs' rates. Each has the name of its cover column, or None."""
    validate_choice("dialect", dialect, get_args(Dialect.__value__))
    import_extra("sqlglot", "sql")
    from smurfpy.tariffs.sql_rates import RateBuilder, sum_rates

    rates = [
        RateBuilder(tariff.schema, dialect).build_rate(
            [tariff.base_rate, *tariff.loadings.values()], tariff.rule_ratings
        )
        for tariff, _ in parts
    ]
    return sum_rates(rates, [cover for _, cover in parts], dialect).sql(dialect)
