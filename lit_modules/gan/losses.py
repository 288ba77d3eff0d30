"""The players' losses, on D's logits for real and for generated images.

With D = sigmoid(logit): -log D = softplus(-logit) and -log(1 - D) = softplus(logit).
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import relu, softplus

from lit_modules.settings import MismatchError

LossPair = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]  # D's loss and G's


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


class Losses(NamedTuple):
    discriminator: Callable[[Tensor, Tensor], Tensor]
    generator: Callable[[Tensor, Tensor], Tensor]

    @classmethod
    def of(cls, loss: LossPair) -> "Losses":
        """From a user's function."""
        trial = loss(torch.zeros(2), torch.zeros(2))
        if not isinstance(trial, tuple | list) or [getattr(each, "shape", None) for each in trial] != [(), ()]:
            raise MismatchError("A loss must return two scalar tensors: the discriminator's loss and the generator's.")
        return cls(lambda real, fake: loss(real, fake)[0], lambda real, fake: loss(real, fake)[1])


LOSSES = {
    "minimax": Losses(cross_entropy, lambda real, fake: -cross_entropy(real, fake)),
    "non_saturating": Losses(cross_entropy, non_saturating),
    "hinge": Losses(hinge, lambda real, fake: -fake.mean()),
    "relativistic": Losses(relativistic, lambda real, fake: relativistic(fake, real)),
    "moments": Losses(lambda real, fake: fake.mean() - real.mean(), lambda real, fake: -fake.mean()),
}
