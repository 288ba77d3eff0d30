"""Whether this machine's driver and cards suit PyTorch's build, and whether it can compile kernels."""

import os
import shutil
import sys
import sysconfig
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pynvml

from data_modules.console import say_once

# PyTorch's builds, the best first: the CUDA generation of each, and the compute capabilities that it has code for.
BUILDS = {
    "cu132": (13, (75, 80, 86, 90, 100, 120)),
    "cu126": (12, (50, 60, 70, 75, 80, 86, 90)),  # up to PyTorch 2.14
    "cu129": (12, (75, 80, 86, 90, 100, 120)),  # up to 2.13
}
FIRST_DRIVERS = {13: 580, 12: 525}  # by CUDA generation


@dataclass(frozen=True)
class Card:
    name: str
    capability: int  # 75 for sm_75


@dataclass(frozen=True)
class Driver:
    version: str
    cuda: int  # the newest generation that it runs
    cards: list[Card]


def driver() -> Driver | None:
    """NVIDIA's management library answers even where PyTorch can't start CUDA."""
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        cards = []
        for index in range(pynvml.nvmlDeviceGetCount()):
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
            cards.append(Card(pynvml.nvmlDeviceGetName(handle), 10 * major + minor))
        return Driver(pynvml.nvmlSystemGetDriverVersion(), pynvml.nvmlSystemGetCudaDriverVersion() // 1000, cards)
    return None


def problem() -> str | None:
    """Why PyTorch can't use the GPUs that are here, with the mend. None if it can, or if there are none."""
    import torch

    found = None if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or torch.version.hip else driver()
    if not torch.cuda.device_count():
        if found and found.cards and not torch.version.cuda:
            return f"PyTorch {torch.__version__} is built without CUDA. {_mend(found, found.cards)}"
        return None
    if not torch.version.cuda:  # AMD's build
        return None
    try:
        with warnings.catch_warnings(action="ignore"):  # PyTorch's own account takes a page
            visible = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    except RuntimeError as error:
        generation = int(torch.version.cuda.partition(".")[0])
        if found and found.cuda < generation:
            cause = (
                f"PyTorch {torch.__version__} is built for CUDA {generation}, which driver {found.version} predates."
            )
            return f"{cause} {_mend(found, found.cards)}"
        return f"CUDA doesn't start ({str(error).splitlines()[0][:150]}). See what `nvidia-smi` says of the driver."

    cards = [Card(each.name, 10 * each.major + each.minor) for each in visible]
    built_for = tuple(int(name.partition("_")[2].rstrip("af")) for name in torch.cuda.get_arch_list())
    for card in cards:
        if not _runs(card, built_for):
            cause = f"PyTorch {torch.__version__} has no code for the {card.name} (sm_{card.capability})."
            return f"{cause} {_mend(found, cards)}"
    return None


def best_device() -> str:
    """For using a trained model, which a CPU can always do."""
    import torch

    if not torch.cuda.device_count():
        return "cpu"
    if reason := problem():
        say_once(f"Using the CPU. {reason}")
    return "cpu" if reason else "cuda"


def missing_compiler(on_gpu: bool) -> str | None:
    """What is missing, with the mend. Triton builds a C extension to launch its kernels; on a CPU it takes C++."""
    variable, programs = ("CC", ["gcc", "clang"]) if on_gpu else ("CXX", ["g++"])
    if not any(map(shutil.which, [os.environ[variable]] if variable in os.environ else programs)):
        return (
            f"a {'C' if on_gpu else 'C++'} compiler: install {programs[0]}, or name one in {variable} "
            "(on a cluster, with a line such as `module load gcc` in cluster.setup)"
        )
    if not Path(sysconfig.get_path("include", "posix_prefix"), "Python.h").exists():
        return f"Python's headers: install python{sys.version_info.major}.{sys.version_info.minor}-dev"
    return None


def _runs(card: Card, capabilities: tuple[int, ...]) -> bool:
    """Code runs on the later cards of its own generation."""
    return any(each // 10 == card.capability // 10 and each <= card.capability for each in capabilities)


def _mend(found: Driver | None, cards: list[Card]) -> str:
    suited = {name: cuda for name, (cuda, code) in BUILDS.items() if all(_runs(card, code) for card in cards)}
    if not suited:
        return "No build of this PyTorch has code for all of these cards: hide some with CUDA_VISIBLE_DEVICES."
    for name, cuda in suited.items():
        if not found or cuda <= found.cuda:
            return (
                f"Install the {name} build: `make install TORCH={name}` or, without a clone, "
                f"`uv pip install --torch-backend={name} --reinstall-package=torch torch`."
            )
    return f"Upgrade the driver to {FIRST_DRIVERS[min(suited.values())]} or later."
