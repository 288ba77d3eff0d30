"""Threads that repeat: each learns on copies of the rows that its text needs, and the copies are merged in one order.

`places` is 2 x V: where each word's input and output rows lie among a thread's copies, or -1.
"""

import numba
import numpy as np

from lit_modules.word2vec import merging
from lit_modules.word2vec.cpu_kernel import HIERARCHICAL, NEGATIVE

_cut_back = numba.njit(merging.cut_back, inline="always")


@numba.njit(nogil=True, cache=True)
def mark(places: np.ndarray, words: np.ndarray, noise: np.ndarray, parents: np.ndarray, objective: int) -> None:
    """Sets to 0 the places of the rows that these windows need."""
    vocabulary = places.shape[1]
    for word in words:
        if places[0, word] == 0:
            continue
        places[0, word] = 0
        if objective == NEGATIVE:
            places[1, word] = 0
        node = np.int64(word)
        while objective == HIERARCHICAL and node < 2 * vocabulary - 2:
            node = parents[node] >> 1
            places[1, node - vocabulary] = 0
    for word in noise.flat:
        places[1, word] = 0
    if objective not in (NEGATIVE, HIERARCHICAL):
        places[1] = 0


@numba.njit(nogil=True, cache=True)
def take(table: np.ndarray, places: np.ndarray, copies: np.ndarray) -> None:
    """Copies the marked rows of one table, and notes their places."""
    taken = 0
    for row in range(len(table)):
        if places[row] == 0:
            places[row] = taken
            source, copy = table[row], copies[taken]
            for column in range(len(source)):
                copy[column] = source[column]
            taken += 1


@numba.njit(nogil=True, cache=True, fastmath=True, error_model="numpy")
def merge(table: np.ndarray, places: np.ndarray, copies: np.ndarray, start: int, end: int) -> None:
    """Brings the threads' moves into these rows of one table. `places` and `copies` have an entry for each thread."""
    width = table.shape[1]
    total = np.zeros(width, np.float32)
    for row in range(start, end):
        own = table[row]
        apart = np.float32(0)
        for thread in range(len(places)):
            if places[thread, row] >= 0:
                copy = copies[thread, places[thread, row]]
                for column in range(width):
                    move = copy[column] - own[column]
                    total[column] += move
                    apart += move * move
        if apart == 0:
            continue
        together = np.float32(0)
        for column in range(width):
            together += total[column] * total[column]
        scale = np.float32(1 / max(1, _cut_back(apart, together)))
        for column in range(width):
            own[column] += scale * total[column]
            total[column] = 0
