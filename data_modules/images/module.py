import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any, cast

import torch
from PIL.Image import Image

from data_modules.base import DataModule, Summary
from data_modules.cache import digest
from data_modules.console import say_once
from data_modules.errors import DataError
from data_modules.images import depth, survey
from data_modules.images.feeds import CachedFeed, StreamedFeed
from data_modules.images.opening import CACHE_FORMAT, FeedOpener, fingerprint_with_labels
from data_modules.images.real import RealImages
from data_modules.images.settings import KINDS, WITH_COLUMNS, ImageSettings, as_size
from data_modules.loaders import NO_BATCHES, HeldOutLoader, batches_done
from data_modules.sources import Source

MOST_HELD_OUT = 10_000


class ImageDataModule(DataModule):
    """Batches of uint8 images, N x C x H x W, or pairs of them and class numbers if `conditional` is set.

    `settings` are the fields of `ImageSettings`.
    """

    settings: ImageSettings
    suffixes = tuple(chain(*KINDS.values()))

    def __init__(self, train: Any, seed: int = 0, **settings: Any) -> None:
        super().__init__(ImageSettings(train=train, **settings), seed)

    def prepare_data(self) -> None:
        _ = self._feed, self._held_out_feeds

    @property
    def fingerprint(self) -> str:
        own = fingerprint_with_labels(self.source, self.settings)
        return digest(own, self.source_of("val").fingerprint) if self.settings.val else own

    def fingerprints(self) -> list[str]:
        return [fingerprint_with_labels(source, self.settings) for source in self._named_sources()]

    @property
    def settled(self) -> dict[str, Any]:
        return super().settled | {"measured_range": self._feed.survey.value_range}

    def reads_as_before(self, settings: Mapping[str, Any], shape: Mapping[str, Any]) -> bool:
        has_a_usual_range = self._feed.survey.value_range in (None, *depth.USUAL_RANGES)
        return ("measured_range" in settings or has_a_usual_range) and super().reads_as_before(settings, shape)

    @property
    def shape(self) -> dict[str, Any]:
        height, width, channels = self._feed.image_shape
        size = width if height == width else (height, width)
        named = {"classes": self._feed.classes.counts} if self.settings.conditional else {}
        return {"image_size": size, "channels": channels} | named

    @property
    def validation(self) -> dict[str, Any]:
        return {"val": partial(self.real_images, "val" if self._has("val") else "train")}

    @property
    def benchmarks(self) -> dict[str, Any]:
        split = "test" if self.settings.test else "train"
        return {"test" if self.settings.test else "eval": partial(self.real_images, split)}

    @cached_property
    def overview(self) -> list[str]:
        feed = self._feed
        lines = [self._count_line()]
        if feed.survey.note:
            lines.append(feed.survey.note)
        if feed.classes.counts:
            lines.append(survey.class_line(feed.classes.counts))
        if isinstance(feed, StreamedFeed) and feed.survey.images != feed.count:
            lines.append(f"Of a sample of {feed.survey.images:,} images:")
        return [*lines, *feed.survey.size_lines(*feed.image_shape), feed.survey.pixel_line(self.settings.pixel_range)]

    def facts(self) -> dict[str, Any]:
        feed = self._feed
        facts: dict[str, Any] = {"pixels": list(feed.survey.extremes or ())}
        if feed.classes.counts:
            facts["classes"] = feed.classes.counts
        return facts

    def preview(self) -> Image:
        return survey.grid(self._feed.examples)

    @cached_property
    def notices(self) -> list[str]:
        feed = self._feed
        found = feed.survey.darkness_notices() + feed.survey.clipping_notices("training")
        if feed.classes.notice:
            found.append(feed.classes.notice)
        if self._holdout:
            found.append(f"Holding out {self._holdout.count:,} of the images for validation.")
        for split, held_out in self._held_out_feeds.items():
            if getattr(self.settings, split):
                found += held_out.survey.clipping_notices(split)
        return found

    def _count_line(self) -> str:
        counts = self.summary().examples
        names = list(self.source.files)
        line = f"Images: {counts['train']:,} to train on" if self.count else "Images: a stream of unknown length"
        if len(names) > 1:
            line += f", from {len(names):,} files such as {names[0]}"
        else:
            line += f", from {names[0] if names else self.source.address}"
        for split, purpose in [("val", "to validate on"), ("test", "to test on")]:
            if counts[split]:
                line += f"; {counts[split]:,} {purpose}"
        if self._feed.skipped:
            line += f"; {len(self._feed.skipped):,} unreadable"
        return f"{line}."

    def real_images(self, split: str = "train", image_shape: Sequence[int] = ()) -> RealImages:
        """The training images as they are trained on, or another split's in a model's shape, H x W x C."""
        settings = self.settings
        feed: CachedFeed | StreamedFeed
        if split == "train" or (split == "val" and self._holdout):
            feed = self._holdout if split == "val" and self._holdout else self._feed
            source = self.source
            part = [feed.count] if self._holdout else []
        else:
            shape = _as_settings(image_shape or self._feed.image_shape)
            no_classes = {"conditional": False, "label_column": None, "class_folders": None}
            feed = self._open_feed(split, settings.model_copy(update=shape | no_classes))
            if not settings.train:  # a finished run is being scored, and nothing else shows the notices
                for notice in feed.survey.clipping_notices(split):
                    say_once(notice)
            source = self.source_of(split)
            part = []
        reading = settings.image_column, settings.cache, settings.pixel_range, feed.survey.value_range
        key = CACHE_FORMAT, source.fingerprint, split, reading, feed.image_shape, *part
        return RealImages(feed, source, key)

    def held_out_batches(self, split: str) -> HeldOutLoader:
        if self._has(split):
            feed = self._holdout if split == "val" and self._holdout else self._cached_feed(split)
        elif split == "val" and not self._running_trainer:  # a generator is compared with its training images
            say_once("No images are held out, so val_dataloader gives training images: set holdout or val for others.")
            feed, _ = self._cached_feed("train").split(MOST_HELD_OUT)
        else:
            return NO_BATCHES
        numbers = self._class_numbers(feed, split)

        def batches() -> Iterator[Any]:
            for pixels, *labels in feed.in_order():
                images = pixels.permute(0, 3, 1, 2).contiguous()
                yield (images, numbers[labels[0]]) if labels else images

        return HeldOutLoader(batches, -(-feed.seen // feed.batch_size))

    def _has(self, split: str) -> bool:
        return bool(getattr(self.settings, split) or (split == "val" and self._holdout))

    def _cached_feed(self, split: str) -> CachedFeed:
        """A whole split, at the training images' size and channels."""
        shape = _as_settings(self._feed.image_shape) | {"cache": True}
        return cast(CachedFeed, self._open_feed(split, self.settings.model_copy(update=shape)))

    def _class_numbers(self, feed: CachedFeed, split: str) -> torch.Tensor:
        """Maps a split's own class numbers to the training images'."""
        known = list(self._feed.classes.counts)
        names = list(feed.classes.counts)
        if unknown := set(names) - set(known):
            raise DataError(f"The {split} images have the class {min(unknown)}, and the training images don't.")
        return torch.tensor([known.index(name) for name in names], dtype=torch.int64)

    @property
    def count(self) -> int | None:
        return self._feed.count

    def summary(self) -> Summary:
        feed = self._feed
        readable = feed.seen if self.settings.cache else (feed.count or feed.seen) - len(feed.skipped)
        held_out = {split: each.count or 0 for split, each in self._held_out_feeds.items()}
        return Summary({"train": readable, "val": 0, "test": 0} | held_out, dict(feed.skipped))

    def batches(self, step: int, share: slice, device: torch.device) -> Iterator[Any]:
        for images, *labels in self._feed.batches(step, share, device):
            yield (images.permute(0, 3, 1, 2), *labels) if labels else images.permute(0, 3, 1, 2)

    def state_dict(self) -> dict[str, Any]:
        return self._feed.state(batches_done(self.trainer) if self.trainer else 0)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._feed.restore(state_dict)

    @property
    def _feed(self) -> CachedFeed | StreamedFeed:
        return self._training_split[1]

    @property
    def _holdout(self) -> CachedFeed | None:
        return self._training_split[0]

    @cached_property
    def _training_split(self) -> tuple[CachedFeed | None, CachedFeed | StreamedFeed]:
        """The images that are held out, if any, and those that are trained on."""
        self._refuse_idle_columns()
        feed = self._open_feed("train", self.settings)
        self._check_pixels(feed.survey)
        if self.settings.val or not self.settings.holdout or not isinstance(feed, CachedFeed):
            return None, feed
        held, rest = feed.split(min(math.ceil(self.settings.holdout * feed.seen), MOST_HELD_OUT))
        if not rest.count:
            raise DataError(f"{self.settings.train} has too few different images to hold some out: set data.holdout=0.")
        return held, rest

    @cached_property
    def _held_out_feeds(self) -> dict[str, CachedFeed | StreamedFeed]:
        return {split: self.real_images(split).feed for split in ("val", "test") if self._has(split)}

    def _open_feed(self, split: str, settings: ImageSettings) -> CachedFeed | StreamedFeed:
        inherited_range = None if split == "train" else self._training_range
        opener = FeedOpener(self.source_of(split), settings, self.seed, self.workers, inherited_range)
        return opener.cached() if settings.cache else opener.streamed()

    @property
    def _training_range(self) -> depth.Range | None:
        """A finished run is scored without its training images, so it has recorded their range."""
        return self._feed.survey.value_range if self.settings.train else self.settings.measured_range

    def _named_sources(self) -> list[Source]:
        return [self.source_of(key.removeprefix("data.")) for key in self.settings.addresses]

    def _refuse_idle_columns(self) -> None:
        named = [name for name in ("image_column", "label_column") if getattr(self.settings, name)]
        if named and not any(map(_has_columns, self._named_sources())):
            raise DataError(f"data.{named[0]} has no effect, since {self.settings.train} has no columns: leave it out.")

    def _check_pixels(self, found: survey.Survey) -> None:
        """Whoever sets the range has seen the images, and may train on faint ones."""
        pixel_range = self.settings.pixel_range
        if not pixel_range:
            found.refuse_if_blank(self.source.address)
        elif not found.deep_extremes and pixel_range != self.settings.eight_bit_range:
            raise DataError("These images have 8 bits: set data.pixel_range within 0,255, or leave it out.")


def _as_settings(image_shape: Sequence[int]) -> dict[str, Any]:
    height, width, channels = image_shape
    return {"image_size": as_size(height, width), "channels": channels}


def _has_columns(source: Source) -> bool:
    return bool(source.revision) or any(name.lower().endswith(WITH_COLUMNS) for name in source.files)
