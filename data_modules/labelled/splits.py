"""Fills the cache's entries: the training split with its vocabulary and hold-out, and the splits that are scored."""

import json
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from data_modules.console import track
from data_modules.errors import DataError
from data_modules.labelled import checks
from data_modules.labelled.classes import MOST_CLASSES, class_key, refuse_lists, totals
from data_modules.labelled.examples import Example, Tally, identity
from data_modules.labelled.records import Record
from data_modules.labelled.settings import LabelledSettings
from data_modules.text.overview import EXAMPLES, SHOWN_TOKENS

MOST_HELD_OUT = 10_000
VALUE = "value"  # stands where the classes would, if the answer is a number


def choose_holdout(records: Iterable[Record], settings: LabelledSettings) -> set[int]:
    """The identities of a share of each class's texts. They depend on neither the seed nor the order of the rows."""
    strata, rows = _strata(records, settings)
    share = min(settings.holdout, MOST_HELD_OUT / max(1, rows))
    return {int(held) for stratum in strata for held in stratum[: round(share * len(stratum))]}


def choose_fold(records: Iterable[Record], settings: LabelledSettings) -> set[int]:
    """Each class's texts go to the folds in turn. A text with two labels counts once."""
    ordered = np.concatenate([np.empty(0, np.int64), *_strata(records, settings)[0]])
    firsts = np.sort(np.unique(ordered, return_index=True)[1])
    return set(ordered[firsts][settings.fold :: settings.folds].tolist())


def _strata(records: Iterable[Record], settings: LabelledSettings) -> tuple[list[np.ndarray], int]:
    """Each class's distinct identities, in order, and the number of rows."""
    strata: defaultdict[str, array[int]] = defaultdict(lambda: array("q"))
    key = lru_cache(MOST_CLASSES)(class_key)
    for record in Tally().usable(records):
        has_a_class = isinstance(record.label, str) and settings.task != "regress"
        stratum = key(str(record.label), settings.merges_labels) if has_a_class else ""
        strata[stratum].append(identity(record))
    return [np.unique(strata[label]) for label in sorted(strata)], sum(map(len, strata.values()))


def write_scored(folder: Path, records: Iterable[Record], settings: LabelledSettings) -> None:
    with _scored(folder, settings) as (tally, add):
        for record in tally.usable(records):
            add(record)


def write_training(folder: Path, records: Iterable[Record], held: set[int], settings: LabelledSettings) -> None:
    """Without data.cache, the texts themselves aren't kept."""
    tally = Tally()
    identities = array("q")
    ends = array("q", [0])
    label_ends = array("q", [0])
    values = array("d")
    counts: Counter[str] = Counter()
    spellings: Counter[str] = Counter()
    places: dict[str, str] = {}  # where each spelling is first met
    shown: dict[str, Example] = {}  # the first example of each of a few classes
    numbers: defaultdict[str, int] = defaultdict(count(1).__next__)  # 0 is padding
    labels: defaultdict[str, int] = defaultdict(count().__next__)
    with (
        _scored(folder, settings) as (_, hold_out),
        (folder / "words").open("wb") as words_file,
        (folder / "labels").open("wb") as labels_file,
    ):
        for record in tally.usable(track(records, "Reading text", None)):
            if (key := identity(record)) in held:
                hold_out(record)
                continue
            tokens = tally.tokens(record, settings) or [""]
            given = _classes_named(record, settings)
            if settings.task == "regress":
                values.append(float(str(record.label)))
            if len(shown) < EXAMPLES:
                _show(shown, tokens, record, settings)
            identities.append(key)
            counts.update(tokens)
            for label in given:
                spellings[label] += 1
                places.setdefault(label, record.place)
            if len(spellings) > MOST_CLASSES:
                raise DataError(f"{record.place}: over {MOST_CLASSES:,} classes. Check data.label_column.")
            if settings.cache:
                words_file.write(array("i", map(numbers.__getitem__, tokens)))
                labels_file.write(array("i", map(labels.__getitem__, given)))
                ends.append(ends[-1] + len(tokens))
                label_ends.append(label_ends[-1] + len(given))

    classes = totals(spellings, settings.merges_labels)
    if settings.task == "regress" and values:
        checks.refuse_one_value(values, settings)
    else:
        _check_classes(classes, spellings, places, tally, settings)
    np.save(folder / "ends.npy", ends)
    np.save(folder / "label_ends.npy", label_ends)
    np.save(folder / "values.npy", values)
    np.save(folder / "training_identities.npy", identities)
    facts = {
        "tally": asdict(tally),
        "words": list(counts),  # both number the words as they first appear
        "counts": list(counts.values()),
        "classes": list(classes),
        "class_counts": list(classes.values()),
        "spellings": list(labels),
        "spelling_counts": spellings,
        "examples": list(shown.values()),
        "value_scale": [np.mean(values), np.std(values)] if values else [0, 1],
    }
    (folder / "training.json").write_text(json.dumps(facts))


def _check_classes(
    classes: dict[str, int], spellings: Counter[str], places: dict[str, str], tally: Tally, settings: LabelledSettings
) -> None:
    if settings.task in ("classify", "relations"):
        refuse_lists(places)
    asks = settings.labels == "auto" and not settings.legacy
    if asks and settings.merges_labels:
        checks.refuse_doubtful_merges(spellings, settings)
    checks.refuse_if_unlearnable(list(classes), len(spellings), tally, settings)
    if settings.labels != "exact" and not settings.legacy:
        checks.refuse_false_classes(classes, settings)


def _show(shown: dict[str, Example], tokens: list[str], record: Record, settings: LabelledSettings) -> None:
    end = SHOWN_TOKENS + 1
    if isinstance(record.label, str):
        shown.setdefault(class_key(record.label, settings.merges_labels), (tokens[:end], record.label))
    else:
        shown[record.place] = (tokens[:end], labels_of(record)[:end])


def _classes_named(record: Record, settings: LabelledSettings) -> list[str]:
    return [VALUE] if settings.task == "regress" else labels_of(record)


def labels_of(record: Record) -> list[str]:
    return [record.label] if isinstance(record.label, str) else record.label or []


@contextmanager
def _scored(folder: Path, settings: LabelledSettings) -> Iterator[tuple[Tally, Callable[[Record], None]]]:
    tally, identities = Tally(), array("q")
    labels: Counter[str] = Counter()

    def add(record: Record) -> None:
        file.write(json.dumps([tally.tokens(record, settings), record.label]) + "\n")
        identities.append(identity(record))
        labels.update(_classes_named(record, settings))

    with (folder / "examples.jsonl").open("w") as file:
        yield tally, add
    np.save(folder / "identities.npy", identities)
    facts: dict[str, Any] = {"tally": asdict(tally), "labels": labels}
    (folder / "scored.json").write_text(json.dumps(facts))
