"""What validation data decides: how much each of a model's members counts, and the thresholds of its answers.

The members are the network and the linear models. With the network alone, the weight is the inverse temperature of
Guo et al. 2017.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from lit_modules.bilstm.decision import Decision, sigmoid, softmax
from lit_modules.bilstm.tags import as_bioes, span_f1

LABEL_BIAS_PRECISION = 4  # of the normal prior on a label's own bias; a member's weight has 1
FEWEST_POSITIVES = 5  # at which a label's own best F1 counts as much as that of all labels
OUTSIDE_FACTORS = (1, 1.5, 2, 3, 5, 8, 13, 20)


class Calibration(nn.Module):
    weights: Tensor
    bias: Tensor
    thresholds: Tensor
    needs_a_label: Tensor

    def __init__(self, weights: Sequence[float], classes: int) -> None:
        super().__init__()
        self.register_buffer("weights", torch.tensor(weights, dtype=torch.float32))
        self.register_buffer("bias", torch.zeros(classes))
        self.register_buffer("thresholds", torch.full((classes,), 0.5))
        self.register_buffer("needs_a_label", torch.tensor(False))

    def forward(self, members: Tensor) -> Tensor:  # ..., members, classes -> ..., classes
        return (self.weights[:, None] * members).sum(-2) + self.bias

    def fit(self, task: str, members: np.ndarray, targets: np.ndarray, importance: np.ndarray) -> None:
        """To texts x members x classes. Its present weights are the prior, which holds where the texts are few."""
        weights, bias = _most_likely(task, members, targets, importance, self.weights.numpy().astype(float))
        self.weights.copy_(torch.from_numpy(weights))
        self.bias.copy_(torch.from_numpy(bias))
        if task == "multilabel":
            self.thresholds.copy_(torch.from_numpy(label_thresholds(sigmoid(weights @ members + bias), targets)))
            self.needs_a_label.fill_(bool(targets.any(1).all()))

    def fit_spans(self, decision: Decision, probabilities: list[np.ndarray], gold: list[np.ndarray]) -> None:
        """Raises the threshold of the tags outside spans, since a tagger is too shy of names that it never met."""
        tags = np.array([*as_bioes(decision.classes), "O"])
        true = [tags[sentence].tolist() for sentence in gold]

        def thresholds(factor: float) -> np.ndarray:
            return np.where(tags[:-1] == "O", factor, 1) / 2

        def score(factor: float) -> float:
            choose = replace(decision, thresholds=thresholds(factor)).choose
            return span_f1(true, [tags[choose(sentence)].tolist() for sentence in probabilities])

        self.thresholds.copy_(torch.from_numpy(thresholds(max(OUTSIDE_FACTORS, key=score))))


def _most_likely(
    task: str, members: np.ndarray, targets: np.ndarray, importance: np.ndarray, prior: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The members' weights and the classes' biases. Only several labels have biases: one for all, and their own."""
    from scipy.optimize import minimize

    members = members.astype(float)
    count, classes = members.shape[1:]

    def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights, shared, own = np.split(values, [count, count + 1])
        losses, slopes = _losses(task, weights @ members + shared + own, targets)
        slopes *= importance[:, None]
        penalty = np.square(weights - prior).sum() + shared @ shared + LABEL_BIAS_PRECISION * own @ own
        gradient = np.r_[
            np.einsum("tc,tmc->m", slopes, members) + weights - prior,
            slopes.sum() + shared,
            slopes.sum(0) + LABEL_BIAS_PRECISION * own,
        ]
        return importance @ losses + penalty / 2, gradient

    bias_range = (None, None) if task == "multilabel" else (0, 0)
    bounds = [(0.01, None)] * count + [bias_range] * (1 + classes)
    found = minimize(cost, np.r_[prior, np.zeros(1 + classes)], jac=True, bounds=bounds, tol=1e-6).x
    return found[:count], found[count] + found[count + 1 :]


def _losses(task: str, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each text's, and their gradients."""
    if task == "regress":
        return np.square(logits - targets).sum(1) / 2, logits - targets
    if task == "multilabel":
        return (np.logaddexp(0, logits) - targets * logits).sum(1), sigmoid(logits) - targets
    probabilities = softmax(logits)
    losses = -(targets * np.log(probabilities.clip(1e-300))).sum(1)
    return losses, probabilities * targets.sum(1, keepdims=True) - targets


def label_thresholds(probabilities: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For calibrated probabilities, the best threshold is half the best F1 (Lipton, Elkan and Naryanaswamy 2014).

    That is far steadier than the threshold which happens to score best. Each is midway between the one for its own F1
    and the one for micro F1.
    """
    overall = _best_f1(probabilities.reshape(-1, 1), targets.reshape(-1, 1))
    positives = targets.sum(0)
    own = (positives * _best_f1(probabilities, targets) + FEWEST_POSITIVES * overall) / (positives + FEWEST_POSITIVES)
    return ((overall + own) / 4).clip(0.05)


def _best_f1(probabilities: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Of each column, over all thresholds."""
    found = np.take_along_axis(targets, np.argsort(-probabilities, 0, kind="stable"), 0).cumsum(0)
    taken = np.arange(1, len(found) + 1)[:, None]
    return (2 * found / (taken + found[-1])).max(0)
