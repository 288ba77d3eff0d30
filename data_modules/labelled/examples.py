"""Records as tokens, checked and cut to length."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from data_modules.errors import LONGEST_ROW, DataError, too_long
from data_modules.labelled.records import SECOND_TEXT, Record
from data_modules.labelled.settings import LabelledSettings
from data_modules.text.tokenizer import MARKERS, sentence_tokens

Example = tuple[list[str], str | list[str]]  # tokens, and the label, the labels or their tags

LONGEST_TAGGED = 5000  # tokens: attention over a sentence grows with the square of its length
LONGEST_PAIRED = 1000  # tokens of each text of a pair, whose words are all compared
NAMED_SKIPS = 1000


@dataclass
class Tally:
    """What reading did to a split."""

    examples: int = 0
    truncated: int = 0
    skipped: int = 0
    reasons: dict[str, str] = field(default_factory=dict)  # for the first of the skipped, by place

    def usable(self, records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            has_text = bool(record.text.strip() if isinstance(record.text, str) else record.text)
            if has_text and record.label is not None:
                yield record
            elif has_text or record.label or any(record.cells.values()):  # and so isn't merely an empty row
                self.skipped += 1
                if len(self.reasons) < NAMED_SKIPS:
                    self.reasons[record.place] = "it has no label" if has_text else "it has no text"

    def truncation(self, split: str, settings: LabelledSettings) -> str:
        limit = f"data.max_length={settings.max_length} tokens"
        if settings.pair_column and settings.max_length > LONGEST_PAIRED:
            limit = f"{LONGEST_PAIRED} tokens on each side of a pair"
        return f"{self.truncated:,} of {self.examples:,} {split} texts are truncated to {limit}."

    @staticmethod
    def check_size(record: Record) -> None:
        if len(record.text) > LONGEST_ROW:
            raise too_long(record.place)

    def tokens(self, record: Record, settings: LabelledSettings) -> list[str]:
        text, limit = record.text, settings.max_length
        self.check_size(record)
        if isinstance(text, str):
            # What lies far beyond the cut needn't be tokenized.
            most = {"relations": None, "tag": LONGEST_TAGGED}.get(settings.task, limit)
            if settings.pair_column:
                most = None
            tokens = sentence_tokens(text.lstrip()[: 1000 * most] if most else text, settings.splitting)
        else:
            tokens = [unicodedata.normalize("NFC", token) for token in text]
        self.examples += 1
        if settings.task == "tag":
            if len(tokens) > LONGEST_TAGGED:
                raise DataError(f"{record.place} has over {LONGEST_TAGGED} tokens: split it into sentences.")
            if isinstance(record.label, list) and len(record.label) != len(tokens):
                raise DataError(f"{record.place} has {len(tokens)} tokens and {len(record.label)} tags.")
            return tokens
        if settings.pair_column and tokens:
            return self._of_pair(record, tokens, min(limit, LONGEST_PAIRED))
        start, end = 0, limit
        if settings.task == "relations" and tokens:  # the cut spares both entities
            if any(tokens.count(marker) != 1 for marker in MARKERS):
                raise DataError(
                    f"{record.place} must mark two entities, once each, as <e1>this</e1> and <e2>that</e2>."
                )
            marked = [tokens.index(marker) for marker in MARKERS]
            end = max(limit, max(marked) + 1)
            start = min(end - limit, *marked)
        self.truncated += len(tokens) > end - start
        return tokens[start:end]

    def _of_pair(self, record: Record, tokens: list[str], limit: int) -> list[str]:
        if tokens.count(SECOND_TEXT) != 1:
            raise DataError(f"{record.place} must be a pair: give two texts, or write {SECOND_TEXT} between them.")
        middle = tokens.index(SECOND_TEXT)
        first, second = tokens[:middle], tokens[middle + 1 :]
        self.truncated += max(len(first), len(second)) > limit
        return [*first[:limit], SECOND_TEXT, *second[:limit]]


def identity(record: Record) -> int:
    """The same for texts that differ only in case, in spaces or in the entities they mark."""
    text = record.text if isinstance(record.text, str) else " ".join(record.text)
    plain = "".join(unicodedata.normalize("NFC", text[: 2**20]).lower().split())
    plain = re.sub("</?e[12]>", "", plain) if "<" in plain else plain
    return int.from_bytes(hashlib.blake2b(plain.encode(), digest_size=8).digest(), signed=True)


@dataclass(frozen=True)
class Stored:
    """Examples in a file of the cache, which can be read again and again."""

    path: Path
    spelt: Callable[[str], str]  # gives a label's class its name

    def __iter__(self) -> Iterator[Example]:
        with self.path.open("rb") as file:
            for tokens, label in map(json.loads, file):
                yield tokens, self.spelt(label) if isinstance(label, str) else list(map(self.spelt, label))
