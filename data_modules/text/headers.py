"""Finds a table's header among its first rows, or that it has none."""

import re
from itertools import islice
from statistics import mode
from typing import NamedTuple

from data_modules.numbers import NUMBER
from data_modules.text.settings import TableSettings

USUAL_TEXTS = ("text", "sentence", "review", "content", "body", "document", "article", "comment", "message", "tweet")
USUAL_LABELS = (
    *("label", "labels", "class", "category", "sentiment"),
    *("target", "relation", "intent", "topic", "polarity"),
)
ID_COLUMN = re.compile(r"(.*[_ ])?(id|idx|index)|unnamed: \d+|")

TITLE_LINES = 10  # at most, above a header
SAMPLE_ROWS = 200
SURE = 2  # the score of a header that no row of data is likely to have
LONGEST_NAME = 4  # words; a longer cell is a text

Row = list[str]


class Header(NamedTuple):
    at: int  # among the rows; without a header, where the data starts
    score: int = 0  # how surely its cells are the names of columns
    exists: bool = True


def find_header(rows: list[Row], settings: TableSettings) -> Header:
    filled = [at for at, row in enumerate(rows) if _width(row)]
    if not filled:
        return Header(len(rows))
    named = named_header(rows, settings)
    if named.score and settings.header is not False:
        return named
    first = _below_title(rows, filled, settings.numbers_its_columns)
    if settings.header is not None:
        return Header(first, 0, settings.header)
    return Header(first, 0, _is_header(rows, first, settings.numbers_its_columns))


def named_header(rows: list[Row], settings: TableSettings) -> Header:
    """The row that best names the text and the label. Its score is 0 if none does."""
    best = Header(0)
    widest = 0
    filled = (at for at, row in enumerate(rows) if _width(row))
    for at in islice(filled, TITLE_LINES + 1):
        score = _score(rows, at, settings)
        # A class may be called "comment" or "text", so a row that isn't the widest so far must show more.
        is_widest = _width(rows[at]) > widest
        stands_out = score >= SURE or not _width(rows[at - 1])
        is_names = score > SURE or (stands_out and not any(map(_is_sentence, rows[at])))
        if score > best.score and (is_widest or is_names):
            best = Header(at, score)
        widest = max(widest, _width(rows[at]))
    return best


def _below_title(rows: list[Row], filled: list[int], numbered: bool) -> int:
    """The first row of a table whose header, if it has one, names nothing known."""
    first = filled[0]
    usual_width = mode(_width(rows[at]) for at in filled)
    gap = next((count for count, at in enumerate(filled) if at != first + count), None)  # the rows above an empty one
    if gap and gap <= TITLE_LINES and filled[gap + 2 : gap + 3] == [filled[gap] + 2]:
        is_data = any(_recurs(rows, first, column) for column, cell in enumerate(rows[first]) if cell.strip())
        starts_anew = _width(rows[first]) != usual_width or _is_header(rows, filled[gap], numbered=True)
        if starts_anew and not is_data and usual_width > 1:
            return filled[gap]
    if numbered:  # a lone cell has no such columns
        return next(at for at in filled if _width(rows[at]) >= min(usual_width, 2))
    return first


def _score(rows: list[Row], at: int, settings: TableSettings) -> int:
    weights = dict.fromkeys(USUAL_TEXTS, 1)
    if _width(rows[at]) > 1:
        weights |= dict.fromkeys((*USUAL_LABELS, "tokens", "words", "tags"), 1)
    weights |= dict.fromkeys(("text", "label"), SURE)
    keys = [cell.strip().lower() for cell in rows[at]]
    score = 0
    for column, key in enumerate(keys):
        if key in settings.column_names:
            score += SURE
        elif key in weights and not _recurs(rows, at, column):
            score += weights[key]
    has_id = any(key and ID_COLUMN.fullmatch(key) for key in keys)
    return score + has_id if score else 0


def _is_header(rows: list[Row], at: int, numbered: bool) -> bool:
    """Of a row without a known name. Columns that are `numbered` suggest that there is no header."""
    cells = [cell.strip() for cell in rows[at]]
    names = [cell for cell in cells if cell]
    if len(names) > 1 and names == [str(number) for number in range(len(names))]:  # as pandas names them
        return True
    if ID_COLUMN.fullmatch(cells[0].lower()) and cells[0]:
        return True
    for column, cell in enumerate(cells):
        if cell and (NUMBER.fullmatch(cell) or _is_sentence(cell) or _recurs(rows, at, column)):
            return False
    return not numbered or any(_holds_values(rows[at + 1 :], column) for column in range(len(cells)))


def _holds_values(rows: list[Row], column: int) -> bool:
    """Numbers or a few classes, from which a name above them stands out."""
    cells = [row[column] for row in rows if column < len(row) and row[column].strip()]
    return bool(cells) and (len(set(cells)) <= len(cells) / 2 or all(map(NUMBER.fullmatch, cells)))


def _is_sentence(cell: str) -> bool:
    """A survey's columns are named by its questions."""
    return len(cell.split()) > LONGEST_NAME and not cell.endswith(("?", ":"))


def _recurs(rows: list[Row], at: int, column: int) -> bool:
    """Files that were joined repeat their whole header, which doesn't count."""
    row = rows[at]
    return any(other[column : column + 1] == [row[column]] and other != row for other in rows[at + 1 :])


def _width(row: Row) -> int:
    return max((end for end, cell in enumerate(row, 1) if cell.strip(" ,;\t")), default=0)
