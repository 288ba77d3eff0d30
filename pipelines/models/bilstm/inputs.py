"""What `predict` is given, as records: files, a pipe, or Python's tables and lists."""

import io
import select
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import TYPE_CHECKING

from data_modules.console import say
from data_modules.labelled.records import Record
from data_modules.labelled.settings import LabelledSettings
from data_modules.settings import HUB_DEFAULTS
from data_modules.text.log import ReadLog, details, refuse_unapplied
from pipelines.errors import UsageError
from pipelines.models.bilstm.objects import records_of, refuse_mapping
from pipelines.models.given import Given, name_of, open_pipe, path_of, source_at

if TYPE_CHECKING:
    from data_modules.labelled.readers import Reader

GROUP_CHARACTERS = 2**20  # that are answered together; a probability counts as two


class Input:
    """It finds its files at once, so that a wrong name is reported before the model is loaded."""

    def __init__(self, texts: Given, settings: LabelledSettings, overridden: list[str]) -> None:
        refuse_mapping(texts)
        self._texts = texts
        self._settings = settings
        self._overridden = overridden  # the settings that were given for this input, and not in training
        self._path = path_of(texts)
        self._pipe = open_pipe(self._path)
        self._source = source_at(str(texts), settings) if self._path and not self._pipe else None
        for name in overridden:
            if name in HUB_DEFAULTS and not (self._source and self._source.revision):
                raise UsageError(f"data.{name} is for data sets on the Hub: leave it out.")

    def groups(self, classes: list[str]) -> Iterator[list[Record]]:
        """The records, in groups that are answered together."""
        from data_modules.labelled.checks import refuse_wrong_tokens
        from data_modules.labelled.readers import Reader

        reader = Reader(self._settings, labelled=False, tags=frozenset(classes))
        with self._pipe or nullcontext():
            groups = _grouped(self._records(reader), len(classes), self._pipe)
            first = next(groups)
            if first:
                self._report(reader.log)
            if self._path:
                refuse_wrong_tokens(first)
            yield first
            yield from groups

    def _records(self, reader: "Reader") -> Iterable[Record]:
        if self._source:
            return reader.shards(self._source)
        if self._path and self._pipe:
            return reader.stream(self._pipe, name_of(self._path))
        return records_of(self._texts, self._settings, reader.log)

    def _report(self, log: ReadLog) -> None:
        refuse_unapplied(self._overridden, [log], log.files or "plain texts")
        if self._path:
            for line in (f"Reading {log.files}", *details([log])):
                say(line)


def _grouped(records: Iterable[Record], classes: int, pipe: io.FileIO | None) -> Iterator[list[Record]]:
    """From a pipe, a group also ends when no more has arrived."""
    group, size = [], 0
    for record in records:
        group.append(record)
        size += len(record.text) + 40 + 2 * classes
        if size >= GROUP_CHARACTERS or (pipe and not select.select([pipe], [], [], 0)[0]):
            yield group
            group, size = [], 0
    yield group
