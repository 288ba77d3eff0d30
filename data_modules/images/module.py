import json
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from statistics import median
from typing import Any

import torch

from data_modules.base import DataModule, Summary
from data_modules.cache import cached, digest
from data_modules.console import track
from data_modules.errors import DataError
from data_modules.images import classes, decode
from data_modules.images.decode import Row, Unreadable
from data_modules.images.feeds import CachedFeed, Decode, Skipped, StreamedFeed
from data_modules.images.real import RealImages
from data_modules.images.settings import KINDS, ImageSettings
from data_modules.remote import retried
from data_modules.sources import Source
from data_modules.stream import Mixer, Shards, map_in_order

CACHE_FORMAT = 2  # raise it when the same file would decode to other pixels
PROBED_IMAGES = 256


class ImageDataModule(DataModule):
    """Batches of uint8 images, N x C x H x W, or pairs of them and class numbers if `conditional` is set.

    `settings` are the fields of `ImageSettings`.
    """

    settings: ImageSettings
    suffixes = tuple(chain(*KINDS.values()))

    def __init__(self, train: str | Path | None, seed: int = 0, **settings: Any) -> None:
        super().__init__(ImageSettings(train=None if train is None else str(train), **settings), seed)

    def prepare_data(self) -> None:
        _ = self._feed, self._test_count

    def fingerprints(self) -> list[str]:
        return [self.source_of(split).fingerprint for split in ("train", "test")[: 1 + bool(self.settings.test)]]

    @property
    def shape(self) -> dict[str, Any]:
        _, size, channels = self._feed.image_shape
        named = {"classes": classes.named(self._feed.classes)} if self.settings.conditional else {}
        return {"image_size": size, "channels": channels} | named

    @property
    def validation(self) -> dict[str, Any]:
        return {"val": partial(self.real_images, "train")}

    @property
    def benchmarks(self) -> dict[str, Any]:
        split = "test" if self.settings.test else "train"
        return {"test" if self.settings.test else "eval": partial(self.real_images, split)}

    def real_images(self, split: str = "train", size: int | None = None, channels: int | None = None) -> RealImages:
        """The training images as they are trained on, or the test images at a model's size and channels."""
        shape = {"image_size": size, "channels": channels, "conditional": False, "label_column": None}
        feed = self._feed if split == "train" else self._open_feed(split, self.settings.model_copy(update=shape))
        key = CACHE_FORMAT, self.source_of(split).fingerprint, split, self.settings.image_column, self.settings.cache
        return RealImages(feed, (*key, feed.image_shape))

    @property
    def count(self) -> int | None:
        return self._feed.count

    def summary(self) -> Summary:
        feed = self._feed
        readable = feed.seen if self.settings.cache else (feed.count or feed.seen) - len(feed.skipped)
        return Summary({"train": readable, "val": 0, "test": self._test_count}, dict(feed.skipped))

    def batches(self, step: int, share: slice, device: torch.device) -> Iterator[Any]:
        for images, *labels in self._feed.batches(step, share, device):
            yield (images.permute(0, 3, 1, 2), *labels) if labels else images.permute(0, 3, 1, 2)

    def state_dict(self) -> dict[str, Any]:
        return self._feed.state(self.trainer.global_step if self.trainer else 0)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._feed.restore(state_dict)

    @cached_property
    def _feed(self) -> CachedFeed | StreamedFeed:
        return self._open_feed("train", self.settings)

    @cached_property
    def _test_count(self) -> int:
        return (self.real_images("test", *self._feed.image_shape[1:]).feed.count or 0) if self.settings.test else 0

    def _open_feed(self, split: str, settings: ImageSettings) -> CachedFeed | StreamedFeed:
        source = self.source_of(split)
        reading = {"image_size", "channels", "image_column", "conditional", "label_column"}
        key = digest(CACHE_FORMAT, source.fingerprint, split, settings.model_dump(include=reading))

        def decode_all(folder: Path) -> None:
            CachedFeed.write(folder, *self._open(source, settings), self.workers, settings.conditional)

        def count_classes(folder: Path) -> None:
            rows = track(opened[0], "Counting classes", opened[0].rows)
            (folder / "classes.json").write_text(json.dumps(classes.count(map(classes.label_of, rows))))

        if settings.cache:
            return CachedFeed(cached("images", key, decode_all), self.seed, settings.batch_size)
        opened, counts = self._open(source, settings), {}
        if settings.conditional:
            counts = json.loads((cached("classes", key, count_classes) / "classes.json").read_bytes())
        feed = StreamedFeed(*opened, self.seed, settings.batch_size, self.workers, counts)
        feed.refuse_if_sorted()
        return feed

    def _open(self, source: Source, settings: ImageSettings) -> tuple[Shards[Row], Decode, tuple[int, int, int]]:
        from data_modules.images.readers import open_shards  # a warm cache needn't wait for `datasets` to import

        shards = retried(partial(open_shards, source, settings))
        if shards.rows == 0:
            raise DataError(f"{source.address} holds no images.")
        size, channels = settings.image_size or 0, int(settings.channels or 0)
        if not (size and channels):
            usual_size, usual_channels = self._probe(shards)
            size, channels = size or usual_size, channels or usual_channels
        expect_grey = channels == 1 and settings.channels is None
        to_pixels = partial(decode.pixels, size=size, channels=channels, expect_grey=expect_grey)
        return shards, to_pixels, (size, size, channels)

    def _probe(self, shards: Shards[Row]) -> tuple[int, int]:
        """The size and channels that suit the first images of the mixed stream."""

        def measure(row: Row) -> tuple[int, bool] | Unreadable:
            image = decode.picture(row, 64)
            return image if isinstance(image, Unreadable) else (min(image.size), decode.has_colour(image))

        rows = islice(Mixer(shards, seed=0), min(PROBED_IMAGES, shards.rows or PROBED_IMAGES))
        measured = list(map_in_order(measure, rows, self.workers))
        readable = [image for image in measured if not isinstance(image, Unreadable)]
        if not readable:
            unreadable = Skipped(measured)  # type: ignore[arg-type]
            unreadable.refuse_if_many(len(unreadable))
        sides, colours = zip(*readable, strict=True)
        return 64 if median(sides) >= 64 else 32, 3 if any(colours) else 1
