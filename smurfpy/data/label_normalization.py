"""Detect numbers and dates stored as text, blank labels, and near-duplicate labels."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Literal

from smurfpy.exceptions import DataWarning, format_values, warn

_NUMBER = re.compile(
    r"[-+\u2212(]? ?[$€£]? ?-?[.,]?\d[\d .,'\u2019]*+(e[-+]?\d+)? ?([$€£%)-]|eur|usd|gbp|chf)?"
)
_DATE = re.compile(r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3(\d{4}|\d\d))([ t]\d\d?:\d\d.*)?")
_INVISIBLE = re.compile(r"[\x00\xad\u200b-\u200f\u2060\ufeff]")
_PLACEHOLDER = re.compile(r"[-.?\u2013\u2014]*|n[/.]?a\.?|nan|null|none|missing|unknown|#.*")


def normalize_label(value: object) -> str:
    """The text of a value, without regard to case, spacing or the encoding of accents."""
    text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", str(value)))
    return " ".join(text.split()).casefold()


def infer_text_type(labels: Sequence[object]) -> Literal["dates", "numbers"] | None:
    """``"dates"`` or ``"numbers"`` if most of the labels other than placeholders are those."""
    sample = labels[:: len(labels) // 2000 + 1]
    texts = [normalize_label(value) for value in sample if isinstance(value, str | int | float)]
    texts = [text for text in texts if not _PLACEHOLDER.fullmatch(text)]
    for pattern in (_DATE, _NUMBER):
        if 2 * sum(bool(pattern.fullmatch(text)) for text in texts) > len(texts):
            return "dates" if pattern is _DATE else "numbers"
    return None


def find_similar_levels(levels: Sequence[object]) -> list[object]:
    """The levels that differ from another only in case, spaces, Unicode form or type."""
    if not any(isinstance(level, str) for level in levels):
        return []
    spellings: dict[str, list[object]] = {}
    for level in levels:
        spellings.setdefault(normalize_label(level), []).append(level)
    return [level for group in spellings.values() if len(group) > 1 for level in group]


def warn_of_blank_levels(name: str, levels: Sequence[object]) -> None:
    if blanks := [text for text in levels if isinstance(text, str) and not normalize_label(text)]:
        warn(
            f"{name!r} has a blank level, {format_values(blanks)}, which is fitted as one. "
            "Replace it with None if it marks missing values.",
            DataWarning,
        )
