"""Scores of predictions against their labels. Those of classes run from 0 to 1."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np

from lit_modules.bilstm.decision import Decision
from lit_modules.bilstm.prediction import Prediction
from lit_modules.bilstm.tags import as_bioes, span_f1

Examples = Iterable[tuple[Any, str | list[str]]]  # an input, and its label, its labels or its tags
Predict = Callable[[Iterable[Any]], Iterator[Prediction]]

NO_RELATION = ("other", "no_relation")
BASELINE_SCORES = ("accuracy", "macro_f1", "f1", "rmse")
CALIBRATION_BINS = 15
_DIRECTION = re.compile(r"\(e[12], ?e[12]\)$")


@dataclass
class Report:
    """A model's answers on a split, one for each text or, in tagging, each token."""

    task: str
    classes: list[str]  # the model's, then any that only this split has
    gold: np.ndarray
    predicted: np.ndarray
    ends: np.ndarray  # of each text's answers

    @property
    def summary(self) -> dict[str, float]:
        raise NotImplementedError

    @property
    def merit(self) -> tuple[float, float]:
        """What the kept weights are chosen by."""
        return self.summary["f1"], -self.summary["loss"]

    @property
    def errors(self) -> np.ndarray:
        """How bad each answer is; 0 if it is right."""
        raise NotImplementedError

    def described(self, answer: int) -> dict[str, Any]:
        """The `true` answer, the `predicted` one, and what else there is to say."""
        raise NotImplementedError

    @property
    def by_class(self) -> dict[str, dict[str, float]]:
        return {}

    def text_of(self, answers: Any) -> Any:
        """The place of the text that each answer belongs to."""
        return np.searchsorted(self.ends, answers, "right")

    def metrics(self, split: str, each_class: bool) -> dict[str, float]:
        found = {f"{split}/{name}": float(value) for name, value in self.summary.items()}
        safe = safe_names(self.classes)
        for name, scores in self.by_class.items() if each_class else ():
            found |= {f"{split}/class/{safe[name]}/{measure}": value for measure, value in scores.items()}
        return found


@dataclass
class ClassReport(Report):
    confidence: np.ndarray  # the probability of the predicted class
    loss: float

    @cached_property
    def summary(self) -> dict[str, float]:
        """`f1` is the score that the task is usually judged by."""
        right = self.gold == self.predicted
        scores = {"accuracy": right.mean(), "macro_f1": _mean_f1(self.by_class)}
        if self.task == "relations":
            scores["semeval_f1"] = semeval_f1(self.confusion, self.classes)
        elif self.task == "tag" and self._span_tags:
            scores["span_f1"] = span_f1(self._tags(self.gold), self._tags(self.predicted))
        f1 = list(scores.values())[-1]
        return scores | {"f1": f1, "loss": self.loss, "calibration_error": calibration_error(self.confidence, right)}

    @property
    def merit(self) -> tuple[float, float]:
        """A tagger's macro F1 hangs on a few tokens of its rarest tags."""
        by_accuracy = self.task == "tag" and "span_f1" not in self.summary
        return self.summary["accuracy" if by_accuracy else "f1"], -self.loss

    @cached_property
    def errors(self) -> np.ndarray:
        return self.confidence * (self.gold != self.predicted)

    def described(self, answer: int) -> dict[str, Any]:
        labels = {"true": self.classes[self.gold[answer]], "predicted": self.classes[self.predicted[answer]]}
        return labels | {"confidence": round(float(self.confidence[answer]), 4)}

    @cached_property
    def by_class(self) -> dict[str, dict[str, float]]:
        answers = self.gold[self.gold == self.predicted], self.predicted, self.gold
        return _class_scores(self.classes, *(np.bincount(each, minlength=len(self.classes)) for each in answers))

    @cached_property
    def confusion(self) -> np.ndarray:
        """Rows are the true classes."""
        size = len(self.classes)
        return np.bincount(self.gold * size + self.predicted, minlength=size**2).reshape(size, size)

    @cached_property
    def _span_tags(self) -> list[str]:
        return as_bioes(self.classes)

    def _tags(self, numbers: np.ndarray) -> list[list[str]]:
        return [[self._span_tags[number] for number in text] for text in np.split(numbers, self.ends[:-1])]


