"""The networks in whose features real and generated images are compared.

Each takes uint8 images, N x 3 x H x W, and gives N x F.
"""

import warnings
from collections.abc import Callable
from functools import lru_cache
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from lit_modules.gan import resnet
from lit_modules.settings import UnavailableError

DINOV2 = "facebook/dinov2-small"


class Seeded(nn.Module):
    """A network that was never trained (Naeem et al. 2020). Its scores compare only while it stays as it is."""

    def __init__(self, folder: Path | None = None) -> None:
        super().__init__()
        random = np.random.RandomState(0)  # the one stream that NumPy promises never to change
        self.kernels = nn.ParameterList(
            torch.from_numpy(random.randn(out, into, 3, 3) * (2 / (9 * into)) ** 0.5).float()
            for into, out in pairwise([3, 16, 32, 64, 128])
        )

    def forward(self, images: Tensor) -> Tensor:
        x = (images / 127.5 - 1).contiguous(memory_format=torch.channels_last)
        if max(x.shape[2:]) > 64:
            x = functional.interpolate(x, 64, mode="area")
        features = []
        for depth, kernel in enumerate(self.kernels):
            x = functional.conv2d(x, kernel, stride=2 if depth else 1, padding=1).relu_()
            features.append(x.mean((2, 3)))
        return 3 * torch.cat(features, 1)  # about unit size, which the kernel distance assumes


class ResNet18(nn.Module):
    """The mean of its last stage at 64 pixels. The moments loss sees the three stages below that one."""

    def __init__(self, folder: Path | None) -> None:
        super().__init__()
        self.network = resnet.ResNet(len(resnet.WIDTHS))
        self.network.take_weights(resnet.stored_weights(str(folder) if folder else None))

    def forward(self, images: Tensor) -> Tensor:
        x = functional.interpolate(images / 127.5 - 1, 64, mode="bilinear", antialias=True)
        return self.network(x)[-1].mean((2, 3))


class DINOv2(nn.Module):
    """Oquab et al. 2024, as Stein et al. 2023 apply it: the class token, after bicubic scaling to 224 pixels."""

    def __init__(self, folder: Path | None) -> None:
        from transformers import Dinov2Model, logging

        super().__init__()
        logging.disable_progress_bar()
        self.network, report = Dinov2Model.from_pretrained(
            folder or DINOV2, use_safetensors=True, dtype=torch.float32, output_loading_info=True
        )
        if report["missing_keys"]:  # which would be left random
            raise ValueError("they are another network's")

    def forward(self, images: Tensor) -> Tensor:
        x = functional.interpolate(images / 255, 224, mode="bicubic", antialias=True).clamp(0, 1)
        mean, spread = x.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        return self.network((x - mean) / spread).pooler_output


def inception(folder: Path | None) -> nn.Module:
    """The network and the scaling of the original FID."""
    from torchmetrics.image.fid import NoTrainInceptionV3

    files = sorted(folder.glob("*inception*.pth")) if folder else [None]
    if not files:
        raise ValueError("it holds no file like weights-inception-2015-12-05-6726825d.pth")
    if folder:  # torch-fidelity would unpickle anything
        torch.load(str(files[0]), weights_only=True)
    return NoTrainInceptionV3("inception-v3-compat", ["2048"], str(files[0]) if folder else None, antialias=False)


_NETWORKS: dict[str, tuple[Callable[[Path | None], nn.Module], str]] = {
    "random": (Seeded, "torch"),
    "resnet18": (ResNet18, "safetensors"),
    "dinov2": (DINOv2, "transformers"),
    "inception": (inception, "torch_fidelity"),
}


@lru_cache(1)
def load(name: str, folder: str | None) -> nn.Module:
    build, package = _NETWORKS[name]
    if not find_spec(package):
        raise UnavailableError(f"model.features={name} needs an extra: pip install 'tercet[{name}]'")
    if name != "random" and folder and not Path(folder).is_dir():
        raise UnavailableError(f"model.features_folder: there is no folder {folder}.")
    try:
        with torch.random.fork_rng([]), warnings.catch_warnings(action="ignore"):
            return build(Path(folder) if folder else None).eval().requires_grad_(False)
    except UnavailableError:
        raise
    except Exception as error:  # each library has its own errors for a failed download or a damaged file
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise UnavailableError(
            f"Can't load the {name} weights{f' from {folder}' if folder else ''}: {cause}. "
            "Name a folder that holds them in model.features_folder."
        ) from error
