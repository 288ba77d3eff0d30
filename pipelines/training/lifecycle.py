"""A run on this machine from its start to its status, the same for every model and for a first start or a later one."""

import json
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from data_modules.console import log, logging_to, say
from data_modules.sources import Source
from pipelines.cluster import devices, launcher
from pipelines.cluster.signals import StopRequest, stop_on_file, stop_on_signals
from pipelines.config import construction
from pipelines.config.merging import flatten, settings_of, with_chosen
from pipelines.config.schema import Config
from pipelines.errors import FAILURES, MISTAKES, RunError, UsageError
from pipelines.isolation import import_object
from pipelines.tracking.delivery import deliver_all, delivering
from pipelines.tracking.run import Result, Run, make_home
from pipelines.tracking.store import Store, may_write
from pipelines.tracking.system_metrics import sampling_the_machine
from pipelines.training import inputs, records
from pipelines.training.continuation import Continuation
from pipelines.training.reproduction import compare_with_original

if TYPE_CHECKING:
    from data_modules.base import DataModule


def prepare(config: Config, resumed: bool = False) -> tuple[Config, "DataModule"]:
    """The data, ready to train on, and the config with what preparing has settled, such as the Hub's commit.

    It also meets every fault that can be met before a run exists.
    """
    from pipelines.training.fit import total_steps

    sources: dict[str, Source] = {}

    def prepared(config: Config) -> "DataModule":
        make_home()
        data = construction.new_data(config)
        data.sources = sources  # listed and hashed once
        data.prepare_data()
        return data

    construction.new_callbacks(config)
    if config.open_keys:
        config = import_object(str(config.traits.chooser))(config, prepared)
        devices.check_share(config)
    config.model.fetch()
    data = prepared(config)
    if reason := config.model.refuses(data.shape):
        raise UsageError(reason)
    total_steps(config, data)
    _ = data.notices
    if config.init or construction.code_named(config, callbacks=False):
        model = inputs.new_model(config, data)
        if config.init and not resumed and not construction.builds_layers_late(model):
            inputs.take_first_weights(config, data, model)
    else:
        inputs.arguments(config)
    return config.changed("data", **data.settled), data


def show(data: "DataModule") -> None:
    for line in [*data.overview, *data.notices]:
        say(line)


def execute(
    config: Config,
    run: Run | None = None,
    *,
    reproduces: Run | None = None,
    extends: Run | None = None,
    leaves_its_pipeline: bool = False,
) -> Result | None:
    """Trains a new run, or takes `run` further. Of several nodes or ranks, only the leader has a result."""
    store = Store.of(run.record) if run else Store.for_new_run(extends)
    creates = run is None and devices.leads(config)
    if creates and not store.is_file:  # before PyTorch's slow import
        store.check(config.experiment)
    if run and run.record.provenance:  # what its first start chose stays
        config = with_chosen(config, flatten(run.record.config))
    open_keys = sorted(config.open_keys)
    config = devices.for_this_machine(config)
    if creates and store.is_file and may_write(store, config):
        store.check(config.experiment)

    from pipelines.training.fit import total_steps

    with ExitStack() as stack:
        if run and devices.leads(config):
            stack.enter_context(run.held())
        if run and run.record.status == "FINISHED":  # another command, or the job's last start, got there first
            return run.result() if devices.leads(config) else None
        # A job that is warned while it prepares its data must still requeue.
        early_stop = stack.enter_context(stop_on_signals()) if config.cluster else None
        continuation = Continuation.find(config, run, extends)
        checkpoint = continuation.checkpoint if continuation else None
        config, data = prepare(config, resumed=checkpoint is not None)
        steps = total_steps(config, data)
        now = records.describe(config, data, continuation)
        if continuation:
            continuation.check(config, data, now, steps)
        stop = early_stop or stack.enter_context(stop_on_signals())
        if not devices.leads(config):
            _fit_on_this_node(config, data, stop, None, checkpoint)
            return None

        # Nothing is refused from here on, and nothing was changed up to here.
        run = run or stack.enter_context(records.new_run(config, store, reproduces, extends))
        stack.enter_context(logging_to(run.log_file))
        stack.enter_context(stop_on_file(run.stop_file, stop))
        show(data)
        trainer = config.trainer
        say(f"Run {run.id} ({config.name}): {trainer.ranks} x {trainer.accelerator}, {trainer.precision}")
        if may_write(store, config):
            stack.enter_context(delivering(run, store, stop))
        with _tracking_status(run):
            if leaves_its_pipeline:
                run.update(recipe=None)
            if continuation:
                continuation.record(run, config, now, steps)
            _record_choices(run, config, open_keys)
            records.record_start(run, config, data, now, steps)
            with sampling_the_machine(run, config.trainer.accelerator == "cuda"):
                finished = _fit_on_this_node(config, data, stop, run, checkpoint)
            _conclude(run, config, data, finished)
    if finished and may_write(store, config):
        deliver_all(store, quietly=True)
    return run.result()


