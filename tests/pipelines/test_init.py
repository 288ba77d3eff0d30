"""Starting from another run's weights, and naming a run by its folder."""

import json
import shutil

import numpy as np
import pytest
import torch

import pipelines
from pipelines import UsageError
from pipelines.tracking import catalog
from pipelines.tracking.store import Store
from tests.helpers.data import readings, reviews, write_reviews, write_topics
from tests.helpers.runs import stopped_run, tags
from tests.helpers.training import MODELS, tiny
from tests.own_code import CLASSIFIER, write_own_code

STILL = ["model.lr=1e-12", "trainer.max_steps=1"]


def test_a_gan_starts_with_both_players_and_no_stale_best(tmp_path):
    layers = tiny("gan", tmp_path, "trainer.eval_every=5")
    first = pipelines.train(*layers, "name=first")
    second = pipelines.train(*layers, *STILL, "init=first", "seed=5", "model.features=none")
    old, new = pipelines.load(first.run_id), pipelines.load(second.run_id)
    for name in ("generator", "discriminator"):
        torch.testing.assert_close(new.get_submodule(name).state_dict(), old.get_submodule(name).state_dict())
    assert (old.best_step > 0, new.best_step) == (True, 0)
    assert Store.current().client.get_run(second.run_id).data.tags["tercet.init"] == first.run_id
    assert catalog.find(second.run_id).record.config["init"] == first.run_id
    with pytest.raises(UsageError, match=r"Can't start from run .* It has model.width=4"):
        pipelines.train(*layers, "init=first", "model.width=6")
    with pytest.raises(UsageError, match="is a gan run, from which a bilstm run can't start"):
        pipelines.train(*tiny("bilstm", tmp_path, "init=first"))


def test_a_bilstm_matches_words_and_classes_by_name(tmp_path):
    alone = ["model.linear=false", "model.calibrate=false"]  # which are fitted anew
    first = pipelines.train(*tiny("bilstm", tmp_path, *alone, "model.lr=0.02", "trainer.max_steps=100")).run_id
    rows = [*(("new words", "another") for _ in range(9)), *reversed(list(reviews(100, seed=3)))]
    (tmp_path / "more.csv").write_text("text,label\n" + "".join(f"{text},{label}\n" for text, label in rows))
    second = pipelines.train(
        *tiny("bilstm", tmp_path, *alone, *STILL, f"init={first}", f"data.train={tmp_path / 'more.csv'}")
    )
    ((old,), (new,)) = (pipelines.predict(run, ["w1 superb w2"]) for run in (first, second.run_id))
    assert list(new["probabilities"]) == ["another", "bad", "good"]
    old_odds, new_odds = (row["probabilities"]["bad"] / row["probabilities"]["good"] for row in (old, new))
    assert new_odds == pytest.approx(old_odds, rel=0.01, abs=1e-5)


def test_word2vec_matches_words_by_name(tmp_path):
    first = pipelines.train(*tiny("word2vec", tmp_path)).run_id
    more = write_topics(tmp_path / "more.txt", 500)
    more.write_text("fresh " * 900 + more.read_text())
    second = pipelines.train(*tiny("word2vec", tmp_path, *STILL, f"init={first}", f"data.train={more}")).run_id
    old, new = pipelines.vectors(first), pipelines.vectors(second)
    assert set(new.words) == {"fresh", *old.words}
    np.testing.assert_allclose(new.vectors[[new.find(word) for word in old.words]], old.vectors, atol=1e-6)


def test_a_plain_module_may_get_new_classes_and_layers(tmp_path, monkeypatch, capsys):
    layers = [*CLASSIFIER, *write_own_code(tmp_path, monkeypatch), "trainer.accelerator=cpu"]
    first = pipelines.train(*layers, "trainer.max_steps=5").run_id
    shutil.copytree(tmp_path / "photos" / "dark", tmp_path / "photos" / "third")
    second = pipelines.train(*layers, *STILL, f"init={first}").run_id
    torch.testing.assert_close(pipelines.load(second).body[0].weight, pipelines.load(first).body[0].weight)
    torch.testing.assert_close(pipelines.load(second).head.weight[:2], pipelines.load(first).head.weight)
    pipelines.train(*layers, *STILL, f"init={first}", "data.image_size=48")
    assert "nothing that fits body.0.weight; those start anew" in capsys.readouterr().err


