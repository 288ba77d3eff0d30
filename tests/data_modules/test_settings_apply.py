"""A setting applies, or is refused."""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pipelines
from data_modules.errors import DataError
from data_modules.images.module import ImageDataModule
from data_modules.labelled.module import LabelledDataModule
from data_modules.text.corpus import CorpusDataModule
from pipelines.config.construction import new_data
from pipelines.config.merging import for_the_record, recorded_config
from tests.helpers.data import numbers, pictures, png, take, write_folder

IMAGES = pictures(12)[:6] // 2
OTHERS = 255 - IMAGES
LABELS = ["a", "b"] * 3
GROUPS = ["x", "y", "z"] * 2
HUB = "hf://datasets/some/thing"


def folder(place):
    return write_folder(place / "d", IMAGES, lambda number: f"{LABELS[number]}/{GROUPS[number]}/{number}.png")


def npy(place):
    np.save(place / "x.npy", IMAGES)
    return place / "x.npy"


def npz(place):
    np.savez(place / "x.npz", images=IMAGES, other=OTHERS, label=LABELS, group=GROUPS)
    return place / "x.npz"


def parquet(place):
    import datasets

    files = [{"bytes": png(image), "path": None} for image in IMAGES]
    columns = {"images": files, "other": list(map(png, OTHERS)), "label": LABELS, "group": GROUPS}
    features = datasets.Features.from_arrow_schema(pa.table(columns).schema)
    features["images"] = datasets.Image()
    pq.write_table(pa.table(columns, schema=features.arrow_schema), place / "x.parquet")
    return place / "x.parquet"


READERS = {
    "folder": folder,
    "zip": lambda place: shutil.make_archive(place / "x", "zip", folder(place)),
    "tar": lambda place: shutil.make_archive(place / "x", "tar", folder(place)),
    "npy": npy,
    "npz": npz,
    "parquet": parquet,
}
FOLDERS = {"folder", "zip", "tar"}
TABLES = {"npz", "parquet"}


def brightest(data):
    return data.facts()["pixels"][1]


def classes(data):
    return list(data.shape["classes"])


# The settings, the readers that they apply to, and what then holds. The other readers must refuse them.
CASES = {
    "image_size": ({"image_size": 48}, READERS, lambda data: take(data, 1)[0].shape[2:] == (48, 48)),
    "channels": ({"channels": 1}, READERS, lambda data: take(data, 1)[0].shape[1] == 1),
    "pixel_range": ({"pixel_range": "0,127"}, READERS, lambda data: brightest(data) == 255),
    "pixel_range of deep images": ({"pixel_range": "0,4095"}, (), None),
    "image_column": ({"image_column": "other"}, TABLES, lambda data: brightest(data) == 255),
    "image_column by number": ({"image_column": 2}, TABLES, lambda data: brightest(data) == 255),
    "image_column that is missing": ({"image_column": 5}, (), None),
    "conditional": ({"conditional": True}, FOLDERS | TABLES, lambda data: classes(data) == ["a", "b"]),
    "label_column": ({"label_column": "group", "conditional": True}, TABLES, lambda data: classes(data) == GROUPS[:3]),
    "label_column by number": ({"label_column": 4, "conditional": True}, TABLES, lambda data: "z" in classes(data)),
    "label_column of images": ({"label_column": "other", "conditional": True}, (), None),
    "label_column alone": ({"label_column": "group"}, (), None),
    "class_folders": ({"class_folders": "last", "conditional": True}, FOLDERS, lambda data: "z" in classes(data)),
    "class_folders alone": ({"class_folders": "last"}, (), None),
}


@pytest.mark.parametrize("cache", [True, False])
@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("case", CASES)
def test_every_image_reader_against_every_setting(tmp_path, case, reader, cache):
    settings, readers, holds = CASES[case]
    source = READERS[reader](tmp_path)
    if reader in readers:
        assert holds(ImageDataModule(source, cache=cache, **settings))
    else:
        with pytest.raises(DataError, match=r"data\.\w+"):
            ImageDataModule(source, cache=cache, **settings).prepare_data()


def test_a_column_may_be_meant_for_the_test_images_alone(tmp_path):
    data = ImageDataModule(npy(tmp_path), test=npz(tmp_path), image_column="other")
    assert next(data.real_images("test", (32, 32, 3)).pages(None)).max() == 255


