import gzip
import io
import json
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_modules.errors import DataError
from data_modules.labelled.formats import read_conll, read_semeval
from data_modules.labelled.module import LabelledDataModule
from data_modules.text.tokenizer import sentence_tokens
from tests.helpers.files import ROWS, as_csv, as_parquet, as_tar, as_workbook, as_zip, examples, write

TOKENS = [["NA"], ["He", "said", '"', "no", '"', ",", "twice"], ["café", ";", "null"], ["None"]]


CLASS_FOLDERS = {f"{label}/{at}.txt": text.encode() for at, (text, label) in enumerate(ROWS)}
FORMS = {
    "csv": {"a.csv": as_csv(["text", "label"]).encode()},
    "semicolons, other names": {"a.csv": as_csv([" Review", "SENTIMENT "], ";").encode("utf-8-sig")},
    "the only other column": {
        "a.csv": as_csv(["id", "text", "stars"], rows=[(1, *row) for row in ROWS]).encode("utf-16")
    },
    "tsv": {"a.tsv.gz": gzip.compress("".join(f"{a}\t{b}\n" for a, b in [("text", "label"), *ROWS]).encode())},
    "jsonl": {
        "a.jsonl": "".join(json.dumps({"label": b.replace("1", "") or 1.0, "text": a}) + "\n" for a, b in ROWS).encode()
    },
    "a title": {"a.csv": ("sep=;\nMy reviews;\n\n" + as_csv(["text", "label"], ";")).encode()},
    "Windows-1252": {"a.csv": as_csv(["text", "label"]).encode("cp1252")},
    "old Mac line ends": {"a.csv": as_csv(["text", "label"]).replace("\r\n", "\r").encode()},
    "empty rows and columns": {"a.csv": as_csv(["text", "label", "", ""], rows=[*ROWS, ("", ""), ()]).encode()},
    "commas in a .tsv": {"a.tsv": as_csv(["text", "label"]).encode()},
    "an open workbook": {"a.xlsx": as_workbook(A=[["text", "label"], *ROWS]), "~$a.xlsx": b"lock"},
    "a title and an unusual name": {"a.csv": ("Survey,\n" + as_csv(["Your\nview", "label"])).encode()},
    "a note in a column with no name": {
        "a.csv": as_csv(["text", "label", ""], rows=[(*ROWS[0], "odd"), *ROWS[1:]]).encode()
    },
    "quoted tsv": {"a.tsv": as_csv(["text", "label"], "\t").encode()},
    "Excel's Unicode text": {"a.txt": as_csv(["text", "label"], "\t").encode("utf-16")},
    "decomposed accents": {"a.csv": unicodedata.normalize("NFD", as_csv(["text", "label"])).encode()},
    "labels as lists": {"a.csv": as_csv(["text", "label"], rows=[(text, [label]) for text, label in ROWS]).encode()},
    "workbook": {
        "a.xlsx": as_workbook(
            Notes=[["Made in May"]],
            Data=[["Export"], [], [None, "Text", "Label"], *((None, a, b.replace("1", "") or 1) for a, b in ROWS)],
        )
    },
    "tarred class folders": {"a.tar.gz": as_tar({f"./reviews/{name}": text for name, text in CLASS_FOLDERS.items()})},
    "parquet": {"a.parquet": as_parquet()},
    "class folders": CLASS_FOLDERS | {"README.md": b"About", "1/.DS_Store": b"\0"},
    "zipped class folders": {"a.zip": as_zip(CLASS_FOLDERS)},
}


@pytest.mark.parametrize("cache", [True, False])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_examples(form, cache, tmp_path):
    expected = sorted((tokens, [label]) for tokens, (_, label) in zip(TOKENS, ROWS, strict=True))
    assert examples(write(tmp_path / "data", FORMS[form]), cache=cache) == expected


CONLLU = """# text = I'm #1
1-2\tI'm\t_\t_\t_\t_\t_\t_\t_\t_
1\tI\tI\tPRON\tPRP\t_\t_\t_\t_\t_
2\t'm\tbe\tAUX\tVBP\t_\t_\t_\t_\t_
2.1\tgone\tgo\tVERB\tVBN\t_\t_\t_\t_\t_
3\t#\t#\tSYM\tNN\t_\t_\t_\t_\t_

# one two three four five six seven eight nine
1\t#\t#\tsym\tNN\t_\t_\t_\t_\t_
"""
TAGGED = [(["#"], ["sym"]), (["I", "'m", "#"], ["PRON", "AUX", "SYM"])]


