"""Each kind of text source as one stream of text, with a line for each document."""

import ast
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from data_modules.errors import DataError
from data_modules.remote import retrying
from data_modules.sources import Source
from data_modules.text import columns, conll, lists
from data_modules.text.delimited import open_csv
from data_modules.text.files import CONLL, buffered_text, lines
from data_modules.text.headers import SAMPLE_ROWS, USUAL_TEXTS
from data_modules.text.log import ReadLog
from data_modules.text.opening import open_sheet, read_file
from data_modules.text.settings import CorpusSettings
from data_modules.text.sheets import Rows, Sheet, open_arrow
from data_modules.text.tokenizer import FASTTEXT_LABEL

PIECE = 2**20  # characters
DOCSTRINGS = "embedded://docstrings"


def read_text(source: Source, settings: CorpusSettings, log: ReadLog | None = None) -> Iterator[str]:
    """The text in pieces, which may end anywhere in a line."""
    return iter(_Reader(source, settings, log or ReadLog()))


@dataclass(frozen=True)
class _Reader:
    source: Source
    settings: CorpusSettings
    log: ReadLog

    def __iter__(self) -> Iterator[str]:
        if self.source.revision:
            yield from retrying(lambda: self._sheet(open_arrow(self.source, self.settings)))()
        for name in self.source.files:
            yield from retrying(self._file)(name)

    def _file(self, name: str) -> Iterator[str]:
        if self.source.address == DOCSTRINGS:
            self.log.add_file(name, "docstrings")
            return _lines(docstrings(Path(self.source.files[name])))
        return read_file(self.source, name, self.settings, self.log, self._sheet, self._text)

    def _text(self, name: str, text: TextIO, alone: bool) -> Iterator[str]:
        settings = self.settings
        start = buffered_text(text)
        # Any file may have columns, if the user says that it does.
        has_columns = settings.text_column and not settings.legacy
        first = start.split("\n")[:-1][:SAMPLE_ROWS] if has_columns else []
        sheet = open_sheet(name, lines(name, text), settings)
        if sheet:
            yield from self._sheet(sheet)
        elif conll.is_conll(first) or (name.lower().endswith(CONLL) and not settings.legacy):
            yield from self._conll(name, text)
        elif any("\t" in line for line in first):
            yield from self._sheet(open_csv(name, lines(name, text), True, settings))
        elif settings.separator:
            self.log.add_file(name, "a list a line")
            yield from (self._list(f"{name}, line {at}", line) for at, line in enumerate(lines(name, text), 1))
        elif FASTTEXT_LABEL.match(start) and not settings.legacy:
            self.log.add_file(name, "fastText's format, without its labels")
            yield from _lines(FASTTEXT_LABEL.sub("", line) for line in lines(name, text))
        else:
            self.log.add_file(name, "a document a line")
            yield from iter(partial(text.read, PIECE), "")
            yield "\n"

    def _sheet(self, sheet: Sheet) -> Iterator[str]:
        if not sheet.columns:
            return
        texts, rows = self._columns(sheet)
        first = list(islice(rows, SAMPLE_ROWS))
        if first:
            columns.log_choice(self.log, sheet, texts, [], first[0][1])
        has_lists = len(texts) == 1 and self._holds_lists(first, texts[0])
        for number, row in chain(first, rows):
            if has_lists:
                yield self._list(sheet.place(number), row.get(texts[0]))
            elif document := sheet.joined_text(number, row, texts):
                yield document.replace("\n", " ") + "\n"

    def _columns(self, sheet: Sheet) -> tuple[list[str], Rows]:
        """A column of lists is taken before a column of text that has no usual name, such as the customers'."""
        wanted = self.settings.text_column
        if wanted or self.settings.separator or columns.obvious(sheet.columns, USUAL_TEXTS):
            texts = columns.text_columns(sheet, wanted)
            return texts, sheet.rows(texts)
        rows = sheet.rows(sheet.columns)
        first = list(islice(rows, SAMPLE_ROWS))
        listed = [column for column in sheet.columns if self._holds_lists(first, column)]
        found = columns.obvious(listed, ("tokens", "words", "items"), or_only=True)
        return [found] if found else columns.text_columns(sheet, None), chain(first, rows)

    def _holds_lists(self, rows: list[tuple[int, dict[str, Any]]], column: str) -> bool:
        settings = self.settings
        if settings.legacy or settings.tokenizer != "auto":
            return False
        cells = [row[column] for _, row in rows if row.get(column)]
        return bool(cells) and all(lists.as_list(cell, settings.separator) is not None for cell in cells)

    def _list(self, place: str, cell: Any) -> str:
        self.log.has_lists = True
        items = lists.as_list(cell or [], self.settings.separator)
        if items is None:
            raise DataError(f"{place}: {str(cell)[:40]!r} is no list, as the cells above it are.")
        return lists.as_line(place, items)

    def _conll(self, name: str, text: TextIO) -> Iterator[str]:
        for at, sentence in enumerate(conll.sentences(name, lines(name, text))):
            column = conll.token_column(name, sentence, self.settings.text_column)
            tokens = sentence.column(column)
            if at == 0:
                conll.log_choice(self.log, name, sentence, column, None)
                if columns.counts_up(tokens):
                    raise DataError(f"The tokens in {name} count 1, 2, 3: set data.text_column to the words' column.")
            yield " ".join(tokens) + "\n"


def _lines(cells: Iterable[str | None]) -> Iterator[str]:
    return (cell.replace("\n", " ") + "\n" for cell in cells if cell)


def docstrings(path: Path) -> Iterator[str | None]:
    """Parsed, never imported."""
    with warnings.catch_warnings(action="ignore"):
        pending: list[ast.AST] = [ast.parse(path.read_bytes())]
    for node in pending:
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            yield ast.get_docstring(node, clean=False)
            pending += node.body
