"""Classes from StyleGAN's dataset.json and from nested folders, and labels that are no classes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_modules.errors import DataError
from data_modules.images import classes
from data_modules.images.module import ImageDataModule
from tests.helpers.data import numbers, pictures, take, write_folder, write_parquet
from tests.helpers.servers import web_server

IMAGES = pictures(12)
both_modes = pytest.mark.parametrize("cache", [True, False])
containers = pytest.mark.parametrize("kind", ["folder", "zip", "gztar"])


def packed(kind, folder):
    return folder if kind == "folder" else Path(shutil.make_archive(folder, kind, folder))


def stored_name(number):
    return f"{number // 6:05}/img{number:08}.png"


def stylegan(folder, label=lambda number: number % 3, content=None):
    write_folder(folder, IMAGES, stored_name)
    labels = [[stored_name(number), label(number)] for number in range(12)]
    (folder / "dataset.json").write_text(json.dumps(content or {"labels": labels}))
    return folder


def class_of_each(source, **settings):
    data = ImageDataModule(source, conditional=True, batch_size=12, **settings)
    names = list(data.shape["classes"])
    found = {}
    for images, labels in take(data, 2):
        found |= {number: names[label] for number, label in zip(numbers(images), labels, strict=True)}
    return [found[number] for number in sorted(found)]


@both_modes
@containers
@pytest.mark.parametrize("inside", ["", "set/train"])
def test_stylegans_labels_come_from_its_json(tmp_path, kind, cache, inside):
    stylegan(tmp_path / "d" / inside)
    assert class_of_each(packed(kind, tmp_path / "d"), cache=cache) == ["0", "1", "2"] * 4


@pytest.mark.parametrize(("part", "count"), [("*/*.png", 12), ("00000", 6)])
def test_a_part_of_stylegans_folder_finds_its_labels(tmp_path, part, count):
    assert class_of_each(stylegan(tmp_path / "d") / part) == ["0", "1", "2"] * (count // 3)


@containers
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"content": {"labels": None}}, "dataset.json has no labels"),
        ({"content": {"labels": [[stored_name(0), 1]]}}, "has no label in dataset.json"),
        ({"label": lambda number: [0.5, number]}, "has a list of numbers in dataset.json"),
    ],
)
def test_stylegans_folders_are_never_classes(tmp_path, kind, options, message):
    source = packed(kind, stylegan(tmp_path / "d", **options))
    with pytest.raises(DataError, match=f"{message}.*data.conditional=false"):
        class_of_each(source)
    assert ImageDataModule(source).count == 12


def test_edited_labels_never_meet_a_stale_cache(tmp_path):
    before = ImageDataModule(stylegan(tmp_path / "d"), conditional=True)
    fingerprint = before.fingerprint
    before.prepare_data()
    assert class_of_each(stylegan(tmp_path / "d", lambda number: number % 2)) == ["0", "1"] * 6
    assert ImageDataModule(tmp_path / "d", conditional=True).fingerprint != fingerprint


def test_another_tools_dataset_json_is_no_labels(tmp_path):
    folder = write_folder(tmp_path / "d", IMAGES, lambda number: f"{'ab'[number % 2]}/{number}.png")
    (folder / "dataset.json").write_text('{"labels": {"background": 0}}')
    assert class_of_each(folder) == ["a", "b"] * 6


def test_a_streamed_tar_cant_use_stylegans_labels(tmp_path):
    content = packed("tar", stylegan(tmp_path / "d")).read_bytes()
    with web_server(lambda _: (content, {"ETag": '"1"'}), ranges=True) as server:
        with pytest.raises(DataError, match=r"dataset\.json.*data\.cache=true"):
            class_of_each(f"{server}/d.tar", cache=False)
        assert class_of_each(f"{server}/d.tar") == ["0", "1", "2"] * 4


NESTED = ["cat/indoor", "cat/outdoor/2019", "dog", "dog/indoor"]


@both_modes
@containers
@pytest.mark.parametrize(
    ("class_folders", "expected"),
    [(None, ["cat", "cat", "dog", "dog"]), ("last", ["indoor", "2019", "dog", "indoor"]), ("all", NESTED)],
)
def test_classes_with_subfolders(tmp_path, kind, cache, class_folders, expected):
    source = packed(
        kind, write_folder(tmp_path / "d", IMAGES, lambda number: f"pets/{NESTED[number % 4]}/{number}.png")
    )
    assert class_of_each(source, cache=cache, class_folders=class_folders) == expected * 3
    notices = ImageDataModule(source, conditional=True, cache=cache, class_folders=class_folders).notices
    assert ["4 folders of images make 2 classes" in notice for notice in notices] == [True] * (not class_folders)


def test_splits_are_not_classes(tmp_path):
    folders = ["train/cat", "train/dog", "test/cat", "test/dog"]
    source = write_folder(tmp_path / "d", IMAGES, lambda number: f"{folders[number % 4]}/{number}.png") / "**" / "*.png"
    with pytest.raises(DataError, match=r"test, train, are splits.*data\.class_folders=last"):
        class_of_each(source)
    assert class_of_each(source, class_folders="last") == ["cat", "dog"] * 6


def test_an_image_beside_the_class_folders_is_refused(tmp_path):
    write_folder(tmp_path / "d", IMAGES, lambda number: f"set/{['a/', 'b/', ''][number % 3]}{number}.png")
    with pytest.raises(DataError, match="images directly in set have no class"):
        class_of_each(tmp_path / "d")


def test_a_tables_label_with_a_slash_is_no_path(tmp_path):
    labels = ["AC/DC", "AC/AC"] * 6
    assert class_of_each(write_parquet(tmp_path / "x.parquet", IMAGES, labels)) == labels


@both_modes
@pytest.mark.parametrize(
    ("label", "kind"),
    [
        (lambda number: number, "ids or measurements"),
        (lambda number: number % 100 / 7, "measurements"),
        (lambda number: f"[{number % 100}, 3]", "lists"),
        (lambda number: f"photo number {number}", "names or captions"),
    ],
)
def test_hundreds_of_labels_that_are_no_classes(tmp_path, cache, label, kind):
    source = write_parquet(tmp_path / "x.parquet", pictures(400, 8), [label(number) for number in range(400)])
    with pytest.raises(DataError, match=f"These are {kind}, and no classes.*data.conditional=false"):
        ImageDataModule(source, conditional=True, cache=cache).prepare_data()


def test_a_hundred_numbered_classes_are_classes(tmp_path):
    np.savez(tmp_path / "x.npz", x=pictures(500, 8), y=np.arange(500) % 100)
    assert ImageDataModule(tmp_path / "x.npz", conditional=True).facts()["classes"] == {str(n): 5 for n in range(100)}


@given(st.lists(st.tuples(st.sampled_from("abc"), st.lists(st.sampled_from("abx"), max_size=2)), max_size=20))
def test_subfolders_and_shared_folders_never_change_the_classes(images):
    images = [("a", []), ("b", []), *images]
    flat = classes.group([classes.Folder(top) for top, _ in images], None)
    nested = classes.group([classes.Folder("/".join(["a", "set", top, *below])) for top, below in images], None)
    assert nested.counts == flat.counts
