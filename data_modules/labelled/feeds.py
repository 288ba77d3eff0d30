"""Batches of texts of like length, cut from blocks of a shuffled order or of a mixed stream."""

from collections.abc import Callable, Iterable, Iterator
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from data_modules.order import shuffled
from data_modules.stream import Bookmarks, Shards

Encoded = tuple[np.ndarray, np.ndarray]  # a text's word numbers, and its classes, its tokens' classes or its value
Block = list[Encoded]

BLOCK_TEXTS = 4096
NO_LABEL = -1


def cached_blocks(folder: Path, classes: np.ndarray, seed: int, size: int, first: int) -> Iterator[Block]:
    """`classes` maps the labels' numbers in the file to classes."""
    ends, label_ends, values = (np.load(folder / f"{name}.npy") for name in ("ends", "label_ends", "values"))
    words, labels = (np.asarray(np.memmap(folder / name, np.int32, "r")) for name in ("words", "labels"))

    def parts(whole: np.ndarray, ends: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
        return (whole[start:end] for start, end in zip(ends[rows].tolist(), ends[rows + 1].tolist(), strict=True))

    for rows in shuffled(len(ends) - 1, seed, first * size, size):
        answers = values[rows, None] if len(values) else map(classes.take, parts(labels, label_ends, rows))
        yield list(zip(parts(words, ends, rows), answers, strict=True))


class StreamedBlocks:
    """Every rank reads every row, so that all agree on the order."""

    def __init__(self, shards: Shards[Any], encode: Callable[[Any], Encoded], seed: int, size: int) -> None:
        self._encode = encode
        self._size = size
        self.bookmarks = Bookmarks(shards, seed, size)

    def starting_at(self, first: int) -> Iterator[Block]:
        mixer = self.bookmarks.open_at(first)
        for index in count(first):
            self.bookmarks.mark(index, mixer)
            yield [self._encode(row) for row in islice(mixer, self._size)]


class HeldOutBatch(tuple[torch.Tensor, torch.Tensor]):
    """Word numbers and classes. `examples` has them as they were read, with the words that training never saw."""

    examples: list[Any]

    @classmethod
    def of(cls, tensors: Iterable[torch.Tensor], examples: list[Any]) -> "HeldOutBatch":
        batch = cls(tensors)
        batch.examples = examples
        return batch

    def to(self, *args: Any, **kwargs: Any) -> "HeldOutBatch":
        return self.of((tensor.to(*args, **kwargs) for tensor in self), self.examples)


def like_lengths(block: Block, batch_size: int, random: np.random.Generator) -> list[Block]:
    """The block's batches, in a random order."""
    lengths = np.array([len(words) for words, _ in block])
    order = np.lexsort([random.random(len(block)), lengths]).reshape(-1, batch_size)
    return [[block[row] for row in rows] for rows in random.permutation(order).tolist()]


def padded(texts: Block, task: str, classes: int, rounded: bool) -> tuple[torch.Tensor, torch.Tensor]:
    """Word numbers, padded with 0, and answers. A GPU replays a graph for each length, so its lengths are `rounded`."""
    length = max(len(words) for words, _ in texts)
    if rounded:  # up to 8, 16, ..., 64, 80, 96, 112, 128, 160, ...
        length += -length % max(8, 2 ** ((length - 1).bit_length() - 3))
    words = np.zeros((len(texts), length), np.int64)
    for row, (numbers, _) in enumerate(texts):
        words[row, : len(numbers)] = numbers
    return torch.from_numpy(words), torch.from_numpy(_answers([given for _, given in texts], task, classes, length))


def _answers(each: list[np.ndarray], task: str, classes: int, length: int) -> np.ndarray:
    if task == "regress":
        return np.array(each, np.float32)
    if task == "multilabel":
        flags = np.zeros((len(each), classes), np.float32)
        for row, given in enumerate(each):
            flags[row, given[given != NO_LABEL]] = 1
        return flags
    labels = np.full((len(each), length if task == "tag" else 1), NO_LABEL, np.int64)
    for row, given in enumerate(each):
        labels[row, : len(given)] = given
    return labels
