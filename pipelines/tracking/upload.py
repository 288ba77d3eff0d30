"""Copies one run's journal into the store. A file or a value that the store refuses holds up nothing else."""

import json
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from filelock import FileLock

from data_modules.cache import write_atomically
from data_modules.console import say_once
from data_modules.secrets import redact
from pipelines.tracking import showcase
from pipelines.tracking.run import BOOKMARK, ENDED, Run
from pipelines.tracking.store import Store, in_brief, is_unreachable

EVENTS_A_REQUEST = 200
SLOW_REFUSAL_SECONDS = 10  # after one such, the other files wait for the next delivery
BACKLOG = "undelivered.json"
BACKLOG_TAG = "tercet.undelivered"


@dataclass
class Backlog:
    """What the journal names before its bookmark, and the store lacks."""

    files: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)
    cause: str = ""  # of the last refusal
    end: dict[str, Any] | None = None  # the last status, which waits so that a finished run has its model

    @classmethod
    def of(cls, run: Run) -> "Backlog":
        path = run.folder / BACKLOG
        return cls(**json.loads(path.read_bytes())) if path.exists() else cls()

    def save(self, run: Run) -> None:
        if self.files or self.refused or self.end:
            write_atomically(run.folder / BACKLOG, json.dumps(asdict(self)).encode())
        else:
            (run.folder / BACKLOG).unlink(missing_ok=True)


def upload(store: Store, run: Run, retry: bool = True, wait: float = -1) -> None:
    """Repeating one that broke off does no harm. With `retry`, refused files are offered again.

    It raises `filelock.Timeout` if another process is at it for over `wait` seconds.
    """
    client = store.client  # which may first remove the bookmark, to refill a store
    bookmark = run.folder / BOOKMARK
    with FileLock(run.folder / "delivery.lock", timeout=wait):
        offset = _offset_in(bookmark)
        backlog = Backlog.of(run)
        if retry:
            backlog.files += backlog.refused
        if not (backlog.files or backlog.end or any(run.events(offset))):
            return
        if store.deleted([run]):
            return  # the journal waits in case the run is restored
        if store.label and _was_finished_by_another_copy(store, run):
            say_once(f"MLflow keeps run {run.id} as another copy of its folder has finished it.")
            return
        if store.is_file and store.insert_if_missing(run.record):
            offset = 0

        while batch := list(islice(run.events(offset), EVENTS_A_REQUEST)):
            events = [event for event, _ in batch]
            _send_values(store, run, events)
            if any(event["kind"] == "params" for event in events):
                _if_it_can(showcase.describe_data, store, run)
            backlog.files += [event["name"] for event in events if event["kind"] == "artifact"]
            if statuses := [event for event in events if event["kind"] == "status"]:
                backlog.end = statuses[-1] if statuses[-1]["status"] in ENDED else None
                if not backlog.end:
                    client.update_run(run.id, statuses[-1]["status"])
            backlog.save(run)
            offset = batch[-1][1]
            write_atomically(bookmark, str(offset).encode())

        _send_files(store, run, backlog)
        is_finished = run.record.status == "FINISHED" or (backlog.end or {}).get("status") == "FINISHED"
        if is_finished and run.is_own and not backlog.refused:
            _if_it_can(showcase.list_model, store, run)
        if backlog.end:
            client.set_terminated(run.id, backlog.end["status"], backlog.end["time"])
            backlog.end = None
        backlog.save(run)


def _if_it_can(show: Callable[[Store, Run], None], store: Store, run: Run) -> None:
    """An older server lacks some of the pages, which holds up nothing else."""
    try:
        show(store, run)
    except Exception as error:
        if is_unreachable(error):
            raise
        say_once(f"MLflow's pages lack a part of run {run.id}: {redact(in_brief(error))}", f"{show} {store.label}")


def _offset_in(bookmark: Path) -> int:
    """A missing or damaged one only means delivering from the start."""
    try:
        return int(bookmark.read_bytes())
    except (FileNotFoundError, ValueError):
        return 0


def _was_finished_by_another_copy(store: Store, run: Run) -> bool:
    """Two copies of a home share one run on a server. A run that was fetched has no status in its journal."""
    info = store.info(run.id)
    if not info or info.status != "FINISHED":
        return False
    statuses = run.statuses()
    return bool(statuses) and info.end_time not in [each["time"] for each in statuses if each["status"] == "FINISHED"]


def _send_values(store: Store, run: Run, events: list[dict[str, Any]]) -> None:
    from mlflow.entities import Metric, Param, RunTag

    metrics = defaultdict(list)
    params: dict[str, Param] = {}
    tags: dict[str, RunTag] = {}
    for event in events:
        values = event.get("metrics", {})
        if "unless_taken" in event:  # by an evaluation on another machine
            taken = store.client.get_run(run.id).data.metrics
            values = values | {name: value for name, value in event["unless_taken"].items() if name not in taken}
        for name, value in values.items():
            metrics[name].append(Metric(name, value, event["time"], event["step"]))
        params |= {name: Param(name, value) for name, value in event.get("params", {}).items()}
        tags |= {name: RunTag(name, value) for name, value in event.get("tags", {}).items()}

    points = [point for curve in metrics.values() for point in curve]
    if not _refusal(store, run, metrics=points, params=list(params.values()), tags=list(tags.values())):
        return
    parts: list[tuple[str, dict[str, list[Any]]]] = [(name, {"metrics": curve}) for name, curve in metrics.items()]
    parts += [(name, {"params": [param]}) for name, param in params.items()]
    parts += [(name, {"tags": [tag]}) for name, tag in tags.items()]
    for name, part in parts:
        if cause := _refusal(store, run, **part):
            say_once(f"MLflow refuses {name[:80]} ({cause}). It stays in the run's journal.", f"{run.id} {name}")


def _refusal(store: Store, run: Run, **values: list[Any]) -> str | None:
    """Logs the values, or says why the store never will take them. Any other failure is raised."""
    from mlflow import MlflowException

    try:
        store.client.log_batch(run.id, **values, synchronous=True)
    except MlflowException as error:
        if error.error_code != "INVALID_PARAMETER_VALUE" or store.deleted([run]):
            raise
        return in_brief(error)
    return None


def _send_files(store: Store, run: Run, backlog: Backlog) -> None:
    """The small ones first, since a limit on size is the commonest reason to refuse one."""
    had_refused = bool(backlog.refused)
    # Version 1 records have a diff of the user's repository, which must not leave the home.
    names = {name for name in backlog.files if not (name == "uncommitted.diff" and store.label)}
    sizes = {name: path.stat().st_size for name in names if (path := run.artifacts / name).exists()}
    refused = (set(backlog.refused) - set(backlog.files)) | sizes.keys()
    root = store.client.get_run(run.id).info.artifact_uri if sizes else ""
    for name in sorted(sizes, key=sizes.__getitem__):
        began = time.monotonic()
        try:
            showcase.send_file(store, run, root, name)
            refused.remove(name)
        except Exception as error:  # each kind of artifact store has errors of its own
            backlog.cause = redact(in_brief(error))
            if time.monotonic() - began > SLOW_REFUSAL_SECONDS:
                break
    backlog.files = []
    backlog.refused = sorted(refused)
    if refused:
        store.client.set_tag(run.id, BACKLOG_TAG, f"{len(refused)} files, such as {min(refused)}: {backlog.cause}")
    elif had_refused:
        store.client.set_tag(run.id, BACKLOG_TAG, "")
