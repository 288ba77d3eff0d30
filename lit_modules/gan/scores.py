"""How far generated images are from real ones."""

import hashlib
import warnings
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from functools import lru_cache
from typing import Protocol

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torchmetrics.image.fid import FrechetInceptionDistance
from torchmetrics.image.kid import KernelInceptionDistance

from lit_modules.gan import features
from lit_modules.gan.drawing import PAGE, images_a_pass
from lit_modules.gan.layers import as_colour
from lit_modules.gan.settings import GANSettings
from lit_modules.kernels import without_tf32

NEIGHBOURS = 3


class RealImages(Protocol):
    def pages(self, count: int | None) -> Iterator[np.ndarray]:
        """A random sample of at most `count`, always the same, in pieces: uint8, N x H x W x C."""

    def remembered(self, key: object, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """Something that depends on these images and on `key`, computed only once."""


class ImagesInMemory:
    """An ordinary loader's images."""

    def __init__(self, images: Tensor) -> None:  # N x C x H x W, uint8 or floats in [-1, 1]
        if images.is_floating_point():
            images = ((images.clamp(-1, 1) + 1) * 127.5).round().byte()
        self._pixels = images.permute(0, 2, 3, 1).cpu().numpy()

    def pages(self, count: int | None) -> Iterator[np.ndarray]:
        yield self._pixels[np.random.default_rng(0).permutation(len(self._pixels))[:count]]

    def remembered(self, key: object, compute: Callable[[], np.ndarray]) -> np.ndarray:
        return compute()


class Scorer:
    def __init__(self, settings: GANSettings, device: torch.device) -> None:
        self.name = settings.features
        self.count = settings.score_samples
        self.device = device
        self.network = deepcopy(features.load(self.name, settings.scoring_folder)).to(device)
        weights = hashlib.sha256()
        for weight in self.network.parameters():
            weights.update(weight.cpu().contiguous().numpy().data)
        self._key = self.name, weights.hexdigest(), self.count, device.type

    @torch.no_grad()
    def describe(self, pages: Iterable[np.ndarray]) -> Tensor:
        """The features of uint8 images, N x H x W x C."""
        found = []
        with without_tf32():
            for page in pages:
                images = torch.tensor(page, device=self.device).permute(0, 3, 1, 2)
                found += [self.network(_opaque(part)) for part in images.split(images_a_pass(page.shape[1:3]))]
        return torch.cat(found)

    def score(self, real: RealImages, draw: Callable[[range], np.ndarray], shared: bool) -> dict[str, float]:
        """`draw` gives the generated images of some numbers below `count`. If `shared`, the ranks take turns."""
        known = real.remembered(self._key, lambda: self.describe(real.pages(self.count)).cpu().numpy())
        if len(known) < 2:
            return {}
        rank, ranks = (dist.get_rank(), dist.get_world_size()) if shared else (0, 1)
        fake = torch.zeros(self.count, known.shape[1], device=self.device)
        for start in range(rank * PAGE, self.count, ranks * PAGE):
            fake[start : start + PAGE] = self.describe([draw(range(start, min(start + PAGE, self.count)))])
        reference = torch.tensor(known, device=self.device)
        if shared:
            dist.all_reduce(fake)
            dist.broadcast(reference, 0)  # another node's may be rounded otherwise, and all must reach one verdict

        found = compare(reference, fake) | {"samples": self.count, "real_images": len(known)}
        return {self.metric(name): value for name, value in found.items()}

    def metric(self, name: str) -> str:
        """A score's name says whose features it is of. Only Inception's are FID and KID."""
        standard = {"fd": "fid", "kd": "kid"} if self.name == "inception" else {}
        return standard.get(name, f"{name}_{self.name}")


scorer_for = lru_cache(1)(Scorer)


def _opaque(images: Tensor) -> Tensor:
    """uint8 images with three channels."""
    if images.shape[1] < 4:
        return as_colour(images)
    return ((as_colour(images / 127.5 - 1) + 1) * 127.5).round().byte()


def compare(real: Tensor, fake: Tensor) -> dict[str, float]:
    """Of features: the Fréchet (Heusel et al. 2017) and kernel (Bińkowski et al. 2018) distances, precision, recall."""
    given = nn.Identity()
    fewer = min(len(real), len(fake))
    given.num_features = real.shape[1]  # type: ignore[assignment]
    with torch.random.fork_rng([]), warnings.catch_warnings(action="ignore"):  # the kernel distance draws subsets
        torch.default_generator.manual_seed(0)
        frechet = FrechetInceptionDistance(given, sync_on_compute=False)
        subsets = min(100, 2 * -(-max(len(real), len(fake)) // min(fewer, 1000)))
        kernel = KernelInceptionDistance(given, subsets, min(fewer, 1000), sync_on_compute=False)
        for metric in (frechet, kernel):
            metric.to(real.device).update(real.double(), real=True)
            metric.update(fake.double(), real=False)
        distances = {"fd": frechet.compute().item(), "kd": kernel.compute()[0].item()}
    return distances | {"precision": covered(fake, by=real), "recall": covered(real, by=fake)}


def covered(points: Tensor, by: Tensor) -> float:
    """Kynkäänniemi et al. 2019: the share of `points` that are as near to one of `by` as its third neighbour is."""
    points, by = points - by.mean(0), by - by.mean(0)  # so that distances lose no digits
    nearest = min(NEIGHBOURS + 1, len(by))  # with itself
    radii = torch.cat([torch.cdist(some, by).topk(nearest, largest=False).values[:, -1] for some in by.split(512)])
    return torch.cat([(torch.cdist(some, by) <= radii).any(1) for some in points.split(512)]).double().mean().item()
