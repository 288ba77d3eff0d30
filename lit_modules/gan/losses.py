"""The players' losses, on D's logits for real and for generated images.

With D = sigmoid(logit): -log D = softplus(-logit) and -log(1 - D) = softplus(logit).
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import relu, softplus


def cross_entropy(real: Tensor, fake: Tensor) -> Tensor:
    """Goodfellow et al. 2014: -1/2 E log D(x) - 1/2 E log(1 - D(G(z)))"""
    return (softplus(-real).mean() + softplus(fake).mean()) / 2


def non_saturating(real: Tensor, fake: Tensor) -> Tensor:
    """-1/2 E log D(G(z)), whose gradient lives on where D rejects G's images with confidence."""
    return softplus(-fake).mean() / 2


def hinge(real: Tensor, fake: Tensor) -> Tensor:
    """Lim and Ye 2017: E max(0, 1 - D(x)) + E max(0, 1 + D(G(z)))"""
    return relu(1 - real).mean() + relu(1 + fake).mean()


def relativistic(real: Tensor, fake: Tensor) -> Tensor:
    """Jolicoeur-Martineau 2019: E softplus(D(G(z)) - D(x)), over pairs."""
    return softplus(fake - real).mean()


def gradient_penalty(logits: Tensor, images: Tensor) -> Tensor:
    """Mescheder et al. 2018: E |grad D|^2, which is R1 on real images and R2 on generated ones."""
    (slope,) = torch.autograd.grad(logits.sum(), images, create_graph=True)
    return slope.square().sum((1, 2, 3)).mean()


class Losses(NamedTuple):
    discriminator: Callable[[Tensor, Tensor], Tensor]
    generator: Callable[[Tensor, Tensor], Tensor]


LOSSES = {
    "minimax": Losses(cross_entropy, lambda real, fake: -cross_entropy(real, fake)),
    "non_saturating": Losses(cross_entropy, non_saturating),
    "hinge": Losses(hinge, lambda real, fake: -fake.mean()),
    "relativistic": Losses(relativistic, lambda real, fake: relativistic(fake, real)),
}
