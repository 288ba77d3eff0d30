"""Trained vectors in use: neighbours, analogies and similarity. NumPy only, so that a lookup starts at once."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from lit_modules.subwords import Grams

ANALOGY_WORDS = 300_000  # the commonest, among which an answer is sought, as in gensim


class WordVectors:
    def __init__(self, words: Sequence[str], vectors: np.ndarray, grams: Grams | None = None) -> None:
        self.grams = grams
        self.words = words
        self.vectors = vectors
        self._lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(min=1e-12)
        self._exact = {word: number for number, word in enumerate(words)}
        self._folded = {word.lower(): number for word, number in reversed(self._exact.items())}

    def find(self, word: str) -> int | None:
        """The word's row or, failing that, that of its commonest form in any case."""
        if word in self._exact:
            return self._exact[word]
        word = unicodedata.normalize("NFC", "_".join(word.split()))
        if word in self._exact:
            return self._exact[word]
        lower = word.lower().replace("\u2019", "'")
        # The lower case of the dotted capital I has a second dot, which the tokenizer drops.
        return self._folded.get(lower, self._folded.get(lower.replace("i\u0307", "i")))

    def vector(self, word: str) -> np.ndarray | None:
        """With subwords, any word has one."""
        row = self.find(word)
        if row is not None:
            return self.vectors[row]
        return self.grams.of([word])[0] if self.grams else None

    def mean(self, words: Iterable[str]) -> np.ndarray:
        """Of the directions of the words that have vectors, as fastText gives a sentence's; zeros if none has."""
        found = [each for each in map(self.vector, words) if each is not None and each.any()]
        return np.mean(list(map(_direction, found)), 0) if found else np.zeros_like(self.vectors[0])

    def unit(self, rows: Any) -> np.ndarray:
        return self.vectors[rows] / self._lengths[rows, None]

    def nearest(
        self, plus: Sequence[int | np.ndarray], minus: Sequence[int | np.ndarray] = (), count: int = 10
    ) -> list[tuple[str, float]]:
        """The other words with the highest cosine to the sum of `plus` less that of `minus`: rows, or vectors."""

        def direction(given: int | np.ndarray) -> np.ndarray:
            return _direction(given) if isinstance(given, np.ndarray) else self.unit(given)

        query = np.sum([*map(direction, plus), *(-direction(each) for each in minus)], 0)
        cosines = self.vectors @ _direction(query) / self._lengths
        asked = {each for each in [*plus, *minus] if not isinstance(each, np.ndarray)}
        wanted = min(count + len(asked), len(cosines))
        best = sorted(np.argpartition(-cosines, wanted - 1)[:wanted], key=lambda row: -cosines[row])
        return [(self.words[row], float(cosines[row])) for row in best if row not in asked][:count]

    def score(self, questions: Sequence[tuple[Any, ...]]) -> dict[str, float]:
        """On analogies (a, b, c, d) or similarities (a, b, score), of which those with an unknown word are left out."""
        analogies = len(questions[0]) == 4
        limit = ANALOGY_WORDS if analogies else len(self.words)
        found = [[self.find(word) for word in question[: 4 if analogies else 2]] for question in questions]
        known = [index for index, rows in enumerate(found) if all(row is not None and row < limit for row in rows)]
        scores = {"coverage": len(known) / len(questions)}
        rows = np.array([found[index] for index in known])
        if analogies and known:
            scores["accuracy"] = self._analogy_accuracy(rows)
        elif len({questions[index][2] for index in known}) > 1:
            from scipy.stats import spearmanr

            cosines = (self.unit(rows[:, 0]) * self.unit(rows[:, 1])).sum(1)
            scores["spearman"] = float(spearmanr(cosines, [questions[index][2] for index in known]).statistic)
        return scores

    def _analogy_accuracy(self, rows: np.ndarray) -> float:
        """How often d is the word nearest to b - a + c, those three aside."""
        candidates = self.vectors[:ANALOGY_WORDS]
        lengths = self._lengths[:ANALOGY_WORDS]
        right = 0
        for part in np.array_split(rows, -(-len(rows) // 256)):
            a, b, c, d = part.T
            cosines = (self.unit(b) - self.unit(a) + self.unit(c)) @ candidates.T
            cosines /= lengths
            np.put_along_axis(cosines, part[:, :3], -np.inf, axis=1)
            right += int((cosines.argmax(1) == d).sum())
        return right / len(rows)


def _direction(vector: np.ndarray) -> np.ndarray:
    return vector / max(float(np.linalg.norm(vector)), 1e-12)
