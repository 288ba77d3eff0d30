"""Lightning's Trainer, as a run needs it."""

import ctypes
import logging
import os
import platform
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ModelSummary, ProgressBar
from lightning.pytorch.loggers import Logger

from data_modules.cache import cache_root
from data_modules.console import say_once
from lit_modules.kernels import use_stock_kernels, without_tf32
from pipelines.cluster.strategy import RankEnvironment, RunningRanks
from pipelines.config import construction
from pipelines.config.schema import Config
from pipelines.tracking.run import Run
from pipelines.training.checkpointing import AtomicCheckpoints

# Lightning's advice to those who set up a Trainer themselves.
_IDLE_WARNINGS = (
    ".*LeafSpec",
    "The `srun` command is available",
    "GPU available but not used",
    ".*in eval mode",
    "The number of training batches",
    "Total length of `HeldOutLoader`",
    ".*but have no `val_dataloader`",
    "You passed in a `val_dataloader` but have no",
    "It is recommended to use `self.log",  # every rank validates on all examples
    "You're resuming from a checkpoint that ended before",
    "find_unused_parameters=True",
    r"(?s).*callbacks used to create the checkpoint.*\['Pace'\]",  # an extension keeps no pace
)


class JournalLogger(Logger):
    """On the ranks that have no `run` it drops all."""

    name, version = "tercet", None

    def __init__(self, run: Run | None) -> None:
        self._run = run
        self.trainer: Trainer | None = None
        self.final_scores: dict[str, float] = {}  # which the journal gets only if the run finishes

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """At the number of batches taken, where Lightning's `step` is one less. MLflow refuses some characters."""
        if self._run and self.trainer:
            safe = {re.sub(r"[^\w./ -]|^/|/$|\.\.|//", "_", name): value for name, value in metrics.items()}
            safe.pop("epoch", None)
            if self.trainer.state.fn == "test":
                self.final_scores |= safe
            else:
                self._run.log_metrics(safe, self.trainer.global_step)

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        """The run logs its whole config."""


def new_trainer(
    config: Config, run: Run | None, callbacks: list[Callback], max_steps: int, max_epochs: int, weight: float = 1
) -> Trainer:
    """A limit of -1 is none. `weight` is this rank's share of the batch, as a multiple of an even one."""
    settings = config.trainer
    distributed = settings.ranks > 1
    logger = JournalLogger(run)
    checkpoints = AtomicCheckpoints(bool(construction.code_named(config)), run.checkpoint.parent if run else None)
    trainer = Trainer(
        accelerator=settings.accelerator or "cpu",
        devices=settings.devices or 1,
        num_nodes=settings.num_nodes,
        strategy=RunningRanks(weight) if distributed else "auto",
        precision=settings.precision,
        plugins=[RankEnvironment(distributed), checkpoints],
        # Under SLURM, Lightning would resume from any hpc_ckpt_* file in the working folder.
        default_root_dir=cache_root() / "empty",
        max_steps=max_steps,
        max_epochs=max_epochs,
        log_every_n_steps=settings.log_every,
        logger=logger,
        callbacks=callbacks,
        enable_checkpointing=any(isinstance(each, Checkpoint) for each in callbacks),
        enable_progress_bar=any(isinstance(each, ProgressBar) for each in callbacks),
        enable_model_summary=any(isinstance(each, ModelSummary) for each in callbacks),
        num_sanity_val_steps=0,
        inference_mode=False,
    )
    logger.trainer = trainer
    # Lightning's SIGTERM handling hangs when all ranks get the signal.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    trainer._data_connector.prepare_data = partial(_prepare_module, trainer)  # type: ignore[method-assign]
    # Every rank validates on all of a user's examples, so that each counts once and all ranks reach one verdict.
    needs_sampler = trainer._data_connector._requires_distributed_sampler
    trainer._data_connector._requires_distributed_sampler = lambda dataloader: (  # type: ignore[method-assign]
        trainer.training and needs_sampler(dataloader)
    )
    return trainer


def _prepare_module(trainer: Trainer) -> None:
    """The data is prepared already. Lightning would wait in a gloo group, which nodes that use NCCL may not form."""
    if trainer.local_rank == 0:
        trainer.lightning_module.prepare_data()
    trainer.strategy.barrier()


@contextmanager
def process_set_up(config: Config) -> Iterator[None]:
    """Sets what is global to the process for a run, and gives a calling program its own back."""
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    logging.getLogger("lightning.fabric").setLevel(logging.WARNING)
    if config.trainer.accelerator == "cuda":
        use_stock_kernels()
    with _arithmetic(config), without_tf32(), _memory_kept(), warnings.catch_warnings():
        for pattern in _IDLE_WARNINGS:
            warnings.filterwarnings("ignore", pattern)
        warnings.showwarning = lambda message, *_: say_once(str(message))
        yield


@contextmanager
def _arithmetic(config: Config) -> Iterator[None]:
    cudnn = torch.backends.cudnn
    memory = torch.utils.deterministic
    before = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled(), cudnn.benchmark
    filled = memory.fill_uninitialized_memory  # type: ignore[attr-defined]

    def switch(threads: int, deterministic: bool, benchmark: bool, fill: bool) -> None:
        torch.set_num_threads(threads)
        torch.use_deterministic_algorithms(deterministic)
        cudnn.benchmark, memory.fill_uninitialized_memory = benchmark, fill  # type: ignore[attr-defined]

    if config.deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    switch(config.trainer.threads or before[0], config.deterministic, not config.deterministic, False)
    try:
        yield
    finally:
        switch(*before, filled)


@contextmanager
def _memory_kept() -> Iterator[None]:
    """glibc returns large blocks to the system, and each step would fault all its activations in again."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc, trim_threshold, mmap_threshold, mmap_max = ctypes.CDLL(None), -1, -3, -4  # from malloc.h
    libc.mallopt(mmap_max, 0)
    libc.mallopt(trim_threshold, -1)
    try:
        yield
    finally:  # to where glibc's own adjustment ends up
        libc.mallopt(mmap_max, 65536)
        libc.mallopt(mmap_threshold, 32 << 20)
        libc.mallopt(trim_threshold, 64 << 20)
        libc.malloc_trim(0)
