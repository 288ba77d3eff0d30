import json
import os
import shutil
import subprocess

import pytest

import pipelines
from pipelines import UsageError
from pipelines.config.files import PACKAGES
from pipelines.tracking import checkpoints
from pipelines.tracking.run import Run
from pipelines.training.commands import job_script
from tests.helpers.processes import ROOT, TERCET, wait_for
from tests.helpers.runs import curves, logged_step
from tests.helpers.training import tiny, write_pipeline
from tests.slurm import release_when_requeued, wait_until_it_leaves


def test_the_script_follows_the_settings(home):
    site = {"partition": "gpu", "account": "my lab", "memory": "64G", "setup": ["module load cuda"]}
    site["options"] = ["--qos=low", "--time=1-00", "--exclusive"]
    lines = job_script(
        "gan/quick", "cluster/slurm", {"cluster": site}, "trainer.num_nodes=2", "trainer.devices=8"
    ).splitlines()
    directives = {line.removeprefix("#SBATCH --") for line in lines if line.startswith("#SBATCH")}
    assert {
        "partition=gpu",
        'account="my lab"',
        "mem=64G",
        "qos=low",
        "time=1-00",
        "exclusive",
        "requeue",
    } <= directives
    assert {"nodes=2", "ntasks-per-node=1", "gres=gpu:8", "cpus-per-task=32"} <= directives
    assert "module load cuda" in lines
    assert not home.exists()


def test_a_strange_folder_stays_text_in_the_script(tmp_path, monkeypatch):
    monkeypatch.setenv("TERCET_HOME", home := str(tmp_path / "a b;$(touch x)'%j"))
    script = job_script("gan/quick", "cluster/slurm", "name=$(touch y)")
    stand_ins = 'scontrol() { :; }; srun() { printf %s "$TERCET_HOME"; }\n'
    assert subprocess.check_output(["bash", "-c", stand_ins + script], cwd=tmp_path, text=True) == home
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("limit", ["2", "0:03:00", "0-0:2"])
def test_a_time_limit_that_leaves_no_time_is_refused(limit):
    with pytest.raises(UsageError, match="leaves no time to train"):
        job_script("gan/quick", "cluster/slurm", f"cluster.time={limit}")


@pytest.mark.slow
def test_a_job_survives_preemption_its_time_limit_and_an_edit_and_stops_for_scancel(cluster, tmp_path, home):
    layers = tiny("gan", tmp_path, "trainer.max_steps=2500", "trainer.log_every=5")
    for package in PACKAGES:
        shutil.copytree(ROOT / package, tmp_path / "clone" / package)
    submit = [*TERCET, "train", *layers, "cluster/slurm", "trainer.num_nodes=2", "--json"]
    refused = cluster(*submit, "cluster.partition=nowhere", check=False)
    assert (refused.returncode, "SLURM refuses the job" in refused.stderr, Run.all()) == (2, True, [])

    run = Run(home / json.loads(cluster(*submit, cwd=tmp_path / "clone"))["run_id"])
    job, store_before = run.record.job, (home / "mlflow.db").read_bytes()
    (tmp_path / "clone" / "pipelines" / "training" / "fit.py").write_text("raise SystemExit('edited since')")

    def interrupt(*command):
        before = logged_step(run)
        wait_for(lambda: logged_step(run) > before or run.record.status == "FAILED")
        assert run.record.status == "RUNNING", (run.folder / "slurm.log").read_text()
        cluster(*command)
        wait_for(lambda: run.record.status == "KILLED")
        assert checkpoints.read(run.checkpoint)["global_step"] == run.record.outcome["steps"] > before

    interrupt("sbatch", "--partition=urgent", "--nodes=2", "--output=/dev/null", "--wrap=true")
    release_when_requeued(cluster, job)
    interrupt("scancel", "--signal=USR1", job)  # what SLURM sends before the time limit
    assert "still alive, or queued" in cluster(*TERCET, "resume", run.id, check=False).stderr
    release_when_requeued(cluster, job)
    interrupt("scancel", job)
    wait_until_it_leaves(cluster, job)
    assert "JobState=CANCELLED" in cluster("scontrol", "show", "job", job)
    assert (home / "mlflow.db").read_bytes() == store_before

    cluster(*TERCET, "resume", run.id)
    wait_until_it_leaves(cluster, run.record.job)
    assert [(listed["run_id"], listed["status"]) for listed in pipelines.runs()] == [(run.id, "FINISHED")]
    unbroken = pipelines.train(*layers, "trainer.devices=2")
    assert (run.result().weights_sha256, run.record.inexact) == (unbroken.weights_sha256, [])
    assert curves(run.id) == curves(unbroken.run_id)


@pytest.mark.slow
def test_a_pipeline_becomes_jobs_that_wait_for_each_other(cluster, tmp_path, home):
    command = [*TERCET, "run", write_pipeline(tmp_path), "cluster/slurm", "labels.sweep.seed=0", "--json"]
    queued = json.loads(cluster(*command))
    words, labels = (Run(home / each["run_id"]) for each in queued["runs"])
    assert f"afterok:{words.record.job}" in cluster("scontrol", "show", "job", labels.record.job)
    assert json.loads(cluster(*command))["run_id"] == queued["run_id"]
    assert len(Run.all()) == 3  # nothing is submitted twice
    wait_until_it_leaves(cluster, labels.record.job)
    assert [listed["status"] for listed in pipelines.runs()] == ["FINISHED"] * 3
    assert (home / queued["run_id"] / "artifacts" / "curves.png").exists()
    assert [each["cached"] for each in json.loads(cluster(*command))["runs"]] == [True, True]


