"""Refuses training data that is plainly not what its user meant."""

import re
from collections import Counter
from collections.abc import Sequence

from data_modules.errors import DataError
from data_modules.labelled.classes import merges
from data_modules.labelled.examples import Tally
from data_modules.labelled.records import Record
from data_modules.labelled.settings import LabelledSettings
from data_modules.numbers import NUMBER
from data_modules.text.columns import counts_up, refuse_counting

MANY_CLASSES = 100
EXAMPLES_A_CLASS = 20  # on average, for numbered classes to be believed
COMMON_SPELLING = 5  # examples, if they are also a tenth of their class
_SPAN_TAG = re.compile(r"O|[BILUMES]-\S+")


def refuse_wrong_columns(first: list[Record], tagging: bool) -> None:
    """By the first records of the training data."""
    if first:
        refuse_counting([each.text for each in first if isinstance(each.text, str)], first[0].place)
    if not tagging:
        refuse_wrong_tokens(first)
        return
    sentences = [each for each in _sentences(first) if isinstance(each.label, list)]
    half = len(sentences) / 2
    if sum(each.text == each.label for each in sentences) > half:
        place = sentences[0].place
        raise DataError(f"The tokens equal their tags, as in {place}: set data.text_column and data.label_column.")
    refuse_wrong_tokens(sentences)
    if sum(counts_up(list(each.label or ())) and len(each.text) > 3 for each in sentences) > half:
        place = sentences[0].place
        raise DataError(f"The tags count 1, 2, 3, as in {place}: set data.label_column to the column of tags.")


def refuse_wrong_tokens(first: list[Record]) -> None:
    """By the first records of a file to train on, or to predict."""
    sentences = _sentences(first[:200])
    if not sentences:
        return
    place = sentences[0].place
    mend = "Name the column of the words and, except in predict, of the tags"
    if sum(counts_up(list(each.text)) for each in sentences) > len(sentences) / 2:
        raise DataError(
            f"The tokens count 1, 2, 3, as in {place}. {mend}, as in data.text_column=2 data.label_column=3."
        )
    tokens = [token for each in sentences for token in each.text]
    if sum(bool(_SPAN_TAG.fullmatch(token)) for token in tokens) > 0.9 * len(tokens):
        raise DataError(f"The tokens are tags, as in {place}. {mend}, as in data.text_column=2 data.label_column=1.")


def _sentences(records: list[Record]) -> list[Record]:
    return [each for each in records if isinstance(each.text, list) and len(each.text) > 1]


def refuse_doubtful_merges(spellings: Counter[str], settings: LabelledSettings) -> None:
    """MB and Mb may be two classes. 1 and 1.0 are surely one."""
    for name, other, *_ in merges(spellings):
        is_common = spellings[other] >= max(COMMON_SPELLING, (spellings[name] + spellings[other]) / 10)
        if is_common and not NUMBER.fullmatch(name):
            raise DataError(
                f"{settings.train} has the labels {name!r} ({spellings[name]:,}) and {other!r} ({spellings[other]:,}). "
                "If they are two classes, set data.labels=exact; if they are one, data.labels=merge."
            )


def refuse_if_unlearnable(classes: list[str], spellings: int, tally: Tally, settings: LabelledSettings) -> None:
    if not classes or not tally.examples:
        cause = " ".join(f" In {place}, {reason}." for place, reason in list(tally.reasons.items())[:1])
        raise DataError(f"{settings.train} holds no text with a label.{cause}")
    if len(classes) == 1 and settings.task != "multilabel":
        mend = "data.labels=exact keeps its spellings apart." if spellings > 1 else "Check data.label_column."
        raise DataError(
            f"Every example in {settings.train} has the label {classes[0]}: at least two classes are needed. {mend}"
        )
    if settings.task not in ("tag", "multilabel") and len(classes) > max(20, 0.9 * tally.examples):
        raise DataError(
            f"Nearly every text has a label of its own, such as {classes[0][:40]}. "
            "Check data.label_column or, for numbers, use the preset bilstm/regress."
        )


def refuse_one_value(values: Sequence[float], settings: LabelledSettings) -> None:
    if min(values) == max(values):
        raise DataError(f"Every example in {settings.train} has the value {values[0]:g}. Check data.label_column.")


def refuse_false_classes(classes: dict[str, int], settings: LabelledSettings) -> None:
    """Prices, years, or lists of labels."""
    if len(classes) <= MANY_CLASSES:
        return
    numbers = [name for name in classes if NUMBER.fullmatch(name)]
    lists = [parts for parts in (re.split(r"[\s,;|/+]+", name) for name in classes) if len(parts) > 1]
    distinct_parts = {part for parts in lists for part in parts}
    are_joined = len(lists) > len(classes) / 2 and len(distinct_parts) < len(lists) / 3
    if settings.task == "multilabel":
        if are_joined:
            raise DataError(
                f"The labels seem to be lists, such as {' '.join(lists[0])[:40]!r}. "
                "Put a | between two labels or, if each is one label, set data.labels=exact."
            )
        return
    if len(numbers) > 0.9 * len(classes) and (settings.task == "tag" or not _are_class_numbers(classes)):
        kind, preset, shown = "numbers", "bilstm/regress", numbers[:3]
    elif settings.task != "tag" and are_joined:
        kind, preset, shown = "lists", "bilstm/multilabel", [" ".join(parts)[:40] for parts in lists[:3]]
    else:
        return
    raise DataError(
        f"The labels are {len(classes):,} different {kind}, such as {', '.join(map(repr, shown))}, and no classes. "
        f"Check data.label_column; use the preset {preset}; or, if each is a class, set data.labels=exact."
    )


def _are_class_numbers(classes: dict[str, int]) -> bool:
    """From 0 or 1 with no gap, and each with its examples."""
    names = set(classes)
    is_numbering = any(names == {str(first + at) for at in range(len(names))} for first in (0, 1))
    return is_numbering and sum(classes.values()) >= EXAMPLES_A_CLASS * len(names)
