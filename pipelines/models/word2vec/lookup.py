"""A run's vectors, with the way it read text."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from data_modules.text.settings import CorpusSettings
from data_modules.text.tokenizer import Tokenizer
from lit_modules.word2vec.vectors import WordVectors


class Lookup(WordVectors):
    def __init__(self, trained: WordVectors, settings: CorpusSettings, splitting: str | None) -> None:
        """Tercet 0.1 didn't record the `splitting` that it found."""
        vars(self).update(vars(trained))
        self._settings = settings
        self._tokenizer = Tokenizer.of(splitting or settings.tokenizer.replace("auto", "words"), settings)

    def row(self, word: str | int) -> int | None:
        """An id must be exact, where a word may be in any case."""
        return self._exact.get(self._spelt(word)) if self._tokenizer.mode == "lists" else self.find(str(word))

    def vector(self, word: str | int) -> np.ndarray | None:
        """With subwords, any word has one."""
        row = self.row(word)
        if row is not None:
            return self.vectors[row]
        return self.grams.of([self._spelt(word)])[0] if self.grams else None

    def text_vector(self, text: str | Iterable[Any]) -> np.ndarray:
        """Of raw text, or of a list of words or ids: the mean of their vectors' directions."""
        if not isinstance(text, str):
            words = list(map(str, text))
        elif self._settings.separator:
            words = [each.strip() for each in text.split(self._settings.separator)]
        else:
            words = self._tokenizer(text)
        return self.mean(self._with_phrases(words) if self._settings.phrases else words)

    def _spelt(self, word: str | int) -> str:
        """As training would have met it."""
        pieces = self._tokenizer(str(word))
        if len(pieces) == 1 and self._tokenizer.mode != "lists":
            return pieces[0]
        return str(word).lower() if self._tokenizer.lowercase else str(word)

    def _with_phrases(self, words: list[str]) -> list[str]:
        joined: list[str] = []
        for word in words:
            if joined and f"{joined[-1]}_{word}" in self._exact:
                joined[-1] += f"_{word}"
            else:
                joined.append(word)
        return joined
