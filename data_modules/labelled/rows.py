"""A table's rows as records."""

from collections.abc import Iterator, Sequence
from typing import Any

from data_modules.errors import DataError
from data_modules.labelled import labels
from data_modules.labelled.records import Record, as_pair
from data_modules.labelled.settings import LabelledSettings
from data_modules.text import columns
from data_modules.text.headers import USUAL_LABELS, USUAL_TEXTS
from data_modules.text.log import ReadLog
from data_modules.text.sheets import Sheet

USUAL_TOKENS = ("tokens", "words", *USUAL_TEXTS)
USUAL_ANSWERS = {
    "tag": ("tags", "ner_tags", "labels", "label", "upos", "pos_tags"),
    "multilabel": ("labels", "tags", "categories", "topics", *USUAL_LABELS),
    "regress": ("label", "value", "score", "rating", "stars", "target"),
}


def records(
    sheet: Sheet, texts: list[str], answers: list[str], settings: LabelledSettings, log: ReadLog
) -> Iterator[Record]:
    """Without columns of `answers` the rows are to be predicted, and all their cells are kept."""
    names_tokens = texts[0].lower() in ("tokens", "words")
    holds_tokens = settings.task == "tag" and bool(answers or names_tokens or sheet.first_row)
    for at, (number, row) in enumerate(sheet.rows([*texts, *answers] if answers else sheet.columns)):
        if at == 0:
            _log_choice(log, sheet, texts, answers, row)
        place = sheet.place(number)
        cell = labels.items(row.get(texts[0])) if holds_tokens else row.get(texts[0])
        text: str | list[str]
        if settings.pair_column:
            text = as_pair(sheet.joined_text(number, row, texts[:-1]), sheet.text(number, row.get(texts[-1])))
        elif isinstance(cell, list) and len(texts) == 1:
            text = [sheet.text(number, token) for token in cell]
        else:
            text = sheet.joined_text(number, row, texts)

        if not answers:
            yield Record(place, text, None, row)
        elif len(answers) > 1:
            yield Record(place, text, labels.flagged(place, {name: row.get(name) for name in answers}), row)
        else:
            yield Record(place, text, labels.of_task(settings.task, place, row.get(answers[0])), row)


def text_columns(sheet: Sheet, settings: LabelledSettings, labelled: bool) -> list[str]:
    """For pairs, the last of them has the second text."""
    wanted = settings.text_column
    if not labelled and len(sheet.columns) == 1 and not settings.pair_column:
        _require_clear_header(sheet, settings)
        return sheet.columns
    answers = obvious_answers(sheet.columns, settings)
    if not labelled:  # its number in the training data may be the text's here
        answers = [each for each in answers if each.strip().lower() not in USUAL_TEXTS]
    if settings.pair_column:
        second = columns.choose(sheet, "pair", settings.pair_column, (), sheet.columns)
        first = columns.text_columns(sheet, wanted, besides=[*answers, second])
        if second in first:
            raise DataError(f"data.text_column and data.pair_column both name {second} of {sheet.name}: change one.")
        return [*first, second]
    if settings.task != "tag":
        return columns.text_columns(sheet, wanted, besides=answers)
    if wanted and "," in wanted and not columns.find(sheet.columns, wanted):
        raise DataError("Tags belong to one column of tokens: name only that one in data.text_column.")
    others = [each for each in sheet.columns if each not in answers]
    return [columns.choose(sheet, "text", wanted, USUAL_TOKENS, others)]


def answer_columns(sheet: Sheet, texts: list[str], settings: LabelledSettings) -> list[str]:
    """One, or one for each of several labels."""
    others = [column for column in sheet.columns if column not in texts]
    usual = USUAL_ANSWERS.get(settings.task, USUAL_LABELS)
    answers = [columns.choose(sheet, "label", name, usual, others) for name in _wanted(sheet.columns, settings)]
    for answer in answers:
        if answer in texts:
            raise DataError(f"data.text_column and data.label_column both name {answer} of {sheet.name}: change one.")
    return answers


def obvious_answers(candidates: list[str], settings: LabelledSettings) -> list[str]:
    if settings.label_column:
        found = [columns.find(candidates, str(name)) for name in _wanted(candidates, settings)]
    else:
        found = [columns.obvious(candidates, USUAL_ANSWERS.get(settings.task, USUAL_LABELS))]
    return [each for each in found if each is not None]


def _wanted(candidates: list[str], settings: LabelledSettings) -> Sequence[str | None]:
    wanted = settings.label_column
    is_list = wanted and settings.task == "multilabel" and not columns.find(candidates, wanted)
    return str(wanted).split(",") if is_list else [wanted]


def _log_choice(log: ReadLog, sheet: Sheet, texts: list[str], answers: list[str], row: dict[str, Any]) -> None:
    if answers:
        columns.log_choice(log, sheet, texts, answers, row)
    else:
        columns.log_sheet(log, sheet)
        log.note(f"Columns: text from {' + '.join(texts)}")


def _require_clear_header(sheet: Sheet, settings: LabelledSettings) -> None:
    """Of a single column, whose first row must be answered too if it is a text."""
    header = sheet.header
    if not header or not header.exists or header.score or settings.header:
        return
    words = sheet.columns[0].lower().split()
    if len(words) > 1 and (len(words) > 3 or set(words).isdisjoint(USUAL_TEXTS)):
        raise DataError(
            f"{sheet.name} seems to have no header: set data.header=false or, if its first row is one, true."
        )
