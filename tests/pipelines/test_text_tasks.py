"""Several labels, numbers, pairs and entities, from training to a file that predicts without PyTorch."""

import re
import subprocess
import sys

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest

import pipelines
from data_modules.text import vector_files
from pipelines import UsageError
from pipelines.tracking import catalog, checkpoints
from tests.helpers.data import reviews, write_for
from tests.helpers.processes import ROOT
from tests.helpers.runs import stopped_run
from tests.helpers.training import tiny

SMALL = ["model.hidden=16", "model.dim=16", "model.lr=0.01", "trainer.max_steps=100", "trainer.threads=1"]


def trained(task, folder, *overrides):
    preset = ["bilstm/classify", "data.text_column=question", "data.pair_column=answer"]
    layers = preset if task == "pairs" else [f"bilstm/{task}"]
    return pipelines.train(*layers, f"data.train={write_for(task, folder)}", *SMALL, *overrides)


def served(run_id, **columns):
    model = mlflow.pyfunc.load_model(catalog.find(run_id).artifacts / "model")
    return model.predict(pd.DataFrame(columns)).to_dict("records")


def test_several_labels(tmp_path):
    result = trained("multilabel", tmp_path)
    assert min(result.metrics["best_val/micro_f1"], result.metrics["best_val/tfidf_f1"]) > 0.9
    texts = ["w1 w2 superb chea warm", "w3 w4 awful w5"]
    rows = list(pipelines.predict(result.run_id, texts))
    assert [sorted(row["labels"]) for row in rows] == [["cheap", "warm food"], []]
    assert served(result.run_id, text=texts) == rows


def test_a_number(tmp_path):
    result = trained("regress", tmp_path)
    assert result.metrics["best_val/rmse"] < 20
    texts = ["w1 w7 superb w2 w9", "w3 w8 awful w5 w1"]
    rows = list(pipelines.predict(result.run_id, texts))
    assert [row["value"] for row in rows] == pytest.approx([1002, 802], abs=40)
    assert served(result.run_id, text=texts) == rows


def test_pairs(tmp_path):
    run_id = trained("pairs", tmp_path).run_id
    rows = pipelines.predict(run_id, [("is it hgfedcba", "it is hgfedcba"), ("is it hgfedcba", "it is abcdefgh")])
    assert [row["label"] for row in rows] == ["yes", "no"]
    assert served(run_id, text=["is it hgfedcba"], text_pair=["it is hgfedcba"])[0]["label"] == "yes"


def test_entities_have_their_places_in_the_text_as_given(tmp_path):
    run_id = trained("tag", tmp_path).run_id
    text = "  so\tso  Abcdef\u00a0Hgfedc   aabbcc"
    (entity,) = pipelines.predictor(run_id)(text)["entities"]
    assert (entity["type"], entity["text"]) == ("PER", "Abcdef\u00a0Hgfedc")
    assert text[entity["start"] : entity["end"]] == entity["text"]
    assert 0.5 < entity["confidence"] <= 1
    assert list(served(run_id, text=[text])[0]["entities"]) == [entity]


def test_raw_text_is_split_as_the_training_data_was(tmp_path):
    sentence = "En\tO\nEE.UU.\tB-LOC\ny\tO\nCastilla-La\tB-LOC\nMancha\tI-LOC\n,\tO\nn{}\tO\n.\tO\n\n"
    (tmp_path / "es.txt").write_text("".join(map(sentence.format, range(40))))
    run_id = pipelines.train("bilstm/tag", f"data.train={tmp_path / 'es.txt'}", *SMALL, "trainer.max_steps=2").run_id
    tokens = pipelines.predictor(run_id)("En EE.UU., y Castilla-La Mancha.")["tokens"]
    assert tokens == ["En", "EE.UU.", ",", "y", "Castilla-La", "Mancha", "."]


