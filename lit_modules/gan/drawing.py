"""From seeds to the generator's inputs, and on to images."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor, nn

from lit_modules.gan.settings import GANSettings
from lit_modules.gan.views import as_grid, between
from lit_modules.kernels import without_tf32
from lit_modules.seeds import seeded, seeded_globally
from lit_modules.settings import DivergedError

PAGE = 64  # seeds whose noise is drawn together
CODE_DIM = 64
CODE_SPREAD = 0.15  # a code as loud as the noise makes G ignore the noise, and draw one image for each class
CLASSES_SHOWN = 20


class Latents(nn.Module):
    """G's input is noise and, for a conditional GAN, the class's code: a fixed random vector, which D is given too."""

    codes: Tensor | None

    def __init__(self, settings: GANSettings, class_counts: list[int], seed: int) -> None:
        super().__init__()
        self.noise = settings.noise
        self.noise_dim = settings.noise_dim
        self.class_counts = class_counts
        self.code_dim = CODE_DIM if class_counts else 0
        codes = CODE_SPREAD * torch.randn(len(class_counts), CODE_DIM, generator=seeded(seed, "codes"))
        self.register_buffer("codes", codes if class_counts else None)

    def batch(self, count: int, random: torch.Generator, labels: Tensor | None = None) -> Tensor:
        """On the device of `random`. With no `labels`, classes come as often as in the training data."""
        noise = torch.empty(count, self.noise_dim, device=random.device)
        noise = noise.uniform_(-1, 1, generator=random) if self.noise == "uniform" else noise.normal_(generator=random)
        if self.class_counts and labels is None:
            labels = torch.tensor(self.class_counts).double().multinomial(count, True, generator=random)
        return self(noise, labels)

    def forward(self, noise: Tensor, labels: Tensor | None = None) -> Tensor:
        if self.codes is None:
            return noise
        if labels is None:
            raise ValueError("a conditional GAN needs a class number for each image")
        return torch.cat([noise, self.codes.to(noise.device)[labels]], 1)

    def codes_in(self, inputs: Tensor) -> Tensor | None:
        return inputs[:, self.noise_dim :] if self.code_dim else None


def images_a_pass(size: Sequence[int]) -> int:
    """A page or, of images so large that it would take gigabytes, a part of one."""
    return max(1, min(PAGE, PAGE * 256**2 // math.prod(size)))


@dataclass(frozen=True)
class Painter:
    """Gives one generator's images: uint8, N x H x W x C."""

    generator: nn.Module
    latents: Latents
    image_shape: Sequence[int]
    truncation: float = 1

    def draw(self, seeds: Iterable[int], label: int | None = None) -> np.ndarray:
        # A seed always has the same place in the same pass, so that not even rounding depends on the other seeds.
        count = images_a_pass(self.image_shape[:2])
        images = []
        for (page, part), wanted in groupby(seeds, lambda seed: (int(seed // PAGE), seed % PAGE // count)):
            pixels = self._pixels(self._page(page, label).split(count)[part], page)
            images.append(pixels[[seed % PAGE % count for seed in wanted]])
        return np.concatenate(images)

    def walk(self, seeds: Sequence[int], frames: int, label: int | None = None) -> Iterator[np.ndarray]:
        """From each seed's image to the next one's in so many frames, and back to the first."""
        stops = torch.stack([self._page(seed // PAGE, label)[seed % PAGE] for seed in seeds])
        for start, end in zip(stops, stops.roll(-1, 0), strict=True):
            yield self._pixels(self._between(start[None], end[None], frames + 1)[:-1])

    def pictures(self, final: bool) -> dict[str, Image]:
        """A grid of samples, with a row for each class if there are any; and at the end, walks between samples."""
        longer = max(self.image_shape[:2])
        side = 10 if longer <= 64 else 6 if longer <= 256 else 3
        if classes := min(len(self.latents.class_counts), CLASSES_SHOWN):
            rows = [self.latents.batch(side, seeded("columns"), torch.full((side,), label)) for label in range(classes)]
            found = {"samples": as_grid(self._pixels(torch.cat(rows)), side)}
        else:
            found = {"samples": as_grid(self.draw(range(side**2)))}
        if final:
            starts, ends = self.latents.batch(2 * side, seeded("walks")).chunk(2)
            found["interpolation"] = as_grid(self._pixels(self._between(starts, ends, side)), side)
        return found

    def _page(self, page: int, label: int | None) -> Tensor:
        labels = None if label is None else torch.full((PAGE,), label)
        return self.latents.batch(PAGE, seeded("sample", page), labels)

    def _between(self, starts: Tensor, ends: Tensor, points: int) -> Tensor:
        """Noise goes along an arc, and the code along a line, so that within one class it stays as it is."""
        inputs = between(starts, ends, points)
        lines = starts[:, None].lerp(ends[:, None], torch.linspace(0, 1, points)[:, None]).flatten(0, 1)
        inputs[:, self.latents.noise_dim :] = lines[:, self.latents.noise_dim :]
        return inputs

    @torch.no_grad()
    def _pixels(self, inputs: Tensor, page: int = 0) -> np.ndarray:
        inputs = inputs.clone()
        inputs[:, : self.latents.noise_dim] *= self.truncation
        device = next(self.generator.parameters()).device
        passes = inputs.to(device).split(images_a_pass(self.image_shape[:2]))
        with without_tf32(), seeded_globally("layers", page, device=device):  # a user's layers may add noise
            images = torch.cat([self.generator(some) for some in passes])
        if images.isnan().any():
            raise DivergedError("the generator's images are no longer finite")
        return ((images.clamp(-1, 1) + 1) * 127.5).round().byte().permute(0, 2, 3, 1).cpu().numpy()
