"""Tercet as it is installed: with only its declared dependencies, and away from its source."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from pipelines.tracking.run import Run
from tests.helpers.processes import ROOT, started
from tests.helpers.runs import training_run
from tests.slurm import wait_until_it_leaves

pytestmark = pytest.mark.slow


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def needed(requirements, extras=()):
    """The installed distributions that these requirements bring, directly or not."""
    found, pending = {}, [(text, extras) for text in requirements]
    while pending:
        text, extras = pending.pop()
        wanted = Requirement(text)
        applies = not wanted.marker or any(wanted.marker.evaluate({"extra": extra}) for extra in ("", *extras))
        if applies and (key := (wanted.name, frozenset(wanted.extras))) not in found:
            found[key] = distribution(wanted.name)
            pending += [(text, wanted.extras) for text in found[key].requires or []]
    return found.values()


def installed(origin, tmp_path):
    """The command of a Tercet that is installed from a wheel or from git, and the options that run it elsewhere."""
    source, pip, offline = tmp_path / "source", [sys.executable, "-m", "pip"], ["--no-index", "--no-deps"]
    shutil.copytree(ROOT, source, ignore=lambda folder, names: _clutter(Path(folder), names))
    if origin == "wheel":
        run(*pip, "wheel", *offline, "--no-build-isolation", "--wheel-dir", tmp_path, source)
        (target,) = tmp_path.glob("*.whl")
    else:
        for arguments in (["init"], ["add", "."], ["-c", "user.name=x", "-c", "user.email=x", "commit", "-m", "x"]):
            run("git", *arguments, cwd=source)
        target = f"git+{source.as_uri()}"

    venv.create(environment := tmp_path / "environment", symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": environment}))
    run(*pip, "install", *offline, "--no-build-isolation", "--target", site, target)
    shutil.rmtree(source)
    # Links stand in for downloads, so that the test needs no network.
    (metadata,) = site.glob("tercet-*/METADATA")
    for package in needed(re.findall(r"(?m)^Requires-Dist: (.*)", metadata.read_text())):
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(package.locate_file(top))

    (elsewhere := tmp_path / "elsewhere").mkdir()
    options = {"cwd": elsewhere, "env": {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}}
    return [environment / "bin" / "python", site / "bin" / "tercet"], options


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_tercet_trains_its_presets(origin, tmp_path):
    tercet, options = installed(origin, tmp_path)
    result = json.loads(run(*tercet, "train", "gan/quick", "trainer.max_steps=2", "model.width=4", "--json", **options))
    assert (result["status"], result["data"]["train"]) == ("FINISHED", 5000)
    assert "defect" in run(*tercet, "game", "games/prisoners", **options)
    refused = subprocess.run([*tercet, "train", "gan/quick", "model.features=dinov2"], capture_output=True, **options)
    assert (refused.returncode, refused.stderr.count(b"pip install 'tercet[dinov2]'")) == (2, 1)


@pytest.mark.parametrize("example", [0, 1], ids=["module", "generator"])
def test_the_manuals_own_code_survives_a_kill_on_two_ranks_and_on_slurm(example, cluster, tmp_path, home, monkeypatch):
    tercet, options = installed("wheel", tmp_path)
    page, mine = (ROOT / "docs" / "own-code.md").read_text(), options["cwd"] / "mine.py"
    mine.write_text(re.search(r"(?s)```python\n(.*?)```", page)[1])
    train = [*shlex.split(re.findall(r"(?m)^tercet (train .*)", page)[example]), "trainer.accelerator=cpu"]
    train += ["model.score_samples=64"] * example
    monkeypatch.chdir(options["cwd"])
    monkeypatch.delenv("PYTHONPATH", raising=False)

    with started(*train, "trainer.checkpoint_every=70", command=tercet):
        killed = training_run(past_step=100)  # leaving the block kills all of its processes
    resumed = json.loads(run(*tercet, "resume", killed.id, "--json"))
    assert (resumed["status"], killed.record.inexact) == ("FINISHED", [])
    assert example or resumed["metrics"]["val/accuracy"] > 0.9

    train += ["cluster/slurm", "trainer.devices=1", "trainer.num_nodes=2", "--json"]
    job = Run(home / json.loads(cluster(*tercet, *train))["run_id"])
    mine.write_text("raise SystemExit('edited since')")
    wait_until_it_leaves(cluster, job.record.job)
    assert job.result().weights_sha256 == resumed["weights_sha256"], (job.folder / "slurm.log").read_text()


def _clutter(folder, names):
    kept = {"conf", "data_modules", "lit_modules", "pipelines", "pyproject.toml", "README.md"}
    return set(names) - kept if folder == ROOT else {"__pycache__"}