@pytest.mark.parametrize("task", ["classify", "multilabel", "regress", "pairs", "relations", "tag"])
def test_an_exported_file_answers_as_the_run_does(task, tmp_path):
    pytest.importorskip("onnxruntime")
    run_id = trained(task, tmp_path, "trainer.max_steps=10").run_id
    pipelines.export(run_id, tmp_path / "x.onnx")
    texts = [
        "A <e1>n1</e1> causes <e2>Abc</e2>",
        "so <e1>superb</e1> w1 <e2>w2</e2> late, and unheard-of " + "w3 " * 30,
    ]
    texts = [(text, "it is w1") for text in texts] if task == "pairs" else texts
    for count in (1, 2):
        ours, exported = (
            pd.json_normalize(pipelines.predictor(model).predict(texts[:count])).drop(
                columns="entities", errors="ignore"
            )
            for model in (run_id, tmp_path / "x.onnx")
        )
        pd.testing.assert_frame_equal(ours, exported, atol=1e-4)


def test_the_manuals_example_predicts_without_pytorch(tmp_path):
    pytest.importorskip("onnxruntime")
    pipelines.export(trained("classify", tmp_path).run_id, tmp_path / "reviews.onnx")
    (example,) = re.findall(r"(?s)```python\n([^`]*reviews\.onnx.*?)```", (ROOT / "docs" / "bilstm.md").read_text())
    script = f"import sys; sys.path.insert(0, {str(ROOT)!r}); sys.modules['torch'] = None\n{example}"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.startswith("{'label': 'good'")
    (tmp_path / "reviews.onnx").write_bytes(b"damaged")
    with pytest.raises(UsageError, match="is damaged"):
        pipelines.predictor(tmp_path / "reviews.onnx")


def test_an_update_learns_new_words_and_classes_and_keeps_the_old(tmp_path, monkeypatch):
    first = trained("classify", tmp_path)
    rows = [(text.replace("awful", "soso"), label.replace("bad", "middling")) for text, label in reviews(200, seed=1)]
    pd.DataFrame(rows, columns=["text", "label"]).to_csv(tmp_path / "more.csv", index=False)
    layers = ["bilstm/classify", f"data.train={tmp_path / 'more.csv'}", *SMALL, f"init={first.run_id}"]
    update = pipelines.train(*layers)
    answers = pipelines.predict(update.run_id, [f"w1 w2 {word} w3" for word in ("awful", "soso", "superb")])
    assert [row["label"] for row in answers] == ["bad", "middling", "good"]
    assert pipelines.resume(stopped_run(monkeypatch, layers, 30).id).weights_sha256 == update.weights_sha256


@pytest.mark.parametrize(("earlier", "kept"), [("affixes", "affixes"), ("auto", "convolution")])
def test_an_updated_tagger_reads_spellings_as_the_earlier_one_did(earlier, kept, tmp_path, monkeypatch):
    first = trained("tag", tmp_path, f"model.characters={earlier}", "trainer.max_steps=5")
    data = f"data.train={write_for('tag', tmp_path)}"
    layers = ["bilstm/tag", data, *SMALL, "trainer.max_steps=6", f"init={first.run_id}"]
    update = pipelines.train(*layers)
    assert pipelines.load(update.run_id).settings.characters == kept
    assert pipelines.resume(stopped_run(monkeypatch, layers, 3).id).weights_sha256 == update.weights_sha256


def test_weights_and_pretrained_vectors_are_stored_once(tmp_path, monkeypatch):
    words = [f"w{number}" for number in range(20_000)]
    with (tmp_path / "vectors.bin").open("wb") as file:
        vector_files.write(file, words, np.random.default_rng(0).normal(size=(20_000, 100)), binary=True)
    layers = tiny("bilstm", tmp_path, f"model.vectors={tmp_path / 'vectors.bin'}", "trainer.checkpoint_every=5")
    run = stopped_run(monkeypatch, layers, 12)
    assert pipelines.resume(run.id).weights_sha256 == pipelines.train(*layers).weights_sha256
    sizes = {path.stat().st_ino: path.stat().st_size for path in run.folder.rglob("*.ckpt")}
    assert 8e6 < sum(sizes.values()) < 12e6
    state = checkpoints.read(checkpoints.weights_file(run))["state_dict"]
    assert len({state[f"{copy}.words"].data_ptr() for copy in ("network", "averaged", "kept")}) == 1
