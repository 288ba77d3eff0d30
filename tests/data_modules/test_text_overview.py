"""What was read is shown, a setting applies or is refused, and so is what is plainly wrong."""

import json
import re
from unittest import mock

import pytest

from data_modules.errors import DataError
from data_modules.labelled.module import LabelledDataModule
from data_modules.labelled.readers import Reader
from data_modules.labelled.settings import LabelledSettings
from data_modules.text.corpus import CorpusDataModule
from tests.data_modules.test_text_formats import NUMBERED, as_parquet
from tests.helpers.files import as_csv, as_workbook, as_zip, examples, write

POLISH = "id;title;body;label\n" + "".join(
    f"{at};Notka;Śniadanie było zimne a obsługa {at};{'zły' if at % 2 else 'dobry'}\n" for at in range(20)
)


def test_the_overview_of_labelled_text_comes_from_the_cache(tmp_path):
    files = {"train.csv": POLISH.encode("cp1250"), "test.csv": "id,body\n1,x\n", "notes.json": "[]"}
    path = write(tmp_path, {"a.zip": as_zip(files)})
    cold = LabelledDataModule(path, holdout=0).overview
    with mock.patch.object(Reader, "shards", side_effect=AssertionError):
        data = LabelledDataModule(path, holdout=0)
        assert data.overview == cold
        assert data.facts() == {"classes": {"dobry": 10, "zły": 10}}
    for part in (
        "Read 20 training texts from a.zip/train.csv (a table)",
        "Columns: text from body; labels from label; left out: id, title",
        "set data.text_column=title,body",
        "such as notes.json",
        "Passing over the test files",
        "Encoding: windows-1250, as in Śniadanie  było  obsługa",
        "Example of zły: Śniadanie było zimne a obsługa 1",
        "the commonest are Śniadanie było",
    ):
        assert part in "\n".join(cold)


@pytest.mark.parametrize("cache", [True, False])
def test_the_overview_of_a_corpus_comes_from_the_cache(cache, tmp_path):
    path = write(tmp_path, {"a.txt": "Le café, le thé.\nLe lait\n"})
    CorpusDataModule(path, min_count=1, cache=cache).prepare_data()
    with mock.patch("data_modules.text.corpus.read_text", side_effect=AssertionError):
        assert CorpusDataModule(path, min_count=1, cache=cache).overview == [
            "Read 6 words from a.txt (a document a line)",
            "Encoding: utf-8, as in café  thé",
            "Example: le café le thé",
            "Example: le lait",
            "Vocabulary: 4 distinct words, which cover 6 of them; the commonest are le café thé lait",
        ]


