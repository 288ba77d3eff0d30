"""When and how a Trainer saves its checkpoints."""

import shutil
import time
from collections.abc import Mapping
from enum import Enum
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.plugins import CheckpointIO
from lightning_utilities import apply_to_collection
from pydantic_core import to_jsonable_python

from data_modules.cache import atomic_file
from data_modules.console import say_once
from pipelines.cluster.signals import StopRequest
from pipelines.errors import RunError
from pipelines.tracking.checkpoints import CONSTANTS, before_step, constants_apart, read, write

SAVE_SECONDS = 60
VOTE_SECONDS = 0.5


class Interrupted(Exception):
    """A signal has stopped the run, and a checkpoint is saved. It spares the hooks that end an epoch."""


class Checkpointer(Callback):
    """Saves when it is due, at the end, and when any rank is asked to stop.

    Beside `path` it keeps the newest `keep` checkpoints under the names of their steps.
    """

    def __init__(self, path: Path, every: int | None, keep: int, stop: StopRequest) -> None:
        self._path = path
        self._every = every
        self._keep = keep
        self._stop = stop

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._saved_step = self._voted_step = trainer.global_step
        self._steps_between_votes = 1
        self._voted_at = time.monotonic()
        self._due_at = time.monotonic() + SAVE_SECONDS

    def between_steps(self, trainer: Trainer) -> None:
        step = trainer.global_step
        if step == self._saved_step:
            return
        stop = self._stop.made
        overdue = time.monotonic() > self._due_at
        if trainer.world_size > 1:
            stop, overdue = self._vote(trainer, stop, overdue)
        is_due = step // self._every > self._saved_step // self._every if self._every else overdue
        if stop or is_due:
            self.save(trainer)
        if stop:
            raise Interrupted

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.global_step != self._saved_step:  # a callback has stopped the run at an epoch's end
            self.save(trainer)

    def save(self, trainer: Trainer) -> None:
        began = time.monotonic()
        trainer.save_checkpoint(self._path, weights_only=False)
        if trainer.is_global_zero:
            self._keep_by_step(trainer.global_step)
        self._saved_step = trainer.global_step
        self._due_at = began + max(SAVE_SECONDS, 25 * (time.monotonic() - began))  # a large model saves less often

    def save_before_last_step(self, trainer: Trainer) -> None:
        trainer.save_checkpoint(before_step(self._path.parent, trainer.max_steps), weights_only=False)

    def _vote(self, trainer: Trainer, stop: bool, overdue: bool) -> tuple[bool, bool]:
        """A vote waits for the GPU, so the ranks hold one only about twice a second, and agree in it on the next."""
        steps = trainer.global_step - self._voted_step
        if steps < self._steps_between_votes:
            return False, False
        votes = torch.tensor([stop, overdue, time.monotonic() - self._voted_at], device=trainer.strategy.root_device)
        dist.all_reduce(votes, dist.ReduceOp.MAX)
        stops, overdues, seconds = votes.tolist()
        self._steps_between_votes = min(2 * steps, int(steps * VOTE_SECONDS / seconds))
        self._voted_step = trainer.global_step
        self._voted_at = time.monotonic()
        return bool(stops), bool(overdues)

    def _keep_by_step(self, step: int) -> None:
        if self._keep:
            named = self._path.with_name(f"step-{step:09}.ckpt")
            with self._path.open("rb") as original, atomic_file(named) as copy:  # a link would share any damage
                shutil.copyfileobj(original, copy, 2**20)
        for old in sorted(self._path.parent.glob("step-*.ckpt"), reverse=True)[self._keep :]:
            old.unlink()


class AtomicCheckpoints(CheckpointIO):
    """With `has_users_values`, it also sees that what is saved will load without unpickling code.

    The checkpoints in the run's own `folder` share one file of constants.
    """

    def __init__(self, has_users_values: bool, folder: Path | None) -> None:
        self._has_users_values = has_users_values
        self._folder = folder
        self._has_constants = False

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        path = Path(path)
        try:
            for abandoned in path.parent.glob(".*.partial"):
                abandoned.unlink()
            changing, constants = constants_apart(checkpoint) if path.parent == self._folder else (checkpoint, {})
            if constants and not self._has_constants:
                with atomic_file(path.with_name(CONSTANTS)) as file:
                    write({"state_dict": constants}, file)
                self._has_constants = True
            with atomic_file(path) as file:
                write(with_plain_values(changing) if self._has_users_values else changing, file)
        except OSError as error:
            raise RunError(f"Can't save a checkpoint in {path.parent}: {error.strerror}.") from None
        if self._has_users_values and (unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(path)):
            say_once(f"The checkpoint holds a {min(unsafe)}, so the run can't resume: save tensors and plain values.")

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        return read(Path(path))

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)


def with_plain_values(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """A path or a NumPy number saves, and then doesn't load under `weights_only`."""
    plain = dict(checkpoint)
    for key, part in checkpoint.items():
        if key.endswith("hyper_parameters"):  # a run builds from its settings, so these needn't come back whole
            plain[key] = {name: _described(value) for name, value in part.items()}
        elif key not in ("state_dict", "tercet_shape"):
            plain[key] = apply_to_collection(part, (np.generic, PurePath, Enum), _described, allow_frozen=True)
    return plain


def _described(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return value if isinstance(value, torch.Tensor) else to_jsonable_python(value, fallback=repr)
