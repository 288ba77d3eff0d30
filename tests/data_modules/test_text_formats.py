"""Other tools' files are read as their authors meant them."""

import csv
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_modules.errors import DataError
from data_modules.labelled.module import LabelledDataModule
from data_modules.labelled.readers import Reader
from data_modules.labelled.settings import LabelledSettings
from data_modules.text import vector_files
from data_modules.text.corpus import CorpusDataModule
from data_modules.text.delimited import open_csv
from data_modules.text.tokenizer import Tokenizer, detect_splitting
from tests.data_modules.test_corpus import documents
from tests.data_modules.test_labelled import CONLLU, TAGGED
from tests.helpers.files import as_csv, as_tar, as_workbook, as_zip, examples, write

ROWS = [("warm soup", "good"), ("cold, stale bread", "bad"), ("kind staff", "good"), ("rude staff", "bad")]
EXPECTED = sorted((text.replace(",", " ,").split(), [label]) for text, label in ROWS)
NUMBERED = "#\tnote 1\t[May]\n1\tAda\tB-PER\tO\n2\tleft\tO\tO\n\n#\tnote 2\t[May]\n1\tto\tO\tO\n2\tUlm\tB-LOC\tO\n"


def without_header(rows, delimiter=",", **options):
    csv.writer(text := io.StringIO(), delimiter=delimiter, **options).writerows(rows)
    return text.getvalue()


def as_parquet(**columns):
    pq.write_table(pa.table(columns), buffer := io.BytesIO())
    return buffer.getvalue()


WIDE = [(label, f"Note {at}", text) for at, (text, label) in enumerate(ROWS)]
BY_NUMBER = {"text_column": 3, "label_column": 1}
TABLES = {
    "no header": ({"a.csv": without_header(WIDE, quoting=csv.QUOTE_ALL)}, BY_NUMBER),
    "no header, semicolons": ({"a.csv": without_header(WIDE, ";")}, BY_NUMBER),
    "no header, tabs, no suffix": ({"collection": without_header(WIDE, "\t")}, BY_NUMBER),
    "no header, quoted tabs": ({"a.tsv": without_header(WIDE, "\t", quoting=csv.QUOTE_ALL)}, BY_NUMBER),
    "no header, commas in a .txt": ({"a.txt": without_header(WIDE)}, BY_NUMBER),
    "no header, two files": ({"a.txt": without_header(WIDE[:3], "\t"), "b.txt": "bad\tx\trude staff\n"}, BY_NUMBER),
    "no header, a title": ({"a.csv": "My export\n\n" + without_header(WIDE)}, BY_NUMBER),
    "no header, a workbook": ({"a.xlsx": as_workbook(A=WIDE)}, BY_NUMBER),
    "no header, the only other column": ({"a.tsv": without_header(ROWS, "\t")}, {"text_column": 1}),
    "a header, by number": ({"a.csv": as_csv(["Verdict", "Note", "Opinion"], rows=WIDE)}, BY_NUMBER),
    "pandas' header": ({"a.csv": as_csv([0, 1, 2], rows=WIDE)}, {"text_column": 2, "label_column": 0}),
    "Parquet by number": (
        {"a.parquet": as_parquet(**dict(zip("abc", zip(*WIDE, strict=True), strict=True)))},
        BY_NUMBER,
    ),
    "a title with a comma": ({"a.csv": "Reviews, March export\n\n" + as_csv(["text", "label"], rows=ROWS)}, {}),
    "a wide title": ({"a.csv": "Review, March, by Ann\n" + as_csv(["text", "label"], ";", ROWS)}, {}),
    "a title above named columns": (
        {"a.csv": "Reviews, March\n" + as_csv(["said", "stars"], rows=ROWS)},
        {"text_column": "said", "label_column": "stars"},
    ),
    "a title above no header": ({"a.csv": "Reviews, March\n\n" + without_header(WIDE)}, BY_NUMBER),
    "a title above unknown names": (
        {"a.csv": "Reviews, March\n\n" + as_csv(["said", "stars"], rows=ROWS)},
        {"text_column": 1},
    ),
    "a column named as its class": ({"a.csv": as_csv(["said", "good"], rows=ROWS)}, {"label_column": "good"}),
    "a column named by a year": ({"a.csv": as_csv(["said", "2020"], rows=ROWS)}, {"label_column": 2020}),
    "an empty row in the data": ({"a.csv": without_header([WIDE[0], (), *WIDE[1:]])}, BY_NUMBER),
    "an empty row below the header": ({"a.csv": as_csv(["said", "stars"], rows=[(), *ROWS])}, {"text_column": 1}),
    "fastText": ({"a.txt": "".join(f"__label__{label} {text}\n" for text, label in ROWS)}, {}),
    "fastText, label last": ({"a.train": "".join(f"{text}\t__label__{label}\n" for text, label in ROWS)}, {}),
    "JSON Lines in a .txt": ({"a.txt": "".join(json.dumps({"text": a, "label": b}) + "\n" for a, b in ROWS)}, {}),
    "lists of tokens": (
        {"a.parquet": as_parquet(tokens=[each for each, _ in EXPECTED], label=[each for _, (each,) in EXPECTED])},
        {},
    ),
}


