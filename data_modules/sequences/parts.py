"""Parts of a table, such as its hold-out, and the windows in which a model answers them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from data_modules.errors import DataError
from data_modules.sequences.encoding import Encoding
from data_modules.sequences.settings import SequenceSettings
from data_modules.sequences.table import LABEL, Table

MOST_HELD_OUT = 100_000  # steps, for an answer at each
MOST_HELD_SEQUENCES = 10_000
FEWEST_TO_HOLD_OUT = 5  # sequences; of fewer, each one's end is held out


class Window(NamedTuple):
    values: np.ndarray  # steps x the table's columns or, once encoded, x features
    answered: np.ndarray  # the places among them that get an answer; for a whole sequence, 0

    def encoded(self, encoding: Encoding) -> "Window":
        return Window(encoding.encode(self.values), self.answered)


@dataclass(frozen=True)
class Part:
    """Some sequences, each up to `ends`. The rows before `firsts` are read, and get no answer."""

    table: Table
    sequences: np.ndarray
    firsts: np.ndarray
    ends: np.ndarray

    @classmethod
    def all_of(cls, table: Table) -> "Part":
        return cls(table, np.arange(len(table.ids)), table.starts, table.ends)

    def __len__(self) -> int:
        return len(self.sequences)

    def __getitem__(self, chosen: Any) -> "Part":
        return Part(self.table, self.sequences[chosen], self.firsts[chosen], self.ends[chosen])

    @property
    def steps(self) -> int:
        return int((self.ends - self.firsts).sum())

    def rows_at(self, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of its steps, counted from 0: their sequences' places here, and their rows in the table."""
        totals = (self.ends - self.firsts).cumsum()
        owners = totals.searchsorted(offsets, "right")
        return owners, self.ends[owners] - (totals[owners] - offsets)

    def windows(self, settings: SequenceSettings) -> Iterator[Window]:
        """In order. They count from each sequence's start, so later rows never change which steps an answer reads."""
        rows = self.table.rows
        stride = settings.window // 2
        ahead = settings.window // 4 if settings.lookahead else 0
        for start, first, end in zip(self.table.starts[self.sequences], self.firsts, self.ends, strict=True):
            if settings.task == "whole":
                yield Window(rows[start:end], np.zeros(1, int))
                continue
            for stop in range(first + stride - (first - start) % stride, end + stride, stride):
                begin = max(start, stop + ahead - settings.window)
                answered = np.arange(max(first, stop - stride), min(stop, end))
                yield Window(rows[begin : min(stop + ahead, end)], answered - begin)


@dataclass(frozen=True)
class Examples:
    """A part's labelled windows, each with the labels of its answered steps, as often as they are wanted."""

    part: Part
    settings: SequenceSettings
    encoding: Encoding
    spelt: Callable[[float], str]  # a label, as the model has it

    def __iter__(self) -> Iterator[tuple[Window, list[str]]]:
        return ((window.encoded(self.encoding), labels) for window, labels in self.raw())

    def raw(self) -> Iterator[tuple[Window, list[str]]]:
        for window in self.part.windows(self.settings):
            labels = window.values[:, LABEL]
            if self.settings.task == "whole":
                yield window, [self.spelt(np.nanmin(labels))]
            elif len(answered := window.answered[~np.isnan(labels[window.answered])]):
                yield Window(window.values, answered), list(map(self.spelt, labels[answered].tolist()))


def labelled(table: Table, settings: SequenceSettings) -> Part:
    """Its sequences that have a label."""
    if not table.ids:
        return Part.all_of(table)
    labels = table.sequence_labels if settings.task == "whole" else np.fmin.reduceat(table.rows[:, LABEL], table.starts)
    return Part.all_of(table)[~np.isnan(labels)]


def without_fold(part: Part, settings: SequenceSettings, has_classes: bool) -> tuple[Part, Part]:
    if not settings.folds:
        return part, part[:0]
    if len(part) < settings.folds:
        raise DataError(f"A fold is made of whole sequences, and there are {len(part)}: use fewer data.folds, or none.")
    chosen = np.concatenate(_strata(part, settings, has_classes))[settings.fold :: settings.folds]
    return _apart(part, chosen)


def without_holdout(part: Part, settings: SequenceSettings, has_classes: bool) -> tuple[Part, Part]:
    """Neither the seed nor the rows' order changes it."""
    most = MOST_HELD_SEQUENCES / len(part) if settings.task == "whole" else MOST_HELD_OUT / part.steps
    share = min(settings.holdout, most)
    if settings.task == "steps" and (len(part) < FEWEST_TO_HOLD_OUT or most * len(part) < 1):
        labels = part.table.rows[:, LABEL]
        unlabelled = [
            np.isnan(labels[first:end])[::-1].argmin() for first, end in zip(part.firsts, part.ends, strict=True)
        ]
        ends = part.ends - unlabelled  # of the last label
        cuts = ends - (share * (ends - part.firsts)).astype(int)
        return replace(part, ends=cuts), replace(part, firsts=cuts, ends=ends)[cuts < ends]
    # The share is taken of all classes in turn, so that many small ones still give some.
    in_order = np.concatenate(_strata(part, settings, has_classes))
    count = round(share * len(part)) or int(share > 0 and len(part) >= FEWEST_TO_HOLD_OUT)
    return _apart(part, in_order[((np.arange(count) + 0.5) * len(part) / max(1, count)).astype(int)])


def _strata(part: Part, settings: SequenceSettings, has_classes: bool) -> list[np.ndarray]:
    """Each class's places in the part, in an order that looks random."""
    order = np.argsort([crc32(part.table.ids[at].encode(errors="replace")) for at in part.sequences], kind="stable")
    if settings.task == "steps" or not has_classes:
        return [order]
    labels = part.table.sequence_labels[part.sequences[order]]
    return [order[labels == label] for label in np.unique(labels)]


def _apart(part: Part, chosen: np.ndarray) -> tuple[Part, Part]:
    is_chosen = np.isin(np.arange(len(part)), chosen)
    return part[~is_chosen], part[is_chosen]
