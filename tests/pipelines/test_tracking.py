import os
import shutil
import signal
import socket
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import pipelines
from pipelines import UsageError
from pipelines.tracking.run import Run
from pipelines.tracking.store import Store
from pipelines.training import lifecycle
from tests.helpers.data import pictures, write_folder, write_reviews
from tests.helpers.processes import started, tercet, tercet_json, wait_for
from tests.helpers.runs import contents, curves, logged_step, stopped_run, training_run
from tests.helpers.servers import free_port, web_server
from tests.helpers.training import MODELS, tiny


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def mlflow_server(folder, port):
    command = ["env", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false", sys.executable, "-m", "mlflow", "server"]
    options = [f"--backend-store-uri=sqlite:///{folder}/server.db", f"--artifacts-destination={folder}/served"]
    with started(
        "--host=127.0.0.1",
        f"--port={port}",
        "--workers=1",
        "--uvicorn-opts=--log-level=error",
        *options,
        command=command,
    ):
        wait_for(lambda: listening(port))
        yield
    wait_for(lambda: not listening(port))


def test_what_a_run_holds(tmp_path, home, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = pipelines.train(*tiny("gan", tmp_path, "trainer.log_every=8", "trainer.eval_every=10", "experiment=mine"))
    client = Store.current().client
    run = client.get_run(result.run_id)
    assert (run.info.status, run.info.run_name) == ("FINISHED", "gan-dcgan")
    assert client.get_experiment(run.info.experiment_id).name == "mine"
    assert (run.data.params["model.width"], run.data.params["trainer.devices"]) == ("4", "1")
    assert run.data.metrics["train/images_per_second"] > 0
    assert run.data.metrics["system/system_memory_usage_megabytes"] > 0
    steps = {name: [step for step, _ in curve] for name, curve in curves(result.run_id).items()}
    assert [steps[f"train/{name}"] for name in ("d_loss", "g_loss", "d_real", "d_fake")] == [[8, 16, 20]] * 4
    assert steps["val/fd_random"][-1:] == steps["eval/fd_random"] == [20]

    stored = Path(client.download_artifacts(result.run_id, "", str(tmp_path / "copy")))
    names = {path.relative_to(stored).as_posix() for path in stored.rglob("*.*")}
    assert {"samples/step-0000010.png", "samples/step-0000020.png", "samples.png", "model/weights.ckpt"} <= names
    precision = "bf16-mixed" if torch.cpu.get_capabilities().get("avx512_bf16") else "32-true"
    assert yaml.safe_load((stored / "config.yaml").read_text())["trainer"]["precision"] == precision
    assert {path.name for path in tmp_path.iterdir()} == {"home", "images.npy", "copy"}


def test_a_point_is_the_mean_since_the_last(tmp_path):
    fine, coarse = (curves(pipelines.train(*tiny("gan", tmp_path, f"trainer.log_every={n}")).run_id) for n in (1, 10))
    expected = np.array(fine["train/g_loss"])[:, 1].reshape(2, 10).mean(1)
    assert np.array(coarse["train/g_loss"])[:, 1] == pytest.approx(expected)


def test_a_torn_journal_and_a_repeated_delivery_lose_and_double_nothing(tmp_path, home):
    run = Run(home / pipelines.train(*tiny("gan", tmp_path)).run_id)
    before = curves(run.id)
    with run.journal.open("ab") as journal:
        journal.write(b'{"kind": "metrics", "metrics": {"x": 1}')
    run.log_metrics({"after": 2.0}, 21)
    (run.folder / "delivered").unlink()
    pipelines.runs()
    assert curves(run.id) == before | {"after": [(21, 2.0)]}


def test_a_deleted_experiment_says_what_to_do(tmp_path):
    pipelines.train(*tiny("gan", tmp_path, "trainer.max_steps=1"))
    Store.current().client.delete_experiment("1")
    with pytest.raises(UsageError, match=r"set experiment=NAME, or run .*mlflow experiments restore -x 1"):
        pipelines.train(*tiny("gan", tmp_path))


@pytest.mark.parametrize("kind", MODELS)
def test_a_job_on_a_cluster_leaves_sqlite_alone_until_runs_delivers(kind, tmp_path, home, monkeypatch):
    for name, value in {"SLURM_JOB_ID": "1", "SLURM_NTASKS": "1", "SLURM_JOB_NAME": "mine"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hpc_ckpt_1.ckpt").write_text("another program's, which Lightning would resume from")
    result = pipelines.train(*tiny(kind, tmp_path))
    assert not (home / "mlflow.db").exists()
    monkeypatch.delenv("SLURM_JOB_ID")
    (listed,) = pipelines.runs()
    assert (listed["run_id"], listed["status"], listed["metrics"]) == (result.run_id, "FINISHED", result.metrics)


def test_the_journals_refill_a_database_that_was_removed(tmp_path, home):
    result = pipelines.train(*tiny("gan", tmp_path))
    (home / "mlflow.db").unlink()
    (listed,) = tercet_json("runs")["runs"]
    assert (listed["run_id"], listed["status"], listed["metrics"]) == (result.run_id, "FINISHED", result.metrics)


def test_a_link_leaves_out_the_servers_user_and_password():
    link = Store("https://me:secret@mlflow.example/").page("experiments/1/runs")
    assert link == "https://mlflow.example/#/experiments/1/runs?workflowType=machine_learning"


@pytest.mark.parametrize("behaviour", ["refuses", "never answers"])
def test_an_unreachable_server_fails_the_start(behaviour, tmp_path, monkeypatch):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if behaviour == "never answers":
            server.listen()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{server.getsockname()[1]}")
        done = tercet("train", *tiny("gan", tmp_path))
    assert (done.returncode, Run.all(), len(done.stderr.splitlines())) == (2, [], 1)
    assert "Can't use MLflow at http://***@127.0.0.1" in done.stderr


@pytest.mark.slow
def test_no_secret_in_a_url_is_stored_or_printed(tmp_path, home):
    archive = Path(shutil.make_archive(tmp_path / "x", "zip", write_folder(tmp_path / "d", pictures(9)))).read_bytes()
    with web_server(lambda _: archive) as server:
        url = server.replace("//", "//me:hunter2@") + "/x.zip?sig=opensesame"
        done = tercet("train", *tiny("gan", tmp_path, f"data.train={url}", "name=secret"))
        script = tercet("train", "gan/dcgan", "cluster/slurm", f"data.train={url}", "--dry-run")
    assert (done.returncode, script.returncode) == (0, 0)
    assert pipelines.reproduce("secret").identical  # from the cache, since the record lacks the secret
    written = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    everything = written + (done.stdout + done.stderr + script.stdout).encode()
    assert (b"hunter2" in everything, b"opensesame" in everything) == (False, False)


@pytest.mark.slow
def test_eight_runs_started_at_once_on_a_new_store(tmp_path):
    layers = tiny("gan", tmp_path)
    with ExitStack() as stack:
        processes = [stack.enter_context(started("train", *layers, f"seed={seed}")) for seed in range(8)]
        errors = [process.communicate(timeout=600)[1] for process in processes]
    assert [process.returncode for process in processes] == [0] * 8, errors
    found = Store.current().client.search_runs(["1"])
    assert [(run.info.status, "train/d_loss" in run.data.metrics) for run in found] == [("FINISHED", True)] * 8


@pytest.mark.slow
def test_a_minute_without_the_server_loses_nothing(tmp_path, home, monkeypatch):
    port = free_port()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
    with ExitStack() as stack:
        with mlflow_server(tmp_path, port):
            layers = tiny(
                "gan", tmp_path, "trainer.max_steps=100000000", "trainer.log_every=20", "trainer.eval_every=500"
            )
            process = stack.enter_context(started("train", *layers))
            run = training_run()
            wait_for(lambda: curves(run.id))
        before = logged_step(run)
        time.sleep(60)
        assert logged_step(run) > before + 100
        with mlflow_server(tmp_path, port):
            os.kill(process.pid, signal.SIGTERM)
            assert process.wait(300) == 75
            last, client = logged_step(run), Store.current().client
            steps = {name: [step for step, _ in curve] for name, curve in curves(run.id).items()}
            assert {tuple(steps[name]) for name in steps if name.startswith("train/")} == {(*range(20, last + 1, 20),)}
            assert steps["val/fd_random"] == list(range(500, last + 1, 500))
            assert len(client.list_artifacts(run.id, "samples")) == len(list(run.artifacts.glob("samples/*")))
            assert client.get_run(run.id).info.status == "KILLED"

            # Another machine, with only the server, can use and reproduce a finished run.
            finished = tercet_json("train", *tiny("gan", tmp_path, "name=shared"))
            expected = pipelines.sample("shared", 2)
            monkeypatch.setenv("TERCET_HOME", str(tmp_path / "elsewhere"))
            assert np.array_equal(pipelines.sample("shared", 2), expected)
            again = pipelines.reproduce(finished["run_id"])
            assert client.get_run(finished["run_id"]).data.tags[f"tercet.reproduced_by.{again.run_id}"] == "identical"
    assert not (home / "mlflow.db").exists()


@pytest.mark.slow
def test_nothing_that_another_home_does_changes_a_finished_run_on_a_server(tmp_path, home, monkeypatch):
    port = free_port()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
    tests = [write_reviews(tmp_path / f"test{seed}.csv", 50, seed) for seed in (1, 2)]
    with mlflow_server(tmp_path, port):
        run = stopped_run(monkeypatch, tiny("bilstm", tmp_path), step=5)
        copy = Run(shutil.copytree(home, tmp_path / "copy") / run.id)
        pipelines.resume(run.id)
        score = pipelines.evaluate(run.id, f"data.test={tests[0]}")["test/loss"]
        model = contents(next(tmp_path.glob(f"served/*/{run.id}/artifacts/model")))

        monkeypatch.setenv("TERCET_HOME", str(tmp_path / "copy"))
        copy.set_status("RUNNING")  # as if it had been copied while it trained
        with pytest.raises(UsageError, match="has finished from another copy"):
            pipelines.resume(run.id)
        lifecycle.execute(pipelines.load_config(copy.record.config, "trainer.max_steps=9"), copy)  # as a pipeline does
        monkeypatch.setenv("TERCET_HOME", str(tmp_path / "elsewhere"))
        pipelines.evaluate(run.id, f"data.test={tests[1]}")
        (listed,) = pipelines.runs()
    assert (listed["status"], listed["metrics"]["test/loss"]) == ("FINISHED", score)
    assert len([name for name in listed["metrics"] if name.endswith("test/loss")]) == 3
    assert contents(next(tmp_path.glob(f"served/*/{run.id}/artifacts/model"))) == model
