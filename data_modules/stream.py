"""The order of examples that can only be read in sequence: several shards at once, at a position that can be saved."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, groupby, islice
from typing import Any

import numpy as np

from data_modules.errors import DataError

LANES = 8  # shards open at once


@dataclass(frozen=True)
class Shards[Row]:
    read: Callable[[int], Iterator[Row]]
    number: int
    rows: int | None  # in all of them, where that is cheap to know

    def __iter__(self) -> Iterator[Row]:
        return chain.from_iterable(map(self.read, range(self.number)))


class Mixer[Row]:
    """Takes rows from the open shards in turn, pass after pass, each pass opening the shards in a new order."""

    def __init__(self, shards: Shards[Row], seed: int, position: dict[str, Any] | None = None) -> None:
        position = position or {"passes": 0, "unopened": None, "lanes": [], "taken": 0, "rows": 0}
        self._shards = shards
        self._seed = seed
        self.passes: int = position["passes"]  # begun
        self.rows: int = position["rows"]  # distinct ones met
        self._taken: int = position["taken"]  # in this pass
        self._unopened: list[int] = list(position["unopened"] or [])
        self._lanes = deque((shard, at, islice(shards.read(shard), at, None)) for shard, at in position["lanes"])

    def position(self) -> dict[str, Any]:
        return {
            "passes": self.passes,
            "unopened": list(self._unopened),
            "lanes": [[shard, at] for shard, at, _ in self._lanes],
            "taken": self._taken,
            "rows": self.rows,
        }

    def __iter__(self) -> Iterator[Row]:
        return self

    def __next__(self) -> Row:
        while True:
            if not self._lanes and not self._unopened:
                self._begin_pass()
            while self._unopened and len(self._lanes) < LANES:
                shard = self._unopened.pop()
                self._lanes.append((shard, 0, islice(self._shards.read(shard), None)))
            shard, at, rows = self._lanes.popleft()
            for row in rows:
                self._lanes.append((shard, at + 1, rows))
                self._taken += 1
                self.rows = max(self.rows, self._taken)
                return row

    def _begin_pass(self) -> None:
        if self.passes and not self._taken:
            raise DataError("The data holds no examples.")
        self._unopened = np.random.default_rng([self._seed, self.passes]).permutation(self._shards.number).tolist()
        self.passes += 1
        self._taken = 0


class Bookmarks[Row]:
    """Where a mixed stream stood at the start of its recent blocks, so that a resumed run needn't read from the top."""

    KEPT = 4  # the Trainer reads ahead of its step

    def __init__(self, shards: Shards[Row], seed: int, block_rows: int) -> None:
        self._shards = shards
        self._seed = seed
        self._block_rows = block_rows
        self.positions: dict[int, dict[str, Any] | None] = {}

    def open_at(self, block: int) -> Mixer[Row]:
        known = self.latest(block)
        mixer = Mixer(self._shards, self._seed, self.positions.get(known))
        for _ in islice(mixer, (block - known) * self._block_rows):
            pass
        return mixer

    def mark(self, block: int, mixer: Mixer[Row]) -> None:
        self.positions[block] = mixer.position()
        self.positions.pop(block - self.KEPT, None)

    def latest(self, block: int) -> int:
        """The last block, up to this one, whose start is known."""
        return max((index for index in self.positions if index <= block), default=0)


def is_unmixable[Row](shards: Shards[Row], label_of: Callable[[Row], object], block: int) -> bool:
    """Whether blocks would lack labels: in a few sorted shards, or in more one-label shards than are open at once."""
    labels = map(label_of, shards.read(0))
    if shards.number < LANES:
        return is_sorted(labels, block // shards.number)
    first = list(islice(labels, block // LANES))
    if len(first) < block // LANES or any(label != first[0] for label in first):
        return False
    some = range(0, shards.number, -(-shards.number // (4 * LANES)))
    return len({str(label_of(row)) for index in some for row in islice(shards.read(index), 1)}) > LANES


def is_sorted(labels: Iterable[object], block: int) -> bool:
    """Whether each label comes in one long run, and a block can't hold them all. Mixed labels end the search early."""
    seen = set()
    rows = 0
    for label, run in groupby(islice(labels, 100 * block)):
        if label in seen:
            return False
        seen.add(label)
        rows += sum(1 for _ in run)
        if len(seen) > 2 and rows > block:
            break
    return rows > block and 1 < len(seen) <= rows // 8


def map_in_order[Row, Result](
    function: Callable[[Row], Result], rows: Iterable[Row], workers: int, chunk: int = 16
) -> Iterator[Result]:
    """A threaded `map` that reads only a little ahead, so that memory stays flat."""
    rows = iter(rows)
    pending: deque[Future[list[Result]]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        while some := list(islice(rows, chunk)):
            pending.append(pool.submit(lambda some: [function(row) for row in some], some))
            if len(pending) > 2 * workers:
                yield from pending.popleft().result()
        for future in pending:
            yield from future.result()
