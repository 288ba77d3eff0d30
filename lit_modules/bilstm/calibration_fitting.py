"""Fits a BiLSTM's calibration to its answers on validation data."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch

from lit_modules.bilstm.calibration import Calibration
from lit_modules.bilstm.prediction import Prediction
from lit_modules.bilstm.scores import Examples
from lit_modules.bilstm.trained import Members, Trained

CALIBRATION_TEXTS = 20_000
CALIBRATION_ANSWERS = 2**21  # texts x classes


def fit(
    calibration: Calibration,
    baseline: Calibration | None,
    plain: Trained,
    examples: Examples,
    targets_of: Callable[[Sequence[Any]], tuple[np.ndarray, np.ndarray]],
) -> list[Prediction]:
    """Fits both to the uncalibrated model's answers on the first examples, and returns their predictions."""
    design = plain.design
    if design.task == "tag" and not design.marks_spans:
        return []
    first = list(islice(examples, min(CALIBRATION_TEXTS, CALIBRATION_ANSWERS // len(plain.classes))))
    texts = [tokens for tokens, _ in first]
    answers = [[labels] if isinstance(labels, str) else labels for _, labels in first]
    if design.task == "tag":
        numbers = {name: number for number, name in enumerate(plain.classes)}
        gold = [np.array([numbers.get(tag, -1) for tag in tags]) for tags in answers]
        predictions = list(plain.predict(texts))
        calibration.fit_spans(plain.decision, [each.probabilities for each in predictions], gold)
        return predictions

    rows = [each.probabilities for each in Members(design, plain.scorer, plain.shared).predict(texts)]
    members = np.reshape(rows, (len(texts), -1, len(plain.classes)))
    targets = targets_of(answers)
    calibration.fit(design.task, members, *targets)
    if baseline:
        baseline.fit(design.task, members[:, 1:2], *targets)  # the member after the network is TF-IDF's
    logits = calibration(torch.from_numpy(members).float()[:, None]).numpy()
    return [Prediction(each, None) for each in plain.decision.probabilities(logits, np.ones(len(texts)))]
