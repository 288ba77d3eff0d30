"""Sources on the network. What an address last held is remembered, so that a node with no internet finds it."""

import hashlib
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NoReturn
from uuid import uuid4

from data_modules.cache import cached, digest, entry_path, write_atomically
from data_modules.console import say, track
from data_modules.errors import BrokenOffError, DataError, reading, refuse_if_rate_limited
from data_modules.secrets import HIDDEN, without_signature

PATIENCE = 10  # seconds to wait for an answer
PAUSES = (1, 3, 10)  # seconds before each further try
LONGEST_PAUSE = 600  # seconds that a server may ask for; the Hub counts requests in windows of 300
MEBIBYTE = 2**20
_AS_STORED = {"Accept-Encoding": "identity"}  # a compressed answer has another length and ETag


def retried[T](call: Callable[[], T]) -> T:
    """Calls again, after a pause, if the network fails."""
    import tenacity

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(BrokenOffError),
        wait=_pause,
        stop=lambda state: state.attempt_number > len(PAUSES) or state.upcoming_sleep > LONGEST_PAUSE,
        before_sleep=lambda state: say(f"{_error(state)}\nTrying again in {state.upcoming_sleep:.0f} s."),
        retry_error_callback=_give_up,
    )(call)


def retrying[**P, T](read: Callable[P, Iterator[T]]) -> Callable[P, Iterator[T]]:
    """When the stream breaks off, it is opened again and goes on from where it was."""

    def patiently(*arguments: P.args, **named: P.kwargs) -> Iterator[T]:
        done = 0
        breaks: list[BrokenOffError] = []

        def open_the_rest() -> Iterator[T]:
            if breaks:  # the break in the stream counts as the first try, so that a pause follows it
                raise breaks.pop()
            rest = islice(read(*arguments, **named), done, None)
            return chain(list(islice(rest, 1)), rest)

        while True:
            items = retried(open_the_rest)
            try:
                for item in items:
                    done += 1
                    yield item
                return
            except BrokenOffError as error:
                breaks.append(error)

    return patiently


def _error(state: Any) -> BrokenOffError:
    return state.outcome.exception()


def _pause(state: Any) -> float:
    own = PAUSES[min(state.attempt_number, len(PAUSES)) - 1]
    return max(own, getattr(_error(state), "pause", None) or 0)


def _give_up(state: Any) -> NoReturn:
    cause = f"It broke off {state.attempt_number} times"
    if state.upcoming_sleep > LONGEST_PAUSE:
        cause = f"It asks for a pause of {state.upcoming_sleep / 60:.0f} minutes"
    raise BrokenOffError(
        f"{str(_error(state)).rstrip('.')}. {cause}: once the source is back, "
        "repeat the command or, if a run had begun, `tercet resume` it."
    ) from _error(state)


def _when_allowed[T](address: str, request: Callable[[], T]) -> T:
    """Waits out a rate limit. Any other failure is raised at once, since the cache may have a copy."""

    def attempt() -> T | Exception:
        try:
            return request()
        except Exception as error:
            refuse_if_rate_limited(address, error)
            return error

    outcome = retried(attempt)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def hub_commit(repository: str, revision: str | None) -> str:
    from huggingface_hub import HfApi
    from huggingface_hub.errors import RepositoryNotFoundError, RevisionNotFoundError

    if revision and re.fullmatch("[0-9a-f]{40}", revision):
        return revision
    address = f"{repository}@{revision or 'main'}"
    try:
        ask = partial(HfApi().dataset_info, repository, revision=revision, timeout=PATIENCE)
        commit = _when_allowed(address, ask).sha
    except RevisionNotFoundError:
        raise DataError(f"The data set {repository} has no revision {revision}: check data.revision.") from None
    except RepositoryNotFoundError:
        raise DataError(
            f"The Hub has no data set {repository}: check the name, or set HF_TOKEN if it's private."
        ) from None
    except Exception as error:  # the Hub's client has changed its HTTP library, and so its errors, more than once
        return _recall(address, error)
    assert commit is not None
    remember(address, commit)
    return commit


