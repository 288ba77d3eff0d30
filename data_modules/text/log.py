"""What the readers took from a source. It is kept in the cache, so that every run can show it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from data_modules.errors import DataError

SHOWN_FILES = 2  # of each format
SHOWN_WORDS = 5  # of each encoding
MOST_NOTES = 8

# The settings that only some sources have a use for, and those sources.
PARTIAL_SETTINGS = {
    "text_column": "tables and CoNLL files",
    "label_column": "tables and CoNLL files",
    "header": "CSV files, TSV files and workbooks",
    "sheet": "workbooks",
    "encoding": "text files",
}

_LETTER = r"(?:\w|[^\x00-\x7f\s])"  # a garbled one may be any sign
_ACCENTED_WORD = re.compile(rf"{_LETTER}{{0,12}}[^\x00-\x7f\s]{_LETTER}{{0,12}}")


@dataclass
class ReadLog:
    counts: dict[str, int] = field(default_factory=dict)  # of files, by format
    names: dict[str, list[str]] = field(default_factory=dict)  # of the first files, by format
    words: dict[str, list[str]] = field(default_factory=dict)  # a few that aren't ASCII, by encoding
    notes: list[str] = field(default_factory=list)
    has_lists: bool = False  # of ids, in place of texts
    applied: dict[str, bool] = field(default_factory=dict)  # the partial settings that a reader has heeded

    def add_file(self, name: str, form: str) -> None:
        self.counts[form] = self.counts.get(form, 0) + 1
        if self.counts[form] <= SHOWN_FILES:
            self.names.setdefault(form, []).append(name)

    def add_words(self, encoding: str, text: str) -> None:
        """Such words show at a glance whether the encoding is right."""
        shown = self.words.setdefault(encoding.lower().removesuffix("-sig"), [])
        if len(shown) == SHOWN_WORDS or text.isascii():
            return
        for line in text.splitlines():
            for word in [] if line.isascii() else _ACCENTED_WORD.findall(line):
                if word not in shown:
                    shown.append(word)
                if len(shown) == SHOWN_WORDS:
                    return

    def note(self, message: str) -> None:
        if message not in self.notes and len(self.notes) < MOST_NOTES:
            self.notes.append(message)

    def apply(self, *settings: str) -> None:
        self.applied.update(dict.fromkeys(settings, True))

    @property
    def files(self) -> str:
        """As in `a.csv (a table)`."""
        parts = []
        for form, names in self.names.items():
            others = self.counts[form] - len(names)
            more = f" and {others:,} more" if others else ""
            parts.append(f"{', '.join(names)}{more} ({form})")
        return "; ".join(parts)


def details(logs: list[ReadLog], setting: str = "data.encoding") -> list[str]:
    """The notes and the encodings of several splits, each once."""
    lines = list(dict.fromkeys(note for log in logs for note in log.notes))
    shown: dict[str, list[str]] = {}
    for log in logs:
        for encoding, words in log.words.items():
            if words:
                shown.setdefault(encoding, words)
    for encoding, words in shown.items():
        mend = "" if encoding.startswith("utf") else f". If these look wrong, set {setting}."
        lines.append(f"Encoding: {encoding}, as in {'  '.join(words)}{mend}")
    return lines


def refuse_unapplied(given: Iterable[str], logs: list[ReadLog], source: str) -> None:
    """Of the settings that are `given`, one that no file had a use for."""
    for name in given:
        if name in PARTIAL_SETTINGS and not any(name in log.applied for log in logs):
            raise DataError(f"data.{name} is for {PARTIAL_SETTINGS[name]}, and not for {source}: leave it out.")
