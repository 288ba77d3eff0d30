from typing import Any

import pandas as pd
from mlflow import MlflowException
from mlflow.models import ModelSignature
from mlflow.types.schema import AnyType, ColSpec, Schema

from data_modules.errors import DataError
from data_modules.sequences.encoding import Encoding
from data_modules.sequences.layout import Chunk
from pipelines.config.schema import Config
from pipelines.models.sequences.answering import Member, answered
from pipelines.models.served import Served, answer_columns


class Answers(Served):
    """Takes a table as training did. Answers each of its rows or, with its id, each of its sequences."""

    @staticmethod
    def interface(config: Config, shape: dict[str, Any]) -> tuple[ModelSignature, Any]:
        layout = Encoding.from_json(shape["encoding"]).layout
        example: dict[str, Any] = {layout.id: ["a", "b"]} if layout.id else {}
        if layout.time:
            times = layout.time.split(",")
            values = [[1, 2]] if len(times) == 1 else [["2024-01-01"] * 2, ["10:00", "11:00"]]
            example |= dict(zip(times, values, strict=False))
        example |= {name: ["a", "a"] if kind == "category" else [0.0, 1.0] for name, kind in layout.inputs.items()}
        # MLflow's own types would refuse whole numbers for real ones, and empty cells.
        inputs = Schema([ColSpec(AnyType(), name) for name in example])
        outputs = answer_columns("classify" if shape["classes"] else "regress")
        if layout.id and shape["task"] == "whole":
            outputs.insert(0, ColSpec(AnyType(), layout.id))
        return ModelSignature(inputs, Schema(outputs)), pd.DataFrame(example)

    def predict(self, table: pd.DataFrame) -> pd.DataFrame:
        settings = self.config.data
        columns = table.astype(object).where(table.notna(), None).to_dict("list")
        chunks = [Chunk("The table", "row", range(1, len(table) + 1), columns)] if len(table) else []
        try:
            rows = [row for group in answered(chunks, Member(self.model), settings) for row in group]
        except DataError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
        if settings.task == "whole":
            return pd.DataFrame(rows).drop(columns="file", errors="ignore")
        return pd.DataFrame(rows, table.index, ["label", "probabilities"] if self.model.has_classes else ["value"])
