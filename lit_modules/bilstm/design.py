"""A BiLSTM's hyperparameters, and the parts that are built from them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from torch import Tensor

from lit_modules.bilstm.calibration import Calibration
from lit_modules.bilstm.lexicon import Lexicon
from lit_modules.bilstm.linear import LinearPath
from lit_modules.bilstm.networks import Network
from lit_modules.bilstm.settings import BiLSTMSettings
from lit_modules.bilstm.spelling import Spelling
from lit_modules.bilstm.tags import as_bioes


@dataclass(frozen=True)
class Design:
    """Lists of words are JSON strings, which load far faster."""

    settings: BiLSTMSettings
    task: str
    words: str
    counts: Tensor
    pretrained_words: str
    classes: list[str]
    min_count: int
    max_vocabulary: int
    one_dot: bool = False
    paired: bool = False
    value_scale: Sequence[float] = (0, 1)
    inherited_words: str = "[]"  # that the model it started from had learnt
    inherited_classes: Sequence[str] = ()  # that only that model had
    terms: int = 1  # of the linear path
    gram_sizes: Sequence[int] = ()  # of `Spelling`, where the pretrained vectors have subwords

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Design":
        named = {field.name: given[field.name] for field in fields(cls) if field.name in given}
        return cls(BiLSTMSettings.among(given), **named)

    @property
    def all_classes(self) -> list[str]:
        return [*self.classes, *self.inherited_classes]

    @cached_property
    def word_counts(self) -> dict[str, int]:
        return dict(zip(json.loads(self.words), self.counts.tolist(), strict=True))

    @property
    def lexicon_arguments(self) -> dict[str, Any]:
        return {
            "counts": self.word_counts,
            "min_count": self.min_count,
            "most": self.max_vocabulary,
            "pretrained": json.loads(self.pretrained_words),
            "frozen": self.settings.freeze,
            "one_dot": self.one_dot,
            "inherited": json.loads(self.inherited_words),
            "with_letters": self.settings.characters == "convolution",
        }

    @cached_property
    def lexicon(self) -> Lexicon:
        return Lexicon(**self.lexicon_arguments)

    @property
    def marks_spans(self) -> bool:
        return self.task == "tag" and bool(as_bioes(self.all_classes))

    def network(self) -> Network:
        has_crf = self.settings.has_crf(self.marks_spans)
        return Network(self.settings, self.lexicon.learnt, len(self.all_classes), self.task, self.paired, has_crf)

    def linear(self) -> LinearPath | None:
        return LinearPath(self.terms, len(self.all_classes)) if self.settings.linear else None

    def spelling(self) -> Spelling | None:
        return Spelling(*self.gram_sizes, self.settings.dim) if self.gram_sizes else None  # type: ignore[call-arg]

    def calibration(self) -> Calibration | None:
        """Of the network and the linear models, with the weights that hold until a validation."""
        if not self.settings.linear:
            return Calibration([1], len(self.all_classes)) if self.settings.calibrate else None
        weights = [0.4, 0.3, 0.3] if self.task == "regress" else [0.5, 0.75, 0.75]
        return Calibration(weights, len(self.all_classes))

    def baseline(self) -> Calibration | None:
        """Of the TF-IDF model alone."""
        weight = 1 if self.task == "regress" else 2
        return Calibration([weight], len(self.all_classes)) if self.settings.linear else None
