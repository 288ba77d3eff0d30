import os
import shutil
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from data_modules.errors import DataError
from data_modules.images import feeds
from data_modules.images.module import ImageDataModule
from tests.helpers.data import numbers, pictures, png, take, write_folder, write_parquet

IMAGES = pictures(24)
both_modes = pytest.mark.parametrize("cache", [True, False])


def saved(path, array):
    np.save(path, array)
    return path


def archive(kind):
    def build(folder):
        write_folder(folder / "in" / "photos", IMAGES, lambda n: f"class {n % 3}/{n}.png")
        write_folder(folder / "in" / "__MACOSX", IMAGES[:2], lambda n: f"._{n}.png")
        return shutil.make_archive(folder / "photos [1]", kind, folder / "in")

    return build


def parquet_shards(folder):
    write_parquet(folder / "d[0]" / "train-0.parquet", IMAGES[:18], [0, 1] * 9)
    write_parquet(folder / "d[0]" / "train-1.parquet", IMAGES[18:], [0, 1] * 3)
    return write_parquet(folder / "d[0]" / "test-0.parquet", pictures(5, seed=1), [0] * 5).parent


def parquet_of_bytes(folder):
    pq.write_table(pa.table({"id": range(24), "jpg": [png(image) for image in IMAGES]}), folder / "x.parquet")
    return folder / "x.parquet"


def split_folders(folder):
    write_folder(folder / "d" / "test", pictures(5, seed=1))
    return write_folder(folder / "d" / "train", IMAGES).parent


def folder_with_strays(folder):
    write_folder(folder / "d", IMAGES, lambda n: f"test_{n} é [x].PNG")
    for stray in (".DS_Store", "._0.png", "LICENSE.txt", "runs/.tercet-home", "runs/samples.png"):
        (folder / "d" / stray).parent.mkdir(exist_ok=True)
        (folder / "d" / stray).write_text("no image")
    (folder / "d" / "loop").symlink_to(folder / "d")
    return folder / "d"


def npz(folder):
    np.savez(folder / "x.npz", x_train=IMAGES, y_train=np.arange(24), x_test=IMAGES[:3])
    return folder / "x.npz"


SOURCES = {
    "flat folder": lambda folder: write_folder(folder / "d", IMAGES),
    "a class called train": lambda folder: write_folder(
        folder / "d", IMAGES, lambda n: f"{['bus', 'train'][n % 2]}/{n}.png"
    ),
    "split folders": split_folders,
    "strays": folder_with_strays,
    "glob": lambda folder: write_folder(folder / "d", IMAGES, lambda n: f"{n % 2}/{n}.png") / "**" / "*.png",
    "zip": archive("zip"),
    "tar": archive("tar"),
    "tar.gz": archive("gztar"),
    "parquet shards": parquet_shards,
    "parquet of bytes": parquet_of_bytes,
    "npy": lambda folder: saved(folder / "x.npy", IMAGES),
    "npy, channels first, 0 to 1": lambda folder: saved(folder / "x.npy", IMAGES.transpose(0, 3, 1, 2) / 255),
    "npy, -1 to 1": lambda folder: saved(folder / "x.npy", (IMAGES / 127.5 - 1).astype(np.float32)),
    "npz": npz,
}


@both_modes
@pytest.mark.parametrize("source", SOURCES)
def test_every_source_gives_each_image_once_an_epoch(tmp_path, source, cache):
    data = ImageDataModule(SOURCES[source](tmp_path), batch_size=8, cache=cache)
    epoch = torch.cat(take(data, 3))
    assert np.array_equal(epoch[np.argsort(numbers(epoch))].permute(0, 2, 3, 1), IMAGES)
    assert data.summary().examples == {"train": 24, "val": 0, "test": 0}
    assert data.shape == {"image_size": 32, "channels": 3}
    if cache:
        assert torch.equal(epoch, torch.cat(take(ImageDataModule(saved(tmp_path / "y.npy", IMAGES), batch_size=8), 3)))


