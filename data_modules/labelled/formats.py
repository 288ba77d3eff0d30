"""The line formats of labelled text: CoNLL's, fastText's and SemEval-2010 Task 8's."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

from data_modules.errors import DataError
from data_modules.labelled import labels
from data_modules.labelled.records import Record
from data_modules.text import conll
from data_modules.text.columns import find
from data_modules.text.log import ReadLog
from data_modules.text.tokenizer import FASTTEXT_LABEL

_SEMEVAL = re.compile(r'(\d+)[\t ]+"(.*)"\s*')


def first_filled(first: list[str]) -> str:
    return next((line for line in first if line.strip()), "")


def is_semeval(first: list[str]) -> bool:
    line = first_filled(first)
    return bool(_SEMEVAL.fullmatch(line)) and "<e1>" in line


def read_semeval(name: str, lines: Iterable[str]) -> Iterator[Record]:
    """A numbered sentence in quotation marks; then, if it is labelled, its relation and perhaps a comment."""
    record = None
    for number, line in enumerate(lines, 1):
        if sentence := _SEMEVAL.fullmatch(line):
            if record:
                yield record
            record = Record(f"{name}, line {number}", sentence[2], None, {"id": sentence[1], "text": sentence[2]})
        elif line.strip() and not line.startswith("Comment"):
            if record is None or record.label or "<e1>" in line:
                raise DataError(f"{name}, line {number}: expected a number, a tab and a sentence in quotation marks.")
            record = record._replace(label=line.strip(), cells=record.cells | {"label": line.strip()})
    if record:
        yield record


def is_fasttext(first: list[str]) -> bool:
    """In `__label__1,text` the label is a table's cell."""
    filled = [line for line in first if line.strip()]
    matches = [FASTTEXT_LABEL.search(line) for line in filled if "__label__" in line]
    labels = [match[1] for match in matches if match and not re.search("[,;]", match[1])]
    return 2 * len(labels) > len(filled)


def read_fasttext(name: str, lines: Iterable[str], task: str | None) -> Iterator[Record]:
    """A text a line, in which a word that starts with __label__ is a label. Without a `task` it is to be predicted."""
    for number, line in enumerate(lines, 1):
        place = f"{name}, line {number}"
        given = list(dict.fromkeys(FASTTEXT_LABEL.findall(line)))
        text = FASTTEXT_LABEL.sub("", line).strip()
        cells = {"text": text, "label": unicodedata.normalize("NFC", " ".join(given)) or None}
        yield Record(place, text, labels.of_task(task, place, given) if task else None, cells)


def read_plain(name: str, lines: Iterable[str]) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        text = line.removesuffix("\n")
        yield Record(f"{name}, line {number}", text, None, {"text": text})


def read_conll(
    name: str,
    lines: Iterable[str],
    label_column: str | None,
    text_column: str | None = None,
    labelled: bool = True,
    log: ReadLog | None = None,
) -> Iterator[Record]:
    """The token is the first cell and the tag the last; in CoNLL-U they are FORM and UPOS."""
    columns: list[str] = []
    for sentence in conll.sentences(name, lines):
        if sentence.columns != columns:
            columns = sentence.columns
            tokens = conll.token_column(name, sentence, text_column)
            tags = _tag_column(name, sentence, label_column, labelled)
            if tags == tokens and (not labelled or len(columns) == 1):
                tags = None
            if log:
                conll.log_choice(log, name, sentence, tokens, tags)
        label = sentence.column(tags) if tags else None
        if label and set(label) == {"_"}:
            label = None
        yield Record(f"{name}, line {sentence.line}", sentence.column(tokens), label, {"tags": label} if label else {})


def _tag_column(name: str, sentence: conll.Sentence, wanted: str | None, labelled: bool) -> str | None:
    if not wanted:
        return "upos" if sentence.columns == conll.CONLLU_COLUMNS else sentence.columns[-1]
    if labelled and len(sentence.columns) > 1:
        return conll.named_column(name, sentence, "label", wanted)
    return find(sentence.columns, wanted) if len(sentence.columns) > 1 else None
