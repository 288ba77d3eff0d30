"""What `predict` is given: an address, a pipe, or Python's own objects."""

import io
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from data_modules.paths import check, expanded, is_stream
from data_modules.settings import DataSettings
from pipelines.tracking.run import make_home

if TYPE_CHECKING:
    from data_modules.sources import Source

STDIN = Path("/dev/stdin")

Given = str | Path | Iterable[Any]


def path_of(given: Given) -> Path | None:
    if not isinstance(given, str | Path):
        return None
    return STDIN if given == "-" else expanded(given)


def name_of(pipe: Path) -> str:
    return "standard input" if pipe == STDIN else pipe.name


def open_pipe(path: Path | None) -> io.FileIO | None:
    """Of input that can be read only once, and may keep its reader waiting."""
    if path == STDIN:
        return io.FileIO(sys.stdin.fileno(), closefd=False)
    return io.FileIO(path) if path and is_stream(path) else None


def source_at(address: str, settings: DataSettings) -> "Source":
    from data_modules.sources import locate
    from data_modules.text.files import SUFFIXES

    make_home()
    return locate(settings.model_copy(update={"test": check("FILE", address)}), SUFFIXES, "test", strict=False)
