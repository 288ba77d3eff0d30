from collections.abc import Iterator
from functools import cache, cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from data_modules.base import DataModule, Summary
from data_modules.cache import digest
from data_modules.console import say
from data_modules.errors import DataError
from data_modules.labelled import feeds, notices
from data_modules.labelled.classes import class_key
from data_modules.labelled.entries import Entries, identities, tally
from data_modules.labelled.examples import Stored, Tally, identity
from data_modules.labelled.records import Record
from data_modules.labelled.settings import LabelledSettings
from data_modules.loaders import HeldOutLoader
from data_modules.stream import Shards, is_unmixable
from data_modules.text import files
from data_modules.text.log import refuse_unapplied

UNKNOWN_WORD = "<unknown word>"


class LabelledDataModule(DataModule):
    """Batches of word numbers, texts x tokens with 0 as padding, and answers.

    Those are classes, texts x 1 or x tokens with -1; for several labels, texts x classes of 0 or 1; or values,
    texts x 1. Word 1 is `shape["words"][0]`, and the last stands for any that training never saw. `settings` are
    the fields of `LabelledSettings`.
    """

    settings: LabelledSettings
    suffixes = files.SUFFIXES

    def __init__(self, train: Any, seed: int = 0, **settings: Any) -> None:
        super().__init__(LabelledSettings(train=train, **settings), seed)
        self._entries = Entries(self, self.settings)
        self._key = cache(lambda label: class_key(label, self.settings.merges_labels))

    def prepare_data(self) -> None:
        _ = self._entries.facts, self._entries.test
        if not self.settings.legacy:
            logs = self._entries.logs
            refuse_unapplied(self.settings.given, list(logs.values()), logs["train"].files)
        if not self.settings.cache:
            _ = self._stream

    @property
    def fingerprint(self) -> str:
        return digest(self.source.fingerprint, self.source_of("val").fingerprint)

    @property
    def shape(self) -> dict[str, Any]:
        found = {key: self._entries.facts[key] for key in ("words", "counts", "classes", "class_counts", "value_scale")}
        found |= {"words": [*found["words"], UNKNOWN_WORD], "counts": [*found["counts"], 0]}
        found |= {"examples": self.count, "round_steps": self.validation_interval(0)}
        found |= {"one_dot": not self.settings.legacy, "paired": bool(self.settings.pair_column)}
        return found | self.settings.model_dump(include={"task", "min_count", "max_vocabulary"})

    @property
    def count(self) -> int:
        return self._entries.facts["tally"]["examples"]

    @property
    def validation(self) -> dict[str, Stored]:
        return self._stored("val", self._entries.val)

    @property
    def benchmarks(self) -> dict[str, Stored]:
        """The last of them is the one to report. Without training data, the test data alone."""
        found = self._stored("best_val", self._entries.val) if self.settings.train else {}
        if self.settings.train and self.settings.folds:
            found |= self._stored("fold", self._entries.fold)
        return found | self._stored("test", self._entries.test)

    def validation_interval(self, steps: int) -> int:
        return min(max(25, self.steps_in(epochs=1)), 2000)

    def summary(self) -> Summary:
        tallies = self._entries.tallies
        reasons = {place: reason for each in tallies.values() for place, reason in each.reasons.items()}
        counts = {name: sum(getattr(each, name) for each in tallies.values()) for name in ("skipped", "truncated")}
        return Summary({split: each.examples for split, each in tallies.items()}, reasons, counts)

    @property
    def settled(self) -> dict[str, Any]:
        return super().settled | {"tokenizer": self._entries.settings.tokenizer}

    @cached_property
    def overview(self) -> list[str]:
        return notices.overview_of(self._entries)

    def facts(self) -> dict[str, Any]:
        found = self._entries.facts
        if self.settings.task == "regress":
            return {}
        return {"classes": dict(zip(found["classes"], found["class_counts"], strict=True))}

    @cached_property
    def notices(self) -> list[str]:
        return notices.of_all(self._entries, self.settings)

    def check_benchmarks(self, model: Any) -> None:
        self._class_names = model.classes
        for notice in notices.of_scored("test", self._entries.test, model.classes, self.settings):
            say(notice)

    def batches(self, step: int, share: slice, device: torch.device) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        first, done = divmod(step, self._block_steps)
        if self.settings.cache:
            blocks = self._cached_blocks(self.seed, self._block_steps * self.settings.batch_size, first)
        else:
            blocks = self._stream.starting_at(first)
        for index, block in enumerate(blocks, first):
            batches = feeds.like_lengths(block, self.settings.batch_size, np.random.default_rng([self.seed, index, 1]))
            yield from (self._padded(batch[share], device.type == "cuda") for batch in batches[done:])
            done = 0

    def sample(self, most_texts: int, most_tokens: int) -> list[feeds.Encoded]:
        """Distinct training examples, for what a model fits in one go. They are the same for every seed."""
        if self.settings.cache:
            blocks = self._cached_blocks(0, feeds.BLOCK_TEXTS, 0)
        else:
            blocks = self._streamed_blocks(0).starting_at(0)
        found = []
        for example in islice(chain.from_iterable(blocks), min(most_texts, self.count)):
            found.append(example)
            most_tokens -= len(example[0])
            if most_tokens <= 0:
                break
        return found

    def held_out_batches(self, split: str) -> HeldOutLoader:
        """A label that training never met is -1, as padding is."""
        folder = self._entries.val if split == "val" else self._entries.test
        size = self.settings.batch_size

        def encode(tokens: list[str], label: str | list[str]) -> feeds.Encoded:
            unknown = len(self._word_numbers) + 1
            words = [self._word_numbers.get(token, unknown) for token in tokens or [""]]
            return np.array(words), self._answer(label)

        def batches() -> Iterator[feeds.HeldOutBatch]:
            stored = iter(self._stored(split, folder).get(split, ()))
            while examples := list(islice(stored, size)):
                tensors = self._padded([encode(*example) for example in examples], rounded=False)
                yield feeds.HeldOutBatch.of(tensors, examples)

        return HeldOutLoader(batches, -(-tally(folder).examples // size))

    def state_dict(self) -> dict[str, Any]:
        return {} if self.settings.cache else {"positions": dict(self._stream.bookmarks.positions)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._stream.bookmarks.positions = state_dict["positions"]

    @property
    def _block_steps(self) -> int:
        return max(1, min(self.count, feeds.BLOCK_TEXTS) // self.settings.batch_size)

    def _cached_blocks(self, seed: int, size: int, first: int) -> Iterator[feeds.Block]:
        classes = np.array([self._class_numbers[self._key(label)] for label in self._entries.facts["spellings"]])
        return feeds.cached_blocks(self._entries.training, classes, seed, size, first)

    @cached_property
    def _stream(self) -> feeds.StreamedBlocks:
        return self._streamed_blocks(self.seed)

    def _streamed_blocks(self, seed: int) -> feeds.StreamedBlocks:
        held = identities(self._entries.training)
        source = self._entries.records()
        settings = self._entries.settings
        numbers = self._word_numbers
        size = self._block_steps * self.settings.batch_size

        def read(index: int) -> Iterator[Record]:
            return (record for record in Tally().usable(source.read(index)) if identity(record) not in held)

        def encode(record: Record) -> feeds.Encoded:
            try:
                words = [numbers[token] for token in Tally().tokens(record, settings) or [""]]
            except KeyError:
                words = []
            answer = self._answer(record.label or [])
            if not words or (settings.task != "regress" and feeds.NO_LABEL in answer):
                raise DataError(f"{record.place} has changed since the run began.")
            return np.array(words), answer

        shards = Shards(read, source.number, None)
        large = self.count > feeds.BLOCK_TEXTS
        if large and settings.task != "tag" and is_unmixable(shards, lambda record: self._key(str(record.label)), size):
            raise DataError("These texts are sorted by label, and a stream can't mix them: leave data.cache=true.")
        return feeds.StreamedBlocks(shards, encode, seed, size)

    @cached_property
    def _word_numbers(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self._entries.facts["words"], 1)}

    def _padded(self, texts: feeds.Block, rounded: bool) -> tuple[torch.Tensor, torch.Tensor]:
        return feeds.padded(texts, self.settings.task, len(self._class_names), rounded)

    def _answer(self, label: str | list[str]) -> np.ndarray:
        labels = [label] if isinstance(label, str) else label
        if self.settings.task == "regress":
            return np.array(labels, float)
        return np.array([self._class_numbers.get(self._key(each), feeds.NO_LABEL) for each in labels], int)

    @cached_property
    def _class_numbers(self) -> dict[str, int]:
        return {self._key(name): number for number, name in enumerate(self._class_names)}

    @cached_property
    def _class_names(self) -> list[str]:
        return self._entries.facts["classes"]

    def _stored(self, split: str, folder: Path) -> dict[str, Stored]:
        def spelt(label: str) -> str:
            number = self._class_numbers.get(self._key(label))
            return label if number is None else self._class_names[number]

        return {split: Stored(folder / "examples.jsonl", spelt)} if tally(folder).examples else {}
