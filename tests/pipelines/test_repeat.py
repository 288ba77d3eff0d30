"""Runs repeat, reproduce and resume bit for bit."""

import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import pipelines
from data_modules.errors import DataError
from lit_modules.base import Model
from pipelines import RunError, UsageError
from pipelines.tracking import checkpoints
from pipelines.tracking.run import Run
from tests.helpers.data import pictures
from tests.helpers.processes import tercet
from tests.helpers.runs import at_step, curves, stopped_run, tags
from tests.helpers.training import MODELS, WITH_AND_WITHOUT_CACHE, tiny

every_model = pytest.mark.parametrize("kind", MODELS)


@pytest.mark.parametrize(("kind", "cache"), WITH_AND_WITHOUT_CACHE)
def test_only_the_experiment_decides_the_weights(kind, cache, tmp_path):
    layers = tiny(kind, tmp_path, f"data.cache={cache}")
    first = pipelines.train(*layers).weights_sha256
    torch.manual_seed(123)
    busy = ["data.workers=3", "trainer.log_every=1", "trainer.eval_every=3", "trainer.checkpoint_every=7"]
    assert pipelines.train(*layers, *busy).weights_sha256 == first
    assert pipelines.train(*layers, "seed=1").weights_sha256 != first
    assert not torch.are_deterministic_algorithms_enabled()


@every_model
def test_reproduce_links_the_runs(kind, tmp_path):
    original = pipelines.train(*tiny(kind, tmp_path))
    again = pipelines.reproduce(original.run_id)
    assert (again.identical, again.differences, again.weights_sha256) == (True, [], original.weights_sha256)
    assert tags(again.run_id)["tercet.reproduces"] == original.run_id
    assert tags(original.run_id)[f"tercet.reproduced_by.{again.run_id}"] == "identical"


def test_reproduce_names_what_differs(tmp_path, home):
    run = Run(home / pipelines.train(*tiny("gan", tmp_path, "trainer.precision=32")).run_id)
    np.save(tmp_path / "images.npy", pictures(100, seed=1))
    recorded = run.record.provenance
    recorded["packages"]["torch"], recorded["code"]["sha256"], recorded["hardware"]["cpu"] = "1.0", "0" * 64, "abacus"
    run.update(provenance=recorded)
    done = tercet("reproduce", run.id, "trainer.precision=bf16")
    assert done.returncode == 1
    for difference in ("data: fingerprint", "code: sha256 0000", "packages: torch 1.0 ->", "hardware: cpu abacus ->"):
        assert difference in done.stdout
    assert "precision: 32-true -> bf16-mixed" in done.stdout


@pytest.mark.parametrize(("kind", "cache"), WITH_AND_WITHOUT_CACHE)
def test_a_crashed_run_resumes_to_the_unbroken_weights_and_curves(kind, cache, tmp_path, monkeypatch):
    layers = tiny(kind, tmp_path, f"data.cache={cache}", "trainer.max_steps=60", "trainer.log_every=4")
    unbroken = pipelines.train(*layers)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        at_step(patch, 43, lambda _: 1 / 0)
        pipelines.train(*layers, "name=crashed", "trainer.checkpoint_every=15")
    resumed = pipelines.resume("crashed")
    assert (resumed.status, resumed.weights_sha256) == ("FINISHED", unbroken.weights_sha256)
    assert curves(resumed.run_id) == curves(unbroken.run_id)
    assert tags(resumed.run_id)["tercet.resumed_at_step"] == "30"
    assert not {"tercet.inexact", "tercet.error"} & {name for name, value in tags(resumed.run_id).items() if value}
    assert [run["status"] for run in pipelines.runs()] == ["FINISHED", "FINISHED"]


def test_resume_refuses_another_experiment_but_lets_the_data_move(tmp_path, monkeypatch):
    run = stopped_run(monkeypatch, tiny("gan", tmp_path), step=12)
    for change in ("model.lr=0.1", "seed=1", "data.batch_size=16", "data.cache=false"):
        with pytest.raises(UsageError, match="another experiment"):
            pipelines.resume(run.id, change)
    with pytest.raises(UsageError, match="at step 12 already"):
        pipelines.resume(run.id, "trainer.max_steps=10")
    with run.held(), pytest.raises(UsageError, match="still alive"):
        pipelines.resume(run.id)
    shutil.move(tmp_path / "images.npy", tmp_path / "renamed.npy")
    np.save(tmp_path / "images.npy", pictures(100, seed=1))
    with pytest.raises(UsageError, match="has changed since"):
        pipelines.resume(run.id)
    assert pipelines.runs()[0]["status"] == "KILLED"
    resumed = pipelines.resume(run.id, "trainer.max_steps=30", f"data.train={tmp_path / 'renamed.npy'}")
    assert (resumed.run_id, resumed.steps) == (run.id, 30)


def test_a_run_in_bf16_can_go_on_without_and_is_tagged(tmp_path, monkeypatch):
    run = stopped_run(monkeypatch, tiny("gan", tmp_path, "trainer.precision=bf16"), step=12)
    assert pipelines.resume(run.id, "trainer.precision=32").steps == 20
    assert tags(run.id)["tercet.inexact"] == "precision: bf16-mixed -> 32-true"


def test_word2vec_resumes_to_another_length_and_is_tagged(tmp_path, monkeypatch):
    run = stopped_run(monkeypatch, tiny("word2vec", tmp_path), step=12)
    assert pipelines.resume(run.id, "trainer.max_steps=30").steps == 30
    assert tags(run.id)["tercet.inexact"] == "steps: 20 -> 30"


def zero_the_middle(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(2048))


