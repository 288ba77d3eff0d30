"""What a cell says: a label, several labels, a number, or a tag for each token."""

import math
import unicodedata
from collections.abc import Mapping
from typing import Any

from data_modules.errors import DataError
from data_modules.labelled.classes import several
from data_modules.numbers import number_in
from data_modules.text.lists import as_list

_YES = ("1", "1.0", "true", "yes", "x")
_NO = ("0", "0.0", "false", "no", "")


def of_task(task: str, place: str, cell: Any) -> str | list[str] | None:
    """None where the cell gives no answer."""
    if task == "tag":
        return [str(tag) for tag in items(cell)] or None
    if task == "multilabel":
        return _several(place, cell)
    if task == "regress":
        number = number_in(place, one(place, cell))
        return None if math.isnan(number) else repr(number)
    return one(place, cell)


def one(place: str, cell: Any) -> str | None:
    if isinstance(cell, str) and cell.startswith("[") and (listed := as_list(cell)) is not None:
        cell = listed
    if isinstance(cell, list | dict):
        if len(cell) > 1 or isinstance(cell, dict):
            raise several(place, cell)
        return one(place, cell[0]) if cell else None
    if isinstance(cell, float):  # pandas writes a column of integers so, if one is missing
        return None if cell != cell else f"{cell:.15g}"
    return None if cell is None else unicodedata.normalize("NFC", str(cell).strip()) or None


def flagged(place: str, cells: Mapping[str, Any]) -> list[str]:
    """The names of the columns that say yes."""
    labels = []
    for column, cell in cells.items():
        flag = (one(place, cell) or "").lower()
        if flag in _YES:
            labels.append(column.strip())
        elif flag not in _NO:
            raise DataError(f"{place}: the column {column} holds {flag[:40]!r}, where 0 or 1 should be.")
    return labels


def items(cell: Any) -> list[Any]:
    """Of a list; of one that pandas or NumPy has written as text; or of words with spaces between them."""
    listed = as_list([] if cell is None else cell)
    return str(cell).split() if listed is None else listed


def _several(place: str, cell: Any) -> list[str]:
    """An empty cell says that no label applies."""
    if isinstance(cell, dict):
        return flagged(place, cell)
    parts = as_list(cell)
    if parts is None and isinstance(cell, str):
        separator = next((each for each in "|;" if each in cell), ",")
        parts = cell.split(separator)
    elif parts is None:
        parts = [cell]
    labels = [label for part in parts if (label := one(place, part))]
    if len(labels) > 2 and set(labels) <= {"0", "1"}:
        raise DataError(
            f"{place} has a row of 0s and 1s for its labels. List their names, or give each a column of its own "
            "and name those in data.label_column, with commas."
        )
    return list(dict.fromkeys(labels))
