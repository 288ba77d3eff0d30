"""A signal only sets a flag. The ranks agree on it at a batch's end, and save there."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

STOPPING = [getattr(signal, name) for name in ("SIGTERM", "SIGUSR1", "SIGINT") if hasattr(signal, name)]


class StopRequest:
    made = False  # a plain attribute: a handler mustn't take a lock that the code it interrupts may hold


_requests: list[StopRequest] = []


@contextmanager
def stop_on_signals(*further: int) -> Iterator[StopRequest]:
    """Within another, as a run is within its pipeline, it gives the same request."""
    request = _requests[-1] if _requests else StopRequest()

    def note(number: int, frame: object) -> None:
        request.made = True
        if number == signal.SIGINT:  # a second Ctrl-C doesn't wait
            signal.signal(signal.SIGINT, signal.default_int_handler)

    in_main_thread = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, note) for number in [*STOPPING, *further] if in_main_thread}
    _requests.append(request)
    try:
        yield request
    finally:
        _requests.pop()
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def stop_on_file(path: Path, request: StopRequest) -> Iterator[None]:
    """`tercet stop` asks by a file, which reaches another machine too, and never a process that has taken an old id."""
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(0.2):
            if path.exists():
                request.made = True

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
