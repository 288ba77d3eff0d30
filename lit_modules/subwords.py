"""A word's character n-grams, hashed into buckets as fastText does (Bojanowski et al. 2017)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_FNV_OFFSET, _FNV_PRIME = np.uint32(2166136261), np.uint32(16777619)


@dataclass(frozen=True)
class Hashing:
    shortest: int
    longest: int
    buckets: int

    def grams(self, words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """For each n-gram of each `<word>`, in the words' order: the word's place, and the bucket."""
        encoded = [f"<{word}>".encode(errors="replace") for word in words]
        sizes = np.array([len(each) for each in encoded], int)
        text = np.frombuffer(b"".join(encoded) + b"<", np.int8)  # signed, as fastText reads them
        starts_a_letter = text >= -64

        at = np.flatnonzero(starts_a_letter[:-1])  # one n-gram grows from each letter, a byte at a time
        owners = np.repeat(np.arange(len(words)), sizes)[at]
        ends = sizes.cumsum()[owners]
        hashes = np.full(len(at), _FNV_OFFSET)
        letters = np.zeros(len(at), int)
        found = [(owners[:0], hashes[:0])]
        while len(at):
            hashes = (hashes ^ text[at].astype(np.uint32)) * _FNV_PRIME
            at = at + 1
            letters = letters + starts_a_letter[at]
            is_gram = starts_a_letter[at] & (letters >= self.shortest)
            found.append((owners[is_gram], hashes[is_gram]))
            grows = (at < ends) & (letters < self.longest)
            at, owners, ends = at[grows], owners[grows], ends[grows]
            hashes, letters = hashes[grows], letters[grows]

        owners, hashes = map(np.concatenate, zip(*found, strict=True))
        order = np.argsort(owners, kind="stable")
        return owners[order], hashes[order].astype(np.int64) % self.buckets


@dataclass(frozen=True)
class Subwords:
    """Only the buckets that some trained word uses have vectors. The others count as zero."""

    hashing: Hashing
    used: np.ndarray  # in order

    def rows(self, words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """For each n-gram: its word's place, and its bucket's place among those used, or -1."""
        owners, buckets = self.hashing.grams(words)
        places = self.used.searchsorted(buckets).clip(max=len(self.used) - 1)
        return owners, np.where(self.used[places] == buckets, places, -1)


@dataclass(frozen=True)
class Grams:
    subwords: Subwords
    vectors: np.ndarray  # of the buckets in use

    def of(self, words: Sequence[str]) -> np.ndarray:
        """For each word, the mean of its n-grams."""
        owners, rows = self.subwords.rows(words)
        sums = np.zeros((len(words), self.vectors.shape[1]), np.float32)
        for start in range(0, len(rows), 2**16):
            part = start + np.flatnonzero(rows[start : start + 2**16] >= 0)
            np.add.at(sums, owners[part], self.vectors[rows[part]])
        return sums / np.bincount(owners, minlength=len(words)).clip(1)[:, None].astype(np.float32)
