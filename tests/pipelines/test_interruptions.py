"""Real processes, real signals."""

import json
import os
import random
import re
import signal
import sys
import time
from contextlib import suppress

import psutil
import pytest

import pipelines
from pipelines.tracking import checkpoints
from pipelines.tracking.run import Run
from tests.helpers.processes import started, tercet, tercet_json, wait_for
from tests.helpers.runs import curves, logged_step, training_run
from tests.helpers.servers import free_port
from tests.helpers.training import MODELS, STREAMING, tiny

ENDLESS = ["trainer.max_steps=1000000", "trainer.log_every=1"]


def gone(processes):
    def alive(process):
        try:
            return process.is_running() and process.status() != "zombie"
        except psutil.NoSuchProcess:
            return False

    return wait_for(lambda: not any(map(alive, processes)))


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def ranks_of(process):
    return sorted(psutil.Process(process.pid).children(), key=lambda child: child.environ()["LOCAL_RANK"])


OTHER_SIGNALS = [
    (signal.SIGINT, 1, "leader"),
    (signal.SIGINT, 2, "all"),
    (signal.SIGTERM, 2, "all"),
    (signal.SIGTERM, 2, "leader"),
]


@pytest.mark.parametrize(
    ("kind", "number", "devices", "target"),
    [
        ("gan", signal.SIGTERM, 1, "leader"),
        *(slow(kind, signal.SIGUSR1, 2, "last rank") for kind in MODELS),
        *(slow(kind, *case) for kind, case in zip(reversed(MODELS), OTHER_SIGNALS, strict=True)),
    ],
)
def test_a_signal_saves_and_exits_75(kind, number, devices, target, tmp_path):
    with started("train", *tiny(kind, tmp_path, *ENDLESS, f"trainer.devices={devices}"), "--json") as process:
        run, ranks = training_run(), ranks_of(process)
        listening = {c.laddr.ip for rank in ranks for c in rank.net_connections() if c.status == "LISTEN"}
        assert listening <= {"127.0.0.1", "::1"}
        assert "still alive" in tercet("resume", run.id).stderr
        os.kill({"leader": process.pid, "all": -process.pid}.get(target) or ranks[-1].pid, number)
        out, errors = process.communicate(timeout=120)
        assert gone(ranks)
    result = json.loads(out)
    assert (process.returncode, result["status"]) == (75, "KILLED")
    assert f"tercet resume {run.id}" in errors
    assert len(re.findall("Decoding images|Reading text|Reading rows", errors)) == 1  # once, and not once a rank
    assert checkpoints.read(run.checkpoint)["global_step"] == result["steps"] == logged_step(run)
    assert [(listed["run_id"], listed["status"]) for listed in pipelines.runs()] == [(run.id, "KILLED")]


@pytest.mark.parametrize("victim", ["rank", pytest.param("launcher", marks=pytest.mark.slow)])
def test_when_one_process_dies_none_is_left(victim, tmp_path):
    with started("train", *tiny("gan", tmp_path, *ENDLESS, "trainer.devices=2")) as process:
        training_run()
        ranks = ranks_of(process)
        (ranks[1] if victim == "rank" else process).kill()
        _, errors = process.communicate(timeout=120)
        assert gone(ranks)
    if victim == "rank":
        assert (process.returncode, "Rank 1 of this node died of SIGKILL" in errors) == (1, True)
    assert pipelines.runs()[0]["status"] == ("FAILED" if victim == "rank" else "KILLED")


@pytest.mark.parametrize(
    ("kind", "devices", "cache", "kills"),
    [
        ("sequences", 1, True, 2),
        *(slow(kind, 1, False, 3) for kind in STREAMING),
        slow("gan", 2, False, 2),
        slow("word2vec", 2, True, 2),
    ],
)
def test_kill_9_at_random_moments(kind, devices, cache, kills, tmp_path):
    """Every step is saved, so that about half of the time goes to saving; every other kill waits for a save."""
    chance = random.Random(f"{devices} {cache} {kills}")
    layers = tiny(kind, tmp_path, f"trainer.devices={devices}", f"data.cache={cache}", "trainer.log_every=2")
    layers.append(f"trainer.max_steps={80 * kills}")
    unbroken = pipelines.train(*layers)
    arguments, reached = ["train", *layers, "trainer.checkpoint_every=1"], 0
    for kill in range(kills):
        with started(*arguments) as process:
            run = training_run(reached + chance.randrange(20), unless=[unbroken.run_id])
            family = [psutil.Process(process.pid), *ranks_of(process)]
            time.sleep(chance.uniform(0, 0.1))
            while kill % 2 == 0 and process.poll() is None and not any(run.checkpoint.parent.glob(".*.partial")):
                pass
            for victim in chance.choice([family, [chance.choice(family)]]) if kill % 2 else family[::-1]:
                with suppress(psutil.NoSuchProcess):  # it has followed another
                    victim.kill()
            assert process.wait(120) != 0
            assert gone(family)
        arguments, reached = ["resume", run.id], logged_step(run)
    resumed = pipelines.resume(run.id)
    assert (resumed.status, resumed.weights_sha256) == ("FINISHED", unbroken.weights_sha256)
    assert curves(run.id) == curves(unbroken.run_id)
    assert not list(run.checkpoint.parent.glob(".*"))


@pytest.mark.slow
def test_torchrun_across_two_nodes_is_one_run_with_the_same_weights(tmp_path, home, monkeypatch):
    layers = tiny("gan", tmp_path)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
    torchrun.append(f"--master-port={free_port()}")
    train = ["-m", "pipelines", "train", *layers, "--json"]
    own_cache = ["env", f"TERCET_CACHE={tmp_path / 'other-node'}"]
    with (
        started("--node-rank=0", *train, command=torchrun) as first,
        started("--node-rank=1", *train, command=own_cache + torchrun) as second,
    ):
        (out, errors), (silence, _) = first.communicate(timeout=300), second.communicate(timeout=300)
    assert (first.returncode, second.returncode, silence) == (0, 0, ""), errors
    assert (len(Run.all()), (home / "mlflow.db").exists()) == (1, False)
    assert json.loads(out)["weights_sha256"] == tercet_json("train", *layers, "trainer.devices=2")["weights_sha256"]
