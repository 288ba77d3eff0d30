"""Writes a network as an ONNX file."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from data_modules.paths import is_stream
from pipelines.errors import UsageError
from pipelines.models.output_files import writing
from pipelines.tracking.run import Run

LARGEST = 2**31 - 2**27  # bytes of weights, which leaves room for the rest in a Protocol Buffer


def check(path: Path, model: str) -> None:
    if path.suffix.lower() != ".onnx" and not is_stream(path):
        raise UsageError(f"Can't write {path}: {model} is exported as an .onnx file.")
    if not find_spec("onnxscript"):
        raise UsageError("An .onnx file needs an extra: pip install 'tercet[onnx]'")


def write(
    run: Run,
    network: nn.Module,
    inputs: Mapping[str, Tensor],
    dynamic_shapes: Sequence[Any],
    output: str,
    metadata: Mapping[str, str],
    path: Path,
) -> None:
    if sum(tensor.nbytes for tensor in network.state_dict().values()) > LARGEST:
        raise UsageError(f"The weights of run {run.id} are over the 2 GB that an .onnx file can hold.")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                network.eval(),
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=[output],
                dynamic_shapes=list(dynamic_shapes),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UsageError(f"PyTorch can't export the network of run {run.id}: {cause}") from None
    assert program is not None

    model = program.model_proto
    for node in model.graph.node:  # whose notes hold the paths of this machine's source files
        node.ClearField("metadata_props")
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=value)
    with writing(path) as file:
        file.write(model.SerializeToString())
