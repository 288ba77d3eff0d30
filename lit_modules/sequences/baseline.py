"""The simple model that a run reports beside its own: a linear one, on a few statistics of each input."""

import warnings
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

RECENT_STEPS = 10
MOST_CELLS = 2**21  # answers x statistics, that it is fitted on


class Baseline(nn.Module):
    weight: Tensor
    bias: Tensor

    def __init__(self, features: int, outputs: int, whole: bool) -> None:
        super().__init__()
        self.whole = whole
        self.register_buffer("weight", torch.zeros(features * (4 if whole else 2), outputs))
        self.register_buffer("bias", torch.zeros(outputs))

    def statistics(self, x: np.ndarray) -> np.ndarray:
        """A sequence's mean, spread, first and last step; or each step, and the mean of those just up to it."""
        if self.whole:
            return np.concatenate([x.mean(0), x.std(0), x[0], x[-1]])[None]
        sums = x.cumsum(0)
        sums[RECENT_STEPS:] -= sums[:-RECENT_STEPS].copy()
        return np.concatenate([x, sums / np.arange(1, len(x) + 1).clip(max=RECENT_STEPS)[:, None]], 1)

    def outputs(self, x: np.ndarray) -> np.ndarray:
        return self.statistics(x) @ self.weight.cpu().numpy() + self.bias.cpu().numpy()

    def fit(self, examples: Iterable[tuple[np.ndarray, np.ndarray]], value_scale: Sequence[float] | None) -> None:
        """Ridge regression for values, which have a `value_scale`, and logistic regression for classes."""
        from sklearn.linear_model import LogisticRegression, RidgeCV

        inputs, answers = [], []
        size = 0
        for x, labels in examples:
            known = ~np.isnan(labels) if value_scale else labels >= 0
            inputs.append(self.statistics(x)[known])
            answers.append(labels[known])
            size += inputs[-1].size * len(self.bias) ** 0.5
            if size > MOST_CELLS:
                break
        x, y = np.concatenate(inputs).astype(float), np.concatenate(answers)

        met = np.unique(y) if not value_scale else np.zeros(min(1, len(y) - 1), int)
        if not value_scale:
            self.bias.fill_(-20)[met] = 0
        if len(met) < (1 if value_scale else 2):
            return
        with warnings.catch_warnings(action="ignore"):  # it needn't converge fully
            if value_scale:
                model = RidgeCV(np.logspace(-1, 4, 6)).fit(x, (y - value_scale[0]) / value_scale[1])
            else:
                model = LogisticRegression().fit(x, y)
        weight, bias = np.atleast_2d(model.coef_), np.atleast_1d(model.intercept_)
        columns = met[-len(weight) :]  # of two classes, scikit-learn scores the second
        self.weight[:, columns] = torch.tensor(weight.T).to(self.weight)
        self.bias[columns] = torch.tensor(bias).to(self.bias)
