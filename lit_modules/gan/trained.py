"""The parts of a GAN that draw. They open without Lightning, whose import takes seconds."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lit_modules.gan import networks
from lit_modules.gan.drawing import Latents, Painter
from lit_modules.gan.layers import as_size
from lit_modules.gan.settings import GANSettings
from lit_modules.kernels import use_stock_kernels


class Drawing:
    image_shape: tuple[int, int, int]
    classes: dict[str, int]
    latents: Latents

    @property
    def chosen(self) -> Any:
        raise NotImplementedError

    def sample(
        self, seeds: Iterable[int], label: str | None = None, generator: nn.Module | None = None, truncation: float = 1
    ) -> np.ndarray:
        """Each seed's image: uint8, N x H x W x C. With no `label`, classes come as often as in the training data.

        `truncation` scales the noise: below 1, images are more typical and less varied.
        """
        return self.painter(generator, truncation).draw(seeds, self.class_number(label))

    def painter(self, generator: nn.Module | None = None, truncation: float = 1) -> Painter:
        return Painter(self.chosen if generator is None else generator, self.latents, self.image_shape, truncation)

    def class_number(self, label: str | None) -> int | None:
        if label is not None and label not in self.classes:
            raise ValueError(f"there is no class {label}")
        return None if label is None else list(self.classes).index(label)


class TrainedGAN(Drawing):
    """Of a checkpoint whose generator is one of Tercet's own."""

    def __init__(self, checkpoint: Mapping[str, Any], device: str) -> None:
        given, self._state = checkpoint["hyper_parameters"], checkpoint["state_dict"]
        self._settings = GANSettings.among(given)
        self._device = device
        self.image_shape = *as_size(given["image_size"]), given["channels"]
        self.classes = given["classes"]
        self.best_step = int(self._state["best"][-1])
        self.latents = Latents(self._settings, list(self.classes.values()), given["seed"])
        self.latents.load_state_dict(weights_of("latents", self._state))
        if device == "cuda":
            use_stock_kernels()

    @property
    def chosen(self) -> nn.Module:
        return self._generator("kept") if self.best_step else self.averaged

    @property
    def averaged(self) -> nn.Module:
        return self._generator("averaged")

    def _generator(self, name: str) -> nn.Module:
        height, width, channels = self.image_shape
        reference = torch.empty(self._settings.reference_size, self.latents.noise_dim + self.latents.code_dim)
        with torch.random.fork_rng([]):
            generator = networks.generator_of(self._settings, (height, width), channels, reference.shape[1], reference)
        generator.load_state_dict(weights_of(name, self._state))
        return generator.to(self._device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]


def weights_of(network: str, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """One network's part of a GAN's state."""
    prefix = f"{network}."
    return {name.removeprefix(prefix): each for name, each in state.items() if name.startswith(prefix)}
