from typing import Any

import numpy as np
import pandas as pd
from mlflow import MlflowException
from mlflow.models import ModelSignature
from mlflow.types.schema import ColSpec, Schema, TensorSpec

from lit_modules.gan.layers import as_size
from pipelines.config.schema import Config
from pipelines.models.served import Served


class Images(Served):
    @staticmethod
    def interface(config: Config, shape: dict[str, Any]) -> tuple[ModelSignature, Any]:
        images = TensorSpec(np.dtype("uint8"), (-1, *as_size(shape["image_size"]), shape["channels"]))
        label = [ColSpec("string", "label", required=False)] if "classes" in shape else []
        asked = Schema([ColSpec("long", "seed"), *label])
        return ModelSignature(asked, Schema([images])), pd.DataFrame({"seed": [0, 1]})

    def predict(self, table: pd.DataFrame) -> np.ndarray:
        if (table["seed"] < 0).any():
            raise MlflowException.invalid_parameter_value("A seed must be 0 or more.")
        labels = table["label"].fillna("") if "label" in table else pd.Series("", table.index)
        images = np.empty((len(table), *self.model.image_shape), np.uint8)
        for label in labels.unique():
            if label and label not in self.model.classes:
                raise MlflowException.invalid_parameter_value(f"There is no class {label}.")
            rows = (labels == label).to_numpy()
            images[rows] = self.model.sample(table["seed"][rows].tolist(), label or None)
        return images
