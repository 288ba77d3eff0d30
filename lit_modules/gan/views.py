"""Pictures of uint8 images, N x H x W x C."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from PIL import Image
from torch import Tensor


def as_picture(image: np.ndarray) -> Image.Image:
    """One image, H x W x C."""
    return Image.fromarray(image[..., 0] if image.shape[-1] == 1 else image)


def as_grid(images: np.ndarray, columns: int | None = None, gap: int = 2) -> Image.Image:
    """Row by row in one picture, by default nearly square."""
    count, height, width, channels = images.shape
    columns = columns or math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    cells = np.pad(images, [(0, rows * columns - count), (0, gap), (0, gap), (0, 0)], constant_values=255)
    sheet = cells.reshape(rows, columns, height + gap, width + gap, channels).swapaxes(1, 2)
    return as_picture(sheet.reshape(rows * (height + gap), columns * (width + gap), channels)[:-gap, :-gap])


def between(starts: Tensor, ends: Tensor, points: int) -> Tensor:
    """N x Z twice, to (N * points) x Z. On arcs, since a straight line passes through noise that is unusually short."""
    angles = torch.linspace(0, math.pi / 2, points)[:, None]
    return (angles.cos() * starts[:, None] + angles.sin() * ends[:, None]).flatten(0, 1)


def nearest(images: np.ndarray, others: Iterable[np.ndarray], count: int) -> tuple[np.ndarray, np.ndarray]:
    """For each image, the `count` of `others` whose pixels differ least, and the root mean square differences."""
    wanted = torch.tensor(images).flatten(1).float()
    best = np.empty((len(images), 0, *images.shape[1:]), np.uint8)
    distances = torch.empty(len(images), 0)
    for page in others:
        held = distances.shape[1]
        apart = torch.cdist(wanted - 128, torch.tensor(page).flatten(1).float() - 128)
        distances, places = torch.cat([distances, apart], 1).topk(min(count, held + len(page)), largest=False)
        rows = zip(best, places.tolist(), strict=True)
        best = np.array([[own[at] if at < held else page[at - held] for at in chosen] for own, chosen in rows])
    return best, distances.numpy() / wanted.shape[1] ** 0.5
