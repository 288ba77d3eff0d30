"""Lists of ids, such as baskets or walks on a graph, which pass through the stream of text as they are."""

import ast
import re
from typing import Any

from data_modules.errors import DataError

# White space within an id travels as characters of a private plane.
_SPACES = "\0\t\v\f\r "
_HIDE = {ord(space): 0x10FF00 + ord(space) for space in _SPACES}
_SHOW = {hidden: space for space, hidden in _HIDE.items()}

_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?\d++(?:\.\d*+)?""")
_WRITTEN_LIST = re.compile(rf"\[\s*+(?:(?:{_ITEM.pattern}),?\s*+)*+\]")


def as_list(cell: Any, separator: str | None = None) -> list[Any] | None:
    """None if the cell is no list, and no list written out as JSON, Python or NumPy does."""
    if isinstance(cell, list):
        return cell
    if separator:
        return [item.strip() for item in str("" if cell is None else cell).split(separator)]
    if not isinstance(cell, str) or not _WRITTEN_LIST.fullmatch(cell.strip()):
        return None
    return [_unquoted(match[0]) for match in _ITEM.finditer(cell)]


def _unquoted(item: str) -> str:
    if "\\" in item:  # JSON spells some characters as two halves
        return ast.literal_eval(item).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return item[1:-1] if item[0] in "'\"" else item


def as_line(place: str, items: list[Any]) -> str:
    ids = []
    for item in items:
        if isinstance(item, list | dict) or "\n" in str(item):
            raise DataError(f"{place}: {str(item)[:40]!r} is no id. Each must be a number, or one line of text.")
        if item is not None and item == item:
            is_whole = isinstance(item, float) and item.is_integer()  # pandas makes floats of ids beside a gap
            ids.append(str(int(item) if is_whole else item).translate(_HIDE))
    return " ".join(ids).encode(errors="replace").decode() + "\n"


def ids_in(line: str) -> list[str]:
    return [piece.translate(_SHOW) for piece in line.split(" ") if piece]
