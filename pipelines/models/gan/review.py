"""Whether a generator has collapsed, or copies its training images. Both show in small versions of the pixels."""

from collections.abc import Iterable
from itertools import chain

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from data_modules.images.real import RealImages
from lit_modules.gan.module import GAN

SAMPLES = 256
SIDE = 32
COPY_RATIO = 0.5  # a copy is this much nearer to one training image than to any other (after Yoon et al. 2023)
MOST_COPIES = 0.05
LEAST_VARIETY = 0.4


def thumbnails(pages: Iterable[np.ndarray]) -> Tensor:
    """Of uint8 images, N x H x W x C: a row of numbers about 0 for each."""
    small = [interpolate(torch.tensor(page).permute(0, 3, 1, 2).float(), SIDE, mode="area") for page in pages]
    return torch.cat(small).flatten(1) - 128


def variety(fake: Tensor, real: Tensor) -> float:
    """The usual distance from a sample to its nearest fellow, over the same among as many real images."""
    count = min(len(fake), len(real))
    among_fake, among_real = (_to_nearest_fellow(each[:count]) for each in (fake, real))
    return among_fake / among_real if among_real else 1.0


def _to_nearest_fellow(images: Tensor) -> float:
    return torch.cdist(images.double(), images.double()).fill_diagonal_(torch.inf).amin(1).mean().item()


def copies(fake: Tensor, real_pages: Iterable[Tensor]) -> float:
    """The share of samples that are copies. A training image's duplicates count as one."""
    nearest = torch.full((len(fake), 2), torch.inf)
    for page in real_pages:
        distances = torch.cat([nearest, torch.cdist(fake, page)], 1)
        first = distances.amin(1, keepdim=True)
        second = distances.where(distances > 1.01 * first + 1, torch.inf).amin(1, keepdim=True)
        nearest = torch.cat([first, second], 1)
    return (nearest[:, 0] < COPY_RATIO * nearest[:, 1]).double().mean().item()


def review(gan: GAN, real: RealImages) -> tuple[dict[str, float], list[str]]:
    """Two measures of the generator that the run returns, and what its user should be told."""
    some_real = thumbnails(real.pages(SAMPLES))
    if len(some_real) < 2:
        return {}, []
    fake = _drawn(gan, gan.chosen)
    pages = real.pages(None)
    if gan.settings.flip:
        pages = chain.from_iterable((page, page[:, :, ::-1].copy()) for page in pages)
    measures = {"variety": variety(fake, some_real), "copies": copies(fake, (thumbnails([page]) for page in pages))}

    mend = "Try gan/auto, with its pretrained weights"
    if gan.settings.loss == "moments":
        mend = "Try more images, or a lower model.lr"
    elif not gan.settings.augment:
        mend += ", or model.augment=true"
    findings = []
    if measures["variety"] < LEAST_VARIETY:
        findings.append(
            f"The samples are nearly all alike: the generator has collapsed, or has barely trained. {mend}."
        )
    elif variety(_drawn(gan, gan.averaged), some_real) < LEAST_VARIETY:
        findings.append(f"Training collapsed after step {gan.best_step}, whose generator the run returns. {mend}.")
    if measures["copies"] > MOST_COPIES:
        findings.append(
            f"{measures['copies']:.0%} of the samples are copies of training images; see nearest.png. "
            f"Try more images{'' if gan.settings.augment else ', model.augment=true'}, or a lower trainer.max_steps."
        )
    return measures, findings


def _drawn(gan: GAN, generator: torch.nn.Module) -> Tensor:
    return thumbnails(gan.sample(range(start, start + 64), generator=generator) for start in range(0, SAMPLES, 64))
