"""What happens between steps: timing, pictures, progress, and a check of the ranks' start."""

import math
import re
import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

from lightning import Callback, LightningModule, Trainer
from rich import progress
from torch import Tensor
from torch.utils._pytree import tree_leaves

from data_modules.base import DataModule
from data_modules.console import console, log, say
from lit_modules.base import Model
from lit_modules.settings import DivergedError
from pipelines.errors import UsageError
from pipelines.tracking import checkpoints
from pipelines.tracking.run import Run
from pipelines.training.loop import is_last_step

BAR_WIDTH = 14
LOG_SECONDS = 15


class Clock(Callback):
    """Counts the time spent training, over all of a run's starts, and logs the speed."""

    def __init__(self, unit: str, per_step: float, log_every: int) -> None:
        self._metric = f"train/{unit}_per_second"
        self._per_step = per_step
        self._log_every = log_every
        self._earlier = 0.0
        self._started: float | None = None

    @property
    def seconds(self) -> float:
        return self._earlier + (time.perf_counter() - self._started if self._started else 0.0)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._started = time.perf_counter()
        self._logged_step = trainer.global_step
        self._logged_at = self.seconds

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        step = trainer.global_step
        if step % self._log_every == 0 or is_last_step(trainer):  # when the curves have just waited for the GPU
            speed = (step - self._logged_step) * self._per_step / (self.seconds - self._logged_at)
            self._logged_step = step
            self._logged_at = self.seconds
            for logger in trainer.loggers:
                logger.log_metrics({self._metric: speed}, step)

    def on_train_end(self, *_: Any) -> None:
        self._earlier = self.seconds
        self._started = None

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._earlier = state_dict["seconds"]


class PicturesAndSnapshots(Callback):
    """Of one of Tercet's models, at the steps at which it is validated."""

    def __init__(self, run: Run, every: int, snapshots: int) -> None:
        self._run = run
        self._every = every
        self._snapshots = snapshots

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        step = trainer.global_step
        last = is_last_step(trainer)
        if step % self._every and not last:
            return
        if not last:
            log_pictures(self._run, module, step)
        if self._snapshots and (state := module.snapshot()):
            checkpoints.keep_snapshot(self._run, state, step, self._snapshots)


def log_pictures(run: Run, model: Model, step: int, newest: bool = False, final: bool = False) -> None:
    """In a folder over time and, if they are the `newest`, beside it."""
    for name, picture in model.pictures(final).items():
        paths = [f"{name}/step-{step:07}.png"]
        if newest:
            paths.append(f"{name}.png")
        for path in paths:
            with run.artifact(path) as file:
                picture.save(file, "PNG", compress_level=1)


class Progress(Callback):
    """A bar in a terminal, and a line every so often in a log."""

    def __init__(self) -> None:
        self._bar = progress.Progress(
            progress.BarColumn(bar_width=BAR_WIDTH),
            progress.TextColumn("{task.description}", markup=False),
            console=console,
            refresh_per_second=2,
            redirect_stdout=False,
            disable=not console.is_terminal,
        )

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        by_epochs = trainer.num_training_batches * (trainer.max_epochs or 0)
        total = trainer.max_steps if trainer.max_steps > 0 else by_epochs
        self._total = int(total) if math.isfinite(total) else None
        self._task = self._bar.add_task("", total=self._total, completed=trainer.global_step)
        self._drawn_at = self._logged_at = self._began_at = time.monotonic()
        self._first_step = trainer.global_step
        self._bar.start()

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if time.monotonic() - self._drawn_at > 0.25 and not is_last_step(trainer):
            self._show(trainer, in_the_log=time.monotonic() - self._logged_at > LOG_SECONDS)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._show(trainer, in_the_log=True)
        self.on_exception()

    def on_exception(self, *_: Any) -> None:
        if console.is_terminal:
            self._bar.stop()

    def _show(self, trainer: Trainer, in_the_log: bool) -> None:
        self._drawn_at = time.monotonic()
        if not (in_the_log or console.is_terminal):
            return
        metrics = trainer.progress_bar_metrics or trainer.callback_metrics
        parts = [f"Step {trainer.global_step}/{self._total or '?'}{self._time_left(trainer.global_step)}"]
        parts += [f"{name.removeprefix('train/')} {value:.3f}" for name, value in list(metrics.items())[:8]]
        if in_the_log:
            self._logged_at = self._drawn_at
            (log if console.is_terminal else say)("  ".join(parts))
        while len("  ".join(parts)) >= console.width - BAR_WIDTH and len(parts) > 1:
            parts.pop()
        self._bar.update(self._task, completed=trainer.global_step, description="  ".join(parts))

    def _time_left(self, step: int) -> str:
        if not self._total or not self._first_step < step < self._total:
            return ""
        seconds = (self._total - step) * (time.monotonic() - self._began_at) / (step - self._first_step)
        return f", {timedelta(seconds=round(seconds))} left"


