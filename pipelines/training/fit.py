"""One rank's part in a run: build, train from the newest checkpoint, test, and on rank 0 store the outcome."""

import json
import math
import sys
from contextlib import ExitStack, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any, cast

import lightning
import torch
import torch.distributed as dist
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from lightning.pytorch.utilities.model_helpers import is_overridden

from data_modules.base import DataModule, as_one_batch
from data_modules.console import logging_to, say
from data_modules.loaders import share_of
from data_modules.paths import Split
from data_modules.sources import Source
from lit_modules.base import Model
from lit_modules.seeds import seeded_everywhere
from lit_modules.settings import DivergedError
from pipelines.cluster import devices, network
from pipelines.cluster.signals import StopRequest
from pipelines.cluster.strategy import WholeValidation
from pipelines.config import construction
from pipelines.config.custom_data import CustomData
from pipelines.config.kinds import is_import_path
from pipelines.config.merging import load_config
from pipelines.config.schema import Config
from pipelines.errors import UsageError
from pipelines.isolation import import_object
from pipelines.tracking import checkpoints
from pipelines.tracking.run import Run
from pipelines.training import exactness, inputs
from pipelines.training.callbacks import (
    AfterSetup,
    Clock,
    FiniteAnswers,
    Pace,
    PicturesAndSnapshots,
    Progress,
    SameData,
    SameStart,
    keeping_weights,
    log_pictures,
)
from pipelines.training.checkpointing import Checkpointer, Interrupted, with_plain_values
from pipelines.training.loop import StepLoop
from pipelines.training.trainer import JournalLogger, new_trainer, process_set_up


def fit(config: Config, data: DataModule, stop: StopRequest, run: Run | None, checkpoint: Path | None) -> bool:
    """Whether the run reached its end. Only rank 0 gets the `run`; all get the `checkpoint` to start from."""
    with ExitStack() as stack:
        stack.enter_context(process_set_up(config))
        stack.enter_context(redirect_stdout(sys.stderr))  # a user's code may print, and stdout is for results
        if run:
            stack.enter_context(logging_to(run.log_file))
        on_gpu = config.trainer.accelerator == "cuda"
        if on_gpu:
            torch.cuda.set_device(devices.local_rank())
        if config.trainer.ranks > 1:
            backend = config.trainer.backend or ("nccl" if on_gpu else "gloo")
            stack.enter_context(network.process_group(backend, config.trainer.num_nodes))
        stack.enter_context(seeded_everywhere(config.seed, "run"))

        model = inputs.new_model(config, data)
        clock = _clock(config, data, model)
        trainer = _trainer(config, data, model, clock, stop, run)
        if config.init and not checkpoint:
            first_weights = partial(inputs.take_first_weights, config, data, model)
            if construction.builds_layers_late(model):
                trainer.callbacks.insert(0, AfterSetup(first_weights))  # type: ignore[attr-defined]
            else:
                first_weights()
        try:
            trainer.fit(model, datamodule=data.for_trainer, ckpt_path=checkpoint, weights_only=True)
            finished = True
        except Interrupted:
            finished = False
        except MisconfigurationException as error:
            raise UsageError(str(error)) from error
        if run and finished and trainer.should_stop:
            say(f"Stopped early at step {trainer.global_step}.")
        if run and isinstance(model, Model):
            log_pictures(run, model, trainer.global_step, newest=True, final=finished)
        scores = _test(trainer, model, data) if finished else {}
        if run:
            metrics = run.last_metrics(trainer.global_step) | scores
            if finished:
                _require_sound_result(model, data, metrics)
            _store_outcome(run, config, model, data, finished, clock.seconds, metrics)
        trainer.strategy.barrier()
    return finished


def fit_as_rank(
    stop: StopRequest, settings: dict[str, Any], sources: dict[str, Any], run: str | None, checkpoint: str | None
) -> bool:
    """`fit`, from what the launcher can pass on."""
    config = load_config(settings)
    data = construction.new_data(config)
    for name, source in sources.items():  # listed, hashed or fetched once, and not once a rank
        data.sources[name] = Source(**source | {"split": Split(**source["split"])})
    return fit(config, data, stop, Run(Path(run)) if run else None, Path(checkpoint) if checkpoint else None)


def total_steps(config: Config, data: DataModule) -> int | None:
    """None where only a user's own loader knows."""
    steps = config.trainer.max_steps
    epochs = config.trainer.max_epochs
    if not epochs or isinstance(data, CustomData):
        return steps
    by_epochs = epochs * data.steps_in(1) if is_import_path(config.kind) else data.steps_in(epochs)
    return min(steps or by_epochs, by_epochs)


def _clock(config: Config, data: DataModule, model: LightningModule) -> Clock:
    if isinstance(data, CustomData):
        return Clock("steps", 1, config.trainer.log_every)
    unit = model.unit if isinstance(model, Model) else data.settings.unit
    return Clock(unit, data.examples_a_step, config.trainer.log_every)


