"""From a source and its settings to a feed: the size, the channels, the range and the classes are settled here."""

import json
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import cached_property, partial
from itertools import islice, takewhile
from pathlib import Path
from statistics import median

import numpy as np

from data_modules.cache import digest
from data_modules.console import track
from data_modules.errors import DataError
from data_modules.images import classes, decode, depth, readers, stylegan
from data_modules.images.classes import Classes
from data_modules.images.decode import Decoder, NoRangeError, Row, Unreadable
from data_modules.images.depth import Range
from data_modules.images.feeds import CachedFeed, Skipped, StreamedFeed
from data_modules.images.settings import ImageSettings, height_and_width
from data_modules.images.survey import GRID_IMAGES, Survey
from data_modules.remote import retried
from data_modules.sources import Source, fingerprint
from data_modules.stream import Mixer, map_in_order

CACHE_FORMAT = 4  # raise it when the same file would decode to other pixels
PROBED_IMAGES = 256
_DECIDING = {"image_size", "channels", "pixel_range", "image_column", "conditional", "label_column", "class_folders"}


def fingerprint_with_labels(source: Source, settings: ImageSettings) -> str:
    """A folder's dataset.json is none of the source's files, and matters only where its labels are used."""
    has_pictures = settings.conditional and "picture" in readers.kinds_in(source)
    files = stylegan.label_files(source) if has_pictures else []
    if not files:
        return source.fingerprint
    return digest(source.fingerprint, fingerprint({str(at): str(path) for at, path in enumerate(files)}))


class FeedOpener:
    """`inherited_range` is the training images', for another split."""

    def __init__(
        self, source: Source, settings: ImageSettings, seed: int, workers: int, inherited_range: Range | None = None
    ) -> None:
        self._source = source
        self._settings = settings
        self._seed = seed
        self._workers = workers
        self._known_range = settings.pixel_range or inherited_range
        self._fingerprint = fingerprint_with_labels(source, settings)
        deciding = settings.model_dump(include=_DECIDING)
        self._key = digest(CACHE_FORMAT, self._fingerprint, source.split.name, deciding, self._known_range)

    def cached(self) -> CachedFeed:
        folder = self._source.cached("images", self._key, self._decode_all)
        return CachedFeed(folder, self._seed, self._settings.batch_size)

    def streamed(self) -> StreamedFeed:
        found = Classes()
        if self._settings.conditional:
            folder = self._source.cached("classes", self._key, self._count_classes)
            found = Classes(**json.loads((folder / "classes.json").read_bytes()))
        decoder = self._decoder()
        try:
            survey, examples = self._sample(decoder)
        except NoRangeError:
            decoder = replace(decoder, value_range=self._measured_range())
            survey, examples = self._sample(decoder)
        decoder = replace(decoder, needs_range=False)
        batch_size = self._settings.batch_size
        feed = StreamedFeed(self._shards, decoder, self._seed, batch_size, self._workers, found, survey, examples)
        feed.refuse_if_sorted()
        return feed

    @cached_property
    def _shards(self) -> readers.ImageShards:
        shards = retried(partial(readers.open_shards, self._source, self._settings))
        if shards.rows == 0:
            raise DataError(f"{self._source.address} holds no images.")
        return shards

    def _decode_all(self, folder: Path) -> None:
        decoder = self._decoder()
        try:
            CachedFeed.write(folder, self._shards, decoder, self._workers, self._settings)
        except NoRangeError:  # only a set with deep images pays for measuring them
            decoder = replace(decoder, value_range=self._measured_range())
            CachedFeed.write(folder, self._shards, decoder, self._workers, self._settings)
        self._require_same_labels()

    def _count_classes(self, folder: Path) -> None:
        rows = track(self._shards, "Counting classes", self._shards.rows)
        found = classes.group(map(classes.label_of, rows), self._settings.class_folders)
        (folder / "classes.json").write_text(json.dumps(asdict(found)))
        self._require_same_labels()

    def _require_same_labels(self) -> None:
        if fingerprint_with_labels(self._source, self._settings) != self._fingerprint:
            raise DataError(f"{stylegan.LABEL_FILE} changed while it was being read: try again.")

    def _deep_values(self) -> Iterator[np.ndarray]:
        if self._shards.arrays:
            for array in self._shards.arrays:
                yield from array.deep_blocks()
            return
        loaded = map_in_order(partial(decode.load, size=32), self._shards, self._workers, chunk=1)
        for stored in track(loaded, "Measuring pixels", self._shards.rows):
            if not isinstance(stored, Unreadable) and stored.values is not None:
                yield stored.values

    def _measured_range(self) -> Range:
        def measure(folder: Path) -> None:
            (folder / "range.json").write_text(json.dumps(depth.range_of(self._deep_values())))

        key = digest(CACHE_FORMAT, self._source.fingerprint, self._source.split.name, self._settings.image_column)
        low, high = json.loads((self._source.cached("ranges", key, measure) / "range.json").read_bytes())
        return low, high

    def _decoder(self) -> Decoder:
        settings = self._settings
        size = settings.image_size or 0
        channels = int(settings.channels or 0)
        value_range = self._known_range
        if not (size and channels):
            usual_size, usual_channels, has_deep_images = self._probe()
            if has_deep_images and not value_range:
                value_range = self._measured_range()
            size = size or usual_size
            channels = channels or usual_channels
        expect_grey = channels == 1 and settings.channels is None
        height, width = height_and_width(size)
        return Decoder(height, width, channels, expect_grey, value_range, settings.eight_bit_range, needs_range=True)

    def _first_rows(self) -> Iterator[Row]:
        """Of the mixed stream, each at most once."""
        mixer = Mixer(self._shards, seed=0)
        count = min(PROBED_IMAGES, self._shards.rows or PROBED_IMAGES)
        return takewhile(lambda _: mixer.passes == 1, islice(mixer, count))

    def _probe(self) -> tuple[int, int, bool]:
        """The size and channels that suit the first images, and whether any of them is deep."""

        def measure(row: Row) -> tuple[int, bool, bool] | Unreadable:
            stored = decode.load(row, 64)
            if isinstance(stored, Unreadable):
                return stored
            value_range = self._settings.eight_bit_range
            if stored.values is not None:
                value_range = self._known_range or depth.range_of([stored.values])
            image = decode.picture(stored, value_range)
            return min(image.size), decode.has_colour(image), stored.values is not None

        measured = list(map_in_order(measure, self._first_rows(), self._workers))
        readable = [image for image in measured if not isinstance(image, Unreadable)]
        if not readable:
            Skipped(measured).refuse_if_many(len(measured))  # type: ignore[arg-type]
        sides, colours, deep = zip(*readable, strict=True)
        return 64 if median(sides) >= 64 else 32, 3 if any(colours) else 1, any(deep)

    def _sample(self, decoder: Decoder) -> tuple[Survey, list[np.ndarray]]:
        """A survey of the first images, and some of them."""
        survey = Survey(self._shards.note, decoder.value_range)
        examples: list[np.ndarray] = []
        unreadable = Skipped()
        for image in map_in_order(decoder, self._first_rows(), self._workers):
            if isinstance(image, Unreadable):
                unreadable[image.name] = image.reason
                continue
            survey.add(image)
            if len(examples) < GRID_IMAGES:
                examples.append(image.pixels)
        if not examples:
            unreadable.refuse_if_many(len(unreadable))
        return survey, examples
