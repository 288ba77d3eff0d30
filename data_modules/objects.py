"""A DataFrame, a `datasets` data set or any iterable, as records with named and plain cells."""

import io
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import datasets
import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from data_modules.errors import DataError, reading
from data_modules.paths import PICTURES

Record = dict[str, Any]

_EXPECTED = {
    "images": "an image, an (image, label) pair or a dict",
    "labelled": "a (text, label) pair, a (tokens, tags) pair or a dict",
    "corpus": "a text, a list of words or a dict",
    "sequences": "a dict of one step's cells",
}


class Records:
    """`key` is the setting that holds the data, and `kind` that of the DataModule that will read it."""

    def __init__(self, data: Any, key: str, kind: str) -> None:
        self._data = data
        self._key = key
        self._kind = kind
        self._in_pairs: bool | None = None  # of a corpus, whose first item decides
        is_a_data_set = isinstance(data, datasets.Dataset | datasets.IterableDataset)
        self.features: Mapping[str, Any] = (data.features if is_a_data_set else None) or {}

    def __iter__(self) -> Iterator[Record]:
        to_record = {"images": self._of_image, "labelled": self._of_labelled, "corpus": self._of_corpus}.get(
            self._kind, _of_step
        )
        for number, item in enumerate(self._items(), 1):
            if number == 1 and self._kind != "images" and _names_a_file(item):
                raise DataError(f"{self._key} is a list of files, such as {item}: name their folder, or a glob.")
            record = to_record(item)
            if record is None:
                raise DataError(f"{self._key}, item {number}, is not {_EXPECTED[self._kind]}: {_outline(item)}.")
            yield record

    def _items(self) -> Iterator[Any]:
        data = self._data
        if isinstance(data, pd.DataFrame):
            return self._rows_of_frame(data)
        if isinstance(data, datasets.Dataset):
            if data.format["type"] == "custom":  # the user's transform needs its images decoded
                return iter(data)
            data = data.select_columns(data.format["columns"]).with_format(None)
        if self._kind == "images":
            for name, feature in self.features.items():
                if isinstance(feature, datasets.Image) and name in data.column_names:
                    data = data.cast_column(name, datasets.Image(decode=False))
        if hasattr(data, "iter_rows"):  # Polars, whose frames iterate by column
            return data.iter_rows(named=True)
        return iter(data)

    def _rows_of_frame(self, frame: pd.DataFrame) -> Iterator[Any]:
        rows = frame.itertuples(index=False, name=None)
        names = list(map(str, frame.columns))
        if names == ["0"]:  # pandas' own numbers are no names
            return (row[0] for row in rows)
        if names == ["0", "1"]:
            return rows
        if list(frame.columns) == list(range(len(names))):
            names = [str(number) for number in range(1, len(names) + 1)]
        if len(set(names)) < len(names):
            raise DataError(f"{self._key} has two columns of one name, among {', '.join(names)}: rename one.")
        return (dict(zip(names, row, strict=True)) for row in rows)

    def _of_corpus(self, item: Any) -> Record | None:
        item = _plain(item)
        if self._in_pairs is None:
            self._in_pairs = _is_text_with_label(item)
        if self._in_pairs:
            item = {"text": item[0]} if _is_pair(item) else None
        elif not isinstance(item, dict):
            item = {"text": item} if item is None or isinstance(item, str) or _is_ids(item) else None
        if item is None:
            return None
        return item | {name: list(map(str, cell)) for name, cell in item.items() if _is_ids(cell)}

    def _of_labelled(self, item: Any) -> Record | None:
        item = _plain(item)
        if isinstance(item, dict):
            return item
        if isinstance(item, list) and item and all(isinstance(each, tuple) and len(each) == 2 for each in item):
            tokens, tags = zip(*item, strict=True)  # a sentence as NLTK tags it
            return {"tokens": list(tokens), "tags": list(tags)}
        if not _is_pair(item):
            return None
        text, label = item
        if _is_words(text) and isinstance(label, list | tuple):
            return {"tokens": list(text), "tags": list(label)}
        if _is_words(text):
            return {"text": _joined(text), "label": label}
        return {"text": text, "label": label} if text is None or isinstance(text, str) else None

    def _of_image(self, item: Any) -> Record | None:
        if _is_named(item) and not _is_stored_image(item):
            cells = {str(name): cell for name, cell in _as_mapping(item).items()}
        elif _is_pair(item):
            cells = {"image": item[0], "label": item[1]}
        else:
            cells = {"image": item}

        with reading(self._key):
            files = {name: _image_file(cell) for name, cell in cells.items()}
        if not any(files.values()):  # beside an image, a path is only its name
            files = {name: self._picture_at(cell) for name, cell in cells.items()}
        record = {name: files[name] or _plain(cell) for name, cell in cells.items()}
        is_no_image = not isinstance(record.get("image"), bytes | None)
        return None if is_no_image and not any(files.values()) else record

    def _picture_at(self, cell: Any) -> bytes | None:
        if not (isinstance(cell, str | os.PathLike) and str(cell).lower().endswith(PICTURES)):
            return None
        with reading(f"{cell}, which {self._key} names"), open(cell, "rb") as file:  # noqa: PTH123
            return file.read()


