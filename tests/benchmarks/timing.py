"""What the benchmarks share. Each benchmark module has a `main()` that prints its table."""

import ctypes
import re
import time
from pathlib import Path

from threadpoolctl import threadpool_limits


def measure_best_time(function, repeats=5, budget=10.0, threads=1):
    """The minimum of several timings in seconds, and the last result.

    The first call warms caches, and counts only if it takes longer than the budget.
    """
    times = []
    with threadpool_limits(threads):
        while len(times) <= repeats and sum(times) < budget:
            start = time.perf_counter()
            result = function()
            times.append(time.perf_counter() - start)
    return min(times[1:] or times), result


def print_table(title, headers, rows):
    """Print a Markdown table, with floats to three significant digits."""
    print(f"\n### {title}\n")
    for row in (headers, ["---"] * len(headers), *rows):
        cells = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)


def measure_peak_memory(function):
    """The megabytes that a call adds to the peak resident memory (Linux only), and its result."""

    def read_status(field):
        return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024

    ctypes.CDLL(None).malloc_trim(0)  # so that memory freed earlier is not reused unmeasured
    Path("/proc/self/clear_refs").write_text("5")
    before = read_status("VmRSS")
    result = function()
    return read_status("VmHWM") - before, result
