"""What a finished GAN run shows."""

from pathlib import Path

import numpy as np
from PIL import Image

from data_modules.console import say
from data_modules.images.module import ImageDataModule
from lit_modules.gan.module import GAN
from lit_modules.gan.views import as_grid, nearest
from pipelines.models.gan.review import review
from pipelines.tracking.run import Run

FRAMES = 50  # at most, in the animation
FRAME_SIDE = 1600  # pixels, at most


def log_artifacts(run: Run, gan: GAN, data: ImageDataModule) -> None:
    _log_nearest(run, gan, data)
    _log_animation(run)
    measures, findings = review(gan, data.real_images())
    run.log_tags({f"tercet.{name}": round(value, 3) for name, value in measures.items()})
    if findings:
        run.log_tags({"tercet.warning": " ".join(findings)})
    for finding in findings:
        say(finding)


def _log_nearest(run: Run, gan: GAN, data: ImageDataModule) -> None:
    """Samples beside the training images that are most like them."""
    samples = gan.sample(range(10))
    neighbours, _ = nearest(samples, data.real_images().pages(None), count=5)
    rows = np.concatenate([samples[:, None], np.full_like(samples[:, None], 255), neighbours], 1)
    with run.artifact("nearest.png") as file:
        as_grid(rows.reshape(-1, *gan.image_shape), rows.shape[1]).save(file, "PNG")


def _log_animation(run: Run) -> None:
    grids = sorted(run.artifacts.glob("samples/step-*.png"))
    spaced = np.linspace(0, len(grids) - 1, min(len(grids), FRAMES)).round().astype(int)
    first, *later = (_frame(grids[at]) for at in spaced)
    with run.artifact("training.gif") as file:
        first.save(file, "GIF", save_all=True, append_images=later, duration=400, loop=0, disposal=2)


def _frame(path: Path) -> Image.Image:
    with Image.open(path) as grid:
        grid.thumbnail((FRAME_SIDE, FRAME_SIDE))
        return grid.copy()
