"""A run's folder, which is the truth about the run; MLflow holds a copy.

run.json        settings, provenance, status and result, replaced atomically
journal.jsonl   everything that MLflow is to receive, in order
artifacts/      the files that the journal names
log.txt         what the run has said
checkpoints/
snapshots/      weights from along the run, for models that use them
source/         the files that the run imports, Tercet's and the user's
"""

import json
import math
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from data_modules.cache import HOME_MARKER, atomic_file, home, write_atomically
from data_modules.console import say, say_once
from data_modules.secrets import redact
from pipelines.config.files import CODE_PACKAGES
from pipelines.errors import UsageError

FORMAT = 2
BOOKMARK = "delivered"  # how many bytes of the journal the store has
FETCHED = "fetched"  # marks the folder of a run that came from the store
PIPELINE = "pipeline"  # the kind of a run that only gathers others
ENDED = ("FINISHED", "FAILED", "KILLED")


@dataclass
class Result:
    run_id: str
    status: str
    steps: int = 0
    train_seconds: float = 0.0
    weights_sha256: str | None = None
    model_uri: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    data: dict[str, int] = field(default_factory=dict)
    identical: bool | None = None  # of a reproduction: whether its weights equal the original's
    reproduced: bool | None = None  # whether they do or, where that was never promised, the scores agree
    differences: list[str] = field(default_factory=list)


@dataclass
class Record:
    id: str
    created: float
    store: str | None  # the tracking address, without secrets; None is the embedded store
    config: dict[str, Any]
    status: str = "SCHEDULED"
    link: str | None = None  # to its page, on a server
    provenance: dict[str, Any] | None = None  # of the first start
    inexact: list[str] = field(default_factory=list)  # why an unbroken run might end with other weights
    planned_steps: int | None = None
    next_config: dict[str, Any] | None = None  # what a queued job is to resume with
    reproduces: str | None = None  # a run's `reference`
    extends: str | None = None  # likewise
    job: str | None = None  # SLURM's
    outcome: dict[str, Any] = field(default_factory=dict)  # fields of the result
    inputs: str | None = None  # a hash of all the data and other inputs that its scores depend on
    recipe: str | None = None  # by which a pipeline knows that it needn't train this again
    expects: str | None = None  # a hash of the inputs and the code from which the recipe was made
    members: dict[str, str] = field(default_factory=dict)  # of a pipeline: each run's id, to its stage
    called: float | None = None  # when a pipeline was last run again
    format: int = FORMAT

    def departures(self, config: dict[str, Any]) -> list[str]:
        """Where other settings differ from these in what the weights depend on, and yet may be changed."""
        ours = self.config["trainer"]
        theirs = config["trainer"]
        pairs = {
            "precision": (ours["precision"], theirs["precision"]),
            "callbacks": (ours.get("callbacks", []), theirs.get("callbacks", [])),
        }
        return [f"{name}: {old} -> {new}" for name, (old, new) in pairs.items() if old != new]


def _read_record(path: Path) -> Record | None:
    """None for a file that is missing, damaged, or another program's."""
    try:
        values = json.loads(path.read_bytes())
        is_tercets = {"kind", "name"} <= values["config"].keys()
        is_newer = values["format"] > FORMAT
        if not is_newer:
            return Record(**values) if is_tercets else None
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return None
    raise UsageError(f"Run {path.parent.name} was made by a newer Tercet: upgrade to open it.")


def make_home() -> Path:
    try:
        home().mkdir(parents=True, exist_ok=True)
        (home() / HOME_MARKER).touch()
    except OSError as error:
        raise UsageError(f"Can't write to {home()}: {error.strerror}. Set TERCET_HOME to another folder.") from None
    return home()


def now_ms() -> int:
    return time.time_ns() // 1_000_000


