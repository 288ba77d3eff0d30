"""Settles where a run computes, and where this process stands among its ranks."""

import os

from data_modules.console import say_once
from data_modules.machine import usable_cores
from data_modules.settings import DataSettings
from pipelines.cluster import gpus
from pipelines.config.schema import Config
from pipelines.errors import UsageError


def launched_as_rank() -> bool:
    """Whether torchrun, or Tercet's own launcher, started this process as one rank."""
    return "LOCAL_RANK" in os.environ and "WORLD_SIZE" in os.environ


def node_rank() -> int:
    return int(os.environ.get("GROUP_RANK") or os.environ.get("NODE_RANK") or 0)


def local_rank() -> int:
    return int(os.environ["LOCAL_RANK"]) if launched_as_rank() else 0


def leads(config: Config) -> bool:
    """Whether this process keeps the run's record."""
    alone = config.trainer.num_nodes == 1 and not launched_as_rank()
    return alone or node_rank() == local_rank() == 0


def for_cluster(config: Config) -> Config:
    """What can be settled on a submitting machine, which needs no GPU."""
    accelerator = _accelerator(config, has_gpus=True)
    config = config.changed("trainer", accelerator=accelerator, devices=config.trainer.devices or 1)
    check_share(config)
    return config


def for_this_machine(config: Config) -> Config:
    import torch

    trainer = config.trainer
    accelerator = _usable_accelerator(config)
    on_gpu = accelerator == "cuda"
    nodes, devices = _ranks(config, on_gpu)
    if trainer.backend == "nccl" and not on_gpu:
        raise UsageError("trainer.backend=nccl needs GPUs: use gloo.")

    if on_gpu:
        has_bf16 = torch.cuda.get_device_capability(local_rank())[0] >= 8
    else:
        has_bf16 = config.model.gains_from_bf16_on_cpu() and torch.cpu.get_capabilities().get("avx512_bf16", False)
    config = config.changed(
        "trainer",
        accelerator=accelerator,
        devices=devices,
        num_nodes=nodes,
        precision=trainer.precision or ("bf16-mixed" if has_bf16 and config.model.suits_bf16 else "32-true"),
        threads=trainer.threads or max(1, min(torch.get_num_threads(), usable_cores() // devices)),
    )
    check_share(config)
    return config


def _accelerator(config: Config, has_gpus: bool) -> str:
    reason = config.model.needs_cpu()
    if reason and config.trainer.accelerator == "cuda":
        raise UsageError(f"{reason} trains on the CPU only: set trainer.accelerator=cpu.")
    return config.trainer.accelerator or ("cuda" if has_gpus and not reason else "cpu")


def _usable_accelerator(config: Config) -> str:
    import torch

    accelerator = _accelerator(config, has_gpus=torch.cuda.device_count() > 0)
    on_gpu = accelerator == "cuda"
    if _accelerator(config, has_gpus=True) == "cuda" and (problem := gpus.problem()):
        if on_gpu:
            raise UsageError(f"{problem} Or set trainer.accelerator=cpu.")
        say_once(f"Using the CPU. {problem}")

    compiled = config.model.needs_compiler(on_gpu)
    if compiled and (missing := gpus.missing_compiler(on_gpu)):
        if config.trainer.accelerator or config.model.needs_compiler(on_gpu=False):
            raise UsageError(f"{compiled} needs {missing}.")
        say_once(f"Using the CPU, since {compiled} needs {missing}.")
        return "cpu"
    return accelerator


def _ranks(config: Config, on_gpu: bool) -> tuple[int, int]:
    """Nodes, and devices on each."""
    import torch

    nodes = config.trainer.num_nodes
    devices = config.trainer.devices
    if launched_as_rank():
        launched = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        launched_nodes = int(os.environ["WORLD_SIZE"]) // launched
        if devices not in (None, launched) or nodes not in (1, launched_nodes):
            raise UsageError(
                f"torchrun started {launched_nodes} x {launched} ranks: "
                f"set trainer.num_nodes={launched_nodes} trainer.devices={launched}, or change its options."
            )
        nodes, devices = launched_nodes, launched
    elif nodes > 1 and not {"NODE_RANK", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys():
        raise UsageError(
            f"trainer.num_nodes={nodes} needs a launcher: add cluster/slurm (CLUSTER=slurm), or use torchrun."
        )

    visible = torch.cuda.device_count()
    devices = devices or (max(1, min(visible, _busy_gpus(config) // nodes)) if on_gpu else 1)
    if on_gpu and devices > visible:
        mend = f"trainer.devices={visible}" if visible else "trainer.accelerator=cpu"
        raise UsageError(f"The run asks for {devices} GPUs, and {visible} are visible: set {mend}.")
    # Two ranks are always allowed, so that DDP can be tried anywhere.
    if not on_gpu and devices > max(2, usable_cores()) and not launched_as_rank():
        raise UsageError(
            f"trainer.devices={devices}, but there are {usable_cores()} cores and no GPU in use: set it lower."
        )
    return nodes, devices


def _busy_gpus(config: Config) -> int:
    """How many GPUs the batch can keep busy. A user's own loaders decide their batches themselves."""
    data = config.data
    return max(1, data.batch_size // data.busy_share) if _knows_its_batch(config) else 1


def _knows_its_batch(config: Config) -> bool:
    return isinstance(config.data, DataSettings) and "data.batch_size" not in config.open_keys


def check_share(config: Config) -> None:
    data, trainer = config.data, config.trainer
    if not _knows_its_batch(config):
        return
    ranks, batch = trainer.ranks, data.batch_size
    smallest = data.smallest_share * config.model.passes_a_step
    if batch < smallest * ranks:
        raise UsageError(
            f"data.batch_size={batch} on {ranks} devices leaves each fewer than {smallest} examples, too "
            f"few to train well: raise it to {smallest * ranks} or more"
            f"{', or use fewer devices' if ranks > 1 else ''}."
        )
    busy = _busy_gpus(config)
    if trainer.accelerator == "cuda" and ranks > busy and leads(config):
        larger = data.busy_share * ranks
        length = f" trainer.max_steps={-(-trainer.max_steps * batch // larger)}" if trainer.max_steps else ""
        share = batch // ranks
        statistics = f", and batch normalisation over only {share}" if data.unit == "images" else ""
        say_once(
            f"Each of {ranks} GPUs gets only {share:,} {data.unit} a step. Expect the speed of {busy}{statistics}. "
            f"To keep all busy: data.batch_size={larger}{length}"
        )
