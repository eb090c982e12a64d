"""python -m tests.benchmarks [TOPIC ...] runs the named benchmarks, or all of them."""

import importlib
import sys

from tests.shared_data import SHARED

SIMULATED = ("paths", "scaling", "cluster", "intervals")
ON_PUBLIC_DATA = (
    "portfolio",
    "tariff",
    "inference",
    "discriminant",
    "classification",
    "boosting",
    "smooth",
    "automatic",
    "default_fits",
)

if __name__ == "__main__":
    topics, sys.argv[1:] = sys.argv[1:] or (*ON_PUBLIC_DATA, *SIMULATED), []
    for topic in topics:
        if topic in ON_PUBLIC_DATA and not SHARED.is_dir():
            print(f"\n{topic} is skipped: it needs the public data in ../shared")
        else:
            importlib.import_module(f"tests.benchmarks.{topic}").main()