@pytest.mark.parametrize("form", TABLES)
def test_tables_and_lines(form, tmp_path):
    files, settings = TABLES[form]
    assert examples(write(tmp_path / "data", files), **settings) == EXPECTED


@given(
    st.lists(st.text("ab ,;é", min_size=1).map(lambda text: f"x{text}x"), min_size=12, max_size=20),
    st.sampled_from(",;\t"),
    st.sampled_from(["", "My export\n", "My export\n\n"]),
)
def test_a_table_without_a_header_loses_no_row(texts, delimiter, title):
    rows = [(str(at % 2), text) for at, text in enumerate(texts)]
    lines = io.StringIO(title + without_header(rows, delimiter, lineterminator="\n", quoting=csv.QUOTE_ALL))
    sheet = open_csv("a.csv", lines, False, LabelledSettings(text_column=2))
    assert [tuple(row.values()) for _, row in sheet.rows([])] == rows


def test_the_header_setting_settles_a_doubtful_first_row(tmp_path):
    path = write(tmp_path, {"a.csv": "fine,rare\n" + "warm soup,good\ncold soup,bad\n" * 2})
    assert len(examples(path, text_column=1)) == 4
    assert len(examples(path, text_column=1, header=False)) == 5
    path = write(tmp_path, {"a.csv": "said,2020\nwarm soup,good\ncold soup,bad\n"})
    assert len(examples(path, text_column=1, header=True)) == 2


@pytest.mark.parametrize("wanted", ["title,body", "1,2", "[title, body]", ["Title", "body"]])
def test_several_columns_of_text(wanted, tmp_path):
    path = write(tmp_path, {"a.csv": "title,body,label\nHot,nice soup,good\n,cold soup,bad\n"})
    assert examples(path, text_column=wanted) == [(["Hot", "nice", "soup"], ["good"]), (["cold", "soup"], ["bad"])]
    assert documents(CorpusDataModule(path, text_column=wanted, min_count=1))[0] == ["hot", "nice", "soup"]


@pytest.mark.parametrize("name", ["a.tsv", "a.conll", "a.txt"])
def test_conll_columns_by_number(name, tmp_path):
    path = write(tmp_path, {name: NUMBERED})
    expected = [(["Ada", "left"], ["B-PER", "O"]), (["to", "Ulm"], ["O", "B-LOC"])]
    assert examples(path, task="tag", text_column=2, label_column=3) == expected


def test_conll_columns_by_name(tmp_path):
    path = write(tmp_path, {"a.conllu": CONLLU})
    assert examples(path, task="tag", text_column="lemma")[1][0] == ["I", "be", "#"]
    assert documents(CorpusDataModule(path, min_count=1, tokenizer="spaces")) == [["I", "'m", "#"], ["#"]]
    path = write(tmp_path, {"a.conll": "id word pos tag\n1 Ada N B-PER\n2 left V O\n"})
    assert examples(path, task="tag", label_column="pos") == [(["Ada", "left"], ["N", "V"])]


def test_parquet_lists_of_tokens_and_tags(tmp_path):
    path = write(tmp_path, {"a.parquet": as_parquet(tokens=[a for a, _ in TAGGED], tags=[b for _, b in TAGGED])})
    assert examples(path, task="tag") == TAGGED
    corpus = CorpusDataModule(path, text_column="tokens", tokenizer="spaces", min_count=1)
    assert documents(corpus) == [tokens for tokens, _ in TAGGED]


