"""Real images as the reference that generated ones are scored against."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from data_modules.cache import cached, digest
from data_modules.images.feeds import CachedFeed, StreamedFeed
from data_modules.sources import Source

PAGE = 256
PAGE_BYTES = 2**26


@dataclass
class RealImages:
    feed: CachedFeed | StreamedFeed
    source: Source
    key: object  # all that the pixels and their order depend on

    def pages(self, count: int | None) -> Iterator[np.ndarray]:
        """A random sample of at most `count`, always the same, in pieces: uint8, N x H x W x C."""
        images = self.feed.once(count)
        page_size = min(PAGE, PAGE_BYTES // math.prod(self.feed.image_shape))
        while page := list(islice(images, page_size)):
            yield np.stack(page)

    def remembered(self, key: object, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """Something that depends on these images and on `key`, computed only once."""
        store = self.source.cached if isinstance(self.feed, StreamedFeed) else cached
        folder = store("features", digest(self.key, key), lambda folder: np.save(folder / "values.npy", compute()))
        return np.load(folder / "values.npy")
