"""What a GAN's run draws."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from data_modules.console import track
from data_modules.errors import suggest
from data_modules.paths import expanded, is_stream
from pipelines.errors import UsageError
from pipelines.models.gan.loading import load_for_drawing, load_gan
from pipelines.models.output_files import check_output, writing
from pipelines.tracking import catalog
from pipelines.tracking.run import Run

if TYPE_CHECKING:
    from lit_modules.gan.drawing import Painter
    from lit_modules.gan.module import GAN
    from lit_modules.gan.trained import TrainedGAN

Weights = Literal["best", "last", "equilibrium"]

GRIDS = (".png", ".jpg", ".jpeg")
VIDEOS = (".gif", ".webp", ".mp4")
GRID_LIMIT = 4096
GRID_PIXELS = GRID_LIMIT * 256**2
CHUNK = 64


def sample(
    run: str | Path,
    count: int = 64,
    seed: int = 0,
    out: str | Path | None = None,
    label: str | int | None = None,
    weights: Weights | None = None,
    truncation: float = 1,
) -> np.ndarray | None:
    """The images of the seeds `seed` to `seed + count - 1`, as uint8, N x H x W x C.

    With `out`, they are written instead: to one grid (.png or .jpg), an array (.npy), a folder of PNG files, or a
    video that goes from each to the next (.gif, .webp or .mp4). The `weights` are the best by default.
    `truncation` scales the noise: below 1, images are more typical and less varied.
    """
    path = expanded(out or "")
    suffix = "" if path.is_dir() else path.suffix.lower() or (".png" if is_stream(path) else "")
    if count < 1 or seed < 0:
        raise UsageError("The count must be 1 or more, and the seed 0 or more.")
    if not 0 <= truncation <= 2:
        raise UsageError("The truncation must be from 0 to 2; 1 leaves the noise as it is.")
    if suffix not in ("", ".npy", *GRIDS, *VIDEOS):
        raise UsageError(
            f"Can't write {path}: name a .png or .jpg grid, an .npy array, a .gif, .webp or .mp4 video, or a folder."
        )
    if suffix in GRIDS and count > GRID_LIMIT:
        raise UsageError(f"A grid holds at most {GRID_LIMIT} images: write to a folder or an .npy file.")
    if suffix in VIDEOS and weights == "equilibrium":
        raise UsageError("A video needs one generator, and the equilibrium has several: choose best or last.")
    found = catalog.find(run)
    if out is not None:
        check_output(path if suffix else path / "seed-000000.png", [found])

    gan = load_for_drawing(found)
    label = None if label is None else str(label)
    _check_request(found, gan, label, weights)
    painter = gan.painter(gan.averaged if weights == "last" else None, truncation)
    draw = partial(painter.draw, label=gan.class_number(label))
    if weights == "equilibrium":
        draw = partial(_mixed_drawer(found, truncation), label=label)
    seeds = range(seed, seed + count)
    if out is None:
        return draw(seeds)
    if suffix in VIDEOS:
        _write_video(path, suffix, painter, seeds, gan.class_number(label))
    else:
        _write_images(path, suffix, draw, seeds, gan.image_shape)
    return None


def _check_request(run: Run, gan: "GAN | TrainedGAN", label: str | None, weights: Weights | None) -> None:
    if label is not None and not gan.classes:
        raise UsageError(f"Run {run.id} knows no classes: train with data.conditional=true.")
    if label is not None and label not in gan.classes:
        hint = suggest(label, list(gan.classes)) or f" It has {', '.join(list(gan.classes)[:20])}."
        raise UsageError(f"Run {run.id} has no class {label}.{hint}")
    if weights == "best" and not gan.best_step:
        raise UsageError(f"Run {run.id} was never scored, so it has no best weights.")


def _write_video(path: Path, suffix: str, painter: "Painter", seeds: range, label: int | None) -> None:
    from pipelines.models.gan import video

    video.check(suffix, len(seeds) * video.FRAMES_A_SECOND, *painter.image_shape[:2])
    walks = track(painter.walk(seeds, video.FRAMES_A_SECOND, label), "Sampling", len(seeds))
    with writing(path) as file:
        video.write(file, suffix, chain.from_iterable(walks))


def _write_images(
    path: Path, suffix: str, draw: Callable[[range], np.ndarray], seeds: range, image_shape: Sequence[int]
) -> None:
    from lit_modules.gan.views import as_grid, as_picture

    starts = range(0, len(seeds), CHUNK)
    chunks = track((draw(seeds[start : start + CHUNK]) for start in starts), "Sampling", len(starts))
    if suffix == ".npy":
        with writing(path) as file:
            header = {"descr": "|u1", "fortran_order": False, "shape": (len(seeds), *image_shape)}
            np.lib.format.write_array_header_1_0(file, header)
            file.writelines(chunk.tobytes() for chunk in chunks)
    elif suffix:
        if len(seeds) > (most := GRID_PIXELS // math.prod(image_shape[:2])):
            raise UsageError(f"A grid holds at most {most} such images: write to a folder or an .npy file.")
        if suffix != ".png" and image_shape[2] == 4:
            raise UsageError("These images have transparency, which JPEG can't hold: name a .png file.")
        with writing(path) as file:
            as_grid(draw(seeds)).save(file, "PNG" if suffix == ".png" else "JPEG")
    else:
        try:
            path.mkdir(parents=True, exist_ok=True)
            for number, image in zip(seeds, chain.from_iterable(chunks), strict=True):
                as_picture(image).save(path / f"seed-{number:06}.png")
        except OSError as error:
            raise UsageError(f"Can't write {path}: {error.strerror or error}.") from None


def _mixed_drawer(run: Run, truncation: float) -> Callable[..., np.ndarray]:
    """Gives each seed to one of the equilibrium's generators."""
    from lit_modules.gan.payoffs import player
    from lit_modules.seeds import seed_for
    from pipelines.models.gan.equilibrium import mixture
    from pipelines.tracking import checkpoints

    gan = load_gan(run)
    shares = mixture(run)
    saved = checkpoints.snapshots(run)
    generators = [player(gan, "averaged", checkpoints.read(saved[step])["state_dict"]) for step in shares]
    bounds = np.cumsum(list(shares.values()))[:-1]

    def draw(seeds: Sequence[int], label: str | None) -> np.ndarray:
        turns = np.searchsorted(bounds, [seed_for("mixture", seed) / 2**64 for seed in seeds])
        images = np.empty((len(seeds), *gan.image_shape), np.uint8)
        for turn in np.unique(turns):
            own = np.array(seeds)[turns == turn].tolist()
            images[turns == turn] = gan.sample(own, label, generators[turn], truncation)
        return images

    return draw
