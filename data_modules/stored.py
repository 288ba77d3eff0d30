"""Data that is given from Python is written once into the home, so that its runs can resume and reproduce.

A copy is named by its content, and its address is relative to the home, which may therefore move.
"""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from data_modules.cache import digest, home
from data_modules.errors import DataError

SCHEME = "home://"
_ADDRESS = re.compile(rf"{SCHEME}data/[0-9a-f]+(/\w+\.\w+)?")


# Settings are validated more than once, and an iterator can be read only once. Keeping it keeps its id its own.
_read_iterators: dict[tuple[int, str, Path], tuple[Iterator[Any], str]] = {}


def is_data_itself(value: object) -> bool:
    """And not an address. A PyTorch data set may have `__getitem__` alone."""
    if isinstance(value, str | bytes | os.PathLike):
        return False
    return isinstance(value, Iterable) or hasattr(value, "__getitem__")


def is_stored(address: str) -> bool:
    return bool(_ADDRESS.fullmatch(address))


def path_of(key: str, address: str) -> Path:
    path = home() / address.removeprefix(SCHEME)
    if not path.exists():
        raise DataError(
            f"{key} was given from Python, and its copy, {path}, is missing: "
            f"copy it from the run's first TERCET_HOME, or pass the same data as {key} again."
        )
    return path


def store(data: Any, split: str, kind: str) -> str:
    """The copy's address. `kind` is that of the DataModule that will read it."""
    if not isinstance(data, Iterator):
        return _write(data, split, kind)
    key = id(data), kind, home()
    if key not in _read_iterators:
        _read_iterators[key] = data, _write(data, split, kind)
    return _read_iterators[key][1]


def _write(data: Any, split: str, kind: str) -> str:
    from data_modules import writing  # it imports Arrow and `datasets`, which settings do without

    root = home() / "data"
    try:
        root.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DataError(f"Can't write to {root}: {error.strerror}. Set TERCET_HOME to another folder.") from None

    with tempfile.TemporaryDirectory(prefix=".", dir=root) as scratch:
        folder = Path(scratch, "copy")
        folder.mkdir()
        writing.write(folder, data, split, kind)
        files = sorted(folder.iterdir())
        name = digest({file.name: _synced_hash(file) for file in files})[:16]
        try:
            folder.rename(root / name)
        except OSError:
            if not (root / name).exists():  # or else an earlier run, or another rank, has stored the same data
                raise
    address = f"{SCHEME}data/{name}"
    return address if len(files) > 1 else f"{address}/{files[0].name}"


def _synced_hash(path: Path) -> str:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
        return hashlib.file_digest(file, "sha256").hexdigest()
