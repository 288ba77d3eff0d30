"""The networks that the settings ask for, with their first weights."""

from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import spectral_norm

from lit_modules.gan import dcgan, residual
from lit_modules.gan.settings import GANSettings
from lit_modules.seeds import seed_for, seeded


def build(
    settings: GANSettings, image_size: int, channels: int, code_dim: int, reference: Tensor, seed: int
) -> tuple[nn.Module, nn.Module, nn.Module]:
    """D, G, and G's average. `reference` is a batch of G's inputs."""
    size, inputs = (image_size, channels, settings.width), reference.shape[1]
    discriminator: nn.Module
    generator: nn.Module
    averaged: nn.Module
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed_for(seed, "weights"))
        if settings.architecture == "residual":
            discriminator = residual.Discriminator(*size, settings.blocks, code_dim)
            generator = residual.Generator(*size, inputs, settings.blocks)
            averaged = deepcopy(generator)
        else:
            # Batch normalisation would undo the spectral one, and tie each image's gradient to its batch mates.
            discriminator = dcgan.Discriminator(*size, code_dim, not (settings.spectral_norm or settings.gamma))
            generator = dcgan.Generator(*size, inputs, reference if settings.norm == "virtual" else None)
            dcgan.initialise(nn.ModuleList([discriminator, generator]), seeded(seed, "weights"))
            # Always normalised by the reference batch: its statistics then belong to the averaged weights.
            averaged = dcgan.Generator(*size, inputs, reference.clone())
            averaged.load_state_dict(generator.state_dict(), strict=False)
        if settings.spectral_norm:
            for layer in [layer for layer in discriminator.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]:
                spectral_norm(layer)
    return discriminator, generator, averaged.requires_grad_(False)
