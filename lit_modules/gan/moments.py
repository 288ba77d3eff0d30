"""A discriminator that is a quadratic form in frozen features, so that it needs no optimizer.

Among quadratic forms of unit norm, the one that best tells two sets of vectors apart is the gap between their second
moments (McGan, Mroueh et al. 2017). Here the vectors are the places of a pretrained network's maps (as in Projected
GAN, Sauer et al. 2021), whitened by the real images' statistics. The real moments are measured, and the gap follows
the generator's recent batches. G then descends along the gap, until its features have the real means and covariances.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import unfold

from lit_modules.gan import resnet
from lit_modules.gan.layers import Resize, Size, as_colour

STAGES = 3
SCENE_SIDE = 64  # pixels at which the network sees a whole image
DETAIL_FROM = 96  # its first stage also sees a larger image at the image's own size,
DETAIL_SIDE = 256  # up to this
LAYOUT_SIDE = 8
PATCH_SIDE = 4
GAP_RATE = 0.2  # the newest batch's share in the gap
# Whitening adds this share of the mean variance to each direction, so that the faintest don't count in full.
FEATURE_RIDGE = 0.3
PIXEL_RIDGE = 0.01


class View(NamedTuple):
    """One way of cutting an image into vectors."""

    length: int
    weight: float
    ridge: float


class Form(nn.Module):
    """The quadratic form of one view. It takes N x P x K: for each image, P vectors that begin with `given` numbers.

    Those are a 1, which makes the means part of the second moments, and any class code.
    """

    measured: Tensor  # the real images' second moments
    whitening: Tensor
    real: Tensor  # the same, whitened
    gap: Tensor  # generated less real, whitened

    def __init__(self, view: View, given: int) -> None:
        super().__init__()
        self.view = view
        self.given = given
        size = given + view.length
        for name in ("measured", "whitening", "real", "gap"):
            self.register_buffer(name, torch.zeros(size, size))

    def settle(self) -> None:
        """Takes the whitening, and the whitened moments, from those measured."""
        measured = self.measured.double()
        variances = measured.diagonal() - measured[0].square()
        ridge = torch.full_like(variances, 1e-4)
        ridge[self.given :] += self.view.ridge * variances[self.given :].mean()
        root, _ = torch.linalg.cholesky_ex(measured + ridge.diag())
        identity = torch.eye(len(root), dtype=root.dtype, device=root.device)
        # Rounded now, so that in bf16 real and generated vectors still go through the same matrix.
        whitening = torch.linalg.solve_triangular(root, identity, upper=False).bfloat16().double()
        self.whitening.copy_(whitening.T)
        self.real.copy_(whitening @ measured @ whitening.T)

    def forward(self, white: Tensor, own_share: float = 0) -> Tensor:
        """How far each image's whitened moments lie from the real ones along the gap, in which it has `own_share`.

        That share is left out. An image that had to close its own gap would hold a little of everything.
        """
        _, places, length = white.shape
        form = self.gap + own_share * self.real
        along = ((white @ form) * white).sum((1, 2)).to(form.dtype) / places - (form * self.real).sum()
        gram = white @ white.mT if places < length else white.mT @ white  # of equal norm, so take the smaller
        own = gram.square().sum((1, 2)).to(form.dtype) / places**2
        unit = (self.gap.norm() + 1e-6) * math.sqrt(length)
        return self.view.weight * (along - own_share * own / 2) / unit


def second_moments(vectors: Tensor) -> Tensor:
    """Of N x P x K: K x K."""
    rows = vectors.detach().flatten(0, 1)
    return rows.T @ rows / len(rows)


class Discriminator(nn.Module):
    """Images in [-1, 1] to scores that are 0 for real ones on average, and lower for generated ones."""

    batches_measured: Tensor

    def __init__(self, size: Size, channels: int, code_dim: int) -> None:
        super().__init__()
        self.network = resnet.ResNet(STAGES)
        self.scene = Resize.to_area(size, SCENE_SIDE)
        self.layout = Resize.to_area(size, LAYOUT_SIDE)
        side = round(math.sqrt(math.prod(size)))
        self.detail = Resize.to_area(size, min(side, DETAIL_SIDE)) if side > DETAIL_FROM else None

        views = [View(width, 1, FEATURE_RIDGE) for width in resnet.WIDTHS[:STAGES]]
        if self.detail:
            views.append(View(resnet.WIDTHS[0], 1, FEATURE_RIDGE))
        views.append(View(channels * PATCH_SIDE**2, 0.2, PIXEL_RIDGE))
        views.append(View(channels * math.prod(self.layout.size), 0.3, FEATURE_RIDGE))
        self.forms: Sequence[Form] = nn.ModuleList(Form(view, 1 + code_dim) for view in views)  # type: ignore[assignment]
        self.register_buffer("batches_measured", torch.zeros(()))

    def vectors(self, images: Tensor, codes: Tensor | None) -> list[Tensor]:
        """N x P x K for each view: the network's maps, small patches of pixels, and a thumbnail."""
        colour = as_colour(images)
        maps = self.network(self.scene(colour))
        if self.detail:
            maps += self.network(self.detail(colour), stages=1)
        views = [each.flatten(2).mT for each in maps]
        views.append(unfold(images, PATCH_SIDE, stride=PATCH_SIDE - 1).mT)  # a stride that meets every phase
        views.append(self.layout(images).flatten(1)[:, None])

        ones = images.new_ones(len(images), 1)
        given = ones if codes is None else torch.cat([ones, codes], 1)
        return [torch.cat([given[:, None].to(view.dtype).expand(-1, view.shape[1], -1), view], 2) for view in views]

    @torch.no_grad()
    def moments(self, images: Tensor, codes: Tensor | None) -> list[Tensor]:
        """A batch's second moments, for each view."""
        views = self.vectors(images, codes)
        with torch.autocast(images.device.type, enabled=False):
            return [second_moments(view.to(self.batches_measured.dtype)) for view in views]

    def measure(self, moments: list[Tensor]) -> None:
        """Adds a real batch's moments to the mean of those so far."""
        self.batches_measured += 1
        for form, batch in zip(self.forms, moments, strict=True):
            form.measured.lerp_(batch, 1 / self.batches_measured)
            form.settle()

    def whitened(self, images: Tensor, codes: Tensor | None) -> list[Tensor]:
        return [view @ form.whitening for form, view in zip(self.forms, self.vectors(images, codes), strict=True)]

    def follow(self, moments: list[Tensor], rate: float) -> None:
        """D's move, given a generated batch's whitened moments."""
        for form, batch in zip(self.forms, moments, strict=True):
            form.gap.lerp_(batch - form.real, rate)

    def score(self, views: list[Tensor], own_share: float = 0) -> Tensor:
        along = [form(white, own_share) for form, white in zip(self.forms, views, strict=True)]
        return -torch.stack(along).sum(0)

    def gap(self) -> Tensor:
        """Its size, which falls as G learns."""
        return torch.stack([form.gap.norm() / math.sqrt(len(form.gap)) for form in self.forms]).mean()

    def forward(self, images: Tensor, codes: Tensor | None = None) -> Tensor:  # N, C, H, W -> N
        return self.score(self.whitened(images, codes))
