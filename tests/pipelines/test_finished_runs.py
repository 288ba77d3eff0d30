"""A finished run never changes, and each score belongs to its weights and its data."""

import json
import shutil

import mlflow
import pandas as pd
import pytest
import torch

import pipelines
from pipelines import UsageError
from pipelines.tracking import catalog, checkpoints, evaluations
from pipelines.tracking.run import Run
from pipelines.tracking.store import Store
from pipelines.training import mlflow_model
from tests.helpers.data import reviews, write_dinov2, write_reviews
from tests.helpers.processes import tercet
from tests.helpers.runs import contents, curves, tags
from tests.helpers.training import MODELS, tiny

every_model = pytest.mark.parametrize("kind", MODELS)


def all_weights(run_id):
    """With the best ones, which `weights_sha256` leaves out."""
    return checkpoints.weights_sha256(pipelines.load(run_id).state_dict())


def scores(result):
    return {name: value for name, value in result.metrics.items() if "second" not in name}


def write_opposite_reviews(path):
    rows = (f"{text},{'good' if label == 'bad' else 'bad'}\n" for text, label in reviews(50, seed=1))
    path.write_text("text,label\n" + "".join(rows))
    return path


@every_model
@pytest.mark.parametrize("steps", [1, 17, 20])
def test_extending_makes_a_new_run_with_the_unbroken_runs_weights(kind, steps, tmp_path):
    layers = tiny(kind, tmp_path, "trainer.log_every=1", "trainer.eval_every=10", "name=mine")
    unbroken = pipelines.train(*layers, "trainer.max_steps=35")
    first = pipelines.train(*layers, f"trainer.max_steps={steps}")
    folder = catalog.find(first.run_id).folder
    before = contents(folder / "artifacts"), contents(folder / "checkpoints"), curves(first.run_id)

    longer = pipelines.resume("mine", "trainer.max_steps=35")
    assert (catalog.find("mine").id, longer.steps) == (longer.run_id, 35)
    assert (all_weights(longer.run_id), scores(longer)) == (all_weights(unbroken.run_id), scores(unbroken))
    assert "tercet.inexact" not in tags(longer.run_id)
    assert tags(longer.run_id)["tercet.extends"] == first.run_id != longer.run_id
    assert f"tercet.extended_by.{longer.run_id}" in tags(first.run_id)
    for name, curve in curves(unbroken.run_id).items():
        extended = curves(longer.run_id)[name]
        assert [point for point in extended if point[0] != steps or point in curve] == curve

    assert pipelines.resume(first.run_id) == first
    assert (contents(folder / "artifacts"), contents(folder / "checkpoints"), curves(first.run_id)) == before


@pytest.mark.slow
@every_model
def test_an_extension_on_other_devices_is_tagged(kind, tmp_path):
    first = pipelines.train(*tiny(kind, tmp_path, "trainer.log_every=10"))
    longer = pipelines.resume(first.run_id, "trainer.max_steps=40", "trainer.devices=2", "name=longer")
    assert tags(longer.run_id).get("tercet.inexact") == (None if kind == "word2vec" else "hardware: ranks 1 -> 2")
    trained = [curve for name, curve in curves(longer.run_id).items() if name.startswith("train/")]
    assert {tuple(step for step, _ in curve) for curve in trained} == {(10, 20, 30, 40)}
    model = pipelines.load("longer")
    model.load_state_dict(checkpoints.read(catalog.find("longer").checkpoint)["state_dict"])
    assert checkpoints.weights_sha256(model.last_weights()) == longer.weights_sha256


def test_a_registered_model_and_a_run_on_its_vectors_outlive_an_extension(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", Store.current().uri)
    pipelines.train(*tiny("word2vec", tmp_path, "name=words"))
    labels = pipelines.train(*tiny("bilstm", tmp_path, "model.vectors=words", "trainer.max_steps=2"))
    mlflow.register_model(labels.model_uri, "reviews")

    def answer():
        return mlflow.pyfunc.load_model("models:/reviews/1").predict(pd.DataFrame({"text": ["superb"]})).to_dict()

    before = answer()
    pipelines.resume("words", "trainer.max_steps=40")
    pipelines.resume(labels.run_id, "trainer.max_steps=60")
    assert answer() == before
    assert pipelines.reproduce(labels.run_id).identical


@pytest.mark.parametrize(("override", "patience"), [("trainer.max_steps=150", 0), ("model.patience=3", 3)])
def test_a_run_that_stopped_early_can_be_extended(override, patience, tmp_path):
    layers = tiny("bilstm", tmp_path, "trainer.max_steps=400", "model.lr=1e-12", "trainer.eval_every=15")
    first = pipelines.train(*layers, "model.patience=1")
    longer = pipelines.resume(first.run_id, override)
    unbroken = pipelines.train(*layers, override, f"model.patience={patience}")
    assert first.steps < longer.steps == unbroken.steps
    assert all_weights(longer.run_id) == all_weights(unbroken.run_id)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["data.test={other}"], "For another score: tercet evaluate"),
        (["data.train={other}"], "is other data"),
        (["data.val={other}"], "is other data"),
        (["data.train={other}", "trainer.max_steps=30"], "is other data"),
        (["trainer.max_steps=10"], "only a higher limit"),
        (["model.patience=1"], "only a higher one"),
        (["name=other"], "name can't change"),
    ],
)
def test_what_resume_refuses_of_a_finished_run_leaves_nothing_behind(overrides, message, tmp_path, home):
    run = catalog.find(pipelines.train(*tiny("bilstm", tmp_path)).run_id)
    other = write_reviews(tmp_path / "other.csv", seed=1)
    before = contents(run.folder)
    with pytest.raises(UsageError, match=message):
        pipelines.resume(run.id, *(each.format(other=other) for each in overrides))
    assert (contents(run.folder), len(Run.all())) == (before, 1)