class Run:
    def __init__(self, folder: Path, outside: Path | None = None) -> None:
        """`outside` is the path by which a run was named that neither this home nor its store has."""
        self.folder = folder
        self.id = self.record.id if outside else folder.name
        self.outside = outside
        self.reference = str(outside or self.id)  # finds it again
        self.source = folder / "source"
        self.journal = folder / "journal.jsonl"
        self.log_file = folder / "log.txt"
        self.stop_file = folder / "stop"  # asks it to stop
        self.artifacts = folder / "artifacts"
        self.checkpoint = folder / "checkpoints" / "last.ckpt"
        self._alive = FileLock(folder / "alive.lock")
        self._appending = Lock()
        self._logged_here: dict[str, float] = {}

    @classmethod
    @contextmanager
    def created(cls, record: Record, tags: Mapping[str, object]) -> Iterator["Run"]:
        """It is held from before it can be seen, so a run that is neither held nor queued is known to be dead."""
        run = cls(make_home() / record.id)
        run.folder.mkdir()
        with run.held():
            run.log_tags(tags)
            run.log("status", status=record.status)
            run._write(record)
            yield run

    @classmethod
    def all(cls, folder: Path | None = None) -> list["Run"]:
        """Those in this home, or in `folder`, whose records can be read."""
        found = []
        for path in (folder or home()).glob("*/run.json"):
            run = cls(path.parent)
            try:
                _ = run.record
                found.append(run)
            except UsageError as error:
                say_once(f"Passing over a folder. {error}")
        return found

    @property
    def record(self) -> Record:
        """Read afresh each time, since the launcher and rank 0 take turns to write it."""
        path = self.folder / "run.json"
        record = _read_record(path) or _read_record(self.folder / "artifacts" / "run.json")  # its copy for MLflow
        if not record:
            raise UsageError(f"{path} is damaged, or is no run's record.")
        return record

    @property
    def is_own(self) -> bool:
        """Whether it was made in this home, and so by its user's own command."""
        return self.folder.parent == home() and not (self.folder / FETCHED).exists()

    def require_record(self) -> None:
        """A model that was downloaded on its own has its settings, and no more."""
        if self.outside and self.outside != self.folder:
            raise UsageError(f"{self.outside} holds a model without its run: name the run, or use init={self.outside}.")

    def update(self, **values: Any) -> None:
        self._write(replace(self.record, **values, format=FORMAT))

    def keep_sources(self, sources: Mapping[str, bytes]) -> None:
        """The code of earlier starts, where it differs, moves to source-1/, source-2/ and so on."""
        if sources == self.sources():
            return
        draft = self.folder / ".source"
        shutil.rmtree(draft, ignore_errors=True)
        for name, text in sources.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(text)
        if self.source.exists():
            earlier = list(self.folder.glob("source-*"))
            self.source.rename(self.folder / f"source-{len(earlier) + 1}")
        draft.rename(self.source)

    def sources(self) -> dict[str, bytes]:
        paths = sorted(self.source.rglob("*.py"))
        return {path.relative_to(self.source).as_posix(): path.read_bytes() for path in paths}

    def users_sources(self) -> dict[str, bytes]:
        return {name: text for name, text in self.sources().items() if name.partition("/")[0] not in CODE_PACKAGES}

    def note_inexact(self, reasons: list[str]) -> None:
        """Says why an unbroken run might end with other weights."""
        if reasons:
            inexact = list(dict.fromkeys(self.record.inexact + reasons))
            self.update(inexact=inexact)
            self.log_tags({"tercet.inexact": "; ".join(inexact)})
            say(f"An unbroken run might end with other weights ({'; '.join(reasons)}).")

    def result(self) -> Result:
        record = self.record
        result = Result(self.id, record.status, **record.outcome)
        if record.format == 1:  # whose runs were extended in place, and kept the scores of their earlier weights
            for name, (step, _) in self.ends_of_curves().items():
                if name.startswith(("test/", "eval/")) and step < result.steps:
                    result.metrics.pop(name, None)
        return result

    def last_metrics(self, step: int) -> dict[str, float]:
        """The ends of the curves at this step. The journal may hold others, of a start that was broken off."""
        found = {}
        for name, (logged_at, value) in self.ends_of_curves(step).items():
            is_outdated_score = name.startswith("test/") and logged_at != step
            if not name.startswith("system/") and not is_outdated_score:
                found[name] = value
        return found | {name: value for name, value in self._logged_here.items() if not name.startswith("system/")}

    def ends_of_curves(self, step: float = math.inf) -> dict[str, tuple[int, float]]:
        """Each metric's last step and value in the journal, up to `step`."""
        points = (event for event, _ in self.events() if "metrics" in event and event["step"] <= step)
        return {name: (event["step"], value) for event in points for name, value in event["metrics"].items()}

    @contextmanager
    def held(self) -> Iterator[None]:
        """Marks the run as alive. The system frees the lock however the process ends."""
        try:
            lock = self._alive.acquire(timeout=2)  # `is_held` takes it for an instant
        except Timeout:
            raise UsageError(f"Run {self.id} is still alive: stop it first, or wait for it.") from None
        with lock:
            self.stop_file.unlink(missing_ok=True)
            yield

    def is_held(self) -> bool:
        try:
            with FileLock(self.folder / "alive.lock", timeout=0):
                return False
        except Timeout:
            return True

    def set_status(self, status: str) -> None:
        self.log("status", status=status)
        self.update(status=status)

    def finish(self) -> None:
        """The final scores enter the journal in one line with the status, so no unfinished run has any."""
        outcome = self.record.outcome
        known = {name: value for name, (_, value) in self.ends_of_curves().items()}
        scores = {name: value for name, value in outcome["metrics"].items() if known.get(name) != value}
        self.log("status", status="FINISHED", metrics=scores, step=outcome["steps"])
        self.update(status="FINISHED")

    def log_metrics(self, metrics: Mapping[str, float], step: int) -> None:
        """Drops steps that the journal has, which a resumed run meets again."""
        self._logged_here.update(metrics)
        fresh = {name: value for name, value in metrics.items() if step > self._last_steps.get(name, -1)}
        if fresh:
            self._last_steps.update(dict.fromkeys(fresh, step))
            self.log("metrics", metrics=fresh, step=step)

    def log_tags(self, tags: Mapping[str, object]) -> None:
        self.log("tags", tags={name: redact(str(value)) for name, value in tags.items() if value is not None})

    @contextmanager
    def artifact(self, name: str) -> Iterator[BinaryIO]:
        with atomic_file(self.artifacts / name) as file:
            yield file
        self.log("artifact", name=name)

    def log_artifact(self, name: str, text: str) -> None:
        with self.artifact(name) as file:
            file.write(text.encode(errors="replace"))

    def log(self, kind: str, **values: Any) -> None:
        self.append([{"kind": kind, "time": now_ms(), **values}])

    def append(self, events: Iterable[Mapping[str, Any]]) -> None:
        lines = "".join(f"{json.dumps(event)}\n" for event in events)
        # The leading line break ends a line that a killed process left torn.
        with self._appending, self.journal.open("ab") as file:
            file.write(f"\n{lines}".encode())

    def statuses(self) -> list[dict[str, Any]]:
        """The journal's events that set one."""
        return [event for event, _ in self.events() if event["kind"] == "status"]

    def events(self, offset: int = 0) -> Iterator[tuple[dict[str, Any], int]]:
        """The whole events from a byte of the journal on, each with the offset after it."""
        if not self.journal.exists():
            return
        with self.journal.open("rb") as file:
            file.seek(offset)
            for line in file:
                offset += len(line)
                if line.endswith(b"}\n"):
                    try:
                        yield json.loads(line), offset
                    except ValueError:
                        continue

    @cached_property
    def _last_steps(self) -> dict[str, int]:
        return {name: step for name, (step, _) in self.ends_of_curves().items()}

    def _write(self, record: Record) -> None:
        write_atomically(self.folder / "run.json", json.dumps(asdict(record), indent=2).encode())
