"""One stored image to the pixels that a viewer would show."""

import io
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from data_modules.errors import DataError

_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM")  # not EPS, which Pillow would run
MOST_PIXELS = 250_000_000  # the largest phone cameras have 200 million

# Pillow's own limit is lower.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MOST_PIXELS)

Content = str | bytes | Callable[[], bytes] | np.ndarray | None  # a path, a file, a way to fetch one, or uint8 pixels


class Row(NamedTuple):
    name: str
    content: Content
    label: object = None


class Unreadable(NamedTuple):
    name: str
    reason: str


def picture(row: Row, size: int) -> Image.Image | Unreadable:
    """An upright, opaque, 8-bit picture in mode L or RGB. A large JPEG is decoded no finer than `size` needs."""
    if row.content is None:
        return Unreadable(row.name, "the cell is empty")
    if isinstance(row.content, np.ndarray):
        return _flatten(Image.fromarray(row.content))
    stored = row.content() if callable(row.content) else row.content
    try:
        with Image.open(io.BytesIO(stored) if isinstance(stored, bytes) else stored, formats=_FORMATS) as image:
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            image.draft(None, (2 * size, 2 * size))
            image.load()
            with suppress(Exception):  # a viewer shows a picture whose metadata is damaged
                ImageOps.exif_transpose(image, in_place=True)
            return _flatten(image)
    except UnidentifiedImageError:
        return Unreadable(row.name, "not an image in a known format")
    except Image.DecompressionBombError:
        return Unreadable(row.name, f"over {MOST_PIXELS:,} pixels; scale it down")
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, struct.error) as error:
        return Unreadable(row.name, str(error))


def pixels(row: Row, size: int, channels: int, expect_grey: bool = False) -> np.ndarray | Unreadable:
    """The picture's central square: uint8, size x size x channels."""
    image = picture(row, size)
    if isinstance(image, Unreadable):
        return image
    if expect_grey and has_colour(image):
        raise DataError(f"{row.name} is in colour, unlike the first images: set data.channels to 3, or 1 for grey.")
    if image.size != (size, size):
        image = ImageOps.fit(image, (size, size), Image.Resampling.LANCZOS)
    return np.asarray(image.convert("L" if channels == 1 else "RGB")).reshape(size, size, channels)


def has_colour(image: Image.Image) -> bool:
    if image.mode != "RGB":
        return False
    red, green, blue = np.asarray(image).transpose(2, 0, 1).copy()
    spread = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
    return bool(spread.max() > 2)  # JPEG's rounding is no colour


def _flatten(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
        return Image.fromarray((np.asarray(image).clip(0, 65535) / 257).round().astype(np.uint8))
    if image.mode == "F":
        values = np.nan_to_num(np.asarray(image))
        return Image.fromarray((values * (255 if values.max() <= 1 else 1)).clip(0, 255).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")
