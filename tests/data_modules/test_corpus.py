import bz2
import csv
import gzip
import io
import json
import lzma
import zipfile
from collections import Counter
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from data_modules.errors import DataError
from data_modules.text import benchmarks, encoder, phrases
from data_modules.text.corpus import CorpusDataModule
from data_modules.text.tokenizer import Tokenizer
from tests.helpers.data import take, write_topics

LINES = ['Le café, "très" chaud; déjà prêt', "NA", "007 null", "où est la crème brûlée à côté"]
WORDS = [["le", "café", "très", "chaud", "déjà", "prêt"], ["na"], ["007", "null"], LINES[3].split()]
TEXT = "\n".join(LINES)
both_modes = pytest.mark.parametrize("cache", [True, False])


def documents(data):
    """One epoch, as words."""
    numbers, words = torch.cat(take(data, data.steps_in(1))).flatten().tolist(), data.shape["words"]
    text = " ".join(words[number] if number >= 0 else "\n" for number in numbers)
    return [line.split() for line in text.split("\n") if line.strip()]


def as_csv(delimiter):
    rows = [[number, line.replace("; ", ";\n")] for number, line in enumerate(LINES)]
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([["id", " Review"], *rows, [], ["", ""]])
    return text.getvalue().encode()


def as_zip():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("a", "\n".join(LINES[:2]))
        archive.writestr("b.txt", "\n".join(LINES[2:]))
    return content.getvalue()


def as_parquet():
    pq.write_table(pa.table({"id": range(5), "words": [*LINES, None]}), content := io.BytesIO())
    return content.getvalue()


FILES = {
    "plain.txt": TEXT.encode(),
    "text8": TEXT.encode(),
    "marked.txt": TEXT.encode("utf-8-sig"),
    "utf16.txt": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "windows.txt": TEXT.encode("cp1252"),
    "old-mac.txt": TEXT.replace("\n", "\r").encode(),
    "decomposed.txt": TEXT.replace("é", "e\u0301").replace(" chaud", "\x85chaud").encode(),
    "x.txt.gz": gzip.compress(TEXT.encode(), mtime=0),
    "x.bz2": bz2.compress(TEXT.encode()),
    "x.txt.XZ": lzma.compress(TEXT.encode()),
    "x.zip": as_zip(),
    "comma.csv": as_csv(","),
    "semicolon.csv.gz": gzip.compress(as_csv(";"), mtime=0),
    "x.tsv": "\n".join(["label\ttext", *(f'0\t"{line}' for line in LINES)]).encode(),
    "x.jsonl": "\n".join(json.dumps({"id": "a", "text": line}) for line in [*LINES, None]).encode(),
    "x.parquet": as_parquet(),
}


@both_modes
@pytest.mark.parametrize("name", FILES)
def test_every_kind_of_file_gives_the_same_documents(name, cache, tmp_path):
    (tmp_path / name).write_bytes(FILES[name])
    data = CorpusDataModule(tmp_path / name, min_count=1, cache=cache)
    assert documents(data) == WORDS
    assert data.summary().examples["train"] == 16


def test_a_readme_hides_no_splits_and_a_glob_takes_any_suffix(tmp_path, capsys):
    (folder := tmp_path / "d").mkdir()
    for name, text in {"train.txt": "a b", "test.txt": "c", "README.md": "about", "train.en": "d"}.items():
        (folder / name).write_text(text)
    assert documents(CorpusDataModule(folder, min_count=1)) == [["a", "b"]]
    assert "Passing over 1 of the files" in capsys.readouterr().err
    assert documents(CorpusDataModule(folder / "train.*", min_count=1)) == [["d"], ["a", "b"]]


def test_a_folder_of_files_keeps_them_apart(tmp_path):
    for name, text in {
        "a/1.txt": "a b",
        "a/wiki_00": "c",
        "README.md": "about",
        "x.png": "no",
        ".hidden": "no",
    }.items():
        (tmp_path / "d" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "d" / name).write_text(text)
    assert documents(CorpusDataModule(tmp_path / "d", min_count=1)) == [["a", "b"], ["c"]]


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Don\u2019t pay $3.50, New_York's x-ray!", ["don't", "pay", "3.50", "new_york's", "x", "ray"]),
        ("Привет, МИР", ["привет", "мир"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        ("مرحبا بالعالم", ["مرحبا", "بالعالم"]),
        ("我爱GPU。コーヒーが好き", ["我", "爱", "gpu", "コーヒー", "が", "好", "き"]),
        ("한국어 문장", ["한국어", "문장"]),
        ("กินข้าว", ["กิ", "น", "ข้", "า", "ว"]),
        ("ok👍🏽🇫🇷🇩🇪", ["ok", "👍🏽", "🇫🇷", "🇩🇪"]),
        ("co\u00adoperate 'quoted' end.Start", ["cooperate", "quoted", "end", "start"]),
    ],
)
def test_the_tokenizer_in_many_scripts(text, tokens):
    assert Tokenizer()(text) == tokens


def test_text_that_is_already_split_stays_as_it_is(tmp_path):
    (tmp_path / "x.txt").write_text("U.S. , C++ <unk>")
    assert documents(CorpusDataModule(tmp_path / "x.txt", min_count=1, tokenizer="spaces")) == [
        ["U.S.", ",", "C++", "<unk>"]
    ]