@pytest.mark.parametrize(
    "files",
    [
        {"a.conllu": CONLLU},
        {"eng.train": "-DOCSTART- -X- O\n\nI x PRON\n'm x AUX\n# x SYM\n \n# x sym"},
        {"a.tsv": "token\ttag\r\nI\tPRON\r\n'm\tAUX\r\n#\tSYM\r\n\t\r\n# id = 2\r\n#\tsym\r\n"},
        {"a.jsonl": "".join(json.dumps({"id": 1, "tokens": a, "ner_tags": b}) + "\n" for a, b in TAGGED)},
        {"a.tsv": "words\ttags\nI 'm #\tPRON AUX SYM\n#\tsym\n\n"},
        {"a.csv": as_csv(["tokens", "tags"], rows=TAGGED)},
        {"a.csv": as_csv(["tokens", "tags"], rows=[map(np.array, row) for row in TAGGED])},
        {"a.conll": "# newdoc\n# id 1\tdomain=en\nI\tPRON\n'm\tAUX\n#\tSYM\n\n# id 2\tdomain=en\n#\tsym\n"},
        {"a.csv": "words,tags\nI 'm #,PRON AUX SYM\n#,sym\n"},
    ],
)
def test_every_form_of_tags(files, tmp_path):
    assert examples(write(tmp_path, files), task="tag") == TAGGED


def test_another_column_of_tags(tmp_path):
    for column in ("xpos", "5"):
        assert examples(write(tmp_path, {"a.conllu": CONLLU}), task="tag", label_column=column)[0] == (["#"], ["NN"])


words = st.text('a#=é1_-"', min_size=1)


@given(
    st.lists(st.lists(st.tuples(words, st.sampled_from(["O", "B-x"])), min_size=1), min_size=1), st.sampled_from(" \t")
)
def test_conll_columns_round_trip(sentences, gap):
    text = "\n".join("".join(f"{token}{gap}{tag}\n" for token, tag in sentence) for sentence in sentences)
    found = read_conll("a", io.StringIO(text), None)
    assert [list(zip(record.text, record.label, strict=True)) for record in found] == sentences


@given(st.lists(st.tuples(st.text('a" 1\t'), st.sampled_from(["Other", "A-B(e1,e2)", None]))))
def test_semeval_round_trips(rows):
    text = "".join(
        f'{at}\t"{text}"\n' + (f"{label}\nComment: x\n\n" if label else "") for at, (text, label) in enumerate(rows)
    )
    assert [(record.text, record.label) for record in read_semeval("a", io.StringIO(text))] == rows


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Don\u2019t buy it... it's $3.50!", "Do n't buy it ... it 's $ 3.50 !"),
        ("it does n't , it 's", "it does n't , it 's"),
        ("a <e1>cat</e1>'s (<e2>toy</e2>)", "a <e1> cat </e1> 's ( <e2> toy </e2> )"),
        ("cafe\u0301 很好 👍🏽", "café 很 好 👍🏽"),
    ],
)
def test_sentence_tokens(text, tokens):
    assert sentence_tokens(text) == tokens.split()


@given(st.text("aN't.-1 <>e/é好\n"))
def test_tokens_lose_nothing_but_spaces(text):
    assert "".join(sentence_tokens(text)) == "".join(text.split())


@pytest.mark.parametrize(
    ("files", "settings", "message"),
    [
        ({"a.csv": "a,b,c\n1,2,3\n"}, {}, r"columns of text: a, b, c\. Name one in data.text_column"),
        ({"a.csv": "text,b,c\n1,2,3\n"}, {}, r"columns of label: b, c\. Name one in data.label_column"),
        ({"a.csv": "text,stars\nx,1\n"}, {"label_column": "star"}, "Did you mean stars"),
        ({"a.csv": "text,label\nx,Yes\ny,yes \n"}, {}, "at least two classes"),
        ({"a.csv": "text,label\n"}, {}, "no text with a label"),
        ({"a.csv": "text,label\n" + "".join(f"x,{n}\n" for n in range(30))}, {}, "a label of its own"),
        ({"a.jsonl": '{"text": "x", "label": ["a", "b"]}'}, {}, "line 1 has several labels"),
        ({"a.csv": "text,label\nx,a\ny,b\nz,\"['a', 'b']\"\n"}, {}, "line 4 has several labels"),
        ({"a.csv": "text,label\nx,a\ny,B\nz,a|b\n"}, {}, r"line 4 has several labels \(a\|b\)"),
        ({"a.jsonl": '{"text": ' + "[" * 10**5}, {}, "line 1: not a JSON object"),
        ({"a.xlsx": as_workbook(A=[["text"]], B=[["text"]])}, {}, r"sheets A, B: name one in data\.sheet"),
        ({"a.xlsx": as_workbook(Data=[["text"]])}, {"sheet": "data"}, "Did you mean Data"),
        ({"a.xlsx": as_workbook(A=[[], ["text", "label"], ["x", "[1, 2]"]])}, {}, "a.xlsx, row 3 has several"),
        ({"a.xlsx": "text,label"}, {}, "Can't read a.xlsx"),
        ({"a.txt": "just text\nand more of it\n"}, {}, "has no labels"),
        ({"a.conllu": CONLLU}, {}, "bilstm/tag"),
        ({"a.conll": "a O\nb c O\n"}, {"task": "tag"}, "line 2: expected 2 columns"),
        ({"a.csv": "words,tags\na b,O\n"}, {"task": "tag"}, "line 2 has 2 tokens and 1 tags"),
        ({"a.csv": "text,label\n<e1>a</e1> b,x\n"}, {"task": "relations"}, "line 2 must mark two entities"),
        (CLASS_FOLDERS | {"urls.txt": "x"}, {}, "urls.txt lies in no class's folder"),
        ({"data.csv": "", "test.csv": ""}, {}, "data.csv lies beside the splits"),
        ({"train.csv": "", "test.csv": "", "extra.csv": ""}, {}, "extra.csv lies beside the splits"),
        ({"train.csv": as_csv(["text", "label"]), "test.csv": "text,label\nx,y\n"}, {}, "None of the test labels"),
    ],
)
def test_bad_data_is_named(files, settings, message, tmp_path):
    data = LabelledDataModule(write(tmp_path / "data", files), **settings)
    with pytest.raises(DataError, match=message):
        _ = data.notices


