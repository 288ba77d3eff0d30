"""Images a second in steady training: a whole Tercet run, with data feeding and MLflow, beside bare loops."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice

import numpy as np
import torch
import typer

from benchmarks.gan_peers import BATCH, WIDTH, modern_loop, networks, plain_loop, textbook_lightning
from benchmarks.racing import DEVICE, race, scratch_home, steady_speed
from data_modules.images.module import ImageDataModule
from lit_modules.gan.module import GAN

Contestant = Callable[[str, int, int, int], float]  # data, image size, warm-up steps, timed steps -> images a second


def tercet(
    data: str, size: int, warm_up: int, steps: int, layers: Sequence[str] = (), preset: str = "gan/dcgan"
) -> float:
    settings = {"train": data, "image_size": size, "channels": 3, "batch_size": BATCH}
    as_the_peers = {"width": WIDTH, "outer_blocks": 0, "features": "none"}
    return steady_speed(warm_up, steps, preset, {"data": settings, "model": as_the_peers}, *layers)


def peer(loop: Callable[[torch.Tensor, int, int], float], data: str, size: int, warm_up: int, steps: int) -> float:
    torch.backends.cudnn.benchmark = True  # Tercet keeps its deterministic default
    batches = ImageDataModule(data, image_size=size, channels=3, batch_size=BATCH).batches(0, slice(0, BATCH), DEVICE)
    return loop((torch.cat(list(islice(batches, 16))).to(DEVICE) / 127.5 - 1).contiguous(), warm_up, steps)


CONTESTANTS: dict[str, Contestant] = {
    "plain fp32 loop": partial(peer, plain_loop),
    "textbook Lightning": partial(peer, textbook_lightning),
    "Tercet": tercet,
}
if DEVICE.type == "cuda":
    CONTESTANTS["compiled bf16 loop"] = partial(peer, partial(plain_loop, compiled=True))
    CONTESTANTS["Tercet, model.compile"] = partial(tercet, layers=["model.compile=true"])
    CONTESTANTS["Tercet, no capture"] = partial(tercet, layers=["trainer.capture=false"])
elif torch.cpu.get_capabilities().get("avx512_bf16"):
    CONTESTANTS["Tercet, fp32"] = partial(tercet, layers=["trainer.precision=32"])
MODERN: dict[str, Contestant] = {
    "plain fp32 loop": partial(peer, modern_loop),
    "Tercet": partial(tercet, preset="gan/modern"),
}


def race_at(data: str, size: int, rounds: int) -> str:
    ours = GAN(size, 3, width=WIDTH)
    for theirs, own in zip(networks(size), (ours.generator, ours.discriminator), strict=True):
        assert [weight.shape for weight in theirs.parameters()] == [weight.shape for weight in own.parameters()]
    steps = (200, 4000) if DEVICE.type == "cuda" else {32: (5, 30), 64: (2, 8)}[size]
    return _race(f"DCGAN, {size} px", CONTESTANTS, (data, size, *steps), rounds)


def _race(title: str, contestants: dict[str, Contestant], course: tuple[str, int, int, int], rounds: int) -> str:
    return race(title, "images", {name: partial(each, *course) for name, each in contestants.items()}, rounds)


def main(data: str | None = None, rounds: int = 3, dcgan: bool = True) -> None:
    with scratch_home() as scratch:
        if data is None:
            data = str(scratch / "noise.npy")
            np.save(data, np.random.default_rng(0).integers(0, 256, (4096, 64, 64, 3), np.uint8))
        steps = (200, 2000) if DEVICE.type == "cuda" else (4, 12)
        print(f"\n{_race('gan/modern, 32 px', MODERN, (data, 32, *steps), rounds)}", flush=True)
        for size in (32, 64) if dcgan else ():
            print(f"\n{race_at(data, size, rounds)}", flush=True)


if __name__ == "__main__":
    typer.run(main)
