"""The words and vectors that a model goes on from."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lit_modules.word2vec.composition import Composition


@dataclass(frozen=True)
class Earlier:
    """Of a file of vectors, only the first two are known."""

    words: list[str]
    inputs: Tensor
    counts: Tensor | None = None
    outputs: Tensor | None = None  # by word, which those of a Huffman tree aren't
    composition: Composition | None = None

    def rows_of(self, words: list[str]) -> tuple[list[int], list[int]]:
        """The places of the words that it has: among those, and among its own."""
        numbers = {word: number for number, word in reversed(list(enumerate(self.words)))}
        here = [row for row, word in enumerate(words) if word in numbers]
        return here, [numbers[words[row]] for row in here]

    def pass_grams_to(self, later: Composition) -> None:
        if self.composition and self.composition.subwords.hashing == later.subwords.hashing:
            rows = later.subwords.used.searchsorted(self.composition.subwords.used)  # it has all earlier words
            later.grams[torch.from_numpy(rows)] = self.composition.grams