def test_naming_more_gpus_than_the_batch_can_use_is_told_the_cost(capsys):
    job_script("gan/dcgan", "data.train=embedded://digits", "cluster/slurm", "trainer.num_nodes=2", "trainer.devices=8")
    said = capsys.readouterr().err
    assert "Each of 16 GPUs gets only 8 images a step. Expect the speed of 2" in said
    assert "data.batch_size=1024 trainer.max_steps=1250" in said


def test_a_job_on_another_cluster_is_released_and_asked_for_there(tmp_path, monkeypatch):
    """With stand-ins for SLURM's commands, since several clusters need its database."""
    answers = {"sbatch": "77;east", "scontrol": "", "squeue": "CLUSTER: east\n77"}
    for name, answer in answers.items():
        (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$@" >> {tmp_path}/calls\necho "{answer}"\n')
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    pipelines.train(*tiny("gan", tmp_path), "cluster/slurm", "cluster.options=--clusters=east")
    assert pipelines.runs()[0]["status"] == "SCHEDULED"
    calls = (tmp_path / "calls").read_text()
    assert "scontrol --clusters=east release 77" in calls
    assert "squeue --clusters=east --noheader --jobs=77" in calls


def listed(cluster):
    return {run["run_id"]: run for run in json.loads(cluster(*TERCET, "runs", "--json"))["runs"]}


@pytest.mark.slow
def test_a_job_ignores_the_allocation_and_the_variables_that_it_is_submitted_from(cluster, tmp_path, home):
    site = ["env", "SLURM_EXPORT_ENV=NONE", "SBATCH_PARTITION=nowhere", "SBATCH_TIMELIMIT=1", "SQUEUE_STATES=CD"]
    submit = [*TERCET, "train", *tiny("gan", tmp_path), "cluster/slurm", "cluster.partition=spare", "--json"]
    run = Run(
        home
        / json.loads(cluster("srun", "--ntasks=1", "--cpus-per-task=3", *site, *submit, "trainer.num_nodes=2"))[
            "run_id"
        ]
    )
    assert "TimeLimit=04:00:00" in cluster("scontrol", "show", "job", run.record.job)
    wait_until_it_leaves(cluster, run.record.job)
    assert run.record.status == "FINISHED", (run.folder / "slurm.log").read_text()


@pytest.mark.slow
def test_a_job_that_dies_before_python_starts_says_why(cluster, tmp_path, home):
    def submit(*more):
        command = [*TERCET, "train", *tiny("gan", tmp_path), "cluster/slurm", *more, "--json"]
        return Run(home / json.loads(cluster(*command))["run_id"])

    broken, held = submit("cluster.setup=module-load cuda"), submit("cluster.options=--hold")
    cluster("scancel", held.record.job)
    wait_until_it_leaves(cluster, broken.record.job)
    found = listed(cluster)
    assert (found[broken.id]["status"], found[held.id]["status"]) == ("FAILED", "KILLED")
    assert "JobState=CANCELLED" in found[held.id]["error"]
    assert "module-load: command not found cluster.setup failed at: module-load cuda" in cluster(*TERCET, "runs")


@pytest.mark.slow
def test_the_doctor_checks_each_node(cluster):
    command = [*TERCET, "doctor", "cluster/slurm", "trainer.accelerator=cpu", "trainer.num_nodes=2", "--json"]
    found = {check["name"]: check["detail"] for check in json.loads(cluster(*command))["checks"]}
    assert {"job", "a: shared lock", "b: bilstm"} <= found.keys()
    assert found["b: all-reduce"].endswith("world size 2.")
    broken = cluster(*command, "cluster.setup=false", check=False)
    assert (broken.returncode, "cluster.setup failed at: false" in broken.stdout) == (1, True)


@pytest.mark.slow
def test_a_search_runs_as_jobs_and_a_queued_run_is_stopped_and_deleted(cluster, tmp_path, home):
    preset, *settings = tiny("sequences", tmp_path)
    stage = {"preset": preset, "trials": 2, "round": 1, "search": {"model.lr": {"low": 0.001, "high": 0.1}}}
    stage |= dict(setting.split("=", 1) for setting in settings)
    (tmp_path / "search.yaml").write_text(json.dumps({"stages": {"tune": stage}}))
    result = json.loads(cluster(*TERCET, "run", tmp_path / "search.yaml", "cluster/slurm", "--json"))
    assert [each["status"] for each in (result, *result["runs"])] == ["FINISHED"] * 3
    assert "finished 20 steps" in cluster(*TERCET, "logs", *result["best"]["tune"]["run_ids"])

    held = json.loads(cluster(*TERCET, "train", preset, *settings, "cluster/slurm", "cluster.options=--hold", "--json"))
    assert cluster(*TERCET, "stop", held["run_id"]) == "It is KILLED."
    cluster(*TERCET, "delete", held["run_id"], "--yes")
    assert (cluster("squeue", "--noheader"), (home / held["run_id"]).exists()) == ("", False)
