"""What GAN recipes draw in equal processor time, judged by DINOv2, which no recipe trains against.

python -m benchmarks.gan_quality DATA --recipe auto --recipe baseline --seconds 225 --seconds 900 --seeds 3
"""

import time
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import typer
from lightning import Callback, Trainer
from torch import Tensor
from torch.nn.functional import interpolate

import pipelines
from benchmarks.racing import scratch_home
from data_modules.images.module import ImageDataModule
from lit_modules.gan import features
from lit_modules.gan.module import GAN
from lit_modules.gan.scores import compare
from lit_modules.gan.views import as_grid
from pipelines.models.gan import review

SAMPLES = 600
JUDGED_SIDE = 112
SMALL_DCGAN = ["gan/dcgan", "model.width=32", "model.lr=1e-3", "data.batch_size=64", "trainer.eval_every=1000"]
SMALL_MODERN = ["gan/modern", "model.width=16", "model.blocks=1", "model.lr=2e-3", "data.batch_size=32"]
RECIPES = {
    "auto": ["gan/auto", "trainer.eval_every=1000"],
    "baseline": [*SMALL_DCGAN, "model.augment=true"],
    "dcgan": SMALL_DCGAN,
    "modern": [*SMALL_MODERN, "trainer.eval_every=1000"],
}
ONE_THREAD = ["trainer.accelerator=cpu", "trainer.threads=1", "trainer.max_steps=10000000"]

drawn: list[tuple[int, np.ndarray]] = []  # a step and its samples, for each mark that the present run has passed


class Marks(Callback):
    """Samples what a run that ended at each of these `seconds` would return. Its own scoring counts as its time."""

    def __init__(self, seconds: list[float]) -> None:
        self._seconds = seconds
        self._began = time.process_time()

    def on_train_batch_end(self, trainer: Trainer, gan: Any, *_: Any) -> None:
        if time.process_time() - self._began > self._seconds[len(drawn)]:
            gan.validate(trainer.datamodule.validation)  # type: ignore[attr-defined]
            drawn.append((trainer.global_step, gan.sample(range(SAMPLES))))
            trainer.should_stop = len(drawn) == len(self._seconds)


@torch.no_grad()
def described(images: np.ndarray) -> Tensor:
    network = features.load("dinov2", None).network.bfloat16()
    mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    found = []
    for part in torch.tensor(images[:SAMPLES]).permute(0, 3, 1, 2).split(50):
        scaled = interpolate(part / 255, JUDGED_SIDE, mode="bicubic").clamp(0, 1)
        found.append(network(((scaled - mean) / spread).bfloat16()).pooler_output)  # type: ignore[operator]
    return torch.cat(found).double()


def verdict(gan: GAN, samples: np.ndarray, data: str) -> str:
    images = ImageDataModule(data, image_size=gan.image_size).real_images()
    # An array's first images, so that the figures don't depend on Tercet's order.
    stored = np.load(data)[:SAMPLES] if data.endswith(".npy") else np.zeros(0)
    real = stored if stored.shape[1:] == gan.image_shape else np.concatenate(list(images.pages(SAMPLES)))
    reference = images.remembered(("dinov2", JUDGED_SIDE, real is stored), lambda: described(real).numpy())
    scores = compare(torch.tensor(reference), described(samples))
    small = review.thumbnails([samples])
    copies = review.copies(small, (review.thumbnails([page]) for page in images.pages(None)))
    variety = review.variety(small, review.thumbnails([real]))
    return (
        f"distance {scores['fd']:.0f}, precision {scores['precision']:.2f}, recall {scores['recall']:.2f}, "
        f"variety {variety:.2f}, copies {copies:.1%}"
    )


def main(
    data: str,
    overrides: Annotated[list[str] | None, typer.Argument()] = None,
    recipe: list[str] = ["auto", "baseline"],  # noqa: B006  # Typer copies it
    seconds: list[float] = [225, 900],  # noqa: B006
    seeds: int = 3,
    first_seed: int = 0,
    grids: Path = Path("grids"),
) -> None:
    torch.set_num_threads(1)
    grids.mkdir(exist_ok=True)
    marks = {"trainer.callbacks": [{"class_path": "benchmarks.gan_quality:Marks", "init_args": {"seconds": seconds}}]}
    with scratch_home():
        for name in recipe:
            for seed in range(first_seed, first_seed + seeds):
                drawn.clear()
                layers = [*RECIPES[name], f"data.train={data}", f"seed={seed}", *ONE_THREAD, *(overrides or [])]
                gan = pipelines.load(pipelines.train(*layers, marks).run_id)
                for mark, (step, samples) in zip(seconds, drawn, strict=True):
                    print(f"{name}, seed {seed}, {mark:.0f} s, {step} steps: {verdict(gan, samples, data)}", flush=True)
                    as_grid(samples[:100]).save(grids / f"{Path(data).stem}-{name}-{seed}-{mark:.0f}.png")


if __name__ == "__main__":
    from benchmarks import gan_quality  # the copy that a run imports `Marks` from

    typer.run(gan_quality.main)
