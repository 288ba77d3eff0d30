"""Which column is which."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from data_modules.errors import DataError, NoSuchSplitError, suggest
from data_modules.sequences import cells
from data_modules.sequences.settings import SequenceSettings
from data_modules.text.columns import find, listed, obvious
from data_modules.text.headers import ID_COLUMN, USUAL_LABELS

USUAL_TIMES = ("time", "timestamp", "datetime", "date_time", "date", "step", "cycle")
MOST_INPUTS = 5000
_ROW_NUMBERS = re.compile(r"idx|index|unnamed: \d+|__index_level_\d+__|")  # as pandas writes them


class Chunk(NamedTuple):
    """Some rows of one table."""

    name: str
    unit: str  # "line" or "row"
    numbers: Sequence[int]
    columns: dict[str, list[Any]]

    def place(self, column: str) -> cells.Place:
        return lambda at: f"{self.name}, {self.unit} {self.numbers[at]}, column {column}"

    def named(self, wanted: str, mend: str) -> str:
        found = find(list(self.columns), wanted)
        if found is None:
            hint = suggest(wanted, self.columns)
            raise DataError(f"{self.name} has no column {wanted}, only {listed(list(self.columns))}. {mend}{hint}")
        return found

    def all_named(self, wanted: str, mend: str) -> list[str]:
        """Of one name, or of several with commas between them."""
        names = [wanted] if find(list(self.columns), wanted) else wanted.split(",")
        return [self.named(name, mend) for name in names if name]


@dataclass
class Layout:
    """Training data decides it. A kind stays None while its column has been empty."""

    id: str | None
    time: str | None
    label: str | None
    inputs: dict[str, cells.Kind | None]
    label_kind: cells.Kind | None = None
    day_first: bool | None = None
    left_out: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, chunk: Chunk, settings: SequenceSettings) -> "Layout":
        def named(setting: str) -> list[str]:
            return chunk.all_named(getattr(settings, setting) or "", f"Check data.{setting}.")

        roles = {role: named(f"{role}_column") for role in ("id", "time", "label")}
        taken = [column for columns in roles.values() for column in columns]
        if len(set(taken)) < len(taken) or len(roles["id"]) > 1 or len(roles["label"]) > 1:
            raise DataError("data.id_column, data.time_column and data.label_column each name one column of its own.")
        free = [column for column in chunk.columns if column not in (*taken, *named("exclude"))]
        label = roles["label"][0] if roles["label"] else obvious(free, USUAL_LABELS)
        if label is None:
            raise DataError(f"{chunk.name} has these columns: {listed(free)}. Name one in data.label_column.")
        times = roles["time"] or _obvious_times(chunk, [column for column in free if column != label])

        others = [column for column in free if column not in (label, *times)]
        categories = named("categories")
        inputs = [column for column in others if column in categories or _is_an_input(chunk, column, settings)]
        if not 0 < len(inputs) <= MOST_INPUTS:
            raise DataError(f"{chunk.name} has {len(inputs):,} columns of inputs, and must have 1 to {MOST_INPUTS:,}.")
        kinds: dict[str, cells.Kind | None] = {name: "category" if name in categories else None for name in inputs}
        label_kinds: dict[str, cells.Kind] = {"class": "category", "number": "number"}
        left_out = [column for column in chunk.columns if column not in (*taken, label, *times, *inputs)]
        identity, time = ",".join(roles["id"]) or None, ",".join(times) or None
        return cls(identity, time, label, kinds, label_kinds.get(settings.target), left_out=left_out)

    def for_reading(self, settings: SequenceSettings, labelled: bool) -> "Layout":
        """A copy for other data, whose columns the settings may name otherwise."""
        label = (settings.label_column or self.label) if labelled else None
        time = settings.time_column or self.time
        return replace(self, id=settings.id_column, time=time, label=label, inputs=dict(self.inputs))

    def require_label(self, chunk: Chunk, is_implied: bool) -> None:
        if self.label and is_implied and not find(list(chunk.columns), self.label):
            raise NoSuchSplitError(f"{chunk.name} has no labels.")


def _obvious_times(chunk: Chunk, free: list[str]) -> list[str]:
    """One column, or a date's and then its time of day's, or none."""
    clocks = [column for column in free if cells.are_times_of_day(chunk.columns[column])]
    dates = [column for column in free if cells.are_dates(chunk.columns[column]) and column not in clocks]
    if len(dates) > 1 or len(clocks) > 1:
        raise DataError(
            f"{chunk.name} has dates in {listed(dates + clocks)}: "
            "name one in data.time_column, and the others in data.exclude."
        )
    return dates + clocks or list(filter(None, [obvious(free, USUAL_TIMES)]))


def _is_an_input(chunk: Chunk, column: str, settings: SequenceSettings) -> bool:
    """A clock or a row's number would tell the model where it is, which it could learn by heart."""
    name = column.strip().lower()
    texts = cells.filled(chunk.columns[column])
    if cells.are_dates(texts):
        raise DataError(f"{chunk.name} has dates in {column}: name it in data.time_column, or in data.exclude.")
    if _ROW_NUMBERS.fullmatch(name):
        return False
    if not ID_COLUMN.fullmatch(name) or name.endswith("index"):  # such as heat_index
        return True
    if len(set(texts)) == len(texts):
        return False
    if settings.id_column:
        return True
    raise DataError(f"{chunk.name} has ids in {column}: name it in data.id_column, data.categories or data.exclude.")
