"""How labelled texts are shared out among splits, folds and batches."""

from collections import Counter

import numpy as np
import pytest
import torch

from data_modules.errors import DataError
from data_modules.labelled import feeds
from data_modules.labelled.module import LabelledDataModule
from tests.helpers.data import reviews, take, write_reviews
from tests.helpers.files import as_csv, as_zip, examples, write


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize(
    "names", [("train.csv", "dev.csv", "test.csv"), ("en-train.csv", "val/a.csv", "TEST_FILE.csv")]
)
def test_a_folder_of_splits(names, zipped, tmp_path):
    files = {name: as_csv(["text", "label"], rows=reviews(n, n)) for name, n in zip(names, (20, 7, 5), strict=True)}
    data = LabelledDataModule(write(tmp_path / "data", {"a.zip": as_zip(files)} if zipped else files))
    assert data.summary().examples == {"train": 20, "val": 7, "test": 5}


@pytest.mark.parametrize(("header", "rows"), [("id,text", 0), ("keyword,text", 0), ("stars,text", 1)])
def test_test_files_without_labels_are_passed_over_unless_they_are_named(header, rows, tmp_path):
    folder = write(tmp_path / "data", {"train.csv": as_csv(["text", "stars"]), "test.csv": f"{header}\n1,x\n"})
    assert LabelledDataModule(folder).summary().examples["test"] == rows
    with pytest.raises(DataError, match=r"data\.label_column"):
        LabelledDataModule(folder, test=write(tmp_path, {"named.csv": "id,text\n1,x\n"})).prepare_data()


@pytest.mark.parametrize("cache", [True, False])
def test_the_holdout_is_stratified_and_keeps_duplicates_on_one_side(cache, tmp_path):
    rows = [(f"text {number}", "rare" if number < 20 else "common") for number in range(200)]
    path = write(tmp_path, {"a.csv": as_csv(["text", "label"], rows=rows + [(a.upper(), b) for a, b in rows])})
    held = list(LabelledDataModule(path, cache=cache, seed=5).validation["val"])
    assert Counter(label for _, label in held) == {"rare": 4, "common": 36}
    trained = examples(path, holdout=0.1, cache=cache)
    assert len(trained) == 360
    assert not {tokens[1] for tokens, _ in held} & {tokens[1] for tokens, _ in trained}


@pytest.mark.parametrize("cache", [True, False])
def test_a_batch_follows_from_the_seed_and_the_step(cache, tmp_path, monkeypatch):
    monkeypatch.setattr(feeds, "BLOCK_TEXTS", 70)
    path = write_reviews(tmp_path / "a.csv", 200)

    def texts(steps, seed=0, **options):
        batches = take(LabelledDataModule(path, seed, batch_size=7, cache=cache), steps, **options)
        return [[text[text > 0].tolist() for text in words] for words, _ in batches]

    whole = texts(70)
    assert texts(27, start=43) == whole[43:]
    assert [a + b for a, b in zip(texts(70, share=slice(3)), texts(70, share=slice(3, 7)), strict=True)] == whole
    assert texts(70, seed=1) != whole
    assert np.mean([np.ptp(list(map(len, batch))) for batch in whole]) < 1.5


def test_a_file_sorted_by_label_is_mixed_or_refused(tmp_path):
    path = write(tmp_path, {"a.csv": as_csv(["text", "label"], rows=sorted(reviews(9000), key=lambda row: row[1]))})
    assert all(0 < labels.sum() < 32 for _, labels in take(LabelledDataModule(path), 20))
    with pytest.raises(DataError, match="sorted by label"):
        LabelledDataModule(path, cache=False).prepare_data()


def test_a_gpu_meets_few_lengths_and_little_padding():
    lengths = {
        n: feeds.padded([(torch.ones(n), np.zeros(1))], "classify", 2, rounded=True)[0].shape[1] for n in range(1, 513)
    }
    assert len(set(lengths.values())) == 20
    assert all(n <= padded <= max(n + 7, 1.25 * n) for n, padded in lengths.items())


@pytest.mark.parametrize("cache", [True, False])
def test_folds_share_out_every_class_and_are_kept_from_training_and_validation(cache, tmp_path):
    rows = [(f"text {number}", "rare" if number < 9 else "common") for number in range(60)]
    path, left_out = write(tmp_path, {"a.csv": as_csv(["text", "label"], rows=rows)}), []
    for fold in range(3):
        data = LabelledDataModule(path, folds=3, fold=fold, cache=cache)
        assert Counter(label for _, label in data.benchmarks["fold"]) == {"rare": 3, "common": 17}
        parts = [examples(path, holdout=0.1, folds=3, fold=fold, cache=cache), *data.benchmarks.values()]
        assert sorted(int(tokens[1]) for part in parts for tokens, _ in part) == list(range(60))
        left_out += [int(tokens[1]) for tokens, _ in data.benchmarks["fold"]]
    assert sorted(left_out) == list(range(60))


def test_more_files_of_one_class_than_a_stream_opens_are_refused(tmp_path):
    files = {f"{label}.csv": "text,label\n" + f"a text,{label}\n" * 600 for label in range(10)}
    with pytest.raises(DataError, match="sorted by label"):
        LabelledDataModule(write(tmp_path / "data", files), cache=False, holdout=0).prepare_data()
