"""DataFrames, `datasets` data sets and iterables as data."""

import shutil
import tracemalloc

import datasets
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

import pipelines
from data_modules import stored, writing
from data_modules.errors import DataError
from data_modules.images.module import ImageDataModule
from data_modules.labelled.module import LabelledDataModule
from data_modules.text.corpus import CorpusDataModule
from tests.helpers.data import pictures, png, reviews, take, write_folder, write_reviews, write_topics
from tests.helpers.processes import tercet_json
from tests.helpers.training import tiny

PAIRS = list(reviews(60))
FRAME = pd.DataFrame(PAIRS, columns=["text", "label"])
IMAGES = pictures(12)
ANIMALS = ["cat", "dog"] * 6


def rows_of(data, kind="labelled"):
    return pq.read_table(stored.path_of("data.train", stored.store(data, "train", kind))).to_pylist()


def with_class_names(frame=FRAME):
    return datasets.Dataset.from_pandas(frame).class_encode_column("label")


LABELLED = {
    "DataFrame": lambda: FRAME,
    "DataFrame with an index and categories": lambda: FRAME.astype({"label": "category"}).set_axis(range(100, 160)),
    "DataFrame without names": lambda: pd.DataFrame(PAIRS),
    "Dataset": with_class_names,
    "Dataset in a format": lambda: with_class_names().with_format("torch"),
    "IterableDataset": lambda: with_class_names().to_iterable_dataset(num_shards=3),
    "IterableDataset without features": lambda: datasets.Dataset.from_pandas(FRAME).to_iterable_dataset().map(dict),
    "DatasetDict": lambda: datasets.DatasetDict(train=with_class_names(), unsupervised=with_class_names()),
    "pairs": lambda: PAIRS,
    "zip": lambda: zip(FRAME.text, FRAME.label, strict=True),
    "array": lambda: FRAME.to_numpy(),
    "dicts": lambda: ({"text": text, "label": label} for text, label in PAIRS),
    "named tuples": lambda: FRAME.itertuples(index=False),
    "token lists": lambda: [(text.split(), label) for text, label in PAIRS],
}


@pytest.mark.parametrize("given_as", LABELLED)
def test_labelled_text_reads_as_its_file_does(tmp_path, given_as):
    from_file = LabelledDataModule(write_reviews(tmp_path / "x.csv", 60))
    data = LabelledDataModule(LABELLED[given_as]())
    assert data.shape == from_file.shape
    assert data.shape["classes"] == ["bad", "good"]


def test_a_dataset_dict_brings_its_splits():
    parts = {"train": FRAME[:40], "validation": FRAME[40:52], "test": FRAME[52:]}
    splits = datasets.DatasetDict({name: with_class_names(part) for name, part in parts.items()})
    assert pipelines.prepare("bilstm/classify", {"data": {"train": splits}})["data"] == {
        "train": 40,
        "val": 12,
        "test": 8,
    }
    apart = LabelledDataModule(parts["train"], val=splits, test=PAIRS[:5])
    assert apart.summary().examples == {"train": 40, "val": 12, "test": 5}


def test_tags_keep_their_names():
    tokens = [["Ada", "ran"], ["so", "Bo"]] * 5
    tags = [["B-PER", "O"], ["O", "B-PER"]] * 5
    features = datasets.Features(
        tokens=datasets.List(datasets.Value("string")),
        ner_tags=datasets.List(datasets.ClassLabel(names=["O", "B-PER"])),
    )
    numbered = datasets.Dataset.from_dict({"tokens": tokens, "ner_tags": [[1, 0], [0, 1]] * 5}, features)
    pairs = list(zip(tokens, tags, strict=True))
    for data in (numbered, pairs, [list(zip(*pair, strict=True)) for pair in pairs]):
        assert sorted(LabelledDataModule(data, task="tag", holdout=0).shape["classes"]) == ["B-PER", "O"]


CORPORA = {
    "strings": lambda lines: iter(lines),
    "token lists": lambda lines: (line.split() for line in lines),
    "Series": pd.Series,
    "DataFrame": lambda lines: pd.DataFrame({"id": range(len(lines)), "text": lines}),
    "pairs": lambda lines: [(line, "label") for line in lines],
    "Dataset of tokens": lambda lines: datasets.Dataset.from_dict({"tokens": [line.split() for line in lines]}),
}


