"""Finds the run that a user means."""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from data_modules.cache import cache_root, cached, digest, home
from data_modules.console import say_once
from data_modules.errors import suggest
from data_modules.paths import expanded
from pipelines.cluster import slurm
from pipelines.config.files import default_name, read_yaml
from pipelines.errors import UsageError
from pipelines.tracking import evaluations
from pipelines.tracking.checkpoints import WEIGHTS
from pipelines.tracking.run import FETCHED, PIPELINE, Record, Run
from pipelines.tracking.store import Store


def find(reference: str | Path, to_resume: bool = False) -> Run:
    """The run with this id, start of an id, name or model address, or in this folder.

    One that only the store has is fetched. That brings no checkpoints, so it isn't looked for `to_resume`.
    """
    found = _find(str(reference), to_resume)
    if found.record.config["kind"] == PIPELINE:
        raise UsageError(f"{reference} is a pipeline: name one of its runs, or continue it with `tercet run`.")
    return found


def find_any(reference: str | Path, in_this_home: bool = False) -> Run:
    """A run or a pipeline, which may also be named by its file."""
    reference = str(reference)
    if reference.startswith("pipelines/") or reference.endswith((".yaml", ".yml")):
        reference = read_yaml(reference).get("name") or default_name(reference)
    found = _find(reference, to_resume=in_this_home)
    if in_this_home and found.outside:
        raise UsageError(f"{reference} lies outside this TERCET_HOME: set that to the folder which holds it.")
    return found


def find_all(reference: str | Path) -> list[Run]:
    """The run, or the runs of a pipeline."""
    found = find_any(reference)
    if found.record.config["kind"] != PIPELINE:
        return [found]
    present = [each for each in found.record.members if found.folder.with_name(each).exists()]
    if len(present) < len(found.record.members):
        say_once(f"Some runs of {found.record.config['name']} have been deleted.")
    if not present:
        raise UsageError(f"The pipeline {reference} has no runs.")
    return [find_again(str(found.folder.with_name(each)) if found.outside else each) for each in present]


def find_again(reference: str) -> Run:
    """By a run's `reference`, without asking the store again."""
    return on_disk(reference) or find(reference)


def on_disk(identity: str) -> Run | None:
    is_an_id = identity.isalnum() and len(identity) <= 64
    folders = (home() / identity, cache_root() / "runs" / identity) if is_an_id else ()
    return next((Run(folder) for folder in folders if (folder / "run.json").exists()), None)


def all_on_disk() -> list[Run]:
    """This home's runs, then the fetched ones."""
    return [*Run.all(), *Run.all(cache_root() / "runs")]


def is_alive(run: Run) -> bool:
    job = run.record.job
    return run.is_held() or (job is not None and slurm.in_queue(job))


def _find(reference: str, to_resume: bool = False) -> Run:
    if reference.startswith("models:/"):
        Store.current().check()
        reference = Store.current().run_of_model(reference)
    reference = re.sub(r"^runs:/(\w+).*", r"\1", reference)
    if (found := on_disk(reference)) and found.folder.parent == home():
        return found
    records = {run: run.record for run in Run.all()}
    newest_first = sorted(records, key=lambda run: -(records[run].called or records[run].created))
    names = {run.id: records[run].config["name"] for run in newest_first}
    if namesakes := [run for run in newest_first if names[run.id] == reference]:
        return _among_namesakes(namesakes, to_resume)
    if identity := _by_start(reference, names):
        return Run(home() / identity)
    if found := _in_folder(expanded(reference).absolute()):
        return found

    store = Store.current()
    if not to_resume and (store.label or names):  # it may have been renamed in the UI, or trained elsewhere
        store.check()
        if identity := _in_the_store(reference, store, names):
            return Run(home() / identity) if (home() / identity).exists() else _fetch(store, identity)
    hint = (
        suggest(reference, [*names.values(), *names]) or " `tercet runs` lists them; TERCET_HOME says where they are."
    )
    raise UsageError(f"There is no run {reference}{' in this TERCET_HOME' if to_resume else ''}.{hint}")


