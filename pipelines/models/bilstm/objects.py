"""Python's tables and lists of texts, as records to predict."""

import math
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from typing import Any

from data_modules.labelled.records import Record, as_pair
from data_modules.labelled.settings import LabelledSettings
from data_modules.text.log import ReadLog
from pipelines.errors import UsageError

FRAME_ROWS = 10_000  # of a DataFrame, that are turned into dicts together


def refuse_mapping(texts: Any) -> None:
    if isinstance(texts, Mapping):
        raise UsageError("The texts are a mapping: pass one of its splits, or a DataFrame of it.")


def records_of(texts: Any, settings: LabelledSettings, log: ReadLog) -> Iterator[Record]:
    refuse_mapping(texts)
    if hasattr(texts, "fillna") and not hasattr(texts, "columns"):  # a Series, whose gaps may be pandas' own NA
        texts = texts.astype(object).fillna("")
    if hasattr(texts, "with_format"):  # a `datasets` data set, whose rows may be set to come as frames
        texts = texts.with_format(None)
    items = _frame_rows(texts) if hasattr(texts, "columns") else iter(texts)
    first = list(islice(items, 1))
    numbered = enumerate(chain(first, items), 1)
    if first and isinstance(first[0], Mapping):
        from data_modules.labelled.readers import Reader
        from data_modules.text.sheets import open_rows

        sheet = open_rows("The table", ((number, _as_row(number, row)) for number, row in numbered))
        return Reader(settings, labelled=False, log=log).sheet(sheet)
    return (_as_record(number, item, settings) for number, item in numbered)


def _frame_rows(table: Any) -> Iterator[dict[Any, Any]]:
    """Of a table of pandas, Arrow or Polars, which would iterate over its columns."""
    frame = table.to_pandas() if hasattr(table, "to_pandas") else table
    width = len(frame.columns)
    if list(frame.columns) == list(range(width)):  # pandas' own numbers are no names; these are training's
        frame = frame.set_axis(["text", "label"][:width] if width <= 2 else range(1, width + 1), axis="columns")
    for start in range(0, len(frame), FRAME_ROWS):
        part = frame.iloc[start : start + FRAME_ROWS]
        yield from part.astype(object).where(part.notna(), None).to_dict("records")


def _as_row(number: int, row: Any) -> dict[str, Any]:
    if not isinstance(row, Mapping):
        raise UsageError(f"Row {number} is no dict, as the first is: pass only dicts, or only texts.")
    return {str(column): _plain(cell) for column, cell in row.items()}


def _as_record(number: int, item: Any, settings: LabelledSettings) -> Record:
    """Of a text, its tokens, or a pair with its label or tags, as in training; or of a pair of texts."""
    if settings.pair_column and isinstance(item, list | tuple):
        if len(item) != 2 or not all(isinstance(text, str) for text in item):
            raise UsageError(f"Text {number} is no pair: pass two strings, or a dict.")
        return Record(f"Text {number}", as_pair(*item), None, {})
    tagging = settings.task == "tag"
    is_pair = isinstance(item, tuple) and len(item) == 2 and not (tagging and isinstance(item[0], str))
    text = _plain(item[0] if is_pair else item)
    if text is None or (isinstance(text, float) and math.isnan(text)):
        text = ""  # as a table marks a missing text
    is_tokens = isinstance(text, list | tuple) and all(isinstance(token, str) for token in text)
    if not (isinstance(text, str) or is_tokens):
        raise UsageError(f"Text {number} is of type {type(item).__name__}: pass strings, lists of tokens, or dicts.")
    return Record(f"Text {number}", text, None, {"tags" if tagging else "label": _plain(item[1])} if is_pair else {})


def _plain(cell: Any) -> Any:
    """NumPy's arrays and numbers as Python's."""
    return cell.tolist() if hasattr(cell, "tolist") else cell
