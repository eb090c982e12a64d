"""Run a tariff's SQL on real databases."""

import os
import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import psycopg
import pytest

POSTGRES = os.environ.get("SMURFPY_TEST_POSTGRES")
_SKIP_REASON = "SMURFPY_TEST_POSTGRES names no server: run pytest under .ci/with-postgres"
ENGINES = [
    "duckdb",
    "sqlite",
    pytest.param("postgres", marks=pytest.mark.skipif(not POSTGRES, reason=_SKIP_REASON)),
]
_CONNECT = {
    "duckdb": duckdb.connect,
    "sqlite": lambda: sqlite3.connect(":memory:"),
    "postgres": lambda: psycopg.connect(POSTGRES),
}
_TYPES = {"i": "BIGINT", "f": "DOUBLE PRECISION", "b": "BOOLEAN"}


def run_sql(expression, data, engine, types=None):
    """The expression's value in each row, with NaN for NULL. `types` overrides column types."""
    data = data.reset_index(drop=True).reset_index(names="row_index")
    for name in data.select_dtypes("category"):
        data[name] = np.asarray(data[name])
    types = {name: _TYPES.get(data[name].dtype.kind, "TEXT") for name in data} | (types or {})
    columns = ", ".join(f'"{name.replace('"', '""')}" {types[name]}' for name in data)
    with closing(_CONNECT[engine]()) as connection:
        connection.execute(f"CREATE TEMPORARY TABLE policies ({columns})")
        rows = data.astype(object).where(pd.notna(data), None).to_numpy().tolist()
        if engine == "duckdb":
            connection.register("frame", data)
            connection.execute("INSERT INTO policies SELECT * FROM frame")
        elif engine == "sqlite":
            connection.executemany(
                f"INSERT INTO policies VALUES ({','.join('?' * len(types))})", rows
            )
        else:
            with connection.cursor().copy("COPY policies FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
        query = f"SELECT {expression} FROM policies ORDER BY row_index"
        values = [row[0] for row in connection.execute(query).fetchall()]
    assert all(value is None or (type(value) is float and np.isfinite(value)) for value in values)
    return np.array(values, float)
