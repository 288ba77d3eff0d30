"""Whole runs on a GPU: every preset, moving between devices, and two ranks."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import pipelines
from pipelines.cluster.devices import for_this_machine
from pipelines.tracking import catalog
from tests.helpers.data import pictures, readings, write_parquet, write_resnet, write_topics
from tests.helpers.processes import ROOT, TERCET, started, tercet
from tests.helpers.servers import free_port
from tests.helpers.training import MODEL_PRESETS, MODELS, small_data_for
from tests.own_code import CLASSIFIER, CUSTOM_GAN, write_own_code

pytestmark = pytest.mark.gpu

ON_GPU = ["trainer.accelerator=cuda", "trainer.devices=1"]
SMALL = {
    "gan": ["model.width=4", "model.score_samples=8", "model.features=random"],
    "bilstm": ["model.hidden=8", "model.dim=8"],
    "word2vec": ["model.dim=8", "data.holdout=0.1"],
    "sequences": ["model.hidden=8"],
}


def small(preset, folder):
    kind = preset.partition("/")[0]
    layers = [preset, *small_data_for(preset, folder), *SMALL[kind]]
    if preset == "gan/modern":
        layers += ["model.blocks=1", "model.penalty_every=2"]
    if kind == "word2vec":  # Triton's interpreter takes some hundreds of words a second
        layers += [f"data.train={write_topics(folder / 'few.txt', 300)}", "data.subsample=0.001"]
    return layers


def use(kind, run):
    if kind == "gan":
        assert pipelines.sample(run, 2).shape == (2, 32, 32, 3)
        assert np.isfinite(pipelines.evaluate(run)["eval/fd_random"])
    elif kind == "sequences":
        row = next(pipelines.predict(run, readings(2)))
        assert sum(row["probabilities"].values()) == pytest.approx(1, abs=1e-4)
    elif kind == "bilstm":
        (row,) = pipelines.predict(run, ["A <e1>n1</e1> causes <e2>n2</e2>."])
        if "label" in row:
            assert sum(row["probabilities"].values()) == pytest.approx(1, abs=1e-4)
        else:
            assert row.keys() & {"tags", "labels", "value"}
    else:
        assert len(pipelines.nearest(run, "a1", count=3)) == 3


@pytest.mark.parametrize("preset", MODEL_PRESETS)
def test_every_preset_trains_is_scored_answers_and_moves_to_the_cpu_and_back(preset, tmp_path, capsys):
    kind = preset.partition("/")[0]
    first = pipelines.train(*small(preset, tmp_path), "trainer.max_steps=8", "trainer.devices=1")
    assert catalog.find(first.run_id).record.config["trainer"]["accelerator"] == "cuda"
    assert any(name.startswith("val/") for name in first.metrics)
    use(kind, first.run_id)
    on_cpu = pipelines.resume(first.run_id, "trainer.max_steps=10", "trainer.accelerator=cpu", "trainer.precision=32")
    last = pipelines.resume(on_cpu.run_id, "trainer.max_steps=18", *ON_GPU)
    assert (last.status, last.steps) == ("FINISHED", 18)
    assert np.isfinite(list(last.metrics.values())).all()
    said = capsys.readouterr().err
    assert "captur" not in said


@pytest.mark.parametrize("kind", ["gan", "bilstm", "sequences"])
def test_a_captured_run_gives_the_uncaptured_weights_and_resumes(kind, tmp_path):
    layers = [*MODELS[kind](tmp_path), *ON_GPU, "trainer.max_steps=16"]
    eager = pipelines.train(*layers, "trainer.capture=false")
    half = pipelines.train(*layers, "trainer.max_steps=9")
    assert pipelines.resume(half.run_id, "trainer.max_steps=16").weights_sha256 == eager.weights_sha256


@pytest.mark.parametrize("own", [CLASSIFIER, CUSTOM_GAN], ids=["module", "networks"])
def test_users_code_repeats_and_resumes(own, tmp_path, monkeypatch):
    layers = [*own, *write_own_code(tmp_path, monkeypatch), *ON_GPU, "trainer.max_steps=9"]
    half = pipelines.train(*layers, "trainer.max_steps=5")
    assert (
        pipelines.resume(half.run_id, "trainer.max_steps=9").weights_sha256 == pipelines.train(*layers).weights_sha256
    )


def on_two_ranks(*arguments):
    """On two GPUs or, where there is one, on two nodes that share it."""
    if torch.cuda.device_count() > 1:
        return tercet(*arguments, "trainer.devices=2")
    place = ["env", "MASTER_ADDR=127.0.0.1", f"MASTER_PORT={free_port()}"]
    arguments = [*arguments, "trainer.devices=1", "trainer.num_nodes=2", "trainer.backend=gloo"]
    with (
        started(*arguments, command=[*place, "NODE_RANK=0", *TERCET]) as first,
        started(*arguments, command=[*place, "NODE_RANK=1", *TERCET]),
    ):
        out, errors = first.communicate(timeout=300)
    return subprocess.CompletedProcess(arguments, first.returncode, out, errors)


# One rank's part in many runs, which spares each its start-up.
MANY_RUNS = """
import json, sys, torch.distributed as dist, pipelines
from pipelines.cluster import network
with network.process_group("nccl", nodes=1):
    results = [pipelines.train(*layers) for layers in json.loads(sys.argv[1])]
