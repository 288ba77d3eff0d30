"""Residual networks after R3GAN (Huang et al. 2024): no normalisation, bilinear upsampling, and Fixup's first weights.

Each image is treated on its own, so a gradient penalty means what its formula says.
"""

from itertools import pairwise

from torch import Tensor, nn

from lit_modules.gan.layers import Judge, Size, Upsample, first_grid, last_places, widths

LEAK = 0.2
GAIN = nn.init.calculate_gain("leaky_relu", LEAK)


def _scaled(layer: nn.Linear | nn.Conv2d, gain: float = 1) -> nn.Module:
    nn.init.normal_(layer.weight, std=gain / layer.weight[0].numel() ** 0.5)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


class Block(nn.Sequential):
    """x + f(x), where f starts at nearly nothing: exactly nothing would have no spectral norm."""

    def __init__(self, channels: int) -> None:
        super().__init__(
            _scaled(nn.Conv2d(channels, channels, 3, padding=1), GAIN),
            nn.LeakyReLU(LEAK, True),
            _scaled(nn.Conv2d(channels, channels, 1, bias=False), 1e-3),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class Generator(nn.Module):
    """Noise to images in [-1, 1]."""

    def __init__(
        self, size: Size, channels: int, width: int, noise_dim: int, blocks: int, outer_blocks: int = 0
    ) -> None:
        super().__init__()
        levels = widths(size, width)[::-1]
        self.size = size
        self.grid = rows, columns = first_grid(size)
        self.project = _scaled(nn.Linear(noise_dim, rows * columns * levels[0]))
        self.layers = nn.Sequential()
        for depth, (coarse, fine) in enumerate(pairwise([*levels, width])):
            self.layers.extend(Block(coarse) for _ in range(blocks))
            if coarse != fine:
                self.layers.append(_scaled(nn.Conv2d(coarse, fine, 1, bias=False)))
            self.layers.append(Upsample((rows << depth, columns << depth), margin=int(depth + 1 == len(levels))))
        self.layers.extend(Block(width) for _ in range(outer_blocks))
        self.layers.extend([nn.LeakyReLU(LEAK, True), _scaled(nn.Conv2d(width, channels, 3), 0.3)])

    def forward(self, noise: Tensor) -> Tensor:  # N, Z -> N, C, H, W
        coarse = self.project(noise).unflatten(1, (*self.grid, -1)).permute(0, 3, 1, 2)
        height, width = self.size
        images = self.layers(coarse)[..., :height, :width]
        return (1.05 * images.tanh()).clamp(-1, 1)  # tanh alone never reaches black, and leaves a haze


class Discriminator(nn.Module):
    """Images in [-1, 1] to the logit of being real."""

    def __init__(
        self, size: Size, channels: int, width: int, blocks: int, outer_blocks: int = 0, code_dim: int = 0
    ) -> None:
        super().__init__()
        levels = widths(size, width)
        self.layers = nn.Sequential()
        if outer_blocks:
            self.layers.append(_scaled(nn.Conv2d(channels, width, 1)))
            self.layers.extend(Block(width) for _ in range(outer_blocks))
            self.layers.append(nn.AvgPool2d(2))
        else:
            self.layers.extend([_scaled(nn.Conv2d(channels, width, 4, 2, 1), GAIN), nn.LeakyReLU(LEAK, True)])
        self.layers.extend(Block(width) for _ in range(blocks))
        for fine, coarse in pairwise(levels):
            self.layers.extend([nn.AvgPool2d(2), _scaled(nn.Conv2d(fine, coarse, 1, bias=False))])
            self.layers.extend(Block(coarse) for _ in range(blocks))
        self.judge = _scaled(Judge(last_places(size) * levels[-1], code_dim))

    def forward(self, images: Tensor, codes: Tensor | None = None) -> Tensor:  # N, C, H, W -> N
        return self.judge(self.layers(images), codes)
