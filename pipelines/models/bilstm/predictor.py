"""A BiLSTM that stays loaded."""

from pathlib import Path

from data_modules.paths import expanded
from pipelines.models.bilstm.classifier import Classifier


def predictor(run: str | Path, device: str = "cpu") -> Classifier:
    """Call it with one text, or give several to its `predict`. `run` may be an exported .onnx file too.

    That needs ONNX Runtime, and no PyTorch.
    """
    if str(run).lower().endswith(".onnx"):
        from pipelines.models.bilstm.exported import open_exported

        return open_exported(expanded(run), device)
    from pipelines.models.bilstm.prediction import classifier_of

    return classifier_of(run, device)
