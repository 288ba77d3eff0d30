from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import tee
from typing import Any

import numpy as np

from lit_modules.bilstm.decision import Decision
from lit_modules.bilstm.prediction import Prediction
from lit_modules.bilstm.scores import Examples, examine


class Ensemble:
    """The mean of several models' probabilities, and of their thresholds. A model gives 0 to a class that it never met.

    A model has `classes`, a `decision` and `predict`. Each has its own data's commonest spelling of a class,
    and `key` is equal for the spellings of one.
    """

    def __init__(self, models: Sequence[Any], key: Callable[[str], str]) -> None:
        self.models = models
        names = {key(name): name for model in reversed(models) for name in model.classes}
        numbers = {each: number for number, each in enumerate(sorted(names))}
        self.classes = [names[each] for each in numbers]
        self._columns = [[numbers[key(name)] for name in model.classes] for model in models]
        self.decision = self._joint_decision([model.decision for model in models])

    @property
    def word_counts(self) -> dict[str, int]:
        return self.models[0].word_counts

    def _joint_decision(self, decisions: list[Decision]) -> Decision:
        size = len(self.classes)
        thresholds = np.full((len(decisions), size), np.nan)
        allowed = np.zeros((size + 1, size + 1), bool)  # by any model that has rules
        for own, columns, decision in zip(thresholds, self._columns, decisions, strict=True):
            own[columns] = decision.thresholds
            if decision.allowed is not None:
                allowed[np.ix_([*columns, size], [*columns, size])] |= decision.allowed
        needs_a_label = all(decision.needs_a_label for decision in decisions)
        rules = allowed if allowed.any() else None
        return Decision(decisions[0].task, self.classes, np.nanmean(thresholds, 0), needs_a_label, allowed=rules)

    def predict(self, inputs: Iterable[Any]) -> Iterator[Prediction]:
        answers = (model.predict(own) for model, own in zip(self.models, tee(inputs, len(self.models)), strict=True))
        for predictions in zip(*answers, strict=True):
            total = np.zeros((len(predictions[0].probabilities), len(self.classes)))
            for columns, prediction in zip(self._columns, predictions, strict=True):
                total[:, columns] += prediction.probabilities
            yield Prediction(total / len(self.models), None)

    def score(self, benchmarks: Mapping[str, Examples]) -> dict[str, float]:
        return examine(benchmarks["test"], self.predict, self.decision).metrics("test", each_class=True)
