"""Answers a table's rows, however many they are, by way of a scratch folder."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from data_modules.sequences import table
from data_modules.sequences.encoding import Encoding
from data_modules.sequences.layout import Chunk
from data_modules.sequences.parts import Part, Window
from data_modules.sequences.settings import SequenceSettings
from data_modules.sequences.table import Table
from data_modules.text.columns import find
from data_modules.text.output import Row
from lit_modules.bilstm.prediction import Prediction
from pipelines.models.answers import answers_of, beside


class Member:
    """A trained model that takes windows of a table's rows as they are, and scales them in its own way."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._encoding = Encoding.from_json(model.encoding)
        self.encoding: str = model.encoding
        self.classes = model.classes
        self.decision = model.decision

    def predict(self, windows: Iterable[Window]) -> Iterator[Prediction]:
        return self._model.predict(window.encoded(self._encoding) for window in windows)


@contextmanager
def sorted_table(chunks: Iterable[Chunk], model: Any, settings: SequenceSettings) -> Iterator[tuple[Table, Path]]:
    """The table, and its scratch folder."""
    layout = Encoding.from_json(model.encoding).layout.for_reading(settings, labelled=False)
    with tempfile.TemporaryDirectory(prefix="tercet-") as scratch:
        table.write(Path(scratch), chunks, layout, settings.day_first)
        yield Table(Path(scratch)), Path(scratch)


def answered(chunks: Iterable[Chunk], model: Any, settings: SequenceSettings) -> Iterator[list[Row]]:
    """Groups of rows: one for each of the input's or, for whole sequences, for each as it first appears."""
    with tempfile.TemporaryFile() as copy:
        sizes: list[int] = []

        def copied() -> Iterator[Chunk]:
            for chunk in chunks:
                pickle.dump(chunk.columns, copy)
                sizes.append(len(chunk.numbers))
                yield chunk

        with sorted_table(copied(), model, settings) as (found, scratch):
            if not len(found):
                return
            answers = _all_answers(found, model, settings, scratch)
            copy.seek(0)
            is_given = np.zeros(len(found.ids), bool)
            for end, size in zip(np.cumsum(sizes), sizes, strict=True):
                columns = pickle.load(copy)
                places = found.places[end - size : end]
                if settings.task == "steps":
                    cells = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
                else:
                    places, cells = _new_sequences(found, places, columns, is_given)
                yield list(map(beside, cells, answers_of(answers[places], model.decision)))


def _all_answers(found: Table, model: Any, settings: SequenceSettings, scratch: Path) -> np.ndarray:
    """In the sorted table's order."""
    count = len(found) if settings.task == "steps" else len(found.ids)
    answers = np.asarray(np.memmap(scratch / "answers", float, "w+", shape=(count, len(model.classes))))
    done = 0
    for rows, _ in model.predict(Part.all_of(found).windows(settings)):
        answers[done : done + len(rows)] = rows
        done += len(rows)
    return answers


def _new_sequences(
    found: Table, places: np.ndarray, columns: dict[str, list[Any]], is_given: np.ndarray
) -> tuple[np.ndarray, list[Row]]:
    """The sequences that first appear among these rows, and their ids as they were written."""
    sequences = found.ends.searchsorted(places, "right")
    firsts = np.sort(np.unique(sequences, return_index=True)[1])
    firsts = firsts[~is_given[sequences[firsts]]]
    is_given[sequences] = True
    column = found.layout.id and find(list(columns), found.layout.id)
    cells = [{column: columns[column][at]} if column else {"file": found.ids[sequences[at]]} for at in firsts]
    return sequences[firsts], cells