HEADER = ["text", "other", "label", "kind"]
CELLS = [("Café-au-lait", "tea", "a", "x"), ("Thé-vert", "milk", "b", "y")]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in CELLS]
SOURCES = {
    "csv": {"a.csv": as_csv(HEADER, rows=CELLS)},
    "jsonl": {"a.jsonl": "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in RECORDS)},
    "parquet": {"a.parquet": as_parquet(**dict(zip(HEADER, zip(*CELLS, strict=True), strict=True)))},
    "workbook": {"a.xlsx": as_workbook(A=[HEADER, *CELLS])},
    "conll": {"a.conll": "Café-au-lait tea x a\nThé-vert milk y b\n"},
    "fasttext": {"a.txt": "__label__a Café-au-lait\n__label__b Thé-vert\n"},
    "semeval": {"a.txt": '1\t"<e1>Café-au-lait</e1> <e2>a</e2>"\na\n\n2\t"<e1>Thé</e1> <e2>b</e2>"\nb\n'},
    "folders": {"a/1.txt": "Café-au-lait", "b/1.txt": "Thé-vert"},
    "plain": {"a.txt": "Café-au-lait\nThé-vert\n"},
}
TABLES = {"csv", "jsonl", "parquet", "workbook"}
SETTINGS = {  # a value, and the sources whose examples it changes; the others refuse it
    "text_column": (2, TABLES | {"conll"}),
    "label_column": (4, TABLES),
    "encoding": ("cp1251", SOURCES.keys() - {"parquet", "workbook"}),
    "tokenizer": ("spaces", SOURCES.keys()),
    "header": (False, set()),
    "sheet": ("Nowhere", set()),
    "config": ("en", set()),
    "split": ("test", set()),
    "revision": ("main", set()),
    "val_split": ("dev", set()),
    "test_split": ("dev", set()),
}


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("module", [LabelledDataModule, CorpusDataModule])
def test_a_setting_applies_or_is_refused(module, source, setting, tmp_path):
    value, heeding = SETTINGS[setting]
    labelled = module is LabelledDataModule
    base = {"min_count": 1} | ({"task": "tag"} if labelled and source == "conll" else {})
    base |= {"sheet": "A"} if source == "workbook" else {}
    path = write(tmp_path / "data", SOURCES[source])
    if (labelled and source == "plain") or setting not in type(module(path).settings).model_fields:
        return
    if labelled and source == "conll":
        if setting == "tokenizer":  # it splits the raw texts that the model is given later
            return
        if setting == "label_column":
            value, heeding = 3, {"conll"}
    if (module, source, setting) == (CorpusDataModule, "semeval", "text_column"):  # its lines hold tabs
        return

    def read(**settings):
        data = module(path, **base | settings)
        data.prepare_data()
        return data.shape

    if source in heeding:
        assert read(**{setting: value}) != read()
    else:
        with pytest.raises(DataError, match=f"(?i){setting}|Nowhere"):
            read(**{setting: value})


def test_a_setting_may_be_for_one_split_alone(tmp_path):
    test = write(tmp_path, SOURCES["workbook"])
    LabelledDataModule(write(tmp_path, SOURCES["csv"]), test=test, sheet="A").prepare_data()


def labelled_by(labels):
    return {"a.csv": as_csv(["text", "label"], rows=[(f"text {at}", label) for at, label in enumerate(labels)])}


WRONG = {
    "tokens that count": ({"a.tsv": NUMBERED}, {"task": "tag"}, "tokens count 1, 2, 3"),
    "tokens that are tags": (
        {"a.conll": "Ada B-PER\nleft O\n"},
        {"task": "tag", "text_column": 2, "label_column": 2},
        "tokens equal their tags",
    ),
    "tags first": ({"a.bio": "B-PER Ada\nO left\n"}, {"task": "tag"}, "tokens are tags"),
    "tags that count": (
        {"a.conll": "1 a X\n2 b X\n3 c Y\n4 d Y\n"},
        {"task": "tag", "text_column": 2, "label_column": 1},
        "tags count 1, 2, 3",
    ),
    "texts that count": ({"a.csv": "1,a\n2,b\n3,a\n4,b\n"}, {"text_column": 1}, "count 1, 2, 3"),
    "prices": (labelled_by([f"{at % 150}.99" for at in range(900)]), {}, "150 different numbers"),
    "years": (labelled_by([1800 + at % 200 for at in range(900)]), {}, "200 different numbers"),
    "lists": (labelled_by([f"t{at % 15} t{at // 15 % 15}" for at in range(900)]), {}, "225 different lists"),
    "two common spellings": (labelled_by(["MB", "Mb", "kB"] * 9), {}, r"'MB' \(9\) and 'Mb' \(9\)"),
    "no header": ({"a.csv": "1,x,warm soup\n2,y,cold soup\n1,z,hot tea\n"}, {}, "3 is 'warm soup'"),
    "two labels a line": ({"a.txt": "__label__a __label__b soup\n"}, {}, "line 1 has several labels"),
    "one column twice": (labelled_by("ab"), {"text_column": 1, "label_column": "text"}, "both name text"),
    "tags for a classifier": ({"a.tsv": f"{NUMBERED}\n" * 2}, {}, "bilstm/tag"),
}


@pytest.mark.parametrize("fault", WRONG)
def test_what_is_plainly_wrong_is_refused(fault, tmp_path):
    files, settings, message = WRONG[fault]
    with pytest.raises(DataError, match=message):
        LabelledDataModule(write(tmp_path, files), holdout=0, **settings).prepare_data()


@pytest.mark.parametrize(
    "fault", ["tokens that count", "tags first", "prices", "years", "lists", "two common spellings"]
)
def test_the_mend_in_a_message_works(fault, tmp_path):
    files, settings, _ = WRONG[fault]
    path = write(tmp_path, files)
    with pytest.raises(DataError) as refusal:
        LabelledDataModule(path, **settings).prepare_data()
    mend = dict(re.findall(r"data\.(\w+)=(\w+)", str(refusal.value)))
    LabelledDataModule(path, **settings | mend).prepare_data()


def test_a_corpus_of_row_numbers_is_refused(tmp_path):
    path = write(tmp_path, {"a.csv": "1,a\n2,b\n3,a\n4,b\n"})
    with pytest.raises(DataError, match="count 1, 2, 3"):
        CorpusDataModule(path, text_column=1, min_count=1).prepare_data()


def test_many_numbered_classes_are_classes(tmp_path):
    path = write(tmp_path, labelled_by([at % 120 for at in range(3000)]))
    assert len(LabelledDataModule(path).facts()["classes"]) == 120


def test_labels_as_written_or_merged(tmp_path):
    path = write(tmp_path, labelled_by(["MB", "Mb", "kB"] * 9))
    assert LabelledDataModule(path, labels="exact", holdout=0).facts()["classes"] == {"MB": 9, "Mb": 9, "kB": 9}
    assert {label for _, (label,) in examples(path, labels="exact", cache=False)} == {"MB", "Mb", "kB"}
    assert LabelledDataModule(path, labels="merge", holdout=0).facts()["classes"] == {"kB": 9, "MB": 18}


def test_every_merge_is_named(tmp_path):
    path = write(tmp_path, labelled_by(["Yes", "no", "1"] * 9 + ["yes", "No.", "1.0"]))
    test = write(tmp_path, {"test.csv": "text,label\nx,YES\n"})
    notices = "\n".join(LabelledDataModule(path, test=test, holdout=0).notices)
    for merge in ("'Yes' (9) = 'yes' (1)", "'no' (9) = 'No.' (1)", "'1' (9) = '1.0' (1)", "'YES' as 'Yes'"):
        assert merge in notices


def test_a_record_from_the_first_release_keeps_its_rules(tmp_path):
    record = LabelledSettings(train=write(tmp_path, labelled_by(["MB", "Mb", "kB"] * 9)), sheet="idle").model_dump()
    assert not LabelledSettings.of_record(record)["legacy"]
    for new in ("legacy", "header", "labels", "vectors_encoding", "kind"):
        del record[new]
    data = LabelledDataModule(**LabelledSettings.of_record(record) | {"tokenizer": "words"})
    data.prepare_data()
    assert data.shape["classes"] == ["kB", "MB"]
