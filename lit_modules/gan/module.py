from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from copy import deepcopy
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor, nn

from lit_modules.averaging import Average
from lit_modules.base import Model
from lit_modules.capture import Metrics, Stretches
from lit_modules.gan import networks
from lit_modules.gan.augmentation import DRAWS, augment
from lit_modules.gan.drawing import Latents, draw, pictures
from lit_modules.gan.losses import LOSSES, gradient_penalty
from lit_modules.gan.scores import RealImages, scorer_for
from lit_modules.gan.settings import GANSettings
from lit_modules.seeds import seeded

Batch = Tensor | Sequence[Tensor]
Benchmarks = Mapping[str, Callable[[int, int], RealImages]]  # given the images' side and channels

PLAYERS = ("averaged.", "discriminator.")
VALIDATION_SEEDS = 2**40  # far from those that score the generator which they chose


class GAN(Model):
    """`settings` are the fields of `GANSettings`. With `classes`, each name to its count, it is conditional.

    A batch is N x C x H x W images, uint8 or floats in [-1, 1], alone or followed in a tuple by N class numbers.
    Three generators are held: the one that is trained, its running average, and the average that scored best.
    """

    unit = "images"
    best: Tensor  # the kept generator's Fréchet distance and its step, which is 0 until a validation

    def __init__(
        self, image_size: int, channels: int, classes: Mapping[str, int] | None = None, seed: int = 0, **settings: Any
    ) -> None:
        super().__init__()
        self.settings, self.seed = GANSettings(**settings).settled(image_size), seed
        self.image_shape, self.classes = (image_size, image_size, channels), dict(classes or {})
        data = {"image_size": int(image_size), "channels": int(channels), "classes": self.classes, "seed": int(seed)}
        self.save_hyperparameters(data | self.settings.model_dump())

        self.latents = Latents(self.settings, list(self.classes.values()), seed)
        reference = self.latents.batch(self.settings.reference_size, seeded(seed, "reference"))
        self.discriminator, self.generator, self.averaged = networks.build(
            self.settings, image_size, channels, self.latents.code_dim, reference, seed
        )
        self.kept = deepcopy(self.averaged)
        self.register_buffer("best", torch.zeros(2, dtype=torch.float64))
        self.register_load_state_dict_pre_hook(_supply_best)
        self.to(memory_format=torch.channels_last)
        self.score_as(self.settings)

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        betas, on_gpu = (self.settings.beta1, self.settings.beta2), self.device.type == "cuda"
        return [
            torch.optim.Adam(player.parameters(), self.settings.lr, betas, fused=True, capturable=on_gpu)
            for player in (self.discriminator, self.generator)
        ]

    def on_train_start(self) -> None:
        super().on_train_start()
        self.train()
        if self.settings.compile:
            self.generator.compile(dynamic=False)
            # A compiled network has no second derivative, and may allow only one backward pass.
            if not self.settings.gamma and self.settings.updates == "alternating":
                self.discriminator.compile(dynamic=False)
        self._player = cache(lambda *moves: self.runner(partial(self.play, *moves)))
        self._average = Average(self.averaged, self.generator, self.settings.average_decay)

    def on_train_end(self) -> None:
        del self._player  # frees the graphs' memory

    def train_on(self, batch: Batch) -> Metrics:
        step, settings = self.global_step, self.settings
        g_moves = (step + 1) % settings.d_steps == 0
        penalised = bool(settings.gamma) and step % settings.penalty_every == 0
        random = seeded(self.seed, "noise", step, self.global_rank, device=self.device)
        metrics = self._player(g_moves, penalised)(*self.deal(batch, random))
        self._average.follow(self.global_step)
        return metrics

    def deal(self, batch: Batch, random: torch.Generator) -> tuple[Tensor, Tensor, Tensor]:
        """All that chance decides in a round: real images, G's inputs for the same classes, and the augmentation."""
        images, *labels = [batch] if isinstance(batch, Tensor) else batch
        if self.classes and not labels:
            raise ValueError("a conditional GAN needs batches of images and class numbers")
        inputs = self.latents.batch(len(images), random, labels[0] if self.classes else None)
        return (
            images,
            inputs,
            torch.rand(len(images), DRAWS * self.settings.augment, generator=random, device=self.device),
        )

    def shown(self, images: Tensor, draws: Tensor) -> Tensor:
        """Images as D sees them."""
        images = images if images.is_floating_point() else images / 127.5 - 1
        return augment(images, draws) if self.settings.augment else images

    def play(self, g_moves: bool, penalised: bool, images: Tensor, inputs: Tensor, draws: Tensor) -> Stretches:
        """A move of D and, if it is due, one of G."""
        (d_optimizer, g_optimizer), settings = self.trainer.optimizers, self.settings
        losses, judge = LOSSES[settings.loss], partial(self.discriminator, codes=self.latents.codes_in(inputs))
        together = g_moves and settings.updates == "simultaneous"
        with torch.set_grad_enabled(g_moves):
            real, fake = self.shown(images, draws).detach(), self.shown(self.generator(inputs), draws)
        if penalised:  # in full precision
            real, fake = (each.to(self.dtype).requires_grad_() for each in (real, fake))

        with torch.autocast(self.device.type, enabled=False) if penalised else nullcontext():
            on_real, on_fake = judge(real), judge(fake)
            d_loss, g_loss = losses.discriminator(on_real, on_fake), losses.generator(on_real.detach(), on_fake)
            penalty = d_loss.new_zeros(())
            if penalised:
                r1, r2 = gradient_penalty(on_real, real), gradient_penalty(on_fake, fake)
                penalty = (settings.gamma or 0) / 2 * (r1 + r2) * settings.penalty_every
            (d_loss + penalty).backward(inputs=list(self.discriminator.parameters()), retain_graph=together)
        if together:
            g_loss.backward(inputs=list(self.generator.parameters()))
        yield from self.descend(d_optimizer, len(real))

        if g_moves and not together:
            self.discriminator.requires_grad_(False)
            rival = judge(real.detach()) if settings.loss == "relativistic" else on_real.detach()
            g_loss = losses.generator(rival, judge(fake))
            g_loss.backward(inputs=list(self.generator.parameters()))
            self.discriminator.requires_grad_(True)
        if g_moves:
            yield from self.descend(g_optimizer, len(real))

        return {
            "train/d_loss": d_loss.detach(),
            "train/g_loss": g_loss.detach(),
            "train/d_real": on_real.detach().sigmoid().mean(),
            "train/d_fake": on_fake.detach().sigmoid().mean(),
        } | ({"train/penalty": penalty.detach()} if settings.gamma else {})

    @property
    def chosen(self) -> nn.Module:
        """The best generator if pretrained features chose it, and otherwise the last."""
        return self.kept if self.best[1] and self.settings.features != "random" else self.averaged

    def sample(self, seeds: Iterable[int], label: str | None = None, generator: nn.Module | None = None) -> np.ndarray:
        """Each seed's image: uint8, N x H x W x C. With no `label`, classes come as often as in the training data."""
        if label is not None and label not in self.classes:
            raise ValueError(f"there is no class {label}")
        number = None if label is None else list(self.classes).index(label)
        return draw(generator or self.chosen, self.latents, seeds, number)

    def pictures(self, final: bool) -> dict[str, Image]:
        return pictures(self.chosen if final else self.averaged, self.latents, self.image_shape[0], final)

    def snapshot(self) -> dict[str, Tensor]:
        return {name: each for name, each in self.state_dict().items() if name.startswith(PLAYERS)}

    def score_as(self, settings: GANSettings) -> None:
        self._scoring = settings

    def validate(self, validation: Benchmarks) -> dict[str, float]:
        if not (metrics := self._score(validation, self.averaged, VALIDATION_SEEDS)):
            return {}
        distance = metrics[f"val/{scorer_for(self._scoring, self.device).metric('fd')}"]
        self._stale += 1
        if not self.best[1] or distance < self.best[0]:
            self.kept.load_state_dict(self.averaged.state_dict())
            self.best.copy_(self.best.new_tensor([distance, self.global_step]))
            self._stale = 0
        return metrics

    def score(self, benchmarks: Benchmarks) -> dict[str, float]:
        metrics = self._score(benchmarks, self.chosen, 0)
        return metrics | {"best_val/step": self.best[1].item()} if metrics and self.best[1] else metrics

    @property
    def converged(self) -> bool:
        return 0 < self.settings.patience <= self._stale

    def _score(self, benchmarks: Benchmarks, generator: nn.Module, first_seed: int) -> dict[str, float]:
        def drawn(numbers: range) -> np.ndarray:
            return self.sample((first_seed + number for number in numbers), generator=generator)

        if self._scoring.features == "none":
            return {}
        scorer = scorer_for(self._scoring, self.device)
        return {
            f"{split}/{name}": value
            for split, real in benchmarks.items()
            for name, value in scorer.score(real(*self.image_shape[1:]), drawn, self.ranks_share_scoring).items()
        }


def _supply_best(gan: GAN, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """For a checkpoint with no best generator."""
    if f"{prefix}best" not in state:
        state |= gan.kept.state_dict(prefix=f"{prefix}kept.") | {f"{prefix}best": gan.best}
