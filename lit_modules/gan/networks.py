"""The networks that the settings ask for, with their first weights."""

import inspect
from collections.abc import Callable
from copy import deepcopy
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from lit_modules.gan import dcgan, modulated, moments, residual
from lit_modules.gan.layers import Size, as_size
from lit_modules.gan.settings import GANSettings
from lit_modules.seeds import seeded, seeded_globally
from lit_modules.settings import MismatchError

Factory = Callable[..., nn.Module]


class Networks(NamedTuple):
    discriminator: nn.Module
    generator: nn.Module
    averaged: nn.Module


def build(settings: GANSettings, size: Size, channels: int, reference: Tensor, seed: int) -> Networks:
    """`reference` is a batch of G's inputs: noise, and then any class code."""
    inputs = reference.shape[1]
    discriminator = _discriminator(settings, size, channels, code_dim=inputs - settings.noise_dim)
    generator = generator_of(settings, size, channels, inputs, reference if settings.norm == "virtual" else None)
    if settings.architecture == "residual":
        return Networks(discriminator, generator, deepcopy(generator))

    random = seeded(seed, "weights")
    if isinstance(discriminator, dcgan.Discriminator):
        dcgan.initialise(discriminator, random)
    if isinstance(generator, modulated.Generator):
        dcgan.initialise(nn.ModuleList([generator.project, generator.stages, generator.to_pixels]), random)
        return Networks(discriminator, generator, deepcopy(generator))

    dcgan.initialise(generator, random)
    # Always normalised by the reference batch: its statistics then belong to the averaged weights.
    averaged = generator_of(settings, size, channels, inputs, reference.clone())
    averaged.load_state_dict(generator.state_dict(), strict=False)
    return Networks(discriminator, generator, averaged)


def generator_of(settings: GANSettings, size: Size, channels: int, inputs: int, reference: Tensor | None) -> nn.Module:
    """Only a DCGAN's has a use for the `reference` batch."""
    shape = size, channels, settings.width, inputs
    if settings.architecture == "residual":
        return residual.Generator(*shape, settings.blocks, settings.outer_blocks)
    return modulated.Generator(*shape) if settings.architecture == "modulated" else dcgan.Generator(*shape, reference)


def _discriminator(settings: GANSettings, size: Size, channels: int, code_dim: int) -> nn.Module:
    if settings.loss == "moments":
        return moments.Discriminator(size, channels, code_dim)
    if settings.architecture == "residual":
        return residual.Discriminator(size, channels, settings.width, settings.blocks, settings.outer_blocks, code_dim)
    # Batch normalisation would undo the spectral one, and tie each image's gradient to its batch mates.
    normalised = not (settings.spectral_norm or settings.gamma)
    return dcgan.Discriminator(size, channels, settings.width, code_dim, normalised)


def normalise_spectrally(discriminator: nn.Module) -> None:
    for layer in list(discriminator.modules()):
        if isinstance(layer, nn.Linear | nn.Conv2d):
            spectral_norm(layer)


def custom_generator(factory: Factory, image_size: int | Size, channels: int, noise_dim: int) -> nn.Module:
    generator = _call(factory, image_size=image_size, channels=channels, noise_dim=noise_dim)
    shape = _output_shape(generator, torch.zeros(2, noise_dim))
    height, width = as_size(image_size)
    if shape != (2, channels, height, width):
        raise MismatchError(
            f"The generator must map N x {noise_dim} noise to N x {channels} x {height} x {width} images, "
            f"and for N = 2 it gives {list(shape)}."
        )
    return generator


def custom_discriminator(factory: Factory, image_size: int | Size, channels: int, noise_dim: int) -> nn.Module:
    discriminator = _call(factory, image_size=image_size, channels=channels, noise_dim=noise_dim)
    shape = _output_shape(discriminator, torch.zeros(2, channels, *as_size(image_size)))
    if shape.numel() != 2:
        raise MismatchError(f"The discriminator must map N images to N logits, and for N = 2 it gives {list(shape)}.")
    return discriminator


def _call(factory: Factory, **offered: int | Size) -> nn.Module:
    """With those of the arguments that it names."""
    signature = inspect.signature(factory)
    arguments = {name: value for name, value in offered.items() if name in signature.parameters}
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise MismatchError(f"{factory.__name__} is given only {', '.join(offered)}, and is {error}.") from None
    network = factory(**arguments)
    if not isinstance(network, nn.Module):
        raise MismatchError(f"{factory.__name__} must be a torch.nn.Module, or return one.")
    return network


@torch.no_grad()
def _output_shape(network: nn.Module, inputs: Tensor) -> torch.Size:
    """The pass also gives lazy layers their weights."""
    try:
        with seeded_globally("trial"):
            return network.eval()(inputs).shape
    except RuntimeError as error:
        raise MismatchError(f"{type(network).__name__} can't take an input of {list(inputs.shape)}: {error}") from error
    finally:
        network.train()