@pytest.mark.parametrize("given_as", CORPORA)
def test_a_corpus_reads_as_its_file_does(tmp_path, given_as):
    path = write_topics(tmp_path / "x.txt", 100)
    data = CorpusDataModule(CORPORA[given_as](path.read_text().splitlines()))
    assert (data.count, list(data.shape["words"])) == (1000, list(CorpusDataModule(path).shape["words"]))


def test_token_lists_are_not_split_again():
    data = CorpusDataModule([["U.S.", "New York"], ["北京", "C++", "U.S."]] * 5)
    assert sorted(data.shape["words"]) == ["C++", "New York", "U.S.", "北京"]


class Indexed:
    """As a torchvision data set is."""

    def __getitem__(self, index):
        return torch.from_numpy(IMAGES[index]).permute(2, 0, 1) / 127.5 - 1, ANIMALS[index]


def photos():
    return [Image.fromarray(image) for image in IMAGES]


def photo_set():
    return datasets.Dataset.from_dict({"photo": photos(), "label": ANIMALS}).class_encode_column("label")


def paths(folder):
    return [write_folder(folder, IMAGES) / f"{number}.png" for number in range(12)]


UNLABELLED_IMAGES = {
    "array": lambda _: IMAGES,
    "tensor": lambda _: torch.from_numpy(IMAGES).permute(0, 3, 1, 2) / 255,
    "arrays": lambda _: iter(IMAGES),
    "12-bit arrays": lambda _: [image.astype(np.uint16) * 16 for image in IMAGES],
    "PIL images": lambda _: photos(),
    "paths": paths,
    "files": lambda _: map(png, IMAGES),
}
LABELLED_IMAGES = {
    "pairs": lambda _: zip(photos(), ANIMALS, strict=True),
    "PyTorch data set": lambda _: Indexed(),
    "Dataset": lambda _: photo_set(),
    "IterableDataset": lambda _: photo_set().to_iterable_dataset(),
    "DatasetDict": lambda _: datasets.DatasetDict(train=photo_set(), test=photo_set().select([0])),
    "Dataset of lists": lambda _: datasets.Dataset.from_dict({"pixels": IMAGES.tolist(), "label": ANIMALS}),
    "DataFrame": lambda _: pd.DataFrame({"name": "gone.png", "image": list(IMAGES), "label": ANIMALS}),
    "DataFrame of paths": lambda folder: pd.DataFrame({"path": map(str, paths(folder)), "label": ANIMALS}),
}


@pytest.mark.parametrize("cache", [True, False])
@pytest.mark.parametrize("given_as", UNLABELLED_IMAGES | LABELLED_IMAGES)
def test_images_keep_their_pixels_and_classes(tmp_path, given_as, cache):
    conditional = given_as in LABELLED_IMAGES
    source = (UNLABELLED_IMAGES | LABELLED_IMAGES)[given_as](tmp_path / "d")
    data = ImageDataModule(source, batch_size=12, conditional=conditional, cache=cache)
    (batch,) = take(data, 1)
    images = batch[0] if conditional else batch
    order = images[:, 1, 0, 0].argsort()
    assert np.array_equal(images[order].permute(0, 2, 3, 1), IMAGES)
    if conditional:
        assert [list(data.shape["classes"])[label] for label in batch[1][order]] == ANIMALS


def test_a_data_sets_selection_and_transform_hold():
    chosen = with_class_names().shuffle(0).select(range(5))
    assert [row["text"] for row in rows_of(chosen)] == list(chosen["text"])
    shouting = chosen.with_transform(lambda batch: batch | {"text": [text.upper() for text in batch["text"]]})
    assert [row["text"] for row in rows_of(shouting)] == [text.upper() for text in chosen["text"]]


