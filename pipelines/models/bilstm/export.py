"""A BiLSTM as an ONNX file."""

import json
from dataclasses import asdict
from pathlib import Path

import torch

from lit_modules.bilstm.lexicon import E1, E1_END, E2, E2_END
from lit_modules.bilstm.trained import Trained
from pipelines.config.merging import recorded_config
from pipelines.errors import UsageError
from pipelines.models import onnx_files
from pipelines.models.bilstm.exported import FORMAT, METADATA
from pipelines.tracking import checkpoints
from pipelines.tracking.run import Run

READING = {"task", "tokenizer", "max_length", "text_column", "pair_column", "legacy"}


def export(run: Run, path: Path) -> None:
    onnx_files.check(path, "a BiLSTM")
    model = Trained.of(checkpoints.read(checkpoints.weights_file(run)), "cpu")
    if model.design.settings.peepholes:
        raise UsageError(f"Run {run.id} has model.peepholes, whose loop PyTorch can't export: train one without.")
    if model.scorer.spelling:
        raise UsageError(
            f"Run {run.id} spells unknown words from subwords, which an .onnx file can't. "
            "Export its word vectors as a .vec file, and train with that in model.vectors."
        )
    linear = model.scorer.linear

    batch = torch.export.Dim("batch")
    width = model.design.lexicon.describe([]).shape[1]
    inputs = {"features": torch.tensor([E1, E1_END, E2, E2_END, E1])[:, None].repeat(3, 1, width)}
    shapes = [{0: batch, 1: torch.export.Dim("tokens")}]
    if linear:
        inputs |= {"terms": torch.zeros(3, 7, dtype=torch.int64), "counts": torch.ones(3, 7)}
        shapes += [{0: batch, 1: torch.export.Dim("bag")}] * 2

    described = {
        "format": FORMAT,
        "reading": recorded_config(run.record.config).data.model_dump(include=READING),
        "lexicon": model.design.lexicon_arguments,
        "terms": linear.keys if linear else [],
        "decision": asdict(model.decision),
    }
    metadata = {METADATA: json.dumps(described, default=lambda array: array.tolist())}
    onnx_files.write(run, model.scorer, inputs, shapes, "logits", metadata, path)
