import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from data_modules.images.decode import Row, Unreadable, pixels
from tests.helpers.data import pictures

GREY = pictures(1)[0, :, :, 0]


def stored(image, kind="PNG", **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return Row("x", buffer.getvalue())


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "BMP", "GIF", "PPM"])
def test_lossless_formats_keep_their_pixels(kind):
    assert np.array_equal(pixels(stored(Image.fromarray(GREY), kind), 32, 1)[..., 0], GREY)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_16_bit_grey_is_not_white(kind):
    deep = Image.fromarray(GREY.astype(np.uint16) * 257)
    assert np.array_equal(pixels(stored(deep, kind), 32, 3), np.stack([GREY] * 3, -1))


def test_colour_under_transparency_stays_hidden():
    assert (pixels(stored(Image.new("RGBA", (32, 32), (255, 0, 0, 0))), 32, 3) == 255).all()


def test_cmyk_is_its_colour():
    cyan = pixels(stored(Image.new("CMYK", (32, 32), (255, 0, 0, 0)), "JPEG"), 32, 3)
    assert np.abs(cyan.astype(int) - [0, 255, 255]).max() <= 2


def test_exif_rotation_is_applied():
    exif = Image.Exif()
    exif[0x0112] = 6  # a viewer turns it clockwise
    assert np.array_equal(pixels(stored(Image.fromarray(np.rot90(GREY)), exif=exif), 32, 1)[..., 0], GREY)


def test_a_wide_picture_gives_its_central_square():
    wide = np.pad(GREY, [(0, 0), (20, 20)])
    assert np.array_equal(pixels(stored(Image.fromarray(wide)), 32, 1)[..., 0], GREY)


def test_a_large_jpeg_decoded_coarsely_is_near_the_full_decode():
    row = stored(Image.fromarray(pictures(1, 16)[0]).resize((1024, 1024), Image.Resampling.BICUBIC), "JPEG", quality=95)
    full = np.asarray(Image.open(io.BytesIO(row.content)).resize((32, 32), Image.Resampling.LANCZOS))
    assert np.abs(pixels(row, 32, 3).astype(int) - full).mean() < 3


@pytest.mark.parametrize("keep", [0, 0.05, 0.6])
def test_a_truncated_jpeg_is_unreadable(keep):
    whole = stored(Image.fromarray(pictures(1, 64)[0]), "JPEG").content
    assert isinstance(pixels(Row("x", whole[: int(len(whole) * keep)]), 32, 3), Unreadable)


@pytest.mark.parametrize(
    ("mode", "kind"), [("P", "PNG"), ("LA", "PNG"), ("RGBA", "WEBP"), ("RGB", "TIFF"), ("P", "BMP")]
)
def test_every_mode_shows_the_same_picture(mode, kind):
    assert np.array_equal(pixels(stored(Image.fromarray(GREY).convert(mode), kind, lossless=True), 32, 1)[..., 0], GREY)


def test_a_transparent_palette_entry_is_white_and_an_animation_is_its_first_frame():
    black = Image.new("P", (32, 32))
    assert (pixels(stored(black, transparency=0), 32, 3) == 255).all()
    animation = stored(Image.fromarray(GREY), "GIF", save_all=True, append_images=[black])
    assert np.array_equal(pixels(animation, 32, 1)[..., 0], GREY)


def test_damaged_metadata_loses_no_picture():
    assert np.array_equal(pixels(stored(Image.fromarray(GREY), exif=b"Exif\0\0damaged"), 32, 1)[..., 0], GREY)


@pytest.mark.parametrize("side", [16_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    assert "over 250,000,000 pixels" in pixels(Row("x", b"P5 %d %d 255 " % (side, side)), 32, 1).reason


@given(st.sampled_from(["PNG", "JPEG", "GIF", "TIFF", "BMP", "WEBP"]), st.integers(0, 200), st.binary(max_size=4))
def test_a_damaged_file_is_a_picture_or_unreadable(kind, place, damage):
    whole = stored(Image.fromarray(GREY), kind).content
    found = pixels(Row("x", whole[:place] + damage + whole[place + len(damage) :]), 32, 3)
    assert isinstance(found, Unreadable) or found.shape == (32, 32, 3)
