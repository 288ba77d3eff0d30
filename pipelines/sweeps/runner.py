"""`tercet run`: checks a pipeline ahead, and then takes its stages in order."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from data_modules.cache import digest
from data_modules.console import logging_to, say
from pipelines.cluster import devices
from pipelines.cluster.signals import stop_on_file, stop_on_signals
from pipelines.config.files import as_yaml
from pipelines.config.merging import Layer, without_secrets
from pipelines.errors import UsageError
from pipelines.sweeps import workers
from pipelines.sweeps.choosing import Chooser, NothingFinishedError, Winner
from pipelines.sweeps.plan import Plan, Point, read_plan
from pipelines.sweeps.recipes import Recipes, check_ahead, reusable
from pipelines.sweeps.scheduler import Scheduler, StageResult
from pipelines.tracking import catalog
from pipelines.tracking.delivery import deliver_all
from pipelines.tracking.run import PIPELINE, Run, make_home
from pipelines.tracking.store import Store, may_write
from pipelines.training import records


@dataclass
class PipelineResult:
    run_id: str
    name: str
    status: str
    runs: list[StageResult]
    best: dict[str, Winner] = field(default_factory=dict)  # of each stage that searches, or whose best is taken


def run_pipeline(file: str, *layers: Layer, jobs: int | None = None) -> PipelineResult:
    """Trains what the pipeline asks for and no earlier call has finished, `jobs` runs at a time."""
    if devices.launched_as_rank():
        raise UsageError("A pipeline starts its own ranks: in place of torchrun, set trainer.devices or use a cluster.")
    plan = read_plan(str(file), layers)
    _check_placement(plan, jobs)
    store = Store.current()
    make_home()
    recipes = Recipes()
    searches = {stage: search.model_dump() for stage, search in plan.searches.items()}
    key = digest(plan.name, [(point.stage, recipes[point].key) for point in plan.points], *searches.items())
    writes = may_write(store, plan.points[0].config.model_copy(update={"cluster": None}))
    if writes:
        store.check(plan.experiment)

    known = reusable({key, *(recipe.key for recipe in recipes.values())}, store)
    last = _last_call(known.get(key, []), store)
    is_done = last is not None and last.record.status == "FINISHED"
    finished = {each for each, runs in known.items() if any(run.record.status == "FINISHED" for run in runs)}
    to_train = [point for point in plan.points if recipes[point].key not in finished and not is_done]
    local = [point.config for point in to_train if not point.config.cluster]
    count = len(local) + sum(search.trials for search in plan.searches.values()) if local else 0

    with ExitStack() as stack:
        pool = stack.enter_context(workers.started(jobs, local, count))
        for point in to_train:
            check_ahead(point, recipes[point].config)
        parent = stack.enter_context(_parent(plan, key, last, store))
        stop = stack.enter_context(stop_on_signals())
        stack.enter_context(stop_on_file(parent.stop_file, stop))
        stack.enter_context(logging_to(parent.log_file))
        scheduler = Scheduler(parent, store, recipes, stop, pool)
        winners = _run_stages(plan, scheduler)
        status = scheduler.finish()
    if writes:
        deliver_all(store, quietly=True)
    results = [scheduler.results[point] for point in scheduler.points if point in scheduler.results]
    return PipelineResult(parent.id, plan.name, status, results, winners)


def _check_placement(plan: Plan, jobs: int | None) -> None:
    on_cluster = {point.config.cluster is not None for point in plan.points}
    if len(on_cluster) > 1:
        raise UsageError(
            "Either all of a pipeline's stages go to the cluster, or none: add cluster/slurm to the command."
        )
    if jobs is not None and (jobs < 1 or True in on_cluster):
        raise UsageError("--jobs must be 1 or more, and is for this machine: a cluster's queue decides for itself.")


def _run_stages(plan: Plan, scheduler: Scheduler) -> dict[str, Winner]:
    """Stages run together, up to one that depends on scores."""
    chooser = Chooser(plan, scheduler)
    together: list[Point] = []
    try:
        for stage in plan.stages:
            if stage not in plan.open_stages:
                together += [point for point in plan.points if point.stage == stage]
                continue
            scheduler.run(together)
            scheduler.wait_for_jobs()
            together = []
            if scheduler.is_stopped:
                break
            if stage in plan.searches:
                chooser.run_search(stage)
            else:
                together = plan.unfold(stage, scheduler.points, chooser.best)
        scheduler.run(together)
    except NothingFinishedError as stage:
        say(f"No run of the stage {stage} has a score, so the pipeline can't go on.")
    return chooser.winners


def _last_call(calls: list[Run], store: Store) -> Run | None:
    """The pipeline's last run, unless that has finished and one of its members must now be trained again."""
    if not calls or calls[0].record.status != "FINISHED":
        return next(iter(calls), None)
    members = [catalog.on_disk(identity) for identity in calls[0].record.members]
    usable = [run for run in members if run and run.record.recipe]
    return calls[0] if len(usable) == len(members) and not store.deleted(usable) else None


@contextmanager
def _parent(plan: Plan, key: str, last: Run | None, store: Store) -> Iterator[Run]:
    if last:
        with last.held():
            last.update(called=time.time())
            yield last
        return
    metrics = [name for each in plan.searches.values() if each.metric for name in (f"best_{each.metric}", each.metric)]
    settings = {"kind": PIPELINE, "name": plan.name, "experiment": plan.experiment, "metrics": metrics}
    described = {"name": plan.name, "experiment": plan.experiment, "stages": without_secrets(plan.stages)}
    with records.new_record(settings, store, recipe=key) as parent:
        parent.log_artifact("pipeline.yaml", as_yaml(described))
        yield parent
