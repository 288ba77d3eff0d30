"""Every kind of labelled source as one stream of records. Training and prediction both read with it."""

import inspect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, TextIO

from data_modules.archives import is_archive
from data_modules.errors import LONGEST_ROW, DataError, NoSuchSplitError
from data_modules.labelled import labels, rows
from data_modules.labelled.detection import Format, Start, format_of
from data_modules.labelled.formats import read_conll, read_fasttext, read_plain, read_semeval
from data_modules.labelled.records import Record
from data_modules.labelled.settings import LabelledSettings
from data_modules.remote import retrying
from data_modules.sources import Source
from data_modules.stream import Shards
from data_modules.text import columns, files, sheets
from data_modules.text.delimited import open_csv
from data_modules.text.headers import SAMPLE_ROWS
from data_modules.text.log import ReadLog
from data_modules.text.opening import open_text, read_file
from data_modules.text.readers import DOCSTRINGS, docstrings
from data_modules.text.sheets import Sheet


@dataclass(frozen=True)
class Reader:
    settings: LabelledSettings
    labelled: bool = True  # or the texts are to be predicted, and all their cells are kept
    tags: frozenset[str] = frozenset()  # of the model that predicts them
    log: ReadLog = field(default_factory=ReadLog)
    label_columns: list[str] = field(default_factory=list)  # those that training data turned out to have

    def shards(self, source: Source) -> Shards[Record]:
        """One for each file."""
        if source.revision:
            return Shards(retrying(lambda _: self.sheet(sheets.open_arrow(source, self.settings), source)), 1, None)
        names = list(source.files)
        depth = max((name.count("/") for name in names), default=0)
        return Shards(retrying(lambda index: self._file(source, names[index], depth)), len(names), None)

    def stream(self, file: IO[bytes], name: str = "standard input") -> Iterator[Record]:
        """Of a pipe. The lines that have arrived say what it holds, since more may come only after an answer."""
        with open_text(name, file, self.settings, self.log) as text:
            arrived = min(files.buffered_text(text).count("\n"), SAMPLE_ROWS)
            rest = files.lines(name, text)
            start = Start(name, list(islice(rest, max(1, arrived))), is_alone=True, is_pipe=True)
            yield from self._lines(start, rest, format_of(start, self.settings, self.labelled, self.tags))

    def sheet(self, sheet: Sheet, source: Source | None = None) -> Iterator[Record]:
        if not sheet.columns:
            return
        texts = rows.text_columns(sheet, self.settings, self.labelled)
        answers = self._answer_columns(sheet, texts, source) if self.labelled and source else []
        yield from rows.records(sheet, texts, answers, self.settings, self.log)

    def _file(self, source: Source, name: str, depth: int) -> Iterator[Record]:
        if source.address == DOCSTRINGS:
            self.log.add_file(name, "docstrings")
            return _docstrings(name, Path(source.files[name]))
        from_text = partial(self._text, source=source, in_a_class=name.count("/") == depth)
        return read_file(source, name, self.settings, self.log, partial(self.sheet, source=source), from_text)

    def _text(self, name: str, text: TextIO, alone: bool, source: Source, in_a_class: bool) -> Iterator[Record]:
        rest = files.lines(name, text)
        start = Start(name, list(islice(rest, SAMPLE_ROWS)), alone)
        form = format_of(start, self.settings, self.labelled, self.tags)
        if form == "document":
            yield self._document(name, "".join(start.lines) + text.read(LONGEST_ROW + 1), in_a_class)
        else:
            yield from self._lines(start, rest, form, source)

    def _lines(self, start: Start, rest: Iterable[str], form: Format, source: Source | None = None) -> Iterator[Record]:
        settings = self.settings
        name = start.name
        lines = chain(start.lines, rest)
        self._require_task(name, form)
        if form == "table":
            tabbed = not start.ends_in((".csv",))
            return self.sheet(open_csv(name, lines, tabbed, settings, len(start.lines)), source)
        if form == "json":
            sniffed = sum(bool(line.strip()) for line in start.lines)
            return self.sheet(sheets.open_json_lines(name, lines, max(1, sniffed)), source)
        if form == "conll":
            text_column = None if settings.legacy else settings.text_column
            return read_conll(name, lines, settings.label_column, text_column, self.labelled, self.log)
        if form == "semeval":
            self.log.add_file(name, "SemEval's format")
            return read_semeval(name, lines)
        if form == "fasttext":
            self.log.add_file(name, "fastText's format")
            return read_fasttext(name, lines, settings.task if self.labelled else None)
        self.log.add_file(name, "a text a line")
        return read_plain(name, lines)

    def _require_task(self, name: str, form: Format) -> None:
        if self.settings.pair_column and form not in ("table", "json"):
            raise DataError(f"{name} is no table, so it has no column {self.settings.pair_column} of second texts.")
        if not self.labelled:
            return
        tagging = self.settings.task == "tag"
        if form == "conll" and not tagging:
            raise DataError(f"{name} has a tag for each token: use the preset bilstm/tag.")
        if form == "semeval" and self.settings.task not in ("relations", "classify"):
            raise DataError(f"{name} holds relations: use the preset bilstm/relations.")
        if form == "fasttext" and tagging:
            raise DataError(f"{name} has a label for each text, and no tags: use the preset bilstm/classify.")
        if form == "lines":
            raise _no_labels(name)

    def _document(self, name: str, text: str, in_a_class: bool) -> Record:
        folder = name.rpartition("/")[0].rpartition("/")[2]
        if self.labelled and in_a_class and not folder:
            raise _no_labels(name)
        if self.labelled and (not in_a_class or is_archive(folder)):
            raise DataError(f"{name} lies in no class's folder: move it into one, or away.")
        self.log.add_file(name, "a text a file, labelled by its folder" if self.labelled else "a text a file")
        return Record(
            name, text, labels.of_task(self.settings.task, name, folder) if self.labelled else None, {"file": name}
        )

    def _answer_columns(self, sheet: Sheet, texts: list[str], source: Source) -> list[str]:
        if source.split.name == "train" or getattr(self.settings, source.split.name):
            answers = rows.answer_columns(sheet, texts, self.settings)
            self.label_columns[:] = [each.strip().lower() for each in answers]
            return answers
        # Nobody has said that these rows have labels, so their only other column needn't be one.
        as_in_training = [found for name in self.label_columns if (found := columns.obvious(sheet.columns, (name,)))]
        answers = as_in_training or rows.obvious_answers(sheet.columns, self.settings)
        if len(answers) < max(1, len(self.label_columns)) or answers[0] in texts:
            raise NoSuchSplitError(f"{sheet.name} has no labels.")
        return answers


def _no_labels(name: str) -> DataError:
    return DataError(
        f"{name} has no labels that Tercet can find. If it is a table, end its name in .csv or .tsv; "
        "otherwise start each line with __label__NAME, or use a folder for each class."
    )


def _docstrings(name: str, path: Path) -> Iterator[Record]:
    """Each one's first paragraph, labelled with its library."""
    for docstring in filter(None, docstrings(path)):
        summary = " ".join(inspect.cleandoc(docstring).partition("\n\n")[0].split())
        if summary.count(" ") >= 4:
            yield Record(name, summary, name.partition("/")[0], {"text": summary})