if results[0]:
    print(json.dumps([[each.status, each.weights_sha256] for each in results]))
"""


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("kind", MODELS)
def test_every_preset_on_two_ranks_with_and_without_capture(kind, tmp_path):
    presets = [preset for preset in MODEL_PRESETS if preset.startswith(kind)]
    runs = []
    for number, preset in enumerate(presets):
        (folder := tmp_path / str(number)).mkdir()
        runs.append([*small(preset, folder), "trainer.max_steps=9"])
    runs.append([*runs[-1], "trainer.capture=false"])
    place = ["env", "WORLD_SIZE=2", "LOCAL_WORLD_SIZE=2", f"TERCET_RENDEZVOUS=file://{tmp_path}/meeting"]
    with (
        started("-c", MANY_RUNS, json.dumps(runs), command=[*place, "LOCAL_RANK=0", sys.executable]) as first,
        started("-c", MANY_RUNS, json.dumps(runs), command=[*place, "LOCAL_RANK=1", sys.executable]),
    ):
        out, errors = first.communicate(timeout=900)
    assert first.returncode == 0, errors
    results = json.loads(out)
    assert [status for status, _ in results] == ["FINISHED"] * len(runs)
    assert results[-1] == results[-2] or kind == "word2vec"  # which trains without locks
    assert "captured" not in errors


def test_make_train_gan_on_a_folder_of_parquet_files_and_two_ranks(tmp_path):
    for shard in range(2):
        write_parquet(tmp_path / "data" / f"train-{shard}.parquet", pictures(70, seed=shard), [0, 1] * 35)
    options = ["model.width=4", "model.score_samples=8", "trainer.max_steps=6", "--json"]
    options += ["data.batch_size=10", f"model.resnet_folder={write_resnet(tmp_path / 'resnet')}"]
    if torch.cuda.device_count() > 1:
        make = [
            "make",
            "--silent",
            "--old-file=install",
            "train-gan",
            "DEVICES=2",
            f"VENV={sys.prefix}",
            f"DATA={tmp_path / 'data'}",
        ]
        done = subprocess.run([*make, f"ARGS={' '.join(options)}"], cwd=ROOT, capture_output=True, text=True)
    else:
        done = on_two_ranks("train", "gan/auto", f"data.train={tmp_path / 'data'}", *options)
    assert done.returncode == 0, done.stderr
    assert ": 2 x cuda" in done.stderr
    assert "captur" not in done.stderr
    assert json.loads(done.stdout)["status"] == "FINISHED"


@pytest.mark.parametrize(
    ("layers", "devices"),
    [
        (["gan/dcgan"], 2),
        (["gan/modern"], 1),
        (["gan/auto"], 1),
        (["gan/dcgan", "data.image_size=128"], 4),
        (["gan/dcgan", "data.batch_size=1024"], 8),
        (["bilstm/classify"], 1),
        (["word2vec/skipgram"], 1),
    ],
)
def test_a_default_run_takes_only_the_gpus_that_it_keeps_busy(layers, devices, monkeypatch):
    card = torch.cuda.get_device_properties(0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda *_: card)
    assert for_this_machine(pipelines.load_config(*layers)).trainer.devices == devices


def test_without_a_compiler_word2vec_takes_the_cpu_and_the_bilstm_the_gpu(monkeypatch, capsys):
    monkeypatch.setenv("CC", "no-such-compiler")
    assert for_this_machine(pipelines.load_config("word2vec/quick")).trainer.accelerator == "cpu"
    assert "needs a C compiler: install gcc" in capsys.readouterr().err
    assert for_this_machine(pipelines.load_config("bilstm/quick")).trainer.accelerator == "cuda"
    with pytest.raises(pipelines.UsageError, match="word2vec's GPU kernel needs a C compiler"):
        for_this_machine(pipelines.load_config("word2vec/quick", "trainer.accelerator=cuda"))


def test_the_doctor_finds_a_healthy_machine_healthy():
    checks = {check.name: check for check in pipelines.doctor()}
    assert [check for check in checks.values() if not check.ok] == []
    assert "captured and uncaptured" in checks["gan/modern"].detail
    assert "nccl" in checks["all-reduce"].detail


@pytest.mark.pretend
@pytest.mark.parametrize(
    ("machine", "mend"),
    [
        ({"driver": "550.54", "driver_cuda": 12}, "driver 550.54 predates. Install the cu126 build"),
        ({"name": "V100", "capability": [7, 0]}, "no code for the V100 (sm_70). Install the cu126 build"),
        ({"capability": [12, 0], "driver": "570.1", "driver_cuda": 12}, "`make install TORCH=cu129`"),
        ({"driver": "470.1", "driver_cuda": 11}, "Upgrade the driver to 525"),
    ],
)
def test_a_gpu_that_doesnt_suit_the_build_is_named_before_any_work(machine, mend, home):
    done = tercet("train", "gan/quick", env=os.environ | {"PRETEND_GPU": json.dumps(machine)})
    assert (done.returncode, len(done.stderr.splitlines()), home.exists()) == (2, 1, False)
    assert mend in done.stderr