def _of_step(item: Any) -> Record | None:
    return _plain(item) if _is_named(item) else None


def is_array(value: Any) -> bool:
    """Of NumPy or of PyTorch."""
    return isinstance(value, np.ndarray) or hasattr(value, "detach")


def as_numpy(array: Any) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.detach().cpu().numpy()


def _image_file(cell: Any) -> bytes | None:
    """A picture as PNG, and an array as .npy, which keeps its values as they are."""
    if isinstance(cell, bytes):
        return cell
    if _is_stored_image(cell):
        if cell["bytes"] or not cell["path"]:
            return cell["bytes"]
        with datasets.utils.file_utils.xopen(cell["path"], "rb") as stored:
            return stored.read()

    file = io.BytesIO()
    if isinstance(cell, Image.Image):
        with suppress(Exception):  # a viewer shows a picture whose metadata is damaged
            cell = ImageOps.exif_transpose(cell)
        if not cell.mode.startswith(("I", "F")):
            cell.convert("RGBA" if cell.has_transparency_data else "RGB").save(file, "PNG", compress_level=1)
            return file.getvalue()
        cell = np.asarray(cell)
    elif isinstance(cell, list) and cell and isinstance(cell[0], list):  # as `datasets` gives an array
        with suppress(ValueError):
            cell = np.asarray(cell)
    if not is_array(cell) or cell.ndim < 2 or sorted(cell.shape)[-2] <= 4 or cell.dtype == object:
        return None
    np.save(file, as_numpy(cell), allow_pickle=False)
    return file.getvalue()


def _is_stored_image(cell: Any) -> bool:
    """As `datasets` keeps one."""
    return isinstance(cell, Mapping) and cell.keys() == {"bytes", "path"}


def _plain(value: Any) -> Any:
    """In Python's own types, with None for what is missing."""
    if isinstance(value, str | int):
        return value
    if _is_named(value):
        return {str(name): _plain(cell) for name, cell in _as_mapping(value).items()}
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    if isinstance(value, list):
        return list(map(_plain, value))
    if is_array(value):
        return _plain(value.tolist())
    if isinstance(value, np.generic):
        value = value.item()
    return None if pd.api.types.is_scalar(value) and pd.isna(value) else value


def _is_named(item: Any) -> bool:
    return isinstance(item, Mapping | pd.Series) or hasattr(item, "_asdict")


def _as_mapping(item: Any) -> Any:
    return item._asdict() if hasattr(item, "_asdict") else item


def _is_pair(item: Any) -> bool:
    return isinstance(item, list | tuple) and len(item) == 2


def _is_words(cell: Any) -> bool:
    return isinstance(cell, list | tuple) and all(isinstance(word, str) for word in cell)


def _is_ids(cell: Any) -> bool:
    return isinstance(cell, list | tuple) and all(isinstance(each, str | int) for each in cell)


def _is_text_with_label(item: Any) -> bool:
    """And not a sentence of two words."""
    if not (_is_pair(item) and (isinstance(item[0], str) or _is_words(item[0]))):
        return False
    return isinstance(item, tuple) or not _is_words(item) or " " in item[0]


def _joined(words: list[str]) -> str:
    """A word that holds a space stays one word."""
    return " ".join("_".join(word.split()) for word in words)


def _names_a_file(item: Any) -> bool:
    if isinstance(item, str):
        return os.path.isfile(item) and ("." in item or os.sep in item)  # noqa: PTH113  # Path's raises for a long text
    return isinstance(item, os.PathLike)


def _outline(item: Any) -> str:
    """Its types, which are shorter than its content."""
    if isinstance(item, list | tuple):
        more = ", ..." if len(item) > 3 else ""
        return f"({', '.join(type(each).__name__ for each in item[:3])}{more})"
    return f"{type(item).__name__} of shape {tuple(item.shape)}" if is_array(item) else type(item).__name__
