"""A trained BiLSTM, or several, with the way its run read texts."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from data_modules.console import say
from data_modules.labelled.examples import Tally
from data_modules.labelled.records import Record
from data_modules.labelled.settings import LabelledSettings
from data_modules.text.log import ReadLog
from data_modules.text.output import Row
from data_modules.text.splitter import Span, Splitter
from lit_modules.bilstm.prediction import Predictor
from lit_modules.bilstm.tags import as_bioes, spans
from pipelines.errors import UsageError
from pipelines.models.answers import answers_of, beside, verdicts
from pipelines.models.bilstm.explanations import Explanation
from pipelines.models.bilstm.objects import records_of

if TYPE_CHECKING:
    from lit_modules.bilstm.ensemble import Ensemble


@dataclass
class Classifier:
    model: "Predictor | Ensemble"
    settings: LabelledSettings
    tally: Tally = field(default_factory=Tally)

    def __call__(self, text: Any) -> Row:
        """The answer for one text."""
        return self.predict([text])[0]

    def predict(self, texts: Iterable[Any]) -> list[Row]:
        """A row for each of the strings, lists of tokens, pairs or dicts, or for each row of a table."""
        if isinstance(texts, str):
            raise UsageError("predict takes several texts: put this one in a list, or call the predictor itself.")
        return self.answer(list(records_of(texts, self.settings, ReadLog())))

    def tokens(self, record: Record) -> list[str]:
        return self._split(record)[0]

    def answer(self, records: list[Record]) -> list[Row]:
        if not records:
            return []
        texts, places = zip(*map(self._split, records), strict=True)
        found = [probabilities for probabilities, _ in self.model.predict(texts)]
        if self.settings.task == "tag":
            answers = list(map(self._tagged, records, texts, places, found))
        else:
            answers = answers_of(np.concatenate(found), self.model.decision)
        return [beside(record.cells, answer) for record, answer in zip(records, answers, strict=True)]

    def _split(self, record: Record) -> tuple[list[str], list[Span] | None]:
        """Its tokens and, for a tagger's raw text, their places."""
        places = None
        if self.settings.task == "tag" and isinstance(record.text, str):
            self.tally.check_size(record)
            tokens, places = self._splitter(record.text)
            record = record._replace(text=tokens)
        return self.tally.tokens(record._replace(label=None) if record.label else record, self.settings), places

    def _tagged(self, record: Record, tokens: list[str], places: list[Span] | None, probabilities: np.ndarray) -> Row:
        chosen = self.model.decision.choose(probabilities).tolist()
        row: Row = {"tokens": tokens, "tags": [self.model.classes[number] for number in chosen]}
        if places is None or not self._span_tags:
            return row
        row["entities"] = []
        for first, after, kind in spans([self._span_tags[number] for number in chosen]):
            start, end = places[first][0], places[after - 1][1]
            confidence = min(probabilities[at, chosen[at]] for at in range(first, after))
            entity = {"type": kind, "text": record.text[start:end], "start": start, "end": end}
            row["entities"].append(entity | {"confidence": round(float(confidence), 6)})
        return row

    @cached_property
    def _splitter(self) -> Splitter:
        return Splitter(self.model.word_counts, self.settings.splitting)

    @cached_property
    def _span_tags(self) -> list[str]:
        return as_bioes(self.model.classes)

    def explain(self, texts: list[list[str]]) -> Iterator[Explanation]:
        model: Any = self.model  # and no ensemble, whose members each look elsewhere
        for tokens, (probabilities, weights) in zip(texts, model.predict(texts, with_attention=True), strict=True):
            assert weights is not None
            labels, confidences = verdicts(probabilities, self.model.decision)
            yield Explanation(tokens, labels, confidences, weights.tolist(), self.settings.task == "tag")

    def report_truncation(self) -> None:
        if self.tally.truncated:
            say(self.tally.truncation("input", self.settings))
