"""Writes data from Python as the files that the ordinary readers take, a piece at a time."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from data_modules import objects
from data_modules.console import say_once
from data_modules.errors import DataError, reading
from data_modules.objects import Record
from data_modules.paths import SPLITS

PIECE_ROWS = 1024
PIECE_BYTES = 2**24


def write(folder: Path, data: Any, split: str, kind: str) -> None:
    """Writes a file for each split of `data`."""
    key = f"data.{split}"
    parts = _splits_of(data, split, kind) if isinstance(data, Mapping) else {split: data}
    for name, part in parts.items():
        stem = name if len(parts) > 1 else "data"
        if kind == "images" and objects.is_array(part) and part.dtype != object and part.ndim > 1:
            np.save(folder / f"{stem}.npy", objects.as_numpy(part), allow_pickle=False)
            continue
        _write_parquet(folder / f"{stem}.parquet", objects.Records(part, key, kind), key)


def _splits_of(data: Mapping[Any, Any], split: str, kind: str) -> dict[str, Any]:
    """Of a DatasetDict. Only data with answers finds its other splits beside the training data."""
    by_split = {each: name for name in data for each, spellings in SPLITS.items() if name in spellings}
    if split not in by_split:
        listed = ", ".join(map(str, data))
        raise DataError(f"data.{split} has the keys {listed}, and no {split} split: pass one of them, or a DataFrame.")
    if split != "train" or kind not in ("labelled", "sequences"):
        by_split = {split: by_split[split]}
    left_out = [str(name) for name in data if name not in by_split.values()]
    if left_out:
        say_once(f"Leaving these splits out of data.{split}: {', '.join(left_out)}.")
    return {each: data[name] for each, name in by_split.items()}


def _write_parquet(path: Path, records: objects.Records, key: str) -> None:
    """In two passes, since the last row may still add a column or change one's type."""
    types: dict[str, pa.DataType] = {}
    with tempfile.TemporaryFile(dir=path.parent) as scratch:
        lengths = []
        for piece in _pieces(records):
            table = _as_table(piece)
            for column in table.schema:
                types[column.name] = _common_type(types.get(column.name, pa.null()), column.type)
            lengths.append(scratch.write(_serialized(table)))
        if not types:
            raise DataError(f"{key} is empty. If it is a generator that has been read already, make it anew.")

        scratch.seek(0)
        with reading(key):
            schema = _schema(types, records.features)
            with pq.ParquetWriter(path, schema, compression="zstd", write_statistics=False) as writer:
                for length in lengths:
                    table = pa.ipc.open_stream(scratch.read(length)).read_all()
                    writer.write_table(_conformed(table, schema))


def _pieces(records: Iterable[Record]) -> Iterator[list[Record]]:
    piece: list[Record] = []
    size = 0
    for record in records:
        piece.append(record)
        size += sum(len(cell) for cell in record.values() if isinstance(cell, str | bytes))
        if len(piece) == PIECE_ROWS or size > PIECE_BYTES:
            yield piece
            piece = []
            size = 0
    if piece:
        yield piece


def _as_table(piece: list[Record]) -> pa.Table:
    names = dict.fromkeys(name for record in piece for name in record)
    return pa.table({name: _as_column([record.get(name) for record in piece]) for name in names})


def _as_column(cells: list[Any]) -> pa.Array:
    """Cells of mixed types, or of one that Arrow lacks, become text."""
    try:
        column = pa.array(cells)
        if not isinstance(column.type, pa.BaseExtensionType):
            return column
    except (pa.ArrowException, OverflowError, UnicodeError):
        pass
    texts = [None if cell is None else str(cell).encode(errors="replace").decode() for cell in cells]
    return pa.array(texts, pa.string())


def _common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    schemas = [pa.schema({"column": each}) for each in (first, second)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").field("column").type
    except pa.ArrowException:
        return pa.string()


def _serialized(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def _schema(types: dict[str, pa.DataType], given: Mapping[str, Any]) -> pa.Schema:
    """With the names of a data set's classes, which `datasets` keeps in the schema's metadata."""
    features = datasets.Features.from_arrow_schema(pa.schema(types))
    for name, feature in given.items():
        if name not in types:
            continue
        inner = getattr(feature, "feature", None)
        if isinstance(feature, datasets.ClassLabel) and pa.types.is_integer(types[name]):
            features[name] = feature
        elif isinstance(inner, datasets.ClassLabel) and types[name] == pa.list_(pa.int64()):
            features[name] = datasets.List(inner)
    return features.arrow_schema


def _conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    columns = []
    for column in schema:
        is_there = column.name in table.column_names
        columns.append(table[column.name].cast(column.type) if is_there else pa.nulls(len(table), column.type))
    return pa.table(columns, schema=schema)
