import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from functools import cached_property
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from data_modules.base import DataModule, Summary
from data_modules.cache import digest
from data_modules.errors import DataError
from data_modules.loaders import NO_BATCHES, HeldOutLoader
from data_modules.resident import Table
from data_modules.text import benchmarks, counting, files, overview
from data_modules.text.columns import refuse_counting
from data_modules.text.encoder import BOUNDARY, Encoder
from data_modules.text.log import ReadLog, details, refuse_unapplied
from data_modules.text.readers import read_text
from data_modules.text.settings import ROW, CorpusSettings
from data_modules.text.tokenizer import SAMPLE_CHARACTERS, Tokenizer, detect_splitting

CACHE_FORMAT = 5  # raise it when the same text would give other words
MOST_HELD_OUT = 1000  # rows
SUBSAMPLE = 1e-4
FEWEST_STEPS = 16  # in an epoch
_DECIDING = {"text_column", "sheet", "encoding", "tokenizer", "lowercase", "min_count", "max_vocabulary", "cache"}
_DECIDING |= {"phrases", "phrase_threshold", "header", "legacy", "separator"}


class CorpusDataModule(DataModule):
    """Batches of int32 word numbers, rows x 1024, with -1 between documents and as padding.

    Words are numbered from the commonest. `settings` are the fields of `CorpusSettings`.
    """

    settings: CorpusSettings
    suffixes = files.SUFFIXES

    def __init__(self, train: Any, seed: int = 0, **settings: Any) -> None:
        super().__init__(CorpusSettings(train=train, **settings), seed)

    @property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer.of(self._reading["splitting"], self.settings)

    def prepare_data(self) -> None:
        _ = self.benchmarks, self._vocabulary

    @cached_property
    def overview(self) -> list[str]:
        log = ReadLog(**self._reading["log"])
        vocabulary = self._vocabulary
        kept = f"{len(vocabulary['words']):,} distinct words, which cover {sum(vocabulary['counts']):,} of them"
        return [
            f"Read {vocabulary['words_read']:,} words from {log.files}",
            *details([log]),
            *overview.of_splitting(self._reading["splitting"]),
            *(f"Example: {overview.shortened(tokens)}" for tokens in self._reading["examples"]),
            f"Vocabulary: {kept}; the commonest are {overview.commonest(vocabulary['words'], vocabulary['counts'])}",
        ]

    @property
    def shape(self) -> dict[str, Any]:
        vocabulary = self._vocabulary
        found = {"words": vocabulary["words"], "counts": vocabulary["counts"]}
        return found | {"subsample": self._subsample, "splitting": self._reading["splitting"]}

    @property
    def _subsample(self) -> float:
        """Of a few hundred products every one is common, and the usual threshold would empty the baskets."""
        if self.settings.subsample is not None:
            return self.settings.subsample
        has_lists = self._reading["splitting"] == "lists"
        return max(SUBSAMPLE, 3 / len(self._vocabulary["words"])) if has_lists else SUBSAMPLE

    @cached_property
    def count(self) -> int:
        return sum(self._vocabulary["counts"]) - self._held_out_words

    @cached_property
    def benchmarks(self) -> dict[str, list[tuple[Any, ...]]]:
        return benchmarks.read(self.settings.benchmarks) if self.settings.benchmarks else {}

    def fingerprints(self) -> list[str]:
        return [*super().fingerprints(), self.benchmarks_fingerprint]

    @property
    def benchmarks_fingerprint(self) -> str:
        return digest(self.benchmarks)

    @property
    def final_benchmarks(self) -> dict[str, Any]:
        return {}

    @property
    def validation(self) -> dict[str, Any]:
        return self.benchmarks | ({"val": self._held_out} if len(self._held_out) else {})

    @property
    def examples_a_step(self) -> float:
        return self.count / self.steps_in(epochs=1)

    def steps_in(self, epochs: int) -> int:
        rows = len(self._training_rows)
        return epochs * max(-(-rows // (self.settings.batch_size // ROW)), min(rows, FEWEST_STEPS))

    def summary(self) -> Summary:
        held = self._held_out_words
        return Summary({"train": self._vocabulary["words_read"] - held, "val": held, "test": 0}, {})

    def held_out_batches(self, split: str) -> HeldOutLoader:
        if split != "val" or not len(self._held_out):
            return NO_BATCHES
        batches = self._held_out.split(self.settings.batch_size // ROW)
        return HeldOutLoader(lambda: iter(batches), len(batches))

    def batches(self, step: int, share: slice, device: torch.device) -> Iterator[torch.Tensor]:
        rows = len(self._training_rows)
        steps = self.steps_in(epochs=1)
        size = self.settings.batch_size
        sizes = np.diff(np.arange(steps + 1) * rows // steps).tolist()

        def own(batch: torch.Tensor) -> torch.Tensor:
            return batch[round(len(batch) * share.start / size) : round(len(batch) * share.stop / size)]

        table = Table(self._rows, device) if self.settings.cache else None
        first_epoch, done = divmod(step, steps)
        for epoch in count(first_epoch):
            if table:
                order = table.near(self._training_rows[np.random.default_rng([self.seed, epoch]).permutation(rows)])
                yield from (table.take(own(indices)) for indices in order.split(sizes)[done:])
            else:
                yield from (own(torch.from_numpy(batch)) for batch in islice(self._streamed_epoch(sizes), done, None))
            done = 0

    def _streamed_epoch(self, sizes: Iterable[int]) -> Iterator[np.ndarray]:
        text = read_text(self.source, self.settings)
        blocks = Encoder(self.tokenizer, self._vocabulary["words"]).encode(text, self.workers)
        pending = np.empty(0, np.int32)
        for size in sizes:
            while len(pending) < size * ROW:
                pending = np.concatenate([pending, next(blocks, np.full(ROW, BOUNDARY, np.int32))])
            yield pending[: size * ROW].reshape(size, ROW)
            pending = pending[size * ROW :]

    @cached_property
    def _is_held_out(self) -> np.ndarray:
        """For each row; no seed changes it."""
        rows = self._vocabulary["rows"]
        held = min(math.ceil(self.settings.holdout * rows), MOST_HELD_OUT, rows - 1)
        return np.random.default_rng(0).permutation(rows) < held

    @cached_property
    def _training_rows(self) -> np.ndarray:
        return np.flatnonzero(~self._is_held_out)

    @cached_property
    def _held_out(self) -> torch.Tensor:
        return torch.from_numpy(self._rows[self._is_held_out]) if self._is_held_out.any() else torch.empty(0, ROW)

    @property
    def _held_out_words(self) -> int:
        return int((self._held_out != BOUNDARY).sum())

    @cached_property
    def _folder(self) -> Path:
        deciding = self.settings.model_dump(include=_DECIDING)
        names = list(self.source.files)  # which say how the bytes are read, and are shown
        key = digest(CACHE_FORMAT, self.source.fingerprint, names, deciding)
        return self.source.cached("corpora", key, self._write)

    @cached_property
    def _vocabulary(self) -> dict[str, Any]:
        return json.loads((self._folder / "vocabulary.json").read_bytes())

    @cached_property
    def _reading(self) -> dict[str, Any]:
        return json.loads((self._folder / "reading.json").read_bytes())

    @property
    def _rows(self) -> np.ndarray:
        return np.memmap(self._folder / "rows", np.int32, "r", shape=(self._vocabulary["rows"], ROW))

    def _write(self, folder: Path) -> None:
        settings = self.settings
        log = ReadLog()
        sample, text = _with_sample(read_text(self.source, settings, log))
        if "text_column" in log.applied and not settings.legacy and not log.has_lists:
            refuse_counting(sample.split("\n")[:-1], log.files)
        splitting = detect_splitting(sample) if settings.tokenizer == "auto" else settings.tokenizer
        tokenizer = Tokenizer.of("lists" if log.has_lists else splitting, settings)
        counting.write(folder, text, Encoder(tokenizer), settings, self.workers)
        if log.has_lists and tokenizer.mode != "lists":
            raise DataError(f"Of {log.files}, some hold lists and some hold texts: train on one kind.")
        if not settings.legacy:
            refuse_unapplied(settings.given, [log], log.files)
        documents = filter(None, (tokenizer(line[:1000]) for line in sample.split("\n")))
        examples = list(islice(documents, overview.EXAMPLES))
        reading = {"splitting": tokenizer.mode, "examples": examples, "log": asdict(log)}
        (folder / "reading.json").write_text(json.dumps(reading))


def _with_sample(pieces: Iterator[str]) -> tuple[str, Iterator[str]]:
    """The text's start, and all of it."""
    first = []
    length = 0
    for piece in pieces:
        first.append(piece)
        length += len(piece)
        if length >= SAMPLE_CHARACTERS:
            break
    return "".join(first)[:SAMPLE_CHARACTERS], chain(first, pieces)
