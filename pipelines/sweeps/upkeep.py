"""`tercet logs`, `stop` and `delete`, for runs and pipelines, here or in a queue."""

import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from data_modules.console import say
from pipelines.cluster import slurm
from pipelines.config import roles
from pipelines.config.merging import flatten
from pipelines.errors import RunError, UsageError
from pipelines.tracking import catalog, showcase
from pipelines.tracking.delivery import note_if_dead
from pipelines.tracking.run import PIPELINE, Run
from pipelines.tracking.store import Store

STOP_SECONDS = 300
POLL_SECONDS = 0.5


def logs(run: str | Path, follow: bool = False) -> Iterator[str]:
    """The lines of its log; with `follow`, until it has ended."""
    found = catalog.find_any(run, in_this_home=True)
    path = found.folder / slurm.LOG if found.record.job else found.log_file
    if not path.exists():
        say(f"Run {found.id} is {found.record.status}, and has written no log.")
    offset = 0
    while True:
        goes_on = follow and catalog.is_alive(found)
        if path.exists():
            with path.open("rb") as file:
                file.seek(offset)
                yield from (line.decode(errors="replace") for line in file)
                offset = file.tell()
        if not goes_on:
            return
        time.sleep(POLL_SECONDS)


def stop(run: str | Path) -> str:
    """Has it save a checkpoint and end, or takes it out of the queue. Returns its status then."""
    found = catalog.find_any(run, in_this_home=True)
    alive = [each for each in _with_members(found) if catalog.is_alive(each)]
    if not alive:
        say(f"Run {found.id} isn't running.")
    for each in alive:
        if each.record.job and slurm.in_queue(each.record.job):
            slurm.cancel(each.record.job)
    deadline = time.monotonic() + STOP_SECONDS
    while alive := [each for each in alive if catalog.is_alive(each)]:
        if time.monotonic() > deadline:
            raise RunError(f"Run {alive[0].id} hasn't stopped in {STOP_SECONDS} seconds: kill its process.")
        for each in alive:
            if not (each.record.job and slurm.in_queue(each.record.job)):
                each.stop_file.touch()
        time.sleep(POLL_SECONDS)
    if found.record.members and found.record.status == "SCHEDULED":
        found.set_status("KILLED")
    for each in _with_members(found):
        note_if_dead(each)
    return found.record.status


def delete(*runs: str | Path, confirm: Callable[[str], bool] | None = None) -> list[str]:
    """Removes runs from the disk and from MLflow, for good, and returns their ids.

    A pipeline takes along the runs that no other pipeline has. `confirm` is asked first, if it is given.
    """
    named = [catalog.find_any(run, in_this_home=True) for run in runs]
    others = [run for run in Run.all() if run.id not in {each.id for each in named}]
    shared = {identity for run in others for identity in run.record.members}
    members = [each for run in named for each in _with_members(run) if each.id not in shared]
    doomed = list({run.id: run for run in [*named, *members]}.values())
    for run in doomed:
        _require_unneeded(run, [other for other in others if other.id not in {each.id for each in doomed}])

    files = {(each := path.lstat()).st_ino: each.st_size for run in doomed for path in run.folder.rglob("*")}
    listed = "".join(f"\n  {run.id}  {run.record.config['name']}" for run in doomed)
    if confirm and not confirm(f"This deletes {sum(files.values()) / 1e6:,.0f} MB for good:{listed}\nGo on?"):
        return []
    for run in doomed:
        with run.held():
            showcase.purge(Store.of(run.record), run)
            (run.folder / "run.json").unlink()  # first, so that what a failure leaves is no run
        shutil.rmtree(run.folder)
    return [run.id for run in doomed]


def _with_members(run: Run) -> list[Run]:
    return [run, *filter(None, map(catalog.on_disk, run.record.members))]


def _require_unneeded(run: Run, others: list[Run]) -> None:
    if catalog.is_alive(run):
        raise UsageError(f"Run {run.id} is still alive, or queued: end it first, with `tercet stop {run.id}`.")
    for other in others:
        record = other.record
        settings = flatten(record.config)
        keys = roles.keys_with(record.config, "input") if record.config["kind"] != PIPELINE else ()
        uses = [key for key in keys if settings.get(key) == run.id]
        if record.extends == run.id and record.status != "FINISHED":
            uses.append("the run that it extends")
        if run.id in record.members and other.is_held():
            uses.append("a part of a pipeline that is running")
        if uses:
            raise UsageError(f"Run {other.id} needs run {run.id}, as {uses[0]}: delete both together, or neither.")
    store = Store.of(run.record)
    store.check()
    for version in store.client.search_model_versions(f"run_id='{run.id}'")[:1]:
        raise UsageError(
            f"Run {run.id} is version {version.version} of the registered model {version.name}: "
            "delete that version in MLflow first."
        )
