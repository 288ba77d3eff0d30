"""What `auto` means for each of a GAN's settings.

The length comes from a model of a step's cost, and never from a clock, so that the same command gives the same run.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch

from data_modules.console import say, say_once
from data_modules.images.module import ImageDataModule
from data_modules.images.settings import as_size as spelt
from lit_modules.gan import modulated, moments, resnet
from lit_modules.gan.layers import Size, as_size, first_grid
from lit_modules.settings import UnavailableError
from pipelines.config.merging import with_chosen
from pipelines.config.schema import Config
from pipelines.tracking import catalog, checkpoints

SECONDS = 15 * 60
SCORES = 10  # in a run
MOST_EPOCHS = 2500  # a small set has given all that it has by then

# Multiply-adds a second. A core's are from a Zen 5; a GPU's are an estimate, as is the least that its step takes.
CORE_SPEED = {"bf16-mixed": 52e9, "32-true": 30e9}
MOST_USEFUL_THREADS = 8
GPU_SPEED = 10e12
SHORTEST_GPU_STEP = 0.004
RESNET_COST = 115e6  # of one image at 64 pixels
FIRST_STAGE_COST = 47e6
PIXEL_COST = 10e3  # what all else takes, for each pixel

PRETRAINED = {"model.loss": "moments", "model.augment": False, "model.lr": 2e-3, "model.beta1": 0.0}
FROM_NOTHING = {"model.loss": "non_saturating", "model.augment": True, "model.lr": 1e-3, "model.beta1": 0.5}
OF_THE_GENERATOR = ("architecture", "width", "noise_dim")


def choose(config: Config, prepared: Callable[[Config], ImageDataModule]) -> Config:
    """Whatever the user has set stays, and the rest is made to suit it."""
    config = with_chosen(config, _from_init(config))
    config = with_chosen(config, {"data.image_size": None, "data.channels": None})
    data = prepared(config)
    size = as_size(data.shape["image_size"])
    config = with_chosen(config, _losses(config))
    config = with_chosen(config, _sizes(config, size))
    return with_chosen(config, _length(config, size, data.count))


def _from_init(config: Config) -> dict[str, Any]:
    """What another run's generator needs."""
    if not config.init:
        return {}
    theirs = checkpoints.read(checkpoints.weights_file(catalog.find_again(config.init)))["hyper_parameters"]
    shape = {"data.image_size": spelt(*as_size(theirs["image_size"])), "data.channels": theirs["channels"]}
    return shape | {f"model.{name}": theirs[name] for name in OF_THE_GENERATOR}


def _losses(config: Config) -> dict[str, Any]:
    model = config.model
    is_open = "model.loss" in config.open_keys
    wants_moments = not model.discriminator if is_open else model.loss == "moments"
    has_resnet = (wants_moments or "model.features" in config.open_keys) and _can_have_resnet(model.resnet_folder)
    recipe = PRETRAINED if wants_moments and (has_resnet or not is_open) else FROM_NOTHING
    return recipe | {"model.features": "resnet18" if has_resnet else "random"}


def _can_have_resnet(folder: str | None) -> bool:
    try:
        resnet.stored_weights(folder)
    except UnavailableError as error:
        if folder:
            raise
        say_once(f"{error}\nThis run takes a recipe that needs no pretrained weights, whose images are worse.")
        return False
    return True


def _sizes(config: Config, size: Size) -> dict[str, Any]:
    on_gpu = config.trainer.accelerator == "cuda"
    share = 64 if on_gpu else 16
    width = 128 if on_gpu else 64
    if math.prod(size) > 256**2:
        share //= 4
    if config.model.loss != "moments" and not on_gpu:
        share, width = 2 * share, width // 2
    return {
        "model.architecture": "modulated",
        "model.width": width,
        "model.noise_dim": 64,
        "model.score_samples": 1000 if on_gpu or math.prod(size) <= 128**2 else 100,
        "data.batch_size": max(share, 4 * config.model.accumulate) * config.trainer.ranks,
    }


def _length(config: Config, size: Size, images: int | None) -> dict[str, Any]:
    trainer = config.trainer
    batch = config.data.batch_size
    seconds_a_step = _seconds_a_step(config, size)
    steps = trainer.max_steps
    if "trainer.max_steps" in config.open_keys:
        most = MOST_EPOCHS * images / batch if images else math.inf
        steps = 100 * max(1, round(min(SECONDS / seconds_a_step, most) / 100))
    if not steps:
        return {"trainer.eval_every": None}
    if trainer.accelerator:
        say(f"{steps:,} steps should take about {max(1, round(steps * seconds_a_step / 60))} min.")
    return {"trainer.max_steps": steps, "trainer.eval_every": max(100, steps // SCORES)}


def _seconds_a_step(config: Config, size: Size) -> float:
    trainer = config.trainer
    work = _cost_of_an_image(config, size) * config.data.batch_size / trainer.ranks
    if trainer.accelerator == "cuda":
        return max(SHORTEST_GPU_STEP, work / GPU_SPEED)
    has_bf16 = torch.cpu.get_capabilities().get("avx512_bf16", False)
    speed = CORE_SPEED[trainer.precision if trainer.precision and has_bf16 else "32-true"]
    return work / (speed * min(trainer.threads or 1, MOST_USEFUL_THREADS) ** 0.7)


def _cost_of_an_image(config: Config, size: Size) -> float:
    """In multiply-adds. A trained network's backward pass costs twice its forward one, and a frozen one's once."""
    levels = modulated.channels_by_level(size, config.model.width)
    places = math.prod(first_grid(size))
    generator = 0
    for inputs, outputs in pairwise([*levels, 16]):  # narrow layers are bound by memory, as if they were this wide
        generator += 9 * inputs * outputs * places
        places *= 4
    if config.model.loss != "moments":
        return 9 * generator
    pixels = math.prod(size)
    detail = min(pixels, moments.DETAIL_SIDE**2) / 64**2 if pixels > moments.DETAIL_FROM**2 else 0
    return 3 * generator + 2 * (RESNET_COST + detail * FIRST_STAGE_COST) + pixels * PIXEL_COST
