import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from functools import cache, cached_property
from itertools import batched, chain, count, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from data_modules.base import DataModule, Summary
from data_modules.cache import digest
from data_modules.console import track
from data_modules.errors import DataError, NoSuchSplitError
from data_modules.labelled.classes import class_key
from data_modules.loaders import HeldOutLoader
from data_modules.order import shuffled
from data_modules.sequences import overview, parts, reading, table
from data_modules.sequences.encoding import Encoding
from data_modules.sequences.layout import Layout
from data_modules.sequences.parts import Examples, Part
from data_modules.sequences.settings import SequenceSettings
from data_modules.sequences.table import LABEL, TIME, Table
from data_modules.text import files
from data_modules.text.log import ReadLog, refuse_unapplied

CACHE_FORMAT = 1  # raise it when the same file would give other rows
FITTED_CELLS = 2**22  # to which the scaling is fitted
MOST_NUMBERED_CLASSES = 20
_READING = {"id_column", "time_column", "label_column", "exclude", "categories", "target", "day_first"}
_READING |= {"header", "sheet", "encoding", "split"}

Batch = tuple[Tensor, Tensor, Tensor]


class SequenceDataModule(DataModule):
    """Batches of scaled features, B x T x F and padded with 0; the lengths; and the answers, B x 1 or B x T.

    Those are classes, with -1 where there is none, or values, with NaN. `settings` are the fields of
    `SequenceSettings`.
    """

    settings: SequenceSettings
    suffixes = files.SUFFIXES

    def __init__(self, train: Any, seed: int = 0, **settings: Any) -> None:
        super().__init__(SequenceSettings(train=train, **settings), seed)
        self._tables: dict[str, Table] = {}
        self.logs: dict[str, ReadLog] = {}

    def prepare_data(self) -> None:
        _ = self.shape, self.benchmarks
        refuse_unapplied(self.settings.given, list(self.logs.values()), self.logs["train"].files)

    @property
    def fingerprint(self) -> str:
        return digest(self.source.fingerprint, self.source_of("val").fingerprint)

    @property
    def shape(self) -> dict[str, Any]:
        found = {"features": self.encoding.features, "classes": self.classes, "value_scale": self._value_scale}
        return found | {"encoding": self.encoding.to_json()} | self.settings.model_dump(include={"task", "lookahead"})

    @property
    def count(self) -> int:
        """Sequences or, for steps, as many windows as would cover them."""
        training = self._parts["train"]
        lengths = training.ends - training.firsts
        return len(training) if self.settings.task == "whole" else int(np.ceil(lengths / self.settings.window).sum())

    @property
    def validation(self) -> dict[str, Examples]:
        return self._examples(val=self._parts["val"])

    @property
    def benchmarks(self) -> dict[str, Any]:
        """The last of them is the one to report. Without training data, the test data alone."""
        if not self.settings.train and "encoding" not in vars(self):
            return {"test": None}  # it can be read once `check_benchmarks` has had the model
        own = {"best_val": self._parts["val"], "fold": self._parts["fold"]} if self.settings.train else {}
        return self._examples(**own, test=self._labelled("test"))

    def check_benchmarks(self, model: Any) -> None:
        vars(self).update(
            encoding=Encoding.from_json(model.encoding), classes=model.classes if model.has_classes else []
        )

    def validation_interval(self, steps: int) -> int:
        return 100

    def summary(self) -> Summary:
        found = {"train": self._parts["train"], "val": self._parts["val"], "test": self._labelled("test")}
        is_whole = self.settings.task == "whole"
        return Summary({split: len(part) if is_whole else part.steps for split, part in found.items()}, {})

    @cached_property
    def overview(self) -> list[str]:
        return overview.describe(self._parts, self.encoding, self._class_counts, list(self.logs.values()))

    def facts(self) -> dict[str, Any]:
        return {"classes": self._class_counts} if self.classes else {}

    def reads_as_before(self, settings: Any, shape: Any) -> bool:
        return shape.get("encoding", self.encoding.to_json()) == self.encoding.to_json()

    def batches(self, step: int, share: slice, device: torch.device) -> Iterator[Batch]:
        training = self._parts["train"]
        size = self.settings.batch_size
        # A GPU replays a graph for each shape.
        length = min(self.settings.window, int((training.ends - training.firsts).max())) * (device.type == "cuda")
        if self.settings.task == "whole":
            orders = shuffled(len(training), self.seed, step * size, size)
            spans = ((training.firsts[order], training.ends[order]) for order in orders)
        else:
            spans = (self._windows(np.random.default_rng([self.seed, each]), size) for each in count(step))
        for starts, ends in spans:
            pieces = [training.table.rows[start:end] for start, end in zip(starts[share], ends[share], strict=True)]
            yield self._padded([self._encoded(rows) for rows in pieces], length)

    def sample(self, most: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Training examples, the same for every seed, for what a model fits in one go."""
        training = self._parts["train"]
        random = np.random.default_rng(0)
        if self.settings.task == "whole":
            chosen = training[random.permutation(len(training))[:most]]
            spans = chosen.firsts, chosen.ends
        else:
            spans = self._windows(random, min(most, 4 * self.count))
        return (self._encoded(training.table.rows[start:end]) for start, end in zip(*spans, strict=True))

    def held_out_batches(self, split: str) -> HeldOutLoader:
        part = self._parts["val"] if split == "val" else self._labelled("test")
        size = self.settings.batch_size

        def batches() -> Iterator[Batch]:
            for windows in batched(part.windows(self.settings), size):
                yield self._padded([self._encoded(*window, table=part.table) for window in windows])

        return HeldOutLoader(batches, -(-sum(1 for _ in part.windows(self.settings)) // size) if len(part) else 0)

    def _windows(self, random: np.random.Generator, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Each is laid around a step, and moved inside its sequence, so that first and last steps are seen often."""
        training = self._parts["train"]
        window = self.settings.window
        owners, rows = training.rows_at(random.integers(training.steps, size=size))
        firsts, ends = training.firsts[owners], training.ends[owners]
        starts = np.maximum(firsts, np.minimum(rows - random.integers(window, size=size), ends - window))
        return starts, np.minimum(starts + window, ends)

    def _encoded(
        self, rows: np.ndarray, answered: np.ndarray | None = None, table: Table | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        labels = rows[:, LABEL]
        if self.settings.task == "whole":
            labels = np.nanmin(labels, keepdims=True)
        elif answered is not None:
            labels = np.where(np.isin(np.arange(len(labels)), answered), labels, np.nan)
        if not self.classes:
            return self.encoding.encode(rows), labels.astype(np.float32)
        distinct, places = np.unique(labels, return_inverse=True)
        numbers = [self._class_number(table or self._tables["train"], label) for label in distinct.tolist()]
        return self.encoding.encode(rows), np.array(numbers)[places]

    def _padded(self, examples: list[tuple[np.ndarray, np.ndarray]], length: int = 0) -> Batch:
        features, labels = ([torch.from_numpy(each) for each in side] for side in zip(*examples, strict=True))
        lengths = torch.tensor([len(each) for each in features])
        filler = features[0].new_empty(length, features[0].shape[1])  # only its length counts
        inputs = pad_sequence([*features, filler], batch_first=True)[:-1]
        if self.settings.task == "whole":
            return inputs, lengths, torch.stack(labels)
        no_label = -1 if self.classes else np.nan
        return inputs, lengths, pad_sequence([*labels, labels[0].new_empty(length)], True, no_label)[:-1]

    # What is learnt of the training data

    @cached_property
    def _parts(self) -> dict[str, Part]:
        whole = self._labelled("train")
        settings = self.settings
        if not len(whole):
            raise DataError(f"{settings.train} has no row with a label.")
        if settings.task == "whole" and len(whole) < 2:
            raise DataError(f"{settings.train} is one sequence: set data.id_column, or use the preset sequences/steps.")
        training, fold = parts.without_fold(whole, settings, self._has_classes)
        if len(given := self._labelled("val")):
            return {"train": training, "val": given, "fold": fold}
        training, held = parts.without_holdout(training, settings, self._has_classes)
        return {"train": training, "val": held, "fold": fold}

    @cached_property
    def encoding(self) -> Encoding:
        training = self._parts["train"]
        source = training.table
        owners, rows = self._fitted_rows
        later = rows[rows > training.firsts[owners]]
        pauses = source.rows[later, TIME] - source.rows[later - 1, TIME]
        summarises = self.settings.task == "whole" and (training.ends - training.firsts).max() > self.settings.window
        encoding = Encoding.fit(source.layout, self.settings.window, source.rows[rows], pauses, bool(summarises))
        if not encoding.features:
            raise DataError(f"No input of {self.settings.train} ever varies, so there is nothing to learn from.")
        return encoding

    @property
    def _fitted_rows(self) -> tuple[np.ndarray, np.ndarray]:
        training = self._parts["train"]
        most = min(training.steps, FITTED_CELLS // max(16, training.table.rows.shape[1]))
        random = np.random.default_rng(0)
        offsets = np.arange(most) if most == training.steps else np.sort(random.integers(training.steps, size=most))
        return training.rows_at(offsets)

    def _labels(self, part: Part) -> Iterator[np.ndarray]:
        """A block at a time."""
        if self.settings.task == "whole":
            yield part.table.sequence_labels[part.sequences]
            return
        for block in table.blocks(part.steps):
            labels = part.table.rows[part.rows_at(np.arange(block.start, block.stop))[1], LABEL]
            yield labels[~np.isnan(labels)]

    @cached_property
    def _has_classes(self) -> bool:
        whole = self._labelled("train")
        if whole.table.layout.label_kind == "category" or self.settings.target == "number":
            return self.settings.target != "number"
        distinct: set[float] = set()
        for labels in self._labels(whole):
            distinct.update(np.unique(labels).tolist())
            if len(distinct) > MOST_NUMBERED_CLASSES:
                return False
        return all(label.is_integer() for label in distinct)

    @cached_property
    def _class_counts(self) -> dict[str, int]:
        training = self._parts["train"]
        counts: Counter[float] = Counter()
        for labels in self._labels(training) if self._has_classes else ():
            counts.update(dict(zip(*np.unique(labels, return_counts=True), strict=True)))
        if self._has_classes and len(counts) < 2:
            raise DataError(f"The training rows of {self.settings.train} have one class. Check data.label_column.")
        return dict(sorted((training.table.label_name(label), int(number)) for label, number in counts.items()))

    @cached_property
    def classes(self) -> list[str]:
        """None, if the answers are numbers."""
        return list(self._class_counts)

    @cached_property
    def _value_scale(self) -> list[float]:
        if self.classes:
            return [0, 1]
        blocks = [(len(each), each.mean(), each.var()) for each in self._labels(self._parts["train"]) if len(each)]
        sizes, means, variances = np.array(blocks or [(1, 0, 0)]).T
        mean = np.average(means, weights=sizes)
        spread = np.average(variances + np.square(means - mean), weights=sizes) ** 0.5
        if not spread:
            raise DataError(f"The training rows of {self.settings.train} have one value. Check data.label_column.")
        return [float(mean), float(spread)]

    @cached_property
    def _class_numbers(self) -> dict[str, int]:
        return {class_key(name): number for number, name in enumerate(self.classes)}

    def _class_number(self, source: Table, label: float) -> int:
        return -1 if np.isnan(label) else self._class_numbers.get(class_key(source.label_name(label)), -1)

    def _examples(self, **found: Part) -> dict[str, Examples]:
        def of(part: Part) -> Examples:
            @cache
            def as_class(label: float) -> str:
                number = self._class_number(part.table, label)
                return self.classes[number] if number >= 0 else part.table.label_name(label)

            return Examples(part, self.settings, self.encoding, as_class if self.classes else str)

        return {split: of(part) for split, part in found.items() if len(part) and next(of(part).raw(), None)}

    # Reading

    def _labelled(self, split: str) -> Part:
        if split not in self._tables:
            self._tables[split] = self._table(split)
        return parts.labelled(self._tables[split], self.settings)

    def _table(self, split: str) -> Table:
        settings = self.settings
        source = self.source_of(split)
        known = None
        if split != "train":
            trained = self._tables["train"].layout if "train" in self._tables else self.encoding.layout
            known = trained.for_reading(settings, labelled=True)

        def write(folder: Path) -> None:
            log = ReadLog()
            chunks = reading.read(source, settings, log)
            try:
                first = list(islice(chunks, 1))
                if first and known:
                    known.require_label(first[0], is_implied=not getattr(settings, split))
            except NoSuchSplitError:
                first, chunks = [], iter(())
            if not first and getattr(settings, split):
                raise DataError(f"data.{split}={getattr(settings, split)} has no rows.")
            rows = track(chain(first, chunks), "Reading rows, in blocks", None) if first else ()
            table.write(folder, rows, known or Layout.of(first[0], settings), settings.day_first)
            (folder / "log.json").write_text(json.dumps(asdict(log)))

        deciding = settings.model_dump(include=_READING), known and asdict(known)
        folder = source.cached(
            "sequences", digest(CACHE_FORMAT, split, source.fingerprint, list(source.files), deciding), write
        )
        self.logs[split] = ReadLog(**json.loads((folder / "log.json").read_bytes()))
        return Table(folder)
