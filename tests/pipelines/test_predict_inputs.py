"""`predict` reads what training reads, and Python's tables."""

import json
import os
import subprocess
import threading

import datasets
import mlflow.pyfunc
import pandas as pd
import pyarrow as pa
import pytest

import pipelines
from data_modules.errors import DataError
from pipelines import UsageError
from pipelines.tracking import catalog
from tests.helpers.data import reviews, write_tags
from tests.helpers.processes import TERCET
from tests.helpers.training import tiny

QUICK = ["model.lr=0.02", "trainer.max_steps=100"]
SMALL = ["model.hidden=16", "trainer.accelerator=cpu"]


def test_tables_from_python_and_a_named_pipe(tmp_path):
    run = pipelines.train(*tiny("bilstm", tmp_path, *QUICK)).run_id
    frame = pd.DataFrame({"id": [7, 8, 9], "Review": ["w1 superb", None, "awful w2"]}, index=[5, 5, 1])
    rows = [{"id": 7, "Review": "w1 superb"}, {"id": 8, "Review": None}, {"id": 9, "Review": "awful w2"}]
    for table in (
        frame,
        frame.convert_dtypes(),
        datasets.Dataset.from_list(rows),
        datasets.Dataset.from_list(rows).with_format("pandas"),
        pa.Table.from_pylist(rows),
        iter(rows),
    ):
        found = list(pipelines.predict(run, table))
        assert [{key: row[key] for key in ("id", "Review")} for row in found] == rows
        assert [row["label"] for row in found[::2]] == ["good", "bad"]
    assert [row["label"] for row in pipelines.predict(run, frame.convert_dtypes()["Review"])][::2] == ["good", "bad"]
    assert not list(pipelines.predict(run, frame[:0]))

    for unnamed in (pd.DataFrame([["superb", "awful"]]), [("superb", "awful")], pd.DataFrame([["superb"]])):
        assert (
            next(pipelines.predict(run, unnamed))["probabilities"]
            == next(pipelines.predict(run, ["superb"]))["probabilities"]
        )
    assert next(pipelines.predict(run, pd.DataFrame([[7, "awful", "superb"]]), "data.text_column=2"))["label"] == "bad"
    two = pd.DataFrame({"left": ["superb"], "right": ["awful"]})
    assert next(pipelines.predict(run, two, "data.text_column=2"))["label"] == "bad"
    with pytest.raises(DataError, match=r"data\.text_column"):
        list(pipelines.predict(run, two))
    with pytest.raises(UsageError, match="mapping"):
        pipelines.predict(run, {"test": rows})
    with pytest.raises(DataError, match=r"data\.sheet is for workbooks"):
        list(pipelines.predict(run, tmp_path / "reviews.csv", "data.sheet=A"))

    os.mkfifo(pipe := tmp_path / "new.csv")
    threading.Thread(target=pipe.write_text, args=['"a, b",superb\nc,awful\n']).start()
    found = pipelines.predict(run, pipe, "data.text_column=2", "data.header=false")
    assert [(row["1"], row["label"]) for row in found] == [("a, b", "good"), ("c", "bad")]


def test_a_conll_file_of_any_name(tmp_path):
    path = tmp_path / "eng.testb"
    path.write_text(write_tags(tmp_path / "a.conll").read_text().replace("\t", " "))
    result = pipelines.train("bilstm/tag", f"data.train={path}", *QUICK, *SMALL)
    rows = list(pipelines.predict(result.run_id, path))
    assert len(rows) == sum(result.data.values())
    assert all(row["tags"] == row["input_tags"] for row in rows)
    piped = subprocess.check_output([*TERCET, "predict", result.run_id, "-"], input=path.read_bytes())
    assert list(map(json.loads, piped.splitlines())) == rows