@pytest.mark.parametrize(
    "names", [("train.char.bmes", "dev.char.bmes", "test.char.bmes"), ("eng.train", "eng.testa", "eng.testb")]
)
def test_folders_of_tagged_splits(names, tmp_path):
    files = {name: "李 B-NAME\n华 E-NAME\n\n" * count for name, count in zip(names, (3, 2, 1), strict=True)}
    data = LabelledDataModule(write(tmp_path / "data", files), task="tag")
    assert data.summary().examples == {"train": 3, "val": 2, "test": 1}


def treebank(folder):
    files = {"README.md": "About", "CONTRIBUTING.md": "How", "LICENSE.txt": "Free", "stats.xml": "<a/>", "eval.log": ""}
    files |= {"not-to-release/sources/a.conllu": CONLLU, "not-to-release/tools/NOTES": "x", ".git/HEAD": "x"}
    for split, copies in {"train": 3, "dev": 2, "test": 1}.items():
        files |= {f"xx_toy-ud-{split}.conllu": f"{CONLLU}\n" * copies, f"xx_toy-ud-{split}.txt": "I'm #1\n"}
    return {f"{folder}/{name}": text.encode() for name, text in files.items()}


@pytest.mark.parametrize("packed", [False, True])
def test_a_treebank_as_it_comes(packed, tmp_path):
    files = treebank("UD_Toy")
    data = LabelledDataModule(write(tmp_path / "data", {"a.zip": as_zip(files)} if packed else files), task="tag")
    assert data.summary().examples == {"train": 6, "val": 4, "test": 2}


def test_a_release_of_several_treebanks_asks_for_one(tmp_path):
    folder = write(tmp_path / "data", treebank("UD_A") | treebank("UD_B"))
    with pytest.raises(DataError, match="2 treebanks, such as UD_A: name one's folder"):
        LabelledDataModule(folder, task="tag").prepare_data()
    assert LabelledDataModule(folder / "UD_A", task="tag").count == 6


def movie_reviews():
    files = {"README": "About", "imdb.vocab": "the\n", "imdbEr.txt": "0.04\n", "train/unsupBow.feat": "0 0:1\n"}
    for split, folders in {"train": {"pos": 3, "neg": 3, "unsup": 2}, "test": {"pos": 2, "neg": 2}}.items():
        files[f"{split}/labeledBow.feat"] = "9 0:9\n"
        for folder, count in folders.items():
            files[f"{split}/urls_{folder}.txt"] = "http://example.org/title/1\n"
            files |= {f"{split}/{folder}/{at}_7.txt": f"A {folder} film.<br />{at}" for at in range(count)}
    return {f"aclImdb/{name}": text.encode() for name, text in files.items()}


@pytest.mark.parametrize("way", ["folder", "archive", "splits"])
def test_the_movie_reviews_as_they_unpack(way, tmp_path):
    folder = write(tmp_path / "data", movie_reviews()) / "aclImdb"
    addresses = {
        "folder": {"train": folder},
        "archive": {"train": write(tmp_path, {"a.tar.gz": as_tar(movie_reviews())})},
        "splits": {"train": folder / "train", "test": folder / "test"},
    }[way]
    data = LabelledDataModule(**addresses, holdout=0)
    assert data.summary().examples == {"train": 6, "val": 0, "test": 4}
    assert data.facts() == {"classes": {"neg": 3, "pos": 3}}
    assert len(documents(CorpusDataModule(addresses["train"], min_count=1))) == 8


SEGMENTED = {
    "Chinese": "我们 喜欢 咖啡 。 他 在 火车站",
    "Japanese": "私 は 美味しい コーヒー が 好き です",
    "Thai": "ฉัน ชอบ กิน ข้าว มาก",
    "Khmer": "ខ្ញុំ ចូលចិត្ត ញ៉ាំ បាយ ណាស់",
}


@pytest.mark.parametrize("script", SEGMENTED)
def test_text_that_its_author_has_split(script, tmp_path):
    text = SEGMENTED[script]
    corpus = CorpusDataModule(write(tmp_path, {"a.txt": f"{text}\n" * 3}), min_count=1)
    assert documents(corpus)[0] == text.replace("。", "").split()
    table = write(tmp_path, {"a.csv": f"text,label\n{text},a\n{text},b\n"})
    assert examples(table)[0][0] == examples(table, cache=False)[0][0] == text.split()
    assert LabelledDataModule(table).settled == {"tokenizer": "segmented"}
    assert examples(table, tokenizer="words")[0][0] != text.split()


