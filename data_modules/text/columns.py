"""Chooses a table's columns, and tells which were taken."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from data_modules.errors import DataError, suggest
from data_modules.text.headers import ID_COLUMN, USUAL_TEXTS
from data_modules.text.log import ReadLog

if TYPE_CHECKING:
    from data_modules.text.sheets import Sheet

USUAL_TITLES = ("title", "headline", "subject", "summary", "abstract", "description")
SHOWN_COLUMNS = 20


def find(columns: list[str], wanted: str) -> str | None:
    """By its name in any case, or else by its number from 1."""
    key = wanted.strip().lower()
    for column in columns:
        if column.strip().lower() == key:
            return column
    return columns[int(key) - 1] if key.isdecimal() and 1 <= int(key) <= len(columns) else None


def obvious(columns: list[str], names: tuple[str, ...], or_only: bool = False) -> str | None:
    """The column with the first of `names`, or the one with any of them, or perhaps the one that isn't an id."""
    by_key = {column.strip().lower(): column for column in columns}
    found = [by_key[name] for name in names if name in by_key]
    if not found and or_only:
        found = [by_key[key] for key in by_key if not ID_COLUMN.fullmatch(key)]
    return found[0] if len(found) == 1 or names[0] in by_key else None


def text_columns(sheet: "Sheet", wanted: str | None, besides: Collection[str] = ()) -> list[str]:
    """`wanted` may name several, with commas between them."""
    candidates = [column for column in sheet.texts if column not in besides]
    if not wanted and not obvious(candidates, USUAL_TEXTS, or_only=True):  # the texts may be lists, or missing
        candidates += [column for column in sheet.columns if column not in sheet.texts and column not in besides]
    is_one = not wanted or find(sheet.columns, wanted)
    names = [wanted] if is_one else str(wanted).split(",")
    return list(dict.fromkeys(choose(sheet, "text", name, USUAL_TEXTS, candidates) for name in names))


def choose(sheet: "Sheet", role: str, wanted: str | None, usual: tuple[str, ...], candidates: list[str]) -> str:
    """The `wanted` column, or else the obvious one of the `candidates`."""
    found = find(sheet.columns, wanted) if wanted else obvious(candidates, usual, or_only=True)
    if found is not None:
        return found
    is_missing = not candidates or (role == "text" and all(map(_is_id, candidates)))
    if is_missing and not wanted:
        raise DataError(f"{sheet.name} has no column for the {role}, only {listed(sheet.columns)}: add one.")
    if sheet.first_row:
        cells = ", ".join(f"{number} is {cell[:30]!r}" for number, cell in enumerate(sheet.first_row[:8], 1))
        raise DataError(
            f"{sheet.name} seems to have no header; in its first row, {cells}. "
            f"Set data.{role}_column to a column's number or, if that row is the header, data.header=true."
        )
    if wanted:
        raise DataError(
            f"{sheet.name} has no column {wanted}, only {listed(sheet.columns)}. "
            f"Name one in data.{role}_column.{suggest(wanted, sheet.columns)}"
        )
    hint = ""
    if usual == USUAL_TEXTS:
        hint = " It takes several, with commas between them. For pairs, name the second in data.pair_column."
    elif usual[:1] == ("labels",):
        hint = " It takes several that hold 0 or 1, with commas between them."
    raise DataError(
        f"{sheet.name} has these columns of {role}: {listed(candidates)}. Name one in data.{role}_column.{hint}"
    )


def log_choice(log: ReadLog, sheet: "Sheet", texts: list[str], labels: list[str], row: dict[str, Any]) -> None:
    """`row` is the first one, which shows whether a column that is left out holds text."""
    log_sheet(log, sheet)
    left_out = [column for column in sheet.columns if column not in (*texts, *labels)]
    line = f"Columns: text from {' + '.join(texts)}"
    if labels:
        line += f"; labels from {listed(labels)}"
    if left_out:
        line += f"; left out: {listed(left_out)}"
    log.note(line)
    for column in left_out:
        if _holds_text(column, row.get(column)):
            both = ",".join(each.strip() for each in sheet.columns if each in (*texts, column))
            log.note(f"The text in column {column} is left out. To read it too, set data.text_column={both}")
            break


def log_sheet(log: ReadLog, sheet: "Sheet") -> None:
    log.add_file(sheet.name, sheet.form)
    log.apply("text_column", "label_column")
    if sheet.header:
        log.apply("header")
        if sheet.header.at:
            log.note(f"Passing over what stands above the table in {sheet.name}, as its title.")


def counts_up(cells: list[str]) -> bool:
    """Whether they are 1, 2, 3 and so on, from any start."""
    if len(cells) < 2 or not all(cell.isdecimal() and len(cell) < 10 for cell in cells):
        return False
    return [int(cell) - at for at, cell in enumerate(cells)] == [int(cells[0])] * len(cells)


def refuse_counting(texts: list[str], place: str) -> None:
    if len(texts) > 3 and counts_up([text.strip() for text in texts]):
        raise DataError(f"The texts in {place} count 1, 2, 3: set data.text_column to another column.")


def _is_id(column: str) -> bool:
    return bool(ID_COLUMN.fullmatch(column.strip().lower()))


def _holds_text(column: str, cell: object) -> bool:
    if column.strip().lower() in (*USUAL_TITLES, *USUAL_TEXTS):
        return True
    return isinstance(cell, str) and sum(word.isalpha() for word in cell.split()) > 2


def listed(columns: list[str]) -> str:
    shown = ", ".join(column.strip()[:40] or "(no name)" for column in columns[:SHOWN_COLUMNS])
    return f"{shown}, ..." if len(columns) > SHOWN_COLUMNS else shown