def test_missing_cells_and_late_types(monkeypatch):
    monkeypatch.setattr(writing, "PIECE_ROWS", 1)
    rows = [{"text": "NA", "label": None}, {"text": np.nan, "label": 1}, {"text": "007", "label": "x", "late": pd.NA}]
    expected = [("NA", None, None), (None, "1", None), ("007", "x", None)]
    assert [tuple(row.values()) for row in rows_of(rows)] == expected


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=20)
@given(st.lists(st.tuples(st.text(), st.integers(-5, 5)), min_size=1, max_size=5))
def test_any_pairs_come_back_and_equal_data_is_stored_once(pairs):
    frame = pd.DataFrame(pairs, columns=["text", "label"])
    assert rows_of(pairs) == frame.to_dict("records")
    assert stored.store(frame, "train", "labelled") == stored.store(iter(pairs), "test", "labelled")


@pytest.mark.parametrize(
    ("module", "data", "message"),
    [
        (LabelledDataModule, [], "is empty"),
        (LabelledDataModule, ["only a text"], r"item 1, is not a \(text, label\) pair.*: str"),
        (LabelledDataModule, [("a", 1), (1, "a")], r"item 2, .*: \(int, str\)"),
        (LabelledDataModule, {"text": ["a"], "label": [1]}, "has the keys text, label, and no train split"),
        (LabelledDataModule, pd.concat([FRAME, FRAME], axis=1), "two columns of one name"),
        (CorpusDataModule, [__file__], "is a list of files"),
        (CorpusDataModule, [[1.5, 2, 3]], "is not a text, a list of words or a dict"),
        (ImageDataModule, [np.zeros(784)], r"ndarray of shape \(784,\)"),
        (ImageDataModule, ["gone.png"], "Can't read gone.png"),
    ],
)
def test_what_is_no_such_data_is_refused_and_leaves_nothing(home, module, data, message):
    with pytest.raises(DataError, match=message):
        module(data)
    assert not list((home / "data").iterdir())


def test_an_error_in_the_users_generator_comes_as_it_is():
    with pytest.raises(ValueError, match="invalid literal"):
        pipelines.prepare("word2vec/skipgram", {"data.train": (int(word) for word in ["x"])})


def test_storing_takes_flat_memory():
    rows_of(["imports"], "corpus")
    tracemalloc.start()
    stored.store((f"{number} " * 200 for number in range(20_000)), "train", "corpus")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8e6  # of 22 MB


GIVEN = {
    "gan": lambda: iter(pictures(40)),
    "bilstm": lambda: reviews(100),
    "word2vec": lambda: ([f"w{(line + word) % 30}" for word in range(10)] for line in range(3000)),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", GIVEN)
def test_a_run_from_a_generator_resumes_and_reproduces_in_a_moved_home(tmp_path, home, monkeypatch, kind):
    generator = GIVEN[kind]()
    first = pipelines.train(*tiny(kind, tmp_path), {"data.train": generator, "trainer.max_steps": 4})
    assert not list(home.glob("[!d]*/**/data.parquet"))

    moved = home.rename(tmp_path / "moved")
    monkeypatch.setenv("TERCET_HOME", str(moved))
    shutil.rmtree(moved / "cache")
    assert tercet_json("reproduce", first.run_id)["weights_sha256"] == first.weights_sha256

    shutil.rmtree(moved / "data")
    with pytest.raises(DataError, match=r"pass the same data as data\.train again"):
        pipelines.resume(first.run_id, "trainer.max_steps=6")
    assert pipelines.resume(first.run_id, {"data.train": GIVEN[kind](), "trainer.max_steps": 6}).steps == 6


def test_a_run_is_scored_on_a_dataframe(tmp_path):
    run = pipelines.train(*tiny("bilstm", tmp_path), {"data.train": FRAME, "data.val": FRAME[:10]})
    assert run.data == {"train": 60, "val": 10, "test": 0}
    from_file = pipelines.evaluate(run.run_id, {"data.test": write_reviews(tmp_path / "t.csv", 60)})
    assert pipelines.evaluate(run.run_id, {"data.test": FRAME}) == from_file


@pytest.mark.slow
def test_two_ranks_read_one_copy(tmp_path):
    run = pipelines.train(*tiny("gan", tmp_path, "trainer.devices=2"), {"data.train": iter(pictures(40))})
    assert tercet_json("reproduce", run.run_id)["weights_sha256"] == run.weights_sha256
