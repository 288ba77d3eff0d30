"""Checkpoints: Lightning's format, written atomically, versioned, and never unpickled beyond plain values.

PyTorch is imported late, since most commands only need to know where the files are.
"""

import hashlib
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from data_modules.cache import atomic_file
from data_modules.console import say_once
from pipelines.errors import UsageError
from pipelines.tracking.run import Run

FORMAT = 2
CONSTANTS = "constants.ckpt"  # beside the checkpoints: the tensors that training never changes
FEWEST_APART = 2**20  # bytes of those that are worth a file
WEIGHTS = "model/weights.ckpt"  # the artifact with the final weights


def write(checkpoint: Mapping[str, Any], file: BinaryIO) -> None:
    import torch

    try:
        torch.save({**checkpoint, "tercet_format": FORMAT}, file)
    except RuntimeError as error:  # PyTorch hides a full disk behind its failure to close the archive
        raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def read(path: Path) -> dict[str, Any]:
    import torch

    if not is_whole(path):
        raise UsageError(f"{path} is damaged: restore it from a copy, or train again with `tercet reproduce`.")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except Exception as error:
        raise UsageError(f"{path} holds more than weights and plain values, so Tercet won't open it.") from error
    if checkpoint.get("tercet_format", 0) > FORMAT:
        raise UsageError(f"{path} was written by a newer Tercet: upgrade to open it.")
    if names := checkpoint.pop("constants_apart", None):
        constants = read(path.with_name(CONSTANTS))["state_dict"]
        checkpoint["state_dict"].update({name: constants[name] for name in names})
    return checkpoint


def constants_apart(checkpoint: Mapping[str, Any]) -> tuple[Mapping[str, Any], dict[str, Any]]:
    """The checkpoint without its large constant tensors, and those."""
    state = checkpoint["state_dict"]
    constants = {name: state[name] for name in checkpoint.get("constant_state", ())}
    if sum(tensor.nbytes for tensor in constants.values()) < FEWEST_APART:
        return checkpoint, {}
    rest = {name: tensor for name, tensor in state.items() if name not in constants}
    return {**checkpoint, "state_dict": rest, "constants_apart": list(constants)}, constants


def share_constants(run: Run) -> None:
    """The finished model holds the constants too, so their file can become a second name for it."""
    constants = run.checkpoint.with_name(CONSTANTS)
    link = constants.with_name(f".{CONSTANTS}.partial")
    if constants.exists():
        with suppress(OSError):  # a file system may have no links
            link.hardlink_to(run.artifacts / WEIGHTS)
            link.replace(constants)


def is_whole(path: Path) -> bool:
    """By the checksums that PyTorch writes, and never reads."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (PermissionError, MemoryError):
        raise
    except Exception:  # a damaged header can name any length, version or compression
        return False


def newest(run: Run) -> Path | None:
    """The newest checkpoint that is whole; None if the run has saved none."""
    candidates = [run.checkpoint] if run.checkpoint.exists() else []
    candidates += reversed(_by_step(run.checkpoint.parent).values())
    found = next(filter(is_whole, candidates), None)
    if candidates and not found:
        raise UsageError(f"Every checkpoint in {run.checkpoint.parent} is damaged: restore one, or start a new run.")
    if found and found != run.checkpoint:
        say_once(f"{run.checkpoint} is damaged or missing; using {found.name}, the newest that is whole.")
    return found


def before_step(folder: Path, step: int) -> Path:
    """Where a run that ends at `step` keeps the state from which a longer one goes on."""
    return folder / f"before-{step:09}.ckpt"


def weights_file(run: Run) -> Path:
    """Its final weights, or else its newest checkpoint."""
    if run.record.status == "FINISHED" and (run.artifacts / WEIGHTS).exists():
        return run.artifacts / WEIGHTS
    checkpoint = newest(run)
    if not checkpoint:
        raise UsageError(f"Run {run.id} has saved no weights yet.")
    say_once(f"Run {run.id} is {run.record.status}; using its newest checkpoint.")
    return checkpoint


def weights_sha256(state: Mapping[str, Any]) -> str:
    import torch

    digest = hashlib.sha256()
    for name, tensor in sorted(state.items()):
        digest.update(name.encode())
        if not isinstance(tensor, torch.Tensor):  # a module's extra state
            digest.update(repr(tensor).encode())
            continue
        digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def keep_snapshot(run: Run, state: Mapping[str, Any], step: int, keep: int) -> None:
    """Beyond `keep`, the snapshot goes whose loss leaves the smallest gap."""
    folder = run.folder / "snapshots"
    with atomic_file(folder / f"step-{step:09}.ckpt") as file:
        write({"state_dict": state}, file)
    paths = _by_step(folder)
    while len(paths) > keep:
        steps = [0, *paths]
        gaps = {middle: after - before for before, middle, after in zip(steps, steps[1:], steps[2:], strict=False)}
        paths.pop(min(gaps, key=gaps.__getitem__)).unlink()


def snapshots(run: Run) -> dict[int, Path]:
    """By step: the run's snapshots, and the checkpoints that it has kept."""
    found = _by_step(run.checkpoint.parent) | _by_step(run.folder / "snapshots")
    if checkpoint := newest(run):
        found.setdefault(read(checkpoint)["global_step"], checkpoint)
    return {step: path for step, path in sorted(found.items()) if is_whole(path)}


def _by_step(folder: Path) -> dict[int, Path]:
    return {int(path.stem.removeprefix("step-")): path for path in sorted(folder.glob("step-*[0-9].ckpt"))}
