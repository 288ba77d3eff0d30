"""The GAN loops that one would write without Tercet, on the same networks and with the data already on the device."""

import math
import time
from collections.abc import Callable, Iterator
from itertools import count, pairwise
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import LambdaCallback
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import softplus

from lit_modules.gan import residual
from lit_modules.gan.augmentation import DRAWS, augment
from lit_modules.gan.dcgan import initialise
from lit_modules.gan.layers import as_size
from lit_modules.gan.penalty import gradient_penalty

WIDTH, BATCH, NOISE = 64, 128, 100


def networks(size: int, channels: int = 3, width: int = WIDTH) -> tuple[nn.Module, nn.Module]:
    widths = [width * min(2**level, 8) for level in range(int(math.log2(size / 4)))]

    def norm(channels: int) -> nn.Module:
        return nn.BatchNorm2d(channels, track_running_stats=False)

    g = nn.Sequential(nn.Linear(NOISE, 16 * widths[-1], bias=False), nn.Unflatten(1, (-1, 4, 4)))
    for coarse, fine in pairwise([*widths[::-1], channels]):
        g.extend([norm(coarse), nn.ReLU(True), nn.ConvTranspose2d(coarse, fine, 4, 2, 1, bias=fine == channels)])
    d = nn.Sequential(nn.Conv2d(channels, width, 4, 2, 1, bias=False), nn.LeakyReLU(0.2, True))
    for fine, coarse in pairwise(widths):
        d.extend([nn.Conv2d(fine, coarse, 4, 2, 1, bias=False), norm(coarse), nn.LeakyReLU(0.2, True)])
    return g.append(nn.Tanh()), d.extend([nn.Flatten(), nn.Linear(16 * widths[-1], 1)])


def plain_step(
    images: Tensor, compiled: bool = False, width: int = WIDTH, batch: int = BATCH, lr: float = 2e-4
) -> tuple[Callable[[], None], nn.Module]:
    """A step, and the generator that it trains. `compiled` adds bf16, channels-last, fused Adam and CUDA graphs."""
    device, layout = images.device, torch.channels_last if compiled else torch.contiguous_format
    g, d = networks(images.shape[-1], images.shape[1], width)
    for network in (g, d):
        initialise(network, torch.default_generator)
        network.to(device, memory_format=layout)  # type: ignore[call-overload]
    g_adam, d_adam = _adam(g, lr, fused=compiled or None), _adam(d, lr, fused=compiled or None)
    generate, judge = (torch.compile(network, mode="reduce-overhead") if compiled else network for network in (g, d))
    real_batches = _batches(images.contiguous(memory_format=layout), batch)

    def step() -> None:
        if compiled:
            torch.compiler.cudagraph_mark_step_begin()
        with torch.autocast(device.type, torch.bfloat16, enabled=compiled):
            fake = generate(torch.randn(batch, NOISE, device=device))
            d_loss = _loss(judge(next(real_batches)), real=True) + _loss(judge(fake.detach()), real=False)
        _descend(d_adam, d_loss)
        with torch.autocast(device.type, torch.bfloat16, enabled=compiled):
            g_loss = _loss(judge(fake), real=True)
        _descend(g_adam, g_loss)

    return step, g


def plain_loop(images: Tensor, warm_up: int, steps: int, compiled: bool = False) -> float:
    """Images a second."""
    return BATCH * _steps_a_second(plain_step(images, compiled)[0], images.device, warm_up, steps)


def modern_loop(images: Tensor, warm_up: int, steps: int) -> float:
    """gan/modern's networks and arithmetic: simultaneous moves, augmentation, and a penalty every fourth step."""
    device = images.device
    size = as_size(images.shape[2:]), 3, WIDTH
    real_batches = _batches(images)
    numbers = count()
    g, d = residual.Generator(*size, 64, blocks=2).to(device), residual.Discriminator(*size, blocks=2).to(device)
    optimizers = [torch.optim.Adam(network.parameters(), 1e-3, (0.0, 0.99)) for network in (d, g)]

    def step() -> None:
        draws, penalised = torch.rand(BATCH, DRAWS, device=device), next(numbers) % 4 == 0
        real = augment(next(real_batches), draws).requires_grad_(penalised)
        fake = augment(g(torch.randn(BATCH, 64, device=device)), draws)
        on_real, on_fake = d(real), d(fake)
        d_loss = softplus(on_fake - on_real).mean()
        if penalised:
            d_loss = d_loss + 0.2 * (gradient_penalty(on_real, real) + gradient_penalty(on_fake, fake))
        d_loss.backward(inputs=list(d.parameters()), retain_graph=True)
        softplus(on_real.detach() - on_fake).mean().backward(inputs=list(g.parameters()))
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()

    return BATCH * _steps_a_second(step, device, warm_up, steps)


class TextbookGAN(LightningModule):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.g, self.d = networks(size)

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        return [_adam(self.d), _adam(self.g)]

    def training_step(self, real: Tensor) -> None:
        d_adam, g_adam = self.optimizers()  # type: ignore[attr-defined]
        fake = self.g(torch.randn(BATCH, NOISE, device=self.device))
        self._move(d_adam, "d_loss", lambda: _loss(self.d(real), real=True) + _loss(self.d(fake.detach()), real=False))
        self._move(g_adam, "g_loss", lambda: _loss(self.d(fake), real=True))

    def _move(self, optimizer: Any, name: str, loss_of: Callable[[], Tensor]) -> None:
        self.toggle_optimizer(optimizer)
        self.log(name, loss := loss_of())
        optimizer.zero_grad()
        self.manual_backward(loss)
        optimizer.step()
        self.untoggle_optimizer(optimizer)


def textbook_lightning(images: Tensor, warm_up: int, steps: int) -> float:
    times = []

    def mark(trainer: Trainer, module: LightningModule, outputs: object, batch: object, index: int) -> None:
        if index + 1 in (warm_up, warm_up + steps):
            times.append(_now(images.device))

    Trainer(
        accelerator=images.device.type,
        devices=1,
        max_steps=2 * (warm_up + steps),  # it counts both optimizers
        callbacks=LambdaCallback(on_train_batch_end=mark),
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(TextbookGAN(images.shape[-1]), _batches(images))
    return steps * BATCH / (times[1] - times[0])


def _loss(logits: Tensor, real: bool) -> Tensor:
    return cross_entropy(logits, torch.full_like(logits, real)) / 2


def _adam(network: nn.Module, lr: float = 2e-4, fused: bool | None = None) -> torch.optim.Optimizer:
    return torch.optim.Adam(network.parameters(), lr, (0.5, 0.999), fused=fused)


def _descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def _batches(images: Tensor, batch: int = BATCH) -> Iterator[Tensor]:
    while True:
        yield from images[torch.randperm(len(images))[: len(images) // batch * batch]].split(batch)


def _steps_a_second(step: Callable[[], None], device: torch.device, warm_up: int, steps: int) -> float:
    for _ in range(warm_up):
        step()
    start = _now(device)
    for _ in range(steps):
        step()
    return steps / (_now(device) - start)


def _now(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()