def _trainer(
    config: Config, data: DataModule, model: LightningModule, clock: Clock, stop: StopRequest, run: Run | None
) -> Trainer:
    settings = config.trainer
    is_tercets = isinstance(model, Model)
    steps = total_steps(config, data)
    validate_every = settings.eval_every
    if steps and not isinstance(data, CustomData) and (is_tercets or not data.count):
        validate_every = validate_every or data.validation_interval(steps)
    data.endless = is_tercets and not settings.callbacks  # which may wait for the ends of epochs
    if isinstance(model, Model) and (settings.capture is not None or is_import_path(config.kind)):
        model.capture = bool(settings.capture)

    path = run.checkpoint if run else Path()
    checkpointer = Checkpointer(path, settings.checkpoint_every, settings.keep_checkpoints, stop)
    callbacks: list[Callback] = [clock, *_for_users_code(config, data, run), checkpointer]
    if settings.stop_unless:
        callbacks.append(Pace(settings.stop_unless, run))
    if settings.ranks > 1:
        callbacks.append(SameStart(data.fingerprint))
    if run and is_tercets and validate_every:
        callbacks.append(PicturesAndSnapshots(run, validate_every, settings.keep_snapshots))
    if run:
        callbacks += [SameData(data), Progress()]

    max_steps, max_epochs = _limits(config, data, is_tercets)
    trainer = new_trainer(config, run, callbacks, max_steps, max_epochs, _weight_of_this_rank(config, data))
    trainer.fit_loop.epoch_loop = StepLoop(trainer, validate_every, checkpointer, not config.model.has_schedule)
    return trainer


def _limits(config: Config, data: DataModule, is_tercets: bool) -> tuple[int, int]:
    """The Trainer's max_steps and max_epochs, where -1 is no limit. Schedulers and callbacks may read either."""
    steps = total_steps(config, data)
    epochs = config.trainer.max_epochs
    if steps and data.count:
        epochs = None if data.endless else math.ceil(steps / data.steps_in(1))
    if not is_tercets and not config.trainer.max_steps:
        steps = None  # so that a callback can add an epoch, as StochasticWeightAveraging does
    return steps or -1, epochs or -1


def _for_users_code(config: Config, data: DataModule, run: Run | None) -> list[Callback]:
    """The user's callbacks, between those that make their code repeat and resume."""
    if not construction.code_named(config):
        return []
    own = construction.new_callbacks(config)
    for callback in own:
        if run and isinstance(callback, ModelCheckpoint) and not callback.dirpath:
            callback.dirpath = str(run.checkpoint.parent / "callback")
    callbacks = [exactness.Seeding(config.seed), *own]
    if is_import_path(config.kind):
        callbacks = [WholeValidation(), FiniteAnswers(), *callbacks, exactness.PlainModuleState(data.shape)]
    if run:
        callbacks.append(exactness.UnsavedState(run, own))
    return callbacks


def _weight_of_this_rank(config: Config, data: DataModule) -> float:
    ranks = config.trainer.ranks
    if ranks == 1 or isinstance(data, CustomData):
        return 1
    share = share_of(data.settings.batch_size, dist.get_rank(), ranks)
    return (share.stop - share.start) * ranks / data.settings.batch_size


def _test(trainer: Trainer, model: LightningModule, data: DataModule) -> dict[str, float]:
    if isinstance(model, Model) and not isinstance(data, CustomData):
        if data.final_benchmarks:
            trainer.test(model, as_one_batch(data.final_benchmarks), verbose=False)
    elif is_overridden("test_step", model) and is_overridden("test_dataloader", data.for_trainer):
        trainer.callbacks.insert(0, keeping_weights(model))  # type: ignore[attr-defined]
        trainer.test(model, datamodule=data.for_trainer, verbose=False)
    return cast(JournalLogger, trainer.logger).final_scores


def _require_sound_result(model: LightningModule, data: DataModule, metrics: dict[str, float]) -> None:
    data.require_unchanged()
    if isinstance(model, Model):
        model.require_finite_answers()
    for name, value in metrics.items():
        if "loss" in name and not math.isfinite(value):  # another score may well be undefined
            raise DivergedError(f"{name} is no longer finite by step {model.global_step}")


def _store_outcome(
    run: Run, config: Config, model: Any, data: DataModule, finished: bool, seconds: float, metrics: dict[str, float]
) -> None:
    if finished and config.traits.artifacts:
        import_object(config.traits.artifacts)(run, model.cpu(), data)
    summary = data.summary()
    outcome = {
        "steps": model.global_step,
        "train_seconds": round(seconds, 3),
        "weights_sha256": checkpoints.weights_sha256(
            model.last_weights() if isinstance(model, Model) else model.state_dict()
        ),
        "data": summary.examples,
        "metrics": metrics,
    }
    run.log_tags({"tercet.examples": summary.examples["train"], "tercet.skipped": len(summary.skipped)})
    run.log_tags({f"tercet.{name}": number for name, number in summary.counts.items()})
    if summary.skipped:
        say("The artifact skipped.json names the examples that were skipped.")
        run.log_artifact("skipped.json", json.dumps(summary.skipped, indent=2))
    if finished:
        _store_weights(run, config, model, data)
        run.log_tags({"tercet.weights_sha256": outcome["weights_sha256"]})
        outcome["model_uri"] = f"runs:/{run.id}/model"
    run.update(outcome=outcome)


def _store_weights(run: Run, config: Config, model: LightningModule, data: DataModule) -> None:
    weights = {
        "state_dict": model.final_state() if isinstance(model, Model) else model.state_dict(),
        "hyper_parameters": dict(model.hparams),
        "pytorch-lightning_version": lightning.__version__,
    }
    if is_import_path(config.kind):
        if not isinstance(model, Model):  # whose own hooks may add to it
            weights = model.trainer._checkpoint_connector.dump_checkpoint(weights_only=True)
        weights = with_plain_values(weights | {"tercet_shape": data.shape})
    with run.artifact(checkpoints.WEIGHTS) as file:
        checkpoints.write(weights, file)
    checkpoints.share_constants(run)
