"""Reuses, resumes or starts a pipeline's runs: in turn, side by side, or as a cluster's jobs."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from data_modules.console import say
from pipelines.cluster import devices
from pipelines.cluster.signals import StopRequest
from pipelines.config.merging import flatten
from pipelines.config.schema import Config
from pipelines.sweeps import workers
from pipelines.sweeps.plan import Point
from pipelines.sweeps.recipes import Recipes, reusable
from pipelines.sweeps.summary import conclude
from pipelines.tracking import catalog
from pipelines.tracking.delivery import note_if_dead
from pipelines.tracking.run import Result, Run
from pipelines.tracking.store import Store
from pipelines.training import records, submission

QUEUE_SECONDS = 5  # between two questions to SLURM


@dataclass
class StageResult(Result):
    stage: str = ""
    name: str = ""
    cached: bool = False
    error: str | None = None


class Scheduler:
    def __init__(
        self, parent: Run, store: Store, recipes: Recipes, stop: StopRequest, pool: workers.Workers | None
    ) -> None:
        self.points: list[Point] = []  # all that it has been given
        self.results: dict[Point, StageResult] = {}
        self.runs: dict[Point, Run] = {}
        self.is_stopped = False
        self._parent = parent
        self._store = store
        self._recipes = recipes
        self._stop = stop
        self._pool = pool
        self._busy: dict[str, Point] = {}  # those with the workers, by their runs' ids
        self._members = parent.record.members  # from an earlier call

    def run(self, points: Sequence[Point]) -> None:
        """Until each has ended or is queued. A run that fails doesn't stop the others; one that is stopped does."""
        self.points += points
        known = reusable({self._recipes[point].key for point in points}, self._store)
        pending = list(points)
        while self._busy or (pending and not self.is_stopped):
            if self._stop.made:
                self._stop_all()
            elif point := next(filter(self._can_start, pending), None):
                pending.remove(point)
                self._start(point, known.setdefault(self._recipes[point].key, []))
                continue
            for run, error in self._pool.ended(0.1) if self._pool and self._busy else ():
                with_workers = self._busy.pop(run.id)
                note_if_dead(run)
                self._note(with_workers, error)
                say(f"Stage {with_workers.stage}: {with_workers.config.name} is {self.results[with_workers].status}.")

    def wait_for_jobs(self) -> None:
        """For when what comes next depends on their scores."""
        queued = [point for point, result in self.results.items() if result.status in ("SCHEDULED", "RUNNING")]
        if queued and not self.is_stopped:
            say(f"Waiting for {len(queued)} jobs. Ctrl-C leaves them queued, and the same command goes on.")
        for point in queued:
            run = self.runs[point]
            while not self._stop.made and catalog.is_alive(run):
                time.sleep(QUEUE_SECONDS)
            if self._stop.made:
                self._stop_all()
                return
            note_if_dead(run)
            self._note(point, None, may_be_queued=False)

    def finish(self) -> str:
        members = {self.runs[point].id: point.stage for point in self.points if point in self.runs}
        statuses = {result.status for result in self.results.values()}
        record = self._parent.record
        if record.status == "FINISHED" and (members == record.members or self.is_stopped):
            return record.status
        self._parent.update(members=members)
        if self.is_stopped:
            self._parent.set_status("KILLED")
        elif statuses & {"SCHEDULED", "RUNNING"}:
            self._parent.set_status("SCHEDULED")  # whoever next delivers the journals concludes it
        else:
            conclude(self._parent, failed="FAILED" in statuses)
        return self._parent.record.status

    def _can_start(self, point: Point) -> bool:
        if self.is_stopped or (self._pool and not self._pool.has_room):
            return False
        has_a_twin_at_work = any(self._recipes[each].key == self._recipes[point].key for each in self._busy.values())
        return not has_a_twin_at_work and (point.needs is None or point.needs in self.results)

    def _stop_all(self) -> None:
        if self._pool and not self.is_stopped:
            self._pool.stop()
        self.is_stopped = True

    def _start(self, point: Point, known: list[Run]) -> None:
        """`known` are the runs of its recipe."""
        config = self._recipes[point].config
        if point.needs and self.results[point.needs].status == "FAILED":
            reason = f"It needs {point.needs.config.name}, which failed."
            self.results[point] = StageResult("", "FAILED", stage=point.stage, name=str(config.name), error=reason)
            return
        upstream = self.runs[point.needs] if point.needs else None
        earlier = known
        if upstream and point.input_key:
            config = config.with_value(point.input_key, upstream.id)
            earlier = [each for each in known if flatten(each.record.config)[point.input_key] == upstream.id]
        earlier = sorted(earlier, key=lambda run: (run.record.status != "FINISHED", run.id not in self._members))

        with ExitStack() as new:
            run = self.runs[point] = earlier[0] if earlier else new.enter_context(self._created(point, config, known))
            if earlier and self._parent.record.status != "FINISHED":
                self._add_member(run, point)
            if run.record.status == "FINISHED":
                self._note(point, None, cached=True)
                return
            say(f"Stage {point.stage}: {config.name}")
            if self._parent.record.status != "RUNNING":
                self._parent.set_status("RUNNING")
            is_taken = bool(earlier) and catalog.is_alive(run)
            if config.cluster:
                self._note(point, None if is_taken else _submit(run, config, upstream))
            elif is_taken:
                self._note(point, f"Run {run.id} is still alive, or queued: wait for it, and run the pipeline again.")
            elif self._pool:
                self._busy[run.id] = point
                self._pool.start(run, config)
            else:
                self._note(point, workers.train(run, config))

    def _note(self, point: Point, error: str | None, cached: bool = False, may_be_queued: bool = True) -> None:
        result = self.runs[point].result()
        if error:
            say(f"Error: {error}")
            result.status = "FAILED"
        elif result.status == "KILLED" and point.config.cluster and may_be_queued:
            result.status = "SCHEDULED"
        elif result.status == "KILLED":
            self._stop_all()
        name = str(point.config.name)
        self.results[point] = StageResult(**vars(result), stage=point.stage, name=name, cached=cached, error=error)

    @contextmanager
    def _created(self, point: Point, config: Config, known: list[Run]) -> Iterator[Run]:
        recipe = self._recipes[point]
        with records.new_run(devices.for_cluster(config) if config.cluster else config, self._store) as run:
            run.update(recipe=recipe.key, expects=recipe.expects)
            run.log_tags({"mlflow.parentRunId": self._parent.id, "tercet.stage": point.stage})
            known.append(run)
            self._add_member(run, point)
            yield run

    def _add_member(self, run: Run, point: Point) -> None:
        """At once, so that no one deletes it while a later stage needs it."""
        self._parent.update(members=self._parent.record.members | {run.id: point.stage})


def _submit(run: Run, config: Config, upstream: Run | None) -> str | None:
    """Returns what went wrong, if anything."""
    waits_for = upstream.record.job if upstream and upstream.record.status != "FINISHED" else None
    try:
        submission.submit(devices.for_cluster(config), run, after=waits_for)
    except Exception as failure:
        return workers.explained(failure)
    return None
