"""A run's generators against its discriminators, on the objective that one gains and the other loses."""

from collections.abc import Iterable, Mapping
from copy import deepcopy

import numpy as np
import torch
from lightning.pytorch.utilities import move_data_to_device
from matplotlib.figure import Figure
from PIL.Image import Image
from torch import Tensor, nn

from lit_modules.figures import as_picture
from lit_modules.gan import schedules
from lit_modules.gan.module import GAN, weights_of
from lit_modules.gan.players import Batch
from lit_modules.seeds import seeded


def player(gan: GAN, name: str, snapshot: Mapping[str, Tensor]) -> nn.Module:
    """The "averaged" generator or the "discriminator" as it was."""
    network = deepcopy(gan.get_submodule(name))
    network.load_state_dict(network.state_dict() | weights_of(name, snapshot))
    return network.eval()


@torch.no_grad()
def payoffs(gan: GAN, snapshots: list[Mapping[str, Tensor]], batches: Iterable[Batch]) -> np.ndarray:
    """Discriminators by generators: the negative of D's loss, without penalties. All pairs meet the same draws."""
    generators, judges = ([player(gan, name, each) for each in snapshots] for name in ("averaged", "discriminator"))
    share = schedules.augment_share(gan.settings, gan.settings.burn_in)
    rounds = []
    for number, batch in enumerate(batches):
        batch = move_data_to_device(batch, gan.device)
        random = seeded("payoffs", number, device=gan.device)
        images, inputs, draws = gan.draw_inputs(batch, random, share)
        real = gan.as_d_sees(images, draws)
        codes = gan.latents.codes_in(inputs)
        fakes = [gan.as_d_sees(generator(inputs), draws) for generator in generators]
        on_real = [gan.logits(d, real, codes) for d in judges]
        table = []
        for d, own in zip(judges, on_real, strict=True):
            table.append([-gan.losses.discriminator(own, gan.logits(d, fake, codes)).item() for fake in fakes])
        rounds.append(table)
    return np.mean(rounds, 0)


def heat_map(matrix: np.ndarray, steps: list[int], mixtures: tuple[list[float], list[float]], value: float) -> Image:
    figure = Figure(figsize=(max(7, 0.7 * len(steps) + 3), max(5.5, 0.55 * len(steps) + 2)), layout="constrained")
    axes = figure.subplots()
    reach = np.abs(matrix - value).max() or 1
    figure.colorbar(axes.imshow(matrix, "RdBu", vmin=value - reach, vmax=value + reach), label="Discriminator's payoff")
    for (row, column), payoff in np.ndenumerate(matrix):
        shade = "white" if abs(payoff - value) > 0.6 * reach else "black"
        axes.text(column, row, f"{payoff:.2f}", ha="center", va="center", color=shade, fontsize=9)
    for axis, shares, name in zip((axes.yaxis, axes.xaxis), mixtures, ("Discriminator", "Generator"), strict=True):
        labels = [f"{step}\n({share:.0%})" if share else str(step) for step, share in zip(steps, shares, strict=True)]
        axis.set_ticks(range(len(steps)), labels)
        axis.set_label_text(f"{name}'s step (share in the equilibrium)")
    axes.set_title(f"The equilibrium's value is {value:.3f}")
    return as_picture(figure)
