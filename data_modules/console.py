"""Progress and notices, on stderr."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rich import progress
from rich.console import Console

from data_modules.secrets import redact

console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
_said: set[str] = set()
_logs: list[Path] = []  # the last is the present one


def printable(text: str) -> str:
    """Spells out control characters and undecodable bytes, which a file's name can carry into a terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], text)


def say(message: str) -> None:
    console.print(printable(redact(message)))
    log(message)


def log(message: str) -> None:
    """Adds a line to the present run's log alone."""
    for path in _logs[-1:]:
        with suppress(OSError), path.open("a", encoding="utf-8") as file:  # a full disk shows elsewhere
            if not os.path.sameopenfile(file.fileno(), 2):
                print(printable(redact(message)), file=file)


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    _logs.append(path)
    try:
        yield
    finally:
        _logs.pop()


def say_once(message: str, topic: str | None = None) -> None:
    """For what would otherwise be said of each file, or at each pass."""
    if (topic or message) not in _said:
        _said.add(topic or message)
        say(message)


def track[T](items: Iterable[T], doing: str, total: int | None) -> Iterable[T]:
    columns = progress.TextColumn(doing), progress.BarColumn(), progress.MofNCompleteColumn()
    with progress.Progress(*columns, progress.TimeElapsedColumn(), console=console, redirect_stdout=False) as bar:
        yield from bar.track(items, total)
