"""What the architectures share."""

import math
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, pad

Size = tuple[int, int]  # height and width


def as_size(image_size: int | Sequence[int]) -> Size:
    height, width = image_size if isinstance(image_size, Sequence) else (image_size, image_size)
    return int(height), int(width)


def doublings(size: Size) -> int:
    """From a grid whose shorter side has 4 to 8 places, up to the image."""
    return int(math.log2(min(size) / 4))


def first_grid(size: Size) -> Size:
    """What G starts from. Where doubling it overshoots the image, the rest is cropped."""
    height, width = (math.ceil(side / 2 ** doublings(size)) for side in size)
    return height, width


def last_places(size: Size) -> int:
    """How many D has left, after halving the image as often as G doubles."""
    return math.prod(side >> doublings(size) for side in size)


def widths(size: Size, width: int) -> list[int]:
    """Channels at each resolution, from half the image's down to the first grid's."""
    return [width * min(2**level, 8) for level in range(doublings(size))]


def as_colour(images: Tensor) -> Tensor:
    """N x C x H x W in [-1, 1], with three channels. What is transparent becomes grey."""
    if images.shape[1] == 4:
        return images[:, :3] * (images[:, 3:] + 1) / 2
    return images.expand(-1, 3, -1, -1)


class Judge(nn.Linear):
    """D's last layer. Given class codes, it adds the projection on them (Miyato and Koyama 2018)."""

    def __init__(self, features: int, code_dim: int) -> None:
        super().__init__(features, 1 + code_dim)

    def forward(self, maps: Tensor, codes: Tensor | None = None) -> Tensor:  # N, C, H, W and N, K -> N
        out = super().forward(maps.permute(0, 2, 3, 1).flatten(1)).float()
        return out[:, 0] if codes is None else out[:, 0] + (out[:, 1:] * codes).sum(1) / codes.shape[1] ** 0.5


def _bilinear(before: int, after: int) -> Tensor:
    """The matrix, after x before, that scales one axis."""
    return interpolate(torch.eye(before)[None, None], (after, before), mode="bilinear", antialias=True)[0, 0]


class Resize(nn.Module):
    """Bilinear scaling as two products, since on a GPU `interpolate` has no fast deterministic gradient."""

    rows: Tensor
    columns: Tensor

    def __init__(self, before: Size, after: Size, margin: int = 0) -> None:
        """The edge is repeated for a `margin` further."""
        super().__init__()
        self.size = after
        for name, old, new in zip(("rows", "columns"), before, after, strict=True):
            matrix = pad(_bilinear(old, new).T[None], (margin, margin), "replicate")[0].T
            self.register_buffer(name, matrix.contiguous(), persistent=False)

    @classmethod
    def to_area(cls, size: Size, side: int) -> Self:
        """To about as many pixels as a square of this side has, in the same proportions."""
        scale = side / math.sqrt(math.prod(size))
        height, width = (max(1, round(scale * each)) for each in size)
        return cls(size, (height, width))

    def forward(self, images: Tensor) -> Tensor:
        return self.rows @ images @ self.columns.T


class Upsample(Resize):
    """Doubles maps whose channels come last in memory. Zeros in place of the margin would leave a faint frame."""

    def __init__(self, size: Size, margin: int = 0) -> None:
        super().__init__(size, (2 * size[0], 2 * size[1]), margin)
        self.margin = margin

    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu:
            return self.by_products(x)
        x = interpolate(x, scale_factor=2, mode="bilinear")
        return pad(x, [self.margin] * 4, "replicate") if self.margin else x

    def by_products(self, x: Tensor) -> Tensor:
        count, channels, height, width = x.shape
        rows = x.permute(0, 2, 3, 1).reshape(count * height, width, channels)
        wide = self.columns.expand(count * height, -1, -1).bmm(rows)
        whole = self.rows.expand(count, -1, -1).bmm(wide.view(count, height, -1))
        return whole.unflatten(2, (-1, channels)).permute(0, 3, 1, 2)
