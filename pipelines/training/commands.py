"""The ways to start a run. Each takes the layers of `load_config`: presets, files, `key=value` or mappings."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from data_modules.cache import cache_root, home
from data_modules.console import say
from pipelines.cluster import devices, slurm
from pipelines.config import construction, roles, user_code
from pipelines.config.merging import (
    LIMITS,
    Layer,
    changes,
    flatten,
    load_config,
    merge_layers,
    recorded_config,
)
from pipelines.config.schema import Config
from pipelines.errors import UsageError
from pipelines.tracking import catalog, checkpoints
from pipelines.tracking.delivery import note_if_dead
from pipelines.tracking.run import BOOKMARK, Result, Run, make_home
from pipelines.tracking.store import Store
from pipelines.tracking.trust import require_trust
from pipelines.training import continuation, inputs, lifecycle, records, submission


def train(*layers: Layer) -> Result | None:
    """Trains a new run, or submits it if the settings name a cluster. Under torchrun, only rank 0 has a result."""
    return _start(_new_config(layers))


def resume(run: str | Path, *overrides: Layer) -> Result | None:
    """Continues a stopped run from its newest checkpoint. A finished one never changes: a new run extends it."""
    found = catalog.find(run, to_resume=True)
    if devices.leads(recorded_config(found.record.config, *overrides)) and not found.outside:
        note_if_dead(found)
        if found.record.status != "FINISHED" and catalog.is_alive(found):
            queued = ", or queued" if found.record.job else ""
            raise UsageError(f"Run {found.id} is still alive{queued}: stop it first, or wait.")
    with user_code.falling_back_on(found.source if found.is_own else None):
        config, changed = _continued(found, overrides)
        found.require_record()
        if "init" in changed:
            raise UsageError(f"Run {found.id} has started already, so init can't change: start a new run.")
        if _was_extended_in_place(found):
            return _start(config, extends=found)
        if found.record.status != "FINISHED":
            return _resume(found, config, changed)
        if changed & (LIMITS | roles.keys_with(config, "patience")):
            config = _patient_enough(found, config, changed).changed("trainer", stop_unless=None)
            continuation.require_more_steps(found, config.trainer.max_steps)  # before any job is queued
            return _start(config, extends=found)
        return _result_as_it_is(found, config, changed)


def reproduce(run: str | Path, *overrides: Layer) -> Result | None:
    """Trains again from a run's record. The result's `identical` and `differences` say how the two compare."""
    original = catalog.find(run)
    if original.record.status != "FINISHED":
        raise UsageError(f"Run {original.id} hasn't finished, so it has no weights to compare with: resume it first.")
    original.require_record()
    with user_code.falling_back_on(original.source if original.is_own else None):
        config, changed = _continued(original, overrides)
        if "name" not in changed:
            config = config.with_value("name", f"{config.name}-reproduced"[-250:])
        return _start(inputs.with_init_located(config), reproduces=original)


def prepare(*layers: Layer) -> dict[str, Any]:
    """Fetches and caches the data, without touching a GPU."""
    _, data = lifecycle.prepare(_new_config(layers))
    lifecycle.show(data)
    records.save_preview(data, cache_root() / "previews" / f"{data.fingerprint[:12]}.png")
    return {"data": data.summary().examples, "fingerprint": data.fingerprint, **data.facts()}


def job_script(*layers: Layer) -> str:
    """What `train` would submit."""
    config = _new_config(layers)
    if not config.cluster:
        raise UsageError("A dry run shows a cluster's job script: add cluster/slurm (CLUSTER=slurm).")
    return slurm.script(devices.for_cluster(config), home() / "RUN_ID", "job")


def _new_config(layers: Sequence[Layer]) -> Config:
    config = load_config(*layers)
    config = config.with_value("name", config.name or config.kind.rpartition(":")[2])
    return inputs.with_init_located(inputs.located(config.located()))


def _start(config: Config, reproduces: Run | None = None, extends: Run | None = None) -> Result | None:
    if not config.cluster:
        return lifecycle.execute(config, reproduces=reproduces, extends=extends)
    config = devices.for_cluster(config)
    store = Store.for_new_run(extends)
    construction.check_code(config)
    slurm.check(config)
    if not (store.is_file and slurm.in_a_job()):
        store.check(config.experiment)
    with records.new_run(config, store, reproduces, extends) as run:
        submission.submit(config, run)
    return run.result()


def _resume(run: Run, config: Config, changed: set[str]) -> Result | None:
    if run.record.outcome and not checkpoints.newest(run):
        raise UsageError(f"{run.checkpoint} is gone, so the run can't go on: restore it, or start a new run.")
    _refuse_if_finished_elsewhere(run)
    if run.outside:
        run = _copy_into_home(run)
    leaves_its_pipeline = bool(changed - roles.keys_with(config, "incidental", "input"))
    if not config.cluster:
        return lifecycle.execute(config, run, leaves_its_pipeline=leaves_its_pipeline)
    config = devices.for_cluster(config)
    slurm.check(config)
    with run.held():
        submission.submit(config, run)
        if leaves_its_pipeline:
            run.update(recipe=None)
    return run.result()


def _was_extended_in_place(run: Run) -> bool:
    """As version 1 records were. One that broke off still has its earlier model, which may be registered."""
    if run.record.status == "FINISHED":
        return False
    statuses = [event["status"] for event in run.statuses()]
    return "FINISHED" in statuses and "RUNNING" in statuses[statuses.index("FINISHED") :]


def _refuse_if_finished_elsewhere(run: Run) -> None:
    """Two copies of a run's folder share one run on a server."""
    store = Store.of(run.record)
    info = None
    if not store.is_file:
        with suppress(Exception):  # a run goes on while its server is down
            info = store.info(run.id)
    if info and info.status == "FINISHED":
        raise UsageError(
            f"Run {run.id} has finished from another copy of its folder: use that one, or start a new run."
        )


