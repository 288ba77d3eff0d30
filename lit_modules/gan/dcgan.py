"""The DCGAN of Radford et al. 2016, for any image size.

No layer keeps running statistics, so the weights are the whole state: there is nothing that could differ between
ranks, or go stale in the averaged generator.
"""

from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

from lit_modules.gan.layers import Judge, Size, first_grid, last_places, widths

BatchNorm = partial(nn.BatchNorm2d, track_running_stats=False)


class VirtualBatchNorm(nn.Module):
    """Salimans et al. 2016: each example is normalised by the statistics of a reference batch plus itself.

    The input's first `references` rows are that batch, which is normalised by its own statistics.
    """

    def __init__(self, channels: int, references: int, eps: float = 1e-5) -> None:
        super().__init__()
        self.references = references
        self.eps = eps
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor) -> Tensor:  # N, C, H, W
        exact = x.float()
        mean, square = self._pooled(exact.mean((2, 3))), self._pooled(exact.square().mean((2, 3)))  # N, C
        scale = self.weight * ((square - mean.square()).clamp(min=0) + self.eps).rsqrt()
        shift = self.bias - mean * scale
        return (exact * scale[..., None, None] + shift[..., None, None]).to(x.dtype)

    def _pooled(self, moment: Tensor) -> Tensor:
        count = self.references
        reference = moment[:count].mean(0)
        return torch.cat([reference.expand(count, -1), (count * reference + moment[count:]) / (count + 1)])


class Generator(nn.Module):
    """Noise to images in [-1, 1]. With `reference` noise, an image doesn't depend on its batch mates."""

    reference: Tensor | None

    def __init__(self, size: Size, channels: int, width: int, noise_dim: int, reference: Tensor | None) -> None:
        super().__init__()
        levels = widths(size, width)[::-1]
        norm = BatchNorm if reference is None else partial(VirtualBatchNorm, references=len(reference))
        self.register_buffer("reference", reference)
        self.size = size
        self.grid = rows, columns = first_grid(size)
        self.project = nn.Linear(noise_dim, rows * columns * levels[0], bias=False)
        self.layers = nn.Sequential()
        for coarse, fine in pairwise([*levels, channels]):
            last = len(self.layers) == 3 * (len(levels) - 1)
            self.layers.extend([norm(coarse), nn.ReLU(True), nn.ConvTranspose2d(coarse, fine, 4, 2, 1, bias=last)])

    def forward(self, noise: Tensor) -> Tensor:  # N, Z -> N, C, H, W
        references = 0
        if self.reference is not None:
            references = len(self.reference)
            noise = torch.cat([self.reference, noise])
        coarse = self.project(noise).unflatten(1, (*self.grid, -1)).permute(0, 3, 1, 2)
        height, width = self.size
        return self.layers(coarse)[references:, :, :height, :width].tanh()


class Discriminator(nn.Module):
    """Images in [-1, 1] to the logit of being real."""

    def __init__(self, size: Size, channels: int, width: int, code_dim: int = 0, normalised: bool = True) -> None:
        super().__init__()
        levels = widths(size, width)
        self.layers = nn.Sequential(nn.Conv2d(channels, width, 4, 2, 1, bias=False), nn.LeakyReLU(0.2, True))
        for fine, coarse in pairwise(levels):
            norm = BatchNorm(coarse) if normalised else nn.Identity()
            self.layers.extend([nn.Conv2d(fine, coarse, 4, 2, 1, bias=not normalised), norm, nn.LeakyReLU(0.2, True)])
        self.judge = Judge(last_places(size) * levels[-1], code_dim)

    def forward(self, images: Tensor, codes: Tensor | None = None) -> Tensor:  # N, C, H, W -> N
        return self.judge(self.layers(images), codes)


def initialise(network: nn.Module, generator: torch.Generator) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d):
            nn.init.normal_(layer.weight, std=0.02, generator=generator)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
