"""Training on the CPU: threads draw windows from their rows of text, and learn from them.

With PyTorch's deterministic algorithms they learn on copies, and otherwise in the shared tables, without locks.
"""

from concurrent.futures import Executor, ThreadPoolExecutor
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_modules.word2vec import copies, cpu_kernel
from lit_modules.word2vec.frequencies import Frequencies
from lit_modules.word2vec.settings import Word2VecSettings
from lit_modules.word2vec.tables import empty
from lit_modules.word2vec.windows import alias_table, draw_windows, huffman_tree

ROWS_A_TASK = 8
# Between two merges the threads don't see each other's moves, which costs more the more they are.
TASKS_A_ROUND = 32
TASKS_A_ROUND_OF_TWO = 64
FEWEST_TASKS = 2  # in a round, that are worth a thread's copies
WORDS_A_THREAD = 2**20  # of the corpus, for each thread beyond two
OBJECTIVES = {"negative": cpu_kernel.NEGATIVE, "hierarchical": cpu_kernel.HIERARCHICAL, "softmax": cpu_kernel.SOFTMAX}
IN_PLACE = np.empty((2, 0), np.int32)

Totals = tuple[float, int]  # the summed loss, and the number of predictions
Windows = tuple[np.ndarray, np.ndarray, np.ndarray]


class Task(NamedTuple):
    text: np.ndarray
    rate: float
    seed: int


class CPULearner:
    def __init__(self, settings: Word2VecSettings, frequencies: Frequencies) -> None:
        self.settings = settings
        self.keep = frequencies.keep.float().numpy()
        self.aliases = alias_table(frequencies.noise.numpy())
        hierarchical = settings.objective == "hierarchical"
        self.parents = huffman_tree(frequencies.counts.numpy()) if hierarchical else np.empty(0, np.int64)
        self.negatives = settings.negatives if settings.objective == "negative" else 0
        together = settings.usual_neighbours if settings.architecture == "cbow" else cpu_kernel.GROUP
        self.damping = torch.stack(frequencies.damping(together, self.negatives))
        if not self.negatives:  # a window then has no output twice
            self.damping[1] = 1
        words = int(frequencies.counts.sum())
        self._most_threads = min(max(2, words // WORDS_A_THREAD), TASKS_A_ROUND // FEWEST_TASKS)
        self._copies = np.empty((2, 0, 0, 0), np.float32)  # table, thread, row, column

    def __call__(
        self, inputs: Tensor, outputs: Tensor, rows: Tensor, rates: tuple[float, float], random: torch.Generator
    ) -> Tensor:
        """Returns the summed loss and the number of predictions."""
        tables = inputs.numpy(), outputs.numpy()
        texts = [part.numpy() for part in rows.split(ROWS_A_TASK)]
        seeds = torch.randint(2**62, (len(texts),), generator=random).tolist()
        tasks = list(map(Task, texts, np.linspace(*rates, len(texts), endpoint=False), seeds))

        cpu_kernel.learner(inputs.shape[1])  # once, and not in each thread
        repeats = torch.are_deterministic_algorithms_enabled()
        threads = torch.get_num_threads()
        if repeats:
            threads = max(1, min(threads, self._most_threads, len(tasks) // FEWEST_TASKS))
        with ThreadPoolExecutor(threads) as pool:
            if repeats and threads > 1:
                rounds = -(-len(tasks) // (TASKS_A_ROUND_OF_TWO if threads == 2 else TASKS_A_ROUND))
                totals = [
                    each for part in _parts(tasks, rounds) for each in self._round(pool, tables, _parts(part, threads))
                ]
            else:
                totals = list(pool.map(lambda task: self._learn(*tables, IN_PLACE, self._draw(task), task.rate), tasks))
        return torch.tensor(totals, dtype=torch.float64).sum(0)

    def _round(self, pool: Executor, tables: tuple[np.ndarray, np.ndarray], shares: list[list[Task]]) -> list[Totals]:
        """Each thread learns its share of the tasks on copies, which are then merged."""
        threads = len(shares)
        vocabulary, width = tables[0].shape
        places = np.full((threads, 2, vocabulary), -1, np.int32)
        if self._copies.shape[1] != threads:  # only the pages that are written take memory
            self._copies = empty(2, threads, vocabulary, width)

        def learn(thread: int) -> list[Totals]:
            drawn = [(self._draw(task), task.rate) for task in shares[thread]]
            for (words, _, noise), _ in drawn:
                copies.mark(places[thread], words, noise, self.parents, OBJECTIVES[self.settings.objective])
            inputs, outputs = self._copies[:, thread]
            copies.take(tables[0], places[thread, 0], inputs)
            copies.take(tables[1], places[thread, 1], outputs)
            return [self._learn(inputs, outputs, places[thread], windows, rate) for windows, rate in drawn]

        def merge(rows: tuple[int, int]) -> None:
            for at, table in enumerate(tables):
                copies.merge(table, places[:, at], self._copies[at], *rows)

        totals = [each for share in pool.map(learn, range(threads)) for each in share]
        bounds = vocabulary * np.linspace(0, 1, 4 * threads + 1) ** 2  # common words come first, and have more copies
        list(pool.map(merge, pairwise(bounds.round().astype(int))))
        return totals

    def _draw(self, task: Task) -> Windows:
        settings = self.settings
        return draw_windows(
            task.text, self.keep, *self.aliases, settings.reach, settings.shrinks, self.negatives, task.seed
        )

    def _learn(
        self, inputs: np.ndarray, outputs: np.ndarray, places: np.ndarray, windows: Windows, rate: float
    ) -> Totals:
        learn = cpu_kernel.learner(inputs.shape[1])
        objective, cbow = OBJECTIVES[self.settings.objective], self.settings.architecture == "cbow"
        return learn(inputs, outputs, places, self.damping.numpy(), *windows, self.parents, objective, cbow, rate)


def _parts(tasks: list[Task], count: int) -> list[list[Task]]:
    return [tasks[len(tasks) * at // count : len(tasks) * (at + 1) // count] for at in range(count)]