def test_a_plain_modules_words_are_matched_by_name(tmp_path, monkeypatch):
    write_own_code(tmp_path, monkeypatch)
    layers = ["kind=mine:Words", "data.kind=labelled", "trainer.accelerator=cpu", "trainer.max_steps=30"]
    header, *rows = write_reviews(tmp_path / "a.csv").read_text().splitlines()
    (tmp_path / "b.csv").write_text("\n".join([header, *reversed(rows)]))
    first = pipelines.train(*layers, "data.train=a.csv")
    second = pipelines.train(*layers, "data.train=b.csv", f"init={first.run_id}", "trainer.max_steps=1")
    assert second.metrics["val_loss"] < 0.1


@pytest.mark.parametrize("kind", MODELS)
def test_such_a_run_reproduces_and_resumes_without_its_origin(kind, tmp_path):
    origin = catalog.find(pipelines.train(*tiny(kind, tmp_path)).run_id)
    layers = tiny(kind, tmp_path, f"init={origin.artifacts / 'model'}", "trainer.checkpoint_every=10")
    result = pipelines.train(*layers)
    assert pipelines.reproduce(result.run_id).identical
    run = catalog.find(result.run_id)
    run.checkpoint.with_name("step-000000010.ckpt").replace(run.checkpoint)
    run.set_status("KILLED")
    with pytest.raises(UsageError, match="init can't change"):
        pipelines.resume(run.id, "init=null")
    shutil.rmtree(origin.folder)
    assert (pipelines.resume(run.id).weights_sha256, run.record.inexact) == (result.weights_sha256, [])


def test_a_stage_starts_from_an_earlier_one(tmp_path):
    preset, *settings = tiny("gan", tmp_path)
    stage = {"preset": preset} | dict(setting.split("=", 1) for setting in settings)
    (file := tmp_path / "two.yaml").write_text(json.dumps({"stages": {"a": stage, "b": stage | {"init": "stage:a"}}}))
    first, second = pipelines.run_pipeline(file).runs
    assert second.weights_sha256 == pipelines.train(preset, *settings, f"init={first.run_id}").weights_sha256
    assert [run.cached for run in pipelines.run_pipeline(file, "b.seed=1").runs] == [True, False]


@pytest.mark.parametrize("kind", MODELS)
def test_a_run_or_a_model_may_be_named_by_its_folder(kind, tmp_path, monkeypatch):
    def answer(run):
        if kind == "gan":
            return pipelines.sample(run, 2).tolist()
        if kind == "sequences":
            return list(pipelines.predict(run, readings(2)))
        return list(pipelines.predict(run, ["superb"])) if kind == "bilstm" else pipelines.nearest(run, "a1")

    result = pipelines.train(*tiny(kind, tmp_path))
    run = catalog.find(result.run_id)
    expected = answer(run.id)
    copy, model = (
        shutil.copytree(run.folder, tmp_path / "sent"),
        shutil.copytree(run.artifacts / "model", tmp_path / "m"),
    )
    assert catalog.find(run.artifacts / "model").id == run.id
    monkeypatch.setenv("TERCET_HOME", str(tmp_path / "another"))
    assert [answer(reference) for reference in (copy, str(model), copy / "artifacts" / "model")] == [expected] * 3
    assert pipelines.reproduce(copy).identical
    assert pipelines.train(*tiny(kind, tmp_path, f"init={model}")).status == "FINISHED"
    with pytest.raises(UsageError, match="holds a model without its run"):
        pipelines.reproduce(model)
    longer = pipelines.resume(copy, "trainer.max_steps=22")
    assert (longer.steps, tags(longer.run_id)["tercet.extends"]) == (22, run.id)


def test_a_stopped_runs_folder_goes_on_in_a_copy(tmp_path, monkeypatch):
    layers = tiny("gan", tmp_path)
    unbroken = pipelines.train(*layers)
    run = stopped_run(monkeypatch, layers, step=5)
    monkeypatch.setenv("TERCET_HOME", str(tmp_path / "another"))
    assert pipelines.resume(run.folder).weights_sha256 == unbroken.weights_sha256
    assert ([each["run_id"] for each in pipelines.runs()], run.record.status) == ([run.id], "KILLED")
