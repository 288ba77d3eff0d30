"""From a model's logits to probabilities, and from those to its answers."""

from dataclasses import dataclass

import numpy as np

from lit_modules.bilstm import chains


@dataclass(frozen=True)
class Decision:
    task: str
    classes: list[str]
    thresholds: np.ndarray  # that each of several labels must reach; a tag's probability is divided by its own
    needs_a_label: bool = False  # of several, so the likeliest stands in if none reaches its threshold
    transitions: np.ndarray | None = None  # of a CRF
    allowed: np.ndarray | None = None  # its moves
    value_scale: tuple[float, float] = (0, 1)  # the training values' mean and standard deviation

    @classmethod
    def plain(cls, task: str, classes: list[str]) -> "Decision":
        return cls(task, classes, np.full(len(classes), 0.5))

    def probabilities(self, logits: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Of B x 1 x classes, or B x T x classes. For a number, they are the number itself."""
        if self.task == "regress":
            mean, spread = self.value_scale
            return mean + spread * logits.astype(np.float64)
        if self.task == "multilabel":
            return sigmoid(logits)
        if self.transitions is not None:
            return chains.marginals(logits, lengths, self.transitions)
        return softmax(logits)

    def choose(self, probabilities: np.ndarray) -> np.ndarray:
        """Each row's class or, for several labels, its flags. For tags, the rows are one sentence's."""
        if self.task == "multilabel":
            flags = probabilities >= self.thresholds
            if self.needs_a_label:
                empty = np.flatnonzero(~flags.any(1))
                flags[empty, probabilities[empty].argmax(1)] = True
            return flags
        if self.task != "tag":
            return probabilities.argmax(1)
        weights = probabilities / self.thresholds
        return weights.argmax(1) if self.allowed is None else chains.best_path(weights, self.allowed)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)
