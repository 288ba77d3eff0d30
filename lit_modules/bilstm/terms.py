"""A text as a bag of terms: its words and its pairs of neighbouring words, in lower case."""

from collections.abc import Sequence
from zlib import crc32

import numpy as np


def hashes_of(words: Sequence[str]) -> np.ndarray:
    """1 + words positive numbers of 31 bits, except the first, which stands for padding."""
    return np.array([0, *(crc32(word.lower().encode()) >> 1 or 1 for word in words)], np.int64)


def bags(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From B x T words' hashes: each text's keys in order, and their counts, which are 0 for repeats and padding."""
    pairs = np.where(hashes[:, 1:] > 0, hashes[:, :-1] << 32 | hashes[:, 1:], 0)
    keys = np.sort(np.concatenate([hashes, pairs], 1))
    is_first = np.ones(keys.shape, bool)
    is_first[:, 1:] = keys[:, 1:] != keys[:, :-1]
    firsts = np.flatnonzero(is_first)
    counts = np.zeros(keys.shape, np.float32)
    counts.flat[firsts] = np.diff(firsts, append=keys.size)
    return keys, counts * (keys > 0)


def known_terms(hashes: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each text's terms, by their places among the sorted `known` keys, and their counts, which are 0 for others."""
    keys, counts = bags(hashes)
    places = known.searchsorted(keys).clip(max=len(known) - 1)
    return places, counts * (known[places] == keys)
