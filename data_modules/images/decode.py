"""One stored image to the pixels that a viewer would show."""

import io
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from data_modules.errors import DataError
from data_modules.images import arrays, depth
from data_modules.images.depth import Range

_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM")  # not EPS, which Pillow would run
_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
MOST_PIXELS = 250_000_000  # the largest phone cameras have 200 million
FAINT = 24  # of 255: a difference in brightness that is hard to see

# Pillow's own limit is lower.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MOST_PIXELS)

Content = str | bytes | Callable[[], bytes] | np.ndarray | None  # a path, a file, a way to fetch one, or its values


class Row(NamedTuple):
    name: str
    content: Content
    label: object = None


class Unreadable(NamedTuple):
    name: str
    reason: str


class Stored(NamedTuple):
    """An image as its file has it."""

    size: tuple[int, int]
    picture: Image.Image | None = None  # upright, if it has 8 bits
    values: np.ndarray | None = None  # H x W or H x W x C, if it is deep
    orientation: int = 1  # EXIF's, which the values still need
    is_deep_colour_file: bool = False


class Decoded(NamedTuple):
    pixels: np.ndarray  # uint8, H x W x C
    original_size: tuple[int, int]
    extremes: Range  # of the pixels
    unscaled_extremes: Range  # the same, or those at the original size if these are faint
    deep_extremes: Range | None  # of the stored values, if it is deep


class NoRangeError(DataError):
    """A deep image was met before the set's range was known."""


@dataclass(frozen=True)
class Decoder:
    """Scales an image, and crops it about its centre."""

    height: int
    width: int
    channels: int
    expect_grey: bool = False
    value_range: Range | None = None  # of deep images
    eight_bit_range: Range = depth.EIGHT_BITS
    needs_range: bool = False  # otherwise a deep image that fills a usual range by itself needs none

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    def __call__(self, row: Row) -> Decoded | Unreadable:
        stored = load(row, max(self.height, self.width))
        if isinstance(stored, Unreadable):
            return stored
        whole = picture(stored, self._range_of(row, stored), keep_alpha=self.channels == 4)
        if self.expect_grey and has_colour(whole):
            raise DataError(f"{row.name} is in colour, unlike the first images: set data.channels to 3, or 1 for grey.")
        fitted = whole
        if whole.size != (self.width, self.height):
            fitted = ImageOps.fit(whole, (self.width, self.height), Image.Resampling.LANCZOS)
        mode = _MODES[self.channels]
        pixels = np.asarray(fitted if fitted.mode == mode else fitted.convert(mode)).reshape(self.image_shape)
        if mode == "RGBA":
            pixels = pixels * (pixels[..., 3:] > 0)  # files keep any colours under full transparency

        extremes = unscaled = int(pixels.min()), int(pixels.max())
        if extremes[1] - extremes[0] < FAINT:  # scaling down dims a star or a cell
            values = np.asarray(whole)
            unscaled = int(values.min()), int(values.max())
        deep = None if stored.values is None else depth.extremes(stored.values)
        return Decoded(pixels, stored.size, extremes, unscaled, deep)

    def _range_of(self, row: Row, stored: Stored) -> Range:
        if stored.values is None:
            return self.eight_bit_range
        if self.value_range:
            return self.value_range
        own = depth.range_of([stored.values])
        if self.needs_range or own not in depth.USUAL_RANGES:
            raise NoRangeError(f"{row.name} has more than 8 bits, unlike the first images: leave data.cache=true.")
        return own


def pixels(row: Row, size: int, channels: int) -> np.ndarray | Unreadable:
    """The central square of an image that belongs to no set: uint8, size x size x channels."""
    decoded = Decoder(size, size, channels)(row)
    return decoded if isinstance(decoded, Unreadable) else decoded.pixels


def load(row: Row, size: int) -> Stored | Unreadable:
    """A large JPEG is decoded no finer than `size` needs."""
    if row.content is None:
        return Unreadable(row.name, "the cell is empty")
    if isinstance(row.content, np.ndarray):
        return _of_values(row.content)
    file = row.content() if callable(row.content) else row.content
    try:
        if isinstance(file, bytes) and file.startswith(np.lib.format.MAGIC_PREFIX):
            return _of_values(arrays.one_image(np.load(io.BytesIO(file), allow_pickle=False)))
        return _open(file, size)
    except UnidentifiedImageError:
        return Unreadable(row.name, "not an image in a known format")
    except Image.DecompressionBombError:
        return Unreadable(row.name, f"over {MOST_PIXELS:,} pixels; scale it down")
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, struct.error) as error:
        return Unreadable(row.name, str(error))


