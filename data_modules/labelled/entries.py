"""The cache's entries for one set of labelled data, each of which is built when it is first needed."""

import json
from dataclasses import asdict, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from data_modules.base import DataModule
from data_modules.cache import digest
from data_modules.errors import DataError, NoSuchSplitError
from data_modules.labelled import checks, splits
from data_modules.labelled.examples import Tally, identity
from data_modules.labelled.readers import Reader
from data_modules.labelled.records import Record
from data_modules.labelled.settings import LabelledSettings
from data_modules.stream import Shards
from data_modules.text.log import ReadLog
from data_modules.text.tokenizer import SAMPLE_CHARACTERS, detect_splitting

CACHE_FORMAT = 5  # raise it when the same file would give other examples
FIRST_RECORDS = 200  # that decide how texts are split, and show whether the columns are the right ones
_READING = {"task", "text_column", "pair_column", "label_column", "header", "sheet", "encoding", "legacy"}


class Entries:
    def __init__(self, data: DataModule, settings: LabelledSettings) -> None:
        self._source_of = data.source_of
        self._given = settings
        self._reader = Reader(settings)

    @cached_property
    def settings(self) -> LabelledSettings:
        """With the tokenizer that the training texts need."""
        given = self._given
        if given.tokenizer != "auto" or not given.train:
            return given

        def write(folder: Path) -> None:
            texts = (each.text if isinstance(each.text, str) else " ".join(each.text) for each in self._first_records)
            sample = "\n".join(text[: SAMPLE_CHARACTERS // FIRST_RECORDS] for text in texts)
            (folder / "tokenizer").write_text(detect_splitting(sample))

        folder = self._source_of("train").cached("tokenizers", self._reading_key("train"), write)
        return given.model_copy(update={"tokenizer": (folder / "tokenizer").read_text()})

    @cached_property
    def _first_records(self) -> list[Record]:
        """Reading them also shows the reader which column has the labels."""
        first = list(islice(self._shards("train"), FIRST_RECORDS))
        if not self._given.legacy:
            checks.refuse_wrong_columns(first, self._given.task == "tag")
        return first

    @cached_property
    def facts(self) -> dict[str, Any]:
        """Of the training split: its words, its classes and its tally."""
        return json.loads((self.training / "training.json").read_bytes())

    @cached_property
    def training(self) -> Path:
        settings = self.settings

        def write(folder: Path) -> None:
            _ = self._first_records
            held = splits.choose_holdout(self.records(), settings) if self.holds_out else set()
            log = ReadLog()
            splits.write_training(folder, self.records(log), held, settings)
            _write_log(folder, log)

        parts = settings.cache, self.holds_out and settings.holdout, settings.folds, settings.fold
        return self._source_of("train").cached("labelled", self._key("train", *parts), write)

    def records(self, log: ReadLog | None = None) -> Shards[Record]:
        """The training source's, without the fold."""
        whole = self._shards("train", log)
        if not self.settings.folds:
            return whole
        fold = identities(self.fold)
        return Shards(lambda at: (each for each in whole.read(at) if identity(each) not in fold), whole.number, None)

    @cached_property
    def fold(self) -> Path:
        settings = self.settings
        records = self._shards("train")

        def write(folder: Path) -> None:
            if not (fold := splits.choose_fold(records, settings)):
                raise DataError(f"{settings.train} has too few texts for {settings.folds} folds.")
            splits.write_scored(folder, (record for record in records if identity(record) in fold), settings)

        key = self._key("train", "fold", settings.folds, settings.fold)
        return self._source_of("train").cached("labelled", key, write)

    @property
    def holds_out(self) -> bool:
        return self.settings.holdout > 0 and not tally(self._given_val).examples

    @property
    def val(self) -> Path:
        return self.training if self.holds_out else self._given_val

    @cached_property
    def test(self) -> Path:
        return self._scored("test")

    @property
    def tallies(self) -> dict[str, Tally]:
        return {"train": Tally(**self.facts["tally"]), "val": tally(self.val), "test": tally(self.test)}

    @property
    def logs(self) -> dict[str, ReadLog]:
        folders = {"train": self.training, "val": self._given_val, "test": self.test}
        return {split: ReadLog(**json.loads((folder / "log.json").read_bytes())) for split, folder in folders.items()}

    @cached_property
    def _given_val(self) -> Path:
        return self._scored("val")

    def _scored(self, split: str) -> Path:
        settings = self.settings
        named = getattr(self.settings, split)

        def write(folder: Path) -> None:
            if not named:
                _ = self._first_records
            log = ReadLog()
            try:
                splits.write_scored(folder, self._shards(split, log), settings)
            except NoSuchSplitError:
                if not self._source_of(split).revision:
                    log.note(f"Passing over the {split} files of {settings.train}, which have no column of labels.")
                splits.write_scored(folder, [], settings)
            if named and not tally(folder).examples:
                raise DataError(f"data.{split}={named} holds no text with a label.")
            _write_log(folder, log)

        key = self._key(split, not named and self._source_of("train").fingerprint)
        return self._source_of(split).cached("labelled", key, write)

    def _shards(self, split: str, log: ReadLog | None = None) -> Shards[Record]:
        return replace(self._reader, log=log or ReadLog()).shards(self._source_of(split))

    def _key(self, split: str, *more: object) -> str:
        deciding = self.settings.model_dump(include={"tokenizer", "max_length", "labels"})
        return digest(self._reading_key(split), deciding, more)

    def _reading_key(self, split: str) -> str:
        source = self._source_of(split)
        reading = self._given.model_dump(include=_READING)
        return digest(CACHE_FORMAT, split, source.fingerprint, list(source.files), self._given.split, reading)


def _write_log(folder: Path, log: ReadLog) -> None:
    (folder / "log.json").write_text(json.dumps(asdict(log)))


def tally(folder: Path) -> Tally:
    return Tally(**json.loads((folder / "scored.json").read_bytes())["tally"])


def labels(folder: Path) -> list[str]:
    return list(json.loads((folder / "scored.json").read_bytes())["labels"])


def identities(folder: Path) -> set[int]:
    return set(np.load(folder / "identities.npy").tolist())
