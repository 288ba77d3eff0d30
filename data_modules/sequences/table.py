"""A table on disk, sorted into sequences. Its memory follows the number of sequences, and not that of rows.

rows      float64, steps x (time, inputs..., label), by sequence and then by time
places    int64, for each row as it was read: where it now lies
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from data_modules.errors import DataError
from data_modules.labelled.classes import MOST_CLASSES, totals
from data_modules.sequences import cells
from data_modules.sequences.layout import Chunk, Layout

BLOCK = 2**20  # cells that are handled together
TIME, INPUTS, LABEL = 0, slice(1, -1), -1  # among a row's columns


class Table:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        facts = json.loads((folder / "table.json").read_bytes())
        self.layout = Layout(**facts["layout"])
        self.ids: list[str] = facts["ids"]  # in order
        self._label_names = {cells.code_of(name): name for name in facts["classes"]}
        self.ends: np.ndarray = np.load(folder / "ends.npy")
        self.starts = np.r_[0, self.ends][:-1]

    def __len__(self) -> int:
        return int(self.ends[-1]) if self.ids else 0

    @cached_property
    def rows(self) -> np.ndarray:
        return np.asarray(np.memmap(self._folder / "rows", float, "r")).reshape(len(self), -1)

    @cached_property
    def places(self) -> np.ndarray:
        return np.asarray(np.memmap(self._folder / "places", np.int64, "r"))

    def label_name(self, label: float) -> str:
        return self._label_names[label] if self.layout.label_kind == "category" else cells.spelt(float(label))

    @cached_property
    def sequence_labels(self) -> np.ndarray:
        """Each sequence's one label, which some of its rows may lack; NaN if all do."""
        labels = self.rows[:, LABEL]
        least, most = np.fmin.reduceat(labels, self.starts), np.fmax.reduceat(labels, self.starts)
        for at in np.flatnonzero(least < most)[:1]:
            raise DataError(
                f"In sequence {self.ids[at]}, {self.layout.label} is both {self.label_name(least[at])} and "
                f"{self.label_name(most[at])}. For an answer at each step use the preset sequences/steps; "
                "otherwise check data.id_column."
            )
        return least


def blocks(rows: int, width: int = 1) -> Iterator[slice]:
    size = max(1, BLOCK // max(width, 16))
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))


def write(folder: Path, chunks: Iterable[Chunk], layout: Layout, day_first: bool | None) -> None:
    """Settles what the `layout` leaves open. `day_first` is the user's word on that, if any."""
    parser = _Parser(layout, day_first)
    with (folder / "draft").open("wb") as file:
        file.writelines(parser.parse(chunk).data for chunk in chunks)
    ids = sorted(parser.numbers, key=lambda name: (len(name), name))  # so that the rows' order decides nothing
    ranks = np.argsort([parser.numbers[name] for name in ids]).astype(np.int64)
    ends = _sort(folder, ranks, parser.rows, layout) if ids else np.zeros(0, np.int64)
    (folder / "draft").unlink()
    np.save(folder / "ends.npy", ends)
    facts = {"layout": asdict(layout), "ids": ids, "classes": list(totals(parser.spellings, merged=True))}
    (folder / "table.json").write_text(json.dumps(facts))


