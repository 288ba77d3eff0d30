"""Numbers as people write them in tables."""

import math
import re

from data_modules.errors import DataError

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-")
LARGEST = 1e30  # whose square still has a float64, and which itself has a float32
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
THOUSANDS_OR_DECIMALS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def number_in(place: str, cell: str | None, mend: str = "Check data.label_column.") -> float:
    """NaN for a cell that marks a missing value."""
    text = (cell or "").strip().replace("\u2212", "-")
    if text.lower() in MISSING:
        return math.nan
    if not NUMBER.fullmatch(text):
        raise DataError(f"{place}: {text[:40]!r} is no number. {mend}")
    if THOUSANDS_OR_DECIMALS.fullmatch(text):
        raise DataError(f"{place}: the comma in {text} may mark thousands or decimals. Write numbers as in 1234.5.")
    number = float(text.replace(",", "."))
    if abs(number) > LARGEST:
        raise DataError(f"{place}: {text[:40]} is too large to learn.")
    return number
