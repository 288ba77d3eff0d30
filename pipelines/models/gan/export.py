"""A GAN's generator as an ONNX file."""

import json
from pathlib import Path

import torch
from torch import Tensor, nn

from lit_modules.gan.module import GAN
from pipelines.models import onnx_files
from pipelines.models.loading import model_of
from pipelines.tracking.run import Run


class Chosen(nn.Module):
    """`GAN.forward`, with the choice of generator already made."""

    def __init__(self, gan: GAN) -> None:
        super().__init__()
        self.latents = gan.latents
        self.generator = gan.chosen

    def forward(self, noise: Tensor, labels: Tensor | None = None) -> Tensor:
        return self.generator(self.latents(noise, labels))


def export(run: Run, path: Path) -> None:
    onnx_files.check(path, "a GAN")
    gan = model_of(run)
    inputs = {"noise": torch.zeros(2, gan.settings.noise_dim)}
    if gan.classes:
        inputs["labels"] = torch.zeros(2, dtype=torch.int64)
    batch = torch.export.Dim("batch")
    metadata = {"noise": gan.settings.noise, "classes": json.dumps(list(gan.classes))}
    onnx_files.write(run, Chosen(gan), inputs, [{0: batch} for _ in inputs], "images", metadata, path)