def _patient_enough(run: Run, config: Config, changed: set[str]) -> Config:
    """A run that stopped early would stop at the same step again, whatever its limit."""
    for key in roles.keys_with(config, "patience"):
        before = flatten(run.record.config)[key]
        if key in changed and not continuation.is_as_patient(config.get(key), before):
            raise UsageError(f"Run {run.id} has finished with {key}={before}: only a higher one, or 0, extends it.")
        if key not in changed and before and continuation.stopped_early(run):
            say(f"Run {run.id} stopped early, so this one has {key}=0.")
            config = config.with_value(key, 0)
    return config


def _result_as_it_is(run: Run, config: Config, changed: set[str]) -> Result:
    """Of a finished run that isn't to be extended, unless it would pass for a result on other data."""
    if scoring := sorted((changed & roles.keys_with(config, "scoring", "reading")) - {"data.train"}):
        command = f"tercet evaluate {run.id} {scoring[0]}={config.get(scoring[0])}"
        raise UsageError(f"Run {run.id} has finished, and its result stays. For another score: {command}")
    if unused := sorted(changed & {"name", "experiment", "upload_source"}):
        raise UsageError(f"Run {run.id} has finished, so {unused[0]} can't change.")
    fingerprints = inputs.fingerprints(config.with_value("init", None))
    fingerprints["fingerprint"] = construction.new_data(config).fingerprint
    continuation.require_same_inputs(run, config, fingerprints)
    say(f"Run {run.id} has finished; a higher trainer.max_steps extends it, as a new run.")
    return run.result()


def _copy_into_home(run: Run) -> Run:
    """A run's folder belongs to one home, whose store has read its journal up to some point."""
    folder = make_home() / run.id
    if not run.id.isalnum() or folder.exists():
        raise UsageError(f"This TERCET_HOME has a run {run.id} already: resume that one by its id.")
    say(f"Copying the run into {home()}, where it goes on.")
    shutil.copytree(run.folder, folder, ignore=shutil.ignore_patterns(BOOKMARK, "*.lock", "code", "source*"))
    copy = Run(folder)
    copy.update(job=None)
    return copy


def _continued(run: Run, overrides: Sequence[Layer]) -> tuple[Config, set[str]]:
    """The run's settings with the overrides, and the keys that those change."""
    recorded: list[Layer] = [run.record.config]
    require_trust(run, construction.code_named(recorded_config(*recorded)).values())
    cluster = run.record.config.get("cluster")
    if cluster and not run.is_own and (cluster["setup"] or cluster["options"]):
        say("Leaving out the run's cluster.setup and cluster.options, which are another site's commands.")
        recorded.append({"cluster.setup": [], "cluster.options": []})

    if not run.is_own:
        recorded.append({"upload_source": False})  # only this user can ask for that

    config = load_config(*recorded, *overrides)
    changed = changes(load_config(*recorded), config)
    resumable = roles.keys_with(config, "resumable")
    if run.record.status == "FINISHED":
        resumable = resumable | {"name", "experiment"}
    for key, (old, new) in changed.items():
        if key not in resumable:
            raise UsageError(f"{key}={new} would make it another experiment (it has {old}): start a new run.")

    # What was settled for the earlier devices is settled again for new ones.
    stale = []
    if "trainer.accelerator" in changed:
        stale = ["precision", "threads", "devices"]
    elif "trainer.devices" in changed:
        stale = ["threads"]
    given = merge_layers(overrides)
    config = config.changed("trainer", **{name: None for name in stale if f"trainer.{name}" not in given})
    return inputs.located(config.located()), set(changed)