def _open(file: str | bytes, size: int) -> Stored:
    try:
        image = Image.open(io.BytesIO(file) if isinstance(file, bytes) else file, formats=_FORMATS)
    except UnidentifiedImageError:
        content = _bytes_of(file)
        if not content.startswith(_TIFF_MARKS):
            raise
        return _of_values(_deep_values(content))

    with image:
        if image.width * image.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        if _has_deep_colours(image):
            stored = _of_values(_deep_values(_bytes_of(file)))
            return stored._replace(orientation=_orientation(image), is_deep_colour_file=True)
        width, height = image.size
        image.draft(None, (2 * size, 2 * size))
        image.load()
        with suppress(Exception):  # a viewer shows a picture whose metadata is damaged
            ImageOps.exif_transpose(image, in_place=True)
        if (image.width > image.height) != (width > height):
            width, height = height, width
        if image.mode.startswith(("I", "F")):
            return Stored((width, height), values=np.asarray(image))
        return Stored((width, height), image)


def _has_deep_colours(image: Image.Image) -> bool:
    """Pillow opens 16-bit colour, and drops the lower 8 bits."""
    if image.format not in ("PNG", "TIFF") or image.mode not in ("RGB", "RGBA"):
        return False
    return any(";16" in str(tile[3]) for tile in image.tile)  # type: ignore[attr-defined]


def _deep_values(content: bytes) -> np.ndarray:
    """Of a PNG or a TIFF file that Pillow can't read in full: 16-bit or float colour, or 64-bit grey."""
    import imagecodecs

    decode = imagecodecs.tiff_decode if content.startswith(_TIFF_MARKS) else imagecodecs.png_decode
    try:
        values = decode(content)
    except (RuntimeError, IndexError, MemoryError) as error:
        raise ValueError(f"a damaged image ({error})") from None
    if values.size > 4 * MOST_PIXELS:
        raise Image.DecompressionBombError
    return arrays.one_image(values)


def _orientation(image: Image.Image) -> int:
    with suppress(Exception):  # there is none, or the metadata is damaged
        exif = Image.Image.getexif(image)  # a PNG file's own method would decode the pixels again
        return int(exif[ExifTags.Base.Orientation])
    return 1


def _bytes_of(file: str | bytes) -> bytes:
    return file if isinstance(file, bytes) else Path(file).read_bytes()


def _of_values(values: np.ndarray) -> Stored:
    size = values.shape[1], values.shape[0]
    if values.dtype == np.uint8:
        return Stored(size, Image.fromarray(values))
    return Stored(size, values=values)


def picture(stored: Stored, value_range: Range, keep_alpha: bool = False) -> Image.Image:
    """Upright, with `value_range` as black and white. In mode RGBA, or else opaque and in mode L or RGB."""
    if stored.values is not None:
        if stored.is_deep_colour_file and value_range == depth.SIXTEEN_BITS:
            image = Image.fromarray((stored.values // 256).astype(np.uint8))  # as Pillow shows it
        else:
            image = Image.fromarray(depth.to_eight_bits(stored.values, value_range))
        if stored.orientation != 1:
            image.getexif()[ExifTags.Base.Orientation] = stored.orientation
            ImageOps.exif_transpose(image, in_place=True)
        return image.convert("RGBA") if keep_alpha else _flatten(image)
    assert stored.picture is not None
    image = stored.picture.convert("RGBA") if keep_alpha else _flatten(stored.picture)
    if value_range == depth.EIGHT_BITS:
        return image
    return Image.fromarray(depth.to_eight_bits(np.asarray(image), value_range))


def has_colour(image: Image.Image) -> bool:
    if image.mode != "RGB":
        return False
    red, green, blue = np.asarray(image).transpose(2, 0, 1).copy()
    spread = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
    return bool(spread.max() > 2)  # JPEG's rounding is no colour


def _flatten(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")
