"""Lists runs, once the store has all that the journals hold."""

from contextlib import suppress
from typing import Any

from pipelines.sweeps.summary import conclude
from pipelines.tracking import catalog
from pipelines.tracking.delivery import deliver_all
from pipelines.tracking.run import ENDED, Run
from pipelines.tracking.store import Store

RECENT_POINTS = 10


def runs(limit: int = 50) -> list[dict[str, Any]]:
    """The newest runs in the store."""
    store = Store.current()
    store.check()
    refresh(store)
    try:
        return [entry | _progress(entry) for entry in store.newest_runs(limit)]
    except Exception as error:
        if not store.mend(error):
            raise
    return runs(limit)


def _progress(entry: dict[str, Any]) -> dict[str, Any]:
    """Of a live run, from the last points of its journal since it started: its step, its rate and its time left."""
    run = catalog.on_disk(entry["run_id"]) if entry["status"] == "RUNNING" else None
    points: list[tuple[int, int]] = []
    rate = None
    for event, _ in run.events() if run else ():
        if event["kind"] == "status":
            points.clear()
        for name, value in event.get("metrics", {}).items():
            if name.endswith("_per_second"):
                points.append((event["step"], event["time"]))
                rate = f"{value:,.0f} {name.removeprefix('train/').removesuffix('_per_second')}/s"
    if not run or not points:
        return {}
    (first_step, first_time), (step, time) = points[-RECENT_POINTS:][0], points[-1]
    steps = run.record.planned_steps
    left = (steps - step) * (time - first_time) / (step - first_step) / 1000 if steps and step > first_step else None
    return {"step": step, "steps": steps, "rate": rate, "seconds_left": left and round(left)}


def refresh(store: Store, quietly: bool = False) -> None:
    """Delivers the journals, and concludes the pipelines whose jobs have all ended."""
    deliver_all(store, quietly)
    ended = [run for run in Run.all() if _is_a_pipeline_that_has_ended(run, store)]
    for parent in ended:
        conclude(parent)
    if ended:
        deliver_all(store, quietly)


def _is_a_pipeline_that_has_ended(run: Run, store: Store) -> bool:
    with suppress(Exception):  # its delivery has named the fault
        record = run.record
        if record.members and record.status == "SCHEDULED" and record.store == store.label and not run.is_held():
            return all(map(_has_ended, filter(None, map(catalog.on_disk, record.members))))
    return False


def _has_ended(run: Run) -> bool:
    """A job that was stopped may be in the queue again."""
    status = run.record.status
    return status in ENDED and not (status == "KILLED" and catalog.is_alive(run))
