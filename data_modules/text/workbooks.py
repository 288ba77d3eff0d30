"""Excel and OpenDocument workbooks. Formulas give the values that were saved with them, and nothing is run."""

import io
from collections.abc import Iterator
from dataclasses import replace
from datetime import date, time
from itertools import islice
from typing import IO, Any

from data_modules.errors import DataError, reading, suggest
from data_modules.text.headers import SAMPLE_ROWS, Header, find_header
from data_modules.text.settings import TableSettings
from data_modules.text.sheets import Sheet, tabulate


def open_workbook(name: str, file: IO[bytes], settings: TableSettings) -> Sheet:
    """The sheet in `data.sheet`, or the only one that is filled, or the only one whose header names the columns."""
    from python_calamine import CalamineWorkbook

    with reading(name):
        book = CalamineWorkbook.from_filelike(io.BytesIO(file.read()))
        if settings.sheet and settings.sheet not in book.sheet_names:
            hint = suggest(settings.sheet, book.sheet_names)
            raise DataError(f"{name} has no sheet {settings.sheet}, only {', '.join(book.sheet_names)}.{hint}")
        titles = [settings.sheet] if settings.sheet else book.sheet_names
        pages = [book.get_sheet_by_name(title, load_merged_cells=False) for title in titles]
    samples = {page: list(islice(_rows(page), SAMPLE_ROWS)) for page in pages if page.height}
    headers = {page: find_header(sample, settings) for page, sample in samples.items()}
    best = max((header.score for header in headers.values()), default=0)
    found = [page for page, header in headers.items() if header.score or not best]
    if len(found) > 1:
        raise DataError(f"{name} has the sheets {', '.join(page.name for page in found)}: name one in data.sheet.")
    if not found:
        return tabulate(name, [], Header(0), iter(()))
    (page,) = found
    header = headers[page]
    rows = islice(enumerate(_rows(page), 1), header.at + header.exists, None)
    sheet = tabulate(name, samples[page], header, rows)
    others = "; data.sheet names another" if len(samples) > 1 else ""
    return replace(sheet, form=f"{sheet.form} on the sheet {page.name}{others}")


def _rows(page: Any) -> Iterator[list[str]]:
    return (list(map(_shown, row)) for row in page.iter_rows())


def _shown(cell: object) -> str:
    """As an export to CSV would have it."""
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, date | time):
        return cell.isoformat()
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else f"{cell:.15g}"
    return str(cell).replace("\r\n", "\n")
