"""What an ImageDataModule says that it read."""

from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from data_modules.images import opening, survey
from data_modules.images.module import ImageDataModule
from tests.helpers.data import pictures, png, write_folder


def photos(folder):
    square = pictures(3, 40).clip(10, 200)
    wide = np.concatenate([square[0], square[0]], axis=1)
    return write_folder(folder, [*square, wide], lambda number: f"{['cat', 'dog'][number > 0]}/{number}.png")


@pytest.mark.parametrize("cache", [True, False])
def test_the_overview_of_a_folder(tmp_path, cache):
    test = write_folder(tmp_path / "t", pictures(2))
    data = ImageDataModule(photos(tmp_path / "d"), test=test, image_size=40, conditional=True, cache=cache)
    assert data.overview == [
        "Images: 4 to train on, from 4 files such as cat/0.png; 2 to test on.",
        "Classes: cat (1), dog (3).",
        "Sizes: 40 x 40 to 80 x 40, most often 40 x 40. The model gets 40 x 40, in colour.",
        "Cropped: 1 of 4, to the central square. They lose 50% of their area on average, and at most 50%.",
        "Pixels: 10 to 200 of 255, as stored.",
    ]
    assert data.facts() == {"pixels": [10, 200], "classes": {"cat": 1, "dog": 3}}


def test_the_overview_names_the_columns_and_the_scaling(tmp_path):
    files = [png(image[..., 0].astype(np.uint16) * 16) for image in pictures(4)]
    pq.write_table(pa.table({"id": range(4), "scan": files, "label": list("abab")}), tmp_path / "x.parquet")
    overview = ImageDataModule(tmp_path / "x.parquet", conditional=True).overview
    assert overview[1] == "Columns: images from scan, classes from label; left out: id."
    assert overview[-1].endswith("The stored values, 0 to 4080, are scaled with 0 as black and 4080 as white.")
    assert "left out: id, label." in ImageDataModule(tmp_path / "x.parquet").overview[1]


def test_a_jpegs_size_is_its_own_and_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(pictures(1)[0]).resize((800, 600)).save(tmp_path / "x.jpg", exif=exif)
    assert ImageDataModule(tmp_path / "x.jpg").overview[1].startswith("Sizes: 600 x 800.")


def test_a_warm_cache_tells_the_same_without_reading(tmp_path):
    cold = ImageDataModule(photos(tmp_path / "d"), conditional=True)
    told = cold.overview, cold.facts(), cold.preview()
    with mock.patch.object(opening.readers, "open_shards", side_effect=AssertionError):
        warm = ImageDataModule(tmp_path / "d", conditional=True)
        assert (warm.overview, warm.facts(), warm.preview()) == told


def test_a_stream_is_judged_by_a_sample(tmp_path, home):
    np.save(tmp_path / "x.npy", pictures(300))
    assert "Of a sample of 256 images:" in ImageDataModule(tmp_path / "x.npy", cache=False).overview
    assert not (home / "cache" / "images").exists()


@pytest.mark.parametrize("cache", [True, False])
@pytest.mark.parametrize("channels", [1, 3])
def test_the_grid_has_the_images_as_the_model_gets_them(tmp_path, cache, channels):
    data = ImageDataModule(photos(tmp_path / "d"), channels=channels, cache=cache)
    sheet = np.asarray(data.preview())[..., :channels]
    starts = [survey.GRID_GAP, 32 + 2 * survey.GRID_GAP]
    cells = [sheet[top : top + 32, left : left + 32].tobytes() for top in starts for left in starts]
    assert sorted(cells) == sorted(image.tobytes() for image in next(data.real_images().pages(None)))