@given(
    st.text(
        st.sampled_from(" \n\t\u00a0ab'.1é我\u0301")
        | st.characters(codec="utf-8", exclude_characters="\0\x1c\x1d\x1e\x1f")
    ),
    st.sampled_from(["words", "spaces"]),
)
def test_the_fast_encoder_equals_the_tokenizer_line_by_line(text, mode):
    tokenizer = Tokenizer(mode)
    fast, pieces = encoder.Encoder(tokenizer), [piece + " " for piece in text.split(" ")]
    with mock.patch.multiple(encoder, BLOCK=7, REMEMBERED_PIECES=3):
        numbers = np.concatenate(list(fast.encode(pieces, 2)))
    words = [*fast.numbers, "\n"]
    assert [words[n] for n in numbers] == [w for line in text.split("\n") for w in [*tokenizer(line), "\n"]][:-1]


@both_modes
def test_one_long_line_keeps_every_word(cache, tmp_path, monkeypatch):
    monkeypatch.setattr(encoder, "BLOCK", 5000)
    monkeypatch.setattr("data_modules.text.readers.PIECE", 999)
    words = [f"w{number}" for number in np.random.default_rng(0).zipf(1.5, 50_000)]
    (tmp_path / "x.txt").write_text(" ".join(words))
    data = CorpusDataModule(tmp_path / "x.txt", min_count=1, cache=cache)
    assert Counter(word for document in documents(data) for word in document) == Counter(words)
    assert dict(zip(data.shape["words"], data.shape["counts"], strict=True)) == Counter(words)


def test_rare_words_and_the_cap(tmp_path):
    (tmp_path / "x.txt").write_text("c b a a\nrare\nb a c b a")
    assert documents(CorpusDataModule(tmp_path / "x.txt", min_count=2)) == [list("cbaa"), list("bacba")]
    assert CorpusDataModule(tmp_path / "x.txt", min_count=1, max_vocabulary=2).shape["words"] == ["a", "b"]


@both_modes
def test_ranks_share_each_batch_and_any_step_can_be_entered(cache, tmp_path):
    data = CorpusDataModule(write_topics(tmp_path / "x.txt", 9000), batch_size=4096, cache=cache)
    whole, halves = take(data, 60), [take(data, 60, share=share) for share in (slice(0, 2048), slice(2048, 4096))]
    assert all(torch.equal(torch.cat(parts), batch) for batch, *parts in zip(whole, *halves, strict=True))
    assert max(map(len, whole)) == 4
    assert torch.equal(torch.cat(take(data, 25, start=35)), torch.cat(whole[35:]))


def test_phrases(tmp_path):
    random = np.random.default_rng(0)
    filler = [" ".join(f"w{number}" for number in random.integers(20, size=20)) for _ in range(100)]
    (tmp_path / "x.txt").write_text("\n".join([*(f"{line} New York" for line in filler), "new", "york new_york"]))
    data = CorpusDataModule(tmp_path / "x.txt", phrases=True, min_count=1, phrase_threshold=0.6)
    counts = dict(zip(data.shape["words"], data.shape["counts"], strict=True))
    assert {word: count for word, count in counts.items() if word[0] != "w"} == {"new_york": 101, "new": 1, "york": 1}
    assert Counter(word for document in documents(data) for word in document) == counts


@given(st.lists(st.integers(-1, 2), min_size=1, max_size=30))
def test_phrases_are_joined_greedily_from_the_left(text):
    pairs, expected, at = [(0, 0), (0, 1), (1, 2)], [], 0
    while at < len(text):
        joined = tuple(text[at : at + 2]) in pairs
        expected.append(3 + pairs.index(tuple(text[at : at + 2])) if joined else text[at])
        at += 1 + joined
    assert phrases.join(np.int32(text), np.array([a << 32 | b for a, b in pairs]), 3).tolist() == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.txt", b"", "has 0 words"),
        ("x.txt", b"each word once", "lower data.min_count"),
        ("x.txt", b"ascii\r" * 50_000 + b"caf\xe9", "x.txt isn't utf-8 throughout.*Set data.encoding"),
        ("x.bin", bytes(range(256)) * 9, "isn't text"),
        ("x.txt.gz", gzip.compress(b"a" * 99)[:-9], "Can't read x.txt"),
        ("x.csv", b"left,right\na,b", "columns of text: left, right. Name one in data.text_column"),
        ("x.csv", b"id,text\n1,a\n2,b, c", "x.csv, line 3: 3 cells"),
        ("x.csv", b"My export\nid,said\n1,a", "x.csv, line 2: 2 cells, where the header has 1"),
        ("x.csv", b'id,text\n1,"a\n2,b', "x.csv, line 2: unexpected end"),
        ("x.jsonl", b'{"text": "a"}\n{"text": [5]}', "x.jsonl, line 2"),
        ("x.jsonl", b'{"text": "a"}\n{"text', "x.jsonl, line 2"),
        ("x.json", b"[]", "Can't read x.json as text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_text_gets_a_clear_error(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=message):
        CorpusDataModule(tmp_path / name).prepare_data()


@pytest.mark.parametrize(
    "text",
    ["# note\na\tb\t1.5\n\nc\td\t2\n", "Word 1,Word 2,Mean\r\na,b,1.5\r\nc,d,2", "a;b;1,5\nc;d;2", "a b 1.5\nc d 2"],
)
def test_similarity_files(text, tmp_path):
    (tmp_path / "my (1).txt").write_text(text)
    assert benchmarks.read(str(tmp_path / "my (1).txt")) == {"my_1_": [("a", "b", 1.5), ("c", "d", 2.0)]}


def test_a_broken_benchmark_names_its_line(tmp_path):
    (tmp_path / "x.txt").write_text(": section\na b c d\na b c\ne f g h")
    with pytest.raises(DataError, match="line 3: expected four words"):
        benchmarks.read(str(tmp_path / "x.txt"))