def _record_choices(run: Run, config: Config, keys: list[str]) -> None:
    settings = settings_of(config)
    if chosen := " ".join(f"{key}={settings[key]}" for key in keys if settings[key] is not None):
        say(f"Chosen: {chosen}")
        run.log_tags({"tercet.chosen": chosen})


def _fit_on_this_node(
    config: Config, data: "DataModule", stop: StopRequest, run: Run | None, checkpoint: Path | None
) -> bool:
    from pipelines.training.fit import fit

    local = config.trainer.devices or 1
    if local == 1 or devices.launched_as_rank():
        return fit(config, data, stop, run, checkpoint)
    arguments = {
        "settings": config.model_dump(mode="json"),
        "sources": {split: asdict(source) for split, source in data.sources.items()},
        "checkpoint": str(checkpoint) if checkpoint else None,
        "run": None,
    }
    leader = arguments | {"run": str(run.folder) if run else None}
    each = [leader, *[arguments] * (local - 1)]
    return launcher.run_ranks("pipelines.training.fit:fit_as_rank", each, config.trainer.num_nodes, stop)


def _conclude(run: Run, config: Config, data: "DataModule", finished: bool) -> None:
    if finished and config.traits.served:
        from pipelines.training import mlflow_model

        mlflow_model.log_model(run, config, data.shape)
    if finished and run.record.reproduces:
        compare_with_original(run)
    status = "FINISHED" if finished else "KILLED"
    log(f"Run {run.id} is {status} at step {run.result().steps}.")
    run.log_artifact("run.json", json.dumps(asdict(run.record) | {"status": status}, indent=2))
    if finished:
        run.finish()
    else:
        run.set_status(status)


@contextmanager
def recording_failure(run: Run | None) -> Iterator[None]:
    """For a run that already exists, and so must say why it never started."""
    try:
        yield
    except Exception as error:
        if run and run.record.status not in ("FAILED", "FINISHED"):
            run.log_tags({"tercet.error": error})
            run.set_status("FAILED")
        raise


@contextmanager
def _tracking_status(run: Run) -> Iterator[None]:
    try:
        run.set_status("RUNNING")
        yield
    except BaseException as error:
        if run.record.status == "FINISHED":
            raise
        log(str(error) if isinstance(error, MISTAKES + FAILURES) else traceback.format_exc())
        with suppress(OSError):  # the disk may be what failed
            run.log_tags({"tercet.error": str(error)[-2000:] or type(error).__name__})
            # Lightning turns a second Ctrl-C into SystemExit.
            run.set_status("FAILED" if isinstance(error, Exception) else "KILLED")
        if isinstance(error, FAILURES):
            kept = (
                f"The last good checkpoint is {run.checkpoint}." if run.checkpoint.exists() else "It has no checkpoint."
            )
            raise RunError(f"Run {run.id} failed: {str(error).rstrip('.')}.\n{kept}") from error
        raise
