from functools import cached_property
from typing import Any

import pandas as pd
from mlflow import MlflowException
from mlflow.models import ModelSignature
from mlflow.types.schema import Array, ColSpec, DataType, Object, Property, Schema

from data_modules.errors import DataError
from lit_modules.bilstm.tags import as_bioes
from pipelines.config.schema import Config
from pipelines.models.bilstm import served_texts
from pipelines.models.bilstm.classifier import Classifier
from pipelines.models.served import Served, answer_columns


class Labels(Served):
    @staticmethod
    def interface(config: Config, shape: dict[str, Any]) -> tuple[ModelSignature, Any]:
        text = "The <e1>storm</e1> caused a <e2>flood</e2>." if shape["task"] == "relations" else "This is an example."
        example = {"text": [text]} | ({served_texts.PAIR: ["So is this."]} if config.data.pair_column else {})
        joined = served_texts.joined_columns(config.data)
        inputs: list[Any] = [ColSpec("string", name, required=not joined) for name in dict.fromkeys([*joined, "text"])]
        if config.data.pair_column:
            inputs.append(ColSpec("string", served_texts.PAIR))
        return ModelSignature(Schema(inputs), Schema(_answers(shape))), pd.DataFrame(example)

    @cached_property
    def _classifier(self) -> Classifier:
        return Classifier(self.model.trained, self.config.data)

    def predict(self, table: pd.DataFrame) -> pd.DataFrame:
        records = served_texts.records(table, self.config.data)
        try:
            return pd.DataFrame(self._classifier.answer(records), table.index)
        except DataError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None


def _answers(shape: dict[str, Any]) -> list[Any]:
    if shape["task"] != "tag":
        return answer_columns(shape["task"])
    columns = [ColSpec(Array(DataType.string), name) for name in ("tokens", "tags")]
    if as_bioes(shape["classes"]):
        types = {"type": "string", "text": "string", "start": "long", "end": "long", "confidence": "double"}
        entity = Object([Property(name, kind) for name, kind in types.items()])
        columns.append(ColSpec(Array(entity), "entities"))
    return columns
