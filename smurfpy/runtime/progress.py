"""A progress bar that appears only after a delay, and only in a terminal or a notebook."""

import sys
import threading
from typing import Self

_DELAY_SECONDS = 2.0


class Progress:
    """Counts steps from any thread."""

    def __init__(self, title: str, total: int, enabled: bool) -> None:
        is_interactive = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        self._lock = threading.Lock()  # tqdm's counter is not atomic
        self._bar = None
        if enabled and is_interactive:  # even a disabled tqdm starts a monitor thread
            from tqdm import tqdm

            self._bar = tqdm(desc=title, total=total, unit="fit", leave=False, delay=_DELAY_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            with self._lock:
                self._bar.close()

    def advance(self) -> None:
        if self._bar is not None:
            with self._lock:
                self._bar.update()
