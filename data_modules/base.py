"""What every DataModule shares: a batch is a function of the seed, the step and the rank."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

import torch
from lightning import LightningDataModule

from data_modules.errors import DataError
from data_modules.machine import usable_cores
from data_modules.paths import SPLITS
from data_modules.settings import DataSettings
from data_modules.sources import Source, locate


@dataclass(frozen=True)
class Summary:
    """What a run records about its data."""

    examples: dict[str, int]  # by split
    skipped: dict[str, str]  # name to reason
    counts: dict[str, int] = field(default_factory=dict)  # of what else befell examples, such as "truncated"


class DataModule(LightningDataModule):
    """A subclass prepares its data in `prepare_data`, which is cheap to call again, and yields `batches`."""

    suffixes: tuple[str, ...]  # of the files that it reads

    def __init__(self, settings: DataSettings, seed: int) -> None:
        super().__init__()
        self.settings, self.seed = settings, seed
        self.workers = max(1, usable_cores() if settings.workers is None else settings.workers)
        self.sources: dict[str, Source] = {}  # those located so far, by split

    @property
    def source(self) -> Source:
        return self.source_of("train")

    def source_of(self, split: str) -> Source:
        if split not in self.sources:
            self.sources[split] = locate(self.settings, self.suffixes, split)
        return self.sources[split]

    @property
    def fingerprint(self) -> str:
        """Of all the data that the weights depend on."""
        return self.source.fingerprint

    def fingerprints(self) -> list[str]:
        """Of all the data that the weights and the scores depend on."""
        splits = SPLITS if self.settings.reads_splits else ["train"]
        return [self.source_of(split).fingerprint for split in splits]

    @property
    def shape(self) -> dict[str, Any]:
        """What a model must know of the data, as keyword arguments."""
        raise NotImplementedError

    @property
    def count(self) -> int | None:
        """Training examples; None for a stream that doesn't tell."""
        raise NotImplementedError

    @property
    def examples_a_step(self) -> float:
        return self.settings.batch_size

    @property
    def benchmarks(self) -> dict[str, Any]:
        """What the model's `score` is given once training is over."""
        return {}

    @property
    def final_benchmarks(self) -> dict[str, Any]:
        """Those that a run's last validation hasn't scored already."""
        return self.benchmarks

    @property
    def validation(self) -> dict[str, Any]:
        """What the model's `validate` is given as training goes on."""
        return {}

    def validation_interval(self, steps: int) -> int:
        """The default steps between validations, in a run of `steps`."""
        return max(100, steps // 20)

    @cached_property
    def notices(self) -> list[str]:
        """What the user should know of the prepared data."""
        return []

    def check_benchmarks(self, model: Any) -> None:
        """Says where the benchmarks don't suit a model that other data has trained."""

    def summary(self) -> Summary:
        raise NotImplementedError

    def batches(self, step: int, share: slice, device: torch.device) -> Iterator[Any]:
        """The `share` of each global batch, from `step` on and without end."""
        raise NotImplementedError

    def steps_in(self, epochs: int) -> int:
        if self.count is None:
            raise DataError("This stream doesn't tell its length, so it has no epochs: set trainer.max_steps.")
        return math.ceil(epochs * self.count / self.settings.batch_size)

    def train_dataloader(self) -> Any:
        assert self.trainer is not None
        return _Endless(self) if self.trainer.max_epochs in (None, -1) else _Epoch(self)


class _Endless:
    def __init__(self, data: DataModule) -> None:
        self.data = data

    def __iter__(self) -> Iterator[Any]:
        trainer, size = self.data.trainer, self.data.settings.batch_size
        assert trainer is not None
        rank, ranks = trainer.global_rank, trainer.world_size
        if size < ranks:
            raise DataError(f"A batch of {size} can't be shared by {ranks} devices: raise batch_size.")
        share = slice(size * rank // ranks, size * (rank + 1) // ranks)
        yield from self.data.batches(trainer.global_step, share, trainer.strategy.root_device)

    # The step is the whole position, and the Trainer stores that. Without these, it warns that resuming is unreliable.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


class _Epoch(_Endless):
    def __len__(self) -> int:
        return self.data.steps_in(epochs=1)

    def __iter__(self) -> Iterator[Any]:
        return islice(super().__iter__(), len(self))