def _among_namesakes(newest_first: list[Run], to_resume: bool) -> Run:
    """The newest, passing over those that were deleted or have nothing to use."""
    if len(newest_first) == 1:
        return newest_first[0]
    deleted: set[str] = set()
    with suppress(Exception):  # a run on the disk can be used without its store
        deleted = Store.current().deleted(newest_first)

    def is_of_use(run: Run) -> bool:
        record = run.record
        if record.status == "FINISHED" or record.members or run.checkpoint.exists():
            return True
        return to_resume and (record.provenance is not None or is_alive(run))

    chosen = min(newest_first, key=lambda run: (run.id in deleted, not is_of_use(run)))
    which = "the newest" if chosen is newest_first[0] else "the newest that isn't deleted or empty"
    say_once(f"{len(newest_first)} runs are called {chosen.record.config['name']}; using {which}, {chosen.id}.")
    return chosen


def _in_the_store(reference: str, store: Store, known: dict[str, str]) -> str | None:
    """The run's id. It adds the store's names to the `known` ones."""
    if re.fullmatch("[0-9a-f]{32}", reference) and store.info(reference):
        return reference
    entries = store.newest_runs(5000)
    names = {entry["run_id"]: entry["name"] for entry in entries}
    known |= names
    namesakes = [entry for entry in entries if entry["name"] == reference]
    if not namesakes:
        return _by_start(reference, names)
    chosen = min(namesakes, key=lambda entry: entry["status"] != "FINISHED")
    if len(namesakes) > 1:
        say_once(f"{len(namesakes)} runs are called {reference}; using the newest finished one, {chosen['run_id']}.")
    return chosen["run_id"]


def _in_folder(folder: Path) -> Run | None:
    """A run's folder, or a model's: within its run, or downloaded on its own."""
    is_model = all(os.path.isfile(folder / name) for name in ("settings.json", "weights.ckpt"))  # noqa: PTH113
    if is_model and folder.resolve().parts[-2:] == ("artifacts", "model") and os.path.isfile(folder / "../../run.json"):  # noqa: PTH113
        folder = folder.resolve().parents[1]
    elif is_model:
        return Run(_as_a_run(folder), outside=folder)
    if not os.path.isfile(folder / "run.json"):  # noqa: PTH113  # unlike Path's, it takes a name of any length
        return None
    if folder.resolve().parent == home().resolve():
        return Run(home() / folder.resolve().name)
    return Run(folder, outside=folder)


def _as_a_run(model: Path) -> Path:
    """A run's folder in the cache, whose only artifact is a link to the model."""
    status = (model / "weights.ckpt").stat()
    key = digest(str(model), status.st_size, status.st_ctime_ns)

    def write(folder: Path) -> None:
        record = Record(key[:32], status.st_mtime, None, json.loads((model / "settings.json").read_bytes()), "FINISHED")
        (folder / "run.json").write_text(json.dumps(asdict(record)))

    folder = cached("models", key, write)
    (folder / "artifacts").mkdir(exist_ok=True)
    with suppress(FileExistsError):
        (folder / "artifacts" / "model").symlink_to(model)
    return folder


def _by_start(reference: str, ids: Iterable[str]) -> str | None:
    starting = [identity for identity in ids if reference and identity.startswith(reference)]
    if len(starting) > 1:
        raise UsageError(
            f"{len(starting)} runs start with {reference}: give more of the id, such as {starting[0][:8]}."
        )
    return starting[0] if starting else None


def _fetch(store: Store, identity: str) -> Run:
    stored = {each.path for folder in (None, "model") for each in store.client.list_artifacts(identity, folder)}
    if not re.fullmatch(r"\w+", identity) or not {"run.json", WEIGHTS} <= stored:
        raise UsageError(f"Run {identity} has no finished model, and its folder isn't in this TERCET_HOME.")
    run = Run(cache_root() / "runs" / identity)
    run.artifacts.mkdir(parents=True, exist_ok=True)
    (run.folder / FETCHED).touch()
    for folder in {"model", evaluations.FOLDER} & stored:
        store.client.download_artifacts(identity, folder, str(run.artifacts))
    store.client.download_artifacts(identity, "run.json", str(run.folder))
    run.update(store=store.label)  # as this machine addresses it
    return run
