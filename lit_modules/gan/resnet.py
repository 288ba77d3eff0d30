"""ResNet-18 (He et al. 2016), frozen, with the ImageNet weights of Wightman et al. 2021."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, max_pool2d, pad, pixel_unshuffle

from lit_modules.settings import UnavailableError

REPOSITORY = "timm/resnet18.a1_in1k"
REVISION = "491b427b45c94c7fb0e78b5474cc919aff584bbf"
FILE = "model.safetensors"
WIDTHS = (64, 128, 256, 512)  # of the four stages


class Layer(nn.Conv2d):
    """A convolution with the batch normalisation after it folded in. `names` are theirs in the file."""

    def __init__(self, names: tuple[str, str], inputs: int, outputs: int, kernel: int, stride: int) -> None:
        super().__init__(inputs, outputs, kernel, stride, padding=kernel // 2)
        self.names = names

    def take_weights(self, stored: Mapping[str, Tensor]) -> None:
        conv, norm = self.names
        scale = stored[f"{norm}.weight"] * (stored[f"{norm}.running_var"] + 1e-5).rsqrt()
        weight = stored[f"{conv}.weight"] * scale[:, None, None, None]
        bias = stored[f"{norm}.bias"] - stored[f"{norm}.running_mean"] * scale
        self.load_state_dict({"weight": weight, "bias": bias})


class Stem(Layer):
    """The 7 x 7 convolution of stride 2, as a 4 x 4 one of 2 x 2 cells, whose gradient a CPU takes much faster."""

    def __init__(self) -> None:
        super().__init__(("conv1", "bn1"), 3, WIDTHS[0], 7, 2)

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        cells = pixel_unshuffle(pad(images, (4, 2 + width % 2, 4, 2 + height % 2)), 2)
        kernel = pixel_unshuffle(pad(self.weight, (1, 0, 1, 0)), 2)
        return conv2d(cells.contiguous(memory_format=torch.channels_last), kernel, self.bias)


class Block(nn.Module):
    def __init__(self, name: str, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.first = Layer((f"{name}.conv1", f"{name}.bn1"), inputs, outputs, 3, stride)
        self.second = Layer((f"{name}.conv2", f"{name}.bn2"), outputs, outputs, 3, 1)
        self.skip: nn.Module = nn.Identity()
        if stride > 1:
            self.skip = Layer((f"{name}.downsample.0", f"{name}.downsample.1"), inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x).relu_()).add_(self.skip(x)).relu_()


class ResNet(nn.Module):
    """The first `stages` stages, whose weights are random until `take_weights`."""

    def __init__(self, stages: int) -> None:
        super().__init__()
        self.stem = Stem()
        self.stages = nn.ModuleList()
        inputs = WIDTHS[0]
        for number, width in enumerate(WIDTHS[:stages], 1):
            first = Block(f"layer{number}.0", inputs, width)
            second = Block(f"layer{number}.1", width, width)
            self.stages.append(nn.Sequential(first, second))
            inputs = width
        self.requires_grad_(False)
        self.to(memory_format=torch.channels_last)

    def take_weights(self, stored: Mapping[str, Tensor]) -> None:
        for layer in self.modules():
            if isinstance(layer, Layer):
                layer.take_weights(stored)

    def forward(self, images: Tensor, stages: int | None = None) -> list[Tensor]:
        """Each stage's maps, of colour images in [-1, 1]."""
        x = self.stem(2.2 * images + 0.2)  # ImageNet's mean and spread
        x = max_pool2d(x, 3, 2, 1).relu_()
        maps = []
        for stage in list(self.stages)[:stages]:
            x = stage(x)
            maps.append(x)
        return maps


@lru_cache(1)
def stored_weights(folder: str | None) -> dict[str, Tensor]:
    """From a folder, or else from the Hugging Face Hub, whose client keeps a copy."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    try:
        stored = load_file(Path(folder) / FILE if folder else hf_hub_download(REPOSITORY, FILE, revision=REVISION))
        with torch.random.fork_rng([]):
            ResNet(len(WIDTHS)).take_weights(stored)
    except Exception as error:  # each library has its own errors for a failed download or a damaged file
        cause = "they are another network's" if isinstance(error, KeyError) else str(error).strip().partition("\n")[0]
        raise UnavailableError(
            f"Can't load ResNet-18's weights from {folder or 'the Hugging Face Hub'}: {cause.rstrip('.')}. "
            f"Set model.resnet_folder to a folder that holds the {FILE} of {REPOSITORY}."
        ) from error
    return stored
