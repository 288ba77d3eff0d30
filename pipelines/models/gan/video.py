"""Writes frames, uint8 and H x W x C, as a film."""

from collections.abc import Iterable
from importlib.util import find_spec
from itertools import chain
from typing import BinaryIO

import numpy as np
from PIL import Image

from lit_modules.gan.views import as_picture
from pipelines.errors import UsageError

FRAMES_A_SECOND = 25
SHORTEST_SIDE = 256  # smaller images are enlarged, since players blur them
MOST_PIXELS = 500_000_000  # of an animation, whose frames Pillow holds all at once


def check(suffix: str, frames: int, height: int, width: int) -> None:
    if suffix == ".mp4" and not find_spec("av"):
        raise UsageError("An .mp4 file needs an extra: pip install 'tercet[video]'. A .gif or .webp file needs none.")
    if suffix != ".mp4" and frames * height * width * _enlargement(height, width) ** 2 > MOST_PIXELS:
        raise UsageError(f"That is too long for a {suffix} file: lower the count, or write an .mp4 file.")


def write(file: BinaryIO, suffix: str, frames: Iterable[np.ndarray]) -> None:
    later = map(_enlarged, frames)
    first = next(later)
    if suffix == ".mp4":
        _write_mp4(file, first, later)
    else:
        options = {"disposal": 2} if suffix == ".gif" else {"quality": 90}
        duration = 1000 // FRAMES_A_SECOND
        first.save(file, suffix[1:], save_all=True, append_images=list(later), duration=duration, loop=0, **options)


def _write_mp4(file: BinaryIO, first: Image.Image, later: Iterable[Image.Image]) -> None:
    import av

    with av.open(file, "w", format="mp4") as container:
        width, height = (side - side % 2 for side in first.size)  # as H.264 needs
        stream = container.add_stream("h264", FRAMES_A_SECOND, options={"crf": "18"}, width=width, height=height)
        for picture in chain([first], later):
            opaque = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
            container.mux(stream.encode(av.VideoFrame.from_image(opaque)))
        container.mux(stream.encode())


def _enlargement(height: int, width: int) -> int:
    return max(1, SHORTEST_SIDE // min(height, width))


def _enlarged(frame: np.ndarray) -> Image.Image:
    picture = as_picture(frame)
    factor = _enlargement(picture.height, picture.width)
    return picture.resize((factor * picture.width, factor * picture.height), Image.Resampling.BICUBIC)