@dataclass
class LabelsReport(Report):
    """Its answers are rows of flags."""

    probabilities: np.ndarray

    @cached_property
    def summary(self) -> dict[str, float]:
        micro_f1 = 2 * (self.gold & self.predicted).sum() / max(1, self.gold.sum() + self.predicted.sum())
        likelihoods = np.where(self.gold, self.probabilities, 1 - self.probabilities)
        likeliest = np.arange(len(self.gold)), self.probabilities.argmax(1)  # most labels are plainly absent
        return {
            "accuracy": (self.gold == self.predicted).all(1).mean(),
            "macro_f1": _mean_f1(self.by_class),
            "micro_f1": micro_f1,
            "f1": micro_f1,
            "loss": -np.log(likelihoods.clip(1e-7)).sum(1).mean(),
            "calibration_error": calibration_error(self.probabilities[likeliest], self.gold[likeliest]),
        }

    @cached_property
    def errors(self) -> np.ndarray:
        return (np.abs(self.gold - self.probabilities) * (self.gold != self.predicted)).sum(1)

    def described(self, answer: int) -> dict[str, Any]:
        names = np.array(self.classes)
        return {"true": "|".join(names[self.gold[answer]]), "predicted": "|".join(names[self.predicted[answer]])}

    @cached_property
    def by_class(self) -> dict[str, dict[str, float]]:
        return _class_scores(self.classes, (self.gold & self.predicted).sum(0), self.predicted.sum(0), self.gold.sum(0))


@dataclass
class ValueReport(Report):
    @cached_property
    def summary(self) -> dict[str, float]:
        squared = np.square(self.errors).mean()
        scores = {"rmse": squared**0.5, "mae": self.errors.mean(), "loss": squared}
        if self.gold.std() > 0:
            scores["r2"] = 1 - squared / self.gold.var()
        if self.gold.std() > 0 and self.predicted.std() > 0:
            scores["pearson"] = np.corrcoef(self.gold, self.predicted)[0, 1]
        return scores

    @property
    def merit(self) -> tuple[float, float]:
        return -self.summary["rmse"], -self.summary["mae"]

    @cached_property
    def errors(self) -> np.ndarray:
        return np.abs(self.predicted - self.gold)

    def described(self, answer: int) -> dict[str, Any]:
        return {"true": float(self.gold[answer]), "predicted": float(f"{self.predicted[answer]:.6g}")}


def examine(examples: Examples, predict: Predict, decision: Decision) -> Report:
    """A label that isn't among the classes is always mistaken."""
    given: list[list[str]] = []

    def inputs() -> Iterator[Any]:
        for each, labels in examples:
            given.append([labels] if isinstance(labels, str) else labels)
            yield each

    answers = (prediction.probabilities for prediction in predict(inputs()))
    if decision.task == "regress":
        predicted = np.concatenate(list(answers))[:, 0]
        gold = np.array([label for labels in given for label in labels], float)
        return ValueReport(decision.task, [], gold, predicted, np.cumsum([len(labels) for labels in given]))
    if decision.task == "multilabel":
        return _of_labels(np.concatenate(list(answers)), given, decision)
    return _of_classes(answers, given, decision)


def final_metrics(reports: dict[str, Report], baseline: str, its_reports: dict[str, Report]) -> dict[str, float]:
    """Each split's scores, with a baseline's beside them. The last split also gives each class's."""
    metrics: dict[str, float] = {}
    for at, (split, report) in enumerate(reversed(reports.items())):
        metrics |= report.metrics(split, each_class=at == 0)
    for split, report in its_reports.items():
        scores = report.summary
        metrics |= {f"{split}/{baseline}_{name}": float(scores[name]) for name in BASELINE_SCORES if name in scores}
    return metrics


