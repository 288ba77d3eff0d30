"""How a GAN's two networks train."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from lit_modules.averaging import EMA, AveragedModel
from lit_modules.capture import Metrics, Segments, run_eagerly
from lit_modules.gan import augmentation, moments, resnet, schedules
from lit_modules.gan.drawing import Latents
from lit_modules.gan.losses import Losses
from lit_modules.gan.penalty import PenalisedConvolutions, gradient_penalty
from lit_modules.gan.settings import GANSettings
from lit_modules.seeds import seeded

Batch = Tensor | Sequence[Tensor]

# The real moments are measured on each of the first batches, and then on one in so many.
FIRST_MEASURED = 256
MEASURE_EVERY = 16


class Players(AveragedModel):
    """The training half of `GAN`, which builds what is named here."""

    settings: GANSettings
    seed: int
    generator: Any
    discriminator: Any
    latents: Latents
    losses: Losses

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        betas = self.settings.beta1, self.settings.beta2
        on_gpu = self.device.type == "cuda"
        return [
            torch.optim.Adam(_trainable(player), rate, betas, fused=True, capturable=on_gpu)
            for player, rate in self._rates()
        ]

    def _rates(self) -> list[tuple[nn.Module, float]]:
        """The players that have an optimizer, each with its learning rate."""
        settings = self.settings
        if settings.loss == "moments":
            return [(self.generator, settings.lr)]
        return [(self.discriminator, settings.d_lr or settings.lr), (self.generator, settings.lr)]

    def on_fit_start(self) -> None:
        super().on_fit_start()
        if self.settings.has_schedule and self.trainer.max_steps < 0:
            raise ValueError("a schedule needs the run's length: set the Trainer's max_steps")
        if self.settings.loss == "moments" and not self.discriminator.batches_measured:  # or a checkpoint had them
            self.discriminator.network.take_weights(resnet.stored_weights(self.settings.resnet_folder))

    def on_train_start(self) -> None:
        super().on_train_start()
        settings = self.settings
        if settings.compile:
            self.generator.compile(dynamic=False)
            # A compiled network has no second derivative, and may allow only one backward pass.
            if not settings.gamma and settings.updates == "alternating":
                self.discriminator.compile(dynamic=False)
        if settings.rates_change:  # a captured step would keep a plain number as it was recorded
            for optimizer in self.trainer.optimizers:
                optimizer.param_groups[0]["lr"] = torch.zeros((), device=self.device)
        self._step = self.runner(self.match if settings.loss == "moments" else self.play)
        self._ema = EMA(self.averaged, self.generator, settings.average_decay, bool(settings.generator))

    def on_train_end(self) -> None:
        del self._step  # frees the graphs' memory

    def train_on(self, batch: Batch) -> Metrics:
        step, settings = self.global_step, self.settings
        random = seeded(self.seed, "noise", step, self.global_rank, device=self.device)
        images, inputs, draws = self.draw_inputs(batch, random, schedules.augment_share(settings, step))
        if len(images) < settings.accumulate:
            raise ValueError(f"a batch of {len(images)} can't be taken in accumulate={settings.accumulate} parts")
        if settings.rates_change:
            factor = schedules.rate_factor(settings, step, self.trainer.max_steps)
            for optimizer, (_, rate) in zip(self.trainer.optimizers, self._rates(), strict=True):
                optimizer.param_groups[0]["lr"].fill_(factor * rate)

        if settings.loss == "moments":
            if step < FIRST_MEASURED or step % MEASURE_EVERY == 0:
                run_eagerly(self.measure, images, inputs, draws)
            metrics = self._step(inputs, draws)
        else:
            g_moves = (step + 1) % settings.d_steps == 0
            gamma = None
            if settings.gamma and step % settings.penalty_every == 0:
                gamma = inputs.new_full((), schedules.gamma(settings, step))
            metrics = self._step(g_moves, gamma, images, inputs, draws)
        self._ema.update(step)
        return metrics

    def draw_inputs(self, batch: Batch, random: torch.Generator, augment_share: float) -> tuple[Tensor, Tensor, Tensor]:
        """All that chance decides in a step: real images, G's inputs for the same classes, and the augmentation."""
        images, *labels = [batch] if isinstance(batch, Tensor) else batch
        is_conditional = self.latents.codes is not None
        if is_conditional and not labels:
            raise ValueError("a conditional GAN needs batches of images and class numbers")
        inputs = self.latents.batch(len(images), random, labels[0] if is_conditional else None)
        draws = inputs.new_empty(len(images), 0)
        if self.settings.augment:
            draws = augmentation.draw(len(images), augment_share, random)
        if self.settings.flip:
            images = augmentation.flip(images, random)
        return images, inputs, draws

    def as_d_sees(self, images: Tensor, draws: Tensor) -> Tensor:
        images = images if images.is_floating_point() else images / 127.5 - 1
        return augmentation.augment(images, draws) if self.settings.augment else images

    def logits(self, discriminator: nn.Module, images: Tensor, codes: Tensor | None) -> Tensor:
        if self.settings.discriminator:
            return discriminator(images.contiguous()).flatten().float()
        return discriminator(images, codes)

    def _parts(self, *batch: Tensor) -> Iterator[tuple[float, tuple[Tensor, ...]]]:
        """The pieces whose gradients accumulate, each with its share of the batch."""
        for part in zip(*(each.tensor_split(self.settings.accumulate) for each in batch), strict=True):
            yield len(part[0]) / len(batch[0]), part

    # Against a discriminator that is trained

    def play(self, g_moves: bool, gamma: Tensor | None, images: Tensor, inputs: Tensor, draws: Tensor) -> Segments:
        """A move of D, with a penalty if there is a `gamma`, and one of G if it is due."""
        settings = self.settings
        d_optimizer, g_optimizer = self.trainer.optimizers
        together = g_moves and settings.updates == "simultaneous"
        g_follows = g_moves and not together
        keeps_fake = g_follows and settings.accumulate == 1  # all parts' activations at once would save no memory

        metrics: Metrics = {}
        for share, (some_images, some_inputs, some_draws) in self._parts(images, inputs, draws):
            codes = self.latents.codes_in(some_inputs)
            real = self.as_d_sees(some_images, some_draws).detach()
            with torch.set_grad_enabled(together or keeps_fake):
                fake = self.as_d_sees(self.generator(some_inputs), some_draws)
            if gamma is not None:
                real = real.to(self.dtype).requires_grad_()
                fake = fake.to(self.dtype).requires_grad_()
            for name, value in self._judge(real, fake, codes, gamma, share, together).items():
                metrics[name] = metrics.get(name, 0) + share * value.detach()
        yield from self.descend(d_optimizer, len(images))

        if g_follows:
            g_losses = []
            for share, (some_images, some_inputs, some_draws) in self._parts(images, inputs, draws):
                if not keeps_fake:
                    real = self.as_d_sees(some_images, some_draws)
                    fake = self.as_d_sees(self.generator(some_inputs), some_draws)
                g_losses.append(self._reply(real.detach(), fake, self.latents.codes_in(some_inputs), share))
            metrics["train/g_loss"] = torch.stack(g_losses).sum()
        if g_moves:
            yield from self.descend(g_optimizer, len(images))
        return metrics

    def _judge(
        self, real: Tensor, fake: Tensor, codes: Tensor | None, gamma: Tensor | None, share: float, with_g: bool
    ) -> Metrics:
        """Adds to D's gradients and, `with_g`, to G's."""
        penalised = gamma is not None
        with torch.autocast(self.device.type, enabled=False) if penalised else nullcontext():
            with PenalisedConvolutions() if penalised else nullcontext():
                on_real = self.logits(self.discriminator, real, codes)
                on_fake = self.logits(self.discriminator, fake, codes)
            d_loss = self.losses.discriminator(on_real, on_fake)
            g_loss = self.losses.generator(on_real.detach(), on_fake)
            penalty = d_loss.new_zeros(())
            if gamma is not None:
                r1 = gradient_penalty(on_real, real)
                r2 = gradient_penalty(on_fake, fake)
                penalty = gamma / 2 * (r1 + r2) * self.settings.penalty_every
            (share * (d_loss + penalty)).backward(inputs=_trainable(self.discriminator), retain_graph=with_g)
        if with_g:
            (share * g_loss).backward(inputs=_trainable(self.generator))

        metrics = {
            "train/d_loss": d_loss,
            "train/g_loss": g_loss,
            "train/d_real": on_real.sigmoid().mean(),
            "train/d_fake": on_fake.sigmoid().mean(),
        }
        return metrics | {"train/penalty": penalty} if self.settings.gamma else metrics

    def _reply(self, real: Tensor, fake: Tensor, codes: Tensor | None, share: float) -> Tensor:
        """Adds to G's gradients against the D that has just moved, and returns this share of its loss."""
        loss = self.settings.loss
        with _frozen(_trainable(self.discriminator)):
            if loss in ("non_saturating", "hinge"):
                on_real = fake.new_zeros(len(fake))  # which G's loss doesn't read
            else:
                on_real = self.logits(self.discriminator, real, codes)
            g_loss = share * self.losses.generator(on_real, self.logits(self.discriminator, fake, codes))
            g_loss.backward(inputs=_trainable(self.generator))
        return g_loss.detach()

    # Against moments

    def measure(self, images: Tensor, inputs: Tensor, draws: Tensor) -> Segments:
        """Shows D a real batch."""
        means = [torch.zeros_like(form.measured) for form in self.discriminator.forms]
        for share, (some_images, some_inputs, some_draws) in self._parts(images, inputs, draws):
            real = self.as_d_sees(some_images, some_draws)
            found = self.discriminator.moments(real, self.latents.codes_in(some_inputs))
            torch._foreach_add_(means, found, alpha=share)
        yield from self.average_over_ranks(means, len(images))
        self.discriminator.measure(means)
        return {}

    def match(self, inputs: Tensor, draws: Tensor) -> Segments:
        """D's gap follows the generated images, and G moves to close it."""
        d = self.discriminator
        own_share = moments.GAP_RATE / (len(inputs) * self.trainer.world_size)
        g_losses = []
        for share, (some_inputs, some_draws) in self._parts(inputs, draws):
            fake = self.as_d_sees(self.generator(some_inputs), some_draws)
            views = d.whitened(fake, self.latents.codes_in(some_inputs))
            means = [moments.second_moments(view).to(self.dtype) for view in views]
            yield from self.average_over_ranks(means, len(fake))
            d.follow(means, share * moments.GAP_RATE)
            g_loss = -share * d.score(views, own_share).mean()
            g_loss.backward()
            g_losses.append(g_loss.detach())
        yield from self.descend(self.trainer.optimizers[0], len(inputs))
        return {"train/g_loss": torch.stack(g_losses).sum(), "train/gap": d.gap()}


def _trainable(network: nn.Module) -> list[nn.Parameter]:
    return [weight for weight in network.parameters() if weight.requires_grad]


@contextmanager
def _frozen(weights: Sequence[Tensor]) -> Iterator[None]:
    for weight in weights:
        weight.requires_grad_(False)
    try:
        yield
    finally:
        for weight in weights:
            weight.requires_grad_(True)