def fetch(url: str, download: bool) -> tuple[str, str]:
    """The URL's version, and where to read it: the URL itself if it may and can be streamed, or else a copy."""
    import requests

    if HIDDEN in url:  # from a run's record
        return _earlier_copy(url, "its secret isn't stored, so pass the whole URL again, as in data.train=URL")

    def ask() -> requests.Response:
        response = requests.get(url, headers=_AS_STORED, stream=True, timeout=(PATIENCE, 60))
        if response.status_code == 429:
            response.raise_for_status()
        return response

    try:
        response = _when_allowed(url, ask)
    except (requests.RequestException, BrokenOffError) as error:
        return _earlier_copy(url, error)

    with response:
        answer = f"it answers {response.status_code} {response.reason}"
        if response.status_code == 404:
            raise DataError(f"Can't fetch {url}: {answer}. Check data.train.")
        if not response.ok:  # a busy server, or a signed link that has expired while the job was queued
            return _earlier_copy(url, answer)
        marks = [response.headers.get(name) for name in ("ETag", "Last-Modified", "Content-Length")]
        if not download and any(marks[:2]) and response.headers.get("Accept-Ranges") == "bytes":
            return digest(without_signature(url), marks), url
    if any(marks[:2]):
        version = digest(url, marks)
        part = entry_path("downloads", version).with_suffix(".part")  # outlives a failure, so that it can be continued
        complete = partial(_download, url, part, marks[0] or marks[1])
        copy = cached("downloads", version, lambda folder: complete().rename(folder / "content"))
    else:  # only the content tells whether the file has changed
        fresh = cached("downloads", uuid4().hex, lambda folder: _download(url, folder / "content", None))
        with (fresh / "content").open("rb") as file:
            version = hashlib.file_digest(file, "sha256").hexdigest()
        copy = cached("downloads", version, lambda folder: (fresh / "content").rename(folder / "content"))
        shutil.rmtree(fresh)
    remember(url, version)
    return version, str(copy / "content")


def _download(url: str, path: Path, validator: str | None) -> Path:
    """Asks only for what `path` lacks, if the server can tell by the `validator` that its file is still the same."""
    import requests

    def rest() -> Path:
        had = path.stat().st_size if validator and path.exists() else 0
        headers = _AS_STORED | ({"Range": f"bytes={had - 1}-", "If-Range": str(validator)} if had else {})
        with reading(url), requests.get(url, headers=headers, stream=True, timeout=(PATIENCE, 60)) as response:
            response.raise_for_status()
            if validator and validator.removeprefix("W/") not in _validators(response.headers):
                raise DataError(f"{url} changed while it was fetched: repeat the command.")
            mebibytes = -(-int(response.headers.get("Content-Length", 0)) // MEBIBYTE)
            with path.open("ab") as file:
                file.truncate(had - 1 if response.status_code == 206 else 0)
                file.writelines(track(response.iter_content(MEBIBYTE), "Downloading MiB", mebibytes or None))
        return path

    return retried(rest)


def _validators(headers: Mapping[str, str]) -> list[str]:
    return [headers.get(name, "").removeprefix("W/") for name in ("ETag", "Last-Modified")]


def _earlier_copy(url: str, cause: object) -> tuple[str, str]:
    version = _recall(url, cause, is_kept=lambda version: entry_path("downloads", version).exists())
    return version, str(entry_path("downloads", version) / "content")


def remember(address: str, version: str) -> None:
    memo = entry_path("addresses", digest(address))
    if not memo.exists() or memo.read_text() != version:
        write_atomically(memo, version.encode())


def _recall(address: str, cause: object, is_kept: Callable[[str], bool] = bool) -> str:
    memo = entry_path("addresses", digest(address))
    if not (memo.exists() and is_kept(memo.read_text())):
        if isinstance(cause, BrokenOffError):  # a rate limit, which is no mistake of the user's
            raise cause
        raise DataError(f"Can't reach {address} ({cause}), and the cache has no copy; `tercet prepare` makes one.")
    say(f"Can't reach {address}, so using the version that was last fetched.")
    return memo.read_text()
