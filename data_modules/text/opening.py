"""Chooses the reader of each file in a source of text."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import IO, TextIO

from data_modules.sources import Source
from data_modules.text.delimited import open_csv
from data_modules.text.files import DELIMITED, JSON_LINES, WORKBOOKS, as_text, buffered_text, members
from data_modules.text.log import ReadLog
from data_modules.text.settings import TableSettings
from data_modules.text.sheets import Sheet, is_arrow, open_arrow, open_json_lines
from data_modules.text.workbooks import open_workbook


def read_file[T](
    source: Source,
    name: str,
    settings: TableSettings,
    log: ReadLog,
    from_sheet: Callable[[Sheet], Iterator[T]],
    from_text: Callable[[str, TextIO, bool], Iterator[T]],
) -> Iterator[T]:
    """Gives each binary table in the file or archive to `from_sheet`.

    `from_text` gets any other file's name, its text, and whether it is the source's only file.
    """
    if is_arrow(name):
        yield from from_sheet(open_arrow(source, settings, name))
        return
    for member, file, is_alone in members(name, source.files[name], source.split, log.note):
        if member.lower().endswith(WORKBOOKS):
            log.apply("sheet")
            yield from from_sheet(open_workbook(member, file, settings))
        else:
            with open_text(member, file, settings, log) as text:
                yield from from_text(member, text, is_alone and len(source.files) == 1 and "/" not in name)


@contextmanager
def open_text(name: str, file: IO[bytes], settings: TableSettings, log: ReadLog) -> Iterator[TextIO]:
    with as_text(name, file, settings.encoding) as text:
        log.apply("encoding")
        log.add_words(text.encoding, buffered_text(text))
        yield text


def open_sheet(name: str, lines: Iterable[str], settings: TableSettings) -> Sheet | None:
    """None, with nothing read, if the file's name doesn't mark a table."""
    if name.lower().endswith(DELIMITED):
        return open_csv(name, lines, name.lower().endswith(".tsv"), settings)
    return open_json_lines(name, lines) if name.lower().endswith(JSON_LINES) else None
