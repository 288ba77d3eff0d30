"""What the CPU's kernel is given: windows, noise words and the Huffman tree."""

import heapq

import numba
import numpy as np

# Fetching noise words' rows is most of the memory traffic. Each is used again while it is in the cache, but far enough
# on to meet other neighbours.
NOISE_USES, NOISE_GAP = 8, 16


@numba.njit(nogil=True, cache=True, error_model="numpy")
def draw_windows(
    text: np.ndarray,
    keep: np.ndarray,
    odds: np.ndarray,
    aliases: np.ndarray,
    window: int,
    shrink: bool,
    negatives: int,
    seed: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The words that subsampling leaves, each with its window, within its row and document, and its noise words."""
    words = np.empty(text.size + 1, np.int32)
    spans = np.empty((text.size, 2), np.int32)
    state = np.uint64(seed)
    count = 0
    start = 0
    for row in text:
        for at in range(len(row) + 1):
            if at < len(row) and row[at] >= 0:
                state, _, chance = _random(state, 1)
                words[count] = row[at]
                count += chance < keep[row[at]]
                continue
            for own in range(start, count):  # the document has ended
                state, shortening, _ = _random(state, window if shrink else 1)
                reach = window - int(shortening)
                spans[own, 0], spans[own, 1] = max(start, own - reach), min(count, own + reach + 1)
            start = count

    noise = np.empty((count, negatives), np.int32)
    for at in range(count):
        for k in range(negatives):
            if at >= NOISE_GAP and (at // NOISE_GAP + k) % NOISE_USES:
                noise[at, k] = noise[at - NOISE_GAP, k]
            else:
                state, word, chance = _random(state, len(odds))
                alias = aliases[word]
                noise[at, k] = word if chance < odds[word] else alias
    return words[:count], spans[:count], noise


@numba.njit(inline="always")
def _random(state: np.uint64, bound: int) -> tuple[np.uint64, np.int64, np.float64]:
    """SplitMix64: the next state, an integer below `bound`, and a fraction."""
    state += np.uint64(0x9E3779B97F4A7C15)
    bits = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return state, np.int64(bits >> np.uint64(32)) * bound >> 32, np.int64(bits & np.uint64(0xFFFFFFFF)) / 2**32


@numba.njit(cache=True)
def alias_table(probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Walker's method: draw a word evenly, keep it with its odds, and otherwise take its alias."""
    odds = probabilities * len(probabilities)
    aliases = np.arange(len(probabilities), dtype=np.int32)
    short = [i for i in range(len(odds)) if odds[i] < 1]
    tall = [i for i in range(len(odds)) if odds[i] >= 1]
    while short and tall:
        filled = short.pop()
        donor = tall[-1]
        aliases[filled] = donor
        odds[donor] -= 1 - odds[filled]
        if odds[donor] < 1:
            short.append(tall.pop())
    return odds.astype(np.float32), aliases


def huffman_tree(counts: np.ndarray) -> np.ndarray:
    """For each word, then each inner node: twice its parent's number, plus the branch that leads to it."""
    heap = [(count, word) for word, count in enumerate(counts.tolist())]
    heapq.heapify(heap)
    parents = np.zeros(2 * len(counts) - 1, np.int64)
    for node in range(len(counts), len(parents)):
        left_count, left = heapq.heappop(heap)
        right_count, right = heapq.heappop(heap)
        parents[left], parents[right] = 2 * node, 2 * node + 1
        heapq.heappush(heap, (left_count + right_count, node))
    return parents
