"""A generator whose noise also scales and shifts each layer (self-modulation, Chen et al. 2019).

It upsamples bilinearly, since pretrained features don't see the chequered pattern that transposed convolutions leave.
Each image is normalised on its own.
"""

import math
from itertools import pairwise

from torch import Tensor, nn

from lit_modules.gan.layers import Size, Upsample, doublings, first_grid

STYLE_DIM = 128


def channels_by_level(size: Size, width: int) -> list[int]:
    """From the first grid to the image: four times `width`, halving down to a quarter of it."""
    finest = math.ceil(width / 4)
    return [*(max(4 * width >> level, finest) for level in range(doublings(size))), finest]


class Stage(nn.Module):
    """Group normalisation, modulation, ReLU and a convolution."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        groups = inputs // 16 if inputs % 16 == 0 else 1
        self.norm = nn.GroupNorm(groups, inputs)
        self.modulation = nn.Linear(STYLE_DIM, 2 * inputs)
        self.conv = nn.Conv2d(inputs, outputs, 3, padding=1)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        scale, shift = self.modulation(style)[..., None, None].chunk(2, 1)
        return self.conv(shift.addcmul(self.norm(x), 1 + scale).relu_())


class Generator(nn.Module):
    """Noise to images in [-1, 1]."""

    def __init__(self, size: Size, channels: int, width: int, noise_dim: int) -> None:
        super().__init__()
        levels = channels_by_level(size, width)
        self.size = size
        self.grid = rows, columns = first_grid(size)
        self.style = nn.Sequential(nn.Linear(noise_dim, STYLE_DIM), nn.LeakyReLU(0.2))
        self.project = nn.Linear(noise_dim, rows * columns * levels[0], bias=False)
        self.stages = nn.ModuleList(Stage(coarse, fine) for coarse, fine in pairwise(levels))
        self.upsamples = nn.ModuleList(Upsample((rows << level, columns << level)) for level in range(len(self.stages)))
        self.to_pixels = Stage(levels[-1], channels)

    def forward(self, noise: Tensor) -> Tensor:  # N, Z -> N, C, H, W
        style = self.style(noise)
        x = self.project(noise).unflatten(1, (*self.grid, -1)).permute(0, 3, 1, 2)
        for stage, upsample in zip(self.stages, self.upsamples, strict=True):
            x = upsample(stage(x, style))
        height, width = self.size
        return self.to_pixels(x, style)[..., :height, :width].to(noise.dtype).tanh()
