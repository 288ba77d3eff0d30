"""Differentiable augmentation (Zhao et al. 2020).

D sees real and generated images only through it, so G has no reason to imitate it.
"""

import torch
from torch import Tensor

DRAWS = 7
_KIND = (0, 0, 0, 1, 1, 2, 2)  # of each draw: colour, shift or hole
_IDLE = (0.5, 0.5, 0.5, 0.5, 0.5, -1, -1)  # the draws that change nothing


def draw(count: int, share: float, random: torch.Generator) -> Tensor:
    """For `augment`. Each of its three changes befalls `share` of the images."""
    draws = torch.rand(count, DRAWS, generator=random, device=random.device)
    if share < 1:
        spared = torch.rand(3, count, generator=random, device=random.device) >= share
        for column, kind, idle in zip(draws.T, _KIND, _IDLE, strict=True):
            column.masked_fill_(spared[kind], idle)
    return draws


def augment(images: Tensor, draws: Tensor) -> Tensor:
    """Images, N x C x H x W, changed as `draws` decide: N x 7, uniform on [0, 1)."""
    brightness, saturation, contrast, down, right, row, column = draws.T[..., None, None, None]
    colours = images[:, :3] + brightness - 0.5
    colours = _away_from(colours.mean(1, keepdim=True), colours, 2 * saturation)
    colours = _away_from(colours.mean((1, 2, 3), keepdim=True), colours, contrast + 0.5)
    images = torch.cat([colours, images[:, 3:]], 1) if images.shape[1] > 3 else colours

    rows, columns = (torch.arange(side, device=images.device) for side in images.shape[2:])
    # Products with shifted identities, since indexing has no fast deterministic gradient on a GPU.
    images = _shift(rows, down) @ images @ _shift(columns, right).mT
    hole = _half(rows[:, None], row) & _half(columns, column)
    return (images * ~hole).contiguous(memory_format=torch.channels_last)


def flip(images: Tensor, random: torch.Generator) -> Tensor:
    """Mirrors half of the images. It is for real ones alone, so G learns to draw both ways."""
    mirrored = torch.rand(len(images), 1, 1, 1, generator=random, device=random.device) < 0.5
    return torch.where(mirrored, images.flip(-1), images)


def _half(places: Tensor, centre: Tensor) -> Tensor:
    side = len(places)
    return (places + 0.5 - centre * side).abs() < side / 4


def _away_from(centre: Tensor, images: Tensor, factor: Tensor) -> Tensor:
    return centre + factor * (images - centre)


def _shift(places: Tensor, draw: Tensor) -> Tensor:
    """N x 1 x H x H: moves rows by up to an eighth of the side, either way."""
    reach = len(places) // 8
    return (places[:, None] - places == (draw * (2 * reach + 1)).floor() - reach).to(draw.dtype)