class Pace(Callback):
    """Ends a run that falls behind `trainer.stop_unless`."""

    def __init__(self, condition: str, run: Run | None) -> None:
        self._metric, relation, bars = re.split(" ([<>])= ", condition)
        self._sign = 1 if relation == ">" else -1
        self._bars = [self._sign * float(bar) for bar in bars.split()]
        self._scores: list[float] = []
        self._run = run

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        trainer.should_stop |= self._is_behind  # a run may have died between its last step and its results

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if self._metric in trainer.callback_metrics:
            self._scores.append(self._sign * float(trainer.callback_metrics[self._metric]))
        if trainer.strategy.reduce_boolean_decision(self._is_behind, all=False) and not is_last_step(trainer):
            trainer.should_stop = True
            if self._run:
                say(f"Its {self._metric} is behind that of the earlier trials.")
                self._run.log_tags({"tercet.hopeless": "true"})

    @property
    def _is_behind(self) -> bool:
        return 0 < len(self._scores) <= len(self._bars) and max(self._scores) < self._bars[len(self._scores) - 1]

    def state_dict(self) -> dict[str, Any]:
        return {"scores": self._scores}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._scores = state_dict["scores"]


class AfterSetup(Callback):
    """Acts once, when the module's `setup` and `configure_model` have built its layers."""

    def __init__(self, action: Callable[[], object]) -> None:
        self._action: Callable[[], object] | None = action

    def on_fit_start(self, *_: Any) -> None:
        self._act()

    def on_validation_start(self, *_: Any) -> None:
        self._act()

    def on_test_start(self, *_: Any) -> None:
        self._act()

    def teardown(self, *_: Any, **__: Any) -> None:  # where there was no data, and so no start
        self._act()

    def _act(self) -> None:
        action = self._action
        self._action = None
        if action:
            action()


def keeping_weights(module: LightningModule) -> AfterSetup:
    """For scoring a trained module, whose `setup` may build its layers anew."""
    return AfterSetup(partial(module.load_state_dict, module.state_dict()))


class SameStart(Callback):
    """Nodes with their own copies of the data, or of the run's folder, must not drift apart unnoticed."""

    def __init__(self, fingerprint: str) -> None:
        self._fingerprint = fingerprint

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        strategy = trainer.strategy
        weights = trainer.global_step, checkpoints.weights_sha256(module.state_dict())
        for part, own in {"data": self._fingerprint, "weights": str(weights)}.items():
            if not strategy.reduce_boolean_decision(strategy.broadcast(own) == own):
                raise UsageError(f"The ranks start with different {part}: give all nodes the same files and settings.")


class SameData(Callback):
    """No checkpoint may hold steps on files that have changed since the run recorded them."""

    def __init__(self, data: DataModule) -> None:
        self._data = data

    def on_save_checkpoint(self, *_: Any) -> None:
        self._data.require_unchanged()


class FiniteAnswers(Callback):
    """Watches a user's `forward` in validation and testing, where an accuracy would hide that it answers NaN."""

    def __init__(self) -> None:
        self._has_nan: Tensor | bool = False  # in the latest pass

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._has_nan = False
        self._hook = module.register_forward_hook(lambda _, __, output: self._look_at(output))

    def on_validation_end(self, *_: Any) -> None:
        self._hook.remove()

    def on_test_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.on_validation_start(trainer, module)

    def on_test_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.on_validation_end()
        self.on_train_end(trainer, module)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        if self._has_nan:
            raise DivergedError(f"the module's answers are no longer finite by step {trainer.global_step}")

    def _look_at(self, output: Any) -> None:
        for tensor in tree_leaves(output):
            if isinstance(tensor, Tensor):
                self._has_nan = tensor.isnan().any() | self._has_nan
