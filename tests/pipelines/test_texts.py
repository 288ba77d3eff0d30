import csv
import json
import subprocess
import sys

import pytest
import torch

import pipelines
from data_modules.errors import DataError
from pipelines import UsageError
from pipelines.models.bilstm import explanations
from pipelines.models.prediction import write_predictions
from pipelines.tracking import checkpoints
from pipelines.tracking.run import Run
from tests.helpers.data import write_relations, write_reviews, write_tags
from tests.helpers.processes import TERCET
from tests.helpers.runs import curves
from tests.helpers.training import tiny, tiny_word2vec

QUICK = ["model.lr=0.02", "trainer.max_steps=100"]


@pytest.fixture
def run(tmp_path):
    return pipelines.train(*tiny("bilstm", tmp_path, *QUICK)).run_id


def test_a_run_is_scored_and_shown_and_evaluates_alike_without_its_training_data(tmp_path, home):
    test = write_reviews(tmp_path / "other.csv", 19, seed=1)
    test.write_text(test.read_text() + "=superb <b>,bad\n")
    result = pipelines.train(*tiny("bilstm", tmp_path, *QUICK, f"data.test={test}"))
    assert result.data == {"train": 360, "val": 40, "test": 20}
    assert (result.metrics["test/accuracy"], result.metrics["test/class/bad/recall"]) == pytest.approx((0.95, 10 / 11))
    assert [step for step, _ in curves(result.run_id)["test/f1"]] == [100]

    artifacts = Run(home / result.run_id).artifacts
    (mistake,) = csv.DictReader((artifacts / "mistakes.csv").read_text().splitlines())
    assert (mistake["true"], mistake["predicted"], mistake["text"]) == ("bad", "good", "'= superb < b >")
    assert "should be bad" in (artifacts / "attention.html").read_text()
    assert (artifacts / "confusion.png").exists()

    (tmp_path / "reviews.csv").unlink()
    assert pipelines.evaluate(result.run_id).items() <= result.metrics.items()
    assert pipelines.evaluate(result.run_id, f"data.test={write_reviews(tmp_path / 'c.csv', 9)}")["test/accuracy"] == 1
    assert pipelines.runs()[0]["metrics"]["test/accuracy"] == result.metrics["test/accuracy"]


def test_validation_alone_stops_the_run_and_chooses_its_weights(tmp_path, home):
    """The validation labels are wrong, so the model is best before it has learnt."""
    val = write_reviews(tmp_path / "val.csv", 40, seed=1)
    val.write_text(val.read_text().replace(",good", ",x").replace(",bad", ",good").replace(",x", ",bad"))
    layers = tiny("bilstm", tmp_path, "model.lr=0.02", f"data.val={val}", f"data.test={tmp_path / 'reviews.csv'}")
    layers.append("model.linear=false")  # which has learnt before the first step
    result = pipelines.train(*layers, "trainer.max_steps=1000", "trainer.eval_every=2", "model.patience=1")
    best_step, best = max(curves(result.run_id)["val/f1"], key=lambda point: point[1])
    assert (result.status, result.metrics["best_val/f1"]) == ("FINISHED", best)
    assert result.steps == result.metrics["best_val/step"] + 50 < 100
    assert result.metrics["test/accuracy"] < 0.8
    short = pipelines.train(*layers, f"trainer.max_steps={result.steps - 50}")
    torch.testing.assert_close(
        pipelines.load(result.run_id).kept.state_dict(), pipelines.load(short.run_id).averaged.state_dict()
    )
    assert best_step <= short.steps

    run = Run(home / result.run_id)  # as if it had died after its last checkpoint
    run.set_status("KILLED")
    assert pipelines.resume(run.id).weights_sha256 == result.weights_sha256
    assert checkpoints.read(run.checkpoint)["global_step"] == result.steps


def test_two_ranks_score_each_example_once_and_step_as_one_rank_does(tmp_path):
    still = [f"model.{part}_dropout=0" for part in ("word", "input", "state", "output")]
    test = write_reviews(tmp_path / "test.csv", 1501, seed=1)  # several batches
    layers = tiny("bilstm", tmp_path, *still, "data.batch_size=9", f"data.test={test}")
    one, two = pipelines.train(*layers), pipelines.train(*layers, "trainer.devices=2")
    assert pipelines.evaluate(two.run_id).items() <= two.metrics.items()
    assert two.metrics["test/loss"] == pytest.approx(one.metrics["test/loss"], rel=1e-4)