def test_an_extension_inherits_no_score(tmp_path):
    test = write_reviews(tmp_path / "test.csv", 50, seed=1)
    first = pipelines.train(*tiny("bilstm", tmp_path, "trainer.max_steps=2", "model.lr=0.02", "model.linear=false"))
    early = pipelines.evaluate(first.run_id, f"data.test={test}")["test/accuracy"]
    longer = pipelines.resume(first.run_id, "trainer.max_steps=100")
    assert "test/accuracy" not in longer.metrics | curves(longer.run_id)
    assert early < pipelines.evaluate(longer.run_id, f"data.test={test}")["test/accuracy"] == 1
    groups = pipelines.compare(first.run_id, longer.run_id).groups
    assert [group.metrics["test/accuracy"].mean for group in groups] == [1, early]


def test_each_evaluation_is_kept_with_its_data_and_reaches_compare(tmp_path):
    result = pipelines.train(*tiny("bilstm", tmp_path, "trainer.max_steps=100", "model.lr=0.02"))
    test = write_reviews(tmp_path / "test.csv", 50, seed=1)
    pipelines.evaluate(result.run_id, f"data.test={test}")
    pipelines.evaluate(result.run_id, f"data.test={shutil.copy(test, tmp_path / 'copy.csv')}")
    pipelines.evaluate(result.run_id, f"data.test={write_opposite_reviews(test)}")  # other content under one name
    pipelines.evaluate(result.run_id)

    run = catalog.find(result.run_id)
    wrong, right = sorted(evaluations.of(run), key=lambda each: each.metrics["test/accuracy"])
    assert (right.data, right.weights_sha256, run.result()) == (str(test), result.weights_sha256, result)
    expected = {f"on/{right.label}/test/accuracy": 1, f"on/{wrong.label}/test/accuracy": 0}
    assert expected.items() <= pipelines.runs()[0]["metrics"].items()
    comparison = pipelines.compare(run.id)
    assert {name: comparison.groups[0].metrics[name].mean for name in expected} == expected
    assert f"Evaluated on {wrong.label}: {test}" in comparison.as_table()


def test_a_run_that_dies_after_its_test_and_resumes_with_another_has_only_that_ones_score(tmp_path, monkeypatch):
    test = write_reviews(tmp_path / "test.csv", 50, seed=1)
    layers = tiny("bilstm", tmp_path, "trainer.max_steps=100", "model.lr=0.02", f"data.test={test}", "name=mine")
    with monkeypatch.context() as patch:
        patch.setattr(mlflow_model, "log_model", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            pipelines.train(*layers)
    resumed = pipelines.resume("mine", f"data.test={write_opposite_reviews(tmp_path / 'opposite.csv')}")
    assert (resumed.metrics["test/accuracy"], curves(resumed.run_id)["test/accuracy"]) == (0, [(100, 0)])


def test_a_run_that_dies_as_it_finishes_has_finished(tmp_path):
    result = pipelines.train(*tiny("gan", tmp_path))
    catalog.find(result.run_id).update(status="RUNNING")
    assert pipelines.resume(result.run_id, "trainer.max_steps=30").run_id != result.run_id
    assert catalog.find(result.run_id).result() == result


def test_a_sweep_over_feature_networks_scores_with_each(tmp_path):
    for name in ("a", "b"):
        network = write_dinov2(tmp_path / name)
        with torch.no_grad():
            network.layernorm.weight.mul_(1 + (name == "b"))
        network.save_pretrained(tmp_path / name)
    preset, *settings = tiny("gan", tmp_path, "model.features=dinov2", "trainer.max_steps=1")
    stage = {"preset": preset, "sweep": {"model.features_folder": [str(tmp_path / name) for name in "ab"]}}
    stage |= dict(setting.split("=", 1) for setting in settings)
    (tmp_path / "sweep.yaml").write_text(json.dumps({"stages": {"gan": stage}}))
    a, b = pipelines.run_pipeline(str(tmp_path / "sweep.yaml")).runs
    assert b.metrics["eval/fd_dinov2"] == pytest.approx(4 * a.metrics["eval/fd_dinov2"], rel=1e-3)


@pytest.mark.slow
def test_the_command_line_says_that_an_extension_is_a_new_run(tmp_path):
    first = pipelines.train(*tiny("gan", tmp_path))
    assert f"It extends run {first.run_id}" in tercet("resume", first.run_id, "trainer.max_steps=21").stdout
