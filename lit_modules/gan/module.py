import math
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any, Literal

import numpy as np
import torch
import torch.distributed as dist
from PIL.Image import Image
from torch import Tensor, nn

from lit_modules.base import load_weights
from lit_modules.gan import networks
from lit_modules.gan.drawing import Latents
from lit_modules.gan.layers import Size, as_size
from lit_modules.gan.losses import LOSSES, Losses, LossPair
from lit_modules.gan.players import Batch, Players
from lit_modules.gan.scores import ImagesInMemory, RealImages, scorer_for
from lit_modules.gan.settings import Architecture, Features, GANSettings, Schedule
from lit_modules.gan.trained import Drawing, weights_of
from lit_modules.seeds import seeded, seeded_everywhere
from lit_modules.settings import MismatchError

Benchmarks = Mapping[str, Callable[[Sequence[int]], RealImages]]  # given the images' shape, H x W x C

DEFAULTS = GANSettings()
VALIDATION_SEEDS = 2**40  # far from those that score the generator which they chose


class GAN(Players, Drawing):
    """`GANSettings` explains the options. With `classes`, each name to its count, it is conditional.

    `image_size` is a side, or a height and a width. A batch is N x C x H x W images, uint8 or floats in [-1, 1],
    alone or followed in a tuple by N class numbers.

    Three generators are held: the one that is trained, its running average, and the average that scored best.
    Your own `generator`, `discriminator` and `loss` are given as classes or functions, to `load_from_checkpoint` too.
    """

    unit = "images"
    lower_is_better = True

    def __init__(
        self,
        image_size: int | Size,
        channels: int,
        classes: Mapping[str, int] | None = None,
        seed: int = 0,
        *,
        generator: networks.Factory | None = None,
        discriminator: networks.Factory | None = None,
        loss: str | LossPair = DEFAULTS.loss,
        resnet_folder: str | None = DEFAULTS.resnet_folder,
        architecture: Architecture = DEFAULTS.architecture,
        blocks: int = DEFAULTS.blocks,
        outer_blocks: int = DEFAULTS.outer_blocks,
        width: int = DEFAULTS.width,
        noise: Literal["normal", "uniform"] = DEFAULTS.noise,
        noise_dim: int = DEFAULTS.noise_dim,
        gamma: float | None = DEFAULTS.gamma,
        penalty_every: int = DEFAULTS.penalty_every,
        spectral_norm: bool = DEFAULTS.spectral_norm,
        augment: bool = DEFAULTS.augment,
        augment_share: float | None = DEFAULTS.augment_share,
        flip: bool = DEFAULTS.flip,
        d_steps: int = DEFAULTS.d_steps,
        updates: Literal["alternating", "simultaneous"] = DEFAULTS.updates,
        norm: Literal["batch", "virtual"] = DEFAULTS.norm,
        reference_size: int = DEFAULTS.reference_size,
        lr: float = DEFAULTS.lr,
        d_lr: float | None = DEFAULTS.d_lr,
        schedule: Schedule = DEFAULTS.schedule,
        burn_in: int = DEFAULTS.burn_in,
        accumulate: int = DEFAULTS.accumulate,
        beta1: float = DEFAULTS.beta1,
        beta2: float = DEFAULTS.beta2,
        average_decay: float = DEFAULTS.average_decay,
        compile: bool = DEFAULTS.compile,  # noqa: A002
        features: Features = DEFAULTS.features,
        features_folder: str | None = DEFAULTS.features_folder,
        score_samples: int = DEFAULTS.score_samples,
        patience: int = DEFAULTS.patience,
    ) -> None:
        super().__init__()
        code = {"generator": generator, "discriminator": discriminator, "loss": loss}
        size = as_size(image_size)
        self.settings = GANSettings.among(locals() | _names_of(code)).settled(math.prod(size))
        self.seed = seed
        self.image_shape = *size, channels
        self.image_size = size[0] if size[0] == size[1] else size
        self.classes = dict(classes or {})
        if reason := self.settings.refuses({"classes": self.classes}):
            raise ValueError(reason)
        data = {"image_size": self.image_size, "channels": int(channels), "classes": self.classes, "seed": int(seed)}
        self.save_hyperparameters(data | self.settings.model_dump(), logger=False)

        self.losses = LOSSES[loss] if isinstance(loss, str) else Losses.of(loss)
        self.latents = Latents(self.settings, list(self.classes.values()), seed)
        with seeded_everywhere(seed, "weights"):
            self._build_networks(generator, discriminator)
        # A replay would repeat whatever a user's Python did as it was recorded.
        self.capture = not any(map(callable, code.values()))
        self.score_as(self.settings)

    def _build_networks(self, generator: networks.Factory | None, discriminator: networks.Factory | None) -> None:
        height, width, channels = self.image_shape
        reference = self.latents.batch(self.settings.reference_size, seeded(self.seed, "reference"))
        built = networks.build(self.settings, (height, width), channels, reference, self.seed)
        self.discriminator, self.generator, averaged = built
        offered = self.image_size, channels, reference.shape[1]
        if discriminator:
            self.discriminator = networks.custom_discriminator(discriminator, *offered)
        if generator:
            self.generator = networks.custom_generator(generator, *offered)
            averaged = deepcopy(self.generator)
        if self.settings.spectral_norm:
            networks.normalise_spectrally(self.discriminator)
        self.hold_averages(averaged, no_score=[0])

        # Users' networks keep the usual layout, on which their `view`s depend.
        channels_last = [] if generator else [self.generator, self.averaged, self.kept]
        channels_last += [] if discriminator else [self.discriminator]
        for network in channels_last:
            network.to(memory_format=torch.channels_last)

    def forward(self, noise: Tensor, labels: Tensor | None = None) -> Tensor:
        """N x noise_dim noise and, if it is conditional, N class numbers, to N x C x H x W images in [-1, 1]."""
        return self.chosen(self.latents(noise, labels))

    def start_from(self, checkpoint: Mapping[str, Any]) -> None:
        """Its best generator, and any trained discriminator. A class that both models have keeps its code."""
        state = checkpoint["state_dict"]
        theirs = checkpoint["hyper_parameters"]
        classes = list(theirs["classes"])
        if bool(classes) != bool(self.classes):
            raise MismatchError("only one of the two models is conditional")
        for name in ("generator", "averaged"):
            load_weights(self.get_submodule(name), weights_of(name, state))
        best = weights_of("kept", state)
        if state["best"][-1] and not all(map(torch.equal, best.values(), self.averaged.state_dict().values())):
            self.averaged.load_state_dict(best)
            self.generator.load_state_dict(best, strict=False)  # a DCGAN's own has no reference batch
        self.kept.load_state_dict(self.averaged.state_dict())
        if "moments" not in (self.settings.loss, theirs["loss"]):  # which are those of the other images
            load_weights(self.discriminator, weights_of("discriminator", state))
        for number, name in enumerate(self.classes):
            if name in classes and self.latents.codes is not None:
                self.latents.codes[number] = state["latents.codes"][classes.index(name)]

    # Samples

    def pictures(self, final: bool) -> dict[str, Image]:
        return self.painter(self.chosen if final else self.averaged).pictures(final)

    def snapshot(self) -> dict[str, Tensor]:
        players = ("averaged.", "discriminator.forms." if self.settings.loss == "moments" else "discriminator.")
        return {name: each for name, each in self.state_dict().items() if name.startswith(players)}

    # Scores

    def score_as(self, settings: GANSettings) -> None:
        self._scoring = settings

    def as_split(self, batches: list[Batch]) -> Callable[[Sequence[int]], RealImages]:
        images = ImagesInMemory(torch.cat([batch if isinstance(batch, Tensor) else batch[0] for batch in batches]))
        return lambda image_shape: images

    def validate(self, validation: Benchmarks) -> dict[str, float]:
        metrics = self._score(validation, self.averaged, VALIDATION_SEEDS)
        if metrics:
            distance = metrics[f"val/{scorer_for(self._scoring, self.device).metric('fd')}"]
            self.waited = 0 if self.keep_if_best([distance]) else self.waited + 1
        return metrics

    def score(self, benchmarks: Benchmarks) -> dict[str, float]:
        metrics = self._score(benchmarks, self.chosen, 0)
        return metrics | self.best_step_metric() if metrics else {}

    @property
    def converged(self) -> bool:
        return 0 < self.settings.patience <= self.waited

    def _score(self, benchmarks: Benchmarks, generator: nn.Module, first_seed: int) -> dict[str, float]:
        def drawn(numbers: range) -> np.ndarray:
            return self.sample((first_seed + number for number in numbers), generator=generator)

        if self._scoring.features == "none":
            return {}
        if self.ranks_share_scoring and self.settings.generator:  # each rank has running statistics of its own
            for buffer in generator.buffers():
                dist.broadcast(buffer, 0)
        scorer = scorer_for(self._scoring, self.device)
        return {
            f"{split}/{name}": value
            for split, real in benchmarks.items()
            for name, value in scorer.score(real(self.image_shape), drawn, self.ranks_share_scoring).items()
        }


def _names_of(code: Mapping[str, Any]) -> dict[str, Any]:
    """Hyperparameters hold the names of a user's classes and functions, which are never imported from there."""
    names = {}
    for option, given in code.items():
        if isinstance(given, str) and (option != "loss" or ":" in given):
            raise MismatchError(f"This GAN has its own {option}, {given}: import that, and pass it as {option}=.")
        if callable(given):
            named = given if hasattr(given, "__name__") else type(given)
            names[option] = f"{named.__module__}:{named.__name__.strip('<>')}"
    return names