@pytest.mark.parametrize(
    "text",
    [
        "我们喜欢咖啡 他在火车站等我们\n" * 3,
        "ฉันชอบกินข้าวมาก แต่ไม่ชอบกินผัก",
        "我 们 喜 欢",
        "words " * 99 + "東京 大学",
        "",
    ],
)
def test_raw_text_is_not_taken_for_split_text(text):
    assert detect_splitting(text) == "words"


def test_lower_case_makes_no_look_alikes():
    assert Tokenizer()("İzmir izmir I\u0307zmir İZMİR") == ["izmir"] * 4
    assert Tokenizer(legacy=True)("İzmir") == ["i\u0307zmir"]


def test_a_corpus_leaves_out_fasttexts_labels(tmp_path):
    path = write(tmp_path, {"a.txt": "__label__good warm soup\n__label__bad cold\n"})
    assert documents(CorpusDataModule(path, min_count=1)) == [["warm", "soup"], ["cold"]]


@pytest.mark.parametrize("suffix", ["txt", "bin"])
def test_a_vector_file_with_a_broken_word(suffix, tmp_path):
    words = ["café".encode(), "молоко".encode()[:-1], b"tea"]
    numbers = [b"\0\0\x80\x3f" * at + b"\0" * 4 * (2 - at) if suffix == "bin" else b"%d 0" % at for at in range(3)]
    content = b"3 2\n" + b"".join(b"%s %s\n" % pair for pair in zip(words, numbers, strict=True))
    notes = []
    found, vectors = vector_files.read(str(write(tmp_path, {f"a.{suffix}": content})), note=notes.append)
    assert (found, vectors.sum(1).tolist()) == (["café", "tea"], [0, 2])
    assert "молок\ufffd" in notes[0]


def test_a_vector_file_in_a_code_page(tmp_path):
    words = ["café", "naïve", "fiancée", "tea"]
    path = str(write(tmp_path, {"a.vec": "".join(f"{word} 1 2\n" for word in words).encode("cp1252")}))
    with pytest.raises(DataError, match=r"Set data\.encoding"):
        vector_files.read(path)
    assert vector_files.read(path, "cp1252")[0] == words


PIPED = {
    "a title": ({}, "a.csv", "Reviews, March\n\nid,text\n1,warm soup\n2,cold\n"),
    "a title and one known name": ({}, "a.csv", "My export\nstars,review\n1,warm soup\n2,cold\n"),
    "no header": ({"text_column": 3}, "a.csv", without_header(WIDE)),
    "JSON Lines": ({}, "a.jsonl", '{"text": "warm soup"}\n{"text": "cold", "id": 2}\n'),
    "fastText": ({}, "a.txt", "__label__good warm soup\n__label__bad cold\n"),
    "prose": ({"text_column": 2}, "a.txt", "Warm, nice soup\n\ncold, thin\n"),
    "prose with a number": ({"text_column": 2, "header": True}, "a.txt", "Warm, nice soup\nat 1,000 m\nfine\n"),
    "SemEval": ({"task": "relations"}, "a.txt", '1\t"<e1>a</e1> <e2>b</e2>"\nOther\nComment:\n\n'),
    "CoNLL": ({"task": "tag"}, "eng.testb", "Ada N B-PER\nleft V O\n\nUlm N B-LOC\n"),
    "numbered CoNLL": ({"task": "tag", "text_column": 2, "label_column": 3}, "a.tsv", NUMBERED),
    "CoNLL-U": ({"task": "tag"}, "a.conllu", CONLLU),
}


@pytest.mark.parametrize("form", PIPED)
def test_a_pipe_gives_what_a_file_gives(form, tmp_path):
    settings, name, content = PIPED[form]
    data = LabelledDataModule(write(tmp_path, {name: content}), **settings)
    reader = Reader(data.settings, labelled=False, tags=frozenset({"O", "B-PER", "B-LOC"}))
    from_file = [(record.text, record.cells) for record in reader.shards(data.source)]
    assert from_file == [(record.text, record.cells) for record in reader.stream(io.BytesIO(content.encode()))]
    assert from_file[0][0] in ("warm soup", "Warm, nice soup", "<e1>a</e1> <e2>b</e2>", ["Ada", "left"], TAGGED[1][0])
