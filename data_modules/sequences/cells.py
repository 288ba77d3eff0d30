"""A column's cells as float64, with NaN for an empty one: numbers, the codes of categories, and times."""

import math
import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Literal
from zlib import crc32

import numpy as np
import pandas as pd

from data_modules.errors import DataError
from data_modules.labelled.classes import class_key
from data_modules.numbers import LARGEST, MISSING, NUMBER, THOUSANDS_OR_DECIMALS, number_in

Kind = Literal["number", "category"]
Place = Callable[[int], str]  # of a cell, from its index

_DAY_AND_MONTH = re.compile(r"^(\d\d?)([./-])(\d\d?)\2(\d{4}|\d\d)\b")
_DATE = re.compile(r"\d{4}[./-]\d\d?[./-]\d\d?|\d\d?[./-]\d\d?[./-]\d{4}")
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d")
_EPOCH = pd.Timestamp(0, tz="UTC")


def spelt(cell: Any) -> str:
    """pandas makes floats of the whole numbers beside a gap."""
    if isinstance(cell, float):
        return "" if math.isnan(cell) else str(int(cell) if cell.is_integer() else cell)
    return "" if cell is None else str(cell).strip()


def filled(cells: Sequence[Any]) -> list[str]:
    """Some thousands of those that hold something, from all over."""
    some = map(spelt, cells[:: len(cells) // 4096 + 1])
    found = [text for text in some if text.lower() not in MISSING]
    return found or [text for text in map(spelt, cells) if text.lower() not in MISSING]


def kind_of(cells: Sequence[Any]) -> Kind | None:
    """By the majority, so that a stray word among numbers is reported. None if all are empty."""
    texts = filled(cells)
    numeric = sum(bool(NUMBER.match(text.replace("\u2212", "-"))) for text in texts)
    return None if not texts else "number" if 2 * numeric > len(texts) else "category"


def are_dates(cells: Sequence[Any]) -> bool:
    return _mostly(_DATE, cells) or are_times_of_day(cells)


def are_times_of_day(cells: Sequence[Any]) -> bool:
    return _mostly(_TIME_OF_DAY, cells)


def _mostly(pattern: re.Pattern[str], cells: Sequence[Any]) -> bool:
    texts = filled(cells)
    return 2 * sum(bool(pattern.match(text)) for text in texts) > len(texts)


def shows_decimal_commas(cells: Sequence[Any]) -> bool:
    with_commas = (text for text in filled(cells) if "," in text)
    return any(NUMBER.fullmatch(text) and not THOUSANDS_OR_DECIMALS.fullmatch(text) for text in with_commas)


def numbers(cells: Sequence[Any], place: Place, decimal_commas: bool, mend: str) -> np.ndarray:
    with suppress(ValueError, TypeError):
        values = np.array([None if cell == "" else cell for cell in cells], float)
        if values.ndim == 1 and not (np.abs(values) > LARGEST).any():
            return values
    texts = [
        spelt(cell).replace(",", ".") if decimal_commas and "." not in str(cell) else spelt(cell) for cell in cells
    ]
    known: dict[str, float] = {}
    for at, text in enumerate(texts):
        if text not in known:
            known[text] = number_in(place(at), text, mend)
    return np.array([known[text] for text in texts])


def code_of(category: str) -> float:
    """The same in every table, so that no table needs another's list of categories."""
    return crc32(class_key(category).encode(errors="replace")) if category else math.nan


def codes(cells: Sequence[Any]) -> np.ndarray:
    texts = list(map(spelt, cells))
    known = {text: code_of(text) for text in set(texts)}
    return np.array([known[text] for text in texts], float)


def day_order(cells: Sequence[Any], place: Place, usual: bool | None) -> bool | None:
    """Whether the day comes first, by a number over 12, or by dots, or else as is `usual`. None if no date asks."""
    matches = {at: match for at, cell in enumerate(cells) if (match := _DAY_AND_MONTH.match(spelt(cell)))}
    for match in matches.values():
        if max(int(match[1]), int(match[3])) > 12:
            return int(match[1]) > 12
    for at, match in matches.items():
        if usual is None and match[2] != ".":
            raise DataError(f"{place(at)}: {match[0]} may have the day first, or the month. Set data.day_first.")
    return (usual is not False) if matches else None


def seconds(cells: Sequence[Any], place: Place, day_first: bool | None) -> np.ndarray:
    """Of dates. Those without a time zone are taken as UTC."""

    def year_first(match: re.Match[str]) -> str:
        day, month = (match[1], match[3]) if day_first else (match[3], match[1])
        century = "" if len(match[4]) == 4 else "20" if int(match[4]) < 69 else "19"
        return f"{century}{match[4]}-{month:0>2}-{day:0>2}"

    texts = pd.Series([_DAY_AND_MONTH.sub(year_first, spelt(cell)) for cell in cells])
    times = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
    found = ((times - _EPOCH) / pd.Timedelta(seconds=1)).to_numpy(copy=True)
    if (others := np.isnan(found)).any():
        with warnings.catch_warnings(action="ignore"):
            times = pd.to_datetime(texts[others], format="mixed", utc=True, errors="coerce")
        found[others] = (times - _EPOCH) / pd.Timedelta(seconds=1)
    for at in np.flatnonzero(np.isnan(found) & (texts != ""))[:1]:
        raise DataError(
            f"{place(at)}: {spelt(cells[at])[:40]!r} is no date. Check data.time_column and data.day_first."
        )
    return found
