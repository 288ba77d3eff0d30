"""A BiLSTM from an ONNX file, whose metadata holds all that lies around its graph."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from data_modules.labelled.settings import LabelledSettings
from lit_modules.bilstm import terms
from lit_modules.bilstm.decision import Decision
from lit_modules.bilstm.lexicon import Lexicon
from lit_modules.bilstm.prediction import Forward, Predictor
from pipelines.errors import UsageError
from pipelines.models.bilstm.classifier import Classifier

METADATA = "tercet"
FORMAT = 1
PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}


class Exported(Predictor):
    def __init__(self, session: Any, described: dict[str, Any]) -> None:
        given = described["decision"]
        tables = {name: np.array(given[name]) for name in ("thresholds", "transitions", "allowed") if given[name]}
        super().__init__(Decision(**given | tables))
        self._session = session
        self._described = described
        self._lexicon = Lexicon(**described["lexicon"])
        self._keys = np.array(described["terms"], np.int64)

    @property
    def word_counts(self) -> dict[str, int]:
        return self._described["lexicon"]["counts"]

    @property
    def numbers_a_token(self) -> int:
        """The graph's linear path looks up each term's weights for all classes."""
        return self.width

    def forward_for(self, vocabulary: list[str], texts: int) -> Forward:
        features = self._lexicon.describe(vocabulary)
        hashes = terms.hashes_of(vocabulary)

        def forward(words: np.ndarray) -> tuple[np.ndarray, None]:
            inputs = {"features": features[words]}
            if len(self._keys):
                inputs["terms"], inputs["counts"] = terms.known_terms(hashes[words], self._keys)
            return self._session.run(["logits"], inputs)[0], None

        return forward


def open_exported(path: Path, device: str) -> Classifier:
    if not find_spec("onnxruntime"):
        raise UsageError("An .onnx file needs ONNX Runtime: pip install onnxruntime")
    import onnxruntime

    if not path.is_file():
        raise UsageError(f"There is no file {path}.")
    if PROVIDERS.get(device) not in onnxruntime.get_available_providers():
        raise UsageError(f"This ONNX Runtime has no device {device}: use cpu.")
    try:
        session = onnxruntime.InferenceSession(path, providers=[PROVIDERS[device]])
        described = json.loads(session.get_modelmeta().custom_metadata_map[METADATA])
    except Exception:  # ONNX Runtime's errors have no common base
        raise UsageError(f"{path} is damaged, or is no BiLSTM that `tercet export` wrote.") from None
    if described["format"] > FORMAT:
        raise UsageError(f"{path} was written by a newer Tercet: upgrade to open it.")
    return Classifier(Exported(session, described), LabelledSettings(**described["reading"]))
