"""Words as the means of their parts: a row of their own, and one for each of their n-grams.

The kernels move whole words. After each step, a word's move goes to all of its parts, as its gradient does in fastText.
That visits a word's parts once a step, where fastText visits them at each prediction.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from lit_modules.subwords import Hashing, Subwords
from lit_modules.word2vec import tables
from lit_modules.word2vec.merging import merged, squared_lengths


class Composition(nn.Module):
    grams: Tensor  # a row for each bucket in use
    own: Tensor  # and for each word

    def __init__(self, words: Sequence[str], hashing: Hashing, dim: int, random: torch.Generator) -> None:
        super().__init__()
        owners, buckets = hashing.grams(words)
        used, rows = np.unique(buckets, return_inverse=True)
        self.subwords = Subwords(hashing, used if len(used) else np.zeros(1, np.int64))
        self.register_buffer("grams", tables.uniform(len(self.subwords.used), dim, 1 / dim, random))
        self.register_buffer("own", tables.uniform(len(words), dim, 1 / dim, random))
        self._grams_of_words = _Bags(owners, rows, len(words))
        self._words_of_grams = _Bags(rows, owners, len(self.grams))

    def words(self) -> Tensor:
        return self._grams_of_words(self.grams).add_(self.own).div_(self._grams_of_words.sizes + 1)

    def follow(self, moves: Tensor) -> None:
        """The words that share an n-gram all move it, so their moves are merged."""
        apart = self._words_of_grams(squared_lengths(moves)[:, None])[:, 0]
        self.grams += merged(self._words_of_grams(moves), apart)
        self.own += moves

    def give(self, rows: Sequence[int], vectors: Tensor) -> None:
        """Sets these words' own rows so that they have these vectors."""
        self.own[rows] += (vectors - self.words()[rows]) * (self._grams_of_words.sizes[rows] + 1)


class _Bags(nn.Module):
    """Sums, for each of `count` bags, the rows of a table that belong to it."""

    members: Tensor
    offsets: Tensor
    sizes: Tensor

    def __init__(self, bags: np.ndarray, members: np.ndarray, count: int) -> None:
        super().__init__()
        sizes = torch.from_numpy(np.bincount(bags, minlength=count))
        self.register_buffer("members", torch.from_numpy(members[np.argsort(bags, kind="stable")]), persistent=False)
        self.register_buffer("offsets", sizes.cumsum(0) - sizes, persistent=False)
        self.register_buffer("sizes", sizes[:, None], persistent=False)

    def forward(self, table: Tensor) -> Tensor:
        return embedding_bag(self.members, table, self.offsets, mode="sum")
