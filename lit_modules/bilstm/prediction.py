"""Answers for any number of texts, in their order, from batches of like length. It needs no PyTorch."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, count
from typing import NamedTuple

import numpy as np

from lit_modules.bilstm.decision import Decision
from lit_modules.settings import DivergedError

Text = Sequence[str]
Forward = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray | None]]  # from word numbers to logits and attention

CHUNK_TOKENS = 2**19  # that are sorted by length together
CHUNK_PROBABILITIES = 2**24
BATCH_TEXTS = 800
BATCH_TOKENS = 2**15
BATCH_PAIRS = 2**25  # of tokens, which a tagger's attention weighs
BATCH_NUMBERS = 2**22  # tokens x classes, where a batch holds a row of them for each token


class Prediction(NamedTuple):
    probabilities: np.ndarray  # 1 x classes, or tokens x classes; for a number, the number
    attention: np.ndarray | None  # rows x tokens


class Padded:
    """Texts that lie end to end in `tokens`, in batches."""

    def __init__(self, tokens: np.ndarray, lengths: np.ndarray) -> None:
        self.tokens = tokens
        self.lengths = lengths
        self.starts = lengths.cumsum() - lengths

    def batches(self, most_tokens: int = BATCH_TOKENS) -> Iterator[np.ndarray]:
        """The texts' places, longest first."""
        order = np.argsort(-self.lengths, kind="stable")
        start = 0
        while start < len(order):
            longest = self.lengths[order[start]]
            size = max(1, min(BATCH_TEXTS, most_tokens // longest, BATCH_PAIRS // longest**2))
            yield order[start : start + size]
            start += size

    def places(self, batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """B x T places among the tokens, and whether each is within its text."""
        at = np.arange(self.lengths[batch[0]])
        return self.starts[batch, None] + at, at < self.lengths[batch, None]

    def words(self, batch: np.ndarray) -> np.ndarray:
        places, real = self.places(batch)
        return self.tokens.take(places, mode="clip") * real


class Predictor:
    """A subclass computes the logits."""

    def __init__(self, decision: Decision) -> None:
        self.decision = decision
        self.classes = decision.classes
        self.width = len(decision.classes)  # of a row of answers
        self._tagging = decision.task == "tag"

    @property
    def word_counts(self) -> dict[str, int]:
        """Of the training data."""
        raise NotImplementedError

    @property
    def numbers_a_token(self) -> int:
        return self.width if self._tagging else 1

    def forward_for(self, vocabulary: list[str], texts: int) -> Forward:
        """For so many texts, whose words are numbered from 1 by `vocabulary`."""
        raise NotImplementedError

    def rows(self, logits: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        return self.decision.probabilities(logits, lengths)

    def own_share(self, batches: list[np.ndarray]) -> list[np.ndarray]:
        """Where several processes share the work."""
        return batches

    def gathered(self, table: np.ndarray) -> np.ndarray:
        """With the rows that the others have filled."""
        return table

    def predict(self, texts: Iterable[Text], with_attention: bool = False) -> Iterator[Prediction]:
        most_answers = CHUNK_PROBABILITIES // self.width
        chunk, tokens, answers = [], 0, 0
        for text in texts:
            if isinstance(text, str):
                raise TypeError("a text must be a list of tokens here; pipelines.predictor(RUN) takes raw text")
            chunk.append(text)
            tokens += len(text) + 8
            answers += len(text) if self._tagging else 1
            if tokens >= CHUNK_TOKENS or answers >= most_answers:
                yield from self._all(chunk, with_attention)
                chunk, tokens, answers = [], 0, 0
        if chunk:
            yield from self._all(chunk, with_attention)

    def _all(self, texts: list[Text], with_attention: bool) -> list[Prediction]:
        numbers: defaultdict[str, int] = defaultdict(count(1).__next__)  # 0 is padding
        texts_or_unknown = [text or [""] for text in texts]
        tokens = np.fromiter(map(numbers.__getitem__, chain.from_iterable(texts_or_unknown)), np.int64)
        padded = Padded(tokens, np.fromiter(map(len, texts_or_unknown), np.int64))
        forward = self.forward_for(list(numbers), len(texts))

        # A row for each answer, which is a text's or, in tagging, a token's.
        table = np.zeros((len(tokens) if self._tagging else len(texts), self.width))
        attentions: list[np.ndarray | None] = [None] * len(texts)
        batches = padded.batches(min(BATCH_TOKENS, BATCH_NUMBERS // self.numbers_a_token))
        for batch in self.own_share(list(batches)):
            logits, attention = forward(padded.words(batch))
            with np.errstate(invalid="ignore"):
                rows = self.rows(logits, padded.lengths[batch])
            if self._tagging:
                places, real = padded.places(batch)
                table[places[real]] = rows[real]
            else:
                table[batch] = rows[:, 0]
            if with_attention and attention is not None:
                for place, weights in zip(batch.tolist(), attention, strict=True):
                    length = len(texts[place])
                    attentions[place] = weights[: length if self._tagging else None, :length]
        table = self.gathered(table)
        if not np.isfinite(table).all():
            raise DivergedError("the model's probabilities are no longer finite")

        if self._tagging:
            starts = padded.starts.tolist()
            answers = [table[start : start + len(text)] for start, text in zip(starts, texts, strict=True)]
        else:
            answers = list(table[:, None])
        return list(map(Prediction, answers, attentions))
