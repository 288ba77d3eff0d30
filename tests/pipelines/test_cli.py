import io
import json
import os
import re
import shlex
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import psutil
import pytest
import requests
from PIL import Image

import pipelines
from lit_modules.gan.module import GAN
from pipelines import UsageError
from pipelines.tracking.run import Run
from tests.helpers.processes import ROOT, started, tercet, tercet_json
from tests.helpers.servers import free_port
from tests.helpers.training import tiny


@pytest.mark.slow
def test_only_the_review_is_printed_after_a_runs_last_step(tmp_path):
    done = tercet("train", *tiny("gan", tmp_path))
    last_step, review = done.stderr.splitlines()[-2:]
    assert (done.returncode, last_step[:10], "barely trained" in review) == (0, "Step 20/20", True)


def test_train_then_runs_then_sample(tmp_path):
    result = tercet_json("train", *tiny("gan", tmp_path, "name=first"))
    assert (result["status"], result["steps"], result["data"]) == ("FINISHED", 20, {"train": 100, "val": 0, "test": 0})
    assert result["model_uri"] == f"runs:/{result['run_id']}/model"
    (listed,) = tercet_json("runs")["runs"]
    assert (listed["run_id"], listed["name"], listed["metrics"]) == (result["run_id"], "first", result["metrics"])
    assert tercet("sample", "first", "--count", 3, "--seed", 5, "--out", tmp_path / "x.npy").returncode == 0
    assert np.array_equal(np.load(tmp_path / "x.npy"), pipelines.sample(result["run_id"][:6], count=8)[5:])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "gan/quick", "model.widht=3"], "Did you mean model.width?"),
        (["train", "gan/dcgan"], "set data.train=PATH"),
        (["train", "gan/dcgan", "data.train=tets"], "Did you mean tests?"),
        (["train", "gan/quick", "trainer.devices=4096"], "4096"),
        (["train", "gan/quick", "trainer.num_nodes=2"], "needs a launcher"),
        (["train", "gan/quick", "trainer.accelerator=cpu", "trainer.devices=2", "data.batch_size=6"], "raise it to 8"),
        (["resume", "nothing"], "There is no run nothing"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_no_run(arguments, message):
    done = tercet(*arguments, cwd=ROOT)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert message in done.stderr
    assert not Run.all()


def test_samples_as_a_grid_a_folder_and_an_array_agree(tmp_path, home):
    run = pipelines.train(*tiny("gan", tmp_path)).run_id
    images = pipelines.sample(run, 5, seed=7)
    assert (images.shape, images.dtype) == ((5, 32, 32, 3), np.uint8)
    pipelines.sample(run, 5, 7, tmp_path / "new" / "grid.png")
    pipelines.sample(run, 5, 7, tmp_path / "folder")
    assert np.array_equal(np.asarray(Image.open(tmp_path / "new" / "grid.png"))[34:66, 34:66], images[4])
    assert np.array_equal(np.asarray(Image.open(tmp_path / "folder" / "seed-000011.png")), images[4])
    stock = GAN.load_from_checkpoint(home / run / "artifacts" / "model" / "weights.ckpt", weights_only=True)
    assert np.abs(stock.sample([7]).astype(int) - images[:1]).max() <= 1  # `sample` may have used a GPU
    with pytest.raises(UsageError, match=r"name a \.png"):
        pipelines.sample(run, out=tmp_path / "x.pdf")


def test_a_name_means_its_newest_run_and_says_so(tmp_path, capsys):
    pipelines.train(*tiny("gan", tmp_path, "name=twin", "trainer.max_steps=1"))
    newest = pipelines.train(*tiny("gan", tmp_path, "name=twin", "trainer.max_steps=1", "seed=1"))
    assert pipelines.load("twin").seed == 1
    assert f"using the newest, {newest.run_id}" in capsys.readouterr().err
    with pytest.raises(UsageError, match="Did you mean twin"):
        pipelines.load("twim")


def test_the_ui_serves_the_runs_on_loopback_to_the_holder_of_its_link_alone(tmp_path, home):
    run, port = pipelines.train(*tiny("gan", tmp_path)).run_id, free_port()
    base = f"http://127.0.0.1:{port}"
    picture = f"{base}/get-artifact?run_uuid={run}&path=samples.png"
    with started("ui", "--port", port) as ui:
        link = ui.stdout.readline().strip()
        token = re.fullmatch(rf"{base}/\?token=(\S{{32}})#/experiments/1/runs\?workflowType=machine_learning", link)[1]
        delete = partial(requests.post, f"{base}/api/2.0/mlflow/runs/delete", json={"run_id": run})
        strangers = [requests.get(base), requests.get(picture), requests.get(f"{picture}&token=wrong"), delete()]
        assert [answer.status_code for answer in strangers] == [403] * 4

        browser = requests.Session()
        assert browser.get(link).ok
        assert Image.open(io.BytesIO(browser.get(picture).content)).size == (338, 338)
        assert delete(cookies=browser.cookies, headers={"Origin": "http://127.0.0.1:1"}).status_code == 403
        assert f"?token={token}#" in pipelines.compare(run, port=port).link
        assert (home / f"ui-{port}.token").stat().st_mode & 0o777 == 0o600
        assert "is in use" in tercet("ui", "--port", port).stderr
        assert delete(headers={"Authorization": f"Bearer {token}"}).ok

        server = psutil.Process(ui.pid)
        assert {c.laddr.ip for c in server.net_connections() if c.status == "LISTEN"} == {"127.0.0.1"}
        assert not server.children()
        ui.send_signal(signal.SIGINT)
        assert ui.wait(60) == 0
    assert "token" not in pipelines.compare(run, port=port).link


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ([], ["gan/quick"]),
        (
            ["DATA=my \"p\" $x `y` 'z';", "DEVICES=2"],
            ["gan/auto", "data.train=my \"p\" $x `y` 'z';", "trainer.devices=2"],
        ),
        (
            ["CLUSTER=slurm", "NODES=2", "ARGS=a=1 b=2"],
            ["gan/quick", "cluster/slurm", "trainer.num_nodes=2", "a=1", "b=2"],
        ),
        (["PRESET=gan/cifar10", "CLUSTER=my.yaml"], ["gan/cifar10", "my.yaml"]),
    ],
)
def test_make_passes_its_variables_as_they_are(tmp_path, variables, expected):
    echo = tmp_path / "bin" / "python"
    echo.parent.mkdir()
    code = "import json, sys; print(json.dumps(sys.argv[4:]))"
    echo.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -c "{code}" "$@"\n')
    echo.chmod(0o755)
    command = ["make", "--silent", "--old-file=install", "train-gan", f"VENV={tmp_path}", *variables]
    assert (
        json.loads(
            subprocess.check_output(
                command, cwd=ROOT, env={"PATH": os.environ["PATH"], "DATA": "/site", "CLUSTER": "site"}
            )
        )
        == expected
    )