def test_an_npz_file_gives_each_split_its_own_images_and_labels(tmp_path):
    images = pictures(10)
    np.savez(tmp_path / "x.npz", x_train=images[:6], y_train=[0, 1] * 3, x_test=images[6:], y_test=[1, 1, 1, 0])
    data = ImageDataModule(tmp_path / "x.npz", test=tmp_path / "x.npz", conditional=True)
    ((batch, labels),) = data.held_out_batches("test")
    assert dict(zip(numbers(batch), labels.tolist(), strict=True)) == {6: 1, 7: 1, 8: 1, 9: 0}


HUB_SETTINGS = ["config", "split", "revision", "val_split", "test_split"]
KINDS = {"gan/dcgan": ImageDataModule, "bilstm/classify": LabelledDataModule, "word2vec/skipgram": CorpusDataModule}


@pytest.mark.parametrize("name", HUB_SETTINGS)
@pytest.mark.parametrize("preset", KINDS)
def test_the_hubs_settings_are_refused_for_other_data(preset, name):
    if preset.startswith("word2vec") and name.endswith("_split"):
        return  # a corpus has no such setting
    message = f"data.{name}=x is for a data set on the Hub"
    with pytest.raises(DataError, match=message):
        pipelines.load_config(preset, "data.train=mine", f"data.{name}=x")
    with pytest.raises(DataError, match=message):
        pipelines.load_config(preset, f"data.{name}=x", {"data.train": "mine"})
    with pytest.raises(DataError, match=message):
        KINDS[preset]("mine", **{name: "x"})
    assert getattr(pipelines.load_config(preset, f"data.train={HUB}", f"data.{name}=x").data, name) == "x"


def test_a_splits_name_needs_its_own_source_on_the_hub():
    with pytest.raises(DataError, match=r"data\.val_split=x .* data\.val is mine"):
        pipelines.load_config("bilstm/classify", f"data.train={HUB}", "data.val=mine", "data.val_split=x")
    assert pipelines.load_config(
        "gan/dcgan", "data.train=mine", f"data.test={HUB}", "data.test_split=x", "data.config=y"
    )


def test_a_preset_for_the_hub_takes_other_data(tmp_path):
    assert pipelines.prepare("gan/cifar10", f"data.train={folder(tmp_path)}")["data"]["train"] == 6
    with pytest.raises(DataError, match=r"data\.config=x"):
        pipelines.load_config("gan/cifar10", "data.train=mine", "data.config=x")


def first_releases_record(**data):
    hub = {"config": None, "split": "train", "revision": None, "test": None, "test_split": None}
    images = {"image_size": None, "channels": None, "image_column": None, "conditional": False, "label_column": None}
    usual = {"batch_size": 8, "cache": True, "workers": None}
    return {"kind": "gan", "data": hub | images | usual | data, "trainer": {"max_steps": 1}}


@pytest.mark.parametrize(
    "idle",
    [
        {"config": "plain_text", "image_column": "img"},
        {"split": "x", "revision": "x", "image_column": "x", "label_column": "x"},
        {"label_column": "x", "conditional": True},
    ],
)
def test_a_record_with_settings_that_had_no_effect_still_trains(tmp_path, idle):
    record = first_releases_record(train=str(folder(tmp_path)), **idle)
    assert recorded_config(record) == pipelines.load_config(record)
    assert new_data(pipelines.load_config(record)).count == 6


def test_a_record_of_the_first_release_keeps_its_classes(tmp_path):
    nested = first_releases_record(train=str(folder(tmp_path)), conditional=True)
    assert classes(new_data(recorded_config(nested))) == ["a/x", "a/y", "a/z", "b/x", "b/y", "b/z"]
    table = first_releases_record(train=str(parquet(tmp_path)), conditional=True, label_column="group")
    assert classes(new_data(recorded_config(table))) == ["x", "y", "z"]


def test_a_run_from_the_hub_is_scored_on_other_data():
    record = for_the_record(pipelines.load_config("gan/cifar10", "data.test_split=test"))
    assert recorded_config(record, "data.test=mine").data.test_split is None
    with pytest.raises(DataError, match=r"data\.test_split=x"):
        recorded_config(record, "data.test=mine", "data.test_split=x")
