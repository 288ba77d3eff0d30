"""What decoding found out about a set of images, as a few lines and a grid; and the sets that are refused."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from PIL import Image

from data_modules.errors import DataError
from data_modules.images import depth
from data_modules.images.decode import FAINT, Decoded
from data_modules.images.depth import Range

GRID_IMAGES = 64
GRID_GAP = 2  # pixels
BLANK = 8  # of 255: images whose pixels all lie closer together than this show nothing
LISTED_CLASSES = 12
GRID_SIDE = 2048  # pixels, at most
_COLOURS = {1: "grey", 3: "in colour", 4: "in colour, with transparency"}


@dataclass
class Survey:
    note: str | None = None  # the reader's
    value_range: Range | None = None  # by which deep images were scaled
    images: int = 0
    dark: int = 0  # images that are nearly black as the model gets them
    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)  # the original ones
    extremes: Range | None = None  # these three are those of `Decoded`
    unscaled_extremes: Range | None = None
    deep_extremes: Range | None = None

    def add(self, image: Decoded) -> None:
        self.images += 1
        self.dark += image.extremes[1] < FAINT
        self.sizes[image.original_size] += 1
        self.extremes = depth.widest(self.extremes, image.extremes)
        self.unscaled_extremes = depth.widest(self.unscaled_extremes, image.unscaled_extremes)
        self.deep_extremes = depth.widest(self.deep_extremes, image.deep_extremes)

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"sizes": [[*size, count] for size, count in self.sizes.items()]}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        ranges: dict[str, Any] = {name: tuple(value) for name, value in stored.items() if isinstance(value, list)}
        survey = cls(**stored | ranges)
        survey.sizes = Counter({(width, height): count for width, height, count in stored["sizes"]})
        return survey

    def refuse_if_blank(self, name: str) -> None:
        """Real dark data, such as a night sky, has some bright pixels."""
        assert self.unscaled_extremes is not None
        least, greatest = self.unscaled_extremes
        if greatest >= FAINT and greatest - least >= BLANK:
            return
        stored = self.deep_extremes or self.unscaled_extremes
        if stored[0] == stored[1]:
            raise DataError(f"The images in {name} are blank: every pixel is {stored[0]:g}. Export them again.")
        looks = "nearly black" if greatest < FAINT else "nearly blank"
        raise DataError(
            f"The images in {name} are all {looks}, with pixels from {least} to {greatest} of 255: "
            f"set data.pixel_range={stored[0]:g},{stored[1]:g} to stretch their values."
        )

    def size_lines(self, height: int, width: int, channels: int) -> list[str]:
        by_area = sorted(self.sizes, key=math.prod)
        sizes = _size(by_area[0])
        if len(by_area) > 1:
            sizes += f" to {_size(by_area[-1])}, most often {_size(self.sizes.most_common(1)[0][0])}"
        lines = [f"Sizes: {sizes}. The model gets {width} x {height}, {_COLOURS[channels]}."]

        misfits = {size: count for size, count in self.sizes.items() if size[0] * height != size[1] * width}
        cropped = sum(misfits.values())
        if not cropped:
            return [*lines, "Cropped: none."]
        stretches = {size: (size[0] * height) / (size[1] * width) for size in misfits}
        losses = {size: 1 - min(stretch, 1 / stretch) for size, stretch in stretches.items()}
        mean = sum(losses[size] * count for size, count in misfits.items()) / cropped
        return [
            *lines,
            f"Cropped: {cropped:,} of {self.images:,}, to the central {'square' if height == width else 'part'}. "
            f"They lose {mean:.0%} of their area on average, and at most {max(losses.values()):.0%}.",
        ]

    def pixel_line(self, pixel_range: Range | None) -> str:
        """`pixel_range` is the setting."""
        assert self.extremes is not None
        line = f"Pixels: {_span(self.extremes)} of 255"
        if self.deep_extremes and self.value_range:
            return f"{line}. The stored values, {_span(self.deep_extremes)}, are {_scaling(self.value_range)}."
        return f"{line}, {_scaling(pixel_range) if pixel_range else 'as stored'}."

    def darkness_notices(self) -> list[str]:
        if self.dark <= self.images / 2:
            return []
        return [
            f"{self.dark:,} of {self.images:,} images are nearly black as the model gets them. "
            "If they shouldn't be, set data.pixel_range to the stored values of black and white, as in 0,4095."
        ]

    def clipping_notices(self, split: str) -> list[str]:
        if not (self.deep_extremes and self.value_range):
            return []
        low, high = self.value_range
        slack = (high - low) / 10
        if low - slack <= self.deep_extremes[0] and self.deep_extremes[1] <= high + slack:
            return []
        return [f"The {split} images have values from {_span(self.deep_extremes)}, clipped to {low:g} to {high:g}."]


def class_line(counts: dict[str, int]) -> str:
    listed = ", ".join(f"{name} ({count:,})" for name, count in list(counts.items())[:LISTED_CLASSES])
    more = f", and {len(counts) - LISTED_CLASSES:,} more" if len(counts) > LISTED_CLASSES else ""
    return f"Classes: {listed}{more}."


def grid(images: list[np.ndarray]) -> Image.Image:
    """Of images that are H x W x C, on grey, so that black and white ones both show their edges."""
    height, width = (side + GRID_GAP for side in images[0].shape[:2])
    columns = math.ceil(math.sqrt(len(images)))
    rows = math.ceil(len(images) / columns)
    sheet = Image.new("RGB", (columns * width + GRID_GAP, rows * height + GRID_GAP), "grey")
    for number, image in enumerate(images):
        row, column = divmod(number, columns)
        cell = Image.fromarray(image.squeeze()).convert("RGBA")
        sheet.paste(cell, (column * width + GRID_GAP, row * height + GRID_GAP), cell)
    sheet.thumbnail((GRID_SIDE, GRID_SIDE))
    return sheet


def _size(size: tuple[int, int]) -> str:
    return f"{size[0]} x {size[1]}"


def _span(values: Range) -> str:
    return f"{values[0]:g} to {values[1]:g}"


def _scaling(value_range: Range) -> str:
    return f"scaled with {value_range[0]:g} as black and {value_range[1]:g} as white"
