"""A GAN's generator as an ONNX file."""

import json
import logging
import warnings
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from data_modules.paths import is_stream
from lit_modules.gan.module import GAN
from pipelines.errors import UsageError
from pipelines.models.loading import model_of
from pipelines.models.output_files import writing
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
    if path.suffix.lower() != ".onnx" and not is_stream(path):
        raise UsageError(f"Can't write {path}: a GAN is exported as an .onnx file.")
    if not find_spec("onnxscript"):
        raise UsageError("An .onnx file needs an extra: pip install 'tercet[onnx]'")
    gan = model_of(run)
    inputs = {"noise": torch.zeros(2, gan.settings.noise_dim)}
    if gan.classes:
        inputs["labels"] = torch.zeros(2, dtype=torch.int64)
    batch = torch.export.Dim("batch")

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                Chosen(gan).eval(),
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=["images"],
                dynamic_shapes=[{0: batch} for _ in inputs],
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UsageError(f"PyTorch can't export the generator of run {run.id}: {cause}") from None
    assert program is not None

    model = program.model_proto
    for node in model.graph.node:  # whose notes hold the paths of this machine's source files
        node.ClearField("metadata_props")
    model.metadata_props.add(key="noise", value=gan.settings.noise)
    model.metadata_props.add(key="classes", value=json.dumps(list(gan.classes)))
    with writing(path) as file:
        file.write(model.SerializeToString())
