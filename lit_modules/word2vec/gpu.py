"""Training on a GPU: draws the windows and the noise, and launches the kernel."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
from torch import Tensor

from lit_modules.word2vec import gpu_kernel
from lit_modules.word2vec.frequencies import Frequencies
from lit_modules.word2vec.settings import Word2VecSettings

FEWEST_ROUNDS = 500  # of updates in an epoch: a small corpus gets fewer programs, and so fewer collisions
SETTLED_ROWS = 16  # by one program


class GPULearner:
    def __init__(self, settings: Word2VecSettings, frequencies: Frequencies) -> None:
        device = frequencies.keep.device
        self.settings = settings
        self.keep = frequencies.keep.float()
        self.noise_below = frequencies.noise.cpu().cumsum(0).to(device)
        cbow = settings.architecture == "cbow"
        # With a wider window, CBOW's 32 words and their neighbours outgrow the shared memory of sm_86.
        self.tile = 16 if cbow and settings.reach > 48 else 32
        near = self.tile + 2 * settings.reach
        # Skip-gram's noise words fill the lanes that the tile's neighbours leave free.
        self.span = triton.next_power_of_2(near if cbow else near + 16)
        self.noise_words = self.tile if cbow else self.span - near

        processors = torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 1
        self.programs = max(1, min(2 * processors, int(frequencies.kept.sum()) // (self.tile * FEWEST_ROUNDS)))
        self.damping = frequencies.damping(self.programs * self.tile, self.programs * self.noise_words)
        self._moves: list[Tensor] = []  # as integers, for each table

    def __call__(
        self, inputs: Tensor, outputs: Tensor, rows: Tensor, rates: tuple[float, float], random: torch.Generator
    ) -> Tensor:
        """Returns the summed loss and the number of predictions."""
        settings = self.settings
        draw: dict[str, Any] = {"device": rows.device, "generator": random}
        text = torch.nn.functional.pad(rows, (0, 1), value=-1).flatten()
        kept = ((text >= 0) & (torch.rand(text.shape, **draw) < self.keep[text])).nonzero().squeeze(1)
        documents = (text < 0).cumsum(0, dtype=torch.int32)
        reach = torch.randint(1 if settings.shrinks else settings.reach, settings.reach + 1, kept.shape, **draw)
        chances = torch.rand((triton.cdiv(len(kept), self.tile), self.noise_words), dtype=torch.float64, **draw)
        noise = torch.searchsorted(self.noise_below[:-1], chances, out_int32=True)
        return self.learn(inputs, outputs, text[kept], documents[kept], reach, noise, rates)

    def learn(
        self,
        inputs: Tensor,
        outputs: Tensor,
        words: Tensor,
        documents: Tensor,
        reach: Tensor,
        noise: Tensor,
        rates: tuple[float, float],
    ) -> Tensor:
        tables = inputs, outputs
        totals = inputs.new_zeros(self.programs, 2)
        given = (*self.damping, words, documents, reach, noise, totals, len(words))
        tiles = triton.cdiv(len(words), self.tile)
        if torch.are_deterministic_algorithms_enabled():
            self._moves = self._moves or [torch.zeros_like(table, dtype=torch.int32) for table in tables]
            for first in range(0, tiles, self.programs):
                these = range(first, min(first + self.programs, tiles))
                self._launch(tables, self._moves, given, these, rates)
                self._settle(tables, words, noise, these)
        elif tiles:
            self._launch(tables, tables, given, range(tiles), rates)
        return totals.sum(0, dtype=torch.float64)

    def _launch(
        self,
        tables: Sequence[Tensor],
        moves: Sequence[Tensor],
        given: Sequence[Any],
        tiles: range,
        rates: Sequence[float],
    ) -> None:
        settings = self.settings
        gpu_kernel.learn[(self.programs,)](
            *(*tables, *moves, *given, tiles.start, tiles.stop, *rates),
            WIDTH=tables[0].shape[1],
            WINDOW=settings.reach,
            NEGATIVES=settings.negatives,
            CBOW=settings.architecture == "cbow",
            TILE=self.tile,
            SPAN=self.span,
            NOISE=self.noise_words,
            CHUNK=max(16, 4096 // self.span),
            num_stages=1,  # rows that were loaded ahead would be stale
        )

    def _settle(self, tables: Sequence[Tensor], words: Tensor, noise: Tensor, tiles: range) -> None:
        first_word = max(0, tiles.start * self.tile - self.settings.reach)
        end_word = min(len(words), tiles.stop * self.tile + self.settings.reach)
        first_noise, end_noise = tiles.start * self.noise_words, tiles.stop * self.noise_words
        programs = triton.cdiv(max(end_word - first_word, end_noise - first_noise), SETTLED_ROWS)
        gpu_kernel.settle[(programs,)](
            *(*tables, *self._moves, words, noise, first_word, end_word, first_noise, end_noise),
            WIDTH=tables[0].shape[1],
            ROWS=SETTLED_ROWS,
            CHUNK=128,
        )