def test_all_that_befalls_the_data_is_reported(tmp_path):
    train = "text,label\na b c d,Yes\na,yes \nb,Yes\nc,no\n,no\nd,\n,\n"
    data = LabelledDataModule(
        write(tmp_path / "data", {"train.csv": train, "test.csv": "text,label\nA,YES\nz,maybe\n"}), max_length=3
    )
    assert (data.shape["classes"], data.shape["class_counts"]) == (["no", "Yes"], [1, 3])
    assert data.summary().counts == {"skipped": 2, "truncated": 1}
    assert data.summary().skipped == {"train.csv, line 6": "it has no text", "train.csv, line 7": "it has no label"}
    for notice in ("1 of 4 train texts are truncated", "test labels maybe", "1 of the test texts are also training"):
        assert notice in "\n".join(data.notices)


def test_truncation_spares_the_entities(tmp_path):
    path = write(tmp_path, {"a.csv": "text,label\na b c <e1>d</e1> <e2>e</e2> f,x\n<e1>a</e1> b c d <e2>e</e2> f,y\n"})
    found = [" ".join(tokens) for tokens, _ in examples(path, task="relations", max_length=7)]
    assert found == ["<e1> a </e1> b c d <e2> e </e2>", "c <e1> d </e1> <e2> e </e2>"]


def test_spellings_of_a_class_are_one_in_training_and_in_test_data(tmp_path):
    train = (
        'text,label\na,very good\nb,Very\u00a0 good\nc,very good\nh,very good.\nd,1.0\ne,1.0\nf,1\ng,"Food, drink"\n'
    )
    test = "text,label\nx,1\ny,\uff36ERY GOOD\u200b\n"
    data = LabelledDataModule(write(tmp_path / "data", {"train.csv": train, "test.csv": test}), holdout=0)
    assert (data.shape["classes"], data.shape["class_counts"]) == (["1.0", "Food, drink", "very good"], [3, 1, 4])
    assert [label for _, label in data.benchmarks["test"]] == ["1.0", "very good"]


def test_an_archive_writes_nothing(tmp_path):
    files = {"../../escaped/a.txt": b"x", "/tmp/escaped/b.txt": b"y"} | CLASS_FOLDERS
    for name, content in {"a.zip": as_zip(files), "a.tgz": as_tar(files)}.items():
        assert LabelledDataModule(write(tmp_path / "deep" / "data", {name: content}), holdout=0).count
    assert not list(tmp_path.parent.glob("**/escaped"))


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "pos/a.txt"])
def test_a_row_past_the_limit_is_refused_before_it_is_read_whole(name, tmp_path, monkeypatch):
    for module in ("errors", "text.files"):
        monkeypatch.setattr(f"data_modules.{module}.LONGEST_ROW", 100)
    write(tmp_path / "data", {name: "\n" + "x" * 200})
    with pytest.raises(DataError, match="line 2 has over 100 characters"):
        LabelledDataModule(tmp_path / "data").prepare_data()


def test_an_archive_names_what_it_passes_over(tmp_path):
    path = write(tmp_path, {"a.zip": as_zip({"a.csv": as_csv(["text", "label"]), "more.json": "[]"})})
    assert "such as more.json" in "\n".join(LabelledDataModule(path).overview)
