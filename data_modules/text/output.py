"""Writes rows as JSON Lines or as CSV."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from pydantic_core import PydanticSerializationError, to_json

from data_modules.errors import DataError

Row = dict[str, Any]

_UNSAFE = re.compile("[\x80-\x9f\u2028\u2029]")  # terminals obey these, or readers take them for line ends
_FORMULA = re.compile(r"\s*(?![-+]?[\d.]+(e[-+]?\d+)?$)[-+=@]|[\t\r]", re.IGNORECASE)


def write_json_lines(file: TextIO, groups: Iterable[Iterable[Row]]) -> None:
    """Each group of rows is passed on at once, for a reader that waits."""
    for rows in groups:
        file.writelines(map(_json_line, rows))
        file.flush()


def _json_line(row: Row) -> str:
    try:
        line = to_json(row, fallback=str).decode()  # several times as fast as `json` on numbers
    except PydanticSerializationError:  # a cell has half of a surrogate pair, or bytes that are no text
        line = json.dumps(row, default=str)
    return (line if line.isascii() else _UNSAFE.sub(lambda match: json.dumps(match[0])[1:-1], line)) + "\n"


def write_csv(file: TextIO, groups: Iterable[Iterable[Row]]) -> None:
    """The first group's columns are the header. A mapping becomes several columns, and a list one cell."""
    writer = csv.writer(file, lineterminator="\r\n")
    columns = None
    for group in groups:
        rows = [dict(_cells(row)) for row in group]
        if columns is None and rows:
            columns = dict.fromkeys(column for row in rows for column in row)
            writer.writerow(map(_as_text, columns))
        for row in rows:
            if new := row.keys() - (columns or ()):
                raise DataError(f"The column {min(new)} comes too late for the header: write JSON Lines.")
            writer.writerow([_as_text(row.get(column)) for column in columns or ()])
        file.flush()


def _cells(row: Row, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for column, value in row.items():
        if isinstance(value, dict):
            yield from _cells(value, f"{prefix}{column}.")
        elif not isinstance(value, list):
            yield prefix + column, value
        elif value and isinstance(value[0], dict):
            yield prefix + column, json.dumps(value, ensure_ascii=False, default=str)
        else:
            yield prefix + column, ("|" if column.endswith("labels") else " ").join(map(str, value))


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run a cell that starts as a formula does."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
