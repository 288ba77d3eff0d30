"""Images of more than 8 bits, and sets that are too dark to train on."""

import re
from unittest import mock
from zlib import crc32

import imagecodecs
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from data_modules.errors import DataError
from data_modules.images import depth, opening
from data_modules.images.module import ImageDataModule
from tests.helpers.data import take, write_folder

both_modes = pytest.mark.parametrize("cache", [True, False])

# Each image is dimmer than the one before, so scaling them one by one would show.
RAMP = np.linspace(0, 1, 32 * 32).reshape(32, 32)
SHARES = np.stack([RAMP * brightness for brightness in (1, 0.5, 0.25, 0.1)])
COLOUR_SHARES = np.stack([SHARES, SHARES / 2, SHARES / 4], -1)


def stored_as(kind, folder, values):
    folder.mkdir(exist_ok=True)
    if kind == "npy":
        np.save(folder / "x.npy", values)
        return folder / "x.npy"
    for number, image in enumerate(values):
        if kind == "npy files":
            np.save(folder / f"{number}.npy", image[None])
        elif kind == "png":
            (folder / f"{number}.png").write_bytes(imagecodecs.png_encode(image))
        else:
            options = {"photometric": "rgb"} if image.ndim == 3 else {}
            (folder / f"{number}.tif").write_bytes(imagecodecs.tiff_encode(image, compression="lzw", **options))
    return folder


def brightest_first(data, split="train"):
    images = np.concatenate(list(data.real_images(split).pages(None)))
    return np.array(sorted(images, key=lambda image: -int(image.sum()))).astype(int).squeeze()


@both_modes
@pytest.mark.parametrize("shares", [SHARES, COLOUR_SHARES], ids=["grey", "colour"])
@pytest.mark.parametrize(
    ("kind", "dtype", "low", "high"),
    [
        ("png", "uint16", 0, 4095),
        ("png", "uint16", 0, 65535),
        ("tif", "uint16", 200, 3000),
        ("tif", "int16", -1024, 3071),
        ("tif", "int32", -70000, 900000),
        ("tif", "float32", 0, 1),
        ("tif", "float32", -1, 1),
        ("tif", "float32", 0, 0.02),
        ("tif", "float64", 1e6, 1e6 + 3),
        ("npy", "uint16", 0, 1023),
        ("npy", "float32", -2.5, 2.7),
        ("npy files", "float32", 0, 3.5),
    ],
)
def test_one_range_scales_the_whole_set(tmp_path, kind, dtype, low, high, shares, cache):
    source = stored_as(kind, tmp_path / "d", (low + shares * (high - low)).astype(dtype))
    data = ImageDataModule(source, cache=cache)
    assert np.abs(brightest_first(data) - shares * 255).max() <= 1
    assert data.facts()["pixels"] == [0, 255]


def test_sixteen_bits_that_fill_their_range_are_not_stretched(tmp_path):
    grey = (5000 + SHARES * 35000).astype(np.uint16)
    assert np.array_equal(
        brightest_first(ImageDataModule(stored_as("png", tmp_path / "a", grey))), (grey / 257).round()
    )
    colour = (5000 + COLOUR_SHARES * 35000).astype(np.uint16)
    folder = stored_as("png", tmp_path / "b", colour)
    assert np.array_equal(brightest_first(ImageDataModule(folder))[0], np.asarray(Image.open(folder / "0.png")))


def test_deep_colour_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # a viewer turns it clockwise
    chunk = b"eXIf" + exif.tobytes().removeprefix(b"Exif\0\0")
    plain = imagecodecs.png_encode(np.rot90(COLOUR_SHARES[0] * 4095).astype(np.uint16, order="C"))
    header, rest = plain[:33], plain[33:]
    (tmp_path / "x.png").write_bytes(header + (len(chunk) - 4).to_bytes(4) + chunk + crc32(chunk).to_bytes(4) + rest)
    assert np.abs(brightest_first(ImageDataModule(tmp_path / "x.png")) - COLOUR_SHARES[0] * 255).max() <= 1


@both_modes
def test_other_splits_are_scaled_as_the_training_images_are(tmp_path, cache, capsys):
    values = (SHARES * 4000).astype(np.uint16)
    train = stored_as("png", tmp_path / "a", values)
    dim = stored_as("tif", tmp_path / "b", values[2:])
    bright = stored_as("tif", tmp_path / "c", values * 2)
    data = ImageDataModule(train, val=dim, test=bright, cache=cache)
    assert np.array_equal(brightest_first(data, "val"), brightest_first(data)[2:])
    assert data.notices == ["The test images have values from 0 to 8000, clipped to 0 to 4000."]

    later = ImageDataModule(None, test=dim, cache=cache, **data.settled)
    assert max(page.max() for page in later.real_images("test", (32, 32, 1)).pages(None)) == 64
    with mock.patch("data_modules.console._said", set()):
        ImageDataModule(None, test=bright, cache=cache, **data.settled).real_images("test", (32, 32, 1))
    assert "clipped to 0 to 4000" in capsys.readouterr().err


