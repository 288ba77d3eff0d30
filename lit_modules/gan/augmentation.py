"""Differentiable augmentation (Zhao et al. 2020).

D sees real and generated images only through it, so G has no reason to imitate it.
"""

import torch
from torch import Tensor

DRAWS = 7


def augment(images: Tensor, draws: Tensor) -> Tensor:
    """Images, N x C x H x W, changed as `draws` decide: N x 7, uniform on [0, 1)."""
    brightness, saturation, contrast, down, right, row, column = draws.T[..., None, None, None]
    images = images + brightness - 0.5
    images = _away_from(images.mean(1, keepdim=True), images, 2 * saturation)
    images = _away_from(images.mean((1, 2, 3), keepdim=True), images, contrast + 0.5)

    side = images.shape[-1]
    places = torch.arange(side, device=images.device)
    # Products with shifted identities, since indexing has no fast deterministic gradient on a GPU.
    images = _shift(places, down) @ images @ _shift(places, right).mT
    hole = ((places[:, None] + 0.5 - row * side).abs() < side / 4) & ((places + 0.5 - column * side).abs() < side / 4)
    return (images * ~hole).contiguous(memory_format=torch.channels_last)


def _away_from(centre: Tensor, images: Tensor, factor: Tensor) -> Tensor:
    return centre + factor * (images - centre)


def _shift(places: Tensor, draw: Tensor) -> Tensor:
    """N x 1 x H x H: moves rows by up to an eighth of the side, either way."""
    reach = len(places) // 8
    return (places[:, None] - places == (draw * (2 * reach + 1)).floor() - reach).to(draw.dtype)
