"""What a kind of model is asked and answers, as an MLflow model."""

from typing import Any

from mlflow.models import ModelSignature
from mlflow.types.schema import Array, ColSpec, DataType, Map

from pipelines.config.schema import Config


class Served:
    """A subclass adds `predict`. `shape` is the data's, for a user's own module."""

    def __init__(self, model: Any, config: Config, shape: dict[str, Any]) -> None:
        self.model = model
        self.config = config
        self.shape = shape

    @staticmethod
    def interface(config: Config, shape: dict[str, Any]) -> tuple[ModelSignature | None, Any]:
        """The signature, and an example of the input."""
        raise NotImplementedError


def answer_columns(task: str) -> list[Any]:
    """Of the rows that `answers_of` gives."""
    if task == "regress":
        return [ColSpec("double", "value")]
    label = ColSpec(Array(DataType.string), "labels") if task == "multilabel" else ColSpec("string", "label")
    return [label, ColSpec(Map(DataType.double), "probabilities")]