def _of_classes(answers: Iterator[np.ndarray], given: list[list[str]], decision: Decision) -> ClassReport:
    """`given` grows as the answers come."""
    known = len(decision.classes)
    numbers = {name: number for number, name in enumerate(decision.classes)}
    rows = []
    for at, probabilities in enumerate(answers):
        chosen = decision.choose(probabilities).tolist()
        for row, choice, label in zip(probabilities.tolist(), chosen, given[at], strict=True):
            true = numbers.setdefault(label, len(numbers))
            rows.append((true, choice, row[choice], row[true] if true < known else np.nan))
    gold, predicted, confidence, of_gold = np.array(rows).T
    loss = float(-np.log(of_gold[gold < known].clip(1e-30)).mean())
    ends = np.cumsum([len(labels) for labels in given])
    return ClassReport(decision.task, list(numbers), gold.astype(int), predicted.astype(int), ends, confidence, loss)


def _of_labels(probabilities: np.ndarray, given: list[list[str]], decision: Decision) -> LabelsReport:
    classes = list(dict.fromkeys([*decision.classes, *(label for labels in given for label in labels)]))
    unknown = (0, 0), (0, len(classes) - len(decision.classes))
    predicted = np.pad(decision.choose(probabilities), unknown)
    ends = np.arange(1, len(given) + 1)
    return LabelsReport(decision.task, classes, flags(given, classes), predicted, ends, np.pad(probabilities, unknown))


def flags(given: Sequence[Sequence[str]], classes: Sequence[str]) -> np.ndarray:
    """Texts x classes: whether each text is given each."""
    numbers = {name: number for number, name in enumerate(classes)}
    table = np.zeros((len(given), len(classes)), bool)
    for row, labels in zip(table, given, strict=True):
        row[[numbers[label] for label in labels if label in numbers]] = True
    return table


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, over bins of equal width (Guo et al. 2017)."""
    bins = (confidence * CALIBRATION_BINS).astype(int).clip(max=CALIBRATION_BINS - 1)
    return np.abs(np.bincount(bins, confidence - right)).sum() / len(bins)


def _class_scores(
    classes: Sequence[str], right: np.ndarray, predicted: np.ndarray, true: np.ndarray
) -> dict[str, dict[str, float]]:
    """From each class's counts, for those that are true or predicted at least once."""
    scores = {"precision": right / predicted.clip(1), "recall": right / true.clip(1)}
    scores["f1"] = 2 * right / (predicted + true).clip(1)
    met = np.flatnonzero(predicted + true).tolist()
    return {classes[at]: {name: float(values[at]) for name, values in scores.items()} for at in met}


def _mean_f1(by_class: dict[str, dict[str, float]]) -> float:
    return fmean([scores["f1"] for scores in by_class.values()] or [0])


def semeval_f1(confusion: np.ndarray, classes: Sequence[str]) -> float:
    """The mean F1 of the relations. A wrong direction is an error; Other is left out of the mean, not of the counts."""
    relations = np.array([_DIRECTION.sub("", name) for name in classes])
    scores = []
    for relation in sorted(set(relations)):
        own = relations == relation
        if relation.lower() not in NO_RELATION and (true := confusion[own].sum()):
            scores.append(2 * confusion.diagonal()[own].sum() / (true + confusion[:, own].sum()))
    return fmean(scores or [0])


def safe_names(classes: Sequence[str]) -> dict[str, str]:
    """Names that any tracking store takes, and that differ even where it ignores case."""
    plain = [re.sub(r"[^A-Za-z0-9-]+", "_", name)[:60].strip("_") for name in classes]
    uses = Counter(name.lower() for name in plain)
    # No plain name has two underscores in a row.
    distinct = (name if name and uses[name.lower()] == 1 else f"{name}__{at}" for at, name in enumerate(plain))
    return dict(zip(classes, distinct, strict=True))