def test_predict_keeps_the_order_and_the_other_columns(run, tmp_path):
    (given := tmp_path / "new.csv").write_text('id;Text;label\n007;w1 w2 w3 superb;?\n=1+1;;\n-3;"awful\nw1";x\n')
    rows = list(pipelines.predict(run, given))
    assert [(row["id"], row["input_label"]) for row in rows] == [("007", "?"), ("=1+1", ""), ("-3", "x")]
    assert (rows[0]["label"], rows[2]["label"], rows[2]["Text"]) == ("good", "bad", "awful\nw1")
    assert all(sum(row["probabilities"].values()) == pytest.approx(1, abs=1e-5) for row in rows)

    write_predictions(run, given, out=str(tmp_path / "out.csv"), form=None)
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        written = list(csv.DictReader(file))
    assert [row["id"] for row in written] == ["007", "'=1+1", "-3"]
    assert float(written[0]["probabilities.good"]) == rows[0]["probabilities"]["good"]
    with pytest.raises(UsageError, match="is the input"):
        write_predictions(run, given, out=str(given), form=None)

    given.write_text("no header here\nsuperb\n")
    with pytest.raises(DataError, match="seems to have no header"):
        list(pipelines.predict(run, given))
    (given := tmp_path / "lines.txt").write_text("superb\n\nawful, w1\n")
    assert [row["text"] for row in pipelines.predict(run, given)] == ["superb", "", "awful, w1"]
    assert [row["label"] for row in pipelines.predict(run, ["w1 awful", ["superb"]])] == ["bad", "good"]


@pytest.mark.parametrize("header", ["", "id,text\n"])
def test_predict_answers_a_pipe_before_it_closes(header, run):
    with subprocess.Popen(
        [*TERCET, "predict", run, "-"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        for text, label in ((header + "1,superb", "good"), ("2,awful", "bad")):
            print(text, file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["label"] == label
        assert (process.communicate()[0], process.returncode) == ("", 0)


def test_explain_keeps_text_as_text(run, tmp_path, capsys):
    found = pipelines.explain(run, "w1 superb \x1b[2J <script>", tmp_path / "a.html")
    assert (found.labels, sum(found.attention[0])) == (["good"], pytest.approx(1))
    found.show()
    assert "\x1b" not in capsys.readouterr().out
    found.tokens[0] = found.labels[0] = "<script>"
    assert "<script" not in (tmp_path / "a.html").read_text() + explanations.page("<script>", [found])


def test_tags_and_relations(tmp_path):
    small = [*QUICK, "model.hidden=16", "trainer.accelerator=cpu"]
    tagger = pipelines.train("bilstm/tag", f"data.train={write_tags(tmp_path / 'a.conll')}", *small)
    assert tagger.metrics["best_val/span_f1"] == tagger.metrics["best_val/f1"] == 1
    found = list(pipelines.predict(tagger.run_id, ["so Abcdef Hgfedc abcabc", ""]))
    assert [row["tags"] for row in found] == [["O", "B-PER", "I-PER", "O"], []]
    assert all(row["tags"] == row["input_tags"] for row in pipelines.predict(tagger.run_id, tmp_path / "a.conll"))
    (tmp_path / "plain.txt").write_text("so Abc Def\n\n")
    assert [row["tokens"] for row in pipelines.predict(tagger.run_id, tmp_path / "plain.txt")] == [
        ["so", "Abc", "Def"],
        [],
    ]
    assert len(pipelines.explain(tagger.run_id, "so Abc Def").attention) == 3

    relations = pipelines.train("bilstm/relations", f"data.train={write_relations(tmp_path / 'b.txt')}", *small)
    assert relations.metrics["best_val/semeval_f1"] == relations.metrics["best_val/class/Cause-Effect_e1_e2/f1"] == 1
    assert all(row["label"] == row["input_label"] for row in pipelines.predict(relations.run_id, tmp_path / "b.txt"))
    with pytest.raises(DataError, match="must mark two entities"):
        pipelines.explain(relations.run_id, "no entities")


def test_vectors_come_from_a_run_or_a_file_and_are_pinned(tmp_path):
    words = pipelines.train(*tiny_word2vec(tmp_path), "trainer.max_steps=2", "name=words").run_id
    pipelines.export(words, file := tmp_path / "vectors.txt")
    from_run, from_file = (pipelines.train(*tiny("bilstm", tmp_path, f"model.vectors={v}")) for v in ("words", file))
    assert from_run.weights_sha256 == from_file.weights_sha256
    assert {run.record.config["model"].get("vectors") for run in Run.all()} == {None, words, str(file)}

    file.write_text("a0 1 2 3\n")
    with pytest.raises(UsageError, match="have changed since"):
        pipelines.resume(from_file.run_id, "trainer.max_steps=30")
    file.unlink()
    assert pipelines.load(from_file.run_id).pretrained.shape == (40, 8)
    for wrong, message in (("wordz", "Did you mean words"), (from_run.run_id, "must be a finished word2vec run")):
        with pytest.raises(UsageError, match=message):
            pipelines.train(*tiny("bilstm", tmp_path, f"model.vectors={wrong}"))
    with pytest.raises(UsageError, match="no BiLSTM run"):
        pipelines.predict(words, ["x"])


def test_predict_equals_the_module_and_needs_no_lightning(run):
    (row,), model = pipelines.predict(run, ["w1 superb w2"]), pipelines.load(run)
    assert list(row["probabilities"].values()) == pytest.approx(
        next(model.predict([["w1", "superb", "w2"]]))[0][0], abs=1e-6
    )
    assert len(list(pipelines.predict(run, [None, float("nan"), ""]))) == 3
    script = f"import sys, pipelines; list(pipelines.predict({run!r}, ['a'])); sys.exit('lightning' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