@both_modes
def test_the_global_batch_depends_on_neither_ranks_nor_workers_nor_the_first_step(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(feeds, "BLOCK_IMAGES", 20)
    write_parquet(tmp_path / "d" / "a.parquet", pictures(40)[:30])
    write_parquet(tmp_path / "d" / "b.parquet", pictures(40)[30:])

    def data(**settings):
        return ImageDataModule(tmp_path / "d", batch_size=7, cache=cache, **settings)

    whole = torch.stack(take(data(workers=1), 150))
    shares = [torch.stack(take(data(workers=3), 150, share=share)) for share in (slice(0, 3), slice(3, 7))]
    assert torch.equal(torch.cat(shares, 1), whole)
    assert torch.equal(torch.stack(take(data(), 10, start=131)), whole[131:141])
    assert not torch.equal(take(data(seed=1), 1)[0], whole[0])


def test_a_stream_resumes_from_its_state_past_several_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(feeds, "BLOCK_IMAGES", 16)
    source = saved(tmp_path / "x.npy", pictures(100))
    unbroken = take(ImageDataModule(source, batch_size=4, cache=False), 50)
    for step in (3, 4, 37, 40):
        first, second = (ImageDataModule(source, batch_size=4, cache=False) for _ in range(2))
        first.trainer = mock.Mock(**{"fit_loop.epoch_loop.batch_progress.total.processed": step})
        take(first, step + 1)  # the Trainer reads one ahead
        assert first.state_dict()["block"] == step // 4
        second.load_state_dict(first.state_dict())
        assert torch.equal(torch.stack(take(second, 10, start=step)), torch.stack(unbroken[step : step + 10]))


@both_modes
def test_fewer_images_than_a_batch(tmp_path, cache):
    (batch,) = take(ImageDataModule(write_folder(tmp_path / "d", IMAGES[:3]), batch_size=9, cache=cache), 1)
    assert sorted(numbers(batch)) == [0, 0, 0, 1, 1, 1, 2, 2, 2]


@pytest.mark.parametrize(("source", "cache"), [("file", True), ("shards", False), ("folders", False)])
def test_data_sorted_by_label_comes_mixed(tmp_path, monkeypatch, source, cache):
    monkeypatch.setattr(feeds, "BLOCK_IMAGES", 32)
    images, labels = pictures(200), [number // 50 for number in range(200)]
    write_parquet(tmp_path / "file" / "x.parquet", images, labels)
    write_folder(tmp_path / "folders", images, lambda number: f"{labels[number]}/{number}.png")
    for label in range(4):
        write_parquet(tmp_path / "shards" / f"{label}.parquet", images[50 * label :][:50], [label] * 50)
    for batch in take(ImageDataModule(tmp_path / source, batch_size=32, cache=cache), 6):
        assert {number // 50 for number in numbers(batch)} == {0, 1, 2, 3}


def test_one_sorted_file_is_refused_without_the_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(feeds, "BLOCK_IMAGES", 32)
    source = write_parquet(tmp_path / "x.parquet", pictures(200), [number // 50 for number in range(200)])
    with pytest.raises(DataError, match=r"sorted by label.*data\.cache=true"):
        ImageDataModule(source, cache=False).prepare_data()


@both_modes
def test_an_unreadable_image_is_skipped_named_and_counted(tmp_path, cache, capsys):
    folder = write_folder(tmp_path / "d", IMAGES)
    (folder / "5.png").write_bytes(png(IMAGES[5])[:500])
    data = ImageDataModule(folder, batch_size=8, cache=cache)
    assert set(numbers(torch.cat(take(data, 9)))) == set(range(24)) - {5}
    assert (data.summary().examples["train"], list(data.summary().skipped)) == (23, ["5.png"])
    assert "Skipping 5.png" in capsys.readouterr().err


@both_modes
@pytest.mark.parametrize("broken", [15, 24])
def test_many_unreadable_images_stop_the_run(tmp_path, cache, broken):
    folder = write_folder(tmp_path / "d", IMAGES)
    for number in range(broken):
        (folder / f"{number}.png").write_text("<html>")
    with pytest.raises(DataError, match=f"{broken} of 24 images are unreadable"):
        take(ImageDataModule(folder, batch_size=8, cache=cache), 1)


def test_size_and_channels_follow_the_images(tmp_path):
    assert ImageDataModule(saved(tmp_path / "a.npy", pictures(4, 28)[..., 0])).shape == {
        "image_size": 32,
        "channels": 1,
    }
    assert ImageDataModule(saved(tmp_path / "b.npy", pictures(4, 90))).shape == {"image_size": 64, "channels": 3}
    assert take(ImageDataModule(tmp_path / "b.npy", image_size=48, channels=1, batch_size=2), 1)[0].shape == (
        2,
        1,
        48,
        48,
    )


def test_a_late_colour_image_is_not_made_grey_silently(tmp_path):
    source = write_parquet(tmp_path / "x.parquet", [*pictures(300)[..., 0], IMAGES[0]])
    with pytest.raises(DataError, match="row 301 is in colour"):
        ImageDataModule(source).prepare_data()


def test_the_embedded_digits():
    data = ImageDataModule("embedded://digits")
    assert (data.count, data.shape) == (5000, {"image_size": 32, "channels": 1})
    assert take(data, 1)[0].float().mean().item() == pytest.approx(0.13 * 255, rel=0.1)  # MNIST's known mean


def test_a_changed_file_never_meets_a_stale_cache(tmp_path):
    source = saved(tmp_path / "x.npy", IMAGES)
    before, status = ImageDataModule(source, batch_size=24), source.stat()
    before.prepare_data()
    source.touch()
    assert ImageDataModule(source).source.fingerprint == before.source.fingerprint
    os.utime(saved(source, 255 - IMAGES), ns=(status.st_atime_ns, status.st_mtime_ns))  # as `cp -p` leaves it
    assert take(ImageDataModule(source, batch_size=24), 1)[0].sum() == (255 - IMAGES).sum()


def test_a_half_written_cache_is_never_used(tmp_path, home):
    source = saved(tmp_path / "x.npy", IMAGES)
    ImageDataModule(source).prepare_data()
    (entry,) = (path for path in (home / "cache" / "images").iterdir() if path.is_dir())
    (entry / "pixels").write_bytes(b"half")
    entry.rename(entry.with_suffix(".partial"))  # what a killed builder leaves
    assert take(ImageDataModule(source, batch_size=24), 1)[0].sum() == IMAGES.sum()


def two_image_columns(folder):
    pq.write_table(pa.table({"before": [png(IMAGES[0])], "after": [png(IMAGES[1])]}), folder / "x.parquet")
    return folder / "x.parquet"


def text_as(name):
    def write(folder):
        (folder / name).write_text("not what the name says")
        return folder / name

    return write


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda folder: write_folder(folder / "photos", IMAGES).with_name("potos"), "Did you mean .*photos"),
        (lambda folder: text_as("a.txt")(folder).parent, "holds no file that ends in"),
        (text_as("x.csv"), "Can't tell how to read x.csv"),
        (text_as("x.zip"), "Can't read x.zip"),
        (text_as("x.tar"), "Can't read x.tar"),
        (text_as("x.parquet"), "Can't read .*x.parquet"),
        (lambda folder: saved(folder / "x.npy", np.array([{}, {}])), "not a plain array"),
        (lambda folder: saved(folder / "x.npy", np.zeros((5, 784))), r"shape \(5, 784\)"),
        (two_image_columns, "images in before, after: name one in data.image_column"),
        (lambda folder: write_folder(two_image_columns(folder).parent, IMAGES), "mixes kinds of file"),
        (lambda folder: "s3://bucket/x.tar", "is not http"),
    ],
)
def test_bad_sources_get_a_clear_error(tmp_path, source, message):
    with pytest.raises(DataError, match=message):
        ImageDataModule(source(tmp_path)).prepare_data()


def test_the_image_column_can_be_named(tmp_path):
    assert numbers(take(ImageDataModule(two_image_columns(tmp_path), image_column="after", batch_size=1), 1)[0]) == [1]


def labelled_source(kind, folder, images, labels):
    if kind == "npz":
        np.savez(folder / "x.npz", x_train=images, y_train=np.array(labels))
        return folder / "x.npz"
    if kind == "parquet":
        return write_parquet(folder / "x.parquet", images, labels)
    write_folder(folder / "all", images, lambda number: f"set/train/{labels[number]}/{number}.png")
    return folder / "all" if kind == "folder" else shutil.make_archive(folder / "x", kind, folder / "all")


@pytest.mark.parametrize("cache", [True, False])
@pytest.mark.parametrize("kind", ["folder", "zip", "tar", "parquet", "npz"])
def test_each_image_comes_with_its_class(tmp_path, kind, cache):
    labels = ["10", "2", "2", "33"] * 6
    source = labelled_source(kind, tmp_path, pictures(24), labels)
    data = ImageDataModule(source, batch_size=8, conditional=True, cache=cache)
    assert list(data.shape["classes"].items()) == [("2", 12), ("10", 6), ("33", 6)]
    for images, classes in take(data, 4, share=slice(2, 8)):
        assert [["2", "10", "33"][at] for at in classes] == [labels[number] for number in numbers(images)]
    real = np.concatenate(list(data.real_images().pages(None)))
    assert sorted(real[:, 0, 0, 1]) == list(range(24))


@pytest.mark.parametrize("cache", [True, False])
def test_a_missing_or_single_class_is_refused(tmp_path, cache):
    write_folder(tmp_path / "a", pictures(6), lambda number: f"cat/{number}.png")
    with pytest.raises(DataError, match=r"needs 2 to 100,000 classes, and the images have 1 \(cat\)"):
        ImageDataModule(tmp_path / "a", conditional=True, cache=cache).prepare_data()
    write_folder(tmp_path / "a", pictures(1), lambda _: "loose.png")
    with pytest.raises(DataError, match=r"loose\.png has no class"):
        ImageDataModule(tmp_path / "a", conditional=True, cache=cache).prepare_data()


@pytest.mark.parametrize("cache", [True, False])
@pytest.mark.parametrize("zipped", [True, False])
def test_names_as_people_give_them(tmp_path, cache, zipped):
    names = ["IMG 1.PNG", "été [2] (copy).png", "test.png", "my test/train 3.Png", "a::b*.png", "写真.png"]
    folder = write_folder(tmp_path / "photos [old]", pictures(6), names.__getitem__)
    source = shutil.make_archive(tmp_path / "test [1]", "zip", folder) if zipped else folder
    assert sorted(numbers(take(ImageDataModule(source, batch_size=6, cache=cache), 1)[0])) == list(range(6))