@every_model
def test_a_damaged_checkpoint_gives_way_to_the_newest_whole_one(kind, tmp_path, monkeypatch, capsys):
    layers = tiny(kind, tmp_path, "trainer.checkpoint_every=4")
    unbroken = pipelines.train(*layers)
    run = stopped_run(monkeypatch, layers, step=12)
    zero_the_middle(run.checkpoint)
    assert checkpoints.newest(run).name == "step-000000012.ckpt"
    zero_the_middle(checkpoints.newest(run))
    assert pipelines.resume(run.id).weights_sha256 == unbroken.weights_sha256
    assert "last.ckpt is damaged or missing; using step-000000008.ckpt" in capsys.readouterr().err
    assert curves(run.id) == curves(unbroken.run_id)


def test_damage_to_every_checkpoint_or_to_the_model_is_refused(tmp_path, monkeypatch, home):
    run = stopped_run(monkeypatch, tiny("gan", tmp_path), step=12)
    for path in run.checkpoint.parent.iterdir():
        zero_the_middle(path)
    with pytest.raises(UsageError, match=r"Every checkpoint in .* is damaged"):
        pipelines.resume(run.id)
    finished = pipelines.train(*tiny("gan", tmp_path)).run_id
    zero_the_middle(home / finished / "artifacts" / checkpoints.WEIGHTS)
    with pytest.raises(UsageError, match=r"weights\.ckpt is damaged"):
        pipelines.sample(finished)


def test_copying_onto_the_last_checkpoint_spares_the_others(tmp_path, monkeypatch):
    run = stopped_run(monkeypatch, tiny("gan", tmp_path, "trainer.checkpoint_every=4"), step=12)
    older, newer = sorted(run.checkpoint.parent.glob("step-*"))
    shutil.copyfile(older, run.checkpoint)
    assert [checkpoints.read(path)["global_step"] for path in (run.checkpoint, older, newer)] == [8, 8, 12]


def test_a_stream_whose_file_changes_saves_no_checkpoint_of_it(tmp_path, monkeypatch):
    layers = tiny("word2vec", tmp_path, "data.cache=false", "trainer.checkpoint_every=5")
    unbroken = pipelines.train(*layers)
    corpus = tmp_path / "corpus.txt"
    text = corpus.read_text()
    with monkeypatch.context() as patch:
        at_step(patch, 12, lambda _: corpus.write_text(text[::-1]))
        with pytest.raises(DataError, match="changed while it was being read"):
            pipelines.train(*layers, "name=disturbed")
    corpus.write_text(text)
    assert pipelines.resume("disturbed").weights_sha256 == unbroken.weights_sha256


@pytest.mark.parametrize("scale", [1e30, 1e15])
@pytest.mark.parametrize("kind", ["gan", "bilstm"])
def test_finite_weights_that_answer_nan_fail_the_run(kind, scale, tmp_path, monkeypatch):
    def blow_up(model):
        for weight in model.averaged.parameters():
            weight.data.mul_(scale)

    no_scores = {"gan": ["model.features=none", "model.architecture=residual"], "bilstm": ["data.holdout=0"]}[kind]
    monkeypatch.setattr(Model, "on_train_batch_end", lambda self, *_: self.global_step == 20 and blow_up(self))
    encoder = ["model.encoder=mlp", "model.layers=3"] if kind == "bilstm" else []
    with pytest.raises(RunError, match="no longer finite"):
        pipelines.train(*tiny(kind, tmp_path, *no_scores, *encoder))
    assert pipelines.runs()[0]["status"] == "FAILED"


@every_model
def test_a_loss_that_stops_being_finite_fails_the_run_and_keeps_the_last_good_checkpoint(kind, tmp_path, monkeypatch):
    at_step(monkeypatch, 12, lambda model: next(model.parameters()).data.fill_(torch.nan))
    with pytest.raises(RunError, match=r"no longer finite by step 15\.\nThe last good checkpoint is"):
        pipelines.train(*tiny(kind, tmp_path, "trainer.checkpoint_every=5"))
    kept = checkpoints.read(Run.all()[0].checkpoint)
    assert kept["global_step"] == 10
    assert all(tensor.isfinite().all() for tensor in kept["state_dict"].values())
    assert pipelines.runs()[0]["status"] == "FAILED"


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_failed_save_is_clear_and_leaves_the_previous_checkpoint_whole(code, tmp_path, monkeypatch):
    fsync = os.fsync

    def failing(descriptor):
        if any(os.path.samestat(path.stat(), os.fstat(descriptor)) for path in tmp_path.glob("home/*/checkpoints/.*")):
            raise OSError(code, os.strerror(code))
        fsync(descriptor)

    at_step(monkeypatch, 12, lambda _: monkeypatch.setattr(os, "fsync", failing))
    with pytest.raises(RunError, match=f"Can't save a checkpoint in .*{os.strerror(code)}"):
        pipelines.train(*tiny("gan", tmp_path, "trainer.checkpoint_every=3"))
    last = Run.all()[0].checkpoint
    assert checkpoints.read(last)["global_step"] == 12
    assert sorted(path.name for path in last.parent.iterdir()) == [
        "last.ckpt",
        "step-000000009.ckpt",
        "step-000000012.ckpt",
    ]


def test_checkpoints_from_the_future_or_with_code_are_refused(tmp_path):
    torch.save({"tercet_format": checkpoints.FORMAT + 1}, tmp_path / "newer.ckpt")
    torch.save({"state_dict": Path("x")}, tmp_path / "pickled.ckpt")
    with pytest.raises(UsageError, match="newer Tercet"):
        checkpoints.read(tmp_path / "newer.ckpt")
    with pytest.raises(UsageError, match="more than weights"):
        checkpoints.read(tmp_path / "pickled.ckpt")