def test_a_deep_image_after_the_first_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(opening, "PROBED_IMAGES", 1)
    folder = write_folder(tmp_path / "d", np.tile((RAMP * 200).astype(np.uint8), (20, 1, 1)))
    stored_as("tif", folder, (SHARES[:1] * 4095).astype(np.uint16))
    assert brightest_first(ImageDataModule(folder)).max(axis=(1, 2)).tolist() == [255] + [200] * 20
    with pytest.raises(DataError, match=r"0\.tif has more than 8 bits.*data\.cache=true"):
        take(ImageDataModule(folder, cache=False), 1)


def test_missing_values_are_black_and_opacity_is_no_colour(tmp_path):
    values = (SHARES * 7).astype(np.float32)
    values[:, 0, 1:3] = np.nan, np.inf
    assert brightest_first(ImageDataModule(stored_as("tif", tmp_path / "a", values)))[0, 0, :3].tolist() == [0, 0, 255]

    opaque = np.concatenate([COLOUR_SHARES * 4095, np.full((4, 32, 32, 1), 65535)], -1).astype(np.uint16)
    found = brightest_first(ImageDataModule(stored_as("png", tmp_path / "b", opaque)))
    assert np.abs(found - COLOUR_SHARES * 255).max() <= 1


@both_modes
@pytest.mark.parametrize(("low", "high", "looks"), [(0, 15, "nearly black"), (250, 255, "nearly blank")])
def test_faint_images_are_refused_with_a_mend_that_works(tmp_path, cache, low, high, looks):
    folder = write_folder(tmp_path / "d", (low + SHARES * (high - low)).astype(np.uint8))
    with pytest.raises(DataError, match=f"all {looks}, with pixels from {low} to {high} of 255") as refusal:
        ImageDataModule(folder, cache=cache).prepare_data()
    mend = re.search(r"data\.pixel_range=(\S+)", str(refusal.value))[1]
    assert ImageDataModule(folder, cache=cache, pixel_range=mend).facts()["pixels"] == [0, 255]


@pytest.mark.parametrize("value", [np.uint8(0), np.uint8(255), np.uint16(700), np.float32(0.5)])
def test_blank_images_are_refused(tmp_path, value):
    with pytest.raises(DataError, match=f"blank: every pixel is {value:g}"):
        ImageDataModule(stored_as("npy", tmp_path / "d", np.full((3, 32, 32), value))).prepare_data()


@both_modes
def test_a_night_sky_trains_though_scaling_down_dims_its_stars(tmp_path, cache):
    sky = np.random.default_rng(0).integers(0, 4, (6, 256, 256), np.uint8)
    sky[:, 100, 100] = 255
    data = ImageDataModule(write_folder(tmp_path / "d", sky), batch_size=6, cache=cache)
    assert torch.cat(take(data, 1)).max() < 24
    assert "6 of 6 images are nearly black" in data.notices[0]


def test_a_hot_pixel_is_pointed_out_and_a_set_range_clips_it(tmp_path):
    values = (SHARES * 4095).astype(np.uint16)
    values[0, -1, -1] = 65535
    folder = stored_as("png", tmp_path / "d", values)
    assert "set data.pixel_range" in ImageDataModule(folder).notices[0]
    assert np.abs(brightest_first(ImageDataModule(folder, pixel_range=(0, 4095))) - SHARES * 255).max() <= 1


@pytest.mark.parametrize("given_range", ["4095", "9,1", "a,b", "0,inf", 5])
def test_a_range_is_two_rising_numbers(given_range):
    with pytest.raises(ValueError, match="as in 0,4095"):
        ImageDataModule("embedded://digits", pixel_range=given_range)


@given(st.lists(st.integers(-(2**31), 2**31), min_size=2, max_size=20, unique=True), st.sampled_from([1, 1e-3, 1e-9]))
def test_any_values_keep_their_order_and_are_never_all_dark(numbers, unit):
    values = np.sort(numbers)[None] * unit
    value_range = depth.range_of([values[:, :1], values[:, 1:]])
    assert value_range == depth.range_of([values])
    scaled = depth.to_eight_bits(values, value_range)[0].astype(int)
    assert (np.diff(scaled) >= 0).all()
    assert scaled[-1] >= 127 or value_range == (-1, 1)
