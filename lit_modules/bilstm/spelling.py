"""Pretrained vectors on the network's scale, and vectors for the words that they lack, from n-grams."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from lit_modules.subwords import Grams, Hashing, Subwords

VECTOR_SPREAD = 0.6  # the root mean square of a pretrained vector's entries, once scaled: about GloVe's own
CENTRED_ON = 20_000  # the commonest words


def centre_of(vectors: np.ndarray) -> Tensor:
    return torch.tensor(vectors[:CENTRED_ON], dtype=torch.float32).mean(0)


def scaled(vectors: np.ndarray, centre: Tensor) -> Tensor:
    """Centred and brought to one length, so that vectors from anywhere suit the same settings."""
    moved = torch.tensor(vectors, dtype=torch.float32).sub_(centre)
    return moved.mul_(VECTOR_SPREAD * moved.shape[1] ** 0.5 / moved.norm(dim=1, keepdim=True).clamp(min=1e-9))


def spelt(grams: Grams, words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The places of the words that have a known n-gram, and their vectors."""
    vectors = grams.of([word.lower() for word in words])
    places = np.flatnonzero(vectors.any(1))
    return places, vectors[places]


class Spelling(nn.Module):
    used: Tensor
    vectors: Tensor
    centre: Tensor

    def __init__(self, shortest: int, longest: int, buckets: int, used: int, dim: int) -> None:
        super().__init__()
        self._hashing = Hashing(shortest, longest, buckets)
        self.register_buffer("used", torch.empty(used, dtype=torch.int64))
        self.register_buffer("vectors", torch.empty(used, dim))
        self.register_buffer("centre", torch.empty(dim))

    @staticmethod
    def sizes_of(grams: Grams) -> list[int]:
        hashing = grams.subwords.hashing
        return [hashing.shortest, hashing.longest, hashing.buckets, len(grams.vectors)]

    def take(self, grams: Grams, centre: Tensor) -> None:
        self.used.copy_(torch.from_numpy(grams.subwords.used))
        self.vectors.copy_(torch.from_numpy(grams.vectors))
        self.centre.copy_(centre)

    def forward(self, words: Sequence[str]) -> tuple[np.ndarray, Tensor]:
        """As `spelt`, on the network's scale."""
        grams = Grams(Subwords(self._hashing, self.used.cpu().numpy()), self.vectors.cpu().numpy())
        places, vectors = spelt(grams, words)
        return places, scaled(vectors, self.centre.cpu()).to(self.centre.device)
