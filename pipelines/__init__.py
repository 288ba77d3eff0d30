"""Tercet's Python interface: `pipelines.train("gan/quick", "seed=1")` and the like.

Names are imported on first use, so that the command line starts at once.
"""

import os
from typing import Any

# Bound now, so that an exported model that puts its own copies on the path can't supply them later.
import data_modules  # noqa: F401
import lit_modules  # noqa: F401
from pipelines.isolation import import_object

__version__ = "0.1.0"

_MODULES = {
    "train": "training.commands",
    "resume": "training.commands",
    "reproduce": "training.commands",
    "prepare": "training.commands",
    "doctor": "diagnosis.doctor",
    "run_pipeline": "sweeps.runner",
    "compare": "sweeps.comparison",
    "runs": "sweeps.overview",
    "logs": "sweeps.upkeep",
    "stop": "sweeps.upkeep",
    "delete": "sweeps.upkeep",
    "load": "models.loading",
    "evaluate": "models.evaluation",
    "sample": "models.gan.sampling",
    "equilibrium": "models.gan.equilibrium",
    "game": "models.gan.games",
    "predict": "models.prediction",
    "predictor": "models.bilstm.predictor",
    "explain": "models.prediction",
    "vectors": "models.word2vec.commands",
    "nearest": "models.word2vec.commands",
    "export": "models.export",
    "load_config": "config.merging",
    "presets": "config.files",
    "UsageError": "errors",
    "RunError": "errors",
}
__all__ = list(_MODULES)

# An idle thread would spin for milliseconds, and on a busy machine keep the one that it waits for off the core.
os.environ.setdefault("GOMP_SPINCOUNT", "10000")

# Nothing leaves the machine unasked.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'pipelines' has no attribute {name!r}")
    return import_object(f"pipelines.{_MODULES[name]}:{name}")
