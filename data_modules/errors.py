import difflib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

LONGEST_ROW = 10**8  # characters


class DataError(ValueError):
    """The data can't be used as given. The message names the cause and the mend."""


class NoSuchSplitError(DataError):
    """A split that was only looked for, and not named, isn't there or has no labels."""


class BrokenOffError(ConnectionError):
    """The network failed, which is no fault of the data's."""


def too_long(place: str) -> DataError:
    return DataError(f"{place} has over {LONGEST_ROW:,} characters: split it into several texts.")


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest spelling, or nothing if none is near. A mapping gives what to show."""
    for nearest in difflib.get_close_matches(word, list(choices), n=1):
        return f" Did you mean {choices[nearest] if isinstance(choices, Mapping) else nearest}?"
    return ""


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Names the file in whatever goes wrong: each library has its own errors for a damaged one."""
    try:
        yield
    except (DataError, BrokenOffError):
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0] or repr(error)
        raise (BrokenOffError if _is_the_networks(error) else DataError)(f"Can't read {name}: {cause}") from error


def _is_the_networks(error: BaseException | None) -> bool:
    if error is None:
        return False
    library = type(error).__module__.partition(".")[0]
    known = isinstance(error, ConnectionError | TimeoutError) or library.startswith(("aiohttp", "httpx", "requests"))
    return known or _is_the_networks(error.__cause__)