def test_several_columns_are_predicted_and_served(tmp_path):
    frame = pd.DataFrame(reviews(200), columns=["title", "label"]).assign(body="w1 w2")
    frame.to_csv(path := tmp_path / "two.csv", index=False)
    run = pipelines.train(*tiny("bilstm", tmp_path, *QUICK, f"data.train={path}", "data.text_column=title,body")).run_id
    new = pd.DataFrame({"title": ["superb", "awful"], "body": ["w1", "w1"]})
    rows = list(pipelines.predict(run, new))
    assert [row["label"] for row in rows] == ["good", "bad"]

    served = mlflow.pyfunc.load_model(str(catalog.find(run).artifacts / "model"))
    for given in (new, pd.DataFrame({"text": ["superb w1", "awful w1"]})):
        assert served.predict(given)["probabilities"][0] == pytest.approx(rows[0]["probabilities"], abs=1e-5)
    with pytest.raises(mlflow.MlflowException, match="lacks the column title"):
        served.predict(new[["body"]])


def test_a_model_splits_text_as_its_training_data_was_split(tmp_path):
    (path := tmp_path / "a.csv").write_text("text,label\n" + "我们 喜欢 咖啡 İzmir,a\n他们 讨厌 下雨 izmir,b\n" * 9)
    run = pipelines.train("bilstm/classify", f"data.train={path}", "trainer.max_steps=2", *SMALL).run_id
    assert pipelines.explain(run, "喜欢 咖啡").tokens == ["喜欢", "咖啡"]
    lexicon = pipelines.load(run).lexicon
    assert lexicon.row("İzmir") == lexicon.row("izmir") == lexicon.rows["izmir"]


def test_vectors_follow_the_encoding_and_name_a_broken_word(tmp_path, capsys):
    (path := tmp_path / "a.vec").write_bytes(b"w1 1 2\nw2 2 1\nna\xefve 3 1\n")
    layers = tiny("bilstm", tmp_path, f"model.vectors={path}")
    pipelines.prepare(*layers)
    assert "aren't utf-8: na\ufffdve" in capsys.readouterr().err
    pipelines.prepare(*layers, "data.encoding=cp1252")
    assert "cp1252, as in naïve" in capsys.readouterr().err
    pipelines.prepare(*layers, "data.encoding=cp1252", "data.vectors_encoding=cp1251")
    assert "cp1251, as in" in capsys.readouterr().err
    with pytest.raises(UsageError, match="there is none"):
        pipelines.prepare(*tiny("bilstm", tmp_path, "data.vectors_encoding=cp1251"))


@pytest.mark.parametrize("legacy", [False, True])
def test_a_numbered_file_is_not_tagged_by_its_numbers(legacy, tmp_path):
    layers = "bilstm/tag", f"data.train={write_tags(tmp_path / 'a.conll')}", f"data.legacy={legacy}"
    run = pipelines.train(*layers, *SMALL, "trainer.max_steps=1").run_id
    (numbered := tmp_path / "numbered.conll").write_text("1\tAda\tB-PER\n2\tsings\tO\n\n" * 3)
    with pytest.raises(DataError, match="count 1, 2, 3"):
        list(pipelines.predict(run, numbered))
    assert next(pipelines.predict(run, numbered, "data.text_column=2"))["tokens"] == ["Ada", "sings"]


def test_an_ensemble_needs_one_choice_of_columns(tmp_path):
    layers = tiny("bilstm", tmp_path, "trainer.max_steps=1")
    runs = ",".join(pipelines.train(*layers, f"data.text_column={column}").run_id for column in ("text", "null"))
    with pytest.raises(UsageError, match="read different columns"):
        pipelines.predict(runs, ["superb"])
    assert len(list(pipelines.predict(runs, tmp_path / "reviews.csv", "data.text_column=text"))) == 400


def test_a_pipeline_takes_a_dataframe(tmp_path):
    frame = pd.DataFrame(reviews(60), columns=["text", "label"])
    layers = {"data.train": frame, "data.folds": 2, "trainer.max_steps": 1}
    result = pipelines.run_pipeline("pipelines/folds", layers, *SMALL)
    assert [each.status for each in result.runs] == ["FINISHED"] * 2
    assert "data.train: home://data/" in (catalog.on_disk(result.run_id).artifacts / "pipeline.yaml").read_text()
