"""Every kind of table as chunks of rows."""

from collections.abc import Iterator
from functools import partial
from itertools import batched, chain, islice
from typing import TextIO

import numpy as np

from data_modules.remote import retrying
from data_modules.sequences.layout import Chunk
from data_modules.sequences.settings import SequenceSettings
from data_modules.sources import Source
from data_modules.text import files
from data_modules.text.columns import log_sheet
from data_modules.text.delimited import open_csv
from data_modules.text.log import ReadLog
from data_modules.text.opening import open_sheet, read_file
from data_modules.text.sheets import Sheet, open_arrow, open_json_lines

DIGITS = "embedded://digits"
CHUNK_CELLS = 2**19
CHUNK_ROWS = 2**15


def read(source: Source, settings: SequenceSettings, log: ReadLog) -> Iterator[Chunk]:
    from_sheet = partial(chunks_of, log=log)

    def from_file(name: str) -> Iterator[Chunk]:
        if source.address == DIGITS:
            log.add_file(name, "digits, a line of pixels a step")
            log.apply("label_column")
            return _digits(name, source.files[name])
        return read_file(source, name, settings, log, from_sheet, from_text)

    def from_text(name: str, text: TextIO, alone: bool) -> Iterator[Chunk]:
        return from_sheet(sheet_in(name, text, settings))

    if source.revision:
        yield from retrying(lambda: from_sheet(open_arrow(source, settings)))()
    for name in source.files:
        yield from retrying(from_file)(name)


def sheet_in(name: str, text: TextIO, settings: SequenceSettings) -> Sheet:
    """A pipe or a .txt file doesn't say what it holds."""
    lines = files.lines(name, text)
    first = list(islice(lines, 1))
    lines = chain(first, lines)
    if "".join(first).lstrip().startswith('{"'):
        return open_json_lines(name, lines)
    return open_sheet(name, lines, settings) or open_csv(name, lines, True, settings)


def chunks_of(sheet: Sheet, log: ReadLog) -> Iterator[Chunk]:
    if not sheet.columns:
        return
    log_sheet(log, sheet)
    filled = ((number, row) for number, row in sheet.rows(sheet.columns) if any(cell != "" for cell in row.values()))
    for batch in batched(filled, min(CHUNK_ROWS, CHUNK_CELLS // len(sheet.columns) + 1)):
        numbers, rows = zip(*batch, strict=True)
        yield Chunk(sheet.name, sheet.unit, numbers, {name: [row.get(name) for row in rows] for name in sheet.columns})


def _digits(name: str, path: str) -> Iterator[Chunk]:
    table = np.loadtxt(path, np.uint8, delimiter=",")
    lines = table[:, :-1].reshape(-1, 28)
    image, step = np.divmod(np.arange(len(lines)), 28)
    columns = {"image": image, "step": step, "digit": table[image, -1]} | {
        f"x{at + 1}": lines[:, at] for at in range(28)
    }
    yield Chunk(name, "row", range(1, len(lines) + 1), {key: values.tolist() for key, values in columns.items()})
