"""Which column is which."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from data_modules.errors import DataError, NoSuchSplitError, suggest
from data_modules.sequences import cells
from data_modules.sequences.settings import SequenceSettings
from data_modules.text.columns import find, listed, obvious
from data_modules.text.headers import ID_COLUMN, USUAL_LABELS

USUAL_TIMES = ("time", "timestamp", "datetime", "date_time", "date", "step", "cycle")
MOST_INPUTS = 5000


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


@dataclass
class Layout:
    """Training data decides it. A kind stays None while its column has been empty."""

    id: str | None
    time: str | None
    label: str | None
    inputs: dict[str, cells.Kind | None]
    label_kind: cells.Kind | None = None
    day_first: bool | None = None

    @classmethod
    def of(cls, chunk: Chunk, settings: SequenceSettings) -> "Layout":
        def named(setting: str) -> list[str]:
            value = getattr(settings, setting) or ""
            names = [value] if find(list(chunk.columns), value) else value.split(",")
            return [chunk.named(name, f"Check data.{setting}.") for name in names if name and value]

        roles = {role: named(f"{role}_column") for role in ("id", "time", "label")}
        taken = [column for columns in roles.values() for column in columns]
        if len(set(taken)) < len(taken) or any(len(columns) > 1 for columns in roles.values()):
            raise DataError("data.id_column, data.time_column and data.label_column each name one column of its own.")
        free = [column for column in chunk.columns if column not in (*taken, *named("exclude"))]
        label = roles["label"][0] if roles["label"] else obvious(free, USUAL_LABELS)
        if label is None:
            raise DataError(f"{chunk.name} has these columns: {listed(free)}. Name one in data.label_column.")
        time = roles["time"][0] if roles["time"] else _obvious_time(chunk, free)

        others = [column for column in free if column not in (label, time)]
        categories = named("categories")
        inputs = [column for column in others if column in categories or _is_an_input(chunk, column, settings)]
        if not 0 < len(inputs) <= MOST_INPUTS:
            raise DataError(f"{chunk.name} has {len(inputs):,} columns of inputs, and must have 1 to {MOST_INPUTS:,}.")
        kinds: dict[str, cells.Kind | None] = {name: "category" if name in categories else None for name in inputs}
        label_kinds: dict[str, cells.Kind] = {"class": "category", "number": "number"}
        return cls(next(iter(roles["id"]), None), time, label, kinds, label_kinds.get(settings.target))

    def for_reading(self, settings: SequenceSettings, labelled: bool) -> "Layout":
        """A copy for other data, whose columns the settings may name otherwise."""
        label = (settings.label_column or self.label) if labelled else None
        time = settings.time_column or self.time
        return replace(self, id=settings.id_column, time=time, label=label, inputs=dict(self.inputs))

    def require_label(self, chunk: Chunk, is_implied: bool) -> None:
        if self.label and is_implied and not find(list(chunk.columns), self.label):
            raise NoSuchSplitError(f"{chunk.name} has no labels.")


def _obvious_time(chunk: Chunk, free: list[str]) -> str | None:
    dates = [column for column in free if cells.are_dates(chunk.columns[column])]
    if len(dates) > 1:
        raise DataError(
            f"{chunk.name} has dates in {listed(dates)}: name one in data.time_column, and the others in data.exclude."
        )
    return dates[0] if dates else obvious(free, USUAL_TIMES)


def _is_an_input(chunk: Chunk, column: str, settings: SequenceSettings) -> bool:
    """A clock or a row's number would tell the model where it is, which it could learn by heart."""
    values = chunk.columns[column]
    if cells.are_dates(values):
        raise DataError(f"{chunk.name} has dates in {column}: name it in data.time_column, or in data.exclude.")
    if not ID_COLUMN.fullmatch(column.strip().lower()):
        return True
    texts = list(map(cells.spelt, values))
    if len(set(texts)) == len(texts) or not any(texts):
        return False
    if settings.id_column or "index" in column.lower():
        return True
    raise DataError(f"{chunk.name} has ids in {column}: name it in data.id_column, data.categories or data.exclude.")
