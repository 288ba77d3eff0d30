from typing import Any

import numpy as np
import pandas as pd
from mlflow import MlflowException
from mlflow.models import ModelSignature
from mlflow.types.schema import Array, ColSpec, DataType, Schema, TensorSpec

from pipelines.config.schema import Config
from pipelines.models.served import Served
from pipelines.models.word2vec.lookup import Lookup


class Vectors(Served):
    """A vector for each row's `word`, for its raw `text`, or for its list of `words`."""

    def __init__(self, model: Any, config: Config, shape: dict[str, Any]) -> None:
        super().__init__(Lookup(model.vectors, config.data, model.hparams["splitting"]), config, shape)

    @staticmethod
    def interface(config: Config, shape: dict[str, Any]) -> tuple[ModelSignature, Any]:
        types: dict[str, Any] = {"word": "string", "text": "string", "words": Array(DataType.string)}
        inputs = Schema([ColSpec(kind, name, required=False) for name, kind in types.items()])
        vectors = Schema([TensorSpec(np.dtype("float32"), (-1, config.model.dim))])
        return ModelSignature(inputs, vectors), pd.DataFrame({"word": shape["words"][:2]})

    def predict(self, table: pd.DataFrame) -> np.ndarray:
        if len(table.columns) != 1:
            raise MlflowException.invalid_parameter_value("The input must have one column: word, text or words.")
        cells = table.iloc[:, 0].fillna("")
        found = list(map(self.model.vector if "word" in table else self.model.text_vector, cells))
        if unknown := dict.fromkeys(word for word, vector in zip(cells, found, strict=True) if vector is None):
            raise MlflowException.invalid_parameter_value(f"There are no vectors for: {', '.join(list(unknown)[:20])}")
        return np.array(found, np.float32).reshape(-1, self.config.model.dim)