class _Parser:
    """Gives each row as its sequence's number, its time, its inputs and its label."""

    def __init__(self, layout: Layout, day_first: bool | None) -> None:
        self.numbers: defaultdict[str, int] = defaultdict(count().__next__)
        self.spellings: Counter[str] = Counter()
        self.rows = 0
        self._layout = layout
        self._day_first = day_first
        self._decimal_commas = False

    def parse(self, chunk: Chunk) -> np.ndarray:
        layout = self._layout
        self._decimal_commas = self._decimal_commas or any(map(cells.shows_decimal_commas, chunk.columns.values()))
        columns = [self._sequences(chunk), self._times(chunk)]
        for name, kind in layout.inputs.items():
            column = chunk.named(name, "The model needs it as an input, though its cells may be empty.")
            layout.inputs[name] = kind = kind or cells.kind_of(chunk.columns[column])
            mend = "Empty that cell, or name the column in data.categories or data.exclude."
            columns.append(self._values(chunk, column, kind, mend))
        columns.append(self._labels(chunk))
        self.rows += len(chunk.numbers)
        return np.stack(columns, 1, dtype=float).copy("C")

    def _values(self, chunk: Chunk, column: str, kind: cells.Kind | None, mend: str) -> np.ndarray:
        if kind == "category":
            return cells.codes(chunk.columns[column])
        return cells.numbers(chunk.columns[column], chunk.place(column), self._decimal_commas, mend)

    def _sequences(self, chunk: Chunk) -> np.ndarray:
        if not self._layout.id:
            return np.full(len(chunk.numbers), self.numbers[chunk.name])
        column = chunk.named(self._layout.id, "Check data.id_column; for a single series, set it to null.")
        ids = list(map(cells.spelt, chunk.columns[column]))
        if "" in ids:
            raise DataError(f"{chunk.place(column)(ids.index(''))} is empty, and every row needs an id.")
        return np.array([self.numbers[name] for name in ids])

    def _times(self, chunk: Chunk) -> np.ndarray:
        layout = self._layout
        if not layout.time:
            return self.rows + np.arange(len(chunk.numbers))
        column, *others = chunk.all_named(layout.time, "Check data.time_column.")
        given, place = chunk.columns[column], chunk.place(column)
        if others:
            parts = (map(cells.spelt, chunk.columns[each]) for each in (column, *others))
            given = [" ".join(row).replace("T00:00:00 ", " ").strip() for row in zip(*parts, strict=True)]
        if not others and all(cells.NUMBER.fullmatch(text) for text in cells.filled(given)[:10]):
            times = self._values(chunk, column, "number", "Check data.time_column.")
        else:
            if self._day_first is None:
                self._day_first = cells.day_order(given, place, layout.day_first)
            layout.day_first = self._day_first
            times = cells.seconds(given, place, self._day_first)
        for at in np.flatnonzero(np.isnan(times))[:1]:
            raise DataError(f"{place(at)} is empty, and every row needs a time.")
        return times

    def _labels(self, chunk: Chunk) -> np.ndarray:
        layout = self._layout
        if not layout.label:
            return np.full(len(chunk.numbers), np.nan)
        column = chunk.named(layout.label, "Check data.label_column.")
        given: list[Any] = chunk.columns[column]
        layout.label_kind = layout.label_kind or cells.kind_of(given)
        if layout.label_kind == "category":
            self.spellings.update(filter(None, map(cells.spelt, given)))
        if len(self.spellings) > MOST_CLASSES:
            raise DataError(f"{chunk.name} has over {MOST_CLASSES:,} classes in {column}. Check data.label_column.")
        return self._values(chunk, column, layout.label_kind, "Empty that cell, or set data.target=class.")


def _sort(folder: Path, ranks: np.ndarray, length: int, layout: Layout) -> np.ndarray:
    """Writes the sorted files, and returns where each sequence ends. Rows of one time keep their order."""

    def mapped(name: str, dtype: Any, *more: int) -> np.ndarray:
        return np.asarray(np.memmap(folder / name, dtype, "w+", shape=(length, *more)))

    draft = np.asarray(np.memmap(folder / "draft", float, "r")).reshape(length, -1)
    parts = list(blocks(*draft.shape))

    def keys_of(part: slice) -> np.ndarray:
        """Complex numbers sort by their real parts first, and do so in place, on the disk."""
        return ranks[draft[part, 0].astype(int)] + 1j * draft[part, 1]

    keys, taken = mapped("keys", complex), mapped("taken", np.int64)
    for part in parts:
        keys[part] = keys_of(part)
    keys.sort()

    rows, places = mapped("rows", float, draft.shape[1] - 1), mapped("places", np.int64)
    for part in parts:
        first = keys.searchsorted(keys_of(part))
        places[part] = first + taken[first] + pd.Series(first).groupby(first).cumcount()
        np.add.at(taken, first, 1)
        rows[places[part]] = draft[part, 1:]
    if 2 * np.count_nonzero(taken) <= length:
        raise DataError(
            f"Most values of {layout.time} come several times within a sequence: set data.id_column to ids that "
            "differ across all files. To keep the rows' own order, name the column in data.exclude instead."
        )
    ends = keys.searchsorted(np.arange(len(ranks)) + 0.5)
    for name in ("keys", "taken"):
        (folder / name).unlink()
    return ends
